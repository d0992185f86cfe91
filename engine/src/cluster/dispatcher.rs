//! Gathers what stages wait for, batches it into tasks, and sends again what dies.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use indexmap::IndexMap;
use lssflow_cache::Digest;

use super::arrays::{Arrays, Ended};
use super::order::{Failure, Order, Unit};
use super::{Cluster, Deferral, slurm};
use crate::fingerprint::Fingerprint;
use crate::{Node, Run};

/// While stages still run here, work waits this long for more of its class.
const GATHERING: Duration = Duration::from_secs(10);
const LOG_LINES: usize = 8;

/// A stage that waits.
struct Parked<'a> {
    index: usize,
    node: &'a Node,
    fingerprint: Fingerprint,
    deferral: Deferral,
}

/// A unit that is not finished.
struct Want<'a> {
    unit: Unit,
    node: &'a Node,
    class: String,
    since: Instant,
    /// Deaths of tasks that had it and finished nothing. `None` if none has died.
    deaths: Option<usize>,
}

pub struct Dispatcher<'a> {
    cluster: &'a Cluster,
    run: Run<'a>,
    arrays: Arrays<'a>,
    /// By the stage's key.
    parked: HashMap<Digest, Parked<'a>>,
    wants: IndexMap<Digest, Want<'a>>,
    array_limit: OnceCell<Option<usize>>,
}

/// As many tasks as leave each at least `each` units, within the limit, and as even as can be.
fn batch<T: Copy>(units: &[T], each: usize, limit: usize) -> Vec<Vec<T>> {
    let tasks = (units.len() / each).clamp(1, limit.max(1));
    (0..tasks)
        .map(|task| units[task * units.len() / tasks..(task + 1) * units.len() / tasks].to_vec())
        .collect()
}

impl<'a> Dispatcher<'a> {
    pub fn new(cluster: &'a Cluster, run: Run<'a>) -> Self {
        Self {
            cluster,
            run,
            arrays: Arrays::new(run.store),
            parked: HashMap::new(),
            wants: IndexMap::new(),
            array_limit: OnceCell::new(),
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.parked.is_empty()
    }

    /// Keeps a stage, which has the key `stage`, until what it waits for is done.
    pub fn park(
        &mut self,
        index: usize,
        node: &'a Node,
        stage: Digest,
        fingerprint: Fingerprint,
        deferral: Deferral,
    ) {
        for &key in &deferral.keys {
            let want = || Want {
                unit: Unit { stage, key },
                node,
                class: deferral.class.clone(),
                since: Instant::now(),
                deaths: None,
            };
            self.wants.entry(key).or_insert_with(want);
        }
        self.parked.insert(stage, Parked { index, node, fingerprint, deferral });
    }

    /// Does what is due, and returns the index and key of each stage that can go on. `is_quiet` says that none runs here.
    pub fn tick(&mut self, is_quiet: bool) -> Vec<(usize, Digest)> {
        if self.run.stop.load(std::sync::atomic::Ordering::Relaxed) {
            match self.arrays.cancel(|_| true) {
                0 => {}
                tasks => tracing::info!("cancelled {tasks} tasks on the cluster"),
            }
            self.wants.clear();
        } else if let Err(error) = self.advance(is_quiet) {
            let failure = Failure::new(format!(
                "{error:#}. Jobs that were submitted go on, and the next run picks them up"
            ));
            self.cluster.known().failures.extend(self.parked.keys().map(|&stage| (stage, failure.clone())));
            self.wants.clear();
        }
        let mut resumed = Vec::new();
        for (&stage, Parked { index, node, deferral, .. }) in &self.parked {
            match deferral.keys.iter().filter(|key| self.wants.contains_key(*key)).count() {
                0 => resumed.push((*index, stage)),
                left => self.run.observer.progress(
                    &node.label(),
                    "on the cluster",
                    (deferral.keys.len() - left) as u64,
                    deferral.keys.len() as u64,
                ),
            }
        }
        resumed.iter().for_each(|(_, stage)| _ = self.parked.remove(stage));
        resumed
    }

    fn advance(&mut self, is_quiet: bool) -> Result<()> {
        self.arrays.poll()?.into_iter().for_each(|ended| self.conclude(ended));
        if !self.due(is_quiet).is_empty() {
            self.arrays.pick_up(&self.wants.keys().copied().collect())?;
            for keys in self.due(is_quiet) {
                self.send(keys)?;
            }
        }
        Ok(())
    }

    /// The work to send now, in groups that can share an array. Of a class that has never been timed, one
    /// task goes ahead, and the rest waits until that has ended or has run for long enough.
    fn due(&self, is_quiet: bool) -> Vec<Vec<Digest>> {
        let (mut sent, mut probed, mut known) = (HashSet::new(), HashSet::new(), self.cluster.known());
        for task in self.arrays.tasks() {
            sent.extend(task.units.iter().map(|unit| unit.key));
            let Some(want) = task.units.iter().find_map(|unit| self.wants.get(&unit.key)) else { continue };
            let (so_far, class) = (task.running.map(|since| since.elapsed().as_secs_f64()), &want.class);
            match so_far.filter(|&seconds| seconds >= self.cluster.profile.of(want.node).shortest_task) {
                _ if known.seconds.contains_key(class) => {}
                Some(seconds) => _ = known.seconds.insert(class.clone(), seconds),
                None => _ = probed.insert(class),
            }
        }
        let mut groups = IndexMap::<_, Vec<&Want>>::new();
        for want in self.wants.values().filter(|want| !sent.contains(&want.unit.key)) {
            groups.entry((&want.class, &want.node.name)).or_default().push(want);
        }
        let due = groups
            .into_values()
            .filter(|group| is_quiet || group[0].since.elapsed() > GATHERING)
            .filter_map(|mut group| {
                let (first, resources) = (group[0], self.cluster.profile.of(group[0].node));
                if !known.seconds.contains_key(&first.class) && resources.shortest_task > 0.0 {
                    group.truncate(if probed.insert(&first.class) { self.at_once(first) } else { 0 });
                }
                (!group.is_empty()).then(|| group.iter().map(|want| want.unit.key).collect())
            });
        due.collect()
    }

    /// A task computes parts side by side, but stages in turn.
    fn at_once(&self, want: &Want) -> usize {
        if want.unit.key == want.unit.stage { 1 } else { self.cluster.profile.of(want.node).cpus }
    }

    fn send(&mut self, keys: Vec<Digest>) -> Result<()> {
        let mut units = Vec::new();
        for key in keys {
            // Another run's task may have finished it since it was asked for.
            match self.wants.get(&key).map(|want| want.unit) {
                Some(unit) if unit.seconds(self.run.store)?.is_none() => units.push(unit),
                _ => _ = self.wants.shift_remove(&key),
            }
        }
        let Some(first) = units.first().map(|unit| &self.wants[&unit.key]) else { return Ok(()) };
        let (node, class, resources) = (first.node, first.class.clone(), self.cluster.profile.of(first.node));
        // What has killed a task is not tried on the submitter's machine.
        if self.cluster.is_short(node, &class, units.len())
            && units.iter().all(|unit| self.wants[&unit.key].deaths.is_none())
        {
            let mut known = self.cluster.known();
            known.kept.extend(units.iter().map(|unit| unit.key));
            self.wants.retain(|key, _| !known.kept.contains(key));
            return Ok(());
        }
        let seconds = self.cluster.known().seconds.get(&class).copied().unwrap_or(f64::INFINITY);
        let rounds = ((resources.shortest_task / seconds).ceil() as usize).clamp(1, units.len());
        let limit =
            self.array_limit.get_or_init(slurm::array_limit).unwrap_or(usize::MAX).min(resources.array_limit);
        let tasks = batch(&units, rounds * self.at_once(first), limit);
        let stages: HashSet<Digest> = units.iter().map(|unit| unit.stage).collect();
        let described = stages
            .iter()
            .map(|stage| (*stage, (self.parked[stage].node.label(), self.parked[stage].fingerprint.clone())));
        let (count, origin) = (tasks.len(), self.cluster.origin.clone());
        match self
            .arrays
            .submit(Order { origin, threads: resources.cpus, stages: described.collect(), tasks }, resources)
        {
            Ok(job) => {
                tracing::info!("{}: sent {class} ({}) to job {job}, in {count} tasks", node.name, units.len())
            }
            Err(error) => {
                stages.into_iter().for_each(|stage| self.fail(stage, Failure::new(format!("{error:#}"))))
            }
        }
        Ok(())
    }

    fn conclude(&mut self, Ended { finished, missing, failures, state, log }: Ended) {
        for (unit, seconds) in &finished {
            let mut known = self.cluster.known();
            if let Some(want) = self.wants.get(&unit.key).filter(|_| seconds.is_finite()) {
                known.seconds.insert(want.class.clone(), *seconds);
                known.computed.insert(unit.key, unit.stage);
            }
        }
        let done: HashSet<Digest> = finished.iter().map(|(unit, _)| unit.key).collect();
        self.wants.retain(|key, _| !done.contains(key));
        let (state, mut retried) = (state.as_deref().unwrap_or("forgotten by Slurm"), None);
        for unit in missing {
            let Some(want) = self.wants.get_mut(&unit.key) else { continue };
            let (stage, deaths) =
                (want.unit.stage, want.deaths.unwrap_or(0) + usize::from(finished.is_empty()));
            want.deaths = Some(deaths);
            match failures.get(&unit.stage) {
                Some(failure) => self.fail(stage, failure.clone()),
                None if deaths <= self.cluster.profile.of(want.node).retries => retried = Some(want.node),
                None => self.fail(
                    stage,
                    Failure::new(format!(
                        "its task died {deaths} times with nothing finished, last as {state}{}",
                        self.tail_of_log(log.as_deref())
                    )),
                ),
            }
        }
        if let Some(node) = retried {
            tracing::warn!("{}: a task ended early, as {state}; what it left is sent again", node.name);
        }
    }

    fn tail_of_log(&self, log: Option<&[u8]>) -> String {
        let Some(log) = log else {
            return ". It left no log, so the nodes may not see the cache: put that on a shared file system with --cache".into();
        };
        let text = String::from_utf8_lossy(log);
        let lines = Vec::from_iter(text.lines().map(|line| format!("\n  {line:.300}")));
        let place =
            self.run.store.keep_log(log).map(|path| format!(", {},", path.display())).unwrap_or_default();
        format!(". Its log{place} ends:{}", lines[lines.len().saturating_sub(LOG_LINES)..].concat())
    }

    /// Another stage that waited for the same parts asks for them again.
    fn fail(&mut self, stage: Digest, failure: Failure) {
        self.cluster.known().failures.insert(stage, failure);
        self.wants.retain(|_, want| want.unit.stage != stage);
        if let Some(parked) = self.parked.get_mut(&stage) {
            parked.deferral.keys.clear();
        }
        self.arrays.cancel(|unit| unit.stage == stage);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_keep_every_unit_are_never_short_and_obey_the_limit() {
        for (count, each, limit) in (1..60)
            .flat_map(|count| (1..9).flat_map(move |each| [1, 3, 1000].map(|limit| (count, each, limit))))
        {
            let units = Vec::from_iter(0..count);
            let tasks = batch(&units, each, limit);
            assert!(tasks.concat() == units && tasks.len() <= limit);
            assert!(
                tasks
                    .iter()
                    .all(|task| task.len() >= each.min(count)
                        && (tasks.len() == limit || task.len() < 2 * each))
            );
        }
    }
}
