//! What a stage may consult while the pipeline is read.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use lssflow_cache::Digest;
use serde::Serialize;

use crate::document::{Document, read_bytes, text_of};
use crate::{Invalid, Sections, Variant, digest_of};

pub struct Setup<'a, S: Sections> {
    pub sections: &'a S,
    /// From the nearest stage upstream that gives one.
    pub outline: Option<&'a S::Outline>,
    pub pipeline_name: &'a str,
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
    /// The file that `setting` names, relative to the pipeline file that names it. The setting is
    /// a dotted path within the stage, or from the top of the file if it starts with a dot.
    pub fn read_bytes(&self, setting: &str, name: &str, max_bytes: u64) -> Result<Vec<u8>, Invalid> {
        let place = if setting.starts_with('.') { &[] } else { self.place };
        let keys = place.iter().copied().chain(setting.trim_start_matches('.').split('.'));
        let setting: Vec<String> = keys.map(String::from).collect();
        let path = self.document.folder_of(&setting).join(name);
        let bytes = read_bytes(&path, max_bytes).map_err(|error| Invalid {
            path: setting.clone(),
            ..Invalid::section("", format!("cannot read {}: {error}", path.display()))
        })?;
        self.read.borrow_mut().push(InputFile { setting, path, digest: Digest::of(&bytes) });
        Ok(bytes)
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
