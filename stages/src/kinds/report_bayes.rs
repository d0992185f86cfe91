//! The Bayes factors between a model and its extensions.

use serde::Serialize;

use super::corners::Finding;

#[derive(Serialize)]
pub struct BayesFactor {
    extended: String,
    simpler: String,
    /// The parameters that only the extended model has.
    parameters: Vec<String>,
    /// Positive if the data favour the extension.
    ln_bayes_factor: f64,
    error: f64,
}

/// Of every two nested runs on the same data, where one has all the other's priors and more.
pub fn bayes_factors(findings: &[Finding]) -> Vec<BayesFactor> {
    let factor = |(extended, simpler): (&Finding, &Finding)| {
        let (more, fewer) = (&extended.method.bounds, &simpler.method.bounds);
        let [(with, with_error), (without, error)] = [
            extended.summary.ln_evidence.zip(extended.summary.ln_evidence_error)?,
            simpler.summary.ln_evidence.zip(simpler.summary.ln_evidence_error)?,
        ];
        let extends =
            more.len() > fewer.len() && fewer.iter().all(|(name, bounds)| more.get(name) == Some(bounds));
        (extends && extended.method.observation == simpler.method.observation).then(|| BayesFactor {
            extended: extended.stage.into(),
            simpler: simpler.stage.into(),
            parameters: more.keys().filter(|name| !fewer.contains_key(*name)).cloned().collect(),
            ln_bayes_factor: with - without,
            error: error.hypot(with_error),
        })
    };
    findings
        .iter()
        .flat_map(|extended| findings.iter().map(move |simpler| (extended, simpler)))
        .filter_map(factor)
        .collect()
}

impl BayesFactor {
    pub fn sentence(&self) -> String {
        let Self { extended, simpler, parameters, ln_bayes_factor: value, error } = self;
        // Jeffreys' scale, as in Trotta 2008.
        let strength = [(5.0, "strong"), (2.5, "moderate"), (1.0, "weak")]
            .into_iter()
            .find(|(least, _)| value.abs() >= *least);
        let side = if *value > 0.0 { "for" } else { "against" };
        let verdict = strength
            .map_or("inconclusive".into(), |(_, word)| format!("{word} evidence {side} the extension"));
        format!(
            "With {} ({extended}) against without ({simpler}), ln B = {value:.2} ± {error:.2}: {verdict}.",
            parameters.join(" and ")
        )
    }
}
