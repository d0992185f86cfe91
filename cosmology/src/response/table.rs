//! A user's response on a grid of k, z and any parameters.

use lssflow_numerics::axis::Axis;
use ndarray::ArrayD;

use super::surface::blend;
use crate::parameters::{Parameter, Point};
use crate::{Error, Result};

/// Each one makes a look-up four times dearer.
const MAX_PARAMETERS: usize = 6;

#[derive(Debug, PartialEq)]
pub struct Table {
    parameters: Vec<(Parameter, Axis)>,
    /// In ln(1 + z), and in ln k.
    plane: [Axis; 2],
    /// [each parameter, z, k], flattened.
    values: Vec<f64>,
}

fn check_axis(name: &str, nodes: &[f64]) -> Result<()> {
    let cause = if nodes.len() < 2 {
        "needs at least two values".into()
    } else if let Some(value) = nodes.iter().find(|value| !value.is_finite()) {
        format!("holds {value}")
    } else if let Some(i) = nodes.windows(2).position(|pair| pair[0] >= pair[1]) {
        format!("must increase, but entry {} is {} and the next is {}", i, nodes[i], nodes[i + 1])
    } else if (name == "k" && nodes[0] <= 0.0) || (name == "z" && nodes[0] < 0.0) {
        format!("starts at {}, which cannot be; it holds {name} itself, not a logarithm", nodes[0])
    } else {
        return Ok(());
    };
    Err(Error::Invalid(format!("the axis `{name}` {cause}")))
}

impl Table {
    /// `axes` are the name and the nodes of each axis of `values`.
    pub fn new(axes: Vec<(String, Vec<f64>)>, values: ArrayD<f64>) -> Result<Self> {
        let refuse = |cause: String| Err(Error::Invalid(cause));
        let position = |wanted: &str| axes.iter().position(|(name, _)| name == wanted);
        let Some((z, k)) = position("z").zip(position("k")) else {
            return refuse("`axes` must include `z` and `k`".into());
        };
        axes.iter().try_for_each(|(name, nodes)| check_axis(name, nodes))?;
        let lengths = Vec::from_iter(axes.iter().map(|(_, nodes)| nodes.len()));
        if let Some((_, (name, _))) =
            axes.iter().enumerate().find(|(i, (name, _))| position(name) != Some(*i))
        {
            return refuse(format!("`axes` lists `{name}` twice"));
        } else if axes.len() > MAX_PARAMETERS + 2 {
            return refuse(format!(
                "it has {} parameters, and the limit is {MAX_PARAMETERS}",
                axes.len() - 2
            ));
        } else if values.shape() != lengths {
            let names = Vec::from_iter(axes.iter().map(|(name, _)| name.as_str())).join(", ");
            return refuse(format!(
                "`response` has the shape {:?}, but the axes [{names}] have the lengths {lengths:?}",
                values.shape()
            ));
        } else if let Some((index, value)) =
            values.indexed_iter().find(|(_, value)| !(value.is_finite() && **value > 0.0))
        {
            let place =
                axes.iter().enumerate().map(|(i, (name, nodes))| format!("{name} = {}", nodes[index[i]]));
            return refuse(format!(
                "`response` is {value} at {}, but a ratio of powers is positive",
                Vec::from_iter(place).join(", ")
            ));
        }
        let others = Vec::from_iter((0..axes.len()).filter(|axis| ![z, k].contains(axis)));
        let parameter =
            |&axis: &usize| Ok((Parameter::named(&axes[axis].0)?, Axis::new(axes[axis].1.clone())));
        let warped =
            |axis: usize, warp: fn(f64) -> f64| Axis::new(axes[axis].1.iter().copied().map(warp).collect());
        Ok(Self {
            parameters: others.iter().map(parameter).collect::<Result<_>>()?,
            plane: [warped(z, f64::ln_1p), warped(k, f64::ln)],
            values: values.permuted_axes([&others[..], &[z, k]].concat()).iter().copied().collect(),
        })
    }

    pub(super) fn ranges(&self) -> Vec<(Parameter, [f64; 2])> {
        self.parameters.iter().map(|(parameter, axis)| (*parameter, axis.ends())).collect()
    }

    pub(super) fn plane(&self) -> [&Axis; 2] {
        self.plane.each_ref()
    }

    pub(super) fn at(&self, point: &Point) -> Result<Vec<f64>> {
        let coordinates = self.parameters.iter().map(|(parameter, axis)| Ok((axis, point.get(*parameter)?)));
        let size = self.plane[0].len() * self.plane[1].len();
        Ok(blend(&coordinates.collect::<Result<Vec<_>>>()?, |node| &self.values[node * size..][..size]))
    }
}
