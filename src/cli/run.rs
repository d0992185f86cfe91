//! `lssflow run`

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::Result;
use lssflow::engine::{BadInput, Run, Status};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::progress::Display;
use super::{Options, constraints, stages_json};

const INTERRUPTED: u8 = 130;

pub fn run(options: &Options, display: &Display) -> Result<ExitCode> {
    let start = Instant::now();
    let ((pipeline, selected), store) = (options.load()?, options.store()?);
    let out = options.out.clone().unwrap_or_else(|| Path::new("results").join(&pipeline.name));
    std::fs::create_dir_all(&out)
        .map_err(|error| BadInput(format!("cannot use {} for results: {error}", out.display())))?;

    // The first signal lets the parts in progress finish; a second one exits at once.
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, INTERRUPTED.into(), stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let threads = options
        .threads
        .map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from);
    let names = pipeline
        .nodes
        .iter()
        .zip(&selected)
        .filter(|(_, selected)| **selected)
        .map(|(node, _)| node.name.as_str());
    let observer = display.follow(&names.collect::<Vec<_>>());
    let run = Run {
        pipeline: &pipeline,
        store: &store,
        selected: &selected,
        out: &out,
        threads,
        observer: &observer,
        stop: &stop,
    };
    let reports = run.execute()?;
    drop(observer);

    let count = |status: Status| reports.iter().filter(|report| report.status == status).count();
    let (ran, cached, failed) = (count(Status::Ran), count(Status::Cached), count(Status::Failed));
    let interrupted = stop.load(Ordering::Relaxed)
        && ran + cached + failed < selected.iter().filter(|&&selected| selected).count();
    let text = if options.json { stages_json(&reports)? } else { constraints::table(&reports, &out) };
    let printed = std::io::stdout().write_all(text.as_bytes());
    eprintln!(
        "\n{ran} ran, {cached} cached, {failed} failed in {:.2} s. Results are in {}",
        start.elapsed().as_secs_f64(),
        out.display()
    );
    for report in reports.iter().filter(|report| report.status == Status::Failed) {
        eprintln!("error: {}: {}", report.name, report.reason);
    }
    if interrupted {
        eprintln!("Interrupted. Finished work is cached: run the same command to continue.");
        return Ok(INTERRUPTED.into());
    } else if failed > 0 {
        return Ok(ExitCode::FAILURE);
    }
    printed?;
    Ok(ExitCode::SUCCESS)
}
