//! More threads for a door that is busy. Each accepts from the same listener and keeps its
//! connections to itself, so no request is handed between threads. A quiet run starts none.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tokio::sync::{mpsc, oneshot};

use crate::acceptor::Acceptor;
use crate::{Door, lock, transparent};

const MOST_THREADS: usize = 4;

/// Dropping it ends its thread's connections, and waits until their closes are recorded.
pub(crate) struct Hand {
    /// The thread drops each of these once it has done all that was waiting there.
    turns: Option<mpsc::UnboundedSender<oneshot::Sender<()>>>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Door {
    pub(crate) fn call_crew(self: &Arc<Self>, acceptor: &Acceptor) {
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        if let Some(crew) = lock(&self.crew).as_mut().filter(|crew| crew.is_empty()) {
            // Without them the door is only slower.
            crew.extend((1..threads).map_while(|_| Hand::start(self.clone(), acceptor.gate().ok()?).ok()));
        }
    }

    /// Blocks until each further thread has done what was waiting there, such as cutting its connections.
    pub fn wait_for_crew(&self) {
        let turns = Vec::from_iter(lock(&self.crew).iter().flatten().filter_map(|hand| {
            let (turn, over) = oneshot::channel();
            hand.turns.as_ref()?.send(turn).ok().map(|()| over)
        }));
        turns.into_iter().for_each(|over| drop(over.blocking_recv()));
    }

    /// For good.
    pub fn dismiss_crew(&self) {
        let crew = lock(&self.crew).take();
        drop(crew);
    }
}

impl Hand {
    fn start(door: Arc<Door>, gate: confine::Gate) -> io::Result<Self> {
        let (turns, mut asked) = mpsc::unbounded_channel();
        let thread = thread::Builder::new().name("door".into()).spawn(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(64).build()?;
            let served = runtime.block_on(async {
                tokio::spawn(transparent::serve(door, Acceptor::new(gate)?));
                // As a task, it queues behind all that were woken before it. The main future would not.
                let taking_turns = tokio::spawn(async move {
                    while let Some(_turn) = asked.recv().await {
                        tokio::task::yield_now().await;
                    }
                });
                taking_turns.await.map_err(io::Error::other)
            });
            runtime.shutdown_background();
            served
        })?;
        Ok(Self { turns: Some(turns), thread: Some(thread) })
    }
}

impl Drop for Hand {
    fn drop(&mut self) {
        self.turns = None;
        self.thread.take().map(JoinHandle::join);
    }
}
