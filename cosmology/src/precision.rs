//! Numerical settings, apart from physical parameters. The defaults meet docs/accuracy.md.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What decides the accuracy of the linear power spectrum.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SolverPrecision {
    /// Divides every time step.
    #[schemars(range(min = 1, max = 20))]
    pub time_sampling: f64,
    /// Multiplies the density of wavenumbers.
    #[schemars(range(min = 0.5, max = 8))]
    pub k_sampling: f64,
    /// The last wavenumber solved for, in 1/Mpc. Beyond it, δ grows as ln k.
    #[schemars(range(min = 5, max = 200))]
    pub k_max: f64,
    /// Redshifts at which the transfer function is stored.
    #[schemars(range(min = 6, max = 24))]
    pub redshifts: usize,
    /// The last multipole of photon temperature and of polarisation.
    #[schemars(range(min = 6, max = 100))]
    pub photon_multipoles: usize,
    /// The last multipole of the neutrino hierarchies.
    #[schemars(range(min = 8, max = 200))]
    pub neutrino_multipoles: usize,
    /// Momenta that sample the massive neutrino.
    #[schemars(range(min = 3, max = 12))]
    pub neutrino_momenta: usize,
    /// Delays the switch from hierarchies to free streaming.
    #[schemars(range(min = 1, max = 20))]
    pub streaming_delay: f64,
}

impl Default for SolverPrecision {
    fn default() -> Self {
        Self {
            time_sampling: 1.0,
            k_sampling: 1.0,
            k_max: 25.0,
            redshifts: 10,
            photon_multipoles: 10,
            neutrino_multipoles: 24,
            neutrino_momenta: 5,
            streaming_delay: 1.0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Precision {
    /// The Boltzmann solver's settings.
    pub solver: SolverPrecision,
    /// Redshifts in the Limber integral, rounded up to a multiple of 8.
    #[schemars(range(min = 32, max = 2048))]
    pub limber_nodes: usize,
}

impl Default for Precision {
    fn default() -> Self {
        Self { solver: SolverPrecision::default(), limber_nodes: 128 }
    }
}
