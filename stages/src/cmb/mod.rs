//! What the stages of a CMB pipeline share.

mod model;
mod sky;

pub use model::{CmbModel, Theory, scale_table, solve_spectra};
pub use sky::{FiducialSpectra, Field, Sky, Whitener};
