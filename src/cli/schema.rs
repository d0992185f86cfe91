//! `lssflow schema`: the JSON Schema of a pipeline file, from the settings' own types.

use serde_json::{Map, Value, json};

use super::registry;
use crate::engine::SweepSection;
use crate::engine::schema::schema_of;
use crate::stages::Analysis;

/// A file that extends another may leave out any key, or remove it with `null`.
fn loosened(schema: &Value) -> Value {
    let nullable = |schema: &Value| match schema {
        Value::Object(inner) => {
            let about = inner.iter().filter(|(key, _)| ["description", "default"].contains(&key.as_str()));
            let choices = ("anyOf".to_owned(), json!([loosened(schema), {"type": "null"}]));
            about.map(|(key, value)| (key.clone(), value.clone())).chain([choices]).collect()
        }
        other => other.clone(),
    };
    let Value::Object(entries) = schema else { return schema.clone() };
    let entries = entries.iter().filter_map(|(key, value)| {
        let value = match (key.as_str(), value) {
            ("required" | "$schema" | "title" | "format", _) => return None,
            ("properties", Value::Object(inner)) => {
                inner.iter().map(|(name, schema)| (name.clone(), nullable(schema))).collect()
            }
            ("additionalProperties", _) => nullable(value),
            ("anyOf", Value::Array(branches)) => branches.iter().map(loosened).collect(),
            _ => value.clone(),
        };
        Some((key.clone(), value))
    });
    entries.collect()
}

pub fn of_pipelines() -> Value {
    let (kinds, mut schema) = (&registry().kinds, loosened(schema_of::<Analysis>()));
    let shared = json!({
        "kind": {"description": "Default: the stage's name.", "enum": Vec::from_iter(kinds.iter().map(|kind| kind.name))},
        "needs": {"description": "The stages whose results it reads.", "type": ["array", "null"], "items": {"type": "string"}},
    });
    let settings = kinds.iter().map(|kind| {
        let mut settings = loosened((kind.schema)());
        settings["type"] = json!(["object", "null"]);
        ["kind", "needs"].into_iter().for_each(|key| settings["properties"][key] = shared[key].clone());
        (kind.name.to_owned(), settings)
    });
    let mut definitions = Map::from_iter(settings);
    let of = |name: &str| json!({"$ref": format!("#/$defs/{name}")});
    let has_kind =
        |kind: Value| json!({"type": "object", "required": ["kind"], "properties": {"kind": kind}});
    let by_kind =
        kinds.iter().map(|kind| json!({"if": has_kind(json!({"const": kind.name})), "then": of(kind.name)}));
    definitions.insert(
        "stage".into(),
        json!({"type": ["object", "null"], "properties": shared, "allOf": Vec::from_iter(by_kind)}),
    );
    let by_name = kinds.iter().map(|kind| {
        (
            kind.name.to_owned(),
            json!({"if": has_kind(true.into()), "then": of("stage"), "else": of(kind.name)}),
        )
    });
    let own = [
        ("name", json!({"description": "The results folder's name. Default: the file's.", "type": "string"})),
        (
            "extends",
            json!({"description": "Another pipeline, of which this one states only the differences.", "type": "string"}),
        ),
        (
            "stages",
            json!({"type": "object", "properties": Map::from_iter(by_name), "additionalProperties": of("stage")}),
        ),
        ("sweep", json!({"anyOf": [loosened(schema_of::<SweepSection>()), {"type": "null"}]})),
    ];
    own.into_iter().for_each(|(key, value)| schema["properties"][key] = value);
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "An lssflow pipeline".into();
    schema["$defs"] = definitions.into();
    schema
}
