//! Distribution functions.

use std::f64::consts::SQRT_2;

use statrs::function::beta::{beta_reg, inv_beta_reg};
use statrs::function::erf::erfc_inv;

pub fn normal_cdf(x: f64) -> f64 {
    0.5 * libm::erfc(-x / SQRT_2)
}

pub fn normal_quantile(probability: f64) -> f64 {
    -SQRT_2 * erfc_inv(2.0 * probability)
}

pub fn beta_quantile(a: f64, b: f64, probability: f64) -> f64 {
    inv_beta_reg(a, b, probability)
}

/// P(X ≤ `hits`) for X ~ Binomial(`trials`, `rate`).
pub fn binomial_cdf(hits: usize, trials: usize, rate: f64) -> f64 {
    if hits >= trials { 1.0 } else { beta_reg((trials - hits) as f64, hits as f64 + 1.0, 1.0 - rate) }
}
