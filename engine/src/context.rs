//! What a running stage can do: read inputs and hand over results.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use lssflow_cache::{Digest, Object, Store, Visit};

use crate::cluster::{Deferral, Role};
use crate::parts::{Claims, Tally};
use crate::plan::Wired;
use crate::{Artefact, Headline, Need, Node, Observer, Outcome, Prospect, Stored, Writer};

/// The user asked to stop. Finished parts are kept.
#[derive(Debug)]
pub struct Interrupted;

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

/// A stage that the running one depends on.
pub struct Ancestor<'a> {
    pub name: &'a str,
    pub kind: &'a str,
    /// The stages whose results it read.
    pub reads: BTreeSet<&'a str>,
    /// All that its key holds, but its inputs.
    pub settings: Vec<(String, String)>,
    pub notes: &'a [String],
    pub failed_check: Option<&'a str>,
    /// Wall time. Alone of all that a stage can see, this is not in its key.
    pub seconds: f64,
}

pub struct Context<'a> {
    pub store: &'a Store,
    pub(crate) visit: &'a Visit<'a>,
    pub(crate) claims: &'a Claims,
    pub(crate) role: Role<'a>,
    pub(crate) stage: &'a Wired<'a>,
    pub(crate) label: String,
    pub(crate) key: Digest,
    /// Once set, the stage's turn is over, whatever it returns.
    pub(crate) deferral: OnceLock<Deferral>,
    /// Whether it has stored something of its own for parts to read. On another CPU, their keys may differ.
    pub(crate) has_kept: AtomicBool,
    pub(crate) observer: &'a dyn Observer,
    pub(crate) stop: &'a AtomicBool,
    pub(crate) outcome: Mutex<Outcome>,
    pub(crate) tally: Tally,
}

impl Context<'_> {
    fn outcome(&self) -> MutexGuard<'_, Outcome> {
        self.outcome.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The stages that give it an artefact.
    fn producers(&self, artefact: &'static str) -> impl Iterator<Item = (&Node, &Prospect)> {
        let inputs = self.stage.inputs().filter(move |(need, ..)| need.artefact == artefact);
        inputs.map(|(_, producer, prospect)| (producer, prospect))
    }

    /// Each input of a type, not yet read, with the name of the stage that made it.
    fn all<T: Artefact>(&self) -> impl Iterator<Item = (&str, Stored<T>)> {
        self.producers(T::NAME).filter_map(|(producer, prospect)| {
            Some((producer.name.as_str(), prospect.outcome()?.artefact()?))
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

    /// For [`crate::Need::EXPORTS`]: each file, as `<stage>/<name>`.
    pub fn exports(&self) -> Vec<(String, Object)> {
        let wanted = self.stage.node.job.wanted_exports.as_deref();
        self.producers(Need::EXPORTS.artefact)
            .filter_map(|(producer, prospect)| Some(prospect.outcome()?.exports_of(&producer.name, wanted)))
            .flatten()
            .collect()
    }

    /// For [`crate::Need::LINEAGE`]: every stage behind this one, in pipeline order.
    pub fn lineage(&self) -> Vec<Ancestor<'_>> {
        let nodes = &self.stage.pipeline.nodes;
        let ancestors = self
            .producers(Need::LINEAGE.artefact)
            .filter_map(|(producer, prospect)| Some((producer, prospect.record.as_deref()?)))
            .map(|(producer, record)| Ancestor {
                name: &producer.name,
                kind: producer.kind,
                reads: producer.inputs.iter().map(|&(_, index)| nodes[index].name.as_str()).collect(),
                settings: producer.settings(),
                notes: &record.outcome.notes,
                failed_check: record.outcome.failed_check.as_deref(),
                seconds: record.seconds,
            });
        ancestors.collect()
    }

    /// For [`crate::Need::SWEEP`]: every stage of every variant, and how it ended.
    pub fn sweep(&self) -> impl Iterator<Item = (&Node, &Prospect)> {
        self.producers(Need::SWEEP.artefact)
    }

    /// Hands an artefact to later stages, and exports its files.
    pub fn output<T: Artefact>(&self, artefact: &T) -> Result<Stored<T>> {
        self.has_kept.store(true, Relaxed);
        let mut writer = Writer::new(self.store);
        artefact.write(&mut writer)?;
        let (files, mut outcome) = (writer.all(), self.outcome());
        outcome.artefacts.insert(T::NAME.to_owned(), files.clone());
        outcome.exports.extend(writer.files);
        Ok(Stored::new(files))
    }

    /// Stores an artefact for the stage's own parts to read.
    pub fn keep<T: Artefact>(&self, artefact: &T) -> Result<Stored<T>> {
        self.has_kept.store(true, Relaxed);
        let mut writer = Writer::new(self.store);
        artefact.write(&mut writer).map(|()| Stored::new(writer.all()))
    }

    /// Exports files that are for the user alone. No later stage depends on them.
    pub fn export(&self, write: impl FnOnce(&mut Writer) -> Result<()>) -> Result<()> {
        let mut writer = Writer::new(self.store);
        write(&mut writer)?;
        self.outcome().exports.extend(writer.files);
        Ok(())
    }

    /// Exports a file that shows timings. It stays out of the stage's digest.
    pub fn export_timed(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.outcome().timed.insert(name.to_owned());
        self.export(|files| files.bytes(name, bytes))
    }

    /// A number by which a lock can tell whether the result has moved.
    pub fn headline(&self, name: impl Into<String>, headline: Headline) {
        if headline.value.is_finite() && headline.sigma.is_normal() {
            self.outcome().headlines.insert(name.into(), headline);
        }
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
        self.observer.progress(&self.label, activity, done as u64, total as u64);
        self.check_stop()
    }

    /// Waits for a message, for at most `seconds`. Fails once the user has asked to stop.
    pub fn receive<T>(
        &self,
        from: &Receiver<T>,
        seconds: Option<f64>,
    ) -> Result<Result<T, RecvTimeoutError>> {
        let start = Instant::now();
        loop {
            match from.recv_timeout(Duration::from_millis(20)) {
                Err(RecvTimeoutError::Timeout)
                    if seconds.is_none_or(|most| start.elapsed().as_secs_f64() < most) =>
                {
                    self.check_stop()?
                }
                other => return Ok(other),
            }
        }
    }

    pub(crate) fn check_stop(&self) -> Result<()> {
        if self.stop.load(Relaxed) { Err(Interrupted.into()) } else { Ok(()) }
    }
}
