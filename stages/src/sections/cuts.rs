//! Checks a survey's noise and cuts against the data vector, and finds the parameters that they make inert.

use std::collections::BTreeSet;

use lssflow_cosmology::covariance::{GaussianCovariance, MAX_DENSE_ENTRIES};
use lssflow_cosmology::layout::{DataLayout, Probe};
use lssflow_cosmology::model::GalaxyBias;
use lssflow_cosmology::parameters::{Galaxies, Parameter};
use lssflow_cosmology::survey::{ByBin, Densities, Pairs, Survey};
use lssflow_engine::{Invalid, Setup};

use super::Analysis;

/// Refuses a list of the wrong length, and values out of range.
fn check_by_bin(place: &str, values: &ByBin, bins: usize, [low, high]: [f64; 2]) -> Result<(), Invalid> {
    let values = match values {
        ByBin::Each(values) if values.len() != bins => {
            return Err(Invalid::section(
                place,
                format!("expected one number, or one for each of {bins} bins, found {}", values.len()),
            ));
        }
        ByBin::Each(values) => &values[..],
        ByBin::One(value) => std::slice::from_ref(value),
    };
    match values.iter().find(|value| !(low..=high).contains(*value)) {
        Some(value) => Err(Invalid::section(place, format!("{value} is out of range"))
            .help(format!("it must be {low} to {high}"))),
        None => Ok(()),
    }
}

/// What Wishart noise depends on. It is drawn before any cut.
pub fn survey_for_exact_noise(setup: &Setup<Analysis>, setting: &str) -> Result<Survey, Invalid> {
    let Survey { f_sky, n_gal, sigma_e, .. } = setup.sections.survey.clone();
    let survey = Survey { f_sky, n_gal, sigma_e, ..Survey::default() };
    if setup.sections.own.is_some() || setup.sections.model.windows.is_some() {
        return Err(Invalid::setting(
            setting,
            "Wishart noise needs the built-in spectra, in the bins of `model.ell`",
        ));
    }
    setup.outline.map_or(Ok(()), |outline| check_noise(&survey, &outline.layout)).map(|()| survey)
}

/// For a covariance that is to be computed.
pub fn check_noise(survey: &Survey, layout: &DataLayout) -> Result<(), Invalid> {
    let samples =
        survey.n_gal.both().into_iter().zip([("sources", layout.source_bins), ("lenses", layout.lens_bins)]);
    for (densities, (sample, bins)) in samples.filter(|(_, (_, bins))| *bins > 0) {
        let place = if let Densities::Both(_) = survey.n_gal {
            "survey.n_gal".into()
        } else {
            format!("survey.n_gal.{sample}")
        };
        check_by_bin(&place, densities, bins, [1e-4, 1e4])?;
    }
    check_by_bin("survey.sigma_e", &survey.sigma_e, layout.source_bins, [0.001, 2.0])?;
    if layout.entries().pow(2) / layout.ell.len() > MAX_DENSE_ENTRIES {
        let entries = GaussianCovariance::dense_entries(layout, &survey.kept(layout));
        if entries > MAX_DENSE_ENTRIES {
            let message = format!(
                "the covariance of what is kept has {entries} entries, and the limit is {MAX_DENSE_ENTRIES}"
            );
            return Err(Invalid::section("survey.cuts", message).help("use fewer bins, or fewer pairs"));
        }
    }
    Ok(())
}

pub fn check(survey: &Survey, layout: &DataLayout) -> Result<(), Invalid> {
    let (sources, lenses) = (layout.source_bins, layout.lens_bins);
    for (probe, [rows, columns]) in Probe::ALL.into_iter().zip([[sources; 2], [lenses, sources], [lenses; 2]])
    {
        let (cut, place) = (survey.cuts.of(probe), format!("survey.cuts.{}", probe.name()));
        for (key, limit) in [("ell_min", &cut.ell_min), ("ell_max", &cut.ell_max)] {
            limit
                .as_ref()
                .map_or(Ok(()), |limit| check_by_bin(&format!("{place}.{key}"), limit, rows, [0.0, 1e9]))?;
        }
        if let (Some(ByBin::One(low)), Some(ByBin::One(high))) = (&cut.ell_min, &cut.ell_max)
            && low > high
        {
            return Err(Invalid::section(&place, format!("ell_min, {low}, is above ell_max, {high}")));
        }
        let Pairs::Listed(pairs) = &cut.pairs else { continue };
        if let Some([i, j]) =
            pairs.iter().find(|[i, j]| !(1..=rows).contains(i) || !(1..=columns).contains(j))
        {
            let message =
                format!("there is no pair [{i}, {j}]: the bins are 1 to {rows}, and 1 to {columns}");
            return Err(Invalid::section(&format!("{place}.pairs"), message));
        }
    }
    let labels = if survey.cuts.spectra.is_empty() { vec![] } else { layout.labels() };
    if let Some(label) = survey.cuts.spectra.keys().find(|label| !labels.contains(label)) {
        let (first, last) = (&labels[0], &labels[labels.len() - 1]);
        return Err(Invalid::section(
            &format!("survey.cuts.spectra.{label}"),
            format!("there is no spectrum `{label}`"),
        )
        .help(format!(
            "they run from {first} to {last}, with i ≤ j in LL_i_j and GG_i_j, and positions first in GL_i_j"
        )));
    }
    if survey.used(layout).next().is_none() {
        let (first, last) = (layout.ell[0], layout.ell[layout.ell.len() - 1]);
        return Err(Invalid::section(
            "survey.cuts",
            format!("no data are left: the multipole bins are centred from {first:.1} to {last:.1}"),
        ));
    }
    Ok(())
}

/// The redshift bins, counted from 1, that enter some spectrum that is used.
pub struct UsedBins {
    sources: BTreeSet<usize>,
    lenses: BTreeSet<usize>,
    bias_rule: GalaxyBias,
}

impl UsedBins {
    pub fn new(survey: &Survey, layout: &DataLayout, bias_rule: GalaxyBias) -> Self {
        let mut is_used = vec![false; layout.fields()];
        for (a, b) in survey.used(layout).map(|spectrum| layout.fields_of(spectrum)) {
            (is_used[a], is_used[b]) = (true, true);
        }
        let bins = |fields: &[bool]| (1..=fields.len()).filter(|bin| fields[bin - 1]).collect();
        Self {
            bias_rule,
            sources: bins(&is_used[..layout.source_bins]),
            lenses: bins(&is_used[layout.source_bins..]),
        }
    }

    pub fn depend_on(&self, parameter: Parameter) -> bool {
        use Parameter::*;
        match parameter {
            AlignmentAmplitude | AlignmentSlope | AlignmentLuminosity => !self.sources.is_empty(),
            // One b(z) serves all bins, and neighbours overlap.
            Bias(bin) if self.bias_rule != GalaxyBias::PerBin => {
                self.lenses.range(bin - 1..=bin + 1).next().is_some()
            }
            Bias(bin) | CountSlope(bin) | Shift(Galaxies::Lenses, bin) | Width(Galaxies::Lenses, bin) => {
                self.lenses.contains(&bin)
            }
            ShearBias(bin) | Shift(Galaxies::Sources, bin) | Width(Galaxies::Sources, bin) => {
                self.sources.contains(&bin)
            }
            Shift(Galaxies::Both, bin) | Width(Galaxies::Both, bin) => {
                self.sources.contains(&bin) || self.lenses.contains(&bin)
            }
            _ => true,
        }
    }
}
