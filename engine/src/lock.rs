//! Lock files: what a run's results were, for a later run to be compared with.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context as _, Result};
use indexmap::IndexMap;
use lssflow_cache::write_atomically;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::diagnostic::Source;
use crate::disk::{read_text, relative_path};
use crate::document::MAX_FILE_BYTES;
use crate::yaml::{Entry, normalised, to_yaml};
use crate::{BadInput, Digest, Headline, Plan, Study, Sweepable};

const MAX_LOCK_BYTES: u64 = 8 * MAX_FILE_BYTES;
const FORMAT: &str = "lssflow lock 1";
const HEADING: &str =
    "# Written by `lssflow lock`, and checked by `lssflow reproduce`. Tolerances are in units of sigma.\n";

#[derive(Serialize, Deserialize)]
pub struct Lock {
    format: String,
    pub pipeline: String,
    /// The release, the platform, and the start of the digest of each source behind the numbers.
    pub versions: IndexMap<String, String>,
    /// The stages asked for, if not all.
    pub targets: Vec<String>,
    /// The digest of each input file, by its path from the pipeline file.
    pub inputs: BTreeMap<String, Digest>,
    /// The dotted settings on which several stages agree.
    pub settings: BTreeMap<String, Value>,
    /// By [`crate::Node::label`], in the order in which they run.
    pub stages: IndexMap<String, LockedStage>,
}

#[derive(Serialize, Deserialize)]
pub struct LockedStage {
    pub kind: String,
    /// Of its results.
    pub digest: Digest,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, Value>,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub numbers: IndexMap<String, Headline>,
}

/// Digits beyond these would only make noise in a diff.
fn rounded(Headline { value, sigma, tolerance }: Headline) -> Headline {
    let round = |number: f64, digits: f64| {
        format!("{number:.*e}", digits.clamp(0.0, 16.0) as usize).parse().unwrap_or(number)
    };
    Headline {
        value: round(value, 6.0 + (value / sigma).abs().log10().floor().max(0.0)),
        sigma: round(sigma, 2.0),
        tolerance: round(tolerance, 1.0),
    }
}

impl Lock {
    /// Of the selected stages that have results.
    pub fn new<S: Sweepable>(study: &Study<S>, plan: &Plan) -> Self {
        let (mut code, mut stages) = (BTreeMap::new(), IndexMap::new());
        for (node, prospect) in study.only_selected(study.pipeline.nodes.iter().zip(&plan.0)) {
            let Some(outcome) = prospect.outcome() else { continue };
            let mut settings = BTreeMap::new();
            for (name, value) in node.settings() {
                if let Some(source) = name.strip_prefix("code:") {
                    code.insert(source.to_owned(), format!("{value:.16}"));
                } else {
                    settings.insert(name, normalised(serde_json::from_str(&value).unwrap_or_default()));
                }
            }
            let numbers =
                outcome.headlines.iter().map(|(name, &headline)| (name.clone(), rounded(headline))).collect();
            stages.insert(
                node.label(),
                LockedStage { kind: node.kind.into(), digest: outcome.digest(), settings, numbers },
            );
        }
        let platform = format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS);
        let release = [("lssflow".into(), env!("CARGO_PKG_VERSION").into()), ("platform".into(), platform)];
        let folder = study.request.file.parent().unwrap_or(Path::new("")).join(".");
        Self {
            format: FORMAT.into(),
            pipeline: study.pipeline.name.clone(),
            versions: release.into_iter().chain(code).collect(),
            targets: study.request.targets.clone(),
            inputs: study
                .pipeline
                .files
                .iter()
                .map(|file| (relative_path(&file.path, &folder), file.digest))
                .collect(),
            settings: take_shared(&mut stages),
            stages,
        }
    }

    /// Refuses a path that holds anything but a lock of this format, whole or in a merge conflict.
    pub fn check_replaceable(path: &Path) -> Result<(), BadInput> {
        let is_ours = |text: String| {
            text.trim().is_empty() || text.lines().any(|line| line.trim_end() == format!("format: {FORMAT}"))
        };
        if path.exists() && !read_text(path, MAX_LOCK_BYTES).is_ok_and(is_ours) {
            return Err(BadInput(format!(
                "{} exists, and is not a lock that this lssflow wrote; choose another --lock",
                path.display()
            )));
        }
        Ok(())
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let text = HEADING.to_owned() + &to_yaml(&serde_json::to_value(self)?);
        Ok(write_atomically(path.parent().context("the lock needs a file's name")?, path, text.as_bytes())?)
    }

    pub fn read(path: &Path) -> Result<Self, BadInput> {
        let name = path.display().to_string();
        let text = read_text(path, MAX_LOCK_BYTES)
            .map_err(|error| BadInput(format!("cannot read {name}: {error}; `lssflow lock` writes it")))?;
        let value =
            Entry::parse(&Source { name: name.clone(), text, folder: Default::default() }, 0, 0)?.value();
        match value["format"].as_str() {
            Some(FORMAT) => {}
            Some(found) if found.starts_with("lssflow lock") => {
                return Err(BadInput(format!(
                    "{name} has format `{found}`, and this lssflow reads `{FORMAT}`; upgrade it"
                )));
            }
            _ => return Err(BadInput(format!("{name} is not a lock file; `lssflow lock` writes one"))),
        }
        let lock: Self =
            serde_json::from_value(value).map_err(|error| BadInput(format!("{name} is damaged: {error}")))?;
        let mut numbers = lock
            .stages
            .iter()
            .flat_map(|(stage, locked)| locked.numbers.iter().map(move |number| (stage, number)));
        match numbers.find(|(_, (_, number))| number.sigma <= 0.0 || number.tolerance < 0.0) {
            Some((stage, (number, _))) => Err(BadInput(format!(
                "{name}: {number} of {stage} needs a positive sigma, and a tolerance of zero or more"
            ))),
            None if lock.stages.is_empty() => Err(BadInput(format!("{name} locks no stage"))),
            None => Ok(lock),
        }
    }
}

/// Moves out the dotted settings that several stages have, all with one value.
fn take_shared(stages: &mut IndexMap<String, LockedStage>) -> BTreeMap<String, Value> {
    let mut values: HashMap<&String, Vec<&Value>> = HashMap::new();
    for (name, value) in
        stages.values().flat_map(|stage| &stage.settings).filter(|(name, _)| name.contains('.'))
    {
        values.entry(name).or_default().push(value);
    }
    values.retain(|_, values| values.len() > 1 && values.iter().all(|value| *value == values[0]));
    let shared: BTreeMap<String, Value> =
        values.into_iter().map(|(name, values)| (name.clone(), values[0].clone())).collect();
    stages.values_mut().for_each(|stage| stage.settings.retain(|name, _| !shared.contains_key(name)));
    shared
}
