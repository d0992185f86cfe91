//! The ionisation and thermal history.

mod plasma;
mod reionisation;

use lssflow_numerics::interpolate::Table;

use crate::background::Background;
use crate::constants::*;
use plasma::Plasma;
use reionisation::Reionisation;

/// z = 22,000: everything is ionised before this.
const FIRST_LN_A: f64 = -10.0;
const STEPS: usize = 4000;

/// The primordial helium mass fraction: a fit, within 0.0003 for 0.006 < ω_b < 0.038, to the
/// PRIMAT nucleosynthesis table that CAMB ships, at N_eff = 3.046.
pub fn helium_fraction(omega_b: f64) -> f64 {
    let x = (omega_b / 0.0224).ln();
    0.24580 + 0.00957 * x - 0.00158 * x * x
}

pub struct ThermalHistory {
    /// Free electrons per hydrogen nucleus, and a × the baryons' sound speed squared.
    by_ln_a: Table<2>,
    /// n_H σ_T today, in 1/Mpc.
    opacity_today: f64,
}

impl ThermalHistory {
    /// Without reionisation, which the matter does not feel.
    pub fn new(background: &Background) -> Self {
        Self::with(background, None)
    }

    /// With reionisation to an optical `depth`.
    pub fn reionised(background: &Background, depth: f64) -> Self {
        Self::with(background, Some(depth))
    }

    fn with(background: &Background, depth: Option<f64>) -> Self {
        let helium_mass = helium_fraction(background.universe.omega_b);
        let hydrogen_today = DENSITY_UNIT * background.universe.omega_b * (1.0 - helium_mass) / HYDROGEN_MASS;
        let helium = helium_mass / (HELIUM_TO_HYDROGEN_MASS * (1.0 - helium_mass));
        let (step, opacity_today) =
            (-FIRST_LN_A / STEPS as f64, hydrogen_today * THOMSON_CROSS_SECTION * MEGAPARSEC);
        let reionisation =
            depth.map(|depth| Reionisation::with_depth(depth, helium, opacity_today, background));
        // The ionised fractions of hydrogen and helium, and T_matter / T_photons.
        let (mut state, mut before) = ([1.0; 3], [1.0; 3]);
        let rows = (0..=STEPS).map(|i| {
            let ln_a = FIRST_LN_A + step * i as f64;
            let a = ln_a.exp();
            let plasma = Plasma {
                ln_a,
                hubble: background.conformal_hubble(ln_a) / a * SPEED_OF_LIGHT / MEGAPARSEC,
                hydrogen: hydrogen_today / a.powi(3),
                helium,
                photon_temperature: CMB_TEMPERATURE / a,
            };
            // Second-order backward differences: y = known + (2/3) step × dy/dln a.
            let known = std::array::from_fn(|j| (4.0 * state[j] - before[j]) / 3.0);
            before = state;
            let mut electrons = 0.0;
            for _ in 0..3 {
                electrons = plasma.relax(&mut state, known, step * 2.0 / 3.0);
            }
            let ln_temperature_slope = (state[2] - known[2]) * 1.5 / (step * state[2]) - 1.0;
            let particles_per_mass = (1.0 - helium_mass) * (1.0 + helium + electrons) / HYDROGEN_MASS;
            let thermal =
                BOLTZMANN * CMB_TEMPERATURE * state[2] * particles_per_mass / SPEED_OF_LIGHT.powi(2);
            let electrons = reionisation.map_or(electrons, |later| later.electrons(1.0 / a - 1.0, electrons));
            [electrons, thermal * (1.0 - ln_temperature_slope / 3.0)]
        });
        Self { by_ln_a: Table::new(FIRST_LN_A, step, rows.collect()), opacity_today }
    }

    /// x_e = n_e / n_H.
    pub fn free_electrons(&self, ln_a: f64) -> f64 {
        self.by_ln_a.at(ln_a)[0]
    }

    /// The Thomson rate κ′ = a n_e σ_T in 1/Mpc, and the baryons' sound speed squared.
    pub fn opacity_and_sound_speed(&self, ln_a: f64) -> (f64, f64) {
        let ([electrons, thermal], inverse_a) = (self.by_ln_a.at(ln_a), (-ln_a).exp());
        (self.opacity_today * electrons * inverse_a * inverse_a, thermal * inverse_a)
    }
}
