//! NumPy's `.npy`, in memory.

use ndarray::{Array, ArrayView, Dimension};
use ndarray_npy::{ReadNpyExt, WriteNpyExt};
pub use ndarray_npy::{ReadableElement, WritableElement};

use crate::Error;

/// Always in C order, so that the bytes depend on the values alone.
pub fn encode<T: WritableElement + Clone, D: Dimension>(array: ArrayView<T, D>) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::with_capacity(128 + array.len() * size_of::<T>());
    array.as_standard_layout().write_npy(&mut bytes).map_err(|error| Error(error.to_string()))?;
    Ok(bytes)
}

pub fn decode<T: ReadableElement, D: Dimension>(bytes: &[u8]) -> Result<Array<T, D>, Error> {
    Array::read_npy(bytes).map_err(|error| Error(error.to_string()))
}
