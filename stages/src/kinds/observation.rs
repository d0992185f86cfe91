use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use lssflow_cosmology::cmb::parameters::Shape;
use lssflow_cosmology::cmb::telescope::Telescope;
use lssflow_cosmology::model::{GalaxyBias, Nonlinear, SolverName};
use lssflow_cosmology::parameters::Point;
use lssflow_cosmology::survey::Survey;
use lssflow_cosmology::wishart::Wishart;
use lssflow_engine::{Artefact, Code, Context, Digest, Invalid, Need, Setup, Stage, digest_of};
use lssflow_numerics::random::Stream;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{observation_own, observation_sky};
use crate::artefacts::{Covariance, Data, Nz, Observation, Spectra};
use crate::cmb::{FiducialSpectra, Field, Sky};
use crate::forward::Solvable;
use crate::own::Own;
use crate::sacc_file::SaccFile;
use crate::sections::entries::{objection, parse_parameter};
use crate::sections::{cmb, cuts};
use crate::solvers::SolverSettings;
use crate::{Analysis, headlines};

/// The data vector: measured, or a mock at the fiducial point or another, with or without noise.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// `true` adds a draw from the covariance, which must then be among the needs. `wishart` adds exact noise.
    noise: Noise,
    /// The seed of the noise. Default: the pipeline's.
    seed: Option<u64>,
    /// True values that differ from the fiducial ones, as in `{H0: 68}`.
    #[serde(skip_serializing)]
    at: BTreeMap<String, f64>,
    #[serde(skip_serializing)]
    model: TrueModel,
    /// In place of all the above: a harmonic-space SACC file, with the noise power subtracted.
    /// For your own simulator, a `.npy` or text file, with any known truth in `at`.
    /// For the CMB likewise: the maps as `.npy`, or the full sky's spectra as a table.
    #[serde(skip_serializing)]
    file: Option<String>,
    /// For the CMB: `false` keeps T alone. Default true.
    #[serde(skip_serializing)]
    polarisation: Option<bool>,
    /// For the CMB: the spectra of the full sky, in place of a patch.
    #[serde(skip_serializing)]
    full_sky: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Noise {
    Gaussian(bool),
    Exact(Exact),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Exact {
    Wishart,
}

impl Default for Noise {
    fn default() -> Self {
        Self::Gaussian(false)
    }
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct TrueModel {
    /// The mock's non-linear power, if it is not the model's.
    nonlinear: Option<Nonlinear>,
    /// Its rule for galaxy bias, likewise.
    galaxy_bias: Option<GalaxyBias>,
    /// Its Boltzmann solver, likewise.
    solver: Option<SolverName>,
}

#[derive(Default, Serialize)]
pub struct View {
    /// The true point and model, unless they are the fiducial ones.
    #[serde(flatten)]
    truth: Option<Solvable>,
    /// For exact noise.
    survey: Option<Survey>,
    own: Option<observation_own::View>,
    #[serde(flatten)]
    sky: Option<observation_sky::View>,
    /// The digest of `measured`, or of the data that `own` holds.
    file: Option<Digest>,
    /// With the kinds of data that the SACC file has besides.
    #[serde(skip)]
    measured: Option<(Spectra, Vec<String>)>,
}

impl Settings {
    fn has_noise(&self) -> bool {
        self.noise != Noise::default()
    }

    fn own_view(&self, own: &Arc<Own>, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        let (has_noise, fiducial) = (self.has_noise(), setup.sections.fiducial()?.parameters);
        if self.model != TrueModel::default() {
            return Err(Invalid::setting("model", "your own simulator takes the place of the model"));
        } else if has_noise && (own.is_noisy || self.file.is_some()) {
            return Err(Invalid::setting("noise", "these data have their noise in them already"));
        }
        let given = observation_own::parse_at(&self.at, &fiducial)?;
        let (view, file) = match &self.file {
            Some(name) => {
                observation_own::View::read(given, name, setup).map(|(view, file)| (view, Some(file)))?
            }
            None => (observation_own::View::mock(own, fiducial.with(given.0), has_noise)?, None),
        };
        Ok(View { own: Some(view), file, ..View::default() })
    }

    fn sky_view(
        &mut self,
        telescope: Telescope,
        setup: &Setup<Analysis>,
    ) -> Result<observation_sky::View, Invalid> {
        let field =
            Field { telescope, polarisation: self.polarisation.unwrap_or(true), full_sky: self.full_sky };
        field.check()?;
        if self.has_noise() {
            return Err(Invalid::setting("noise", "a sky is always a random draw")
                .help("`cmb.noise` sets the instrument's"));
        } else if self.model
            != (TrueModel {
                solver: self.model.solver.filter(|_| self.file.is_none()),
                ..TrueModel::default()
            })
        {
            return Err(Invalid::setting("model", "only a mock's `solver` can differ from the model's"));
        }
        let (mut truth, mut known) = (setup.sections.fiducial()?, Point::default());
        for (name, &value) in &self.at {
            let refuse = |message| Invalid::setting(&format!("at.{name}"), message);
            let parameter = cmb::parse_parameter(name, value, &truth.model, refuse)?;
            objection(parameter, &truth.model, &truth.parameters)
                .map_or(Ok(()), |objection| Err(refuse(objection)))?;
            known.0.insert(parameter, value);
        }
        truth.parameters = truth.parameters.with(known.0.clone());
        cmb::check_point(&truth.parameters).map_err(|message| Invalid::setting("at", message))?;
        Shape::at(&truth.parameters).map_err(|error| Invalid::setting("at", error))?;
        match (&self.file, self.seed) {
            (Some(_), Some(_)) => Err(Invalid::setting("seed", "a sky from a file has no use for a seed")),
            (Some(name), _) => observation_sky::View::read(field, known, name, setup),
            _ => {
                self.seed.get_or_insert(setup.sections.seed);
                let solver = SolverSettings::new(&truth, self.model.solver, setup)?;
                Ok(observation_sky::View::mock(field, truth.parameters, solver))
            }
        }
    }

    fn sacc_view(&self, name: &str, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        if self.has_noise() || !self.at.is_empty() || self.model != TrueModel::default() {
            return Err(Invalid::setting("file", "measured data leave no use for `noise`, `at` or `model`"));
        }
        let outline = setup.outline.ok_or_else(|| {
            Invalid::setting("needs", "the file's rows must be matched to the bins")
                .help("add the `nz` stage to `needs`")
        })?;
        let file = SaccFile::read(setup, "file", name)?;
        let cls = file
            .entries(outline, &setup.sections.survey.kept(&outline.layout))?
            .map(|datum| datum.map_or(0.0, |datum| datum.value));
        let spectra = Spectra { layout: outline.layout.clone(), cls, truth: BTreeMap::new() };
        let digest = digest_of(&(spectra.digest(), &spectra.layout, &file.sacc.ignored));
        Ok(View {
            file: Some(digest),
            measured: Some((spectra, file.sacc.ignored.clone())),
            ..View::default()
        })
    }

    /// The mock's point and model, unless they are the fiducial ones.
    fn truth(&self, setup: &Setup<Analysis>) -> Result<Option<Solvable>, Invalid> {
        let fiducial = setup.sections.fiducial()?;
        let (mut truth, solver) = (fiducial.clone(), self.model.solver.unwrap_or(fiducial.model.solver));
        truth.model.nonlinear = self.model.nonlinear.unwrap_or(truth.model.nonlinear);
        truth.model.galaxy_bias = self.model.galaxy_bias.unwrap_or(truth.model.galaxy_bias);
        for (name, &value) in &self.at {
            let refuse = |message| Invalid::setting(&format!("at.{name}"), message);
            let parameter = parse_parameter(name, value, (&truth.model, solver), refuse)?;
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
        let differs = truth.parameters != fiducial.parameters
            || truth.model != fiducial.model
            || solver != fiducial.model.solver;
        differs.then(|| Solvable::new(truth, Some(solver), setup)).transpose()
    }
}

impl Stage for Settings {
    const KIND: &str = "observation";
    const CODE: Code = code!("observation", "observation_own", "observation_sky"; lssflow_cosmology);
    const NEEDS: &[Need] = &[
        Need::of::<Spectra>(),
        Need::of::<Covariance>(),
        Need::upstream::<Nz>(),
        Need::of::<FiducialSpectra>().optional(),
    ];
    const MAKES: &[&str] = &[Observation::NAME, Data::NAME, Sky::NAME];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        if let Some(telescope) = setup.sections.cmb {
            return Ok(View { sky: Some(self.sky_view(telescope, setup)?), ..View::default() });
        } else if self.polarisation.is_some() || self.full_sky {
            return Err(Invalid::setting("", "`polarisation` and `full_sky` need a `cmb` section"));
        }
        let own = setup.sections.own.as_ref();
        let is_random = self.has_noise() || own.is_some_and(|own| own.is_noisy && self.file.is_none());
        let survey = matches!(self.noise, Noise::Exact(_))
            .then(|| cuts::survey_for_exact_noise(setup, "noise"))
            .transpose()?;
        if !is_random && self.seed.is_some() {
            return Err(Invalid::setting("seed", "a noiseless observation has no use for a seed")
                .help("add `noise: true`"));
        }
        self.seed = is_random.then(|| self.seed.unwrap_or(setup.sections.seed));
        match (own, &self.file) {
            (Some(own), _) => self.own_view(own, setup),
            (_, Some(name)) => self.sacc_view(name, setup),
            _ => Ok(View { truth: self.truth(setup)?, survey, ..View::default() }),
        }
    }

    fn makes(&self, view: &View) -> &'static [&'static str] {
        match (&view.own, &view.sky) {
            (Some(_), _) => &[Data::NAME],
            (_, Some(_)) => &[Sky::NAME],
            _ => &[Observation::NAME],
        }
    }

    fn reads(&self, view: &View, artefact: &str) -> bool {
        match artefact {
            _ if view.own.is_some() || view.sky.is_some() => false,
            FiducialSpectra::NAME => false,
            Covariance::NAME => self.noise == Noise::Gaussian(true),
            Nz::NAME => view.truth.is_some() || view.survey.is_some(),
            _ => view.truth.is_none() && view.file.is_none(),
        }
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        if let Some(own) = &view.own {
            return own.run(self.seed.unwrap_or_default(), context);
        } else if let Some(sky) = &view.sky {
            return sky.run(self.seed.unwrap_or_default(), context);
        }
        let mut spectra = match (&view.measured, &view.truth) {
            (Some((spectra, ignored)), _) => {
                if !ignored.is_empty() {
                    context.note(format!("the file's {} are left out", ignored.join(", ")));
                }
                spectra.clone()
            }
            (_, Some(truth)) => truth.direct(context)?.spectra(&truth.theory.parameters)?,
            _ => context.input()?,
        };
        if let Some(seed) = self.seed {
            let mut stream = Stream::new(seed, "observation noise", 0);
            let mut values = spectra.cls.flatten().to_vec();
            match &view.survey {
                Some(survey) => {
                    let noise = Wishart::new(&spectra.layout, survey, &context.input::<Nz>()?.samples)
                        .draw(&values, &mut stream)?;
                    values.iter_mut().zip(noise).for_each(|(value, noise)| *value += noise);
                }
                None => context.input::<Covariance>()?.matrix.add_noise(&mut values, &mut stream)?,
            }
            spectra.cls.iter_mut().zip(values).for_each(|(value, noisy)| *value = noisy);
        }
        headlines::spectra(context, &spectra, false);
        context.output(&Observation(spectra)).map(drop)
    }
}
