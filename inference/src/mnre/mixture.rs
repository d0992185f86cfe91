//! A mixture of Gaussians in one or two quantities, each cut to the box and normalised inside it.
//!
//! With u the whitened offset from a first guess, a component is N(u₀; m₀, s₀) N(u₁; m₁ + t (u₀ − m₀), s₁).
//! Each factor is cut on its own, which keeps the norm in closed form.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use lssflow_numerics::simd::{dispatch, exp, ln};
use lssflow_numerics::special::{normal_cdf, normal_quantile};
use ndarray::{Array2, ArrayView2};

use super::posterior::{Density, Span, Weighted};

pub const COMPONENTS: usize = 16;
/// One number for each component.
type Each = [f64; COMPONENTS];

/// Added to a component's mass inside the box, so that one outside fades, and does not blow up.
const LEAST_MASS: f64 = 1e-4;
/// The ratio is at least this, so that a rare wild guess cannot rule the loss.
const LN_FLOOR: f64 = -14.0;
const LN_WIDTH_RANGE: [f64; 2] = [-7.0, 3.0];
/// Components with less weight do not shape a grid.
const FAINT: f64 = 1e-3;
/// The fewest and the most along each axis of a grid, for one quantity and for a pair.
const NODES: [[usize; 2]; 2] = [[129, 4097], [81, 321]];
/// A Fibonacci lattice of this many points, with this stride, samples each component.
const LATTICE: [usize; 2] = [89, 55];

#[derive(PartialEq)]
pub enum Row {
    Logit,
    Mean,
    LnWidth,
    Slope,
}

/// A network's outputs for a pair. One quantity has the first three.
pub const ROWS: [Row; 6] = [Row::Logit, Row::Mean, Row::LnWidth, Row::Mean, Row::LnWidth, Row::Slope];

pub fn outputs(dimensions: usize) -> usize {
    3 * dimensions * COMPONENTS
}

#[inline(always)]
fn each(value: impl Fn(usize) -> f64) -> Each {
    let mut values = [0.0; COMPONENTS];
    values.iter_mut().enumerate().for_each(|(k, entry)| *entry = value(k));
    values
}

/// Φ(x) to 2e-7 (Abramowitz & Stegun 7.1.26), and φ(x).
#[inline(always)]
fn normal(x: f64) -> (f64, f64) {
    let (t, gaussian) = (1.0 / (1.0 + 0.327_591_1 * FRAC_1_SQRT_2 * x.abs()), exp((-0.5 * x * x).max(-60.0)));
    let series =
        0.254_829_592 + t * (-0.284_496_736 + t * (1.421_413_741 + t * (-1.453_152_027 + t * 1.061_405_429)));
    (0.5 + (0.5 - 0.5 * t * series * gaussian).copysign(x), gaussian / TAU.sqrt())
}

/// ln of each cut Gaussian at `u`, less ln √2π, and its gradients by the mean and by ln width.
#[inline(always)]
fn factor(u: f64, [low, high]: [f64; 2], means: &Each, ln_widths: &Each) -> [Each; 3] {
    let [mut values, mut by_mean, mut by_width] = [[0.0; COMPONENTS]; 3];
    for k in 0..COMPONENTS {
        let inverse = exp(-ln_widths[k]);
        let (z, a, b) = ((u - means[k]) * inverse, (low - means[k]) * inverse, (high - means[k]) * inverse);
        let ((below, at_low), (within, at_high)) = (normal(a), normal(b));
        let mass = within - below + LEAST_MASS;
        values[k] = -0.5 * z * z - ln_widths[k] - ln(mass);
        by_mean[k] = (z + (at_high - at_low) / mass) * inverse;
        by_width[k] = z * z - 1.0 + (b * at_high - a * at_low) / mass;
    }
    [values, by_mean, by_width]
}

/// ln Σ exp, and each term's share.
#[inline(always)]
fn softmax(terms: &Each) -> (f64, Each) {
    let peak = terms.iter().copied().fold(f64::MIN, f64::max);
    let shares = each(
        #[inline(always)]
        |k| exp((terms[k] - peak).max(-30.0)),
    );
    let sum: f64 = shares.iter().sum();
    (
        peak + ln(sum),
        each(
            #[inline(always)]
            |k| shares[k] / sum,
        ),
    )
}

pub struct Mixture {
    /// θ = centre + L u, with L₀₀, L₁₀ and L₁₁ in `lower`.
    centre: [f64; 2],
    lower: [f64; 3],
    is_pair: bool,
    ln_weights: Each,
    weights: Each,
    means: [Each; 2],
    ln_widths: [Each; 2],
    slopes: Each,
}

impl Mixture {
    #[inline(always)]
    pub fn new(centre: [f64; 2], lower: [f64; 3], outputs: &[f32]) -> Self {
        let mut rows = [[0.0; COMPONENTS]; 6];
        rows.as_flattened_mut().iter_mut().zip(outputs).for_each(|(wide, &value)| *wide = f64::from(value));
        let (ln_sum, weights) = softmax(&rows[0]);
        let limited = |row: &Each| {
            each(
                #[inline(always)]
                |k| row[k].clamp(LN_WIDTH_RANGE[0], LN_WIDTH_RANGE[1]),
            )
        };
        Self {
            centre,
            lower,
            is_pair: outputs.len() > 3 * COMPONENTS,
            ln_weights: each(
                #[inline(always)]
                |k| rows[0][k] - ln_sum,
            ),
            weights,
            means: [rows[1], rows[3]],
            ln_widths: [limited(&rows[2]), limited(&rows[4])],
            slopes: rows[5],
        }
    }

    /// Where u is zero on an axis, and its unit there. The second depends on `first`, which is u₀.
    #[inline(always)]
    fn axis(&self, axis: usize, first: f64) -> (f64, f64) {
        (self.centre[axis] + axis as f64 * self.lower[1] * first, self.lower[2 * axis])
    }

    /// ln of the posterior over the prior at `point`, and minus its gradient by the outputs.
    #[inline(always)]
    pub fn ln_ratio(&self, point: [f64; 2], gradient: &mut [f32]) -> f64 {
        let whiten = |value: f64, (origin, unit): (f64, f64)| {
            ((value - origin) / unit, [(-1.0 - origin) / unit, (1.0 - origin) / unit])
        };
        let (u, walls) = whiten(point[0], self.axis(0, 0.0));
        let (first, mut second) =
            (factor(u, walls, &self.means[0], &self.ln_widths[0]), [[0.0; COMPONENTS]; 3]);
        // The prior's density is ½ on each axis.
        let mut volume = 0.5 * TAU.sqrt() * self.lower[0];
        if self.is_pair {
            let (v, walls) = whiten(point[1], self.axis(1, u));
            let means = each(
                #[inline(always)]
                |k| self.means[1][k] + self.slopes[k] * (u - self.means[0][k]),
            );
            second = factor(v, walls, &means, &self.ln_widths[1]);
            volume *= 0.5 * TAU.sqrt() * self.lower[2];
        }
        let (ln_sum, shares) = softmax(&each(
            #[inline(always)]
            |k| self.ln_weights[k] + first[0][k] + second[0][k],
        ));
        // A width at its limit is pushed no further.
        let inward = |slope: f64, ln_width: f64| {
            if ln_width == LN_WIDTH_RANGE[usize::from(slope > 0.0)] { 0.0 } else { slope }
        };
        let rows = [
            each(
                #[inline(always)]
                |k| shares[k] - self.weights[k],
            ),
            each(
                #[inline(always)]
                |k| shares[k] * (first[1][k] - self.slopes[k] * second[1][k]),
            ),
            each(
                #[inline(always)]
                |k| shares[k] * inward(first[2][k], self.ln_widths[0][k]),
            ),
            each(
                #[inline(always)]
                |k| shares[k] * second[1][k],
            ),
            each(
                #[inline(always)]
                |k| shares[k] * inward(second[2][k], self.ln_widths[1][k]),
            ),
            each(
                #[inline(always)]
                |k| shares[k] * second[1][k] * (u - self.means[0][k]),
            ),
        ];
        let ln_ratio = ln_sum - ln(volume);
        let share = 1.0 / (1.0 + exp(LN_FLOOR - ln_ratio));
        gradient
            .iter_mut()
            .zip(rows.as_flattened())
            .for_each(|(entry, slope)| *entry = (-share * slope) as f32);
        ln_ratio.max(LN_FLOOR) + ln(1.0 + exp(-(ln_ratio - LN_FLOOR).abs()))
    }

    /// The point of component `k` at two quantiles, and the share of its weight that the box keeps.
    fn draw(&self, k: usize, quantiles: [f64; 2]) -> ([f64; 2], f64) {
        let (mut point, mut kept, mut first) = ([0.0; 2], 1.0, 0.0);
        for axis in 0..2 {
            let mean = self.means[axis][k] + axis as f64 * self.slopes[k] * (first - self.means[0][k]);
            let (origin, unit) = self.axis(axis, first);
            let (centre, width) = (origin + unit * mean, unit * self.ln_widths[axis][k].exp());
            let [low, high] = [-1.0, 1.0].map(|wall| normal_cdf((wall - centre) / width));
            let offset = normal_quantile((low + quantiles[axis] * (high - low)).clamp(1e-12, 1.0 - 1e-12));
            point[axis] = (centre + width * offset).clamp(-1.0, 1.0);
            (kept, first) = (kept * (high - low) / (high - low + LEAST_MASS), (point[axis] - origin) / unit);
        }
        (point, kept)
    }
}

impl Density for Mixture {
    fn limit(&self, _: usize) -> f64 {
        1.0
    }

    fn ln_at(&self, points: ArrayView2<f32>) -> Vec<f32> {
        let (mut values, last) = (vec![0.0; points.ncols()], points.nrows() - 1);
        dispatch(
            #[inline(always)]
            || {
                for (i, value) in values.iter_mut().enumerate() {
                    *value =
                        self.ln_ratio([points[[0, i]], points[[last, i]]].map(f64::from), &mut []) as f32;
                }
            },
        );
        values
    }

    /// Around all the components, along the line of the first guess, with two nodes to the narrowest.
    fn span(&self) -> Span {
        let (dimensions, mut span) = (
            1 + usize::from(self.is_pair),
            Span { centre: [0.0; 2], widths: [0.0; 2], slope: 0.0, nodes: 0 },
        );
        let mut middle = [0.0; 2];
        for axis in 0..dimensions {
            let (mut low, mut high, mut finest) = (f64::MAX, f64::MIN, f64::MAX);
            for k in (0..COMPONENTS).filter(|&k| self.weights[k] > FAINT) {
                let width = self.ln_widths[axis][k].exp();
                let reach =
                    Span::REACH * width.hypot(axis as f64 * self.slopes[k] * self.ln_widths[0][k].exp());
                (low, high) = (low.min(self.means[axis][k] - reach), high.max(self.means[axis][k] + reach));
                finest = finest.min(width);
            }
            let (origin, unit) = self.axis(axis, middle[0]);
            middle[axis] = 0.5 * (low + high);
            (span.centre[axis], span.widths[axis]) =
                (origin + unit * middle[axis], 0.5 * unit * (high - low) / Span::REACH);
            span.nodes = span.nodes.max((2.0 * (high - low).min(2.0 / unit) / finest) as usize);
        }
        let [fewest, most] = NODES[dimensions - 1];
        Span { slope: self.lower[1] / self.lower[0], nodes: span.nodes.clamp(fewest, most), ..span }
    }

    fn sample(&self) -> Weighted {
        let ([count, stride], mut draws) = (LATTICE, Vec::new());
        for k in (0..COMPONENTS).filter(|&k| self.weights[k] > FAINT) {
            // A lattice that always lay alike would miss the same tails. The means' far digits shift it.
            let shifts = [0, 1].map(|axis| (1e4 * self.means[axis][k]).rem_euclid(1.0));
            let draw = |i: usize| {
                self.draw(
                    k,
                    [0, 1].map(|axis| (([i, i * stride][axis] as f64 / count as f64) + shifts[axis]).fract()),
                )
            };
            draws.extend((0..count).map(draw).map(|(point, kept)| (point, kept * self.weights[k])));
        }
        let points = Array2::from_shape_fn((2, draws.len()), |(axis, i)| draws[i].0[axis] as f32);
        Weighted {
            ln_densities: self.ln_at(points.view()),
            weights: draws.iter().map(|draw| draw.1).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use lssflow_numerics::linspace;
    use lssflow_numerics::random::Stream;

    use super::*;

    fn random_outputs(dimensions: usize, seed: u64) -> Vec<f32> {
        let mut stream = Stream::new(seed, "test", 0);
        (0..outputs(dimensions)).map(|_| 0.6 * stream.normal() as f32).collect()
    }

    fn mixture(outputs: &[f32]) -> Mixture {
        Mixture::new([0.6, -0.2], [0.3, 0.2, 0.4], outputs)
    }

    #[test]
    fn the_ratio_averages_to_one_over_the_prior() {
        for dimensions in [1, 2] {
            let (mixture, nodes) =
                (mixture(&random_outputs(dimensions, 1)), || linspace(-0.9975, 0.9975, 400));
            let ratios = nodes()
                .flat_map(|x| nodes().map(move |y| [x, y]))
                .map(|point| mixture.ln_ratio(point, &mut []).exp());
            assert!((ratios.sum::<f64>() / 160_000.0 - 1.0).abs() < 2e-3);
        }
    }

    #[test]
    fn gradients_match_finite_differences() {
        for dimensions in [1, 2] {
            let (outputs, point) = (random_outputs(dimensions, 2), [0.9, 0.1]);
            let mut gradient = vec![0.0; outputs.len()];
            mixture(&outputs).ln_ratio(point, &mut gradient);
            for (i, &analytic) in gradient.iter().enumerate() {
                let [above, below] = [1e-2, -1e-2].map(|step| {
                    let mut moved = outputs.clone();
                    moved[i] += step;
                    mixture(&moved).ln_ratio(point, &mut [])
                });
                assert!(((below - above) / 2e-2 - f64::from(analytic)).abs() < 1e-3, "output {i}");
            }
        }
    }
}
