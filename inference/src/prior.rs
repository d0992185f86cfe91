//! Uniform priors.

use lssflow_numerics::random::Stream;
use serde::{Deserialize, Serialize};

/// The lower and upper bound of each parameter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PriorBox(pub Vec<[f64; 2]>);

impl PriorBox {
    /// The parameters at a point of the unit cube.
    pub fn at(&self, unit: &[f64]) -> Vec<f64> {
        self.0.iter().zip(unit).map(|(&[low, high], share)| (low + (high - low) * share).min(high)).collect()
    }
    pub fn sample(&self, stream: &mut Stream) -> Vec<f64> {
        self.0.iter().map(|&[low, high]| stream.between(low, high)).collect()
    }
}

/// `value` to `digits` significant digits.
pub fn round_to(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().unwrap_or(value)
}

/// The half-width is rounded to three digits, so the last bits of a Fisher matrix cannot move a box.
pub fn interval_around(centre: f64, half_width: f64) -> [f64; 2] {
    let half_width = round_to(half_width, 3);
    [centre - half_width, centre + half_width].map(|bound| round_to(bound, 14))
}
