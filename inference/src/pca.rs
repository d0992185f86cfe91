//! Principal components of whitened, noiseless simulations (arXiv:2403.14750, Appendix A).
//! The projection is orthonormal, so the noise on each component is a unit normal.
//! Where noise is built into the simulations, a regression first parts it from the signal.

use lssflow_numerics::linalg::{cholesky, invert_lower, matmul, matmul_add, symmetric_eigen};
use lssflow_numerics::polynomial::Basis;
use ndarray::{Array1, Array2, ArrayView2, Axis, aview1, concatenate, s};
use rayon::prelude::*;

use crate::Error;
use crate::noise::{EstimatedNoise, Noise};
use crate::parallel::lower_gram;

/// Noisy data with no more entries than this go to the network whole.
pub const MAX_UNCOMPRESSED: usize = 128;

/// Which components to keep: those that pass both.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    /// The least rms over the simulations, in units of the noise.
    pub min_signal: f64,
    /// The least share of the sum of the singular values.
    pub min_share: f64,
}

/// components = matrix × (data − mean)
pub struct Projection {
    pub mean: Array1<f32>,
    /// Whitening and rotation together, [component, data].
    pub matrix: Array2<f32>,
}

impl Projection {
    /// Fits `data`, [simulation, entry]. Also returns the rms of every component, kept or not.
    pub fn fit(mut data: Array2<f32>, noise: &dyn Noise, cut: Cut) -> Result<(Self, Array1<f64>), Error> {
        const BLOCK: usize = 1024;
        let (count, entries) = data.dim();
        let mean = data.mean_axis(Axis(0)).ok_or_else(|| Error("there are no simulations".into()))?;
        data.outer_iter_mut().collect::<Vec<_>>().into_par_iter().for_each(|mut row| {
            let mut white: Vec<f64> =
                row.iter().zip(&mean).map(|(&x, &mean)| f64::from(x) - f64::from(mean)).collect();
            noise.whiten(&mut white);
            row.zip_mut_with(&aview1(&white), |entry, &white| *entry = white as f32);
        });
        // The Gram matrix squares the condition number, so it is summed in f64.
        let mut gram = Array2::zeros((count, count));
        for block in data.axis_chunks_iter(Axis(1), BLOCK) {
            gram += &lower_gram(block.mapv(f64::from).view());
        }
        let (values, vectors) =
            symmetric_eigen(gram.view()).ok_or_else(|| Error("a simulation is not finite".into()))?;

        let singular = values.mapv(|value| value.max(0.0).sqrt());
        let signal = &singular / (count as f64).sqrt();
        // Below 10⁻⁶ of the first component lies the rounding of f32 simulations.
        let floor = cut.min_signal.max(cut.min_share * signal.sum()).max(1e-6 * signal[0]);
        let kept = signal.iter().take_while(|&&signal| signal > floor).count();
        if kept == 0 {
            return Err(Error(format!(
                "no component passes the cut: across the prior, the data change by {:.2e} of the noise",
                signal[0]
            )));
        }
        let weights = &vectors.slice(s![.., ..kept]) / &singular.slice(s![..kept]);
        let mut matrix = Array2::zeros((kept, entries));
        let pieces = matrix.axis_chunks_iter_mut(Axis(1), BLOCK).zip(data.axis_chunks_iter(Axis(1), BLOCK));
        (Vec::from_iter(pieces).into_par_iter())
            .for_each(|(out, block)| matmul_add(out, weights.t(), block.mapv(f64::from).view()));
        (matrix.as_slice_mut().expect("standard layout").par_chunks_mut(entries))
            .for_each(|row| noise.whiten_transposed(row));
        Ok((Self { mean, matrix: matrix.mapv(|entry| entry as f32) }, signal))
    }

    /// Fits simulations with noise of an unknown form in them, given their `parameters`, [simulation, parameter].
    /// Few entries are all kept. Of many, it keeps the axes along which their mean responds, and so
    /// loses what only their scatter tells. Also returns the rms of that response, in units of the noise.
    pub fn fit_noisy(
        data: Array2<f32>,
        parameters: ArrayView2<f64>,
        cut: Cut,
    ) -> Result<(Self, Array1<f64>), Error> {
        let (count, entries) = data.dim();
        let mean = data
            .fold_axis(Axis(0), 0.0, |sum, &x| sum + f64::from(x) / count as f64)
            .mapv(|mean| mean as f32);
        if entries <= MAX_UNCOMPRESSED {
            return Ok((Self { mean, matrix: Array2::eye(entries) }, Array1::zeros(0)));
        }
        let centred = &parameters - &(parameters.sum_axis(Axis(0)) / count as f64);
        let scaled = &centred / &centred.std_axis(Axis(0), 0.0);
        let bases = (1..=3).map(|degree| Basis::total_degree(parameters.ncols(), degree));
        let basis = bases.take_while(|basis| 10 * basis.terms().len() <= count).last();
        let too_few =
            || Error(format!("{count} simulations are too few to compress data of {entries} entries"));
        let terms = basis.ok_or_else(too_few)?.evaluate(scaled.t());
        // Orthonormal over the simulations, without the constant.
        let lower = cholesky(matmul(terms.view(), terms.t()).view()).ok_or_else(too_few)?;
        let terms =
            matmul(invert_lower(lower.view()).slice(s![1.., ..]), terms.view()).mapv(|term| term as f32);
        let mut scatter = data - &mean;
        let response = matmul(terms.view(), scatter.view());
        matmul_add(scatter.view_mut(), terms.t(), (-&response).view());
        let noise = EstimatedNoise::new(scatter);

        // With their negatives, these rows have no mean and the covariance of the fitted signal.
        let rows = concatenate![Axis(0), response, -&response] * (terms.nrows() as f32 / count as f32).sqrt();
        // Noise alone gives singular values up to √entries + √terms.
        let chance = ((entries as f64).sqrt() + (terms.nrows() as f64).sqrt()) / (count as f64).sqrt();
        let unresponsive = format!(
            "the mean of the data does not respond to the parameters; have the simulator return at most \
             {MAX_UNCOMPRESSED} summary statistics, which are all kept"
        );
        let cut = Cut { min_signal: cut.min_signal.max(1.1 * chance), ..cut };
        let (axes, signal) = Self::fit(rows, &noise, cut).map_err(|_| Error(unresponsive))?;
        Ok((Self { mean, ..axes }, signal))
    }

    /// [row, entry] → [row, component]
    pub fn apply(&self, data: ArrayView2<f32>) -> Array2<f32> {
        matmul((&data - &self.mean).view(), self.matrix.t())
    }
}
