//! A sweep's errors and figures of merit against each swept value.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use lssflow_report::Figure;
use lssflow_report::chart::{Axis, Chart, Series, charts};

use super::comparison_table::{Measurement, Row, Table, spelt};

const MOST_LINES: usize = 10;

/// Up to `most` of the items, evenly spread, with the first and the last.
pub fn spread<T>(items: Vec<T>, most: usize) -> Vec<T> {
    let count = items.len();
    let is_kept =
        |index: usize| count <= most || (0..most).any(|step| step * (count - 1) / (most - 1).max(1) == index);
    items.into_iter().enumerate().filter(|(index, _)| is_kept(*index)).map(|(_, item)| item).collect()
}

/// Variants that differ only in the setting at `path`, by what else they change, sorted by its value.
fn families<'a>(table: &'a Table, path: &str) -> Vec<(String, Vec<(f64, &'a Row)>)> {
    let mut families: IndexMap<String, Vec<(f64, &Row)>> = IndexMap::new();
    for row in &table.variants {
        let Some(value) = table.setting(row, path).and_then(serde_json::Value::as_f64) else { continue };
        let base = &table.variants[0].settings;
        let others: BTreeMap<_, _> = row
            .settings
            .iter()
            .filter(|&(other, value)| other != path && base.get(other) != Some(value))
            .collect();
        let others = others
            .iter()
            .map(|(other, value)| format!("{} = {}", other.trim_start_matches("survey."), spelt(value)));
        families.entry(others.collect::<Vec<_>>().join(", ")).or_default().push((value, row));
    }
    for members in families.values_mut() {
        members.sort_by(|a, b| a.0.total_cmp(&b.0));
    }
    families.into_iter().filter(|(_, members)| members[0].0 < members[members.len() - 1].0).collect()
}

/// One panel for each error and figure of merit. `None` unless the setting takes several numbers.
pub fn against(table: &Table, path: &str, labels: &BTreeMap<String, String>) -> Option<Figure> {
    let mut lines = Vec::new();
    let methods: indexmap::IndexSet<&String> = table.results().map(|(_, method, _)| method).collect();
    for (others, members) in spread(families(table, path), (MOST_LINES / methods.len().max(1)).max(1)) {
        for &method in &methods {
            let points: Vec<(f64, &Measurement)> =
                members.iter().filter_map(|(x, row)| Some((*x, row.results.get(method)?))).collect();
            let name = [method.as_str(), &others]
                .into_iter()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join(", ");
            lines.extend((!points.is_empty()).then_some((name, points)));
        }
    }
    let values = || lines.iter().flat_map(|(_, points)| points.iter().map(|point| point.0));
    let (low, high) = (values().reduce(f64::min)?, values().reduce(f64::max)?);
    let x = Axis {
        label: format!(r"\text{{{}}}", path.replace('_', r"\_")),
        logarithmic: low > 0.0 && high > 30.0 * low,
    };
    let chart = |label: String, value: &dyn Fn(&Measurement) -> Option<f64>| {
        let series = lines.iter().map(|(name, points)| {
            let known = points
                .iter()
                .filter_map(|(x, found)| Some(([*x, value(found)?], found.limited_by_prior.is_empty())));
            let (points, dots): (Vec<_>, Vec<_>) = known.unzip();
            Series { dots, ..Series::new(name, points) }
        });
        Chart::new(x.clone(), Axis::linear(&label), series.collect())
    };
    let errors = table
        .parameters
        .iter()
        .map(|name| chart(format!(r"\sigma({})", labels[name]), &|found| found.errors.get(name).copied()));
    let merits = table.figures_of_merit.iter().map(|name| {
        let pair: Vec<&str> = name.split('-').map(|name| labels[name].as_str()).collect();
        chart(format!(r"\text{{FoM}}({})", pair.join(", ")), &|found| {
            found.figures_of_merit.get(name).copied()
        })
    });
    Some(charts(&merits.chain(errors).collect::<Vec<_>>()))
}
