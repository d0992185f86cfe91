//! Large matrix products on all threads.

use lssflow_numerics::linalg::{matmul_into, solve_positive};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};
use rayon::prelude::*;

/// Fixed, so that the bits do not depend on the thread count.
const BLOCK_ROWS: usize = 96;

pub fn matmul(a: ArrayView2<f64>, b: ArrayView2<f64>) -> Array2<f64> {
    let mut out = Array2::zeros((a.nrows(), b.ncols()));
    let blocks = out.axis_chunks_iter_mut(Axis(0), BLOCK_ROWS).zip(a.axis_chunks_iter(Axis(0), BLOCK_ROWS));
    Vec::from_iter(blocks).into_par_iter().for_each(|(out, a)| matmul_into(out, a, b));
    out
}

/// a x
pub fn dots(a: ArrayView2<f64>, x: ArrayView1<f64>) -> Array1<f64> {
    Vec::from_iter(a.rows()).par_iter().with_min_len(32).map(|row| row.dot(&x)).collect::<Vec<_>>().into()
}

/// The lower triangle of a aᵀ. Some of the rest is left at zero.
pub fn lower_gram(a: ArrayView2<f64>) -> Array2<f64> {
    let mut out = Array2::zeros((a.nrows(), a.nrows()));
    let blocks = out.axis_chunks_iter_mut(Axis(0), BLOCK_ROWS).zip(a.axis_chunks_iter(Axis(0), BLOCK_ROWS));
    Vec::from_iter(blocks.enumerate()).into_par_iter().with_max_len(1).for_each(|(index, (out, rows))| {
        let end = index * BLOCK_ROWS + rows.nrows();
        matmul_into(out.split_at(Axis(1), end).0, rows, a.split_at(Axis(0), end).0.t());
    });
    out
}

/// Coefficients, [term, output], from `terms`, [term, point], and `targets`, [point, output].
/// `None` if the points do not determine them.
pub fn least_squares(terms: ArrayView2<f64>, targets: ArrayView2<f64>) -> Option<Array2<f64>> {
    solve_positive(lower_gram(terms).view(), matmul(terms, targets).view())
}
