//! What a kind of stage declares, and the registry of kinds.

use std::path::PathBuf;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::document::{Document, read_text};
use crate::fingerprint::Fingerprint;
use crate::{Artefact, Context, Invalid, schema};

/// The name and digest of each source behind a result.
pub type Code = &'static [(&'static str, &'static str)];

/// The top-level sections of a pipeline file that stages share.
pub trait Sections: DeserializeOwned + JsonSchema + 'static {
    /// Checks what a schema cannot.
    fn check(&self) -> Result<(), Invalid>;
}

/// An artefact that a stage reads.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    pub artefact: &'static str,
    pub scope: Scope,
    pub required: bool,
}

/// Where a need is met.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// By one of the stages in `needs`.
    Listed,
    /// By one of those, or else by the nearest stage further upstream.
    Upstream,
    /// By every stage in `needs` that makes it. Their names are then part of the key.
    EachListed,
    /// By every stage that this one depends on, however far upstream.
    Lineage,
}

impl Need {
    /// For [`Context::lineage`].
    pub const LINEAGE: Self =
        Self { artefact: "settings of earlier stages", scope: Scope::Lineage, required: false };

    pub const fn of<T: Artefact>() -> Self {
        Self { artefact: T::NAME, scope: Scope::Listed, required: true }
    }

    /// For what an input was itself made with, such as the priors behind a network.
    pub const fn upstream<T: Artefact>() -> Self {
        Self { scope: Scope::Upstream, ..Self::of::<T>() }
    }

    pub const fn each<T: Artefact>() -> Self {
        Self { scope: Scope::EachListed, ..Self::of::<T>().optional() }
    }

    pub const fn optional(self) -> Self {
        Self { required: false, ..self }
    }
}

/// A kind of stage. The type itself is the stage's settings, and its doc comments are their help.
///
/// [`Stage::run`] sees only the settings, the view and the inputs. All three are in the key.
pub trait Stage: Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static {
    const KIND: &'static str;
    const CODE: Code;
    const NEEDS: &'static [Need];
    /// The [`Artefact::NAME`] of each output.
    const MAKES: &'static [&'static str];
    type Sections: Sections;
    /// What the stage reads from shared sections and from files.
    type View: Serialize + Send + Sync;

    /// Checks the settings, fills in those that depend on others, and takes the view.
    fn prepare(&mut self, setup: &Setup<Self::Sections>) -> Result<Self::View, Invalid>;

    /// Whether these settings use one of [`Stage::NEEDS`]. An unused one may be listed or left out.
    fn reads(&self, _view: &Self::View, _artefact: &str) -> bool {
        true
    }

    fn run(&self, view: &Self::View, context: &Context) -> Result<()>;
}

/// What a stage may consult while the pipeline is read.
pub struct Setup<'a, S> {
    pub sections: &'a S,
    pub pipeline_name: &'a str,
    pub(crate) document: &'a Document,
    pub(crate) stage: &'a str,
}

impl<S> Setup<'_, S> {
    /// The text of the file that `setting` names, relative to the pipeline file that names it.
    pub fn read_text(&self, setting: &str, name: &str, max_bytes: u64) -> Result<String, Invalid> {
        let path: PathBuf =
            self.document.folder_of(&["stages", self.stage, setting].map(String::from)).join(name);
        read_text(&path, max_bytes)
            .map_err(|error| Invalid::setting(setting, format!("cannot read {}: {error}", path.display())))
    }
}

type Work = Box<dyn Fn(&Context) -> Result<()> + Send + Sync>;

/// A stage that is ready to run, with its type erased.
pub(crate) struct Job {
    /// Without its inputs.
    pub fingerprint: Fingerprint,
    pub reads: Vec<Need>,
    pub work: Work,
}

pub struct Kind<S> {
    pub name: &'static str,
    pub needs: &'static [Need],
    pub makes: &'static [&'static str],
    pub schema: fn() -> Value,
    pub(crate) prepare: fn(Value, &Setup<S>) -> Result<Job, Invalid>,
}

pub struct Registry<S> {
    pub kinds: Vec<Kind<S>>,
}

impl<S> Default for Registry<S> {
    fn default() -> Self {
        Self { kinds: Vec::new() }
    }
}

impl<S> Registry<S> {
    pub fn with<T: Stage<Sections = S>>(mut self) -> Self {
        self.kinds.push(Kind {
            name: T::KIND,
            needs: T::NEEDS,
            makes: T::MAKES,
            schema: schema::schema_of::<T>,
            prepare: prepare::<T>,
        });
        self
    }
}

fn prepare<T: Stage>(settings: Value, setup: &Setup<T::Sections>) -> Result<Job, Invalid> {
    let mut stage: T = schema::decode(settings, &["kind", "needs"])?;
    let view = stage.prepare(setup)?;
    let mut fingerprint = Fingerprint::new(T::KIND, T::CODE);
    for value in [serde_json::to_value(&stage), serde_json::to_value(&view)] {
        fingerprint.add_settings(&value.map_err(|error| Invalid::setting("", error))?);
    }
    let reads = T::NEEDS.iter().copied().filter(|need| stage.reads(&view, need.artefact)).collect();
    Ok(Job { fingerprint, reads, work: Box::new(move |context| stage.run(&view, context)) })
}
