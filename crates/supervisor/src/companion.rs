//! Work that goes on beside a run's command, on the door's thread: the tool guard's.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use config::Sources;
use enforce::Enforcer;
use proxy::Door;
use sandbox::{Exit, SandboxHandle, StopMethod};
use tokio::runtime::Handle;
use tokio::sync::watch;
use workspace::Walls;

/// How long the work may go on after the command, to deliver what that said last.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
const GRACE: Duration = Duration::from_secs(1);

/// A run whose command has started.
#[derive(Clone)]
pub struct RunContext {
    pub enforcer: Arc<Enforcer>,
    pub walls: Walls,
    /// Of the outermost run.
    pub sources: Sources,
    pub door: Arc<Door>,
    pub(crate) inside: Arc<SandboxHandle>,
    pub(crate) ended: watch::Receiver<bool>,
}

/// It may give the run another exit than the command's.
pub type Work = Pin<Box<dyn Future<Output = Option<Exit>> + Send>>;

/// It is called within the door's runtime.
pub type Companion<'a> = Box<dyn FnOnce(RunContext) -> anyhow::Result<Work> + 'a>;

pub(crate) struct RunningCompanion {
    ended: watch::Sender<bool>,
    outcome: mpsc::Receiver<Option<Exit>>,
}

impl RunningCompanion {
    /// `context` is told how it will hear of the command's end.
    pub(crate) fn begin(
        companion: Companion<'_>,
        runtime: &Handle,
        context: impl FnOnce(watch::Receiver<bool>) -> RunContext,
    ) -> anyhow::Result<Self> {
        let ((ended, has_ended), (done, outcome)) = (watch::channel(false), mpsc::channel());
        let _entered = runtime.enter();
        let work = companion(context(has_ended))?;
        runtime.spawn(async move { done.send(work.await) });
        Ok(Self { ended, outcome })
    }

    /// Call it once the command has ended.
    pub(crate) fn finish(self) -> Option<Exit> {
        self.ended.send_replace(true);
        self.outcome.recv_timeout(DRAIN_TIMEOUT).ok().flatten()
    }
}

impl RunContext {
    /// Returns once the command has ended.
    pub async fn ended(&self) {
        // Without a sender it has ended too.
        let _ = self.ended.clone().wait_for(|ended| *ended).await;
    }

    /// Waits for the command to end, then asks it to, then kills it. Returns whether it ended by itself.
    pub(crate) async fn end_command(&self) -> bool {
        let mut by_itself = true;
        for how in [StopMethod::Ask, StopMethod::Kill] {
            if tokio::time::timeout(GRACE, self.ended()).await.is_ok() {
                break;
            }
            let inside = self.inside.clone();
            by_itself &= !matches!(tokio::task::spawn_blocking(move || inside.stop(how)).await, Ok(Ok(true)));
        }
        by_itself
    }
}
