//! A trained network, its input and its calibration.

use anyhow::{Result, ensure};
use lssflow_engine::{Artefact, Reader, Writer};
use lssflow_inference::mnre::{Architecture, Epoch, Estimator};
use lssflow_inference::pca::Projection;
use lssflow_inference::simulator::Rows;
use lssflow_report::coverage::Calibration;
use ndarray::{Array2, ArrayView2, Axis};
use serde::{Deserialize, Serialize};

use crate::files::{ReadExt, WriteExt};
use crate::sections::gaussian::GaussianPriors;

/// From data to the network's input: principal components, then one residual for each Gaussian prior.
pub struct PrincipalAxes {
    pub projection: Projection,
    pub priors: GaussianPriors,
}

impl PrincipalAxes {
    /// One row of components, with the priors' residuals at zero, where they are observed.
    pub fn of_observation(&self, values: &[f64]) -> Result<Array2<f32>> {
        let entries = self.projection.mean.len();
        ensure!(
            values.len() == entries,
            "the observation has {} entries, but a simulation has {entries}",
            values.len()
        );
        let data = ndarray::aview1(values).mapv(|value| value as f32).insert_axis(Axis(0));
        Ok(self.beside(data.view(), Array2::zeros((1, self.priors.len()))))
    }

    /// `names` are those of the rows' quantities.
    pub fn of_simulations(&self, rows: &Rows, names: &[String]) -> Array2<f32> {
        self.beside(rows.data.view(), self.priors.residuals(names).at(rows.quantities.view()))
    }

    fn beside(&self, data: ArrayView2<f32>, residuals: Array2<f64>) -> Array2<f32> {
        ndarray::concatenate![
            Axis(1),
            self.projection.apply(data),
            residuals.mapv(|residual| residual as f32)
        ]
    }
}

impl Artefact for PrincipalAxes {
    const NAME: &str = "projection";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.json("gaussian_priors.json", &self.priors)?;
        files.npy("mean.npy", &self.projection.mean)?;
        files.npy("projection.npy", &self.projection.matrix)
    }

    fn read(files: &Reader) -> Result<Self> {
        let projection = Projection { mean: files.npy("mean.npy")?, matrix: files.npy("projection.npy")? };
        Ok(Self { projection, priors: files.json("gaussian_priors.json")? })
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

pub struct CoverageCurves(pub Calibration);

impl Artefact for CoverageCurves {
    const NAME: &str = "coverage curves";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.bytes("curves.json", &serde_json::to_vec(&self.0)?)
    }

    fn read(files: &Reader) -> Result<Self> {
        files.json("curves.json").map(Self)
    }
}
