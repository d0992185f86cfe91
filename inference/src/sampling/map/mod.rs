//! A triangular map that straightens a curved posterior.
//!
//! In a fixed order, each parameter is a polynomial in the residuals u of the earlier ones, plus its
//! own: x_i = f_i(u_0 … u_{i−1}) + s_i u_i. The Jacobian is the constant Π s_i, so a density or a
//! uniform region in u is just as simple in x.

mod regression;

use lssflow_numerics::linalg::{cholesky, invert_lower, matmul};
use ndarray::{Array2, ArrayView1, ArrayView2, Axis, s};
use serde::Serialize;

use regression::Features;

/// Only this many parameters, those most tied to the others, may bend the map. Among many nuisance
/// parameters, the widest are often those that matter least.
const BENDING: usize = 20;
/// Residuals are clipped here inside curved terms, so those do not run away beyond the samples.
const REACH: f64 = 5.0;

#[derive(Clone, Debug, Serialize)]
pub struct Map {
    steps: Vec<Step>,
}

#[derive(Clone, Debug, Serialize)]
struct Step {
    parameter: usize,
    constant: f64,
    linear: Vec<f64>,
    /// A coefficient, and two or three earlier residuals.
    curved: Vec<(f64, Factors)>,
    scale: f64,
}

type Factors = (usize, usize, Option<usize>);

fn product(&(a, b, c): &Factors, residual: impl Fn(usize) -> f64) -> f64 {
    let clipped = |i| residual(i).clamp(-REACH, REACH);
    clipped(a) * clipped(b) * c.map_or(1.0, clipped)
}

impl Step {
    fn centre(&self, u: &[f64]) -> f64 {
        let linear: f64 = self.linear.iter().zip(u).map(|(coefficient, u)| coefficient * u).sum();
        let curved: f64 =
            self.curved.iter().map(|(coefficient, factors)| coefficient * product(factors, |i| u[i])).sum();
        self.constant + linear + curved
    }
}

impl Map {
    /// The linear map of a Gaussian, if its covariance is positive definite.
    pub fn gaussian(mean: ArrayView1<f64>, covariance: ArrayView2<f64>) -> Option<Self> {
        let lower = cholesky(covariance)?;
        let step = |i: usize| Step {
            parameter: i,
            constant: mean[i],
            linear: lower.slice(s![i, ..i]).to_vec(),
            curved: vec![],
            scale: lower[[i, i]],
        };
        Some(Self { steps: (0..mean.len()).map(step).collect() })
    }

    /// Fits `points`, [point, parameter], which are worth `effective` independent ones.
    /// Wide parameters come first, since it is along them that thin directions bend.
    pub fn fit(points: ArrayView2<f64>, effective: f64) -> Self {
        let centred = &points - &(points.sum_axis(Axis(0)) / points.nrows() as f64);
        let scatter = matmul(centred.t(), centred.view());
        let (tied, order) = (most_tied(&scatter), widest_first(scatter));
        let bending = (0..order.len()).filter(|&step| tied.contains(&order[step])).collect();
        let mut features = Features::new(points.nrows(), order.len(), bending);
        let steps = order.into_iter().map(|parameter| {
            let (step, residuals) = features.regress(parameter, points.column(parameter), effective);
            features.add_residuals(residuals);
            step
        });
        Self { steps: steps.collect() }
    }

    pub fn dimensions(&self) -> usize {
        self.steps.len()
    }

    /// The parameter and the scale s of each step.
    pub fn steps(&self) -> impl Iterator<Item = (usize, f64)> {
        self.steps.iter().map(|step| (step.parameter, step.scale))
    }

    pub fn residuals(&self, x: &[f64]) -> Vec<f64> {
        let mut u = Vec::with_capacity(x.len());
        for step in &self.steps {
            u.push((x[step.parameter] - step.centre(&u)) / step.scale);
        }
        u
    }

    /// Fills in `x` from `u`, and returns whether it lies in the unit cube. For the first `given`
    /// steps it is `x` that is known, and `u` is filled in.
    pub fn complete(&self, given: usize, u: &mut [f64], x: &mut [f64]) -> bool {
        self.steps.iter().enumerate().all(|(i, step)| {
            if i < given {
                u[i] = (x[step.parameter] - step.centre(u)) / step.scale;
            } else {
                x[step.parameter] = step.centre(u) + step.scale * u[i];
            }
            (0.0..=1.0).contains(&x[step.parameter])
        })
    }
}

/// The parameters whose variance the others inflate most: C_ii (C⁻¹)_ii.
fn most_tied(scatter: &Array2<f64>) -> Vec<usize> {
    let mut parameters = Vec::from_iter(0..scatter.nrows());
    if let Some(lower) = cholesky(scatter.view()) {
        let inflation = invert_lower(lower.view()).pow2().sum_axis(Axis(0)) * scatter.diag();
        parameters.sort_by(|&a, &b| inflation[b].total_cmp(&inflation[a]));
    }
    parameters.truncate(BENDING);
    parameters
}

/// The parameters by falling variance, each given those before it.
fn widest_first(mut scatter: Array2<f64>) -> Vec<usize> {
    let (mut order, mut left) = (Vec::new(), Vec::from_iter(0..scatter.nrows()));
    while let Some(position) =
        (0..left.len()).max_by(|&a, &b| scatter[[left[a], left[a]]].total_cmp(&scatter[[left[b], left[b]]]))
    {
        let next = left.remove(position);
        let column = scatter.column(next).to_owned().insert_axis(Axis(1));
        scatter -= &(&column * &column.t() / column[[next, 0]].max(f64::MIN_POSITIVE));
        order.push(next);
    }
    order
}

#[cfg(test)]
mod tests {
    use lssflow_numerics::random::Stream;

    use super::*;

    #[test]
    fn it_straightens_a_thin_banana_and_inverts() {
        let mut stream = Stream::new(1, "test", 0);
        let mut points = Array2::zeros((3000, 3));
        for mut point in points.outer_iter_mut() {
            let (a, b) = (0.1 * stream.normal(), 0.05 * stream.normal());
            point.assign(&ndarray::array![
                0.4 + 0.5 * a * a + 0.1 * a * b + 1e-4 * stream.normal(),
                0.5 + a,
                0.5 + b
            ]);
        }
        let map = Map::fit(points.view(), 3000.0);
        let (last, scale) = map.steps().last().unwrap();
        assert!(last == 0 && (scale / 1e-4 - 1.0).abs() < 0.05, "{map:?}");
        let (point, mut rebuilt) = (points.row(5).to_vec(), [0.0; 3]);
        assert!(map.complete(0, &mut map.residuals(&point), &mut rebuilt));
        assert!(point.iter().zip(rebuilt).all(|(a, b)| (a - b).abs() < 1e-14));
    }
}
