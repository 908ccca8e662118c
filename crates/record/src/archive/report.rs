//! The page that a person reads first. It has no script and loads nothing.

use crate::report::{Outline, Phrase};
use crate::summary::{DecisionRow, Grounds};
use crate::text::shortened;
use crate::{FirstLine, PublicKey, RecordSummary, RunState, Totals, Verified, inert};

const MAX_ROWS: usize = 200;

/// Everything that goes on the page passes through here.
fn escaped(text: &str) -> String {
    inert(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

struct Page(String);

impl Page {
    fn element(&mut self, tag: &str, class: &str, text: &str) {
        let class = if class.is_empty() { String::new() } else { format!(" class=\"{class}\"") };
        self.0.push_str(&format!("<{tag}{class}>{}</{tag}>\n", escaped(text)));
    }

    fn phrase(&mut self, tag: &str, phrase: &Phrase) {
        let html = phrase.render(escaped, |text| format!("<code>{}</code>", escaped(text)));
        self.0.push_str(&format!("<{tag}>{html}</{tag}>\n"));
    }

    fn sections(&mut self, outline: &Outline) {
        for section in &outline.sections {
            self.element("h2", if section.needs_a_person() { "warn" } else { "" }, &section.title);
            self.0.push_str("<ul>\n");
            section.rows.iter().take(MAX_ROWS).for_each(|row| self.phrase("li", row));
            section.rest(MAX_ROWS).inspect(|rest| self.element("li", "", rest));
            self.0.push_str("</ul>\n");
        }
    }

    /// A section without rows is left out.
    fn table<const N: usize>(&mut self, title: &str, head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let row = |tag: &str, cells: &[String]| {
            let cells = cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escaped(cell)));
            format!("<tr>{}</tr>\n", String::from_iter(cells))
        };
        let body = String::from_iter(rows.into_iter().map(|cells| row("td", &cells)));
        if !body.is_empty() {
            self.element("h2", "", title);
            let head = if head[0].is_empty() { String::new() } else { row("th", &head.map(str::to_owned)) };
            self.0.push_str(&format!("<table>\n{head}{body}</table>\n"));
        }
    }
}

pub(super) fn html(
    summary: &RecordSummary,
    verified: &Verified,
    others: &[&Verified],
    key: &PublicKey,
    time: &str,
) -> String {
    let title = format!("Evidence of the run {}", summary.title());
    let mut page = Page(format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n<style>\n{}</style>\n",
        include_str!("report.css")
    ));
    page.element("title", "", &title);
    page.element("h1", "", &title);
    let outline = summary.report.outline();
    outline.lead.iter().for_each(|phrase| page.phrase("p", phrase));
    findings(&mut page, summary, verified, others);
    page.sections(&outline);
    facts(&mut page, summary);
    decisions(&mut page, summary);
    policies_and_walls(&mut page, summary);

    let signer = verified.key.map(|key| key.to_string()).unwrap_or_default();
    let proof = [
        ("Lines", format!("{}, of which {} are signed", verified.lines, verified.signed)),
        ("Last line's hash", verified.head.clone()),
        ("Signed by", signer),
        ("Archived", format!("{}, by {key}", when(time))),
    ];
    page.table("The record", ["", ""], proof.map(|(name, value)| [name.into(), value]));
    let chains = others.iter().map(|chain| [chain.run.clone(), chain.lines.to_string(), chain.head.clone()]);
    page.table("Its other chains", ["Id", "Lines", "Last line's hash"], chains);
    page.element(
        "p",
        "",
        "This page proves nothing by itself. Get the public key from its owner, and not from this archive, then run: \
         doorward verify ARCHIVE --key KEY. That shows that nothing was changed by anyone who lacks the key. \
         The record says whom the run reached, and not what it told them.",
    );
    page.0
}

fn when(time: &str) -> String {
    time.get(..19).map(|time| format!("{} UTC", time.replace('T', " "))).unwrap_or_default()
}

fn findings(page: &mut Page, summary: &RecordSummary, verified: &Verified, others: &[&Verified]) {
    match summary.report.state {
        RunState::Enforced => page.element("p", "good", "The policy was enforced."),
        RunState::Manifest => {
            page.element("p", "good", "No command ran. This archive is for its manifest, in protection.md.")
        }
        _ => {}
    }
    if summary.start().is_some_and(|start| start.rung == "external") {
        page.element(
            "p",
            "warn",
            "It was a client of the daemon. Only what confined it can say that it had no other way out.",
        );
    }
    match verified.sealed && !verified.goes_on && others.iter().all(|chain| chain.sealed) {
        true => page.element("p", "good", "The record was sealed at the end of the run, and was intact when archived."),
        false => page.element("p", "warn", "The record was never sealed, so its end may be missing."),
    }
    let (missing, words) = (summary.missing(), |all: Vec<String>| all.join(", "));
    if !missing.is_empty() {
        let missing = words(missing.iter().map(ToString::to_string).collect());
        page.element("p", "bad", &format!("Required evidence is missing: {missing}."));
    } else if !summary.required.is_empty() {
        let required = words(summary.required.iter().map(ToString::to_string).collect());
        page.element("p", "good", &format!("All required evidence is here: {required}."));
    }

    verified.failures.iter().for_each(|failure| page.element("p", "warn", &format!("After the seal, {failure}.")));
}

fn facts(page: &mut Page, summary: &RecordSummary) {
    let Some(FirstLine { run, time, start }) = &summary.first else { return };
    let labels = start.labels.iter().map(|(key, value)| format!("{key}={value}"));
    let traffic = match summary.totals {
        Totals { unclosed: 0, sent, received, .. } => format!("{sent} bytes sent, {received} received"),
        Totals { unclosed, sent, received, .. } => format!(
            "Unknown, since the record has no end for {unclosed} of its connections. \
             The others sent {sent} bytes, and received {received}."
        ),
    };
    let rows = [
        ("Command", shortened(&start.command.join(" "))),
        ("Folder", start.folder.clone().unwrap_or_default()),
        ("Labels", Vec::from_iter(labels).join(", ")),
        ("Began", when(time)),
        ("Ended", summary.end.as_ref().map(|(time, _)| when(time)).unwrap_or_default()),
        ("Traffic", traffic),
        ("Id", run.clone()),
    ];
    page.table(
        "The run",
        ["", ""],
        rows.into_iter().filter(|row| !row.1.is_empty()).map(|(name, value)| [name.into(), value]),
    );
}

fn decisions(page: &mut Page, summary: &RecordSummary) {
    for (&outcome, &total) in &summary.outcomes {
        let shown = Vec::from_iter(summary.decisions_with(outcome).into_iter().take(MAX_ROWS));
        let rest = shown.iter().fold(total, |rest, (_, count)| rest.saturating_sub(*count));
        let rows = shown.into_iter().map(|(DecisionRow { target, grounds, .. }, count)| {
            let why = match grounds {
                Grounds::Reason(reason) => format!("{} ({reason})", reason.meaning()),
                Grounds::Approval(id) => format!("a person approved question {id}"),
                Grounds::Rule(rule) => format!("the rule {rule}"),
                Grounds::None => "the policy's default".into(),
            };
            [target.clone(), why, count.to_string()]
        });
        let others = (rest > 0).then(|| ["others".into(), "see verdicts.jsonl".into(), rest.to_string()]);
        page.table(&format!("What was {}", outcome.words()), ["Target", "Why", "Times"], rows.chain(others));
    }
}

fn policies_and_walls(page: &mut Page, summary: &RecordSummary) {
    let generations = summary.generations.iter().zip(1..).map(|(generation, number)| {
        let hosts = Some(shortened(&generation.write_hosts.join(", "))).filter(|hosts| !hosts.is_empty());
        let whose = generation.child.as_ref().map(|child| format!(" (child run {child})")).unwrap_or_default();
        [format!("policy-{number}.json{whose}"), when(&generation.time), hosts.unwrap_or_else(|| "none".into())]
    });
    page.table("Policies", ["File", "In force from", "Hosts that could take uploads"], generations);
    let Some(start) = summary.start() else { return };
    let controls = start.planned.iter().map(|(name, planned)| {
        let achieved = start.achieved.get(name).map_or("", String::as_str);
        let achieved = if achieved == planned { "as planned".into() } else { format!("only {achieved}") };
        [name.clone(), planned.clone(), achieved]
    });
    page.table("Walls", ["Control", "Planned", "Achieved"], controls);
}
