//! The entries of the `parameters` section, each on its own.

use lssflow_cosmology::model::{Model, Nonlinear, SolverName};
use lssflow_cosmology::parameters::{Derived, Parameter, Point};
use lssflow_cosmology::response::Response;
use lssflow_engine::Invalid;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::sections::gaussian::Normal;
use crate::solvers;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Entry {
    Fixed(f64),
    Varied(Varied),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Varied {
    /// Default: the centre of the prior.
    fiducial: Option<f64>,
    prior: Option<Prior>,
    /// Bounds that the prior is clipped to, inside the physical range.
    pub range: Option<[f64; 2]>,
    /// LaTeX, for figures.
    pub label: Option<String>,
    /// The step of numerical derivatives.
    #[schemars(range(min = 1e-30))]
    step: Option<f64>,
    /// In place of our physical range: none for the user's own simulator, or where a response holds.
    #[serde(skip)]
    pub limits: Option<[f64; 2]>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Prior {
    /// Its bounds replace those from the Fisher matrix.
    Uniform([f64; 2]),
    Gaussian(Normal),
}

/// Checks a parameter's name and value. `refuse` places the error.
pub fn parse_parameter(
    name: &str,
    value: f64,
    (model, solver): (&Model, SolverName),
    refuse: impl Fn(String) -> Invalid,
) -> Result<Parameter, Invalid> {
    let ranges = model.response.iter().flat_map(Response::ranges);
    match ranges.into_iter().find(|(parameter, _)| parameter.to_string() == name) {
        Some((_, [low, high])) if !(low..=high).contains(&value) => {
            return Err(refuse(format!("{value} is outside the response, which holds for {low} to {high}")));
        }
        Some((parameter, _)) if parameter.is_other() => return Ok(parameter),
        _ => {}
    }
    if solver != SolverName::Native && name != Derived::S8.name() && name.parse::<Parameter>().is_err() {
        return solvers::objection(name, solver)
            .map_or_else(|| Parameter::named(name).map_err(|error| error.to_string()), Err)
            .map_err(refuse);
    }
    let parameter: Parameter = name.parse().map_err(|error: lssflow_cosmology::Error| {
        let bin = name.trim_start_matches(|character: char| !character.is_ascii_digit()).parse().unwrap_or(1);
        let known = Parameter::GLOBAL
            .into_iter()
            .chain(Parameter::of_bin(usize::max(bin, 1)))
            .map(|parameter| parameter.to_string());
        match name == Derived::S8.name() {
            true => refuse(format!("`{name}` is derived from the other parameters, so it cannot be set")),
            false => refuse(error.to_string()).suggest(name, known),
        }
    })?;
    parameter.check(value).map_err(|error| refuse(error.to_string()))?;
    Ok(parameter)
}

/// Why a model cannot have this parameter, or not beside those of `point`.
pub fn objection(parameter: Parameter, model: &Model, point: &Point) -> Option<String> {
    let rival = Parameter::ALTERNATIVES
        .iter()
        .find(|pair| pair.contains(&parameter))
        .and_then(|pair| pair.iter().find(|&&other| other != parameter));
    match parameter {
        Parameter::AgnTemperature if model.nonlinear != Nonlinear::Hmcode => {
            Some("baryonic feedback needs `model.nonlinear: hmcode`".into())
        }
        _ if parameter.is_of_decay()
            && !model.response.iter().any(|response| response.own_parameters().contains(&parameter)) =>
        {
            Some("decays need `model.response: ddm`, or a table over this parameter".into())
        }
        Parameter::AlignmentLuminosity if model.luminosity.is_none() => {
            Some("the luminosity term needs `model.luminosity`".into())
        }
        _ => rival
            .filter(|rival| point.0.contains_key(rival))
            .map(|rival| format!("it is derived from `{rival}`, which is also set; keep one of the two")),
    }
}

impl Entry {
    pub fn value(&self) -> f64 {
        match self {
            Self::Fixed(value) => *value,
            Self::Varied(varied) => varied.fiducial(),
        }
    }
}

impl Varied {
    /// NaN if there is none, which is refused on loading.
    pub fn fiducial(&self) -> f64 {
        let centre = self.uniform().map(|[low, high]| 0.5 * (low + high)).or_else(|| self.normal()?.mean);
        self.fiducial.or(centre).unwrap_or(f64::NAN)
    }

    /// For a parameter that the model does not know, 1% of its prior's width or else of its value.
    pub fn step(&self, parameter: Parameter) -> Option<f64> {
        let scale = self.uniform().map_or(self.fiducial().abs(), |[low, high]| high - low);
        let own = parameter.is_other().then_some(0.01 * if scale > 0.0 { scale } else { 1.0 });
        self.step.or(own).or(self.limits.map(|_| parameter.describe().step))
    }

    /// To where a response holds. A prior that the user gave is never clipped to that.
    pub fn confine(&mut self, parameter: Parameter, [least, most]: [f64; 2]) -> Result<(), Invalid> {
        let [low, high] = self.allowed(parameter);
        let normal = self.normal().map(|normal| normal.bulk(self.fiducial()));
        if let Some([low, high]) =
            self.uniform().or(normal).map(|prior| [prior[0].max(low), prior[1].min(high)])
            && (low < least || high > most)
        {
            let message =
                format!("it reaches from {low} to {high}, but the response holds only for {least} to {most}");
            return Err(Invalid::section(&format!("parameters.{parameter}.prior"), message)
                .help("narrow it, or cut it with `range`"));
        }
        let physical = parameter.describe().range;
        self.limits = Some([least.max(physical[0]), most.min(physical[1])]);
        Ok(())
    }

    pub fn check(&self, parameter: Parameter) -> Result<(), Invalid> {
        for (key, bounds) in [("range", self.range), ("prior", self.uniform())] {
            let Some([low, high]) = bounds else { continue };
            let refuse =
                |message: String| Err(Invalid::section(&format!("parameters.{parameter}.{key}"), message));
            let [least, most] = self.allowed(parameter);
            if low >= high {
                return refuse(format!("{low} is not below {high}"));
            } else if !(low..=high).contains(&self.fiducial()) {
                return refuse(format!(
                    "the fiducial value, {}, is outside {low} to {high}",
                    self.fiducial()
                ));
            } else if low.max(least) >= high.min(most) {
                return refuse(format!("none of it lies inside the range {least} to {most}"));
            }
        }
        Ok(())
    }

    pub fn uniform(&self) -> Option<[f64; 2]> {
        if let Some(Prior::Uniform(bounds)) = self.prior { Some(bounds) } else { None }
    }

    pub fn normal(&self) -> Option<&Normal> {
        if let Some(Prior::Gaussian(normal)) = &self.prior { Some(normal) } else { None }
    }

    /// The physical range, narrowed by the user's.
    pub fn allowed(&self, parameter: Parameter) -> [f64; 2] {
        let [low, high] = self.limits.unwrap_or(parameter.describe().range);
        self.range.map_or([low, high], |range| [range[0].max(low), range[1].min(high)])
    }
}
