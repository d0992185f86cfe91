//! Which stages are cached, and why the others must run.

use std::sync::Arc;

use anyhow::Result;
use lssflow_cache::{Digest, Store};
use serde::{Deserialize, Serialize};

use crate::context::Outcome;
use crate::fingerprint::{Change, Fingerprint, digest_of};
use crate::{Need, Node, Pipeline, Scope};

/// What the cache holds for a stage.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub fingerprint: Fingerprint,
    pub outcome: Outcome,
    /// The wall time that it took, or would have without cached parts. No key depends on it.
    pub seconds: f64,
}

/// What is known of a stage before it runs.
#[derive(Clone, Debug)]
pub struct Prospect {
    /// `None` while an input has yet to be made.
    pub key: Option<Digest>,
    /// Why it must run, if it must.
    pub reason: String,
    /// The changes behind `reason`, here or upstream.
    causes: Vec<String>,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) record: Option<Arc<Record>>,
}

/// One prospect for each of [`Pipeline::nodes`].
pub struct Plan(pub Vec<Prospect>);

impl Plan {
    /// Reads records only, never bulk data.
    pub fn new(pipeline: &Pipeline, store: &Store) -> Result<Self> {
        let mut prospects: Vec<Prospect> = Vec::new();
        for node in &pipeline.nodes {
            let producers: Vec<&Prospect> =
                node.inputs.iter().map(|&(_, producer)| &prospects[producer]).collect();
            prospects.push(Prospect::assess(pipeline, node, &producers, store)?);
        }
        Ok(Self(prospects))
    }
}

/// Under this name the store remembers which result a stage last had.
pub(crate) fn bookmark(pipeline: &Pipeline, node: &Node) -> String {
    format!("{}/{}", pipeline.name, node.name)
}

fn input_name(pipeline: &Pipeline, &(need, producer): &(Need, usize)) -> String {
    match need.scope {
        Scope::Listed | Scope::Upstream => need.artefact.to_owned(),
        Scope::EachListed | Scope::Lineage => {
            format!("{} of {}", need.artefact, pipeline.nodes[producer].name)
        }
    }
}

impl Prospect {
    pub fn is_cached(&self) -> bool {
        self.record.is_some()
    }

    pub(crate) fn offers(&self, need: Need) -> bool {
        self.record.as_ref().is_some_and(|record| {
            need.scope == Scope::Lineage || record.outcome.artefacts.contains_key(need.artefact)
        })
    }

    /// The verdict of a cached stage whose check failed.
    pub fn failed_check(&self) -> Option<&str> {
        self.record.as_ref()?.outcome.failed_check.as_deref()
    }

    /// `producers` has one entry for each of the node's inputs.
    pub(crate) fn assess(
        pipeline: &Pipeline,
        node: &Node,
        producers: &[&Self],
        store: &Store,
    ) -> Result<Self> {
        let mut fingerprint = node.job.fingerprint.clone();
        for (input, producer) in node.inputs.iter().zip(producers) {
            let digest = producer.record.as_ref().and_then(|record| match input.0.scope {
                Scope::Lineage => producer.key,
                _ => record.outcome.artefacts.get(input.0.artefact).map(digest_of),
            });
            fingerprint.add_input(&input_name(pipeline, input), digest);
        }
        let key = node
            .inputs
            .iter()
            .zip(producers)
            .all(|(input, producer)| producer.offers(input.0))
            .then(|| fingerprint.key());
        let record = key.map(|key| store.lookup(key)).transpose()?.flatten().map(Arc::new);
        let mut prospect = Self { key, reason: "up to date".into(), causes: vec![], fingerprint, record };
        if !prospect.is_cached() {
            prospect.explain(pipeline, node, producers, store.bookmarked(&bookmark(pipeline, node))?);
        }
        Ok(prospect)
    }

    fn explain(&mut self, pipeline: &Pipeline, node: &Node, producers: &[&Self], last: Option<Record>) {
        const MOST_CAUSES: usize = 4;
        let Some(last) = last else {
            self.reason = "not run before".into();
            return;
        };
        let mut through: Vec<&str> = Vec::new();
        let mut inherited = Vec::new();
        for change in self.fingerprint.changes_since(&last.fingerprint) {
            match change {
                Change::Own(cause) => self.causes.push(cause),
                Change::Input(artefact) => {
                    let input = node
                        .inputs
                        .iter()
                        .zip(producers)
                        .find(|(input, _)| input_name(pipeline, input) == artefact);
                    let Some((&(_, index), producer)) = input else {
                        self.causes.push(format!("it no longer reads the {artefact}"));
                        continue;
                    };
                    let name = &pipeline.nodes[index].name;
                    through.push(name);
                    inherited.extend(producer.causes.iter().cloned());
                    if producer.causes.is_empty() {
                        inherited.push(format!(
                            "`{name}` {}",
                            if producer.is_cached() { "changed" } else { "must run" }
                        ));
                    }
                }
            }
        }
        let has_own = !self.causes.is_empty();
        for cause in inherited {
            if !self.causes.contains(&cause) {
                self.causes.push(cause);
            }
        }
        if self.causes.is_empty() {
            self.reason = "its cached results are missing or damaged".into();
            return;
        }
        self.reason = self.causes[..self.causes.len().min(MOST_CAUSES)].join("; ");
        if self.causes.len() > MOST_CAUSES {
            self.reason += &format!("; and {} more", self.causes.len() - MOST_CAUSES);
        }
        if !has_own {
            through.sort_unstable();
            through.dedup();
            let condition = if self.key.is_some() { "through" } else { "if that changes" };
            self.reason += &format!(
                " ({condition} {})",
                if through.len() > MOST_CAUSES { "its inputs".into() } else { through.join(", ") }
            );
        }
    }
}
