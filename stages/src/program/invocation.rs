//! How a pipeline names a program, and the checks that turn that into a [`Program`].

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use lssflow_cosmology::model::Scalar;
use lssflow_cosmology::parameters::Name;
use lssflow_engine::{Files, Invalid, Tree};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Program, SETTINGS_FILE, fill_in, text_of};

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

fn last_name(path: &str) -> Option<String> {
    Some(Path::new(path).file_name()?.to_str()?.to_owned())
}

/// An error in the setting `name`. `place` is as for [`Invocation::resolve`].
fn refuse(place: &str, name: &str, message: String) -> Invalid {
    match place {
        "" => Invalid::setting(name, message),
        _ => Invalid::section(&format!("{place}{name}"), message),
    }
}

/// Finds a program on the PATH, or beside the pipeline if its name has a slash.
fn find_program(name: &str, place: &str, files: &Files) -> Result<Arc<Tree>, Invalid> {
    let (setting, is_path) = (format!("{place}run.0"), name.contains('/'));
    let path =
        which::which(if is_path { files.path(&setting, name) } else { name.into() }).map_err(|_| {
            refuse(place, "run.0", format!("there is no program `{name}`, or it may not be executed"))
                .help("`run` lists the program and then each argument; write ./NAME for one beside this file")
        })?;
    let program = files.tree_at(&setting, &path)?;
    if is_path {
        files.note(&setting, name, program.digest);
    }
    Ok(program)
}

impl Invocation {
    fn check_variable_names(&self, place: &str) -> Result<(), Invalid> {
        let mut names = self.settings.keys().chain(self.env.keys());
        let Some(name) = names.find(|name| Name::new(name.trim_start_matches('_')).is_none()) else {
            return Ok(());
        };
        let section = if self.settings.contains_key(name) { "settings" } else { "env" };
        Err(refuse(place, section, format!("`{name}` cannot be a variable's name"))
            .help("use letters, digits and _"))
    }

    /// Each of `files`, under the name that it has where the program runs.
    fn copies(
        &self,
        place: &str,
        taken: &[&str],
        files: &Files,
    ) -> Result<BTreeMap<String, Arc<Tree>>, Invalid> {
        let mut copies = BTreeMap::new();
        for (index, path) in self.files.iter().enumerate() {
            let at = format!("files.{index}");
            let name = last_name(path)
                .ok_or_else(|| refuse(place, &at, format!("`{path}` does not end in a name")))?;
            if name == SETTINGS_FILE || taken.contains(&name.as_str()) || copies.contains_key(&name) {
                let message = format!("something else is already called `{name}` where the program runs");
                return Err(refuse(place, &at, message));
            }
            copies.insert(name, files.tree(&format!("{place}{at}"), path)?);
        }
        Ok(copies)
    }

    /// The program's last name and its arguments, and the program itself unless it is the shell.
    fn command_line(&self, place: &str, files: &Files) -> Result<(Vec<String>, Option<Arc<Tree>>), Invalid> {
        match (&self.run, &self.shell) {
            (Some(run), None) => {
                let mut run: Vec<String> = run.iter().map(text_of).collect();
                let program = find_program(&run[0], place, files)?;
                run[0] = last_name(&run[0]).unwrap_or_default();
                Ok((run, Some(program)))
            }
            (None, Some(script)) => Ok((["sh", "-ec", script].map(String::from).to_vec(), None)),
            _ => Err(refuse(place, "", "give either `run` or `shell`".into())
                .help("as in `run: [python3, script.py]`")),
        }
    }

    /// `place` starts the dotted path of each setting. `taken` are names already used where it runs.
    pub fn resolve(&self, place: &str, taken: &[&str], files: &Files) -> Result<Program, Invalid> {
        self.check_variable_names(place)?;
        let copies = self.copies(place, taken, files)?;
        let (run, program) = self.command_line(place, files)?;
        let mut settings = self.settings.clone();
        settings.values_mut().for_each(Value::sort_all_objects);

        let (setting, mut named_files, mut undeclared) = (format!("{place}run"), BTreeMap::new(), None);
        let arguments = run.iter().enumerate().skip(1).filter(|_| program.is_some());
        for (index, argument) in arguments.map(|(index, argument)| (index, fill_in(argument, &settings))) {
            if !files.path(&setting, &argument).is_file() {
                continue;
            } else if argument.starts_with('/') {
                named_files.insert(index, files.tree_at(&setting, argument.as_ref())?);
            } else if !copies.contains_key(&argument) && !taken.contains(&argument.as_str()) {
                undeclared.get_or_insert(argument);
            }
        }
        Ok(Program {
            run,
            program,
            files: copies,
            named_files,
            settings,
            env: self.env.iter().map(|(name, value)| (name.clone(), text_of(value))).collect(),
            timeout: self.timeout,
            retries: self.retries,
            undeclared,
        })
    }
}
