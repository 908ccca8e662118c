//! The JSON Schema of a policy, for editors. It is derived from the document's types and their doc comments. The
//! loader checks more than it does.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::{Bundle, Document, When};

pub fn schema() -> Value {
    let mut bundle = schema_of::<Bundle>();
    // These apply to the whole run, so a bundle cannot set them.
    if let Some(network) = bundle["properties"]["network"]["properties"].as_object_mut() {
        network.retain(|key, _| !["unlisted", "inspect", "synthetic_range"].contains(&key.as_str()));
    }
    bundle["properties"]["credentials"]["additionalProperties"]["properties"]["rank"] =
        json!({ "description": "Its place among the bundle's alternatives.", "type": "integer", "minimum": 1 });

    let mut schema = schema_of::<Document>();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["description"] = "A doorward policy.".into();
    let keys = &mut schema["properties"];
    keys["$schema"] = json!({ "description": "Where this schema is.", "type": "string" });
    keys["version"] = json!({ "const": Document::VERSION });
    keys["bundles"] =
        json!({ "description": "Your own bundles, by name.", "type": "object", "additionalProperties": bundle });
    keys["when"] =
        json!({ "description": "Policy for some seats or machines.", "type": "array", "items": schema_of::<When>() });
    schema
}

/// A key is required unless it has `skip_serializing_if`, for serde or for schemars alone.
fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().for_serialize().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings.with_transform(RecursiveTransform(match_loader)).into_generator().into_root_schema_for::<T>().to_value()
}

/// Adjusts one subschema where the loader reads a type otherwise than serde would.
fn match_loader(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("title");
    // A list may repeat an entry.
    schema.remove("uniqueItems");
    // Every `u32` is a count.
    if schema.remove("format").is_some_and(|format| format == "uint32") {
        schema.insert("minimum".into(), 1.into());
    }
    // No key takes `null`, which an `Option` adds after its own type.
    if let Some(own) = schema.get("type").and_then(|types| types.get(0)).cloned() {
        schema.insert("type".into(), own);
    }
    if let Some(Value::Array(words)) = schema.get_mut("enum") {
        words.retain(|word| !word.is_null());
    }
    // Each variant of an enum with data is one key of a table.
    if let Some(Value::Array(variants)) = schema.remove("oneOf") {
        schema.insert("type".into(), "object".into());
        let keys = schema.entry("properties").or_insert(json!({}));
        for variant in &variants {
            for (key, value) in variant["properties"].as_object().into_iter().flatten() {
                keys[key] = value.clone();
                keys[key]["description"] = variant["description"].clone();
            }
        }
    }
    if schema.contains_key("properties") {
        schema.insert("additionalProperties".into(), false.into());
    }
}
