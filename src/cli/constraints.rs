//! The table of constraints that ends a run: one column for each stage with a summary.

use std::path::Path;

use lssflow::engine::{Report, Status};
use lssflow::stages::summary::{self, Constraint, Summary};

use super::columns;

/// Enough decimals for three digits of the error.
fn decimals(std: f64) -> usize {
    (2.0 - std.log10().floor()).clamp(0.0, 12.0) as usize
}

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
        let of = |(_, summary): &(_, Summary)| {
            summary.parameters.iter().find(|(other, _)| other == name).map(|entry| entry.1)
        };
        let constraints: Vec<Option<Constraint>> = summaries.iter().map(of).collect();
        let digits =
            constraints.iter().flatten().map(|constraint| decimals(constraint.std)).max().unwrap_or(0);
        let truth = constraints.iter().flatten().rev().find_map(|constraint| constraint.truth);
        let cells = constraints.iter().map(|constraint| match constraint {
            Some(Constraint { mean, std, .. }) => format!("{mean:.digits$} ± {std:.digits$}"),
            None => "-".into(),
        });
        [name.clone(), truth.map_or("-".into(), |truth| format!("{truth:.digits$}"))]
            .into_iter()
            .chain(cells)
            .collect()
    });
    format!("\n{}", columns(&[heading.collect()].into_iter().chain(rows).collect::<Vec<_>>()))
}
