//! Typed results, and the keyed pieces of work that make them.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use anyhow::{Context as _, Result};
use lssflow_cache::{Object, Store};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Code;

/// Files by name. The names are those that users see under `<out>/<stage>/`.
pub(crate) type FileSet = BTreeMap<String, Object>;

/// A value that passes between stages as a set of files.
pub trait Artefact: Sized {
    /// The type's name in messages and keys.
    const NAME: &'static str;

    fn write(&self, files: &mut Writer) -> Result<()>;
    fn read(files: &Reader) -> Result<Self>;
}

pub struct Writer<'a> {
    store: &'a Store,
    pub(crate) files: FileSet,
    /// Files that are kept in the cache but not exported.
    pub(crate) cache_only: FileSet,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(store: &'a Store) -> Self {
        Self { store, files: FileSet::new(), cache_only: FileSet::new() }
    }

    pub fn bytes(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        self.files.insert(name.to_owned(), self.store.put(bytes)?);
        Ok(())
    }

    pub fn json(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.bytes(name, (serde_json::to_string_pretty(value)? + "\n").as_bytes())
    }

    /// Includes a stored artefact's files as `<prefix><name>`, without reading them.
    pub fn link<T>(&mut self, prefix: &str, stored: &Stored<T>, export: bool) {
        let files = stored.files.iter().map(|(name, object)| (format!("{prefix}{name}"), *object));
        (if export { &mut self.files } else { &mut self.cache_only }).extend(files);
    }

    pub(crate) fn all(&self) -> FileSet {
        self.files.iter().chain(&self.cache_only).map(|(name, object)| (name.clone(), *object)).collect()
    }
}

pub struct Reader<'a> {
    store: &'a Store,
    files: &'a FileSet,
}

impl Reader<'_> {
    pub fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        Ok(self
            .store
            .get(self.files.get(name).with_context(|| format!("the artefact has no file {name}"))?)?)
    }

    pub fn has(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_slice(&self.bytes(name)?).with_context(|| format!("cannot read {name}"))
    }

    /// The inverse of [`Writer::link`].
    pub fn linked<T>(&self, prefix: &str) -> Stored<T> {
        let from_prefix = self.files.range(prefix.to_owned()..);
        Stored::new(
            from_prefix
                .map_while(|(name, object)| Some((name.strip_prefix(prefix)?.to_owned(), *object)))
                .collect(),
        )
    }
}

/// An artefact in the cache. It serialises as its digests, so it can be a field of a [`Part`].
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Stored<T> {
    pub(crate) files: FileSet,
    #[serde(skip)]
    artefact: PhantomData<fn() -> T>,
}

impl<T> Clone for Stored<T> {
    fn clone(&self) -> Self {
        Self::new(self.files.clone())
    }
}

impl<T> Stored<T> {
    pub(crate) fn new(files: FileSet) -> Self {
        Self { files, artefact: PhantomData }
    }

    /// Of all its files.
    pub fn bytes(&self) -> u64 {
        self.files.values().map(|object| object.size).sum()
    }
}

impl<T: Artefact> Stored<T> {
    pub fn load(&self, store: &Store) -> Result<T> {
        T::read(&Reader { store, files: &self.files })
    }
}

/// A piece of a stage's work that is cached on its own: one solver call, one chunk of simulations.
/// It is plain data and is keyed on that data, so any stage or machine can reuse or compute it.
pub trait Part: Serialize + Sync {
    const KIND: &'static str;
    const CODE: Code;
    /// Then it may take any time, so a cluster's submitter does not try one to find out.
    const RUNS_USERS_CODE: bool = false;
    type Output: Artefact;

    fn compute(&self, store: &Store) -> Result<Self::Output>;

    /// The least that its output takes in the cache, if that is much.
    fn bytes(&self) -> u64 {
        0
    }
}
