//! The distributions, as weights on the redshift nodes.

use ndarray::{Array2, Axis};

/// Weights on four neighbouring nodes, for one interval between nodes.
pub type Stencil = [f64; 4];

/// The integrals of the distributions against each node's cubic.
#[derive(Clone)]
pub struct Weights {
    /// Fields may share a distribution.
    pub(crate) bin_of: Vec<usize>,
    /// Integrate n(z) dz/z over each interval, [bin, interval].
    pub(super) sources: Array2<Stencil>,
    /// The share of galaxies in each interval, [bin, interval].
    pub(super) shares: Array2<f64>,
    /// Integrate n_i dz over the whole range, [bin, node].
    pub(super) single: Array2<f64>,
    /// The same for n_i n_j, [pair, node].
    pub(super) double: Array2<f64>,
}

/// The row of [`Weights::double`] for two bins, in either order.
#[inline(always)]
pub fn pair_row([i, j]: [usize; 2]) -> usize {
    i.max(j) * (i.max(j) + 1) / 2 + i.min(j)
}

#[inline(always)]
fn add_stencil(rows: &mut Array2<f64>, row: usize, first: usize, stencil: Stencil) {
    let start = row * rows.ncols() + first;
    let entries = &mut rows.as_slice_mut().expect("standard layout")[start..start + 4];
    entries.iter_mut().zip(stencil).for_each(|(entry, weight)| *entry += weight);
}

impl Weights {
    pub(crate) fn zeros(bin_of: Vec<usize>, bins: usize, nodes: usize) -> Self {
        let (sources, shares) = (Array2::default((bins, nodes - 1)), Array2::zeros((bins, nodes - 1)));
        Self {
            bin_of,
            sources,
            shares,
            single: Array2::zeros((bins, nodes)),
            double: Array2::zeros((pair_row([bins, 0]), nodes)),
        }
    }

    #[inline(always)]
    pub(crate) fn add_sources(&mut self, bin: usize, interval: usize, share: f64, stencil: Stencil) {
        self.shares[[bin, interval]] += share;
        self.sources[[bin, interval]].iter_mut().zip(stencil).for_each(|(entry, weight)| *entry += weight);
    }

    #[inline(always)]
    pub(crate) fn add_single(&mut self, bin: usize, first: usize, stencil: Stencil) {
        add_stencil(&mut self.single, bin, first, stencil);
    }

    #[inline(always)]
    pub(crate) fn add_double(&mut self, bins: [usize; 2], first: usize, stencil: Stencil) {
        add_stencil(&mut self.double, pair_row(bins), first, stencil);
    }

    /// These weights less `other`, which has a bin for each field.
    pub(crate) fn by_field_less(&self, other: &Self) -> Self {
        let (bins, own) = (&self.bin_of, |rows: &Array2<f64>| rows.select(Axis(0), &self.bin_of));
        let pairs: Vec<usize> =
            (0..bins.len()).flat_map(|i| (0..=i).map(move |j| pair_row([bins[i], bins[j]]))).collect();
        let sources = Array2::from_shape_fn(other.sources.dim(), |(field, interval)| {
            std::array::from_fn(|i| {
                self.sources[[bins[field], interval]][i] - other.sources[[field, interval]][i]
            })
        });
        let double = self.double.select(Axis(0), &pairs) - &other.double;
        Self {
            bin_of: other.bin_of.clone(),
            sources,
            shares: own(&self.shares) - &other.shares,
            single: own(&self.single) - &other.single,
            double,
        }
    }

    /// With each bin multiplied by one factor where it is lensed, and by another where it clusters.
    pub(crate) fn scaled(&self, lensed: &[f64], clustered: &[f64]) -> Self {
        let mut scaled = self.clone();
        for (i, (&lensed, &factor)) in lensed.iter().zip(clustered).enumerate() {
            scaled.sources.row_mut(i).mapv_inplace(|stencil| stencil.map(|weight| weight * lensed));
            scaled.shares.row_mut(i).mapv_inplace(|share| share * lensed);
            scaled.single.row_mut(i).mapv_inplace(|weight| weight * factor);
            (0..=i).for_each(|j| {
                scaled.double.row_mut(pair_row([i, j])).mapv_inplace(|weight| weight * factor * clustered[j])
            });
        }
        scaled
    }
}
