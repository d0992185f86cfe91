//! The table that a sweep ends with: `table.json`, and the same as rows of text.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use lssflow_engine::{BASE, Digest, Node, Prospect, Variant};
use lssflow_report::csv::{Field, csv};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::constraints::Shape;
use crate::summary::{Constraint, Summary};

pub const FILE: &str = "table.json";

#[derive(Serialize, Deserialize)]
pub struct Table {
    /// Those whose errors are shown and plotted. The files hold all.
    pub parameters: Vec<String>,
    pub figures_of_merit: Vec<String>,
    pub variants: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub grid: Option<String>,
    /// Its value of every setting that it changes. The base has those of all variants.
    pub settings: IndexMap<String, Value>,
    /// The message of each stage that failed.
    pub failures: IndexMap<String, String>,
    /// `base` or `own`.
    #[serde(rename = "box")]
    pub prior_box: Option<String>,
    pub box_reason: Option<String>,
    /// Each stage whose result is that of an earlier variant, and which variant.
    pub reused: IndexMap<String, String>,
    /// The stages whose results are its own.
    pub computed: Vec<String>,
    /// By the stage's name.
    pub results: IndexMap<String, Measurement>,
}

#[derive(Serialize, Deserialize)]
pub struct Measurement {
    pub means: IndexMap<String, f64>,
    pub errors: IndexMap<String, f64>,
    /// 1/√det of a pair's covariance, under the name `<x>-<y>`.
    pub figures_of_merit: IndexMap<String, f64>,
    pub limited_by_prior: Vec<String>,
}

impl Measurement {
    pub fn new(summary: &Summary, shape: &Shape, pairs: &[[String; 2]]) -> Self {
        let each = |value: fn(&Constraint) -> f64| {
            summary.parameters.iter().map(|(name, constraint)| (name.clone(), value(constraint))).collect()
        };
        let merit =
            |[x, y]: &[String; 2]| Some((format!("{x}-{y}"), shape.figure_of_merit(summary, [x, y])?));
        Self {
            means: each(|constraint| constraint.mean),
            errors: each(|constraint| constraint.std),
            figures_of_merit: pairs.iter().filter_map(merit).collect(),
            limited_by_prior: summary.limited_by_prior.clone(),
        }
    }
}

/// One row a variant, as yet without results.
pub fn rows<'a>(
    variants: &[Variant],
    stages: impl Iterator<Item = (&'a Node, &'a Prospect)>,
) -> IndexMap<String, Row> {
    let row = |variant: &Variant| {
        let decisions = || variant.decisions.values().filter(|_| variant.name != BASE);
        let reasons: Vec<&str> = decisions().map(|decision| decision.message.as_str()).collect();
        let prior_box = if decisions().all(|decision| decision.follows_base) { "base" } else { "own" };
        Row {
            name: variant.name.clone(),
            grid: variant.grid.clone(),
            settings: variant.settings.clone(),
            failures: IndexMap::new(),
            prior_box: (!variant.decisions.is_empty()).then(|| prior_box.into()),
            box_reason: (!reasons.is_empty()).then(|| reasons.join("; ")),
            reused: IndexMap::new(),
            computed: vec![],
            results: IndexMap::new(),
        }
    };
    let mut rows: IndexMap<String, Row> =
        variants.iter().map(|variant| (variant.name.clone(), row(variant))).collect();
    let mut firsts: HashMap<Digest, String> = HashMap::new();
    for (node, prospect) in stages {
        let Some(row) = node.variant.as_ref().and_then(|name| rows.get_mut(name)) else { continue };
        // A stage that never got a key was stopped by another one.
        let Some(key) = prospect.key else { continue };
        let failure =
            if prospect.is_cached() { prospect.failed_check() } else { Some(prospect.reason.as_str()) };
        row.failures.extend(failure.map(|reason| (node.name.clone(), reason.to_owned())));
        if prospect.is_cached() {
            match firsts.entry(key).or_insert_with(|| row.name.clone()) {
                first if *first == row.name => row.computed.push(node.name.clone()),
                first => drop(row.reused.insert(node.name.clone(), first.clone())),
            }
        }
    }
    rows
}

/// Three significant digits.
fn short(value: f64) -> String {
    format!("{value:.0$}", (2.0 - value.abs().log10().floor()).clamp(0.0, 12.0) as usize)
}

/// A setting's value, as it would be written.
pub fn spelt(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string().replace('"', ""), String::from)
}

impl Row {
    /// As in `nz, simulations from base`.
    pub fn reuse(&self) -> String {
        let mut by_source: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        self.reused.iter().for_each(|(stage, source)| by_source.entry(source).or_default().push(stage));
        by_source
            .iter()
            .map(|(source, stages)| format!("{} from {source}", stages.join(", ")))
            .collect::<Vec<_>>()
            .join("; ")
    }
}

impl Table {
    pub const LIMITED_NOTE: &str =
        "* The prior box limits this result, so the data alone would give larger errors.";

    /// Each variant's results by method, or one blank for a variant that has none.
    fn lines(&self) -> impl Iterator<Item = (&Row, &str, Option<&Measurement>)> {
        self.variants.iter().flat_map(|row| {
            let results = row.results.iter().map(move |(method, found)| (row, method.as_str(), Some(found)));
            results.chain(row.results.is_empty().then_some((row, "", None)))
        })
    }

    /// A heading, then a line for each variant and method.
    pub fn text(&self) -> Vec<Vec<String>> {
        let errors = self.parameters.iter().map(|name| format!("σ({name})"));
        let merits = self.figures_of_merit.iter().map(|name| format!("FoM({name})"));
        let heading = ["variant", "method"].map(String::from).into_iter().chain(errors).chain(merits);
        let mut lines = vec![heading.chain(["box", "remarks"].map(String::from)).collect()];
        for (row, method, found) in self.lines() {
            let limits =
                found.map(|found| found.limited_by_prior.join(", ")).filter(|names| !names.is_empty());
            let mark = if limits.is_some() { "*" } else { "" };
            let cell = |value: Option<&f64>| value.map_or("-".into(), |&value| short(value) + mark);
            let errors =
                self.parameters.iter().map(|name| cell(found.and_then(|found| found.errors.get(name))));
            let merits = self
                .figures_of_merit
                .iter()
                .map(|name| cell(found.and_then(|found| found.figures_of_merit.get(name))));
            let failed = row.failures.keys().map(|stage| format!("{stage} FAILED"));
            let remarks: Vec<String> =
                failed.chain(limits.map(|names| format!("box-limited in {names}"))).collect();
            let ending = [row.prior_box.clone().unwrap_or("-".into()), remarks.join("; ")];
            lines.push(
                [row.name.clone(), method.into()]
                    .into_iter()
                    .chain(errors)
                    .chain(merits)
                    .chain(ending)
                    .collect(),
            );
        }
        lines
    }

    pub fn results(&self) -> impl Iterator<Item = (&Row, &String, &Measurement)> {
        self.variants
            .iter()
            .flat_map(|row| row.results.iter().map(move |(method, found)| (row, method, found)))
    }

    /// For each stage, how many distinct results serve how many variants.
    pub fn reuse(&self) -> String {
        let mut counts: IndexMap<&String, [usize; 2]> = IndexMap::new();
        for row in &self.variants {
            row.computed.iter().for_each(|stage| counts.entry(stage).or_default()[0] += 1);
            row.reused.keys().for_each(|stage| counts.entry(stage).or_default()[1] += 1);
        }
        let shared = counts.iter().filter(|(_, [_, reused])| *reused > 0);
        let shared: Vec<String> =
            shared.map(|(stage, [own, reused])| format!("{stage} {own} for {}", own + reused)).collect();
        if shared.is_empty() {
            "No two variants share a stage.\n".into()
        } else {
            format!("Distinct results for how many variants: {}.\n", shared.join(", "))
        }
    }

    pub fn has_limited(&self) -> bool {
        self.results().any(|(.., found)| !found.limited_by_prior.is_empty())
    }

    /// A variant's value of a setting: its own, or else the base's.
    pub fn setting<'a>(&'a self, row: &'a Row, path: &str) -> Option<&'a Value> {
        row.settings.get(path).or(self.variants[0].settings.get(path))
    }

    pub fn csv(&self) -> Result<Vec<u8>> {
        let names: IndexSet<&String> = self.results().flat_map(|(.., found)| found.errors.keys()).collect();
        let settings = || self.variants[0].settings.keys();
        let heading =
            (["variant", "method", "status"].map(String::from).into_iter().chain(settings().cloned()))
                .chain(names.iter().map(|name| format!("sigma_{name}")))
                .chain(self.figures_of_merit.iter().map(|name| format!("fom_{name}")))
                .chain(["limited_by_prior", "box", "reused", "failures"].map(String::from));
        let mut lines = vec![heading.map(Field::Text).collect::<Vec<_>>()];
        for (row, method, found) in self.lines() {
            let status = if row.failures.is_empty() { "ok" } else { "failed" };
            let mut line: Vec<Field> =
                [&row.name, method, status].map(|text| Field::Text(text.into())).into();
            line.extend(settings().map(
                |path| match self.setting(row, path).filter(|value| !value.is_null()) {
                    Some(value) if !value.is_number() => Field::Text(spelt(value)),
                    number => Field::Number(number.and_then(Value::as_f64)),
                },
            ));
            line.extend(
                names
                    .iter()
                    .map(|&name| Field::Number(found.and_then(|found| found.errors.get(name).copied()))),
            );
            line.extend(self.figures_of_merit.iter().map(|name| {
                Field::Number(found.and_then(|found| found.figures_of_merit.get(name).copied()))
            }));
            let failures: Vec<String> =
                row.failures.iter().map(|(stage, reason)| format!("{stage}: {reason}")).collect();
            let limits = found.map(|found| found.limited_by_prior.join(" ")).unwrap_or_default();
            line.extend(
                [limits, row.prior_box.clone().unwrap_or_default(), row.reuse(), failures.join("; ")]
                    .map(Field::Text),
            );
            lines.push(line);
        }
        Ok(csv(&lines)?)
    }
}
