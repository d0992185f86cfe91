//! A scratch folder with a pipeline in it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub const TINY: &str = include_str!("tiny.yaml");

pub struct Project(tempfile::TempDir);

pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// The stages of a `--json` run.
pub struct Stages(Vec<Value>);

impl Stages {
    pub fn parse(json: &str) -> Self {
        Self(serde_json::from_str::<Value>(json).unwrap()["stages"].as_array().unwrap().clone())
    }

    /// The names of those with a status, joined by spaces.
    pub fn with(&self, status: &str) -> String {
        let names = self
            .0
            .iter()
            .filter(|stage| stage["status"] == status)
            .map(|stage| stage["name"].as_str().unwrap());
        names.collect::<Vec<_>>().join(" ")
    }

    pub fn get(&self, name: &str) -> &Value {
        self.0.iter().find(|stage| stage["name"] == name).unwrap()
    }
}

/// Every file below a folder.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

impl Project {
    pub fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write("p.yaml", TINY);
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lssflow"));
        command.current_dir(self.0.path()).env_remove("LSSFLOW_CACHE").args(arguments.split_whitespace());
        command
    }

    pub fn call(&self, arguments: &str) -> Output {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Output {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Runs `p.yaml`, which must succeed.
    pub fn run(&self, options: &str) -> Stages {
        let output = self.call(&format!("run p.yaml --json {options}"));
        assert_eq!(output.code, 0, "{options}: {}", output.stderr);
        Stages::parse(&output.stdout)
    }

    /// A JSON file under `results/tiny`.
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path("results/tiny").join(name)).unwrap()).unwrap()
    }

    /// An array under `results/tiny`.
    pub fn npy(&self, name: &str) -> ndarray::ArrayD<f64> {
        ndarray_npy::read_npy(self.path("results/tiny").join(name)).unwrap()
    }

    /// The digest of each result, without lssflow's hidden files or the page, which holds timings.
    pub fn results(&self) -> BTreeMap<PathBuf, String> {
        let files = files_in(&self.path("results")).into_iter().filter(|path| {
            !path.file_name().unwrap().to_string_lossy().starts_with('.') && !path.ends_with("index.html")
        });
        let digest = |path: &Path| lssflow::engine::Digest::of(&fs::read(path).unwrap()).to_string();
        files.map(|path| (path.strip_prefix(self.0.path()).unwrap().to_owned(), digest(&path))).collect()
    }
}
