//! YAML as a tree that remembers where each entry was written.

use std::fmt;
use std::ops::Range;

use indexmap::IndexMap;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::{FlowMap, FlowSeq, Location, Spanned};

use crate::diagnostic::{BadInput, Source};

const MAX_NODES: usize = 4_000_000;
/// Aliases may repeat this many items, and one more for each byte of the file.
const SPARE_ALIAS_ITEMS: usize = 100_000;

#[derive(Clone, Debug)]
pub struct Entry {
    /// An index into the document's sources, and the bytes there.
    pub source: usize,
    pub span: Range<usize>,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Scalar(Value),
    List(Vec<Entry>),
    Map(IndexMap<String, Entry>),
}

impl Entry {
    /// Reads `source.text` from byte `start` on.
    pub fn parse(source: &Source, index: usize, start: usize) -> Result<Self, BadInput> {
        let repeats = (SPARE_ALIAS_ITEMS + source.text.len()).min(MAX_NODES);
        let options = serde_saphyr::options! {
            strict_booleans: true,
            with_snippet: false,
            budget: serde_saphyr::budget! {
                max_nodes: MAX_NODES,
                max_events: 2 * MAX_NODES,
                max_aliases: MAX_NODES,
                max_merge_keys: MAX_NODES,
                enforce_alias_anchor_ratio: false,
            },
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: repeats },
        };
        let content = serde_saphyr::from_str_with_options(&source.text[start..], options)
            .map_err(|error| explain(&error, source, start, repeats))?;
        let mut entry = Self { source: 0, span: 0..0, content };
        entry.move_to(index, start);
        Ok(entry)
    }

    fn move_to(&mut self, source: usize, start: usize) {
        (self.source, self.span) = (source, start + self.span.start..start + self.span.end);
        match &mut self.content {
            Content::Scalar(_) => {}
            Content::List(items) => items.iter_mut().for_each(|item| item.move_to(source, start)),
            Content::Map(entries) => entries.iter_mut().for_each(|(_, entry)| entry.move_to(source, start)),
        }
    }

    /// An entry that no file holds, with errors in it shown at `place`.
    pub fn of_value(value: Value, place: &Self) -> Self {
        let content = match value {
            Value::Array(items) => {
                Content::List(items.into_iter().map(|item| Self::of_value(item, place)).collect())
            }
            Value::Object(map) => Content::Map(
                map.into_iter().map(|(key, value)| (key, Self::of_value(value, place))).collect(),
            ),
            scalar => Content::Scalar(scalar),
        };
        Self { source: place.source, span: place.span.clone(), content }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Scalar(Value::Null))
    }

    pub fn child(&self, key: &str) -> Option<&Self> {
        match &self.content {
            Content::Scalar(_) => None,
            Content::List(items) => items.get(key.parse::<usize>().ok()?),
            Content::Map(entries) => entries.get(key),
        }
    }

    pub fn value(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Self::value).collect(),
            Content::Map(entries) => {
                entries.iter().map(|(key, entry)| (key.clone(), entry.value())).collect()
            }
        }
    }
}

/// `start` is where reading began, and `repeats` the limit on what aliases expand to.
fn explain(error: &serde_saphyr::Error, source: &Source, start: usize, repeats: usize) -> BadInput {
    // A syntax error has a line and a column, but no byte offset.
    let (line, column) = error.location().map_or((1, 1), |at| (at.line() as usize, at.column() as usize));
    let lines_above = source.text[start..].split_inclusive('\n').take(line.saturating_sub(1));
    let line_start = start + lines_above.map(str::len).sum::<usize>();
    let rest = &source.text[line_start..];
    let offset =
        line_start + rest.char_indices().nth(column.saturating_sub(1)).map_or(rest.len(), |(i, _)| i);

    let rendered = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let cause = rendered.trim_end_matches(&format!(" at line {line}, column {column}"));
    let message = if cause.contains("replay") {
        format!("its aliases expand to over {repeats} items, which is the limit for a file of this size")
    } else {
        format!("this is not valid YAML: {cause}")
    };
    source.complain(offset..offset, &message, None)
}

/// A whole number becomes an integer, so that `5e4` is a count.
pub fn number(value: f64) -> Value {
    if value.fract() == 0.0 && value.abs() < 9e15 { (value as i64).into() } else { value.into() }
}

/// A value as it would be read back from YAML.
pub fn normalised(value: Value) -> Value {
    match value {
        Value::Number(real) if real.is_f64() => number(real.as_f64().unwrap_or_default()),
        Value::Array(items) => items.into_iter().map(normalised).collect(),
        Value::Object(map) => map.into_iter().map(|(key, value)| (key, normalised(value))).collect(),
        other => other,
    }
}

/// Lists, and small mappings of plain values, take one line each.
pub fn to_yaml(value: &Value) -> String {
    struct Compact<'a>(&'a Value);
    impl Serialize for Compact<'_> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            match self.0 {
                Value::Array(items) => FlowSeq(items).serialize(serializer),
                Value::Object(map)
                    if !map.values().any(Value::is_object) && self.0.to_string().len() < 80 =>
                {
                    FlowMap(map).serialize(serializer)
                }
                Value::Object(map) => {
                    serializer.collect_map(map.iter().map(|(key, value)| (key, Compact(value))))
                }
                scalar => scalar.serialize(serializer),
            }
        }
    }
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(&Compact(value), options).expect("JSON is YAML")
}

fn span_of(location: Location) -> Range<usize> {
    let start = location.span().byte_offset().unwrap_or(0) as usize;
    start..start + location.span().byte_len().unwrap_or(0) as usize
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number, text, list or mapping")
    }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Content, E> {
        if !value.is_finite() {
            return Err(E::custom("a number must be finite"));
        }
        Ok(Content::Scalar(number(value)))
    }

    fn visit_str<E>(self, value: &str) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Content, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element::<Spanned<Content>>()? {
            items.push(Entry { source: 0, span: span_of(item.referenced), content: item.value });
        }
        Ok(Content::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        let mut entries = IndexMap::new();
        while let Some((key, value)) = map.next_entry::<Spanned<String>, Spanned<Content>>()? {
            let mut span = span_of(key.referenced);
            if matches!(value.value, Content::Scalar(_)) {
                span.end = span.end.max(span_of(value.referenced).end);
            }
            entries.insert(key.value, Entry { source: 0, span, content: value.value });
        }
        Ok(Content::Map(entries))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_written_reads_back_the_same() {
        let texts = [
            "0123456789012345",
            "12e4567890123456",
            "1e3",
            "50_000",
            "yes",
            "null",
            "~",
            "",
            " a",
            "a: b",
            "a, b",
            "#x",
            r"\rm {b}",
            "é\n",
            "<<",
            "-",
            "0x1F",
        ];
        let long = "word ".repeat(60);
        let by_key: serde_json::Map<_, _> =
            texts.iter().map(|text| (text.to_string(), json!(text))).collect();
        let value = json!({"flow": texts, "block": by_key, "small": {"a, b": "1e999"}, "long": long, "numbers": [0.1, 1e-300, 3.0567999999999995, -2], "empty": {}});
        let source = Source { name: String::new(), text: to_yaml(&value), folder: Default::default() };
        assert_eq!(Entry::parse(&source, 0, 0).unwrap().value(), value, "{}", source.text);
    }
}
