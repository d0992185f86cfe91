//! Gaussian priors. Every method treats them as more data: a measurement of each parameter that
//! came out at the prior's mean. The simulations are thus uniform, and do not depend on them.

use std::collections::BTreeMap;

use lssflow_cosmology::parameters::Parameter;
use lssflow_engine::{Files, Invalid};
use lssflow_formats::covmat::Covmat;
use lssflow_formats::grid::Grid;
use lssflow_inference::fisher::Fisher;
use lssflow_numerics::linalg::{cholesky, invert_lower};
use lssflow_numerics::special::normal_cdf;
use ndarray::{Array1, Array2, Axis};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::foreign;
use crate::sections::MAX_TABLE_BYTES;
use crate::sections::entries::Varied;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Normal {
    /// Default: the fiducial value.
    pub mean: Option<f64>,
    #[schemars(range(min = 1e-9))]
    std: f64,
}

impl Normal {
    /// ±3σ, given the parameter's fiducial value.
    pub fn bulk(&self, fiducial: f64) -> [f64; 2] {
        [-3.0, 3.0].map(|sigmas| self.mean.unwrap_or(fiducial) + sigmas * self.std)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Correlated {
    /// A covariance: a bare matrix, or a covmat with names.
    file: String,
    /// For a bare matrix, the parameter of each row. For a covmat, which to take.
    parameters: Option<Vec<String>>,
    /// Default: the fiducial values.
    mean: Option<Vec<f64>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Marginal {
    mean: f64,
    std: f64,
    /// With earlier parameters.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    correlations: BTreeMap<Parameter, f64>,
    /// What the prior is cut to.
    range: [f64; 2],
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GaussianPriors(BTreeMap<Parameter, Marginal>);

/// The priors as whitened residuals, `matrix` × θ − `offset`.
pub struct Residuals {
    /// [residual, parameter]
    pub matrix: Array2<f64>,
    pub offset: Array1<f64>,
}

impl Correlated {
    /// The parameters, and their covariance.
    fn read(
        &self,
        place: &str,
        varied: &BTreeMap<Parameter, &Varied>,
        files: &Files,
    ) -> Result<(Vec<Parameter>, Array2<f64>), Invalid> {
        let refuse =
            |cause: String| Invalid::section(&format!("{place}.file"), format!("{}: {cause}", self.file));
        let bytes = files.read_bytes(&format!("{place}.file"), &self.file, MAX_TABLE_BYTES)?;
        let grid = Grid::parse(&bytes).map_err(|error| refuse(error.to_string()))?;
        grid.check_symmetric().map_err(|error| refuse(error.to_string()))?;
        let rows = grid.values.nrows();
        let named = Covmat::parse(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'))
            .map(|covmat| covmat.names)
            .unwrap_or_default();
        let column_of = |&parameter: &Parameter| Some((parameter, foreign::find(&named, parameter)?));
        let found: Vec<(Parameter, (usize, f64))> = match &self.parameters {
            None => varied.keys().filter_map(column_of).collect(),
            Some(names) => {
                let parse = |(index, name): (usize, &String)| {
                    let unknown = || {
                        Invalid::section(
                            &format!("{place}.parameters.{index}"),
                            format!("`{name}` is not a varied parameter"),
                        )
                    };
                    Parameter::named(name)
                        .ok()
                        .filter(|parameter| varied.contains_key(parameter))
                        .ok_or_else(|| unknown().suggest(name, varied.keys().map(Parameter::to_string)))
                };
                let listed: Vec<Parameter> = names.iter().enumerate().map(parse).collect::<Result<_, _>>()?;
                match listed.iter().map(column_of).collect::<Option<Vec<_>>>() {
                    Some(by_name) => by_name,
                    None if listed.iter().any(|parameter| column_of(parameter).is_some()) => {
                        return Err(refuse(format!(
                            "it names only some of `parameters`: it has {}",
                            named.join(", ")
                        )));
                    }
                    None if listed.len() == rows => {
                        listed.into_iter().zip((0..).map(|row| (row, 1.0))).collect()
                    }
                    None => {
                        return Err(refuse(format!(
                            "it has {rows} rows, but `parameters` lists {}",
                            listed.len()
                        )));
                    }
                }
            }
        };
        if found.is_empty() {
            return Err(refuse("it names none of the varied parameters".into())
                .help("list the parameter of each row under `parameters`"));
        }
        let covariance = foreign::positive_block(&grid.values, &found)
            .map_err(|(row, cause)| refuse(format!("{}: {cause}", grid.place(row))))?;
        Ok((found.iter().map(|found| found.0).collect(), covariance))
    }
}

impl GaussianPriors {
    pub(crate) fn new(
        varied: &BTreeMap<Parameter, &Varied>,
        correlated: &BTreeMap<String, Correlated>,
        files: &Files,
    ) -> Result<Self, Invalid> {
        let mut priors = BTreeMap::new();
        let mut add = |place: String, parameter: Parameter, mean: Option<f64>, std: f64, correlations| {
            let (mean, range) =
                (mean.unwrap_or(varied[&parameter].fiducial()), varied[&parameter].allowed(parameter));
            if !(range[0]..=range[1]).contains(&mean) {
                return Err(Invalid::section(
                    &place,
                    format!(
                        "the mean of {parameter}, {mean}, is outside its range, {} to {}",
                        range[0], range[1]
                    ),
                ));
            }
            match priors.insert(parameter, Marginal { mean, std, correlations, range }) {
                Some(_) => {
                    Err(Invalid::section(&place, format!("`{parameter}` already has a Gaussian prior")))
                }
                None => Ok(()),
            }
        };
        for (&parameter, normal) in
            varied.iter().filter_map(|(parameter, varied)| Some((parameter, varied.normal()?)))
        {
            add(
                format!("parameters.{parameter}.prior"),
                parameter,
                normal.mean,
                normal.std,
                BTreeMap::new(),
            )?;
        }
        for (name, entry) in correlated {
            let place = format!("correlated_priors.{name}");
            if name.contains('.') {
                return Err(Invalid::section(
                    "correlated_priors",
                    format!("the name `{name}` cannot hold a dot"),
                ));
            }
            let (parameters, covariance) = entry.read(&place, varied, files)?;
            if let Some(mean) = entry
                .mean
                .as_ref()
                .filter(|mean| mean.len() != parameters.len() || entry.parameters.is_none())
            {
                return Err(Invalid::section(
                    &format!("{place}.mean"),
                    format!("expected one mean for each entry of `parameters`, found {}", mean.len()),
                ));
            }
            let stds = covariance.diag().sqrt();
            for (i, &parameter) in parameters.iter().enumerate() {
                let earlier = parameters.iter().enumerate().filter(|(_, other)| **other < parameter);
                let correlations = earlier
                    .map(|(j, &other)| (other, covariance[[i.max(j), i.min(j)]] / (stds[i] * stds[j])));
                add(
                    place.clone(),
                    parameter,
                    entry.mean.as_ref().map(|mean| mean[i]),
                    stds[i],
                    correlations.collect(),
                )?;
            }
        }
        Ok(Self(priors))
    }

    /// The mean and the standard deviation of one.
    pub fn of(&self, parameter: Parameter) -> Option<[f64; 2]> {
        self.0.get(&parameter).map(|marginal| [marginal.mean, marginal.std])
    }

    /// With all other parameters marginalised.
    pub fn only(&self, parameters: &[Parameter]) -> Self {
        let mut kept = self.0.clone();
        kept.retain(|parameter, _| parameters.contains(parameter));
        kept.values_mut()
            .for_each(|marginal| marginal.correlations.retain(|other, _| parameters.contains(other)));
        Self(kept)
    }

    fn whitener(&self) -> Array2<f64> {
        let priors: Vec<_> = self.0.iter().collect();
        let covariance = Array2::from_shape_fn((priors.len(), priors.len()), |(i, j)| {
            let correlation =
                if i == j { Some(&1.0) } else { priors[i.max(j)].1.correlations.get(priors[i.min(j)].0) };
            correlation.map_or(0.0, |correlation| correlation * priors[i].1.std * priors[j].1.std)
        });
        invert_lower(cholesky(covariance.view()).unwrap_or(covariance * f64::NAN).view())
    }

    /// As a function of `columns`, which name every parameter with a prior, and any others.
    pub fn residuals(&self, columns: &[String]) -> Residuals {
        let (whitener, names) = (self.whitener(), Vec::from_iter(self.0.keys().map(Parameter::to_string)));
        let pick = Array2::from_shape_fn((names.len(), columns.len()), |(i, column)| {
            f64::from(names[i] == columns[column])
        });
        Residuals {
            matrix: whitener.dot(&pick),
            offset: whitener.dot(&Array1::from_iter(self.0.values().map(|marginal| marginal.mean))),
        }
    }

    /// Their information about the `varied` parameters, near the point `centre`.
    pub fn fisher(&self, varied: &[Parameter], centre: &Array1<f64>) -> Fisher {
        let Residuals { matrix, offset } =
            self.residuals(&Vec::from_iter(varied.iter().map(Parameter::to_string)));
        Fisher { gradient: matrix.t().dot(&(offset - matrix.dot(centre))), matrix: matrix.t().dot(&matrix) }
    }

    /// ln of their peak density over that of a box with these `bounds`. Each is normalised over its range.
    pub fn ln_peak(&self, bounds: &BTreeMap<Parameter, [f64; 2]>) -> f64 {
        let each = self.0.iter().zip(self.whitener().into_diag()).map(
            |((parameter, Marginal { mean, std, range, .. }), inverse_width)| {
                let mass = normal_cdf((range[1] - mean) / std) - normal_cdf((range[0] - mean) / std);
                (inverse_width * (bounds[parameter][1] - bounds[parameter][0])
                    / (mass * std::f64::consts::TAU.sqrt()))
                .ln()
            },
        );
        each.sum()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Residuals {
    /// [row, parameter] → [row, residual]
    pub fn at(&self, points: ndarray::ArrayView2<f64>) -> Array2<f64> {
        points.dot(&self.matrix.t()) - self.offset.view().insert_axis(Axis(0))
    }
}
