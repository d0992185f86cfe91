//! The radial kernels of shear and of galaxy positions (arXiv:2403.14750, Eqs. 3.2–3.9).

use lssflow_numerics::interpolate::linear;

use crate::Result;
use crate::background::Background;
use crate::limber::{Geometry, Kernel, LineOfSight};
use crate::parameters::{Parameter, Point};

/// C₁ ρ_crit of the non-linear alignment model.
const ALIGNMENT_NORMALISATION: f64 = 0.0134;

/// Lensing plus intrinsic alignments, one kernel a bin. `growth` is D(z) on the nodes.
pub fn shear(
    point: &Point,
    background: &Background,
    sight: &LineOfSight,
    geometry: &Geometry,
    growth: &[f64],
) -> Result<Vec<Kernel>> {
    let omega_m = background.omega_m();
    let amplitude = -point.get(Parameter::AlignmentAmplitude)? * ALIGNMENT_NORMALISATION * omega_m;
    let slope = point.get(Parameter::AlignmentSlope)?;
    let alignment: Vec<f64> = (sight.z.iter().zip(growth).zip(&geometry.hubble))
        .map(|((z, growth), hubble)| amplitude * (1.0 + z).powf(slope) / growth * hubble)
        .collect();
    let poisson = 1.5 * background.hubble(0.0).powi(2) * omega_m;
    let efficiency = sight.lensing_efficiency(&geometry.distance);
    let kernels = efficiency.rows().into_iter().enumerate().map(|(bin, efficiency)| {
        let nodes = sight.z.iter().zip(&geometry.distance).zip(efficiency);
        let lensing = nodes.map(|((z, distance), efficiency)| poisson * (1.0 + z) * distance * efficiency);
        Kernel { bin, smooth: lensing.collect(), local: alignment.clone() }
    });
    Ok(kernels.collect())
}

/// Galaxy positions, one kernel a bin. One b(z) serves all: linear between the bins' `centres`,
/// and flat outside.
pub fn positions(
    point: &Point,
    centres: &[f64],
    sight: &LineOfSight,
    geometry: &Geometry,
) -> Result<Vec<Kernel>> {
    let biases =
        (1..=centres.len()).map(|bin| point.get(Parameter::Bias(bin))).collect::<Result<Vec<_>>>()?;
    let local: Vec<f64> = sight
        .z
        .iter()
        .zip(&geometry.hubble)
        .map(|(&z, hubble)| linear(centres, &biases, z) * hubble)
        .collect();
    Ok((0..centres.len())
        .map(|bin| Kernel { bin, smooth: vec![0.0; local.len()], local: local.clone() })
        .collect())
}
