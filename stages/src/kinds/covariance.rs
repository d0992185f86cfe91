use std::sync::Arc;

use anyhow::{Result, anyhow};
use lssflow_cosmology::covariance::GaussianCovariance;
use lssflow_cosmology::measured::{Block, MeasuredCovariance};
use lssflow_cosmology::survey::Survey;
use lssflow_engine::{Artefact, Code, Context, Digest, Invalid, Need, Setup, Stage, digest_of};
use lssflow_inference::noise::Noise;
use ndarray::Array2;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::artefacts::{Covariance, Matrix, Nz, Spectra};
use crate::files::WriteExt;
use crate::sacc_file::SaccFile;
use crate::sections::{Outline, cuts};
use crate::{Analysis, headlines};

/// A covariance that takes more multiplications than this to factorise is checked only when the stage runs.
const QUICK_CHECK: usize = 1 << 33;

/// The covariance of the spectra that `survey` keeps: Gaussian, at the fiducial parameters, or from a file.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// A SACC file. The survey's area, densities and shape noise are then unused.
    #[serde(skip_serializing)]
    file: Option<String>,
}

#[derive(Serialize)]
pub struct View {
    survey: Survey,
    /// The digest of the numbers in `given`.
    file: Option<Digest>,
    #[serde(skip)]
    given: Option<Arc<Given>>,
}

struct Given {
    blocks: Vec<Block>,
    digest: Digest,
    /// The file's name and row, for each entry.
    places: Array2<String>,
}

impl Given {
    fn factorise(&self) -> Result<MeasuredCovariance, String> {
        MeasuredCovariance::new(self.places.dim(), self.blocks.clone()).map_err(|entry| {
            let place = &self.places[[entry / self.places.ncols(), entry % self.places.ncols()]];
            format!("{place} has no variance left, given the data before it: the covariance is not positive definite")
        })
    }

    fn read(name: &str, outline: &Outline, setup: &Setup<Analysis>) -> Result<Arc<Self>, Invalid> {
        let (file, kept) =
            (SaccFile::read(setup, "file", name)?, setup.sections.survey.kept(&outline.layout));
        setup.files.shared(&(file.digest, &outline.layout, &outline.tracers, kept.as_slice()), || {
            let entries = file.entries(outline, &kept)?;
            let data = entries
                .iter()
                .zip(&kept)
                .enumerate()
                .filter_map(|(index, (datum, &kept))| Some((index, datum.filter(|_| kept)?)));
            let blocks = file.covariance(data.collect())?;
            let numbers = |matrix: &Array2<f64>| {
                Digest::of(&matrix.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>())
            };
            let digest = digest_of(
                &blocks.iter().map(|(entries, matrix)| (entries, numbers(matrix))).collect::<Vec<_>>(),
            );
            let given = Self {
                blocks,
                digest,
                places: entries
                    .map(|datum| datum.map(|datum| format!("{name}: {datum}")).unwrap_or_default()),
            };
            if given.blocks.iter().map(|(entries, _)| entries.len().pow(3)).sum::<usize>() < QUICK_CHECK {
                given.factorise().map_err(|cause| Invalid::setting("file", cause))?;
            }
            Ok(given)
        })
    }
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
        // Without an outline the stage lacks a need, which is reported next.
        let Some(outline) = setup.outline else { return Ok(View { survey, file: None, given: None }) };
        cuts::check(&survey, &outline.layout)?;
        let Some(name) = &self.file else {
            if outline.layout.bands.is_some() {
                return Err(Invalid::setting(
                    "",
                    "spectra with `model.windows` need their covariance from a file",
                )
                .help("add `file:` with the SACC file"));
            }
            cuts::check_noise(&survey, &outline.layout)?;
            return Ok(View { survey, file: None, given: None });
        };
        let given = Given::read(name, outline, setup)?;
        Ok(View {
            survey: Survey { probes: survey.probes, cuts: survey.cuts, ..Survey::default() },
            file: Some(given.digest),
            given: Some(given),
        })
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let Spectra { layout, cls, .. } = context.input()?;
        let matrix = match &view.given {
            Some(given) => Matrix::Measured(given.factorise().map_err(|cause| anyhow!(cause))?),
            None => Matrix::Gaussian(GaussianCovariance::of_survey(
                &layout,
                cls.view(),
                &view.survey,
                &context.input::<Nz>()?.samples,
            )?),
        };
        let (covariance, mut signal) = (Covariance { layout, matrix }, cls.flatten().to_vec());
        covariance.matrix.whiten(&mut signal);
        context.headline(
            "signal_to_noise",
            headlines::relative(signal.iter().map(|x| x * x).sum::<f64>().sqrt(), 0.002),
        );
        context.headline(
            "data_points",
            headlines::relative(covariance.kept().iter().filter(|&&kept| kept).count() as f64, 0.0),
        );
        context.export(|files| files.npy("errors.npy", &covariance.errors()))?;
        context.output(&covariance).map(drop)
    }
}
