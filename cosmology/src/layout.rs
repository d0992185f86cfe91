//! The meaning of each entry of a data vector.

use std::fmt;

use lssflow_numerics::linspace;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::Multipoles;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    Shear,
    Cross,
    Clustering,
}

impl Probe {
    /// In the order of the data vector.
    pub const ALL: [Self; 3] = [Self::Shear, Self::Cross, Self::Clustering];

    pub fn name(self) -> &'static str {
        ["shear", "cross", "clustering"][self as usize]
    }
}

/// One column of a data vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spectrum {
    pub probe: Probe,
    /// Counted from 1. In the cross probe, the bin of positions comes first.
    pub bins: [usize; 2],
}

/// `GL_3_7` is positions in bin 3 × shear in bin 7.
impl fmt::Display for Spectrum {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}_{}_{}", ["LL", "GL", "GG"][self.probe as usize], self.bins[0], self.bins[1])
    }
}

/// A data vector is [ℓ, spectrum].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataLayout {
    /// The redshift bins of shear.
    pub source_bins: usize,
    /// Those of galaxy positions.
    pub lens_bins: usize,
    /// The arithmetic centre of each multipole bin.
    pub ell: Vec<f64>,
    pub delta_ell: Vec<f64>,
    /// For measured data, the ℓ of each band of each spectrum. Entries past a spectrum's last are unused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bands: Option<Vec<Vec<f64>>>,
}

impl DataLayout {
    pub fn new([source_bins, lens_bins]: [usize; 2], multipoles: &Multipoles) -> Self {
        let Multipoles { min, max, bins } = *multipoles;
        let edges: Vec<f64> =
            linspace(0.0, 1.0, bins + 1).map(|share| min * (max / min).powf(share)).collect();
        Self {
            source_bins,
            lens_bins,
            ell: edges.windows(2).map(|edge| 0.5 * (edge[0] + edge[1])).collect(),
            delta_ell: edges.windows(2).map(|edge| edge[1] - edge[0]).collect(),
            bands: None,
        }
    }

    /// In the order LL (i ≤ j), GL (all), GG (i ≤ j).
    pub fn spectra(&self) -> impl Iterator<Item = Spectrum> + use<> {
        let (sources, lenses) = (self.source_bins, self.lens_bins);
        let sizes = [(sources, sources), (lenses, sources), (lenses, lenses)];
        Probe::ALL.into_iter().zip(sizes).flat_map(|(probe, (rows, columns))| {
            let first = move |i| if probe == Probe::Cross { 1 } else { i };
            (1..=rows).flat_map(move |i| (first(i)..=columns).map(move |j| Spectrum { probe, bins: [i, j] }))
        })
    }

    /// The multipoles of the spectrum in a column.
    pub fn ell_of(&self, column: usize) -> &[f64] {
        self.bands.as_ref().map_or(&self.ell, |bands| &bands[column])
    }

    pub fn fields(&self) -> usize {
        self.source_bins + self.lens_bins
    }

    /// The two fields of a spectrum, from 0. Shear fields come first, then positions.
    pub fn fields_of(&self, Spectrum { probe, bins: [i, j] }: Spectrum) -> (usize, usize) {
        let offset = |is_position: bool| if is_position { self.source_bins } else { 0 };
        (offset(probe != Probe::Shear) + i - 1, offset(probe == Probe::Clustering) + j - 1)
    }

    /// The fields of each spectrum.
    pub fn pairs(&self) -> Vec<(usize, usize)> {
        self.spectra().map(|spectrum| self.fields_of(spectrum)).collect()
    }

    pub fn labels(&self) -> Vec<String> {
        self.spectra().map(|spectrum| spectrum.to_string()).collect()
    }

    /// The length of a flattened data vector.
    pub fn entries(&self) -> usize {
        self.ell.len() * self.fields() * (self.fields() + 1) / 2
    }
}
