//! What saves the console's pages work on a node.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use console::Listed;

#[derive(Default)]
pub(crate) struct ConsoleCache {
    pub listed: Mutex<ListCache>,
    /// For each chain of another node: how many lines its copy has, and when that was last wanted.
    pub copies: Mutex<HashMap<String, (u64, Instant)>>,
}

#[derive(Default)]
pub(crate) struct ListCache {
    pub since: Option<Instant>,
    /// By id, each with the revision that it shows.
    pub runs: HashMap<String, (u64, Arc<Listed>)>,
    pub deleted: Vec<Arc<Listed>>,
    pub deleted_up_to: u64,
}
