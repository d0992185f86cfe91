//! Gaussian quadrature rules, as (node, weight) pairs.

use std::num::NonZeroUsize;

use ndarray::Array2;

use crate::linalg::symmetric_eigen;

pub fn gauss_legendre(low: f64, high: f64, count: usize) -> Vec<(f64, f64)> {
    let rule = gauss_quad::GaussLegendre::new(NonZeroUsize::new(count).unwrap_or(NonZeroUsize::MIN));
    let half = 0.5 * (high - low);
    rule.iter().map(|(x, w)| (low + half * (1.0 + x), half * w)).collect()
}

/// The `count`-point Gauss rule of a finely sampled positive measure (Golub & Welsch 1969).
pub fn gauss_rule(measure: &[(f64, f64)], count: usize) -> Vec<(f64, f64)> {
    let total: f64 = measure.iter().map(|(_, weight)| weight).sum();
    let mut jacobi = Array2::zeros((count, count));
    // Orthonormal polynomials times √weight, by the three-term recurrence.
    let mut current: Vec<f64> = measure.iter().map(|(_, weight)| (weight / total).sqrt()).collect();
    let (mut previous, mut below) = (vec![0.0; measure.len()], 0.0);
    for n in 0..count {
        let diagonal: f64 = measure.iter().zip(&current).map(|((x, _), p)| x * p * p).sum();
        jacobi[[n, n]] = diagonal;
        if n > 0 {
            jacobi[[n, n - 1]] = below;
        }
        for (((x, _), p), q) in measure.iter().zip(&current).zip(&mut previous) {
            *q = (x - diagonal) * p - below * *q;
        }
        below = previous.iter().map(|q| q * q).sum::<f64>().sqrt();
        previous.iter_mut().for_each(|q| *q /= below);
        std::mem::swap(&mut current, &mut previous);
    }
    let (nodes, vectors) = symmetric_eigen(jacobi.view()).expect("a positive measure has a finite rule");
    nodes.iter().zip(vectors.row(0)).map(|(&x, v)| (x, total * v * v)).collect()
}
