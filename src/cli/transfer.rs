//! `lssflow cache push` and `pull`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use super::options::CacheOption;
use super::output::{pretty, print, size};
use super::progress::Display;
use super::{Study, registry};
use crate::engine::cache::{Remote, Transferred};
use crate::engine::{BadInput, Digest, Request, Store};

#[derive(Args)]
pub struct Selection {
    /// s3://BUCKET/FOLDER, or a folder [default: --remote]
    #[arg(value_name = "REMOTE", value_parser = NonEmptyStringValueParser::new())]
    address: Option<String>,
    /// Only the results of this pipeline [default: everything]
    #[arg(long, value_name = "FILE")]
    pipeline: Option<PathBuf>,
    /// Only this stage of it, and what it reads; may be repeated
    #[arg(long = "target", value_name = "STAGE", requires = "pipeline")]
    targets: Vec<String>,
    /// Override one of its settings, as for `run`
    #[arg(long = "set", value_name = "KEY=VALUE", requires = "pipeline")]
    overrides: Vec<String>,
}

impl Selection {
    fn remote(&self, options: &CacheOption, for_writing: bool) -> Result<Remote> {
        let address = self.address.as_deref().or(options.remote()).ok_or_else(|| {
            BadInput("name a remote, as in s3://BUCKET/FOLDER, or set LSSFLOW_REMOTE".into())
        })?;
        Ok(Remote::open(address, for_writing)?)
    }

    /// The keys of the pipeline's finished stages, if one is named.
    fn stages(&self, store: &Store) -> Result<Option<Vec<Digest>>> {
        let Some(file) = self.pipeline.clone() else { return Ok(None) };
        let request = Request { file, overrides: self.overrides.clone(), targets: self.targets.clone() };
        let (study, plan) = Study::load(request, registry())?.plan(store)?;
        let (finished, others): (Vec<_>, Vec<_>) =
            study.only_selected(&plan.0).partition(|prospect| prospect.is_cached());
        if !others.is_empty() {
            eprintln!(
                "{} of its {} stages have no results to copy.",
                others.len(),
                others.len() + finished.len()
            );
        }
        Ok(Some(
            finished.iter().filter_map(|prospect| prospect.key).chain(study.keys_before_pinning()).collect(),
        ))
    }

    pub fn push(
        &self,
        store: Store,
        options: &CacheOption,
        force: bool,
        display: &Display,
        json: bool,
    ) -> Result<ExitCode> {
        if !store.exists() {
            return Err(BadInput(format!("there is no cache in {}", store.root().display())).into());
        }
        let store = store.reading_through(Some(self.remote(options, true)?));
        let sent = store.push(self.stages(&store)?, force, &display.transfer())?;
        conclude("Pushed", &sent, "the cache", json)
    }

    pub fn pull(
        &self,
        store: Store,
        options: &CacheOption,
        display: &Display,
        json: bool,
    ) -> Result<ExitCode> {
        let store = store.reading_through(Some(self.remote(options, false)?));
        let fetched = store.pull(self.stages(&store)?, &display.transfer())?;
        conclude("Pulled", &fetched, "the remote", json)
    }
}

fn conclude(verb: &str, transferred: &Transferred, source: &str, json: bool) -> Result<ExitCode> {
    let Transferred { records, objects, bytes, damaged } = transferred;
    let printed = print(&match json {
        true => pretty(&serde_json::to_value(transferred)?)?,
        false => format!("{verb} {records} records and {objects} objects, {}.\n", size(*bytes)),
    });
    let Some(first) = damaged.first() else { return printed };
    eprintln!(
        "error: {} files are damaged or missing in {source}, such as {first}. What needs them was left out, and a run recomputes it.",
        damaged.len()
    );
    Ok(ExitCode::FAILURE)
}
