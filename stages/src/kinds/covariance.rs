use anyhow::Result;
use lssflow_cosmology::covariance::GaussianCovariance;
use lssflow_cosmology::survey::Survey;
use lssflow_engine::{Artefact, Code, Context, Invalid, Need, Setup, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::artefacts::{Covariance, Nz, Spectra};
use crate::files::WriteExt;
use crate::{Analysis, cuts, headlines};

/// The Gaussian covariance of the spectra that `survey` keeps, fixed at the fiducial parameters.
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
        let survey = setup.sections.survey.clone();
        setup.outline.map_or(Ok(()), |layout| cuts::check(&survey, layout))?;
        Ok(View { survey })
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let (Spectra { layout, cls, .. }, Nz(bins)) = (context.input()?, context.input()?);
        let gaussian = GaussianCovariance::of_survey(&layout, cls.view(), &view.survey, &bins.shares)?;
        let mut signal = cls.flatten().to_vec();
        gaussian.whiten(&mut signal);
        context.headline(
            "signal_to_noise",
            headlines::relative(signal.iter().map(|x| x * x).sum::<f64>().sqrt(), 0.002),
        );
        context.headline(
            "data_points",
            headlines::relative(gaussian.kept().iter().filter(|&&kept| kept).count() as f64, 0.0),
        );
        context.export(|files| files.npy("errors.npy", &gaussian.errors()))?;
        context.output(&Covariance { layout, gaussian }).map(drop)
    }
}
