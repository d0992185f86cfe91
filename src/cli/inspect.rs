//! `status`, `check` and `graph`: commands that run nothing.

use anyhow::Result;
use clap::ValueEnum;
use serde_json::json;

use super::options::Options;
use super::output::pretty;
use crate::engine::{Report, Status};

/// In JSON, a stage that would run is `skipped`, with the reason why it would.
pub fn status(options: &Options) -> Result<String> {
    let (study, plan) = options.load()?.plan(&options.cache.open_with_remote()?)?;
    let reports = study.only_selected(study.pipeline.nodes.iter().zip(plan.0)).map(|(node, prospect)| {
        let (status, reason) = match prospect.failed_check() {
            Some(verdict) => (Status::Failed, format!("up to date, but {verdict}")),
            None => (if prospect.is_cached() { Status::Cached } else { Status::Skipped }, prospect.reason),
        };
        Report { key: prospect.key, ..Report::new(node, status, reason) }
    });
    let reports: Vec<Report> = reports.collect();
    if options.json {
        return pretty(&json!({"stages": reports}));
    }
    let decisions = study.variants().iter().skip(1).flat_map(|variant| {
        variant.decisions.values().map(|decision| format!("{} {}\n", variant.name, decision.message))
    });
    let lines: String = reports
        .iter()
        .map(|report| format!("{}: {}\n", report.label(), report.reason))
        .chain(decisions)
        .collect();
    Ok(match reports.iter().filter(|report| report.status == Status::Skipped).count() {
        0 => format!("{lines}\nNothing to run.\n"),
        stale => format!("{lines}\n{stale} of {} stages are out of date.\n", reports.len()),
    })
}

pub fn check(options: &Options) -> Result<String> {
    let study = options.load()?;
    let nodes = &study.pipeline.nodes;
    if options.json {
        return pretty(
            &json!({"stages": nodes.iter().map(|node| Report::new(node, Status::Skipped, "valid")).collect::<Vec<_>>()}),
        );
    }
    let variants =
        study.variants().len().checked_sub(1).map(|count| format!(" in the base and {count} variants"));
    Ok(format!(
        "{} is valid: {} stages{}.\n",
        options.file.display(),
        nodes.len(),
        variants.unwrap_or_default()
    ))
}

#[derive(Clone, Copy, ValueEnum)]
pub enum GraphFormat {
    Dot,
    Mermaid,
}

pub fn graph(options: &Options, format: GraphFormat) -> Result<String> {
    let study = options.load()?;
    let (pipeline, selected) = (&study.pipeline, &study.selected);
    let name = |index: usize| pipeline.nodes[index].label();
    // A variant's name may hold anything but a backslash or a control character.
    let dot = |index: usize| name(index).replace('&', "&amp;").replace('"', "\\\"");
    let mermaid = |index: usize| {
        name(index)
            .chars()
            .map(|c| if "\"#&<>`".contains(c) { format!("#{};", c as u32) } else { c.into() })
            .collect::<String>()
    };
    let shown = || pipeline.nodes.iter().enumerate().filter(|(index, _)| selected[*index]);
    let needs = |index: usize| pipeline.nodes[index].needs.iter().copied().filter(|&need| selected[need]);
    let edges = shown().flat_map(|(index, _)| needs(index).map(move |need| (need, index)));
    if options.json {
        let stages = shown().map(|(index, node)| json!({"name": node.name, "variant": node.variant, "kind": node.kind, "needs": needs(index).map(name).collect::<Vec<_>>()}));
        return pretty(&json!({"stages": stages.collect::<Vec<_>>()}));
    }
    Ok(match format {
        GraphFormat::Dot => {
            let nodes: String = shown().map(|(index, _)| format!("  \"{}\";\n", dot(index))).collect();
            let edges: String =
                edges.map(|(from, to)| format!("  \"{}\" -> \"{}\";\n", dot(from), dot(to))).collect();
            format!("digraph \"{}\" {{\n  node [shape=box];\n{nodes}{edges}}}\n", pipeline.name)
        }
        GraphFormat::Mermaid => {
            let nodes: String =
                shown().map(|(index, _)| format!("  s{index}[\"{}\"]\n", mermaid(index))).collect();
            let edges: String = edges.map(|(from, to)| format!("  s{from} --> s{to}\n")).collect();
            format!("flowchart TD\n{nodes}{edges}")
        }
    })
}
