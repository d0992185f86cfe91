//! Two-body decays of dark matter, at rate Γ, that give the massive daughter a kick v_k.
//!
//! With k in h/Mpc, the response depends on Γ/H0, on v_k, on the share of all matter that can decay, and
//! weakly on Ω_m and σ8. It is solved in one reference universe, on a grid of the first three.

use std::sync::{LazyLock, OnceLock};

use lssflow_numerics::axis::Axis;
use lssflow_numerics::linspace;

use super::Beyond;
use super::fluid::{Decay, Expansion, WAVENUMBERS};
use super::haloes::HaloModel;
use super::surface::{Surface, blend};
use crate::Result;
use crate::background::Background;
use crate::parameters::{Parameter, Point, Universe};
use crate::power::Primordial;

/// Late decays and slow kicks, which leave the expansion as it is.
pub const RANGES: [(Parameter, [f64; 2]); 3] = [
    (Parameter::DecayRate, [-10.0, -1.0]),
    (Parameter::DecayKick, [-2.0, 3.7]),
    (Parameter::DecayShare, [0.0, 1.0]),
];

/// The fiducial point of arXiv:2403.14750.
const REFERENCE: Universe =
    Universe { h0: 67.0, omega_b: 0.022445, omega_cdm: 0.1206, m_nu: 0.06, w0: -1.0, wa: 0.0 };
const PRIMORDIAL: Primordial = Primordial { ln_1e10_amplitude: 3.0568, spectral_index: 0.96 };

struct Grid {
    /// Γ at the reference H0, log₁₀ v_k, and the share of all matter.
    axes: [Axis; 3],
    plane: [Axis; 2],
    expansion: Expansion,
    haloes: HaloModel,
    /// The non-linear and the linear response at each node, solved when first needed.
    nodes: Vec<OnceLock<[Vec<f64>; 2]>>,
}

static GRID: LazyLock<Grid> = LazyLock::new(|| {
    // The signal reaches 1000σ, so the nodes are close. S is nearly a parabola in Γ itself.
    let rates = linspace(0.0, 4.0, 34).map(|x| 1e-14 + 0.004 * x.exp_m1());
    let axes =
        [rates.collect(), linspace(-2.0, 3.8, 117).collect(), linspace(0.0, 1.0, 6).collect()].map(Axis::new);
    let expansion = Expansion::new(&REFERENCE);
    Grid {
        plane: [
            Axis::new(expansion.outputs.iter().map(|moment| -moment.ln_a).collect()),
            Axis::new(WAVENUMBERS.map(f64::ln).into()),
        ],
        haloes: HaloModel::new(&REFERENCE, PRIMORDIAL, &expansion),
        nodes: vec![OnceLock::new(); axes.iter().map(Axis::len).product()],
        expansion,
        axes,
    }
});

impl Grid {
    fn solve(&self, node: usize) -> [Vec<f64>; 2] {
        let [rates, kicks, shares] = self.axes.each_ref().map(Axis::nodes);
        let decay = Decay {
            rate: rates[node / shares.len() / kicks.len()],
            kick: 10f64.powf(kicks[node / shares.len() % kicks.len()]),
            share: shares[node % shares.len()],
        };
        let contrasts = self.expansion.contrasts(&decay);
        let linear = contrasts.iter().flat_map(|contrasts| contrasts.matter.map(|ratio| ratio * ratio));
        [self.haloes.response(&decay, &contrasts), linear.collect()]
    }
}

pub fn surface(point: &Point, background: &Background, is_linear: bool) -> Result<Surface<'static>> {
    let (grid, today, h0_ratio) = (&*GRID, background.densities(0.0), background.universe.h0 / REFERENCE.h0);
    let coordinates = [
        (&grid.axes[0], 10f64.powf(point.get(Parameter::DecayRate)?) / h0_ratio),
        (&grid.axes[1], point.get(Parameter::DecayKick)?),
        (&grid.axes[2], point.get(Parameter::DecayShare)? * today.cdm / today.matter()),
    ];
    let values = blend(&coordinates, |node| {
        &grid.nodes[node].get_or_init(|| grid.solve(node))[usize::from(is_linear)]
    });
    // Its ends are flat: S is 1 below 10⁻⁴/Mpc, and has levelled off by 1000/Mpc.
    Ok(Surface { axes: grid.plane.each_ref(), values, ln_unit: -h0_ratio.ln(), beyond: Beyond::Hold })
}
