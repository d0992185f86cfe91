//! What a Boltzmann solve gives.

use std::f64::consts::PI;

use lssflow_numerics::interpolate::lagrange_weights;
use ndarray::{Array2, ArrayView1, ArrayView2, Axis, aview1, s};

use crate::background::{Background, Densities};
use crate::constants::PIVOT_WAVENUMBER;
use crate::parameters::Universe;
use crate::power::{PowerGrid, Primordial};

/// One row for each redshift of a [`PowerGrid`], so that an emulator can fit it whole. The columns:
/// 1. ln |δ_m| per unit primordial curvature, at each solved wavenumber.
/// 2. From an outside solver, ln of its H and of its ρ_m over those of [`Background`].
/// 3. With the solver's own non-linear power, ½ ln (P_nl / P_lin) at each solved wavenumber.
#[derive(Clone, Debug)]
pub struct Transfer(pub Array2<f64>);

/// An outside solver's results at the redshifts and wavenumbers of a grid.
pub struct Solved<'a> {
    /// H, in 1/Mpc.
    pub hubble: ArrayView1<'a, f64>,
    /// Ω_m(z)
    pub matter: ArrayView1<'a, f64>,
    /// P in Mpc³, [z, k].
    pub linear: ArrayView2<'a, f64>,
    pub nonlinear: Option<ArrayView2<'a, f64>>,
    /// The power law that is divided out. Any running stays in the table.
    pub primordial: Primordial,
}

impl Transfer {
    pub fn from_solved(solved: &Solved, universe: &Universe, grid: &PowerGrid) -> Self {
        let Primordial { ln_1e10_amplitude, spectral_index } = solved.primordial;
        let per_curvature = aview1(&grid.wavenumbers(universe)).mapv(|k| {
            let curvature =
                1e-10 * ln_1e10_amplitude.exp() * (k / PIVOT_WAVENUMBER).powf(spectral_index - 1.0);
            k.powi(3) / (2.0 * PI * PI * curvature)
        });
        let mut table = 0.5 * (&solved.linear * &per_curvature).ln();
        let (background, mut departures) = (Background::new(universe), Array2::zeros((table.nrows(), 2)));
        for (row, ln_1pz) in grid.ln_1pz.iter().enumerate() {
            let (ours, total) = (background.densities(-ln_1pz), (solved.hubble[row] / ln_1pz.exp()).powi(2));
            departures[[row, 0]] = 0.5 * (total / ours.total()).ln();
            departures[[row, 1]] = (solved.matter[row] * total / ours.matter()).ln();
        }
        let boost = solved.nonlinear.map(|nonlinear| 0.5 * (&nonlinear / &solved.linear).ln());
        for columns in [departures].into_iter().chain(boost) {
            table.append(Axis(1), columns.view()).expect("one row a redshift");
        }
        Self(table.as_standard_layout().into_owned())
    }

    /// ln of the solver's H and ρ_m over ours. They are not zero in a model that we do not have.
    fn departures(&self, grid: &PowerGrid, ln_1pz: f64) -> [f64; 2] {
        let first = grid.shape().1;
        let rows = lagrange_weights(&grid.ln_1pz, ln_1pz).zip(self.0.rows());
        rows.fold([0.0; 2], |sums, (weight, row)| [0, 1].map(|i| sums[i] + weight * row[first + i]))
    }

    /// The densities that the solver had, and its ρ_m over ours. What is neither matter nor
    /// radiation counts as dark energy.
    pub(crate) fn densities(&self, grid: &PowerGrid, background: &Background, z: f64) -> (Densities, f64) {
        const STEP: f64 = 1e-4;
        if self.0.ncols() == grid.shape().1 {
            return (background.densities(-z.ln_1p()), 1.0);
        }
        let [(mut densities, ratio, more), (_, _, more_before)] = [0.0, STEP].map(|step| {
            let ln_1pz = z.ln_1p() + step;
            let (ours, [hubble, matter]) = (background.densities(-ln_1pz), self.departures(grid, ln_1pz));
            (ours, matter.exp(), ours.total() * (2.0 * hubble).exp_m1() - ours.matter() * matter.exp_m1())
        });
        // 3 (1 + w) ρ = dρ/dln(1 + z), and these densities are a² ρ.
        let inertia = densities.dark_inertia() + ((more_before - more) / STEP + 2.0 * more) / 3.0;
        densities.cdm += densities.matter() * (ratio - 1.0);
        densities.dark_energy += more;
        densities.w = inertia / densities.dark_energy - 1.0;
        (densities, ratio)
    }

    /// The most by which the solver's H or ρ_m differs from ours, in the logarithm.
    pub(crate) fn largest_departure(&self, grid: &PowerGrid) -> f64 {
        let first = grid.shape().1;
        self.0
            .slice(s![.., first..self.0.ncols().min(first + 2)])
            .fold(0.0, |most, value| value.abs().max(most))
    }

    pub(crate) fn boost(&self, grid: &PowerGrid) -> Option<ArrayView2<'_, f64>> {
        let first = grid.shape().1 + 2;
        (self.0.ncols() > first).then(|| self.0.slice(s![.., first..]))
    }
}
