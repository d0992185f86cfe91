//! The table of constraints that ends a run: one column for each stage with a summary.

use std::path::Path;

use lssflow::engine::{Report, Status};
use lssflow::stages::summary::{self, Constraint, Summary};

use super::columns;

pub fn table(reports: &[Report], out: &Path) -> String {
    let finished = reports.iter().filter(|report| matches!(report.status, Status::Ran | Status::Cached));
    let read = |name: &str| {
        serde_json::from_slice::<Summary>(&std::fs::read(out.join(name).join(summary::FILE)).ok()?).ok()
    };
    let summaries: Vec<(&String, Summary)> =
        finished.filter_map(|report| Some((&report.name, read(&report.name)?))).collect();
    if summaries.is_empty() {
        return String::new();
    }
    let mut names: Vec<&String> = Vec::new();
    for (name, _) in summaries.iter().flat_map(|(_, summary)| &summary.parameters) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    let heading = ["parameter", "truth"]
        .map(String::from)
        .into_iter()
        .chain(summaries.iter().map(|(stage, _)| stage.to_string()));
    let rows = names.into_iter().map(|name| {
        let constraints: Vec<Option<Constraint>> =
            summaries.iter().map(|(_, summary)| summary.get(name)).collect();
        let digits = summary::decimals(constraints.iter().flatten().copied());
        let truth = constraints.iter().flatten().rev().find_map(|constraint| constraint.truth);
        let cells = constraints
            .iter()
            .map(|constraint| constraint.map_or("-".into(), |constraint| constraint.to_text(digits)));
        [name.clone(), truth.map_or("-".into(), |truth| format!("{truth:.digits$}"))]
            .into_iter()
            .chain(cells)
            .collect()
    });
    format!("\n{}", columns(&[heading.collect()].into_iter().chain(rows).collect::<Vec<_>>()))
}
