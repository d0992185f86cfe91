//! Nested sampling (Skilling 2006), followed by importance sampling.
//!
//! Live points are replaced in batches by uniform draws from a learned bound, which gives a classic
//! run with birth likelihoods. Stacked by their likelihood steps, the bounds form a staircase just
//! above the likelihood. Fresh draws from that give the samples, and a far more precise evidence.
//! Where no bound fits, as with many parameters on a curved ridge, walks take over.

mod draw;
mod region;
mod screen;
mod walk;
mod weigh;

use lssflow_numerics::random::Stream;
use serde::{Deserialize, Serialize};

use super::kernel::Kernel;
use super::map::Map;
use super::{Draws, Executor, FIRST_PARAMETER, LN_LIKELIHOOD, Samples, Task, WEIGHT, table};
use draw::{Draw, Layers, Purpose};
use region::{Cluster, Region, ln_total_volume};
use walk::{Gait, Walks};

/// The share of the live points that outlives each round.
const SURVIVORS: f64 = 0.75;
/// The climb ends when the live points could add at most this share to the evidence.
const REMAINDER: f64 = 0.05;
/// Below this efficiency of a single bound, walks are cheaper.
const WALK_BELOW: f64 = 0.02;
/// The most tasks between two looks at the result.
const MAX_TASKS: usize = 64;

#[derive(Clone, Debug)]
pub struct Settings {
    pub live_points: usize,
    pub effective_samples: usize,
    pub max_calls: usize,
    /// The most calls in one task, and so between checkpoints.
    pub task_calls: usize,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Evidence {
    pub ln_evidence: f64,
    pub error: f64,
}

/// The state after a round of the climb.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Round {
    pub calls: usize,
    pub ln_volume: f64,
    /// Of the dead points so far.
    pub ln_evidence: f64,
    /// The share of this round's calls that gave a live point.
    pub efficiency: f64,
    pub regions: usize,
    /// Whether the points came from walks, not from the regions.
    #[serde(default)]
    pub walked: bool,
}

pub struct Finished {
    pub samples: Samples,
    pub effective_samples: f64,
    /// From the importance weights.
    pub evidence: Evidence,
    /// From the dead points alone, by rising likelihood, and the ln L above which each was born.
    pub classic: Evidence,
    pub dead: Samples,
    pub births: Vec<f64>,
}

pub struct Outcome {
    /// `None` if the limit came first.
    pub finished: Option<Finished>,
    pub history: Vec<Round>,
    pub calls: usize,
}

fn ln_sum(terms: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = terms.clone().fold(f64::MIN, f64::max);
    largest + terms.map(|term| (term - largest).exp()).sum::<f64>().ln()
}

struct Point {
    row: Vec<f64>,
    /// The ln L above which it was drawn.
    birth: f64,
}

impl Point {
    /// ln L
    fn height(&self) -> f64 {
        self.row[LN_LIKELIHOOD]
    }
}

struct Sampler<'a, E> {
    executor: &'a E,
    settings: &'a Settings,
    /// By falling likelihood.
    live: Vec<Point>,
    /// By rising likelihood. The weight column is ln (L × the volume that the point stands for).
    dead: Vec<Point>,
    ln_volume: f64,
    ln_evidence: f64,
    /// Each bound, with the ln L above which it holds.
    bounds: Vec<(f64, Vec<Region>)>,
    /// Set once walks have taken over from the bounds.
    gait: Option<Gait>,
    tasks: u64,
    outcome: Outcome,
}

pub fn sample<E: Executor>(executor: &E, settings: &Settings) -> Result<Outcome, E::Error> {
    let mut sampler = Sampler {
        executor,
        settings,
        live: vec![],
        dead: vec![],
        ln_volume: 0.0,
        ln_evidence: f64::NEG_INFINITY,
        bounds: vec![(f64::NEG_INFINITY, vec![Region::unit_cube(executor.prior().bounds.len())])],
        gait: None,
        tasks: 0,
        outcome: Outcome { finished: None, history: vec![], calls: 0 },
    };
    if sampler.climb()? {
        sampler.outcome.finished = sampler.weigh()?;
    }
    Ok(sampler.outcome)
}

impl<E: Executor> Sampler<'_, E> {
    /// Runs `count` tasks, each made from its place and its seed's index, or none at the limit. No task
    /// is cut short for the limit, so a higher one replays the same tasks.
    fn run<T: Task>(
        &mut self,
        (count, calls): (usize, usize),
        task: impl Fn(usize, u64) -> T,
    ) -> Result<Option<Vec<Draws>>, E::Error> {
        if self.outcome.calls + count * calls > self.settings.max_calls {
            return Ok(None);
        }
        let tasks: Vec<T> = (0..count).map(|place| task(place, self.tasks + place as u64)).collect();
        let results = self.executor.run(&tasks)?;
        self.tasks += count as u64;
        self.outcome.calls += results.iter().map(|draws| draws.calls).sum::<usize>();
        Ok(Some(results))
    }

    /// About `calls` calls, as a number of tasks and the calls of each.
    fn split(&self, calls: f64) -> (usize, usize) {
        let tasks = ((calls / self.settings.task_calls as f64).ceil() as usize)
            .next_multiple_of(4)
            .clamp(4, MAX_TASKS);
        (tasks, ((calls / tasks as f64).ceil() as usize).clamp(1, self.settings.task_calls))
    }

    fn draw(
        &mut self,
        density: &Layers,
        purpose: Purpose,
        calls: f64,
    ) -> Result<Option<Vec<Draws>>, E::Error> {
        let (split, seed) = (self.split(calls), self.settings.seed);
        self.run(split, |_, index| Draw { density, purpose, calls: split.1, seed, index })
    }

    /// Fitted to `points`, of which `effective` are independent.
    fn kernel<'p>(&self, points: impl Iterator<Item = &'p Point>, effective: f64) -> Kernel {
        let dimensions = self.executor.prior().bounds.len();
        let points = table(points.map(|point| &point.row[FIRST_PARAMETER..][..dimensions]));
        Kernel { map: Map::fit(points.view(), effective.min(points.nrows() as f64)), autoregressive: true }
    }

    /// Tops up the live points by walks from some of them. Returns the new points a call.
    fn walk(&mut self, gait: Gait, expected: f64) -> Result<Option<f64>, E::Error> {
        let Settings { live_points, seed, .. } = *self.settings;
        let (threshold, before) = (self.dead[self.dead.len() - 1].height(), self.outcome.calls);
        let kernel = self.kernel(self.dead.iter().rev().take(3 * live_points), 2.0 * live_points as f64);
        let mut stream = Stream::new(seed, "nested starts", self.tasks);
        let starts: Vec<Vec<f64>> = (self.live.len()..live_points)
            .map(|_| self.live[(stream.uniform() * self.live.len() as f64) as usize].row.clone())
            .collect();
        let (tasks, calls) = self.split(starts.len() as f64 / expected);
        let groups: Vec<_> = starts.chunks(starts.len().div_ceil(tasks)).collect();
        let task = |place: usize, index| {
            let starts = groups[place].iter().map(Vec::as_slice).collect();
            Walks { kernel: &kernel, starts, threshold, gait, seed, index }
        };
        let Some(walks) = self.run((groups.len(), calls), task)? else { return Ok(None) };
        self.gait = Some(gait.tuned(&walks, kernel.target_acceptance()));
        self.live
            .extend(walks.into_iter().flat_map(Draws::into_rows).map(|row| Point { row, birth: threshold }));
        Ok(Some(starts.len() as f64 / (self.outcome.calls - before).max(starts.len()) as f64))
    }

    /// Tops up the live points from the last bound. Returns the share of calls that gave one.
    fn replenish(&mut self, expected: f64) -> Result<Option<f64>, E::Error> {
        if let Some(gait) = self.gait {
            return self.walk(gait, expected);
        }
        let (birth, regions) = self.bounds[self.bounds.len() - 1].clone();
        let density = Layers::new(regions.iter().map(|region| (region, 0.0)));
        let (calls_before, live_before, mut efficiency) = (self.outcome.calls, self.live.len(), expected);
        // Coming within 5% is enough: each death counts the points that are really there.
        while 20 * self.live.len() < 19 * self.settings.live_points {
            let calls = (self.settings.live_points - self.live.len()) as f64 / efficiency;
            let Some(draws) =
                self.draw(&density, Purpose::Replace(birth.is_finite().then_some(birth)), calls)?
            else {
                return Ok(None);
            };
            self.live.extend(draws.into_iter().flat_map(Draws::into_rows).map(|row| Point { row, birth }));
            efficiency =
                (self.live.len() - live_before).max(1) as f64 / (self.outcome.calls - calls_before) as f64;
        }
        Ok(Some(efficiency))
    }

    /// With n live points, the lowest one's death shrinks ln X by 1/n on average.
    fn kill_lowest(&mut self) {
        let shrinkage = 1.0 / self.live.len() as f64;
        let Some(mut point) = self.live.pop() else { return };
        point.row[WEIGHT] = point.height() + self.ln_volume + (-(-shrinkage).exp_m1()).ln();
        self.ln_evidence = ln_sum([self.ln_evidence, point.row[WEIGHT]].into_iter());
        self.ln_volume -= shrinkage;
        self.dead.push(point);
    }

    /// Bounds the live points, which all lie above `threshold`.
    fn add_bound(&mut self, threshold: f64) {
        let dimensions = self.executor.prior().bounds.len();
        // The dead points of about this many e-folds shape each bound.
        let memory = self.settings.live_points * (dimensions / 4).clamp(1, 8);
        let recent = self.live.iter().chain(self.dead.iter().rev().take(memory));
        let cluster = Cluster {
            points: recent.clone().map(|point| &point.row[FIRST_PARAMETER..][..dimensions]).collect(),
            live: self.live.len(),
        };
        let last = &self.bounds[self.bounds.len() - 1].1;
        // The last bound still holds, so keep it unless the new one is smaller.
        let fitted = cluster.cover().filter(|fitted| ln_total_volume(fitted) < ln_total_volume(last));
        let mut regions = fitted.unwrap_or_else(|| last.clone());
        if let [only] = &mut regions[..] {
            only.fit_screen(&cluster, recent.map(Point::height));
        }
        self.bounds.push((threshold, regions));
    }

    /// Returns false if the limit came first.
    fn climb(&mut self) -> Result<bool, E::Error> {
        let (dimensions, mut expected) = (self.executor.prior().bounds.len(), 1.0);
        self.executor.progress("climbing", 0.0)?;
        while let Some(efficiency) = self.replenish(expected)? {
            self.live.sort_by(|a, b| b.height().total_cmp(&a.height()));
            if self.dead.is_empty() {
                // The share of the prior that is physical.
                self.ln_volume = efficiency.ln();
            }
            let survivors = (SURVIVORS * self.settings.live_points as f64) as usize;
            let (best, threshold) = (self.live[0].height(), self.live[survivors].height());
            while self.live.last().is_some_and(|point| point.height() <= threshold) {
                self.kill_lowest();
            }
            let (calls, regions) = (self.outcome.calls, self.bounds[self.bounds.len() - 1].1.len());
            let Self { ln_volume, ln_evidence, .. } = *self;
            self.outcome.history.push(Round {
                calls,
                ln_volume,
                ln_evidence,
                efficiency,
                regions,
                walked: self.gait.is_some(),
            });
            let gap = best + ln_volume - ln_evidence - REMAINDER.ln();
            if gap < 0.0 || self.live.is_empty() {
                return Ok(true);
            }
            self.executor.progress(
                "climbing",
                -ln_volume / (2.0 * gap.sqrt() + 0.5 * dimensions as f64 - ln_volume),
            )?;

            expected = efficiency;
            if efficiency < WALK_BELOW && regions == 1 && self.dead.len() > 2 * self.settings.live_points {
                self.gait.get_or_insert(Gait::FIRST);
            }
            if self.gait.is_none() {
                self.add_bound(threshold);
            }
        }
        Ok(false)
    }
}
