//! Reionisation as a tanh in (1 + z)^(3/2) (Lewis 2008, Appendix B), with helium's second electron later.

use lssflow_numerics::{bisect, linspace};

use crate::background::Background;

const WIDTH: f64 = 0.5;
/// The redshift and the width of helium's second ionisation.
const HELIUM_STEP: [f64; 2] = [3.5, 0.4];
/// Where the midpoint is looked for.
const REDSHIFTS: [f64; 2] = [0.0, 120.0];

#[derive(Clone, Copy)]
pub struct Reionisation {
    redshift: f64,
    /// n_He / n_H.
    helium: f64,
}

impl Reionisation {
    /// The one whose own electrons give the optical `depth`. `opacity_today` is n_H σ_T in 1/Mpc.
    pub fn with_depth(depth: f64, helium: f64, opacity_today: f64, background: &Background) -> Self {
        const NODES: usize = 700;
        // dκ = x_e n_H σ_T dln a / (a² ℋ)
        let first = -(REDSHIFTS[1] + 8.0 * WIDTH).ln_1p();
        let path: Vec<(f64, f64)> = (linspace(first, 0.0, NODES).enumerate())
            .map(|(i, ln_a)| {
                let step = -first / (NODES - 1) as f64 * if i + 1 == NODES { 0.5 } else { 1.0 };
                let weight = step * opacity_today * (-2.0 * ln_a).exp() / background.conformal_hubble(ln_a);
                ((-ln_a).exp_m1(), weight)
            })
            .collect();
        let depth_at = |redshift| -> f64 {
            path.iter().map(|&(z, weight)| weight * Self { redshift, helium }.electrons(z, 0.0)).sum()
        };
        Self { redshift: bisect(REDSHIFTS[0], REDSHIFTS[1], |redshift| depth_at(redshift) - depth), helium }
    }

    /// x_e at `z`, where recombination left `residual`.
    pub fn electrons(&self, z: f64, residual: f64) -> f64 {
        let step = |x: f64| 1.0 / (1.0 + lssflow_numerics::simd::exp(-2.0 * x));
        let (then, now) = (1.0 + self.redshift, 1.0 + z);
        let first = step((then * then.sqrt() - now * now.sqrt()) / (1.5 * then.sqrt() * WIDTH));
        let second = step((HELIUM_STEP[0] - z) / HELIUM_STEP[1]);
        residual + first * (1.0 + self.helium - residual + self.helium * second)
    }
}
