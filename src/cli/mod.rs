//! The commands and their options.

mod cache;
mod drift_reports;
mod init;
mod inspect;
mod options;
mod output;
mod progress;
mod reference;
mod reproduce;
mod run;
mod schema;
mod tables;
mod transfer;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::engine::{BadInput, Registry, cluster};
use crate::stages::Analysis;
use options::Options;
use output::{pretty, print};

type Study = crate::engine::Study<'static, Analysis>;

static REGISTRY: OnceLock<Registry<Analysis>> = OnceLock::new();

fn registry() -> &'static Registry<Analysis> {
    REGISTRY.get_or_init(crate::stages::registry)
}

/// Does what the process's arguments ask, with these stage kinds and simulators.
pub fn main(registry: Registry<Analysis>) -> ExitCode {
    REGISTRY.get_or_init(|| registry);
    match Command::parse().execute() {
        Ok(code) => code,
        // The reader of our output, such as `head`, has seen enough.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(if error.is::<BadInput>() { 2 } else { 1 })
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe)
}

/// From a galaxy survey's description to checked posteriors, never computing anything twice.
#[derive(Parser)]
#[command(
    name = "lssflow",
    version,
    after_help = "Exit status: 0 success, 1 a failed stage or check, 2 bad input."
)]
enum Command {
    /// Bring a pipeline's results up to date
    Run(Options),
    /// Run a sweep's variants as one graph, and compare them
    Sweep(Options),
    /// Run, and record the results in a lock file
    Lock(reproduce::LockOptions),
    /// Recompute from an empty cache, and compare with the lock file
    Reproduce(reproduce::ReproduceOptions),
    /// Look after the cache
    Cache(cache::CacheCommand),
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
    /// Print the JSON Schema of pipeline files, for editors
    Schema,
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Do one task of a job array
    #[command(hide = true)]
    Worker { order: PathBuf, task: usize },
}

impl Command {
    fn execute(self) -> Result<ExitCode> {
        let display = progress::Display::install();
        match self {
            Self::Run(options) => run::run(&options, false, &display),
            Self::Sweep(options) => run::run(&options, true, &display),
            Self::Lock(options) => reproduce::lock(&options, &display),
            Self::Reproduce(options) => reproduce::reproduce(&options, &display),
            Self::Cache(command) => command.execute(&display),
            Self::Status(options) => print(&inspect::status(&options)?),
            Self::Check(options) => print(&inspect::check(&options)?),
            Self::Graph { options, format } => print(&inspect::graph(&options, format)?),
            Self::Init { name } => print(&init::write(name)?),
            Self::Stages { kind } => print(&reference::describe(kind.as_deref())?),
            Self::Schema => print(&pretty(&schema::of_pipelines())?),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "lssflow", &mut script);
                print(&String::from_utf8(script)?)
            }
            Self::Worker { order, task } => {
                cluster::work(&order, task, registry(), &display.follow([].into_iter()))
                    .map(|()| ExitCode::SUCCESS)
            }
        }
    }
}
