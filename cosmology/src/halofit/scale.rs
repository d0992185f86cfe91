//! The radius at which σ(R) = 1 under a Gaussian filter, and the shape of the spectrum there.

use lssflow_numerics::linalg::matmul;
use lssflow_numerics::simd::*;
use ndarray::{Array2, ArrayView2, s};

use crate::power::{LinearPower, PowerGrid};

/// Smoothing radii, on the power grid's scale: from 50 Mpc down to 0.4 kpc, a vector of them in each group.
const GROUPS: usize = 6;
const LARGEST_LN_RADIUS: f64 = 3.9;
const LN_RADIUS_STEP: f64 = 0.25;
/// The search starts near today's usual scale of 5 Mpc, and ends at 1 kpc.
const USUAL_RADIUS: usize = 9;
const LAST_RADIUS: usize = 43;
/// Beyond this (kR)² the filter is nothing.
const REACH: f64 = 40.0;

/// For each group, the matrix that turns Δ² into σ²(R) and its two derivatives by ln R, [wavenumber in reach, 3 × radius].
pub struct Filters([Array2<f64>; GROUPS]);

impl Filters {
    pub fn new(grid: &PowerGrid) -> Self {
        Self(std::array::from_fn(|group| {
            let square = |k: f64, lane: usize| {
                (k * (LARGEST_LN_RADIUS - LN_RADIUS_STEP * (group * LANES + lane) as f64).exp()).powi(2)
            };
            let reach = grid.scaled_k.partition_point(|&k| square(k, LANES - 1) < REACH);
            Array2::from_shape_fn((reach, 3 * LANES), |(i, column)| {
                let y2 = square(grid.scaled_k[i], column % LANES);
                let filter = if y2 < REACH { grid.ln_k_weights[i] * (-y2).exp() } else { 0.0 };
                filter * [1.0, -2.0 * y2, 4.0 * y2 * (y2 - 1.0)][column / LANES]
            })
        }))
    }
}

/// At a vector of redshifts.
pub struct NonlinearScale<S: Simd> {
    pub ln_radius: Lanes<S>,
    /// n_eff = −3 − dln σ²/dln R
    pub slope: Lanes<S>,
    /// C = −d²ln σ²/dln R²
    pub curvature: Lanes<S>,
    /// False where every scale is linear. The rest then means nothing.
    pub exists: [bool; LANES],
}

/// ln σ² and its two derivatives by ln R, in steps of the radii.
type Moments<S> = [Lanes<S>; 3];

/// Walks along the radii as the redshift changes, and filters the spectrum only at those that it meets.
pub struct Search<'a, S: Simd> {
    simd: S,
    filters: &'a Filters,
    linear: &'a LinearPower<'a>,
    /// At a group's radii for each stored redshift, or empty.
    groups: [Vec<Moments<S>>; GROUPS],
    /// The radius at which the next search starts.
    outer: usize,
    /// For each stored redshift, its weight at the current ones.
    weights: Vec<Lanes<S>>,
}

impl<'a, S: Simd> Search<'a, S> {
    pub fn new(simd: S, filters: &'a Filters, linear: &'a LinearPower) -> Self {
        Self { simd, filters, linear, groups: Default::default(), outer: USUAL_RADIUS, weights: vec![] }
    }

    #[inline(always)]
    fn filter(&mut self, group: usize) {
        let filters = &self.filters.0[group];
        let sums = matmul(self.linear.variance.slice(s![.., ..filters.nrows()]), filters.view());
        self.groups[group].reserve(sums.nrows());
        for [variance, first, second] in vectors(&sums).as_chunks().0 {
            let variance = Lanes::load_array_ref(self.simd, variance);
            let slope = Lanes::load_array_ref(self.simd, first) / variance;
            let bend = Lanes::load_array_ref(self.simd, second) / variance - slope * slope;
            self.groups[group].push([ln(variance), slope * LN_RADIUS_STEP, bend * LN_RADIUS_STEP.powi(2)]);
        }
    }

    #[inline(always)]
    fn moments(&mut self, radius: usize) -> Moments<S> {
        if self.groups[radius / LANES].is_empty() {
            self.filter(radius / LANES);
        }
        let mut sums = [Lanes::splat(self.simd, 0.0); 3];
        for (weight, stored) in self.weights.iter().zip(&self.groups[radius / LANES]) {
            for (sum, stored) in sums.iter_mut().zip(stored) {
                *sum = weight.mul_add(stored[radius % LANES], *sum);
            }
        }
        sums
    }

    /// `weights` is [redshift, stored redshift], for up to a vector of redshifts.
    #[inline(always)]
    pub fn find(&mut self, weights: ArrayView2<f64>) -> NonlinearScale<S> {
        self.weights.clear();
        for stored in weights.columns() {
            self.weights.push(Lanes::from_fn(self.simd, |lane| stored[lane.min(stored.len() - 1)]));
        }
        // Back out until σ is below 1 in every lane.
        let mut last = self.moments(self.outer);
        while self.outer > 0 && last[0].simd_ge(0.0).any_true() {
            self.outer -= 1;
            last = self.moments(self.outer);
        }
        // Each lane stops at the first radius where σ has passed 1.
        let (mut inner, mut ends) = (Lanes::splat(self.simd, 0.0), [last; 2]);
        let mut is_open = inner.simd_eq(0.0);
        for radius in self.outer + 1..=LAST_RADIUS {
            let next = self.moments(radius);
            inner = is_open.select(inner.constant(radius as f64), inner);
            for i in 0..3 {
                ends[0][i] = is_open.select(next[i], ends[0][i]);
                ends[1][i] = is_open.select(last[i], ends[1][i]);
            }
            (last, is_open) = (next, is_open & next[0].simd_lt(0.0));
            if is_open.all_false() {
                break;
            }
        }
        self.outer = inner.reduce_max() as usize - 1;
        let (t, slope, bend) = root(ends);
        NonlinearScale {
            ln_radius: (t - inner) * LN_RADIUS_STEP + (LARGEST_LN_RADIUS + self.linear.scale.ln()),
            slope: -3.0 - slope * (1.0 / LN_RADIUS_STEP),
            curvature: bend * (-1.0 / LN_RADIUS_STEP.powi(2)),
            exists: std::array::from_fn(|lane| !is_open.test(lane)),
        }
    }
}

/// The root t of the quintic that matches the moments at t = 0 and t = 1, and its two derivatives there.
#[inline(always)]
fn root<S: Simd>([[f0, d0, s0], [f1, d1, s1]]: [Moments<S>; 2]) -> (Lanes<S>, Lanes<S>, Lanes<S>) {
    let (gap, slope_gap, bend_gap) = (f1 - f0 - d0 - 0.5 * s0, d1 - d0 - s0, s1 - s0);
    let quintic = [
        6.0 * gap - 3.0 * slope_gap + 0.5 * bend_gap,
        -15.0 * gap + 7.0 * slope_gap - bend_gap,
        10.0 * gap - 4.0 * slope_gap + 0.5 * bend_gap,
        0.5 * s0,
        d0,
        f0,
    ];
    let (mut t, zero) = (f0 / (f0 - f1), f0.constant(0.0));
    let [mut value, mut slope, mut half_bend] = [zero, zero + 1.0, zero];
    for _ in 0..3 {
        t -= value / slope;
        [value, slope, half_bend] = [quintic[0], zero, zero];
        for &term in &quintic[1..] {
            [value, slope, half_bend] =
                [value.mul_add(t, term), slope.mul_add(t, value), half_bend.mul_add(t, slope)];
        }
    }
    (t, slope, 2.0 * half_bend)
}
