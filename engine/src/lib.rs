//! Reads a pipeline file into a graph of stages, and runs those whose results are not cached.
//! It knows no cosmology: a [`Registry`] supplies the stage kinds.

mod artefact;
mod context;
mod diagnostic;
mod document;
mod export;
mod fingerprint;
mod pipeline;
mod plan;
mod scheduler;
pub mod schema;
mod stage;
mod wiring;
mod yaml;

pub use artefact::{Artefact, Part, Reader, Stored, Writer};
pub use context::{Ancestor, Context, Interrupted};
pub use diagnostic::{BadInput, Invalid};
pub use fingerprint::digest_of;
pub use lssflow_cache::{Digest, Object, Store};
pub use pipeline::{Node, Pipeline};
pub use plan::{Plan, Prospect};
pub use scheduler::{Observer, Report, Run, Status};
pub use stage::{Code, Kind, Need, Registry, Scope, Sections, Setup, Stage};
