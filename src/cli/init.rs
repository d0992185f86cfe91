//! `lssflow init`

use std::io::{ErrorKind, Write};

use anyhow::Result;
use clap::ValueEnum;
use lssflow::engine::BadInput;

#[derive(Clone, Copy, ValueEnum)]
pub enum Template {
    /// The ΛCDM analysis of arXiv:2403.14750 at full size
    Lcdm,
    /// The same graph, small enough for a first try
    Quick,
}

pub fn write(template: Template) -> Result<String> {
    let (name, text) = match template {
        Template::Lcdm => ("lcdm.yaml", include_str!("../../pipelines/lcdm.yaml")),
        Template::Quick => ("quick.yaml", include_str!("../../pipelines/quick.yaml")),
    };
    match std::fs::File::create_new(name).and_then(|mut file| file.write_all(text.as_bytes())) {
        Ok(()) => Ok(format!("Wrote {name}. Next: lssflow run {name}\n")),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(BadInput(format!("{name} already exists; move it first")).into())
        }
        Err(error) => anyhow::bail!("cannot write {name}: {error}"),
    }
}
