//! The non-linear matter power: halofit as revised by Takahashi et al. (2012, Appendix), with the
//! neutrino terms of Bird, Viel & Haehnelt (2012).

mod scale;

use std::f64::consts::LN_10;

use lssflow_numerics::simd::*;
use ndarray::{Array2, Axis};

use crate::background::Contents;
use crate::mesh::{Cell, Mesh};
use crate::power::{LinearPower, PowerGrid};
use scale::{Filters, NonlinearScale, Search};

pub struct Halofit {
    filters: Filters,
}

/// What is the same at every redshift.
#[derive(Clone, Copy)]
pub struct Today {
    pub h: f64,
    /// Ω_ν / Ω_m
    pub neutrinos: f64,
}

impl Halofit {
    pub fn new(grid: &PowerGrid) -> Self {
        Self { filters: Filters::new(grid) }
    }

    /// The non-linear Δ². Each row of the mesh has its `contents`.
    pub fn variance(
        &self,
        today: Today,
        linear: &LinearPower,
        contents: &[Contents],
        mesh: &Mesh,
    ) -> Array2<f64> {
        let mut variance = linear.sample(&linear.splines, mesh.weights, mesh);
        let groups = mesh.weights.axis_chunks_iter(Axis(0), LANES).zip(contents.chunks(LANES));
        dispatch_lanes!(Level::new(), simd => {
            let mut search = Search::new(simd, &self.filters, linear);
            let mut fits = Vec::with_capacity(groups.len());
            for (weights, contents) in groups {
                fits.push(Fit::new(search.find(weights), contents, today));
            }
            correct(simd, &fits, mesh, &mut variance);
        });
        variance
    }
}

/// From the linear Δ² to Δ²_Q + Δ²_H. Several short passes overlap their latencies,
/// where one long one would not.
#[inline(always)]
fn correct<S: Simd>(simd: S, fits: &[Fit<S>], mesh: &Mesh, variance: &mut Array2<f64>) {
    let mut exponents = Vec::with_capacity(variance.len() / LANES);
    mesh.update(
        simd,
        variance,
        #[inline(always)]
        |cell, linear| {
            let (damped, exponent) = fits[cell.row / LANES].quasi_linear(&cell, linear);
            exponents.push(exponent);
            damped
        },
    );
    mesh.update(
        simd,
        variance,
        #[inline(always)]
        |cell, damped| damped * exp(exponents[cell.index]),
    );
    mesh.update(
        simd,
        variance,
        #[inline(always)]
        |cell, quasi_linear| quasi_linear + fits[cell.row / LANES].halo(&cell),
    );
}

/// The fit's coefficients at a vector of redshifts, named as in Takahashi's Eqs. A6–A14.
struct Fit<S: Simd> {
    exists: [bool; LANES],
    ln_radius: Lanes<S>,
    radius: Lanes<S>,
    ln_a: Lanes<S>,
    ln_b: Lanes<S>,
    ln_c_f3: Lanes<S>,
    f1: Lanes<S>,
    f2: Lanes<S>,
    gamma: Lanes<S>,
    nu: Lanes<S>,
    alpha: Lanes<S>,
    beta: Lanes<S>,
    today: Today,
}

impl<S: Simd> Fit<S> {
    #[inline(always)]
    fn new(scale: NonlinearScale<S>, contents: &[Contents], today: Today) -> Self {
        let NonlinearScale { ln_radius, slope: n, curvature: c, exists } = scale;
        let of = |lane: usize| contents[lane.min(contents.len() - 1)];
        let ln_matter = ln(Lanes::from_fn(n.simd, |lane| of(lane).matter));
        let inertia = Lanes::from_fn(n.simd, |lane| of(lane).dark_inertia);
        Self {
            exists,
            ln_radius,
            radius: exp(ln_radius),
            ln_a: LN_10
                * (polynomial(n, [1.5222, 2.8553, 2.3706, 0.9903, 0.2250]) - 0.6038 * c + 0.1749 * inertia)
                + (0.977 * today.neutrinos).ln_1p(),
            ln_b: LN_10 * (polynomial(n, [-0.5642, 0.5864, 0.5716]) - 1.5474 * c + 0.2279 * inertia),
            ln_c_f3: LN_10 * (polynomial(n, [0.3698, 2.0404, 0.8161]) + 0.5869 * c) + 0.0743 * ln_matter,
            f1: exp(-0.0307 * ln_matter),
            f2: exp(-0.0585 * ln_matter),
            gamma: 0.1971 - 0.0843 * n + 0.8460 * c,
            nu: exp(LN_10 * (5.2105 + 3.6902 * n)),
            alpha: (polynomial(n, [6.0835, 1.3373, -0.1959]) - 5.5274 * c).abs(),
            beta: polynomial(n, [2.0379, -0.7354, 0.3157, 1.2490, 0.3980]) - 0.1682 * c
                + today.neutrinos * (1.081 + 0.395 * n * n),
            today,
        }
    }

    /// Δ²_Q, as a factor and the logarithm of another.
    #[inline(always)]
    fn quasi_linear(&self, &Cell { row, k, .. }: &Cell<S>, linear: Lanes<S>) -> (Lanes<S>, Lanes<S>) {
        let (i, Today { h, neutrinos }) = (row % LANES, self.today);
        if !self.exists[i] {
            return (linear, k.constant(0.0));
        }
        // Bird's term has k in h/Mpc.
        let boosted = linear * (1.0 + 47.48 * neutrinos * (k * k) / (h * h + 1.5 * (k * k)));
        let y = k * self.radius[i];
        let exponent = self.beta[i] * ln(1.0 + boosted) - y * (0.25 + 0.125 * y);
        (linear / (1.0 + self.alpha[i] * boosted), exponent.max(-200.0))
    }

    /// Δ²_H
    #[inline(always)]
    fn halo(&self, &Cell { row, k, ln_k, .. }: &Cell<S>) -> Lanes<S> {
        let i = row % LANES;
        if !self.exists[i] {
            return k.constant(0.0);
        }
        let (y, ln_y) = (k * self.radius[i], ln_k + self.ln_radius[i]);
        let profile = 1.0
            + exp(self.ln_b[i] + self.f2[i] * ln_y)
            + exp((3.0 - self.gamma[i]) * (self.ln_c_f3[i] + ln_y));
        exp(self.ln_a[i] + 3.0 * self.f1[i] * ln_y) * (y * y) / (profile * (y * y + self.nu[i]))
    }
}
