//! A ReLU network with its backward pass and Adam (Kingma & Ba 2015), on matrix products.
//!
//! Activations are [unit, row]. Each ends in a line of ones, so a bias is one more weight.

use lssflow_numerics::linalg::matmul_into;
use lssflow_numerics::random::Stream;
use lssflow_numerics::simd::dispatch;
use ndarray::{ArrayView2, ArrayViewMut2};

#[derive(Clone)]
pub struct Mlp {
    /// Inputs, hidden layers, outputs.
    widths: Vec<usize>,
    /// Each layer's [output, input + 1], in turn.
    pub weights: Vec<f32>,
}

/// Memory for one pass, reused between networks.
#[derive(Default)]
pub struct Workspace {
    rows: usize,
    activations: Vec<Vec<f32>>,
    /// The loss's gradient by one layer's outputs, and by its inputs.
    deltas: [Vec<f32>; 2],
    gradient: Vec<f32>,
}

fn matrix(values: &[f32], rows: usize, columns: usize) -> ArrayView2<'_, f32> {
    ArrayView2::from_shape((rows, columns), &values[..rows * columns]).expect("sized by the slice")
}

fn matrix_mut(values: &mut [f32], rows: usize, columns: usize) -> ArrayViewMut2<'_, f32> {
    ArrayViewMut2::from_shape((rows, columns), &mut values[..rows * columns]).expect("sized by the slice")
}

impl Mlp {
    /// He initialisation, with the last layer scaled by `output_gain`.
    pub fn new(widths: Vec<usize>, output_gain: f64, stream: &mut Stream) -> Self {
        let mut weights = Vec::new();
        for (layer, pair) in widths.windows(2).enumerate() {
            let gain = if layer + 2 == widths.len() { output_gain } else { 2f64.sqrt() };
            let std = gain / (pair[0] as f64 + 1.0).sqrt();
            weights.extend((0..pair[1] * (pair[0] + 1)).map(|_| (std * stream.normal()) as f32));
        }
        Self { widths, weights }
    }

    /// Sizes the workspace, and returns the [input, row] values for the caller to fill.
    pub fn input<'a>(&self, work: &'a mut Workspace, rows: usize) -> &'a mut [f32] {
        work.rows = rows;
        work.activations.resize_with(self.widths.len(), Vec::new);
        for (values, width) in work.activations.iter_mut().zip(&self.widths) {
            values.resize((width + 1) * rows, 0.0);
            values[width * rows..].fill(1.0);
        }
        &mut work.activations[0][..self.widths[0] * rows]
    }

    /// Returns the [output, row] values.
    pub fn forward<'a>(&self, work: &'a mut Workspace) -> &'a [f32] {
        let (rows, last, mut weights) = (work.rows, self.widths.len() - 1, &self.weights[..]);
        for layer in 0..last {
            let (inputs, outputs) = (self.widths[layer] + 1, self.widths[layer + 1]);
            let (before, after) = work.activations.split_at_mut(layer + 1);
            let values = &mut after[0][..outputs * rows];
            matmul_into(
                matrix_mut(values, outputs, rows),
                matrix(weights, outputs, inputs),
                matrix(&before[layer], inputs, rows),
            );
            if layer + 1 < last {
                dispatch(
                    #[inline(always)]
                    || values.iter_mut().for_each(|value| *value = if *value < 0.0 { 0.0 } else { *value }),
                );
            }
            weights = &weights[outputs * inputs..];
        }
        &work.activations[last][..self.widths[last] * rows]
    }

    /// After [`Mlp::forward`], turns the loss's gradient by the outputs into that by the weights.
    /// Returns the gradient by the inputs from `first_input` on.
    pub fn backward<'a>(&self, work: &'a mut Workspace, by_output: &[f32], first_input: usize) -> &'a [f32] {
        let (rows, mut end) = (work.rows, self.weights.len());
        work.gradient.resize(end, 0.0);
        let [delta, next] = &mut work.deltas;
        let largest = self.widths.iter().max().unwrap_or(&0) * rows;
        delta.resize(largest, 0.0);
        next.resize(largest, 0.0);
        delta[..by_output.len()].copy_from_slice(by_output);
        for layer in (0..self.widths.len() - 1).rev() {
            let (inputs, outputs, values) =
                (self.widths[layer], self.widths[layer + 1], &work.activations[layer]);
            end -= outputs * (inputs + 1);
            let by_weight = matrix_mut(&mut work.gradient[end..], outputs, inputs + 1);
            matmul_into(by_weight, matrix(delta, outputs, rows), matrix(values, inputs + 1, rows).t());

            let first = if layer == 0 { first_input } else { 0 };
            let weights =
                matrix(&self.weights[end..], outputs, inputs + 1).slice_move(ndarray::s![.., first..inputs]);
            matmul_into(matrix_mut(next, inputs - first, rows), weights.t(), matrix(delta, outputs, rows));
            if layer > 0 {
                let units = next[..inputs * rows].iter_mut().zip(values);
                dispatch(
                    #[inline(always)]
                    || units.for_each(|(delta, &value)| *delta = if value > 0.0 { *delta } else { 0.0 }),
                );
            }
            std::mem::swap(delta, next);
        }
        &delta[..(self.widths[0] - first_input) * rows]
    }
}

#[derive(Clone, Copy)]
pub struct Rates {
    pub learning: f32,
    /// Each step shrinks the weights by this times `learning` (Loshchilov & Hutter 2019).
    pub weight_decay: f32,
}

#[derive(Clone, Default)]
pub struct Adam {
    steps: i32,
    mean: Vec<f32>,
    square: Vec<f32>,
}

impl Adam {
    /// Applies the gradient that [`Mlp::backward`] left in `work`.
    pub fn step(&mut self, network: &mut Mlp, work: &Workspace, rates: Rates) {
        const DECAY: [f32; 2] = [0.9, 0.999];
        // A dead unit's weights and moments would decay into subnormal numbers, which are slow.
        const FLOOR: f32 = 1e-16;
        self.steps += 1;
        self.mean.resize(network.weights.len(), 0.0);
        self.square.resize(network.weights.len(), 0.0);
        let shrink = 1.0 - rates.learning * rates.weight_decay;
        let rate =
            rates.learning * (1.0 - DECAY[1].powi(self.steps)).sqrt() / (1.0 - DECAY[0].powi(self.steps));
        let entries =
            network.weights.iter_mut().zip(&work.gradient).zip(self.mean.iter_mut().zip(&mut self.square));
        dispatch(
            #[inline(always)]
            || {
                for ((weight, &gradient), (mean, square)) in entries {
                    *mean = DECAY[0] * *mean + (1.0 - DECAY[0]) * (gradient + FLOOR);
                    *square = DECAY[1] * *square + (1.0 - DECAY[1]) * (gradient * gradient + FLOOR);
                    *weight = shrink * (*weight + FLOOR) - rate * *mean / square.sqrt();
                }
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gradients_match_finite_differences() {
        let (mut stream, rows) = (Stream::new(1, "test", 0), 5);
        let network = Mlp::new(vec![3, 7, 6, 2], 1.0, &mut stream);
        let mut draw = |count| (0..count).map(|_| stream.normal() as f32).collect::<Vec<_>>();
        let (input, by_output) = (draw(3 * rows), draw(2 * rows));
        let loss = |network: &Mlp, input: &[f32], work: &mut Workspace| -> f32 {
            network.input(work, rows).copy_from_slice(input);
            network.forward(work).iter().zip(&by_output).map(|(a, b)| a * b).sum()
        };
        let mut work = Workspace::default();
        let base = loss(&network, &input, &mut work);
        let by_input = network.backward(&mut work, &by_output, 0).to_vec();
        for (i, analytic) in work.gradient.iter().chain(&by_input).enumerate() {
            let (mut network, mut input) = (network.clone(), input.clone());
            *network.weights.iter_mut().chain(&mut input).nth(i).unwrap() += 1e-3;
            let numerical = (loss(&network, &input, &mut Workspace::default()) - base) / 1e-3;
            assert!((numerical - analytic).abs() < 5e-3, "entry {i}: {numerical} against {analytic}");
        }
    }
}
