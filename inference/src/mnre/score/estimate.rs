//! The passes that move a linearisation to the posterior's mean. Each lane is one observation.

use lssflow_numerics::simd::*;
use ndarray::{Array3, ArrayViewMut2, s};

use super::surrogate::Surrogate;
use super::{BLOCK, ScoreSummary};
use crate::truncated::{Direction, Site, Symmetric, refine};

/// The likelihood's weight in each pass. The first linearisations are far off, so they count less.
const TEMPERING: [f64; 7] = [0.003, 0.1, 1.0, 1.0, 1.0, 1.0, 1.0];
/// Likewise, from the start that a search gives.
const AFTER_SEARCH: [f64; 5] = [0.1, 1.0, 1.0, 1.0, 1.0];
/// So that their derivatives stay in cache.
const COMPONENTS_AT_ONCE: usize = 48;

/// One vector of a block's rows, in tables of [index, BLOCK].
#[derive(Clone, Copy)]
struct Group<S> {
    simd: S,
    first: usize,
}

impl<S: Simd> Group<S> {
    #[inline(always)]
    fn get(self, table: &[f32], index: usize) -> Lanes<S> {
        let mut wide = [0.0; LANES];
        let values = &table[index * BLOCK + self.first..][..LANES];
        wide.iter_mut().zip(values).for_each(|(wide, &value)| *wide = f64::from(value));
        Lanes::load_array(self.simd, wide)
    }

    #[inline(always)]
    fn set(self, table: &mut [f32], index: usize, lanes: Lanes<S>) {
        let values = &mut table[index * BLOCK + self.first..][..LANES];
        values.iter_mut().zip(lanes.to_array()).for_each(|(value, wide)| *value = wide as f32);
    }
}

/// What stands in for the walls. It carries over from pass to pass.
#[derive(Clone)]
struct Sites<S: Simd> {
    walls: Vec<Site<S>>,
    slant: Site<S>,
}

/// One group's Gaussian, and the memory for finding it.
struct Estimate<'a, S: Simd> {
    summary: &'a ScoreSummary,
    zero: Lanes<S>,
    /// The residual, then the derivative by each parameter: [·, some components].
    local: Vec<Lanes<S>>,
    /// Of those with each other, over all components.
    products: Symmetric<S>,
    covariance: Symmetric<S>,
    origin: Vec<Lanes<S>>,
    mean: Vec<Lanes<S>>,
    column: Vec<Lanes<S>>,
}

impl ScoreSummary {
    /// `data` is [component, BLOCK] and `features` is [feature, BLOCK].
    #[inline(always)]
    pub(super) fn summarise<S: Simd>(
        &self,
        simd: S,
        surrogate: &Surrogate,
        data: &[f32],
        mut features: ArrayViewMut2<f32>,
    ) {
        let (n, zero) = (self.parameters, Lanes::splat(simd, 0.0));
        let first =
            Sites { walls: vec![Site::uniform(zero); n], slant: Site { precision: zero, shift: zero } };
        let mut sites = vec![first; BLOCK / LANES];
        let mut estimate = Estimate {
            summary: self,
            zero,
            local: vec![zero; (n + 1) * COMPONENTS_AT_ONCE],
            products: Symmetric::filled(n + 1, zero),
            covariance: Symmetric::filled(n, zero),
            origin: vec![zero; n],
            mean: vec![zero; n],
            column: vec![zero; n],
        };
        let tempering = if self.searches() { &AFTER_SEARCH[..] } else { &TEMPERING };
        for (pass, &weight) in tempering.iter().enumerate() {
            let expansion = surrogate.expand(features.slice(s![..n, ..]));
            let features = features.as_slice_mut().expect("standard layout");
            for (first, sites) in (0..).step_by(LANES).zip(&mut sites) {
                let group = Group { simd, first };
                estimate.multiply(group, &expansion, data);
                estimate.solve(group, weight, sites, features);
                estimate.cut(group, sites, features);
                if pass + 1 == tempering.len() {
                    estimate.describe(group, &expansion, features);
                }
            }
        }
    }
}

impl<S: Simd> Estimate<'_, S> {
    /// Fills `products`.
    #[inline(always)]
    fn multiply(&mut self, group: Group<S>, expansion: &Array3<f32>, data: &[f32]) {
        let (components, outputs) = (self.summary.components, expansion.dim().1);
        let expansion = expansion.as_slice().expect("standard layout");
        for first in (0..components).step_by(COMPONENTS_AT_ONCE) {
            let count = COMPONENTS_AT_ONCE.min(components - first);
            for (series, values) in self.local.chunks_exact_mut(COMPONENTS_AT_ONCE).enumerate() {
                for (index, value) in (series * outputs + first..).zip(&mut values[..count]) {
                    *value = group.get(expansion, index);
                }
            }
            for (index, value) in (first..).zip(&mut self.local[..count]) {
                *value = group.get(data, index) - *value;
            }
            gram(self.zero, &self.local, count, first > 0, &mut self.products);
        }
    }

    /// The Gaussian of the linearised likelihood, to the power `weight`, times the sites.
    #[inline(always)]
    fn solve(&mut self, group: Group<S>, weight: f64, sites: &Sites<S>, features: &[f32]) {
        let Self { products, covariance, origin, mean, column, .. } = self;
        for (i, site) in sites.walls.iter().enumerate() {
            origin[i] = group.get(features, i);
            for j in 0..=i {
                *covariance.entry(i, j) = weight * *products.entry(i + 1, j + 1);
            }
            mean[i] = weight * *products.entry(i + 1, 0);
            Direction::of(i).include(*site, origin, covariance, mean);
        }
        if let Some(slant) = self.summary.slant {
            slant.include(sites.slant, origin, covariance, mean);
        }
        covariance.invert(column);
        covariance.multiply(mean, column);
        for i in 0..mean.len() {
            mean[i] = origin[i] + column[i];
        }
    }

    /// Refines each site once, and stores the parameters' means and shapes.
    #[inline(always)]
    fn cut(&mut self, group: Group<S>, sites: &mut Sites<S>, features: &mut [f32]) {
        let Self { summary, covariance, mean, column, .. } = self;
        if let Some(slant) = summary.slant {
            refine(slant, &mut sites.slant, mean, covariance, column);
        }
        for (k, site) in sites.walls.iter_mut().enumerate() {
            let moments = refine(Direction::of(k), site, mean, covariance, column);
            if summary.searches() {
                group.set(features, summary.site_row(k), site.precision);
                group.set(features, summary.site_row(summary.parameters + k), site.shift);
            }
            group.set(features, summary.skewness_row(k), moments.skewness);
            group.set(features, summary.kurtosis_row(k), moments.excess_kurtosis);
        }
        for (i, mean) in mean.iter().enumerate() {
            group.set(features, i, mean.max(-1.0).min(1.0));
        }
    }

    /// Stores the derived values, which are linear in the parameters near the origin, and all errors and correlations.
    #[inline(always)]
    fn describe(&mut self, group: Group<S>, expansion: &Array3<f32>, features: &mut [f32]) {
        let (summary, outputs) = (self.summary, expansion.dim().1);
        let (n, expansion) = (summary.parameters, expansion.as_slice().expect("standard layout"));
        let (mut gradients, mut stds) = (Vec::new(), Vec::with_capacity(summary.quantities));
        for a in 0..summary.quantities {
            // Its covariance with each quantity up to itself.
            let mut covariances = Vec::with_capacity(a + 1);
            if a < n {
                covariances.extend((0..=a).map(|b| *self.covariance.entry(a, b)));
            } else {
                let output = summary.components + a - n;
                let mut value = group.get(expansion, output);
                for i in 0..n {
                    gradients.push(group.get(expansion, (i + 1) * outputs + output));
                    value += gradients[(a - n) * n + i] * (self.mean[i] - self.origin[i]);
                }
                group.set(features, a, value);
                self.covariance.multiply(&gradients[(a - n) * n..], &mut self.column);
                covariances.extend_from_slice(&self.column);
                for gradient in gradients.chunks_exact(n) {
                    covariances.push(dot(self.zero, gradient, &self.column));
                }
            }
            stds.push(covariances[a].max(1e-12).sqrt());
            group.set(features, summary.std_row(a), stds[a]);
            for (b, &covariance) in covariances.iter().enumerate() {
                group.set(features, summary.correlation_row(a, b), covariance / (stds[a] * stds[b]));
            }
        }
    }
}

/// The products of the rows of `table`, over the first `used` of their entries. Tiles of sums stay in registers.
#[inline(always)]
fn gram<S: Simd>(zero: Lanes<S>, table: &[Lanes<S>], used: usize, adds: bool, products: &mut Symmetric<S>) {
    const TILE: usize = 4;
    let table = table.as_chunks::<COMPONENTS_AT_ONCE>().0;
    let last = table.len() - 1;
    for i in (0..=last).step_by(TILE) {
        for j in (0..=i).step_by(TILE) {
            let (mut a, mut b, mut sums) = ([&table[0]; TILE], [&table[0]; TILE], [[zero; TILE]; TILE]);
            for t in 0..TILE {
                (a[t], b[t]) = (&table[(i + t).min(last)], &table[(j + t).min(last)]);
            }
            for k in 0..used.min(COMPONENTS_AT_ONCE) {
                for (sums, a) in sums.iter_mut().zip(a) {
                    for (sum, b) in sums.iter_mut().zip(b) {
                        *sum = a[k].mul_add(b[k], *sum);
                    }
                }
            }
            for (row, sums) in (i..=last).zip(&sums) {
                for (column, &sum) in (j..=row).zip(sums) {
                    let product = products.entry(row, column);
                    *product = if adds { *product + sum } else { sum };
                }
            }
        }
    }
}

#[inline(always)]
fn dot<S: Simd>(mut sum: Lanes<S>, a: &[Lanes<S>], b: &[Lanes<S>]) -> Lanes<S> {
    for (a, &b) in a.iter().zip(b) {
        sum = a.mul_add(b, sum);
    }
    sum
}
