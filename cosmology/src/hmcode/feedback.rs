//! Baryonic feedback, which drives gas out of haloes and turns some into stars.

use std::f64::consts::LN_10;

use super::haloes::{Halo, History, one_halo};

/// log₁₀(T_AGN/K)
#[derive(Clone, Copy)]
pub struct Feedback(pub f64);

impl Feedback {
    /// The concentration, the share of stars and the mass that has lost half its gas, each as X and
    /// X_z of X(z) = X 10^(z X_z).
    fn fits(self) -> [[f64; 2]; 3] {
        let heat = self.0 - 7.8;
        [
            [3.44 - 0.496 * heat, -0.0671 - 0.0371 * heat],
            [0.0201 - 0.0030 * heat, 0.409 + 0.0224 * heat],
            [10f64.powf(13.87 + 1.81 * heat), -0.108 + 0.195 * heat],
        ]
    }

    /// The one-halo terms of the response to feedback: with the fitted share of stars, with all
    /// baryons in stars, and with no feedback.
    pub(super) fn one_halo_terms(
        self,
        history: &History,
        haloes: &[Halo],
        z: f64,
        ln_k: &[f64],
    ) -> [Vec<f64>; 3] {
        let [concentration, stars, half_gas_mass] =
            self.fits().map(|[today, rate]| today * (LN_10 * rate * z).exp());
        let (cold, baryons) = (1.0 - history.neutrinos, history.baryons);
        let shares = |mass: f64| {
            [stars, baryons].map(|stars| {
                [cold - baryons + (baryons - stars) / (1.0 + (half_gas_mass / mass).powi(2)), stars]
            })
        };
        let ([fitted, capped], [plain]) = (
            one_halo(haloes, [concentration, 0.0], shares, ln_k),
            one_halo(haloes, [4.0, 0.0], |_| [[cold, 0.0]], ln_k),
        );
        [fitted, capped, plain]
    }

    /// The redshift beyond which the fitted share of stars would pass that of all `baryons`.
    pub(super) fn kink(self, baryons: f64) -> f64 {
        let [_, [today, rate], _] = self.fits();
        (baryons / today).log10() / rate
    }
}
