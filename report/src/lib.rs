//! Figures from plain numbers, as SVG and PNG. The font is built in.

pub mod corner;
pub mod coverage;
mod figure;
mod label;
mod panel;

pub use figure::Figure;

/// Identifies this crate's code in cache keys.
pub const SOURCE_DIGEST: &str = env!("SOURCE_DIGEST");

#[derive(Debug, thiserror::Error)]
#[error("cannot draw the figure: {0}")]
pub struct Error(String);
