//! The Gaussian covariance of the spectra (arXiv:2403.14750, Eqs. 3.20 and 3.21):
//! Cov[C_ab, C_cd] = (T_ac T_bd + T_ad T_bc)/ν, with T = C + noise and ν = (2ℓ + 1) f_sky Δℓ.
//!
//! It is kept as T. With T = L Lᵀ, the entries of √(ν/2) L⁻¹ Δ L⁻ᵀ are white, so no matrix larger
//! than field × field is ever formed.

use std::f64::consts::{PI, SQRT_2};

use lssflow_numerics::linalg::{cholesky, invert_lower, matmul_into};
use ndarray::{Array2, Array3, ArrayView2, Axis};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::DataLayout;
use crate::{Error, Result};

/// What decides the noise.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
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
}

impl Default for Survey {
    fn default() -> Self {
        Self { f_sky: 0.35, n_gal: 30.0, sigma_e: 0.3 }
    }
}

pub struct GaussianCovariance {
    pairs: Vec<(usize, usize)>,
    /// T, [ℓ, field, field].
    total: Array3<f64>,
    /// ν of each multipole bin.
    modes: Vec<f64>,
    /// L (2/ν)^¼ and its inverse, for each multipole bin.
    factors: Vec<[Array2<f64>; 2]>,
}

impl GaussianCovariance {
    /// `shares` splits the survey's galaxies between the redshift bins.
    pub fn of_survey(
        layout: &DataLayout,
        spectra: ArrayView2<f64>,
        survey: &Survey,
        shares: &[f64],
    ) -> Result<Self> {
        let (bins, pairs) = (layout.redshift_bins, layout.pairs());
        let per_steradian = survey.n_gal * (60.0 * 180.0 / PI).powi(2);
        let mut total = Array3::zeros((layout.ell.len(), 2 * bins, 2 * bins));
        for (mut matrix, spectra) in total.outer_iter_mut().zip(spectra.rows()) {
            for (&(a, b), &value) in pairs.iter().zip(spectra) {
                (matrix[[a, b]], matrix[[b, a]]) = (value, value);
            }
            for (bin, share) in shares.iter().enumerate() {
                matrix[[bin, bin]] += survey.sigma_e.powi(2) / (per_steradian * share);
                matrix[[bins + bin, bins + bin]] += 1.0 / (per_steradian * share);
            }
        }
        let modes = layout
            .ell
            .iter()
            .zip(&layout.delta_ell)
            .map(|(ell, width)| (2.0 * ell + 1.0) * survey.f_sky * width);
        Self::new(layout, total, modes.collect())
    }

    pub fn new(layout: &DataLayout, total: Array3<f64>, modes: Vec<f64>) -> Result<Self> {
        let factors = total.outer_iter().zip(&modes).zip(&layout.ell).map(|((matrix, modes), ell)| {
            let singular =
                || Error::Invalid(format!("the covariance at ℓ = {ell:.0} is not positive definite"));
            let lower = cholesky(matrix).ok_or_else(singular)? * (2.0 / modes).powf(0.25);
            let inverse = invert_lower(lower.view());
            Ok([lower, inverse])
        });
        Ok(Self { pairs: layout.pairs(), factors: factors.collect::<Result<_>>()?, total, modes })
    }

    pub fn total(&self) -> &Array3<f64> {
        &self.total
    }

    pub fn modes(&self) -> &[f64] {
        &self.modes
    }

    /// The standard deviation of each spectrum, [ℓ, spectrum].
    pub fn errors(&self) -> Array2<f64> {
        Array2::from_shape_fn((self.modes.len(), self.pairs.len()), |(i, pair)| {
            let ((a, b), t) = (self.pairs[pair], self.total.index_axis(Axis(0), i));
            ((t[[a, a]] * t[[b, b]] + t[[a, b]].powi(2)) / self.modes[i]).sqrt()
        })
    }

    /// Applies W, with W Cov Wᵀ = 1, to a flattened data vector.
    pub fn whiten(&self, vector: &mut [f64]) {
        self.transform(vector, [1.0, SQRT_2], |[_, inverse]| inverse.view());
    }

    /// Applies Wᵀ.
    pub fn whiten_transposed(&self, vector: &mut [f64]) {
        self.transform(vector, [1.0 / SQRT_2, 2.0], |[_, inverse]| inverse.t());
    }

    /// Applies W⁻¹, which turns unit normals into noise.
    pub fn colour(&self, vector: &mut [f64]) {
        self.transform(vector, [1.0 / SQRT_2, 1.0], |[lower, _]| lower.view());
    }

    /// X → A X Aᵀ on each multipole bin, scaling the off-diagonal entries before and after.
    fn transform(
        &self,
        vector: &mut [f64],
        [before, after]: [f64; 2],
        pick: impl Fn(&[Array2<f64>; 2]) -> ArrayView2<f64>,
    ) {
        let mut matrix = Array2::zeros(self.factors[0][0].dim());
        let mut half = matrix.clone();
        for (entries, factors) in vector.chunks_exact_mut(self.pairs.len()).zip(&self.factors) {
            for (&(a, b), &entry) in self.pairs.iter().zip(&*entries) {
                let value = if a == b { entry } else { entry * before };
                (matrix[[a, b]], matrix[[b, a]]) = (value, value);
            }
            matmul_into(half.view_mut(), pick(factors), matrix.view());
            matmul_into(matrix.view_mut(), half.view(), pick(factors).t());
            for (&(a, b), entry) in self.pairs.iter().zip(entries) {
                *entry = if a == b { matrix[[a, b]] } else { matrix[[a, b]] * after };
            }
        }
    }
}
