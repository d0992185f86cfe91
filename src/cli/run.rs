//! `run` and `sweep`, and the run that `lock` and `reproduce` start with.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::Result;
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};

use super::options::Options;
use super::output::{pretty, print};
use super::progress::Display;
use super::{Study, tables};
use crate::engine::{BadInput, Finished, Node, Report, Run, Status, Store};
use crate::stages::comparison_table::{self, Table};
use crate::stages::summary;

const INTERRUPTED: u8 = 130;
const MOST_ERRORS: usize = 20;

/// The first signal sets the flag, which lets the parts in progress finish. A second one exits at once.
fn stop_on_signals() -> Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, INTERRUPTED.into(), stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    // A write past `ulimit -f` then fails like any other, and does not kill the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Ok(stop)
}

pub struct EndedRun {
    pub study: Study,
    pub finished: Finished,
    out: Option<PathBuf>,
    is_interrupted: bool,
    seconds: f64,
}

impl EndedRun {
    pub fn run(
        study: Study,
        store: &Store,
        out: Option<PathBuf>,
        options: &Options,
        display: &Display,
    ) -> Result<Self> {
        let (start, profile) = (Instant::now(), options.profile()?);
        if let Some(out) = &out {
            std::fs::create_dir_all(out)
                .map_err(|error| BadInput(format!("cannot use {} for results: {error}", out.display())))?;
        }
        let (stop, threads) = (stop_on_signals()?, options.threads());
        let observer = display.follow(study.only_selected(&study.pipeline.nodes).map(Node::label));
        let file = if study.variants().is_empty() { summary::FILE } else { comparison_table::FILE };
        let run = Run { store, out: out.as_deref(), threads, observer: &observer, stop: &stop };
        let (study, finished) = match profile {
            Some(profile) => study.run_on_slurm(profile, run, file)?,
            None => study.run(run, file)?,
        };
        let is_interrupted = stop.load(Ordering::Relaxed)
            && study.only_selected(&finished.reports).any(|report| report.status == Status::Skipped);
        Ok(Self { study, finished, out, is_interrupted, seconds: start.elapsed().as_secs_f64() })
    }

    /// Into the user's cache and results folder.
    pub fn run_as_asked(study: Study, options: &Options, display: &Display) -> Result<Self> {
        let out = options.out.clone().unwrap_or_else(|| Path::new("results").join(&study.pipeline.name));
        Self::run(study, &options.cache.open_with_remote()?, Some(out), options, display)
    }

    pub fn selected(&self) -> impl Iterator<Item = &Report> {
        self.study.only_selected(&self.finished.reports)
    }

    /// Says how it went, and returns the exit status unless all is well.
    pub fn conclude(&self) -> Option<ExitCode> {
        let with = |status: Status| self.selected().filter(move |report| report.status == status);
        let [ran, cached, failed] =
            [Status::Ran, Status::Cached, Status::Failed].map(|status| with(status).count());
        let place =
            self.out.as_ref().map(|out| format!(" Results are in {}", out.display())).unwrap_or_default();
        eprintln!("\n{ran} ran, {cached} cached, {failed} failed in {:.2} s.{place}", self.seconds);
        with(Status::Failed)
            .take(MOST_ERRORS)
            .for_each(|report| eprintln!("error: {}: {}", report.label(), report.reason));
        if failed > MOST_ERRORS {
            eprintln!("error: and {} more, which --json lists", failed - MOST_ERRORS);
        }
        if self.is_interrupted {
            eprintln!("Interrupted. Finished work is cached: run the same command to continue.");
            return Some(INTERRUPTED.into());
        }
        (failed > 0 || with(Status::Skipped).next().is_some()).then_some(ExitCode::FAILURE)
    }

    pub fn interruption(&self) -> Option<ExitCode> {
        self.is_interrupted.then_some(INTERRUPTED.into())
    }

    /// The constraints, or a sweep's table; with `json`, the stages too.
    pub fn text(&self, json: bool) -> Result<String> {
        let (Finished { reports, files, .. }, out) =
            (&self.finished, self.out.as_ref().map(|out| out.to_string_lossy()));
        if self.study.variants().is_empty() {
            return if json {
                pretty(&json!({"stages": reports, "out": out}))
            } else {
                Ok(tables::constraints(reports, files))
            };
        }
        let table: Option<Table> =
            files.last().and_then(Option::as_deref).map(serde_json::from_slice).transpose()?;
        if json {
            pretty(&json!({"stages": reports, "table": table, "out": out}))
        } else {
            Ok(table.as_ref().map(tables::comparison).unwrap_or_default())
        }
    }
}

pub fn run(options: &Options, as_sweep: bool, display: &Display) -> Result<ExitCode> {
    let (study, file) = (options.load()?, options.file.display());
    let is_sweep = !study.variants().is_empty();
    if is_sweep != as_sweep {
        let advice = match is_sweep {
            true => "is a sweep; use `lssflow sweep`, or add `--set sweep=null` to run its base alone",
            false => "has no `sweep:` section; use `lssflow run`, or see `lssflow init survey_sweep`",
        };
        return Err(BadInput(format!("{file} {advice}")).into());
    }
    let ended = EndedRun::run_as_asked(study, options, display)?;
    let printed = print(&ended.text(options.json)?);
    let code = ended.conclude();
    // Freeing a large graph takes a tenth of a run that has nothing to do.
    std::mem::forget(ended);
    code.map_or(printed, Ok)
}
