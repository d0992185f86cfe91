//! A response S(k, z) that multiplies the non-linear power: of decaying dark matter, or from a table.

mod ddm;
mod fluid;
mod haloes;
mod surface;
mod table;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::background::Background;
use crate::parameters::{Parameter, Point};
use crate::{Error, Result};
pub use surface::Surface;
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
        let ln_unit = if *k_unit == Unit::PerLittleH { -background.universe.little_h().ln() } else { 0.0 };
        Ok(Surface { axes: table.plane(), values: table.at(point)?, ln_unit, beyond: *beyond })
    }

    /// The response of the linear power, if the model has one.
    pub fn linear(&self, point: &Point, background: &Background) -> Option<Result<Surface<'_>>> {
        matches!(self, Self::BuiltIn(_)).then(|| ddm::surface(point, background, true))
    }
}
