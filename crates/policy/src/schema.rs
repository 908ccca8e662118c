//! The JSON Schema of a policy, for editors. The loader has the last word.

use serde_json::{Value, json};

use crate::choice::Choice;
use crate::{Document, Evidence, Inspect, Mode, OnFailure, OnFound, Origin, Protocol, Signal, Step, Trigger, Verdict};

fn table(about: &str, keys: Value) -> Value {
    json!({ "description": about, "type": "object", "additionalProperties": false, "properties": keys })
}

fn named(about: &str, each: Value) -> Value {
    json!({ "description": about, "type": "object", "additionalProperties": each })
}

fn list(about: &str) -> Value {
    json!({ "description": about, "type": "array", "items": { "type": "string" } })
}

fn text(about: &str) -> Value {
    json!({ "description": about, "type": "string" })
}

fn flag(about: &str) -> Value {
    json!({ "description": about, "type": "boolean" })
}

fn count(about: &str) -> Value {
    json!({ "description": about, "type": "integer", "minimum": 1 })
}

fn choice<T: Choice>(about: &str) -> Value {
    json!({ "description": about, "enum": T::WORDS })
}

fn with(mut table: Value, more: Value) -> Value {
    for (key, value) in more.as_object().into_iter().flatten() {
        table["properties"][key] = value.clone();
    }
    table
}

fn choices<T: Choice>(about: &str) -> Value {
    json!({ "description": about, "type": "array", "items": { "enum": T::WORDS } })
}

fn kill() -> Value {
    table(
        "The kill switch.",
        json!({
            "steps": choices::<Step>("What a trigger does. All of them if not given."),
            "on": choices::<Trigger>("The triggers that are armed."),
            "burst": count("So many refusals are a burst."),
            "burst_within": text("If they come within this time."),
            "heartbeat": text("The longest wait for an outside monitor's heartbeat."),
            "sentinel": text("A file that stops the run once it holds the run's token."),
            "listen": text("A loopback address and port for the run's status endpoint."),
        }),
    )
}

fn posture() -> Value {
    let mut requirement = table(
        "A signal that must pass.",
        json!({
            "signal": choice::<Signal>("What is read."),
            "is": list("For `user`, `machine-id` and `hours`: one of these must fit."),
            "command": list("For `command`: a program and its arguments, which must succeed."),
            "url": text("For `url`: it must answer with a status of 2xx."),
            "on_failure": choice::<OnFailure>("`deny` if not given."),
        }),
    );
    requirement["required"] = json!(["signal"]);
    table(
        "What must be true of the machine.",
        json!({
            "interval": text("How often the signals are read."),
            "require": { "description": "The signals.", "type": "array", "items": requirement },
        }),
    )
}

fn tools() -> Value {
    let entries = |about: &str, keys: Value, required: &[&str]| {
        let mut entry = with(table(about, keys), json!({ "tool": text("`SERVER/TOOL`, or an annotation.") }));
        entry["required"] = json!([&["tool"], required].concat());
        json!({ "description": about, "type": "array", "items": entry })
    };
    let integer = |about: &str| json!({ "description": about, "type": "integer" });
    table(
        "Rules are `SERVER/TOOL` with `*` for any text, or `@read-only`, `@destructive` or `@open-world`.",
        json!({
            "allow": list("What may be called. Every tool if not given."),
            "ask": list("What a person must approve."),
            "deny": list("What is refused, whatever allows it."),
            "plan": list("What may be called only through an accepted plan."),
            "constraint": entries("What an argument must be.", json!({
                "argument": text("Its name. A dot leads into an object."),
                "optional": flag("It may be missing."),
                "under": list("A path under one of these folders."),
                "url": flag("A URL that the network rules allow."),
                "https_only": flag("The same, and with `https://`."),
                "pattern": text("A regular expression for the whole text."),
                "min_length": integer("In characters."),
                "max_length": integer("In characters."),
                "min": integer("The least number."),
                "max": integer("The greatest number."),
            }), &["argument"]),
            "rate": entries("How often.", json!({ "max": count("So many calls."), "per": text("In this time.") }), &["max", "per"]),
            "posture": entries("What must be true of the machine.", json!({ "signals": choices::<Signal>("All must pass.") }), &["signals"]),
            "record": choice::<crate::Recorded>("How much of the arguments is recorded."),
            "recheck": text("How often a server's lists are held against the pins."),
        }),
    )
}

pub fn schema() -> Value {
    let rules = table(
        "Rules are `[METHODS ][SCHEME://]HOST[:PORT][/PATH]`.",
        json!({
            "allow": list("What the run may reach."),
            "allow_private": list("What the run may reach, even at a private address."),
            "ask": list("What a person must approve."),
            "deny": list("What is refused, whatever allows it."),
        }),
    );
    let mut credential = table(
        "A secret that the door adds to requests.",
        json!({
        "from": table("One source.", json!({ "env": text("A variable."), "file": text("A file."), "command": list("A program and its arguments."), "pushed": text("A secret of a push to the daemon.") })),
        "to": list("The requests that carry it. This allows nothing."),
        "header": text("`Authorization` if not given."),
        "value": text("The header's value, with `{}` for the secret."),
        "basic_user": text("Send it as this user's password."),
        "placeholder": text("The variable that holds a stand-in inside."),
        "ttl": text("How long a command's value is good for."),
                }),
    );
    credential["required"] = json!(["from", "to"]);
    let grants = table(
        "",
        json!({
            "use": list("Bundles."),
            "network": rules,
            "files": table("Paths start at the project; `~` and `$NAME` are expanded.", json!({
                "write": list("Writable, beside the project."),
                "read_only": list("Not writable, even in a writable folder."),
                "hide": list("Not readable."),
                "show": list("Readable, although hidden by default."),
                "sockets": list("The machine's Unix sockets that the run may use."),
                "nested_sandboxes": flag("Lets the run make sandboxes of its own."),
            })),
            "env": table("The run's environment.", json!({ "pass": list("Variables that look secret and are wanted inside."), "set": named("Variables to set.", text("A value.")) })),
            "credentials": named("Credentials, by name.", credential),
        }),
    );
    let settings = with(
        grants.clone(),
        json!({
            "mode": choice::<Mode>("A dry run lets through what no rule names."),
            "network": with(rules, json!({
                "unlisted": choice::<Verdict>("What happens to what no rule names."),
                "inspect": choice::<Inspect>("Which hosts have their requests judged."),
                "synthetic_range": text("The IPv4 block from which names get their addresses inside."),
            })),
            "limits": table("Limits.", json!({
                "connections": count("Open at once."),
                "connections_per_host": count("Open at once to one host."),
                "upload": text("The most that the run may send, such as `500 MB`."),
                "duration": text("When the run is stopped, such as `8h`."),
                "idle": text("It is stopped after this long in which nothing passed its door."),
            })),
            "kill": kill(),
            "posture": posture(),
            "secrets": table("Scanning of inspected requests.", json!({ "on_found": choice::<OnFound>("What happens to every secret. Without it, that depends on the secret and its host."), "patterns": named("Your own kinds of secret.", text("A regular expression.")) })),
            "guard": table("Guards.", json!({
                "after_untrusted": choice::<Verdict>("What happens to credentialed writes after untrusted content."),
                "approval_timeout": text("How long a question waits for its answer."),
                "approval_hook": list("A program and its arguments, run for each question."),
                "approval_webhook": text("A URL that is told of each question, and may answer."),
                "allow_degraded": flag("False refuses every run that would be degraded or unenforced."),
                "allow_unenforced": flag("False refuses `--allow-unenforced`."),
            })),
            "record": table("The run's record.", json!({
                "sync": flag("Each line waits for the disk."),
                "seal": flag("Seals an evidence archive at the end of the run."),
                "export": flag("Seals one, and uploads it to DOORWARD_EXPORT_URL."),
                "require": choices::<Evidence>("Seals one, which says what of this is missing."),
                "witness": list("Who gets the checkpoints: `syslog`, or an HTTPS URL."),
            })),
            "telemetry": table("The run as an OpenTelemetry trace.", json!({
                "endpoint": text("The base URL of an OTLP collector."),
                "protocol": choice::<Protocol>("How the trace is sent."),
            })),
        }),
    );
    let server = with(
        grants.clone(),
        json!({
            "command": list("A program and its arguments."),
            "url": text("Or where it listens, for Streamable HTTP."),
            "origin": choice::<Origin>("Who writes what it returns."),
            "network": settings["properties"]["network"],
        }),
    );
    let servers = named("MCP servers that the supervisor starts, by name.", server);
    let settings = with(settings, json!({ "tools": tools(), "servers": servers }));
    let mut bundle = with(
        grants,
        json!({ "description": text("One line."), "origin": choice::<Origin>("Who writes what its hosts return.") }),
    );
    bundle["properties"]["credentials"]["additionalProperties"]["properties"]["rank"] =
        count("Its place among the bundle's alternatives.");
    let mut when = with(
        settings.clone(),
        json!({ "labels": named("All must match; `*` stands for any text.", text("A pattern.")) }),
    );
    when["required"] = json!(["labels"]);
    let mut schema = with(
        settings,
        json!({
            "$schema": text("Where this schema is."),
            "version": { "const": Document::VERSION },
            "bundles": named("Your own bundles, by name.", bundle),
            "when": { "description": "Policy for some seats or machines.", "type": "array", "items": when },
        }),
    );
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["description"] = "A doorward policy.".into();
    schema
}
