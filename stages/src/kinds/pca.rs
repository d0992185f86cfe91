use anyhow::Result;
use lssflow_cosmology::parameters::Parameter;
use lssflow_engine::{Artefact, Code, Context, Invalid, Need, Setup, Stage};
use lssflow_inference::pca::{Cut, Projection};
use lssflow_inference::simulator::Bank;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::artefacts::{Components, Covariance, PrincipalAxes, Simulations};
use crate::files::WriteExt;
use crate::gaussian::GaussianPriors;
use crate::sections::Variation;
use crate::{Analysis, headlines};

/// The axes come from the first simulations. They are noiseless and of low rank, so these suffice.
const FITTING_ROWS: usize = 1000;

/// Whitens the simulations with the covariance, and projects them on their principal axes.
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
}

impl Stage for Settings {
    const KIND: &str = "pca";
    const CODE: Code = code!("pca"; lssflow_cosmology, lssflow_inference);
    const NEEDS: &[Need] = &[Need::of::<Simulations>(), Need::of::<Covariance>()];
    const MAKES: &[&str] = &[PrincipalAxes::NAME, Components::NAME];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        let Variation { dropped, gaussian_priors, .. } = setup.sections.variation(setup.outline)?;
        Ok(View { dropped, gaussian_priors })
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let (Simulations(table), covariance) = (context.input()?, context.input::<Covariance>()?);
        let sample = table.open(context.store).read(0..table.index.count.min(FITTING_ROWS))?;
        let (projection, signal) = Projection::fit(
            sample.data,
            &covariance,
            Cut { min_signal: self.min_signal, min_share: self.min_share },
        )?;
        for (component, &signal) in (1..=3).zip(&signal).filter(|(_, signal)| **signal > 1.0) {
            context.headline(format!("signal_{component}"), headlines::relative(signal, 0.03));
        }
        context.export(|files| files.npy("signal.npy", &signal))?;
        let axes = context.output(&PrincipalAxes { projection, priors: view.gaussian_priors.clone() })?;
        let is_inferred = |name: &String| !view.dropped.iter().any(|dropped| dropped.to_string() == *name);
        context.output(&Components(table.project(context, &axes, is_inferred)?)).map(drop)
    }
}
