//! Compares a fresh run with a lock, stage by stage.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::Serialize;
use serde_json::Value;

use crate::lock::LockedStage;
use crate::{Lock, Report, Status};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The same bytes.
    Identical,
    WithinTolerance,
    /// A number moved too far, or the stage failed, is new, or is gone.
    Drifted,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(["identical", "within tolerance", "drifted"][*self as usize])
    }
}

/// Tolerances, in σ, in place of those in the lock.
#[derive(Default)]
pub struct Tolerances {
    pub all: Option<f64>,
    /// By a stage's label or name. These come first.
    pub stages: HashMap<String, f64>,
}

impl Tolerances {
    pub fn apply(&self, lock: &mut Lock) {
        for (label, stage) in &mut lock.stages {
            let own = [label, label.rsplit('/').next().unwrap_or(label)]
                .into_iter()
                .find_map(|name| self.stages.get(name));
            if let Some(&tolerance) = own.or(self.all.as_ref()) {
                stage.numbers.values_mut().for_each(|number| number.tolerance = tolerance);
            }
        }
    }
}

#[derive(Serialize)]
pub struct StageDrift {
    /// Its label.
    pub stage: String,
    pub verdict: Verdict,
    pub detail: String,
    /// The number that used most of its tolerance.
    pub worst: Option<Shift>,
}

#[derive(Serialize)]
pub struct Shift {
    pub number: String,
    pub locked: f64,
    pub found: f64,
    /// In σ, as is the tolerance.
    pub shift: f64,
    pub tolerance: f64,
}

#[derive(Serialize)]
pub struct Drift {
    /// In the order in which they run.
    pub stages: Vec<StageDrift>,
    /// Versions, input files and settings that are not the lock's, as in `survey.f_sky 0.35 → 0.2`.
    pub changes: Vec<String>,
}

fn changes<T: PartialEq>(
    prefix: &str,
    old: &BTreeMap<String, T>,
    new: &BTreeMap<String, T>,
    show: impl Fn(&T) -> String,
) -> Vec<String> {
    let names: BTreeSet<&String> =
        old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).collect();
    let shown = |value: Option<&T>| value.map_or("none".into(), &show);
    names
        .into_iter()
        .map(|name| format!("{prefix}{name} {} → {}", shown(old.get(name)), shown(new.get(name))))
        .collect()
}

impl StageDrift {
    fn drifted(stage: &str, detail: String) -> Self {
        Self { stage: stage.into(), verdict: Verdict::Drifted, detail, worst: None }
    }

    /// The numbers are compared even if the digests agree, so that an edited lock cannot pass.
    fn between(stage: &str, locked: &LockedStage, found: &LockedStage) -> Self {
        if locked.kind != found.kind {
            return Self::drifted(stage, format!("its kind was {}, and is now {}", locked.kind, found.kind));
        }
        let mut shifts = Vec::new();
        for (name, old) in &locked.numbers {
            let Some(new) = found.numbers.get(name) else {
                return Self::drifted(stage, format!("it no longer gives {name}"));
            };
            let (shift, tolerance) = ((new.value - old.value).abs() / old.sigma, old.tolerance);
            shifts.push(Shift {
                number: name.clone(),
                locked: old.value,
                found: new.value,
                shift,
                tolerance,
            });
        }
        let beyond = shifts.iter().filter(|shift| shift.shift > shift.tolerance).count();
        let used = |shift: &Shift| shift.shift / shift.tolerance.max(1e-30);
        let worst =
            shifts.into_iter().filter(|shift| shift.shift > 0.0).max_by(|a, b| used(a).total_cmp(&used(b)));
        let moved = worst.as_ref().map(|Shift { number, locked, found, shift, tolerance }| {
            let shift = if *shift < 0.001 { format!("{shift:.1e}") } else { format!("{shift:.3}") };
            let [locked, found] = [locked, found]
                .map(|value| if value.abs() < 1e-4 { format!("{value:e}") } else { value.to_string() });
            format!("{number} {locked} → {found} is {shift}σ, and the tolerance is {tolerance}σ")
        });
        let (verdict, detail) = match (moved, beyond) {
            (None, _) if locked.digest == found.digest => (Verdict::Identical, String::new()),
            (None, _) => (Verdict::WithinTolerance, "its files differ, but no headline number does".into()),
            (Some(moved), 0) => (Verdict::WithinTolerance, moved),
            (Some(moved), 1) => (Verdict::Drifted, moved),
            (Some(moved), _) => (Verdict::Drifted, format!("{moved}; {beyond} numbers are beyond theirs")),
        };
        Self { stage: stage.into(), verdict, detail, worst }
    }
}

impl Drift {
    /// `reports` are those of the stages that were asked for. If `is_partial`, the lock's others are not missed.
    pub fn new(locked: &Lock, found: &Lock, reports: &[&Report], is_partial: bool) -> Self {
        let compared = reports.iter().map(|report| {
            let label = report.label();

            match (report.status, locked.stages.get(&label), found.stages.get(&label)) {
                (Status::Failed, ..) => StageDrift::drifted(&label, format!("it failed: {}", report.reason)),
                (_, None, _) => StageDrift::drifted(&label, "the lock does not have it".into()),
                (_, _, None) => StageDrift::drifted(&label, format!("it did not run: {}", report.reason)),
                (_, Some(old), Some(new)) => StageDrift::between(&label, old, new),
            }
        });
        let mut stages: Vec<StageDrift> = compared.collect();
        let seen: HashSet<String> = reports.iter().map(|report| report.label()).collect();
        let gone = locked.stages.keys().filter(|label| !is_partial && !seen.contains(*label));
        stages.extend(gone.map(|label| StageDrift::drifted(label, "the pipeline no longer has it".into())));

        let versions = |lock: &Lock, other: &Lock| -> BTreeMap<String, String> {
            lock.versions.clone().into_iter().filter(|(name, _)| other.versions.contains_key(name)).collect()
        };
        let mut all = changes("", &versions(locked, found), &versions(found, locked), String::clone);
        all.extend(changes("file ", &locked.inputs, &found.inputs, |digest| format!("{digest:.8}…")));
        all.extend(setting_changes(locked, found));
        Self { stages, changes: all }
    }

    pub fn first_drifted(&self) -> Option<&StageDrift> {
        self.stages.iter().find(|stage| stage.verdict == Verdict::Drifted)
    }
}

/// Each change once, under the first stage that has it. Which settings a lock files as shared
/// depends on the stages in it, so a stage's own are looked up there too.
fn setting_changes(locked: &Lock, found: &Lock) -> Vec<String> {
    let show = |value: &Value| value.to_string().replace('"', "");
    let mut listed = indexmap::IndexMap::new();
    let in_both = |lock: &Lock, other: &Lock| -> BTreeMap<String, Value> {
        lock.settings.clone().into_iter().filter(|(name, _)| other.settings.contains_key(name)).collect()
    };
    listed.extend(
        changes("", &in_both(locked, found), &in_both(found, locked), show)
            .into_iter()
            .map(|change| (change, String::new())),
    );
    for (label, (old, new)) in
        found.stages.iter().filter_map(|(label, new)| Some((label, (locked.stages.get(label)?, new))))
    {
        let whole = |own: &LockedStage, lock: &Lock| -> BTreeMap<String, Value> {
            let names = old.settings.keys().chain(new.settings.keys());
            names
                .filter_map(|name| {
                    Some((name.clone(), own.settings.get(name).or(lock.settings.get(name))?.clone()))
                })
                .collect()
        };
        for change in changes("", &whole(old, locked), &whole(new, found), show) {
            listed.entry(change).or_insert_with(|| format!("{label}: "));
        }
    }
    listed.into_iter().map(|(change, stage)| stage + &change).collect()
}
