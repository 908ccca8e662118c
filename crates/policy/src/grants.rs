//! The sections that a document, a bundle and an MCP server share: network, files, environment and credentials.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ipnet::Ipv4Net;
use serde::{Serialize, Serializer};

use crate::choice::Choice;
use crate::section::section;
use crate::{BundleGit, BundleModels, Credential, Inspect, List, Origin, Rule, Verdict};

section!(
    /// A named, reusable piece of policy.
    Bundle {
        /// One line.
        description: Option<String>,
        /// Who writes what its hosts return.
        origin: Option<Origin>,
        /// Bundles.
        #[serde(rename = "use")]
        uses: BTreeSet<String>,
        /// Calls to models.
        models: BundleModels,
        /// What it adds for the repositories in `[git]`.
        git: BundleGit,
        #[serde(flatten)]
        grants: Grants,
    }
);

section!(
    /// The sections that a bundle may hold too.
    Grants {
        /// Rules are `[METHODS ][SCHEME://]HOST[:PORT][/PATH]`.
        network: Network,
        /// Paths start at the project; `~` and `$NAME` are expanded.
        files: Files,
        /// The run's environment.
        env: Env,
        /// Credentials, by name.
        credentials: BTreeMap<String, Credential>,
    }
);

section!(Network {
    /// What the run may reach.
    allow: BTreeSet<Rule>,
    /// What the run may reach, even at a private address.
    allow_private: BTreeSet<Rule>,
    /// What a person must approve.
    ask: BTreeSet<Rule>,
    /// What is refused, whatever allows it.
    deny: BTreeSet<Rule>,
    /// What happens to what no rule names.
    unlisted: Option<Verdict>,
    /// Which hosts have their requests judged.
    inspect: Option<Inspect>,
    /// The IPv4 block from which names get their addresses inside.
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "String")]
    synthetic_range: Option<Ipv4Net>,
});

section!(
    /// Paths stand as written: `~` and `$NAME` are expanded on the machine that runs.
    Files {
        /// Writable, beside the project.
        write: BTreeSet<String>,
        /// Not writable, even in a writable folder. It takes the wildcards of `.gitignore`.
        read_only: BTreeSet<String>,
        /// Not readable. It takes the wildcards of `.gitignore`.
        hide: BTreeSet<String>,
        /// Readable, although closed by default, as the rest of your home is.
        show: BTreeSet<String>,
        /// The machine's Unix sockets that the run may use.
        sockets: BTreeSet<String>,
        /// Lets the run make sandboxes of its own.
        nested_sandboxes: Option<bool>,
        /// Whether a snapshot is taken before the run, for `diff` and `undo`. It is by default.
        snapshot: Option<bool>,
        /// The run works on a private copy of the project, until `apply`.
        copy: Option<bool>,
    }
);

section!(Env {
    /// Variables that look secret and are wanted inside.
    pass: BTreeSet<String>,
    /// Variables to set.
    #[schemars(extend("additionalProperties" = { "type": "string", "description": "A value." }))]
    set: BTreeMap<String, String>,
});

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

fn as_text<S: Serializer>(value: &Option<impl fmt::Display>, serializer: S) -> Result<S::Ok, S::Error> {
    value.as_ref().map(ToString::to_string).serialize(serializer)
}
