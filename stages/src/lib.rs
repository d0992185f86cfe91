//! The built-in stage kinds. Each is one file in `kinds/`, with its own digest in cache keys.
//! The other modules are shared, and enter every key.

/// The sources behind a result: the shared modules, a kind's own, and the named crates.
macro_rules! code {
    ($($kind:literal)?; $($library:ident),*) => {
        &[
            ("lssflow_stages", env!("SOURCE_DIGEST")),
            $(("this stage", env!(concat!("MODULE_DIGEST_", $kind))),)?
            ("lssflow_numerics", lssflow_numerics::SOURCE_DIGEST),
            ("lssflow_formats", lssflow_formats::SOURCE_DIGEST),
            $((stringify!($library), $library::SOURCE_DIGEST),)*
        ]
    };
}

pub mod artefacts;
mod bank;
mod files;
mod forward;
mod kinds;
mod sections;
pub mod summary;

pub use kinds::registry;
pub use sections::Analysis;
