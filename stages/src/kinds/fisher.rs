use std::collections::BTreeMap;

use anyhow::{Context as _, Result, anyhow};
use lssflow_cosmology::parameters::Parameter;
use lssflow_engine::{Artefact, Code, Context, Digest, Invalid, Need, Setup, Stage, digest_of};
use lssflow_formats::covmat::Covmat;
use lssflow_inference::fisher::{Fisher, Forecast, Singular};
use ndarray::{Array1, Array2, Axis, concatenate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::fisher_external::{External, Source};
use crate::artefacts::{Covariance, Nz, Observation, ParameterCovariance};
use crate::cmb::Sky;
use crate::constraints::{Constraints, History, Method, Shape};
use crate::experiment::{self, Experiment, Jacobian};
use crate::files::WriteExt;
use crate::sections::Variation;
use crate::solvers::SolverSettings;
use crate::summary::{Constraint, Summary, presses_against};
use crate::{Analysis, foreign, headlines};

/// The Fisher forecast of the varied parameters under their own priors, from direct solves. With an
/// observation among its needs, it also gives the bias that fitting the model to that would leave.
/// For the CMB an observation gives only the modes, which are otherwise a patch's with polarisation.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Multiplies each parameter's finite-difference step.
    #[schemars(range(min = 0.1, max = 5))]
    step: f64,
    /// `false` leaves out `model.response` and its parameters, for the simpler model.
    response: bool,
    /// Other experiments to add by name, each as `{fisher: FILE}` or `{covmat: FILE}`.
    #[serde(skip_serializing)]
    add: Vec<Source>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { step: 1.0, response: true, add: vec![] }
    }
}

#[derive(Serialize)]
pub struct View {
    #[serde(flatten)]
    variation: Variation,
    #[serde(flatten, serialize_with = "SolverSettings::beyond_model")]
    solver: SolverSettings,
    uniform_priors: BTreeMap<Parameter, [f64; 2]>,
    /// The digest of `externals`.
    add: Option<Digest>,
    #[serde(skip)]
    externals: Vec<External>,
}

fn names_of(parameters: impl IntoIterator<Item = Parameter>) -> Vec<String> {
    parameters.into_iter().map(|parameter| parameter.to_string()).collect()
}

fn explain(singular: Singular, varied: &[Parameter]) -> anyhow::Error {
    let names = |indices: Vec<usize>| names_of(indices.into_iter().map(|i| varied[i])).join(", ");
    let (cause, remedy) = match singular {
        Singular::Inert(indices) => {
            (format!("the spectra do not depend on {}", names(indices)), "give it a fixed value or a prior")
        }
        Singular::Degenerate(indices) => {
            (format!("{} are degenerate", names(indices)), "fix some of them, or add priors or data")
        }
    };
    anyhow!("the Fisher matrix is singular: {cause}; {remedy}")
}

/// The matrix as NumPy and as Euclid's forecasts read it, and the covariance as samplers do.
fn export_matrices(
    fisher: &Fisher,
    forecast: &Forecast,
    Variation { varied, theory, .. }: &Variation,
    context: &Context,
) -> Result<()> {
    let names: Vec<String> = varied.iter().map(|&parameter| foreign::euclid_name(parameter)).collect();
    let line = |(name, parameter): (&String, &Parameter)| {
        format!(
            "{name}    {}    {}\n",
            parameter.describe().label.replace(r"\rm ", "").replace(' ', ""),
            theory.parameters.0[parameter]
        )
    };
    context.export(|files| {
        files.npy("fisher.npy", &fisher.matrix)?;
        files
            .bytes("fisher.paramnames", names.iter().zip(varied).map(line).collect::<String>().as_bytes())?;
        files.bytes(
            "fisher.txt",
            Covmat { names: names.clone(), matrix: fisher.matrix.clone() }.to_text().as_bytes(),
        )?;
        files.bytes(
            "fisher.covmat",
            Covmat { names: names_of(varied.clone()), matrix: forecast.covariance.clone() }
                .to_text()
                .as_bytes(),
        )
    })
}

fn report_bias(summary: &Summary, context: &Context) -> Result<()> {
    let biases = summary
        .parameters
        .iter()
        .filter_map(|(name, found)| Some((name, found.bias?, found.bias? / found.std)));
    if let Some((name, _, sigmas)) =
        biases.clone().max_by(|a, b| a.2.abs().total_cmp(&b.2.abs())).filter(|worst| worst.2.abs() > 0.01)
    {
        context.note(format!("the observation biases {name} most, by {sigmas:+.2}σ"));
    }
    let entries: serde_json::Map<_, _> =
        biases.map(|(name, bias, sigmas)| (name.clone(), json!({"bias": bias, "sigmas": sigmas}))).collect();
    context.export(|files| files.json("bias.json", &entries))
}

impl View {
    fn bounds(&self) -> BTreeMap<String, [f64; 2]> {
        self.uniform_priors.iter().map(|(parameter, &bounds)| (parameter.to_string(), bounds)).collect()
    }

    fn with_externals(&self, mut fisher: Fisher, jacobian: &Jacobian, context: &Context) -> Result<Fisher> {
        for (number, external) in (1..).zip(&self.externals) {
            let singular = || format!("covmat {number} of `add` is singular in our parameters");
            fisher = fisher.with(&external.fisher(jacobian, &self.variation).with_context(singular)?);
            if !external.marginalised.is_empty() {
                let names = external.marginalised.join(", ");
                context.note(format!(
                    "matrix {number} of `add` is marginalised over {names}, which the model lacks"
                ));
            }
        }
        Ok(fisher)
    }

    /// From each quantity's shift and error. `observed` has the true values behind an observation, if there is one.
    fn summary(
        &self,
        (fiducial, observed): (&BTreeMap<String, f64>, Option<&BTreeMap<String, f64>>),
        shifts: Array1<f64>,
        stds: Array1<f64>,
    ) -> Summary {
        let (bounds, mut summary) = (self.bounds(), Summary::default());
        for ((name, shift), std) in self.variation.names().into_iter().zip(shifts).zip(stds) {
            let (mean, truth) = (fiducial[&name] + shift, observed.unwrap_or(fiducial).get(&name).copied());
            let [low, high] = bounds.get(&name).copied().unwrap_or([f64::MIN, f64::MAX]);
            if presses_against([low, high], (mean, std)) {
                summary.limited_by_prior.push(name.clone());
            }
            let bias = observed.map(|_| mean - truth.unwrap_or(fiducial[&name]));
            let quantile = |sigmas: f64| (mean + sigmas * std).clamp(low, high);
            summary
                .parameters
                .push((name, Constraint { bias, ..Constraint::new((mean, std), truth, quantile) }));
        }
        summary
    }
}

impl Stage for Settings {
    const KIND: &str = "fisher";
    const CODE: Code = code!("fisher", "fisher_external"; lssflow_cosmology, lssflow_inference);
    const NEEDS: &[Need] = &[
        Need::of::<Nz>(),
        Need::of::<Covariance>(),
        Need::of::<Observation>().optional(),
        Need::of::<Sky>().optional(),
    ];
    const MAKES: &[&str] = &[ParameterCovariance::NAME, Constraints::NAME];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        let variation = setup.sections.variation(setup.outline)?.with_response(self.response)?;
        let uniform = setup
            .sections
            .varied()?
            .into_iter()
            .filter(|(parameter, _)| variation.varied.contains(parameter))
            .filter_map(|(parameter, varied)| {
                let ([low, high], [least, most]) = (varied.uniform()?, varied.allowed(parameter));
                Some((parameter, [low.max(least), high.min(most)]))
            });
        if variation.cmb.is_some() && !self.add.is_empty() {
            return Err(Invalid::setting("add", "a CMB forecast takes no other matrices")
                .help("`correlated_priors` reads a covmat"));
        }
        let externals: Vec<External> = self
            .add
            .iter()
            .enumerate()
            .map(|(index, source)| source.read(index, &variation, setup))
            .collect::<Result<_, _>>()?;
        Ok(View {
            solver: SolverSettings::new(&variation.theory, None, setup)?,
            uniform_priors: uniform.collect(),
            add: (!externals.is_empty()).then(|| digest_of(&externals)),
            externals,
            variation,
        })
    }

    fn reads(&self, view: &View, artefact: &str) -> bool {
        experiment::reads(view.variation.cmb.is_some(), artefact)
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let Variation { theory, varied, dropped, gaussian_priors, .. } = &view.variation;
        if !dropped.is_empty() {
            context.note(format!(
                "dropped {}: the data that the survey keeps do not depend on them",
                names_of(dropped.clone()).join(", ")
            ));
        }
        let (direct, observed) =
            (Experiment::new(&view.variation, &view.solver, context)?, context.optional::<Observation>()?);
        let (jacobian, fiducial) = (
            direct.jacobian(&theory.parameters, self.step)?,
            direct.predict(std::slice::from_ref(&theory.parameters))?.remove(0),
        );
        let centre: Array1<f64> = varied.iter().map(|parameter| theory.parameters.0[parameter]).collect();
        let residual = observed.as_ref().map(|Observation(observed)| {
            observed.cls.iter().zip(&fiducial.data).map(|(observed, model)| observed - model).collect()
        });
        let own = Fisher::new(jacobian.data.clone(), residual, &*direct.noise)
            .with(&gaussian_priors.fisher(varied, &centre));
        let fisher = view.with_externals(own.clone(), &jacobian, context)?;
        let walls = varied
            .iter()
            .zip(&centre)
            .map(|(parameter, centre)| Some(view.uniform_priors.get(parameter)?.map(|bound| bound - centre)));
        let walls: Vec<_> = walls.collect();
        let forecast = fisher.forecast(&walls).map_err(|singular| explain(singular, varied))?;

        // Every quantity is linear in the parameters: they themselves, then the derived ones.
        let gradients = concatenate![Axis(1), Array2::eye(varied.len()), jacobian.derived];
        let (shifts, covariance) =
            (forecast.shift.dot(&gradients), gradients.t().dot(&forecast.covariance).dot(&gradients));
        let truth = observed.as_ref().map(|Observation(observed)| &observed.truth);
        let summary = view.summary((&fiducial.quantities, truth), shifts, covariance.diag().sqrt());

        headlines::constraints(context, &summary, [0.1, 0.02]);
        export_matrices(&fisher, &forecast, &view.variation, context)?;
        observed.as_ref().map_or(Ok(()), |_| report_bias(&summary, context))?;
        // The other methods see no added matrix, so a box for them must not either.
        let alone =
            if view.externals.is_empty() { Some(forecast.clone()) } else { own.forecast(&walls).ok() };
        let spread = alone.iter().flat_map(|Forecast { shift, covariance, .. }| {
            varied
                .iter()
                .enumerate()
                .map(|(i, &parameter)| (parameter, [shift[i], covariance[[i, i]].sqrt()]))
        });
        context.output(&ParameterCovariance {
            parameters: varied.clone(),
            mean: centre + &forecast.shift,
            for_box: Some(spread.collect()),
            covariance: forecast.covariance,
        })?;
        let method = Method {
            title: "Fisher".into(),
            parameters: names_of(varied.clone()),
            bounds: view.bounds(),
            observation: None,
            calls: jacobian.calls,
            history: History::None,
            has_exact_noise: false,
            is_approximate: false,
        };
        context.output(&Constraints::new(method, summary, Shape::Gaussian(covariance))).map(drop)
    }
}
