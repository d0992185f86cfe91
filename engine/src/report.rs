//! How each stage of a run went.

use lssflow_cache::Digest;
use serde::Serialize;

use crate::Node;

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
    pub variant: Option<String>,
    pub status: Status,
    pub reason: String,
    pub key: Option<Digest>,
    pub seconds: f64,
    pub parts_computed: u64,
    pub parts_cached: u64,
    pub notes: Vec<String>,
}

impl Report {
    pub fn new(node: &Node, status: Status, reason: impl Into<String>) -> Self {
        let (name, variant, reason) = (node.name.clone(), node.variant.clone(), reason.into());
        Self {
            name,
            variant,
            status,
            reason,
            key: None,
            seconds: 0.0,
            parts_computed: 0,
            parts_cached: 0,
            notes: vec![],
        }
    }

    /// As [`Node::label`].
    pub fn label(&self) -> String {
        crate::names::label(self.variant.as_deref(), &self.name)
    }
}

/// Hears how a run is going, from any thread. Stages go by their [`Node::label`].
pub trait Observer: Sync {
    fn started(&self, _stage: &str, _reason: &str) {}
    fn progress(&self, _stage: &str, _activity: &str, _done: u64, _total: u64) {}
    fn finished(&self, _report: &Report) {}
}

impl Observer for () {}
