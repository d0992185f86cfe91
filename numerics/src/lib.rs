//! Numerical building blocks. Everything here is single-threaded and deterministic.

pub mod axis;
pub mod cluster;
mod elementary;
pub mod interpolate;
pub mod linalg;
pub mod polynomial;
mod product;
pub mod quadrature;
pub mod random;
pub mod simd;
pub mod special;
pub mod spline;

/// Identifies this crate's code in cache keys.
pub const SOURCE_DIGEST: &str = env!("SOURCE_DIGEST");

/// The root of an increasing function between `low` and `high`, to rounding.
pub fn bisect(mut low: f64, mut high: f64, increasing: impl Fn(f64) -> f64) -> f64 {
    for _ in 0..60 {
        let middle = 0.5 * (low + high);
        *(if increasing(middle) < 0.0 { &mut low } else { &mut high }) = middle;
    }
    0.5 * (low + high)
}

/// `count` evenly spaced values, both ends included.
pub fn linspace(first: f64, last: f64, count: usize) -> impl Iterator<Item = f64> + Clone {
    (0..count).map(move |i| first + (last - first) * i as f64 / (count.max(2) - 1) as f64)
}
