//! One solve of the CMB spectra at A_s = 10⁻⁹, as the table that an emulator fits.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use lssflow_cosmology::cmb::parameters::{DEPTH, Shape, named};
use lssflow_cosmology::cmb::{FIRST_MULTIPOLE, Spectra, solver};
use lssflow_cosmology::model::Scalar;
use lssflow_cosmology::parameters::Point;
use lssflow_cosmology::precision::SolverPrecision;
use lssflow_engine::{Artefact, Code, Context, Part, Reader, Store, Writer};
use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::outside::Outside;
use super::workers::Workers;
use super::{Solution, SolverSettings};

#[derive(Serialize)]
struct Solve {
    #[serde(flatten)]
    shape: Shape,
    ell_max: usize,
    precision: SolverPrecision,
}

fn table_of(spectra: &Spectra, place: &Point) -> Result<Array2<f64>> {
    let table = spectra.to_table();
    ensure!(
        table.iter().all(|value| value.is_finite()),
        "the CMB spectra at {place} are not those of any sky: TT and EE must be positive, and TE² below their product"
    );
    Ok(table)
}

impl Part for Solve {
    const KIND: &'static str = "CMB solves";
    const CODE: Code = code!(; lssflow_cosmology);
    type Output = Solution;

    fn compute(&self, _: &Store) -> Result<Solution> {
        table_of(&solver::solve(&self.shape, self.ell_max, &self.precision), &self.shape.universe.point())
            .map(Solution)
    }
}

#[derive(Serialize)]
struct Request {
    #[serde(flatten)]
    shape: Shape,
    ell_max: usize,
    extra: BTreeMap<String, Scalar>,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    spectra: Vec<[f64; 3]>,
}

impl Artefact for Answer {
    const NAME: &str = "solver's CMB spectra";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.bytes("answer.json", &serde_json::to_vec(self)?)
    }

    fn read(files: &Reader) -> Result<Self> {
        files.json("answer.json")
    }
}

/// Keyed like a call for the matter power.
#[derive(Serialize)]
struct Call<'a> {
    code: &'a Workers,
    request: Request,
    #[serde(skip)]
    outside: &'a Outside,
    #[serde(skip)]
    point: &'a Point,
    #[serde(skip)]
    context: &'a Context<'a>,
}

impl<'a> Call<'a> {
    fn new(outside: &'a Outside, point: &'a Point, ell_max: usize, context: &'a Context) -> Result<Self> {
        let extra = outside.extra(&point.only(|parameter| parameter != named(DEPTH)));
        Ok(Self {
            code: &outside.workers,
            request: Request { shape: Shape::at(point)?, ell_max, extra },
            outside,
            point,
            context,
        })
    }
}

impl Part for Call<'_> {
    const KIND: &'static str = "solver calls";
    const CODE: Code = super::outside::CODE;
    const RUNS_USERS_CODE: bool = true;
    type Output = Answer;

    fn compute(&self, _: &Store) -> Result<Answer> {
        let Self { outside, point, context, .. } = *self;
        let checked = |answer: Answer| {
            let (found, wanted) = (answer.spectra.len(), self.request.ell_max + 1 - FIRST_MULTIPOLE);
            ensure!(found == wanted, "it gave {found} multipoles, not {wanted}");
            table_of(&Spectra(answer.spectra.clone()), point).map(|_| answer)
        };
        (self.code.ask(&self.request, outside.timeout, context).and_then(checked))
            .with_context(|| format!("{} failed at {point}", outside.title))
    }
}

impl SolverSettings {
    fn native_spectra(&self, point: &Point, ell_max: usize) -> Result<Solve> {
        Ok(Solve { shape: Shape::at(point)?, ell_max, precision: self.precision })
    }

    pub(super) fn spectra(
        &self,
        points: &[Point],
        ell_max: usize,
        context: &Context,
    ) -> Result<Vec<Array2<f64>>> {
        let Some(outside) = &self.outside else {
            let solves =
                points.iter().map(|point| self.native_spectra(point, ell_max)).collect::<Result<Vec<_>>>()?;
            return context.parts(&solves)?.iter().map(|solved| Ok(solved.load(context.store)?.0)).collect();
        };
        let calls = points
            .iter()
            .map(|point| Call::new(outside, point, ell_max, context))
            .collect::<Result<Vec<_>>>()?;
        context
            .parts(&calls)?
            .iter()
            .map(|answer| Ok(Spectra(answer.load(context.store)?.spectra).to_table()))
            .collect()
    }

    /// For a sampler, which caches whole batches of calls itself.
    pub fn uncached_spectra(
        &self,
        point: &Point,
        context: &Context,
    ) -> lssflow_cosmology::Result<Array2<f64>> {
        let (point, ell_max) =
            (&point.only(|parameter| self.reads(parameter)), self.ell_max.unwrap_or_default());
        let solved = match &self.outside {
            None => self.native_spectra(point, ell_max).and_then(|solve| Ok(solve.compute(context.store)?.0)),
            Some(outside) => Call::new(outside, point, ell_max, context)
                .and_then(|call| Ok(Spectra(call.compute(context.store)?.spectra).to_table())),
        };
        solved.map_err(super::as_model_error)
    }
}
