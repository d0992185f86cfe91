//! The line-of-sight integrals: C_ab(ℓ) = ∫ dz W_a W_b P((ℓ + ½)/χ, z) / (H χ²).
//!
//! Only the smooth factors are sampled on the redshift nodes. Each n(z) is integrated exactly,
//! once, against the cubics that interpolate them, so narrow or noisy distributions cost nothing.

mod spectra;
mod weights;

use lssflow_numerics::interpolate::{chebyshev_nodes, cubic_weights, lagrange_weights};
use lssflow_numerics::linalg::matmul;
use lssflow_numerics::linspace;
use lssflow_numerics::quadrature::gauss_legendre;
use lssflow_numerics::simd::LANES;
use ndarray::{Array2, aview1, aview2};

use crate::background::{Contents, Densities};
use crate::redshifts::RedshiftBins;
pub use spectra::Kernel;
use weights::Stencil;
pub use weights::Weights;

/// Nodes are even in ln(z + CROWDING), because k = ℓ/χ changes fastest nearby.
const CROWDING: f64 = 0.3;
/// Of an n(z) of unit area. Sums skip the redshifts where it is less.
const NEGLIGIBLE_DENSITY: f64 = 1e-12;
/// The densities are near exponentials of ln(1 + z), so this many values give them all.
const COARSE_NODES: usize = 20;

/// The background on the redshift nodes.
pub struct Geometry {
    pub contents: Vec<Contents>,
    /// ρ_m over what it would be if matter were conserved and had the given Ω_m.
    pub matter_ratio: Vec<f64>,
    /// H, in 1/Mpc.
    pub hubble: Vec<f64>,
    /// χ, in Mpc.
    pub distance: Vec<f64>,
}

pub struct LineOfSight {
    pub z: Vec<f64>,
    /// Of the distributions as they were given.
    pub weights: Weights,
    /// Integrates dz from 0 to the first node.
    foreground: Vec<(f64, f64)>,
    /// Where the background is computed.
    coarse: Vec<f64>,
    /// Interpolates from there to the nodes, and then the foreground's.
    from_coarse: Array2<f64>,
    /// Integrate dz over each interval.
    intervals: Vec<Stencil>,
    /// Integrate dz over the whole range.
    plain: Vec<f64>,
}

impl LineOfSight {
    /// `bin_of` gives each field's bin.
    pub fn new(bins: &RedshiftBins, bin_of: Vec<usize>, [z_min, z_max]: [f64; 2], nodes: usize) -> Self {
        let (first, last) = ((z_min + CROWDING).ln(), (z_max + CROWDING).ln());
        let (nodes, foreground) = (nodes.next_multiple_of(LANES), gauss_legendre(0.0, z_min, 4));
        let z = Vec::from_iter(linspace(first, last, nodes).map(|u| u.exp() - CROWDING));
        let coarse = chebyshev_nodes(0.0, z_max.ln_1p(), COARSE_NODES);
        let mut from_coarse = Array2::zeros((COARSE_NODES, nodes + foreground.len()));
        for (mut weights, z) in
            from_coarse.columns_mut().into_iter().zip(z.iter().chain(foreground.iter().map(|(z, _)| z)))
        {
            weights.assign(&aview1(&Vec::from_iter(lagrange_weights(&coarse, z.ln_1p()))));
        }
        let mut this = Self {
            z,
            coarse: coarse.into_iter().map(f64::exp_m1).collect(),
            from_coarse,
            weights: Weights::zeros(bin_of, bins.count(), nodes),
            foreground,
            intervals: vec![[0.0; 4]; nodes - 1],
            plain: vec![0.0; nodes],
        };
        let (rule, mut present) = (gauss_legendre(0.0, 1.0, 2), Vec::new());
        let mut knots: Vec<f64> = bins.z.iter().copied().filter(|z| (z_min..z_max).contains(z)).collect();
        knots.extend(&this.z);
        knots.sort_by(f64::total_cmp);
        for cell in knots.windows(2) {
            let (start, width) = (cell[0], cell[1] - cell[0]);
            let after = bins.z.partition_point(|&node| node <= 0.5 * (cell[0] + cell[1]));
            for (z, dz) in rule.iter().map(|(t, weight)| (start + t * width, weight * width)) {
                find_present(bins, after, z, &mut present);
                let position = ((z + CROWDING).ln() - first) / (last - first) * (nodes - 1) as f64;
                this.add_point(position, z, dz, &present);
            }
        }
        this
    }

    /// The redshift at a fractional node.
    pub(crate) fn redshift_at(&self, position: f64) -> f64 {
        let [first, last] = [self.z[0], self.z[self.z.len() - 1]].map(|z| z + CROWDING);
        first * (last / first).powf(position / (self.z.len() - 1) as f64) - CROWDING
    }

    /// Adds one quadrature point, at a fractional node `position`, with the bins there and their densities.
    fn add_point(&mut self, position: f64, z: f64, dz: f64, present: &[(usize, f64)]) {
        let interval = (position as usize).min(self.z.len() - 2);
        let (first, cubics) = cubic_weights(position, self.z.len());
        let times = |factor: f64| cubics.map(|cubic| cubic * dz * factor);
        for (offset, weight) in times(1.0).into_iter().enumerate() {
            self.intervals[interval][offset] += weight;
            self.plain[first + offset] += weight;
        }
        for (count, &(i, n_i)) in (1..).zip(present) {
            self.weights.add_sources(i, interval, n_i * dz, times(n_i / z));
            self.weights.add_single(i, first, times(n_i));
            present[..count]
                .iter()
                .for_each(|&(j, n_j)| self.weights.add_double([i, j], first, times(n_i * n_j)));
        }
    }

    /// The values of each interval's stencil.
    fn stencils(values: &[f64]) -> impl Iterator<Item = &Stencil> {
        (0..values.len() - 1)
            .map(|interval| values[interval.clamp(1, values.len() - 3) - 1..].first_chunk().expect("clamped"))
    }

    /// `at` gives the densities and the matter ratio at a redshift.
    pub fn geometry(&self, at: impl Fn(f64) -> (Densities, f64)) -> Geometry {
        let known = self
            .coarse
            .iter()
            .map(|&z| at(z))
            .map(|(d, ratio)| [d.total(), d.matter(), d.dark_inertia(), ratio]);
        let table = matmul(aview2(&Vec::from_iter(known)).t(), self.from_coarse.view());
        let [total, matter, inertia, ratio] = [0, 1, 2, 3].map(|index| row(&table, index));
        let hubble = |(total, z): (&f64, &f64)| total.sqrt() * (1.0 + z);
        let foreground = total[self.z.len()..].iter().zip(&self.foreground);
        let mut reached: f64 = foreground.map(|(total, (z, dz))| dz / hubble((total, z))).sum();
        let hubble = Vec::from_iter(total.iter().zip(&self.z).map(hubble));
        let slowness = Vec::from_iter(hubble.iter().map(|hubble| 1.0 / hubble));
        let mut distance = vec![reached; self.z.len()];
        for ((distance, weights), values) in
            distance[1..].iter_mut().zip(&self.intervals).zip(Self::stencils(&slowness))
        {
            reached += dot(weights, values);
            *distance = reached;
        }
        let contents = (0..self.z.len()).map(|i| Contents::new(matter[i], inertia[i], total[i]));
        Geometry {
            contents: contents.collect(),
            matter_ratio: ratio[..self.z.len()].to_vec(),
            hubble,
            distance,
        }
    }

    /// ∫_z dz′ n(z′) (1 − χ/χ′), as [field, node]. It is left at zero for fields that are not `wanted`.
    pub fn lensing_efficiency(
        &self,
        weights: &Weights,
        distance: &[f64],
        wanted: impl Fn(usize) -> bool,
    ) -> Array2<f64> {
        // z/χ is smooth where 1/χ is not.
        let ratio: Vec<f64> = self.z.iter().zip(distance).map(|(z, distance)| z / distance).collect();
        let ratios = Vec::from_iter(Self::stencils(&ratio).copied());
        let mut efficiency = Array2::zeros((weights.bin_of.len(), self.z.len()));
        for (field, &bin) in weights.bin_of.iter().enumerate().filter(|(field, _)| wanted(*field)) {
            let (mut beyond, mut inverse_distance) = (0.0, 0.0);
            let nodes =
                efficiency.row_mut(field).into_slice().expect("standard layout").iter_mut().zip(distance);
            let intervals = row(&weights.sources, bin).iter().zip(row(&weights.shares, bin)).zip(&ratios);
            for ((efficiency, distance), ((stencil, share), ratios)) in nodes.zip(intervals).rev() {
                beyond += share;
                inverse_distance += dot(stencil, ratios);
                *efficiency = beyond - distance * inverse_distance;
            }
        }
        efficiency
    }
}

/// Lists the bins that have galaxies at `z`, with their densities. `after` is their first node beyond it.
fn find_present(bins: &RedshiftBins, after: usize, z: f64, present: &mut Vec<(usize, f64)>) {
    present.clear();
    if (1..bins.z.len()).contains(&after) {
        let share = (z - bins.z[after - 1]) / (bins.z[after] - bins.z[after - 1]);
        let densities = bins.density.outer_iter().map(|n| n[after - 1] + share * (n[after] - n[after - 1]));
        present.extend(densities.enumerate().filter(|(_, n)| n.abs() > NEGLIGIBLE_DENSITY));
    }
}

#[inline(always)]
fn dot(a: &Stencil, b: &Stencil) -> f64 {
    (a[0] * b[0] + a[2] * b[2]) + (a[1] * b[1] + a[3] * b[3])
}

#[inline(always)]
fn row<T>(table: &Array2<T>, row: usize) -> &[T] {
    &table.as_slice().expect("standard layout")[row * table.ncols()..][..table.ncols()]
}
