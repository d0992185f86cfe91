//! `summary.json`, which every stage that constrains parameters writes.

use lssflow_inference::sampling::nested::Evidence;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub const FILE: &str = "summary.json";
/// A prior limits a posterior whose mean is within this many standard deviations of a bound.
pub const PRIOR_MARGIN: f64 = 3.0;

pub(crate) fn presses_against([low, high]: [f64; 2], (mean, std): (f64, f64)) -> bool {
    (mean - low).min(high - mean) < PRIOR_MARGIN * std
}

#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    /// A JSON object, in the model's order.
    #[serde(serialize_with = "as_object", deserialize_with = "from_object")]
    pub parameters: Vec<(String, Constraint)>,
    /// The parameters that press against their prior. Through correlations, they narrow the others too.
    #[serde(default)]
    pub limited_by_prior: Vec<String>,
    /// 1/√det of the covariance of w0 and wa.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub figure_of_merit: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effective_samples: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r_minus_1: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ln_evidence: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ln_evidence_error: Option<f64>,
    /// The evidence of a nested run's dead points alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_points: Option<Evidence>,
}

impl Summary {
    pub(crate) fn new(parameters: impl Iterator<Item = (String, Constraint)>) -> Self {
        Self { parameters: parameters.collect(), ..Self::default() }
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.parameters.iter().position(|(other, _)| other == name)
    }

    pub fn get(&self, name: &str) -> Option<Constraint> {
        Some(self.parameters[self.position(name)?].1)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Constraint {
    pub mean: f64,
    pub std: f64,
    pub median: f64,
    /// Equal-tailed intervals.
    pub interval_68: [f64; 2],
    pub interval_95: [f64; 2],
    pub truth: Option<f64>,
    /// The mean less the truth, for a Fisher forecast that was given an observation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bias: Option<f64>,
    /// One-sided 95% limits, where the posterior piles up at the prior's other end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upper_limit: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lower_limit: Option<f64>,
}

impl Constraint {
    /// Adds a one-sided limit if the density at one of the prior's `bounds` is over half the peak's, and
    /// over twice that at the other. A mean would then say more of the prior than of the data.
    pub(crate) fn within(self, bounds: Option<[f64; 2]>, quantile: impl Fn(f64) -> f64) -> Self {
        const SLICES: u32 = 20;
        let Some([low, high]) = bounds else { return self };
        let inner = (1..SLICES).map(|slice| quantile(f64::from(slice) / f64::from(SLICES)));
        let edges: Vec<f64> = [low].into_iter().chain(inner).chain([high]).collect();
        let densities: Vec<f64> = edges.windows(2).map(|slice| (slice[1] - slice[0]).recip()).collect();
        let (peak, ends) =
            (densities.iter().copied().fold(0.0, f64::max), [densities[0], densities[densities.len() - 1]]);
        let piles_up = |end: usize| ends[end] > 0.5 * peak && ends[end] > 2.0 * ends[1 - end];
        Self {
            upper_limit: piles_up(0).then(|| quantile(0.95)),
            lower_limit: piles_up(1).then(|| quantile(0.05)),
            ..self
        }
    }

    /// `at_sigmas(n)` is the quantile at which a Gaussian would be n σ from its mean.
    pub(crate) fn new((mean, std): (f64, f64), truth: Option<f64>, at_sigmas: impl Fn(f64) -> f64) -> Self {
        let interval = |sigmas: f64| [-sigmas, sigmas].map(&at_sigmas);
        Self {
            mean,
            std,
            median: at_sigmas(0.0),
            interval_68: interval(1.0),
            interval_95: interval(2.0),
            truth,
            bias: None,
            upper_limit: None,
            lower_limit: None,
        }
    }
}

fn as_object<S: Serializer>(entries: &[(String, Constraint)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|(name, constraint)| (name, constraint)))
}

fn from_object<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, Constraint)>, D::Error> {
    let entries = serde_json::Map::deserialize(deserializer)?.into_iter();
    entries
        .map(|(name, value)| Ok((name, serde_json::from_value(value).map_err(serde::de::Error::custom)?)))
        .collect()
}
