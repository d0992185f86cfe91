//! Metropolis–Hastings and nested sampling against known moments and evidences.

use std::f64::consts::PI;

use lssflow_inference::Error;
use lssflow_inference::prior::{PriorBox, SumLimit};
use lssflow_inference::sampling::mh::{self, Guess, Proposal};
use lssflow_inference::sampling::{Evaluation, LogLikelihood, Posterior, Samples, nested};

use rayon::prelude::*;

/// ln L, with NaN passed on and −∞ as an unphysical point.
struct Toy<F>(F);

impl<F: Fn(&[f64]) -> f64 + Sync> LogLikelihood for Toy<F> {
    type Error = Error;

    fn evaluate(&self, x: &[f64]) -> Result<Option<Evaluation>, Error> {
        let ln_likelihood = self.0(x);
        Ok((ln_likelihood != f64::NEG_INFINITY)
            .then(|| Evaluation { ln_likelihood, derived: vec![2.0 * x[0]] }))
    }
}

/// Normalised, with unit variances and a correlation of 0.95^|i − j|.
fn correlated(x: &[f64]) -> f64 {
    let variance = 1.0 - 0.95 * 0.95;
    let steps: f64 = x
        .windows(2)
        .map(|pair| (pair[1] - 0.95 * pair[0]).powi(2) / variance + (2.0 * PI * variance).ln())
        .sum();
    -0.5 * (steps + x[0] * x[0] + (2.0 * PI).ln())
}

/// x₁ = x₀²/2 ± 0.05, so it has mean ½ and variance ½ + 0.05².
fn banana(x: &[f64]) -> f64 {
    -0.5 * (x[0] * x[0] + ((x[1] - 0.5 * x[0] * x[0]) / 0.05).powi(2))
}

fn egg_box(x: &[f64]) -> f64 {
    (2.0 + (0.5 * x[0]).cos() * (0.5 * x[1]).cos()).powi(5)
}

/// Two shells of radius 2 and width 0.1, at x₀ = ±3.5.
fn shells(x: &[f64]) -> f64 {
    let rest: f64 = x[1..].iter().map(|x| x * x).sum();
    let [a, b] =
        [-3.5, 3.5].map(|centre| -0.5 * ((((x[0] - centre).powi(2) + rest).sqrt() - 2.0) / 0.1).powi(2));
    a.max(b) + (-(a - b).abs()).exp().ln_1p() - 0.5 * (2.0 * PI * 0.01).ln()
}

fn cube(dimensions: usize, low: f64, high: f64) -> PriorBox {
    PriorBox::new(vec![[low, high]; dimensions])
}

fn mh_settings(proposal: Proposal) -> mh::Settings {
    mh::Settings {
        start: mh::Origin::Proposal,
        climb: true,
        chains: 4,
        proposal,
        r_minus_1: 0.01,
        r_minus_1_limits: 0.2,
        effective_samples: 6000,
        max_steps: 5_000_000,
        task_steps: 1000,
        seed: 1,
    }
}

fn run_mh(
    likelihood: impl Fn(&[f64]) -> f64 + Sync,
    prior: &PriorBox,
    settings: &mh::Settings,
) -> Result<mh::Outcome, Error> {
    mh::sample(&Posterior { likelihood: &Toy(likelihood), prior }, &Guess::of_prior(prior), settings)
}

fn run_nested(
    likelihood: impl Fn(&[f64]) -> f64 + Sync,
    prior: &PriorBox,
    live_points: usize,
    seed: u64,
) -> Result<nested::Outcome, Error> {
    let settings = nested::Settings {
        live_points,
        effective_samples: 4000,
        max_calls: 20_000_000,
        task_calls: 500,
        seed,
    };
    nested::sample(&Posterior { likelihood: &Toy(likelihood), prior }, &settings)
}

fn assert_moments(samples: &Samples, expected: &[(f64, f64)], tolerance: f64) {
    let (mean, covariance) = samples.mean_and_covariance();
    for (i, &(true_mean, true_std)) in expected.iter().enumerate() {
        let errors = [(mean[i] - true_mean) / true_std, covariance[[i, i]].sqrt() / true_std - 1.0];
        assert!(errors.iter().all(|error| error.abs() < tolerance), "parameter {i} is off by {errors:?}");
    }
    assert!((mean[mean.len() - 1] - 2.0 * mean[0]).abs() < 1e-9, "derived values travel with their samples");
}

#[test]
fn both_proposals_find_a_correlated_gaussian_from_the_prior_alone() {
    let calls = [Proposal::Learned, Proposal::Gaussian].map(|proposal| {
        let outcome = run_mh(correlated, &cube(17, -8.0, 20.0), &mh_settings(proposal)).unwrap();
        assert_moments(&Samples::pool(&outcome.chains.unwrap()), &[(0.0, 1.0); 17], 0.05);
        let last_two = &outcome.history[outcome.history.len() - 2..];
        assert!(
            last_two
                .iter()
                .all(|check| !check.warm_up && check.r_minus_1 < 0.01 && check.r_minus_1_limits < 0.2)
        );
        outcome.calls
    });
    println!("calls: {calls:?}");
    assert!(4 * calls[0] < calls[1]);
}

#[test]
fn a_thin_posterior_far_from_a_confident_guess_is_found() {
    // Standard deviations run from 1 to 1/300 along tilted axes.
    let thin = |x: &[f64]| {
        -0.5 * (0..x.len())
            .map(|i| {
                ((x[..=i].iter().sum::<f64>() - 2.0 * (i + 1) as f64) * 300f64.powf(i as f64 / 9.0)).powi(2)
            })
            .sum::<f64>()
    };
    let prior = cube(10, -5.0, 7.0);
    let guess =
        Guess { mean: ndarray::Array1::from_elem(10, -3.0), covariance: ndarray::Array2::eye(10) * 0.01 };
    let outcome = mh::sample(
        &Posterior { likelihood: &Toy(thin), prior: &prior },
        &guess,
        &mh_settings(Proposal::Learned),
    )
    .unwrap();
    assert_moments(&Samples::pool(&outcome.chains.unwrap()), &[(2.0, 1.0)], 0.05);
    println!("calls: {}", outcome.calls);
    assert!(outcome.calls < 100_000, "{}", outcome.calls);
}

#[test]
fn both_samplers_follow_a_banana() {
    let (prior, expected) =
        (PriorBox::new(vec![[-6.0, 6.0], [-1.0, 19.0]]), [(0.0, 1.0), (0.5, 0.5025f64.sqrt())]);
    let chains = run_mh(banana, &prior, &mh_settings(Proposal::Learned)).unwrap().chains.unwrap();
    assert_moments(&Samples::pool(&chains), &expected, 0.06);
    assert_moments(&run_nested(banana, &prior, 400, 1).unwrap().finished.unwrap().samples, &expected, 0.06);
}

#[test]
fn an_unphysical_half_and_a_prior_wall_both_cut_the_posterior() {
    let likelihood =
        |x: &[f64]| if x[0] < 0.0 { f64::NEG_INFINITY } else { -0.5 * (x[0] * x[0] + x[1] * x[1]) };
    let (prior, half_normal) =
        (PriorBox::new(vec![[-6.0, 6.0], [0.0, 6.0]]), ((2.0 / PI).sqrt(), (1.0 - 2.0 / PI).sqrt()));
    let chains = run_mh(likelihood, &prior, &mh_settings(Proposal::Learned)).unwrap().chains.unwrap();
    assert_moments(&Samples::pool(&chains), &[half_normal; 2], 0.05);
    let finished = run_nested(likelihood, &prior, 400, 1).unwrap().finished.unwrap();
    assert_moments(&finished.samples, &[half_normal; 2], 0.05);
    for found in [finished.evidence, finished.classic] {
        assert!((found.ln_evidence - (0.5 * PI / 72.0).ln()).abs() < 3.0 * found.error, "{found:?}");
    }
}

#[test]
fn both_evidences_are_under_the_prior_that_a_limit_on_a_sum_leaves() {
    let sum_limit = Some(SumLimit { parameters: [0, 1], most: 0.0 });
    let prior = PriorBox { sum_limit, ..cube(2, -6.0, 6.0) };
    let likelihood =
        |x: &[f64]| if prior.allows(x) { -0.5 * (x[0] * x[0] + x[1] * x[1]) } else { f64::NEG_INFINITY };
    let finished = run_nested(likelihood, &prior, 800, 1).unwrap().finished.unwrap();
    for found in [finished.evidence, finished.classic] {
        assert!((found.ln_evidence - (PI / 72.0).ln()).abs() < 3.0 * found.error, "{found:?}");
    }
}

#[test]
fn a_flat_likelihood_gives_the_prior() {
    let finished = run_nested(|_| -3.0, &cube(3, 0.0, 1.0), 100, 1).unwrap().finished.unwrap();
    assert!((finished.evidence.ln_evidence + 3.0).abs() < 1e-9);
    assert_moments(&finished.samples, &[(0.5, 12f64.sqrt().recip()); 3], 0.05);
}

#[test]
fn a_nan_stops_both_with_the_parameters() {
    let (likelihood, prior) = (|x: &[f64]| if x[0] > 7.5 { f64::NAN } else { 0.0 }, cube(1, 7.0, 8.0));
    let errors = [
        run_mh(likelihood, &prior, &mh_settings(Proposal::Learned)).err(),
        run_nested(likelihood, &prior, 100, 1).err(),
    ];
    assert!(errors.iter().all(|error| error.as_ref().unwrap().0.contains("is NaN at [7.")));
}

#[test]
fn chains_in_separate_modes_never_look_converged() {
    let two_peaks = |x: &[f64]| -0.5 * ((x[0].abs() - 5.0) / 0.01).powi(2) - 0.5 * x[1] * x[1];
    let settings = mh::Settings { chains: 8, max_steps: 100_000, ..mh_settings(Proposal::Gaussian) };
    let outcome = run_mh(two_peaks, &cube(2, -10.0, 10.0), &settings).unwrap();
    assert!(outcome.chains.is_none() && outcome.history.last().unwrap().r_minus_1 > 1.0);
}

/// Over 50 seeds, both evidences must be as far from the truth as their errors say.
fn assert_calibrated(likelihood: fn(&[f64]) -> f64, prior: &PriorBox, live_points: usize, truth: f64) {
    let runs: Vec<_> = (0..50)
        .into_par_iter()
        .map(|seed| run_nested(likelihood, prior, live_points, seed).unwrap())
        .collect();
    for classic in [false, true] {
        let estimates = runs
            .iter()
            .flat_map(|run| &run.finished)
            .map(|run| if classic { run.classic } else { run.evidence });
        let pulls: Vec<f64> =
            estimates.clone().map(|found| (found.ln_evidence - truth) / found.error).collect();
        let (mean, rms) = (
            pulls.iter().sum::<f64>() / 50.0,
            (pulls.iter().map(|pull| pull * pull).sum::<f64>() / 50.0).sqrt(),
        );
        let (error, calls) = (
            estimates.map(|found| found.error).sum::<f64>() / 50.0,
            runs.iter().map(|run| run.calls).sum::<usize>() / 50,
        );
        println!(
            "ln Z = {truth:.3}, classic {classic}: mean pull {mean:.2}, rms {rms:.2}, error {error:.3}, {calls} calls"
        );
        assert!(pulls.len() == 50 && mean.abs() < 0.4 && (0.7..1.3).contains(&rms));
    }
}

#[test]
fn the_evidence_of_a_correlated_gaussian_is_calibrated() {
    assert_calibrated(correlated, &cube(17, -5.0, 5.0), 400, -17.0 * 10f64.ln());
}

#[test]
fn the_evidence_of_an_egg_box_is_calibrated() {
    // By the midpoint rule.
    let nodes = || (0..2000).map(|i| (f64::from(i) + 0.5) * PI / 200.0);
    let sum: f64 = nodes().flat_map(|a| nodes().map(move |b| (egg_box(&[a, b]) - 243.0).exp())).sum();
    assert_calibrated(egg_box, &cube(2, 0.0, 10.0 * PI), 800, 243.0 + (sum / 4e6).ln());
}

#[test]
fn the_evidence_of_gaussian_shells_is_calibrated() {
    // Each shell integrates to the sphere's area times ⟨rᵈ⁻¹⟩.
    assert_calibrated(shells, &cube(2, -6.0, 6.0), 400, (2.0 * 2.0 * PI * 2.0 / 144.0).ln());
    let fourth_moment = 16.0 + 6.0 * 4.0 * 0.01 + 3e-4;
    assert_calibrated(
        shells,
        &cube(5, -6.0, 6.0),
        400,
        (2.0 * 8.0 / 3.0 * PI * PI * fourth_moment / 12f64.powi(5)).ln(),
    );
}

#[test]
fn nested_sampling_holds_in_forty_dimensions_and_weighs_unequal_modes() {
    let outcome = run_nested(correlated, &cube(40, -5.0, 5.0), 800, 1).unwrap();
    let finished = outcome.finished.unwrap();
    println!("40 dimensions: {:?}, {:?}, {} calls", finished.evidence, finished.classic, outcome.calls);
    assert!(
        [finished.evidence, finished.classic]
            .iter()
            .all(|found| (found.ln_evidence + 40.0 * 10f64.ln()).abs() < 3.0 * found.error)
    );
    assert_moments(&finished.samples, &[(0.0, 1.0); 40], 0.06);

    let mode = |x: &[f64], centre: f64| correlated(&x.iter().map(|x| x - centre).collect::<Vec<_>>()).exp();
    let likelihood = |x: &[f64]| {
        (0.25 * mode(x, -5.0) + 0.75 * mode(x, 5.0)).max(1e-300).ln()
            - 1e-9 * x.iter().map(|x| x * x).sum::<f64>()
    };
    let finished = run_nested(likelihood, &cube(6, -10.0, 10.0), 800, 1).unwrap().finished.unwrap();
    assert_moments(&finished.samples, &[(2.5, 19.75f64.sqrt()); 6], 0.05);
}

/// Ten thin directions, each bent by ten wide ones. In a wide box, no bound fits that.
fn bent(x: &[f64]) -> f64 {
    let (wide, thin) = x.split_at(10);
    let centre = |i: usize| 0.15 * wide[i] * wide[(i + 1) % 10] + (0.3 * wide[(i + 2) % 10]).sin();
    let pulls = thin.iter().enumerate().map(|(i, x)| (x - centre(i)) / 0.1).chain(wide.iter().copied());
    -0.5 * pulls.map(|pull| pull * pull).sum::<f64>()
}

#[test]
fn walks_take_over_on_a_curved_ridge_and_their_evidence_is_calibrated() {
    let prior = cube(20, -7.0, 7.0);
    let outcome = run_nested(bent, &prior, 400, 1).unwrap();
    assert!(outcome.history.iter().any(|round| round.walked));
    assert_moments(&outcome.finished.unwrap().samples, &[(0.0, 1.0); 10], 0.06);
    assert_calibrated(bent, &prior, 400, 10.0 * (2.0 * PI * 0.1 / 196.0).ln());
}
