//! Computes the parts that a stage asks for, each once however many stages ask at the same time.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lssflow_cache::{Contents, Digest};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::artefact::FileSet;
use crate::cluster::{Cluster, Deferral, Place, Role};
use crate::fingerprint::Packed;
use crate::{Artefact, Context, Footprint, Part, Stored, Writer};

/// After this, a stage computes a part itself. The other's thread may be waiting for this one.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct PartRecord {
    files: FileSet,
    microseconds: u64,
}

/// The parts that one stage has asked for.
#[derive(Default)]
pub(crate) struct Tally {
    pub keys: Mutex<BTreeSet<Digest>>,
    pub computed: AtomicU64,
    pub cached: AtomicU64,
    /// What the cached ones once took.
    pub reused_microseconds: AtomicU64,
}

/// A part that was not in the cache, and the place for its result.
struct Missing<'a, P> {
    part: &'a P,
    key: Digest,
    files: &'a mut Option<FileSet>,
}

/// The parts that this run is computing now.
#[derive(Default)]
pub(crate) struct Claims {
    keys: Mutex<HashSet<Digest>>,
    released: Condvar,
}

struct Claim<'a>(&'a Claims, Digest);

impl Claims {
    fn claim(&self, key: Digest, patience: Duration) -> Option<Claim<'_>> {
        let keys = self.keys.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.released.wait_timeout_while(keys, patience, |keys| keys.contains(&key));
        let is_ours = waited.unwrap_or_else(PoisonError::into_inner).0.insert(key);
        is_ours.then(|| Claim(self, key))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.keys.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.1);
        self.0.released.notify_all();
    }
}

impl Context<'_> {
    /// Computes, in parallel, those parts that are not cached. Each is published as it finishes.
    /// On a cluster the stage may be run again from its start, so pass any error on.
    pub fn parts<P: Part>(&self, parts: &[P]) -> Result<Vec<Stored<P::Output>>> {
        let is_portable = P::RUNS_USERS_CODE || !self.has_kept.load(Relaxed);
        self.compute(parts, if is_portable { self.role } else { Role::Alone }, |done, total| {
            self.progress(P::KIND, done, total)
        })
    }

    /// As [`Context::parts`], for a stage that asks for many small rounds and reports its own progress.
    /// They are computed where the stage runs.
    pub fn quiet_parts<P: Part>(&self, parts: &[P]) -> Result<Vec<Stored<P::Output>>> {
        self.compute(parts, Role::Alone, |_, _| self.check_stop())
    }

    fn cached_part(&self, kind: &str, key: Digest) -> Result<Option<FileSet>> {
        let Some(PartRecord { files, microseconds }) = self.store.lookup(key)? else { return Ok(None) };
        let mut is_from_this_run = false;
        if let Role::Submitter(cluster) = self.role {
            let mut known = cluster.known();
            known.seconds.insert(kind.into(), 1e-6 * microseconds as f64);
            is_from_this_run = known.computed.get(&key) == Some(&self.key);
        }
        if is_from_this_run {
            self.tally.computed.fetch_add(1, Relaxed);
        } else {
            self.tally.cached.fetch_add(1, Relaxed);
            self.tally.reused_microseconds.fetch_add(microseconds, Relaxed);
        }
        Ok(Some(files))
    }

    fn defer<T>(&self, deferral: Deferral) -> Result<T> {
        Err(self.deferral.get_or_init(|| deferral).clone().into())
    }

    fn obtain_part<P: Part>(&self, part: &P, key: Digest) -> Result<FileSet> {
        if let Some(files) = self.cached_part(P::KIND, key)? {
            return Ok(files);
        }
        let (mut writer, start) = (Writer::new(self.store), Instant::now());
        part.compute(self.store)?.write(&mut writer)?;
        let record = PartRecord { files: writer.all(), microseconds: start.elapsed().as_micros() as u64 };
        let contents =
            Contents { kind: P::KIND, objects: record.files.values().copied().collect(), parts: vec![] };
        self.store.publish(key, contents, &record)?;
        self.tally.computed.fetch_add(1, Relaxed);
        if let Role::Submitter(cluster) = self.role {
            let mut known = cluster.known();
            known.seconds.insert(P::KIND.into(), 1e-6 * record.microseconds as f64);
            known.computed.insert(key, self.key);
        }
        Ok(record.files)
    }

    fn compute<P: Part>(
        &self,
        parts: &[P],
        role: Role,
        progress: impl Fn(usize, usize) -> Result<()> + Sync,
    ) -> Result<Vec<Stored<P::Output>>> {
        let keys = parts
            .par_iter()
            .map(|part| Ok(Packed::new(P::KIND, P::CODE, &[part])?.key_with(&Default::default())));
        let keys: Vec<Digest> = keys.collect::<Result<_>>()?;
        if let Role::Task(share) = role
            && keys.iter().any(|key| share.contains(key))
        {
            let own = Vec::from_iter(parts.iter().zip(keys).filter(|(_, key)| share.contains(key)));
            own.into_par_iter()
                .with_max_len(1)
                .try_for_each(|(part, key)| self.obtain_part(part, key).map(drop))?;
            return self.defer(Deferral { class: P::KIND.into(), keys: vec![] });
        }
        self.visit.note(keys.iter().copied());
        self.tally.keys.lock().unwrap_or_else(PoisonError::into_inner).extend(&keys);
        let mut found: Vec<Option<FileSet>> =
            keys.par_iter().map(|&key| self.cached_part(P::KIND, key)).collect::<Result<_>>()?;
        let all =
            parts.iter().zip(keys).zip(&mut found).map(|((part, key), files)| Missing { part, key, files });
        let mut missing: Vec<Missing<P>> = all.filter(|part| part.files.is_none()).collect();
        let bytes = missing.iter().map(|missing| missing.part.bytes()).sum();
        Footprint { cache: bytes, results: 0 }.check(self.store, None, || Ok(0))?;

        match role {
            Role::Submitter(cluster) if !missing.is_empty() => self.offer_to(cluster, &mut missing)?,
            Role::Task(_) => ensure!(
                missing.is_empty(),
                "on this node the stage asks for other {} than on the submitter; give it `place: whole` in the profile",
                P::KIND
            ),
            _ => {}
        }
        self.compute_here(missing, progress)?;
        Ok(found.into_iter().flatten().map(Stored::new).collect())
    }

    /// Ends the stage's turn if the parts are worth sending. It may first compute one, to time it.
    fn offer_to<P: Part>(&self, cluster: &Cluster, missing: &mut Vec<Missing<P>>) -> Result<()> {
        let node = self.stage.node;
        let is_untimed = !cluster.known().seconds.contains_key(P::KIND);
        if is_untimed && !P::RUNS_USERS_CODE && cluster.profile.of(node).place == Place::Auto {
            let Missing { part, key, files } = missing.remove(0);
            *files = Some(self.obtain_part(part, key)?);
        }
        let deferral = cluster.parts(node, P::KIND, missing.iter().map(|missing| missing.key));
        deferral.map_or(Ok(()), |deferral| self.defer(deferral))
    }

    fn compute_here<P: Part>(
        &self,
        mut missing: Vec<Missing<P>>,
        progress: impl Fn(usize, usize) -> Result<()> + Sync,
    ) -> Result<()> {
        let (total, done) = (missing.len(), AtomicUsize::new(0));
        progress(0, total)?;
        let obtain = |missing: &mut Missing<P>| {
            *missing.files = Some(self.obtain_part(missing.part, missing.key)?);
            progress(done.fetch_add(1, Relaxed) + 1, total)
        };
        missing.par_iter_mut().with_max_len(1).try_for_each(|missing| {
            self.claims.claim(missing.key, Duration::ZERO).map_or(Ok(()), |_claim| obtain(missing))
        })?;
        // What is left was in another stage's hands.
        for missing in missing.iter_mut().filter(|missing| missing.files.is_none()) {
            let _claim = self.claims.claim(missing.key, LONGEST_WAIT);
            obtain(missing)?;
        }
        Ok(())
    }
}
