//! What a running stage can do: read inputs, compute parts, and hand over results.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context as _, Result};
use lssflow_cache::{Object, Store};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::artefact::Files;
use crate::fingerprint::Fingerprint;
use crate::{Artefact, Observer, Part, Stored, Writer};

/// What a stage produced.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub artefacts: BTreeMap<String, Files>,
    pub exports: Files,
    pub notes: Vec<String>,
    pub failed_check: Option<String>,
}

impl Outcome {
    pub fn objects(&self) -> HashSet<Object> {
        self.artefacts.values().chain([&self.exports]).flat_map(Files::values).copied().collect()
    }
}

/// The user asked to stop. Finished parts are kept.
#[derive(Debug)]
pub struct Interrupted;

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

pub struct Context<'a> {
    pub store: &'a Store,
    pub(crate) stage: &'a str,
    pub(crate) inputs: BTreeMap<&'static str, &'a Files>,
    pub(crate) observer: &'a dyn Observer,
    pub(crate) stop: &'a AtomicBool,
    pub(crate) outcome: Mutex<Outcome>,
    /// How many parts were computed, and how many found in the cache.
    pub(crate) parts: [AtomicU64; 2],
}

impl Context<'_> {
    fn outcome(&self) -> MutexGuard<'_, Outcome> {
        self.outcome.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An input, not yet read.
    pub fn stored<T: Artefact>(&self) -> Result<Stored<T>> {
        let files = self
            .inputs
            .get(T::NAME)
            .with_context(|| format!("the stage does not declare that it reads the {}", T::NAME))?;
        Ok(Stored::new((*files).clone()))
    }

    pub fn input<T: Artefact>(&self) -> Result<T> {
        self.stored::<T>()?.load(self.store)
    }

    /// Hands an artefact to later stages, and exports its files.
    pub fn output<T: Artefact>(&self, artefact: &T) -> Result<Stored<T>> {
        let mut writer = Writer::new(self.store);
        artefact.write(&mut writer)?;
        let (files, mut outcome) = (writer.all(), self.outcome());
        outcome.artefacts.insert(T::NAME.to_owned(), files.clone());
        outcome.exports.extend(writer.files);
        Ok(Stored::new(files))
    }

    /// Exports files that are for the user alone. No later stage depends on them.
    pub fn export(&self, write: impl FnOnce(&mut Writer) -> Result<()>) -> Result<()> {
        let mut writer = Writer::new(self.store);
        write(&mut writer)?;
        self.outcome().exports.extend(writer.files);
        Ok(())
    }

    /// Something that the user should know. It is shown again whenever the result is reused.
    pub fn note(&self, note: impl Into<String>) {
        self.outcome().notes.push(note.into());
    }

    /// Fails the run, but keeps and exports the stage's results, which show why.
    pub fn fail_check(&self, reason: impl Into<String>) {
        self.outcome().failed_check = Some(reason.into());
    }

    /// Reports progress. Fails once the user has asked to stop.
    pub fn progress(&self, activity: &str, done: usize, total: usize) -> Result<()> {
        self.observer.progress(self.stage, activity, done as u64, total as u64);
        if self.stop.load(Relaxed) { Err(Interrupted.into()) } else { Ok(()) }
    }

    /// Computes, in parallel, those parts that are not cached. Each is published as it finishes.
    pub fn parts<P: Part>(&self, parts: &[P]) -> Result<Vec<Stored<P::Output>>> {
        let keyed = parts.iter().map(|part| {
            let mut fingerprint = Fingerprint::new(P::KIND, P::CODE);
            fingerprint.add_settings(&serde_json::to_value(part)?);
            Ok((fingerprint.key(), self.store.lookup::<Files>(fingerprint.key())?))
        });
        let keyed: Vec<_> = keyed.collect::<Result<_>>()?;
        let (missing, done) = (keyed.iter().filter(|(_, files)| files.is_none()).count(), AtomicU64::new(0));
        self.parts[1].fetch_add((parts.len() - missing) as u64, Relaxed);
        self.progress(P::KIND, 0, missing)?;
        let results = parts.par_iter().zip(keyed).with_max_len(1).map(|(part, (key, cached))| {
            if let Some(files) = cached {
                return Ok(Stored::new(files));
            }
            let mut writer = Writer::new(self.store);
            part.compute(self.store)?.write(&mut writer)?;
            let files = writer.all();
            self.store.publish(key, files.values().copied(), &files)?;
            self.parts[0].fetch_add(1, Relaxed);
            self.progress(P::KIND, done.fetch_add(1, Relaxed) as usize + 1, missing)?;
            Ok(Stored::new(files))
        });
        results.collect()
    }
}
