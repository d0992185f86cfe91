//! The scale-independent growth of matter: d(a ℋ δ′)/d ln a = (3/2) a ℋ Ω_m δ, with ′ = d/d ln a.

use lssflow_numerics::interpolate::Table;

use crate::background::{Background, dark_energy_evolution};

const STEPS: usize = 64;

pub struct Growth {
    /// ln δ, and ln ∫ δ d ln a.
    table: Table<2>,
    /// ln δ at each step, from `first` in ln a to today.
    ln_growth: Vec<f64>,
    first: f64,
}

impl Growth {
    /// `expansion` gives ℋ² and Ω_m at ln a. δ and δ′ start at `initial`.
    fn solve(first: f64, initial: [f64; 2], expansion: impl Fn(f64) -> [f64; 2]) -> Self {
        let step = -first / STEPS as f64;
        let coefficients = |ln_a: f64| {
            let [hubble_squared, matter] = expansion(ln_a);
            let friction = ln_a.exp() * hubble_squared.sqrt();
            [1.0 / friction, 1.5 * matter * friction]
        };
        let rate = |[p, q]: [f64; 2], [growth, momentum, _]: [f64; 3]| [p * momentum, q * growth, growth];
        let ahead =
            |state: [f64; 3], rate: [f64; 3], by: f64| std::array::from_fn(|i| state[i] + by * rate[i]);
        let mut start = coefficients(first);
        let mut state = [initial[0], initial[1] / start[0], initial[0]];
        let mut rows = vec![[state[0].ln(), state[2].ln()]];
        for i in 0..STEPS {
            let [middle, end] = [0.5, 1.0].map(|part| coefficients(first + (i as f64 + part) * step));
            let k1 = rate(start, state);
            let k2 = rate(middle, ahead(state, k1, 0.5 * step));
            let k3 = rate(middle, ahead(state, k2, 0.5 * step));
            let k4 = rate(end, ahead(state, k3, step));
            (state, start) = (
                ahead(state, std::array::from_fn(|i| k1[i] + 2.0 * (k2[i] + k3[i]) + k4[i]), step / 6.0),
                end,
            );
            rows.push([state[0].ln(), state[2].ln()]);
        }
        Self {
            ln_growth: rows.iter().map(|row| row[0]).collect(),
            table: Table::new(first, step, rows),
            first,
        }
    }

    /// From before equality, where δ = 1 + (3/2) ρ_m/ρ_r.
    pub fn since_radiation(background: &Background) -> Self {
        const FIRST: f64 = -11.0;
        let early = background.densities(FIRST);
        let rise = 1.5 * (early.cdm + early.baryons) / (early.radiation() + early.massive_neutrino);
        Self::solve(FIRST, [1.0 + rise, rise], |ln_a| {
            let densities = background.densities(ln_a);
            [densities.total(), (densities.cdm + densities.baryons) / densities.total()]
        })
    }

    /// With matter and dark energy alone, and δ → a while matter dominates.
    pub fn without_radiation(universe: &LateUniverse) -> Self {
        const FIRST: f64 = -9.21;
        let power = 1.0 - 0.6 * (1.0 - universe.at(FIRST)[1]);
        let start = (power * FIRST).exp();
        Self::solve(FIRST, [start, power * start], |ln_a| universe.at(ln_a))
    }

    pub fn ln_growth(&self, ln_a: f64) -> f64 {
        self.table.at(ln_a)[0]
    }

    pub fn ln_accumulated(&self, ln_a: f64) -> f64 {
        self.table.at(ln_a)[1]
    }

    /// The ln a at which the growth had this logarithm.
    pub fn reached(&self, ln_growth: f64) -> f64 {
        let after = self.ln_growth.partition_point(|&value| value < ln_growth).clamp(1, STEPS);
        let step = -self.first / STEPS as f64;
        let slope = (self.ln_growth[after] - self.ln_growth[after - 1]) / step;
        let guess = self.first + step * after as f64 + (ln_growth - self.ln_growth[after]) / slope;
        (guess + (ln_growth - self.ln_growth(guess)) / slope).clamp(self.first, 0.0)
    }
}

/// Matter and dark energy alone.
#[derive(Clone, Copy)]
pub struct LateUniverse {
    pub omega_m: f64,
    pub w0: f64,
    pub wa: f64,
}

impl LateUniverse {
    /// ℋ²/H0² and Ω_m.
    pub fn at(&self, ln_a: f64) -> [f64; 2] {
        let a = ln_a.exp();
        let dark_energy = (1.0 - self.omega_m) * dark_energy_evolution(self.w0, self.wa, ln_a, a);
        let total = self.omega_m / a + dark_energy;
        [total, self.omega_m / (a * total)]
    }
}
