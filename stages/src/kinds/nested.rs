use anyhow::Result;
use lssflow_engine::{Artefact, Code, Context, Invalid, Need, Setup, Stage};
use lssflow_formats::getdist;
use lssflow_inference::sampling::nested::{self, Finished, Outcome};
use ndarray::{Axis, aview1, concatenate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sampling::{self, Problem, View, task_size};
use crate::Analysis;
use crate::artefacts::TransferFit;
use crate::constraints::History;
use crate::summary::Summary;

/// PolyChord's stand-in for ln 0, the birth of a point drawn from the whole prior.
const LN_ZERO: f64 = -1e30;
/// The two estimates of ln Z are independent, and chance never parts them by this many σ.
const MAX_DISCREPANCY: f64 = 5.0;

/// Nested sampling on the likelihood of `mh`: the evidence, and weighted samples.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// More find narrower modes. At least 10 a varied parameter.
    #[schemars(range(min = 50, max = 20_000))]
    live_points: usize,
    /// The effective sample size to reach. The error on ln Z is at most one over its root.
    #[schemars(range(min = 10, max = 200_000))]
    effective_samples: usize,
    /// The stage fails after this many likelihood calls. Raise it to continue.
    #[schemars(range(min = 100, max = 1_000_000_000))]
    max_calls: usize,
    /// Whether to call the Boltzmann solver at every point, in place of the emulator.
    direct: bool,
    /// `false` leaves out `model.response` and its parameters, for the simpler model on the same box.
    response: bool,
    /// Default: the pipeline's.
    seed: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            live_points: 800,
            effective_samples: 4000,
            max_calls: 10_000_000,
            direct: false,
            response: true,
            seed: None,
        }
    }
}

impl Stage for Settings {
    const KIND: &str = "nested";
    const CODE: Code = code!("nested", "sampling", "chain", "best_fit"; lssflow_cosmology, lssflow_inference);
    const NEEDS: &[Need] = sampling::needs![];
    const MAKES: &[&str] = sampling::MAKES;
    const IS_LONG: bool = true;
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        self.seed.get_or_insert(setup.sections.seed);
        let view = View::new(self.direct, self.response, setup)?;
        let varied = view.varied.len();
        if self.live_points < 10 * varied {
            let message = format!("{} are too few to bound {varied} parameters", self.live_points);
            return Err(
                Invalid::setting("live_points", message).help(format!("use at least {}", 10 * varied))
            );
        }
        Ok(view)
    }

    fn reads(&self, view: &View, artefact: &str) -> bool {
        view.reads(artefact) && !(self.direct && artefact == TransferFit::NAME)
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let problem = Problem::new(view, context)?;
        let Self { live_points, effective_samples, max_calls, .. } = *self;
        let (task_calls, seed) = (task_size(self.direct), self.seed.unwrap_or_default());
        let Outcome { finished, history, calls } = nested::sample(
            &problem,
            &nested::Settings { live_points, effective_samples, max_calls, task_calls, seed },
        )?;

        let depth = history.last().map_or(0.0, |round| round.ln_volume);
        let method = problem.quantities.method("Nested sampling", calls, History::Nested(history));
        let Some(Finished { samples, effective_samples, evidence, classic, dead, births }) = finished else {
            let reason = format!(
                "not converged within {max_calls} calls (ln X = {depth:.1}); raise max_calls to continue from here"
            );
            return problem.give_up(method, reason);
        };
        let found = format!("ln Z = {:.3} ± {:.3}", evidence.ln_evidence, evidence.error);
        let from_dead =
            format!("{:.2} ± {:.2} from the dead points alone", classic.ln_evidence, classic.error);
        if (evidence.ln_evidence - classic.ln_evidence).abs()
            > MAX_DISCREPANCY * evidence.error.hypot(classic.error) + 0.05
        {
            return problem.give_up(
                method,
                format!("{found}, but {from_dead}: the bounds have missed something; use more live points"),
            );
        }
        context.note(format!(
            "converged in {calls} calls: {found} ({from_dead}), {effective_samples:.0} effective samples"
        ));

        let births = aview1(&births).mapv(|birth| birth.max(LN_ZERO)).insert_axis(Axis(1));
        let run =
            concatenate![Axis(1), dead.quantities(), dead.ln_likelihoods().insert_axis(Axis(1)), births];
        context.export(|files| files.bytes("chain_dead-birth.txt", getdist::table(run.view()).as_bytes()))?;
        let summary = Summary {
            ln_evidence: Some(evidence.ln_evidence),
            ln_evidence_error: Some(evidence.error),
            dead_points: Some(classic),
            ..problem.quantities.summarise(&samples, effective_samples)
        };
        problem.publish(method, summary, &[("chain.txt".into(), samples)])
    }
}
