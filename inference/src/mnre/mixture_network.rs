//! One network that gives every marginal as a [`Mixture`], whatever its shape.
//!
//! A mixture over the prior is a ratio that needs no contrasts: its mean logarithm at the true
//! values is the classifier's loss in the limit of infinitely many (Durkan et al. 2020).

use lssflow_numerics::random::Stream;
use lssflow_numerics::simd::dispatch;
use ndarray::{Array2, ArrayView1, ArrayView2, Axis, concatenate, s};
use rayon::prelude::*;

use super::Architecture;
use super::guess::Guess;
use super::mixture::{COMPONENTS, Mixture, ROWS, Row, outputs};
use super::mlp::{Adam, Mlp, Rates, Workspace};
use super::model::{Batch, Examples, Model};
use super::posterior::Density;

/// Rows in one thread's share of a batch.
const SHARD: usize = 64;
/// One simulation cannot pull harder than this on any output.
const MAX_PULL: f32 = 20.0;
/// The network that is kept is a running mean over about this many steps.
const AVERAGED_STEPS: f32 = 100.0;

struct Head {
    /// The same twice, if it has one.
    quantities: [usize; 2],
    outputs: std::ops::Range<usize>,
}

pub struct MixtureNetwork {
    guess: Box<dyn Guess>,
    heads: Vec<Head>,
    learner: Mlp,
    /// The running mean of `learner`.
    mean: Mlp,
    /// That, with its quantity's entry of `widenings` added to each ln width.
    network: Mlp,
    widenings: Vec<f32>,
    optimiser: Adam,
}

impl MixtureNetwork {
    pub fn new(guess: Box<dyn Guess>, architecture: &Architecture, seed: u64) -> Self {
        let mut end = 0;
        let heads = architecture.heads.iter().map(|quantities| {
            end += outputs(quantities.len());
            let own = [quantities[0], quantities[quantities.len() - 1]];
            Head { quantities: own, outputs: end - outputs(quantities.len())..end }
        });
        let (heads, mut stream): (Vec<Head>, _) = (heads.collect(), Stream::new(seed, "mixture weights", 0));
        let mut network =
            Mlp::new([&[guess.inputs()], &architecture.hidden[..], &[end]].concat(), 0.05, &mut stream);
        // The components start apart, and together about as wide as the guess.
        let first_bias = network.weights.len() - end;
        for head in &heads {
            for (row, biases) in
                network.weights[first_bias..][head.outputs.clone()].chunks_mut(COMPONENTS).enumerate()
            {
                biases.fill_with(|| match ROWS[row] {
                    Row::Mean => 0.7 * stream.normal() as f32,
                    Row::LnWidth => -0.5,
                    Row::Logit | Row::Slope => 0.0,
                });
            }
        }
        Self {
            guess,
            heads,
            learner: network.clone(),
            mean: network.clone(),
            network,
            widenings: vec![0.0; architecture.ranges.len()],
            optimiser: Adam::default(),
        }
    }

    /// The outputs, as [row, output].
    fn forward<'a>(&self, network: &Mlp, features: ArrayView2<f32>, work: &'a mut Workspace) -> &'a [f32] {
        let inputs = features.slice(s![features.nrows() - self.guess.inputs().., ..]);
        network.input(work, inputs.ncols()).iter_mut().zip(&inputs).for_each(|(slot, value)| *slot = *value);
        network.forward(work)
    }

    #[inline(always)]
    fn mixture(&self, head: &Head, features: ArrayView1<f32>, outputs: &[f32]) -> Mixture {
        let centre = head.quantities.map(|quantity| f64::from(features[quantity]));
        Mixture::new(centre, self.guess.lower(features, head.quantities), &outputs[head.outputs.clone()])
    }

    fn outputs(&self) -> usize {
        self.heads.last().map_or(0, |head| head.outputs.end)
    }

    /// Each output that is a ln width, and its quantity.
    fn ln_width_outputs(&self) -> Vec<(usize, usize)> {
        let outputs = self.heads.iter().flat_map(|head| {
            head.outputs.clone().enumerate().map(|(own, output)| (own / COMPONENTS, output, head.quantities))
        });
        let widths = outputs.filter(|&(row, ..)| ROWS[row] == Row::LnWidth);
        widths.map(|(row, output, own)| (output, own[row / 3])).collect()
    }

    /// The heads' mean loss, summed over `rows`. Leaves its gradient by the outputs in `by_output`.
    fn loss(
        &self,
        network: &Mlp,
        (features, truths): (ArrayView2<f32>, ArrayView2<f32>),
        work: &mut Workspace,
        by_output: &mut Vec<f32>,
    ) -> f64 {
        let (outputs, width, mut total) = (self.forward(network, features, work), self.outputs(), 0.0);
        by_output.resize(outputs.len(), 0.0);
        dispatch(
            #[inline(always)]
            || {
                for (row, (outputs, by_output)) in
                    outputs.chunks(width).zip(by_output.chunks_mut(width)).enumerate()
                {
                    for head in &self.heads {
                        let truth = head.quantities.map(|quantity| f64::from(truths[[quantity, row]]));
                        total -= self
                            .mixture(head, features.column(row), outputs)
                            .ln_ratio(truth, &mut by_output[head.outputs.clone()]);
                    }
                    // Faint pulls would turn subnormal on the way back, which is slow.
                    by_output.iter_mut().for_each(|pull| {
                        *pull = if pull.abs() < 1e-8 { 0.0 } else { pull.clamp(-MAX_PULL, MAX_PULL) }
                    });
                }
            },
        );
        total / self.heads.len() as f64
    }
}

impl Model for MixtureNetwork {
    fn features(&self, data: ArrayView2<f32>) -> Array2<f32> {
        self.guess.features(data)
    }

    fn contrasts(&self, rows: usize, _: &mut Stream) -> Array2<f32> {
        Array2::zeros((0, rows))
    }

    fn descend(&mut self, examples: &mut [Examples], rates: Rates) -> f64 {
        let (mut shards, mut total) = (Vec::<(Workspace, Vec<f32>)>::new(), 0.0);
        for Examples { batch: Batch { features, truths, .. }, .. } in &*examples {
            let pieces: Vec<_> = features
                .axis_chunks_iter(Axis(1), SHARD)
                .zip(truths.axis_chunks_iter(Axis(1), SHARD))
                .collect();
            shards.resize_with(pieces.len(), Default::default);
            let losses = shards.par_iter_mut().zip(pieces).map(|((work, by_output), piece)| {
                let loss = self.loss(&self.learner, piece, work, by_output);
                self.learner.backward(work, by_output, self.guess.inputs());
                loss
            });
            total += losses.collect::<Vec<f64>>().iter().sum::<f64>();
            let ((sum, _), others) = shards.split_first_mut().expect("a batch has rows");
            others.iter().for_each(|(work, _)| sum.add_gradient(work));
            self.optimiser.step(&mut self.learner, sum, rates);
            let share = (3.0 / (self.optimiser.steps + 2) as f32).max(AVERAGED_STEPS.recip());
            self.mean
                .weights
                .iter_mut()
                .zip(&self.learner.weights)
                .for_each(|(mean, weight)| *mean += share * (weight - *mean));
        }
        total
    }

    /// A network is too sure of itself on data that it has not seen, so these also set a factor on each quantity's widths.
    fn validate(&mut self, examples: &mut [Examples]) -> f64 {
        let (width, quantities) = (self.outputs(), self.widenings.len());
        let widths = self.ln_width_outputs();
        self.network.clone_from(&self.mean);
        let first_bias = self.network.weights.len() - width;
        widths.iter().for_each(|&(output, quantity)| {
            self.network.weights[first_bias + output] += self.widenings[quantity]
        });
        let sums = examples.par_iter().map_init(
            <(Workspace, Vec<f32>)>::default,
            |(work, by_output), Examples { batch, .. }| {
                let loss =
                    self.loss(&self.network, (batch.features.view(), batch.truths.view()), work, by_output);
                // A Gaussian's loss has a curvature of 2 in ln width.
                let mut slopes_and_curvatures = Array2::<f32>::zeros((2, quantities));
                for (row, &(output, quantity)) in
                    by_output.chunks(width).flat_map(|row| widths.iter().map(move |place| (row, place)))
                {
                    slopes_and_curvatures[[0, quantity]] += row[output];
                    slopes_and_curvatures[[1, quantity]] += 2.0 / COMPONENTS as f32;
                }
                (loss, slopes_and_curvatures)
            },
        );
        let (loss, sums) = (sums.collect::<Vec<_>>().into_iter())
            .fold((0.0, Array2::<f32>::zeros((2, quantities))), |all, one| (all.0 + one.0, all.1 + one.1));
        for (widening, sums) in self.widenings.iter_mut().zip(sums.columns()) {
            *widening -= (sums[0] / sums[1].max(1.0)).clamp(-0.2, 0.2);
        }
        loss
    }

    fn weights_mut(&mut self) -> Box<dyn Iterator<Item = &mut f32> + '_> {
        Box::new(self.guess.weights().iter_mut().chain(&mut self.network.weights))
    }

    /// The features, then the outputs.
    fn observe(&self, data: ArrayView2<f32>) -> Array2<f32> {
        let (features, mut work) = (self.guess.features(data), Workspace::default());
        let outputs = self.forward(&self.network, features.view(), &mut work);
        let outputs = ArrayView2::from_shape((data.nrows(), self.outputs()), outputs).expect("whole rows");
        concatenate![Axis(1), features.t(), outputs].reversed_axes()
    }

    fn estimate(&self, quantity: usize, features: ArrayView2<f32>) -> Option<[f64; 2]> {
        let features = features.column(0);
        self.guess
            .is_sharp()
            .then(|| [f64::from(features[quantity]), self.guess.lower(features, [quantity; 2])[0]])
    }

    fn density(&self, head: usize, observed: ArrayView2<f32>) -> Box<dyn Density + '_> {
        let (features, outputs) = observed.column(0).split_at(Axis(0), observed.nrows() - self.outputs());
        Box::new(self.mixture(
            &self.heads[head],
            features,
            outputs.to_slice().expect("`Estimator::observe` keeps columns whole"),
        ))
    }
}
