//! The two pages of the manual that are made from the binary.

use serde_json::Value;

use super::assert_current;
use crate::help::Help;
use crate::lab;

const MADE: &str = "[Contributing](../CONTRIBUTING.md#snapshots) says how this page is made.";

#[test]
fn the_page_of_commands_is_their_help() {
    let all = Help::all();
    let shared = Vec::from_iter(all[1].section("Policy:")).join("\n");
    let mut page = format!(
        "# Commands\n\n\
         This is what `--help` prints. {MADE}\n\n\
         Results go to standard output, and messages to standard error. Colour is used only on a terminal, and never with\n\
         `NO_COLOR`. A command exits with 0 when it is done, and with 2 for wrong usage or an input that does not load, unless\n\
         its help says more. A reader that closes the pipe ends it quietly, by SIGPIPE.\n\n\
         ```text\n{}```\n\n## Policy flags\n\nThose with a value can be repeated, but for `--policy`.\n\n```text\n{shared}\n```\n",
        all[0].text
    );
    for Help { path, text } in &all[1..] {
        let own = text.replace(&format!("Policy:\n{shared}\n\n"), "");
        let more = if own == *text { "" } else { "\nIt takes the [policy flags](#policy-flags).\n" };
        page += &format!("\n## {}\n\n```text\n{own}```\n{more}", &path["doorward ".len()..]);
    }
    assert_current("docs/commands.md", &page);
}

/// Each key below `table`, by its whole name, with its schema.
pub(super) fn keys<'a>(path: &str, table: &'a Value) -> Vec<(String, &'a Value)> {
    let named =
        table["properties"].as_object().into_iter().flatten().map(|(key, schema)| (format!("{path}.{key}"), schema));
    let own = named.flat_map(|(key, schema)| [(key.clone(), schema)].into_iter().chain(keys(&key, schema)));
    let each =
        [(".NAME", "additionalProperties"), ("[]", "items")].into_iter().filter(|(_, key)| table[key].is_object());
    own.chain(each.flat_map(|(mark, key)| keys(&format!("{path}{mark}"), &table[key]))).collect()
}

fn kind(schema: &Value) -> String {
    match (schema["enum"].as_array(), schema["type"].as_str()) {
        (Some(words), _) => Vec::from_iter(words.iter().map(|word| format!("`{}`", word.as_str().unwrap()))).join(", "),
        (_, Some("array")) if schema["items"]["enum"].is_array() => format!("list of {}", kind(&schema["items"])),
        (_, Some("array")) => format!("list of {}s", kind(&schema["items"])),
        (_, Some("object")) => "table".into(),
        (_, Some(kind)) => kind.into(),
        (None, None) => format!("`{}`", schema["const"]),
    }
}

#[test]
fn the_page_of_keys_is_the_schema() {
    lab(|_, user| {
        let schema: Value = serde_json::from_str(&user.ok("policy schema")).unwrap();
        let about = |schema: &Value| schema["description"].as_str().unwrap_or("The version of the format.").to_owned();
        let table = |rows: &[(String, &Value)]| {
            let rows = rows.iter().map(|(key, schema)| format!("| `{key}` | {} | {} |\n", kind(schema), about(schema)));
            format!("\n| key | takes | means |\n|---|---|---|\n{}", String::from_iter(rows))
        };
        let top = schema["properties"].as_object().unwrap();
        let (sections, plain): (Vec<_>, Vec<_>) =
            top.iter().map(|(key, schema)| (key.clone(), schema)).partition(|(_, schema)| !keys("", schema).is_empty());
        let mut page = format!(
            "# Policy keys\n\n\
             This is what `doorward policy schema` prints. {MADE}\n\
             [Policy](policy.md) has the rules and the layers, and leads to the page of each section.\n{}",
            table(&plain)
        );
        for (name, section) in sections {
            let is_again = |key: &str| {
                let first = key.split('.').nth(if name == "when" { 1 } else { 2 }).unwrap_or_default();
                ["bundles", "servers", "when"].contains(&name.as_str()) && top.contains_key(first)
            };
            let (again, own): (Vec<_>, Vec<_>) = keys(&name, section).into_iter().partition(|(key, _)| is_again(key));
            page += &format!("\n## {name}\n\n{}\n{}", about(section), table(&own));
            let depth = if name == "when" { 1 } else { 2 };
            let again = again.iter().filter(|(key, _)| key.matches('.').count() == depth);
            let again = Vec::from_iter(again.map(|(key, _)| format!("`{}`", key.rsplit('.').next().unwrap())));
            page.extend((!again.is_empty()).then(|| format!("\nIt can also hold {}.\n", again.join(", "))));
        }
        assert_current("docs/policy-keys.md", &page);
    });
}
