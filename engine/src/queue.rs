//! Which stages of a run are ready, and which wait for what. Stages go by their index in the pipeline.

use std::collections::{BTreeSet, HashMap};

use lssflow_cache::Digest;

use crate::Pipeline;
use crate::settle::Ending;

pub(crate) struct Queue {
    ready: BTreeSet<usize>,
    /// How many of each stage's inputs have yet to end.
    waiting: Vec<usize>,
    readers: Vec<Vec<usize>>,
    /// For each key in progress, the other stages that have it.
    twins: HashMap<Digest, Vec<usize>>,
    /// The first stage that ended with each key.
    firsts: HashMap<Digest, usize>,
}

impl Queue {
    pub fn new(pipeline: &Pipeline, selected: &[bool]) -> Self {
        let waiting: Vec<usize> = pipeline.nodes.iter().map(|node| node.inputs.len()).collect();
        let mut readers = vec![vec![]; waiting.len()];
        for (index, node) in pipeline.nodes.iter().enumerate().filter(|(index, _)| selected[*index]) {
            node.inputs.iter().for_each(|&(_, producer)| readers[producer].push(index));
        }
        let ready = (0..waiting.len()).filter(|&index| selected[index] && waiting[index] == 0).collect();
        Self { ready, waiting, readers, twins: HashMap::new(), firsts: HashMap::new() }
    }

    pub fn pop_ready(&mut self) -> Option<usize> {
        self.ready.pop_first()
    }

    pub fn first_with(&self, key: Digest) -> Option<usize> {
        self.firsts.get(&key).copied()
    }

    /// Notes that a key is in progress.
    pub fn begin(&mut self, key: Digest) {
        self.twins.insert(key, vec![]);
    }

    /// If the stage's key is in progress, holds it back until that has ended. Says whether it did.
    pub fn hold_behind_twin(&mut self, index: usize, key: Digest) -> bool {
        self.twins.get_mut(&key).map(|twins| twins.push(index)).is_some()
    }

    /// A stage that waited for a cluster starts again, and its twins queue up behind it.
    pub fn resume(&mut self, index: usize, key: Digest) {
        self.ready.extend(self.twins.remove(&key).into_iter().flatten().chain([index]));
    }

    pub fn end(&mut self, index: usize, ending: &Ending) {
        if let Some(key) = ending.report.key {
            self.ready.extend(self.twins.remove(&key).into_iter().flatten());
            if ending.speaks_for_twins {
                self.firsts.entry(key).or_insert(index);
            }
        }
        for &reader in &self.readers[index] {
            self.waiting[reader] -= 1;
            self.ready.extend((self.waiting[reader] == 0).then_some(reader));
        }
    }
}
