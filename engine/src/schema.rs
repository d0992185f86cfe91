//! Checks settings against the JSON Schema of their Rust type, and describes them. Names, types,
//! limits and help are thus declared once, on the type.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::Invalid;

/// Made once for each type.
pub fn schema_of<T: JsonSchema + 'static>() -> &'static Value {
    static SCHEMAS: Mutex<BTreeMap<TypeId, &'static Value>> = Mutex::new(BTreeMap::new());
    SCHEMAS.lock().unwrap_or_else(PoisonError::into_inner).entry(TypeId::of::<T>()).or_insert_with(|| {
        let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
        Box::leak(Box::new(settings.into_generator().into_root_schema_for::<T>().to_value()))
    })
}

/// `siblings` are keys that the caller has already taken from the same mapping.
pub(crate) fn decode<T: JsonSchema + DeserializeOwned + 'static>(
    value: Value,
    siblings: &[&str],
) -> Result<T, Invalid> {
    check(&value, schema_of::<T>(), siblings)?;
    serde_json::from_value(value).map_err(|error| Invalid::setting("", error))
}

/// Removes and decodes one key of a mapping.
pub(crate) fn take<T: JsonSchema + DeserializeOwned + 'static>(
    map: &mut Map<String, Value>,
    key: &str,
) -> Result<Option<T>, Invalid> {
    map.shift_remove(key).map(|value| decode(value, &[]).map_err(|error| error.under(key))).transpose()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter()
}

/// The alternatives of a schema, or the schema itself.
fn branches(schema: &Value) -> Vec<&Value> {
    schema["anyOf"].as_array().map_or(vec![schema], |any| any.iter().flat_map(branches).collect())
}

fn types(schema: &Value) -> impl Iterator<Item = &str> {
    items(&schema["type"]).filter_map(Value::as_str)
}

fn has_type(value: &Value, name: &str) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => name == "number" || (name == "integer" && !number.is_f64()),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}

fn expected(schema: &Value) -> String {
    let words = branches(schema).into_iter().flat_map(types).filter_map(|name| match name {
        "boolean" => Some("true or false"),
        "number" => Some("a number"),
        "integer" => Some("a whole number"),
        "string" => Some("text"),
        "array" => Some("a list"),
        "object" => Some("a mapping"),
        _ => None,
    });
    words.collect::<Vec<_>>().join(" or ")
}

fn choices(schema: &Value) -> Option<Vec<&str>> {
    schema["enum"].as_array().map(|names| names.iter().filter_map(Value::as_str).collect())
}

/// As in "2 to 30", if the schema has such limits.
fn limits(schema: &Value, [low, high]: [&str; 2]) -> Option<String> {
    match (schema[low].as_f64(), schema[high].as_f64()) {
        (Some(low), Some(high)) if low == high => Some(low.to_string()),
        (Some(low), Some(high)) => Some(format!("{low} to {high}")),
        (low, high) => {
            low.map(|low| format!("at least {low}")).or(high.map(|high| format!("at most {high}")))
        }
    }
}

const VALUE_LIMITS: [&str; 2] = ["minimum", "maximum"];
const LENGTH_LIMITS: [&str; 2] = ["minItems", "maxItems"];

fn broken_limits(number: f64, schema: &Value, keys: [&str; 2]) -> Option<String> {
    let [low, high] = keys.map(|key| schema[key].as_f64());
    limits(schema, keys)
        .filter(|_| low.is_some_and(|low| number < low) || high.is_some_and(|high| number > high))
}

fn check(value: &Value, schema: &Value, siblings: &[&str]) -> Result<(), Invalid> {
    if !schema.is_object() {
        return Ok(());
    }
    let invalid = |message: String| Invalid::setting("", message);
    let fits = |branch: &&Value| branch["type"].is_null() || types(branch).any(|name| has_type(value, name));
    let Some(schema) = branches(schema).into_iter().find(fits) else {
        let found = match value {
            Value::Null => "nothing".into(),
            Value::Array(_) => "a list".into(),
            Value::Object(_) => "a mapping".into(),
            scalar => scalar.to_string(),
        };
        let mistyped = invalid(format!("expected {}, found {found}", expected(schema)));
        let wants_list = branches(schema).into_iter().flat_map(types).any(|name| name == "array");
        return Err(if wants_list { mistyped.help("a list is written [a, b]") } else { mistyped });
    };
    match value {
        Value::Number(number) => match broken_limits(number.as_f64().unwrap_or(0.0), schema, VALUE_LIMITS) {
            Some(limits) => {
                Err(invalid(format!("{number} is out of range")).help(format!("it must be {limits}")))
            }
            None => Ok(()),
        },
        Value::String(text) => match choices(schema).filter(|choices| !choices.contains(&text.as_str())) {
            Some(choices) => Err(invalid(format!("unknown choice `{text}`")).suggest(text, choices)),
            None => Ok(()),
        },
        Value::Array(list) => match broken_limits(list.len() as f64, schema, LENGTH_LIMITS) {
            Some(limits) => Err(invalid(format!("expected {limits} entries, found {}", list.len()))),
            None => (list.iter().enumerate()).try_for_each(|(i, item)| {
                check(item, &schema["items"], &[]).map_err(|error| error.under(&i.to_string()))
            }),
        },
        Value::Object(map) => {
            for (key, value) in map {
                let inner = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
                if *inner == Value::Bool(false) {
                    let known =
                        properties(schema).map(|(name, _)| name.as_str()).chain(siblings.iter().copied());
                    return Err(invalid(format!("unknown key `{key}`")).suggest(key, known).under(key));
                }
                check(value, inner, &[]).map_err(|error| error.under(key))?;
            }
            match items(&schema["required"]).filter_map(Value::as_str).find(|key| !map.contains_key(*key)) {
                Some(key) => Err(invalid(format!("`{key}` is missing"))),
                None => Ok(()),
            }
        }
        Value::Null | Value::Bool(_) => Ok(()),
    }
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    branches(schema).into_iter().filter_map(|branch| branch["properties"].as_object()).flatten()
}

/// One line of a reference table.
pub struct Setting {
    /// A dotted path.
    pub name: String,
    pub allowed: String,
    pub default: Option<String>,
    pub about: String,
}

/// The type's doc comment, on one line.
pub fn about(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or("").replace('\n', " ")
}

/// Every setting below a schema.
pub fn settings(schema: &Value) -> Vec<Setting> {
    let entries = properties(schema).flat_map(|(name, schema)| {
        // A mapping with an alternative, or with help of its own, takes one line.
        let is_listed =
            schema["description"].is_null() || (branches(schema).len() == 1 && !schema["type"].is_array());
        let inner = settings(schema)
            .into_iter()
            .filter(|_| is_listed)
            .map(|inner| Setting { name: format!("{name}.{}", inner.name), ..inner });
        let mut entries: Vec<Setting> = inner.collect();
        if entries.is_empty() {
            let allowed = (choices(schema).map(|choices| choices.join(", ")))
                .or_else(|| limits(schema, VALUE_LIMITS).filter(|_| !schema["maximum"].is_null()))
                .unwrap_or_else(|| expected(schema));
            let default =
                (!schema["default"].is_null()).then(|| schema["default"].to_string().replace('"', ""));
            entries.push(Setting { name: name.clone(), allowed, default, about: about(schema) });
        }
        entries
    });
    entries.collect()
}
