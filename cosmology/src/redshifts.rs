//! The redshift distributions of tomographic bins (arXiv:2403.14750, Eqs. 3.16–3.18).

use std::f64::consts::SQRT_2;

use lssflow_numerics::linspace;
use lssflow_numerics::special::normal_cdf;
use ndarray::Array2;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Each bin's n(z) is linear between the nodes `z`, and zero outside them.
#[derive(Clone, Debug)]
pub struct RedshiftBins {
    pub z: Vec<f64>,
    /// [bin, node], with unit integral.
    pub density: Array2<f64>,
    /// Each bin's share of the galaxies.
    pub shares: Vec<f64>,
    /// Where each bin's galaxy bias applies. They increase.
    pub centres: Vec<f64>,
}

fn trapezoid(z: &[f64], values: impl Fn(usize) -> f64) -> f64 {
    (1..z.len()).map(|i| 0.5 * (values(i - 1) + values(i)) * (z[i] - z[i - 1])).sum()
}

impl RedshiftBins {
    /// Equally populated bins from a table in any normalisation, centred on their mean redshifts.
    pub fn from_table(z: Vec<f64>, density: Array2<f64>) -> Result<Self> {
        let shares = vec![1.0 / density.nrows() as f64; density.nrows()];
        let mut bins = Self::normalised(z, density, shares, vec![])?;
        bins.centres = (0..bins.count()).map(|bin| bins.mean_and_width(bin).0).collect();
        match bins.centres.windows(2).position(|pair| pair[1] <= pair[0]) {
            Some(i) => Err(Error::Invalid(format!(
                "bin {} has mean redshift {:.3}, not above that of bin {} ({:.3}); bins go from near to far",
                i + 2,
                bins.centres[i + 1],
                i + 1,
                bins.centres[i]
            ))),
            None => Ok(bins),
        }
    }

    fn normalised(
        z: Vec<f64>,
        mut density: Array2<f64>,
        shares: Vec<f64>,
        centres: Vec<f64>,
    ) -> Result<Self> {
        for (bin, mut n) in density.rows_mut().into_iter().enumerate() {
            let total = trapezoid(&z, |i| n[i]);
            if !(total.is_normal() && total > 0.0 && shares[bin] > 1e-9) {
                return Err(Error::Invalid(format!("bin {} has no galaxies", bin + 1)));
            }
            n /= total;
        }
        Ok(Self { z, density, shares, centres })
    }

    /// The mean redshift of a bin, and the rms about it.
    pub fn mean_and_width(&self, bin: usize) -> (f64, f64) {
        let moment = |power: i32| trapezoid(&self.z, |i| self.z[i].powi(power) * self.density[[bin, i]]);
        (moment(1), (moment(2) - moment(1).powi(2)).max(0.0).sqrt())
    }

    pub fn count(&self) -> usize {
        self.density.nrows()
    }

    /// Refuses a bin with over 0.1% of its galaxies beyond the model's last redshift.
    pub fn check_within(&self, z_max: f64) -> Result<()> {
        for (bin, n) in self.density.rows().into_iter().enumerate() {
            let beyond = trapezoid(&self.z, |i| if self.z[i] > z_max { n[i] } else { 0.0 });
            if beyond > 1e-3 {
                return Err(Error::Invalid(format!(
                    "bin {} has {:.1}% of its galaxies beyond z = {z_max}; raise model.z.max",
                    bin + 1,
                    100.0 * beyond
                )));
            }
        }
        Ok(())
    }
}

/// The chance of a photometric redshift given the true one: a Gaussian core, and Gaussian outliers.
/// Each is centred where z = c z_photo + z_offset, with width σ (1 + z).
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PhotoZ {
    /// The share of outliers.
    #[schemars(range(min = 0, max = 1))]
    pub f_out: f64,
    /// The core's multiplicative bias.
    #[schemars(range(min = 0.5, max = 2))]
    pub c_b: f64,
    /// The core's offset.
    #[schemars(range(min = -1, max = 1))]
    pub z_b: f64,
    /// The core's width.
    #[schemars(range(min = 0.002, max = 0.5))]
    pub sigma_b: f64,
    /// The outliers' multiplicative bias.
    #[schemars(range(min = 0.5, max = 2))]
    pub c_o: f64,
    /// The outliers' offset.
    #[schemars(range(min = -1, max = 1))]
    pub z_o: f64,
    /// The outliers' width.
    #[schemars(range(min = 0.002, max = 0.5))]
    pub sigma_o: f64,
}

impl Default for PhotoZ {
    fn default() -> Self {
        Self { f_out: 0.1, c_b: 1.0, z_b: 0.0, sigma_b: 0.05, c_o: 1.0, z_o: 0.1, sigma_o: 0.05 }
    }
}

impl PhotoZ {
    /// ∫ p(z_photo | z) dz_photo up to `edge`, less a term that is the same for every edge.
    fn below(&self, edge: f64, z: f64) -> f64 {
        let part =
            |c: f64, offset: f64, sigma: f64| normal_cdf((c * edge + offset - z) / (sigma * (1.0 + z))) / c;
        (1.0 - self.f_out) * part(self.c_b, self.z_b, self.sigma_b)
            + self.f_out * part(self.c_o, self.z_o, self.sigma_o)
    }
}

/// The whole sample, n(z) ∝ (z/z₀)² exp(−(z/z₀)^(3/2)) with z₀ = median/√2.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub z_median: f64,
}

impl Sample {
    /// (z/z₀)^(3/2)
    fn exponent(&self, z: f64) -> f64 {
        (z * SQRT_2 / self.z_median).powf(1.5)
    }

    fn share_below(&self, z: f64) -> f64 {
        let t = self.exponent(z);
        1.0 - (1.0 + t) * (-t).exp()
    }

    /// By Newton's method on t − ln(1 + t) = −ln(1 − share), which is convex, from above.
    fn quantile(&self, share: f64) -> f64 {
        let goal = -(-share.min(1.0 - f64::EPSILON)).ln_1p();
        let step = |t: f64, _| if t > 1e-6 { t - (t - t.ln_1p() - goal) * (1.0 + t) / t } else { t };
        (0..5).fold(goal + (2.0 * goal).sqrt(), step).powf(2.0 / 3.0) * self.z_median / SQRT_2
    }

    /// Whether each bin is sure to have galaxies, and almost none beyond `z_max`, short of tabulating it.
    pub fn is_plainly_within(&self, edges: &[f64], photo_z: &PhotoZ, z_max: f64) -> bool {
        let below: Vec<f64> = edges.iter().map(|&edge| self.share_below(edge)).collect();
        let is_faithful = photo_z.c_b == 1.0 && photo_z.z_b.abs() <= 0.05 && photo_z.f_out <= 0.3;
        let least = (1.0 - self.share_below(z_max)).max(1e-9) / 4e-4;
        is_faithful && below.windows(2).all(|pair| pair[1] - pair[0] > least)
    }

    /// Edges that split the sample between two redshifts into equal parts.
    pub fn equal_edges(&self, bins: usize, [low, high]: [f64; 2]) -> Vec<f64> {
        let shares = linspace(self.share_below(low), self.share_below(high), bins + 1);
        let mut edges: Vec<f64> = shares.map(|share| self.quantile(share).clamp(low, high)).collect();
        (edges[0], edges[bins]) = (low, high);
        edges
    }

    /// Bins in photometric redshift, each with the sample's share between its edges.
    pub fn bins(&self, edges: &[f64], photo_z: &PhotoZ) -> Result<RedshiftBins> {
        // Less than 10⁻⁸ of the sample lies beyond 5.6 medians.
        let last = (5.6 * self.z_median).max(edges[edges.len() - 2] + 1.0);
        let z: Vec<f64> = (0..=(last * 1e3).ceil() as usize).map(|i| i as f64 / 1e3).collect();
        let mut density = Array2::zeros((edges.len() - 1, z.len()));
        for (mut column, &z) in density.columns_mut().into_iter().zip(&z) {
            let parent = z * z * (-self.exponent(z)).exp();
            let below: Vec<f64> = edges.iter().map(|&edge| photo_z.below(edge, z)).collect();
            column.iter_mut().zip(below.windows(2)).for_each(|(n, pair)| *n = parent * (pair[1] - pair[0]));
        }
        let share = |low: f64, high: f64| self.share_below(high) - self.share_below(low);
        let total = share(edges[0], edges[edges.len() - 1]);
        let shares = edges.windows(2).map(|pair| share(pair[0], pair[1]) / total).collect();
        let centres = edges.windows(2).map(|pair| 0.5 * (pair[0] + pair[1])).collect();
        RedshiftBins::normalised(z, density, shares, centres)
    }
}
