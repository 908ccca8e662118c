//! What the fuzzers share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use door::{Authority, Door};
use policy::{Context, Document, Layer, Mistake, Policy};
use settings::{Places, Reach};
use warden::{Generation, Opening, Served};

/// The same bytes in a few pieces. Where they are cut changes with the input.
pub fn pieces(bytes: &[u8]) -> Vec<&[u8]> {
    let sum = bytes.iter().map(|&byte| usize::from(byte)).sum::<usize>();
    bytes.chunks(1 + sum % 7 + bytes.len() / 40).collect()
}

pub fn compile(document: Document) -> Option<Policy> {
    let layers = vec![Layer { name: "fuzz".into(), document }];
    Policy::compile(layers, &Context::default(), |name| Err(Mistake::unknown("bundle", name, &[]))).ok()
}

/// A folder of this process, under `TMPDIR`.
pub static SCRATCH: LazyLock<PathBuf> = LazyLock::new(|| tempfile::tempdir().unwrap().keep());

/// The door of a run that may reach nothing.
pub static DOOR: LazyLock<Arc<Door>> = LazyLock::new(|| {
    let places = Places { settings: SCRATCH.clone(), state: SCRATCH.clone(), ..Places::find().unwrap() };
    let (reach, labels) = (Reach::of_client(&places, &BTreeMap::new()), BTreeMap::new());
    let opening = Opening {
        id: &record::new_id().unwrap(),
        name: "fuzz",
        part_of: None,
        node: "fuzz",
        labels: &labels,
        key: Arc::new(record::Key::find_or_make(&SCRATCH).unwrap()),
        proxies: Default::default(),
        watcher: Arc::new(|_| ()),
    };
    let first = Generation::first(compile(Document::default()).unwrap(), &reach, Vec::new()).unwrap();
    let served = Box::leak(Box::new(Served::begin(opening, first, &reach).unwrap()));
    Door::new(served.warden.clone(), Arc::new(Authority::new().unwrap()), None)
});
