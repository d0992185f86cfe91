//! Metropolis–Hastings with several chains. The proposal is learned in a warm-up that is thrown
//! away, and is frozen for every kept sample.

mod chain;
mod diagnostics;
mod guess;
mod start;
mod walk;

use lssflow_numerics::linalg::cholesky;
use ndarray::Array2;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kernel::Kernel;
use super::map::Map;
use super::{Executor, LN_LIKELIHOOD, Samples, WEIGHT, table};
use crate::Error;
use chain::Chain;
use diagnostics::{Diagnostics, diagnose};
pub use guess::Guess;
use start::Start;
use walk::Walk;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Proposal {
    // Draws along a fitted map of the posterior's curvature.
    #[default]
    Learned,
    // The papers' random walk with a fitted covariance.
    Gaussian,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    // Draws from the Gaussian that the first proposal comes from.
    #[default]
    Proposal,
    // Draws across the box, the same whatever the proposal.
    Prior,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub chains: usize,
    pub proposal: Proposal,
    pub start: Origin,
    /// Whether each chain first climbs to the posterior's bulk.
    pub climb: bool,
    /// Chains have converged once two checks in a row are below both of these, and have
    /// `effective_samples`.
    pub r_minus_1: f64,
    pub r_minus_1_limits: f64,
    pub effective_samples: usize,
    /// Of all chains together, with the warm-up.
    pub max_steps: usize,
    /// The most steps in one task, and so between checkpoints.
    pub task_steps: usize,
    pub seed: u64,
}

/// One look at the chains.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Check {
    /// Of all chains together, with the warm-up.
    pub steps: usize,
    pub warm_up: bool,
    /// Since the last check.
    pub acceptance: f64,
    pub r_minus_1: f64,
    pub r_minus_1_limits: f64,
    pub effective_samples: f64,
}

pub struct Outcome {
    /// Each chain's kept samples, or `None` if the limit came first.
    pub chains: Option<Vec<Samples>>,
    pub history: Vec<Check>,
    pub calls: usize,
}

struct Sampler<'a, E> {
    executor: &'a E,
    settings: &'a Settings,
    chains: Vec<Chain>,
    kernel: Kernel,
    /// Steps taken by each chain.
    taken: usize,
    outcome: Outcome,
}

pub fn sample<E: Executor>(executor: &E, guess: &Guess, settings: &Settings) -> Result<Outcome, E::Error> {
    let Guess { mean, covariance } = guess.in_unit_cube(executor.prior());
    let origin = match settings.start {
        Origin::Proposal => guess.in_unit_cube(executor.prior()),
        Origin::Prior => Guess::of_prior(executor.prior()).in_unit_cube(executor.prior()),
    };
    let (map, lower) = (Map::gaussian(mean.view(), covariance.view())
        .zip(cholesky(origin.covariance.view())))
    .ok_or_else(|| Error("the first proposal is not positive definite".into()))?;
    let (centre, lower) = (origin.mean.to_vec(), lower.into_flat().to_vec());
    let start =
        |chain| Start { mean: &centre, lower: &lower, climb: settings.climb, seed: settings.seed, chain };
    let starts = executor.run(&(0..settings.chains).map(start).collect::<Vec<_>>())?;
    let mut sampler = Sampler {
        executor,
        settings,
        outcome: Outcome {
            chains: None,
            history: vec![],
            calls: starts.iter().map(|start| start.calls).sum(),
        },
        chains: starts
            .into_iter()
            .map(|start| Chain { rows: start.into_rows(), step_size: optimal_step(mean.len()) })
            .collect(),
        kernel: Kernel { map, autoregressive: false },
        taken: 0,
    };
    if sampler.warm_up(covariance)? && sampler.converge()? {
        let kept = |chain: &Chain| {
            Samples::from_unit_rows(
                chain.rows.iter().filter(|row| row[WEIGHT] > 0.0).map(Vec::as_slice),
                executor.prior(),
            )
        };
        sampler.outcome.chains = Some(sampler.chains.iter().map(kept).collect());
    }
    Ok(sampler.outcome)
}

/// Of a random walk on a Gaussian (Gelman, Roberts & Gilks 1996).
fn optimal_step(dimensions: usize) -> f64 {
    2.38 / (dimensions as f64).sqrt()
}

/// Along a map of the `thinned` chains, each [step, parameter].
fn learned_kernel(thinned: &[Array2<f64>], effective_samples: f64) -> Kernel {
    let pooled = table(thinned.iter().flat_map(|chain| chain.outer_iter().filter_map(|row| row.to_slice())));
    // Thin directions, where curvature shows, mix faster than the worst one.
    // But the wandering of a chain that has barely mixed would pass for curvature.
    let trust = (effective_samples / (2 * pooled.ncols()) as f64).min(3.0);
    let effective = (trust * effective_samples).min(pooled.nrows() as f64);
    Kernel { map: Map::fit(pooled.view(), effective), autoregressive: true }
}

impl<E: Executor> Sampler<'_, E> {
    fn dimensions(&self) -> usize {
        self.kernel.map.dimensions()
    }

    /// Extends every chain, and returns the acceptance rate, or `None` at the limit. No task is
    /// cut short for the limit, so a higher one replays the same tasks.
    fn advance(&mut self, steps: usize, tune: bool) -> Result<Option<f64>, E::Error> {
        let (mut accepted, end) = (0, self.taken + steps);
        while self.taken < end {
            let steps = (end - self.taken).min(self.settings.task_steps);
            if (self.taken + steps) * self.chains.len() > self.settings.max_steps {
                return Ok(None);
            }
            let walks = self.chains.iter().enumerate().map(|(index, chain)| {
                let address = (self.settings.seed, index, self.taken);
                Walk {
                    kernel: &self.kernel,
                    start: chain.last(),
                    steps,
                    step: chain.step_size,
                    tune,
                    address,
                }
            });
            let results = self.executor.run(&walks.collect::<Vec<_>>())?;
            for (chain, draws) in self.chains.iter_mut().zip(results) {
                (self.outcome.calls, chain.step_size) = (self.outcome.calls + draws.calls, draws.extra);
                let (last, mut rows) = (chain.rows.len() - 1, draws.into_rows().into_iter());
                chain.rows[last][WEIGHT] += rows.next().map_or(0.0, |start| start[WEIGHT]);
                accepted += rows.len();
                chain.rows.extend(rows);
            }
            self.taken += steps;
        }
        Ok(Some(accepted as f64 / (steps * self.chains.len()) as f64))
    }

    /// Diagnoses the chains as they stand, from up to `most` steps of each.
    fn check(&mut self, most: usize, acceptance: f64, warm_up: bool) -> (Diagnostics, Vec<Array2<f64>>) {
        let thinned: Vec<_> =
            self.chains.iter().map(|chain| chain.thinned(most, self.dimensions())).collect();
        let found = diagnose(&thinned);
        let Diagnostics { r_minus_1, limits, effective_samples, .. } = found;
        let steps = self.taken * self.chains.len();
        self.outcome.history.push(Check {
            steps,
            warm_up,
            acceptance,
            r_minus_1,
            r_minus_1_limits: limits,
            effective_samples,
        });
        (found, thinned)
    }

    /// A chain so far below the best that its place holds no posterior mass starts again from there.
    fn rescue_stragglers(&mut self) {
        let height = |chain: &Chain| chain.last()[LN_LIKELIHOOD];
        let Some(best) = self.chains.iter().max_by(|a, b| height(a).total_cmp(&height(b))).cloned() else {
            return;
        };
        let floor = height(&best) - 30.0 - 3.0 * self.dimensions() as f64;
        self.chains
            .iter_mut()
            .filter(|chain| height(chain) < floor)
            .for_each(|chain| chain.clone_from(&best));
    }

    /// Refits the proposal to the later half of the chains, until they agree and it is well measured.
    fn warm_up(&mut self, mut covariance: Array2<f64>) -> Result<bool, E::Error> {
        let (dimensions, learns) = (self.dimensions(), self.settings.proposal == Proposal::Learned);
        let needed = (if learns { 50 } else { 10 } * (dimensions + 2)) as f64;
        self.executor.progress("warm-up", 0.0)?;
        while let Some(acceptance) = self.advance((10 * (dimensions + 2)).max(self.taken / 6), true)? {
            self.rescue_stragglers();
            let window = self.taken / 2;
            self.chains.iter_mut().for_each(|chain| chain.keep_last(window));
            let (found, thinned) = self.check(2000, acceptance, true);
            self.executor.progress("warm-up", found.effective_samples / needed)?;
            let step_size = (self.chains.iter().map(|chain| chain.step_size.ln()).sum::<f64>()
                / self.chains.len() as f64)
                .exp();
            if found.r_minus_1 < 0.3
                && found.effective_samples > needed
                && self.kernel.autoregressive == learns
            {
                self.chains.iter_mut().for_each(|chain| chain.step_size = step_size);
                return Ok(true);
            }
            if learns && found.r_minus_1 < 10.0 && found.effective_samples > 2.0 * dimensions as f64 {
                self.kernel = learned_kernel(&thinned, found.effective_samples);
                self.chains.iter_mut().for_each(|chain| chain.step_size = step_size.min(1.0));
                continue;
            }
            // The old proposal, as scaled, counts as a few samples. That keeps the new one full rank.
            let moves = self.chains.iter().map(|chain| chain.rows.len() - 1).sum::<usize>() as f64;
            let old = covariance * (step_size / optimal_step(dimensions)).powi(2) * dimensions as f64;
            covariance = (found.within * moves + old) / (moves + dimensions as f64);
            if let Some(map) = Map::gaussian(found.mean.view(), covariance.view()) {
                self.kernel = Kernel { map, autoregressive: false };
            }
        }
        Ok(false)
    }

    /// Samples with the proposal frozen. Returns false if the limit came first.
    fn converge(&mut self) -> Result<bool, E::Error> {
        self.chains.iter_mut().for_each(|chain| chain.keep_last(0));
        let (settings, start, mut passes) = (self.settings, self.taken, 0);
        self.executor.progress("sampling", 0.0)?;
        while let Some(acceptance) =
            self.advance((20 * (self.dimensions() + 2)).max((self.taken - start) / 10), false)?
        {
            let (found, _) =
                self.check((6 * settings.effective_samples / settings.chains).max(8000), acceptance, false);
            let shares = [
                settings.r_minus_1 / found.r_minus_1,
                (settings.r_minus_1_limits / found.limits).powi(2),
                found.effective_samples / settings.effective_samples as f64,
            ];
            passes = if shares[0] > 1.0 && shares[1] > 1.0 { passes + 1 } else { 0 };
            if passes >= 2 && shares[2] >= 1.0 {
                return Ok(true);
            }
            self.executor.progress("sampling", shares.into_iter().fold(1.0, f64::min))?;
        }
        Ok(false)
    }
}
