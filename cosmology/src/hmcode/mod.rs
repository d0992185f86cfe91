//! The non-linear matter power of HMcode-2020 (Mead, Brieden, Tröster & Heymans 2021), with its
//! one-parameter model of baryonic feedback. The fit's constants take k in h/Mpc and masses in M☉/h.

mod feedback;
pub(crate) mod haloes;
mod linear;
pub(crate) mod profile;

use std::f64::consts::PI;

use lssflow_numerics::simd::{dispatch, exp, ln};
use lssflow_numerics::spline;
use ndarray::{Array2, Axis};

use crate::background::Background;
use crate::mesh::Mesh;
use crate::power::{LinearPower, PowerGrid};
pub use feedback::Feedback;
use haloes::{History, Population, baryon_share, one_halo};
use linear::Filters;

/// B
const LEAST_CONCENTRATION: f64 = 5.196;

pub struct HmCode {
    filters: Filters,
}

/// The fitted parameters at one redshift.
struct Fit {
    /// ln k_d
    ln_two_halo_scale: f64,
    /// f
    two_halo_loss: f64,
    /// k_*
    one_halo_scale: f64,
    /// η
    bloating: f64,
    /// α
    blend: f64,
}

impl Fit {
    fn new(h: f64, sigma8: f64, slope: f64) -> Self {
        Self {
            ln_two_halo_scale: (0.05699 * h * sigma8.powf(-1.089)).ln(),
            two_halo_loss: (0.2696 * sigma8.powf(0.9403)).min(0.99),
            one_halo_scale: 0.05618 * h * sigma8.powf(-1.013),
            bloating: 0.1281 * sigma8.powf(-0.3644),
            blend: 1.875 * 1.603f64.powf(slope),
        }
    }
}

impl HmCode {
    pub fn new(grid: &PowerGrid) -> Self {
        Self { filters: Filters::new(grid) }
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
        let kink = feedback.kink(baryon_share(background));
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
        let (history, h) = (History::new(background, linear), background.universe.little_h());
        let (sigmas, wiggles) =
            (self.filters.sigmas(background, linear), self.filters.wiggles(background, linear).to_vec());
        let (k, ln_k): (Vec<f64>, Vec<f64>) = linear.wavenumbers().map(|k| (k, ln(k))).unzip();
        let (mut table, mut capped) = (linear.variance.clone(), linear.variance.clone());
        for (index, ln_1pz) in linear.grid.ln_1pz.iter().enumerate() {
            let [row, capped] = [&mut table, &mut capped]
                .map(|table| table.row_mut(index).into_slice().expect("standard layout"));
            let sigmas = sigmas.row(index).to_slice().expect("standard layout");
            let Population { haloes, sigma8, slope } = history.population(-ln_1pz, sigmas.as_chunks().0);
            let Fit { ln_two_halo_scale, two_halo_loss, one_halo_scale, bloating, blend } =
                Fit::new(h, sigma8, slope);
            let cold = |_| [[1.0 - history.neutrinos, 0.0]];
            let [one_halo] = one_halo(&haloes, [LEAST_CONCENTRATION, bloating], cold, &ln_k);
            let response =
                feedback.map(|feedback| feedback.one_halo_terms(&history, &haloes, ln_1pz.exp_m1(), &ln_k));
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
                    let (ln_factors, one_halo) = (&ln_factors[..count], &one_halo[..count]);
                    for i in 0..count {
                        let dewiggled =
                            linear[i] * (1.0 - wiggles[i] * (1.0 - exp(-k[i] * k[i] * displacement)));
                        let two_halo = dewiggled
                            * (1.0 - two_halo_loss / (1.0 + exp(2.853 * (ln_two_halo_scale - ln_k[i]))));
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
