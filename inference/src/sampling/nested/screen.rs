//! A quadratic fit of ln L that turns away hopeless draws before they cost a call. It matters most
//! where the prior's walls cut a contour, which no simple shape then fits tightly.

use ndarray::{Array1, Array2, Axis, aview1};
use rayon::prelude::*;
use serde::Serialize;

use crate::parallel::least_squares;

/// A fit needs this many points for each of its terms.
const POINTS_PER_TERM: usize = 3;

#[derive(Clone, Debug, Serialize)]
pub struct Screen {
    coefficients: Vec<f64>,
    /// The lowest fitted ln L that passes.
    floor: f64,
}

/// Every product of two of (1, u₀, u₁, …).
fn terms(u: &[f64]) -> impl Iterator<Item = f64> {
    let factors = |count: usize| [1.0].into_iter().chain(u[..count].iter().copied());
    factors(u.len()).enumerate().flat_map(move |(i, a)| factors(i).map(move |b| a * b))
}

impl Screen {
    /// Fits (u, ln L) of the `dead` points. The `live` ones took no part, and set the floor.
    pub fn fit(live: &[(Vec<f64>, f64)], dead: &[(Vec<f64>, f64)]) -> Option<Self> {
        let count = terms(&live.first()?.0).count();
        if dead.len() < POINTS_PER_TERM * count {
            return None;
        }
        let mut values = Array2::zeros((dead.len(), count));
        values.as_slice_mut()?.par_chunks_mut(count).zip(dead).for_each(|(row, (u, _))| {
            terms(u).enumerate().for_each(|(i, term)| row[i] = term);
        });
        let heights: Array1<f64> = dead.iter().map(|(_, height)| height - dead[0].1).collect();
        let coefficients =
            least_squares(values.t(), heights.insert_axis(Axis(1)).view())?.into_flat().to_vec();
        let mut screen = Self { coefficients, floor: 0.0 };
        let mut fitted: Vec<f64> = live.iter().map(|(u, _)| screen.height(u)).collect();
        fitted.sort_by(f64::total_cmp);
        // Go as far below the lowest live point as the lowest 2% are spread.
        screen.floor = 2.0 * fitted[0] - fitted[fitted.len().div_ceil(50).min(fitted.len() - 1)];
        screen.floor.is_finite().then_some(screen)
    }

    fn height(&self, u: &[f64]) -> f64 {
        let (mut sum, mut rest) = (self.coefficients[0], &self.coefficients[1..]);
        for (i, a) in u.iter().enumerate() {
            let (row, later) = rest.split_at(i + 2);
            sum += a * (row[0] + aview1(&row[1..]).dot(&aview1(&u[..=i])));
            rest = later;
        }
        sum
    }

    pub fn passes(&self, u: &[f64]) -> bool {
        self.height(u) >= self.floor
    }
}
