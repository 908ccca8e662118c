//! A policy document, as written. It serialises to its normal form: sets sorted, rules
//! normalised, and nothing that was left unsaid.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ipnet::Ipv4Net;
use serde::{Serialize, Serializer};

use crate::choice::{Choice, choice};
use crate::section::{Join, section};
use crate::{Credential, Destination, Digest, Kill, Period, Posture, Rule, Server, Size, Tools, When};

// Each is ordered from lenient to strict.
choice!(Verdict { Allow "allow", Ask "ask", Deny "deny" });
choice!(Mode { DryRun "dry-run", Enforce "enforce" });
choice!(Inspect { Needed "needed", All "all" });
choice!(OnFound { Report "report", Redact "redact", Deny "deny" });
choice!(
    /// Who writes what a bundle's hosts return.
    Origin { Trusted "trusted", Untrusted "untrusted" }
);
choice!(
    /// The lists of rules under `[network]`.
    List { AllowPrivate "allow_private", Allow "allow", Ask "ask", Deny "deny" }
);

choice!(
    /// What a run can be required to leave in its record. It sorts as its words do, for the digest.
    Evidence {
        Anchor "anchor", Controls "controls", Plans "plans", Posture "posture", Requests "requests",
        Seal "seal", Telemetry "telemetry", Tools "tools", Verdicts "verdicts"
    }
);
choice!(Protocol { Protobuf "http/protobuf", Json "http/json" });

section!(Document {
    #[serde(rename = "use")]
    uses: BTreeSet<String>,
    mode: Option<Mode>,
    #[serde(flatten)]
    grants: Grants,
    limits: Limits,
    secrets: Secrets,
    guard: Guard,
    tools: Tools,
    servers: BTreeMap<String, Server>,
    kill: Kill,
    posture: Posture,
    record: Record,
    telemetry: Telemetry,
    bundles: BTreeMap<String, Bundle>,
    when: Vec<When>,
    #[serde(skip)]
    stated: Stated,
});

/// The lists that a file gives, be it empty: by those a ceiling bounds.
type Stated = BTreeSet<&'static str>;

section!(
    /// A named, reusable piece of policy.
    Bundle {
        description: Option<String>,
        origin: Option<Origin>,
        #[serde(rename = "use")]
        uses: BTreeSet<String>,
        #[serde(flatten)]
        grants: Grants,
    }
);

section!(
    /// The sections that a bundle may hold too.
    Grants {
        network: Network,
        files: Files,
        env: Env,
        credentials: BTreeMap<String, Credential>,
    }
);

section!(Network {
    allow: BTreeSet<Rule>,
    allow_private: BTreeSet<Rule>,
    ask: BTreeSet<Rule>,
    deny: BTreeSet<Rule>,
    unlisted: Option<Verdict>,
    inspect: Option<Inspect>,
    #[serde(serialize_with = "as_text")]
    synthetic_range: Option<Ipv4Net>,
});

section!(Limits {
    connections: Option<u32>,
    connections_per_host: Option<u32>,
    upload: Option<Size>,
    duration: Option<Period>,
    idle: Option<Period>,
});

section!(
    /// Paths stand as written: `~` and `$NAME` are expanded on the machine that runs.
    Files {
        write: BTreeSet<String>,
        read_only: BTreeSet<String>,
        hide: BTreeSet<String>,
        show: BTreeSet<String>,
        sockets: BTreeSet<String>,
        nested_sandboxes: Option<bool>,
    }
);

section!(Env {
    pass: BTreeSet<String>,
    set: BTreeMap<String, String>,
});

section!(Secrets {
    on_found: Option<OnFound>,
    patterns: BTreeMap<String, String>,
});

section!(Guard {
    after_untrusted: Option<Verdict>,
    approval_timeout: Option<Period>,
    approval_hook: Option<Vec<String>>,
    approval_webhook: Option<Destination>,
    allow_degraded: Option<bool>,
    allow_unenforced: Option<bool>,
});

section!(Record {
    sync: Option<bool>,
    seal: Option<bool>,
    export: Option<bool>,
    require: BTreeSet<Evidence>,
    witness: BTreeSet<Destination>,
});

section!(Telemetry {
    endpoint: Option<Destination>,
    protocol: Option<Protocol>,
});

impl Guard {
    /// How long a question waits for its answer.
    pub fn timeout(&self) -> Period {
        self.approval_timeout.unwrap_or(Period(std::time::Duration::from_secs(120)))
    }
}

impl Record {
    pub fn syncs(&self) -> bool {
        self.sync == Some(true)
    }

    pub fn exports(&self) -> bool {
        self.export == Some(true)
    }

    /// Only an archive can be exported, or say what is missing.
    pub fn seals(&self) -> bool {
        self.seal == Some(true) || self.exports() || !self.require.is_empty()
    }
}

impl Document {
    pub(crate) const VERSION: u32 = 1;

    /// The normal form, with its version.
    pub fn normal(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Versioned<'a> {
            version: u32,
            #[serde(flatten)]
            document: &'a Document,
        }
        Versioned { version: Self::VERSION, document: self }
    }

    /// The normal form with the empty lists that it gives, by which it would bound as a ceiling.
    pub fn as_stated(&self) -> serde_json::Value {
        let mut json = serde_json::json!(self.normal());
        for &key in &self.stated {
            let (place, empty) = match key {
                "credentials" => (&mut json[key], serde_json::json!({})),
                "allow" => (&mut json["network"][key], serde_json::json!([])),
                "pass" => (&mut json["env"][key], serde_json::json!([])),
                _ => (&mut json["files"][key], serde_json::json!([])),
            };
            if place.is_null() {
                *place = empty;
            }
        }
        json
    }

    /// Lays `later` over this one, as a later layer would be.
    pub fn add(&mut self, later: &Self) {
        self.join(later);
    }

    /// Every list of paths in it, those of its bundles and its `[[when]]` too.
    pub fn paths_mut(&mut self) -> impl Iterator<Item = &mut BTreeSet<String>> {
        let inner = self
            .bundles
            .values_mut()
            .map(|bundle| &mut bundle.grants)
            .chain(self.when.iter_mut().map(|when| &mut when.document.grants));
        let files = std::iter::once(&mut self.grants).chain(inner).map(|grants| &mut grants.files);
        files.flat_map(|files| {
            [&mut files.write, &mut files.read_only, &mut files.hide, &mut files.show, &mut files.sockets]
        })
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.normal())
    }
}

impl Limits {
    pub fn most_connections(&self) -> u32 {
        self.connections.unwrap_or(4096)
    }

    pub fn most_connections_per_host(&self) -> u32 {
        self.connections_per_host.unwrap_or(u32::MAX).min(self.most_connections())
    }
}

impl Files {
    /// Each list of paths, with its key.
    pub fn lists(&self) -> [(&'static str, &BTreeSet<String>); 5] {
        [
            ("write", &self.write),
            ("read_only", &self.read_only),
            ("hide", &self.hide),
            ("show", &self.show),
            ("sockets", &self.sockets),
        ]
    }
}

impl Network {
    pub fn list(&self, list: List) -> &BTreeSet<Rule> {
        match list {
            List::Allow => &self.allow,
            List::AllowPrivate => &self.allow_private,
            List::Ask => &self.ask,
            List::Deny => &self.deny,
        }
    }

    pub fn list_mut(&mut self, list: List) -> &mut BTreeSet<Rule> {
        match list {
            List::Allow => &mut self.allow,
            List::AllowPrivate => &mut self.allow_private,
            List::Ask => &mut self.ask,
            List::Deny => &mut self.deny,
        }
    }

    pub fn extend(&mut self, rules: impl IntoIterator<Item = (List, Rule)>) {
        for (list, rule) in rules {
            self.list_mut(list).insert(rule);
        }
    }

    pub fn rules(&self) -> impl Iterator<Item = (List, &Rule)> {
        List::VALUES.iter().flat_map(|&list| self.list(list).iter().map(move |rule| (list, rule)))
    }
}

impl Join for Vec<When> {
    fn join(&mut self, later: &Self) {
        self.extend_from_slice(later);
    }
}

fn as_text<S: Serializer>(value: &Option<impl fmt::Display>, serializer: S) -> Result<S::Ok, S::Error> {
    value.as_ref().map(ToString::to_string).serialize(serializer)
}
