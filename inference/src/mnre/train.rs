//! Training: fresh noise each epoch, a held-out set, a falling learning rate and early stopping.

use std::ops::Range;

use lssflow_numerics::random::Stream;
use ndarray::{Axis, s};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::guess::{LinearGuess, Scales};
use super::mlp::Rates;
use super::model::{Batch, Examples};
use super::summary::Summary;
use super::{Architecture, Compression, Estimator, ScoreShape, SummaryShape, Training, score};
use crate::Error;
use crate::prior::{PriorBox, SumLimit};
use crate::simulator::{Bank, Rows};

/// Limits on what is held in memory, however many simulations there are.
const MAX_VALIDATION_ROWS: usize = 10_000;
const FITTING_ROWS: usize = 12_000;
const SCALING_ROWS: usize = 2000;
const BATCHES_IN_MEMORY: usize = 32;

/// A smaller fall in the mean validation loss is not progress.
const MIN_PROGRESS: f64 = 1e-4;
/// Training stops once the rate has fallen by more than this.
const LOWEST_RATE_SHARE: f64 = 0.005;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Epoch {
    /// Averaged over heads.
    pub training_loss: f64,
    pub validation_loss: f64,
    pub learning_rate: f64,
}

/// The caller owns the loop: call [`Trainer::epoch`] while [`Trainer::epochs_left`] is positive.
pub struct Trainer<'a, B> {
    bank: &'a B,
    settings: &'a Training,
    seed: u64,
    estimator: Estimator,
    /// The rows before this train, and the rest validate.
    training_rows: usize,
    validation: Vec<Examples>,
    rate: f64,
    stalled: usize,
    /// The lowest validation loss so far, and its weights.
    best: (f64, Vec<f32>),
    pub history: Vec<Epoch>,
    /// The mean χ² by which the score summary's fit misses the simulations.
    pub misfit: f64,
}

impl<'a, B: Bank<Error: From<Error>>> Trainer<'a, B> {
    /// `heads` lists the quantities of each marginal, as indices into [`Rows::quantities`].
    pub fn new(
        bank: &'a B,
        prior: &PriorBox,
        heads: Vec<Vec<usize>>,
        settings: &'a Training,
        seed: u64,
    ) -> Result<Self, B::Error> {
        let held_out =
            ((bank.count() as f64 * settings.validation).ceil() as usize).clamp(1, MAX_VALIDATION_ROWS);
        let training_rows = bank.count().saturating_sub(held_out);
        if training_rows < 10 * (prior.bounds.len() + 1) {
            let message = format!(
                "{training_rows} training simulations are too few for {} parameters",
                prior.bounds.len()
            );
            return Err(Error(message).into());
        }
        let sample = bank.read(0..training_rows.min(FITTING_ROWS))?;
        let (estimator, misfit) = untrained(&sample, prior, heads, settings, seed)?;
        let mut trainer = Self {
            bank,
            settings,
            seed,
            estimator,
            training_rows,
            validation: vec![],
            rate: settings.learning_rate,
            stalled: 0,
            best: (f64::INFINITY, vec![]),
            history: vec![],
            misfit,
        };
        trainer.validation = trainer.examples(training_rows..bank.count(), "validation noise")?;
        Ok(trainer)
    }

    /// Shuffles some rows into batches, with noise and contrasts drawn for `purpose`.
    fn examples(&self, rows: Range<usize>, purpose: &str) -> Result<Vec<Examples>, B::Error> {
        let (table, estimator, seed) = (self.bank.read(rows.clone())?, &self.estimator, self.seed);
        let mut order: Vec<usize> = (0..table.count()).collect();
        Stream::new(seed, &format!("{purpose}, order"), rows.start as u64).shuffle(&mut order);
        let batches = order.par_chunks(self.settings.batch).enumerate().map(|(index, chosen)| {
            let mut stream = Stream::new(seed, purpose, (rows.start + index) as u64);
            let mut table = table.select(chosen);
            table.add_noise(&mut stream);
            let contrasts = estimator.model.contrasts(chosen.len(), &mut stream);
            let truths = estimator.architecture.scale(table.quantities.view()).mapv(|value| value as f32);
            let features = estimator.model.features(table.data.view());
            Examples { data: table.data, batch: Batch { features, truths, contrasts } }
        });
        Ok(batches.collect())
    }

    /// `progress` hears how many rows are done, and may stop the epoch with an error.
    pub fn epoch(&mut self, progress: impl Fn(usize) -> Result<(), B::Error>) -> Result<Epoch, B::Error> {
        let (window, passes) =
            (self.settings.batch * BATCHES_IN_MEMORY, self.settings.epoch_rows.div_ceil(self.training_rows));
        let rates = Rates { learning: self.rate as f32, weight_decay: self.settings.weight_decay as f32 };
        let mut training_loss = 0.0;
        for pass in 0..passes {
            let purpose = format!("noise of pass {}", self.history.len() * passes + pass);
            for start in (0..self.training_rows).step_by(window) {
                progress((pass * self.training_rows + start) / passes)?;
                let mut examples = self.examples(start..self.training_rows.min(start + window), &purpose)?;
                training_loss +=
                    self.estimator.model.descend(&mut examples, rates) / (passes * self.training_rows) as f64;
            }
        }
        let held_out = (self.bank.count() - self.training_rows) as f64;
        let epoch = Epoch {
            training_loss,
            validation_loss: self.estimator.model.validate(&mut self.validation) / held_out,
            learning_rate: self.rate,
        };
        if !epoch.validation_loss.is_finite() {
            return Err(Error(format!("training diverged at learning rate {}", self.rate)).into());
        }
        self.stalled = if epoch.validation_loss < self.best.0 - MIN_PROGRESS { 0 } else { self.stalled + 1 };
        if self.stalled >= self.settings.patience {
            (self.rate, self.stalled) = (self.rate * self.settings.decay, 0);
        }
        if epoch.validation_loss < self.best.0 {
            self.best =
                (epoch.validation_loss, self.estimator.model.weights_mut().map(|weight| *weight).collect());
        }
        self.history.push(epoch);
        Ok(epoch)
    }

    /// Whether the rate has fallen far enough to stop early.
    pub fn has_converged(&self) -> bool {
        self.rate < LOWEST_RATE_SHARE * self.settings.learning_rate
    }

    /// Zero when training is over. Otherwise an estimate: one epoch of progress at each rate to come.
    pub fn epochs_left(&self) -> usize {
        let rates = std::iter::successors(Some(self.rate), |rate| Some(rate * self.settings.decay));
        let to_come = rates
            .take(self.settings.epochs)
            .take_while(|&rate| rate >= LOWEST_RATE_SHARE * self.settings.learning_rate);
        (to_come.count() * (self.settings.patience + 1)).min(self.settings.epochs - self.history.len())
    }

    /// The weights of the best epoch, for [`Estimator::load`].
    pub fn finish(self) -> (Architecture, Vec<f32>) {
        (self.estimator.architecture, self.best.1)
    }
}

/// Sizes the network from a sample of the simulations, and fits the score summary to it.
/// Also returns [`Trainer::misfit`].
fn untrained(
    sample: &Rows,
    prior: &PriorBox,
    heads: Vec<Vec<usize>>,
    settings: &Training,
    seed: u64,
) -> Result<(Estimator, f64), Error> {
    let parameters = prior.bounds.len();
    let spans = sample.quantities.columns().into_iter().skip(parameters).map(|values| {
        let (low, high) =
            values.fold((f64::MAX, f64::MIN), |(low, high), &value| (low.min(value), high.max(value)));
        let margin = 0.1 * (high - low) + 1e-9 * high.abs().max(1.0);
        [low - margin, high + margin]
    });
    let scales = sample.data.var_axis(Axis(0), 0.0).iter().map(|variance| (variance + 1.0).sqrt()).collect();
    let hidden = if settings.compression == Compression::Mlp { vec![256] } else { vec![] };
    let mut architecture = Architecture {
        ranges: prior.bounds.iter().copied().chain(spans).collect(),
        parameters,
        heads,
        hidden: settings.hidden.clone(),
        summary: SummaryShape::Learned { scales, hidden },
    };
    let scaled = architecture.scale(sample.quantities.view());
    let noisy = || {
        let mut noisy = sample.clone();
        noisy.add_noise(&mut Stream::new(seed, "noise of the first guess", 0));
        noisy.data
    };
    if settings.compression == Compression::Mixture {
        architecture.summary = SummaryShape::Mixture(LinearGuess::fit(noisy().view(), scaled.view())?);
    }
    if !settings.compression.uses_score() {
        return Ok((Estimator::new(architecture, seed), 0.0));
    }
    let varied = scaled.slice(s![..parameters, ..]);
    let warps = if settings.compression == Compression::Guided {
        score::warp::choose(varied, sample.data.view())
    } else {
        vec![]
    };
    let score::Fit { terms, weights, misfit } =
        score::fit((varied, &warps), sample.data.view(), scaled.slice(s![parameters.., ..]))?;
    let slant = prior.sum_limit.map(|SumLimit { parameters, most }| {
        // The limit is at +1, and the other wall well outside the box.
        let [a, b] = parameters.map(|parameter| prior.bounds[parameter]);
        let (unit, centre) = (most - a[0] - b[0], 0.5 * (a[0] + a[1] + b[0] + b[1]));
        let weights = parameters.map(|parameter| {
            (parameter, 0.5 * (prior.bounds[parameter][1] - prior.bounds[parameter][0]) / unit)
        });
        score::Slant { weights, offset: 1.0 + (centre - most) / unit }
    });
    let (shape, weights) = (
        ScoreShape { components: sample.data.ncols(), terms, slant, warps },
        weights.mapv(|weight| weight as f32),
    );
    architecture.summary = if settings.compression == Compression::Guided {
        let mut summary = architecture.score(&shape);
        summary.weights().iter_mut().zip(&weights).for_each(|(weight, value)| *weight = *value);
        let features = summary.features(noisy().slice(s![..sample.count().min(SCALING_ROWS), ..]));
        SummaryShape::Guided(shape, Scales::of(summary.inputs(features.view()).view()))
    } else {
        SummaryShape::Score(shape)
    };
    let mut estimator = Estimator::new(architecture, seed);
    estimator.model.weights_mut().zip(weights).for_each(|(weight, value)| *weight = value);
    Ok((estimator, misfit))
}
