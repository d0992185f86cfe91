//! Brings one stage up to date: from the cache, from another process, or by running it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use lssflow_cache::{Contents, Digest, Lease};
use serde_json::json;

use crate::cluster::{Deferral, Failure, Role};
use crate::parts::Tally;
use crate::plan::{Record, Wired};
use crate::scheduler::Scheduler;
use crate::{Context, Interrupted, Prospect, Report, Status, export};

/// A stage whose inputs are all there.
pub(crate) struct Turn<'a> {
    pub stage: Wired<'a>,
    pub key: Digest,
    /// Its prospect, if it is known to be cached.
    pub cached: Option<Prospect>,
    pub is_exported: bool,
}

pub(crate) struct Ending {
    pub report: Report,
    pub prospect: Prospect,
    pub damaged: Option<Digest>,
    /// Whether any stage with the same key would end alike. A failed export is one stage's own.
    pub speaks_for_twins: bool,
    /// If set, the stage has not ended, but waits for this.
    pub deferral: Option<Deferral>,
}

impl Ending {
    pub fn failure(report: Report) -> Self {
        Self {
            prospect: Prospect::failure(report.key, &report.reason),
            report,
            damaged: None,
            speaks_for_twins: false,
            deferral: None,
        }
    }
}

pub(crate) fn damage_in(error: &anyhow::Error) -> Option<Digest> {
    match error.downcast_ref() {
        Some(lssflow_cache::Error::Damaged(digest)) => Some(*digest),
        _ => None,
    }
}

impl Scheduler<'_> {
    pub(crate) fn settle(&self, turn: &Turn) -> Ending {
        let mut report =
            Report { key: Some(turn.key), ..Report::new(turn.stage.node, Status::Cached, "up to date") };
        let result = catch_unwind(AssertUnwindSafe(|| self.update(turn, &mut report)))
            .unwrap_or_else(|_| Err(anyhow!("an internal error stopped the stage; please report it")));
        let speaks_for_twins = result.is_err();
        match result.and_then(|prospect| self.export(turn, &prospect).map(|()| prospect)) {
            Ok(prospect) => {
                Ending { report, prospect, damaged: None, speaks_for_twins: true, deferral: None }
            }
            Err(error) => {
                let was_stopped = error.is::<Interrupted>()
                    || (self.run.stop.load(Relaxed) && error.to_string().ends_with(&Interrupted.to_string()));
                report.status = if was_stopped { Status::Skipped } else { Status::Failed };
                report.reason = format!("{error:#}");
                Ending {
                    damaged: damage_in(&error),
                    speaks_for_twins,
                    deferral: error.downcast().ok(),
                    ..Ending::failure(report)
                }
            }
        }
    }

    fn update(&self, turn: &Turn, report: &mut Report) -> Result<Prospect> {
        let (Turn { stage, key, .. }, store) = (turn, self.run.store);
        let mut prospect = match &turn.cached {
            Some(prospect) => prospect.clone(),
            None => {
                self.visit.note([*key]);
                stage.assess(Some(*key), store, &mut Default::default())?
            }
        };
        let record = match prospect.record.take() {
            Some(record) => record,
            None => Arc::new(self.obtain(turn, &prospect.reason, report)?),
        };
        if let Role::Submitter(cluster) = self.role
            && let Some((reason, start)) = cluster.known().begun.remove(key)
        {
            (report.status, report.reason, report.seconds) =
                (Status::Ran, reason, start.elapsed().as_secs_f64());
        }
        report.notes.clone_from(&record.outcome.notes);
        if let Some(verdict) = &record.outcome.failed_check {
            (report.status, report.reason) = (Status::Failed, verdict.clone());
        }
        if turn.cached.is_none() || !self.visit.is_as_before(&stage.node.slot(), *key) {
            // A read-only cache still serves results; it just cannot explain the next change.
            store.set_bookmark(&stage.bookmark(), *key).ok();
        }

        prospect.record = Some(record);
        Ok(prospect)
    }

    fn export(&self, turn: &Turn, prospect: &Prospect) -> Result<()> {
        let Some((out, outcome)) = self.run.out.filter(|_| !turn.is_exported).zip(prospect.outcome()) else {
            return Ok(());
        };
        export::export_stage(self.run.store, &out.join(turn.stage.node.label()), turn.key, &outcome.exports)
    }

    /// Announces the stage's first turn. Fails with what a cluster has to do first, or has failed to do.
    fn begin(&self, Turn { stage, key, .. }: &Turn, reason: &str) -> Result<()> {
        let announce = || self.run.observer.started(&stage.node.label(), reason);
        let Role::Submitter(cluster) = self.role else {
            announce();
            return Ok(());
        };
        cluster.known().begun.entry(*key).or_insert_with(|| {
            announce();
            (reason.into(), Instant::now())
        });
        let failure = cluster.known().failures.remove(key);
        match failure {
            Some(Failure { damaged: Some(digest), .. }) => Err(lssflow_cache::Error::Damaged(digest).into()),
            Some(Failure { message, .. }) => Err(anyhow!(message)),
            None => cluster.whole(stage.node, *key).map_or(Ok(()), |deferral| Err(deferral.into())),
        }
    }

    /// Waits for the sole right to compute the stage. The tasks of one stage run side by side, without it.
    fn lease(&self, Turn { stage, key, .. }: &Turn) -> Result<Option<Lease>> {
        if let Role::Task(_) = self.role {
            return Ok(None);
        }
        let (mut waiter, mut announced) = (self.run.store.lease(*key), false);
        loop {
            if let Some(lease) = waiter.try_acquire()? {
                return Ok(Some(lease));
            }
            ensure!(!self.run.stop.load(Relaxed), Interrupted);
            if !std::mem::replace(&mut announced, true) {
                tracing::info!("{}: waiting for another run that is computing it", stage.node.label());
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Runs the stage, unless another process finishes it first.
    fn obtain(&self, turn: &Turn, reason: &str, report: &mut Report) -> Result<Record> {
        let _lease = self.lease(turn)?;
        if let Some(record) = self.run.store.lookup(turn.key)? {
            return Ok(record);
        }
        self.begin(turn, reason)?;
        (report.status, report.reason) = (Status::Ran, reason.into());
        self.run_and_publish(turn, report)
    }

    fn run_and_publish(&self, Turn { stage, key, .. }: &Turn, report: &mut Report) -> Result<Record> {
        let (run, node) = (&self.run, stage.node);
        let context = Context {
            store: run.store,
            visit: self.visit,
            claims: &self.claims,
            role: self.role,
            stage,
            label: node.label(),
            key: *key,
            deferral: Default::default(),
            has_kept: Default::default(),
            observer: run.observer,
            stop: run.stop,
            outcome: Default::default(),
            tally: Default::default(),
        };
        let start = Instant::now();
        let result = (node.job.work)(&context);
        report.seconds = start.elapsed().as_secs_f64();
        let Tally { keys, computed, cached, reused_microseconds } = context.tally;
        (report.parts_computed, report.parts_cached) = (computed.into_inner(), cached.into_inner());
        context.deferral.into_inner().map_or(result, |deferral| Err(deferral.into()))?;
        let outcome = context.outcome.into_inner().unwrap_or_else(PoisonError::into_inner);
        // A stage whose check failed may withhold results, which stops the stages that read them.
        for artefact in node.makes.iter().filter(|_| outcome.failed_check.is_none()) {
            ensure!(
                outcome.artefacts.contains_key(*artefact),
                "the stage did not make the {artefact} that it declares"
            );
        }
        let seconds = report.seconds + 1e-6 * reused_microseconds.into_inner() as f64 / run.threads as f64;
        let parts = keys.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter().collect();
        let body = json!({"fingerprint": stage.fingerprint(), "outcome": outcome, "seconds": seconds});
        run.store.publish(*key, Contents { kind: node.kind, objects: outcome.objects(), parts }, &body)?;
        Ok(Record { outcome, seconds })
    }
}
