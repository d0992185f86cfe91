//! The Fourier transform of an NFW halo that ends at c scale radii, on a fixed ladder of wavenumbers.

use std::sync::LazyLock;

use lssflow_numerics::interpolate::cubic_weights;
use lssflow_numerics::simd::{exp, ln, sin_cos};

/// The one-halo term is smooth, so it is computed on these few wavenumbers, in 1/Mpc.
pub const NODES: usize = 40;
pub const FIRST_LN_K: f64 = -4.8;
pub const LN_K_STEP: f64 = 0.3;

/// Rows of the table from one wavenumber to the next. All wavenumbers then share one set of cubic weights.
const STRIDE: usize = 6;
const FIRST_LN_X: f64 = -24.0;
const LN_X_STEP: f64 = LN_K_STEP / STRIDE as f64;
/// The rows at which the first wavenumber may fall.
const STARTS: usize = 120 * STRIDE;

pub struct Nfw {
    k: [f64; NODES],
    /// The auxiliary functions of the sine and cosine integrals, as f − 1/x and g, against ln x:
    /// f = ∫ e^(−xt)/(1 + t²) dt and g = ∫ t e^(−xt)/(1 + t²) dt. Row i is at [i % STRIDE][i / STRIDE].
    auxiliary: [[Vec<f64>; STRIDE]; 2],
}

pub static NFW: LazyLock<Nfw> = LazyLock::new(|| {
    let nodes: Vec<f64> = (-140..64).map(|i| (0.25 * f64::from(i)).exp()).collect();
    let integral = |row: usize, side: usize| {
        let x = (FIRST_LN_X + LN_X_STEP * row as f64).exp();
        nodes.iter().map(|t| [-t, 1.0][side] * 0.25 * t * t * exp(-x * t) / (1.0 + t * t)).sum()
    };
    let rows =
        |side, first| (0..STARTS / STRIDE + NODES).map(|i| integral(first + STRIDE * i, side)).collect();
    Nfw {
        k: std::array::from_fn(|i| (FIRST_LN_K + LN_K_STEP * i as f64).exp()),
        auxiliary: [0, 1].map(|side| std::array::from_fn(|first| rows(side, first))),
    }
});

impl Nfw {
    /// One auxiliary function at x = k r, for every k.
    #[inline(always)]
    fn auxiliary(&self, side: usize, ln_radius: f64) -> [f64; NODES] {
        let position = (FIRST_LN_K + ln_radius - FIRST_LN_X) / LN_X_STEP;
        let (first, weights) = cubic_weights(position.clamp(0.0, STARTS as f64), STARTS);
        let mut values = [0.0; NODES];
        for (row, weight) in (first..).zip(weights) {
            let rows = &self.auxiliary[side][row % STRIDE][row / STRIDE..][..NODES];
            for i in 0..NODES {
                values[i] += weight * rows[i];
            }
        }
        values
    }

    /// u(k), with u(0) = 1.
    #[inline(always)]
    pub fn windows(&self, ln_virial_radius: f64, concentration: f64) -> [f64; NODES] {
        let (radius, ln_1pc) = (exp(ln_virial_radius), ln(1.0 + concentration));
        let ln_scale_radius = ln_virial_radius - ln(concentration);
        let norm = 1.0 / (ln_1pc - concentration / (1.0 + concentration));
        let (f, g) =
            (self.auxiliary(0, ln_scale_radius + ln_1pc), self.auxiliary(1, ln_scale_radius + ln_1pc));
        let mut windows = self.auxiliary(1, ln_scale_radius);
        for i in 0..NODES {
            let phase = self.k[i] * radius;
            let (sin, cos) = sin_cos(phase);
            // Far out, the ringing of the halo's edge has died away.
            let edge = if phase > 100.0 { 0.0 } else { f[i] * sin - g[i] * cos };
            windows[i] = if phase < 0.005 { 1.0 } else { (windows[i] + edge) * norm };
        }
        windows
    }
}

#[cfg(test)]
mod tests {
    use super::NFW;

    #[test]
    fn the_window_is_the_integral_of_the_profile() {
        for (concentration, node) in [(4.0, 0), (4.0, 18), (15.0, 12), (15.0, 28)] {
            let (k, radii) = (NFW.k[node], (0..200_000).map(|i| (f64::from(i) + 0.5) / 200_000.0));
            let mass = |r: f64| r / (1.0 + concentration * r).powi(2);
            let brute = radii.clone().map(|r| mass(r) * (k * r).sin() / (k * r)).sum::<f64>()
                / radii.map(mass).sum::<f64>();
            assert!((NFW.windows(0.0, concentration)[node] - brute).abs() < 2e-5, "{concentration} {k}");
        }
    }
}
