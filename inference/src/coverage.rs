//! Whether credible regions hold the truth as often as they claim (arXiv:2403.14750, Appendix B).
//!
//! A region of credibility p is quoted as z_p, with p = P(|N(0, 1)| < z_p).

use lssflow_numerics::special::{beta_quantile, binomial_cdf, normal_cdf, normal_quantile};
use serde::Serialize;

use crate::marginal::Marginal;

/// The chance that the verdict fails a calibrated posterior, over all its checks together.
pub const FALSE_ALARM_RATE: f64 = 0.01;

/// Where the truth fell in one posterior. Both numbers are uniform if it is calibrated.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// The mass of the smallest highest-density region that holds the truth. It tests the width.
    pub credibility: f64,
    /// The mass below the truth. It tests the position.
    pub rank: f64,
}

impl Placement {
    pub fn of(truth: f64, posterior: &Marginal) -> Self {
        Self { credibility: posterior.credibility(truth), rank: posterior.cdf(truth) }
    }
}

fn credibility_of(z: f64) -> f64 {
    2.0 * normal_cdf(z) - 1.0
}

/// The empirical z_p at a nominal one, between the ends of its 68% Jeffreys interval.
pub fn empirical_z(placements: &[Placement], nominal_z: f64) -> [f64; 3] {
    let hits =
        placements.iter().filter(|placement| placement.credibility < credibility_of(nominal_z)).count();
    let (a, b) = (hits as f64 + 0.5, (placements.len() - hits) as f64 + 0.5);
    // The centre is the Jeffreys posterior's median: unlike hits/trials, its z is always finite.
    [normal_cdf(-1.0), 0.5, normal_cdf(1.0)]
        .map(|level| normal_quantile(0.5 + 0.5 * beta_quantile(a, b, level)))
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    /// Where the truth should be, as in "inside the 1σ region".
    pub claim: &'static str,
    pub expected: f64,
    pub observed: f64,
    /// Of the exact two-sided binomial test.
    pub p_value: f64,
    pub passed: bool,
}

/// The checks of each quantity. Each runs at an equal share of [`FALSE_ALARM_RATE`], so the bound
/// holds however they are correlated.
pub fn judge(quantities: &[Vec<Placement>]) -> Vec<Vec<Check>> {
    type Statistic = fn(&Placement) -> f64;
    let (width, position): (Statistic, Statistic) =
        (|placement| placement.credibility, |placement| placement.rank);
    let claims = [
        ("inside the 1σ region", width, credibility_of(1.0)),
        ("inside the 2σ region", width, credibility_of(2.0)),
        ("inside the 3σ region", width, credibility_of(3.0)),
        ("below the 16% quantile", position, normal_cdf(-1.0)),
        ("below the median", position, 0.5),
        ("below the 84% quantile", position, normal_cdf(1.0)),
    ];
    let threshold = FALSE_ALARM_RATE / (claims.len() * quantities.len()) as f64;
    let checks_of = |placements: &Vec<Placement>| {
        let trials = placements.len();
        let checks = claims.map(|(claim, statistic, expected)| {
            let hits = placements.iter().filter(|placement| statistic(placement) < expected).count();
            let tail =
                binomial_cdf(hits, trials, expected).min(binomial_cdf(trials - hits, trials, 1.0 - expected));
            let p_value = (2.0 * tail).min(1.0);
            Check {
                claim,
                expected,
                observed: hits as f64 / trials as f64,
                p_value,
                passed: p_value > threshold,
            }
        });
        checks.to_vec()
    };
    quantities.iter().map(checks_of).collect()
}
