//! An effective policy for a person to read.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::{Value, json};

use super::Policy;

impl Policy {
    /// As `policy show` prints it.
    pub fn shown(&self, json: bool) -> String {
        match json {
            true => format!("{:#}", serde_json::json!(self.normal())),
            false => format!("# {}\n{}", self.digest(), self.to_toml().trim_end()),
        }
    }

    /// The effective document as TOML, each line with the layer that it came from.
    pub fn to_toml(&self) -> String {
        fn index(keys: Vec<&str>, value: &Value, layer: &Arc<str>, found: &mut HashMap<(String, String), Arc<str>>) {
            found.insert((keys.join("."), value.to_string()), layer.clone());
            match value {
                Value::Object(table) => {
                    table.iter().for_each(|(key, value)| index([&keys[..], &[key]].concat(), value, layer, found))
                }
                Value::Array(items) => items.iter().for_each(|item| index(keys.clone(), item, layer, found)),
                _ => {}
            }
        }
        let mut found = HashMap::new();
        self.layers.iter().for_each(|layer| index(Vec::new(), &json!(layer.document), &layer.name, &mut found));
        let mut text = self.document.to_toml_with(&|keys, value| match keys {
            ["use"] => self.used_by.get(value.as_str()?).map(ToString::to_string),
            _ => found.get(&(keys.join("."), value.to_string())).map(ToString::to_string),
        });
        text.extend(
            BTreeSet::from_iter(self.revoked_bundles())
                .iter()
                .map(|name| format!("\n# The bundle {name} is revoked.\n")),
        );
        for ceiling in &self.ceilings {
            let lines = format!("The ceiling {} bounds all that:\n{}", ceiling.name, ceiling.policy.document.to_toml());
            text.push('\n');
            text.extend(lines.lines().map(|line| format!("# {line}\n")));
        }
        text
    }
}
