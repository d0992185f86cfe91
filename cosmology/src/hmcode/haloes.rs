//! The haloes at a redshift, and their one-halo term.

use std::f64::consts::PI;

use lssflow_numerics::interpolate::Table;
use lssflow_numerics::simd::{dispatch, exp, ln};

use super::linear::{FIRST_LN_RADIUS, LN_RADIUS_STEP, RADII, physical_matter};
use super::profile::{FIRST_LN_K, LN_K_STEP, NFW, NODES};
use crate::background::Background;
use crate::constants::CRITICAL_DENSITY;
use crate::growth::{Growth, LateUniverse};
use crate::power::LinearPower;

/// A halo has formed once the mass this many radii below its own has collapsed.
const FORMATION_STEPS: usize = 10;

/// ν f(ν), the share of matter in haloes of each ln ν (Sheth & Tormen 1999).
#[inline(always)]
pub fn sheth_tormen(ln_peak_height: f64) -> f64 {
    let ln_squared = 0.707f64.ln() + 2.0 * ln_peak_height;
    0.21616 * (1.0 + exp(-0.3 * ln_squared)) * exp((ln_peak_height - 0.5 * exp(ln_squared)).max(-200.0))
}

/// Ω_b/Ω_m
pub fn baryon_share(background: &Background) -> f64 {
    background.universe.omega_b / physical_matter(background)
}

/// Haloes of one mass.
pub struct Halo {
    /// In M☉/h.
    mass: f64,
    /// (M/ρ) f(ν) dν
    weight: f64,
    ln_peak_height: f64,
    ln_virial_radius: f64,
    /// The concentration over its minimum B.
    formation: f64,
}

/// What is the same at every redshift.
pub struct History {
    universe: LateUniverse,
    growth: Growth,
    /// With a cosmological constant in place of the dark energy.
    plain_growth: Growth,
    h: f64,
    pub neutrinos: f64,
    /// Ω_b/Ω_m
    pub baryons: f64,
    /// From the grid's radii to Mpc.
    first_ln_radius: f64,
}

/// The haloes at one redshift.
pub struct Population {
    pub haloes: Vec<Halo>,
    /// Of the cold matter.
    pub sigma8: f64,
    /// The spectral index at the non-linear scale.
    pub slope: f64,
}

impl History {
    pub fn new(background: &Background, linear: &LinearPower) -> Self {
        let (h, omega_m) = (background.universe.little_h(), background.omega_m());
        let universe = LateUniverse { omega_m, w0: background.universe.w0, wa: background.universe.wa };
        Self {
            growth: Growth::without_radiation(&universe),
            plain_growth: Growth::without_radiation(&LateUniverse { omega_m, w0: -1.0, wa: 0.0 }),
            universe,
            h,
            neutrinos: background.neutrino_fraction(),
            baryons: baryon_share(background),
            first_ln_radius: FIRST_LN_RADIUS + linear.scale.ln(),
        }
    }

    /// δ_c and Δ_v from spherical collapse (Mead 2017).
    fn collapse(&self, ln_a: f64) -> [f64; 2] {
        let [x, y] =
            [self.growth.ln_growth(ln_a), self.growth.ln_accumulated(ln_a)].map(|ln| 1.0 - (ln - ln_a).exp());
        let (fit, matter) = (
            |[p0, p1, p2, p3]: [f64; 4]| p0 + p1 * x + p2 * x * x + p3 * y,
            self.universe.at(ln_a)[1].log10(),
        );
        let threshold =
            1.0 + fit([-0.0069, -0.0208, 0.0312, 0.0021]) * matter + fit([0.0001, -0.0647, -0.0417, 0.0646]);
        let density = 1.0
            + fit([-0.79, -10.17, 2.51, 6.51]) * matter
            + fit([-1.89, 0.38, 18.8, -15.87]) * matter * matter;
        [
            0.15 * (12.0 * PI).powf(2.0 / 3.0) * (1.0 - 0.041 * self.neutrinos) * threshold,
            18.0 * PI * PI * (1.0 + 0.763 * self.neutrinos) * density,
        ]
    }

    /// `sigmas` has ln σ and its slope at each radius.
    pub fn population(&self, ln_a: f64, sigmas: &[[f64; 2]]) -> Population {
        let [ln_threshold, ln_density] = self.collapse(ln_a).map(f64::ln);
        let (ln_growth, early) = (self.growth.ln_growth(ln_a), -(11f64.ln()));
        // Dolag's correction for dark energy.
        let ln_dolag = self.growth.ln_growth(early) - self.plain_growth.ln_growth(early)
            + self.plain_growth.ln_growth(ln_a)
            - ln_growth;
        let halo = |index: usize| {
            let ([ln_sigma, slope], ln_radius) =
                (sigmas[index], self.first_ln_radius + LN_RADIUS_STEP * index as f64);
            let (ln_peak_height, volume) = (ln_threshold - ln_sigma, 4.0 * PI / 3.0 * exp(3.0 * ln_radius));
            let abundance = sheth_tormen(ln_peak_height);
            let ln_formed =
                self.growth.reached(ln_growth + ln_threshold - sigmas[index - FORMATION_STEPS][0]).min(ln_a);
            Halo {
                mass: CRITICAL_DENSITY * self.universe.omega_m * volume * self.h.powi(3),
                weight: -volume * abundance * slope * LN_RADIUS_STEP,
                ln_peak_height,
                ln_virial_radius: ln_radius - ln_density / 3.0,
                formation: exp(ln_a - ln_formed + ln_dolag),
            }
        };
        let table = Table::new(self.first_ln_radius, LN_RADIUS_STEP, sigmas.to_vec());
        let crossing = sigmas.partition_point(|[ln_sigma, _]| *ln_sigma > ln_threshold);
        let newton =
            |ln_radius: f64, _| ln_radius - (table.at(ln_radius)[0] - ln_threshold) / table.at(ln_radius)[1];
        let nonlinear_scale = (0..3).fold(self.first_ln_radius + LN_RADIUS_STEP * crossing as f64, newton);
        Population {
            haloes: (FORMATION_STEPS..RADII)
                .take_while(|&index| ln_threshold - sigmas[index][0] < 2.4)
                .map(halo)
                .collect(),
            sigma8: table.at((8.0 / self.h).ln())[0].exp(),
            slope: -3.0 - 2.0 * table.at(nonlinear_scale)[1],
        }
    }
}

/// ln P of the one-halo term, at each of `ln_k`. Haloes swell by ν^`bloating`. For each of N
/// cases, `shares` gives the part of a halo's mass that follows its profile, and the part at its centre.
pub fn one_halo<const N: usize>(
    haloes: &[Halo],
    [concentration, bloating]: [f64; 2],
    shares: impl Fn(f64) -> [[f64; 2]; N],
    ln_k: &[f64],
) -> [Vec<f64>; N] {
    let mut powers = [[f64::MIN_POSITIVE; NODES]; N];
    let profile = &*NFW;
    dispatch(
        #[inline(always)]
        || {
            for halo in haloes {
                let ln_radius = halo.ln_virial_radius + bloating * halo.ln_peak_height;
                let windows = profile.windows(ln_radius, concentration * halo.formation);
                for (power, [spread, central]) in powers.iter_mut().zip(shares(halo.mass)) {
                    for i in 0..NODES {
                        power[i] += halo.weight * (spread * windows[i] + central).powi(2);
                    }
                }
            }
        },
    );
    powers.map(|power| {
        let table = Table::new(FIRST_LN_K, LN_K_STEP, power.map(|power| [ln(power)]).to_vec());
        let (last, slope) = (
            FIRST_LN_K + LN_K_STEP * (NODES - 1) as f64,
            ln(power[NODES - 1] / power[NODES - 2]) / LN_K_STEP,
        );
        ln_k.iter().map(|&ln_k| table.at(ln_k)[0] + slope * (ln_k - last).max(0.0)).collect()
    })
}
