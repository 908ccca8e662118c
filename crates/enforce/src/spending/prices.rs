//! Loads the price list beside the door, which takes a tenth of a second once in a process.

use std::sync::{Mutex, Once};

use sandbox::lock;

/// While the list is being loaded, the calls that have ended and wait to be priced. Dropping one does that.
static UNPRICED: Mutex<Option<Vec<Box<dyn Send>>>> = Mutex::new(None);

/// Call it at the first sign of a model's host.
pub(crate) fn start_loading() {
    static LOADING: Once = Once::new();
    let load = || {
        protocols::load_prices();
        *lock(&UNPRICED) = None;
        sandbox::release_free_memory();
    };
    LOADING.call_once(|| {
        let mut unpriced = lock(&UNPRICED);
        // Without a thread, whoever needs the list loads it.
        *unpriced = std::thread::Builder::new().name("prices".into()).spawn(load).ok().map(|_| Vec::new());
    });
}

/// Records and charges the call now, or else as soon as the list is there.
pub(crate) fn end_without_waiting(call: impl Send + 'static) {
    let mut unpriced = lock(&UNPRICED);
    if let Some(calls) = &mut *unpriced {
        calls.push(Box::new(call));
    }
}

/// Returns once every call that has ended is recorded and charged.
pub(crate) fn await_ended_calls() {
    lock(&UNPRICED).iter_mut().for_each(Vec::clear);
}
