//! A response at one point of the parameters, as a function of z and k.

use lssflow_numerics::axis::Axis;
use lssflow_numerics::simd::{add_weighted, dispatch, ln};
use ndarray::Array2;

use super::Beyond;
use crate::mesh::Mesh;
use crate::{Error, Result};

/// S at one point of the parameters.
pub struct Surface<'a> {
    /// In ln(1 + z), and in ln k.
    pub(super) axes: [&'a Axis; 2],
    /// [z, k], flattened.
    pub(super) values: Vec<f64>,
    /// Turns ln (k Mpc) into the axis's unit.
    pub(super) ln_unit: f64,
    pub(super) beyond: Beyond,
}

/// The sum over the nodes around a point, of each one's weight times its plane of values.
pub fn blend<'a>(coordinates: &[(&Axis, f64)], plane: impl Fn(usize) -> &'a [f64]) -> Vec<f64> {
    let corners = coordinates.iter().fold(vec![(0, 1.0)], |corners, &(axis, value)| {
        let (first, weights) = axis.weights(value);
        let own = || (first..).zip(weights).filter(|(_, weight)| *weight != 0.0);
        let finer = corners
            .iter()
            .flat_map(|&(node, weight)| own().map(move |(i, own)| (node * axis.len() + i, weight * own)));
        finer.collect()
    });
    let planes: Vec<_> = corners.into_iter().map(|(node, weight)| (plane(node), weight)).collect();
    let mut values = vec![0.0; planes[0].0.len()];
    add_weighted(&mut values, planes.into_iter());
    values
}

impl Surface<'_> {
    /// The redshifts, and the wavenumbers in 1/Mpc, at which it is known.
    pub fn reach(&self) -> [[f64; 2]; 2] {
        match self.beyond {
            Beyond::Hold => [[0.0, f64::INFINITY]; 2],
            Beyond::Refuse => [
                self.axes[0].ends().map(f64::exp_m1),
                self.axes[1].ends().map(|ln_k| (ln_k - self.ln_unit).exp()),
            ],
        }
    }

    /// Refuses ranges of z and of k, in 1/Mpc, that it does not reach.
    pub fn check_reach(&self, needed: [[f64; 2]; 2]) -> Result<()> {
        let scales = [("z", 1.0), ("k", self.ln_unit.exp())];
        for ((needed, known), (name, scale)) in needed.into_iter().zip(self.reach()).zip(scales) {
            if needed[0] < known[0] * (1.0 - 1e-9) || needed[1] > known[1] * (1.0 + 1e-9) {
                let [[a, b], [c, d]] = [needed, known]
                    .map(|ends| ends.map(|end| format!("{:.2e}", end * scale).parse().unwrap_or(end)));
                return Err(Error::Invalid(format!(
                    "the spectra need {name} from {a} to {b}, but the response's table has {c} to {d}"
                )));
            }
        }
        Ok(())
    }

    /// S on a mesh, if it reaches that far.
    pub fn on(&self, mesh: &Mesh) -> Result<Array2<f64>> {
        self.check_reach(mesh.ranges())?;
        let mut table = mesh.wavenumbers();
        self.look_up(mesh.z, &mut table);
        Ok(table)
    }

    /// Replaces each wavenumber in `table`, [redshift, any], by S. Past the ends, S keeps its last value.
    pub fn look_up(&self, redshifts: &[f64], table: &mut Array2<f64>) {
        let [z_axis, k_axis] = self.axes;
        // With room for the weights that an axis of under four nodes leaves at zero.
        let mut row = vec![0.0; k_axis.len().max(4)];
        for (wavenumbers, z) in table.rows_mut().into_iter().zip(redshifts) {
            let (first, weights) = z_axis.weights(z.ln_1p());
            row.fill(0.0);
            add_weighted(&mut row, self.values.chunks(k_axis.len()).skip(first).zip(weights));
            let wavenumbers = wavenumbers.into_slice().expect("standard layout");
            dispatch(
                #[inline(always)]
                || {
                    wavenumbers.iter_mut().for_each(|k| *k = ln(*k) + self.ln_unit);
                    k_axis.interpolate(&row, wavenumbers);
                },
            );
        }
    }
}
