//! The expansion of a flat universe with one massive neutrino and w(a) = w0 + wa (1 − a).

use crate::constants::*;
use crate::neutrinos;
use crate::parameters::Universe;

/// Each density is 8πG a² ρ / 3 in 1/Mpc², so they sum to ℋ² = (aH)².
#[derive(Clone, Copy, Debug)]
pub struct Densities {
    pub cdm: f64,
    pub baryons: f64,
    pub photons: f64,
    pub massless_neutrinos: f64,
    pub massive_neutrino: f64,
    pub massive_neutrino_pressure: f64,
    /// What the massive neutrino's density would be without its mass.
    pub massive_neutrino_unit: f64,
    pub dark_energy: f64,
    /// The dark energy's equation of state.
    pub w: f64,
}

/// Shares of the total density.
#[derive(Clone, Copy, Debug)]
pub struct Contents {
    /// Ω_m(z)
    pub matter: f64,
    /// (1 + w) Ω_de(z)
    pub dark_inertia: f64,
}

impl Contents {
    pub fn new(matter: f64, dark_inertia: f64, total: f64) -> Self {
        Self { matter: matter / total, dark_inertia: dark_inertia / total }
    }
}

impl Densities {
    /// ρ + p of the dark energy.
    pub fn dark_inertia(&self) -> f64 {
        self.dark_energy * (1.0 + self.w)
    }

    pub fn contents(&self) -> Contents {
        Contents::new(self.matter(), self.dark_inertia(), self.total())
    }

    pub fn matter(&self) -> f64 {
        self.cdm + self.baryons + self.massive_neutrino
    }

    pub fn radiation(&self) -> f64 {
        self.photons + self.massless_neutrinos
    }

    pub fn total(&self) -> f64 {
        self.matter() + self.radiation() + self.dark_energy
    }
}

/// a² ρ of the dark energy over its value today, with ρ ∝ a^(−3 (1 + w0 + wa)) exp(−3 wa (1 − a)).
pub(crate) fn dark_energy_evolution(w0: f64, wa: f64, ln_a: f64, a: f64) -> f64 {
    (-(1.0 + 3.0 * (w0 + wa)) * ln_a - 3.0 * wa * (1.0 - a)).exp()
}

#[derive(Clone, Debug)]
pub struct Background {
    pub universe: Universe,
    /// m_ν over the neutrino's temperature today.
    pub(crate) neutrino_mass: f64,
    today: Densities,
}

impl Background {
    pub fn new(universe: &Universe) -> Self {
        let unit = HUBBLE_UNIT * HUBBLE_UNIT;
        let photons =
            unit * RADIATION_CONSTANT * CMB_TEMPERATURE.powi(4) / SPEED_OF_LIGHT.powi(2) / DENSITY_UNIT;
        let all_neutrinos = photons * EFFECTIVE_NEUTRINOS * 0.875 * (4.0f64 / 11.0).powf(4.0 / 3.0);
        let massive_neutrino_unit = photons * 0.875 * NEUTRINO_TEMPERATURE_RATIO.powi(4);
        let neutrino_mass =
            universe.m_nu * ELECTRON_VOLT / (BOLTZMANN * CMB_TEMPERATURE * NEUTRINO_TEMPERATURE_RATIO);
        let [density, pressure] = neutrinos::density_and_pressure(neutrino_mass);
        let mut today = Densities {
            cdm: unit * universe.omega_cdm,
            baryons: unit * universe.omega_b,
            photons,
            massless_neutrinos: all_neutrinos - massive_neutrino_unit,
            massive_neutrino: massive_neutrino_unit * density,
            massive_neutrino_pressure: massive_neutrino_unit * pressure,
            massive_neutrino_unit,
            dark_energy: 0.0,
            w: universe.w0,
        };
        today.dark_energy = unit * universe.little_h().powi(2) - today.total();
        Self { universe: *universe, neutrino_mass, today }
    }

    pub fn densities(&self, ln_a: f64) -> Densities {
        let (a, today, Universe { w0, wa, .. }) = (ln_a.exp(), &self.today, self.universe);
        let (matter, radiation) = (1.0 / a, 1.0 / (a * a));
        let unit = today.massive_neutrino_unit * radiation;
        let [density, pressure] = neutrinos::density_and_pressure(self.neutrino_mass * a);
        Densities {
            cdm: today.cdm * matter,
            baryons: today.baryons * matter,
            photons: today.photons * radiation,
            massless_neutrinos: today.massless_neutrinos * radiation,
            massive_neutrino: unit * density,
            massive_neutrino_pressure: unit * pressure,
            massive_neutrino_unit: unit,
            dark_energy: today.dark_energy * dark_energy_evolution(w0, wa, ln_a, a),
            w: w0 + wa * (1.0 - a),
        }
    }

    /// ℋ = aH, in 1/Mpc.
    pub fn conformal_hubble(&self, ln_a: f64) -> f64 {
        self.densities(ln_a).total().sqrt()
    }

    /// H(z), in 1/Mpc.
    pub fn hubble(&self, z: f64) -> f64 {
        self.conformal_hubble(-z.ln_1p()) * (1.0 + z)
    }

    /// Ω_m today, with the massive neutrino.
    pub fn omega_m(&self) -> f64 {
        self.today.matter() / self.today.total()
    }

    /// Ω_ν / Ω_m today.
    pub fn neutrino_fraction(&self) -> f64 {
        self.today.massive_neutrino / self.today.matter()
    }
}
