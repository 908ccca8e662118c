//! An effective policy, its ceilings, and its defaults.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};

use ipnet::Ipv4Net;
use serde::Serialize;

use crate::judge::{Entry, Index};
use crate::section::Join;
use crate::{Bundle, Digest, Document, Grants, Layer, List, Mode, NamedCredential, Rule, Source, Verdict};

/// An effective policy: one generation of a run.
#[derive(Debug)]
pub struct Policy {
    pub(super) document: Document,
    pub(super) digest: OnceLock<Digest>,
    /// The layer that first asked for each bundle in use.
    pub(super) used_by: BTreeMap<String, Arc<str>>,
    pub(super) layers: Vec<Layer>,
    pub(super) credentials: Vec<NamedCredential>,
    pub(crate) index: Index,
    /// The rules of the bundles that were revoked.
    pub(crate) revoked: Index,
    /// Set if a layer was pushed.
    pub(crate) own_private_rules: Option<Index>,
    pub(super) ceilings: Vec<Arc<Ceiling>>,
    pub(super) cuts: Vec<String>,
}

/// An upper bound on a policy. It is a policy itself, and is judged on its own.
#[derive(Debug)]
pub struct Ceiling {
    pub name: Arc<str>,
    pub(crate) policy: Policy,
    /// The keys by which it bounds. An empty list bounds too.
    pub(super) bounds: Vec<&'static str>,
}

impl Policy {
    /// All that the digest covers: the document, and any ceilings and revoked bundles.
    pub fn normal(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Whole<'a, D, C> {
            #[serde(flatten)]
            document: D,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            ceilings: Vec<C>,
            #[serde(skip_serializing_if = "BTreeSet::is_empty")]
            revoked: BTreeSet<&'a str>,
        }
        let revoked = self.revoked_bundles().collect();
        Whole {
            document: self.document.normal(),
            ceilings: self.ceilings.iter().map(|ceiling| ceiling.normal()).collect(),
            revoked,
        }
    }

    pub fn revoked_bundles(&self) -> impl Iterator<Item = &str> {
        self.revoked.entries.iter().filter_map(|entry| entry.source.bundle.as_deref())
    }

    /// Whether both ask for the same of all that is fixed when a run starts.
    pub fn has_the_walls_of(&self, other: &Self) -> bool {
        let walls = |policy: &Self| {
            let all = policy.joined_grants();
            (all.files, all.env, policy.synthetic_range())
        };
        walls(self) == walls(other)
    }

    /// The files and the environment of all layers and bundles together.
    pub fn joined_grants(&self) -> Grants {
        let mut all = Grants::default();
        for (_, grants) in self.grants() {
            all.files.join(&grants.files);
            all.env.join(&grants.env);
        }
        all
    }

    /// False for a grant of which the ceilings plainly leave nothing.
    pub fn leaves_room_for(&self, entry: &Entry) -> bool {
        entry.list == List::Deny || self.ceilings.iter().all(|ceiling| ceiling.leaves_room_for(&entry.rule))
    }

    pub fn ceilings(&self) -> &[Arc<Ceiling>] {
        &self.ceilings
    }

    /// What the ceilings took from the layers, to be told to the user.
    pub fn cuts(&self) -> &[String] {
        &self.cuts
    }

    /// The layers joined, with just the bundles in use, each written out. It loads as a policy.
    pub fn document(&self) -> &Document {
        &self.document
    }

    pub fn digest(&self) -> &Digest {
        self.digest.get_or_init(|| Digest::of(&self.normal()))
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// What each bundle and then each layer grants.
    pub fn grants(&self) -> impl Iterator<Item = (Source, &Grants)> {
        bundle_grants(&self.document.bundles, &self.used_by).chain(self.layers.iter().map(Layer::grants))
    }

    pub fn rules(&self) -> &[Entry] {
        &self.index.entries
    }

    /// The user's own, then each bundle's alternatives in their order.
    pub fn credentials(&self) -> &[NamedCredential] {
        &self.credentials
    }

    pub fn mode(&self) -> Mode {
        self.document.mode.unwrap_or(Mode::Enforce)
    }

    pub fn unlisted(&self) -> Verdict {
        self.document.grants.network.unlisted.unwrap_or(if sabotage::breaks("I1") {
            Verdict::Allow
        } else {
            Verdict::Deny
        })
    }

    pub fn synthetic_range(&self) -> Ipv4Net {
        // Programs that guard against request forgery refuse every reserved block. This one counts as public, and amateur
        // radio's network sets it aside for tests.
        self.document.grants.network.synthetic_range.unwrap_or(Ipv4Net::new_assert(Ipv4Addr::new(44, 128, 0, 0), 16))
    }

    pub fn after_untrusted(&self) -> Verdict {
        self.document.guard.after_untrusted.unwrap_or(Verdict::Allow)
    }

    /// Whether a run may have weaker walls than were planned.
    pub fn may_be_degraded(&self) -> bool {
        self.document.guard.allow_degraded != Some(false)
    }

    /// Whether `--allow-unenforced` may be used. No walls at all are weaker walls too.
    pub fn may_be_unenforced(&self) -> bool {
        self.document.guard.allow_unenforced != Some(false) && self.may_be_degraded()
    }

    /// A copy's changes are found by a snapshot.
    pub fn takes_snapshot(&self) -> bool {
        self.works_on_a_copy() || self.grants().filter_map(|(_, grants)| grants.files.snapshot).last().unwrap_or(true)
    }

    pub fn works_on_a_copy(&self) -> bool {
        self.grants().filter_map(|(_, grants)| grants.files.copy).last().unwrap_or(false)
    }

    pub fn nested_sandboxes(&self) -> bool {
        self.grants().filter_map(|(_, grants)| grants.files.nested_sandboxes).last().unwrap_or(false)
    }
}

impl Ceiling {
    pub(super) fn bounds(&self, key: &str) -> bool {
        self.bounds.contains(&key)
    }

    fn leaves_room_for(&self, grant: &Rule) -> bool {
        let Some(host) = grant.host.only() else { return true };
        let (denies, allows): (Vec<_>, Vec<_>) =
            self.policy.index.about(&host).into_iter().partition(|entry| entry.list == List::Deny);
        !denies.iter().any(|deny| deny.rule.as_grant(deny.list).covers(grant))
            && (self.unlisted() != Some(Verdict::Deny) || allows.iter().any(|allow| allow.rule.overlaps(grant)))
    }

    /// `None` if it bounds hosts only by its `deny` and `ask`.
    pub(super) fn unlisted(&self) -> Option<Verdict> {
        self.policy.document().grants.network.unlisted.or(self.bounds("allow").then_some(Verdict::Deny))
    }

    fn normal(&self) -> impl Serialize {
        serde_json::json!({ "bounds": self.bounds, "document": self.policy.document().normal() })
    }
}

pub(super) fn bundle_grants<'a>(
    bundles: &'a BTreeMap<String, Bundle>,
    used_by: &'a BTreeMap<String, Arc<str>>,
) -> impl Iterator<Item = (Source, &'a Grants)> {
    bundles.iter().map(|(name, bundle)| {
        (Source { layer: used_by[name].clone(), bundle: Some(name.as_str().into()) }, &bundle.grants)
    })
}

/// The labels that come from the machine, which whoever starts a run cannot choose.
pub const MACHINE_LABELS: [&str; 2] = ["user", "host"];

#[derive(Clone, Default)]
pub struct Context {
    pub labels: BTreeMap<String, String>,
    /// Bundles that are left out.
    pub without: BTreeSet<String>,
    /// Bundles that are left out, and whose hosts only another rule can allow.
    pub revoked: BTreeSet<String>,
    pub ceilings: Vec<Arc<Ceiling>>,
    /// Where a path of a policy leads on this machine. Without it, paths compare as written.
    pub resolve: Option<Resolve>,
    /// The well-known places of secrets on this machine.
    pub secret_places: Option<SecretPlaces>,
    /// The run has no say in its labels, as a client of the daemon has none. A ceiling may then select on any.
    pub labels_are_given: bool,
}

pub type Resolve = Arc<dyn Fn(&str) -> Option<PathBuf> + Send + Sync>;

type SecretPlaces = Arc<LazyLock<Vec<PathBuf>, Box<dyn FnOnce() -> Vec<PathBuf> + Send>>>;

impl Context {
    /// Whether an entry for `folder` under `key` of `[files]` gives `path` too. It does not give a well-known secret.
    pub(crate) fn reaches(&self, key: &str, folder: &Path, path: &Path) -> bool {
        let mut secrets = self.secret_places.iter().flat_map(|places| places.iter());
        path.starts_with(folder)
            && !(key == "show" && secrets.any(|secret| path.starts_with(secret) && !folder.starts_with(secret)))
    }

    pub(crate) fn place(&self, path: &str) -> Option<PathBuf> {
        match &self.resolve {
            Some(resolve) => resolve(path),
            None => Some(Path::new(".").join(path).components().collect()).filter(|_| !path.contains("..")),
        }
    }
}
