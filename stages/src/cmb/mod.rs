//! What the stages of a CMB pipeline share.

mod model;
mod sky;

pub use model::{CmbModel, Theory};
pub use sky::{FiducialSpectra, Field, Sky, Whitener};
