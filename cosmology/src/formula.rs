//! Tomographic bins from a formula (arXiv:2403.14750, Eqs. 3.16–3.18).

use std::f64::consts::SQRT_2;

use lssflow_numerics::linspace;
use lssflow_numerics::special::{gamma_cdf, gamma_quantile, normal_cdf};
use ndarray::Array2;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::redshifts::RedshiftBins;

/// The chance of a photometric redshift given the true one: a Gaussian core, and Gaussian outliers.
/// Each is centred where z = c z_photo + z_offset, with width σ (1 + z).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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

/// The whole sample, n(z) ∝ z² exp(−(z/z₀)^α) below `z_cut`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Sample {
    pub z_0: f64,
    pub alpha: f64,
    pub z_cut: f64,
}

impl Sample {
    /// Beyond this the table ends in any case.
    pub const FARTHEST: f64 = 20.0;

    /// With α = 3/2 and z₀ = median/√2.
    pub const fn with_median(z_median: f64) -> Self {
        Self { z_0: z_median / SQRT_2, alpha: 1.5, z_cut: Self::FARTHEST }
    }

    fn exponent(&self, z: f64) -> f64 {
        (z / self.z_0).powf(self.alpha)
    }

    /// Of the sample without its cut.
    fn share_below(&self, z: f64) -> f64 {
        gamma_cdf(3.0 / self.alpha, self.exponent(z.min(self.z_cut)))
    }

    fn quantile(&self, share: f64) -> f64 {
        self.z_0 * gamma_quantile(3.0 / self.alpha, share).powf(1.0 / self.alpha)
    }

    /// Whether each bin is sure to have galaxies, and almost none beyond `z_max`, short of tabulating it.
    pub fn is_plainly_within(&self, edges: &[f64], photo_z: &PhotoZ, z_max: f64) -> bool {
        let below: Vec<f64> = edges.iter().map(|&edge| self.share_below(edge)).collect();
        let is_faithful = photo_z.c_b == 1.0 && photo_z.z_b.abs() <= 0.05 && photo_z.f_out <= 0.3;
        let least = (self.share_below(self.z_cut) - self.share_below(z_max)).max(1e-9) / 4e-4;
        is_faithful && below.windows(2).all(|pair| pair[1] - pair[0] > least)
    }

    /// Edges that split the sample between two redshifts into equal parts.
    pub fn equal_edges(&self, bins: usize, [low, high]: [f64; 2]) -> Vec<f64> {
        let shares = linspace(self.share_below(low), self.share_below(high), bins + 1).take(bins).skip(1);
        [low]
            .into_iter()
            .chain(shares.map(|share| self.quantile(share).clamp(low, high)))
            .chain([high])
            .collect()
    }

    /// Bins in photometric redshift, each with the sample's share between its edges.
    pub fn bins(&self, edges: &[f64], photo_z: &PhotoZ) -> Result<RedshiftBins> {
        let last = self.quantile(1.0 - 1e-9).max(edges[edges.len() - 2] + 1.0).min(self.z_cut);
        let z: Vec<f64> = (0..=(last * 1e3).round() as usize).map(|i| i as f64 / 1e3).collect();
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
        RedshiftBins { z, density, shares, centres, steps: edges[1..edges.len() - 1].to_vec() }.normalised()
    }
}
