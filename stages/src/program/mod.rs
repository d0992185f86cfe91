//! A program of the user's: how a pipeline names it, what its key holds, and one run of it.

mod log;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, mpsc};

use anyhow::{Context as _, Result, anyhow, bail};
use lssflow_cosmology::model::Scalar;
use lssflow_cosmology::parameters::Name;
use lssflow_engine::{Context, Files, Interrupted, Invalid, Process, Tree};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use log::Log;

pub const SETTINGS_FILE: &str = "settings.json";

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Invocation {
    /// The program and its arguments. In those, `{NAME}` stands for one of `settings`.
    #[schemars(length(min = 1))]
    run: Option<Vec<Scalar>>,
    /// In place of `run`: a script for /bin/sh. Each setting is the variable `SETTING_NAME`.
    shell: Option<String>,
    /// Scripts, data and folders, which are hashed and copied to where it runs under their last names.
    files: Vec<String>,
    /// Any values. It also finds them in settings.json.
    settings: BTreeMap<String, Value>,
    /// Variables to add to its environment.
    env: BTreeMap<String, Scalar>,
    /// The seconds after which it is stopped, and counts as failed. Default: no limit.
    #[schemars(range(min = 0.001, max = 1e8))]
    timeout: Option<f64>,
    /// How often it is started again after a failure.
    #[schemars(range(min = 0, max = 100))]
    retries: usize,
}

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

fn last_name(path: &str) -> Option<String> {
    Some(Path::new(path).file_name()?.to_str()?.to_owned())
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

impl Invocation {
    /// `place` starts the dotted path of each setting. `taken` are names already used where it runs.
    pub fn resolve(&self, place: &str, taken: &[&str], files: &Files) -> Result<Program, Invalid> {
        let setting = |name: &str| format!("{place}{name}");
        let refuse = |name: &str, message: String| match place {
            "" => Invalid::setting(name, message),
            _ => Invalid::section(&setting(name), message),
        };
        if let Some(name) = self
            .settings
            .keys()
            .chain(self.env.keys())
            .find(|name| Name::new(name.trim_start_matches('_')).is_none())
        {
            let section = if self.settings.contains_key(name) { "settings" } else { "env" };
            return Err(refuse(section, format!("`{name}` cannot be a variable's name"))
                .help("use letters, digits and _"));
        }
        let mut copied = BTreeMap::new();
        for (index, path) in self.files.iter().enumerate() {
            let at = format!("files.{index}");
            let name =
                last_name(path).ok_or_else(|| refuse(&at, format!("`{path}` does not end in a name")))?;
            if name == SETTINGS_FILE || taken.contains(&name.as_str()) || copied.contains_key(&name) {
                return Err(refuse(
                    &at,
                    format!("something else is already called `{name}` where the program runs"),
                ));
            }
            copied.insert(name, files.tree(&setting(&at), path)?);
        }
        let (run, program) = match (&self.run, &self.shell) {
            (Some(run), None) => {
                let mut run: Vec<String> = run.iter().map(text_of).collect();
                let (name, at) = (std::mem::take(&mut run[0]), setting("run.0"));
                let path = which::which(if name.contains('/') { files.path(&at, &name) } else { name.clone().into() }).map_err(|_| {
                    refuse("run.0", format!("there is no program `{name}`, or it may not be executed"))
                        .help("`run` lists the program and then each argument; write ./NAME for one beside this file")
                })?;
                let program = files.tree_at(&at, &path)?;
                name.contains('/').then(|| files.note(&at, &name, program.digest));
                run[0] = last_name(&name).unwrap_or_default();
                (run, Some(program))
            }
            (None, Some(script)) => (["sh", "-ec", script].map(String::from).to_vec(), None),
            _ => {
                return Err(refuse("", "give either `run` or `shell`".into())
                    .help("as in `run: [python3, script.py]`"));
            }
        };
        let mut settings = self.settings.clone();
        settings.values_mut().for_each(Value::sort_all_objects);
        let arguments = || {
            run.iter()
                .map(|argument| fill_in(argument, &settings))
                .enumerate()
                .skip(1)
                .filter(|_| program.is_some())
        };
        let is_file = |argument: &String| files.path(&setting("run"), argument).is_file();
        let named = arguments().filter(|(_, argument)| argument.starts_with('/') && is_file(argument));
        Ok(Program {
            named_files: named
                .map(|(index, path)| Ok((index, files.tree_at(&setting("run"), path.as_ref())?)))
                .collect::<Result<_, Invalid>>()?,
            undeclared: arguments().map(|(_, argument)| argument).find(|name| {
                !name.starts_with('/')
                    && is_file(name)
                    && !copied.contains_key(name)
                    && !taken.contains(&name.as_str())
            }),
            files: copied,
            env: self.env.iter().map(|(name, value)| (name.clone(), text_of(value))).collect(),
            timeout: self.timeout,
            retries: self.retries,
            run,
            program,
            settings,
        })
    }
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
