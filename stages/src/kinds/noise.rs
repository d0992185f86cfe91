use anyhow::{Context as _, Result};
use lssflow_cosmology::survey::Survey;
use lssflow_cosmology::wishart::Wishart;
use lssflow_engine::{Artefact, Code, Context, Invalid, Need, Setup, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Analysis;
use crate::artefacts::{ExactNoise, Nz, Simulations};
use crate::sections::cuts;

/// Draws exact (Wishart) noise for each simulation, at its own parameters. List it in the `needs` of
/// `pca` in place of the simulations. Without it, noise is Gaussian with the fiducial covariance.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Default: the pipeline's.
    seed: Option<u64>,
}

#[derive(Serialize)]
pub struct View {
    survey: Survey,
}

impl Stage for Settings {
    const KIND: &str = "noise";
    const CODE: Code = code!("noise"; lssflow_cosmology, lssflow_inference);
    const NEEDS: &[Need] = &[Need::of::<Simulations>(), Need::upstream::<Nz>()];
    const MAKES: &[&str] = &[Simulations::NAME, ExactNoise::NAME];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        self.seed.get_or_insert(setup.sections.seed);
        Ok(View { survey: cuts::survey_for_exact_noise(setup, "")? })
    }

    fn run(&self, View { survey }: &View, context: &Context) -> Result<()> {
        let Simulations(table) = context.input()?;
        let layout = table.index.layout.as_ref().context("the simulations are not spectra")?;
        let noise = ExactNoise(Wishart::new(layout, survey, &context.input::<Nz>()?.samples));
        let noisy = table.with_noise(context, &noise, (self.seed.unwrap_or_default(), "exact noise"))?;
        context.output(&noise)?;
        context.output(&Simulations(noisy)).map(drop)
    }
}
