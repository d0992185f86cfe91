//! A halo model of the decays' non-linear response, as a ratio to the same model without them.
//!
//! A halo loses the daughters whose kick takes them past its escape speed. It expands from that loss,
//! with M R constant, and from the heat of those that stay. The lost ones spread out as in linear theory.
//! The linear suppression, which also thins the mass function, applies only to the share that escapes.

use std::f64::consts::PI;

use lssflow_numerics::interpolate::Table;
use lssflow_numerics::quadrature::gauss_legendre;
use lssflow_numerics::simd::{dispatch, exp};

use super::fluid::{Contrasts, Decay, Expansion, LARGE_SCALES, MODES, Moment, WAVENUMBERS};
use crate::background::Background;
use crate::constants::CRITICAL_DENSITY;
use crate::hmcode::haloes::sheth_tormen;
use crate::hmcode::profile::NFW;
use crate::parameters::Universe;
use crate::power::{LinearPower, PowerGrid, Primordial};
use crate::solver::{NativeSolver, Solver};

/// The two calibrated constants (docs/ddm.md): the escape speed over the virial speed, and how much
/// ln R grows for a given relative rise of the kinetic energy.
const ESCAPE_SPEED: f64 = 1.30;
const HEATING: f64 = 0.37;

const THRESHOLD: f64 = 1.686;
/// Lagrangian radii in Mpc, for masses from 10⁵ to 10¹⁶ M☉.
const FIRST_LN_RADIUS: f64 = -4.6;
const LN_RADIUS_STEP: f64 = 0.15;
const MASSES: usize = 57;
/// The one-halo term fades as k⁴ below this, in 1/Mpc, as conservation of mass and momentum demands.
const DAMPING: f64 = 0.047;
/// G, in Mpc (km/s)²/M☉.
const GRAVITATION: f64 = 4.301e-9;

type Spectrum = [f64; MODES];

struct Halo {
    /// Comoving, in Mpc.
    ln_virial_radius: f64,
    concentration: f64,
    /// The one-dimensional dispersion, in km/s.
    dispersion: f64,
    window: Spectrum,
    /// Its share of all matter, times its bias.
    biased_share: f64,
}

/// The universe without decays, at one time.
struct Epoch {
    moment: Moment,
    ln_sigmas: [f64; MASSES],
    haloes: Vec<Halo>,
    linear: Spectrum,
    total: Spectrum,
}

pub struct HaloModel {
    epochs: Vec<Epoch>,
    /// Each wavenumber's share of σ², for each mass.
    variance_shares: Vec<Spectrum>,
    /// Against ln (kick / dispersion): the share of daughters that stays, and the kinetic energy that
    /// they gain, per daughter, over that of a parent.
    fates: Table<2>,
}

fn radius(mass: usize) -> f64 {
    (FIRST_LN_RADIUS + LN_RADIUS_STEP * mass as f64).exp()
}

#[inline(always)]
fn window(ln_virial_radius: f64, concentration: f64) -> Spectrum {
    let mut window = [1.0; MODES];
    window[LARGE_SCALES..].copy_from_slice(&NFW.windows(ln_virial_radius, concentration));
    window
}

/// The share of all matter in each mass's haloes, ν f(ν) Δln ν.
fn shares(ln_sigmas: &[f64; MASSES]) -> [f64; MASSES] {
    std::array::from_fn(|i| {
        let (below, above) = (i.saturating_sub(1), (i + 1).min(MASSES - 1));
        sheth_tormen(THRESHOLD.ln() - ln_sigmas[i]) * (ln_sigmas[below] - ln_sigmas[above])
            / (above - below) as f64
    })
}

#[inline(always)]
fn add_haloes(power: &mut Spectrum, mass: usize, share: f64, window: &Spectrum) {
    let weight = share * 4.0 * PI / 3.0 * radius(mass).powi(3);
    for ((power, k), window) in power.iter_mut().zip(&*WAVENUMBERS).zip(window) {
        *power += weight * window * window / (1.0 + (DAMPING / k).powi(4));
    }
}

/// Speeds are Maxwellian, in units of the dispersion, and the virial speed is √2.
fn fates() -> Table<2> {
    const FIRST: f64 = -6.0;
    let speeds = gauss_legendre(0.0, ESCAPE_SPEED * 2f64.sqrt(), 24);
    // ⟨1⟩ and ⟨s²⟩ over the bound speeds s after a kick.
    let moments = |kick: f64| {
        let density = |s: f64| -s / kick * (-0.5 * (s - kick).powi(2)).exp() * (-2.0 * s * kick).exp_m1();
        [0, 2].map(|power| speeds.iter().map(|&(s, weight)| weight * density(s) * s.powi(power)).sum::<f64>())
    };
    let [bound, energy] = moments(1e-9);
    let row = |i: u32| {
        let [still_bound, new_energy] = moments((FIRST + 0.05 * f64::from(i)).exp());
        [still_bound / bound, new_energy / energy - still_bound / bound]
    };
    Table::new(FIRST, 0.05, (0..200).map(row).collect())
}

impl Epoch {
    /// `density` is that of matter today, in M☉/Mpc³.
    fn new(moment: Moment, ln_sigmas: [f64; MASSES], linear: Spectrum, density: f64, h: f64) -> Self {
        let (a, dark) = (moment.ln_a.exp(), 1.0 - moment.matter);
        // Bryan & Norman 1998, over the mean density.
        let overdensity = (18.0 * PI * PI - 82.0 * dark - 39.0 * dark * dark) / moment.matter;
        let mut total = linear;
        let haloes = shares(&ln_sigmas).into_iter().enumerate().map(|(i, share)| {
            let (mass, virial_radius) =
                (4.0 * PI / 3.0 * density * radius(i).powi(3), radius(i) / overdensity.cbrt());
            // Duffy et al. 2008, and the bias of Sheth & Tormen 1999.
            let concentration = 7.85 * (mass * h / 2e12).powf(-0.081) * a.powf(0.71);
            let square = 0.707 * (THRESHOLD / ln_sigmas[i].exp()).powi(2);
            let bias = 1.0 + (square - 1.0 + 0.6 / (1.0 + square.powf(0.3))) / THRESHOLD;
            let window = window(virial_radius.ln(), concentration);
            add_haloes(&mut total, i, share, &window);
            let dispersion = (0.5 * GRAVITATION * mass / (virial_radius * a)).sqrt();
            Halo {
                ln_virial_radius: virial_radius.ln(),
                concentration,
                dispersion,
                window,
                biased_share: share * bias,
            }
        });
        Self { haloes: haloes.collect(), moment, ln_sigmas, linear, total }
    }
}

impl HaloModel {
    pub fn new(universe: &Universe, primordial: Primordial, expansion: &Expansion) -> Self {
        let (grid, h) = (PowerGrid::new(1.0, &Default::default()), universe.little_h());
        let transfer =
            NativeSolver::default().transfer(&universe.point(), &grid).expect("a physical universe");
        let power = LinearPower::new(&grid, universe, &transfer, primordial);
        // Averaged over the baryon wiggles, which these few wavenumbers would alias.
        let today = WAVENUMBERS.map(|k| {
            (-5..=5).map(|i| power.at(k * (0.06 * f64::from(i)).exp(), 0.0).ln() / 11.0).sum::<f64>().exp()
        });
        let ln_sigmas: [f64; MASSES] = std::array::from_fn(|mass| power.sigma(radius(mass)).ln());
        let density = CRITICAL_DENSITY * Background::new(universe).omega_m() * h * h;

        let epoch = |(&moment, growth): (&Moment, &f64)| {
            let growth = growth / expansion.growth[0];
            let (ln_sigmas, linear) =
                (ln_sigmas.map(|ln| ln + growth.ln()), today.map(|power| power * growth * growth));
            Epoch::new(moment, ln_sigmas, linear, density, h)
        };
        let variance_shares = (0..MASSES).map(|mass| {
            // A Gaussian stands in for the top hat, whose ringing these wavenumbers cannot follow.
            let terms: Spectrum = std::array::from_fn(|i| {
                WAVENUMBERS[i].powi(3)
                    * today[i]
                    * exp((-0.2 * (WAVENUMBERS[i] * radius(mass)).powi(2)).max(-100.0))
            });
            terms.map(|term| term / terms.iter().sum::<f64>())
        });
        Self {
            epochs: expansion.outputs.iter().zip(&expansion.growth).map(epoch).collect(),
            variance_shares: variance_shares.collect(),
            fates: fates(),
        }
    }

    /// S as [z, k], flattened.
    pub fn response(&self, decay: &Decay, contrasts: &[Contrasts]) -> Vec<f64> {
        let at = |(epoch, contrasts)| {
            dispatch(
                #[inline(always)]
                || self.response_at(epoch, decay, contrasts),
            )
        };
        self.epochs.iter().zip(contrasts).flat_map(at).collect()
    }

    #[inline(always)]
    fn response_at(&self, epoch: &Epoch, decay: &Decay, linear: &Contrasts) -> Spectrum {
        let decayed = -decay.share * (-decay.rate * epoch.moment.age).exp_m1();
        let fate = |halo: &Halo| self.fates.at((decay.kick / halo.dispersion).ln().clamp(-6.0, 3.5));
        let fates: Vec<[f64; 2]> = epoch.haloes.iter().map(fate).collect();
        // Matter outside these haloes holds no daughter back.
        let escaping = 1.0
            - epoch
                .haloes
                .iter()
                .zip(&fates)
                .map(|(halo, [stays, _])| halo.biased_share * stays)
                .sum::<f64>();
        let [cold, matter] =
            [linear.cold, linear.matter].map(|ratios| ratios.map(|ratio| 1.0 - escaping * (1.0 - ratio)));

        let ln_sigmas = std::array::from_fn(|mass| {
            let terms =
                self.variance_shares[mass].iter().zip(&cold).map(|(share, ratio)| share * ratio * ratio);
            epoch.ln_sigmas[mass] + 0.5 * terms.sum::<f64>().ln()
        });
        let mut power: Spectrum = std::array::from_fn(|i| epoch.linear[i] * matter[i] * matter[i]);
        for (mass, (share, (halo, [stays, heat]))) in
            shares(&ln_sigmas).into_iter().zip(epoch.haloes.iter().zip(fates)).enumerate()
        {
            let kept = 1.0 - decayed * (1.0 - stays);
            let mut profile =
                window(halo.ln_virial_radius + HEATING * decayed * heat - kept.ln(), halo.concentration);
            for (i, profile) in profile.iter_mut().enumerate() {
                *profile = kept * *profile + (1.0 - kept) * halo.window[i] * linear.warm[i] / linear.cold[i];
            }
            add_haloes(&mut power, mass, share, &profile);
        }
        std::array::from_fn(|i| power[i] / epoch.total[i])
    }
}
