//! What a running stage can do: read inputs, compute parts, and hand over results.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context as _, Result};
use lssflow_cache::{Object, Store};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::artefact::Files;
use crate::fingerprint::Fingerprint;
use crate::plan::Record;
use crate::{Artefact, Node, Observer, Part, Pipeline, Stored, Writer};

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

pub(crate) struct Input<'a> {
    pub artefact: &'static str,
    pub producer: &'a Node,
    pub record: &'a Record,
}

/// A stage that the running one depends on.
pub struct Ancestor<'a> {
    pub name: &'a str,
    pub kind: &'a str,
    /// The stages whose results it read.
    pub reads: BTreeSet<&'a str>,
    /// All that its key holds, but its inputs.
    pub settings: Vec<(&'a String, &'a String)>,
    pub notes: &'a [String],
    pub failed_check: Option<&'a str>,
    /// Wall time. Alone of all that a stage can see, this is not in its key.
    pub seconds: f64,
}

#[derive(Serialize, Deserialize)]
struct PartRecord {
    files: Files,
    microseconds: u64,
}

pub struct Context<'a> {
    pub store: &'a Store,
    pub(crate) stage: &'a str,
    pub(crate) pipeline: &'a Pipeline,
    pub(crate) inputs: Vec<Input<'a>>,
    pub(crate) observer: &'a dyn Observer,
    pub(crate) stop: &'a AtomicBool,
    pub(crate) outcome: Mutex<Outcome>,
    /// How many parts were computed, and how many found in the cache.
    pub(crate) parts: [AtomicU64; 2],
    /// What the cached parts once took.
    pub(crate) reused_microseconds: AtomicU64,
}

impl Context<'_> {
    fn outcome(&self) -> MutexGuard<'_, Outcome> {
        self.outcome.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Each input of a type, not yet read, with the name of the stage that made it.
    fn all<T: Artefact>(&self) -> impl Iterator<Item = (&str, Stored<T>)> {
        self.inputs.iter().filter(|input| input.artefact == T::NAME).filter_map(|input| {
            Some((
                input.producer.name.as_str(),
                Stored::new(input.record.outcome.artefacts.get(T::NAME)?.clone()),
            ))
        })
    }

    /// An input, not yet read.
    pub fn stored<T: Artefact>(&self) -> Result<Stored<T>> {
        let (_, stored) =
            self.all().next().with_context(|| format!("the stage does not read the {}", T::NAME))?;
        Ok(stored)
    }

    pub fn input<T: Artefact>(&self) -> Result<T> {
        self.stored::<T>()?.load(self.store)
    }

    /// For [`crate::Need::optional`].
    pub fn optional<T: Artefact>(&self) -> Result<Option<T>> {
        self.all().next().map(|(_, stored)| stored.load(self.store)).transpose()
    }

    /// For [`crate::Need::each`]: each stage's name and artefact, in pipeline order.
    pub fn each<T: Artefact>(&self) -> Result<Vec<(&str, T)>> {
        self.all().map(|(name, stored)| Ok((name, stored.load(self.store)?))).collect()
    }

    /// For [`crate::Need::LINEAGE`]: every stage behind this one, in pipeline order.
    pub fn lineage(&self) -> Vec<Ancestor<'_>> {
        let inputs = self.inputs.iter().filter(|input| input.artefact == crate::Need::LINEAGE.artefact);
        let ancestors = inputs.map(|&Input { producer, record, .. }| Ancestor {
            name: &producer.name,
            kind: producer.kind,
            reads: producer
                .inputs
                .iter()
                .map(|&(_, index)| self.pipeline.nodes[index].name.as_str())
                .collect(),
            settings: record.fingerprint.settings().collect(),
            notes: &record.outcome.notes,
            failed_check: record.outcome.failed_check.as_deref(),
            seconds: record.seconds,
        });
        ancestors.collect()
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
        self.check_stop()
    }

    /// Computes, in parallel, those parts that are not cached. Each is published as it finishes.
    pub fn parts<P: Part>(&self, parts: &[P]) -> Result<Vec<Stored<P::Output>>> {
        self.compute(parts, |done, total| self.progress(P::KIND, done, total))
    }

    /// As [`Context::parts`], for a stage that asks for many small rounds and reports its own progress.
    pub fn quiet_parts<P: Part>(&self, parts: &[P]) -> Result<Vec<Stored<P::Output>>> {
        self.compute(parts, |_, _| self.check_stop())
    }

    fn check_stop(&self) -> Result<()> {
        if self.stop.load(Relaxed) { Err(Interrupted.into()) } else { Ok(()) }
    }

    fn compute<P: Part>(
        &self,
        parts: &[P],
        progress: impl Fn(usize, usize) -> Result<()> + Sync,
    ) -> Result<Vec<Stored<P::Output>>> {
        let keyed = parts.par_iter().map(|part| {
            let mut fingerprint = Fingerprint::new(P::KIND, P::CODE);
            fingerprint.add_settings(&serde_json::to_value(part)?);
            let key = fingerprint.key();
            Ok((key, self.store.lookup::<PartRecord>(key)?))
        });
        let keyed: Vec<_> = keyed.collect::<Result<_>>()?;
        let (missing, done) =
            (keyed.iter().filter(|(_, cached)| cached.is_none()).count(), AtomicU64::new(0));
        self.parts[1].fetch_add((parts.len() - missing) as u64, Relaxed);
        progress(0, missing)?;
        let results = parts.par_iter().zip(keyed).with_max_len(1).map(|(part, (key, cached))| {
            if let Some(PartRecord { files, microseconds }) = cached {
                self.reused_microseconds.fetch_add(microseconds, Relaxed);
                return Ok(Stored::new(files));
            }
            let (mut writer, start) = (Writer::new(self.store), Instant::now());
            part.compute(self.store)?.write(&mut writer)?;
            let record = PartRecord { files: writer.all(), microseconds: start.elapsed().as_micros() as u64 };
            self.store.publish(key, record.files.values().copied(), &record)?;
            self.parts[0].fetch_add(1, Relaxed);
            progress(done.fetch_add(1, Relaxed) as usize + 1, missing)?;
            Ok(Stored::new(record.files))
        });
        results.collect()
    }
}
