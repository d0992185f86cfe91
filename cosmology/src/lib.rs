//! From cosmological parameters to 3x2pt spectra. Lengths are in Mpc and k in 1/Mpc, with c = 1.
//!
//! Each step is a value built from the ones before it: [`background`] → [`recombination`] →
//! [`perturbations`] → [`power`] → [`halofit`] or [`hmcode`] → [`tracers`] → [`limber`] → [`covariance`].
//! [`forward::ForwardModel`] runs the chain from any [`solver::Solver`].

pub mod background;
pub mod cmb;
mod constants;
pub mod covariance;
pub mod emulator;
mod formula;
pub mod forward;
mod growth;
pub mod halofit;
pub mod hmcode;
pub mod layout;
pub mod limber;
pub mod measured;
pub mod mesh;
pub mod model;
pub mod moved;
mod name;
mod neutrinos;
pub mod parameters;
pub mod perturbations;
pub mod power;
pub mod precision;
pub mod recombination;
pub mod redshifts;
pub mod response;
pub mod solver;
pub mod survey;
pub mod tracers;
pub mod transfer;
pub mod universe;
pub mod windows;
pub mod wishart;

/// Identifies this crate's code in cache keys.
pub const SOURCE_DIGEST: &str = env!("SOURCE_DIGEST");

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The model does not exist at these parameters. A sampler may treat it as a rejection.
    #[error("{0}")]
    Unphysical(String),
    /// A request that the model cannot serve.
    #[error("{0}")]
    Invalid(String),
    #[error("{what} is not finite at {parameters}")]
    NotFinite { what: &'static str, parameters: String },
}

pub type Result<T> = std::result::Result<T, Error>;
