//! What a run and its child runs keep about their calls to models.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock};

use record::transcript::TranscriptWriter;
use sandbox::lock;
use store::budgets::Balance;
use tokio::sync::Semaphore;

use crate::spending::shares::SpendShares;
use crate::user_keys::UserKeys;

/// How much of its requests' bodies a family may have the door hold at once.
const MAX_HELD: usize = 512 << 20;

pub(crate) struct ModelState {
    pub user_keys: OnceLock<Box<dyn UserKeys>>,
    /// Of each run by its account's key, with its children's calls. One lock makes a call's admission to all one step.
    pub balances: Mutex<HashMap<String, Balance>>,
    pub shares: OnceLock<Arc<SpendShares>>,
    /// A daemon's run outlasts this process, and may be on several nodes. Then its limits are in the store, by this id.
    pub stored_run: OnceLock<String>,
    /// The warnings that were given, and the limits that were recorded as reached.
    pub told: Mutex<BTreeSet<String>>,
    /// The most tokens of any one call so far. What the provider keeps of a conversation is taken to be no longer.
    pub longest_call: AtomicU64,
    pub held_bytes: Arc<Semaphore>,
    pub transcript: Option<Mutex<TranscriptWriter>>,
}

impl ModelState {
    pub(crate) fn new(transcript: Option<TranscriptWriter>) -> Self {
        let (user_keys, balances, shares, stored_run, told, longest_call) = Default::default();
        let (held_bytes, transcript) = (Semaphore::new(MAX_HELD).into(), transcript.map(Mutex::new));
        Self { user_keys, balances, shares, stored_run, told, longest_call, held_bytes, transcript }
    }

    /// Whether this is the first time that it is asked about `what`.
    pub(crate) fn is_news(&self, what: String) -> bool {
        lock(&self.told).insert(what)
    }
}
