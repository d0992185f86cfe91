//! The `observation` of the user's own simulator: one run of it, or data from a file.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use lssflow_cosmology::parameters::{Parameter, Point};
use lssflow_engine::{Context, Digest, Invalid, Setup, digest_of};
use lssflow_formats::grid::Grid;
use lssflow_numerics::random::Stream;
use serde::Serialize;

use crate::Analysis;
use crate::artefacts::Data;
use crate::own::{GivenCovariance, Own};

const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Serialize)]
pub struct View {
    truth: Point,
    /// `None` for measured data.
    simulator: Option<Arc<Own>>,
    /// That of the noise to add.
    covariance: Option<Arc<GivenCovariance>>,
    #[serde(skip)]
    measured: Vec<f64>,
}

/// The entries of `at`, each of which must name a parameter of `fiducial`.
pub fn parse_at(at: &BTreeMap<String, f64>, fiducial: &Point) -> Result<Point, Invalid> {
    let parse = |(name, &value): (&String, &f64)| match Parameter::named(name) {
        Ok(parameter) if fiducial.0.contains_key(&parameter) => Ok((parameter, value)),
        _ => Err(Invalid::setting(&format!("at.{name}"), format!("there is no parameter `{name}`"))
            .suggest(name, fiducial.0.keys().map(Parameter::to_string))),
    };
    at.iter().map(parse).collect::<Result<_, _>>().map(Point)
}

impl View {
    pub fn mock(own: &Arc<Own>, truth: Point, has_noise: bool) -> Result<Self, Invalid> {
        if own.stock().is_some() {
            return Err(Invalid::setting("", "a bank cannot make a mock observation").help("give `file`"));
        }
        let covariance = own.covariance.clone().filter(|_| has_noise);
        Ok(Self { truth, simulator: Some(own.clone()), covariance, measured: vec![] })
    }

    /// Also returns the digest of the file's numbers.
    pub fn read(truth: Point, name: &str, setup: &Setup<Analysis>) -> Result<(Self, Digest), Invalid> {
        let refuse = |cause: String| Invalid::setting("file", format!("{name}: {cause}"));
        let bytes = setup.files.read_bytes("file", name, MAX_FILE_BYTES)?;
        let grid = Grid::parse_vector_or_table(&bytes).map_err(|error| refuse(error.to_string()))?;
        let measured = grid.values.into_flat().to_vec();
        if measured.is_empty() {
            return Err(refuse("the file holds no numbers".into()));
        }
        let digest = digest_of(&measured);
        Ok((Self { truth, simulator: None, covariance: None, measured }, digest))
    }

    pub fn run(&self, seed: u64, context: &Context) -> Result<()> {
        let mut values = match &self.simulator {
            Some(own) => own.at(&self.truth, seed, context)?,
            None => self.measured.clone(),
        };
        if let Some(covariance) = &self.covariance {
            let mut stream = Stream::new(seed, "observation noise", 0);
            covariance.matrix(values.len())?.add_noise(&mut values, &mut stream)?;
        }
        let truth = self.truth.0.iter().map(|(parameter, &value)| (parameter.to_string(), value)).collect();
        context.output(&Data { values, truth }).map(drop)
    }
}
