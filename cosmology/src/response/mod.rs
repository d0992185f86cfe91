//! A response S(k, z) that multiplies the non-linear power: of decaying dark matter, or from a table.

mod ddm;
mod fluid;
mod haloes;
mod table;

use std::sync::Arc;

use lssflow_numerics::axis::Axis;
use lssflow_numerics::simd::ln;
use ndarray::Array2;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::background::Background;
use crate::mesh::Mesh;
use crate::parameters::{Parameter, Point};
use crate::{Error, Result};
pub use table::Table;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Response {
    BuiltIn(BuiltIn),
    File(TableFile),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BuiltIn {
    Ddm,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TableFile {
    #[serde(skip_serializing)]
    pub file: String,
    /// The name of each axis of the array `response`, in its order.
    pub axes: Vec<String>,
    pub k_unit: Unit,
    #[serde(default)]
    pub beyond: Beyond,
    /// The digest of the numbers, which are read before the model is used.
    #[serde(skip_deserializing)]
    pub digest: String,
    #[serde(skip)]
    pub table: Option<Arc<Table>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Unit {
    #[serde(rename = "1/Mpc")]
    Physical,
    #[serde(rename = "h/Mpc")]
    PerLittleH,
}

/// What S is past a table's last k or z.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Beyond {
    #[default]
    Refuse,
    Hold,
}

/// S at one point of the parameters.
pub struct Surface<'a> {
    /// In ln(1 + z), and in ln k.
    axes: [&'a Axis; 2],
    /// [z, k], flattened.
    values: Vec<f64>,
    /// Turns ln (k Mpc) into the axis's unit.
    ln_unit: f64,
    beyond: Beyond,
}

impl Response {
    fn table(&self) -> Option<&Table> {
        if let Self::File(file) = self { file.table.as_deref() } else { None }
    }

    /// Each parameter that it depends on, and where it holds.
    pub fn ranges(&self) -> Vec<(Parameter, [f64; 2])> {
        self.table().map_or(ddm::RANGES.into(), Table::ranges)
    }

    /// Those that nothing else in the model depends on.
    pub fn own_parameters(&self) -> Vec<Parameter> {
        let parameters = self.ranges().into_iter().map(|(parameter, _)| parameter);
        parameters.filter(|parameter| parameter.is_other() || parameter.is_of_decay()).collect()
    }

    pub fn at(&self, point: &Point, background: &Background) -> Result<Surface<'_>> {
        for (parameter, [low, high]) in self.ranges() {
            if let value = point.get(parameter)?
                && !(low..=high).contains(&value)
            {
                return Err(Error::Invalid(format!(
                    "{parameter} = {value} is outside the response, which holds for {low} to {high}"
                )));
            }
        }
        let Self::File(TableFile { k_unit, beyond, table, .. }) = self else {
            return ddm::surface(point, background, false);
        };
        let table =
            table.as_ref().ok_or_else(|| Error::Invalid("the response's table has not been read".into()))?;
        let ln_unit = if *k_unit == Unit::PerLittleH { -(background.universe.h0 / 100.0).ln() } else { 0.0 };
        Ok(Surface { axes: table.plane(), values: table.at(point)?, ln_unit, beyond: *beyond })
    }

    /// The response of the linear power, if the model has one.
    pub fn linear(&self, point: &Point, background: &Background) -> Option<Result<Surface<'_>>> {
        matches!(self, Self::BuiltIn(_)).then(|| ddm::surface(point, background, true))
    }
}

/// The sum over the nodes around a point, of each one's weight times its plane of values.
fn blend<'a>(coordinates: &[(&Axis, f64)], plane: impl Fn(usize) -> &'a [f64]) -> Vec<f64> {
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
    add_up(&mut values, planes.into_iter());
    values
}

fn add_up<'a>(sums: &mut [f64], rows: impl Iterator<Item = (&'a [f64], f64)>) {
    lssflow_numerics::simd::dispatch(
        #[inline(always)]
        || {
            for (row, weight) in rows {
                sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += weight * value);
            }
        },
    );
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
        let mut table = mesh.wavenumbers();
        self.check_reach(mesh.ranges())?;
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
            add_up(&mut row, self.values.chunks(k_axis.len()).skip(first).zip(weights));
            let wavenumbers = wavenumbers.into_slice().expect("standard layout");
            lssflow_numerics::simd::dispatch(
                #[inline(always)]
                || {
                    wavenumbers.iter_mut().for_each(|k| *k = ln(*k) + self.ln_unit);
                    k_axis.interpolate(&row, wavenumbers);
                },
            );
        }
    }
}
