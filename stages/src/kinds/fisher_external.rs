//! Other experiments' matrices, which `fisher` adds by name.

use lssflow_cosmology::parameters::{Parameter, Point};
use lssflow_engine::{Invalid, Setup};
use lssflow_formats::covmat::Covmat;
use lssflow_inference::fisher::Fisher;
use lssflow_numerics::linalg::{Triangular, solve_positive};
use ndarray::{Array1, Array2, Axis};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::experiment::Jacobian;
use crate::sections::{MAX_TABLE_BYTES, Variation};
use crate::{Analysis, foreign};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// A Fisher matrix below a line of names, as Euclid writes them.
    fisher: Option<String>,
    /// Or a covariance in the same form.
    covmat: Option<String>,
}

/// A matrix on the quantities that the model has, with all others marginalised.
#[derive(Serialize)]
pub struct External {
    quantities: Vec<Parameter>,
    is_covariance: bool,
    matrix: Vec<Vec<f64>>,
    pub marginalised: Vec<String>,
}

fn block(matrix: &Array2<f64>, rows: &[usize], columns: &[usize]) -> Array2<f64> {
    matrix.select(Axis(0), rows).select(Axis(1), columns)
}

impl Source {
    pub fn read(
        &self,
        index: usize,
        variation: &Variation,
        setup: &Setup<Analysis>,
    ) -> Result<External, Invalid> {
        let (key, name) = match (&self.fisher, &self.covmat) {
            (Some(name), None) => ("fisher", name),
            (None, Some(name)) => ("covmat", name),
            _ => {
                return Err(Invalid::setting(
                    &format!("add.{index}"),
                    "expected either `fisher: FILE` or `covmat: FILE`",
                ));
            }
        };
        let (setting, is_covariance) = (format!("add.{index}.{key}"), self.covmat.is_some());
        let refuse = |cause: String| Invalid::setting(&setting, format!("{name}: {cause}"));
        let Covmat { names, matrix } =
            Covmat::parse(&setup.files.read_text(&setting, name, MAX_TABLE_BYTES)?)
                .map_err(|error| refuse(error.to_string()))?;
        let is_in_model = |parameter: &Parameter| {
            (parameter.is_cosmological() || variation.theory.parameters.0.contains_key(parameter))
                && !variation.dropped.contains(parameter)
        };
        let quantity = |column: &usize| foreign::translate(&names[*column]).filter(is_in_model);
        let (known, others): (Vec<usize>, Vec<usize>) =
            (0..names.len()).partition(|column| quantity(column).is_some());
        let quantities: Vec<Parameter> = known.iter().filter_map(quantity).collect();
        let is_open = |quantity: &Parameter| {
            variation.varied.contains(quantity) || !variation.theory.parameters.0.contains_key(quantity)
        };
        if !quantities.iter().any(is_open) {
            return Err(refuse(format!(
                "it shares no names with the varied parameters: it has {}",
                names.join(", ")
            )));
        }
        // A covmat's derived columns make it singular, and a Fisher matrix may be, so only a negative direction is an error.
        let slack = |i: usize, j: usize| {
            matrix[[i, j]] * if i == j { 1.0 + 1e-4 } else { 1.0 }
                + if i == j { f64::MIN_POSITIVE } else { 0.0 }
        };
        let not_positive = |row: usize| {
            refuse(format!("it is not positive definite, from `{}` on", names[row.min(names.len() - 1)]))
        };
        Triangular::cholesky(names.len(), slack).map_err(not_positive)?;
        let mut own = block(&matrix, &known, &known);
        if !is_covariance && !others.is_empty() {
            let mixed = block(&matrix, &others, &known);
            own -= &mixed.t().dot(
                &solve_positive(block(&matrix, &others, &others).view(), mixed.view())
                    .ok_or_else(|| not_positive(others[0]))?,
            );
        }
        let marginalised = others.iter().map(|&column| names[column].clone()).collect();
        Ok(External {
            quantities,
            is_covariance,
            matrix: own.rows().into_iter().map(|row| row.to_vec()).collect(),
            marginalised,
        })
    }
}

impl External {
    /// Of a covmat's columns, which may be derived from each other, an independent set: first our own
    /// parameters, varied or fixed, and then any that see a new direction.
    fn independent(&self, gradients: &Array2<f64>, point: &Point) -> Vec<usize> {
        let (mut chosen, derived): (Vec<usize>, Vec<usize>) =
            (0..self.quantities.len()).partition(|&i| point.0.contains_key(&self.quantities[i]));
        let steps: Array1<f64> =
            gradients.map_axis(Axis(1), |row| row.fold(1e-30, |most: f64, value| most.max(value.abs())));
        let mut directions: Vec<Array1<f64>> = Vec::new();
        let mut is_new = |&column: &usize| {
            let whole = &gradients.column(column) / &steps;
            let rest = directions
                .iter()
                .fold(whole.clone(), |rest, direction| &rest - direction * direction.dot(&rest));
            let length = rest.dot(&rest).sqrt();
            let is_new = length > 1e-4 * whole.dot(&whole).sqrt() && length > 1e-9;
            directions.extend(is_new.then(|| rest / length));
            is_new
        };
        chosen.iter().for_each(|column| _ = is_new(column));
        chosen.extend(derived.into_iter().filter(&mut is_new));
        chosen
    }

    /// Its information about the varied parameters. What the pipeline fixes is held fixed in it too.
    pub fn fisher(&self, jacobian: &Jacobian, variation: &Variation) -> Option<Fisher> {
        let gradients = jacobian.gradients(&variation.varied, &self.quantities);
        let matrix =
            Array2::from_shape_fn((self.quantities.len(), self.quantities.len()), |(i, j)| self.matrix[i][j]);
        let matrix = if self.is_covariance {
            let chosen = self.independent(&gradients, &variation.theory.parameters);
            let gradients = gradients.select(Axis(1), &chosen);
            gradients.dot(&solve_positive(block(&matrix, &chosen, &chosen).view(), gradients.t())?)
        } else {
            gradients.dot(&matrix).dot(&gradients.t())
        };
        Some(Fisher { gradient: Array1::zeros(matrix.nrows()), matrix })
    }
}
