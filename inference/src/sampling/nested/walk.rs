//! What takes over where no bound fits a contour: walks inside it, and a Student-t for the weights.

use lssflow_numerics::random::Stream;
use serde::Serialize;

use crate::sampling::kernel::Kernel;
use crate::sampling::{
    Draws, FIRST_PARAMETER, LN_LIKELIHOOD, LogLikelihood, Posterior, Task, WEIGHT, in_order,
};

/// A walk ends this far from its start, in summed squared jumps a parameter. Its correlation with the
/// start is then exp(−half of this).
const TRAVEL: f64 = 4.0;
const MOST_STEPS: f64 = 20_000.0;

/// How to walk, as learned from the round before. A walk that tuned itself would not stay uniform.
#[derive(Clone, Copy, Serialize)]
pub struct Gait {
    step: f64,
    steps: usize,
}

impl Gait {
    pub const FIRST: Self = Self { step: 0.5, steps: 200 };

    /// For the round after one that gave `walks`.
    pub fn tuned(self, walks: &[Draws], target_acceptance: f64) -> Self {
        let sum = |of: fn(&Draws) -> f64| walks.iter().map(of).sum::<f64>();
        let acceptance = sum(|walks| walks.extra) / sum(|walks| walks.calls as f64).max(1.0);
        let travel = sum(|walks| walks.rows.column(WEIGHT).sum()) / sum(|walks| walks.rows.nrows() as f64);
        Self {
            step: (self.step * (acceptance - target_acceptance).exp()).min(1.0),
            steps: (self.steps as f64 * TRAVEL / travel).clamp(10.0, MOST_STEPS) as usize,
        }
    }
}

/// One new point from each start, uniform above a ln L. The weight column is how far each travelled,
/// and `extra` the number of moves.
#[derive(Serialize)]
pub struct Walks<'a> {
    pub kernel: &'a Kernel,
    pub starts: Vec<&'a [f64]>,
    pub threshold: f64,
    pub gait: Gait,
    pub seed: u64,
    pub index: u64,
}

impl Walks<'_> {
    /// The end of one walk, its calls and its moves.
    fn walk<L: LogLikelihood>(
        &self,
        place: usize,
        posterior: &Posterior<L>,
    ) -> Result<(Vec<f64>, [usize; 2]), L::Error> {
        let (map, mut current) = (&self.kernel.map, self.starts[place].to_vec());
        let mut stream = Stream::new(self.seed, &format!("nested walks {}", self.index), place as u64);
        let (mut calls, mut moves, mut travel, mut x) = (0, 0, 0.0, vec![0.0; map.dimensions()]);
        let mut u = map.residuals(&current[FIRST_PARAMETER..][..x.len()]);
        for _ in 0..self.gait.steps {
            let mut proposal = u.clone();
            // The target is flat, so most rejections are known before any call.
            let correction = self.kernel.propose(&mut proposal, self.gait.step, &mut stream);
            if stream.uniform() > correction.exp() || !map.complete(0, &mut proposal, &mut x) {
                continue;
            }
            calls += 1;
            if let Some(row) = posterior.row(&x)?.filter(|row| row[LN_LIKELIHOOD] > self.threshold) {
                travel += super::region::squared_distance(&u, &proposal) / x.len() as f64;
                (current, u, moves) = (row, proposal, moves + 1);
            }
        }
        current[WEIGHT] = travel;
        Ok((current, [calls, moves]))
    }
}

impl Task for Walks<'_> {
    fn run<L: LogLikelihood>(&self, posterior: &Posterior<L>) -> Result<Draws, L::Error> {
        let walks = in_order(&Vec::from_iter(0..self.starts.len()), |&place| self.walk(place, posterior))?;
        let (rows, counts): (Vec<_>, Vec<_>) = walks.into_iter().unzip();
        let [calls, moves] = [0, 1].map(|i| counts.iter().map(|counts| counts[i]).sum::<usize>());
        Ok(Draws::new(&rows, calls, moves as f64))
    }
}

/// Independent draws from a kernel's Student-t. The weight column is ln (likelihood / density), and
/// `extra` the number of draws.
#[derive(Serialize)]
pub struct Importance<'a> {
    pub kernel: &'a Kernel,
    pub draws: usize,
    pub seed: u64,
    pub index: u64,
}

impl Task for Importance<'_> {
    fn run<L: LogLikelihood>(&self, posterior: &Posterior<L>) -> Result<Draws, L::Error> {
        let (map, mut stream) = (&self.kernel.map, Stream::new(self.seed, "nested weights", self.index));
        let (mut u, mut x) = (vec![0.0; map.dimensions()], vec![0.0; map.dimensions()]);
        let mut points = Vec::new();
        for _ in 0..self.draws {
            let ln_density = self.kernel.draw(&mut u, &mut stream);
            if map.complete(0, &mut u, &mut x) {
                points.push((x.clone(), ln_density));
            }
        }
        Ok(Draws::new(&posterior.weighted_rows(&points)?, points.len(), self.draws as f64))
    }
}
