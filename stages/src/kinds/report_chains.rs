//! Several Metropolis–Hastings runs side by side: Table 1 and Fig. 2 of Hortúa et al. (arXiv:2011.14276).

use std::collections::BTreeMap;

use lssflow_engine::Ancestor;
use lssflow_inference::sampling::mh::Check;
use lssflow_report::chart::{Axis, Chart, Series, charts};
use lssflow_report::page::{Block, Cell};

use super::corners::{self, Finding};
use super::gallery::{Gallery, table};
use crate::constraints::History;
use crate::summary::decimals;

/// From a run's place in the table, and its last check.
type Statistic<'a> = &'a dyn Fn(usize, &Check) -> String;

/// Nothing, unless there are two runs or more.
pub fn blocks(
    findings: &[Finding],
    labels: &BTreeMap<String, String>,
    lineage: &[Ancestor],
    gallery: &mut Gallery,
) -> Vec<Block> {
    let run = |finding: &'_ Finding<'_>| match &finding.method.history {
        History::Chains { checks, r_minus_1_goal } => {
            Some((*checks.last()?, checks.clone(), *r_minus_1_goal))
        }
        _ => None,
    };
    let (chains, runs): (Vec<Finding>, Vec<_>) =
        findings.iter().filter_map(|finding| Some((*finding, run(finding)?))).unzip();
    if runs.len() < 2 {
        return vec![];
    }
    let intervals = corners::names(&chains).into_iter().map(|name| {
        let found = || chains.iter().map(|chain| chain.summary.get(name));
        let digits = decimals(found().flatten());
        let cells = found().map(|found| {
            found.map_or(String::new(), |found| {
                let [below, above] = found.interval_95.map(|end| (end - found.mean).abs());
                format!("{:.digits$} +{above:.digits$} −{below:.digits$}", found.mean)
            })
        });
        [Cell::latex(&labels[name])].into_iter().chain(cells.map(Cell::text)).collect()
    });
    let seconds = |index: usize| {
        lineage.iter().find(|stage| stage.name == chains[index].stage).map_or(0.0, |stage| stage.seconds)
    };
    let statistics: [(&str, Statistic); 5] = [
        ("Wall time", &|index, _| format!("{:.1} s", seconds(index))),
        ("Steps", &|_, last| last.steps.to_string()),
        ("Acceptance rate", &|_, last| format!("{:.2}", last.acceptance)),
        ("R − 1", &|_, last| format!("{:.4}", last.r_minus_1)),
        ("R − 1 of the 95% limits", &|_, last| format!("{:.4}", last.r_minus_1_limits)),
    ];
    let statistics = statistics.into_iter().map(|(name, value)| {
        [name.into()]
            .into_iter()
            .chain(runs.iter().enumerate().map(|(index, run)| value(index, &run.0)))
            .map(Cell::text)
            .collect()
    });
    let chart = |y: Axis, value: fn(&Check) -> f64| {
        let series = chains.iter().zip(&runs).map(|(chain, run)| {
            Series::new(chain.stage, run.1.iter().map(|check| [check.steps as f64, value(check)]))
        });
        Chart::new(Axis::logarithmic(r"\rm steps of all chains"), y, series.collect())
    };
    let panels = [
        Chart { goal: Some(runs[0].2), ..chart(Axis::logarithmic("R − 1"), |check| check.r_minus_1) },
        chart(Axis::linear(r"\rm acceptance"), |check| check.acceptance),
    ];
    vec![
        Block::Text { text: "Means with 95% intervals, and how each run ended. Steps are of all chains, with the warm-up.".into() },
        table([""].into_iter().chain(chains.iter().map(|chain| chain.stage)), intervals.chain(statistics)),
        gallery.add("chains", charts(&panels), "The Gelman–Rubin statistic and the acceptance rate of each run. Both start afresh where the warm-up is thrown away."),
    ]
}
