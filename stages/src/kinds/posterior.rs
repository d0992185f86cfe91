use std::collections::BTreeMap;

use anyhow::Result;
use lssflow_cosmology::parameters::Parameter;
use lssflow_engine::{Artefact, Code, Context, Invalid, Need, Setup, Stage, digest_of};
use lssflow_inference::marginal::JointMarginal;
use lssflow_numerics::linalg::symmetric_eigen;
use lssflow_numerics::special::normal_cdf;
use ndarray::{Array1, Array2, Axis};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::corners::{Finding, REGION_MASSES, corners};
use super::maps::MapNetwork;
use super::posterior_maps;
use crate::artefacts::{
    Data, ExactNoise, Network, Observation, ParameterCovariance, PrincipalAxes, Priors, TransferFit,
};
use crate::cmb::{Sky, Theory};
use crate::constraints::{Constraints, History, Method, Shape};
use crate::files::WriteExt;
use crate::summary::{Constraint, Summary, presses_against};
use crate::{Analysis, headlines};

/// The trained network's marginal posteriors for one observation, and their corner plots.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// For a `bnn`: how many samples to draw. Default 8,000.
    #[schemars(range(min = 100, max = 1_000_000))]
    #[serde(skip_serializing_if = "Option::is_none")]
    draws: Option<usize>,
}

#[derive(Serialize)]
pub struct View {
    labels: BTreeMap<String, String>,
    #[serde(flatten)]
    cmb: Option<Theory>,
    #[serde(skip)]
    is_built_in: bool,
}

/// Separately learned correlations need not fit together, so small eigenvalues are raised.
fn covariance_of(
    summary: &Summary,
    joint: &BTreeMap<(usize, usize), JointMarginal>,
    bounds: &BTreeMap<String, [f64; 2]>,
) -> ParameterCovariance {
    const SMALLEST_EIGENVALUE: f64 = 1e-3;
    let (parameters, constraints): (Vec<_>, Vec<Constraint>) = summary
        .parameters
        .iter()
        .map_while(|(name, constraint)| {
            Some((Parameter::named(name).ok().filter(|_| bounds.contains_key(name))?, *constraint))
        })
        .unzip();
    let mut correlation = Array2::eye(parameters.len());
    for (&(i, j), joint) in joint.iter().filter(|((_, j), _)| *j < parameters.len()) {
        correlation[[j, i]] = joint.moments().correlation;
    }
    let (values, vectors) = symmetric_eigen(correlation.view())
        .unwrap_or((Array1::ones(parameters.len()), Array2::eye(parameters.len())));
    let stds: Array1<f64> = constraints.iter().map(|constraint| constraint.std).collect();
    let root =
        vectors * values.mapv(|value| value.max(SMALLEST_EIGENVALUE).sqrt()) * stds.insert_axis(Axis(1));
    ParameterCovariance {
        parameters,
        mean: constraints.iter().map(|constraint| constraint.mean).collect(),
        covariance: root.dot(&root.t()),
        for_box: None,
    }
}

fn export_pairs(
    summary: &Summary,
    joint: &BTreeMap<(usize, usize), JointMarginal>,
    context: &Context,
) -> Result<()> {
    let pairs = joint.par_iter().map(|(&(i, j), joint)| {
        let [x, y] = [i, j].map(|i| &summary.parameters[i].0);
        let [area_95, area_68] = joint.regions(REGION_MASSES).map(|(_, area)| area);
        let correlation = joint.moments().correlation;
        json!({"x": x, "y": y, "correlation": correlation, "area_68": area_68, "area_95": area_95})
    });
    context.export(|files| files.json("pairs.json", &pairs.collect::<Vec<_>>()))
}

fn marginals(context: &Context) -> Result<Constraints> {
    let (network, observed) = (context.input::<Network>()?, Data::observed(context)?);
    let estimator = network.estimator()?;
    let posteriors =
        estimator.observe(context.input::<PrincipalAxes>()?.of_observation(&observed.values)?.view());
    let (quantities, single): (Vec<usize>, Vec<_>) = network
        .heads()
        .into_iter()
        .map(|(head, [quantity])| (quantity, posteriors.marginal(0, head)))
        .unzip();
    let position = |quantity: usize| quantities.partition_point(|&other| other < quantity);
    let joint: BTreeMap<_, _> = (network.heads().into_par_iter())
        .map(|(head, [a, b])| ((position(a), position(b)), posteriors.joint(0, head)))
        .collect();
    let ranges = &network.architecture.ranges[..network.architecture.parameters];
    let mut summary = Summary::new(quantities.iter().zip(&single).map(|(&quantity, marginal)| {
        let (name, quantile) = (&network.names[quantity], |mass| marginal.quantile(mass));
        let truth = observed.truth.get(name).copied();
        let constraint =
            Constraint::new(marginal.mean_and_std(), truth, |sigmas| quantile(normal_cdf(sigmas)));
        (name.clone(), constraint.within(ranges.get(quantity).copied(), quantile))
    }));

    let bounds: BTreeMap<String, [f64; 2]> =
        network.names.iter().cloned().zip(ranges.iter().copied()).collect();
    for (quantity, name) in network.names.iter().enumerate().take(bounds.len()) {
        let [low, high] = &bounds[name];
        // A parameter with no head of its own still narrows the others when its prior cuts in.
        let estimate = summary
            .get(name)
            .map(|found| (found.mean, found.std))
            .or_else(|| posteriors.estimate(0, quantity));
        if estimate.is_some_and(|estimate| presses_against([*low, *high], estimate)) {
            summary.limited_by_prior.push(name.clone());
        }
        if let Some(truth) = observed.truth.get(name).filter(|&truth| !(low..=high).contains(&truth)) {
            context.fail_check(format!("the observation has {name} = {truth}, outside the prior [{low}, {high}] that the network learned"));
        }
    }
    export_pairs(&summary, &joint, context)?;
    headlines::constraints(context, &summary, [0.15, 0.08]);
    context.output(&covariance_of(&summary, &joint, &bounds))?;

    let history = History::Training(network.history);
    let method = Method {
        title: "MNRE".into(),
        parameters: network.names[..bounds.len()].to_vec(),
        bounds,
        observation: Some(digest_of(&observed.values)),
        is_approximate: false,
        has_exact_noise: context.stored::<ExactNoise>().is_ok(),
        calls: network.simulations,
        history,
    };
    let constraints = Constraints::new(method, summary, Shape::Grids { single, joint });
    context.output(&constraints).map(|_| constraints)
}

impl Stage for Settings {
    const KIND: &str = "posterior";
    const CODE: Code = code!("posterior", "corners", "posterior_maps", "maps", "best_fit", "chain"; lssflow_bnn, lssflow_cosmology, lssflow_inference, lssflow_report);
    const NEEDS: &[Need] = &[
        Need::of::<Network>(),
        Need::of::<Observation>(),
        Need::of::<Data>(),
        Need::upstream::<PrincipalAxes>(),
        Need::upstream::<ExactNoise>().optional(),
        Need::of::<MapNetwork>(),
        Need::of::<Sky>(),
        Need::upstream::<Priors>(),
        Need::upstream::<TransferFit>(),
    ];
    const MAKES: &[&str] = &[Constraints::NAME, ParameterCovariance::NAME];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        let cmb = Theory::of(setup.sections)?;
        match cmb {
            Some(_) => _ = self.draws.get_or_insert(8000),
            None if self.draws.is_some() => {
                return Err(Invalid::setting("draws", "MNRE gives marginals on grids, not draws"));
            }
            None => {}
        }
        Ok(View { labels: setup.sections.labels()?, cmb, is_built_in: setup.sections.own.is_none() })
    }

    fn reads(&self, view: &View, artefact: &str) -> bool {
        let is_of_maps = [MapNetwork::NAME, Sky::NAME, Priors::NAME, TransferFit::NAME].contains(&artefact);
        is_of_maps == view.cmb.is_some()
            && artefact != if view.is_built_in { Data::NAME } else { Observation::NAME }
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let constraints = match &view.cmb {
            Some(theory) => {
                posterior_maps::run(theory, self.draws.unwrap_or_default(), &view.labels, context)?
            }
            None => marginals(context)?,
        };
        let figures = corners(Finding::of(Self::KIND, &constraints).as_slice(), &view.labels)?;
        figures.par_iter().try_for_each(|(stem, figure)| context.export(|files| files.figure(stem, figure)))
    }
}
