//! The figures and tables of a page.

use anyhow::Result;
use lssflow_engine::Context;
use lssflow_report::Figure;
use lssflow_report::page::{Block, Cell};
use rayon::prelude::*;

use crate::files::WriteExt;

/// The figures so far, each under its file's stem.
#[derive(Default)]
pub struct Gallery(Vec<(String, Figure)>);

impl Gallery {
    pub fn add(&mut self, stem: impl Into<String>, figure: Figure, caption: &str) -> Block {
        let stem = stem.into();
        let block = Block::figure(&figure, &stem, caption);
        self.0.push((stem, figure));
        block
    }

    /// Writes each figure and its numbers under `figures/`.
    pub fn export(&self, context: &Context) -> Result<()> {
        self.0.par_iter().try_for_each(|(stem, figure)| {
            context.export(|files| {
                files.figure(&format!("figures/{stem}"), figure)?;
                files.bytes(&format!("figures/{stem}.json"), &serde_json::to_vec(&figure.numbers)?)
            })
        })
    }
}

pub fn table(
    heading: impl IntoIterator<Item = impl Into<String>>,
    rows: impl Iterator<Item = Vec<Cell>>,
) -> Block {
    Block::Table {
        summary: None,
        heading: heading.into_iter().map(Into::into).collect(),
        rows: rows.collect(),
    }
}
