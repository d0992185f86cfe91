use anyhow::{Result, anyhow};
use lssflow_cosmology::parameters::{Derived, Parameter};
use lssflow_engine::{Artefact, Code, Context, Invalid, Need, Setup, Stage};
use lssflow_inference::fisher::{Fisher, Singular};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Analysis;
use crate::artefacts::{Covariance, Nz, ParameterCovariance};
use crate::files::WriteExt;
use crate::forward::Direct;
use crate::sections::Variation;
use crate::summary::{self, Constraint, Summary};

/// The Fisher matrix of the varied parameters, from direct solves. Priors do not enter it.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Multiplies each parameter's finite-difference step.
    #[schemars(range(min = 0.1, max = 5))]
    step: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { step: 1.0 }
    }
}

fn explain(singular: Singular, varied: &[Parameter]) -> anyhow::Error {
    let names = |indices: Vec<usize>| {
        indices.into_iter().map(|i| varied[i].to_string()).collect::<Vec<_>>().join(", ")
    };
    let (cause, remedy) = match singular {
        Singular::Inert(indices) => {
            (format!("the spectra do not depend on {}", names(indices)), "give it a fixed value")
        }
        Singular::Degenerate(indices) => {
            (format!("{} are degenerate", names(indices)), "fix some of them, or add data")
        }
    };
    anyhow!("the Fisher matrix is singular: {cause}; {remedy}")
}

impl Stage for Settings {
    const KIND: &str = "fisher";
    const CODE: Code = code!("fisher"; lssflow_cosmology, lssflow_inference);
    const NEEDS: &[Need] = &[Need::of::<Nz>(), Need::of::<Covariance>()];
    const MAKES: &[&str] = &[ParameterCovariance::NAME];
    type Sections = Analysis;
    type View = Variation;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<Variation, Invalid> {
        setup.sections.variation()
    }

    fn run(&self, Variation { theory, varied }: &Variation, context: &Context) -> Result<()> {
        let direct = Direct::new(&theory.model, context)?;
        let jacobian = direct.jacobian(&theory.parameters, varied, self.step)?;
        let fisher = Fisher::new(jacobian.data, &context.input::<Covariance>()?)
            .map_err(|singular| explain(singular, varied))?;

        let truth = direct.spectra(&theory.parameters)?.truth;
        let derived_errors =
            jacobian.derived.t().dot(&fisher.covariance).dot(&jacobian.derived).diag().sqrt();
        let derived =
            Derived::of(varied).map(|derived| (derived.name().to_owned(), derived_errors[derived as usize]));
        let constraints =
            varied.iter().map(Parameter::to_string).zip(fisher.errors()).chain(derived).map(|(name, std)| {
                let mean = truth[&name];
                (name, Constraint::new((mean, std), Some(mean), |sigmas| mean + sigmas * std))
            });
        context.export(|files| {
            files.npy("fisher.npy", &fisher.matrix)?;
            files.json(summary::FILE, &Summary { parameters: constraints.collect() })
        })?;
        context
            .output(&ParameterCovariance { parameters: varied.clone(), covariance: fisher.covariance })
            .map(drop)
    }
}
