//! Momentum integrals of a Fermi–Dirac species. Momenta q and the mass are in units of its
//! temperature, so ε = √(q² + y²) with y = m a / T₀.

use std::sync::LazyLock;

use lssflow_numerics::interpolate::Table;
use lssflow_numerics::quadrature::{gauss_legendre, gauss_rule};

/// ∫ q³ f(q) dq = 7π⁴/120.
const MASSLESS_DENSITY: f64 = 5.682_196_976_983_475;

fn occupation(q: f64) -> f64 {
    1.0 / (q.exp() + 1.0)
}

fn fine_momenta() -> Vec<(f64, f64)> {
    [gauss_legendre(0.0, 4.0, 16), gauss_legendre(4.0, 40.0, 32)].concat()
}

/// Density and pressure, over the density of the same species without mass.
pub fn density_and_pressure(y: f64) -> [f64; 2] {
    const STEP: f64 = 0.025;
    static BY_LN_1P_Y: LazyLock<Table<2>> = LazyLock::new(|| {
        let weights: Vec<_> = (fine_momenta().into_iter())
            .map(|(q, dq)| (q, q * q * occupation(q) * dq / MASSLESS_DENSITY))
            .collect();
        let row = |i| {
            let y = (STEP * f64::from(i)).exp_m1();
            weights.iter().fold([0.0; 2], |[density, pressure], &(q, weight)| {
                let energy = (q * q + y * y).sqrt();
                [density + weight * energy, pressure + weight * q * q / (3.0 * energy)]
            })
        };
        Table::new(0.0, STEP, (0..400).map(row).collect())
    });
    BY_LN_1P_Y.at(y.ln_1p())
}

/// Momenta and weights for ∫ −¼ q³ f′(q) g(q) dq, over the massless density. The rule is exact
/// for the relativistic (g = q) and the slow (g = 1) limits.
pub fn perturbation_momenta(count: usize) -> Vec<(f64, f64)> {
    let measure: Vec<_> = (fine_momenta().into_iter())
        .map(|(q, dq)| (q, q * q * occupation(q) * (1.0 - occupation(q)) * dq))
        .collect();
    gauss_rule(&measure, count).into_iter().map(|(q, w)| (q, 0.25 * q * w / MASSLESS_DENSITY)).collect()
}
