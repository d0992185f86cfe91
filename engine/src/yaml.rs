//! YAML as a tree that remembers where each entry was written.

use std::fmt;
use std::ops::Range;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Location, Spanned};

use crate::diagnostic::{BadInput, Source};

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
    Map(Vec<(String, Entry)>),
}

impl Entry {
    /// Reads `source.text` from byte `start` on.
    pub fn parse(source: &Source, index: usize, start: usize) -> Result<Self, BadInput> {
        let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
        let content =
            serde_saphyr::from_str_with_options(&source.text[start..], options).map_err(|error| {
                // A syntax error has a line and a column, but no byte offset.
                let (line, column) =
                    error.location().map_or((1, 1), |at| (at.line() as usize, at.column() as usize));
                let skipped: usize = source.text[start..]
                    .split_inclusive('\n')
                    .take(line.saturating_sub(1))
                    .map(str::len)
                    .sum();
                let rest = &source.text[start + skipped..];
                let offset = start
                    + skipped
                    + rest.char_indices().nth(column.saturating_sub(1)).map_or(rest.len(), |(i, _)| i);
                let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
                let cause = message.trim_end_matches(&format!(" at line {line}, column {column}"));
                source.complain(offset..offset, &format!("this is not valid YAML: {cause}"), None)
            })?;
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

    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Scalar(Value::Null))
    }

    pub fn child(&self, key: &str) -> Option<&Self> {
        match &self.content {
            Content::Scalar(_) => None,
            Content::List(items) => items.get(key.parse::<usize>().ok()?),
            Content::Map(entries) => entries.iter().find(|(name, _)| name == key).map(|(_, entry)| entry),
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

    /// A whole number becomes an integer, so that `5e4` is a count.
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Content, E> {
        if !value.is_finite() {
            return Err(E::custom("a number must be finite"));
        }
        Ok(Content::Scalar(if value.fract() == 0.0 && value.abs() < 9e15 {
            (value as i64).into()
        } else {
            value.into()
        }))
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
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<Spanned<String>, Spanned<Content>>()? {
            let mut span = span_of(key.referenced);
            if matches!(value.value, Content::Scalar(_)) {
                span.end = span.end.max(span_of(value.referenced).end);
            }
            entries.push((key.value, Entry { source: 0, span, content: value.value }));
        }
        Ok(Content::Map(entries))
    }
}
