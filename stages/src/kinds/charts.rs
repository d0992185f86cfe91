//! The report's line charts.

use lssflow_inference::mnre::Epoch;
use lssflow_inference::sampling::mh::Check;
use lssflow_inference::sampling::nested::Round;
use lssflow_report::Figure;
use lssflow_report::chart::{Axis, Chart, Series, charts};

use crate::artefacts::{Covariance, Nz, Spectra};
use crate::constraints::History;

fn bin_name(bin: usize) -> String {
    format!("bin {}", bin + 1)
}

pub fn redshifts(Nz(bins): &Nz) -> Figure {
    let peak = bins.density.fold(0f64, |peak, &density| peak.max(density));
    let shown = bins
        .density
        .columns()
        .into_iter()
        .map(|column| column.sum())
        .collect::<Vec<_>>()
        .iter()
        .rposition(|&sum| sum > 1e-3 * peak);
    let nodes = (0..bins.z.len().min(shown.unwrap_or(0) + 2)).step_by(bins.z.len().div_ceil(2000));
    let series = (0..bins.count())
        .map(|bin| Series::new(bin_name(bin), nodes.clone().map(|i| [bins.z[i], bins.density[[bin, i]]])));
    charts(&[Chart::new(Axis::linear("z"), Axis::linear("n_i(z)"), series.collect())])
}

/// The spectra within each bin, with error bars on the first and the last.
pub fn spectra(Spectra { layout, cls, .. }: &Spectra, covariance: &Covariance) -> Figure {
    let (bins, pairs, errors) = (layout.source_bins, layout.pairs(), covariance.gaussian.errors());
    let probes = [
        (r"C_{\rm GG}(\ell)", (bins, bins)),
        (r"|C_{\rm LL}(\ell)|", (0, 0)),
        (r"|C_{\rm GL}(\ell)|", (bins, 0)),
    ];
    charts(&probes.map(|(label, (a, b))| {
        let series = (0..bins).filter_map(|bin| {
            let column = pairs.iter().position(|&pair| pair == (a + bin, b + bin))?;
            let points = layout.ell.iter().zip(cls.column(column)).map(|(&ell, value)| [ell, value.abs()]);
            let errors = if bin == 0 || bin + 1 == bins { errors.column(column).to_vec() } else { vec![] };
            Some(Series { errors, ..Series::new(bin_name(bin), points) })
        });
        Chart::new(Axis::logarithmic(r"\ell"), Axis::logarithmic(label), series.collect())
    }))
}

/// How a method converged: the end of a file's name, the figure and its caption.
pub fn history(history: &History) -> Option<(&'static str, Figure, &'static str)> {
    Some(match history {
        History::None => return None,
        History::Training(epochs) => {
            let against_epoch = |name, value: fn(&Epoch) -> f64| {
                Series::new(name, (1..).zip(epochs).map(|(i, epoch)| [f64::from(i), value(epoch)]))
            };
            let losses = vec![
                against_epoch("training", |epoch| epoch.training_loss),
                against_epoch("validation", |epoch| epoch.validation_loss),
            ];
            let rates = vec![against_epoch("training", |epoch| epoch.learning_rate)];
            let panels = [
                Chart::new(Axis::linear(r"\rm epoch"), Axis::linear(r"\rm loss"), losses),
                Chart::new(Axis::linear(r"\rm epoch"), Axis::logarithmic(r"\rm learning rate"), rates),
            ];
            (
                "loss",
                charts(&panels),
                "Binary cross-entropy, averaged over heads. The validation noise is fixed, so that curve has an offset.",
            )
        }
        History::Chains { checks, r_minus_1_goal } => {
            let chart = |y: Axis, value: fn(&Check) -> f64| {
                let phase = |name, warm_up| {
                    Series::new(
                        name,
                        checks
                            .iter()
                            .filter(|check| check.warm_up == warm_up)
                            .map(|check| [check.steps as f64, value(check)]),
                    )
                };
                Chart::new(
                    Axis::logarithmic(r"\rm steps of all chains"),
                    y,
                    vec![phase("kept", false), phase("warm-up", true)],
                )
            };
            let panels = [
                Chart {
                    goal: Some(*r_minus_1_goal),
                    ..chart(Axis::logarithmic("R − 1"), |check| check.r_minus_1)
                },
                chart(Axis::linear(r"\rm acceptance"), |check| check.acceptance),
            ];
            (
                "convergence",
                charts(&panels),
                "The multivariate Gelman–Rubin statistic with its goal, and the acceptance rate.",
            )
        }
        History::Nested(rounds) => {
            let last = rounds.last().map_or(0.0, |round| round.ln_evidence);
            let chart = |y, value: &dyn Fn(&Round) -> f64| {
                Chart::new(
                    Axis::linear(r"−\ln\,X"),
                    y,
                    vec![Series::new("", rounds.iter().map(|round| [-round.ln_volume, value(round)]))],
                )
            };
            let panels = [
                chart(Axis::linear(r"\text{share of }Z"), &|round| (round.ln_evidence - last).exp()),
                chart(Axis::logarithmic(r"\rm live points per call"), &|round| round.efficiency),
            ];
            (
                "convergence",
                charts(&panels),
                "The evidence gathered, and the bounds' efficiency, as the prior volume X shrinks.",
            )
        }
    })
}
