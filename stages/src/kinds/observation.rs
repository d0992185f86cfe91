use std::collections::BTreeMap;

use anyhow::Result;
use lssflow_cosmology::model::{GalaxyBias, Nonlinear};
use lssflow_engine::{Artefact, Code, Context, Digest, Invalid, Need, Setup, Stage, digest_of};
use lssflow_numerics::random::Stream;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::artefacts::{Covariance, Nz, Observation, Spectra};
use crate::forward::Direct;
use crate::measured::DataFile;
use crate::sections::{Theory, objection, parse_parameter};
use crate::{Analysis, headlines};

/// The data vector: measured, or a mock at the fiducial point or another, with or without noise.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Whether to add a draw from the covariance, which must then be among the needs.
    noise: bool,
    /// The seed of the noise. Default: the pipeline's.
    seed: Option<u64>,
    /// True values that differ from the fiducial ones, as in `{H0: 68}`.
    #[serde(skip_serializing)]
    at: BTreeMap<String, f64>,
    #[serde(skip_serializing)]
    model: TrueModel,
    /// In place of all the above: a harmonic-space SACC file, with the noise power subtracted.
    #[serde(skip_serializing)]
    file: Option<String>,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct TrueModel {
    /// The mock's non-linear power, if it is not the model's.
    nonlinear: Option<Nonlinear>,
    /// Its rule for galaxy bias, likewise.
    galaxy_bias: Option<GalaxyBias>,
}

#[derive(Default, Serialize)]
pub struct View {
    /// The true point and model, unless they are the fiducial ones.
    #[serde(flatten)]
    truth: Option<Theory>,
    /// The digest of `measured`.
    file: Option<Digest>,
    #[serde(skip)]
    measured: Option<(Spectra, Vec<String>)>,
}

impl Settings {
    fn read(&self, name: &str, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        if self.noise || !self.at.is_empty() || self.model != TrueModel::default() {
            return Err(Invalid::setting("file", "measured data leave no use for `noise`, `at` or `model`"));
        }
        let outline = setup.outline.ok_or_else(|| {
            Invalid::setting("needs", "the file's rows must be matched to the bins")
                .help("add the `nz` stage to `needs`")
        })?;
        let file = DataFile::read(setup, "file", name)?;
        let cls = file
            .entries(outline, &setup.sections.survey.kept(&outline.layout))?
            .map(|datum| datum.map_or(0.0, |datum| datum.value));
        let spectra = Spectra { layout: outline.layout.clone(), cls, truth: BTreeMap::new() };
        let digest = digest_of(&(spectra.digest(), &spectra.layout, &file.sacc.ignored));
        Ok(View { truth: None, file: Some(digest), measured: Some((spectra, file.sacc.ignored.clone())) })
    }

    fn truth(&self, setup: &Setup<Analysis>) -> Result<Option<Theory>, Invalid> {
        let fiducial = setup.sections.fiducial()?;
        let mut truth = fiducial.clone();
        truth.model.nonlinear = self.model.nonlinear.unwrap_or(truth.model.nonlinear);
        truth.model.galaxy_bias = self.model.galaxy_bias.unwrap_or(truth.model.galaxy_bias);
        for (name, &value) in &self.at {
            let refuse = |message| Invalid::setting(&format!("at.{name}"), message);
            let parameter = parse_parameter(name, value, refuse)?;
            if let Some(objection) = objection(parameter, &truth.model, &truth.parameters)
                .or_else(|| setup.outline?.objection(parameter))
            {
                return Err(refuse(objection));
            }
            truth.parameters.0.insert(parameter, value);
        }
        truth
            .parameters
            .universe()
            .and_then(|universe| universe.check())
            .map_err(|error| Invalid::setting("at", error))?;
        Ok((truth.parameters != fiducial.parameters || truth.model != fiducial.model).then_some(truth))
    }
}

impl Stage for Settings {
    const KIND: &str = "observation";
    const CODE: Code = code!("observation"; lssflow_cosmology);
    const NEEDS: &[Need] = &[Need::of::<Spectra>(), Need::of::<Covariance>(), Need::upstream::<Nz>()];
    const MAKES: &[&str] = &[Observation::NAME];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        if !self.noise && self.seed.is_some() {
            return Err(Invalid::setting("seed", "a noiseless observation has no use for a seed")
                .help("add `noise: true`"));
        }
        self.seed = self.noise.then(|| self.seed.unwrap_or(setup.sections.seed));
        match &self.file {
            Some(name) => self.read(name, setup),
            None => Ok(View { truth: self.truth(setup)?, ..View::default() }),
        }
    }

    fn reads(&self, view: &View, artefact: &str) -> bool {
        match artefact {
            Covariance::NAME => self.noise,
            Nz::NAME => view.truth.is_some(),
            _ => view.truth.is_none() && view.file.is_none(),
        }
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let mut spectra = match (&view.measured, &view.truth) {
            (Some((spectra, ignored)), _) => {
                if !ignored.is_empty() {
                    context.note(format!("the file's {} are left out", ignored.join(", ")));
                }
                spectra.clone()
            }
            (_, Some(Theory { model, parameters })) => Direct::new(model, context)?.spectra(parameters)?,
            _ => context.input()?,
        };
        if let Some(seed) = self.seed {
            let mut stream = Stream::new(seed, "observation noise", 0);
            let mut noise: Vec<f64> = spectra.cls.iter().map(|_| stream.normal()).collect();
            context.input::<Covariance>()?.colour(&mut noise)?;
            spectra.cls.iter_mut().zip(noise).for_each(|(value, noise)| *value += noise);
        }
        headlines::amplitudes(&spectra.layout, spectra.cls.view(), false)
            .into_iter()
            .for_each(|(name, number)| context.headline(name, number));
        context.output(&Observation(spectra)).map(drop)
    }
}
