//! The questions that open the report.

use lssflow_engine::Ancestor;
use lssflow_report::page::{Grade, Verdict};

use super::corners::Finding;
use crate::summary::PRIOR_MARGIN;

/// Methods agree if widths and means differ by less than these, plus three times the sampling noise.
const WIDTH_TOLERANCE: f64 = 0.10;
const MEAN_TOLERANCE: f64 = 0.2;

fn verdict(question: impl Into<String>, grade: Grade, answer: impl Into<String>) -> Verdict {
    Verdict { question: question.into(), grade, answer: answer.into() }
}

/// Sets each method beside the sampler with the most effective samples on the same data and prior.
pub fn agreement(findings: &[Finding]) -> Vec<Verdict> {
    let size = |finding: &Finding| {
        finding.summary.effective_samples.filter(|_| !finding.method.is_approximate).unwrap_or(0.0)
    };
    let compared = findings.iter().filter_map(|finding| {
        let is_comparable = |other: &&Finding| {
            (other.method.observation, &other.method.bounds)
                == (finding.method.observation, &finding.method.bounds)
        };
        let exact = findings
            .iter()
            .filter(|other| size(other) > 0.0)
            .filter(is_comparable)
            .max_by(|a, b| size(a).total_cmp(&size(b)))?;
        (exact.stage != finding.stage).then(|| {
            if finding.method.is_approximate {
                compare_approximate(finding, exact)
            } else {
                compare(finding, exact)
            }
        })
    });
    let verdicts: Vec<Verdict> = compared.collect();
    if verdicts.is_empty() {
        return vec![verdict(
            "Do the methods agree?",
            Grade::Untested,
            "No converged sampler shares its data and priors with another method.",
        )];
    }
    verdicts
}

/// A calibrated approximation is no narrower than the exact posterior, and holds it. One sky cannot show that it is not.
fn compare_approximate(finding: &Finding, exact: &Finding) -> Verdict {
    let pairs = finding
        .method
        .parameters
        .iter()
        .filter_map(|name| Some((name, finding.summary.get(name)?, exact.summary.get(name)?)));
    let widths = Vec::from_iter(
        pairs.clone().map(|(name, ours, theirs)| format!("{:.2} for {name}", ours.std / theirs.std)),
    );
    let offset =
        pairs.map(|(_, ours, theirs)| (ours.mean - theirs.mean).abs() / ours.std).fold(0.0, f64::max);
    verdict(
        format!("Does {} hold the exact posterior of {}?", finding.title(), exact.stage),
        if offset < 3.0 { Grade::Pass } else { Grade::Caution },
        format!(
            "Its means are within {offset:.1} of its own σ. Its width over the exact one is {}.",
            widths.join(", ")
        ),
    )
}

fn compare(finding: &Finding, exact: &Finding) -> Verdict {
    let noise = [finding, exact]
        .iter()
        .filter_map(|finding| Some(finding.summary.effective_samples?.recip()))
        .sum::<f64>()
        .sqrt();
    let (mut width, mut mean) = ((0.0, ""), (0.0, ""));
    for (name, ours) in &finding.summary.parameters {
        let Some(theirs) = exact.summary.get(name) else { continue };
        for (worst, gap) in
            [(&mut width, ours.std / theirs.std - 1.0), (&mut mean, (ours.mean - theirs.mean) / theirs.std)]
        {
            if gap.abs() > worst.0 {
                *worst = (gap.abs(), name);
            }
        }
    }
    let limits = [WIDTH_TOLERANCE + 3.0 * noise * 0.5f64.sqrt(), MEAN_TOLERANCE + 3.0 * noise];
    let answer = format!(
        "Widths differ by at most {:.1}% ({}) and means by {:.2}σ ({}). The limits are {:.0}% and {:.2}σ.",
        100.0 * width.0,
        width.1,
        mean.0,
        mean.1,
        100.0 * limits[0],
        limits[1]
    );
    let (grade, answer) = match width.0 <= limits[0] && mean.0 <= limits[1] {
        true => (Grade::Pass, answer),
        false if finding.method.has_exact_noise => {
            (Grade::Caution, answer + " The sampler's Gaussian likelihood may be what is wrong.")
        }
        false => (Grade::Fail, answer),
    };
    verdict(format!("Does {} agree with {}?", finding.title(), exact.title()), grade, answer)
}

/// The stages that check themselves, in their own words.
pub fn checks(lineage: &[Ancestor]) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    if !lineage.iter().any(|stage| stage.kind == "coverage")
        && lineage.iter().any(|stage| ["train", "bnn"].contains(&stage.kind))
    {
        verdicts.push(verdict(
            "Is coverage sound?",
            Grade::Untested,
            "No coverage stage is among the report's needs.",
        ));
    }
    for Ancestor { name, kind, notes, failed_check, .. } in lineage {
        let question = match *kind {
            "coverage" => format!("Is coverage sound? ({name})"),
            "mh" | "nested" => format!("Has the sampler converged? ({name})"),
            "truncation" if notes.iter().all(|note| note.starts_with("settled")) => {
                format!("Has the box settled? ({name})")
            }
            "emulator_check" => format!("Is the emulator accurate? ({name})"),
            _ if failed_check.is_some() || !notes.is_empty() => {
                let grade = if failed_check.is_some() { Grade::Fail } else { Grade::Caution };
                verdicts.push(verdict(
                    format!("From {name}:"),
                    grade,
                    failed_check.map_or_else(|| notes.join("; "), String::from),
                ));
                continue;
            }
            _ => continue,
        };
        verdicts.push(match failed_check {
            Some(reason) => verdict(question, Grade::Fail, *reason),
            None => verdict(question, Grade::Pass, notes.last().cloned().unwrap_or_default()),
        });
    }
    verdicts
}

pub fn prior_edges(findings: &[Finding]) -> Verdict {
    let question = "Does a posterior press against its prior box?";
    let pressing = findings.iter().filter_map(|finding| {
        let names = &finding.summary.limited_by_prior;
        (!names.is_empty()).then(|| format!("{} in {}", names.join(", "), finding.title()))
    });
    match pressing.collect::<Vec<_>>().join("; ") {
        _ if findings.iter().all(|finding| finding.method.bounds.is_empty()) => {
            verdict(question, Grade::Untested, "No method here has a prior.")
        }
        none if none.is_empty() => {
            verdict(question, Grade::Pass, format!("No: every bound is over {PRIOR_MARGIN}σ from the mean."))
        }
        some => verdict(question, Grade::Caution, format!("Yes, so the prior limits these results: {some}.")),
    }
}
