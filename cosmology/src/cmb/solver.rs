//! Unlensed scalar spectra from the built-in Einstein–Boltzmann solver:
//! C_ℓ = 4π ∫ dk/k P(k) Δ_ℓ(k)². Wavenumbers are laid out in k τ₀.

use std::f64::consts::PI;

use lssflow_numerics::simd::{LANES, add_weighted};
use ndarray::{Array2, Axis, s};

use super::grids::{Ramp, local_weights};
use super::parameters::Shape;
use super::sight::{Sight, Stretch, differentiated};
use super::{FIRST_MULTIPOLE, Spectra, bessel};
use crate::background::Background;
use crate::constants::{CMB_TEMPERATURE, PIVOT_WAVENUMBER};
use crate::perturbations::last_scattering::{self, SOURCES};
use crate::perturbations::timeline::Timeline;
use crate::precision::SolverPrecision;
use crate::recombination::ThermalHistory;

/// Where the equations are solved. Reionisation's quadrupole needs the fine start.
const SOLVED: Ramp = Ramp { first: 0.05, fine: 1.2, coarse: 48.0, centre: 88.0, width: 9.0 };
/// Where the integrals are taken. Δ² has no frequency above 2τ₀, so any spacing below π is exact.
const INTEGRATED: Ramp = Ramp { first: 0.1, fine: 0.2, coarse: 2.6, centre: 60.0, width: 15.0 };
const MULTIPOLES: Ramp = Ramp { first: 2.0, fine: 1.0, coarse: 18.0, centre: 62.0, width: 8.0 };
/// Above this k τ₀, what happens after recombination cancels along the line of sight.
const LATE_LIMIT: f64 = 700.0;
/// Nodes in each local polynomial.
const ORDER: usize = 6;
/// Wavenumbers in one matrix product.
const BLOCK: usize = 32;

/// The settings for modes up to `phase` = k τ₀. Those of the matter power serve, with two exceptions.
fn precision_for(phase: f64, base: &SolverPrecision) -> SolverPrecision {
    let added = if phase < LATE_LIMIT { (2.0 + 0.5 * phase).min(22.0) as usize } else { 2 };
    SolverPrecision {
        // Before reionisation scatters them again, photons stream far up the hierarchy.
        photon_multipoles: base.photon_multipoles + added,
        // The damping tail is observed here, and not only stepped over.
        time_sampling: base.time_sampling * (1.0 + 0.6 * (phase / 2500.0).min(1.0)),
        ..*base
    }
}

/// The sources of each solved mode at each node, as far as they are needed.
fn solve_modes(
    phases: &[f64],
    sight: &Sight,
    timeline: &Timeline,
    base: &SolverPrecision,
) -> Vec<Vec<[f64; SOURCES]>> {
    let late_modes = phases.partition_point(|&phase| phase <= LATE_LIMIT) + ORDER;
    let mut modes = Vec::new();
    for batch in phases.chunks(LANES) {
        let nodes = if modes.len() < late_modes { sight.late.nodes } else { sight.early.nodes };
        let precision = precision_for(batch[batch.len() - 1], base);
        let k = Vec::from_iter(batch.iter().map(|phase| phase / sight.horizon));
        modes.extend(
            last_scattering::solve(timeline, &k, &sight.ln_a[..nodes], &precision)
                .outer_iter()
                .map(differentiated),
        );
    }
    modes
}

/// The spectra at A_s = 10⁻⁹.
pub fn solve(Shape { universe, n_s, tau }: &Shape, ell_max: usize, precision: &SolverPrecision) -> Spectra {
    let background = Background::new(universe);
    let thermal = ThermalHistory::reionised(&background, *tau);
    // The spectra depend less on the neutrino's mass than the matter power does.
    let momenta = precision.neutrino_momenta.saturating_sub(2).max(3);
    let timeline = Timeline::new(&background, &thermal, momenta);
    let (sight, last_phase) = (Sight::new(&timeline), 1.6 * ell_max as f64 + 2000.0);
    let solved = Ramp { coarse: SOLVED.coarse / precision.k_sampling, ..SOLVED }.nodes(last_phase, ORDER / 2);
    let modes = solve_modes(&solved, &sight, &timeline, precision);

    let multipoles =
        Vec::from_iter(MULTIPOLES.nodes(ell_max as f64, ORDER / 2).iter().map(|ell| ell.round() as usize));
    let (bessel, phases) = (bessel::table(&multipoles, last_phase), INTEGRATED.nodes(last_phase, 0));
    let project = |stretch: &Stretch, phases: &[f64]| {
        let k = Vec::from_iter(phases.iter().map(|phase| phase / sight.horizon));
        stretch.project(&k, bessel.view(), |index, sources| {
            let (first, weights) = local_weights::<ORDER>(&solved, phases[index]);
            let sources = sources.as_flattened_mut();
            sources.fill(0.0);
            add_weighted(sources, modes[first..].iter().map(|mode| mode.as_flattened()).zip(weights));
        })
    };
    let mut sums = Array2::<f64>::zeros((multipoles.len(), 3));
    for (block, phases) in phases.chunks(BLOCK).enumerate() {
        let (mut transfers, late) =
            (project(&sight.early, phases), phases.partition_point(|&phase| phase <= LATE_LIMIT));
        if late > 0 {
            transfers.slice_mut(s![..2 * late, ..]).scaled_add(1.0, &project(&sight.late, &phases[..late]));
        }
        for (i, (phase, fields)) in phases.iter().zip(transfers.axis_chunks_iter(Axis(0), 2)).enumerate() {
            let curvature = 1e-9 * (phase / sight.horizon / PIVOT_WAVENUMBER).powf(n_s - 1.0);
            let weight = 4.0 * PI * curvature * INTEGRATED.spacing((block * BLOCK + i) as f64) / phase;
            let sums = sums.as_slice_mut().expect("standard layout").as_chunks_mut::<3>().0;
            for ((sums, &t), &e) in sums.iter_mut().zip(fields.row(0)).zip(fields.row(1)) {
                let (t, e) = (f64::from(t), f64::from(e));
                *sums = [sums[0] + weight * t * t, sums[1] + weight * t * e, sums[2] + weight * e * e];
            }
        }
    }
    at_every_multipole(sums, &multipoles, ell_max)
}

/// `sums` is [multipole, spectrum] at `multipoles`, and lacks its units and E's factor in ℓ.
fn at_every_multipole(mut sums: Array2<f64>, multipoles: &[usize], ell_max: usize) -> Spectra {
    // ℓ (ℓ + 1) C_ℓ is what varies slowly.
    let (nodes, flat) =
        (Vec::from_iter(multipoles.iter().map(|&ell| ell as f64)), |ell: f64| ell * (ell + 1.0));
    for (mut row, &ell) in sums.outer_iter_mut().zip(&nodes) {
        let spin = (flat(ell) * (ell - 1.0) * (ell + 2.0)).sqrt();
        row.iter_mut().zip([1.0, spin, spin * spin]).for_each(|(sum, spin)| *sum *= spin * flat(ell));
    }
    let at = |ell: f64| {
        let (first, weights) = local_weights::<ORDER>(&nodes, ell);
        let sum = |column| (0..ORDER).map(|i| weights[i] * sums[[first + i, column]]).sum::<f64>();
        [0, 1, 2].map(|column| sum(column) * (1e6 * CMB_TEMPERATURE).powi(2) / flat(ell))
    };
    Spectra((FIRST_MULTIPOLE..=ell_max).map(|ell| at(ell as f64)).collect())
}
