//! Run-time CPU dispatch, a vector of lanes, and elementary functions that the compiler can vectorise.
//!
//! Only inlined code is compiled for the chosen instruction set, so whatever runs under a dispatch
//! is marked `#[inline(always)]`.

pub use fearless_simd::prelude::*;
pub use fearless_simd::{Level, dispatch as dispatch_lanes, f32x16};
use ndarray::{Array, Array1, Array2, Dimension, s};

pub use crate::elementary::{Real, exp, ln, polynomial, sin_cos};

pub const LANES: usize = 8;

/// One value for each of [`LANES`] independent problems that are solved in step.
pub type Lanes<S> = fearless_simd::f64x8<S>;

/// Runs plain loops compiled for the widest vectors of this CPU.
#[inline(always)]
pub fn dispatch<R>(work: impl FnOnce() -> R) -> R {
    dispatch_lanes!(Level::new(), _ => work())
}

/// Replaces each value by a function of it, which must be `#[inline(always)]` and hold no references.
#[inline(always)]
pub fn apply<T: Copy, D: Dimension>(values: &mut Array<T, D>, function: impl Fn(T) -> T) {
    let values = values.as_slice_memory_order_mut().expect("contiguous");
    dispatch(
        #[inline(always)]
        move || {
            for value in values {
                *value = function(*value);
            }
        },
    );
}

/// It starts on a cache line, so that in rows of whole vectors none straddles two.
pub fn aligned_zeros((rows, columns): (usize, usize)) -> Array2<f64> {
    let room = Array1::<f64>::zeros(rows * columns + LANES);
    let start = room.as_ptr().align_offset(LANES * size_of::<f64>()).min(LANES);
    room.slice_move(s![start..start + rows * columns])
        .into_shape_with_order((rows, columns))
        .expect("sized above")
}

/// The entries of a contiguous array, a vector at a time. A last, partial one is left out.
#[inline(always)]
pub fn vectors<D: Dimension>(values: &Array<f64, D>) -> &[[f64; LANES]] {
    values.as_slice().expect("standard layout").as_chunks().0
}

#[inline(always)]
pub fn vectors_mut<D: Dimension>(values: &mut Array<f64, D>) -> &mut [[f64; LANES]] {
    values.as_slice_mut().expect("standard layout").as_chunks_mut().0
}

/// Adds to `sums` each row times its weight.
pub fn add_weighted<'a>(sums: &mut [f64], rows: impl Iterator<Item = (&'a [f64], f64)>) {
    dispatch(
        #[inline(always)]
        || {
            for (row, weight) in rows {
                sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += weight * value);
            }
        },
    );
}

pub fn all_finite(values: &[f64]) -> bool {
    dispatch(
        #[inline(always)]
        || values.iter().fold(true, |all, value| all & value.is_finite()),
    )
}
