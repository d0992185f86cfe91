//! A pipeline file with all that it extends, and with `--set` applied.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use crate::diagnostic::{BadInput, Invalid, Source};
use crate::disk::read_text;
use crate::yaml::{Content, Entry};

pub const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_PATH_KEYS: usize = 32;

#[derive(Clone)]
pub struct Document {
    sources: Vec<Arc<Source>>,
    pub root: Entry,
}

/// Pipeline files by path, as they once were. They stand in for what is on disk.
pub type Texts = BTreeMap<String, String>;

fn text_at(path: &Path, texts: &Texts) -> Result<String, String> {
    let kept = texts.get(&path.display().to_string()).cloned();
    kept.map_or_else(|| read_text(path, MAX_FILE_BYTES), Ok)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))
}

impl Document {
    /// Each override is `KEY=VALUE`, with a dotted path and a value in YAML.
    pub fn load(path: &Path, overrides: &[String], texts: &Texts) -> Result<Self, BadInput> {
        let text = text_at(path, texts).map_err(BadInput)?;
        let mut sources = Vec::new();
        let root = Self::read(path, text, texts, &mut sources, &mut vec![])?;
        let mut document = Self { sources, root };
        overrides.iter().try_for_each(|text| document.set(text))?;
        Ok(document)
    }

    /// Any YAML file, with no `extends`.
    pub fn of_plain_file(path: &Path) -> Result<Self, BadInput> {
        let text = text_at(path, &Texts::new()).map_err(BadInput)?;
        let source = Source { name: path.display().to_string(), text, folder: PathBuf::new() };
        Ok(Self { root: Entry::parse(&source, 0, 0)?, sources: vec![Arc::new(source)] })
    }

    pub fn texts(&self) -> Texts {
        self.sources.iter().map(|source| (source.name.clone(), source.text.clone())).collect()
    }

    /// `chain` holds the files that extend this one.
    fn read(
        path: &Path,
        text: String,
        texts: &Texts,
        sources: &mut Vec<Arc<Source>>,
        chain: &mut Vec<PathBuf>,
    ) -> Result<Entry, BadInput> {
        let (index, folder) = (sources.len(), path.parent().unwrap_or(Path::new("")).to_owned());
        sources.push(Arc::new(Source { name: path.display().to_string(), text, folder }));
        let source = &sources[index];
        let mut root = Entry::parse(source, index, 0)?;
        let Content::Map(entries) = &mut root.content else {
            return Err(source.complain(
                0..0,
                "a pipeline is a mapping with `parameters:` and `stages:`",
                Some("`lssflow init lcdm` writes one"),
            ));
        };
        let Some(extends) = entries.shift_remove("extends") else { return Ok(root) };
        let refuse = |message: String| source.complain(extends.span.clone(), &message, None);
        let Content::Scalar(Value::String(name)) = &extends.content else {
            return Err(refuse("extends: expected the path of another pipeline".into()));
        };
        let base = source.folder.join(name);
        let text = text_at(&base, texts).map_err(refuse)?;
        chain.extend(path.canonicalize());
        if base.canonicalize().is_ok_and(|base| chain.contains(&base)) {
            return Err(refuse(format!("extends: {name} leads back to this file, in a cycle")));
        }
        let mut merged = Self::read(&base, text, texts, sources, chain)?;
        // A pipeline that took its base's name would overwrite the base's results.
        if let Content::Map(entries) = &mut merged.content {
            entries.shift_remove("name");
        }
        merge(&mut merged, root);
        Ok(merged)
    }

    fn set(&mut self, assignment: &str) -> Result<(), BadInput> {
        let source = Source { name: "--set".into(), text: assignment.to_owned(), folder: PathBuf::new() };
        let whole = 0..assignment.len();
        let refuse = |message: &str| source.complain(whole.clone(), message, None);
        let (path, _) = (assignment.split_once('='))
            .filter(|(path, value)| !path.split('.').any(str::is_empty) && !value.trim().is_empty())
            .ok_or_else(|| refuse("expected KEY=VALUE, as in survey.f_sky=0.2"))?;
        let value =
            Entry { span: whole.clone(), ..Entry::parse(&source, self.sources.len(), path.len() + 1)? };

        self.change(path.trim(), value, |target, value| *target = value).map_err(|cause| refuse(&cause))?;
        self.sources.push(Arc::new(source));
        Ok(())
    }

    /// The keys from the top to a dotted path within `place`. A key that the file has may itself hold dots.
    pub fn keys_of(&self, place: &[&str], path: &str) -> Vec<String> {
        let mut keys = Vec::from_iter(place.iter().map(|&key| key.to_owned()));
        let pieces = Vec::from_iter(path.split('.'));
        let mut rest = &pieces[..];
        while !rest.is_empty() {
            let entries = keys.iter().try_fold(&self.root, |entry, key| entry.child(key));
            let is_key = |&count: &usize| {
                entries.is_some_and(|entries| entries.child(&rest[..count].join(".")).is_some())
            };
            let (key, later) = rest.split_at((2..=rest.len()).rfind(is_key).unwrap_or(1));
            keys.push(key.join("."));
            rest = later;
        }
        keys
    }

    /// Applies `value` at a dotted path, which is made if need be. `null` removes what is there.
    pub fn change(&mut self, path: &str, value: Entry, apply: fn(&mut Entry, Entry)) -> Result<(), String> {
        if path.split('.').count() > MAX_PATH_KEYS {
            return Err(format!("a setting's path has at most {MAX_PATH_KEYS} keys"));
        }
        let empty = Entry::of_value(Value::Object(Default::default()), &value);
        let (mut target, mut keys) = (&mut self.root, path.split('.').peekable());
        while let Some(key) = keys.next() {
            if let Content::Scalar(_) = target.content {
                *target = empty.clone();
            }
            target = match &mut target.content {
                Content::List(items) => (key.parse().ok().and_then(|index: usize| items.get_mut(index)))
                    .ok_or_else(|| format!("`{key}` is not a position in that list, counted from 0"))?,
                Content::Map(entries) => {
                    if value.is_null() && (!entries.contains_key(key) || keys.peek().is_none()) {
                        return entries
                            .shift_remove(key)
                            .map(drop)
                            .ok_or_else(|| format!("there is no `{key}` to remove"));
                    }
                    entries.entry(key.to_owned()).or_insert_with(|| empty.clone())
                }
                Content::Scalar(_) => unreachable!("replaced above"),
            };
        }
        apply(target, value);
        Ok(())
    }

    /// Removes a top-level section, and returns a document that holds only that.
    pub fn split_off(&mut self, key: &str) -> Option<Self> {
        let Content::Map(entries) = &mut self.root.content else { return None };
        let content = Content::Map([entries.shift_remove_entry(key)?].into());
        Some(Self {
            sources: self.sources.clone(),
            root: Entry { content, source: self.root.source, span: 0..0 },
        })
    }

    pub fn value(&self) -> Value {
        self.root.value()
    }

    /// The entry at `path`, or its nearest ancestor that was written.
    pub fn nearest(&self, path: &[String]) -> &Entry {
        let found = path.iter().try_fold(&self.root, |entry, key| entry.child(key).ok_or(entry));
        found.unwrap_or_else(|ancestor| ancestor)
    }

    /// The folder of the file that wrote the entry at `path`.
    pub fn folder_of(&self, path: &[String]) -> &Path {
        &self.sources[self.nearest(path).source].folder
    }

    pub fn complain(&self, entry: &Entry, message: &str) -> BadInput {
        self.sources[entry.source].complain(entry.span.clone(), message, None)
    }

    pub fn explain(&self, invalid: Invalid) -> BadInput {
        let (entry, path) = (self.nearest(&invalid.path), invalid.path.join("."));
        let message = if path.is_empty() { invalid.message } else { format!("{path}: {}", invalid.message) };
        self.sources[entry.source].complain(entry.span.clone(), &message, invalid.help.as_deref())
    }
}

/// Mappings merge key by key, `null` removes an inherited key, and anything else replaces.
pub fn merge(base: &mut Entry, change: Entry) {
    match (&mut base.content, change.content) {
        (Content::Map(entries), Content::Map(changes)) => {
            (base.source, base.span) = (change.source, change.span);
            let removes = |key: &String| changes.get(key).is_some_and(Entry::is_null);
            let removed: HashSet<String> =
                entries.extract_if(.., |key, _| removes(key)).map(|(key, _)| key).collect();
            for (key, change) in changes.into_iter().filter(|(key, _)| !removed.contains(key)) {
                match entries.get_mut(&key) {
                    Some(entry) => merge(entry, change),
                    None => drop(entries.insert(key, change)),
                }
            }
        }
        (_, content) => *base = Entry { content, ..change },
    }
}
