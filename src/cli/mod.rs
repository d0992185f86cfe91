//! The commands and their options.

mod constraints;
mod init;
mod inspect;
mod progress;
mod reference;
mod run;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser};
use lssflow::engine::{BadInput, Pipeline, Report, Store};
use serde_json::{Value, json};

/// From a galaxy survey's description to checked posteriors, never computing anything twice.
#[derive(Parser)]
#[command(
    name = "lssflow",
    version,
    after_help = "Exit status: 0 success, 1 a failed stage or check, 2 bad input."
)]
pub enum Command {
    /// Bring a pipeline's results up to date
    Run(Options),
    /// Show what would run, and why
    Status(Options),
    /// Validate a pipeline without running it
    Check(Options),
    /// Print the graph of stages
    Graph {
        #[command(flatten)]
        options: Options,
        #[arg(long, value_enum, default_value = "dot")]
        format: inspect::GraphFormat,
    },
    /// Copy a ready pipeline to NAME.yaml in this folder
    Init { name: init::Template },
    /// Describe the stage kinds and their settings
    Stages {
        /// Only this kind
        kind: Option<String>,
    },
}

#[derive(Args)]
pub struct Options {
    /// The pipeline file
    file: PathBuf,
    /// Only this stage and what it reads; may be repeated
    #[arg(long = "target", value_name = "STAGE")]
    targets: Vec<String>,
    /// Override a setting by its dotted path, with a YAML value; `null` removes it
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// The cache folder
    #[arg(long, value_name = "DIR", env = "LSSFLOW_CACHE", default_value = ".lssflow")]
    cache: PathBuf,
    /// The results folder [default: results/<name>]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The threads that all stages share [default: every core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
}

impl Options {
    /// The pipeline, and which of its stages are asked for.
    fn load(&self) -> Result<(Pipeline, Vec<bool>), BadInput> {
        let pipeline = Pipeline::load(&self.file, &self.overrides, &lssflow::stages::registry())?;
        let selected = pipeline.select(&self.targets)?;
        Ok((pipeline, selected))
    }

    fn store(&self) -> Result<Store, BadInput> {
        Store::open(&self.cache).map_err(|error| BadInput(format!("--cache: {error}")))
    }
}

impl Command {
    pub fn execute(self) -> Result<ExitCode> {
        let display = progress::Display::install();
        let text = match self {
            Self::Run(options) => return run::run(&options, &display),
            Self::Status(options) => inspect::status(&options)?,
            Self::Check(options) => inspect::check(&options)?,
            Self::Graph { options, format } => inspect::graph(&options, format)?,
            Self::Init { name } => init::write(name)?,
            Self::Stages { kind } => reference::describe(kind.as_deref())?,
        };
        std::io::stdout().write_all(text.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}

/// What `--json` prints.
fn stages_json(reports: &[Report]) -> Result<String> {
    let mut stages = serde_json::to_value(reports)?;
    stages.as_array_mut().into_iter().flatten().for_each(|stage| stage["variant"] = Value::Null);
    Ok(serde_json::to_string_pretty(&json!({"stages": stages}))? + "\n")
}

/// Rows of cells, padded into columns.
fn columns(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}
