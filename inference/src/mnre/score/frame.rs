//! What a head sees of the score summary.

use lssflow_numerics::simd::*;
use ndarray::{Array2, ArrayView2, Axis, s};

use super::ScoreSummary;
use crate::mnre::summary::{Frame, Summary};

/// [`Frame::gain`] far from every wall.
const LEAST_GAIN: f32 = 0.2;
const WIDTH: usize = 16;

/// One vector of `values`. A last, partial one repeats its end.
#[inline(always)]
fn load<S: Simd>(simd: S, values: &[f32], vector: usize) -> f32x16<S> {
    #[cold]
    fn partial(values: &[f32]) -> [f32; WIDTH] {
        std::array::from_fn(|lane| values[lane.min(values.len() - 1)])
    }
    let (whole, rest) = values.as_chunks();
    match (whole.get(vector), rest) {
        (Some(whole), _) => f32x16::load_array_ref(simd, whole),
        (None, &[value]) => f32x16::splat(simd, value),
        (None, _) => f32x16::load_array(simd, partial(rest)),
    }
}

/// The rows that share a vector, in tables of [index, row].
#[derive(Clone, Copy)]
struct Run<S> {
    simd: S,
    first: usize,
    rows: usize,
}

impl<S: Simd> Run<S> {
    #[inline(always)]
    fn get(self, table: &[f32], index: usize) -> f32x16<S> {
        load(self.simd, &table[index * self.rows..][..self.rows], self.first / WIDTH)
    }

    #[inline(always)]
    fn set(self, table: &mut [f32], index: usize, lanes: f32x16<S>) {
        let entries = &mut table[index * self.rows + self.first..(index + 1) * self.rows];
        match entries.first_chunk_mut() {
            Some(whole) => lanes.store_array(whole),
            None => entries.iter_mut().zip(lanes.to_array()).for_each(|(entry, value)| *entry = value),
        }
    }
}

impl ScoreSummary {
    /// The context is each quantity's place in its range and its nearness to the two walls, then
    /// the third and fourth cumulants of u that all the walls together cause.
    #[inline(always)]
    pub(super) fn frame_in_lanes<S: Simd>(
        &self,
        simd: S,
        features: ArrayView2<f32>,
        quantities: &[usize],
    ) -> Frame {
        let (rows, dimensions) = (features.ncols(), quantities.len());
        let (a, b, zero) = (quantities[0], quantities[dimensions - 1], f32x16::splat(simd, 0.0));
        let (inputs, all) = (self.context_len(dimensions), features.to_slice().expect("standard layout"));
        // The gain, the three entries of L, and the context.
        let mut found = Array2::zeros((4 + inputs, rows));
        let out = found.as_slice_mut().expect("standard layout");
        let mut sums = Vec::with_capacity(rows.div_ceil(WIDTH));
        for first in (0..rows).step_by(WIDTH) {
            let run = Run { simd, first, rows };
            let (correlation, std_b) =
                (run.get(all, self.correlation_row(a, b)), run.get(all, self.std_row(b)));
            let across = (1.0 - correlation * correlation).max(1e-6).sqrt();
            run.set(out, 1, run.get(all, self.std_row(a)));
            run.set(out, 2, std_b * correlation);
            run.set(out, 3, std_b * across);
            for (place, &quantity) in (4..).step_by(3).zip(quantities) {
                let (mean, variance) = (
                    run.get(all, quantity),
                    run.get(all, self.std_row(quantity)) * run.get(all, self.std_row(quantity)),
                );
                let walls = if quantity < self.parameters { 4.0 } else { 0.0 };
                run.set(out, place, mean);
                for (side, gap) in [(1, 1.0 + mean), (2, 1.0 - mean)] {
                    run.set(out, place + side, walls * variance / (variance + gap * gap));
                }
            }
            sums.push(([zero; 7], correlation, 1.0 / across));
        }
        // One parameter at a time, so that the features are read in order.
        let row = |index: usize| &all[index * rows..][..rows];
        for k in 0..self.parameters {
            let (with_a, with_b) = (row(self.correlation_row(a, k)), row(self.correlation_row(b, k)));
            let (skewness, kurtosis) = (row(self.skewness_row(k)), row(self.kurtosis_row(k)));
            for (i, (cumulants, correlation, per_across)) in sums.iter_mut().enumerate() {
                // The correlations of parameter k with u₀ and u₁.
                let x = load(simd, with_a, i);
                let y = ((load(simd, with_b, i) - *correlation * x) * *per_across).max(-1.0).min(1.0);
                // κ(u_a u_b u_c) = Σ_k ρ_ak ρ_bk ρ_ck κ_k, and likewise at fourth order, scaled down.
                let (third, fourth) = (load(simd, skewness, i), 0.3 * load(simd, kurtosis, i));
                let (xx, yy) = (x * x, y * y);
                let terms = [
                    (third * xx, x),
                    (fourth * xx, xx),
                    (third * xx, y),
                    (third * yy, x),
                    (third * yy, y),
                    (fourth * xx, yy),
                    (fourth * yy, yy),
                ];
                for (cumulant, (first, second)) in cumulants.iter_mut().zip(terms) {
                    *cumulant = first.mul_add(second, *cumulant);
                }
            }
        }
        for (first, (cumulants, ..)) in (0..).step_by(WIDTH).zip(sums) {
            let (run, mut size) = (Run { simd, first, rows }, zero);
            for (index, cumulant) in (4 + 3 * dimensions..4 + inputs).zip(cumulants) {
                run.set(out, index, cumulant);
                size += cumulant.abs();
            }
            run.set(out, 0, LEAST_GAIN + size.sqrt());
        }
        Frame {
            centre: features.select(Axis(0), quantities),
            lower: found.slice(s![1..2 * dimensions, ..]).to_owned(),
            context: found.slice(s![4.., ..]).to_owned(),
            gain: found.row(0).to_vec(),
        }
    }
}
