//! Samplers of an exact posterior. They work in the unit cube of the prior box.
//!
//! A sampler never calls the likelihood itself. It hands [`Task`]s, which are plain data, to an
//! [`Executor`]. One that caches their results gives checkpoints for free: a second run replays the
//! same tasks, and goes on from the first that is missing.

mod kernel;
mod map;
pub mod mh;
pub mod nested;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};
use rayon::prelude::*;
use serde::Serialize;

use crate::Error;
use crate::prior::PriorBox;

pub struct Evaluation {
    pub ln_likelihood: f64,
    pub derived: Vec<f64>,
}

pub trait LogLikelihood: Sync {
    type Error: From<Error> + Send;

    /// `None` for an unphysical point, which is a rejection. An error stops the sampler.
    fn evaluate(&self, parameters: &[f64]) -> Result<Option<Evaluation>, Self::Error>;
}

/// Columns of [`Draws::rows`]: a weight whose meaning is the task's, then ln L, then the
/// parameters in the unit cube, then the derived values.
const WEIGHT: usize = 0;
const LN_LIKELIHOOD: usize = 1;
const FIRST_PARAMETER: usize = 2;

/// What a task found.
#[derive(Clone, Debug)]
pub struct Draws {
    pub rows: Array2<f64>,
    /// Likelihood evaluations.
    pub calls: usize,
    /// One more number, whose meaning is the task's.
    pub extra: f64,
}

impl Draws {
    fn new(rows: &[Vec<f64>], calls: usize, extra: f64) -> Self {
        Self { rows: table(rows.iter().map(Vec::as_slice)), calls, extra }
    }

    fn into_rows(self) -> Vec<Vec<f64>> {
        self.rows.outer_iter().map(|row| row.to_vec()).collect()
    }
}

fn table<'a>(rows: impl IntoIterator<Item = &'a [f64]>) -> Array2<f64> {
    let rows: Vec<&[f64]> = rows.into_iter().collect();
    Array2::from_shape_vec((rows.len(), rows.first().map_or(0, |row| row.len())), rows.concat())
        .expect("rows of one length")
}

/// On all threads, but with the error that one thread would meet first.
fn in_order<T: Sync, R: Send, E: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R, E> + Send + Sync,
) -> Result<Vec<R>, E> {
    items.par_iter().map(work).collect::<Vec<_>>().into_iter().collect()
}

/// A likelihood under its prior.
pub struct Posterior<'a, L> {
    pub likelihood: &'a L,
    pub prior: &'a PriorBox,
}

impl<L: LogLikelihood> Posterior<'_, L> {
    /// A row of unit weight at a point of the unit cube, unless the likelihood there is zero.
    fn row(&self, unit: &[f64]) -> Result<Option<Vec<f64>>, L::Error> {
        let parameters = self.prior.at(unit);
        let Some(Evaluation { ln_likelihood, derived }) = self.likelihood.evaluate(&parameters)? else {
            return Ok(None);
        };
        if ln_likelihood.is_nan() || ln_likelihood == f64::INFINITY {
            return Err(Error(format!("the log-likelihood is {ln_likelihood} at {parameters:?}")).into());
        }
        Ok(ln_likelihood.is_finite().then(|| [&[1.0, ln_likelihood], unit, &derived].concat()))
    }

    /// The rows of some draws, on all threads. Each has ln of the density that it was drawn from, and
    /// gets ln (likelihood / density) as its weight. Those of zero likelihood are left out.
    fn weighted_rows(&self, draws: &[(Vec<f64>, f64)]) -> Result<Vec<Vec<f64>>, L::Error> {
        let rows = in_order(draws, |(point, ln_density)| {
            let mut row = self.row(point)?;
            row.iter_mut().for_each(|row| row[WEIGHT] = row[LN_LIKELIHOOD] - ln_density);
            Ok::<_, L::Error>(row)
        })?;
        Ok(rows.into_iter().flatten().collect())
    }
}

pub trait Task: Serialize + Sync {
    fn run<L: LogLikelihood>(&self, posterior: &Posterior<L>) -> Result<Draws, L::Error>;
}

pub trait Executor {
    type Error: From<Error>;

    fn prior(&self) -> &PriorBox;

    /// Runs independent tasks, and returns their results in order.
    fn run<T: Task>(&self, tasks: &[T]) -> Result<Vec<Draws>, Self::Error>;

    /// Hears what the sampler is doing, and roughly what share of that is done.
    fn progress(&self, _activity: &str, _share: f64) -> Result<(), Self::Error> {
        Ok(())
    }
}

/// Runs tasks on rayon's threads, with no checkpoints.
impl<L: LogLikelihood> Executor for Posterior<'_, L> {
    type Error = L::Error;

    fn prior(&self) -> &PriorBox {
        self.prior
    }

    fn run<T: Task>(&self, tasks: &[T]) -> Result<Vec<Draws>, L::Error> {
        in_order(tasks, |task| task.run(self))
    }
}

/// Weighted points of a posterior.
#[derive(Clone, Debug)]
pub struct Samples {
    /// [sample, column]: the weight, ln L, the parameters in their own units, the derived values.
    pub rows: Array2<f64>,
}

impl Samples {
    fn from_unit_rows<'a>(rows: impl IntoIterator<Item = &'a [f64]>, prior: &PriorBox) -> Self {
        let mut rows = table(rows);
        for mut row in rows.outer_iter_mut() {
            let mut unit = row.slice_mut(s![FIRST_PARAMETER..FIRST_PARAMETER + prior.bounds.len()]);
            let parameters = Array1::from(prior.at(&unit.to_vec()));
            unit.assign(&parameters);
        }
        Self { rows }
    }

    /// Joins one or more sets.
    pub fn pool(sets: &[Self]) -> Self {
        let views: Vec<_> = sets.iter().map(|set| set.rows.view()).collect();
        Self { rows: ndarray::concatenate(Axis(0), &views).expect("the same columns") }
    }

    pub fn weights(&self) -> ArrayView1<'_, f64> {
        self.rows.column(WEIGHT)
    }

    pub fn ln_likelihoods(&self) -> ArrayView1<'_, f64> {
        self.rows.column(LN_LIKELIHOOD)
    }

    /// The parameters and derived values, [sample, quantity].
    pub fn quantities(&self) -> ArrayView2<'_, f64> {
        self.rows.slice(s![.., FIRST_PARAMETER..])
    }

    pub fn mean_and_covariance(&self) -> (Array1<f64>, Array2<f64>) {
        let shares = &self.weights() / self.weights().sum();
        let mean = shares.dot(&self.quantities());
        let scaled = (&self.quantities() - &mean) * shares.sqrt().insert_axis(Axis(1));
        (mean, lssflow_numerics::linalg::matmul(scaled.t(), scaled.view()))
    }

    /// The quantile function of one quantity.
    pub fn quantiles(&self, quantity: usize) -> impl Fn(f64) -> f64 + use<> {
        let mut sorted: Vec<(f64, f64)> =
            self.quantities().column(quantity).iter().copied().zip(self.weights().iter().copied()).collect();
        sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut total = 0.0;
        for (_, weight) in &mut sorted {
            total += *weight;
            *weight = total;
        }
        move |mass| sorted[sorted.partition_point(|(_, below)| *below < mass * total).min(sorted.len() - 1)].0
    }
}
