//! The Gaussian noise of a simulator that makes none itself.

use std::sync::Arc;

use anyhow::{Result, ensure};
use lssflow_cosmology::measured::MeasuredCovariance;
use lssflow_engine::{Digest, Files, Invalid, digest_of};
use lssflow_formats::grid::Grid;
use ndarray::Array2;
use serde::Serialize;

use crate::artefacts::Matrix;

const SETTING: &str = "simulator.covariance";
const MAX_BYTES: u64 = 1 << 30;

#[derive(Serialize)]
#[serde(transparent)]
pub struct GivenCovariance {
    digest: Digest,
    #[serde(skip)]
    entries: usize,
    #[serde(skip)]
    matrix: Matrix,
}

impl GivenCovariance {
    pub(super) fn read(name: &str, files: &Files) -> Result<Arc<Self>, Invalid> {
        let refuse = |cause: String| Invalid::section(SETTING, format!("{name}: {cause}"));
        let bytes = files.read_bytes(SETTING, name, MAX_BYTES)?;
        files.shared(&Digest::of(&bytes), || {
            let grid = Grid::parse_vector_or_table(&bytes).map_err(|error| refuse(error.to_string()))?;
            let (rows, columns) = grid.values.dim();
            let blocks = if rows.min(columns) == 1 {
                grid.values
                    .iter()
                    .enumerate()
                    .map(|(entry, &variance)| (vec![entry], Array2::from_elem((1, 1), variance)))
                    .collect()
            } else {
                grid.check_symmetric().map_err(|error| refuse(error.to_string()))?;
                vec![((0..rows).collect(), grid.values.clone())]
            };
            let entries = rows.max(columns);
            let matrix = MeasuredCovariance::new((1, entries), blocks).map_err(|entry| {
                refuse(format!(
                    "entry {} has no variance left, given those before it: it is not positive definite",
                    entry + 1
                ))
            })?;
            Ok(Self {
                digest: digest_of(&(entries, grid.values.iter().collect::<Vec<_>>())),
                entries,
                matrix: Matrix::Measured(matrix),
            })
        })
    }

    /// For data of this many entries.
    pub fn matrix(&self, entries: usize) -> Result<&Matrix> {
        ensure!(
            entries == self.entries,
            "the data have {entries} entries, but `{SETTING}` has {}",
            self.entries
        );
        Ok(&self.matrix)
    }
}
