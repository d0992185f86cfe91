//! The Fisher matrix F = Jᵀ Cov⁻¹ J.

use lssflow_numerics::linalg::{matmul, symmetric_eigen};
use ndarray::{Array1, Array2, ArrayView1, Axis};

use crate::noise::Noise;

/// Below this eigenvalue of the unit-diagonal matrix, the error of the derivatives takes over.
const SINGULAR: f64 = 1e-11;

/// The (value, weight) pairs of a second-order derivative that stays inside `range`.
pub fn stencil(value: f64, step: f64, [low, high]: [f64; 2]) -> Vec<(f64, f64)> {
    if value - step >= low && value + step <= high {
        return vec![(value - step, -0.5 / step), (value + step, 0.5 / step)];
    }
    let step = if value - step < low { step } else { -step };
    vec![(value, -1.5 / step), (value + step, 2.0 / step), (value + 2.0 * step, -0.5 / step)]
}

/// The indices of parameters that the data do not constrain.
#[derive(Debug, PartialEq)]
pub enum Singular {
    /// Each leaves the data unchanged.
    Inert(Vec<usize>),
    /// Some combination of them does.
    Degenerate(Vec<usize>),
}

#[derive(Debug)]
pub struct Fisher {
    pub matrix: Array2<f64>,
    /// F⁻¹
    pub covariance: Array2<f64>,
    /// W J, [parameter, data].
    whitened_jacobian: Array2<f64>,
}

impl Fisher {
    /// `jacobian` is [parameter, data].
    pub fn new(jacobian: Array2<f64>, noise: &dyn Noise) -> Result<Self, Singular> {
        let mut jacobian = jacobian.as_standard_layout().into_owned();
        jacobian
            .rows_mut()
            .into_iter()
            .for_each(|row| noise.whiten(row.into_slice().expect("standard layout")));
        let matrix = matmul(jacobian.view(), jacobian.t());
        let scale = matrix.diag().mapv(|information| 1.0 / information.sqrt());
        let parameters = 0..scale.len();
        let inert: Vec<usize> = parameters.clone().filter(|&i| !scale[i].is_finite()).collect();
        if !inert.is_empty() {
            return Err(Singular::Inert(inert));
        }
        let scale = scale.insert_axis(Axis(1));
        let (values, vectors) = symmetric_eigen((&matrix * &scale * scale.t()).view())
            .ok_or_else(|| Singular::Degenerate(parameters.clone().collect()))?;
        let in_null_space = |&i: &usize| {
            values.iter().zip(vectors.row(i)).any(|(&value, part)| value < SINGULAR && part.abs() > 0.01)
        };
        let degenerate: Vec<usize> = parameters.filter(in_null_space).collect();
        if !degenerate.is_empty() {
            return Err(Singular::Degenerate(degenerate));
        }
        let root = vectors * &scale / values.sqrt();
        Ok(Self { covariance: matmul(root.view(), root.t()), matrix, whitened_jacobian: jacobian })
    }

    pub fn errors(&self) -> Array1<f64> {
        self.covariance.diag().sqrt()
    }

    /// F⁻¹ Jᵀ Cov⁻¹ Δ: how far a whitened error in the data moves each parameter, in units of its σ.
    pub fn shifts(&self, whitened_error: ArrayView1<f64>) -> Array1<f64> {
        self.covariance.dot(&self.whitened_jacobian.dot(&whitened_error)) / self.errors()
    }
}
