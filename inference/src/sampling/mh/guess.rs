//! What is known of a posterior before sampling.

use ndarray::{Array1, Array2, Axis};

use crate::prior::PriorBox;

/// Where the chains start, and their first proposal.
#[derive(Clone, Debug)]
pub struct Guess {
    pub mean: Array1<f64>,
    pub covariance: Array2<f64>,
}

impl Guess {
    /// The prior's own mean and covariance.
    pub fn of_prior(prior: &PriorBox) -> Self {
        let variances: Array1<f64> =
            prior.bounds.iter().map(|[low, high]| (high - low).powi(2) / 12.0).collect();
        Self {
            mean: prior.at(&vec![0.5; prior.bounds.len()]).into(),
            covariance: Array2::from_diag(&variances),
        }
    }

    /// Replaces what is known of the parameters at `indices`.
    pub fn update(&mut self, indices: &[usize], known: &Self) {
        for (a, &i) in indices.iter().enumerate() {
            self.mean[i] = known.mean[a];
            indices.iter().enumerate().for_each(|(b, &j)| self.covariance[[i, j]] = known.covariance[[a, b]]);
        }
    }

    pub(super) fn in_unit_cube(&self, prior: &PriorBox) -> Self {
        let widths: Array1<f64> = prior.bounds.iter().map(|[low, high]| high - low).collect();
        let lows: Array1<f64> = prior.bounds.iter().map(|[low, _]| *low).collect();
        let mean = ((&self.mean - lows) / &widths).clamp(0.01, 0.99);
        Self { mean, covariance: &self.covariance / &widths / widths.insert_axis(Axis(1)) }
    }
}
