//! Runs a graph. Stages whose inputs are ready run side by side, all on one pool of threads, and
//! those with the same key run once.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use anyhow::Result;
use lssflow_cache::{Digest, Store, Visit};
use rayon::ThreadPool;

use crate::cluster::{Dispatcher, Role};
use crate::parts::Claims;
use crate::plan::Wired;
use crate::queue::Queue;
use crate::settle::{Ending, Turn};
use crate::{Footprint, Interrupted, Observer, Pipeline, Plan, Prospect, Report, Status, export};

/// How often work on a cluster is looked after.
const TICK: Duration = Duration::from_millis(100);

/// Where and how to run.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub store: &'a Store,
    /// `None` leaves the results in the cache.
    pub out: Option<&'a Path>,
    /// Zero takes every core.
    pub threads: usize,
    pub observer: &'a dyn Observer,
    /// Set it to stop after the parts now in progress.
    pub stop: &'a AtomicBool,
}

pub(crate) struct Scheduler<'a> {
    pub run: Run<'a>,
    pub role: Role<'a>,
    pub visit: &'a Visit<'a>,
    pub pool: &'a ThreadPool,
    pub claims: Claims,
    pub pipeline: &'a Pipeline,
    pub selected: &'a [bool],
    /// The text of each variant's pipeline file, by its name.
    pub variant_files: &'a [(String, String)],
}

impl Scheduler<'_> {
    /// Updates the report of each selected stage, and returns what is then known of all.
    pub fn execute(&self, reports: &mut [Report]) -> Result<Plan> {
        // A damaged object leaves the store as it is found, so another pass recomputes it.
        let mut damaged = HashSet::new();
        loop {
            let known = damaged.len();
            let plan = self.pass(reports, &mut damaged)?;
            if damaged.len() == known {
                return Ok(plan);
            }
        }
    }

    /// Clears what is out of date from the results folder. Returns the folders that need nothing.
    fn prepare_results(&self, out: &Path, plan: &Plan) -> Result<HashSet<String>> {
        let cached = self.pipeline.nodes.iter().zip(&plan.0).filter(|(_, prospect)| prospect.is_cached());
        let mut current: HashMap<String, Digest> =
            cached.filter_map(|(node, prospect)| Some((node.label(), prospect.key?))).collect();
        current.extend(
            self.variant_files.iter().map(|(name, text)| (name.clone(), Digest::of(text.as_bytes()))),
        );
        self.variant_files
            .iter()
            .try_for_each(|(name, text)| export::export_variant(&out.join(name), text))?;
        export::withdraw_stale(out, &|folder| current.get(folder).copied())
    }

    fn pass(&self, reports: &mut [Report], damaged: &mut HashSet<Digest>) -> Result<Plan> {
        let (run, known_damage) = (&self.run, damaged.len());
        let plan = Plan::new(self.pipeline, run.store)?;
        let keys: HashSet<Digest> = plan.0.iter().filter_map(|prospect| prospect.key).collect();
        self.visit.note(keys);
        Footprint::of_plan(self.pipeline, self.selected, &plan)
            .check(run.store, run.out, || Ok(run.store.object_bytes()?))?;
        let exported = run.out.map(|out| self.prepare_results(out, &plan)).transpose()?;

        let ended = self.drive(&plan, exported.as_ref(), |index, ending| {
            damaged.extend(ending.damaged);
            let will_retry = damaged.len() > known_damage && ending.prospect.has_failed;
            if !will_retry {
                self.tell(&mut reports[index], &ending.report);
            }
        });
        Ok(Plan(ended.into_iter().zip(plan.0).map(|(ended, planned)| ended.unwrap_or(planned)).collect()))
    }

    /// Gives each selected stage its turn, and returns how it ended. `exported` are the results folders that
    /// need nothing, if there is a place for results.
    fn drive(
        &self,
        plan: &Plan,
        exported: Option<&HashSet<String>>,
        mut on_end: impl FnMut(usize, &Ending),
    ) -> Vec<Option<Prospect>> {
        let nodes = &self.pipeline.nodes;
        let done: Vec<OnceLock<Prospect>> = nodes.iter().map(|_| OnceLock::new()).collect();
        let mut queue = Queue::new(self.pipeline, self.selected);
        let mut idle_hosts = Vec::from_iter(0..self.run.threads);
        let (sender, receiver) = mpsc::channel();
        let mut dispatcher = match self.role {
            Role::Submitter(cluster) => Some(Dispatcher::new(cluster, self.run)),
            _ => None,
        };
        let wired = |index: usize| {
            Wired::new(self.pipeline, &nodes[index], |producer| done[producer].get().expect("it has ended"))
        };
        self.pool.in_place_scope(|scope| {
            loop {
                let (index, mut ending) = if let Some(&host) = idle_hosts.last()
                    && let Some(index) = queue.pop_ready()
                {
                    let is_exported = exported.is_none_or(|folders| folders.contains(&nodes[index].label()));
                    let twin = |key| done[queue.first_with(key)?].get();
                    match self.turn_of(wired(index), &plan.0[index], is_exported, twin) {
                        Err(report) => (index, Ending::failure(*report)),
                        Ok(turn) if queue.hold_behind_twin(index, turn.key) => continue,
                        Ok(turn) if turn.cached.is_some() && is_exported => (index, self.settle(&turn)),
                        Ok(turn) => {
                            if turn.cached.is_none() {
                                queue.begin(turn.key);
                            }
                            let sender = sender.clone();
                            // The host runs the stage's own code, and the other threads help it. Unlike `spawn`, this
                            // cannot start the stage inside another host's wait, which would stall that one.
                            scope.spawn_broadcast(move |_, worker| {
                                if worker.index() == host {
                                    sender.send((index, host, self.settle(&turn))).ok();
                                }
                            });
                            idle_hosts.pop();
                            continue;
                        }
                    }
                } else {
                    let is_quiet = idle_hosts.len() == self.run.threads;
                    let waiting = dispatcher.as_mut().filter(|dispatcher| dispatcher.is_waiting());
                    if is_quiet && waiting.is_none() {
                        break;
                    }
                    let Ok((index, host, ending)) = receiver.recv_timeout(TICK) else {
                        for (index, key) in waiting.map_or(vec![], |dispatcher| dispatcher.tick(is_quiet)) {
                            queue.resume(index, key);
                        }
                        continue;
                    };
                    idle_hosts.push(host);
                    (index, ending)
                };
                if let (Some(deferral), Some(key), Some(dispatcher)) =
                    (ending.deferral.take(), ending.report.key, &mut dispatcher)
                {
                    dispatcher.park(index, &nodes[index], key, wired(index).fingerprint(), deferral);
                    continue;
                }
                if ending.report.status == Status::Cached
                    && let Some(first) = ending.report.key.and_then(|key| queue.first_with(key))
                {
                    ending.report.reason = format!("shared with {}", nodes[first].label());
                }
                queue.end(index, &ending);
                on_end(index, &ending);
                done[index].set(ending.prospect).ok();
            }
        });
        done.into_iter().map(OnceLock::into_inner).collect()
    }

    /// The work that a stage calls for, or why there is none. `twin` finds an ended stage by its key.
    fn turn_of<'a>(
        &self,
        stage: Wired<'a>,
        planned: &Prospect,
        is_exported: bool,
        twin: impl Fn(Digest) -> Option<&'a Prospect>,
    ) -> Result<Turn<'a>, Box<Report>> {
        let skipped = |reason: String| Box::new(Report::new(stage.node, Status::Skipped, reason));
        if self.run.stop.load(Relaxed) {
            return Err(skipped(Interrupted.to_string()));
        }
        let still_holds = planned.is_cached() && stage.producers.iter().all(|producer| !producer.has_failed);
        let Some(key) = planned.key.filter(|_| still_holds).or_else(|| stage.key()) else {
            let lacking = stage.lacking().map(|producer| format!("`{}` did not finish", producer.name));
            return Err(skipped(lacking.unwrap_or_else(|| planned.reason.clone())));
        };
        let is_as_planned = planned.key == Some(key) && planned.is_cached();
        match twin(key).or(is_as_planned.then_some(planned)) {
            Some(twin) if twin.has_failed => Err(Box::new(Report {
                key: Some(key),
                ..Report::new(stage.node, Status::Failed, &twin.reason)
            })),
            known => Ok(Turn {
                stage,
                key,
                cached: known.cloned(),
                is_exported: is_exported && (is_as_planned || self.run.out.is_none()),
            }),
        }
    }

    /// A later pass does not hide what an earlier one did.
    fn tell(&self, old: &mut Report, new: &Report) {
        let is_old_news = match new.status {
            Status::Cached => matches!(old.status, Status::Ran | Status::Cached),
            Status::Failed => old.status == Status::Failed && old.reason == new.reason,
            Status::Skipped => old.status == Status::Failed || old.reason == new.reason,
            Status::Ran => false,
        };
        if is_old_news {
            old.key = new.key.or(old.key);
        } else {
            self.run.observer.finished(new);
            old.clone_from(new);
        }
    }
}
