//! A sparse polynomial fit of the noiseless components, and of the derived values, to the parameters.

use lssflow_numerics::linalg::{cholesky, invert_lower, matmul};
use lssflow_numerics::polynomial::{Basis, Powers};
use ndarray::{Array1, Array2, Array3, ArrayView2, Axis, concatenate, s};
use rayon::prelude::*;

use super::warp::{self, Warp};
use crate::Error;
use crate::parallel::{self, least_squares};

const MAX_TERMS: usize = 2400;
const MAX_POWER: u8 = 14;
/// A term is worth adding if it lowers the mean χ² of the fit by this.
const MIN_GAIN: f64 = 4e-5;
/// Errors in a derived value count as if the data measured it to 1% of its half-range.
const DERIVED_WEIGHT: f64 = 100.0;

pub struct Fit {
    pub terms: Vec<Powers>,
    /// Columns are the components, then the derived values. A row for each term holds its
    /// coefficients. Below those lies a matrix that whitens noise and the fit's error together, so
    /// that where the fit is poor the summary is wide, not wrong.
    pub weights: Array2<f64>,
    /// The mean χ² of the fit.
    pub misfit: f64,
}

/// Grows the set of terms greedily. `parameters` and `derived` are [·, row], `data` is
/// [row, component].
pub fn fit(
    (parameters, warps): (ArrayView2<f64>, &[Warp]),
    data: ArrayView2<f32>,
    derived: ArrayView2<f64>,
) -> Result<Fit, Error> {
    let warped = warp::apply(warps, parameters);
    let parameters = warped.view();
    let (rows, components) = data.dim();
    let targets = concatenate![Axis(1), data.mapv(f64::from), &derived.t() * DERIVED_WEIGHT];
    let (budget, orthonormal) = (MAX_TERMS.min(rows / 4), orthonormal_table(parameters));
    let singular = || Error("the simulations do not span the prior".into());
    let mut basis = Basis::total_degree(parameters.nrows(), 1);
    loop {
        let (values, size) = (basis.evaluate(parameters), basis.terms().len());
        let coefficients = least_squares(values.view(), targets.view()).ok_or_else(singular)?;
        let residuals = &targets - &parallel::matmul(values.t(), coefficients.view());
        // A useless term gains 1/rows of what is left by chance.
        let threshold = MIN_GAIN.max(4.0 * residuals.pow2().sum() / (rows * rows) as f64);
        // Growing in steps leaves room for good terms that are not yet next to the basis.
        let room = budget.min(size + size / 2 + 60);
        let candidates =
            ranked_candidates(&basis, &orthonormal, residuals.mapv(|residual| residual as f32).view());
        for (_, powers) in candidates.iter().take_while(|(gain, _)| *gain > threshold) {
            if basis.terms().len() < room {
                basis.insert(powers);
            }
        }
        // Go on while a round adds over 3%.
        if (basis.terms().len() - size) * 32 > size {
            continue;
        }
        let errors = residuals.slice(s![.., ..components]);
        // Scaled to the error expected on rows that the fit has not seen.
        let error_covariance = matmul(errors.t(), errors) * (rows as f64 / ((rows - size) as f64).powi(2));
        let lower =
            cholesky((Array2::<f64>::eye(components) + &error_covariance).view()).ok_or_else(singular)?;
        let mut weights = concatenate![Axis(0), coefficients, Array2::zeros((components, targets.ncols()))];
        weights.slice_mut(s![.., components..]).mapv_inplace(|value| value / DERIVED_WEIGHT);
        weights.slice_mut(s![size.., ..components]).assign(&invert_lower(lower.view()).t());
        return Ok(Fit {
            terms: basis.terms()[..size].to_vec(),
            weights,
            misfit: error_covariance.diag().sum(),
        });
    }
}

/// Polynomials that are orthonormal over each variable's values, [variable, power, row].
fn orthonormal_table(parameters: ArrayView2<f64>) -> Array3<f32> {
    let mut table = Array3::zeros((parameters.nrows(), usize::from(MAX_POWER) + 1, parameters.ncols()));
    for (mut powers, x) in table.outer_iter_mut().zip(parameters.rows()) {
        let [mut previous, mut current] = [0.0, 1.0].map(|value| Array1::from_elem(x.len(), value));
        for mut row in powers.rows_mut() {
            row.zip_mut_with(&current, |entry, &value| *entry = value as f32);
            let mut next = &x * &current;
            [&current, &previous]
                .into_iter()
                .for_each(|earlier| next = &next - earlier * (next.dot(earlier) / x.len() as f64));
            next /= (next.dot(&next) / x.len() as f64).sqrt();
            (previous, current) = (current, next);
        }
    }
    table
}

/// The terms next to the basis, each with the χ² that it would gain, best first. As the parameters
/// are independent, a term's orthonormal form is orthogonal to the basis, so its gain is one projection.
fn ranked_candidates(
    basis: &Basis,
    orthonormal: &Array3<f32>,
    residuals: ArrayView2<f32>,
) -> Vec<(f64, Powers)> {
    let mut candidates = basis.neighbours();
    candidates.retain(|powers| powers.iter().all(|&power| power <= MAX_POWER));
    let rows = residuals.nrows();
    let gains = candidates.par_chunks(48).flat_map_iter(|block| {
        let mut values = Array2::<f32>::ones((block.len(), rows));
        for (mut values, powers) in values.rows_mut().into_iter().zip(block) {
            for (variable, &power) in powers.iter().enumerate().filter(|(_, power)| **power > 0) {
                values *= &orthonormal.slice(s![variable, usize::from(power), ..]);
            }
        }
        (matmul(values.view(), residuals) / rows as f32).pow2().sum_axis(Axis(1)).into_iter().map(f64::from)
    });
    let mut ranked: Vec<(f64, Powers)> = gains.collect::<Vec<_>>().into_iter().zip(candidates).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked
}
