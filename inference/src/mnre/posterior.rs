//! Evaluates the heads for observations.

use lssflow_numerics::{linspace, simd};
use ndarray::{Array1, Array2, Array3, ArrayView2, Axis, s};

use super::Estimator;
use crate::marginal::{JointMarginal, Marginal};

/// One head's posterior for one observation, in quantities scaled to [−1, 1].
pub trait Density {
    /// It vanishes beyond ± this.
    fn limit(&self, dimension: usize) -> f64;

    /// Up to a constant, at `points`, [dimension, point].
    fn ln_at(&self, points: ArrayView2<f32>) -> Vec<f32>;

    /// A grid that holds and resolves it.
    fn span(&self) -> Span;

    /// Points that stand for the posterior of a pair.
    fn sample(&self) -> Weighted;
}

pub struct Weighted {
    pub ln_densities: Vec<f32>,
    pub weights: Vec<f64>,
}

/// x lies within [`Span::REACH`] widths of the centre, and y as near to the line through it with `slope`.
pub struct Span {
    pub centre: [f64; 2],
    pub widths: [f64; 2],
    pub slope: f64,
    /// Along each axis.
    pub nodes: usize,
}

impl Span {
    pub const REACH: f64 = 6.5;

    fn window(&self, axis: usize, shift: f64, density: &dyn Density) -> [f64; 2] {
        let (centre, limit) = (self.centre[axis] + shift, density.limit(axis));
        [-Self::REACH, Self::REACH].map(|reach| (centre + reach * self.widths[axis]).clamp(-limit, limit))
    }

    pub fn single(&self, density: &dyn Density) -> Marginal {
        let [low, high] = self.window(0, 0.0, density);
        let nodes: Array1<f32> = linspace(low, high, self.nodes).map(|x| x as f32).collect();
        Marginal::new([low, high], relative(density, nodes.insert_axis(Axis(0)).view()))
    }

    pub fn joint(&self, density: &dyn Density) -> JointMarginal {
        let ([low, high], count) = (self.window(0, 0.0, density), self.nodes);
        let mut nodes = Array3::zeros((2, count, count));
        for (i, x) in linspace(low, high, count).enumerate() {
            let [low, high] = self.window(1, self.slope * (x - self.centre[0]), density);
            for (j, y) in linspace(low, high, count).enumerate() {
                (nodes[[0, i, j]], nodes[[1, i, j]]) = (x, y);
            }
        }
        let points = nodes.mapv(|value| value as f32).into_shape_with_order((2, count * count));
        let values = relative(density, points.expect("the same size").view());
        let [x, y] = [0, 1].map(|axis| nodes.index_axis(Axis(0), axis).to_owned());
        JointMarginal::new(x, y, values.into_shape_with_order((count, count)).expect("the same size"))
    }
}

/// The posterior at `points`, with its peak at 1.
fn relative(density: &dyn Density, points: ArrayView2<f32>) -> Array1<f64> {
    let values = density.ln_at(points);
    let peak = values.iter().copied().fold(f32::MIN, f32::max);
    let mut values = Array1::from_iter(values.iter().map(|value| f64::from(value - peak)));
    simd::apply(
        &mut values,
        #[inline(always)]
        |ln| simd::exp(ln.max(-80.0)) * f64::from(ln > -80.0),
    );
    values
}

/// The posteriors of several observations.
pub struct Posteriors<'a> {
    estimator: &'a Estimator,
    features: Array2<f32>,
}

impl Estimator {
    /// `data` is [observation, component].
    pub fn observe(&self, data: ArrayView2<f32>) -> Posteriors<'_> {
        // Each observation's lie together.
        let features = self.model.observe(data).t().as_standard_layout().into_owned().reversed_axes();
        Posteriors { estimator: self, features }
    }
}

impl Posteriors<'_> {
    fn features(&self, observation: usize) -> ArrayView2<'_, f32> {
        self.features.slice(s![.., observation..=observation])
    }

    fn density(&self, observation: usize, head: usize) -> Box<dyn Density + '_> {
        self.estimator.model.density(head, self.features(observation))
    }

    fn unscale(&self, head: usize, axis: usize, value: f64) -> f64 {
        let architecture = &self.estimator.architecture;
        architecture.unscale(architecture.heads[head][axis], value)
    }

    /// A quantity's mean and standard deviation by the summary alone, if it makes such an estimate.
    pub fn estimate(&self, observation: usize, quantity: usize) -> Option<(f64, f64)> {
        let Estimator { model, architecture } = self.estimator;
        let [mean, std] = model.estimate(quantity, self.features(observation).as_standard_layout().view())?;
        let [mean, beyond] = [mean, mean + std].map(|value| architecture.unscale(quantity, value));
        Some((mean, beyond - mean))
    }

    /// The posterior of a head with one quantity.
    pub fn marginal(&self, observation: usize, head: usize) -> Marginal {
        let density = self.density(observation, head);
        let Marginal { x, density } = density.span().single(&*density);
        Marginal::new([0, x.len() - 1].map(|end| self.unscale(head, 0, x[end])), density)
    }

    /// The posterior of a head with two quantities.
    pub fn joint(&self, observation: usize, head: usize) -> JointMarginal {
        let density = self.density(observation, head);
        let JointMarginal { x, y, density } = density.span().joint(&*density);
        JointMarginal::new(
            x.mapv(|x| self.unscale(head, 0, x)),
            y.mapv(|y| self.unscale(head, 1, y)),
            density,
        )
    }

    /// For a head with two quantities, the mass of the smallest highest-density region that holds `values`.
    pub fn joint_credibility(&self, observation: usize, head: usize, values: [f64; 2]) -> f64 {
        let (density, architecture) = (self.density(observation, head), &self.estimator.architecture);
        let point = Array2::from_shape_fn((2, 1), |(axis, _)| {
            architecture.scale_one(architecture.heads[head][axis], values[axis]) as f32
        });
        let (level, Weighted { ln_densities, weights }) = (density.ln_at(point.view())[0], density.sample());
        let above = ln_densities.iter().zip(&weights).filter(|(ln_density, _)| **ln_density > level);
        above.map(|(_, weight)| weight).sum::<f64>() / weights.iter().sum::<f64>()
    }
}
