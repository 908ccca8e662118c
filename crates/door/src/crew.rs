//! More threads for a door that is busy. Each accepts from the same listener and keeps its
//! connections to itself, so no request is handed between threads. A quiet run starts none.

use std::thread;

use tokio::runtime::Handle;

use crate::{Door, Worker, in_turn, lock};

const MOST_THREADS: usize = 4;

impl Door {
    pub(crate) fn call_crew(&self) -> Vec<Handle> {
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        if let Some(crew) = lock(&self.crew).as_mut().filter(|crew| crew.is_empty()) {
            // Without them the door is only slower.
            crew.extend((1..threads).map_while(|_| Worker::start().ok()));
        }
        self.hands()
    }

    fn hands(&self) -> Vec<Handle> {
        lock(&self.crew).iter().flatten().map(|hand| hand.runtime.clone()).collect()
    }

    /// Blocks until each further thread has done what was waiting there, such as cutting its connections.
    pub fn wait_for_crew(&self) {
        self.hands().iter().for_each(|hand| _ = in_turn(hand, tokio::task::yield_now()));
    }

    /// For good. It ends their connections, and waits until the closes are recorded.
    pub fn dismiss_crew(&self) {
        let crew = lock(&self.crew).take();
        crew.into_iter().flatten().for_each(Worker::stop);
    }
}
