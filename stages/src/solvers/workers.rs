//! Long-lived Python processes that run CLASS or CAMB. There is one for each call in progress.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use lssflow_engine::{Context, Files, Invalid, Process, Tree};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::program::Log;

pub const SCRIPT: &str = include_str!("worker.py");
const MARK: &[u8] = b"lssflow answer ";
const SETTING: &str = ".model.python";
const SECONDS_TO_START: u64 = 120;

struct Worker {
    process: Process,
    answers: Receiver<Vec<u8>>,
    log: Log,
}

type Awaited = Result<Result<Vec<u8>, RecvTimeoutError>>;

impl Worker {
    fn start(python: &Path, package: &str) -> Result<Self> {
        let log = Log::new(tempfile::tempfile()?);
        let mut command = Command::new(python);
        // The pool is what runs in parallel.
        command.args(["-u", "-c", SCRIPT, package]).env("OMP_NUM_THREADS", "1");
        let mut process =
            Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.writer()?))?;
        let (output, mut chatter, (sender, answers)) =
            (process.child.stdout.take(), log.writer()?, mpsc::channel());
        std::thread::spawn(move || {
            for line in output
                .into_iter()
                .flat_map(|output| BufReader::new(output).split(b'\n'))
                .map_while(Result::ok)
            {
                match line.strip_prefix(MARK) {
                    Some(answer) => drop(sender.send(answer.to_vec())),
                    None if line.is_empty() => {}
                    None => drop(chatter.write_all(&[&line[..], b"\n"].concat())),
                }
            }
        });
        Ok(Self { process, answers, log })
    }

    /// After an error, the worker is not to be asked again.
    fn ask<T: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        wait: impl Fn(&Receiver<Vec<u8>>) -> Awaited,
    ) -> Result<T> {
        #[derive(Deserialize)]
        struct Refusal {
            error: String,
        }
        let line = serde_json::to_string(request)? + "\n";
        // A dead worker shows below, as no answer.
        self.process.child.stdin.iter_mut().for_each(|input| drop(input.write_all(line.as_bytes())));
        let cause = match wait(&self.answers)? {
            Ok(answer) => match (serde_json::from_slice(&answer), serde_json::from_slice(&answer)) {
                (Ok(Refusal { error }), _) => bail!("{error}"),
                (_, Ok(answer)) => return self.log.clear().map(|()| answer),
                (_, Err(error)) => format!("its answer cannot be read: {error}"),
            },
            Err(RecvTimeoutError::Timeout) => {
                "it gave no answer in time; `model.timeout` sets how long to wait".into()
            }
            Err(RecvTimeoutError::Disconnected) => format!("it stopped ({})", self.process.finish()?),
        };
        Err(anyhow!("{cause}{}", self.log.ending()?))
    }
}

/// The paths of the Python called `name`, and of its `package`.
fn locate(
    package: &str,
    name: &OsStr,
    refuse: impl Fn(String) -> Invalid,
) -> Result<(PathBuf, PathBuf), Invalid> {
    #[derive(Deserialize)]
    struct Location {
        path: Option<PathBuf>,
    }
    let python = which::which(name).map_err(|_| {
        refuse(format!("there is no Python `{}` to run {package}", name.display())).help(format!(
            "with Python 3 installed, run `python3 -m venv .venv && .venv/bin/pip install {package}`, \
             and set `model.python: .venv/bin/python`"
        ))
    })?;
    let shown = python.display();
    let ask = |mut worker: Worker| {
        worker.ask(&json!({}), |answers| Ok(answers.recv_timeout(Duration::from_secs(SECONDS_TO_START))))
    };
    let Location { path } = (Worker::start(&python, package).and_then(ask))
        .map_err(|error| refuse(format!("{shown} does not run: {error:#}")))?;
    let path = path.ok_or_else(|| {
        refuse(format!("{shown} has no package {package}"))
            .help(format!("run `{shown} -m pip install {package}`, or name another Python in `model.python`"))
    })?;
    Ok((python, path))
}

/// It serialises as the digest of the package's installed files.
#[derive(Serialize)]
#[serde(transparent)]
pub struct Workers {
    code: Arc<Tree>,
    #[serde(skip)]
    python: PathBuf,
    #[serde(skip)]
    package: &'static str,
    #[serde(skip)]
    idle: Mutex<Vec<Worker>>,
}

impl Workers {
    /// Finds `package` without importing it. All stages and variants share the pool.
    pub fn find(package: &'static str, python: Option<&str>, files: &Files) -> Result<Arc<Self>, Invalid> {
        let beside_file = python.filter(|name| name.contains('/'));
        let name = beside_file.map(|name| files.path(SETTING, name).into_os_string());
        let name = name
            .or(python.map(Into::into))
            .or_else(|| std::env::var_os("LSSFLOW_PYTHON"))
            .unwrap_or("python3".into());
        let refuse = |message: String| {
            Invalid::section(if python.is_some() { SETTING } else { "model.solver" }, message)
        };
        let workers = files.shared(&(package, name.as_encoded_bytes()), || {
            let (python, path) = locate(package, &name, refuse)?;
            Ok(Self { code: files.tree_at(SETTING, &path)?, python, package, idle: Mutex::default() })
        })?;
        beside_file.into_iter().for_each(|name| files.note(SETTING, name, workers.code.digest));
        Ok(workers)
    }

    pub fn ask<T: DeserializeOwned>(
        &self,
        request: &impl Serialize,
        seconds: f64,
        context: &Context,
    ) -> Result<T> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let found = idle().pop();
        let is_new = found.is_none();
        let mut worker = found.map_or_else(|| Worker::start(&self.python, self.package), Ok)?;
        let answer = worker.ask(request, |answers| context.receive(answers, Some(seconds)))?;
        if is_new {
            // It has now loaded the package.
            self.code.check_unchanged()?;
        }
        idle().push(worker);
        Ok(answer)
    }
}
