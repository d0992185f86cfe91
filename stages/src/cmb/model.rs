//! The CMB spectra as a function of the varied parameters.

use anyhow::Result;
use lssflow_cosmology::cmb::Spectra;
use lssflow_cosmology::cmb::parameters::{amplitude, derived, quantities};
use lssflow_cosmology::cmb::telescope::Telescope;
use lssflow_cosmology::emulator::Emulator;
use lssflow_cosmology::parameters::{Parameter, Point};
use lssflow_engine::{Context, Invalid};
use ndarray::Array2;
use serde::Serialize;

use crate::Analysis;
use crate::artefacts::{Priors, TransferFit};
use crate::sections::gaussian::GaussianPriors;
use crate::solvers::SolverSettings;

/// What a stage that draws or fits skies reads from the shared sections.
#[derive(Clone, Serialize)]
pub struct Theory {
    #[serde(rename = "cmb")]
    pub telescope: Telescope,
    /// Without the varied ones.
    pub parameters: Point,
    pub gaussian_priors: GaussianPriors,
}

impl Theory {
    /// `None` unless the pipeline has a `cmb` section.
    pub fn of(sections: &Analysis) -> Result<Option<Self>, Invalid> {
        let Some(telescope) = sections.cmb else { return Ok(None) };
        let variation = sections.variation(None)?;
        Ok(Some(Self {
            telescope,
            parameters: variation.fixed().parameters,
            gaussian_priors: variation.gaussian_priors,
        }))
    }
}

/// The spectra at `point`, from a solver's or an emulator's table, which has a fixed amplitude.
pub fn scale_table(table: &Array2<f64>, point: &Point) -> lssflow_cosmology::Result<Spectra> {
    Ok(Spectra::from_table(table.view(), amplitude(point)?))
}

/// The spectra at `point`, from one cached solve.
pub fn solve_spectra(solver: &SolverSettings, point: &Point, context: &Context) -> Result<Spectra> {
    Ok(scale_table(&solver.solve(context, std::slice::from_ref(point))?[0], point)?)
}

enum Source<'a> {
    Emulator(Box<Emulator>),
    Direct(&'a SolverSettings, &'a Context<'a>),
}

pub struct CmbModel<'a> {
    source: Source<'a>,
    fixed: &'a Point,
    pub varied: Vec<Parameter>,
    derived: Vec<String>,
}

impl<'a> CmbModel<'a> {
    /// On the stage's emulator, unless a `direct` solver is given.
    pub fn new(
        fixed: &'a Point,
        priors: &Priors,
        direct: Option<&'a SolverSettings>,
        context: &'a Context,
    ) -> Result<Self> {
        let source = match direct {
            Some(solver) => Source::Direct(solver, context),
            None => Source::Emulator(context.input::<TransferFit>()?.emulator.into()),
        };
        let varied = Vec::from_iter(priors.0.keys().copied());
        Ok(Self { source, fixed, derived: derived(&varied), varied })
    }

    /// The varied parameters, then the derived values.
    pub fn names(&self) -> Vec<String> {
        self.varied.iter().map(Parameter::to_string).chain(self.derived.clone()).collect()
    }

    fn point(&self, parameters: &[f64]) -> Point {
        self.fixed.with(self.varied.iter().copied().zip(parameters.iter().copied()))
    }

    pub fn spectra(&self, parameters: &[f64]) -> lssflow_cosmology::Result<Spectra> {
        let point = self.point(parameters);
        let table = match &self.source {
            Source::Emulator(emulator) => emulator.table(&point, None)?,
            Source::Direct(solver, context) => solver.uncached_spectra(&point, context)?,
        };
        scale_table(&table, &point)
    }

    pub fn derived(&self, parameters: &[f64]) -> lssflow_cosmology::Result<Vec<f64>> {
        let all = quantities(&self.point(parameters))?;
        Ok(self.derived.iter().map(|name| all[name]).collect())
    }
}
