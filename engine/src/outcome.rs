//! What a stage produced, as its record holds it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::OnceLock;

use indexmap::IndexMap;
use lssflow_cache::{Digest, Object};
use serde::{Deserialize, Serialize};

use crate::artefact::FileSet;
use crate::{Artefact, Stored, digest_of};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub(crate) artefacts: BTreeMap<String, FileSet>,
    pub(crate) exports: FileSet,
    /// The exports that show timings.
    #[serde(default)]
    pub(crate) timed: BTreeSet<String>,
    #[serde(default)]
    pub headlines: IndexMap<String, Headline>,
    pub notes: Vec<String>,
    pub failed_check: Option<String>,
    /// Of each artefact. Many stages may read one.
    #[serde(skip)]
    digests: OnceLock<Vec<Digest>>,
}

/// A number that sums up part of a result.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Headline {
    pub value: f64,
    /// The change that would matter to a measurement.
    pub sigma: f64,
    /// How far, in σ, another CPU or release may move it.
    pub tolerance: f64,
}

impl Outcome {
    pub fn artefact<T: Artefact>(&self) -> Option<Stored<T>> {
        self.artefacts.get(T::NAME).cloned().map(Stored::new)
    }

    pub(crate) fn artefact_digest(&self, name: &str) -> Option<Digest> {
        let position = self.artefacts.keys().position(|other| other == name)?;
        Some(self.digests.get_or_init(|| self.artefacts.values().map(digest_of).collect())[position])
    }

    /// The exports at or below the `wanted` paths, or else all without timings, as `<stage>/<name>`.
    pub(crate) fn exports_of(&self, stage: &str, wanted: Option<&[String]>) -> Vec<(String, Object)> {
        let is_wanted = |name: &String, path: &str| match wanted {
            Some(wanted) => wanted.iter().any(|wanted| Path::new(path).starts_with(wanted)),
            None => !self.timed.contains(name),
        };
        let paths = self.exports.iter().map(|(name, object)| (name, format!("{stage}/{name}"), *object));
        paths
            .filter(|(name, path, _)| is_wanted(name, path))
            .map(|(_, path, object)| (path, object))
            .collect()
    }

    pub(crate) fn objects(&self) -> Vec<Object> {
        let objects = self.artefacts.values().chain([&self.exports]).flat_map(FileSet::values);
        objects.copied().collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Of every file but those with timings.
    pub fn digest(&self) -> Digest {
        let exports: Vec<_> = self.exports.iter().filter(|(name, _)| !self.timed.contains(*name)).collect();
        digest_of(&(&self.artefacts, exports))
    }
}
