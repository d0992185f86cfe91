//! The line-of-sight integrals: C_ab(ℓ) = ∫ dz W_a W_b P((ℓ + ½)/χ, z) / (H χ²).
//!
//! Only the smooth factors are sampled on the redshift nodes. Each n(z) is integrated exactly,
//! once, against the cubics that interpolate them, so narrow or noisy distributions cost nothing.

use lssflow_numerics::interpolate::{cubic_weights, linear};
use lssflow_numerics::linalg::matmul;
use lssflow_numerics::linspace;
use lssflow_numerics::quadrature::gauss_legendre;
use lssflow_numerics::simd::dispatch;
use ndarray::{Array2, Array3, ArrayView2, s};

use crate::background::{Background, Densities};
use crate::redshifts::RedshiftBins;

/// Nodes are even in ln(z + CROWDING), because k = ℓ/χ changes fastest nearby.
const CROWDING: f64 = 0.3;

/// W(z) = smooth(z) + local(z) × n_bin(z), on the redshift nodes.
pub struct Kernel {
    pub bin: usize,
    pub smooth: Vec<f64>,
    pub local: Vec<f64>,
}

/// The background on the redshift nodes.
pub struct Geometry {
    pub densities: Vec<Densities>,
    /// H, in 1/Mpc.
    pub hubble: Vec<f64>,
    /// χ, in Mpc.
    pub distance: Vec<f64>,
}

/// Weights on four neighbouring nodes, for one interval between nodes.
type Stencil = [f64; 4];

pub struct LineOfSight {
    pub z: Vec<f64>,
    /// Integrates dz from 0 to the first node.
    foreground: Vec<(f64, f64)>,
    /// Integrate dz over each interval.
    intervals: Vec<Stencil>,
    /// Integrate n(z) dz/z over each interval, [bin, interval].
    sources: Array2<Stencil>,
    /// The share of galaxies beyond each node, [bin, node].
    beyond: Array2<f64>,
    /// Integrate dz, n_i dz and n_i n_j dz over the whole range.
    plain: Vec<f64>,
    single: Array2<f64>,
    double: Array3<f64>,
}

impl LineOfSight {
    pub fn new(bins: &RedshiftBins, [z_min, z_max]: [f64; 2], nodes: usize) -> Self {
        let (first, last) = ((z_min + CROWDING).ln(), (z_max + CROWDING).ln());
        let count = bins.count();
        let mut this = Self {
            z: linspace(first, last, nodes).map(|u| u.exp() - CROWDING).collect(),
            foreground: gauss_legendre(0.0, z_min, 4),
            intervals: vec![[0.0; 4]; nodes - 1],
            sources: Array2::default((count, nodes - 1)),
            beyond: Array2::zeros((count, nodes)),
            plain: vec![0.0; nodes],
            single: Array2::zeros((count, nodes)),
            double: Array3::zeros((count, count, nodes)),
        };
        let mut knots: Vec<f64> = bins.z.iter().copied().filter(|z| (z_min..z_max).contains(z)).collect();
        knots.extend(&this.z);
        knots.sort_by(f64::total_cmp);
        let (rule, mut n) = (gauss_legendre(0.0, 1.0, 2), vec![0.0; count]);
        let rows: Vec<Vec<f64>> = bins.density.rows().into_iter().map(|row| row.to_vec()).collect();
        let points = knots.windows(2).flat_map(|cell| {
            rule.iter()
                .map(move |(t, weight)| (cell[0] + t * (cell[1] - cell[0]), weight * (cell[1] - cell[0])))
        });
        for (z, dz) in points {
            let tabulated = (bins.z[0]..=bins.z[bins.z.len() - 1]).contains(&z);
            for (n, row) in n.iter_mut().zip(&rows) {
                *n = if tabulated { linear(&bins.z, row, z) } else { 0.0 };
            }
            this.add_point(((z + CROWDING).ln() - first) / (last - first) * (nodes - 1) as f64, z, dz, &n);
        }
        for node in (0..nodes - 1).rev() {
            let (mut near, far) = this.beyond.multi_slice_mut((s![.., node], s![.., node + 1]));
            near += &far;
        }
        this
    }

    /// Adds one quadrature point, at a fractional node `position`, where the bins have densities `n`.
    fn add_point(&mut self, position: f64, z: f64, dz: f64, n: &[f64]) {
        let interval = (position as usize).min(self.z.len() - 2);
        let (first, weights) = cubic_weights(position, self.z.len());
        for (offset, weight) in weights.into_iter().map(|weight| weight * dz).enumerate() {
            let node = first + offset;
            self.intervals[interval][offset] += weight;
            self.plain[node] += weight;
            for (i, n_i) in n.iter().enumerate().filter(|(_, n)| n.abs() > 1e-12) {
                self.sources[[i, interval]][offset] += weight * n_i / z;
                self.beyond[[i, interval]] += weight * n_i;
                self.single[[i, node]] += weight * n_i;
                (0..=i).for_each(|j| self.double[[i, j, node]] += weight * n_i * n[j]);
            }
        }
    }

    /// The integral of `values` over one interval.
    #[inline(always)]
    fn over(&self, interval: usize, stencil: &Stencil, values: &[f64]) -> f64 {
        let v = &values[interval.clamp(1, self.z.len() - 3) - 1..][..4];
        stencil[0] * v[0] + stencil[1] * v[1] + stencil[2] * v[2] + stencil[3] * v[3]
    }

    pub fn geometry(&self, background: &Background) -> Geometry {
        let densities: Vec<Densities> = self.z.iter().map(|z| background.densities(-z.ln_1p())).collect();
        let hubble: Vec<f64> =
            densities.iter().zip(&self.z).map(|(d, z)| d.total().sqrt() * (1.0 + z)).collect();
        let slowness: Vec<f64> = hubble.iter().map(|hubble| 1.0 / hubble).collect();
        let mut distance = vec![self.foreground.iter().map(|&(z, dz)| dz / background.hubble(z)).sum()];
        for (i, stencil) in self.intervals.iter().enumerate() {
            distance.push(distance[i] + self.over(i, stencil, &slowness));
        }
        Geometry { densities, hubble, distance }
    }

    /// ∫_z dz′ n(z′) (1 − χ/χ′) for each bin, [bin, node].
    pub fn lensing_efficiency(&self, distance: &[f64]) -> Array2<f64> {
        // z/χ is smooth where 1/χ is not.
        let ratio: Vec<f64> = self.z.iter().zip(distance).map(|(z, distance)| z / distance).collect();
        let mut efficiency = self.beyond.clone();
        for (mut efficiency, sources) in efficiency.rows_mut().into_iter().zip(self.sources.rows()) {
            let mut inverse_distance = 0.0;
            for (i, stencil) in sources.iter().enumerate().rev() {
                inverse_distance += self.over(i, stencil, &ratio);
                efficiency[i] -= distance[i] * inverse_distance;
            }
        }
        efficiency
    }

    /// C[ℓ, pair] of the listed pairs of kernels, given P at (ℓ + ½)/χ as [node, ℓ].
    pub fn spectra(
        &self,
        geometry: &Geometry,
        kernels: &[Kernel],
        pairs: &[(usize, usize)],
        mut power: Array2<f64>,
    ) -> Array2<f64> {
        for ((mut row, hubble), distance) in
            power.rows_mut().into_iter().zip(&geometry.hubble).zip(&geometry.distance)
        {
            row *= 1.0 / (hubble * distance * distance);
        }
        let nodes = self.z.len();
        let single = self.single.as_slice().expect("standard layout");
        let double = self.double.as_slice().expect("standard layout");
        let mut products = vec![0.0; pairs.len() * nodes];
        dispatch(
            #[inline(always)]
            || {
                for (product, &(a, b)) in products.chunks_exact_mut(nodes).zip(pairs) {
                    let (a, b) = (&kernels[a], &kernels[b]);
                    let both = a.bin.max(b.bin) * self.single.nrows() + a.bin.min(b.bin);
                    let (n_a, n_b) = (&single[a.bin * nodes..][..nodes], &single[b.bin * nodes..][..nodes]);
                    let (plain, n_ab) = (&self.plain[..nodes], &double[both * nodes..][..nodes]);
                    let (smooth_a, local_a) = (&a.smooth[..nodes], &a.local[..nodes]);
                    let (smooth_b, local_b) = (&b.smooth[..nodes], &b.local[..nodes]);
                    for i in 0..nodes {
                        product[i] = smooth_a[i] * (smooth_b[i] * plain[i] + local_b[i] * n_b[i])
                            + local_a[i] * (smooth_b[i] * n_a[i] + local_b[i] * n_ab[i]);
                    }
                }
            },
        );
        let products = ArrayView2::from_shape((pairs.len(), nodes), &products).expect("sized above");
        matmul(power.t(), products.t())
    }
}
