use std::collections::BTreeMap;

use anyhow::Result;
use lssflow_cosmology::parameters::Parameter;
use lssflow_engine::{Code, Context, Invalid, Need, Setup, Stage};
use lssflow_inference::marginal::{JointMarginal, Marginal};
use lssflow_numerics::special::normal_cdf;
use lssflow_report::Figure;
use lssflow_report::corner::{Layer, Quantity, Surface, corner};
use ndarray::{Axis, stack};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Analysis;
use crate::artefacts::{Network, Observation, PrincipalAxes};
use crate::files::WriteExt;
use crate::summary::{self, Constraint, Summary};

/// The masses inside 2σ and 1σ of a 1-d Gaussian.
const REGION_MASSES: [f64; 2] = [0.9545, 0.6827];

/// The trained network's marginal posteriors for one observation, and their corner plots.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {}

#[derive(Serialize)]
pub struct View {
    labels: BTreeMap<String, String>,
}

struct Marginals<'a> {
    single: Vec<(&'a str, Marginal)>,
    joint: Vec<([&'a str; 2], JointMarginal)>,
    truth: &'a BTreeMap<String, f64>,
}

impl Marginals<'_> {
    fn summary(&self) -> Summary {
        let constraints = self.single.iter().map(|(name, marginal)| {
            let quantile = |sigmas| marginal.quantile(normal_cdf(sigmas));
            (
                name.to_string(),
                Constraint::new(marginal.mean_and_std(), self.truth.get(*name).copied(), quantile),
            )
        });
        Summary { parameters: constraints.collect() }
    }

    fn corner(&self, shown: &[&(&str, Marginal)], labels: &BTreeMap<String, String>) -> Result<Figure> {
        let position = |name: &str| shown.iter().position(|(shown, _)| *shown == name);
        let surfaces = self.joint.iter().filter_map(|([a, b], joint)| {
            let place = (position(a)?, position(b)?);
            let levels = REGION_MASSES.map(|mass| joint.region(mass).0);
            Some((
                place,
                Surface { x: joint.x.clone(), y: joint.y.clone(), density: joint.density.clone(), levels },
            ))
        });
        let curves = shown.iter().map(|(_, marginal)| {
            marginal.x.iter().zip(&marginal.density).map(|(&x, &density)| [x, density]).collect()
        });
        let quantities = shown.iter().map(|(name, _)| Quantity {
            label: labels[*name].clone(),
            truth: self.truth.get(*name).copied(),
        });
        let layer = Layer {
            name: "MNRE, 68% and 95%".into(),
            curves: curves.collect(),
            surfaces: surfaces.collect(),
        };
        Ok(corner(&quantities.collect::<Vec<_>>(), &[layer])?)
    }
}

impl Stage for Settings {
    const KIND: &str = "posterior";
    const CODE: Code = code!("posterior"; lssflow_inference, lssflow_report);
    const NEEDS: &[Need] =
        &[Need::of::<Network>(), Need::of::<Observation>(), Need::upstream::<PrincipalAxes>()];
    const MAKES: &[&str] = &[];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        Ok(View { labels: setup.sections.labels()? })
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let (network, Observation(observed)) = (context.input::<Network>()?, context.input()?);
        let data = observed.cls.flatten().mapv(|value| value as f32).insert_axis(Axis(0));
        let estimator = network.estimator()?;
        let posteriors =
            estimator.observe(context.input::<PrincipalAxes>()?.projection.apply(data.view()).view());
        let name = |quantity: usize| network.names[quantity].as_str();
        let marginals = Marginals {
            single: network
                .heads()
                .into_iter()
                .map(|(head, [quantity])| (name(quantity), posteriors.marginal(0, head)))
                .collect(),
            joint: network
                .heads::<2>()
                .into_par_iter()
                .map(|(head, pair)| (pair.map(name), posteriors.joint(0, head)))
                .collect(),
            truth: &observed.truth,
        };
        for (name, [low, high]) in
            network.names.iter().zip(&network.architecture.ranges).take(network.architecture.parameters)
        {
            if let Some(truth) = observed.truth.get(name).filter(|&truth| !(low..=high).contains(&truth)) {
                context.fail_check(format!("the observation has {name} = {truth}, outside the prior [{low}, {high}] that the network learned"));
            }
        }

        let is_nuisance =
            |name: &str| name.parse().is_ok_and(|parameter: Parameter| !parameter.is_cosmological());
        let (nuisance, cosmological): (Vec<_>, Vec<_>) =
            marginals.single.iter().partition(|(name, _)| is_nuisance(name));
        let groups: Vec<_> = [cosmological, nuisance].into_iter().filter(|group| !group.is_empty()).collect();
        groups.par_iter().zip(["corner", "corner_nuisance"]).try_for_each(|(group, stem)| {
            context.export(|files| files.figure(stem, &marginals.corner(group, &view.labels)?))
        })?;
        context.export(|files| {
            for (name, Marginal { x, density }) in &marginals.single {
                files.npy(&format!("marginals/{name}.npy"), &stack![Axis(0), *x, *density])?;
            }
            let mut pairs = Vec::new();
            for ([a, b], joint) in &marginals.joint {
                let grid = stack![Axis(0), joint.x, joint.y, joint.density].mapv(|value| value as f32);
                files.npy(&format!("marginals/{a}-{b}.npy"), &grid)?;
                let [area_95, area_68] = REGION_MASSES.map(|mass| joint.region(mass).1);
                pairs.push(json!({"x": a, "y": b, "correlation": joint.moments().correlation, "area_68": area_68, "area_95": area_95}));
            }
            files.json("pairs.json", &pairs)?;
            files.json(summary::FILE, &marginals.summary())
        })
    }
}
