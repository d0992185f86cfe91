//! The sum over the redshift nodes, for each pair of kernels.

use std::ops::Range;

use lssflow_numerics::linalg::matmul_into;
use lssflow_numerics::simd::*;
use ndarray::{Array2, ArrayView2, s};

use super::weights::pair_row;
use super::{Geometry, LineOfSight, Weights, row};

/// These share one matrix product, over just the redshifts that any of them reaches.
const PAIRS_AT_ONCE: usize = 12;

/// W(z) = smooth(z) + local(z) × n_field(z), on the redshift nodes.
pub struct Kernel {
    pub field: usize,
    pub smooth: Vec<f64>,
    pub local: Vec<f64>,
}

/// The integrand's weight on a node is s_a t_b + t_a s_b + l_a l_b ∫ n_a n_b, where each factor has 1/√(H χ²) in it,
/// s is the smooth part, l the local one, and t = ½ s ∫ 1 + l ∫ n.
struct Factors<S: Simd> {
    /// s, t and l, as [kernel, vector of nodes].
    vectors: Vec<[Lanes<S>; 3]>,
    /// Each kernel's bin, and the vectors outside which it vanishes.
    supports: Vec<(usize, Range<usize>)>,
}

#[inline(always)]
fn load<S: Simd>(simd: S, values: &[f64], vector: usize) -> Lanes<S> {
    Lanes::load_array_ref(simd, &values.as_chunks().0[vector])
}

impl LineOfSight {
    #[inline(always)]
    fn factors<S: Simd>(
        &self,
        simd: S,
        kernels: &[Kernel],
        weights: &Weights,
        geometry: &Geometry,
    ) -> Factors<S> {
        let count = self.z.len() / LANES;
        let mut roots = Vec::with_capacity(count);
        for i in 0..count {
            roots.push(1.0 / (load(simd, &geometry.hubble, i).sqrt() * load(simd, &geometry.distance, i)));
        }
        let (mut vectors, mut supports) =
            (Vec::with_capacity(kernels.len() * count), Vec::with_capacity(kernels.len()));
        for Kernel { field, smooth, local } in kernels {
            let (bin, mut support) = (weights.bin_of[*field], count..0);
            let single = row(&weights.single, bin);
            for (i, &root) in roots.iter().enumerate() {
                let (s, l) = (load(simd, smooth, i) * root, load(simd, local, i) * root);
                let t = 0.5 * s * load(simd, &self.plain, i) + l * load(simd, single, i);
                vectors.push([s, t, l]);
                if !(s.simd_eq(0.0) & t.simd_eq(0.0)).all_true() {
                    support = support.start.min(i)..i + 1;
                }
            }
            supports.push((bin, support));
        }
        Factors { vectors, supports }
    }

    /// C[ℓ, pair] of the listed pairs of kernels, given P at (ℓ + ½)/χ as [node, ℓ].
    pub fn spectra(
        &self,
        weights: &Weights,
        geometry: &Geometry,
        kernels: &[Kernel],
        pairs: &[(usize, usize)],
        power: ArrayView2<f64>,
    ) -> Array2<f64> {
        let mut integrands = aligned_zeros((PAIRS_AT_ONCE, self.z.len()));
        let mut sums = Array2::zeros((PAIRS_AT_ONCE, power.ncols()));
        let mut spectra = Array2::zeros((power.ncols(), pairs.len()));
        dispatch_lanes!(Level::new(), simd => {
            let factors = self.factors(simd, kernels, weights, geometry);
            for (block, pairs) in pairs.chunks(PAIRS_AT_ONCE).enumerate() {
                let nodes = fill_integrands(simd, &mut integrands, &factors, pairs, weights);
                let reached = integrands.slice(s![.., nodes.clone()]);
                matmul_into(sums.view_mut(), reached, power.slice(s![nodes, ..]));
                store_transposed(&sums, &mut spectra, block * PAIRS_AT_ONCE);
            }
        });
        spectra
    }
}

/// Gives each of `pairs` a row of `integrands`, over the nodes that it returns, which may be none.
/// The other entries keep what an earlier block left there.
#[inline(always)]
fn fill_integrands<S: Simd>(
    simd: S,
    integrands: &mut Array2<f64>,
    factors: &Factors<S>,
    pairs: &[(usize, usize)],
    weights: &Weights,
) -> Range<usize> {
    let overlaps = pairs.iter().map(|&(a, b)| {
        let [a, b] = [&factors.supports[a].1, &factors.supports[b].1];
        a.start.max(b.start)..a.end.min(b.end)
    });
    let reach =
        overlaps.filter(|overlap| !overlap.is_empty()).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    let (reach, width) = (reach.unwrap_or_default(), integrands.ncols() / LANES);
    for (integrand, &(a, b)) in vectors_mut(integrands).chunks_exact_mut(width).zip(pairs) {
        let both = row(&weights.double, pair_row([factors.supports[a].0, factors.supports[b].0]));
        let (a, b) =
            (&factors.vectors[a * width..][reach.clone()], &factors.vectors[b * width..][reach.clone()]);
        let nodes = integrand[reach.clone()].iter_mut().zip(&both.as_chunks().0[reach.clone()]);
        for ((integrand, both), (&[s_a, t_a, l_a], &[s_b, t_b, l_b])) in nodes.zip(a.iter().zip(b)) {
            s_a.mul_add(t_b, t_a.mul_add(s_b, l_a * l_b * Lanes::load_array_ref(simd, both)))
                .store_array(integrand);
        }
    }
    reach.start * LANES..reach.end * LANES
}

/// From `sums`, [pair, ℓ], to the columns of `spectra` from `first` on, as far as there are any.
fn store_transposed(sums: &Array2<f64>, spectra: &mut Array2<f64>, first: usize) {
    let (width, sums): (_, [&[f64]; PAIRS_AT_ONCE]) =
        (spectra.ncols(), std::array::from_fn(|pair| row(sums, pair)));
    for (ell, spectra) in spectra.as_slice_mut().expect("standard layout").chunks_exact_mut(width).enumerate()
    {
        spectra[first..].iter_mut().zip(&sums).for_each(|(value, sums)| *value = sums[ell]);
    }
}
