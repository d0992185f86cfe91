//! What passes between stages, and the files that hold it.

use std::collections::BTreeMap;

use anyhow::Result;
use lssflow_cosmology::covariance::GaussianCovariance;
use lssflow_cosmology::emulator::{Domain, Emulator};
use lssflow_cosmology::layout::DataLayout;
use lssflow_cosmology::parameters::Parameter;
use lssflow_cosmology::redshifts::RedshiftBins;
use lssflow_engine::{Artefact, Reader, Writer};
use lssflow_inference::mnre::{Architecture, Epoch, Estimator};
use lssflow_inference::noise::Noise;
use lssflow_inference::pca::Projection;
use lssflow_inference::prior::PriorBox;
use lssflow_report::coverage::Curve;
use ndarray::{Array1, Array2};
use serde::{Deserialize, Serialize};

pub use crate::bank::{Components, Simulations};
use crate::files::{ReadExt, WriteExt};

pub struct Nz(pub RedshiftBins);

#[derive(Serialize, Deserialize)]
struct BinDetails {
    shares: Vec<f64>,
    centres: Vec<f64>,
}

impl Artefact for Nz {
    const NAME: &str = "redshift distribution";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.npy("z.npy", &self.0.z)?;
        files.npy("nz.npy", &self.0.density)?;
        files
            .json("bins.json", &BinDetails { shares: self.0.shares.clone(), centres: self.0.centres.clone() })
    }

    fn read(files: &Reader) -> Result<Self> {
        let BinDetails { shares, centres } = files.json("bins.json")?;
        Ok(Self(RedshiftBins { z: files.vector("z.npy")?, density: files.npy("nz.npy")?, shares, centres }))
    }
}

/// A data vector, and the point that it was computed at.
pub struct Spectra {
    pub layout: DataLayout,
    /// [ℓ, spectrum]
    pub cls: Array2<f64>,
    /// Every parameter and derived value, by name.
    pub truth: BTreeMap<String, f64>,
}

impl Artefact for Spectra {
    const NAME: &str = "fiducial spectra";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.npy("cls.npy", &self.cls)?;
        files.npy("ell.npy", &self.layout.ell)?;
        files.bytes("labels.txt", (self.layout.labels().join("\n") + "\n").as_bytes())?;
        files.json("layout.json", &self.layout)?;
        files.json("parameters.json", &self.truth)
    }

    fn read(files: &Reader) -> Result<Self> {
        Ok(Self {
            layout: files.json("layout.json")?,
            cls: files.npy("cls.npy")?,
            truth: files.json("parameters.json")?,
        })
    }
}

pub struct Observation(pub Spectra);

impl Artefact for Observation {
    const NAME: &str = "observation";

    fn write(&self, files: &mut Writer) -> Result<()> {
        self.0.write(files)
    }

    fn read(files: &Reader) -> Result<Self> {
        Spectra::read(files).map(Self)
    }
}

pub struct Covariance {
    pub layout: DataLayout,
    pub gaussian: GaussianCovariance,
}

impl Artefact for Covariance {
    const NAME: &str = "covariance";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.json("layout.json", &self.layout)?;
        files.npy("total.npy", self.gaussian.total())?;
        files.npy("kept.npy", self.gaussian.kept())?;
        files.npy("modes.npy", self.gaussian.modes())
    }

    fn read(files: &Reader) -> Result<Self> {
        let layout = files.json("layout.json")?;
        Ok(Self {
            gaussian: GaussianCovariance::new(
                &layout,
                files.npy("total.npy")?,
                files.vector("modes.npy")?,
                files.npy("kept.npy")?,
            )?,
            layout,
        })
    }
}

impl Noise for Covariance {
    fn whiten(&self, vector: &mut [f64]) {
        self.gaussian.whiten(vector);
    }

    fn whiten_transposed(&self, vector: &mut [f64]) {
        self.gaussian.whiten_transposed(vector);
    }
}

#[derive(Clone)]
pub struct ParameterCovariance {
    pub parameters: Vec<Parameter>,
    pub mean: Array1<f64>,
    pub covariance: Array2<f64>,
}

impl Artefact for ParameterCovariance {
    const NAME: &str = "parameter covariance";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.json("names.json", &self.parameters)?;
        files.npy("mean.npy", &self.mean)?;
        files.npy("covariance.npy", &self.covariance)
    }

    fn read(files: &Reader) -> Result<Self> {
        Ok(Self {
            parameters: files.json("names.json")?,
            mean: files.npy("mean.npy")?,
            covariance: files.npy("covariance.npy")?,
        })
    }
}

/// The bounds of each varied parameter's uniform prior. They meet for one that the cuts make inert.
#[derive(Clone, Serialize)]
pub struct Priors(pub BTreeMap<Parameter, [f64; 2]>);

impl Priors {
    /// Without the parameters that are not to be inferred.
    pub fn only(mut self, is_wanted: impl Fn(Parameter) -> bool) -> Self {
        self.0.retain(|&parameter, _| is_wanted(parameter));
        self
    }
    pub fn prior_box(&self) -> PriorBox {
        PriorBox(self.0.values().copied().collect())
    }
}

impl Artefact for Priors {
    const NAME: &str = "prior box";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.json("box.json", &self.0)
    }

    fn read(files: &Reader) -> Result<Self> {
        files.json("box.json").map(Self)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FitShape {
    pub domain: Domain,
    pub degree: usize,
}

pub struct TransferFit {
    pub shape: FitShape,
    pub emulator: Emulator,
}

impl Artefact for TransferFit {
    const NAME: &str = "emulator";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.json("fit.json", &self.shape)?;
        files.npy("coefficients.npy", self.emulator.coefficients())
    }

    fn read(files: &Reader) -> Result<Self> {
        let shape: FitShape = files.json("fit.json")?;
        Ok(Self {
            emulator: Emulator::new(shape.domain.clone(), shape.degree, files.npy("coefficients.npy")?),
            shape,
        })
    }
}

pub struct PrincipalAxes {
    pub projection: Projection,
}

impl Artefact for PrincipalAxes {
    const NAME: &str = "projection";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.npy("mean.npy", &self.projection.mean)?;
        files.npy("projection.npy", &self.projection.matrix)
    }

    fn read(files: &Reader) -> Result<Self> {
        let projection = Projection { mean: files.npy("mean.npy")?, matrix: files.npy("projection.npy")? };
        Ok(Self { projection })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Network {
    /// Of each of the architecture's quantities.
    pub names: Vec<String>,
    pub architecture: Architecture,
    /// How many it was trained on.
    pub simulations: usize,
    #[serde(skip)]
    pub history: Vec<Epoch>,
    #[serde(skip)]
    pub weights: Vec<f32>,
}

impl Network {
    pub fn estimator(&self) -> Result<Estimator> {
        Ok(Estimator::load(self.architecture.clone(), &self.weights)?)
    }

    /// The index and the quantities of each head with `N` of them.
    pub fn heads<const N: usize>(&self) -> Vec<(usize, [usize; N])> {
        let heads = self.architecture.heads.iter().enumerate();
        heads.filter_map(|(index, quantities)| Some((index, quantities[..].try_into().ok()?))).collect()
    }
}

impl Artefact for Network {
    const NAME: &str = "network";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.bytes("network.json", &serde_json::to_vec(self)?)?;
        files.json("loss.json", &self.history)?;
        files.npy("weights.npy", &self.weights)
    }

    fn read(files: &Reader) -> Result<Self> {
        Ok(Self {
            weights: files.vector("weights.npy")?,
            history: files.json("loss.json")?,
            ..files.json("network.json")?
        })
    }
}

pub struct CoverageCurves(pub Vec<Curve>);

impl Artefact for CoverageCurves {
    const NAME: &str = "coverage curves";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.json("curves.json", &self.0)
    }

    fn read(files: &Reader) -> Result<Self> {
        files.json("curves.json").map(Self)
    }
}
