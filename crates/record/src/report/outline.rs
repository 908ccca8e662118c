//! A report's words, in no form yet. What came from the run is kept apart from doorward's own.

use std::cmp::Reverse;

use policy::Verdict;

use super::{Counted, Host, Refusal, Report};
use crate::program::typed;
use crate::text::shortened;
use crate::units::{bytes, count, counted, span_of_ms, times};
use crate::{Changes, RunState};

pub struct Outline {
    pub title: Phrase,
    pub lead: Vec<Phrase>,
    /// What needs a person comes first.
    pub sections: Vec<Section>,
}

pub struct Section {
    pub title: String,
    pub topic: Topic,
    /// The command that shows more.
    pub more: String,
    pub rows: Vec<Phrase>,
    /// How many rows there would be, had the record named them all.
    pub total: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Secrets,
    Held,
    Refusals,
    Pushes,
    Events,
    Cost,
    Files,
    Commands,
    Tools,
    Hosts,
}

impl Section {
    pub fn needs_a_person(&self) -> bool {
        self.topic <= Topic::Events
    }
}

/// Each piece with whether it is the run's text.
#[derive(Clone, Default)]
pub struct Phrase(pub Vec<(String, bool)>);

impl Phrase {
    fn of(text: &str) -> Self {
        Self::default().text("", text)
    }

    fn words(mut self, own: impl Into<String>) -> Self {
        self.0.push((own.into(), false));
        self
    }

    /// Nothing is added without a `text`.
    fn text<'a>(self, before: &str, text: impl Into<Option<&'a str>>) -> Self {
        let Some(text) = text.into() else { return self };
        let mut phrase = self.words(before);
        phrase.0.push((shortened(text), true));
        phrase
    }

    fn by<T>(self, Counted { count, caller, .. }: &Counted<T>) -> Self {
        let (phrase, command) = (self.words(times(*count)), caller.command.as_deref());
        match command.is_some_and(|command| command.split(' ').next() == caller.name()) {
            true => phrase.text(", by ", command),
            false => phrase.text(", by ", caller.name()).text(" in ", command),
        }
    }
}

fn sum<T>(items: &[Counted<T>]) -> String {
    count(items.iter().fold(0, |sum, it| sum.saturating_add(it.count)))
}

impl Report {
    pub fn outline(&self) -> Outline {
        let mut sections = Vec::new();
        let mut add = |topic, title, more: &str, rows: Vec<Phrase>, total: u64| {
            let (more, total) =
                (format!("doorward {}", more.replace("RUN", &self.run)), rows.len().max(total as usize));
            sections.extend((total > 0).then_some(Section { title, topic, more, rows, total }));
        };
        let findings = self.findings.iter().map(|it| {
            let phrase =
                Phrase::of(&it.what.detector).text(" in ", &*it.what.place).text(" to ", it.what.to.as_deref());
            phrase.text(" was ", &*it.what.action).by(it)
        });
        add(
            Topic::Secrets,
            format!("Secrets found: {}", sum(&self.findings)),
            "log RUN --kind finding",
            findings.collect(),
            0,
        );
        let held = self.changes.as_ref().map_or(0, |changes| changes.held);
        add(
            Topic::Held,
            format!("Held changes: {}", count(held)),
            "diff RUN",
            self.held.iter().map(|path| Phrase::of(path)).collect(),
            held,
        );
        let verb =
            if self.refusals.iter().all(|it| it.what.enforced) { "Refused" } else { "Refused, or would have been" };
        add(
            Topic::Refusals,
            format!("{verb}: {}", count(self.refused)),
            "log RUN --verdict deny",
            self.refusals.iter().map(refusal).collect(),
            0,
        );
        let pushes = self.pushes.iter().map(|it| {
            let phrase = Phrase::of(&it.what.refs.join(" ")).text(" to ", &*it.what.repo);
            let reason = it.what.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
            phrase
                .words(if it.what.verdict == Verdict::Deny { format!(" was refused{reason}") } else { String::new() })
                .by(it)
        });
        add(Topic::Pushes, format!("Pushes: {}", sum(&self.pushes)), "log RUN --kind push", pushes.collect(), 0);
        let events = self.events.iter().map(|it| Phrase::of(&it.what.text).words(times(it.count).replacen(',', "", 1)));
        add(Topic::Events, format!("Events: {}", sum(&self.events)), "log RUN", events.collect(), 0);

        if let Some(changes) = &self.changes {
            let (title, rows, total) = files(changes);
            add(Topic::Files, title, "diff RUN", rows, total);
        }
        add(Topic::Commands, self.title_of_commands(), "log RUN", self.rows_of_commands(), 0);
        let [sent, received] = [|it: &Host| it.sent, |it: &Host| it.received]
            .map(|of| bytes(self.hosts.iter().map(of).fold(0, u64::saturating_add)));
        let title = format!("Hosts: {}, sent {sent}, received {received}", count(self.hosts.len() as u64));
        add(Topic::Hosts, title, "usage RUN --by host", self.hosts.iter().map(host).collect(), 0);
        let tools = self
            .tools
            .iter()
            .map(|it| Phrase::of(&it.tool).words(format!(": {}{}", counted(it.calls, "call"), failed(it.failed))));
        let calls = count(self.tools.iter().map(|it| it.calls).sum());
        add(Topic::Tools, format!("Tool calls: {calls}"), "log RUN --kind tool", tools.collect(), 0);
        let models = self.models.iter().map(|(model, spent)| Phrase::of(model).words(format!(": {spent}")));
        add(Topic::Cost, format!("Cost: {}", self.usage.cost()), "usage RUN", models.collect(), 0);

        let title = Phrase::default().text("Run ", &*self.run).text(", named ", self.name.as_deref());
        let command = typed(self.command.iter().map(String::as_str));
        Outline { title: title.text(": ", Some(&*command).filter(|it| !it.is_empty())), lead: self.lead(), sections }
    }

    fn lead(&self) -> Vec<Phrase> {
        let lasted = span_of_ms(self.duration_ms);
        let ending = match (self.status, self.signal) {
            (_, Some(signal)) => format!("The command was ended by signal {signal} after {lasted}."),
            (Some(status), _) => format!("The command ended with status {status} after {lasted}."),
            (None, _) => format!("The record has no end after {lasted}: the run is live, or its supervisor died."),
        };
        let used = self.cpu_ms.zip(self.peak_memory);
        let used = used.map(|(cpu, memory)| format!(" CPU time {}, peak memory {}.", span_of_ms(cpu), bytes(memory)));
        let state = match self.state {
            RunState::DryRun => Some("This was a dry run: what no rule names was let through."),
            RunState::Degraded => Some("The run was degraded: its walls were weaker than planned."),
            RunState::Unenforced => {
                Some("The run was not confined, so it may have done things that the record does not show.")
            }
            _ => None,
        };
        let stopped =
            self.stopped_by.as_deref().map(|cause| Phrase::default().text("doorward stopped the run: ", cause));
        let own = |words: &str| Phrase::default().words(words);
        [Some(own(&ending).words(used.unwrap_or_default())), stopped, state.map(own)].into_iter().flatten().collect()
    }

    fn title_of_commands(&self) -> String {
        let folded = Some(self.commands.folded).filter(|it| *it > 0).map(|it| format!(" ({} only counted)", count(it)));
        let (total, folded) = (self.commands.total, folded.unwrap_or_default());
        match self.commands.count {
            0 => format!("Programs: {}{folded}", count(total)),
            commands => format!("Commands: {}, in {}{folded}", count(commands), counted(total, "program")),
        }
    }

    fn rows_of_commands(&self) -> Vec<Phrase> {
        let mut programs = Vec::from_iter(&self.commands.programs);
        programs.sort_by_key(|(_, count)| Reverse(**count));
        let row = |text: &str, count| Phrase::of(text).words(times(count));
        match &self.commands.list[..] {
            [] => programs.into_iter().map(|(name, count)| row(name, *count)).collect(),
            list => list.iter().map(|it| row(&it.what.text, it.count)).collect(),
        }
    }
}

fn refusal(it: &Counted<Refusal>) -> Phrase {
    let Refusal { target, reason, request, other_requests, size, .. } = &it.what;
    let with_request =
        request.as_ref().and_then(|it| it.split_once(' ')).map(|(method, path)| format!("{method} {target}{path}"));
    let size = size
        .filter(|size| *size > 0)
        .map(|size| format!(" with {}{}", bytes(size), if it.count > 1 { " in all" } else { "" }));
    let others = other_requests.then(|| " and other requests".into());
    let reason = reason.map(|reason| format!(" ({reason})"));
    Phrase::of(with_request.as_ref().unwrap_or(target))
        .words(String::from_iter([others, size, reason].into_iter().flatten()))
        .by(it)
}

fn files(changes: &Changes) -> (String, Vec<Phrase>, u64) {
    let counts = [(changes.added, "added"), (changes.modified, "modified"), (changes.deleted, "deleted")];
    let counts = counts.into_iter().filter_map(|(number, what)| Some((number.filter(|it| *it > 0)?, what)));
    let total = counts.clone().fold(changes.refs.len() as u64, |sum, (number, _)| sum.saturating_add(number));
    let counts = Vec::from_iter(counts.map(|(number, what)| format!("{} {what}", count(number)))).join(", ");
    let title = format!(
        "Files{}: {}",
        if changes.copy { " in a copy" } else { "" },
        if counts.is_empty() { "none changed" } else { &counts }
    );
    let verb =
        |change: &str| ["added ", "deleted "].into_iter().find(|verb| verb.trim() == change).unwrap_or("modified ");
    let files = changes.files.iter().map(|file| Phrase::default().text(verb(&file.change), &*file.path));
    (
        title,
        files.chain(changes.refs.iter().map(|name| Phrase::default().text("changed the ref ", &**name))).collect(),
        total,
    )
}

fn failed(number: u64) -> String {
    if number == 0 { String::new() } else { format!(" ({} failed)", count(number)) }
}

fn host(it: &Host) -> Phrase {
    let uses = if it.requests > 0 { counted(it.requests, "request") } else { counted(it.connections, "connection") };
    let (at_least, approved) =
        (if it.unclosed > 0 { "at least " } else { "" }, if it.approved { ", approved by a person" } else { "" });
    let traffic = format!("sent {at_least}{}, received {at_least}{}", bytes(it.sent), bytes(it.received));
    Phrase::of(&it.host).words(format!(": {uses}{}, {traffic}{approved}", failed(it.failed)))
}
