//! The implicit–explicit Runge–Kutta scheme ARK4(3)6L[2]SA of Kennedy & Carpenter (2003).
//!
//! Thomson scattering is the implicit part. It is L-stable, so the same equations hold from deep
//! in tight coupling to decoupling, with no tight-coupling approximation.

use std::ops::Range;

use lssflow_numerics::simd::*;

const STAGES: usize = 6;
const DIAGONAL: f64 = 0.25;
const NODES: [f64; STAGES] = [0.0, 0.5, 83.0 / 250.0, 31.0 / 50.0, 17.0 / 20.0, 1.0];
const WEIGHTS: [f64; STAGES] =
    [82889.0 / 524892.0, 0.0, 15625.0 / 83664.0, 69875.0 / 102672.0, -2260.0 / 8211.0, DIAGONAL];
const EXPLICIT: [&[f64]; STAGES] = [
    &[],
    &[0.5],
    &[13861.0 / 62500.0, 6889.0 / 62500.0],
    &[
        -116923316275.0 / 2393684061468.0,
        -2731218467317.0 / 15368042101831.0,
        9408046702089.0 / 11113171139209.0,
    ],
    &[
        -451086348788.0 / 2902428689909.0,
        -2682348792572.0 / 7519795681897.0,
        12662868775082.0 / 11960479115383.0,
        3355817975965.0 / 11060851509271.0,
    ],
    &[
        647845179188.0 / 3216320057751.0,
        73281519250.0 / 8382639484533.0,
        552539513391.0 / 3454668386233.0,
        3354512671639.0 / 8306763924573.0,
        4040.0 / 17871.0,
    ],
];
/// Below the diagonal.
const IMPLICIT: [&[f64]; STAGES] = [
    &[],
    &[0.25],
    &[8611.0 / 62500.0, -1743.0 / 31250.0],
    &[5012029.0 / 34652500.0, -654441.0 / 2922500.0, 174375.0 / 388108.0],
    &[
        15267082809.0 / 155376265600.0,
        -71443401.0 / 120774400.0,
        730878875.0 / 902184768.0,
        2285395.0 / 8070912.0,
    ],
    WEIGHTS.split_at(STAGES - 1).0,
];

/// The weights less the last explicit stage's.
const CORRECTION: [f64; STAGES] = {
    let (mut correction, mut i) = (WEIGHTS, 0);
    while i < STAGES - 1 {
        correction[i] -= EXPLICIT[STAGES - 1][i];
        i += 1;
    }
    correction
};

/// dy/dx = explicit(x, y) + implicit(x, y). The second term is linear in y and touches only `stiff()`.
pub trait System<S: Simd> {
    /// Whatever depends on x alone.
    type Moment;

    fn moment(&self, x: f64) -> Self::Moment;
    fn stiff(&self) -> Range<usize>;
    fn explicit(&self, now: &Self::Moment, y: &[Lanes<S>], slope: &mut [Lanes<S>]);
    /// The implicit slope at the solution of y = `known` + `step` × implicit(y).
    /// Both slices cover `stiff()`.
    fn implicit(&self, now: &Self::Moment, step: f64, known: &[Lanes<S>], slope: &mut [Lanes<S>]);
}

pub struct Stepper<S: Simd> {
    zero: Lanes<S>,
    stage: Vec<Lanes<S>>,
    explicit: [Vec<Lanes<S>>; STAGES],
    implicit: [Vec<Lanes<S>>; STAGES],
}

impl<S: Simd> Stepper<S> {
    pub fn new(simd: S, variables: usize, stiff: usize) -> Self {
        let zero = Lanes::splat(simd, 0.0);
        Self {
            zero,
            stage: vec![zero; variables],
            explicit: std::array::from_fn(|_| vec![zero; variables]),
            implicit: std::array::from_fn(|_| vec![zero; stiff]),
        }
    }

    /// Advances `y` from `x`, where the system's moment is `now`. Returns the moment at `x + step`.
    #[inline(always)]
    pub fn advance<Y: System<S>>(
        &mut self,
        system: &Y,
        mut now: Y::Moment,
        x: f64,
        step: f64,
        y: &mut [Lanes<S>],
    ) -> Y::Moment {
        let stiff = system.stiff();
        for i in 0..STAGES {
            if i > 0 {
                now = system.moment(x + NODES[i] * step);
            }
            // The copy of y and the first slope in one pass.
            let (first, later) =
                EXPLICIT[i].split_first().map_or((0.0, &[][..]), |(first, later)| (step * first, later));
            for ((stage, &y), &slope) in self.stage.iter_mut().zip(&*y).zip(&self.explicit[0]) {
                *stage = slope.mul_add(first, y);
            }
            add_slopes(&mut self.stage, step, later, &self.explicit[1..]);
            let known = &mut self.stage[stiff.clone()];
            add_slopes(known, step, IMPLICIT[i], &self.implicit);
            let diagonal = if i == 0 { 0.0 } else { DIAGONAL * step };
            system.implicit(&now, diagonal, known, &mut self.implicit[i]);
            add_slopes(known, diagonal, &[1.0], &self.implicit[i..]);
            system.explicit(&now, &self.stage, &mut self.explicit[i]);
        }
        // The result is the last stage plus an O(step³) explicit correction. Damping that correction
        // keeps y on the slow manifold; otherwise the next first slope is huge, and leaks into the
        // photon–baryon momentum because their inertia changes across the step.
        y.fill(self.zero);
        add_slopes(y, step, &CORRECTION, &self.explicit);
        system.implicit(&now, DIAGONAL * step, &y[stiff.clone()], &mut self.implicit[0]);
        add_slopes(&mut y[stiff], DIAGONAL * step, &[1.0], &self.implicit);
        y.iter_mut().zip(&self.stage).for_each(|(y, &stage)| *y += stage);
        now
    }
}

/// y += step Σ weight × slope, two slopes a pass to halve the stores.
#[inline(always)]
fn add_slopes<S: Simd>(y: &mut [Lanes<S>], step: f64, weights: &[f64], slopes: &[Vec<Lanes<S>>]) {
    for (weights, slopes) in weights.chunks(2).zip(slopes.chunks(2)) {
        let first = step * weights[0];
        if let [_, second] = weights {
            let second = step * second;
            for ((y, &a), &b) in y.iter_mut().zip(&slopes[0]).zip(&slopes[1]) {
                *y = a.mul_add(first, b.mul_add(second, *y));
            }
        } else {
            for (y, &a) in y.iter_mut().zip(&slopes[0]) {
                *y = a.mul_add(first, *y);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// u′ = v, v′ = −u − rate × v: a damped oscillator, with the damping implicit.
    struct Oscillator(f64);

    impl<S: Simd> System<S> for Oscillator {
        type Moment = ();

        fn moment(&self, _: f64) {}
        fn stiff(&self) -> Range<usize> {
            1..2
        }
        fn explicit(&self, _: &(), y: &[Lanes<S>], slope: &mut [Lanes<S>]) {
            slope.copy_from_slice(&[y[1], -y[0]]);
        }
        fn implicit(&self, _: &(), step: f64, known: &[Lanes<S>], slope: &mut [Lanes<S>]) {
            slope[0] = known[0] * (-self.0 / (1.0 + step * self.0));
        }
    }

    /// u(2), from u = 1 and the given v.
    fn solve(rate: f64, v: f64, steps: usize) -> f64 {
        dispatch_lanes!(Level::new(), simd => {
            let (mut y, mut stepper) = ([1.0, v].map(|value| Lanes::splat(simd, value)), Stepper::new(simd, 2, 1));
            for _ in 0..steps {
                stepper.advance(&Oscillator(rate), (), 0.0, 2.0 / steps as f64, &mut y);
            }
            y[0][0]
        })
    }

    #[test]
    fn it_is_fourth_order_without_damping_and_third_with_it() {
        for (rate, v, exact, order) in [(0.0, 0.0, 2f64.cos(), 3.8), (2.0, -1.0, (-2f64).exp(), 2.8)] {
            let [coarse, fine] = [40, 80].map(|steps| (solve(rate, v, steps) - exact).abs());
            assert!((coarse / fine).log2() > order && fine < 1e-6, "errors {coarse} and {fine}");
        }
    }

    #[test]
    fn long_steps_keep_the_slow_diffusion_of_a_stiff_system() {
        let decay = 1.0 - solve(1e6, -1e-6, 4);
        assert!((decay / 2e-6 - 1.0).abs() < 1e-3, "{decay}");
    }
}
