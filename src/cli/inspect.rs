//! `status`, `check` and `graph`: commands that run nothing.

use anyhow::Result;
use clap::ValueEnum;
use lssflow::engine::{Plan, Report, Status};
use serde_json::json;

use super::{Options, stages_json};

/// In JSON, a stage that would run is `skipped`, with the reason why it would.
pub fn status(options: &Options) -> Result<String> {
    let (pipeline, selected) = options.load()?;
    let Plan(prospects) = Plan::new(&pipeline, &options.store()?)?;
    let stages = pipeline.nodes.iter().zip(prospects).zip(selected).filter(|(_, selected)| *selected);
    let reports = stages.map(|((node, prospect), _)| {
        let (status, reason) = match prospect.failed_check() {
            Some(verdict) => (Status::Failed, format!("up to date, but {verdict}")),
            None => (if prospect.is_cached() { Status::Cached } else { Status::Skipped }, prospect.reason),
        };
        Report { key: prospect.key, ..Report::new(node, status, reason) }
    });
    let reports: Vec<Report> = reports.collect();
    if options.json {
        return stages_json(&reports);
    }
    let lines: String =
        reports.iter().map(|report| format!("{}: {}\n", report.name, report.reason)).collect();
    Ok(match reports.iter().filter(|report| report.status == Status::Skipped).count() {
        0 => format!("{lines}\nNothing to run.\n"),
        stale => format!("{lines}\n{stale} of {} stages are out of date.\n", reports.len()),
    })
}

pub fn check(options: &Options) -> Result<String> {
    let (pipeline, _) = options.load()?;
    if options.json {
        return stages_json(
            &pipeline
                .nodes
                .iter()
                .map(|node| Report::new(node, Status::Skipped, "valid"))
                .collect::<Vec<_>>(),
        );
    }
    Ok(format!("{} is valid: {} stages.\n", options.file.display(), pipeline.nodes.len()))
}

#[derive(Clone, Copy, ValueEnum)]
pub enum GraphFormat {
    Dot,
    Mermaid,
}

/// Stage names hold no quotes or markup: the loader refuses those.
pub fn graph(options: &Options, format: GraphFormat) -> Result<String> {
    let (pipeline, selected) = options.load()?;
    let name = |index: usize| &pipeline.nodes[index].name;
    let shown = || pipeline.nodes.iter().enumerate().filter(|(index, _)| selected[*index]);
    let needs = |index: usize| pipeline.nodes[index].needs.iter().copied().filter(|&need| selected[need]);
    let edges = shown().flat_map(|(index, _)| needs(index).map(move |need| (need, index)));
    if options.json {
        let stages = shown().map(|(index, node)| json!({"name": node.name, "kind": node.kind, "needs": needs(index).map(name).collect::<Vec<_>>()}));
        return Ok(serde_json::to_string_pretty(&json!({"stages": stages.collect::<Vec<_>>()}))? + "\n");
    }
    Ok(match format {
        GraphFormat::Dot => {
            let nodes: String = shown().map(|(_, node)| format!("  \"{}\";\n", node.name)).collect();
            let edges: String =
                edges.map(|(from, to)| format!("  \"{}\" -> \"{}\";\n", name(from), name(to))).collect();
            format!("digraph \"{}\" {{\n  node [shape=box];\n{nodes}{edges}}}\n", pipeline.name)
        }
        GraphFormat::Mermaid => {
            let nodes: String =
                shown().map(|(index, node)| format!("  s{index}[\"{}\"]\n", node.name)).collect();
            let edges: String = edges.map(|(from, to)| format!("  s{from} --> s{to}\n")).collect();
            format!("flowchart TD\n{nodes}{edges}")
        }
    })
}
