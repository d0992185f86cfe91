//! The noise on a data vector: a covariance, computed or given, or the exact distribution.

use anyhow::Result;
use lssflow_cosmology::covariance::GaussianCovariance;
use lssflow_cosmology::layout::DataLayout;
use lssflow_cosmology::measured::{Block, MeasuredCovariance};
use lssflow_cosmology::wishart::Wishart;
use lssflow_engine::{Artefact, Reader, Writer};
use lssflow_inference::noise::Noise;
use lssflow_numerics::linalg::Triangular;
use lssflow_numerics::random::Stream;
use ndarray::Array2;

use crate::files::{ReadExt, WriteExt};

pub struct Covariance {
    pub layout: DataLayout,
    pub matrix: Matrix,
}

pub enum Matrix {
    Gaussian(GaussianCovariance),
    Measured(MeasuredCovariance),
}

impl Covariance {
    /// [ℓ, spectrum]
    pub fn errors(&self) -> Array2<f64> {
        match &self.matrix {
            Matrix::Gaussian(gaussian) => gaussian.errors(),
            Matrix::Measured(measured) => measured.errors(),
        }
    }

    pub fn kept(&self) -> Array2<bool> {
        match &self.matrix {
            Matrix::Gaussian(gaussian) => gaussian.kept().clone(),
            Matrix::Measured(measured) => measured.errors().mapv(|error| error > 0.0),
        }
    }

    /// The covariance of what is kept, in independent blocks.
    pub fn blocks(self) -> Vec<Block> {
        let gaussian = match self.matrix {
            Matrix::Gaussian(gaussian) => gaussian,
            Matrix::Measured(measured) => return measured.blocks,
        };
        let block = |(band, kept): (usize, ndarray::ArrayView1<bool>)| {
            let spectra: Vec<usize> = (0..kept.len()).filter(|&spectrum| kept[spectrum]).collect();
            let matrix = Array2::from_shape_fn((spectra.len(), spectra.len()), |(i, j)| {
                gaussian.entry(band, spectra[i], spectra[j])
            });
            (!spectra.is_empty())
                .then(|| (spectra.iter().map(|spectrum| band * kept.len() + spectrum).collect(), matrix))
        };
        gaussian.kept().rows().into_iter().enumerate().filter_map(block).collect()
    }
}

impl Matrix {
    pub fn add_noise(&self, data: &mut [f64], stream: &mut Stream) -> Result<()> {
        let mut noise: Vec<f64> = data.iter().map(|_| stream.normal()).collect();
        match self {
            Self::Gaussian(gaussian) => gaussian.colour(&mut noise)?,
            Self::Measured(measured) => measured.transform(&mut noise, Triangular::multiply),
        }
        data.iter_mut().zip(noise).for_each(|(value, noise)| *value += noise);
        Ok(())
    }
}

pub struct ExactNoise(pub Wishart);

impl Artefact for ExactNoise {
    const NAME: &str = "exact noise model";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.bytes("wishart.json", &serde_json::to_vec(&self.0)?)
    }

    fn read(files: &Reader) -> Result<Self> {
        files.json("wishart.json").map(Self)
    }
}

impl Artefact for Covariance {
    const NAME: &str = "covariance";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.json("layout.json", &self.layout)?;
        files.npy("kept.npy", &self.kept())?;
        let entries = match &self.matrix {
            Matrix::Gaussian(gaussian) => {
                files.npy("total.npy", gaussian.total())?;
                files.npy("modes.npy", gaussian.modes())?;
                None
            }
            Matrix::Measured(MeasuredCovariance { blocks, .. }) => {
                files.npy(
                    "blocks.npy",
                    &blocks.iter().flat_map(|(_, matrix)| matrix).copied().collect::<Vec<_>>(),
                )?;
                Some(blocks.iter().map(|(entries, _)| entries).collect::<Vec<_>>())
            }
        };
        files.bytes("blocks.json", &serde_json::to_vec(&entries)?)
    }

    fn read(files: &Reader) -> Result<Self> {
        let (layout, kept): (_, Array2<bool>) = (files.json("layout.json")?, files.npy("kept.npy")?);
        let Some(entries) = files.json::<Option<Vec<Vec<usize>>>>("blocks.json")? else {
            let gaussian =
                GaussianCovariance::new(&layout, files.npy("total.npy")?, files.vector("modes.npy")?, kept)?;
            return Ok(Self { layout, matrix: Matrix::Gaussian(gaussian) });
        };
        let mut values = files.vector::<f64>("blocks.npy")?.into_iter();
        let block = |entries: Vec<usize>| {
            let matrix = Array2::from_shape_vec(
                (entries.len(), entries.len()),
                values.by_ref().take(entries.len().pow(2)).collect(),
            )?;
            Ok((entries, matrix))
        };
        let measured =
            MeasuredCovariance::new(kept.dim(), entries.into_iter().map(block).collect::<Result<_>>()?);
        Ok(Self {
            layout,
            matrix: Matrix::Measured(
                measured.map_err(|_| anyhow::anyhow!("the covariance is not positive definite"))?,
            ),
        })
    }
}

impl Noise for Matrix {
    fn whiten(&self, vector: &mut [f64]) {
        match self {
            Matrix::Gaussian(gaussian) => gaussian.whiten(vector),
            Matrix::Measured(measured) => measured.transform(vector, Triangular::solve),
        }
    }

    fn whiten_transposed(&self, vector: &mut [f64]) {
        match self {
            Matrix::Gaussian(gaussian) => gaussian.whiten_transposed(vector),
            Matrix::Measured(measured) => measured.transform(vector, Triangular::solve_transposed),
        }
    }
}
