//! The Boltzmann equations in the synchronous gauge (Ma & Bertschinger 1995, Eqs. 43, 49, 56, 63
//! and 66), with ln a as the time.

use std::ops::Range;

use lssflow_numerics::simd::*;

use super::state::*;
use super::stepper::System;
use super::timeline::{Moment, Timeline};

/// Neighbouring wavenumbers, one a lane, that share their time steps.
pub struct Modes<'a, S: Simd> {
    pub zero: Lanes<S>,
    pub timeline: &'a Timeline<'a>,
    pub layout: Layout,
    pub k: Lanes<S>,
    pub k_squared: Lanes<S>,
    pub inverse_k_squared: Lanes<S>,
    /// ℓ/(2ℓ + 1) and (ℓ + 1)/(2ℓ + 1), from ℓ = 1.
    couplings: Vec<[f64; 2]>,
}

impl<'a, S: Simd> Modes<'a, S> {
    pub fn new(timeline: &'a Timeline, layout: Layout, k: Lanes<S>) -> Self {
        let multipoles = (1..layout.neutrino_len.max(layout.photons.len())).map(|l| l as f64);
        let couplings = multipoles.map(|l| [l / (2.0 * l + 1.0), (l + 1.0) / (2.0 * l + 1.0)]).collect();
        Self {
            zero: Lanes::splat(k.simd, 0.0),
            timeline,
            layout,
            k,
            k_squared: k * k,
            inverse_k_squared: (k * k).recip(),
            couplings,
        }
    }

    /// δρ_m/ρ_m in the matter's own rest frame, with the massive neutrino.
    pub fn matter_contrast(&self, now: &Moment, y: &[Lanes<S>]) -> Lanes<S> {
        let (d, neutrino) = (&now.densities, self.metric(now, y).massive_neutrino);
        let density = d.cdm * y[CDM_DENSITY] + d.baryons * y[BARYON_DENSITY] + neutrino.density;
        let momentum = 0.75 * d.baryons * self.k * y[BARYON_DIPOLE] + neutrino.momentum;
        (density + 3.0 * now.hubble * momentum * self.inverse_k_squared) / d.matter()
    }

    /// Free streaming at `rate` = k v/ℋ, driven by the metric at ℓ = 0 and 2.
    ///
    /// The closure F_{L+1} = (1 − 1/(2L + 2)) F_L is the ratio under a slowly varying source,
    /// ∫j_{L+1}/∫j_L, so power leaves through the top. The usual Bessel recurrence reflects it, and
    /// needs half as many multipoles again for the same P(k).
    #[inline(always)]
    fn stream(&self, rate: Lanes<S>, drive: [Lanes<S>; 2], f: &[Lanes<S>], slope: &mut [Lanes<S>]) {
        let last = f.len() - 1;
        slope[0] = drive[0] - rate * f[1];
        for ((slope, f), [below, above]) in slope[1..].iter_mut().zip(f.windows(3)).zip(&self.couplings) {
            *slope = rate * f[0].mul_sub(*below, f[2] * *above);
        }
        slope[2] += drive[1];
        let [below, above] = self.couplings[last - 1];
        slope[last] = rate * (below * f[last - 1] - above * (1.0 - 0.5 / (last as f64 + 1.0)) * f[last]);
    }
}

impl<S: Simd> System<S> for Modes<'_, S> {
    type Moment = Moment;

    #[inline(always)]
    fn moment(&self, ln_a: f64) -> Moment {
        self.timeline.at(ln_a)
    }

    #[inline(always)]
    fn stiff(&self) -> Range<usize> {
        if self.layout.photons.is_empty() { 0..0 } else { BARYON_DIPOLE..self.layout.polarisation.end }
    }

    #[inline(always)]
    fn explicit(&self, now: &Moment, y: &[Lanes<S>], slope: &mut [Lanes<S>]) {
        let (layout, metric, slowness) = (&self.layout, self.metric(now, y), 1.0 / now.hubble);
        let (rate, h, eta) = (self.k * slowness, metric.h_rate * slowness, metric.eta_rate * slowness);
        slope[ETA] = eta;
        slope[DARK_ENERGY] = metric.dark_energy_slope;
        slope[CDM_DENSITY] = -0.5 * h;
        slope[BARYON_DENSITY] = -0.5 * h - 0.75 * rate * y[BARYON_DIPOLE];
        slope[BARYON_DIPOLE] =
            4.0 / 3.0 * now.baryon_sound_speed_squared * rate * y[BARYON_DENSITY] - y[BARYON_DIPOLE];

        let drive = [-2.0 / 3.0 * h, 4.0 / 15.0 * (h + 6.0 * eta)];
        if layout.photons.is_empty() {
            // The residual Compton drag, towards streaming photons with θ = −h′/2.
            let photon_dipole = -2.0 / 3.0 * metric.h_rate * self.k * self.inverse_k_squared;
            slope[BARYON_DIPOLE] +=
                (photon_dipole - y[BARYON_DIPOLE]) * (now.photon_inertia() * now.opacity * slowness);
        } else {
            for (range, drive) in
                [(&layout.photons, drive), (&layout.polarisation, [self.zero; 2]), (&layout.massless, drive)]
            {
                self.stream(rate, drive, &y[range.clone()], &mut slope[range.clone()]);
            }
        }
        let hierarchies = y[layout.massive.clone()].chunks(layout.neutrino_len);
        let slopes = slope[layout.massive.clone()].chunks_mut(layout.neutrino_len);
        for ((f, slope), &(q, _)) in hierarchies.zip(slopes).zip(&self.timeline.momenta) {
            self.stream(rate * (q / now.neutrino_energy(q)), drive, f, slope);
        }
    }

    /// Thomson scattering. The slip F₁ − 4θ_b/3k and Π = F₂ + G₀ + G₂ each decay on their own, so
    /// the implicit equations have a closed solution.
    #[inline(always)]
    fn implicit(&self, now: &Moment, step: f64, known: &[Lanes<S>], slope: &mut [Lanes<S>]) {
        if known.is_empty() {
            return;
        }
        let (f, g) =
            (self.layout.photons.start - BARYON_DIPOLE, self.layout.polarisation.start - BARYON_DIPOLE);
        let (rate, inertia) = (now.opacity / now.hubble, now.photon_inertia());
        let damping = rate / (1.0 + step * rate);
        for (slope, &value) in slope.iter_mut().zip(known) {
            *slope = value * -damping;
        }
        let drag = (known[f + 1] - known[0]) * (rate / (1.0 + step * rate * (1.0 + inertia)));
        slope[0] = drag * inertia;
        slope[f] = self.zero;
        slope[f + 1] = -drag;
        let scattered = (known[f + 2] + known[g] + known[g + 2]) * (damping / (1.0 + 0.3 * step * rate));
        slope[f + 2] += 0.1 * scattered;
        slope[g] += 0.5 * scattered;
        slope[g + 2] += 0.1 * scattered;
    }
}
