//! Several Metropolis–Hastings runs side by side: Table 1 and Fig. 2 of Hortúa et al. (arXiv:2011.14276).

use std::collections::BTreeMap;

use lssflow_engine::Ancestor;
use lssflow_inference::sampling::mh::Check;
use lssflow_report::page::{Block, Cell};

use super::corners::{self, Finding};
use super::gallery::{Gallery, table};
use super::report_charts::convergence;
use super::summary_text::decimals;
use crate::constraints::History;

struct Run<'a> {
    finding: Finding<'a>,
    checks: &'a [Check],
    last: Check,
    r_minus_1_goal: f64,
    seconds: f64,
}

impl<'a> Run<'a> {
    /// `None` for any other method.
    fn of(finding: Finding<'a>, lineage: &[Ancestor]) -> Option<Self> {
        let History::Chains { checks, r_minus_1_goal } = &finding.method.history else { return None };
        let seconds =
            lineage.iter().find(|stage| stage.name == finding.stage).map_or(0.0, |stage| stage.seconds);
        Some(Self { finding, checks, last: *checks.last()?, r_minus_1_goal: *r_minus_1_goal, seconds })
    }
}

/// A row's name, and its cell for one run.
type Statistic = (&'static str, fn(&Run) -> String);

const STATISTICS: [Statistic; 5] = [
    ("Wall time", |run| format!("{:.1} s", run.seconds)),
    ("Steps", |run| run.last.steps.to_string()),
    ("Acceptance rate", |run| format!("{:.2}", run.last.acceptance)),
    ("R − 1", |run| format!("{:.4}", run.last.r_minus_1)),
    ("R − 1 of the 95% limits", |run| format!("{:.4}", run.last.r_minus_1_limits)),
];

fn runs_table(runs: &[Run], labels: &BTreeMap<String, String>) -> Block {
    let findings = Vec::from_iter(runs.iter().map(|run| run.finding));
    let intervals = corners::names(&findings).into_iter().map(|name| {
        let found = || findings.iter().map(|finding| finding.summary.get(name));
        let digits = decimals(found().flatten());
        let cells = found().map(|found| {
            found.map_or(String::new(), |found| {
                let [below, above] = found.interval_95.map(|end| (end - found.mean).abs());
                format!("{:.digits$} +{above:.digits$} −{below:.digits$}", found.mean)
            })
        });
        [Cell::latex(&labels[name])].into_iter().chain(cells.map(Cell::text)).collect()
    });
    let statistics = STATISTICS
        .into_iter()
        .map(|(name, cell)| [name.into()].into_iter().chain(runs.iter().map(cell)).map(Cell::text).collect());
    table([""].into_iter().chain(findings.iter().map(|finding| finding.stage)), intervals.chain(statistics))
}

/// Nothing, unless there are two runs or more.
pub fn blocks(
    findings: &[Finding],
    labels: &BTreeMap<String, String>,
    lineage: &[Ancestor],
    gallery: &mut Gallery,
) -> Vec<Block> {
    let runs = Vec::from_iter(findings.iter().filter_map(|&finding| Run::of(finding, lineage)));
    if runs.len() < 2 {
        return vec![];
    }
    let lines = Vec::from_iter(runs.iter().map(|run| (run.finding.stage, run.checks.to_vec())));
    let text = "Means with 95% intervals, and how each run ended. Steps are of all chains, with the warm-up.";
    let caption = "The Gelman–Rubin statistic and the acceptance rate of each run. Both start afresh where the warm-up is thrown away.";
    vec![
        Block::Text { text: text.into() },
        runs_table(&runs, labels),
        gallery.add("chains", convergence(&lines, runs[0].r_minus_1_goal), caption),
    ]
}
