//! `lock` and `reproduce`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use super::options::{Executor, Options};
use super::output::{pretty, print};
use super::progress::Display;
use super::run::EndedRun;
use super::{Study, drift_reports};
use crate::engine::drift::{Drift, Tolerances};
use crate::engine::{BadInput, Invalid, Lock, Store};

#[derive(Args)]
pub struct LockOptions {
    #[command(flatten)]
    options: Options,
    /// The lock file [default: FILE, ending in .lock]
    #[arg(long, value_name = "PATH")]
    lock: Option<PathBuf>,
    /// A tolerance in σ for every number, or for one stage's; may be repeated
    #[arg(long = "tolerance", value_name = "[STAGE=]SIGMAS")]
    tolerances: Vec<String>,
}

#[derive(Args)]
pub struct ReproduceOptions {
    #[command(flatten)]
    shared: LockOptions,
    /// Write the verdicts as JUnit XML
    #[arg(long, value_name = "PATH")]
    junit: Option<PathBuf>,
    /// Write a summary in Markdown
    #[arg(long, value_name = "PATH")]
    markdown: Option<PathBuf>,
}

impl LockOptions {
    fn path(&self) -> PathBuf {
        self.lock.clone().unwrap_or_else(|| self.options.file.with_extension("lock"))
    }

    fn tolerances(&self, study: &Study) -> Result<Tolerances, BadInput> {
        let mut tolerances = Tolerances::default();
        for text in &self.tolerances {
            let (stage, number) =
                text.rsplit_once('=').map_or((None, text.as_str()), |(stage, number)| (Some(stage), number));
            let sigmas = (number.parse().ok().filter(|sigmas: &f64| *sigmas >= 0.0 && sigmas.is_finite()))
                .ok_or_else(|| {
                    BadInput(format!("--tolerance {text}: expected a number of σ, as in 0.2 or mh=0.2"))
                })?;
            let nodes = || study.pipeline.nodes.iter();
            match stage {
                None => tolerances.all = Some(sigmas),
                Some(stage) if nodes().any(|node| node.name == stage || node.label() == stage) => {
                    _ = tolerances.stages.insert(stage.into(), sigmas)
                }
                Some(stage) => {
                    return Err(Invalid::setting("", format!("--tolerance: there is no stage `{stage}`"))
                        .suggest(stage, nodes().map(|node| &node.name))
                        .into());
                }
            }
        }
        Ok(tolerances)
    }
}

pub fn lock(arguments: &LockOptions, display: &Display) -> Result<ExitCode> {
    let (options, path) = (&arguments.options, arguments.path());
    let study = options.load()?;
    let tolerances = arguments.tolerances(&study)?;
    Lock::check_replaceable(&path)?;
    let ended = EndedRun::run_as_asked(study, options, display)?;
    let printed = print(&ended.text(options.json)?);
    if let Some(code) = ended.conclude() {
        eprintln!("{} was not written.", path.display());
        return Ok(code);
    }
    let mut lock = Lock::new(&ended.study, &ended.finished.plan);
    tolerances.apply(&mut lock);
    lock.write(&path)?;
    eprintln!("Locked {} stages in {}", lock.stages.len(), path.display());
    printed
}

/// In place, since CI systems hand out files that must not be replaced.
fn write(path: &Path, text: &str) -> Result<()> {
    let written =
        path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(path, text));
    written.with_context(|| format!("cannot write {}", path.display()))
}

pub fn reproduce(arguments: &ReproduceOptions, display: &Display) -> Result<ExitCode> {
    let (options, mut locked) = (&arguments.shared.options, Lock::read(&arguments.shared.path())?);
    let is_partial = !options.targets.is_empty();
    let study = options.load_targets(if is_partial { &options.targets } else { &locked.targets })?;
    arguments.shared.tolerances(&study)?.apply(&mut locked);

    let scratch = match options.executor {
        Executor::Local => tempfile::tempdir().context("cannot make an empty cache in TMPDIR")?,
        // The nodes have to see it.
        Executor::Slurm => options.cache.open()?.scratch()?,
    };
    let ended = EndedRun::run(study, &Store::open(scratch.path())?, options.out.clone(), options, display)?;
    if let Some(code) = ended.interruption() {
        return Ok(code);
    }
    let reports: Vec<_> = ended.selected().collect();
    let drift = Drift::new(&locked, &Lock::new(&ended.study, &ended.finished.plan), &reports, is_partial);
    if let Some(path) = &arguments.junit {
        write(path, &drift_reports::junit(&locked.pipeline, &drift, &reports)?)?;
    }
    if let Some(path) = &arguments.markdown {
        write(path, &drift_reports::markdown(&locked.pipeline, &drift))?;
    }
    let first = drift.first_drifted();
    let printed = print(&match options.json {
        true => pretty(
            &json!({"stages": reports, "verdicts": drift.stages, "changes": drift.changes, "first_drifted": first.map(|first| &first.stage)}),
        )?,
        false => drift_reports::text(&drift),
    });
    let Some(first) = first else { return printed };
    eprintln!("error: `{}` is the first stage that drifted: {}", first.stage, first.detail);
    Ok(ExitCode::FAILURE)
}
