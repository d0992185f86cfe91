use anyhow::Result;
use lssflow_cosmology::covariance::{GaussianCovariance, Survey};
use lssflow_engine::{Artefact, Code, Context, Invalid, Need, Setup, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Analysis;
use crate::artefacts::{Covariance, Nz, Spectra};
use crate::files::WriteExt;

/// The Gaussian covariance of the spectra under `survey`, fixed at the fiducial parameters.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {}

#[derive(Serialize)]
pub struct View {
    survey: Survey,
}

impl Stage for Settings {
    const KIND: &str = "covariance";
    const CODE: Code = code!("covariance"; lssflow_cosmology);
    const NEEDS: &[Need] = &[Need::of::<Spectra>(), Need::upstream::<Nz>()];
    const MAKES: &[&str] = &[Covariance::NAME];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        Ok(View { survey: setup.sections.survey })
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let (Spectra { layout, cls, .. }, Nz(bins)) = (context.input()?, context.input()?);
        let gaussian = GaussianCovariance::of_survey(&layout, cls.view(), &view.survey, &bins.shares)?;
        context.export(|files| files.npy("errors.npy", &gaussian.errors()))?;
        context.output(&Covariance { layout, gaussian }).map(drop)
    }
}
