//! What HMcode takes from the linear power: the cold matter's σ(R), and the baryon wiggles.

use lssflow_numerics::interpolate::cubic_weights;
use lssflow_numerics::linalg::matmul;
use lssflow_numerics::simd::{dispatch, exp, ln};
use ndarray::{Array1, Array2, Axis};

use crate::background::Background;
use crate::constants::CMB_TEMPERATURE;
use crate::power::{LinearPower, PowerGrid};

/// Lagrangian radii, on the power grid's scale. Ten steps are a factor of 100 in mass.
pub const RADII: usize = 80;
pub const LN_RADIUS_STEP: f64 = std::f64::consts::LN_10 / 15.0;
pub const FIRST_LN_RADIUS: f64 = -7.6;
/// The width in ln k of the Gaussian that smooths the wiggles away.
const SMOOTHING: f64 = 0.25;

pub struct Filters {
    /// Turns Δ² into σ²(R) and its derivative by ln R, [wavenumber, 2 × radius].
    top_hat: Array2<f64>,
    /// [wavenumber, wavenumber]
    smoothing: Array2<f64>,
}

impl Filters {
    pub fn new(grid: &PowerGrid) -> Self {
        // The top hat rings faster than the grid samples, so it is integrated against the grid's cubics.
        const SUBSTEPS: usize = 12;
        let (count, ln_k) = (grid.scaled_k.len(), Array1::from_iter(grid.scaled_k.iter().map(|k| k.ln())));
        let radii: Vec<f64> =
            (0..RADII).map(|i| (FIRST_LN_RADIUS + LN_RADIUS_STEP * i as f64).exp()).collect();
        let mut top_hat = Array2::zeros((count, 2 * RADII));
        for substep in 0..SUBSTEPS * (count - 1) {
            let (first, weights) = cubic_weights((substep as f64 + 0.5) / SUBSTEPS as f64, count);
            let at = |values: &[f64]| (0..4).map(|i| weights[i] * values[first + i]).sum::<f64>();
            let (k, width) =
                (at(ln_k.as_slice().expect("contiguous")).exp(), at(&grid.ln_k_weights) / SUBSTEPS as f64);
            for (column, radius) in radii.iter().enumerate() {
                for (side, value) in squared_top_hat(k * radius).into_iter().enumerate() {
                    (0..4)
                        .for_each(|i| top_hat[[first + i, 2 * column + side]] += weights[i] * width * value);
                }
            }
        }
        let smoothing =
            Array2::from_shape_fn((count, count), |(i, j)| match (ln_k[i] - ln_k[j]) / SMOOTHING {
                distance if distance.abs() < 8.0 => grid.ln_k_weights[j] * (-0.5 * distance * distance).exp(),
                _ => 0.0,
            });
        Self { top_hat, smoothing: &smoothing / &smoothing.sum_axis(Axis(1)).insert_axis(Axis(1)) }
    }

    /// ln σ and its derivative by ln R for the cold matter, as [redshift, 2 × radius].
    pub fn sigmas(&self, background: &Background, linear: &LinearPower) -> Array2<f64> {
        let mut sigmas = matmul(cold_variance(background, linear).view(), self.top_hat.view());
        for [variance, slope] in sigmas.as_slice_mut().expect("standard layout").as_chunks_mut().0 {
            (*variance, *slope) = (0.5 * ln(*variance), 0.5 * *slope / *variance);
        }
        sigmas
    }

    /// The share of the power at each wavenumber that is wiggle.
    pub fn wiggles(&self, background: &Background, linear: &LinearPower) -> Array1<f64> {
        // The zero-baryon fit of Eisenstein & Hu (1998, Eqs. 26–31).
        let (baryons, matter) = (background.universe.omega_b, physical_matter(background));
        let (share, horizon) =
            (baryons / matter, 44.5 * (9.83 / matter).ln() / (1.0 + 10.0 * baryons.powf(0.75)).sqrt());
        let alpha = 1.0 - 0.328 * (431.0 * matter).ln() * share + 0.38 * (22.3 * matter).ln() * share * share;
        let over_fit = |(k, variance): (f64, &f64)| {
            let q = k * (CMB_TEMPERATURE / 2.7).powi(2)
                / (matter * (alpha + (1.0 - alpha) / (1.0 + (0.43 * k * horizon).powi(4))));
            let log = ln(2.0 * std::f64::consts::E + 1.8 * q);
            let transfer = log / (log + (14.2 + 731.0 / (1.0 + 62.5 * q)) * q * q);
            variance / (exp((3.0 + linear.spectral_index) * ln(k)) * transfer * transfer)
        };
        let ratio: Array1<f64> = linear.wavenumbers().zip(linear.variance.row(0)).map(over_fit).collect();
        1.0 - self.smoothing.dot(&ratio) / ratio
    }
}

/// W² and its derivative by ln R. Far out, the ringing is replaced by its mean.
fn squared_top_hat(y: f64) -> [f64; 2] {
    if y < 0.01 {
        return [1.0 - 0.2 * y * y, -0.4 * y * y];
    } else if y > 150.0 {
        return [4.5, -18.0].map(|factor| factor / y.powi(4));
    }
    let (sin, cos) = y.sin_cos();
    let window = 3.0 * (sin - y * cos) / y.powi(3);
    [window * window, 6.0 * window * (sin / y - window)]
}

/// Ω_m h²
pub fn physical_matter(background: &Background) -> f64 {
    background.omega_m() * background.universe.little_h().powi(2)
}

/// Δ² of baryons and cold dark matter, by the growth rates of Eisenstein & Hu (1999, Eqs. 11–14)
/// for one massive species.
fn cold_variance(background: &Background, linear: &LinearPower) -> Array2<f64> {
    let (mut variance, neutrinos) = (linear.variance.clone(), background.neutrino_fraction());
    let (matter, theta) = (physical_matter(background), CMB_TEMPERATURE / 2.7);
    let power = 0.25 * (5.0 - (1.0 + 24.0 * (1.0 - neutrinos)).sqrt());
    let (floor, equality) = ((1.0 - neutrinos).powf(0.7 / power), 1.0 + 2.5e4 * matter / theta.powi(4));
    let streaming = 17.2
        * neutrinos
        * (1.0 + 0.488 * neutrinos.powf(-7.0 / 6.0))
        * (theta * theta / (matter * neutrinos)).powi(2);
    let by_k: Vec<f64> =
        linear.wavenumbers().map(|k| exp(0.7 * ln(equality / (1.0 + streaming * k * k)))).collect();
    for (row, ln_1pz) in variance.rows_mut().into_iter().zip(&linear.grid.ln_1pz) {
        let (row, by_z) = (row.into_slice().expect("standard layout"), (-0.7 * ln_1pz).exp());
        dispatch(
            #[inline(always)]
            || {
                for (variance, by_k) in row.iter_mut().zip(&by_k) {
                    *variance *= exp(2.0 * power / 0.7 * ln((1.0 + by_k * by_z) / (floor + by_k * by_z)));
                }
            },
        );
    }
    variance
}
