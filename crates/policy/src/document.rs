//! A policy document, as written. It serialises to its normal form: sets sorted, rules
//! normalised, and nothing that was not given.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::choice::choice;
use crate::section::{Join, section};
use crate::{
    Budget, Bundle, Cpus, Destination, Dollars, Git, Grants, Kill, Mode, Models, OnFound, Period, Posture,
    SecretSource, Server, Size, SpendLimit, Tools, Verdict,
};

choice!(
    /// What a run can be required to leave in its record. It sorts as its words do, for the digest.
    Evidence {
        Anchor "anchor", Controls "controls", Plans "plans", Posture "posture", Requests "requests",
        Seal "seal", Telemetry "telemetry", Tools "tools", Verdicts "verdicts"
    }
);
choice!(Protocol { Protobuf "http/protobuf", Json "http/json" });

section!(Document {
    /// Bundles.
    #[serde(rename = "use")]
    uses: BTreeSet<String>,
    /// A dry run lets through what no rule names.
    mode: Option<Mode>,
    #[serde(flatten)]
    grants: Grants,
    /// Repositories, over HTTPS.
    git: Git,
    /// Limits.
    limits: Limits,
    /// Calls to models.
    models: Models,
    /// What runs may spend on models together, by name.
    budgets: BTreeMap<String, Budget>,
    /// Scanning of inspected requests.
    secrets: Secrets,
    /// Guards.
    guard: Guard,
    /// Rules are `SERVER/TOOL` with `*` for any text, or `@read-only`, `@destructive` or `@open-world`.
    tools: Tools,
    /// MCP servers that the supervisor starts, by name.
    servers: BTreeMap<String, Server>,
    /// The kill switch.
    kill: Kill,
    /// What must be true of the machine.
    posture: Posture,
    /// The run's record.
    record: Record,
    /// The run as an OpenTelemetry trace.
    telemetry: Telemetry,
    // A `[[when]]` cannot hold these two, so `schema` adds them at the top alone.
    #[schemars(skip)]
    bundles: BTreeMap<String, Bundle>,
    #[schemars(skip)]
    when: Vec<When>,
    #[serde(skip)]
    stated: Stated,
});

/// The lists that a file gives, even empty ones. A ceiling restricts only those.
type Stated = BTreeSet<&'static str>;

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct When {
    /// All must match; `*` stands for any text.
    #[schemars(extend("additionalProperties" = { "type": "string", "description": "A pattern." }))]
    pub labels: BTreeMap<String, String>,
    #[serde(flatten)]
    pub document: Document,
}

section!(Limits {
    /// Open at once.
    connections: Option<u32>,
    /// Open at once to one host.
    connections_per_host: Option<u32>,
    /// The most that the run may send, such as `500 MB`.
    upload: Option<Size>,
    /// When the run is stopped, such as `8h`.
    duration: Option<Period>,
    /// It is stopped after this long in which nothing passed its door.
    idle: Option<Period>,
    /// The most that its calls to models may cost, such as `$5`.
    cost: Option<Dollars>,
    /// The most tokens that they may take, in and out.
    tokens: Option<u64>,
    /// The most memory that its processes may take together, such as `4 GiB`.
    memory: Option<Size>,
    /// The most processes and threads that it may have at once.
    processes: Option<u32>,
    /// How many processors' worth of time it may take, such as 2 or 0.5.
    cpus: Option<Cpus>,
});

section!(Secrets {
    /// What happens to every secret. Without it, that depends on the secret and its host.
    on_found: Option<OnFound>,
    /// Your own kinds of secret.
    #[schemars(extend("additionalProperties" = { "type": "string", "description": "A regular expression." }))]
    patterns: BTreeMap<String, String>,
});

section!(Guard {
    /// What happens to credentialed writes after untrusted content.
    after_untrusted: Option<Verdict>,
    /// How long a question waits for its answer.
    approval_timeout: Option<Period>,
    /// A program and its arguments, run for each question.
    approval_hook: Option<Vec<String>>,
    /// A URL that is told of each question, and may answer.
    approval_webhook: Option<Destination>,
    /// False refuses every run that would be degraded or unenforced.
    allow_degraded: Option<bool>,
    /// False refuses `--allow-unenforced`.
    allow_unenforced: Option<bool>,
});

section!(Record {
    /// Each line waits for the disk.
    sync: Option<bool>,
    /// Seals an evidence archive at the end of the run.
    seal: Option<bool>,
    /// Seals one, and uploads it to DOORWARD_EXPORT_URL.
    export: Option<bool>,
    /// Seals one, which says what of this is missing.
    require: BTreeSet<Evidence>,
    /// Who gets the checkpoints: `syslog`, or an HTTPS URL.
    witness: BTreeSet<Destination>,
    /// Keeps what was said to models, and what they answered.
    transcript: Option<bool>,
    /// False leaves out the programs that the run starts. True refuses a run in which they cannot be seen.
    commands: Option<bool>,
    /// How long the run is kept, such as `365d`. Without it 90 days, while there is room.
    keep: Option<Period>,
});

section!(Telemetry {
    /// The base URL of an OTLP collector.
    endpoint: Option<Destination>,
    /// How the trace is sent.
    protocol: Option<Protocol>,
});

impl Guard {
    /// How long a question waits for its answer.
    pub fn timeout(&self) -> Period {
        self.approval_timeout.unwrap_or(Period(std::time::Duration::from_secs(120)))
    }
}

impl Record {
    pub const DEFAULT_KEEP: Period = Period(std::time::Duration::from_secs(90 * 24 * 3600));

    pub fn keeps_for(&self) -> Period {
        self.keep.unwrap_or(Self::DEFAULT_KEEP)
    }

    pub fn syncs(&self) -> bool {
        self.sync == Some(true)
    }

    pub fn keeps_transcript(&self) -> bool {
        self.transcript == Some(true)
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

    /// Where the secrets of its servers come from. The run itself must not get at them.
    pub fn sources_of_servers(&self) -> impl Iterator<Item = &SecretSource> {
        self.servers.values().flat_map(|server| server.grants.credentials.values()).map(|credential| &credential.from)
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.normal())
    }
}

impl Limits {
    /// Those that only a cgroup can hold.
    pub fn of_resources(&self) -> Self {
        Self { memory: self.memory, processes: self.processes, cpus: self.cpus, ..Self::default() }
    }

    /// Takes each bound that `limit` gives.
    pub fn set_spending(&mut self, limit: SpendLimit) {
        (self.cost, self.tokens) = (limit.cost.or(self.cost), limit.tokens.or(self.tokens));
    }

    pub fn max_connections(&self) -> u32 {
        self.connections.unwrap_or(4096)
    }

    pub fn max_connections_per_host(&self) -> u32 {
        self.connections_per_host.unwrap_or(u32::MAX).min(self.max_connections())
    }
}

impl Join for Vec<When> {
    fn join(&mut self, later: &Self) {
        self.extend_from_slice(later);
    }
}

/// `sha256:` and the hex SHA-256 of a value as canonical JSON (RFC 8785).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
pub struct Digest(String);

impl Digest {
    pub(crate) fn of(value: &impl Serialize) -> Self {
        let canonical = serde_json_canonicalizer::to_vec(value).expect("documents have only text keys and no floats");
        Self(format!("sha256:{}", hex::encode(ring::digest::digest(&ring::digest::SHA256, &canonical))))
    }

    /// Stands for a policy that does not load. No document has it, since each has a version.
    pub fn of_broken_policy() -> Self {
        Self::of(&serde_json::json!({ "invalid": true }))
    }
}
