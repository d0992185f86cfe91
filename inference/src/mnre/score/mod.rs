//! The default summary: each quantity's estimate, error and shape, from the score of a surrogate.
//!
//! The surrogate is linearised, the resulting Gaussian is cut to the prior box, and the
//! linearisation moves to its mean, until that settles. Far from the walls this is the
//! maximum-likelihood estimate with its Fisher error. A summary learned from the box instead
//! averages over the walls, and is too narrow in the middle of it.

mod cells;
mod estimate;
mod fitting;
mod frame;
mod guided;
mod integral;
mod surrogate;
pub mod warp;

use std::sync::OnceLock;

use lssflow_numerics::linalg::matmul;
use lssflow_numerics::polynomial::{Basis, Powers};
use lssflow_numerics::simd::*;
use ndarray::{Array2, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::reference::Reference;
use super::summary::{Frame, Summary};
use crate::truncated::Direction;
pub use cells::COUNT as CELLS;
pub use fitting::{Fit, fit};
use guided::Search;
use surrogate::Surrogate;
use warp::Warp;

/// Rows that share one evaluation of the surrogate.
const BLOCK: usize = 64;

/// Features are, in turn: each quantity's mean, its standard deviation, each parameter's skewness,
/// its excess kurtosis, the correlation matrix of the quantities, and
/// after a search each wall's site and the weight of each cell.
pub struct ScoreSummary {
    parameters: usize,
    quantities: usize,
    components: usize,
    terms: Vec<Powers>,
    /// As [`Fit::weights`].
    weights: Array2<f32>,
    /// With any, it starts from the best of some cells, and not from the centre.
    warps: Vec<Warp>,
    surrogate: OnceLock<(Surrogate, Option<Search>)>,
    slant: Option<Slant>,
}

/// A wall across a corner of the box.
pub type Slant = Direction<[(usize, f64); 2]>;

impl ScoreSummary {
    /// The fit is supplied through [`Summary::weights`].
    pub fn new(
        parameters: usize,
        quantities: usize,
        components: usize,
        terms: &[Powers],
        (slant, warps): (Option<Slant>, Vec<Warp>),
    ) -> Self {
        let weights = Array2::zeros((terms.len() + components, components + quantities - parameters));
        Self {
            parameters,
            quantities,
            components,
            terms: terms.to_vec(),
            weights,
            warps,
            surrogate: OnceLock::new(),
            slant,
        }
    }

    fn searches(&self) -> bool {
        !self.warps.is_empty()
    }

    fn std_row(&self, quantity: usize) -> usize {
        self.quantities + quantity
    }

    fn skewness_row(&self, parameter: usize) -> usize {
        2 * self.quantities + parameter
    }

    fn kurtosis_row(&self, parameter: usize) -> usize {
        self.skewness_row(self.parameters) + parameter
    }

    fn correlation_row(&self, a: usize, b: usize) -> usize {
        let (high, low) = (a.max(b), a.min(b));
        self.kurtosis_row(self.parameters) + high * (high + 1) / 2 + low
    }

    /// Of a site's precision. Its shift is `parameters` rows on.
    fn site_row(&self, parameter: usize) -> usize {
        self.correlation_row(self.quantities, 0) + parameter
    }

    fn first_cell_row(&self) -> usize {
        self.site_row(2 * self.parameters)
    }
}

impl Summary for ScoreSummary {
    fn reference(&self) -> Reference {
        Reference::Local
    }

    fn context_len(&self, dimensions: usize) -> usize {
        if dimensions == 1 { 5 } else { 13 }
    }

    fn features(&self, data: ArrayView2<f32>) -> Array2<f32> {
        let whitener = self.weights.slice(s![self.terms.len().., ..self.components]);
        let (surrogate, search) = self.surrogate.get_or_init(|| {
            let mut coefficients = self.weights.slice(s![..self.terms.len(), ..]).to_owned();
            let whitened = matmul(coefficients.slice(s![.., ..self.components]), whitener);
            coefficients.slice_mut(s![.., ..self.components]).assign(&whitened);
            let surrogate = Surrogate::new(
                Basis::from_terms(self.parameters, &self.terms),
                self.warps.clone(),
                coefficients.view(),
            );
            let search = self.searches().then(|| Search::new(&surrogate, self));
            (surrogate, search)
        });
        let data = matmul(data, whitener);
        let height = if self.searches() { self.first_cell_row() + cells::COUNT } else { self.site_row(0) };
        let mut features = Array2::zeros((height, data.nrows()));
        let blocks = features.axis_chunks_iter_mut(Axis(1), BLOCK).zip(data.axis_chunks_iter(Axis(0), BLOCK));
        Vec::from_iter(blocks).into_par_iter().for_each(|(mut out, rows)| {
            let (mut padded, mut block) =
                (Array2::zeros((self.components, BLOCK)), Array2::zeros((height, BLOCK)));
            padded.slice_mut(s![.., ..rows.nrows()]).assign(&rows.t());
            search.iter().for_each(|search| {
                block.slice_mut(s![..self.parameters, ..]).assign(&search.start(padded.view()))
            });
            let flat = padded.as_slice().expect("standard layout");
            dispatch_lanes!(Level::new(), simd => self.summarise(simd, surrogate, flat, block.view_mut()));
            search.iter().for_each(|search| {
                search.finish(self, surrogate, padded.slice(s![.., ..rows.nrows()]), block.view_mut())
            });
            out.assign(&block.slice(s![.., ..rows.nrows()]));
        });
        features
    }

    fn frame(&self, features: ArrayView2<f32>, quantities: &[usize]) -> Frame {
        dispatch_lanes!(Level::new(), simd => self.frame_in_lanes(simd, features, quantities))
    }

    fn weights(&mut self) -> &mut [f32] {
        self.surrogate.take();
        self.weights.as_slice_mut().expect("standard layout")
    }
}
