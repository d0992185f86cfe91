//! The report's line charts.

use lssflow_cosmology::cmb::FIRST_MULTIPOLE;
use lssflow_cosmology::layout::{Probe, Spectrum};
use lssflow_cosmology::redshifts::RedshiftBins;
use lssflow_inference::mnre::Epoch;
use lssflow_inference::sampling::mh::Check;
use lssflow_inference::sampling::nested::Round;
use lssflow_report::Figure;
use lssflow_report::chart::{Axis, Chart, Series, charts};

use crate::artefacts::{Covariance, Nz, Spectra};
use crate::cmb::{FiducialSpectra, Sky};
use crate::constraints::History;

fn bin_name(bin: usize) -> String {
    format!("bin {}", bin + 1)
}

/// One chart for each sample.
pub fn redshifts(nz: &Nz) -> Figure {
    let chart = |(_, folder, bins): (usize, &str, &RedshiftBins)| {
        let peak = bins.density.fold(0f64, |peak, &density| peak.max(density));
        let shown = bins.density.sum_axis(ndarray::Axis(0)).iter().rposition(|&sum| sum > 1e-3 * peak);
        let nodes = (0..bins.z.len().min(shown.unwrap_or(0) + 2)).step_by(bins.z.len().div_ceil(2000));
        let series = (0..bins.count()).map(|bin| {
            Series::new(bin_name(bin), nodes.clone().map(|i| [bins.z[i], bins.density[[bin, i]]]))
        });
        let label = format!(
            r"n_i(z)\text{{{}}}",
            folder.strip_suffix('/').map(|name| format!(" of {name}")).unwrap_or_default()
        );
        Chart::new(Axis::linear("z"), Axis::linear(&label), series.collect())
    };
    charts(&nz.distinct().into_iter().map(chart).collect::<Vec<_>>())
}

/// For each first bin, its first spectrum that the cuts keep, with error bars on the first and the last.
pub fn spectra(Spectra { layout, cls, .. }: &Spectra, covariance: &Covariance) -> Figure {
    let (errors, kept) = (covariance.errors(), covariance.kept());
    let probes = [
        (r"|C_{\rm GG}(\ell)|", Probe::Clustering),
        (r"|C_{\rm LL}(\ell)|", Probe::Shear),
        (r"|C_{\rm GL}(\ell)|", Probe::Cross),
    ];
    let chart = |(label, probe): (&str, Probe)| {
        let mut columns: Vec<_> = layout
            .spectra()
            .enumerate()
            .filter(|&(column, spectrum)| {
                spectrum.probe == probe && kept.column(column).iter().any(|&kept| kept)
            })
            .collect();
        // The farthest sources have the clearest cross spectrum.
        columns.sort_by_key(|(_, Spectrum { bins: [i, j], .. })| {
            (*i, if probe == Probe::Cross { usize::MAX - j } else { *j })
        });
        columns.dedup_by_key(|(_, spectrum)| spectrum.bins[0]);
        let series = columns.iter().enumerate().map(|(position, &(column, spectrum))| {
            let bands = (0..kept.nrows()).filter(|&band| kept[[band, column]]);
            let has_bars = position == 0 || position + 1 == columns.len();
            let errors = bands.clone().filter(|_| has_bars).map(|band| errors[[band, column]]).collect();
            Series {
                errors,
                ..Series::new(
                    bin_name(spectrum.bins[0] - 1),
                    bands.map(|band| [layout.ell_of(column)[band], cls[[band, column]].abs()]),
                )
            }
        });
        (!columns.is_empty())
            .then(|| Chart::new(Axis::logarithmic(r"\ell"), Axis::logarithmic(label), series.collect()))
    };
    charts(&probes.into_iter().filter_map(chart).collect::<Vec<_>>())
}

/// ℓ(ℓ + 1) C_ℓ/2π of the fiducial model, and of each sky in bands, with its beam and noise.
pub fn cmb_spectra(FiducialSpectra(fiducial): &FiducialSpectra, skies: &[(&str, Sky)]) -> Figure {
    const BAND: f64 = 60.0;
    let flat = |ell: f64, power: f64| ell * (ell + 1.0) * power / std::f64::consts::TAU;
    let chart = |(entry, name): (usize, &str)| {
        let theory = (FIRST_MULTIPOLE..)
            .zip(&fiducial.0)
            .map(|(ell, spectra)| [ell as f64, flat(ell as f64, spectra[entry])]);
        let observed =
            skies.iter().filter(|(_, sky)| entry == 0 || sky.field.polarisation).map(|(stage, sky)| {
                let rings = Vec::from_iter(sky.field.modes().rings.into_iter().zip(&sky.measured));
                let bands =
                    rings.chunk_by(|a, b| (a.0.ell / BAND).floor() == (b.0.ell / BAND).floor()).map(|band| {
                        let mean = |value: &dyn Fn(f64, f64) -> f64| {
                            let sum: f64 = band
                                .iter()
                                .map(|(ring, measured)| ring.count as f64 * value(ring.ell, measured[entry]))
                                .sum();
                            sum / band.iter().map(|(ring, _)| ring.count as f64).sum::<f64>()
                        };
                        [mean(&|ell, _| ell), mean(&flat)]
                    });
                Series::new(*stage, bands)
            });
        let y = Axis::linear(&format!(r"D_\ell^{{\rm {name}}}\,[\mu{{\rm K}}^2]"));
        Chart::new(
            Axis::linear(r"\ell"),
            y,
            [Series::new("fiducial", theory)].into_iter().chain(observed).collect(),
        )
    };
    charts(&Vec::from_iter(["TT", "TE", "EE"].into_iter().enumerate().map(chart)))
}

fn training(epochs: &[Epoch], unit: &str) -> Figure {
    let series = |name, value: fn(&Epoch) -> f64| {
        Series::new(name, (1..).zip(epochs).map(|(i, epoch)| [f64::from(i), value(epoch)]))
    };
    let losses = vec![
        series("training", |epoch| epoch.training_loss),
        series("validation", |epoch| epoch.validation_loss),
    ];
    let rates = vec![series("training", |epoch| epoch.learning_rate)];
    charts(&[
        Chart::new(Axis::linear(unit), Axis::linear(r"\rm loss"), losses),
        Chart::new(Axis::linear(unit), Axis::logarithmic(r"\rm learning rate"), rates),
    ])
}

/// R − 1 with its goal, and the acceptance rate. Each named list of checks is one line.
pub fn convergence(lines: &[(&str, Vec<Check>)], r_minus_1_goal: f64) -> Figure {
    let chart = |y: Axis, value: fn(&Check) -> f64| {
        let series = lines.iter().map(|(name, checks)| {
            Series::new(*name, checks.iter().map(|check| [check.steps as f64, value(check)]))
        });
        Chart::new(Axis::logarithmic(r"\rm steps of all chains"), y, series.collect())
    };
    charts(&[
        Chart { goal: Some(r_minus_1_goal), ..chart(Axis::logarithmic("R − 1"), |check| check.r_minus_1) },
        chart(Axis::linear(r"\rm acceptance"), |check| check.acceptance),
    ])
}

fn evidence(rounds: &[Round]) -> Figure {
    let last = rounds.last().map_or(0.0, |round| round.ln_evidence);
    let chart = |y, value: &dyn Fn(&Round) -> f64| {
        let series = Series::new("", rounds.iter().map(|round| [-round.ln_volume, value(round)]));
        Chart::new(Axis::linear(r"−\ln\,X"), y, vec![series])
    };
    charts(&[
        chart(Axis::linear(r"\text{share of }Z"), &|round| (round.ln_evidence - last).exp()),
        chart(Axis::logarithmic(r"\rm live points per call"), &|round| round.efficiency),
    ])
}

/// How a method converged: the end of a file's name, the figure and its caption.
pub fn history(history: &History) -> Option<(&'static str, Figure, &'static str)> {
    Some(match history {
        History::None => return None,
        History::Training(epochs) => (
            "loss",
            training(epochs, r"\rm epoch"),
            "Cross-entropy, averaged over heads. The validation noise is fixed, so that curve has an offset.",
        ),
        History::Variational(epochs) => (
            "loss",
            training(epochs, r"\rm checkpoint"),
            "The mean of −ln p, with each parameter scaled to [−1, 1]. Validation uses the weights' means, on maps that training never sees.",
        ),
        History::Chains { checks, r_minus_1_goal } => {
            let (warm_up, kept) = checks.iter().partition(|check| check.warm_up);
            (
                "convergence",
                convergence(&[("kept", kept), ("warm-up", warm_up)], *r_minus_1_goal),
                "The multivariate Gelman–Rubin statistic with its goal, and the acceptance rate.",
            )
        }
        History::Nested(rounds) => (
            "convergence",
            evidence(rounds),
            "The evidence gathered, and the bounds' efficiency, as the prior volume X shrinks.",
        ),
    })
}
