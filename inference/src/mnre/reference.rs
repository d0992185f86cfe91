//! The distribution that a head learns to tell the posterior from.

use lssflow_numerics::random::Stream;
use lssflow_numerics::simd::{apply, exp, ln};
use ndarray::{Array1, Array2, Zip};

#[derive(Clone, Copy, PartialEq)]
pub enum Reference {
    /// Uniform over the quantities' range: the prior, as in the paper.
    Uniform,
    /// A little wider than the summary's own guess. Every contrast is then informative, and the
    /// head only has to learn a small correction to that guess.
    Local,
}

/// A Gaussian core with a broad tail, in whitened coordinates. The tail keeps the ratio of guess to
/// reference bounded, so a rare bad summary cannot drag the network where no contrast falls.
struct CoreAndTail {
    core_width: f64,
    tail_share: f64,
}

const TAIL_WIDTH: f64 = 6.0;
const GUESS: CoreAndTail = CoreAndTail { core_width: 1.0, tail_share: 2e-4 };
const CONTRAST: CoreAndTail = CoreAndTail { core_width: 1.3, tail_share: 0.1 };

impl CoreAndTail {
    /// The density at |u|² = `square`, over that of the tail's Gaussian.
    #[inline(always)]
    fn over_tail(&self, square: f64, dimensions: usize) -> f64 {
        let ratio = TAIL_WIDTH / self.core_width;
        let exponent = -0.5 * square * (self.core_width.powi(-2) - TAIL_WIDTH.powi(-2));
        let height = if dimensions == 1 { ratio } else { ratio * ratio };
        (1.0 - self.tail_share) * height * exp(exponent.max(-50.0)) + self.tail_share
    }
}

impl Reference {
    /// One pair a row, [2, row]: whitened coordinates if local, else values in [−1, 1].
    pub fn draw(self, rows: usize, stream: &mut Stream) -> Array2<f32> {
        let mut draws = Array2::zeros((2, rows));
        for mut pair in draws.columns_mut() {
            let width = if stream.uniform() < CONTRAST.tail_share { TAIL_WIDTH } else { CONTRAST.core_width };
            pair.map_inplace(|value| {
                *value = if self == Self::Local { width * stream.normal() } else { stream.between(-1.0, 1.0) }
                    as f32
            });
        }
        draws
    }

    /// ln of the guess that a head corrects, up to a constant, at `u`, [dimension, point].
    pub fn ln_guess(self, u: &Array2<f32>) -> Vec<f32> {
        let dimensions = u.nrows();
        self.radial(
            u,
            #[inline(always)]
            move |square| ln(GUESS.over_tail(square, dimensions)) - 0.5 * square * TAIL_WIDTH.powi(-2),
        )
    }

    /// ln (guess / reference): the logit of an untrained head.
    pub fn ln_odds(self, u: &Array2<f32>) -> Vec<f32> {
        let dimensions = u.nrows();
        self.radial(
            u,
            #[inline(always)]
            move |square| ln(GUESS.over_tail(square, dimensions) / CONTRAST.over_tail(square, dimensions)),
        )
    }

    /// A function of |u|² if local, else zero.
    #[inline(always)]
    fn radial(self, u: &Array2<f32>, function: impl Fn(f64) -> f64) -> Vec<f32> {
        let mut values = Array1::<f32>::zeros(u.ncols());
        if self == Self::Local {
            u.rows()
                .into_iter()
                .for_each(|u| Zip::from(&mut values).and(u).for_each(|square, u| *square += u * u));
            apply(
                &mut values,
                #[inline(always)]
                move |square| function(f64::from(square)) as f32,
            );
        }
        values.into_raw_vec_and_offset().0
    }
}
