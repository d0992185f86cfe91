//! Runs a pipeline. Stages whose inputs are ready run side by side, all on one pool of threads.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use lssflow_cache::{Digest, Store};
use rayon::ThreadPool;
use serde::Serialize;

use crate::context::Input;
use crate::plan::{Record, bookmark};
use crate::{Context, Interrupted, Node, Pipeline, Plan, Prospect, export};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ran,
    Cached,
    /// It stopped with an error, or its check did not pass.
    Failed,
    /// It was not asked for, or could not start.
    Skipped,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub name: String,
    pub status: Status,
    pub reason: String,
    pub key: Option<Digest>,
    pub seconds: f64,
    pub parts_computed: u64,
    pub parts_cached: u64,
    pub notes: Vec<String>,
}

/// Hears how a run is going, from any thread.
pub trait Observer: Sync {
    fn started(&self, _stage: &str, _reason: &str) {}
    fn progress(&self, _stage: &str, _activity: &str, _done: u64, _total: u64) {}
    fn finished(&self, _report: &Report) {}
}

impl Observer for () {}

pub struct Run<'a> {
    pub pipeline: &'a Pipeline,
    pub store: &'a Store,
    /// From [`Pipeline::select`].
    pub selected: &'a [bool],
    pub out: &'a Path,
    pub threads: usize,
    pub observer: &'a dyn Observer,
    /// Set it to stop after the parts now in progress.
    pub stop: &'a AtomicBool,
}

/// The thread of the pool that runs a stage's own code. All the others help with its parallel work.
#[derive(Clone, Copy)]
struct Host<'a> {
    pool: &'a ThreadPool,
    worker: usize,
}

/// How one stage ended.
struct Ending {
    report: Report,
    /// Present if later stages can read its results.
    prospect: Option<Prospect>,
    damaged: Option<Digest>,
}

impl Report {
    pub fn new(node: &Node, status: Status, reason: impl Into<String>) -> Self {
        let (name, reason) = (node.name.clone(), reason.into());
        Self {
            name,
            status,
            reason,
            key: None,
            seconds: 0.0,
            parts_computed: 0,
            parts_cached: 0,
            notes: vec![],
        }
    }
}

impl Run<'_> {
    /// Returns a report for each of [`Pipeline::nodes`].
    pub fn execute(&self) -> Result<Vec<Report>> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads).build()?;
        let mut reports: Vec<Report> = self
            .pipeline
            .nodes
            .iter()
            .map(|node| Report::new(node, Status::Skipped, "not a target"))
            .collect();
        // A damaged object leaves the store as it is found, so another pass recomputes it.
        let mut damaged = HashSet::new();
        while self.pass(&pool, &mut reports, &mut damaged)? {}
        Ok(reports)
    }

    /// Returns whether newly found damage calls for another pass.
    fn pass(&self, pool: &ThreadPool, reports: &mut [Report], damaged: &mut HashSet<Digest>) -> Result<bool> {
        let (nodes, plan) = (&self.pipeline.nodes, Plan::new(self.pipeline, self.store)?);
        let cached = nodes.iter().zip(&plan.0).filter(|(_, prospect)| prospect.is_cached());
        let current: HashMap<&str, Option<Digest>> =
            cached.map(|(node, prospect)| (node.name.as_str(), prospect.key)).collect();
        export::withdraw_stale(self.out, |stage| *current.get(stage)?)?;

        let mut waiting: Vec<usize> = nodes.iter().map(|node| node.inputs.len()).collect();
        let mut readers = vec![vec![]; nodes.len()];
        for (index, node) in nodes.iter().enumerate().filter(|(index, _)| self.selected[*index]) {
            node.inputs.iter().for_each(|&(_, producer)| readers[producer].push(index));
        }
        let mut ready: BTreeSet<usize> =
            (0..nodes.len()).filter(|&index| self.selected[index] && waiting[index] == 0).collect();
        let mut done: Vec<Option<Arc<Prospect>>> = vec![None; nodes.len()];
        let (mut idle, mut again, (sender, receiver)) =
            ((0..self.threads).collect::<Vec<_>>(), false, mpsc::channel());
        thread::scope(|scope| {
            loop {
                while let Some(&index) = ready.first()
                    && let Some(worker) = idle.pop()
                {
                    ready.remove(&index);
                    let producers: Vec<_> =
                        nodes[index].inputs.iter().map(|&(_, producer)| done[producer].clone()).collect();
                    let (sender, planned) = (sender.clone(), &plan.0[index]);
                    scope.spawn(move || {
                        sender
                            .send((
                                index,
                                worker,
                                self.settle(Host { pool, worker }, &nodes[index], planned, producers),
                            ))
                            .ok()
                    });
                }
                let Some(Ok((index, worker, ending))) = (idle.len() < self.threads).then(|| receiver.recv())
                else {
                    break;
                };
                idle.push(worker);
                let will_retry = ending.damaged.is_some_and(|digest| damaged.insert(digest));
                again |= will_retry;
                let is_old_news =
                    ending.report.status == Status::Cached && reports[index].status != Status::Skipped;
                if !(will_retry || is_old_news || (again && ending.report.status == Status::Skipped)) {
                    self.observer.finished(&ending.report);
                    reports[index] = ending.report;
                }
                done[index] = ending.prospect.map(Arc::new);
                for &reader in &readers[index] {
                    waiting[reader] -= 1;
                    ready.extend((waiting[reader] == 0).then_some(reader));
                }
            }
        });
        Ok(again)
    }

    /// Brings one stage up to date. `producers` has `None` for an input that could not be made.
    fn settle(
        &self,
        host: Host,
        node: &Node,
        planned: &Prospect,
        producers: Vec<Option<Arc<Prospect>>>,
    ) -> Ending {
        let skipped = |reason: String| Ending {
            report: Report::new(node, Status::Skipped, reason),
            prospect: None,
            damaged: None,
        };
        if self.stop.load(Relaxed) {
            return skipped(Interrupted.to_string());
        } else if let Some(missing) =
            node.inputs.iter().zip(&producers).position(|(input, producer)| {
                !producer.as_ref().is_some_and(|producer| producer.offers(input.0))
            })
        {
            return skipped(format!("`{}` did not finish", self.pipeline.nodes[node.inputs[missing].1].name));
        }
        let producers: Vec<&Prospect> = producers.iter().flatten().map(Arc::as_ref).collect();
        let mut report = Report::new(node, Status::Cached, "up to date");
        let result =
            catch_unwind(AssertUnwindSafe(|| self.update(host, node, planned, &producers, &mut report)))
                .unwrap_or_else(|_| Err(anyhow!("an internal error stopped the stage; please report it")));
        match result {
            Ok(prospect) => Ending { report, prospect: Some(prospect), damaged: None },
            Err(error) => {
                report.status = if error.is::<Interrupted>() { Status::Skipped } else { Status::Failed };
                report.reason = format!("{error:#}");
                let damaged = match error.downcast_ref() {
                    Some(lssflow_cache::Error::Damaged(digest)) => Some(*digest),
                    _ => None,
                };
                Ending { report, prospect: None, damaged }
            }
        }
    }

    fn update(
        &self,
        host: Host,
        node: &Node,
        planned: &Prospect,
        producers: &[&Prospect],
        report: &mut Report,
    ) -> Result<Prospect> {
        let mut prospect = if planned.is_cached() {
            planned.clone()
        } else {
            Prospect::assess(self.pipeline, node, producers, self.store)?
        };
        let key = prospect.fingerprint.key();
        report.key = Some(key);
        let record = match prospect.record.take() {
            Some(record) => record,
            None => Arc::new(self.obtain(host, node, &prospect, producers, report)?),
        };
        report.notes.clone_from(&record.outcome.notes);
        if let Some(verdict) = &record.outcome.failed_check {
            (report.status, report.reason) = (Status::Failed, verdict.clone());
        }
        // A read-only cache still serves results; it just cannot explain the next change.
        self.store.set_bookmark(&bookmark(self.pipeline, node), key).ok();
        export::export(self.store, &self.out.join(&node.name), key, &record.outcome.exports)?;
        prospect.record = Some(record);
        Ok(prospect)
    }

    /// Runs the stage, unless another process finishes it first.
    fn obtain(
        &self,
        host: Host,
        node: &Node,
        prospect: &Prospect,
        producers: &[&Prospect],
        report: &mut Report,
    ) -> Result<Record> {
        let key = prospect.fingerprint.key();
        let (mut waiter, mut announced) = (self.store.lease(key), false);
        let _lease = loop {
            if let Some(lease) = waiter.try_acquire()? {
                break lease;
            }
            ensure!(!self.stop.load(Relaxed), Interrupted);
            if !std::mem::replace(&mut announced, true) {
                tracing::info!("{}: waiting for another run that is computing it", node.name);
            }
            thread::sleep(Duration::from_millis(50));
        };
        if let Some(record) = self.store.lookup(key)? {
            return Ok(record);
        }

        let inputs = node.inputs.iter().zip(producers).filter_map(|(&(need, index), producer)| {
            Some(Input {
                artefact: need.artefact,
                producer: &self.pipeline.nodes[index],
                record: producer.record.as_deref()?,
            })
        });
        let context = Context {
            store: self.store,
            pipeline: self.pipeline,
            stage: &node.name,
            inputs: inputs.collect(),
            observer: self.observer,
            stop: self.stop,
            outcome: Default::default(),
            parts: Default::default(),
            reused_microseconds: Default::default(),
        };
        (report.status, report.reason) = (Status::Ran, prospect.reason.clone());
        self.observer.started(&node.name, &prospect.reason);
        // Unlike `install`, this cannot start the stage inside another one's wait, which would stall that one.
        let outcomes = host.pool.broadcast(|worker| {
            let start = Instant::now();
            (worker.index() == host.worker)
                .then(|| ((node.job.work)(&context), start.elapsed().as_secs_f64()))
        });
        let (result, seconds) =
            outcomes.into_iter().flatten().next().expect("the worker is one of the pool's");
        report.seconds = seconds;
        [report.parts_computed, report.parts_cached] = context.parts.map(|count| count.into_inner());
        result?;
        let outcome = context.outcome.into_inner().unwrap_or_else(PoisonError::into_inner);
        // A stage whose check failed may withhold results, which stops the stages that read them.
        for artefact in node.makes.iter().filter(|_| outcome.failed_check.is_none()) {
            ensure!(
                outcome.artefacts.contains_key(*artefact),
                "the stage did not make the {artefact} that it declares"
            );
        }
        let seconds = seconds + 1e-6 * context.reused_microseconds.into_inner() as f64 / self.threads as f64;
        let record = Record { fingerprint: prospect.fingerprint.clone(), outcome, seconds };
        self.store.publish(key, record.outcome.objects(), &record)?;
        Ok(record)
    }
}
