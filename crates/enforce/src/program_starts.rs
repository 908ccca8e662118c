//! Records each program that a run starts, before it runs.

use std::sync::Arc;

use record::{Event, Exec};
use sandbox::{ProgramObserver, ProgramStart, lock};

use crate::arguments::masked_arguments;
use crate::commands::{Known, Role};
use crate::enforcer::Enforcer;

impl ProgramObserver for Enforcer {
    fn starting(&self, start: ProgramStart, let_start: &mut dyn FnMut()) {
        self.searches.get().inspect(|searches| lock(searches).note_program());
        // Held until the program is known, since it may connect at once.
        let mut commands = lock(&self.commands);
        let ProgramStart { program, arguments, is_cut, folder, process } = start;
        let nearest = commands.nearest(process).map(|(id, known)| (id, known.clone()));
        let_start();

        let scanner = self.generation().scanner();
        let (is_same, before) =
            (nearest.as_ref().is_some_and(|(id, _)| *id == process.id), nearest.as_ref().map(|it| &it.1));
        let parent = nearest.as_ref().map_or(process.parent, |(id, known)| if is_same { known.parent } else { *id });
        let (arguments, is_long) = masked_arguments(&scanner, &arguments);
        let [program, folder] = [program, folder].map(|path| scanner.masked(&path).into_owned());
        let mut exec =
            Exec { program, arguments, cut: is_cut || is_long, folder, pid: process.id, parent, under: None };
        let (role, is_command) = match before.map(|known| known.role) {
            Some(Role::Agent) if exec.script().is_some() && !exec.is_agents_set_up() => (Role::InCommand, true),
            Some(Role::Agent) => (Role::Agent, false),
            _ if config::agent_bundle(exec.name().as_ref()).is_some() => (Role::Agent, true),
            Some(Role::Root) if !is_same => (Role::InCommand, true),
            None if !commands.processes.is_empty() => (Role::InCommand, true),
            Some(Role::Root) | None => (Role::Root, true),
            Some(Role::InCommand) => (Role::InCommand, false),
        };
        let within = before.map(|known| known.command.clone()).filter(|_| !is_command);
        exec.under = within.as_ref().and_then(|command| command.1);
        let (program, text) = (exec.program.as_str().into(), is_command.then(|| exec.command()));
        // What a command without a line starts would read as a command of its own.
        let line = match (is_command || exec.under.is_some()) && commands.has_room_for(&exec) {
            true => self.log.append_unawaited(&Event::Exec(exec)),
            false => {
                self.log.fold(None, exec.program, exec.under);
                None
            }
        };
        let command = within.unwrap_or_else(|| Arc::new((text.unwrap_or_default(), line)));
        commands.remember(process.id, Known { began: process.began, parent, program, role, command });
    }

    fn unavailable(&self, why: &str) {
        self.log.notify(&format!("the run's programs are not recorded: {why}"));
    }
}

impl Enforcer {
    /// Returns once every program that has started has its line.
    pub fn await_programs(&self) {
        drop(lock(&self.commands));
    }
}
