//! The built-in stage kinds.
//!
//! | Module | Holds |
//! |---|---|
//! | `kinds` | One file a kind, and the helpers that only some kinds use |
//! | `sections` | The shared sections of a pipeline file, and their checks |
//! | `artefacts`, `constraints`, `summary` | What passes between stages |
//! | `forward`, `experiment`, `cmb`, `solvers` | The built-in model, as stages call it |
//! | `source`, `own`, `program` | Simulators, and the user's own programs |
//!
//! Each file of `kinds/` has a digest of its own, and enters only the keys whose `code!` names it.
//! Every other module enters every key, so plots and pages belong in `kinds/`.

/// The sources behind a result: the shared modules, the named ones in `kinds/`, and the named crates.
macro_rules! code {
    ($($module:literal),*; $($library:ident),*) => {
        &[
            ("lssflow_stages", env!("SOURCE_DIGEST")),
            $((concat!("kinds/", $module, ".rs"), env!(concat!("MODULE_DIGEST_", $module))),)*
            ("lssflow_numerics", lssflow_numerics::SOURCE_DIGEST),
            ("lssflow_formats", lssflow_formats::SOURCE_DIGEST),
            $((stringify!($library), $library::SOURCE_DIGEST),)*
        ]
    };
}

pub mod artefacts;
pub mod constraints;
pub mod summary;

mod cmb;
mod experiment;
mod files;
mod foreign;
mod forward;
mod headlines;
mod kinds;
mod own;
mod program;
mod sacc_file;
mod sections;
mod solvers;
mod source;

pub use kinds::{comparison_table, registry, summary_text};
pub use own::Library;
pub use sections::Analysis;
