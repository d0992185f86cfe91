//! What a survey measures: its noise, its probes and its scale cuts.

use std::collections::{BTreeMap, BTreeSet};

use ndarray::Array2;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::layout::{DataLayout, Probe, Spectrum};

/// What decides the noise, and which of the spectra are used.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Survey {
    /// The observed share of the sky.
    #[schemars(range(min = 1e-6, max = 1))]
    pub f_sky: f64,
    /// Galaxies per square arcminute, in all bins together.
    #[schemars(range(min = 1e-4, max = 1e4))]
    pub n_gal: f64,
    /// Shape noise: the shear noise is σ_e²/n.
    #[schemars(range(min = 0.001, max = 2))]
    pub sigma_e: f64,
    /// Any of shear, cross and clustering.
    #[schemars(length(min = 1))]
    pub probes: BTreeSet<Probe>,
    pub cuts: Cuts,
}

impl Default for Survey {
    fn default() -> Self {
        Self { f_sky: 0.35, n_gal: 30.0, sigma_e: 0.3, probes: Probe::ALL.into(), cuts: Cuts::default() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cuts {
    pub shear: ProbeCut,
    pub cross: ProbeCut,
    pub clustering: ProbeCut,
    /// Limits that replace the probe's for one spectrum, as in `GG_1_1: {ell_max: 300}`.
    pub spectra: BTreeMap<String, Scales>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProbeCut {
    /// Drops multipole bins whose centre is below this.
    #[schemars(range(min = 0))]
    pub ell_min: Option<f64>,
    /// Drops those whose centre is above this.
    #[schemars(range(min = 0))]
    pub ell_max: Option<f64>,
    /// The pairs of redshift bins to keep: `all`, `auto`, or a list such as `[[1, 3], [1, 4]]`.
    pub pairs: Pairs,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Scales {
    #[schemars(range(min = 0))]
    pub ell_min: Option<f64>,
    #[schemars(range(min = 0))]
    pub ell_max: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Pairs {
    Rule(PairRule),
    /// Counted from 1. In the cross probe, positions come first.
    Listed(BTreeSet<[usize; 2]>),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PairRule {
    All,
    Auto,
}

impl Default for Pairs {
    fn default() -> Self {
        Self::Rule(PairRule::All)
    }
}

impl Pairs {
    fn contains(&self, Spectrum { probe, bins: [i, j] }: Spectrum) -> bool {
        match self {
            Self::Rule(PairRule::All) => true,
            Self::Rule(PairRule::Auto) => i == j,
            Self::Listed(pairs) => {
                pairs.contains(&[i, j]) || (probe != Probe::Cross && pairs.contains(&[j, i]))
            }
        }
    }
}

impl Cuts {
    pub fn of(&self, probe: Probe) -> &ProbeCut {
        [&self.shear, &self.cross, &self.clustering][probe as usize]
    }
}

impl Survey {
    /// The range of multipoles used in a spectrum, unless it is left out whole.
    pub fn scales(&self, spectrum: Spectrum) -> Option<[f64; 2]> {
        let cut = self.cuts.of(spectrum.probe);
        let own =
            (!self.cuts.spectra.is_empty()).then(|| self.cuts.spectra.get(&spectrum.to_string()).copied());
        let Scales { ell_min, ell_max } = own.flatten().unwrap_or_default();
        (self.probes.contains(&spectrum.probe) && cut.pairs.contains(spectrum))
            .then(|| [ell_min.or(cut.ell_min).unwrap_or(0.0), ell_max.or(cut.ell_max).unwrap_or(f64::MAX)])
    }

    /// The spectra of which at least one multipole bin is used.
    pub fn used(&self, layout: &DataLayout) -> impl Iterator<Item = Spectrum> {
        let is_used = |[low, high]: [f64; 2]| layout.ell.iter().any(|ell| (low..=high).contains(ell));
        layout.spectra().filter(move |&spectrum| self.scales(spectrum).is_some_and(is_used))
    }

    /// Whether each entry of the data vector is used, [ℓ, spectrum].
    pub fn kept(&self, layout: &DataLayout) -> Array2<bool> {
        let scales: Vec<_> = layout.spectra().map(|spectrum| self.scales(spectrum)).collect();
        Array2::from_shape_fn((layout.ell.len(), scales.len()), |(i, spectrum)| {
            scales[spectrum].is_some_and(|[low, high]| (low..=high).contains(&layout.ell[i]))
        })
    }
}
