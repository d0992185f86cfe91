//! Physical constants (CODATA 2018, SI) and the fixed parts of the cosmology.

use std::f64::consts::PI;

pub const SPEED_OF_LIGHT: f64 = 299_792_458.0;
pub const PLANCK: f64 = 6.626_070_15e-34;
pub const BOLTZMANN: f64 = 1.380_649e-23;
pub const GRAVITATION: f64 = 6.674_30e-11;
pub const ELECTRON_VOLT: f64 = 1.602_176_634e-19;
pub const ELECTRON_MASS: f64 = 9.109_383_701_5e-31;
pub const HYDROGEN_MASS: f64 = 1.673_533e-27;
pub const HELIUM_TO_HYDROGEN_MASS: f64 = 3.9715;
pub const THOMSON_CROSS_SECTION: f64 = 6.652_458_732_1e-29;
pub const RADIATION_CONSTANT: f64 = 7.565_733_25e-16;
pub const MEGAPARSEC: f64 = 3.085_677_581_49e22;

/// 100 km/s/Mpc, in 1/Mpc.
pub const HUBBLE_UNIT: f64 = 1e5 / SPEED_OF_LIGHT;
/// The mass density at Ω h² = 1, in kg/m³.
pub const DENSITY_UNIT: f64 = 3.0 * (1e5 / MEGAPARSEC) * (1e5 / MEGAPARSEC) / (8.0 * PI * GRAVITATION);
/// The same in M☉/Mpc³.
pub const CRITICAL_DENSITY: f64 = 2.775_366e11;

/// In K.
pub const CMB_TEMPERATURE: f64 = 2.7255;
pub const EFFECTIVE_NEUTRINOS: f64 = 3.046;
/// The massive neutrino's temperature over the photons', which gives ω_ν = m_ν / 93.14 eV.
pub const NEUTRINO_TEMPERATURE_RATIO: f64 = 0.71611;
/// Where A_s is quoted, in 1/Mpc.
pub const PIVOT_WAVENUMBER: f64 = 0.05;
