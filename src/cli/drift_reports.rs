//! The outcome of `reproduce` for the terminal, as Markdown, and as JUnit XML.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::output::columns;
use crate::engine::Report;
use crate::engine::drift::{Drift, Verdict};

const MOST_CHANGES: usize = 30;

fn tally(drift: &Drift) -> String {
    let count = |verdict: Verdict| drift.stages.iter().filter(|stage| stage.verdict == verdict).count();
    let counts = [Verdict::Identical, Verdict::WithinTolerance, Verdict::Drifted]
        .map(|verdict| format!("{} {verdict}", count(verdict)));
    match drift.first_drifted() {
        None => format!("Reproduced: {}.", counts.join(", ")),
        Some(first) => {
            format!("Not reproduced: {}. The first stage that moved is {}.", counts.join(", "), first.stage)
        }
    }
}

fn changes(drift: &Drift) -> impl Iterator<Item = String> {
    let more = drift.changes.len().checked_sub(MOST_CHANGES).filter(|&more| more > 0);
    drift.changes.iter().take(MOST_CHANGES).cloned().chain(more.map(|more| format!("and {more} more")))
}

pub fn text(drift: &Drift) -> String {
    let rows = drift
        .stages
        .iter()
        .map(|stage| vec![stage.stage.clone(), stage.verdict.to_string(), stage.detail.clone()]);
    let changes: String = changes(drift).map(|change| format!("  {change}\n")).collect();
    let heading = if changes.is_empty() { "" } else { "\nChanged since the lock:\n" };
    format!("\n{}{heading}{changes}\n{}\n", columns(&rows.collect::<Vec<_>>()), tally(drift))
}

/// Text that Markdown shows as it is. CommonMark lets a backslash escape any ASCII punctuation.
fn literal(text: &str) -> String {
    let escaped = |character: char| match character {
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' | '#' | '!' | '@' => {
            format!("\\{character}")
        }
        _ if character.is_control() => " ".into(),
        _ => character.into(),
    };
    text.chars().map(escaped).collect()
}

pub fn markdown(name: &str, drift: &Drift) -> String {
    let rows = drift.stages.iter().map(|stage| {
        let emphasis = if stage.verdict == Verdict::Drifted { "**" } else { "" };
        format!(
            "| {} | {emphasis}{}{emphasis} | {} |\n",
            literal(&stage.stage),
            stage.verdict,
            literal(&stage.detail)
        )
    });
    let changes: String = changes(drift).map(|change| format!("- {}\n", literal(&change))).collect();
    let heading = if changes.is_empty() { "" } else { "\nChanged since the lock:\n\n" };
    let table = format!("| Stage | Verdict | Detail |\n|---|---|---|\n{}", rows.collect::<String>());
    format!(
        "## lssflow reproduce: {}\n\n{}\n\n{table}{heading}{changes}",
        literal(name),
        literal(&tally(drift))
    )
}

pub fn junit(name: &str, drift: &Drift, reports: &[&Report]) -> Result<String> {
    let seconds: HashMap<String, f64> =
        reports.iter().map(|report| (report.label(), report.seconds)).collect();
    let mut suite = TestSuite::new(name);
    for stage in &drift.stages {
        let mut status = TestCaseStatus::success();
        if stage.verdict == Verdict::Drifted {
            status = TestCaseStatus::non_success(NonSuccessKind::Failure);
            status.set_type("drifted").set_message(stage.detail.as_str());
        }
        let mut case = TestCase::new(stage.stage.as_str(), status);
        case.set_classname(name).set_system_out(format!("{} {}", stage.verdict, stage.detail).trim_end());
        case.set_time(Duration::from_secs_f64(seconds.get(&stage.stage).copied().unwrap_or(0.0)));
        suite.add_test_case(case);
    }
    Ok(quick_junit::Report::new("lssflow reproduce").add_test_suite(suite).to_string()?)
}
