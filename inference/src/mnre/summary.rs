//! What a head is told about the data. Quantities are scaled to [−1, 1] throughout.

use std::ops::Range;

use ndarray::{Array2, ArrayView2};

use super::mlp::Rates;
use super::reference::Reference;

/// For each row, the coordinates of a head's one or two quantities: θ = centre + L u.
pub struct Frame {
    /// [quantity, row]
    pub centre: Array2<f32>,
    /// L₀₀, and for a pair L₁₀ and L₁₁, as [entry, row].
    pub lower: Array2<f32>,
    /// The head's other inputs, [input, row].
    pub context: Array2<f32>,
    /// Scales the network's output in each row. It is small where the guess should already be good,
    /// so that corrections learned elsewhere do not leak in.
    pub gain: Vec<f32>,
}

pub trait Summary: Send + Sync {
    fn reference(&self) -> Reference;

    /// The height of [`Frame::context`] for a head of one or of two quantities.
    fn context_len(&self, dimensions: usize) -> usize;

    /// [row, component] → [feature, row]. Each row is summarised on its own.
    fn features(&self, data: ArrayView2<f32>) -> Array2<f32>;

    fn frame(&self, features: ArrayView2<f32>, quantities: &[usize]) -> Frame;

    /// All that must be stored beside the architecture.
    fn weights(&mut self) -> &mut [f32];

    /// Present if the summary is trained with the heads.
    fn learner(&mut self) -> Option<&mut dyn Learner> {
        None
    }
}

pub trait Learner {
    /// The features that make up a quantity's part of a context.
    fn features_of(&self, quantity: usize) -> Range<usize>;

    /// One optimiser step, given the loss's gradient by the features of `data`.
    fn step(&mut self, data: ArrayView2<f32>, by_feature: ArrayView2<f32>, rates: Rates);
}
