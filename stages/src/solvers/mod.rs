//! Boltzmann solves as cached parts, by the native solver, CLASS or CAMB.

mod cmb;
mod outside;
mod workers;

use anyhow::Result;
use lssflow_cosmology::cmb::parameters::{OWN, named, shapes_spectra};
use lssflow_cosmology::model::{Model, Nonlinear, SolverName};
use lssflow_cosmology::parameters::{Parameter, Point, Universe};
use lssflow_cosmology::power::{PowerGrid, Transfer};
use lssflow_cosmology::precision::SolverPrecision;
use lssflow_cosmology::response::Response;
use lssflow_cosmology::solver::{NativeSolver, Solver};
use lssflow_engine::{Artefact, Code, Context, Invalid, Part, Reader, Setup, Store, Writer};
use ndarray::Array2;
use serde::{Serialize, Serializer};

use crate::Analysis;
use crate::files::{ReadExt, WriteExt};
use crate::sections::Theory;
use outside::{Call, Outside};

/// The inputs of CLASS and CAMB that our own parameters decide.
const RESERVED: [&str; 23] = [
    "H0",
    "h",
    "omega_b",
    "Omega_b",
    "omega_cdm",
    "Omega_cdm",
    "Omega_m",
    "n_s",
    "A_s",
    "ln10^{10}A_s",
    "ln_A_s_1e10",
    "sigma8",
    "k_pivot",
    "w0_fld",
    "wa_fld",
    "ombh2",
    "omch2",
    "mnu",
    "ns",
    "As",
    "pivot_scalar",
    "w",
    "wa",
];

/// The part of `model` that a Boltzmann solve depends on, named as in the file.
#[derive(Clone, Serialize)]
pub struct SolverSettings {
    pub solver: SolverName,
    #[serde(rename = "z.max")]
    z_max: f64,
    #[serde(rename = "precision.solver")]
    precision: SolverPrecision,
    #[serde(flatten)]
    outside: Option<Outside>,
    /// For the CMB spectra, in place of the transfer function.
    #[serde(rename = "cmb.ell_max", skip_serializing_if = "Option::is_none")]
    ell_max: Option<usize>,
    /// Those that belong to the response.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unread: Vec<Parameter>,
}

/// Why a solver cannot be handed an input of this name.
pub fn objection(name: &str, solver: SolverName) -> Option<String> {
    match solver {
        SolverName::Native => Some(format!("the native solver has no input `{name}`")),
        _ => RESERVED
            .contains(&name)
            .then(|| format!("lssflow sets the solver's `{name}` from its own parameters")),
    }
}

impl SolverSettings {
    /// `choice` is a stage's own solver, in place of the model's.
    pub fn new(
        Theory { model, parameters }: &Theory,
        choice: Option<SolverName>,
        setup: &Setup<Analysis>,
    ) -> Result<Self, Invalid> {
        let (files, ell_max) = (&setup.files, setup.sections.cmb.map(|telescope| telescope.ell_max));
        let (Model { z, precision, nonlinear, .. }, solver) = (model, choice.unwrap_or(model.solver));
        let place = |section: &str, message: String| match choice.filter(|&choice| choice != model.solver) {
            Some(_) => Invalid::setting("solver", message),
            None => Invalid::section(section, message),
        };
        let unread = Vec::from_iter(
            model.response.iter().flat_map(Response::own_parameters).filter(|parameter| parameter.is_other()),
        );
        let is_of_cmb = |parameter| ell_max.is_some() && OWN.iter().any(|own| named(own.0) == parameter);
        if let Some(message) = parameters
            .only(|parameter| parameter.is_other() && !unread.contains(&parameter) && !is_of_cmb(parameter))
            .0
            .keys()
            .find_map(|other| objection(&other.to_string(), solver))
        {
            return Err(place("parameters", message));
        }
        let outside = match solver {
            SolverName::Native if *nonlinear == Nonlinear::Solver => {
                let message = "the native solver has no non-linear power of its own";
                return Err(place("model.nonlinear", message.into()).help("use `halofit` or `hmcode`"));
            }
            SolverName::Native => None,
            SolverName::Class => Some(Outside::new(("classy", "CLASS"), solver, model, files)?),
            SolverName::Camb => Some(Outside::new(("camb", "CAMB"), solver, model, files)?),
        };
        Ok(Self { solver, z_max: z.max, precision: precision.solver, outside, ell_max, unread })
    }

    /// For a key that holds the model already.
    pub fn beyond_model<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.outside.serialize(serializer)
    }

    /// Whether a solve depends on a parameter.
    pub fn reads(&self, parameter: Parameter) -> bool {
        if self.ell_max.is_some() {
            return shapes_spectra(parameter);
        }
        let own_nonlinear = self.outside.as_ref().is_some_and(|outside| outside.own_nonlinear);
        let is_primordial =
            matches!(parameter, Parameter::SpectralIndex | Parameter::LnAmplitude | Parameter::Sigma8);
        (parameter.shapes_transfer() || (own_nonlinear && is_primordial)) && !self.unread.contains(&parameter)
    }

    /// That of the transfer function, unless the solves are of the CMB.
    pub fn grid(&self) -> Option<PowerGrid> {
        self.ell_max.is_none().then(|| PowerGrid::new(self.z_max, &self.precision))
    }

    /// For a sampler, which caches whole batches of calls itself.
    pub fn uncached<'a>(&'a self, context: &'a Context) -> Box<dyn Solver + 'a> {
        Box::new(Uncached(self, context))
    }

    /// The table of each point: its transfer function, or its CMB spectra.
    pub fn solve(&self, context: &Context, points: &[Point]) -> Result<Vec<Array2<f64>>> {
        let mut distinct: Vec<Point> = Vec::new();
        let mut index_of = |point: &Point| {
            let point = point.only(|parameter| self.reads(parameter));
            distinct.iter().position(|other| *other == point).unwrap_or_else(|| {
                distinct.push(point);
                distinct.len() - 1
            })
        };
        let indices: Vec<usize> = points.iter().map(&mut index_of).collect();
        let tables = match self.grid() {
            Some(grid) => self.transfers(&distinct, &grid, context)?,
            None => self.spectra(&distinct, self.ell_max.unwrap_or_default(), context)?,
        };
        Ok(indices.into_iter().map(|index| tables[index].clone()).collect())
    }

    fn transfers(&self, points: &[Point], grid: &PowerGrid, context: &Context) -> Result<Vec<Array2<f64>>> {
        let Some(outside) = &self.outside else {
            let part = |point: &Point| {
                Ok(Solve { grid, z_max: self.z_max, precision: self.precision, universe: point.universe()? })
            };
            let solved = context.parts(&points.iter().map(part).collect::<Result<Vec<_>>>()?)?;
            return solved.iter().map(|solved| Ok(solved.load(context.store)?.0)).collect();
        };
        let calls = points
            .iter()
            .map(|point| Call::new(outside, point, grid, context))
            .collect::<Result<Vec<_>>>()?;
        let answers = calls.iter().zip(context.parts(&calls)?);
        answers.map(|(call, answer)| Ok(call.transfer(&answer.load(context.store)?, grid)?.0)).collect()
    }
}

struct Uncached<'a>(&'a SolverSettings, &'a Context<'a>);

impl Solver for Uncached<'_> {
    fn transfer(&self, point: &Point, grid: &PowerGrid) -> lssflow_cosmology::Result<Transfer> {
        let point = &point.only(|parameter| self.0.reads(parameter));
        let Some(outside) = &self.0.outside else {
            return NativeSolver(self.0.precision).transfer(point, grid);
        };
        let call = Call::new(outside, point, grid, self.1);
        call.and_then(|call| call.transfer(&call.compute(self.1.store)?, grid)).map_err(as_model_error)
    }
}

fn as_model_error(error: anyhow::Error) -> lssflow_cosmology::Error {
    error.downcast().unwrap_or_else(|error| lssflow_cosmology::Error::Invalid(format!("{error:#}")))
}

#[derive(Serialize)]
struct Solve<'a> {
    #[serde(skip)]
    grid: &'a PowerGrid,
    z_max: f64,
    precision: SolverPrecision,
    universe: Universe,
}

struct Solution(Array2<f64>);

impl Artefact for Solution {
    const NAME: &str = "solution";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.npy("table.npy", &self.0)
    }

    fn read(files: &Reader) -> Result<Self> {
        files.npy("table.npy").map(Self)
    }
}

impl Part for Solve<'_> {
    const KIND: &'static str = "solves";
    const CODE: Code = code!(; lssflow_cosmology);
    type Output = Solution;

    fn compute(&self, _: &Store) -> Result<Solution> {
        Ok(Solution(NativeSolver(self.precision).transfer(&self.universe.point(), self.grid)?.0))
    }
}
