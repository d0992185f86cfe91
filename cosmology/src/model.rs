//! The forward model: parameters in, noiseless spectra out.

use ndarray::Array2;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::background::Background;
use crate::halofit::Halofit;
use crate::layout::DataLayout;
use crate::limber::LineOfSight;
use crate::parameters::{Parameter, Point};
use crate::power::{LinearPower, PowerGrid, Primordial, Transfer};
use crate::precision::Precision;
use crate::redshifts::RedshiftBins;
use crate::{Error, Result, tracers};

/// The growth factor is read at this wavenumber, where neutrinos cluster like matter.
const GROWTH_WAVENUMBER: f64 = 1e-3;

/// What decides the noiseless spectra, beside the parameters and n(z).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Model {
    /// The Boltzmann solver.
    pub solver: SolverName,
    /// The non-linear matter power.
    pub nonlinear: Nonlinear,
    /// How b_1, b_2, … become b(z).
    pub galaxy_bias: GalaxyBias,
    /// Logarithmic multipole bins.
    pub ell: Multipoles,
    /// The range of the line-of-sight integrals.
    pub z: RedshiftRange,
    /// Numerical settings.
    pub precision: Precision,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SolverName {
    #[default]
    Native,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Nonlinear {
    #[default]
    Halofit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GalaxyBias {
    #[default]
    Interpolated,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Multipoles {
    /// The first edge.
    #[schemars(range(min = 2, max = 30000))]
    pub min: f64,
    /// The last edge.
    #[schemars(range(min = 3, max = 30000))]
    pub max: f64,
    /// The number of bins.
    #[schemars(range(min = 1, max = 500))]
    pub bins: usize,
}

impl Default for Multipoles {
    fn default() -> Self {
        Self { min: 10.0, max: 2000.0, bins: 29 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RedshiftRange {
    /// The nearest redshift.
    #[schemars(range(min = 0.001, max = 0.2))]
    pub min: f64,
    /// The farthest redshift.
    #[schemars(range(min = 0.5, max = 10))]
    pub max: f64,
}

impl Default for RedshiftRange {
    fn default() -> Self {
        Self { min: 0.01, max: 4.0 }
    }
}

pub struct Prediction {
    /// C_ℓ, [ℓ, spectrum].
    pub spectra: Array2<f64>,
    /// In the order of [`crate::parameters::Derived::ALL`].
    pub derived: [f64; 3],
}

/// Holds all that does not depend on the parameters.
pub struct ForwardModel {
    pub layout: DataLayout,
    pub grid: PowerGrid,
    pairs: Vec<(usize, usize)>,
    bias_centres: Vec<f64>,
    sight: LineOfSight,
    redshift_weights: Array2<f64>,
    halofit: Halofit,
}

impl ForwardModel {
    pub fn new(model: &Model, bins: &RedshiftBins) -> Result<Self> {
        bins.check_within(model.z.max)?;
        let layout = DataLayout::new([bins.count(); 2], &model.ell);
        let grid = PowerGrid::new(model.z.max, &model.precision.solver);
        let sight = LineOfSight::new(bins, [model.z.min, model.z.max], model.precision.limber_nodes);
        Ok(Self {
            pairs: layout.pairs(),
            bias_centres: bins.centres.clone(),
            redshift_weights: grid.redshift_weights(&sight.z),
            halofit: Halofit::new(&grid),
            layout,
            grid,
            sight,
        })
    }

    fn linear_power(&self, point: &Point, transfer: &Transfer) -> Result<LinearPower<'_>> {
        let primordial = Primordial {
            ln_1e10_amplitude: point.get(Parameter::LnAmplitude)?,
            spectral_index: point.get(Parameter::SpectralIndex)?,
        };
        Ok(LinearPower::new(&self.grid, &point.universe()?, transfer, primordial))
    }

    /// Linear and non-linear P(k, z) in Mpc³, each as [z, k], for redshifts in the model's range.
    pub fn matter_power(
        &self,
        point: &Point,
        transfer: &Transfer,
        k: &[f64],
        z: &[f64],
    ) -> Result<[Array2<f64>; 2]> {
        let (background, linear) = (Background::new(&point.universe()?), self.linear_power(point, transfer)?);
        let densities: Vec<_> = z.iter().map(|z| background.densities(-z.ln_1p())).collect();
        let mut nonlinear = Array2::from_shape_fn((z.len(), k.len()), |(_, j)| k[j]);
        self.halofit.power(
            &background,
            &linear,
            &densities,
            self.grid.redshift_weights(z).view(),
            &mut nonlinear,
        );
        Ok([Array2::from_shape_fn(nonlinear.dim(), |(i, j)| linear.at(k[j], z[i])), nonlinear])
    }

    /// `transfer` comes from a [`crate::solver::Solver`], for the point's universe on this grid.
    pub fn predict(&self, point: &Point, transfer: &Transfer) -> Result<Prediction> {
        let background = Background::new(&point.universe()?);
        let linear = self.linear_power(point, transfer)?;
        let geometry = self.sight.geometry(&background);

        let ell = &self.layout.ell;
        let mut power = Array2::from_shape_fn((self.sight.z.len(), ell.len()), |(node, i)| {
            (ell[i] + 0.5) / geometry.distance[node]
        });
        self.halofit.power(
            &background,
            &linear,
            &geometry.densities,
            self.redshift_weights.view(),
            &mut power,
        );

        let large_scale = linear.ln_variance(GROWTH_WAVENUMBER);
        let growth =
            self.redshift_weights.dot(&large_scale).mapv(|ln| (0.5 * (ln - large_scale[0])).exp()).to_vec();
        let mut kernels = tracers::shear(point, &background, &self.sight, &geometry, &growth)?;
        kernels.extend(tracers::positions(point, &self.bias_centres, &self.sight, &geometry)?);
        let spectra = self.sight.spectra(&geometry, &kernels, &self.pairs, power);

        let (omega_m, sigma8) = (background.omega_m(), linear.sigma(800.0 / background.universe.h0));
        if !(spectra.sum() + sigma8).is_finite() {
            return Err(Error::NotFinite { what: "a spectrum", parameters: point.to_string() });
        }
        Ok(Prediction { spectra, derived: [omega_m, sigma8, sigma8 * (omega_m / 0.3).sqrt()] })
    }
}
