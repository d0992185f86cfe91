//! Where the parameters lie, and the emulator that holds there.

use std::collections::BTreeMap;

use anyhow::Result;
use lssflow_cosmology::emulator::{Domain, Emulator};
use lssflow_cosmology::model::SolverName;
use lssflow_cosmology::parameters::Parameter;
use lssflow_cosmology::universe::MAX_EARLY_W;
use lssflow_engine::{Artefact, Reader, Writer};
use lssflow_inference::prior::{PriorBox, SumLimit};
use lssflow_numerics::polynomial::Powers;
use ndarray::{Array1, Array2};
use serde::{Deserialize, Serialize};

use crate::files::{ReadExt, WriteExt};

#[derive(Clone)]
pub struct ParameterCovariance {
    pub parameters: Vec<Parameter>,
    pub mean: Array1<f64>,
    pub covariance: Array2<f64>,
    /// The offset from the fiducial value and the error that a prior box goes by, if not 0 and those above.
    pub for_box: Option<BTreeMap<Parameter, [f64; 2]>>,
}

impl Artefact for ParameterCovariance {
    const NAME: &str = "parameter covariance";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.json("names.json", &self.parameters)?;
        files.json("for_box.json", &self.for_box)?;
        files.npy("mean.npy", &self.mean)?;
        files.npy("covariance.npy", &self.covariance)
    }

    fn read(files: &Reader) -> Result<Self> {
        Ok(Self {
            parameters: files.json("names.json")?,
            for_box: files.json("for_box.json")?,
            mean: files.npy("mean.npy")?,
            covariance: files.npy("covariance.npy")?,
        })
    }
}

/// The bounds of each varied parameter's uniform prior. They meet for one that the cuts make inert.
#[derive(Clone, Serialize)]
pub struct Priors(pub BTreeMap<Parameter, [f64; 2]>, pub Corners);

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Corners {
    /// Less the one that the built-in model cannot take.
    #[default]
    Physical,
    All,
}

impl Priors {
    /// Without the parameters that are not to be inferred.
    pub fn only(mut self, is_wanted: impl Fn(Parameter) -> bool) -> Self {
        self.0.retain(|&parameter, _| is_wanted(parameter));
        self
    }

    /// Without the corner in which w0 + wa is too large.
    pub fn prior_box(&self) -> PriorBox {
        let bounds: Vec<[f64; 2]> = self.0.values().copied().collect();
        let position = |wanted| self.0.keys().position(|&parameter| parameter == wanted);
        let pair = position(Parameter::W0)
            .zip(position(Parameter::Wa))
            .filter(|&(a, b)| self.1 == Corners::Physical && bounds[a][1] + bounds[b][1] > MAX_EARLY_W);
        PriorBox {
            sum_limit: pair.map(|pair| SumLimit { parameters: pair.into(), most: MAX_EARLY_W }),
            bounds,
        }
    }
}

impl Artefact for Priors {
    const NAME: &str = "prior box";

    fn write(&self, files: &mut Writer) -> Result<()> {
        (self.1 != Corners::default()).then(|| files.json("corners.json", &self.1)).transpose()?;
        files.json("box.json", &self.0)
    }

    fn read(files: &Reader) -> Result<Self> {
        let corners = files.has("corners.json").then(|| files.json("corners.json")).transpose()?;
        Ok(Self(files.json("box.json")?, corners.unwrap_or_default()))
    }
}

#[derive(Serialize, Deserialize)]
pub struct FitShape {
    pub domain: Domain,
    pub terms: Vec<Powers>,
    #[serde(default)]
    pub solver: SolverName,
}

pub struct TransferFit {
    pub emulator: Emulator,
    pub solver: SolverName,
}

impl Artefact for TransferFit {
    const NAME: &str = "emulator";

    fn write(&self, files: &mut Writer) -> Result<()> {
        let shape = FitShape {
            domain: self.emulator.domain.clone(),
            terms: self.emulator.terms().to_vec(),
            solver: self.solver,
        };
        files.bytes("fit.json", &serde_json::to_vec(&shape)?)?;
        files.npy("coefficients.npy", &self.emulator.coefficients)?;
        files.npy("shapes.npy", &self.emulator.shapes)
    }

    fn read(files: &Reader) -> Result<Self> {
        let FitShape { domain, terms, solver } = files.json("fit.json")?;
        Ok(Self {
            emulator: Emulator::new(domain, &terms, files.npy("coefficients.npy")?, files.npy("shapes.npy")?),
            solver,
        })
    }
}
