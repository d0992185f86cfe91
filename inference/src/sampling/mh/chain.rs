//! The states of one Markov chain.

use ndarray::Array2;

use crate::sampling::{FIRST_PARAMETER, WEIGHT, table};

/// Distinct states, each with the number of steps spent there.
#[derive(Clone)]
pub struct Chain {
    pub rows: Vec<Vec<f64>>,
    pub step_size: f64,
}

impl Chain {
    fn len(&self) -> usize {
        self.rows.iter().map(|row| row[WEIGHT] as usize).sum()
    }

    /// The row of the current state.
    pub fn last(&self) -> &[f64] {
        &self.rows[self.rows.len() - 1]
    }

    /// Forgets all but the last `steps` steps.
    pub fn keep_last(&mut self, steps: usize) {
        let mut surplus = self.len().saturating_sub(steps) as f64;
        let last = self.rows.len() - 1;
        for row in &mut self.rows {
            let dropped = surplus.min(row[WEIGHT]);
            (row[WEIGHT], surplus) = (row[WEIGHT] - dropped, surplus - dropped);
        }
        self.rows.drain(..self.rows.iter().position(|row| row[WEIGHT] > 0.0).unwrap_or(last));
    }

    /// The parameters at up to `most` evenly spaced steps.
    pub fn thinned(&self, most: usize, dimensions: usize) -> Array2<f64> {
        let states = self
            .rows
            .iter()
            .flat_map(|row| std::iter::repeat_n(&row[FIRST_PARAMETER..][..dimensions], row[WEIGHT] as usize));
        table(states.step_by(self.len().div_ceil(most)))
    }
}
