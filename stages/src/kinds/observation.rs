use std::collections::BTreeMap;

use anyhow::Result;
use lssflow_engine::{Artefact, Code, Context, Invalid, Need, Setup, Stage};
use lssflow_numerics::random::Stream;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::artefacts::{Covariance, Nz, Observation, Spectra};
use crate::forward::Direct;
use crate::sections::{Theory, parse_parameter};
use crate::{Analysis, headlines};

/// A mock data vector: the fiducial spectra or those at another point, with or without noise.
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
}

impl Stage for Settings {
    const KIND: &str = "observation";
    const CODE: Code = code!("observation"; lssflow_cosmology);
    const NEEDS: &[Need] = &[Need::of::<Spectra>(), Need::of::<Covariance>(), Need::upstream::<Nz>()];
    const MAKES: &[&str] = &[Observation::NAME];
    type Sections = Analysis;
    /// The true point, unless it is the fiducial one.
    type View = Option<Theory>;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<Option<Theory>, Invalid> {
        if !self.noise && self.seed.is_some() {
            return Err(Invalid::setting("seed", "a noiseless observation has no use for a seed")
                .help("add `noise: true`"));
        }
        self.seed = self.noise.then(|| self.seed.unwrap_or(setup.sections.seed));
        let fiducial = setup.sections.fiducial()?;
        let mut truth = fiducial.clone();
        for (name, &value) in &self.at {
            let refuse = |message| Invalid::setting(&format!("at.{name}"), message);
            let slot = truth.parameters.0.get_mut(&parse_parameter(name, value, refuse)?);
            *slot.ok_or_else(|| refuse(format!("the model has no parameter `{name}`")))? = value;
        }
        truth
            .parameters
            .universe()
            .and_then(|universe| universe.check())
            .map_err(|error| Invalid::setting("at", error))?;
        Ok((truth.parameters != fiducial.parameters).then_some(truth))
    }

    fn reads(&self, truth: &Option<Theory>, artefact: &str) -> bool {
        match artefact {
            Covariance::NAME => self.noise,
            Nz::NAME => truth.is_some(),
            _ => truth.is_none(),
        }
    }

    fn run(&self, truth: &Option<Theory>, context: &Context) -> Result<()> {
        let mut spectra = match truth {
            Some(Theory { model, parameters }) => Direct::new(model, context)?.spectra(parameters)?,
            None => context.input()?,
        };
        if let Some(seed) = self.seed {
            let mut stream = Stream::new(seed, "observation noise", 0);
            let mut noise: Vec<f64> = spectra.cls.iter().map(|_| stream.normal()).collect();
            context.input::<Covariance>()?.gaussian.colour(&mut noise)?;
            spectra.cls.iter_mut().zip(noise).for_each(|(value, noise)| *value += noise);
        }
        headlines::amplitudes(&spectra.layout, spectra.cls.view(), false)
            .into_iter()
            .for_each(|(name, number)| context.headline(name, number));
        context.output(&Observation(spectra)).map(drop)
    }
}
