//! The forward model as stages use it: on cached direct solves, or as a function of the varied parameters.

use anyhow::Result;
use lssflow_cosmology::forward::{ForwardModel, Prediction};
use lssflow_cosmology::model::{Model, SolverName};
use lssflow_cosmology::parameters::{Derived, Description, Parameter, Point, Universe};
use lssflow_cosmology::power::{PowerGrid, Transfer};
use lssflow_cosmology::precision::SolverPrecision;
use lssflow_cosmology::solver::{NativeSolver, Solver};
use lssflow_engine::{Artefact, Code, Context, Part, Reader, Store, Writer};
use lssflow_inference::fisher::stencil;
use lssflow_inference::simulator::{Simulation, Simulator};
use ndarray::{Array2, aview1};
use serde::Serialize;

use crate::artefacts::{Nz, Priors, Spectra};
use crate::files::{ReadExt, WriteExt};
use crate::sections::Theory;

/// The part of `model` that a Boltzmann solve depends on, named as in the file.
#[derive(Clone, Copy, Serialize)]
pub struct SolverSettings {
    solver: SolverName,
    #[serde(rename = "z.max")]
    z_max: f64,
    #[serde(rename = "precision.solver")]
    precision: SolverPrecision,
}

impl SolverSettings {
    pub fn of(model: &Model) -> Self {
        Self { solver: model.solver, z_max: model.z.max, precision: model.precision.solver }
    }

    pub fn solver(&self) -> Box<dyn Solver> {
        match self.solver {
            SolverName::Native => Box::new(NativeSolver(self.precision)),
        }
    }

    pub fn grid(&self) -> PowerGrid {
        PowerGrid::new(self.z_max, &self.precision)
    }

    pub fn solve(self, context: &Context, universes: &[Universe]) -> Result<Vec<Transfer>> {
        let mut parts: Vec<Solve> = Vec::new();
        let mut part_of = |&universe: &Universe| {
            parts.iter().position(|part| part.universe == universe).unwrap_or_else(|| {
                parts.push(Solve { settings: self, universe });
                parts.len() - 1
            })
        };
        let indices: Vec<usize> = universes.iter().map(&mut part_of).collect();
        let solved = context.parts(&parts)?;
        indices.into_iter().map(|index| Ok(solved[index].load(context.store)?.0)).collect()
    }
}

#[derive(Serialize)]
struct Solve {
    settings: SolverSettings,
    universe: Universe,
}

struct Solution(Transfer);

impl Artefact for Solution {
    const NAME: &str = "transfer function";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.npy("transfer.npy", &self.0.0)
    }

    fn read(files: &Reader) -> Result<Self> {
        Ok(Self(Transfer(files.npy("transfer.npy")?)))
    }
}

impl Part for Solve {
    const KIND: &str = "solves";
    const CODE: Code = code!(; lssflow_cosmology);
    type Output = Solution;

    fn compute(&self, _: &Store) -> Result<Solution> {
        Ok(Solution(self.settings.solver().transfer(&self.universe, &self.settings.grid())?))
    }
}

/// The forward model of a running stage that reads an [`Nz`].
pub struct Direct<'a> {
    pub forward: ForwardModel,
    solver: SolverSettings,
    context: &'a Context<'a>,
}

/// Derivatives by each varied parameter.
pub struct Jacobian {
    /// [parameter, data]
    pub data: Array2<f64>,
    /// [parameter, derived]
    pub derived: Array2<f64>,
    /// [parameter, entry of `BASES`]
    bases: Array2<f64>,
    pub calls: usize,
}

/// The parameters of both bases, whichever is in use.
const BASES: [Parameter; 8] = {
    use Parameter::*;
    [H0, LittleH, OmegaB, BaryonShare, OmegaCdm, MatterShare, LnAmplitude, Sigma8]
};

impl Jacobian {
    /// The derivatives of any parameters, in either basis, as [varied, quantity].
    pub fn gradients(&self, varied: &[Parameter], quantities: &[Parameter]) -> Array2<f64> {
        Array2::from_shape_fn((varied.len(), quantities.len()), |(row, column)| {
            match BASES.iter().position(|&own| own == quantities[column]) {
                Some(entry) if !varied.contains(&quantities[column]) => self.bases[[row, entry]],
                _ => f64::from(varied[row] == quantities[column]),
            }
        })
    }
}

impl<'a> Direct<'a> {
    pub fn new(model: &Model, context: &'a Context) -> Result<Self> {
        Ok(Self {
            forward: context.input::<Nz>()?.forward(model)?,
            solver: SolverSettings::of(model),
            context,
        })
    }

    pub fn transfers(&self, points: &[Point]) -> Result<Vec<Transfer>> {
        let universes = points.iter().map(Point::universe).collect::<Result<Vec<_>, _>>()?;
        self.solver.solve(self.context, &universes)
    }

    pub fn predict(&self, points: &[Point]) -> Result<Vec<Prediction>> {
        points
            .iter()
            .zip(self.transfers(points)?)
            .map(|(point, transfer)| Ok(self.forward.predict(point, &transfer)?))
            .collect()
    }

    pub fn spectra(&self, point: &Point) -> Result<Spectra> {
        let Prediction { spectra, derived, .. } = self.predict(std::slice::from_ref(point))?.remove(0);
        let parameters = point.0.iter().map(|(parameter, &value)| (parameter.to_string(), value));
        let truth =
            Derived::ALL.map(|derived| derived.name().to_owned()).into_iter().zip(derived).chain(parameters);
        Ok(Spectra { layout: self.forward.layout.clone(), cls: spectra, truth: truth.collect() })
    }

    /// By finite differences, with each parameter's own step times `step_scale`.
    pub fn jacobian(&self, centre: &Point, varied: &[Parameter], step_scale: f64) -> Result<Jacobian> {
        let (mut points, mut weights) = (Vec::new(), Vec::new());
        for (row, &parameter) in varied.iter().enumerate() {
            let (value, Description { mut range, step, .. }) = (centre.get(parameter)?, parameter.describe());
            let step = step * step_scale;
            // A step must not cross a limit on several parameters together either.
            for (end, moved) in range.iter_mut().zip([value - step, value + step]) {
                if centre.with([(parameter, moved)]).universe().and_then(|universe| universe.check()).is_err()
                {
                    *end = value;
                }
            }
            for (value, weight) in stencil(value, step, range) {
                points.push(centre.with([(parameter, value)]));
                weights.push((row, weight));
            }
        }
        let mut jacobian = Jacobian {
            data: Array2::zeros((varied.len(), self.forward.layout.entries())),
            derived: Array2::zeros((varied.len(), Derived::ALL.len())),
            bases: Array2::zeros((varied.len(), BASES.len())),
            calls: points.len(),
        };
        for ((prediction, point), (row, weight)) in
            self.predict(&points)?.into_iter().zip(&points).zip(weights)
        {
            let (universe, amplitudes) = (
                point.universe()?,
                [prediction.derived[Derived::Sigma8 as usize], prediction.ln_1e10_amplitude],
            );
            let value = |parameter| {
                point
                    .0
                    .get(&parameter)
                    .copied()
                    .or(universe.value(parameter))
                    .unwrap_or(amplitudes[usize::from(parameter == Parameter::LnAmplitude)])
            };
            jacobian.bases.row_mut(row).scaled_add(weight, &aview1(&BASES.map(value)));
            jacobian.data.row_mut(row).scaled_add(weight, &prediction.spectra.flatten());
            jacobian.derived.row_mut(row).scaled_add(weight, &aview1(&prediction.derived));
        }
        Ok(jacobian)
    }
}

/// The spectra as a function of the varied parameters.
pub struct SpectraModel<'a> {
    forward: ForwardModel,
    solver: Box<dyn Solver>,
    fixed: &'a Point,
    pub varied: Vec<Parameter>,
    derived: Vec<Derived>,
}

impl<'a> SpectraModel<'a> {
    pub fn new(fixed: &'a Theory, nz: &Nz, priors: &Priors, solver: Box<dyn Solver>) -> Result<Self> {
        let varied: Vec<Parameter> = priors.0.keys().copied().collect();
        Ok(Self {
            forward: nz.forward(&fixed.model)?,
            solver,
            fixed: &fixed.parameters,
            derived: Derived::of(&varied, &fixed.parameters),
            varied,
        })
    }

    /// The varied parameters, then the derived values.
    pub fn names(&self) -> Vec<String> {
        lssflow_cosmology::parameters::quantity_names(&self.varied, self.fixed)
    }
}

impl Simulator for SpectraModel<'_> {
    type Error = lssflow_cosmology::Error;

    fn simulate(&self, parameters: &[f64]) -> Result<Simulation, Self::Error> {
        let point = self.fixed.with(self.varied.iter().copied().zip(parameters.iter().copied()));
        let transfer = self.solver.transfer(&point.universe()?, &self.forward.grid)?;
        let prediction = self.forward.predict(&point, &transfer)?;
        let derived = self.derived.iter().map(|&derived| prediction.derived[derived as usize]).collect();
        Ok(Simulation { data: prediction.spectra.into_flat().to_vec(), derived })
    }
}
