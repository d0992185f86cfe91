//! The points at which a power spectrum is wanted.

use std::f64::consts::PI;

use lssflow_numerics::simd::*;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, s};

/// Each row has a redshift, and k is its row's factor times its column's, as in (1/χ) (ℓ + ½).
/// Tables on it repeat their last column to fill whole vectors, until they are turned into P.
pub struct Mesh<'a> {
    pub z: &'a [f64],
    /// From [`crate::power::PowerGrid::redshift_weights`].
    pub weights: ArrayView2<'a, f64>,
    rows: Factors,
    columns: Factors,
    /// The columns, without the padding.
    width: usize,
}

/// One vector of a table's entries.
pub struct Cell<S: Simd> {
    pub row: usize,
    /// Among the table's vectors.
    pub index: usize,
    pub k: Lanes<S>,
    pub ln_k: Lanes<S>,
}

struct Factors {
    values: Array1<f64>,
    logarithms: Array1<f64>,
}

impl Factors {
    fn new(values: Array1<f64>) -> Self {
        let mut logarithms = values.clone();
        apply(&mut logarithms, ln);
        Self { values, logarithms }
    }
}

impl<'a> Mesh<'a> {
    pub fn new(z: &'a [f64], weights: ArrayView2<'a, f64>, rows: Array1<f64>, columns: &[f64]) -> Self {
        let width = columns.len();
        let padded = Array1::from_shape_fn(width.next_multiple_of(LANES), |i| columns[i.min(width - 1)]);
        Self { z, weights, rows: Factors::new(rows), columns: Factors::new(padded), width }
    }

    /// [row, column], without the padding.
    pub fn wavenumbers(&self) -> Array2<f64> {
        Array2::from_shape_fn((self.z.len(), self.width), |(i, j)| {
            self.rows.values[i] * self.columns.values[j]
        })
    }

    /// The least and the greatest z, and k.
    pub fn ranges(&self) -> [[f64; 2]; 2] {
        let ends = |values: ArrayView1<f64>| {
            values.fold([f64::MAX, 0.0], |[low, high], &x| [low.min(x), high.max(x)])
        };
        let (rows, columns) = (ends(self.rows.values.view()), ends(self.columns.values.view()));
        [ends(self.z.into()), [0, 1].map(|end| rows[end] * columns[end])]
    }

    pub(crate) fn zeros(&self) -> Array2<f64> {
        aligned_zeros((self.z.len(), self.columns.values.len()))
    }

    /// Replaces each vector of a table by `update` of it, which must be `#[inline(always)]`.
    #[inline(always)]
    pub(crate) fn update<S: Simd>(
        &self,
        simd: S,
        table: &mut Array2<f64>,
        mut update: impl FnMut(Cell<S>, Lanes<S>) -> Lanes<S>,
    ) {
        let (k, ln_k) = (vectors(&self.columns.values), vectors(&self.columns.logarithms));
        for (row, values) in vectors_mut(table).chunks_exact_mut(k.len().max(1)).enumerate() {
            let (factor, ln_factor) = (self.rows.values[row], self.rows.logarithms[row]);
            for (column, (value, (own, ln_own))) in values.iter_mut().zip(k.iter().zip(ln_k)).enumerate() {
                let cell = Cell {
                    row,
                    index: row * k.len() + column,
                    k: Lanes::load_array_ref(simd, own) * factor,
                    ln_k: Lanes::load_array_ref(simd, ln_own) + ln_factor,
                };
                update(cell, Lanes::load_array_ref(simd, value)).store_array(value);
            }
        }
    }

    /// From Δ² to P = 2π² Δ²/k³ in Mpc³, without the padding.
    pub(crate) fn power(&self, mut variance: Array2<f64>) -> Array2<f64> {
        dispatch_lanes!(Level::new(), simd => self.update(
            simd,
            &mut variance,
            #[inline(always)]
            |Cell { k, .. }, variance| variance * (2.0 * PI * PI) / (k * k * k),
        ));
        variance.slice_move(s![.., ..self.width])
    }
}
