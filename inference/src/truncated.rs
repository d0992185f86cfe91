//! The moments of a Gaussian cut to the box [−1, 1]ⁿ, by expectation propagation (Cunningham,
//! Hennig & Lacoste-Julien 2011). Each lane is one observation.

use std::sync::LazyLock;

use lssflow_numerics::quadrature::gauss_legendre;
use lssflow_numerics::simd::*;
use ndarray::{Array1, Array2};
use serde::{Deserialize, Serialize};

const NODES: usize = 16;

/// exp(−½ precision x² + shift x), which stands in for one parameter's walls.
#[derive(Clone, Copy)]
pub struct Site<S: Simd> {
    pub precision: Lanes<S>,
    pub shift: Lanes<S>,
}

impl<S: Simd> Site<S> {
    /// With the variance of a uniform on [−1, 1].
    #[inline(always)]
    pub fn uniform(zero: Lanes<S>) -> Self {
        Self { precision: zero + 3.0, shift: zero }
    }
}

/// Of one parameter, with its true walls in place of its site.
#[derive(Clone, Copy)]
pub struct Moments<S: Simd> {
    pub mean: Lanes<S>,
    pub variance: Lanes<S>,
    pub skewness: Lanes<S>,
    pub excess_kurtosis: Lanes<S>,
}

/// A symmetric matrix, of which the lower triangle is kept.
pub struct Symmetric<S: Simd> {
    size: usize,
    entries: Vec<Lanes<S>>,
}

impl<S: Simd> Symmetric<S> {
    pub fn filled(size: usize, value: Lanes<S>) -> Self {
        Self { size, entries: vec![value; size * size] }
    }

    #[inline(always)]
    pub fn entry(&mut self, i: usize, j: usize) -> &mut Lanes<S> {
        &mut self.entries[i.max(j) * self.size + i.min(j)]
    }

    #[inline(always)]
    fn read_column(&mut self, k: usize, column: &mut [Lanes<S>]) {
        let (left, below) = column.split_at_mut(k);
        left.iter_mut().zip(&self.entries[k * self.size..]).for_each(|(value, entry)| *value = *entry);
        let entries = self.entries[k * self.size..].chunks_exact(self.size);
        below.iter_mut().zip(entries).for_each(|(value, row)| *value = row[k]);
    }

    /// Adds scale × v vᵀ.
    #[inline(always)]
    fn add_outer(&mut self, v: &[Lanes<S>], scale: Lanes<S>) {
        for (i, row) in self.entries.chunks_exact_mut(self.size).enumerate() {
            let factor = v[i] * scale;
            for (entry, &other) in row[..=i].iter_mut().zip(v) {
                *entry = factor.mul_add(other, *entry);
            }
        }
    }

    /// By the sweep operator, which is stable for a positive definite matrix.
    #[inline(always)]
    pub fn invert(&mut self, column: &mut [Lanes<S>]) {
        for k in 0..self.size {
            self.read_column(k, column);
            let inverse = 1.0 / column[k];
            self.add_outer(column, -inverse);
            for (i, &value) in column.iter().enumerate() {
                *self.entry(i, k) = value * inverse;
            }
            *self.entry(k, k) = -inverse;
        }
        for (i, row) in self.entries.chunks_exact_mut(self.size).enumerate() {
            for entry in &mut row[..=i] {
                *entry = -*entry;
            }
        }
    }

    #[inline(always)]
    pub fn multiply(&mut self, v: &[Lanes<S>], out: &mut [Lanes<S>]) {
        for (i, out) in out.iter_mut().enumerate() {
            *out = *self.entry(i, 0) * v[0];
            for (j, &value) in v.iter().enumerate().skip(1) {
                *out = self.entry(i, j).mul_add(value, *out);
            }
        }
    }
}

/// Σ weight × parameter + offset, which has walls at ±1.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Direction<T> {
    pub weights: T,
    pub offset: f64,
}

impl Direction<[(usize, f64); 1]> {
    #[inline(always)]
    pub fn of(parameter: usize) -> Self {
        Self { weights: [(parameter, 1.0)], offset: 0.0 }
    }
}

impl<const N: usize> Direction<[(usize, f64); N]> {
    #[inline(always)]
    fn linear<S: Simd>(&self, values: &[Lanes<S>]) -> Lanes<S> {
        let mut sum = values[self.weights[0].0] * self.weights[0].1;
        for &(i, weight) in &self.weights[1..] {
            sum += values[i] * weight;
        }
        sum
    }

    /// Multiplies by a site the Gaussian with this precision, and this gradient at `origin`.
    #[inline(always)]
    pub fn include<S: Simd>(
        &self,
        site: Site<S>,
        origin: &[Lanes<S>],
        precision: &mut Symmetric<S>,
        gradient: &mut [Lanes<S>],
    ) {
        let pull = site.shift - site.precision * (self.linear(origin) + self.offset);
        for (count, &(i, a)) in (1..).zip(&self.weights) {
            gradient[i] += pull * a;
            for &(j, b) in &self.weights[..count] {
                *precision.entry(i, j) += site.precision * (a * b);
            }
        }
    }
}

/// Updates the site of a direction, and the Gaussian (`mean`, `covariance`) that includes it.
#[inline(always)]
pub fn refine<S: Simd, const N: usize>(
    direction: Direction<[(usize, f64); N]>,
    site: &mut Site<S>,
    mean: &mut [Lanes<S>],
    covariance: &mut Symmetric<S>,
    column: &mut [Lanes<S>],
) -> Moments<S> {
    for (i, value) in column.iter_mut().enumerate() {
        *value = *covariance.entry(i, direction.weights[0].0) * direction.weights[0].1;
        for &(j, weight) in &direction.weights[1..] {
            *value += *covariance.entry(i, j) * weight;
        }
    }
    let (centre, variance) = (direction.linear(mean) + direction.offset, direction.linear(column));
    let precision = 1.0 / variance;
    let cavity =
        Site { precision: (precision - site.precision).max(1e-9), shift: centre * precision - site.shift };
    let moments = cut_moments(cavity);
    let target = (1.0 / moments.variance).max(cavity.precision);
    *site = Site { precision: target - cavity.precision, shift: moments.mean * target - cavity.shift };
    let pull = (moments.mean - centre) * precision;
    for (mean, &weight) in mean.iter_mut().zip(&*column) {
        *mean = weight.mul_add(pull, *mean);
    }
    covariance.add_outer(column, (1.0 / target - variance) * precision * precision);
    moments
}

/// The mean and covariance of exp(−½ xᵀ `precision` x + `gradient`·x), with walls for the `walled` parameters.
pub fn moments(
    precision: &Array2<f64>,
    gradient: &Array1<f64>,
    walled: &[usize],
) -> (Array1<f64>, Array2<f64>) {
    dispatch_lanes!(Level::new(), simd => propagate(simd, precision, gradient, walled))
}

#[inline(always)]
fn propagate<S: Simd>(
    simd: S,
    precision: &Array2<f64>,
    gradient: &Array1<f64>,
    walled: &[usize],
) -> (Array1<f64>, Array2<f64>) {
    const SWEEPS: usize = 40;
    let (size, zero) = (gradient.len(), Lanes::splat(simd, 0.0));
    let mut covariance = Symmetric { size, entries: precision.iter().map(|&entry| zero + entry).collect() };
    let (mut gradient, mut mean, mut column) =
        (Vec::from_iter(gradient.iter().map(|&entry| zero + entry)), vec![zero; size], vec![zero; size]);
    let mut sites = vec![Site::uniform(zero); walled.len()];
    walled.iter().for_each(|&k| Direction::of(k).include(sites[0], &mean, &mut covariance, &mut gradient));
    covariance.invert(&mut column);
    covariance.multiply(&gradient, &mut mean);
    for _ in 0..SWEEPS {
        for (&k, site) in walled.iter().zip(&mut sites) {
            refine(Direction::of(k), site, &mut mean, &mut covariance, &mut column);
        }
    }
    (
        mean.iter().map(|lanes| lanes[0]).collect(),
        Array2::from_shape_fn((size, size), |(i, j)| covariance.entry(i, j)[0]),
    )
}

/// By quadrature, which unlike error functions holds for a flat or a far-away Gaussian too.
#[inline(always)]
fn cut_moments<S: Simd>(Site { precision, shift }: Site<S>) -> Moments<S> {
    /// The density is followed down to exp(−DEPTH) of its peak.
    const DEPTH: f64 = 12.0;
    static RULE: LazyLock<Vec<(f64, f64)>> = LazyLock::new(|| gauss_legendre(0.0, 1.0, NODES));
    let (simd, rule) = (precision.simd, &*RULE);
    let mode = (shift / precision).max(-1.0).min(1.0);
    let slope = shift - precision * mode;
    let reach = 2.0 * DEPTH / (slope.abs() + (slope * slope + 2.0 * DEPTH * precision).sqrt());
    let low = (-reach).max(-1.0 - mode);
    let span = reach.min(1.0 - mode) - low;

    let mut sums = [Lanes::splat(simd, 0.0); 5];
    for &(node, weight) in rule {
        let x = span.mul_add(node, low);
        let mut term = exp(x * (slope - 0.5 * precision * x)) * weight;
        for sum in &mut sums {
            *sum += term;
            term *= x;
        }
    }
    let norm = 1.0 / sums[0];
    let (m1, m2, m3, m4) = (sums[1] * norm, sums[2] * norm, sums[3] * norm, sums[4] * norm);
    let variance = m2 - m1 * m1;
    let third = m3 - m1 * (3.0 * variance + m1 * m1);
    let fourth = m4 - m1 * (4.0 * third + m1 * (6.0 * variance + m1 * m1));
    Moments {
        mean: mode + m1,
        variance,
        skewness: third / (variance * variance.sqrt()),
        excess_kurtosis: fourth / (variance * variance) - 3.0,
    }
}
