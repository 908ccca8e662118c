//! The page that a person reads first. It has no script and loads nothing.

use policy::Reason;
use serde::Deserialize;
use serde_json::Value;

use crate::summary::{Decision, Outcome};
use crate::text::shortened;
use crate::{PublicKey, RecordSummary, Totals, Verified, inert, plain};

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
    contents: &RecordSummary,
    verified: &Verified,
    others: &[&Verified],
    key: &PublicKey,
    time: &str,
) -> String {
    let title = format!("Evidence of the run {}", plain(contents.start.get("name").unwrap_or(&contents.start["run"])));
    let mut page = Page(format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n<style>\n{}</style>\n",
        include_str!("report.css")
    ));
    page.element("title", "", &title);
    page.element("h1", "", &title);
    page.element("p", "", &contents.headline());
    findings(&mut page, contents, verified, others);
    facts(&mut page, contents);
    decisions(&mut page, contents);
    setting(&mut page, contents);

    let signer = verified.key.map(String::from).unwrap_or_default();
    let proof = [
        ("Lines", format!("{}, of which {} are signed", verified.lines, verified.signed)),
        ("Last line's hash", verified.head.clone()),
        ("Signed by", signer),
        ("Archived", format!("{}, by {key}", when(&time.into()))),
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

fn when(time: &Value) -> String {
    plain(time).get(..19).map(|time| format!("{} UTC", time.replace('T', " "))).unwrap_or_default()
}

fn findings(page: &mut Page, contents: &RecordSummary, verified: &Verified, others: &[&Verified]) {
    let (tone, state) = match contents.start["state"].as_str() {
        Some("enforced") => ("good", "The policy was enforced."),
        Some("dry-run") => ("warn", "This was a dry run: what no rule names was let through."),
        Some("degraded") => ("warn", "The run was degraded: its walls were weaker than planned."),
        Some("manifest") => ("good", "No command ran. This archive is for its manifest, in protection.md."),
        _ => ("bad", "The run was not confined, so it may have done things that the record does not show."),
    };
    page.element("p", tone, state);
    if contents.start["rung"] == "external" {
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
    let (missing, words) = (contents.missing(), |all: Vec<String>| all.join(", "));
    if !missing.is_empty() {
        let missing = words(missing.iter().map(ToString::to_string).collect());
        page.element("p", "bad", &format!("Required evidence is missing: {missing}."));
    } else if !contents.required().is_empty() {
        let required = words(contents.required().iter().map(ToString::to_string).collect());
        page.element("p", "good", &format!("All required evidence is here: {required}."));
    }
    if contents.remarks.iter().any(|line| line["kind"] == "finding") {
        page.element("p", "bad", "A secret was found in something that the run sent. See the notable events.");
    }
    verified.failures.iter().for_each(|failure| page.element("p", "warn", &format!("After the seal, {failure}.")));
}

fn facts(page: &mut Page, contents: &RecordSummary) {
    let (start, end) = (&contents.start, &contents.end);
    let labels =
        start["labels"].as_object().into_iter().flatten().map(|(key, value)| format!("{key}={}", plain(value)));
    let traffic = match contents.totals {
        Totals { unclosed: 0, sent, received, .. } => format!("{sent} bytes sent, {received} received"),
        Totals { unclosed, sent, received, .. } => format!(
            "Unknown, since the record has no end for {unclosed} of its connections. \
             The others sent {sent} bytes, and received {received}."
        ),
    };
    let rows = [
        ("Command", shortened(&plain(&start["command"]))),
        ("Folder", plain(&start["folder"])),
        ("Labels", Vec::from_iter(labels).join(", ")),
        ("Began", when(&start["time"])),
        ("Ended", when(&end["time"])),
        ("Traffic", traffic),
        ("Id", plain(&start["run"])),
    ];
    page.table(
        "The run",
        ["", ""],
        rows.into_iter().filter(|row| !row.1.is_empty()).map(|(name, value)| [name.into(), value]),
    );
}

fn decisions(page: &mut Page, contents: &RecordSummary) {
    for (&outcome, &total) in &contents.outcomes {
        let shown = Vec::from_iter(contents.decisions_with(outcome).into_iter().take(MAX_ROWS));
        let rest = shown.iter().fold(total, |rest, (_, count)| rest.saturating_sub(*count));
        let rows = shown.into_iter().map(|(Decision { target, grounds, .. }, count)| {
            let why = match Reason::deserialize(&Value::from(grounds.as_str())) {
                Ok(reason) if outcome != Outcome::Allowed => format!("{} ({reason})", reason.meaning()),
                _ if grounds.is_empty() => "no rule names it".into(),
                _ => format!("the rule {grounds}"),
            };
            [target.clone(), why, count.to_string()]
        });
        let others = (rest > 0).then(|| ["others".into(), "see verdicts.jsonl".into(), rest.to_string()]);
        page.table(&format!("What was {}", outcome.words()), ["Target", "Why", "Times"], rows.chain(others));
    }
    let remarks = contents.remarks.iter().map(|line| {
        let text = |key: &str| plain(&line[key]);
        let what = match text("kind").as_str() {
            "finding" => format!("A secret ({}) in the {} was {}.", text("detector"), text("place"), text("action")),
            "halt" if line["halted"] == true => format!("The run was halted: {}", text("cause")),
            "halt" => "The halt was lifted.".into(),
            "file" => format!("The protected path {}: {}", text("path"), text("event")),
            "gap" => format!(
                "{} lines could not be written, and what waited for them was refused: {}",
                text("lines"),
                text("error")
            ),
            "notice" => text("text"),
            "tool.changed" => {
                format!("Withheld, as new or changed: {} of the server {}.", text("what"), text("server"))
            }
            "trigger" => format!(
                "The trigger {} fired{}: {}",
                text("trigger"),
                if line["armed"] == true { "" } else { ", unarmed" },
                text("detail")
            ),
            "kill" => {
                format!("The kill switch's step {} was {}, for {}.", text("step"), text("outcome"), text("cause"))
                    .replace("was failed", "failed")
            }
            "limit" => format!("The limit on {}, {}, was reached.", text("limit"), text("value")),
            "posture" => {
                let signals = line["signals"].as_array().into_iter().flatten();
                let signals =
                    signals.map(|signal| format!("{} {}", plain(&signal["signal"]), plain(&signal["outcome"])));
                format!("The machine's signals: {}.", Vec::from_iter(signals).join(", "))
            }
            "approval" => {
                let by = line["by"].as_str().map(|by| format!(" by {by}")).unwrap_or_default();
                let about =
                    if line["event"] == "asked" { format!(" about {}", crate::target_of(line)) } else { String::new() };
                format!("Question {} was {}{about}{by}.", text("id"), text("event"))
            }
            // An `anchor` or a `delivery`.
            _ => format!("{} to {} failed: {}", text("what"), text("to"), text("error")),
        };
        [when(&line["time"]), shortened(&what)]
    });
    page.table("Notable events", ["When", "What"], remarks);
}

fn setting(page: &mut Page, contents: &RecordSummary) {
    let generations = contents.generations.iter().zip(1..).map(|(line, number)| {
        let hosts = line["write_hosts"].as_array().into_iter().flatten().map(|host| plain(&host["host"]));
        let hosts = Some(shortened(&Vec::from_iter(hosts).join(", "))).filter(|hosts| !hosts.is_empty());
        let whose = line["child"].as_str().map(|child| format!(" (child run {child})")).unwrap_or_default();
        [format!("policy-{number}.json{whose}"), when(&line["time"]), hosts.unwrap_or_else(|| "none".into())]
    });
    page.table("Policies", ["File", "In force from", "Hosts that could take uploads"], generations);
    let controls = contents.start["planned"].as_object().into_iter().flatten().map(|(name, planned)| {
        let achieved = &contents.start["achieved"][name];
        [
            name.clone(),
            plain(planned),
            if achieved == planned { "as planned".into() } else { format!("only {}", plain(achieved)) },
        ]
    });
    page.table("Walls", ["Control", "Planned", "Achieved"], controls);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Event;

    #[test]
    fn a_changed_tool_is_told_as_one_and_not_as_a_failed_delivery() {
        let mut contents = RecordSummary::default();
        let changed =
            Event::ToolChanged { server: "files".into(), what: "the instructions".into(), digest: "sha256:00".into() };
        contents.remarks.push(serde_json::json!(changed));
        let mut page = Page(String::new());
        decisions(&mut page, &contents);
        assert!(page.0.contains("Withheld, as new or changed: the instructions of the server files."), "{}", page.0);
    }
}
