//! A covariance that is given as numbers, in blocks that are independent of each other.

use lssflow_numerics::linalg::Triangular;
use ndarray::Array2;

/// Some entries of the flattened data vector, and their covariance.
pub type Block = (Vec<usize>, Array2<f64>);

pub struct MeasuredCovariance {
    pub blocks: Vec<Block>,
    /// Of the data vector, [ℓ, spectrum].
    shape: (usize, usize),
    factors: Vec<Triangular>,
}

impl MeasuredCovariance {
    /// Fails with the first entry that has no variance left, given those before it.
    pub fn new(shape: (usize, usize), blocks: Vec<Block>) -> Result<Self, usize> {
        let factor = |(entries, matrix): &Block| {
            Triangular::cholesky(entries.len(), |i, j| matrix[[i, j]])
                .map_err(|row| entries[row.min(entries.len() - 1)])
        };
        Ok(Self { factors: blocks.iter().map(factor).collect::<Result<_, _>>()?, blocks, shape })
    }

    /// Zero for the entries that it does not cover.
    pub fn errors(&self) -> Array2<f64> {
        let mut errors = Array2::zeros(self.shape);
        for (entry, variance) in
            self.blocks.iter().flat_map(|(entries, matrix)| entries.iter().zip(matrix.diag()))
        {
            errors[[entry / self.shape.1, entry % self.shape.1]] = variance.sqrt();
        }
        errors
    }

    /// Applies `operation` with each block's Cholesky factor, and zeroes the other entries.
    pub fn transform(&self, vector: &mut [f64], operation: fn(&Triangular, &mut [f64])) {
        let given = vector.to_vec();
        vector.fill(0.0);
        for ((entries, _), factor) in self.blocks.iter().zip(&self.factors) {
            let mut values: Vec<f64> = entries.iter().map(|&entry| given[entry]).collect();
            operation(factor, &mut values);
            entries.iter().zip(values).for_each(|(&entry, value)| vector[entry] = value);
        }
    }
}
