//! The numbers by which a lock tells whether a result has moved. docs/reproduction.md lists them.

use std::collections::BTreeMap;

use lssflow_cosmology::cmb::{FIRST_MULTIPOLE, Spectra};
use lssflow_cosmology::layout::DataLayout;
use lssflow_engine::{Context, Headline};
use ndarray::ArrayView2;

use crate::artefacts::{self, Priors};
use crate::summary::Summary;

/// In σ. For a smooth change of the spectra, about χ² = 0.1 in a Stage IV survey.
const SPECTRA_TOLERANCE: f64 = 0.25;
/// Two runs of a sampler differ by chance. They may do so by this many times the usual amount.
pub const CHANCE: f64 = 4.5;

/// A number whose σ is its own size.
pub fn relative(value: f64, tolerance: f64) -> Headline {
    Headline { value, sigma: value.abs(), tolerance }
}

/// The mode-weighted mean of ℓ C_ℓ in each probe, and if `in_detail` also on large scales and for each
/// first bin. σ is the cosmic variance of one full-sky field over the same modes.
pub fn amplitudes(layout: &DataLayout, cls: ArrayView2<f64>, in_detail: bool) -> BTreeMap<String, Headline> {
    let modes: Vec<f64> =
        layout.ell.iter().zip(&layout.delta_ell).map(|(ell, width)| (2.0 * ell + 1.0) * width).collect();
    let mut amplitudes: BTreeMap<String, Headline> = BTreeMap::new();
    for (spectrum, column) in layout.spectra().zip(cls.columns()) {
        let mut add = |name: String, bins: usize| {
            let total: f64 = modes[..bins].iter().sum();
            let terms = (0..bins).map(|i| modes[i] * layout.ell[i] * column[i] / total);
            let sum = amplitudes.entry(name).or_insert(Headline {
                value: 0.0,
                sigma: 0.0,
                tolerance: SPECTRA_TOLERANCE,
            });
            sum.value += terms.clone().sum::<f64>();
            sum.sigma += terms.map(f64::abs).sum::<f64>() * (2.0 / total).sqrt();
        };
        let probe = spectrum.probe.name();
        add(probe.into(), modes.len());
        if in_detail {
            add(format!("{probe}.large_scales"), (2 * modes.len()).div_ceil(3));
            add(format!("{probe}.bin_{:02}", spectrum.bins[0]), modes.len());
        }
    }
    amplitudes
}

/// Gives a stage the [`amplitudes`] of its spectra.
pub fn spectra(context: &Context, spectra: &artefacts::Spectra, in_detail: bool) {
    for (name, number) in amplitudes(&spectra.layout, spectra.cls.view(), in_detail) {
        context.headline(name, number);
    }
}

/// Each bound of a box that is `sigmas` to either side.
pub fn bounds(context: &Context, priors: &Priors, sigmas: f64, tolerance: f64) {
    for (parameter, [low, high]) in &priors.0 {
        for (end, &value) in [("low", low), ("high", high)] {
            context.headline(
                format!("{parameter}.{end}"),
                Headline { value, sigma: 0.5 * (high - low) / sigmas, tolerance },
            );
        }
    }
}

/// Each mean and width, in units of that width. A sampler's own noise widens the tolerances.
pub fn constraints(context: &Context, summary: &Summary, [mean, width]: [f64; 2]) {
    let noise = summary.effective_samples.map_or(0.0, |size| CHANCE / size.sqrt());
    for (name, constraint) in &summary.parameters {
        let sigma = constraint.std;
        context.headline(
            format!("{name}.mean"),
            Headline { value: constraint.mean, sigma, tolerance: mean.max(noise * 2f64.sqrt()) },
        );
        context.headline(format!("{name}.std"), relative(sigma, width.max(noise)));
    }
    if let Some((value, sigma)) = summary.ln_evidence.zip(summary.ln_evidence_error) {
        context.headline("ln_evidence", Headline { value, sigma, tolerance: CHANCE * 2f64.sqrt() });
    }
}

/// The mean of ln C_ℓ in TT and EE, over all modes and over those below ℓ = 100. Each item is ((ℓ, modes), spectra).
pub fn cmb_power<'a>(context: &Context, rings: impl Iterator<Item = ((f64, f64), &'a [f64; 3])> + Clone) {
    for (scales, last) in [("", f64::MAX), (".large_scales", 100.0)] {
        for (name, entry) in [("TT", 0), ("EE", 2)] {
            let kept = rings.clone().filter(|((ell, _), _)| *ell < last);
            let modes: f64 = kept.clone().map(|((_, modes), _)| modes).sum();
            let value = kept.map(|((_, modes), spectra)| modes * spectra[entry].ln()).sum::<f64>() / modes;
            context.headline(
                format!("{name}{scales}"),
                Headline { value, sigma: (2.0 / modes).sqrt(), tolerance: SPECTRA_TOLERANCE },
            );
        }
    }
}

/// The same for the full sky.
pub fn cmb_spectra(context: &Context, Spectra(spectra): &Spectra) {
    cmb_power(context, (FIRST_MULTIPOLE..).map(|ell| (ell as f64, (2 * ell + 1) as f64)).zip(spectra));
}
