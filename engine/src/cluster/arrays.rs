//! The job arrays that a run follows: its own, and those of earlier runs that have work which it needs.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use lssflow_cache::{Digest, Lease, LeaseWaiter, Store};

use super::order::{Failures, Folder, Order, Unit};
use super::profile::Resources;
use super::slurm::{self, Queue};

/// A shared file system may take this long to show what a node has written.
const FILE_LAG: Duration = Duration::from_secs(90);
/// A busy controller may give no answer for a while.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
const POLL_SECONDS: [f64; 2] = [0.5, 30.0];

pub struct Task {
    pub units: Vec<Unit>,
    /// When it was first seen to run.
    pub running: Option<Instant>,
    ended: Option<Instant>,
}

struct Array {
    name: String,
    folder: Folder,
    /// Those not yet dealt with, by index.
    tasks: BTreeMap<usize, Task>,
    /// Its holder may cancel the array, and clears up after it.
    lease: Option<Lease>,
    waiter: LeaseWaiter,
}

impl Array {
    fn new(store: &Store, name: &str, tasks: impl Iterator<Item = (usize, Vec<Unit>)>) -> Result<Self> {
        let mut waiter = store.lease(Digest::of(name.as_bytes()));
        Ok(Self {
            name: name.into(),
            folder: Folder::named(store, name)?,
            tasks: tasks.map(|(index, units)| (index, Task { units, running: None, ended: None })).collect(),
            lease: waiter.try_acquire()?,
            waiter,
        })
    }

    /// Removes the tasks that have left the queue and, after the last, the folder if it is ours.
    fn take_ended(&mut self, queue: &Queue, store: &Store) -> Result<Vec<Ended>> {
        if self.lease.is_none() {
            self.lease = self.waiter.try_acquire()?;
        }
        let mut ended = Vec::new();
        for (index, mut task) in std::mem::take(&mut self.tasks) {
            let state = queue.state(&self.name, index);
            task.running = task.running.or((state == Some("RUNNING")).then(Instant::now));
            if !queue.is_live(&self.name, index) {
                let (finished, missing) = sort_out(&task.units, store)?;
                let is_lagging = state == Some("COMPLETED") && !missing.is_empty();
                if !is_lagging || task.ended.get_or_insert_with(Instant::now).elapsed() > FILE_LAG {
                    let log = if missing.is_empty() { None } else { self.folder.log(index) };
                    let (failures, state) = (self.folder.failures(index), state.map(String::from));
                    ended.push(Ended { finished, missing, failures, state, log });
                    continue;
                }
            }
            self.tasks.insert(index, task);
        }
        if self.tasks.is_empty() && self.lease.is_some() {
            self.folder.remove();
        }
        Ok(ended)
    }

    /// Whether it is ours and has been cancelled.
    fn cancel(&self) -> bool {
        if self.lease.is_none() {
            return false;
        }
        if let Err(error) = slurm::cancel(&self.name) {
            tracing::warn!("{error}; cancel the jobs with `scancel --name={}`", self.name);
            return false;
        }
        self.folder.remove();
        true
    }
}

/// A task that has left the queue.
pub struct Ended {
    /// Each with its seconds, which are NaN if its stage was finished without it.
    pub finished: Vec<(Unit, f64)>,
    pub missing: Vec<Unit>,
    pub failures: Failures,
    /// In Slurm's word, if it remembers.
    pub state: Option<String>,
    pub log: Option<Vec<u8>>,
}

pub struct Arrays<'a> {
    store: &'a Store,
    followed: Vec<Array>,
    last_change: Instant,
    last_poll: Instant,
    silent_since: Option<Instant>,
}

impl<'a> Arrays<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self {
            store,
            followed: vec![],
            last_change: Instant::now(),
            last_poll: Instant::now(),
            silent_since: None,
        }
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.followed.iter().flat_map(|array| array.tasks.values())
    }

    /// Returns the job's number.
    pub fn submit(&mut self, order: Order, resources: &Resources) -> Result<String> {
        let name = order.new_job_name();
        let array = Array::new(self.store, &name, order.tasks.iter().cloned().enumerate())?;
        let submitted = array
            .folder
            .set_order(&order)
            .and_then(|()| slurm::submit(&name, &array.folder.0, order.tasks.len(), resources));
        match submitted {
            Ok(_) => self.followed.push(array),
            Err(_) => array.folder.remove(),
        }
        self.last_change = Instant::now();
        submitted
    }

    /// Follows other runs' live tasks that have any of the `wanted` work, and clears away what dead runs left.
    pub fn pick_up(&mut self, wanted: &HashSet<Digest>) -> Result<()> {
        let mut names = Folder::all(self.store);
        names.retain(|name| self.followed.iter().all(|array| array.name != *name));
        if names.is_empty() {
            return Ok(());
        }
        let queue = Queue::of(&Vec::from_iter(names.iter().map(String::as_str)))?;
        for name in names {
            let tasks = Folder::named(self.store, &name)?.order().map_or(vec![], |order| order.tasks);
            let array = Array::new(
                self.store,
                &name,
                tasks.into_iter().enumerate().filter(|(index, _)| queue.is_live(&name, *index)),
            )?;
            if array.tasks.values().flat_map(|task| &task.units).any(|unit| wanted.contains(&unit.key)) {
                tracing::info!("picked up {} tasks of an earlier run, {name}", array.tasks.len());
                self.followed.push(array);
            } else if array.tasks.is_empty() && array.lease.is_some() {
                array.folder.remove();
            }
        }
        Ok(())
    }

    /// Asks Slurm, less often the longer ago anything was submitted. It fails only once Slurm has long been silent.
    pub fn poll(&mut self) -> Result<Vec<Ended>> {
        let pause = (0.1 * self.last_change.elapsed().as_secs_f64()).clamp(POLL_SECONDS[0], POLL_SECONDS[1]);
        if self.followed.is_empty() || self.last_poll.elapsed().as_secs_f64() < pause {
            return Ok(vec![]);
        }
        let Some(queue) = self.ask_slurm()? else { return Ok(vec![]) };
        let mut ended = Vec::new();
        for array in &mut self.followed {
            ended.extend(array.take_ended(&queue, self.store)?);
        }
        self.followed.retain(|array| !array.tasks.is_empty());
        Ok(ended)
    }

    /// `None` during a silence that may yet end.
    fn ask_slurm(&mut self) -> Result<Option<Queue>> {
        let answer = Queue::of(&Vec::from_iter(self.followed.iter().map(|array| array.name.as_str())));
        self.last_poll = Instant::now();
        match (&answer, self.silent_since) {
            (Ok(_), _) => self.silent_since = None,
            (Err(_), Some(since)) if since.elapsed() > LONGEST_SILENCE => return answer.map(Some),
            (Err(_), Some(_)) => {}
            (Err(error), None) => {
                tracing::warn!("{error}; trying again for {} minutes", LONGEST_SILENCE.as_secs() / 60);
                self.silent_since = Some(Instant::now());
            }
        }
        Ok(answer.ok())
    }

    /// Cancels each of our own arrays that has only `unwanted` work left, and counts their tasks.
    pub fn cancel(&mut self, unwanted: impl Fn(&Unit) -> bool) -> usize {
        let is_cancelled = |array: &mut Array| {
            array.tasks.values().flat_map(|task| &task.units).all(&unwanted) && array.cancel()
        };
        self.followed.extract_if(.., is_cancelled).map(|array| array.tasks.len()).sum()
    }
}

type Sorted = (Vec<(Unit, f64)>, Vec<Unit>);

/// The finished and the missing. A stage that someone has finished needs no more parts.
fn sort_out(units: &[Unit], store: &Store) -> Result<Sorted> {
    let (mut finished, mut missing) = (Vec::new(), Vec::new());
    for &unit in units {
        match unit.seconds(store)? {
            Some(seconds) => finished.push((unit, seconds)),
            None if (Unit { key: unit.stage, ..unit }).seconds(store)?.is_some() => {
                finished.push((unit, f64::NAN))
            }
            None => missing.push(unit),
        }
    }
    Ok((finished, missing))
}
