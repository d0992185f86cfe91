//! A stretch of one Markov chain under a fixed kind of proposal.

use lssflow_numerics::random::Stream;
use serde::Serialize;

use crate::sampling::map::Map;
use crate::sampling::{Draws, FIRST_PARAMETER, LN_LIKELIHOOD, LogLikelihood, Posterior, Task, WEIGHT};

/// Proposals are made in the residuals u of a [`Map`].
#[derive(Clone, Debug, Serialize)]
pub struct Kernel {
    pub map: Map,
    /// False: a Gaussian random walk, u′ = u + step × N(0, 1).
    /// True: u′ = √(1 − step²) u + step × noise, which leaves a Student-t invariant
    /// (t-preconditioned Crank–Nicolson). At step = 1 every proposal is a fresh draw.
    pub autoregressive: bool,
}

impl Kernel {
    /// Of the Student-t. Its tails must be heavier than the posterior's.
    fn degrees_of_freedom(&self) -> usize {
        (2 * self.map.dimensions()).max(8)
    }

    fn target_acceptance(&self) -> f64 {
        if self.autoregressive { 0.3 } else { 0.234 }
    }

    /// Overwrites `u` with a proposal, and returns ln q(old | new) − ln q(new | old).
    fn propose(&self, u: &mut [f64], step: f64, stream: &mut Stream) -> f64 {
        if !self.autoregressive {
            u.iter_mut().for_each(|u| *u += step * stream.normal());
            return 0.0;
        }
        // A share of short steps frees a chain from any corner that the map fits badly.
        let step = if stream.uniform() < 0.15 { 0.3 * step } else { step };
        let freedom = self.degrees_of_freedom() + u.len();
        let spread = |u: &[f64]| self.degrees_of_freedom() as f64 + u.iter().map(|u| u * u).sum::<f64>();
        let before = spread(u);
        let width = (before / (0..freedom).map(|_| stream.normal().powi(2)).sum::<f64>()).sqrt();
        u.iter_mut().for_each(|u| *u = (1.0 - step * step).sqrt() * *u + step * width * stream.normal());
        0.5 * freedom as f64 * (spread(u) / before).ln()
    }

    pub fn largest_step(&self) -> f64 {
        if self.autoregressive { 1.0 } else { 10.0 }
    }
}

/// Returns each state with the number of steps spent there, and the final step size as `extra`.
/// The first row is the start, whose weight may be zero.
#[derive(Serialize)]
pub struct Walk<'a> {
    pub kernel: &'a Kernel,
    pub start: &'a [f64],
    pub steps: usize,
    pub step: f64,
    /// Whether to adapt the step size, as only the warm-up may.
    pub tune: bool,
    /// The seed, the chain, and how many steps it has taken.
    pub address: (u64, usize, usize),
}

impl Task for Walk<'_> {
    fn run<L: LogLikelihood>(&self, posterior: &Posterior<L>) -> Result<Draws, L::Error> {
        let (map, (seed, chain, taken)) = (&self.kernel.map, self.address);
        let mut stream = Stream::new(seed, &format!("chain {chain}"), taken as u64);
        let (mut rows, mut current, mut calls, mut step) = (Vec::new(), self.start.to_vec(), 0, self.step);
        current[WEIGHT] = 0.0;
        let mut x = vec![0.0; map.dimensions()];
        let mut u = map.residuals(&current[FIRST_PARAMETER..][..x.len()]);
        for _ in 0..self.steps {
            let mut proposal = u.clone();
            let correction = self.kernel.propose(&mut proposal, step, &mut stream);
            let is_inside = map.complete(0, &mut proposal, &mut x);
            calls += usize::from(is_inside);
            let candidate = if is_inside { posterior.row(&x)? } else { None };
            let chance = candidate
                .as_ref()
                .map_or(0.0, |row| (row[LN_LIKELIHOOD] - current[LN_LIKELIHOOD] + correction).exp().min(1.0));
            match candidate.filter(|_| stream.uniform() < chance) {
                Some(row) => {
                    rows.push(std::mem::replace(&mut current, row));
                    u = proposal;
                }
                None => current[WEIGHT] += 1.0,
            }
            if self.tune {
                step = (step * (0.08 * (chance - self.kernel.target_acceptance())).exp())
                    .clamp(1e-9, self.kernel.largest_step());
            }
        }
        rows.push(current);
        Ok(Draws::new(&rows, calls, step))
    }
}
