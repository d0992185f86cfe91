//! The Einstein–Boltzmann solver for linear scalar perturbations.
//!
//! Time steps follow a fixed rule, not an error estimate, so results are continuous in the
//! parameters. Numerical derivatives and the emulator rely on that.

mod equations;
mod gravity;
pub(crate) mod last_scattering;
mod state;
mod stepper;
pub(crate) mod timeline;

use lssflow_numerics::simd::*;
use ndarray::Array2;

use crate::background::Background;
use crate::precision::SolverPrecision;
use crate::recombination::ThermalHistory;
use equations::Modes;
use state::Layout;
use stepper::{Stepper, System};
use timeline::{Moment, Timeline};

/// The matter density contrast per unit primordial curvature, [redshift, wavenumber].
/// Both `ln_1pz` and `wavenumbers` increase.
pub fn matter_transfer(
    background: &Background,
    thermal: &ThermalHistory,
    wavenumbers: &[f64],
    ln_1pz: &[f64],
    precision: &SolverPrecision,
) -> Array2<f64> {
    let timeline = Timeline::new(background, thermal, precision.neutrino_momenta);
    let mut transfer = Array2::zeros((ln_1pz.len(), wavenumbers.len()));
    for (batch, k) in wavenumbers.chunks(LANES).enumerate() {
        dispatch_lanes!(Level::new(), simd => {
            let mut evolution = Evolution::start(simd, &timeline, k, precision);
            for (row, &ln_1pz) in ln_1pz.iter().enumerate().rev() {
                evolution.advance_to(-ln_1pz);
                let contrast = evolution.modes.matter_contrast(&timeline.at(-ln_1pz), &evolution.y);
                (0..k.len()).for_each(|i| transfer[[row, batch * LANES + i]] = contrast[i]);
            }
        });
    }
    transfer
}

/// One batch of modes on its way from the radiation era to today.
struct Evolution<'a, S: Simd> {
    modes: Modes<'a, S>,
    precision: &'a SolverPrecision,
    y: Vec<Lanes<S>>,
    stepper: Stepper<S>,
    ln_a: f64,
    /// When radiation starts to stream freely.
    streaming_ln_a: f64,
}

impl<'a, S: Simd> Evolution<'a, S> {
    fn start(simd: S, timeline: &'a Timeline, wavenumbers: &[f64], precision: &'a SolverPrecision) -> Self {
        let k = Lanes::from_fn(simd, |i| wavenumbers[i.min(wavenumbers.len() - 1)]);
        let ln_a = timeline.ln_a_at((0.02 / k[LANES - 1]).min(0.2));
        let layout = Layout::new(precision, true, timeline.momenta.len());
        let y = layout.adiabatic(k, &timeline.at(ln_a));
        // Photons have decoupled by z = 500, and the modes must be far inside the horizon.
        let decoupled = (precision.streaming_delay / 500.0).ln();
        let streaming_ln_a = timeline.ln_a_at(100.0 * precision.streaming_delay / k[0]).max(decoupled);
        let modes = Modes::new(timeline, layout, k);
        Self {
            stepper: Stepper::new(simd, y.len(), modes.stiff().len()),
            modes,
            precision,
            y,
            ln_a,
            streaming_ln_a,
        }
    }

    fn advance_to(&mut self, ln_a: f64) {
        if self.streaming_ln_a < ln_a - 1e-9 && !self.modes.layout.photons.is_empty() {
            self.integrate(self.streaming_ln_a);
            // The massive neutrino streams too, far below its free-streaming length.
            let clustering_k = (3.0 * self.modes.timeline.background.universe.m_nu).max(1.0);
            let clusters = self.modes.k[0] < clustering_k * self.precision.streaming_delay;
            let layout = Layout::new(
                self.precision,
                false,
                if clusters { self.modes.timeline.momenta.len() } else { 0 },
            );
            self.y = layout.keep(&self.modes.layout, &self.y);
            self.modes.layout = layout;
            self.stepper = Stepper::new(self.modes.k.simd, self.y.len(), self.modes.stiff().len());
        }
        self.integrate(ln_a);
    }

    fn integrate(&mut self, end: f64) {
        let mut now = self.modes.moment(self.ln_a);
        self.modes.k.simd.vectorize(
            #[inline(always)]
            || {
                while self.ln_a < end {
                    let next = (self.ln_a + self.step(&now)).min(end);
                    now = self.stepper.advance(&self.modes, now, self.ln_a, next - self.ln_a, &mut self.y);
                    self.ln_a = next;
                }
            },
        );
    }

    /// The step in ln a, from the fastest thing that must be followed.
    fn step(&self, now: &Moment) -> f64 {
        let (layout, k) = (&self.modes.layout, self.modes.k[LANES - 1]);
        let mut rate = 10.0;
        if !layout.photons.is_empty() {
            // Sound waves must be accurate until diffusion has damped them; after that, only stable.
            let damped = (k * k / (now.opacity * now.hubble * 30.0)).min(k * k).min(1.0);
            let recombination = 40.0 * (-((self.ln_a + 6.95) / 0.4).powi(2)).exp();
            rate += k / now.hubble / (0.8 + 2.0 * damped) + recombination;
        } else if !layout.massive.is_empty() {
            let fastest = self.modes.timeline.momenta[0].0;
            rate += k / now.hubble * fastest / now.neutrino_energy(fastest) / 2.8;
        }
        // Baryon pressure: the Jeans oscillation.
        rate += k / now.hubble * now.baryon_sound_speed_squared.sqrt();
        1.0 / (rate * self.precision.time_sampling)
    }
}
