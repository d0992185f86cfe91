//! Evaluates the heads on grids: first over the summary's own guess, then around what that shows.

use lssflow_numerics::linspace;
use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::Estimator;
use super::head::{Head, Scratch};
use super::reference::Reference;
use super::summary::Frame;
use crate::marginal::{Ellipse, JointMarginal, Marginal};

const NODES: usize = 129;
const JOINT_NODES: usize = 81;
/// A grid's half-width, in standard deviations.
const REACH: f64 = 6.5;

/// The posteriors of several observations.
pub struct Posteriors<'a> {
    estimator: &'a Estimator,
    features: Array2<f32>,
}

impl Estimator {
    /// `data` is [observation, component].
    pub fn observe(&self, data: ArrayView2<f32>) -> Posteriors<'_> {
        Posteriors { estimator: self, features: self.summary.features(data) }
    }
}

/// The part of centre ± REACH × std that lies inside ± limit.
fn window(centre: f64, std: f64, limit: f64) -> [f64; 2] {
    [centre - REACH * std, centre + REACH * std].map(|end| end.clamp(-limit, limit))
}

impl Posteriors<'_> {
    fn head(&self, observation: usize, head: usize) -> (&Head, Frame) {
        let (head, features) =
            (&self.estimator.heads[head], self.features.slice(s![.., observation..=observation]));
        (head, head.frame(&*self.estimator.summary, features))
    }

    /// A quantity's mean and standard deviation by the summary alone, if it makes such an estimate.
    pub fn estimate(&self, observation: usize, quantity: usize) -> Option<(f64, f64)> {
        let Estimator { summary, architecture, .. } = self.estimator;
        let frame = summary.frame(self.features.slice(s![.., observation..=observation]), &[quantity]);
        let [mean, std] = [frame.centre, frame.lower].map(|values| f64::from(values[[0, 0]]));
        let [mean, beyond] = [mean, mean + std].map(|value| architecture.unscale(quantity, value));
        matches!(summary.reference(), Reference::Local).then_some((mean, beyond - mean))
    }

    /// The posterior of a head with one quantity.
    pub fn marginal(&self, observation: usize, head: usize) -> Marginal {
        let (head, frame) = self.head(observation, head);
        let on = |[low, high]: [f64; 2]| {
            let nodes =
                linspace(low, high, NODES).map(|x| x as f32).collect::<Array1<f32>>().insert_axis(Axis(0));
            density(head, &frame, nodes.view())
        };
        let guess = window(f64::from(frame.centre[[0, 0]]), f64::from(frame.lower[[0, 0]]), head.limit(0));
        let coarse = Marginal::new(guess, on(guess));
        let (mean, std) = coarse.mean_and_std();
        let range = window(mean, std.hypot(0.5 * coarse.spacing()), head.limit(0));
        Marginal::new(
            range.map(|end| self.estimator.architecture.unscale(head.quantities[0], end)),
            on(range),
        )
    }

    /// The posterior of a head with two quantities.
    pub fn joint(&self, observation: usize, head: usize) -> JointMarginal {
        let (head, frame) = self.head(observation, head);
        // y scatters by `width` about the line through `mean` with `slope`.
        let on = |mean: [f64; 2], std: f64, slope: f64, width: f64| {
            let [low, high] = window(mean[0], std, head.limit(0));
            let mut nodes = ndarray::Array3::zeros((2, JOINT_NODES, JOINT_NODES));
            for (i, x) in linspace(low, high, JOINT_NODES).enumerate() {
                let [low, high] = window(mean[1] + slope * (x - mean[0]), width, head.limit(1));
                for (j, y) in linspace(low, high, JOINT_NODES).enumerate() {
                    (nodes[[0, i, j]], nodes[[1, i, j]]) = (x, y);
                }
            }
            let points =
                nodes.mapv(|value| value as f32).into_shape_with_order((2, JOINT_NODES * JOINT_NODES));
            let values = density(head, &frame, points.expect("the same size").view());
            let [x, y] = [0, 1].map(|axis| nodes.index_axis(Axis(0), axis).to_owned());
            JointMarginal::new(
                x,
                y,
                values.into_shape_with_order((JOINT_NODES, JOINT_NODES)).expect("the same size"),
            )
        };
        let (centre, lower) = (frame.centre.column(0).mapv(f64::from), frame.lower.column(0).mapv(f64::from));
        let coarse = on([centre[0], centre[1]], lower[0], lower[1] / lower[0], lower[2]);
        let Ellipse { mean, std, correlation } = coarse.moments();
        // A peak narrower than the coarse grid is still as wide as one of its cells.
        let cell = |width: f64| (2.0 * REACH * width).min(2.0) / JOINT_NODES as f64;
        let (std_x, covariance) =
            (std[0].hypot(cell(lower[0])), if correlation.is_finite() { correlation * std[1] } else { 0.0 });
        let width = (std[1].powi(2) - covariance.powi(2)).max(0.0).sqrt().hypot(cell(lower[2]));
        let fine = on(mean, std_x, covariance / std[0].max(cell(lower[0])), width);
        let unscale = |values: Array2<f64>, axis: usize| {
            values.mapv(|value| self.estimator.architecture.unscale(head.quantities[axis], value))
        };
        JointMarginal::new(unscale(fine.x, 0), unscale(fine.y, 1), fine.density)
    }
}

/// The posterior at `points`, [dimension, point], with its peak at 1.
fn density(head: &Head, frame: &Frame, points: ArrayView2<f32>) -> Array1<f64> {
    let mut work = Scratch::default();
    let blocks = points.axis_chunks_iter(Axis(1), 512);
    let values: Vec<f32> = blocks.flat_map(|block| head.ln_posterior(frame, block, &mut work)).collect();
    let peak = values.iter().copied().fold(f32::MIN, f32::max);
    values.iter().map(|value| f64::from(value - peak).exp()).collect()
}
