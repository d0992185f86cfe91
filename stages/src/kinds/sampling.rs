//! What `mh` and `nested` share: the likelihood, and its tasks as cached parts.

use std::collections::BTreeMap;

use anyhow::Result;
use lssflow_cosmology::cmb::modes::Modes;
use lssflow_cosmology::parameters::Parameter;
use lssflow_cosmology::solver::Solver;
use lssflow_engine::{Artefact, Code, Context, Invalid, Part, Reader, Setup, Store, Stored, Writer};
use lssflow_inference::noise::Noise;
use lssflow_inference::prior::PriorBox;
use lssflow_inference::sampling::{Draws, Evaluation, Executor, LogLikelihood, Posterior, Samples, Task};
use lssflow_inference::simulator::Simulation;
use ndarray::{Array1, aview_mut1, aview1};
use serde::Serialize;

use super::best_fit::Fitter;
use super::chain::Quantities;
use crate::artefacts::{Covariance, Nz, Observation, ParameterCovariance, Priors, TransferFit};
use crate::cmb::{CmbModel, Sky};
use crate::constraints::{Constraints, Method};
use crate::files::{ReadExt, WriteExt};
use crate::forward::SpectraModel;
use crate::sections::Theory;
use crate::sections::gaussian::{GaussianPriors, Residuals};
use crate::solvers::SolverSettings;
use crate::summary::Summary;
use crate::{Analysis, experiment};

/// What the likelihood needs, and then whatever else a sampler does.
macro_rules! needs {
    ($($more:expr),*) => {{
        use $crate::artefacts::*;
        &[
            Need::of::<Nz>(),
            Need::of::<Priors>(),
            Need::of::<TransferFit>(),
            Need::of::<Covariance>(),
            Need::of::<Observation>(),
            Need::of::<$crate::cmb::Sky>(),
            $($more),*
        ]
    }};
}
pub(super) use needs;

pub const MAKES: &[&str] = &[Constraints::NAME, ParameterCovariance::NAME];

#[derive(Serialize)]
pub struct View {
    #[serde(flatten)]
    theory: Theory,
    /// `None` with the emulator.
    solver: Option<SolverSettings>,
    labels: BTreeMap<String, String>,
    gaussian_priors: GaussianPriors,
    /// Those that `theory` leaves open.
    #[serde(skip)]
    pub varied: Vec<Parameter>,
    #[serde(skip)]
    is_cmb: bool,
}

impl View {
    pub fn new(direct: bool, response: bool, setup: &Setup<Analysis>) -> Result<Self, Invalid> {
        let variation = setup.sections.variation(setup.outline)?.with_response(response)?;
        Ok(Self {
            theory: variation.fixed(),
            solver: direct.then(|| SolverSettings::new(&variation.theory, None, setup)).transpose()?,
            labels: setup.sections.labels()?,
            varied: variation.varied,
            gaussian_priors: variation.gaussian_priors,
            is_cmb: variation.cmb.is_some(),
        })
    }

    pub fn reads(&self, artefact: &str) -> bool {
        experiment::reads(self.is_cmb, artefact)
    }
}

/// The data, and the model of them.
enum Data<'a> {
    /// L = exp(−χ²/2), with no normalisation.
    Galaxies {
        model: Box<SpectraModel<'a>>,
        covariance: Box<Covariance>,
        observed: Array1<f64>,
    },
    Sky {
        model: CmbModel<'a>,
        modes: Modes,
        measured: Vec<[f64; 3]>,
    },
}

impl Data<'_> {
    /// −2 ln L, and the derived values.
    fn deviance(&self, parameters: &[f64]) -> lssflow_cosmology::Result<(f64, Vec<f64>)> {
        match self {
            Self::Galaxies { model, covariance, observed } => {
                let Simulation { mut data, derived } = model.at(parameters)?;
                aview_mut1(&mut data).zip_mut_with(observed, |model, observed| *model -= observed);
                covariance.matrix.whiten(&mut data);
                Ok((aview1(&data).dot(&aview1(&data)), derived))
            }
            Self::Sky { model, modes, measured } => Ok((
                modes.deviance(&modes.expected(&model.spectra(parameters)?), measured),
                model.derived(parameters)?,
            )),
        }
    }
}

/// That of the data, times any Gaussian priors over the uniform one that they replace.
struct Likelihood<'a> {
    data: Data<'a>,
    /// The Gaussian priors, and ln of their peak density over the box's.
    priors: (Residuals, f64),
}

impl LogLikelihood for Likelihood<'_> {
    type Error = anyhow::Error;

    fn evaluate(&self, parameters: &[f64]) -> Result<Option<Evaluation>> {
        let (deviance, derived) = match self.data.deviance(parameters) {
            Err(lssflow_cosmology::Error::Unphysical(_)) => return Ok(None),
            other => other?,
        };
        let (Residuals { matrix, offset }, ln_peak) = &self.priors;
        let pulls = matrix.dot(&aview1(parameters)) - offset;
        Ok(Some(Evaluation { ln_likelihood: ln_peak - 0.5 * (deviance + pulls.dot(&pulls)), derived }))
    }
}

/// All that decides a [`Likelihood`], for the keys of parts.
#[derive(Serialize)]
struct Inputs<'a> {
    theory: &'a Theory,
    gaussian_priors: &'a GaussianPriors,
    nz: Option<Stored<Nz>>,
    priors: Priors,
    solver: &'a Option<SolverSettings>,
    /// `None` for the direct solver.
    emulator: Option<Stored<TransferFit>>,
    covariance: Option<Stored<Covariance>>,
    observation: Option<Stored<Observation>>,
    sky: Option<Stored<Sky>>,
}

pub struct Problem<'a> {
    context: &'a Context<'a>,
    inputs: Inputs<'a>,
    likelihood: Likelihood<'a>,
    pub quantities: Quantities<'a>,
}

#[derive(Serialize)]
struct Calls<'a, T> {
    inputs: &'a Inputs<'a>,
    task: &'a T,
    /// `inputs`, already loaded.
    #[serde(skip)]
    posterior: &'a Posterior<'a, Likelihood<'a>>,
}

struct Batch(Draws);

impl Artefact for Batch {
    const NAME: &str = "draws";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.npy("rows.npy", &self.0.rows)?;
        files.json("counts.json", &(self.0.calls, self.0.extra))
    }

    fn read(files: &Reader) -> Result<Self> {
        let (calls, extra) = files.json("counts.json")?;
        Ok(Self(Draws { rows: files.npy("rows.npy")?, calls, extra }))
    }
}

impl<T: Task> Part for Calls<'_, T> {
    const KIND: &'static str = "likelihood calls";
    const CODE: Code = code!("sampling"; lssflow_cosmology, lssflow_inference);
    type Output = Batch;

    fn compute(&self, _: &Store) -> Result<Batch> {
        self.task.run(self.posterior).map(Batch)
    }
}

impl Executor for Problem<'_> {
    type Error = anyhow::Error;

    fn prior(&self) -> &PriorBox {
        &self.quantities.prior
    }

    fn run<T: Task>(&self, tasks: &[T]) -> Result<Vec<Draws>> {
        let posterior = Posterior { likelihood: &self.likelihood, prior: &self.quantities.prior };
        let parts: Vec<_> =
            tasks.iter().map(|task| Calls { inputs: &self.inputs, task, posterior: &posterior }).collect();
        self.context
            .quiet_parts(&parts)?
            .iter()
            .map(|stored| Ok(stored.load(self.context.store)?.0))
            .collect()
    }

    fn progress(&self, activity: &str, share: f64) -> Result<()> {
        self.context.progress(activity, (1000.0 * share.min(0.99)).ceil() as usize, 1000)
    }
}

impl<'a> Problem<'a> {
    pub fn new(view: &'a View, context: &'a Context) -> Result<Self> {
        let inputs = Inputs {
            theory: &view.theory,
            gaussian_priors: &view.gaussian_priors,
            nz: context.stored().ok(),
            priors: context.input::<Priors>()?.only(|parameter| view.varied.contains(&parameter)),
            solver: &view.solver,
            emulator: view.solver.is_none().then(|| context.stored()).transpose()?,
            covariance: context.stored().ok(),
            observation: context.stored().ok(),
            sky: context.stored().ok(),
        };
        let (data, names, truth, observation) = if view.is_cmb {
            let (model, sky) = (
                CmbModel::new(&view.theory.parameters, &inputs.priors, view.solver.as_ref(), context)?,
                context.input::<Sky>()?,
            );
            let (names, digest) = (model.names(), sky.digest());
            (Data::Sky { model, modes: sky.field.modes(), measured: sky.measured }, names, sky.truth, digest)
        } else {
            let solver: Box<dyn Solver> = match &view.solver {
                Some(solver) => solver.uncached(context),
                None => Box::new(context.input::<TransferFit>()?.emulator),
            };
            let model = SpectraModel::new(&view.theory, &context.input()?, &inputs.priors, solver)?;
            let Observation(observed) = context.input()?;
            let (names, digest) = (model.names(), observed.digest());
            (
                Data::Galaxies {
                    model: model.into(),
                    covariance: Box::new(context.input()?),
                    observed: observed.cls.into_flat(),
                },
                names,
                observed.truth,
                digest,
            )
        };
        let varied = Vec::from_iter(inputs.priors.0.keys().copied());
        let priors = (
            view.gaussian_priors.residuals(&names[..varied.len()]),
            view.gaussian_priors.ln_peak(&inputs.priors.0),
        );
        let quantities = Quantities {
            names,
            labels: &view.labels,
            varied,
            prior: inputs.priors.prior_box(),
            truth,
            observation,
        };
        Ok(Self { context, inputs, likelihood: Likelihood { data, priors }, quantities })
    }

    /// Hands on a converged result. Each of `chains` is a GetDist file's name and samples.
    pub fn publish(&self, method: Method, summary: Summary, chains: &[(String, Samples)]) -> Result<()> {
        match self.misfit(&summary)? {
            Some(reason) => self.give_up(method, reason),
            None => self.quantities.publish(method, summary, chains, self.context).map(drop),
        }
    }

    /// Why the place that a sampler has found does not fit the sky, if the data are one and it does not.
    fn misfit(&self, summary: &Summary) -> Result<Option<String>> {
        let Data::Sky { model, modes, measured } = &self.likelihood.data else { return Ok(None) };
        let fitter = Fitter { model, prior: self.prior(), modes, measured };
        let mean = summary.parameters.iter().take(model.varied.len()).map(|(_, found)| found.mean);
        if fitter.find(mean.collect())?.misfit().is_none() {
            return Ok(None);
        }
        let best = fitter.search()?;
        let values = model.varied.iter().zip(&best.parameters);
        let place = Vec::from_iter(values.map(|(name, value)| format!("{name} = {value:.5}"))).join(", ");
        let stuck = format!(
            "it is stuck on a local maximum, and the sky is fitted by {place}. Start it there: \
             make that the fiducial point, list a `fisher` stage in `needs`, and set `start: proposal`"
        );
        Ok(Some(best.misfit().unwrap_or(stuck)))
    }

    /// Fails the run, and hands on the history alone, so that nothing looks finished.
    pub fn give_up(&self, method: Method, reason: String) -> Result<()> {
        self.context.fail_check(reason);
        self.context.output(&Constraints { method, found: None }).map(drop)
    }
}

/// Likelihood calls between checkpoints: a second or two of work.
pub fn task_size(direct: bool) -> usize {
    if direct { 20 } else { 2000 }
}
