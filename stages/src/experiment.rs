//! A galaxy survey or a CMB field as `fisher` and `emulator_check` see it: data from direct solves, and their scatter.

use std::collections::BTreeMap;

use anyhow::Result;
use lssflow_cosmology::cmb::modes::Modes;
use lssflow_cosmology::cmb::parameters::quantities;
use lssflow_cosmology::emulator::Emulator;
use lssflow_cosmology::parameters::{Description, Parameter, Point};
use lssflow_cosmology::solver::Solver;
use lssflow_engine::{Artefact, Context};
use lssflow_inference::fisher::stencil;
use lssflow_inference::noise::Noise;
use ndarray::{Array2, aview1};

use crate::artefacts::{Covariance, Nz, Observation};
use crate::cmb::{Field, Sky, Whitener, scale_table, solve_spectra};
use crate::forward::{Direct, named_values};
use crate::sections::Variation;
use crate::solvers::SolverSettings;

pub struct Predicted {
    pub data: Vec<f64>,
    /// Every parameter and derived value, by name.
    pub quantities: BTreeMap<String, f64>,
}

enum Probe<'a> {
    Galaxies(Box<Direct<'a>>),
    Cmb(Modes, &'a SolverSettings, &'a Context<'a>),
}

pub struct Experiment<'a> {
    probe: Probe<'a>,
    variation: &'a Variation,
    pub noise: Box<dyn Noise>,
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

/// Whether a stage has a use for one of its needs.
pub fn reads(is_cmb: bool, artefact: &str) -> bool {
    if is_cmb {
        ![Nz::NAME, Covariance::NAME, Observation::NAME].contains(&artefact)
    } else {
        artefact != Sky::NAME
    }
}

impl<'a> Experiment<'a> {
    /// A CMB field scatters as at the fiducial point.
    pub fn new(variation: &'a Variation, solver: &'a SolverSettings, context: &'a Context) -> Result<Self> {
        let Some(telescope) = variation.cmb else {
            let direct = Direct::new(&variation.theory.model, solver, context)?;
            return Ok(Self {
                probe: Probe::Galaxies(direct.into()),
                variation,
                noise: Box::new(context.input::<Covariance>()?.matrix),
            });
        };
        let (modes, point) = (Field::observed(telescope, context)?.modes(), &variation.theory.parameters);
        let spectra = solve_spectra(solver, point, context)?;
        let noise = Box::new(Whitener::new(&modes, &modes.expected(&spectra)));
        Ok(Self { probe: Probe::Cmb(modes, solver, context), variation, noise })
    }

    pub fn predict(&self, points: &[Point]) -> Result<Vec<Predicted>> {
        match &self.probe {
            Probe::Galaxies(direct) => {
                let predicted = direct.predict(points)?.into_iter().zip(points).map(|(prediction, point)| {
                    let mut quantities = named_values(point, &prediction);
                    quantities
                        .entry(Parameter::LnAmplitude.to_string())
                        .or_insert(prediction.ln_1e10_amplitude);
                    Predicted { data: prediction.spectra.into_flat().to_vec(), quantities }
                });
                Ok(predicted.collect())
            }
            Probe::Cmb(modes, solver, context) => (solver.solve(context, points)?.iter().zip(points))
                .map(|(table, point)| {
                    Ok(Predicted {
                        data: modes.expected(&scale_table(table, point)?).into_flattened(),
                        quantities: quantities(point)?,
                    })
                })
                .collect(),
        }
    }

    pub fn emulate(&self, emulator: &Emulator, point: &Point) -> Result<Vec<f64>> {
        Ok(match &self.probe {
            Probe::Galaxies(direct) => direct
                .forward
                .predict(point, &emulator.transfer(point, &direct.forward.grid)?)?
                .spectra
                .into_flat()
                .to_vec(),
            Probe::Cmb(modes, ..) => {
                modes.expected(&scale_table(&emulator.table(point, None)?, point)?).into_flattened()
            }
        })
    }

    /// By finite differences, with each parameter's own step times `step_scale`.
    pub fn jacobian(&self, centre: &Point, step_scale: f64) -> Result<Jacobian> {
        let (Variation { varied, steps, .. }, names) = (self.variation, self.variation.names());
        let (mut points, mut weights) = (Vec::new(), Vec::new());
        for (row, &parameter) in varied.iter().enumerate() {
            let (value, Description { range, step, .. }) = (centre.get(parameter)?, parameter.describe());
            let (step, mut range) = steps.get(&parameter).copied().unwrap_or((step, range));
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
        let (predicted, derived) = (self.predict(&points)?, &names[varied.len()..]);
        let mut jacobian = Jacobian {
            data: Array2::zeros((varied.len(), predicted[0].data.len())),
            derived: Array2::zeros((varied.len(), derived.len())),
            bases: Array2::zeros((varied.len(), BASES.len())),
            calls: points.len(),
        };
        for ((Predicted { data, quantities }, point), (row, weight)) in
            predicted.into_iter().zip(&points).zip(weights)
        {
            let universe = point.universe()?;
            let value = |parameter: Parameter| {
                quantities
                    .get(&parameter.to_string())
                    .copied()
                    .or(universe.value(parameter))
                    .unwrap_or(f64::NAN)
            };
            jacobian.bases.row_mut(row).scaled_add(weight, &aview1(&BASES.map(value)));
            jacobian.data.row_mut(row).scaled_add(weight, &aview1(&data));
            jacobian
                .derived
                .row_mut(row)
                .scaled_add(weight, &aview1(&Vec::from_iter(derived.iter().map(|name| quantities[name]))));
        }
        Ok(jacobian)
    }
}
