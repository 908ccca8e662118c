//! What an effective policy says about MCP tools and servers.

use super::Policy;
use crate::section::Join;
use crate::{Document, Origin, Period, Reason, Server, ToolDecision, ToolUse, Tools, Verdict};

impl Policy {
    /// Its own, then each ceiling's. A call must satisfy them all.
    pub fn tool_rules(&self) -> impl Iterator<Item = &Tools> {
        std::iter::once(self).chain(self.ceilings().iter().map(|it| &it.policy)).map(|policy| &policy.document().tools)
    }

    pub fn judge_tool(&self, call: &ToolUse<'_>) -> ToolDecision {
        self.ceilings().iter().fold(self.document().tools.judge(call), |own, ceiling| {
            let ToolDecision { verdict, reason, rule } = ceiling.policy.document().tools.judge(call);
            if verdict <= own.verdict {
                return own;
            }
            let rule = format!("{} of the ceiling {}", rule.as_deref().unwrap_or("`tools.allow`"), ceiling.name);
            ToolDecision { verdict, reason: reason.map(|_| Reason::Denied), rule: Some(rule) }
        })
    }

    /// How old the guard's knowledge of a server's lists may grow.
    pub fn recheck_tools_every(&self) -> Period {
        let own = self.document().tools.recheck.unwrap_or(Period(std::time::Duration::from_secs(60)));
        self.tool_rules().filter_map(|rules| rules.recheck).fold(own, Period::min)
    }

    /// Who writes what a declared server returns. A policy cannot escape a ceiling's guard by calling it trusted.
    pub fn origin_of_server(&self, name: &str) -> Origin {
        let guarding = self.ceilings().iter().map(|it| &it.policy).filter(|it| it.after_untrusted() != Verdict::Allow);
        let origin = |policy: &Self| policy.document().servers.get(name).and_then(|server| server.origin);
        guarding
            .chain([self])
            .map(|policy| origin(policy).unwrap_or(Origin::Untrusted))
            .max()
            .unwrap_or(Origin::Untrusted)
    }

    /// The policy of a declared server's own run: its grants, and this policy's protections.
    pub fn for_server(&self, server: &Server) -> Document {
        let own = self.document();
        let mut document = Document { uses: server.uses.clone(), grants: server.grants.clone(), ..Document::default() };
        self.layers().iter().for_each(|layer| document.bundles.join(&layer.document.bundles));
        for (_, grants) in self.grants() {
            document.grants.network.deny.join(&grants.network.deny);
            document.grants.files.hide.join(&grants.files.hide);
            document.grants.files.read_only.join(&grants.files.read_only);
        }
        (document.secrets, document.limits.upload) = (own.secrets.clone(), own.limits.upload);
        (document.guard.allow_degraded, document.guard.allow_unenforced) = (own.guard.allow_degraded, Some(false));
        (document.record.sync, document.record.witness) = (own.record.sync, own.record.witness.clone());
        document.telemetry = own.telemetry.clone();
        document
    }
}
