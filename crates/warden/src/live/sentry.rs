//! Watches the clock, the heartbeat, the sentinel file and the machine's posture. It has threads of its
//! own, so that a policy that is slow to load holds none of them up, and only when there is work for them.

use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use policy::{Mistake, OnFailure, Reason, Trigger};
use record::Event;
use serde_json::json;

use super::{Pull, Steward};
use crate::posture::{self, Reading};
use crate::{Generation, lock};

const LOOK_EVERY: Duration = Duration::from_millis(50);

type Duty = fn(&Arc<Steward>);

impl Steward {
    /// Starts the threads that the policies in force need, unless they run already.
    pub fn post_sentries(self: &Arc<Self>) {
        let members = self.members();
        let Some(run) = members.first().map(|run| run.warden.generation()) else { return };
        let document = run.policy.document();
        let has_times = document.kill.heartbeat.is_some()
            || document.kill.sentinel.is_some()
            || members.iter().any(|member| member.warden.time_left().is_some());
        let posts: [(_, _, Duty); 2] = [
            (has_times, &self.keeps_time, Self::keep_time),
            (!document.posture.require.is_empty(), &self.reads_posture, Self::keep_posture),
        ];
        for (_, is_posted, work) in
            posts.into_iter().filter(|(is_needed, is_posted, _)| *is_needed && !is_posted.swap(true, Relaxed))
        {
            let steward = self.clone();
            // Without a thread now, the next look tries again.
            is_posted.store(std::thread::Builder::new().spawn(move || work(&steward)).is_ok(), Relaxed);
        }
    }

    pub(super) fn hear_heartbeat(&self) {
        *lock(&self.heartbeat) = Instant::now();
    }

    fn keep_time(self: &Arc<Self>) {
        let mut expired = Vec::new();
        loop {
            let (members, mut pause) = (self.members(), LOOK_EVERY);
            for member in members.iter().filter(|member| !expired.contains(&member.names[0])).collect::<Vec<_>>() {
                match member.warden.time_left() {
                    Some((limit, value, Duration::ZERO)) => {
                        let (value, cause) = (value.to_string(), format!("its time is up (limits.{limit} = {value})"));
                        member.warden.close_for_good(Reason::Expired, &cause);
                        member.warden.ledger.note(&Event::Limit { limit, value: &value, reason: Reason::Expired });
                        self.wake_all();
                        self.stop_gently(&member.warden, &cause);
                        expired.push(member.names[0].clone());
                    }
                    left => pause = left.map_or(pause, |(.., left)| pause.min(left)),
                }
            }
            if let Some(run) = members.first().map(|run| &run.warden) {
                let generation = run.generation();
                let kill = &generation.policy.document().kill;
                match kill.heartbeat {
                    Some(most) if lock(&self.heartbeat).elapsed() > most.0 => {
                        run.raise(Trigger::HeartbeatMissed, &format!("none for {most}"))
                    }
                    Some(_) => {}
                    // The wait begins when a policy first asks for one.
                    None => self.hear_heartbeat(),
                }
                if let Some(file) = kill.sentinel.as_ref().filter(|file| self.holds_token(file)) {
                    run.raise(Trigger::Sentinel, &format!("{file} holds the run's token"));
                }
            }
            drop(members);
            std::thread::sleep(pause);
        }
    }

    fn holds_token(&self, file: &str) -> bool {
        let Some(path) = self.reach.places.path(file).ok().filter(|path| path.is_file()) else { return false };
        // The run may be able to put a pipe there this very moment.
        let opened = std::fs::File::options().read(true).custom_flags(confine::DO_NOT_BLOCK).open(path);
        let mut content = Vec::new();
        let is_read = opened.and_then(|file| file.take(64 << 10).read_to_end(&mut content)).is_ok();
        // Without its zeros, UTF-16 reads like any other text.
        content.retain(|&byte| byte != 0);
        is_read && String::from_utf8_lossy(&content).contains(&self.token)
    }

    /// Reads the signals before the command starts. It fails if one that fails is to kill the run, or would
    /// pull the switch.
    pub fn check_posture(self: &Arc<Self>) -> Result<(), Mistake> {
        let Some(run) = self.members().into_iter().next() else { return Ok(()) };
        let generation = run.warden.generation();
        if let Some(file) = &generation.policy.document().kill.sentinel {
            self.reach
                .places
                .path(file)
                .map_err(|mistake| Mistake { what: format!("`kill.sentinel`: {}", mistake.what), ..mistake })?;
        }
        // No heartbeat is due while the signals are read.
        let mut heard = lock(&self.heartbeat);
        let failure =
            self.read_posture(&generation, generation.policy.document().kill.on.contains(&Trigger::PostureFailed));
        *heard = Instant::now();
        match failure {
            Some(failure) => Err(Mistake::new(
                format!("refused ({}): {failure}", Reason::PostureFailed),
                "`doorward doctor` reads every signal",
            )),
            None => Ok(()),
        }
    }

    fn keep_posture(self: &Arc<Self>) {
        let (mut read_at, mut required) =
            (Instant::now(), Vec::from_iter(lock(&self.posture).iter().map(|reading| reading.of.clone())));
        while let Some(run) = self.members().into_iter().next() {
            let generation = run.warden.generation();
            let posture = &generation.policy.document().posture;
            if read_at.elapsed() >= posture.every().0 || !required.iter().eq(&posture.require) {
                (read_at, required) = (Instant::now(), posture.require.iter().cloned().collect());
                if let Some(failure) = self.read_posture(&generation, false) {
                    // What fails is in the record.
                    let _ = self.pull(&run, &Pull::whole(failure, Reason::PostureFailed));
                }
            }
            std::thread::sleep(LOOK_EVERY.min(posture.every().0));
        }
    }

    /// Puts the signals' outcomes in force, but for one that is to kill the run, which it returns. With
    /// `denial_kills` it returns one that is to deny, too.
    fn read_posture(self: &Arc<Self>, generation: &Generation, denial_kills: bool) -> Option<String> {
        let run = self.members().into_iter().next()?;
        let (warden, readings) =
            (&run.warden, posture::read_all(&generation.policy.document().posture.require, &self.reach));
        let before = std::mem::replace(&mut *lock(&self.posture), readings.clone());
        if before
            .iter()
            .map(|reading| (&reading.of, reading.passed))
            .eq(readings.iter().map(|reading| (&reading.of, reading.passed)))
        {
            return None;
        }
        *lock(&warden.shared.posture) =
            readings.iter().map(|reading| (reading.of.signal, reading.passed == Some(true))).collect();
        let signals = Vec::from_iter(readings.iter().map(Reading::as_json));
        warden.ledger.note(&Event::Posture { signals: &signals });
        warden.ledger.set_status("posture", json!(signals));
        let failed = Vec::from_iter(readings.iter().filter(|reading| reading.passed != Some(true)));
        let first = |least| failed.iter().find(|reading| reading.of.on_failure >= least).map(ToString::to_string);
        if warden.set_failed_posture(first(OnFailure::Deny)) {
            self.wake_all();
        }
        failed.iter().for_each(|reading| warden.ledger.remember(&reading.to_string()));
        if denial_kills {
            return first(OnFailure::Deny);
        }
        first(OnFailure::Deny).inspect(|failure| warden.raise(Trigger::PostureFailed, failure));
        first(OnFailure::Kill)
    }
}
