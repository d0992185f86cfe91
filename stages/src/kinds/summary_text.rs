//! Constraints as text, for tables.

use crate::summary::{Constraint, Summary};

/// Enough decimals for three digits of every error.
pub fn decimals(constraints: impl Iterator<Item = Constraint>) -> usize {
    constraints
        .map(|constraint| (2.0 - constraint.std.log10().floor()).clamp(0.0, 12.0) as usize)
        .max()
        .unwrap_or(0)
}

impl Summary {
    /// `*` if the prior limits it.
    pub fn mark(&self) -> &'static str {
        if self.limited_by_prior.is_empty() { "" } else { "*" }
    }
}

impl Constraint {
    pub fn to_text(self, decimals: usize) -> String {
        match (self.upper_limit, self.lower_limit) {
            (Some(limit), _) => format!("< {limit:.decimals$} (95%)"),
            (_, Some(limit)) => format!("> {limit:.decimals$} (95%)"),
            _ => format!("{:.decimals$} ± {:.decimals$}", self.mean, self.std),
        }
    }
}
