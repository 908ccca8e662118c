//! What is left of a policy file when another takes its place.

use std::collections::{BTreeMap, BTreeSet};

use super::{Ceiling, Context};
use crate::models::matches_any;
use crate::{Bundle, Document, Grants, Layer, Models, NameAllowlist, OnFound, SecretSource, Tools, UserError, Verdict};

impl Layer {
    /// This layer without anything that it grants: its refusals, and each value that is stricter than
    /// what the `others` come to. With it come the variables that hold its credentials.
    pub fn restrictions(
        self,
        others: &[Self],
        labels: &BTreeMap<String, String>,
        catalogue: impl FnMut(&str) -> Result<Bundle, UserError>,
    ) -> Result<(Self, Vec<String>), Vec<UserError>> {
        let mut joined = Document::default();
        for other in others {
            let selected = other.clone().selected(labels).map_err(|error| vec![error])?;
            selected.iter().for_each(|layer| joined.add(&layer.document));
        }
        let context = Context { labels: labels.clone(), labels_are_given: true, ..Context::default() };
        let ceiling = Ceiling::compile(self, &context, catalogue)?;
        let (own, mut document) = (ceiling.policy.document(), ceiling.tightening(&joined).document);
        // These can say yes in a person's place.
        (document.guard.approval_hook, document.guard.approval_webhook) = (None, None);
        let on_found = joined.secrets.on_found.unwrap_or(OnFound::Report);
        document.secrets.on_found = own.secrets.on_found.filter(|own| *own > on_found);

        let Grants { network, files, .. } = &mut document.grants;
        for (_, grants) in ceiling.policy.grants() {
            network.deny.extend(grants.network.deny.iter().cloned());
            network.ask.extend(grants.network.ask.iter().cloned());
        }
        let unlisted = joined.grants.network.unlisted.unwrap_or(Verdict::Deny);
        network.unlisted = own.grants.network.unlisted.filter(|own| *own > unlisted);
        let mut variables = Vec::new();
        let sources = ceiling.policy.credentials().iter().map(|named| &named.credential.from);
        for source in sources.chain(own.sources_of_servers()) {
            match source {
                SecretSource::File(path) => drop(files.hide.insert(path.clone())),
                SecretSource::Env(name) => variables.push(name.clone()),
                _ => {}
            }
        }
        // Its entries would grant, so only the bound is kept.
        document.git.push.0 = own.git.push.0.as_ref().map(|_| BTreeSet::new());
        // A list of tools restricts only while it is the only one.
        let allow = if joined.tools.allow.0.is_none() { own.tools.allow.clone() } else { Default::default() };
        document.tools = Tools { allow, record: None, recheck: None, ..own.tools.clone() };
        // So do these. The endpoints and prices stay, since the rules and limits depend on them.
        let only_list =
            |own: &NameAllowlist, joined: &NameAllowlist| NameAllowlist(own.0.clone().filter(|_| joined.0.is_none()));
        let mut provider_tools = only_list(&own.models.provider_tools, &joined.models.provider_tools);
        provider_tools.0.take_if(|tools| matches_any(tools, "web_search"));
        provider_tools.0.iter_mut().for_each(BTreeSet::clear);
        let allow = only_list(&own.models.allow, &joined.models.allow);
        (document.models, document.budgets) =
            (Models { allow, provider_tools, ..own.models.clone() }, own.budgets.clone());
        Ok((Self { name: ceiling.name.clone(), document }, variables))
    }
}
