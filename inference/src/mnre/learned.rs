//! The paper's summary: two features a quantity, from a network trained together with the heads.

use std::ops::Range;

use lssflow_numerics::random::Stream;
use ndarray::{Array2, ArrayView2, Axis};

use super::mlp::{Adam, Mlp, Rates, Workspace};
use super::reference::Reference;
use super::summary::{Frame, Learner, Summary};

const FEATURES_EACH: usize = 2;
/// The standard deviation of a uniform on [−1, 1].
const UNIFORM_STD: f32 = 0.577_350_26;

pub struct LearnedSummary {
    network: Mlp,
    optimiser: Adam,
    /// The rms of each noisy component.
    scales: Vec<f32>,
}

impl LearnedSummary {
    pub fn new(scales: Vec<f32>, hidden: &[usize], quantities: usize, stream: &mut Stream) -> Self {
        let widths = [&[scales.len()], hidden, &[FEATURES_EACH * quantities]].concat();
        Self { network: Mlp::new(widths, 0.5, stream), optimiser: Adam::default(), scales }
    }

    fn forward<'a>(&self, data: ArrayView2<f32>, work: &'a mut Workspace) -> &'a [f32] {
        let inputs = self.network.input(work, data.nrows()).chunks_mut(data.nrows());
        for ((input, component), scale) in inputs.zip(data.columns()).zip(&self.scales) {
            input.iter_mut().zip(component).for_each(|(input, value)| *input = value / scale);
        }
        self.network.forward(work)
    }
}

impl Summary for LearnedSummary {
    fn reference(&self) -> Reference {
        Reference::Uniform
    }

    fn context_len(&self, dimensions: usize) -> usize {
        FEATURES_EACH * dimensions
    }

    fn features(&self, data: ArrayView2<f32>) -> Array2<f32> {
        let values = self.forward(data, &mut Workspace::default()).to_vec();
        let by_row =
            ArrayView2::from_shape((data.nrows(), values.len() / data.nrows()), &values).expect("whole rows");
        by_row.t().as_standard_layout().into_owned()
    }

    fn frame(&self, features: ArrayView2<f32>, quantities: &[usize]) -> Frame {
        let own: Vec<usize> = quantities.iter().flat_map(|&quantity| self.features_of(quantity)).collect();
        let shape = (2 * quantities.len() - 1, features.ncols());
        Frame {
            centre: Array2::zeros((quantities.len(), features.ncols())),
            lower: Array2::from_shape_fn(shape, |(entry, _)| if entry == 1 { 0.0 } else { UNIFORM_STD }),
            gain: vec![1.0; features.ncols()],
            context: features.select(Axis(0), &own),
        }
    }

    fn weights(&mut self) -> &mut [f32] {
        &mut self.network.weights
    }

    fn learner(&mut self) -> Option<&mut dyn Learner> {
        Some(self)
    }
}

impl Learner for LearnedSummary {
    fn features_of(&self, quantity: usize) -> Range<usize> {
        FEATURES_EACH * quantity..FEATURES_EACH * (quantity + 1)
    }

    fn step(&mut self, data: ArrayView2<f32>, by_feature: ArrayView2<f32>, rates: Rates) {
        let mut work = Workspace::default();
        self.forward(data, &mut work);
        self.network.backward(
            &mut work,
            &by_feature.t().iter().copied().collect::<Vec<_>>(),
            self.scales.len(),
        );
        self.optimiser.step(&mut self.network, &work, rates);
    }
}
