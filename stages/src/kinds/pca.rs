use std::sync::Arc;

use anyhow::Result;
use lssflow_cosmology::parameters::Parameter;
use lssflow_engine::{Artefact, Code, Context, Invalid, Need, Setup, Stage, Stored};
use lssflow_inference::pca::{Cut, MAX_UNCOMPRESSED, Projection};
use lssflow_inference::simulator::Bank;
use ndarray::Array1;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::artefacts::table::Table;
use crate::artefacts::{Components, Covariance, PrincipalAxes, Simulations};
use crate::files::WriteExt;
use crate::own::GivenCovariance;
use crate::sections::Variation;
use crate::sections::gaussian::GaussianPriors;
use crate::{Analysis, headlines};

/// The axes come from the first simulations. They are noiseless and of low rank, so these suffice.
const FITTING_ROWS: usize = 1000;
/// With noise built in, that must be measured too.
const NOISY_FITTING_ROWS: usize = 10_000;
const MAX_FITTING_NUMBERS: usize = 125_000_000;

/// Whitens the simulations with the covariance, and projects them on their principal axes.
/// Where noise is built into them, it measures that, and keeps up to 128 entries whole.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Drops components whose rms over the prior is below this, in units of the noise.
    #[schemars(range(min = 0.001, max = 100))]
    min_signal: f64,
    /// Drops components below this share of the summed singular values. The paper has 0.001.
    #[schemars(range(min = 0, max = 1))]
    min_share: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { min_signal: 0.03, min_share: 0.0 }
    }
}

#[derive(Serialize)]
pub struct View {
    /// The simulations may vary these, but nothing is inferred of them.
    dropped: Vec<Parameter>,
    gaussian_priors: GaussianPriors,
    /// That of the user's own simulator.
    covariance: Option<Arc<GivenCovariance>>,
    #[serde(skip)]
    is_built_in: bool,
}

impl View {
    pub fn new(setup: &Setup<Analysis>) -> Result<Self, Invalid> {
        let (Variation { dropped, gaussian_priors, .. }, own) =
            (setup.sections.variation(setup.outline)?, &setup.sections.own);
        let covariance = own.as_ref().and_then(|own| own.covariance.clone());
        Ok(Self { dropped, gaussian_priors, covariance, is_built_in: own.is_none() })
    }

    pub fn project(&self, table: &Table, axes: &Stored<PrincipalAxes>, context: &Context) -> Result<Table> {
        table.project(context, axes, |name| !self.dropped.iter().any(|dropped| dropped.to_string() == *name))
    }
}

impl Settings {
    /// Also returns the rms of each component, kept or not.
    pub fn fit(&self, view: &View, table: &Table, context: &Context) -> Result<(PrincipalAxes, Array1<f64>)> {
        let (bank, cut) =
            (table.open(context.store), Cut { min_signal: self.min_signal, min_share: self.min_share });
        let entries = bank.read(0..1)?.data.ncols();
        let most = if table.index.is_noisy { NOISY_FITTING_ROWS } else { FITTING_ROWS };
        let sample = bank.read(0..table.index.count.min(most).min(MAX_FITTING_NUMBERS / entries))?;
        let (projection, signal) = match &view.covariance {
            _ if table.index.is_noisy => Projection::fit_noisy(sample.data, sample.quantities.view(), cut)?,
            Some(given) => Projection::fit(sample.data, given.matrix(entries)?, cut)?,
            None => Projection::fit(sample.data, &context.input::<Covariance>()?.matrix, cut)?,
        };
        Ok((PrincipalAxes { projection, priors: view.gaussian_priors.clone() }, signal))
    }
}

impl Stage for Settings {
    const KIND: &str = "pca";
    const CODE: Code = code!("pca"; lssflow_cosmology, lssflow_inference);
    const NEEDS: &[Need] = &[Need::of::<Simulations>(), Need::of::<Covariance>()];
    const MAKES: &[&str] = &[PrincipalAxes::NAME, Components::NAME];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        View::new(setup)
    }

    fn reads(&self, view: &View, artefact: &str) -> bool {
        view.is_built_in || artefact != Covariance::NAME
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let Simulations(table) = context.input()?;
        let (axes, signal) = self.fit(view, &table, context)?;
        for (component, &signal) in (1..=3).zip(&signal).filter(|(_, signal)| **signal > 1.0) {
            context.headline(format!("signal_{component}"), headlines::relative(signal, 0.03));
        }
        if let (kept, entries) = axes.projection.matrix.dim()
            && table.index.is_noisy
            && entries > MAX_UNCOMPRESSED
        {
            context.note(format!("kept the {kept} axes of {entries} along which the mean responds; what only the scatter tells is lost"));
        }
        context.export(|files| files.npy("signal.npy", &signal))?;
        context.output(&Components(view.project(&table, &context.output(&axes)?, context)?)).map(drop)
    }
}
