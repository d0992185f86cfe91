//! The Gaussian covariance of the spectra (arXiv:2403.14750, Eqs. 3.20 and 3.21):
//! Cov[C_ab, C_cd] = (T_ac T_bd + T_ad T_bc)/ν, with T = C + noise and ν = (2ℓ + 1) f_sky Δℓ.
//!
//! It is kept as T. With T = L Lᵀ, the entries of √(ν/2) L⁻¹ Δ L⁻ᵀ are white, so no matrix larger
//! than field × field is needed while a multipole bin keeps every pair of the fields that it uses.
//! After any other cut, the covariance of what is kept is factorised in full.

use std::collections::BTreeSet;
use std::f64::consts::SQRT_2;

use lssflow_numerics::linalg::{Triangular, cholesky, invert_lower, matmul_into};
use ndarray::{Array2, Array3, ArrayView1, ArrayView2, Axis};

use crate::layout::DataLayout;
use crate::redshifts::Samples;
use crate::survey::Survey;
use crate::{Error, Result};

/// The most numbers in the full covariances of all multipole bins together.
pub const MAX_DENSE_ENTRIES: usize = 200_000_000;

pub struct GaussianCovariance {
    pairs: Vec<(usize, usize)>,
    /// T, [ℓ, field, field].
    total: Array3<f64>,
    /// ν of each multipole bin.
    modes: Vec<f64>,
    /// [ℓ, spectrum]
    kept: Array2<bool>,
    blocks: Vec<Block>,
}

/// The whitening of one multipole bin.
enum Block {
    /// With the inverse of L (2/ν)^¼, stored by columns.
    Fields(FieldPairs, Array2<f64>),
    /// The spectra kept, and the Cholesky factor of their covariance.
    Dense(Vec<usize>, Triangular),
}

/// Spectra that are every pair of some fields.
struct FieldPairs {
    fields: Vec<usize>,
    /// Each spectrum, and the positions of its two fields in `fields`.
    spectra: Vec<(usize, usize, usize)>,
}

impl FieldPairs {
    fn of(pairs: &[(usize, usize)], spectra: &[usize]) -> Option<Self> {
        let fields: BTreeSet<usize> =
            spectra.iter().flat_map(|&spectrum| <[usize; 2]>::from(pairs[spectrum])).collect();
        let fields = Vec::from_iter(fields);
        let position = |field: usize| fields.partition_point(|&other| other < field);
        let spectra: Vec<_> =
            spectra.iter().map(|&i| (i, position(pairs[i].0), position(pairs[i].1))).collect();
        (!spectra.is_empty() && 2 * spectra.len() == fields.len() * (fields.len() + 1))
            .then_some(Self { fields, spectra })
    }

    /// L (2/ν)^¼
    fn factor(&self, total: ArrayView2<f64>, modes: f64) -> Option<Array2<f64>> {
        let total = total.select(Axis(0), &self.fields).select(Axis(1), &self.fields);
        Some(cholesky(total.view())? * (2.0 / modes).powf(0.25))
    }

    /// X → A X Aᵀ, scaling the off-diagonal entries before and after. Other spectra become zero.
    fn transform(&self, entries: &mut [f64], a: ArrayView2<f64>, [before, after]: [f64; 2], work: &mut Work) {
        let size = a.nrows();
        if work[0].nrows() != size {
            *work = [(); 2].map(|()| Array2::zeros((size, size)));
        }
        let [matrix, half] = work;
        let flat = matrix.as_slice_mut().expect("standard layout");
        for &(spectrum, i, j) in &self.spectra {
            let value = entries[spectrum] * if i == j { 1.0 } else { before };
            (flat[i * size + j], flat[j * size + i]) = (value, value);
        }
        // Products are fastest with the right factor in rows.
        let transposed = a.t();
        matmul_into(half.view_mut(), a, matrix.view());
        matmul_into(matrix.view_mut(), half.view(), transposed.as_standard_layout().view());
        if self.spectra.len() < entries.len() {
            entries.fill(0.0);
        }
        let flat = matrix.as_slice().expect("standard layout");
        for &(spectrum, i, j) in &self.spectra {
            entries[spectrum] = flat[i * size + j] * if i == j { 1.0 } else { after };
        }
    }
}

/// Two matrices that [`FieldPairs::transform`] reuses from bin to bin.
type Work = [Array2<f64>; 2];

/// T of one multipole bin, [field, field].
pub(crate) fn total_power(
    pairs: &[(usize, usize)],
    spectra: impl Iterator<Item = f64>,
    noise: &[f64],
) -> Array2<f64> {
    let mut total = Array2::from_diag(&ndarray::aview1(noise));
    for (&(a, b), value) in pairs.iter().zip(spectra) {
        total[[a, b]] += value;
        total[[b, a]] = total[[a, b]];
    }
    total
}

fn indices(kept: ArrayView1<bool>) -> Vec<usize> {
    (0..kept.len()).filter(|&index| kept[index]).collect()
}

fn not_positive(ell: f64) -> Error {
    Error::Invalid(format!("the covariance at ℓ = {ell:.0} is not positive definite"))
}

impl GaussianCovariance {
    pub fn of_survey(
        layout: &DataLayout,
        spectra: ArrayView2<f64>,
        survey: &Survey,
        samples: &Samples,
    ) -> Result<Self> {
        let (pairs, noise) = (layout.pairs(), survey.noise(samples));
        let mut total = Array3::zeros((layout.ell.len(), layout.fields(), layout.fields()));
        for (mut matrix, spectra) in total.outer_iter_mut().zip(spectra.rows()) {
            matrix.assign(&total_power(&pairs, spectra.iter().copied(), &noise));
        }
        Self::new(layout, total, survey.modes(layout), survey.kept(layout))
    }

    /// How many numbers the full covariances that these cuts call for would hold.
    pub fn dense_entries(layout: &DataLayout, kept: &Array2<bool>) -> usize {
        let pairs = layout.pairs();
        let cut = kept.rows().into_iter().filter(|row| row.iter().any(|kept| !kept)).map(indices);
        cut.filter(|spectra| FieldPairs::of(&pairs, spectra).is_none())
            .map(|spectra| spectra.len().pow(2))
            .sum()
    }

    pub fn new(layout: &DataLayout, total: Array3<f64>, modes: Vec<f64>, kept: Array2<bool>) -> Result<Self> {
        let mut this = Self { pairs: layout.pairs(), total, modes, kept, blocks: vec![] };
        let block = |(i, &ell): (usize, &f64)| {
            let spectra = indices(this.kept.row(i));
            Ok(match FieldPairs::of(&this.pairs, &spectra) {
                Some(fields) => {
                    let lower = fields.factor(this.total.index_axis(Axis(0), i), this.modes[i]);
                    let inverse = invert_lower(lower.ok_or_else(|| not_positive(ell))?.view());
                    Block::Fields(fields, inverse.t().as_standard_layout().into_owned().reversed_axes())
                }
                None => {
                    let factor =
                        Triangular::cholesky(spectra.len(), |a, b| this.entry(i, spectra[a], spectra[b]));
                    Block::Dense(spectra, factor.map_err(|_| not_positive(ell))?)
                }
            })
        };
        this.blocks = layout.ell.iter().enumerate().map(block).collect::<Result<_>>()?;
        Ok(this)
    }

    /// The covariance of two spectra in multipole bin `i`.
    pub fn entry(&self, i: usize, first: usize, second: usize) -> f64 {
        let ((a, b), (c, d), t) = (self.pairs[first], self.pairs[second], |a, b| self.total[[i, a, b]]);
        (t(a, c) * t(b, d) + t(a, d) * t(b, c)) / self.modes[i]
    }

    pub fn total(&self) -> &Array3<f64> {
        &self.total
    }

    pub fn modes(&self) -> &[f64] {
        &self.modes
    }

    pub fn kept(&self) -> &Array2<bool> {
        &self.kept
    }

    /// The standard deviation of each spectrum, kept or not, [ℓ, spectrum].
    pub fn errors(&self) -> Array2<f64> {
        Array2::from_shape_fn(self.kept.dim(), |(i, spectrum)| self.entry(i, spectrum, spectrum).sqrt())
    }

    /// Applies W to a flattened data vector. W Cov Wᵀ is 1 on the entries kept, and the others become 0.
    pub fn whiten(&self, vector: &mut [f64]) {
        let mut work = Work::default();
        for (entries, block) in vector.chunks_exact_mut(self.pairs.len()).zip(&self.blocks) {
            match block {
                Block::Fields(fields, inverse) => {
                    fields.transform(entries, inverse.view(), [1.0, SQRT_2], &mut work)
                }
                Block::Dense(spectra, lower) => on_subset(entries, spectra, |kept| lower.solve(kept)),
            }
        }
    }

    /// Applies Wᵀ.
    pub fn whiten_transposed(&self, vector: &mut [f64]) {
        let mut work = Work::default();
        for (entries, block) in vector.chunks_exact_mut(self.pairs.len()).zip(&self.blocks) {
            match block {
                Block::Fields(fields, inverse) => {
                    fields.transform(entries, inverse.t(), [1.0 / SQRT_2, 2.0], &mut work)
                }
                Block::Dense(spectra, lower) => {
                    on_subset(entries, spectra, |kept| lower.solve_transposed(kept))
                }
            }
        }
    }

    /// Turns unit normals into noise on every entry, so that cuts select from one realisation.
    pub fn colour(&self, vector: &mut [f64]) -> Result<()> {
        let mut work = Work::default();
        let all = FieldPairs::of(&self.pairs, &Vec::from_iter(0..self.pairs.len()))
            .expect("a layout has every pair");
        for ((entries, total), &modes) in
            vector.chunks_exact_mut(self.pairs.len()).zip(self.total.outer_iter()).zip(&self.modes)
        {
            let lower = all
                .factor(total, modes)
                .ok_or_else(|| Error::Invalid("the uncut covariance is not positive definite".into()))?;
            all.transform(entries, lower.view(), [1.0 / SQRT_2, 1.0], &mut work);
        }
        Ok(())
    }
}

/// Applies `transform` to some of the entries, and zeroes the rest.
fn on_subset(entries: &mut [f64], subset: &[usize], transform: impl FnOnce(&mut [f64])) {
    let mut kept: Vec<f64> = subset.iter().map(|&index| entries[index]).collect();
    transform(&mut kept);
    entries.fill(0.0);
    subset.iter().zip(kept).for_each(|(&index, value)| entries[index] = value);
}
