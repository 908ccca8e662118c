//! Work that goes on beside a run's command, on the door's thread: the tool guard's.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use confine::{Exit, Inside, Stopping};
use door::Door;
use settings::{Sources, Walls};
use tokio::sync::watch;
use warden::Warden;

use super::child::Household;

/// How long the work may go on after the command, to deliver what that said last.
const AFTERWARDS: Duration = Duration::from_secs(30);
const GRACE: Duration = Duration::from_secs(1);

/// A run whose command has started.
#[derive(Clone)]
pub(crate) struct Scene {
    pub warden: Arc<Warden>,
    pub walls: Walls,
    /// Of the outermost run.
    pub sources: Sources,
    pub door: Arc<Door>,
    inside: Arc<Inside>,
    ended: watch::Receiver<bool>,
}

/// It may give the run another exit than the command's.
pub(crate) type Work = Pin<Box<dyn Future<Output = Option<Exit>> + Send>>;

/// It is called within the door's runtime.
pub(crate) type Attendant<'a> = Box<dyn FnOnce(Scene) -> anyhow::Result<Work> + 'a>;

pub(super) struct Attendance {
    ended: watch::Sender<bool>,
    outcome: mpsc::Receiver<Option<Exit>>,
}

impl Attendance {
    pub(super) fn begin(attendant: Attendant<'_>, run: &Household) -> anyhow::Result<Self> {
        let ((ended, has_ended), (done, outcome)) = (watch::channel(false), mpsc::channel());
        let _entered = run.runtime.enter();
        let work = attendant(Scene {
            warden: run.member.warden.clone(),
            walls: run.walls.clone(),
            sources: run.steward.sources().clone(),
            inside: run.doorway.inside.clone(),
            door: run.doorway.door.clone(),
            ended: has_ended,
        })?;
        run.runtime.spawn(async move { done.send(work.await) });
        Ok(Self { ended, outcome })
    }

    /// Call it once the command has ended.
    pub(super) fn finish(self) -> Option<Exit> {
        self.ended.send_replace(true);
        self.outcome.recv_timeout(AFTERWARDS).ok().flatten()
    }
}

impl Scene {
    /// Returns once the command has ended.
    pub(crate) async fn ended(&self) {
        // Without a sender it has ended too.
        let _ = self.ended.clone().wait_for(|ended| *ended).await;
    }

    /// Waits for the command to end, then asks it to, then kills it. Returns whether it ended by itself.
    pub(crate) async fn end_command(&self) -> bool {
        let mut by_itself = true;
        for how in [Stopping::Ask, Stopping::Kill] {
            if tokio::time::timeout(GRACE, self.ended()).await.is_ok() {
                break;
            }
            let inside = self.inside.clone();
            by_itself &= !matches!(tokio::task::spawn_blocking(move || inside.stop(how)).await, Ok(Ok(true)));
        }
        by_itself
    }
}
