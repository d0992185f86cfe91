//! The choices of network and of training.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How principal components become a head's input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    // Each quantity's estimate and error from the score of a fit to the simulations.
    #[default]
    Score,
    // The paper's: a learned linear map to two features a quantity.
    Linear,
    // As `Linear`, through one hidden layer of 256 units.
    Mlp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Training {
    pub compression: Compression,
    /// The widths of each head's hidden layers.
    pub hidden: Vec<usize>,
    pub batch: usize,
    pub learning_rate: f64,
    /// Pulls each head towards its reference, where the simulations say little.
    pub weight_decay: f64,
    /// The rate is multiplied by `decay` after `patience` epochs without progress.
    pub decay: f64,
    pub patience: usize,
    /// The most epochs.
    pub epochs: usize,
    /// The share of simulations held out.
    pub validation: f64,
}

impl Training {
    /// The learned compressions take the settings of arXiv:2403.14750, Section 4.1 and Appendix A.
    pub fn defaults(compression: Compression) -> Self {
        let paper = Self {
            compression,
            hidden: vec![64; 4],
            batch: 256,
            learning_rate: 1e-3,
            weight_decay: 0.0,
            decay: 0.1,
            patience: 3,
            epochs: 40,
            validation: 0.2,
        };
        match compression {
            Compression::Score => Self {
                hidden: vec![32; 2],
                learning_rate: 0.01,
                weight_decay: 0.05,
                decay: 0.2,
                patience: 1,
                ..paper
            },
            Compression::Linear | Compression::Mlp => paper,
        }
    }
}
