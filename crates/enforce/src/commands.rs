//! Knows of each of a run's processes which command it is a part of, and which programs still get a line.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use record::{Caller, Exec};
use sandbox::Process;

use crate::token_bucket::TokenBucket;

/// So many programs that are alike get a line each, and then one a second.
const LIKE_LINES: (f64, f64) = (200.0, 1.0);
/// The same for one program within one command, so that a compiler leaves room for the rest.
const PROGRAM_LINES: (f64, f64) = (1000.0, 1.0);
/// For all commands, and as many for all that they start.
const ALL_LINES: (f64, f64) = (5000.0, 10.0);
const MAX_KINDS: usize = 16_384;
/// Processes that have ended are forgotten once so many more have started.
const SWEEP_AFTER: usize = 1024;
const MAX_DEPTH: usize = 64;
const MAX_LIKELY: usize = 8;

pub(crate) struct Commands {
    pub processes: HashMap<i32, Known>,
    sweep_at: usize,
    /// Those that last started a program or made a connection, the latest first.
    likely: VecDeque<i32>,
    kinds: HashMap<u64, TokenBucket>,
    hasher: RandomState,
    all: [TokenBucket; 2],
}

#[derive(Clone)]
pub(crate) struct Known {
    pub began: u64,
    pub parent: i32,
    pub program: Arc<str>,
    pub role: Role,
    /// Its text, and its line if it has one.
    pub command: Arc<(String, Option<u64>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// The run's own command. Each program that it starts is a command.
    Root,
    /// A known agent, or what that starts for itself. Only a shell's script is a command.
    Agent,
    InCommand,
}

impl Default for Commands {
    fn default() -> Self {
        let (processes, likely, kinds, hasher) = Default::default();
        Self { processes, sweep_at: SWEEP_AFTER, likely, kinds, hasher, all: [ALL_LINES; 2].map(TokenBucket::new) }
    }
}

impl Commands {
    fn own_entry(&self, process: Process) -> Option<&Known> {
        self.processes.get(&process.id).filter(|known| known.began == process.began)
    }

    /// The process, or else its nearest ancestor, that has started a program.
    pub(crate) fn nearest(&self, mut process: Process) -> Option<(i32, &Known)> {
        if let Some(known) = self.own_entry(process) {
            return Some((process.id, known));
        }
        // An orphan, such as a job in the background, still has the process group of its command.
        let leader =
            self.processes.get(&process.group).filter(|it| it.role == Role::InCommand).map(|it| (process.group, it));
        for _ in 0..MAX_DEPTH {
            if let Some(known) = self.processes.get(&process.parent) {
                return Some((process.parent, known));
            }
            let Some(parent) = Process::with_thread(process.parent).filter(|it| it.parent != std::process::id() as i32)
            else {
                break;
            };
            process = parent;
        }
        leader
    }

    pub(crate) fn has_room_for(&mut self, exec: &Exec) -> bool {
        let options = Vec::from_iter(exec.arguments.iter().map(|word| word.starts_with('-').then_some(word)));
        let script = exec.script().filter(|_| exec.is_command());
        let like = self.hasher.hash_one((&exec.program, exec.under, options, script));
        let program = exec.under.map(|under| (self.hasher.hash_one((&exec.program, under)), PROGRAM_LINES));
        if self.kinds.len() >= MAX_KINDS {
            self.kinds.clear();
        }
        let mut kinds = [(like, LIKE_LINES)].into_iter().chain(program);
        kinds.all(|(kind, lines)| self.kinds.entry(kind).or_insert_with(|| TokenBucket::new(lines)).take(1.0))
            && self.all[usize::from(exec.is_command())].take(1.0)
    }

    pub(crate) fn remember(&mut self, id: i32, known: Known) {
        self.processes.insert(id, known);
        self.note_active(id);
        if self.processes.len() >= self.sweep_at {
            self.processes.retain(|id, known| Process::with_thread(*id).is_some_and(|it| it.began == known.began));
            self.sweep_at = 2 * self.processes.len() + SWEEP_AFTER;
        }
    }

    fn note_active(&mut self, id: i32) {
        self.likely.retain(|other| *other != id);
        self.likely.push_front(id);
        self.likely.truncate(MAX_LIKELY);
    }

    pub(crate) fn likely(&self) -> Vec<i32> {
        self.likely.iter().copied().collect()
    }

    /// Its text is masked already.
    pub(crate) fn caller(&mut self, id: i32) -> Option<Caller> {
        self.note_active(id);
        let (_, Known { program, command, .. }) = self.nearest(Process::with_thread(id)?)?;
        Some(Caller { program: Some(program.to_string()), command: Some(command.0.clone()), under: command.1 })
    }
}
