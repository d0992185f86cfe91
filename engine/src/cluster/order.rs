//! What a job array is to do. It is a folder in the cache, where workers and later runs find it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context as _, Result};
use lssflow_cache::{Digest, Store, write_atomically};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::document::Texts;
use crate::fingerprint::Fingerprint;

const FILE: &str = "order.json";
const JOB_PREFIX: &str = "lssflow-";
const JOB_DIGITS: usize = 16;

/// A part of a stage or, with the stage's own key, all of it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Unit {
    pub stage: Digest,
    pub key: Digest,
}

impl Unit {
    /// The seconds that it took, once it is in the cache.
    pub fn seconds(&self, store: &Store) -> Result<Option<f64>> {
        #[derive(Deserialize)]
        struct Timed {
            seconds: Option<f64>,
            microseconds: Option<f64>,
        }
        let found = store.lookup::<Timed>(self.key)?;
        Ok(found
            .map(|timed| timed.seconds.or(timed.microseconds.map(|time| 1e-6 * time)).unwrap_or_default()))
    }
}

/// All that a worker needs to load the pipeline as it was when the run began.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub version: String,
    pub file: PathBuf,
    pub overrides: Vec<String>,
    pub targets: Vec<String>,
    pub texts: Texts,
    pub remote: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub origin: Origin,
    pub threads: usize,
    /// By key: a label and a fingerprint, from which a worker can say why it refuses.
    pub stages: BTreeMap<Digest, (String, Fingerprint)>,
    pub tasks: Vec<Vec<Unit>>,
}

impl Order {
    /// A name that no other job has had.
    pub fn new_job_name(&self) -> String {
        let id = crate::digest_of(&(&self.tasks, SystemTime::now(), std::process::id()));
        format!("{JOB_PREFIX}{id:.JOB_DIGITS$}")
    }
}

fn is_job_name(name: &str) -> bool {
    name.strip_prefix(JOB_PREFIX)
        .is_some_and(|id| id.len() == JOB_DIGITS && id.chars().all(|digit| digit.is_ascii_hexdigit()))
}

/// Why a stage stopped. Unlike a task's death, it would happen again.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub message: String,
    pub damaged: Option<Digest>,
}

impl Failure {
    pub fn new(message: String) -> Self {
        Self { message, damaged: None }
    }
}

/// By stage.
pub(crate) type Failures = BTreeMap<Digest, Failure>;

/// `<cache>/jobs/<the job's name>`
pub(crate) struct Folder(pub PathBuf);

impl Folder {
    pub fn named(store: &Store, name: &str) -> Result<Self> {
        Ok(Self(std::path::absolute(store.root().join("jobs").join(name))?))
    }

    /// The name of every job. The cache may be a folder that the user keeps other files in.
    pub fn all(store: &Store) -> Vec<String> {
        let entries = fs::read_dir(store.root().join("jobs")).into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| is_job_name(name))
            .collect()
    }

    pub fn cache(&self) -> &Path {
        self.0.ancestors().nth(2).unwrap_or(&self.0)
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let path = self.0.join(name);
        (|| anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?))()
            .with_context(|| format!("cannot read {}", path.display()))
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        Ok(write_atomically(&self.0, &self.0.join(name), &serde_json::to_vec(value)?)?)
    }

    pub fn order(&self) -> Result<Order> {
        self.read(FILE)
    }

    pub fn set_order(&self, order: &Order) -> Result<()> {
        self.write(FILE, order)
    }

    pub fn failures(&self, task: usize) -> Failures {
        self.read(&format!("{task}.failed")).unwrap_or_default()
    }

    pub fn set_failures(&self, task: usize, failures: &Failures) -> Result<()> {
        self.write(&format!("{task}.failed"), failures)
    }

    pub fn log(&self, task: usize) -> Option<Vec<u8>> {
        fs::read(self.0.join(format!("{task}.log"))).ok()
    }

    pub fn remove(&self) {
        fs::remove_dir_all(&self.0).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A job's folder is removed with all that it holds.
    #[test]
    fn a_folder_of_the_users_is_not_taken_for_a_job() {
        assert!(is_job_name("lssflow-0123456789abcdef"));
        for name in ["lssflow-", "lssflow-1", "lssflow-2024", "lssflow-notes-from-march"] {
            assert!(!is_job_name(name), "{name}");
        }
    }
}
