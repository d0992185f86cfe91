//! Hydrogen and helium as effective three-level atoms (Seager, Sasselov & Scott 1999; Wong, Moss &
//! Scott 2008 for helium; Rubiño-Martín et al. 2010 for the Lyman-α correction).
//! Units are SI, and energy levels are wavenumbers in 1/m.

use std::f64::consts::PI;

use crate::constants::*;

const KELVIN_PER_WAVENUMBER: f64 = PLANCK * SPEED_OF_LIGHT / BOLTZMANN;
const HYDROGEN_IONISATION: f64 = 1.096_787_737e7;
const LYMAN_ALPHA: f64 = 8.225_916_453e6;
const HELIUM_IONISATION: f64 = 1.983_107_72e7;
const HELIUM_SECOND_IONISATION: f64 = 4.389_088_863e7;

/// The conditions at one time.
pub struct Plasma {
    pub ln_a: f64,
    /// In 1/s.
    pub hubble: f64,
    /// Nuclei per m³.
    pub hydrogen: f64,
    /// n_He / n_H.
    pub helium: f64,
    pub photon_temperature: f64,
}

/// dx/dt = −capture n_e x + release (1 − x)
#[derive(Clone, Copy)]
struct Rates {
    capture: f64,
    release: f64,
}

/// The singlet or the triplet ladder of neutral helium.
struct HeliumLadder {
    /// log₁₀ of the amplitude, and the slope, in the case-B fit of Hummer & Storey (1998).
    capture_fit: [f64; 2],
    level_2s: f64,
    level_2p: f64,
    /// The statistical weight of 2s.
    weight: f64,
    /// Decay rates to the ground state, in 1/s.
    two_photon_rate: f64,
    line_rate: f64,
    /// Hydrogen's photoionisation cross-section at the line, in m².
    hydrogen_cross_section: f64,
    /// The line is absorbed by hydrogen with probability c / (1 + a γᵇ).
    absorption_fit: [f64; 3],
}

const HELIUM_LADDERS: [HeliumLadder; 2] = [
    HeliumLadder {
        capture_fit: [-16.744, 0.711],
        level_2s: 1.662_774_34e7,
        level_2p: 1.711_348_91e7,
        weight: 1.0,
        two_photon_rate: 51.3,
        line_rate: 1.798_287e9,
        hydrogen_cross_section: 1.436_289e-22,
        absorption_fit: [0.36, 0.86, 1.0],
    },
    HeliumLadder {
        capture_fit: [-16.306, 0.761],
        level_2s: 1.598_559_752_6e7,
        level_2p: 1.690_871_466e7,
        weight: 3.0,
        two_photon_rate: 0.0,
        line_rate: 177.58,
        hydrogen_cross_section: 1.484_872e-22,
        absorption_fit: [0.66, 0.9, 1.0 / 3.0],
    },
];

fn boltzmann_factor(wavenumber: f64, temperature: f64) -> f64 {
    (-KELVIN_PER_WAVENUMBER * wavenumber / temperature).exp()
}

/// (2π mₑ k T / h²)^(3/2) exp(−E/kT), in 1/m³.
fn saha(binding: f64, temperature: f64) -> f64 {
    let inverse_area = 2.0 * PI * ELECTRON_MASS * BOLTZMANN * temperature / (PLANCK * PLANCK);
    inverse_area * inverse_area.sqrt() * boltzmann_factor(binding, temperature)
}

impl Plasma {
    /// One pass of the implicit step, with rates taken at `state`. Returns x_e.
    /// The state is the ionised fractions of hydrogen and helium, and T_matter / T_photons.
    pub fn relax(&self, state: &mut [f64; 3], known: [f64; 3], step: f64) -> f64 {
        let (temperature, seconds) = (self.photon_temperature * state[2], step / self.hubble);
        // With n_e/n_H = others + share × x, the step is a quadratic in x.
        let solve = |rates: Rates, known: f64, others: f64, share: f64| {
            let (capture, release) = (seconds * rates.capture * self.hydrogen, seconds * rates.release);
            let (linear, constant) = (1.0 + capture * others + release, (known + release).max(0.0));
            (2.0 * constant / (linear + (linear * linear + 4.0 * capture * share * constant).sqrt())).min(1.0)
        };
        // He²⁺ stays in Saha equilibrium, and is gone before He⁺ starts to recombine.
        let ratio = saha(HELIUM_SECOND_IONISATION, self.photon_temperature) / self.hydrogen;
        let linear = 1.0 + self.helium + ratio;
        let second =
            2.0 * self.helium * ratio / (linear + (linear * linear + 4.0 * self.helium * ratio).sqrt());

        if state[1] > 1e-12 {
            let rates = self.helium_rates(temperature, 1.0 - state[0], 1.0 - state[1]);
            state[1] = solve(rates, known[1], state[0] + second, self.helium);
        }
        let from_helium = self.helium * state[1] + second;
        state[0] = solve(self.hydrogen_rates(temperature, 1.0 - state[0]), known[0], from_helium, 1.0);
        let electrons = state[0] + from_helium;

        // d(T/T_γ)/dln a = −T/T_γ + (Compton rate / H)(1 − T/T_γ)
        let compton = 8.0 * THOMSON_CROSS_SECTION * RADIATION_CONSTANT * self.photon_temperature.powi(4)
            / (3.0 * ELECTRON_MASS * SPEED_OF_LIGHT)
            * (electrons / (1.0 + self.helium + electrons));
        state[2] = (known[2] + seconds * compton) / (1.0 + step + seconds * compton);
        electrons
    }

    fn hydrogen_rates(&self, temperature: f64, neutral: f64) -> Rates {
        const MULTILEVEL_FACTOR: f64 = 1.125;
        const TWO_PHOTON_RATE: f64 = 8.224_580_9;
        // Case B, from Péquignot, Petitjean & Boisson (1991).
        let t = temperature / 1e4;
        let capture = MULTILEVEL_FACTOR * 4.309e-19 * t.powf(-0.6166) / (1.0 + 0.6703 * t.powf(0.53));
        let ionisation = capture * saha(HYDROGEN_IONISATION - LYMAN_ALPHA, temperature);
        let bump = |centre: f64, width: f64| (-((self.ln_a + centre) / width).powi(2)).exp();
        let correction = 1.0 - 0.14 * bump(7.28, 0.18) + 0.079 * bump(6.73, 0.33);
        let escape_time =
            correction * self.hydrogen * neutral / (8.0 * PI * self.hubble * LYMAN_ALPHA.powi(3));
        let peebles =
            (1.0 + escape_time * TWO_PHOTON_RATE) / (1.0 + escape_time * (TWO_PHOTON_RATE + ionisation));
        Rates {
            capture: peebles * capture,
            release: peebles * ionisation * boltzmann_factor(LYMAN_ALPHA, temperature),
        }
    }

    fn helium_rates(&self, temperature: f64, neutral_hydrogen: f64, neutral: f64) -> Rates {
        let atoms = self.helium * self.hydrogen * neutral.max(1e-30);
        let (low, high) = ((temperature / 3.0).sqrt(), (temperature / 1.3002e5).sqrt());
        let doppler_speed =
            (2.0 * BOLTZMANN * temperature / (HYDROGEN_MASS * HELIUM_TO_HYDROGEN_MASS)).sqrt();
        HELIUM_LADDERS.iter().fold(Rates { capture: 0.0, release: 0.0 }, |sum, ladder| {
            let [log_amplitude, slope] = ladder.capture_fit;
            let capture = 10f64.powf(log_amplitude)
                / (low * (1.0 + low).powf(1.0 - slope) * (1.0 + high).powf(1.0 + slope));
            let ionisation =
                capture * 4.0 / ladder.weight * saha(HELIUM_IONISATION - ladder.level_2s, temperature);

            let line_strength = 3.0 * ladder.line_rate * atoms / (8.0 * PI * ladder.level_2p.powi(3));
            let sobolev_depth = line_strength / self.hubble;
            let redshifted = -(-sobolev_depth).exp_m1() / sobolev_depth;
            let continuum = ladder.hydrogen_cross_section * self.hydrogen * neutral_hydrogen.max(1e-30);
            let gamma = line_strength / (PI.sqrt() * doppler_speed * continuum);
            let [a, b, c] = ladder.absorption_fit;
            let escape = redshifted + c / (1.0 + a * gamma.powf(b));

            let share_in_2p =
                3.0 / ladder.weight * boltzmann_factor(ladder.level_2p - ladder.level_2s, temperature);
            let decay = ladder.two_photon_rate + share_in_2p * ladder.line_rate * escape;
            let peebles = decay / (decay + ionisation);
            let excitation = ladder.weight * boltzmann_factor(ladder.level_2s, temperature);
            Rates {
                capture: sum.capture + peebles * capture,
                release: sum.release + peebles * ionisation * excitation,
            }
        })
    }
}
