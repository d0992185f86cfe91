//! Checks a survey's cuts against the data vector, and finds the parameters that they make inert.

use std::collections::BTreeSet;

use lssflow_cosmology::covariance::{GaussianCovariance, MAX_DENSE_ENTRIES};
use lssflow_cosmology::layout::{DataLayout, Probe};
use lssflow_cosmology::parameters::Parameter;
use lssflow_cosmology::survey::{Pairs, Survey};
use lssflow_engine::Invalid;

pub fn check(survey: &Survey, layout: &DataLayout) -> Result<(), Invalid> {
    for probe in Probe::ALL {
        let (cut, place) = (survey.cuts.of(probe), format!("survey.cuts.{}", probe.name()));
        if let Some((low, high)) = cut.ell_min.zip(cut.ell_max).filter(|(low, high)| low > high) {
            return Err(Invalid::section(&place, format!("ell_min, {low}, is above ell_max, {high}")));
        }
        let Pairs::Listed(pairs) = &cut.pairs else { continue };
        let [rows, columns] = layout
            .spectra()
            .filter(|spectrum| spectrum.probe == probe)
            .last()
            .map_or([0; 2], |last| last.bins);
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

/// The redshift bins, counted from 1, that enter some spectrum that is used.
pub struct UsedBins {
    sources: BTreeSet<usize>,
    lenses: BTreeSet<usize>,
}

impl UsedBins {
    pub fn new(survey: &Survey, layout: &DataLayout) -> Self {
        let mut is_used = vec![false; layout.fields()];
        for (a, b) in survey.used(layout).map(|spectrum| layout.fields_of(spectrum)) {
            (is_used[a], is_used[b]) = (true, true);
        }
        let bins = |fields: &[bool]| (1..=fields.len()).filter(|bin| fields[bin - 1]).collect();
        Self { sources: bins(&is_used[..layout.source_bins]), lenses: bins(&is_used[layout.source_bins..]) }
    }

    pub fn depend_on(&self, parameter: Parameter) -> bool {
        match parameter {
            Parameter::AlignmentAmplitude | Parameter::AlignmentSlope => !self.sources.is_empty(),
            // b(z) runs from one bin's centre to the next.
            Parameter::Bias(bin) => self.lenses.range(bin - 1..=bin + 1).next().is_some(),
            _ => true,
        }
    }
}
