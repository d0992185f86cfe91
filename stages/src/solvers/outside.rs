//! One call of CLASS or CAMB.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use lssflow_cosmology::model::{Model, Nonlinear, Scalar, SolverName};
use lssflow_cosmology::parameters::{Parameter, Point, Universe};
use lssflow_cosmology::power::{PowerGrid, Primordial, Transfer};
use lssflow_cosmology::transfer::Solved;
use lssflow_engine::{Artefact, Code, Context, Files, Invalid, Part, Reader, Store, Writer};
use ndarray::{ArrayView2, aview1};
use serde::{Deserialize, Serialize};

use super::workers::Workers;

pub const CODE: Code = &[("solvers/worker.py", super::workers::SCRIPT)];
const DEFAULT_TIMEOUT: f64 = 600.0;
/// For linear power, which only scales with these, every call takes the same ones.
const REFERENCE: Primordial = Primordial { ln_1e10_amplitude: 3.05, spectral_index: 0.96 };

#[derive(Clone, Serialize)]
pub struct Outside {
    #[serde(rename = "solver_code")]
    pub workers: Arc<Workers>,
    options: BTreeMap<String, Scalar>,
    /// Whether the non-linear power is the solver's own.
    pub own_nonlinear: bool,
    #[serde(skip)]
    pub title: &'static str,
    #[serde(skip)]
    pub timeout: f64,
}

impl Outside {
    /// `package` is what Python imports for `solver`, and `title` what messages call it.
    pub fn new(
        (package, title): (&'static str, &'static str),
        solver: SolverName,
        model: &Model,
        files: &Files,
    ) -> Result<Self, Invalid> {
        Ok(Self {
            workers: Workers::find(package, model.python.as_deref(), files)?,
            // They are in one solver's own names.
            options: if solver == model.solver { model.options.clone() } else { BTreeMap::new() },
            own_nonlinear: model.nonlinear == Nonlinear::Solver,
            timeout: model.timeout.unwrap_or(DEFAULT_TIMEOUT),
            title,
        })
    }

    /// The options, and the parameters of `point` that only the solver knows.
    pub fn extra(&self, point: &Point) -> BTreeMap<String, Scalar> {
        let others = point.only(Parameter::is_other).0.into_iter().map(|(parameter, value)| {
            // Counts, such as N_ncdm, must arrive as integers.
            (
                parameter.to_string(),
                if value == f64::from(value as i32) {
                    Scalar::Whole(value as i64)
                } else {
                    Scalar::Number(value)
                },
            )
        });
        self.options.clone().into_iter().chain(others).collect()
    }
}

#[derive(Serialize)]
struct Request {
    universe: Universe,
    n_s: f64,
    #[serde(rename = "ln_1e10_A_s")]
    ln_amplitude: f64,
    sigma8: Option<f64>,
    nonlinear: bool,
    extra: BTreeMap<String, Scalar>,
    z: Vec<f64>,
    k: Vec<f64>,
}

/// Tables are flattened [z, k].
#[derive(Serialize, Deserialize)]
pub struct Answer {
    curvature: f64,
    #[serde(rename = "ln_1e10_A_s")]
    ln_amplitude: f64,
    hubble: Vec<f64>,
    matter: Vec<f64>,
    linear: Vec<f64>,
    nonlinear: Option<Vec<f64>>,
}

impl Artefact for Answer {
    const NAME: &str = "solver's answer";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.bytes("answer.json", &serde_json::to_vec(self)?)
    }

    fn read(files: &Reader) -> Result<Self> {
        files.json("answer.json")
    }
}

/// It is keyed on the solver's code and on what it is asked, so it outlives an upgrade of lssflow.
#[derive(Serialize)]
pub struct Call<'a> {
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
    pub fn new(
        outside: &'a Outside,
        point: &'a Point,
        grid: &PowerGrid,
        context: &'a Context,
    ) -> Result<Self> {
        let (universe, given) = (point.universe()?, |parameter| {
            point.0.get(&parameter).copied().filter(|_| outside.own_nonlinear)
        });
        universe.check()?;
        let request = Request {
            n_s: given(Parameter::SpectralIndex).unwrap_or(REFERENCE.spectral_index),
            ln_amplitude: given(Parameter::LnAmplitude).unwrap_or(REFERENCE.ln_1e10_amplitude),
            sigma8: given(Parameter::Sigma8),
            nonlinear: outside.own_nonlinear,
            extra: outside.extra(point),
            z: grid.ln_1pz.iter().map(|ln_1pz| ln_1pz.exp_m1()).collect(),
            k: grid.wavenumbers(&universe),
            universe,
        };
        Ok(Self { code: &outside.workers, request, outside, point, context })
    }

    fn check(&self, answer: &Answer) -> Result<()> {
        let (Request { z, k, nonlinear, universe, .. }, Answer { hubble, matter, linear, .. }) =
            (&self.request, answer);
        let lengths =
            [hubble.len(), matter.len(), linear.len(), answer.nonlinear.as_ref().map_or(0, Vec::len)];
        let table = z.len() * k.len();
        ensure!(
            lengths == [z.len(), z.len(), table, table * usize::from(*nonlinear)],
            "its tables have the wrong sizes, {lengths:?}"
        );
        ensure!(
            answer.curvature.abs() < 1e-8,
            "it has Ω_k = {}, but the spectra assume a flat universe",
            answer.curvature
        );
        let found = hubble[0] * 299_792.458;
        ensure!(
            (found / universe.h0 - 1.0).abs() < 1e-3,
            "its H0 is {found:.3}, not the {} that was asked for",
            universe.h0
        );
        let last_rows = answer
            .nonlinear
            .iter()
            .flat_map(|nonlinear| nonlinear.chunks(k.len()).zip(linear.chunks(k.len())).zip(z));
        match last_rows.into_iter().find(|((nonlinear, linear), _)| {
            (nonlinear[k.len() - 1] / linear[k.len() - 1] - 1.0).abs() < 1e-6
        }) {
            Some((_, z)) => anyhow::bail!(
                "it left the power linear at z = {z:.2}; raise `model.precision.solver.k_max`, or lower `model.z.max`"
            ),
            None => Ok(()),
        }
    }

    pub fn transfer(&self, answer: &Answer, grid: &PowerGrid) -> Result<Transfer> {
        let solved = Solved {
            hubble: aview1(&answer.hubble),
            matter: aview1(&answer.matter),
            linear: ArrayView2::from_shape(grid.shape(), &answer.linear)?,
            nonlinear: answer
                .nonlinear
                .as_ref()
                .map(|table| ArrayView2::from_shape(grid.shape(), table))
                .transpose()?,
            primordial: Primordial {
                ln_1e10_amplitude: answer.ln_amplitude,
                spectral_index: self.request.n_s,
            },
        };
        Ok(Transfer::from_solved(&solved, &self.request.universe, grid))
    }
}

impl Part for Call<'_> {
    const KIND: &'static str = "solver calls";
    const CODE: Code = CODE;
    const RUNS_USERS_CODE: bool = true;
    type Output = Answer;

    fn compute(&self, _: &Store) -> Result<Answer> {
        let Self { outside, point, context, .. } = *self;
        let answer = self.code.ask(&self.request, outside.timeout, context);
        (answer.and_then(|answer| self.check(&answer).map(|()| answer)))
            .with_context(|| format!("{} failed at {point}", outside.title))
    }
}
