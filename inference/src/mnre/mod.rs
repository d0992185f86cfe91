//! Marginal neural ratio estimation (arXiv:2403.14750, Section 2.4).
//!
//! Data are whitened principal components. One [`Estimator`] holds a summary of them and a head
//! for each marginal. It is amortised: any observation can be evaluated without retraining.

mod guess;
mod head;
mod learned;
mod mixture;
mod mixture_network;
mod mlp;
mod model;
mod posterior;
mod ratios;
mod reference;
mod score;
mod settings;
mod summary;
mod train;

use lssflow_numerics::polynomial::Powers;
use lssflow_numerics::random::Stream;
use ndarray::{Array2, ArrayView2};
use serde::{Deserialize, Serialize};

use crate::Error;
use guess::{Guess, LinearGuess, Scales, ScoreGuess};
use head::Head;
use learned::LearnedSummary;
use mixture_network::MixtureNetwork;
use model::Model;
pub use posterior::Posteriors;
use ratios::Ratios;
use score::ScoreSummary;
pub use settings::{Compression, Training};
use summary::Summary;
pub use train::{Epoch, Trainer};

/// All of an estimator but its weights.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Architecture {
    /// Of each quantity: the prior of a parameter, or the span of a derived value.
    pub ranges: Vec<[f64; 2]>,
    /// How many of the quantities are parameters. They come first.
    pub parameters: usize,
    /// The one or two quantities of each head.
    pub heads: Vec<Vec<usize>>,
    pub hidden: Vec<usize>,
    summary: SummaryShape,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SummaryShape {
    Score(ScoreShape),
    Guided(ScoreShape, Scales),
    Learned { scales: Vec<f32>, hidden: Vec<usize> },
    Mixture(LinearGuess),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct ScoreShape {
    components: usize,
    terms: Vec<Powers>,
    slant: Option<score::Slant>,
    #[serde(default)]
    warps: Vec<score::warp::Warp>,
}

impl Architecture {
    fn score(&self, ScoreShape { components, terms, slant, warps }: &ScoreShape) -> ScoreSummary {
        ScoreSummary::new(self.parameters, self.ranges.len(), *components, terms, (*slant, warps.clone()))
    }

    /// [row, quantity] in the user's units → [quantity, row] in [−1, 1].
    fn scale(&self, quantities: ArrayView2<f64>) -> Array2<f64> {
        Array2::from_shape_fn((self.ranges.len(), quantities.nrows()), |(quantity, row)| {
            self.scale_one(quantity, quantities[[row, quantity]])
        })
    }

    fn scale_one(&self, quantity: usize, value: f64) -> f64 {
        let [low, high] = self.ranges[quantity];
        (2.0 * value - low - high) / (high - low)
    }

    fn unscale(&self, quantity: usize, value: f64) -> f64 {
        let [low, high] = self.ranges[quantity];
        0.5 * (low * (1.0 - value) + high * (1.0 + value))
    }
}

/// Every single quantity of `chosen`, then every pair of them if `pairs`.
pub fn marginals_of(chosen: &[usize], pairs: bool) -> Vec<Vec<usize>> {
    let all_pairs =
        (0..chosen.len()).flat_map(|i| chosen[i + 1..].iter().map(move |&other| vec![chosen[i], other]));
    chosen.iter().map(|&quantity| vec![quantity]).chain(all_pairs.filter(|_| pairs)).collect()
}

pub struct Estimator {
    pub architecture: Architecture,
    model: Box<dyn Model>,
}

impl Estimator {
    /// With random weights.
    fn new(architecture: Architecture, seed: u64) -> Self {
        let (quantities, parameters) = (architecture.ranges.len(), architecture.parameters);
        let mixtures = |guess: Box<dyn Guess>| Self {
            model: Box::new(MixtureNetwork::new(guess, &architecture, seed)),
            architecture: architecture.clone(),
        };
        let summary: Box<dyn Summary> = match &architecture.summary {
            SummaryShape::Mixture(guess) => return mixtures(Box::new(guess.clone())),
            SummaryShape::Guided(shape, scales) => {
                return mixtures(Box::new(ScoreGuess(architecture.score(shape), scales.clone())));
            }
            SummaryShape::Score(shape) => Box::new(architecture.score(shape)),
            SummaryShape::Learned { scales, hidden } => Box::new(LearnedSummary::new(
                scales.clone(),
                hidden,
                quantities,
                &mut Stream::new(seed, "summary weights", 0),
            )),
        };
        let heads = architecture.heads.iter().enumerate().map(|(index, quantities)| {
            let mut stream = Stream::new(seed, "head weights", index as u64);
            Head::new(quantities.clone(), parameters, &*summary, &architecture.hidden, &mut stream)
        });
        Self { model: Box::new(Ratios { heads: heads.collect(), summary }), architecture }
    }

    pub fn load(architecture: Architecture, weights: &[f32]) -> Result<Self, Error> {
        let mut estimator = Self::new(architecture, 0);
        if estimator.model.weights_mut().count() != weights.len() {
            return Err(Error("the weights do not fit the network".into()));
        }
        estimator.model.weights_mut().zip(weights).for_each(|(weight, stored)| *weight = *stored);
        Ok(estimator)
    }
}
