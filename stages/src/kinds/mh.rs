use anyhow::{Context as _, Result};
use lssflow_cosmology::parameters::Parameter;
use lssflow_engine::{Artefact, Code, Context, Digest, Invalid, Need, Setup, Stage, digest_of};
use lssflow_formats::covmat::Covmat;
use lssflow_inference::sampling::mh::{self, Check, Guess, Origin, Outcome, Proposal};
use lssflow_inference::sampling::{Executor, Samples};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sampling::{self, Problem, task_size};
use crate::artefacts::{ParameterCovariance, TransferFit};
use crate::constraints::History;
use crate::sections::MAX_TABLE_BYTES;
use crate::summary::Summary;
use crate::{Analysis, foreign};

/// Metropolis–Hastings on the Gaussian likelihood, or a CMB sky's exact one. The first proposal comes from `covmat`, or from
/// a stage among the needs that offers a parameter covariance, or else from the prior.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The number of chains. They run side by side.
    #[schemars(range(min = 2, max = 128))]
    chains: usize,
    /// `learned` follows the posterior's curvature; `gaussian` is the papers' random walk.
    proposal: Proposal,
    /// Where the chains start: at draws from the first proposal, or across the prior box.
    start: Origin,
    /// Whether each chain climbs to the posterior's bulk before it walks.
    climb: bool,
    /// The multivariate Gelman–Rubin R−1 to reach, twice in a row.
    #[schemars(range(min = 1e-5, max = 1))]
    r_minus_1: f64,
    /// The same for the scatter of the chains' 95% limits, in σ.
    #[schemars(range(min = 0.001, max = 1))]
    r_minus_1_limits: f64,
    /// The least effective sample size of any parameter.
    #[schemars(range(min = 10, max = 200_000))]
    effective_samples: usize,
    /// The stage fails after this many steps of all chains together. Raise it to continue.
    #[schemars(range(min = 100, max = 10_000_000))]
    max_steps: usize,
    /// A Cobaya or MontePython `.covmat` file, matched by name.
    #[serde(skip_serializing)]
    covmat: Option<String>,
    /// Whether to call the Boltzmann solver at every step, in place of the emulator.
    direct: bool,
    /// `false` leaves out `model.response` and its parameters, for the simpler model on the same box.
    response: bool,
    /// Default: the pipeline's.
    seed: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            chains: 4,
            proposal: Proposal::default(),
            start: Origin::default(),
            climb: true,
            r_minus_1: 0.01,
            r_minus_1_limits: 0.2,
            effective_samples: 4000,
            max_steps: 3_000_000,
            covmat: None,
            direct: false,
            response: true,
            seed: None,
        }
    }
}

impl Settings {
    fn for_sampler(&self) -> mh::Settings {
        mh::Settings {
            chains: self.chains,
            proposal: self.proposal,
            start: self.start,
            climb: self.climb,
            r_minus_1: self.r_minus_1,
            r_minus_1_limits: self.r_minus_1_limits,
            effective_samples: self.effective_samples,
            max_steps: self.max_steps,
            task_steps: task_size(self.direct),
            seed: self.seed.unwrap_or_default(),
        }
    }
}

#[derive(Serialize)]
pub struct View {
    #[serde(flatten)]
    shared: sampling::View,
    /// The digest of `from_file`.
    covmat: Option<Digest>,
    #[serde(skip)]
    from_file: Option<ParameterCovariance>,
}

/// The block of a covmat that belongs to varied parameters, centred on their fiducial values.
fn read_covmat(
    name: &str,
    inferred: &[Parameter],
    setup: &Setup<Analysis>,
) -> Result<ParameterCovariance, Invalid> {
    let refuse = |cause: String| Invalid::setting("covmat", format!("{name}: {cause}"));
    let Covmat { names, matrix } = Covmat::parse(&setup.files.read_text("covmat", name, MAX_TABLE_BYTES)?)
        .map_err(|error| refuse(error.to_string()))?;
    let mut varied = setup.sections.varied()?;
    varied.retain(|parameter, _| inferred.contains(parameter));
    let shared: Vec<(Parameter, (usize, f64))> =
        varied.keys().filter_map(|&parameter| Some((parameter, foreign::find(&names, parameter)?))).collect();
    if shared.is_empty() {
        let ours = varied.keys().map(Parameter::to_string).collect::<Vec<_>>().join(", ");
        return Err(refuse(format!(
            "it shares no names with the varied parameters: it has {}",
            names.join(", ")
        ))
        .help(format!("name its columns from {ours}")));
    }
    let covariance = foreign::positive_block(&matrix, &shared)
        .map_err(|(column, cause)| refuse(format!("column `{}`: {cause}", names[column])))?;
    let parameters: Vec<Parameter> = shared.iter().map(|found| found.0).collect();
    Ok(ParameterCovariance {
        mean: parameters.iter().map(|parameter| varied[parameter].fiducial()).collect(),
        parameters,
        covariance,
        for_box: None,
    })
}

fn first_guess(view: &View, problem: &Problem, context: &Context) -> Result<Guess> {
    let mut guess = Guess::of_prior(problem.prior());
    let Some(ParameterCovariance { parameters, mean, covariance, .. }) =
        view.from_file.clone().or(context.optional()?)
    else {
        return Ok(guess);
    };
    let indices: Option<Vec<usize>> = parameters
        .iter()
        .map(|parameter| problem.quantities.varied.iter().position(|varied| varied == parameter))
        .collect();
    guess.update(&indices.context("the covariance is of other parameters")?, &Guess { mean, covariance });
    let missing: Vec<String> = problem
        .quantities
        .varied
        .iter()
        .filter(|varied| !parameters.contains(varied))
        .map(Parameter::to_string)
        .collect();
    if !missing.is_empty() {
        context.note(format!(
            "the first proposal for {} comes from the prior, since the covariance lacks them",
            missing.join(", ")
        ));
    }
    Ok(guess)
}

fn describe(check: Check) -> String {
    let phase = if check.warm_up { "still in warm-up, " } else { "" };
    format!(
        "{phase}R−1 = {:.4}, on the 95% limits {:.3}, {:.0} effective samples",
        check.r_minus_1, check.r_minus_1_limits, check.effective_samples
    )
}

impl Stage for Settings {
    const KIND: &str = "mh";
    const CODE: Code = code!("mh", "sampling", "chain", "best_fit"; lssflow_cosmology, lssflow_inference);
    const NEEDS: &[Need] = sampling::needs![Need::of::<ParameterCovariance>().optional()];
    const MAKES: &[&str] = sampling::MAKES;
    const IS_LONG: bool = true;
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        self.seed.get_or_insert(setup.sections.seed);
        let shared = sampling::View::new(self.direct, self.response, setup)?;
        let from_file =
            self.covmat.as_deref().map(|name| read_covmat(name, &shared.varied, setup)).transpose()?;
        let digest = |found: &ParameterCovariance| {
            digest_of(&(&found.parameters, found.mean.to_vec(), found.covariance.iter().collect::<Vec<_>>()))
        };
        Ok(View { shared, covmat: from_file.as_ref().map(digest), from_file })
    }

    fn reads(&self, view: &View, artefact: &str) -> bool {
        match artefact {
            TransferFit::NAME => !self.direct,
            ParameterCovariance::NAME => view.from_file.is_none(),
            _ => view.shared.reads(artefact),
        }
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let problem = Problem::new(&view.shared, context)?;
        let guess = first_guess(view, &problem, context)?;
        let Outcome { chains, history, calls } = mh::sample(&problem, &guess, &self.for_sampler())?;

        let last = history.last().copied();
        let state = last.map_or("no check was reached".into(), describe);
        let method = problem.quantities.method(
            "Metropolis–Hastings",
            calls,
            History::Chains { checks: history, r_minus_1_goal: self.r_minus_1 },
        );
        let Some((chains, last)) = chains.zip(last) else {
            let reason = format!(
                "not converged after {} steps ({state}); raise max_steps to continue from here",
                self.max_steps
            );
            return problem.give_up(method, reason);
        };
        context.note(format!("converged in {calls} calls: {state}"));
        let summary = Summary {
            r_minus_1: Some(last.r_minus_1),
            ..problem.quantities.summarise(&Samples::pool(&chains), last.effective_samples)
        };
        let files = Vec::from_iter((1..).map(|i| format!("chain_{i}.txt")).zip(chains));
        problem.publish(method, summary, &files)
    }
}
