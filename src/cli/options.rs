//! The options that several commands share.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::{Study, registry};
use crate::engine::cache::Remote;
use crate::engine::cluster::{self, Profile};
use crate::engine::{BadInput, Request, Store};

#[derive(Clone, Copy, ValueEnum)]
pub enum Executor {
    Local,
    Slurm,
}

#[derive(Args)]
pub struct Options {
    /// The pipeline file
    pub file: PathBuf,
    /// Only this stage and what it reads; may be repeated
    #[arg(long = "target", value_name = "STAGE")]
    pub targets: Vec<String>,
    /// Override a setting by its dotted path, with a YAML value; `null` removes it
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    #[command(flatten)]
    pub cache: CacheOption,
    /// The results folder [default: results/<name>]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// The threads that all stages share [default: every core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Where work that is not cheap is done
    #[arg(long, value_enum, default_value = "local")]
    pub executor: Executor,
    /// For Slurm: a file with the partition, account, time, memory and set-up lines
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Print the outcome as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct CacheOption {
    /// The cache folder
    #[arg(long, global = true, value_name = "DIR", env = "LSSFLOW_CACHE", default_value = ".lssflow")]
    cache: PathBuf,
    /// Read what the cache lacks from s3://BUCKET/FOLDER, or from a folder
    #[arg(long, global = true, value_name = "REMOTE", env = "LSSFLOW_REMOTE", hide_env_values = true)]
    remote: Option<String>,
}

impl CacheOption {
    pub fn open(&self) -> Result<Store, BadInput> {
        Store::open(&self.cache).map_err(|error| BadInput(format!("--cache: {error}")))
    }

    pub fn remote(&self) -> Option<&str> {
        self.remote.as_deref().filter(|address| !address.is_empty())
    }

    pub fn open_with_remote(&self) -> Result<Store> {
        Ok(self
            .open()?
            .reading_through(self.remote().map(|address| Remote::open(address, false)).transpose()?))
    }
}

impl Options {
    /// `None` without a cluster.
    pub fn profile(&self) -> Result<Option<Profile>> {
        match (self.executor, &self.profile) {
            (Executor::Local, None) => Ok(None),
            (Executor::Local, Some(_)) => Err(BadInput("--profile needs `--executor slurm`".into()).into()),
            (Executor::Slurm, file) => {
                let profile = file.as_deref().map(Profile::read).transpose()?.unwrap_or_default();
                cluster::check_installed().map(|()| Some(profile))
            }
        }
    }

    pub fn threads(&self) -> usize {
        self.threads.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from)
    }

    pub fn load(&self) -> Result<Study, BadInput> {
        self.load_targets(&self.targets)
    }

    pub fn load_targets(&self, targets: &[String]) -> Result<Study, BadInput> {
        Study::load(
            Request { file: self.file.clone(), overrides: self.overrides.clone(), targets: targets.to_vec() },
            registry(),
        )
    }
}
