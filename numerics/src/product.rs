//! Matrix products. Those small enough to stay in cache skip the packing that would take `gemm` most of its time.

use fearless_simd::SimdFloatElement;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Ix2, LinalgScalar, RawArrayViewMut};

use crate::simd::*;

/// The largest b that stays in cache.
const SMALL_BYTES: usize = 1 << 20;
/// Past this many columns, a must be in rows too.
const SHORT: usize = 512;
const WIDEST_VECTOR_BYTES: usize = 64;

/// What happens to each entry of a product before it is stored.
#[derive(Clone, Copy)]
pub enum Finish<'a, T> {
    Plain,
    /// max(entry + its column's bias, floor)
    Activate {
        biases: &'a [T],
        floor: T,
    },
    /// Zero wherever this matrix, of the product's shape and in rows, is not positive.
    Gate(&'a [T]),
}

/// `f32` or `f64`.
pub trait Float: LinalgScalar + SimdFloatElement + PartialOrd {
    /// [`write`], compiled once.
    #[doc(hidden)]
    unsafe fn write(
        out: RawArrayViewMut<Self, Ix2>,
        a: ArrayView2<Self>,
        b: ArrayView2<Self>,
        finish: Finish<Self>,
    );
}

macro_rules! float {
    ($($type:ty),*) => {$(
        impl Float for $type {
            unsafe fn write(out: RawArrayViewMut<Self, Ix2>, a: ArrayView2<Self>, b: ArrayView2<Self>, finish: Finish<Self>) {
                // SAFETY: the caller's promise is passed on.
                unsafe { write(out, a, b, finish) }
            }
        }
    )*};
}
float!(f32, f64);

/// # Safety
/// `out` must be ours alone to write, and initialised if it is to `accumulate`.
unsafe fn packed<T: Float>(
    out: &mut RawArrayViewMut<T, Ix2>,
    accumulate: bool,
    a: ArrayView2<T>,
    b: ArrayView2<T>,
) {
    let ((rows, inner), columns) = (a.dim(), b.ncols());
    assert!(out.dim() == (rows, columns) && b.nrows() == inner, "matrix shapes do not match");
    let (out_rows, out_columns) = (out.strides()[0], out.strides()[1]);
    // SAFETY: the shapes agree, and each pointer comes with its own view's strides.
    unsafe {
        gemm::gemm(
            rows,
            columns,
            inner,
            out.as_mut_ptr(),
            out_columns,
            out_rows,
            accumulate,
            a.as_ptr(),
            a.strides()[1],
            a.strides()[0],
            b.as_ptr(),
            b.strides()[1],
            b.strides()[0],
            T::one(),
            T::one(),
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}

/// The shapes agree, and the rows of `out` and of `b` are contiguous and at least one vector long.
struct Small<'a, T> {
    out: RawArrayViewMut<T, Ix2>,
    a: ArrayView2<'a, T>,
    b: ArrayView2<'a, T>,
    finish: Finish<'a, T>,
}

impl<T: Float> Small<'_, T> {
    /// In tiles of `R` rows and `V` vectors, which stay in registers. The last ones overlap their neighbours.
    /// Each entry is summed in order, so the tiling changes no bit.
    #[inline(always)]
    fn by_tiles<S: Simd, const R: usize, const V: usize>(&mut self, simd: S) {
        let (lanes, (rows, inner), columns) = (T::Native::<S>::LEN, self.a.dim(), self.b.ncols());
        let (vectors, zero) = (columns.div_ceil(lanes), T::Native::<S>::splat(simd, T::zero()));
        assert!(rows >= R && vectors >= V && columns >= lanes);
        let (a_row, a_step, b_step) = (self.a.strides()[0], self.a.strides()[1], self.b.strides()[0]);
        for vector in (0..vectors).step_by(V) {
            let first = vector.min(vectors - V) * lanes;
            let mut places = [first; V];
            (0..V).for_each(|v| places[v] += v * lanes);
            places[V - 1] = places[V - 1].min(columns - lanes);
            for row in (0..rows).step_by(R).map(|row| row.min(rows - R)) {
                let (mut a, mut b) = (self.a.as_ptr().wrapping_offset(row as isize * a_row), self.b.as_ptr());
                let (mut sums, mut factors) = ([[zero; V]; R], [zero; V]);
                for _ in 0..inner {
                    for v in 0..V {
                        // SAFETY: a vector from each of `places` lies within a row of b.
                        factors[v] = SimdBase::from_slice(simd, unsafe {
                            std::slice::from_raw_parts(b.add(places[v]), lanes)
                        });
                    }
                    for (r, sums) in sums.iter_mut().enumerate() {
                        // SAFETY: the tile's rows are rows of a.
                        let entry = T::Native::<S>::splat(simd, unsafe { *a.offset(r as isize * a_row) });
                        for v in 0..V {
                            sums[v] = entry.mul_add(factors[v], sums[v]);
                        }
                    }
                    (a, b) = (a.wrapping_offset(a_step), b.wrapping_offset(b_step));
                }
                match self.finish {
                    Finish::Plain => self.store(
                        row,
                        places,
                        sums,
                        #[inline(always)]
                        |sum, _, _| sum,
                    ),
                    Finish::Activate { biases, floor } => self.store(
                        row,
                        places,
                        sums,
                        #[inline(always)]
                        |sum, _, column| {
                            (sum + T::Native::<S>::from_slice(simd, &biases[column..][..lanes]))
                                .max(T::Native::<S>::splat(simd, floor))
                        },
                    ),
                    Finish::Gate(values) => self.store(
                        row,
                        places,
                        sums,
                        #[inline(always)]
                        |sum, row, column| {
                            T::Native::<S>::from_slice(simd, &values[row * columns + column..][..lanes])
                                .simd_gt(zero)
                                .select(sum, zero)
                        },
                    ),
                }
            }
        }
    }

    #[inline(always)]
    fn store<S: Simd, X: SimdBase<S, Element = T>, const R: usize, const V: usize>(
        &mut self,
        row: usize,
        places: [usize; V],
        sums: [[X; V]; R],
        finish: impl Fn(X, usize, usize) -> X,
    ) {
        let (out, stride) = (self.out.as_mut_ptr(), self.out.strides()[0]);
        for (r, sums) in sums.iter().enumerate() {
            for v in 0..V {
                let value = finish(sums[v], row + r, places[v]);
                // SAFETY: the vector fits there as it does in b.
                unsafe {
                    out.offset((row + r) as isize * stride)
                        .add(places[v])
                        .copy_from_nonoverlapping(value.as_slice().as_ptr(), X::LEN)
                };
            }
        }
    }

    #[inline(always)]
    fn multiply<S: Simd>(&mut self, simd: S) {
        let (vectors, has_32_registers) = (self.b.ncols().div_ceil(T::Native::<S>::LEN), S::f32s::LEN == 16);
        let rows = self.a.nrows();
        match (rows >= 8, vectors) {
            (false, 8..) => self.by_tiles::<S, 1, 8>(simd),
            (false, 2..) => self.by_tiles::<S, 1, 2>(simd),
            (false, _) => self.by_tiles::<S, 1, 1>(simd),
            (true, 3) if has_32_registers && rows == 10 => self.by_tiles::<S, 5, 3>(simd),
            (true, 3 | 5 | 6 | 9) if has_32_registers => self.by_tiles::<S, 6, 3>(simd),
            (true, 4..) if has_32_registers => self.by_tiles::<S, 6, 4>(simd),
            (true, 2) if has_32_registers && rows.is_multiple_of(8) => self.by_tiles::<S, 8, 2>(simd),
            (true, 2..) => self.by_tiles::<S, 6, 2>(simd),
            (true, _) => self.by_tiles::<S, 8, 1>(simd),
        }
    }
}

/// # Safety
/// `out` must be ours alone to write. It need not be initialised.
unsafe fn write<T: Float>(
    mut out: RawArrayViewMut<T, Ix2>,
    a: ArrayView2<T>,
    b: ArrayView2<T>,
    finish: Finish<T>,
) {
    let ((rows, inner), columns) = (a.dim(), b.ncols());
    assert!(out.dim() == (rows, columns) && b.nrows() == inner, "matrix shapes do not match");
    let is_in_rows =
        b.strides()[1] == 1 && out.strides()[1] == 1 && columns * size_of::<T>() >= WIDEST_VECTOR_BYTES;
    if is_in_rows
        && rows > 0
        && (inner <= SHORT || a.strides()[1] == 1)
        && b.len() * size_of::<T>() <= SMALL_BYTES
    {
        let mut small = Small { out, a: a.view(), b: b.view(), finish };
        return dispatch_lanes!(Level::new(), simd => small.multiply(simd));
    }
    // SAFETY: `out` is ours, and `packed` initialises it.
    let mut out = unsafe {
        packed(&mut out, false, a, b);
        out.deref_into_view_mut()
    };
    if matches!(finish, Finish::Plain) {
        return;
    }
    let entries = out.as_slice_mut().expect("standard layout").iter_mut();
    let at_least = |value: T, floor: T| if value > floor { value } else { floor };
    match finish {
        Finish::Plain => {}
        Finish::Activate { biases: &[bias], floor } => {
            entries.for_each(|entry| *entry = at_least(*entry + bias, floor))
        }
        Finish::Activate { biases, floor } => entries
            .zip(biases.iter().cycle())
            .for_each(|(entry, &bias)| *entry = at_least(*entry + bias, floor)),
        Finish::Gate(values) => entries
            .zip(values)
            .for_each(|(entry, &value)| *entry = if value > T::zero() { *entry } else { T::zero() }),
    }
}

/// out = finish(a b), for an `out` in standard layout.
pub fn matmul_finished<T: Float>(
    mut out: ArrayViewMut2<T>,
    a: ArrayView2<T>,
    b: ArrayView2<T>,
    finish: Finish<T>,
) {
    // SAFETY: `out` is borrowed exclusively.
    unsafe { T::write(out.raw_view_mut(), a, b, finish) }
}

/// out = a b
pub fn matmul_into<T: Float>(out: ArrayViewMut2<T>, a: ArrayView2<T>, b: ArrayView2<T>) {
    matmul_finished(out, a, b, Finish::Plain);
}

/// out += a b
pub fn matmul_add<T: Float>(mut out: ArrayViewMut2<T>, a: ArrayView2<T>, b: ArrayView2<T>) {
    // SAFETY: `out` is borrowed exclusively, and initialised.
    unsafe { packed(&mut out.raw_view_mut(), true, a, b) }
}

pub fn matmul<T: Float>(a: ArrayView2<T>, b: ArrayView2<T>) -> Array2<T> {
    let mut out = Array2::<T>::uninit((a.nrows(), b.ncols()));
    // SAFETY: `out` is new, and every entry is written.
    unsafe {
        T::write(out.raw_view_mut().cast(), a, b, Finish::Plain);
        out.assume_init()
    }
}
