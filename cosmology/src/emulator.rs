//! A polynomial fit of the transfer function over a box of parameters.

use lssflow_numerics::linalg::matmul;
use lssflow_numerics::polynomial::{Basis, least_squares};
use lssflow_numerics::random::halton;
use ndarray::{Array2, Axis};
use serde::{Deserialize, Serialize};

use crate::parameters::{Parameter, Point, Universe};
use crate::power::{PowerGrid, Transfer};
use crate::solver::Solver;
use crate::{Error, Result};

/// Where an emulator holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Domain {
    /// Gives the parameters that are not in `ranges`.
    pub centre: Universe,
    pub ranges: Vec<(Parameter, [f64; 2])>,
}

/// Densities act through their logarithms, which lowers the degree that a fit needs.
fn is_logarithmic(parameter: Parameter) -> bool {
    matches!(parameter, Parameter::H0 | Parameter::OmegaB | Parameter::OmegaCdm)
}

impl Domain {
    /// Point `index` of an endless sequence that crowds towards the faces, as Chebyshev nodes do.
    /// A longer fit therefore reuses every solve of a shorter one.
    pub fn node(&self, index: usize) -> Result<Universe> {
        let values =
            self.ranges.iter().zip(halton(index, self.ranges.len())).map(|(&(parameter, [low, high]), u)| {
                let share = 0.5 - 0.5 * (std::f64::consts::PI * u).cos();
                let value = if is_logarithmic(parameter) {
                    low * (high / low).powf(share)
                } else {
                    low + (high - low) * share
                };
                (parameter, value)
            });
        self.centre.point().with(values).universe()
    }

    /// The varied parameters scaled to [−1, 1]. A point outside is refused, never extrapolated.
    fn coordinates(&self, universe: &Universe) -> Result<Vec<f64>> {
        let Point(mut values) = universe.point();
        let outside = |parameter, value, allowed: String| {
            Error::Invalid(format!(
                "{parameter} = {value} is outside the emulator, which holds for {allowed}"
            ))
        };
        let coordinates = self.ranges.iter().map(|&(parameter, [low, high])| {
            let value = values.remove(&parameter).unwrap_or(f64::NAN);
            let share = if is_logarithmic(parameter) {
                (value / low).ln() / (high / low).ln()
            } else {
                (value - low) / (high - low)
            };
            let inside = (-1e-9..=1.0 + 1e-9).contains(&share);
            inside
                .then_some(2.0 * share - 1.0)
                .ok_or_else(|| outside(parameter, value, format!("{low} to {high}")))
        });
        let coordinates = coordinates.collect::<Result<_>>()?;
        let centre = self.centre.point();
        match values.into_iter().find(|(parameter, value)| centre.0[parameter] != *value) {
            Some((parameter, value)) => {
                Err(outside(parameter, value, format!("{} only", centre.0[&parameter])))
            }
            None => Ok(coordinates),
        }
    }
}

pub struct Emulator {
    domain: Domain,
    basis: Basis,
    /// [term, entry of the transfer table].
    coefficients: Array2<f64>,
}

impl Emulator {
    /// How many coefficients each entry of the table has.
    pub fn terms(domain: &Domain, degree: usize) -> usize {
        (1..=domain.ranges.len()).fold(1, |terms, i| terms * (degree + i) / i)
    }

    pub fn new(domain: Domain, degree: usize, coefficients: Array2<f64>) -> Self {
        Self { basis: Basis::total_degree(domain.ranges.len(), degree), domain, coefficients }
    }

    /// Least squares over all monomials up to a total degree.
    pub fn fit(domain: Domain, degree: usize, solves: &[(Universe, Transfer)]) -> Result<Self> {
        let mut points = Array2::zeros((domain.ranges.len(), solves.len()));
        let mut targets =
            Array2::zeros((solves.len(), solves.first().map_or(0, |(_, transfer)| transfer.0.len())));
        for (i, (universe, transfer)) in solves.iter().enumerate() {
            points.column_mut(i).assign(&ndarray::aview1(&domain.coordinates(universe)?));
            targets.row_mut(i).assign(&transfer.0.flatten());
        }
        let mut emulator = Self::new(domain, degree, Array2::default((0, 0)));
        emulator.coefficients = least_squares(emulator.basis.evaluate(points.view()).view(), targets.view())
            .ok_or_else(|| {
                Error::Invalid(format!("{} solves do not determine a fit of degree {degree}", solves.len()))
            })?;
        Ok(emulator)
    }

    pub fn coefficients(&self) -> &Array2<f64> {
        &self.coefficients
    }
}

impl Solver for Emulator {
    fn transfer(&self, universe: &Universe, grid: &PowerGrid) -> Result<Transfer> {
        let coordinates = self.domain.coordinates(universe)?;
        let terms = self.basis.evaluate(ndarray::aview1(&coordinates).insert_axis(Axis(1)));
        let table = matmul(terms.t(), self.coefficients.view()).into_shape_with_order(grid.shape());
        table.map(Transfer).map_err(|_| Error::Invalid("the emulator was fitted on another grid".into()))
    }
}
