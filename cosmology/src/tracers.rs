//! The radial kernels of shear and of galaxy positions (arXiv:2403.14750, Eqs. 3.2–3.9), with their systematics.

use lssflow_numerics::interpolate::linear;
use lssflow_numerics::simd::{dispatch, exp, ln};
use ndarray::{Array1, Array2};

use crate::background::Background;
use crate::limber::{Geometry, Kernel};
use crate::model::GalaxyBias;
use crate::moved::Movement;
use crate::parameters::{Galaxies, Parameter, Point};
use crate::{Error, Result};

/// C₁ ρ_crit of the non-linear alignment model.
const ALIGNMENT_NORMALISATION: f64 = 0.0134;

/// What the kernels are made from, on the redshift nodes.
pub struct Tracers<'a> {
    point: &'a Point,
    /// Today, as the solver has it.
    omega_m: f64,
    z: &'a [f64],
    geometry: &'a Geometry,
    /// (3/2) H₀² Ω_m (1 + z) χ
    poisson: Vec<f64>,
    /// [field, node]
    efficiency: Array2<f64>,
}

/// How a bin of the sources, or of the lenses, is moved.
pub fn movement(point: &Point, galaxies: Galaxies, bin: usize) -> Result<Movement> {
    Ok(Movement {
        shift: point.get(Parameter::Shift(galaxies, bin))?
            + point.get(Parameter::Shift(Galaxies::Both, bin))?,
        width: point.get(Parameter::Width(galaxies, bin))?
            * point.get(Parameter::Width(Galaxies::Both, bin))?,
    })
}

impl<'a> Tracers<'a> {
    pub fn new(
        point: &'a Point,
        (background, omega_m): (&Background, f64),
        z: &'a [f64],
        geometry: &'a Geometry,
        efficiency: Array2<f64>,
    ) -> Self {
        let today = 1.5 * background.hubble(0.0).powi(2) * background.omega_m();
        let nodes = z.iter().zip(&geometry.distance).zip(&geometry.matter_ratio);
        let poisson = nodes.map(|((z, distance), ratio)| today * (1.0 + z) * distance * ratio).collect();
        Self { point, omega_m, z, geometry, poisson, efficiency }
    }

    /// `factor` times the convergence of a field's galaxies.
    fn lensing(&self, field: usize, factor: f64) -> Vec<f64> {
        let efficiency = self.efficiency.row(field).to_slice().expect("standard layout");
        self.poisson
            .iter()
            .zip(efficiency)
            .map(|(poisson, efficiency)| factor * poisson * efficiency)
            .collect()
    }

    /// (1 + m) × (lensing + intrinsic alignments), one kernel a bin. `ln_growth` is ln D(z), and
    /// `luminosity` is ⟨L⟩/L*.
    pub fn shear(
        &self,
        bins: usize,
        ln_growth: Array1<f64>,
        luminosity: Option<&[f64]>,
    ) -> Result<Vec<Kernel>> {
        let amplitude =
            -self.point.get(Parameter::AlignmentAmplitude)? * ALIGNMENT_NORMALISATION * self.omega_m;
        let (slope, power) =
            (self.point.get(Parameter::AlignmentSlope)?, self.point.get(Parameter::AlignmentLuminosity)?);
        let mut alignment = ln_growth.to_vec();
        let nodes = alignment.iter_mut().zip(self.z).zip(&self.geometry.hubble);
        dispatch(
            #[inline(always)]
            move || {
                for ((value, z), hubble) in nodes {
                    *value = amplitude * hubble * exp(slope * ln(1.0 + z) - *value);
                }
            },
        );
        if power != 0.0 {
            let luminosity =
                luminosity.ok_or_else(|| Error::Invalid("beta_IA needs model.luminosity".into()))?;
            alignment
                .iter_mut()
                .zip(luminosity)
                .for_each(|(alignment, ratio)| *alignment *= ratio.powf(power));
        }
        let kernel = |field: usize| {
            let calibration = 1.0 + self.point.get(Parameter::ShearBias(field + 1))?;
            Ok(Kernel {
                field,
                smooth: self.lensing(field, calibration),
                local: alignment.iter().map(|value| value * calibration).collect(),
            })
        };
        (0..bins).map(kernel).collect()
    }

    /// b δ + (5s − 2) κ, one kernel a bin, from `first_field` on. Steps of bias are not smooth, so
    /// they go with n(z) into the weights.
    pub fn positions(
        &self,
        first_field: usize,
        rule: GalaxyBias,
        centres: &[f64],
        biases: &[f64],
    ) -> Result<Vec<Kernel>> {
        if biases.is_empty() {
            return Ok(vec![]);
        }
        let scaled = |bias: &dyn Fn(f64) -> f64| {
            self.z.iter().zip(&self.geometry.hubble).map(|(&z, hubble)| bias(z) * hubble).collect::<Vec<_>>()
        };
        let shared =
            scaled(&|z| if rule == GalaxyBias::Interpolated { linear(centres, biases, z) } else { 1.0 });
        let kernel = |(bin, &bias): (usize, &f64)| {
            let (field, slope) = (first_field + bin, self.point.get(Parameter::CountSlope(bin + 1))?);
            let local = if rule == GalaxyBias::PerBin { scaled(&|_| bias) } else { shared.clone() };
            Ok(Kernel { field, smooth: self.lensing(field, 5.0 * slope - 2.0), local })
        };
        biases.iter().enumerate().map(kernel).collect()
    }
}
