//! All that decides a result, as one flat table. The key is its hash and the reason for a rerun is
//! its difference from the last one, so the two cannot disagree.
//!
//! | Entries | Hold |
//! |---|---|
//! | `kind` | the stage's or part's kind |
//! | `code:<crate>` | a digest of each source behind the numbers |
//! | `input:<artefact>` | a digest of the content of each artefact read |
//! | any other | a resolved setting, a value read from a shared section, or a file's digest |

use std::collections::{BTreeMap, BTreeSet};

use lssflow_cache::Digest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Code;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint(BTreeMap<String, String>);

/// A stage's fingerprint without its inputs, as one string, since a graph may hold very many.
pub struct Packed {
    json: Box<str>,
    digest: Digest,
}

impl Packed {
    pub fn new(fingerprint: &Fingerprint) -> Self {
        let json = serde_json::to_string(fingerprint).expect("maps with text keys serialise");
        Self { digest: Digest::of(json.as_bytes()), json: json.into() }
    }

    pub fn key_with(&self, inputs: &Fingerprint) -> Digest {
        digest_of(&(self.digest, inputs))
    }

    pub fn unpack_with(&self, inputs: Fingerprint) -> Fingerprint {
        let Fingerprint(mut table) = serde_json::from_str(&self.json).expect("written by `new`");
        table.extend(inputs.0);
        Fingerprint(table)
    }

    /// Every entry but the kind. Values are JSON, except the digests of code.
    pub fn settings(&self) -> Vec<(String, String)> {
        self.unpack_with(Fingerprint::default()).0.into_iter().filter(|(name, _)| name != "kind").collect()
    }
}

pub enum Change {
    /// As in `survey.f_sky 0.35 → 0.2`.
    Own(String),
    /// The artefact's name.
    Input(String),
}

/// Of a value as JSON. It stands in a key for data too large to quote.
pub fn digest_of(value: &impl Serialize) -> Digest {
    Digest::of(&serde_json::to_vec(value).expect("maps with text keys serialise"))
}

impl Fingerprint {
    pub fn new(kind: &str, code: Code) -> Self {
        let code = code.iter().map(|(name, digest)| (format!("code:{name}"), digest.to_string()));
        Self(code.chain([("kind".into(), kind.into())]).collect())
    }

    pub fn add_settings(&mut self, settings: &Value) {
        self.flatten("", settings);
    }

    fn flatten(&mut self, path: &str, value: &Value) {
        match value {
            Value::Null => {}
            Value::Object(map) => {
                for (key, value) in map {
                    self.flatten(&if path.is_empty() { key.clone() } else { format!("{path}.{key}") }, value);
                }
            }
            leaf => assert!(
                self.0.insert(path.to_owned(), leaf.to_string()).is_none(),
                "`{path}` is in a key twice"
            ),
        }
    }

    /// `None` stands for an artefact that has yet to be made.
    pub fn add_input(&mut self, artefact: &str, digest: Option<Digest>) {
        self.0.insert(format!("input:{artefact}"), digest.map_or("pending".into(), String::from));
    }

    pub fn key(&self) -> Digest {
        digest_of(self)
    }

    pub fn changes_since(&self, old: &Self) -> Vec<Change> {
        let names: BTreeSet<&String> = self.0.keys().chain(old.0.keys()).collect();
        let shown = |value: Option<&String>| match value.map(|value| value.replace('"', "")) {
            None => "none".to_owned(),
            Some(digest) if Digest::try_from(digest.clone()).is_ok() => format!("{digest:.8}…"),
            Some(value) => value,
        };
        let changed = names.into_iter().filter(|name| self.0.get(*name) != old.0.get(*name));
        let changes = changed.map(|name| match name.split_once(':') {
            Some(("input", artefact)) => Change::Input(artefact.to_owned()),
            Some(("code", source)) => Change::Own(format!("the code of {source} changed")),
            _ => Change::Own(format!("{name} {} → {}", shown(old.0.get(name)), shown(self.0.get(name)))),
        });
        changes.collect()
    }
}
