//! Cubic splines on a uniform grid, one in each row of a table. A position is a fractional index.

use std::ops::Range;

use fearless_simd::f64x4;
use ndarray::{Array2, ArrayView2, Axis, s};

use crate::elementary::ROUNDER;
use crate::linalg::matmul;
use crate::simd::*;

/// So many rows are blended at once, over just the nodes that they need.
const BLOCK_ROWS: usize = 18;
/// Of the Thomas algorithm at each node. By the last they have reached their limit, 2 − √3, to rounding.
const THOMAS_FACTORS: [f64; 16] = {
    let (mut factors, mut i) = ([0.0; 16], 1);
    while i < factors.len() {
        factors[i] = 1.0 / (4.0 - factors[i - 1]);
        i += 1;
    }
    factors
};

/// Turns each row of values into the B-spline coefficients of its natural cubic spline. Rows are not empty.
pub fn fit_rows(rows: &mut Array2<f64>) {
    let width = rows.ncols();
    let groups = rows.as_slice_mut().expect("standard layout").chunks_mut(LANES * width);
    dispatch_lanes!(Level::new(), simd => for group in groups {
        fit_group(simd, group, width);
    });
}

/// Up to a vector of rows, one in each lane.
#[inline(always)]
fn fit_group<S: Simd>(simd: S, group: &mut [f64], width: usize) {
    let mut nodes = vec![[0.0; LANES]; width];
    // `% LANES` spares a bounds check.
    for (lane, row) in group.chunks_exact(width).enumerate() {
        nodes.iter_mut().zip(row).for_each(|(node, value)| node[lane % LANES] = *value);
    }
    // (c[i−1] + 4 c[i] + c[i+1])/6 = y[i] with c = y at the ends.
    let (last, factor) = (width - 1, |node: usize| THOMAS_FACTORS[node.min(THOMAS_FACTORS.len() - 1)]);
    let mut known = Lanes::load_array(simd, nodes[0]);
    for (i, node) in nodes[..last].iter_mut().enumerate().skip(1) {
        known = known.mul_add(-factor(i), Lanes::load_array_ref(simd, node) * (6.0 * factor(i)));
        known.store_array(node);
    }
    known = Lanes::load_array(simd, nodes[last]);
    for (i, node) in nodes[..last].iter_mut().enumerate().rev() {
        known = known.mul_add(-factor(i), Lanes::load_array_ref(simd, node));
        known.store_array(node);
    }
    for (lane, row) in group.chunks_exact_mut(width).enumerate() {
        nodes.iter().zip(row).for_each(|(node, value)| *value = node[lane % LANES]);
    }
}

/// Replaces each of `positions` by the value there of its row's spline, which is the sum of `splines` with
/// that row's `weights`. Rows are whole vectors, and positions are clamped one node inside each end.
/// There are at least four nodes. A NaN position spoils its block of rows, and may not give a NaN.
pub fn blends_at(splines: ArrayView2<f64>, weights: ArrayView2<f64>, positions: &mut Array2<f64>) {
    assert!(positions.ncols().is_multiple_of(LANES), "rows must be whole vectors");
    let width = (positions.ncols() / LANES).max(1);
    let blocks = vectors_mut(positions)
        .chunks_mut(BLOCK_ROWS * width)
        .zip(weights.axis_chunks_iter(Axis(0), BLOCK_ROWS));
    dispatch_lanes!(Level::new(), simd => for (positions, weights) in blocks {
        let nodes = nodes_under(simd, positions, splines.ncols());
        let (first, blends) = (nodes.start, matmul(weights, splines.slice(s![.., nodes])));
        let blends = blends.as_slice().expect("standard layout").chunks_exact(blends.ncols());
        for (positions, blend) in positions.chunks_exact_mut(width).zip(blends) {
            for positions in positions {
                *positions = spline_at(simd, blend, Lanes::load_array_ref(simd, positions) - first as f64);
            }
        }
    });
}

/// Those of `count` nodes that the splines read at `positions`. They are never fewer than four.
#[inline(always)]
fn nodes_under<S: Simd>(simd: S, positions: &[[f64; LANES]], count: usize) -> Range<usize> {
    let [mut low, mut high] = [Lanes::load_array(simd, positions[0]); 2];
    for positions in positions {
        let positions = Lanes::load_array_ref(simd, positions);
        (low, high) = (low.min(positions), high.max(positions));
    }
    let node = |position: f64| (position as usize).clamp(1, count - 3);
    let first = node(low.reduce_min()) - 1;
    first..node(high.reduce_max()).max(first + 1) + 3
}

#[inline(always)]
fn spline_at<S: Simd>(simd: S, coefficients: &[f64], positions: Lanes<S>) -> [f64; LANES] {
    let last = coefficients.len() - 3;
    let nodes = positions.floor().max(1.0).min(last as f64);
    // The rounder leaves the index of each point's first coefficient in the low bits.
    let (t, firsts) = ((positions - nodes).max(0.0).min(1.0), (nodes + (ROUNDER - 1.0)).to_array());
    // Each point's four coefficients lie together, so load them so and transpose.
    let mut pairs = [positions; 4];
    for (pair, firsts) in pairs.iter_mut().zip(firsts.as_chunks::<2>().0) {
        let [a, b] = [firsts[0].to_bits() as u32 as usize, firsts[1].to_bits() as u32 as usize];
        *pair = f64x4::from_slice(simd, &coefficients[a..a + 4])
            .combine(f64x4::from_slice(simd, &coefficients[b..b + 4]));
    }
    let (low, high) = (pairs[0].deinterleave(pairs[1]), pairs[2].deinterleave(pairs[3]));
    let ((c0, c2), (c1, c3)) = (low.0.deinterleave(high.0), low.1.deinterleave(high.1));
    let (cubic, quadratic) = ((c3 - c0) + 3.0 * (c1 - c2), 3.0 * (c0 + c2) - 6.0 * c1);
    ((c0 + 4.0 * c1 + c2 + t * (3.0 * (c2 - c0) + t * (quadratic + t * cubic))) * (1.0 / 6.0)).to_array()
}
