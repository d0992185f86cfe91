//! What a stage may consult while the pipeline is read.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lssflow_cache::Digest;
use serde::Serialize;

use crate::disk::{read_bytes, text_of};
use crate::document::Document;
use crate::{Invalid, Sections, Tree, Variant, digest_of};

pub struct Setup<'a, S: Sections> {
    pub sections: &'a S,
    /// From the nearest stage upstream that gives one.
    pub outline: Option<&'a S::Outline>,
    pub pipeline_name: &'a str,
    /// The names of the stages in `needs`.
    pub needs: &'a [&'a str],
    /// Empty, except for the stage that compares a sweep's variants.
    pub variants: &'a [Variant],
    pub files: Files<'a>,
}

/// Reads the files that settings name.
pub struct Files<'a> {
    pub(crate) document: &'a Document,
    /// Where the stage's settings are in the document.
    pub(crate) place: &'a [&'a str],
    pub(crate) memo: &'a Memo,
    pub(crate) provided: &'a [Box<dyn Any + Send + Sync>],
    pub(crate) read: &'a RefCell<Vec<InputFile>>,
}

/// A file that a setting names.
#[derive(Clone)]
pub(crate) struct InputFile {
    /// The setting's keys, from the top of the document.
    pub setting: Vec<String>,
    pub path: PathBuf,
    pub digest: Digest,
}

/// Results that the stages and variants of one file share.
#[derive(Default)]
pub(crate) struct Memo(RefCell<HashMap<(TypeId, Digest), Arc<dyn Any + Send + Sync>>>);

impl Files<'_> {
    fn keys_of(&self, setting: &str) -> Vec<String> {
        let place = if setting.starts_with('.') { &[] } else { self.place };
        self.document.keys_of(place, setting.trim_start_matches('.'))
    }

    /// The file that `setting` names, relative to the pipeline file that names it. The setting is
    /// a dotted path within the stage, or from the top of the file if it starts with a dot.
    pub fn path(&self, setting: &str, name: &str) -> PathBuf {
        self.document.folder_of(&self.keys_of(setting)).join(name)
    }

    /// Lists a file among the pipeline's inputs, for locks and for a sweep's exported variants.
    pub fn note(&self, setting: &str, name: &str, digest: Digest) {
        let path = self.path(setting, name);
        self.read.borrow_mut().push(InputFile { setting: self.keys_of(setting), path, digest });
    }

    fn unreadable(&self, setting: &str, path: &Path, error: std::io::Error) -> Invalid {
        let message = format!("cannot read {}: {error}", path.display());
        Invalid { path: self.keys_of(setting), ..Invalid::section("", message) }
    }

    pub fn read_bytes(&self, setting: &str, name: &str, max_bytes: u64) -> Result<Vec<u8>, Invalid> {
        let path = self.path(setting, name);
        let bytes = read_bytes(&path, max_bytes).map_err(|error| self.unreadable(setting, &path, error))?;
        self.note(setting, name, Digest::of(&bytes));
        Ok(bytes)
    }

    /// Digests the file or folder that `setting` names.
    pub fn tree(&self, setting: &str, name: &str) -> Result<Arc<Tree>, Invalid> {
        let tree = self.tree_at(setting, &self.path(setting, name))?;
        self.note(setting, name, tree.digest);
        Ok(tree)
    }

    /// Digests something that is installed, and that `setting` leads to.
    pub fn tree_at(&self, setting: &str, path: &Path) -> Result<Arc<Tree>, Invalid> {
        let read = || Tree::read(path).map_err(|error| self.unreadable(setting, path, error));
        self.shared(&path.as_os_str().as_encoded_bytes(), read)
    }

    /// The values of a type that the program has given to [`crate::Registry::provide`].
    pub fn provided<T: Any>(&self) -> impl Iterator<Item = &T> {
        self.provided.iter().filter_map(|value| value.downcast_ref())
    }

    pub fn read_text(&self, setting: &str, name: &str, max_bytes: u64) -> Result<String, Invalid> {
        text_of(self.read_bytes(setting, name, max_bytes)?).map_err(|error| Invalid {
            rooted: setting.starts_with('.') || self.place.is_empty(),
            ..Invalid::setting(setting, format!("cannot read {name}: {error}"))
        })
    }

    /// Computes a value once for all stages and variants that ask with the same `key`.
    pub fn shared<T: Any + Send + Sync>(
        &self,
        key: &impl Serialize,
        compute: impl FnOnce() -> Result<T, Invalid>,
    ) -> Result<Arc<T>, Invalid> {
        let key = (TypeId::of::<T>(), digest_of(key));
        if let Some(value) = self.memo.0.borrow().get(&key).and_then(|value| value.clone().downcast().ok()) {
            return Ok(value);
        }
        let value = Arc::new(compute()?);
        self.memo.0.borrow_mut().insert(key, value.clone());
        Ok(value)
    }
}
