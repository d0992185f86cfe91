//! The non-linear matter power of HMcode-2020 (Mead, Brieden, Tröster & Heymans 2021), with its
//! one-parameter model of baryonic feedback. The fit's constants take k in h/Mpc and masses in M☉/h.

mod linear;
pub(crate) mod profile;

use std::f64::consts::{LN_10, PI};

use lssflow_numerics::interpolate::Table;
use lssflow_numerics::simd::{dispatch, exp, ln};
use lssflow_numerics::spline;
use ndarray::{Array2, Axis};

use crate::background::Background;
use crate::growth::{Growth, LateUniverse};
use crate::mesh::Mesh;
use crate::power::{LinearPower, PowerGrid};
use linear::{FIRST_LN_RADIUS, Filters, LN_RADIUS_STEP, RADII};
use profile::{FIRST_LN_K, LN_K_STEP, NFW, NODES};

/// A halo has formed once the mass this many radii below its own has collapsed.
const FORMATION_STEPS: usize = 10;
/// In M☉ h²/Mpc³.
pub(crate) const CRITICAL_DENSITY: f64 = 2.775_366e11;

pub struct HmCode {
    filters: Filters,
}

/// log₁₀(T_AGN/K)
#[derive(Clone, Copy)]
pub struct Feedback(pub f64);

impl Feedback {
    /// The concentration, the share of stars and the mass that has lost half its gas, each as X and
    /// X_z of X(z) = X 10^(z X_z).
    fn fits(self) -> [[f64; 2]; 3] {
        let heat = self.0 - 7.8;
        [
            [3.44 - 0.496 * heat, -0.0671 - 0.0371 * heat],
            [0.0201 - 0.0030 * heat, 0.409 + 0.0224 * heat],
            [10f64.powf(13.87 + 1.81 * heat), -0.108 + 0.195 * heat],
        ]
    }
}

/// ν f(ν), the share of matter in haloes of each ln ν (Sheth & Tormen 1999).
#[inline(always)]
pub(crate) fn sheth_tormen(ln_peak_height: f64) -> f64 {
    let ln_squared = 0.707f64.ln() + 2.0 * ln_peak_height;
    0.21616 * (1.0 + exp(-0.3 * ln_squared)) * exp((ln_peak_height - 0.5 * exp(ln_squared)).max(-200.0))
}

/// Ω_b/Ω_m
fn baryon_share(background: &Background) -> f64 {
    background.universe.omega_b / linear::physical_matter(background)
}

/// Haloes of one mass.
struct Halo {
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
struct History {
    universe: LateUniverse,
    growth: Growth,
    /// With a cosmological constant in place of the dark energy.
    plain_growth: Growth,
    h: f64,
    neutrinos: f64,
    /// Ω_b/Ω_m
    baryons: f64,
    /// From the grid's radii to Mpc.
    first_ln_radius: f64,
}

/// The haloes at one redshift.
struct Population {
    haloes: Vec<Halo>,
    /// Of the cold matter.
    sigma8: f64,
    /// The spectral index at the non-linear scale.
    slope: f64,
}

impl History {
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
    fn population(&self, ln_a: f64, sigmas: &[[f64; 2]]) -> Population {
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

impl HmCode {
    pub fn new(grid: &PowerGrid) -> Self {
        Self { filters: Filters::new(grid) }
    }

    /// ln P of the one-halo term, at each of `ln_k`. Haloes swell by ν^`bloating`. For each of N
    /// cases, `shares` gives the part of a halo's mass that follows its profile, and the part at its centre.
    fn one_halo<const N: usize>(
        &self,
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

    /// The one-halo terms of the response to feedback: with the fitted share of stars, with all
    /// baryons in stars, and with no feedback.
    fn feedback(
        &self,
        history: &History,
        haloes: &[Halo],
        z: f64,
        feedback: Feedback,
        ln_k: &[f64],
    ) -> [Vec<f64>; 3] {
        let [concentration, stars, half_gas_mass] =
            feedback.fits().map(|[today, rate]| today * (LN_10 * rate * z).exp());
        let (cold, baryons) = (1.0 - history.neutrinos, history.baryons);
        let shares = |mass: f64| {
            [stars, baryons].map(|stars| {
                [cold - baryons + (baryons - stars) / (1.0 + (half_gas_mass / mass).powi(2)), stars]
            })
        };
        let ([fitted, capped], [plain]) = (
            self.one_halo(haloes, [concentration, 0.0], shares, ln_k),
            self.one_halo(haloes, [4.0, 0.0], |_| [[cold, 0.0]], ln_k),
        );
        [fitted, capped, plain]
    }

    /// The non-linear Δ².
    pub fn variance(
        &self,
        background: &Background,
        linear: &LinearPower,
        feedback: Option<Feedback>,
        mesh: &Mesh,
    ) -> Array2<f64> {
        let Mesh { z, weights, .. } = *mesh;
        let (splines, stored) = (self.splines(background, linear, feedback), weights.ncols());
        let Some(feedback) = feedback else { return linear.sample(&splines, weights, mesh) };
        // The share of stars is capped at that of baryons. Each side of that kink is smooth in z.
        let [_, [today, rate], _] = feedback.fits();
        let kink = (baryon_share(background) / today).log10() / rate;
        let sided = Array2::from_shape_fn((z.len(), 2 * stored), |(row, column)| {
            if (z[row] > kink) == (column >= stored) { weights[[row, column % stored]] } else { 0.0 }
        });
        linear.sample(&splines, sided.view(), mesh)
    }

    /// Spline coefficients of the non-linear ln Δ², laid out as the linear ones. With feedback, those
    /// for the capped share of stars follow.
    fn splines(
        &self,
        background: &Background,
        linear: &LinearPower,
        feedback: Option<Feedback>,
    ) -> Array2<f64> {
        let (h, omega_m) = (background.universe.little_h(), background.omega_m());
        let universe = LateUniverse { omega_m, w0: background.universe.w0, wa: background.universe.wa };
        let history = History {
            growth: Growth::without_radiation(&universe),
            plain_growth: Growth::without_radiation(&LateUniverse { omega_m, w0: -1.0, wa: 0.0 }),
            universe,
            h,
            neutrinos: background.neutrino_fraction(),
            baryons: baryon_share(background),
            first_ln_radius: FIRST_LN_RADIUS + linear.scale.ln(),
        };
        let (sigmas, wiggles) =
            (self.filters.sigmas(background, linear), self.filters.wiggles(background, linear).to_vec());
        let (k, ln_k): (Vec<f64>, Vec<f64>) = linear.wavenumbers().map(|k| (k, ln(k))).unzip();
        let (mut table, mut capped) = (linear.variance.clone(), linear.variance.clone());
        for (index, ln_1pz) in linear.grid.ln_1pz.iter().enumerate() {
            let [row, capped] = [&mut table, &mut capped]
                .map(|table| table.row_mut(index).into_slice().expect("standard layout"));
            let sigmas = sigmas.row(index).to_slice().expect("standard layout");
            let Population { haloes, sigma8, slope } = history.population(-ln_1pz, sigmas.as_chunks().0);
            // The fitted parameters, as functions of σ8 and the slope.
            let (ln_two_halo_scale, two_halo_loss) =
                ((0.05699 * h * sigma8.powf(-1.089)).ln(), 0.2696 * sigma8.powf(0.9403));
            let (one_halo_scale, blend) = (0.05618 * h * sigma8.powf(-1.013), 1.875 * 1.603f64.powf(slope));
            let [one_halo] = self.one_halo(
                &haloes,
                [5.196, 0.1281 * sigma8.powf(-0.3644)],
                |_| [[1.0 - history.neutrinos, 0.0]],
                &ln_k,
            );
            let response =
                feedback.map(|feedback| self.feedback(&history, &haloes, ln_1pz.exp_m1(), feedback, &ln_k));
            let displacement: f64 =
                (0..k.len()).map(|i| linear.grid.ln_k_weights[i] * row[i] / (3.0 * k[i] * k[i])).sum();
            let linear = linear.variance.row(index).to_slice().expect("standard layout");
            dispatch(
                #[inline(always)]
                || {
                    let count = row.len();
                    let (k, ln_k, linear, wiggles) =
                        (&k[..count], &ln_k[..count], &linear[..count], &wiggles[..count]);
                    // From the one-halo ln P to its damped Δ².
                    let ln_factors: Vec<f64> = k
                        .iter()
                        .map(|k| ln(k.powi(3) / (2.0 * PI * PI * (1.0 + (one_halo_scale / k).powi(4)))))
                        .collect();
                    let (ln_factors, one_halo, loss) =
                        (&ln_factors[..count], &one_halo[..count], two_halo_loss.min(0.99));
                    for i in 0..count {
                        let dewiggled =
                            linear[i] * (1.0 - wiggles[i] * (1.0 - exp(-k[i] * k[i] * displacement)));
                        let two_halo =
                            dewiggled * (1.0 - loss / (1.0 + exp(2.853 * (ln_two_halo_scale - ln_k[i]))));
                        row[i] = ln(exp(blend * ln(two_halo)) + exp(blend * (one_halo[i] + ln_factors[i])))
                            / blend;
                    }
                    let Some(terms) = &response else { return };
                    let (terms, capped) = (terms.each_ref().map(|term| &term[..count]), &mut capped[..count]);
                    for i in 0..count {
                        let plain = linear[i] + exp(terms[2][i] + ln_factors[i]);
                        capped[i] = row[i] + ln((linear[i] + exp(terms[1][i] + ln_factors[i])) / plain);
                        row[i] += ln((linear[i] + exp(terms[0][i] + ln_factors[i])) / plain);
                    }
                },
            );
        }
        if feedback.is_some() {
            table.append(Axis(0), capped.view()).expect("the same shape");
        }
        spline::fit_rows(&mut table);
        table
    }
}
