//! The tables that end a run and a sweep.

use super::output::columns;
use crate::engine::{Report, Status};
use crate::stages::comparison_table::Table;
use crate::stages::summary::{Constraint, Summary};
use crate::stages::summary_text::decimals;

const MOST_LINES: usize = 100;

pub fn comparison(table: &Table) -> String {
    let lines = table.text();
    let mut text = format!("\n{}", columns(&lines[..lines.len().min(MOST_LINES + 1)]));
    if lines.len() > MOST_LINES + 1 {
        text += &format!("… and {} more lines in comparison/table.csv\n", lines.len() - MOST_LINES - 1);
    }
    if table.has_limited() {
        text += &format!("{}\n", Table::LIMITED_NOTE);
    }
    text + "\n" + &table.reuse()
}

/// One column for each stage with a summary among `files`.
pub fn constraints(reports: &[Report], files: &[Option<Vec<u8>>]) -> String {
    let finished =
        reports.iter().zip(files).filter(|(report, _)| matches!(report.status, Status::Ran | Status::Cached));
    let summaries: Vec<(&String, Summary)> = finished
        .filter_map(|(report, file)| Some((&report.name, serde_json::from_slice(file.as_ref()?).ok()?)))
        .collect();
    if summaries.is_empty() {
        return String::new();
    }
    let mut names: Vec<&String> = Vec::new();
    for (name, _) in summaries.iter().flat_map(|(_, summary)| &summary.parameters) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    let mut rows = vec![row("parameter", "truth", summaries.iter().map(|(stage, _)| stage.to_string()))];
    rows.extend(names.into_iter().map(|name| parameter_row(name, &summaries)));
    if summaries.iter().any(|(_, summary)| summary.figure_of_merit.is_some()) {
        let merits = summaries.iter().map(|(_, summary)| {
            summary.figure_of_merit.map_or("-".into(), |merit| format!("{merit:.1}{}", summary.mark()))
        });
        rows.push(row("FoM(w0, wa)", "", merits));
    }
    let mut text = format!("\n{}", columns(&rows));
    for (stage, summary) in summaries.iter().filter(|(_, summary)| !summary.limited_by_prior.is_empty()) {
        let names = summary.limited_by_prior.join(", ");
        text += &format!("* The prior box limits {stage}: it presses against the bounds of {names}.\n");
    }
    text
}

fn row(name: &str, truth: &str, cells: impl Iterator<Item = String>) -> Vec<String> {
    [name.into(), truth.into()].into_iter().chain(cells).collect()
}

fn parameter_row(name: &str, summaries: &[(&String, Summary)]) -> Vec<String> {
    let constraints: Vec<Option<Constraint>> =
        summaries.iter().map(|(_, summary)| summary.get(name)).collect();
    let digits = decimals(constraints.iter().flatten().copied());
    let truth = constraints.iter().flatten().rev().find_map(|constraint| constraint.truth);
    let cells = constraints.iter().zip(summaries).map(|(constraint, (_, summary))| {
        constraint.map_or("-".into(), |constraint| constraint.to_text(digits) + summary.mark())
    });
    row(name, &truth.map_or("-".into(), |truth| format!("{truth:.digits$}")), cells)
}
