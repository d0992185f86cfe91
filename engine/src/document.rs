//! A pipeline file with all that it extends, and with `--set` applied.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::diagnostic::{BadInput, Invalid, Source};
use crate::yaml::{Content, Entry};

const MAX_FILE_BYTES: u64 = 4 << 20;

pub struct Document {
    sources: Vec<Source>,
    root: Entry,
}

/// A UTF-8 file without its byte-order mark.
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(io::Error::other(format!("it is larger than the limit of {} MiB", max_bytes >> 20)));
    }
    let text = String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

impl Document {
    /// Each override is `KEY=VALUE`, with a dotted path and a value in YAML.
    pub fn load(path: &Path, overrides: &[String]) -> Result<Self, BadInput> {
        let text = read_text(path, MAX_FILE_BYTES)
            .map_err(|error| BadInput(format!("cannot read {}: {error}", path.display())))?;
        let mut sources = Vec::new();
        let root = Self::read(path, text, &mut sources, &mut vec![])?;
        let mut document = Self { sources, root };
        overrides.iter().try_for_each(|text| document.set(text))?;
        Ok(document)
    }

    /// `chain` holds the files that extend this one.
    fn read(
        path: &Path,
        text: String,
        sources: &mut Vec<Source>,
        chain: &mut Vec<PathBuf>,
    ) -> Result<Entry, BadInput> {
        let (index, folder) = (sources.len(), path.parent().unwrap_or(Path::new("")).to_owned());
        sources.push(Source { name: path.display().to_string(), text, folder });
        let source = &sources[index];
        let mut root = Entry::parse(source, index, 0)?;
        let Content::Map(entries) = &mut root.content else {
            return Err(source.complain(
                0..0,
                "a pipeline is a mapping with `parameters:` and `stages:`",
                Some("`lssflow init lcdm` writes one"),
            ));
        };
        let Some(position) = entries.iter().position(|(key, _)| key == "extends") else { return Ok(root) };
        let (_, extends) = entries.remove(position);
        let refuse = |message: String| source.complain(extends.span.clone(), &message, None);
        let Content::Scalar(Value::String(name)) = &extends.content else {
            return Err(refuse("extends: expected the path of another pipeline".into()));
        };
        let base = source.folder.join(name);
        let text = read_text(&base, MAX_FILE_BYTES)
            .map_err(|error| refuse(format!("cannot read {}: {error}", base.display())))?;
        chain.extend(path.canonicalize());
        if base.canonicalize().is_ok_and(|base| chain.contains(&base)) {
            return Err(refuse(format!("extends: {name} leads back to this file, in a cycle")));
        }
        let mut merged = Self::read(&base, text, sources, chain)?;
        // A pipeline that took its base's name would overwrite the base's results.
        if let Content::Map(entries) = &mut merged.content {
            entries.retain(|(key, _)| key != "name");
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

        let (mut target, mut keys) = (&mut self.root, path.trim().split('.').peekable());
        while let Some(key) = keys.next() {
            if let Content::Scalar(_) = target.content {
                *target = Entry { content: Content::Map(vec![]), ..value.clone() };
            }
            target = match &mut target.content {
                Content::List(items) => (key.parse().ok().and_then(|index: usize| items.get_mut(index)))
                    .ok_or_else(|| {
                        refuse(&format!("`{key}` is not a position in that list, counted from 0"))
                    })?,
                Content::Map(entries) => {
                    let position = entries.iter().position(|(name, _)| name == key);
                    if value.is_null() && (position.is_none() || keys.peek().is_none()) {
                        entries.remove(
                            position.ok_or_else(|| refuse(&format!("there is no `{key}` to remove")))?,
                        );
                        return Ok(());
                    }
                    let position = position.unwrap_or_else(|| {
                        entries
                            .push((key.to_owned(), Entry { content: Content::Map(vec![]), ..value.clone() }));
                        entries.len() - 1
                    });
                    &mut entries[position].1
                }
                Content::Scalar(_) => unreachable!("replaced above"),
            };
        }
        *target = value;
        self.sources.push(source);
        Ok(())
    }

    pub fn value(&self) -> Value {
        self.root.value()
    }

    /// The entry at `path`, or its nearest ancestor that was written.
    fn nearest(&self, path: &[String]) -> &Entry {
        let found = path.iter().try_fold(&self.root, |entry, key| entry.child(key).ok_or(entry));
        found.unwrap_or_else(|ancestor| ancestor)
    }

    /// The folder of the file that wrote the entry at `path`.
    pub fn folder_of(&self, path: &[String]) -> &Path {
        &self.sources[self.nearest(path).source].folder
    }

    pub fn explain(&self, invalid: Invalid) -> BadInput {
        let (entry, path) = (self.nearest(&invalid.path), invalid.path.join("."));
        let message = if path.is_empty() { invalid.message } else { format!("{path}: {}", invalid.message) };
        self.sources[entry.source].complain(entry.span.clone(), &message, invalid.help.as_deref())
    }
}

/// Mappings merge key by key, `null` removes an inherited key, and anything else replaces.
fn merge(base: &mut Entry, change: Entry) {
    match (&mut base.content, change.content) {
        (Content::Map(entries), Content::Map(changes)) => {
            (base.source, base.span) = (change.source, change.span);
            for (key, change) in changes {
                match entries.iter().position(|(name, _)| *name == key) {
                    Some(position) if change.is_null() => drop(entries.remove(position)),
                    Some(position) => merge(&mut entries[position].1, change),
                    None => entries.push((key, change)),
                }
            }
        }
        (_, content) => *base = Entry { content, ..change },
    }
}
