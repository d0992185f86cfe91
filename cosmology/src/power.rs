//! The linear matter power spectrum and the grid that it lives on.

use std::f64::consts::PI;

use lssflow_numerics::interpolate::{chebyshev_nodes, lagrange_weights};
use lssflow_numerics::simd::*;
use lssflow_numerics::{bisect, spline};
use ndarray::{Array1, Array2, ArrayView2, aview1, s};

use crate::background::Background;
use crate::constants::PIVOT_WAVENUMBER;
use crate::mesh::{Cell, Mesh};
use crate::parameters::Universe;
use crate::precision::SolverPrecision;
pub use crate::transfer::Transfer;

const FIRST_WAVENUMBER: f64 = 4e-5;
/// The extrapolated tail reaches this far, so that halofit finds its scale at high redshift.
const LAST_WAVENUMBER: f64 = 1e4;

/// Wavenumbers are stored as x = k × [`sound_horizon_ratio`]. The baryon wiggles then stay on the
/// same nodes in every universe, which makes each node a smooth function of the parameters.
#[derive(Clone, Debug)]
pub struct PowerGrid {
    /// Chebyshev nodes from z = 0.
    pub ln_1pz: Vec<f64>,
    pub(crate) scaled_k: Vec<f64>,
    ln_scaled_k: Vec<f64>,
    /// Δln k of each node.
    pub(crate) ln_k_weights: Vec<f64>,
    /// How many of the wavenumbers a solver supplies.
    solved: usize,
    position: Position,
}

/// From x and ln x to a fractional index on the grid.
#[derive(Clone, Copy, Debug)]
struct Position {
    sampling: f64,
    first_coordinate: f64,
}

impl Position {
    #[inline(always)]
    fn of<X: Real>(self, x: X, ln_x: X) -> X {
        coordinate(x, ln_x) * self.sampling - self.first_coordinate
    }
}

/// The sound horizon at the drag epoch over 147 Mpc, roughly. No result depends on its accuracy.
pub fn sound_horizon_ratio(universe: &Universe) -> f64 {
    // Early dark energy speeds up the expansion, and so shortens it.
    let early = Background::new(universe).densities(-8.0);
    let without_dark_energy = ((universe.omega_b + universe.omega_cdm) / 0.143).powf(-0.23)
        * (universe.omega_b / 0.0224).powf(-0.13);
    without_dark_energy * (1.0 - early.dark_energy / early.total()).sqrt()
}

/// Nodes are even in this: 5 an e-fold, and 150 a unit of x while the wiggles last.
#[inline(always)]
fn coordinate<X: Real>(x: X, ln_x: X) -> X {
    ln_x.fused(x.constant(5.0), x * 90.0 / (x * x + 0.36).square_root())
}

impl PowerGrid {
    pub fn new(z_max: f64, precision: &SolverPrecision) -> Self {
        let position = |ln_x: f64| precision.k_sampling * coordinate(ln_x.exp(), ln_x);
        let first_coordinate = position(FIRST_WAVENUMBER.ln());
        let nodes_to = |x: f64| (position(x.ln()) - first_coordinate).ceil() as usize + 1;
        let ln_x: Vec<f64> = (0..nodes_to(LAST_WAVENUMBER))
            .map(|i| bisect(-12.0, 12.0, |ln_x| position(ln_x) - first_coordinate - i as f64))
            .collect();
        Self {
            ln_1pz: chebyshev_nodes(0.0, z_max.ln_1p(), precision.redshifts),
            scaled_k: ln_x.iter().map(|ln_x| ln_x.exp()).collect(),
            ln_k_weights: ln_x
                .iter()
                .map(|ln_x| 2e-4 / (position(ln_x + 1e-4) - position(ln_x - 1e-4)))
                .collect(),
            ln_scaled_k: ln_x,
            solved: nodes_to(precision.k_max),
            position: Position { sampling: precision.k_sampling, first_coordinate },
        }
    }

    /// The redshifts and wavenumbers of a [`Transfer`].
    pub fn shape(&self) -> (usize, usize) {
        (self.ln_1pz.len(), self.solved)
    }

    /// The wavenumbers at which a solver must give the transfer function.
    pub fn wavenumbers(&self, universe: &Universe) -> Vec<f64> {
        let scale = sound_horizon_ratio(universe);
        self.scaled_k[..self.solved].iter().map(|x| x / scale).collect()
    }

    /// Weights that interpolate the stored redshifts to each of `redshifts`, [wanted, stored].
    pub fn redshift_weights(&self, redshifts: &[f64]) -> Array2<f64> {
        let weights = redshifts.iter().flat_map(|z| lagrange_weights(&self.ln_1pz, z.ln_1p()));
        Array2::from_shape_vec((redshifts.len(), self.ln_1pz.len()), weights.collect()).expect("one row each")
    }
}

/// 𝒫(k) = A_s (k/k_pivot)^(n_s − 1)
#[derive(Clone, Copy, Debug)]
pub struct Primordial {
    pub ln_1e10_amplitude: f64,
    pub spectral_index: f64,
}

/// Δ²(k, z) = k³ P(k, z) / 2π² of total matter.
pub struct LinearPower<'a> {
    pub(crate) grid: &'a PowerGrid,
    /// x / k.
    pub(crate) scale: f64,
    /// Δ² on the grid, [redshift, wavenumber].
    pub(crate) variance: Array2<f64>,
    /// Spline coefficients of ln Δ² along k.
    pub(crate) splines: Array2<f64>,
    pub(crate) spectral_index: f64,
}

impl<'a> LinearPower<'a> {
    pub fn new(
        grid: &'a PowerGrid,
        universe: &Universe,
        transfer: &Transfer,
        primordial: Primordial,
    ) -> Self {
        let scale = sound_horizon_ratio(universe);
        let (ln_x, solved, tilt) = (&grid.ln_scaled_k, grid.solved, primordial.spectral_index - 1.0);
        let ln_amplitude =
            primordial.ln_1e10_amplitude - 1e10f64.ln() - tilt * (scale * PIVOT_WAVENUMBER).ln();
        // Modes that entered the horizon in the radiation era have δ = a + b ln k.
        let (known, last) = (&transfer.0, solved - 1);
        let mut tails = Vec::with_capacity(known.nrows() * (ln_x.len() - solved));
        for known in known.rows() {
            let slope = -(known[last - 2] - known[last]).exp_m1() / (ln_x[last] - ln_x[last - 2]);
            tails.extend(ln_x[solved..].iter().map(|own| 1.0 + slope.max(0.0) * (own - ln_x[last])));
        }
        let mut tails =
            Array2::from_shape_vec((known.nrows(), ln_x.len() - solved), tails).expect("one row each");
        apply(&mut tails, ln);
        tails += &known.slice(s![.., last..solved]);
        let mut splines = Array2::zeros((known.nrows(), ln_x.len()));
        splines.slice_mut(s![.., ..solved]).assign(&known.slice(s![.., ..solved]));
        splines.slice_mut(s![.., solved..]).assign(&tails);
        splines.zip_mut_with(&aview1(ln_x), |value, ln_x| *value = ln_amplitude + tilt * ln_x + 2.0 * *value);
        let mut variance = splines.clone();
        apply(&mut variance, exp);
        spline::fit_rows(&mut splines);
        Self { grid, scale, variance, splines, spectral_index: primordial.spectral_index }
    }

    /// Multiplies the power by exp(`ln_factor`).
    pub fn rescale(&mut self, ln_factor: f64) {
        self.variance *= ln_factor.exp();
        self.splines += ln_factor;
    }

    /// The splines of ln Δ² with a [`Transfer::boost`], which goes on as a power law past its end.
    pub(crate) fn boosted(&self, boost: ArrayView2<f64>) -> Array2<f64> {
        let (x, last) = (&self.grid.scaled_k, self.grid.solved - 1);
        let mut splines = Array2::from_shape_fn(self.splines.dim(), |(row, i)| {
            let slope = || (boost[[row, last]] - boost[[row, last - 2]]) / ln(x[last] / x[last - 2]);
            2.0 * if i <= last { boost[[row, i]] } else { boost[[row, last]] + slope() * ln(x[i] / x[last]) }
        });
        spline::fit_rows(&mut splines);
        splines + &self.splines
    }

    /// Of the grid's nodes.
    pub(crate) fn wavenumbers(&self) -> impl Iterator<Item = f64> {
        self.grid.scaled_k.iter().map(|x| x / self.scale)
    }

    /// Δ² on a mesh, where ln Δ² is the sum of `splines` with each row's `weights`.
    pub(crate) fn sample(&self, splines: &Array2<f64>, weights: ArrayView2<f64>, mesh: &Mesh) -> Array2<f64> {
        let (mut values, scale, ln_scale) = (mesh.zeros(), self.scale, self.scale.ln());
        let position = self.grid.position;
        dispatch_lanes!(Level::new(), simd => mesh.update(
            simd,
            &mut values,
            #[inline(always)]
            |Cell { k, ln_k, .. }, _| position.of(k * scale, ln_k + ln_scale),
        ));
        spline::blends_at(splines.view(), weights, &mut values);
        dispatch_lanes!(Level::new(), simd => for values in vectors_mut(&mut values) {
            exp(Lanes::load_array_ref(simd, values)).store_array(values);
        });
        values
    }

    /// ln Δ² at each stored redshift.
    pub(crate) fn ln_variance(&self, k: f64) -> Array1<f64> {
        let (x, stored) = (k * self.scale, self.splines.nrows());
        let position = self.grid.position.of(x, x.ln());
        let mut values = Array2::from_elem((stored, LANES), position);
        spline::blends_at(self.splines.view(), Array2::eye(stored).view(), &mut values);
        values.column(0).to_owned()
    }

    /// P(k, z) in Mpc³, for 10⁻⁴ < k < 10³.
    pub fn at(&self, k: f64, z: f64) -> f64 {
        self.grid.redshift_weights(&[z]).row(0).dot(&self.ln_variance(k)).exp() * 2.0 * PI * PI / k.powi(3)
    }

    /// The rms contrast today in spheres of a radius in Mpc.
    pub fn sigma(&self, radius: f64) -> f64 {
        let mut windows = aview1(&self.grid.scaled_k).mapv(|x| x * (radius / self.scale));
        apply(
            &mut windows,
            #[inline(always)]
            |phase| {
                let (sin, cos) = sin_cos(phase);
                (3.0 * (sin - phase * cos) / phase.powi(3)).powi(2)
            },
        );
        (windows * aview1(&self.grid.ln_k_weights)).dot(&self.variance.row(0)).sqrt()
    }
}
