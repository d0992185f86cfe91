//! Smooth marginals from weighted samples, which stop at the prior's bounds.
//!
//! The estimate is a Gaussian kernel density, renormalised at the bounds, with one multiplicative
//! correction of its bias (Jones, Linton & Nielsen 1995), so that smoothing does not widen it.

use lssflow_numerics::interpolate::linear;
use lssflow_numerics::linspace;
use ndarray::{Array1, Array2, ArrayView1, Axis, s};

use crate::marginal::{JointMarginal, Marginal};

const NODES: usize = 129;
const JOINT_NODES: usize = 81;
/// A grid's half-width, in standard deviations.
const REACH: f64 = 5.0;

/// One quantity's samples, and its prior's bounds.
#[derive(Clone, Copy)]
pub struct Variable<'a> {
    pub values: ArrayView1<'a, f64>,
    pub bounds: [f64; 2],
}

pub struct Smoother<'a> {
    weights: ArrayView1<'a, f64>,
    /// The kernel's width, in standard deviations.
    bandwidth: f64,
}

/// A grid's ends, and the kernel's width in its cells.
struct Span {
    ends: [f64; 2],
    width: f64,
}

/// Convolves along one axis.
fn blur(values: &Array2<f64>, axis: usize, width: f64) -> Array2<f64> {
    let (len, mut blurred) = (values.len_of(Axis(axis)), values.clone());
    for shift in 1..len.min((4.0 * width) as usize + 1) {
        let weight = (-0.5 * (shift as f64 / width).powi(2)).exp();
        for (to, from) in [(shift..len, 0..len - shift), (0..len - shift, shift..len)] {
            blurred
                .slice_axis_mut(Axis(axis), to.into())
                .scaled_add(weight, &values.slice_axis(Axis(axis), from.into()));
        }
    }
    blurred
}

impl<'a> Smoother<'a> {
    pub fn new(weights: ArrayView1<'a, f64>, effective_samples: f64) -> Self {
        Self { weights, bandwidth: 0.8 * effective_samples.powf(-0.1) }
    }

    fn mean(&self, values: ArrayView1<f64>) -> f64 {
        self.weights.dot(&values) / self.weights.sum()
    }

    fn span(&self, values: ArrayView1<f64>, [low, high]: [f64; 2], nodes: usize) -> Span {
        let mean = self.mean(values);
        let std = self.mean((&values - mean).pow2().view()).sqrt().max(1e-12 * mean.abs()).max(1e-100);
        let ends = [(mean - REACH * std).max(low), (mean + REACH * std).min(high)];
        Span { ends, width: self.bandwidth * std * (nodes - 1) as f64 / (ends[1] - ends[0]) }
    }

    /// `allowed` is the share of each node's cell that lies inside the prior.
    fn density(&self, values: [ArrayView1<f64>; 2], spans: [&Span; 2], allowed: &Array2<f64>) -> Array2<f64> {
        let (shape, mut counts) = (allowed.shape(), Array2::zeros(allowed.dim()));
        let node = |axis: usize, sample: usize| {
            let ([low, high], last) = (spans[axis].ends, (shape[axis] - 1) as f64);
            let position = ((values[axis][sample] - low) / (high - low) * last).round();
            (0.0..=last).contains(&position).then_some(position as usize)
        };
        for (sample, weight) in self.weights.iter().enumerate() {
            if let Some(cell) = node(0, sample).zip(node(1, sample)) {
                counts[cell] += weight;
            }
        }
        let smooth = |values: &Array2<f64>| blur(&blur(values, 0, spans[0].width), 1, spans[1].width);
        let reach = smooth(allowed) + 1e-12;
        let first = smooth(&counts) / &reach;
        smooth(&(counts / (&first + 1e-300))) / reach * first
    }

    pub fn marginal(&self, x: Variable) -> Marginal {
        let span = self.span(x.values, x.bounds, NODES);
        let allowed = cell_shares(&span, NODES, span.ends).insert_axis(Axis(1));
        Marginal::new(span.ends, self.density([x.values; 2], [&span; 2], &allowed).remove_axis(Axis(1)))
    }

    /// Smooths in x and in y's residual from a straight line, so that a thin ridge stays thin.
    pub fn joint(&self, x: Variable, y: Variable) -> JointMarginal {
        let centre = self.mean(x.values);
        let offsets = &x.values - centre;
        let slope = self.mean((&offsets * &y.values).view())
            / self.mean(offsets.pow2().view()).max(f64::MIN_POSITIVE);
        let residuals = &y.values - slope * offsets;
        let (along, across) = (
            self.span(x.values, x.bounds, JOINT_NODES),
            self.span(residuals.view(), [f64::MIN, f64::MAX], JOINT_NODES),
        );
        let nodes = |[low, high]: [f64; 2]| linspace(low, high, JOINT_NODES).collect::<Vec<_>>();
        let (xs, rs) = (nodes(along.ends), nodes(across.ends));
        let limits = |i: usize| {
            y.bounds.map(|bound| (bound - slope * (xs[i] - centre)).clamp(across.ends[0], across.ends[1]))
        };

        let mut allowed = Array2::zeros((JOINT_NODES, JOINT_NODES));
        for (i, share) in cell_shares(&along, JOINT_NODES, along.ends).into_iter().enumerate() {
            allowed.row_mut(i).assign(&(share * cell_shares(&across, JOINT_NODES, limits(i))));
        }
        let density = self.density([x.values, residuals.view()], [&along, &across], &allowed);
        let mut grid = ndarray::Array3::zeros((3, JOINT_NODES, JOINT_NODES));
        for (i, row) in density.outer_iter().map(|row| row.to_vec()).enumerate() {
            for (j, residual) in nodes(limits(i)).into_iter().enumerate() {
                let value = (residual + slope * (xs[i] - centre)).clamp(y.bounds[0], y.bounds[1]);
                grid.slice_mut(s![.., i, j]).assign(&ndarray::aview1(&[
                    xs[i],
                    value,
                    linear(&rs, &row, residual),
                ]));
            }
        }
        let [x, y, density] = [0, 1, 2].map(|part| grid.index_axis(Axis(0), part).to_owned());
        JointMarginal::new(x, y, density)
    }
}

/// The share of each node's cell that lies between two limits.
fn cell_shares(span: &Span, nodes: usize, [low, high]: [f64; 2]) -> Array1<f64> {
    let cell = (span.ends[1] - span.ends[0]) / (nodes - 1) as f64;
    let share = |node: f64| (((node + 0.5 * cell).min(high) - (node - 0.5 * cell).max(low)) / cell).max(0.0);
    linspace(span.ends[0], span.ends[1], nodes).map(share).collect()
}
