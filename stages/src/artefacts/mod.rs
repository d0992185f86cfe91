//! What passes between stages, and the files that hold it.

mod data;
mod network;
mod noise;
mod nz;
mod parameters;
pub(crate) mod table;

pub use data::{Data, Observation, Spectra};
pub use network::{CoverageCurves, Network, PrincipalAxes};
pub use noise::{Covariance, ExactNoise, Matrix};
pub use nz::Nz;
pub use parameters::{Corners, FitShape, ParameterCovariance, Priors, TransferFit};
pub use table::{Components, Simulations};
