//! Elementary functions with no branches, of one number or of a vector of lanes.

use std::f64::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LN_2, LOG2_E, PI};
use std::ops::{Add, Div, Mul, Sub};

use fearless_simd::prelude::*;

use crate::simd::Lanes;

/// Adding 1.5 × 2⁵² rounds to an integer and leaves it in the low bits.
pub(crate) const ROUNDER: f64 = 6_755_399_441_055_744.0;
/// Added to the bits of 2ⁿ m, with m in [√½, √2), this leaves n + 1023 in the exponent.
const RECENTRE: u64 = 1f64.to_bits() - FRAC_1_SQRT_2.to_bits();
const MANTISSA: u64 = (1 << 52) - 1;

/// `f64` or [`Lanes`].
pub trait Real:
    Copy
    + Add<f64, Output = Self>
    + Sub<f64, Output = Self>
    + Mul<f64, Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    /// `value`, in the shape of `self`.
    fn constant(self, value: f64) -> Self;
    /// self × factor + term
    fn fused(self, factor: Self, term: Self) -> Self;
    /// Clamped to ±`limit`.
    fn within(self, limit: f64) -> Self;
    fn square_root(self) -> Self;
    /// 2ⁿ, from n + 1.5 × 2⁵².
    fn power_of_two(self) -> Self;
    /// n and m of 2ⁿ m, with m in [√½, √2).
    fn exponent_and_mantissa(self) -> (Self, Self);
}

impl Real for f64 {
    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        value
    }

    /// Not `mul_add`, which outside a dispatch is a library call.
    #[inline(always)]
    fn fused(self, factor: Self, term: Self) -> Self {
        self * factor + term
    }

    #[inline(always)]
    fn within(self, limit: f64) -> Self {
        self.clamp(-limit, limit)
    }

    #[inline(always)]
    fn square_root(self) -> Self {
        self.sqrt()
    }

    #[inline(always)]
    fn power_of_two(self) -> Self {
        f64::from_bits(self.to_bits().wrapping_add(1023) << 52)
    }

    #[inline(always)]
    fn exponent_and_mantissa(self) -> (Self, Self) {
        let bits = self.to_bits().wrapping_add(RECENTRE);
        (
            f64::from_bits((bits >> 52) | ROUNDER.to_bits()) - (ROUNDER + 1023.0),
            f64::from_bits((bits & MANTISSA) + FRAC_1_SQRT_2.to_bits()),
        )
    }
}

impl<S: Simd> Real for Lanes<S> {
    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self::splat(self.simd, value)
    }

    #[inline(always)]
    fn fused(self, factor: Self, term: Self) -> Self {
        self.mul_add(factor, term)
    }

    /// In this order, a NaN stays one on x86 too.
    #[inline(always)]
    fn within(self, limit: f64) -> Self {
        self.constant(limit).min(self.constant(-limit).max(self))
    }

    #[inline(always)]
    fn square_root(self) -> Self {
        self.sqrt()
    }

    #[inline(always)]
    fn power_of_two(self) -> Self {
        Self::from_bits((self.to_bits() + 1023) << 52)
    }

    #[inline(always)]
    fn exponent_and_mantissa(self) -> (Self, Self) {
        let bits = self.to_bits() + RECENTRE;
        (
            Self::from_bits((bits >> 52) | ROUNDER.to_bits()) - (ROUNDER + 1023.0),
            Self::from_bits((bits & MANTISSA) + FRAC_1_SQRT_2.to_bits()),
        )
    }
}

/// Σ cᵢ xⁱ, for at least two terms. Even and odd powers are summed apart, which halves the latency.
#[inline(always)]
pub fn polynomial<X: Real, const N: usize>(x: X, coefficients: [f64; N]) -> X {
    let (square, mut sums) = (x * x, [x; 2]);
    for i in (0..N).rev() {
        let term = x.constant(coefficients[i]);
        sums[i % 2] = if i + 2 >= N { term } else { sums[i % 2].fused(square, term) };
    }
    sums[1].fused(x, sums[0])
}

/// The coefficients of xᵖ in a Taylor series: signⁱ/p! for p = first + step × i.
const fn taylor<const N: usize>(first: usize, step: usize, sign: f64) -> [f64; N] {
    let (mut terms, mut term, mut power) = ([0.0; N], 1.0, 0);
    while power < first + step * N {
        if power >= first && (power - first).is_multiple_of(step) {
            terms[(power - first) / step] = term;
            term *= sign;
        }
        power += 1;
        term /= power as f64;
    }
    terms
}

/// eˣ to a relative 1e-12. Arguments are clamped to ±700.
#[inline(always)]
pub fn exp<X: Real>(x: X) -> X {
    // x = n ln 2 + r, with |r| ≤ ln(2)/2.
    let x = x.within(700.0);
    let shifted = x.fused(x.constant(LOG2_E), x.constant(ROUNDER));
    let r = (shifted - ROUNDER).fused(x.constant(-LN_2), x);
    polynomial(r, const { taylor::<11>(0, 1, 1.0) }) * shifted.power_of_two()
}

/// ln x to an absolute 1e-12, for positive normal x. Any other x, even a NaN, gives a finite number.
#[inline(always)]
pub fn ln<X: Real>(x: X) -> X {
    // ln m = 2 artanh((m − 1)/(m + 1))
    let (n, m) = x.exponent_and_mantissa();
    let s = (m - 1.0) / (m + 1.0);
    let series = polynomial(s * s, [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0, 2.0 / 13.0]);
    s.fused(series, n * LN_2)
}

/// sin x and cos x to an absolute 1e-10, for |x| below 1e5.
#[inline(always)]
pub fn sin_cos(x: f64) -> (f64, f64) {
    // x = nπ + 2r with |r| ≤ π/4. Taylor series in r, then the double angle.
    let shifted = x * FRAC_1_PI + ROUNDER;
    let r = 0.5 * (x - (shifted - ROUNDER) * PI);
    let sin = r * polynomial(r * r, const { taylor::<6>(1, 2, -1.0) });
    let cos = polynomial(r * r, const { taylor::<7>(0, 2, -1.0) });
    let sign = f64::from_bits(1f64.to_bits() | (shifted.to_bits() << 63));
    (sign * 2.0 * sin * cos, sign * (1.0 - 2.0 * sin * sin))
}
