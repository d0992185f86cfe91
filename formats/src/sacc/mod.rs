//! Harmonic-space SACC files: redshift distributions, spectra, bandpower windows and a covariance.

mod read;
mod write;

use std::sync::Arc;

use ndarray::Array2;
pub(crate) use read::role_named;

/// (ℓ, weight) pairs, which are summed as they are.
pub type Window = Arc<[(f64, f64)]>;

#[derive(Default)]
pub struct Sacc {
    /// The shear tracers, then the density ones, each in natural order: `bin_2` before `bin_10`.
    pub tracers: [Vec<Tracer>; 2],
    /// Those that nothing shows to be either.
    pub unassigned: Vec<Tracer>,
    pub data: Vec<Datum>,
    /// The data types of the rows that are not in `data`, such as B modes.
    pub ignored: Vec<String>,
    /// Blocks down the diagonal, each with its first row.
    pub covariance: Vec<(usize, Array2<f64>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tracer {
    pub name: String,
    pub z: Vec<f64>,
    pub nz: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Shear,
    Cross,
    Clustering,
}

pub struct Datum {
    pub kind: Kind,
    /// In a cross spectrum, the density tracer comes first.
    pub tracers: [String; 2],
    pub ell: f64,
    pub value: f64,
    pub window: Option<Window>,
    /// Its row of the covariance.
    pub row: usize,
}

impl Kind {
    const ALL: [Self; 3] = [Self::Shear, Self::Cross, Self::Clustering];

    fn data_type(self) -> &'static str {
        ["galaxy_shear_cl_ee", "galaxy_shearDensity_cl_e", "galaxy_density_cl"][self as usize]
    }

    /// For each of its two tracers: 0 for shear, 1 for density.
    pub fn roles(self) -> [usize; 2] {
        [[0, 0], [1, 0], [1, 1]][self as usize]
    }
}

impl std::fmt::Display for Datum {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "row {} ({} × {} at ℓ = {})", self.row, self.tracers[0], self.tracers[1], self.ell)
    }
}

impl Sacc {
    /// Zero between blocks, and if there is no covariance.
    pub fn covariance_of(&self, first: usize, second: usize) -> f64 {
        let block = self.covariance.partition_point(|(start, _)| *start <= first).checked_sub(1);
        let entry = block
            .map(|block| &self.covariance[block])
            .and_then(|(start, matrix)| matrix.get((first - start, second.checked_sub(*start)?)));
        entry.copied().unwrap_or(0.0)
    }
}
