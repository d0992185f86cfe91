//! The Einstein constraints in the synchronous gauge (Ma & Bertschinger 1995, Eq. 21), with
//! densities in the units of [`crate::background::Densities`]:
//! ½ ℋ h′ = k² η + (3/2) δρ and k² η′ = (3/2) (ρ + p) θ.

use lssflow_numerics::simd::*;

use super::equations::Modes;
use super::state::*;
use super::timeline::Moment;

/// δρ and (ρ + p) θ.
#[derive(Clone, Copy)]
pub struct Stress<S: Simd> {
    pub density: Lanes<S>,
    pub momentum: Lanes<S>,
}

impl<S: Simd> std::ops::AddAssign for Stress<S> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.density += other.density;
        self.momentum += other.momentum;
    }
}

/// Derivatives are by conformal time.
pub struct Metric<S: Simd> {
    pub h_rate: Lanes<S>,
    pub eta_rate: Lanes<S>,
    /// dΓ/dln a.
    pub dark_energy_slope: Lanes<S>,
    pub massive_neutrino: Stress<S>,
}

/// A species that streams much faster than the potential ψ changes sits in hydrostatic balance:
/// in the Newtonian gauge δρ = −susceptibility × ψ. For radiation this is the radiation-streaming
/// approximation of Blas, Lesgourgues & Tram (2011).
#[derive(Clone, Copy, Default)]
struct Streaming {
    /// ρ + p.
    inertia: f64,
    susceptibility: f64,
    /// (ρ + p) θ / ℋψ in the Newtonian gauge, from continuity as the species slows.
    outflow: f64,
}

impl Streaming {
    /// With α = (h′ + 6η′)/2k² ≈ h′/2k², and ψ = η − ℋα.
    #[inline(always)]
    fn stress<S: Simd>(self, hubble: f64, eta: Lanes<S>, alpha: Lanes<S>, k_squared: Lanes<S>) -> Stress<S> {
        let potential = eta - hubble * alpha;
        Stress {
            density: 3.0 * self.inertia * hubble * alpha - self.susceptibility * potential,
            momentum: self.outflow * hubble * potential - self.inertia * k_squared * alpha,
        }
    }
}

impl<S: Simd> Modes<'_, S> {
    #[inline(always)]
    pub fn metric(&self, now: &Moment, y: &[Lanes<S>]) -> Metric<S> {
        let (d, layout, hubble) = (&now.densities, &self.layout, now.hubble);
        let mut total = Stress {
            density: d.cdm * y[CDM_DENSITY] + d.baryons * y[BARYON_DENSITY],
            momentum: 0.75 * d.baryons * self.k * y[BARYON_DIPOLE],
        };
        let (mut radiation, mut neutrino) = (Streaming::default(), Streaming::default());
        if layout.photons.is_empty() {
            radiation.inertia = 4.0 / 3.0 * d.radiation();
            radiation.susceptibility = 4.0 * d.radiation();
        } else {
            for (start, density) in
                [(layout.photons.start, d.photons), (layout.massless.start, d.massless_neutrinos)]
            {
                total += Stress { density: density * y[start], momentum: density * self.k * y[start + 1] };
            }
        }
        let mut massive_neutrino = Stress { density: self.zero, momentum: self.zero };
        for (i, &(q, weight)) in self.timeline.momenta.iter().enumerate() {
            let (energy, weight) = (now.neutrino_energy(q), weight * d.massive_neutrino_unit);
            if layout.massive.is_empty() {
                neutrino.susceptibility += 4.0 * weight * energy * (energy / q).powi(2);
                neutrino.outflow += 8.0 * weight * energy * (now.neutrino_mass / q).powi(2);
                neutrino.inertia = d.massive_neutrino + d.massive_neutrino_pressure;
            } else {
                let f = &y[layout.massive.start + i * layout.neutrino_len..];
                massive_neutrino +=
                    Stress { density: weight * energy * f[0], momentum: weight * q * self.k * f[1] };
            }
        }
        total += massive_neutrino;

        if layout.photons.is_empty() {
            // The streaming species depend on α, so solve the energy constraint for it.
            let susceptibility = radiation.susceptibility + neutrino.susceptibility;
            let feedback = 1.5 * (susceptibility + 3.0 * (radiation.inertia + neutrino.inertia));
            let alpha = ((self.k_squared - 1.5 * susceptibility) * y[ETA] + 1.5 * total.density)
                / (hubble * (self.k_squared - feedback));
            let streamed = neutrino.stress(hubble, y[ETA], alpha, self.k_squared);
            massive_neutrino += streamed;
            total += streamed;
            total += radiation.stress(hubble, y[ETA], alpha, self.k_squared);
        }

        let (dark_energy, dark_energy_slope) = self.dark_energy(now, y, total);
        total += dark_energy;
        Metric {
            h_rate: (self.k_squared * y[ETA] + 1.5 * total.density) * (2.0 / hubble),
            eta_rate: 1.5 * total.momentum * self.inverse_k_squared,
            dark_energy_slope,
            massive_neutrino,
        }
    }

    /// The parametrised post-Friedmann closure of Fang, Hu & Lewis (2008), which lets w cross −1.
    /// Returns the dark energy's stress and dΓ/dln a, given the stress of all else.
    #[inline(always)]
    fn dark_energy(&self, now: &Moment, y: &[Lanes<S>], rest: Stress<S>) -> (Stress<S>, Lanes<S>) {
        /// c_Γ² for a sound speed of 1.
        const TRANSITION: f64 = 0.16;
        /// Far inside the horizon Γ sits at its equilibrium; capping the rate keeps it non-stiff.
        const FASTEST_RELAXATION: f64 = 20.0;
        let (d, hubble, gamma, inverse_k2) =
            (&now.densities, now.hubble, y[DARK_ENERGY], self.inverse_k_squared);
        let inertia = d.dark_inertia();
        if inertia == 0.0 && gamma[0] == 0.0 {
            return (Stress { density: self.zero, momentum: self.zero }, self.zero);
        }
        let rest_inertia = d.matter() + d.massive_neutrino_pressure + 4.0 / 3.0 * d.radiation();
        let velocity = rest.momentum * (1.0 / rest_inertia);
        let comoving_density = rest.density + 3.0 * hubble * rest.momentum * inverse_k2;
        let alpha = (y[ETA] + 1.5 * comoving_density * inverse_k2 - gamma) * (1.0 / hubble);
        let source = (velocity * inverse_k2 + alpha) * (1.5 * inertia / hubble);
        let rate = 1.0 + self.k_squared * (TRANSITION / (hubble * hubble));
        let slope = rate.min(FASTEST_RELAXATION) * (source / (rate * rate) - gamma);
        let momentum = inertia * velocity
            - self.k_squared * (source - gamma - slope) * (2.0 / 3.0 * hubble)
                / (1.0 + 4.5 * rest_inertia * inverse_k2);
        let density = -2.0 / 3.0 * self.k_squared * gamma - 3.0 * hubble * momentum * inverse_k2;
        (Stress { density, momentum }, slope)
    }
}
