//! A program of the user's: what its key holds, and one run of it.

mod invocation;
mod log;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, mpsc};

use anyhow::{Context as _, Result, anyhow, bail};
use lssflow_engine::{Context, Interrupted, Process, Tree};
use serde::Serialize;
use serde_json::Value;

pub use invocation::Invocation;
pub use log::Log;

const SETTINGS_FILE: &str = "settings.json";

#[derive(Serialize)]
pub struct Program {
    /// The program's last name, then its arguments.
    run: Vec<String>,
    /// `None` for the shell.
    program: Option<Arc<Tree>>,
    files: BTreeMap<String, Arc<Tree>>,
    /// The arguments that are absolute paths of files, by their position.
    named_files: BTreeMap<usize, Arc<Tree>>,
    settings: BTreeMap<String, Value>,
    env: BTreeMap<String, String>,
    #[serde(skip)]
    timeout: Option<f64>,
    #[serde(skip)]
    retries: usize,
    /// An argument that names a file beside the pipeline, which the program will not find.
    #[serde(skip)]
    undeclared: Option<String>,
}

fn text_of(value: &impl Serialize) -> String {
    match serde_json::to_value(value).unwrap_or_default() {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// Replaces each `{name}` of a setting, in one pass. Other braces stay.
fn fill_in(argument: &str, settings: &BTreeMap<String, Value>) -> String {
    let mut pieces = argument.split('{');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| {
        match piece.split_once('}').and_then(|(name, rest)| Some((settings.get(name)?, rest))) {
            Some((value, rest)) => text + &text_of(value) + rest,
            None => text + "{" + piece,
        }
    })
}

/// What differs between runs of one program.
pub struct Errand<'a, T> {
    pub settings: BTreeMap<String, Value>,
    /// Whether many run side by side, so that each should keep to one thread.
    pub is_one_of_many: bool,
    /// Puts the inputs in its folder.
    pub supply: &'a dyn Fn(&Path) -> Result<()>,
    /// Takes the outputs. An error counts as a failed run.
    pub collect: &'a dyn Fn(&Path) -> Result<T>,
}

impl Program {
    pub fn has_setting(&self, name: &str) -> bool {
        self.settings.contains_key(name)
    }

    /// Also returns the log of every attempt.
    pub fn run<T>(&self, errand: &Errand<T>, context: &Context) -> Result<(T, Vec<u8>)> {
        let mut earlier = Vec::new();
        for attempt in 1.. {
            let folder = context.store.scratch()?;
            let mut log = Log::new(File::create_new(folder.path().join(".log"))?);
            (errand.supply)(folder.path())?;
            self.files.iter().try_for_each(|(name, tree)| tree.copy_to(&folder.path().join(name)))?;
            let outcome = self
                .execute(errand, folder.path(), &log, context)
                .and_then(|()| (errand.collect)(folder.path()));
            self.program
                .iter()
                .chain(self.named_files.values())
                .try_for_each(|tree| tree.check_unchanged())?;
            let (ending, cause) = match outcome {
                Ok(output) => return Ok((output, [earlier, log.bytes()?].concat())),
                Err(error) if error.is::<Interrupted>() => return Err(error),
                Err(cause) => (log.ending()?, format!("{cause:#}")),
            };
            log.say(&format!("attempt {attempt} failed: {cause}"))?;
            earlier.extend(log.bytes()?);
            if attempt > self.retries {
                let tries =
                    if attempt > 1 { format!(", in the last of {attempt} attempts") } else { String::new() };
                let hint = self
                    .undeclared
                    .iter()
                    .map(|name| format!("\n  It does not see {name} unless `files` lists that."));
                let (kept, hint) = (context.store.keep_log(&earlier)?, hint.collect::<String>());
                bail!("{cause}{tries}{ending}\n  The log is {}{hint}", kept.display());
            }
        }
        unreachable!("the attempts are counted without end")
    }

    fn execute<T>(&self, errand: &Errand<T>, folder: &Path, log: &Log, context: &Context) -> Result<()> {
        let (name, settings): (_, BTreeMap<_, _>) =
            (&self.run[0], self.settings.clone().into_iter().chain(errand.settings.clone()).collect());
        if !settings.is_empty() {
            fs::write(folder.join(SETTINGS_FILE), serde_json::to_vec_pretty(&settings)?)?;
        }
        let mut command =
            Command::new(self.program.as_ref().map_or("/bin/sh".as_ref(), |program| program.path.as_path()));
        match self.program {
            Some(_) => command.args(self.run[1..].iter().map(|argument| fill_in(argument, &settings))),
            None => command
                .args(&self.run[1..])
                .envs(settings.iter().map(|(name, value)| (format!("SETTING_{name}"), text_of(value)))),
        };
        command
            .envs(errand.is_one_of_many.then_some(("OMP_NUM_THREADS", "1")))
            .envs(&self.env)
            .current_dir(folder);
        command.stdin(Stdio::null()).stdout(log.writer()?).stderr(log.writer()?);
        let mut process =
            Process::spawn(&mut command).with_context(|| format!("`{name}` cannot be started"))?;
        let (lifeline, (sender, receiver)) = (process.lifeline(), mpsc::channel());
        let waited = std::thread::scope(|scope| {
            scope.spawn(|| sender.send(process.child.wait()));
            let waited = context.receive(&receiver, self.timeout);
            drop(lifeline);
            waited
        });
        let status = waited?.map_err(|_| {
            anyhow!("`{name}` was stopped at its limit of {} s", self.timeout.unwrap_or_default())
        })??;
        if status.success() { Ok(()) } else { Err(anyhow!("`{name}` failed ({status})")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_settings_are_filled_in_and_only_once() {
        let settings = [("a".into(), "{b} $(x)".into()), ("b".into(), 2.5.into())].into();
        assert_eq!(fill_in("--x={a},{b}{c} {{b}} {", &settings), "--x={b} $(x),2.5{c} {2.5} {");
    }
}
