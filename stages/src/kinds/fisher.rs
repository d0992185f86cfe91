use anyhow::{Result, anyhow};
use lssflow_cosmology::parameters::{Derived, Parameter, quantity_names};
use lssflow_engine::{Artefact, Code, Context, Invalid, Need, Setup, Stage};
use lssflow_inference::fisher::{Fisher, Singular};
use ndarray::{Array2, Axis, concatenate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::artefacts::{Covariance, Nz, ParameterCovariance};
use crate::constraints::{Constraints, History, Method, Shape};
use crate::files::WriteExt;
use crate::forward::Direct;
use crate::sections::Variation;
use crate::summary::{Constraint, Summary};
use crate::{Analysis, headlines};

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
    const MAKES: &[&str] = &[ParameterCovariance::NAME, Constraints::NAME];
    type Sections = Analysis;
    type View = Variation;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<Variation, Invalid> {
        setup.sections.variation(setup.outline)
    }

    fn run(&self, Variation { theory, varied, dropped }: &Variation, context: &Context) -> Result<()> {
        if !dropped.is_empty() {
            let names: Vec<String> = dropped.iter().map(Parameter::to_string).collect();
            context.note(format!(
                "dropped {}: the data that the survey keeps do not depend on them",
                names.join(", ")
            ));
        }
        let direct = Direct::new(&theory.model, context)?;
        let jacobian = direct.jacobian(&theory.parameters, varied, self.step)?;
        let fisher = Fisher::new(jacobian.data, &context.input::<Covariance>()?)
            .map_err(|singular| explain(singular, varied))?;

        // Every quantity is linear in the parameters: they themselves, then the derived ones.
        let derived: Vec<Derived> = Derived::of(varied).collect();
        let by_parameter = jacobian
            .derived
            .select(Axis(1), &derived.iter().map(|&derived| derived as usize).collect::<Vec<_>>());
        let gradients = concatenate![Axis(1), Array2::eye(varied.len()), by_parameter];
        let covariance = gradients.t().dot(&fisher.covariance).dot(&gradients);
        let truth = direct.spectra(&theory.parameters)?.truth;
        let names = quantity_names(varied).into_iter();
        let summary = Summary::new(names.zip(covariance.diag().sqrt()).map(|(name, std)| {
            let mean = truth[&name];
            (name, Constraint::new((mean, std), Some(mean), |sigmas| mean + sigmas * std))
        }));

        headlines::constraints(context, &summary, [0.1, 0.02]);
        context.export(|files| files.npy("fisher.npy", &fisher.matrix))?;
        let mean = varied.iter().map(|parameter| theory.parameters.0[parameter]).collect();
        context.output(&ParameterCovariance {
            parameters: varied.clone(),
            mean,
            covariance: fisher.covariance,
        })?;
        let method = Method {
            title: "Fisher".into(),
            bounds: Default::default(),
            observation: None,
            calls: jacobian.calls,
            history: History::None,
        };
        context.output(&Constraints { method, found: Some((summary, Shape::Gaussian(covariance))) }).map(drop)
    }
}
