//! The `coverage` trials of a Bayesian network. Regions are ellipsoids about the posterior's mean, as in the paper.

use anyhow::{Context as _, Result};
use lssflow_cosmology::cmb::patch::Amplitudes;
use lssflow_engine::Context;
use lssflow_inference::coverage::{Placement, ellipsoid_credibility};
use lssflow_numerics::random::Stream;
use ndarray::{Array1, Array2, Axis};
use rayon::prelude::*;
use serde_json::json;

use super::best_fit::{BestFit, Fitter};
use super::coverage::Trials;
use super::maps::{MapNetwork, Maps};
use crate::cmb::Theory;

const DRAWS: usize = 2000;
/// The first of the maps are also fitted by their exact likelihood.
const FITTED: usize = 200;
const PIXELS_AT_ONCE: usize = 1 << 19;

struct Trial {
    single: Vec<Placement>,
    joint: Vec<f64>,
    /// The network's, and the exact likelihood's.
    variances: Option<[Array1<f64>; 2]>,
}

/// The variances that a sky's exact likelihood gives, from its curvature at the best fit.
fn exact_variances(maps: &Maps, theory: &Theory, truth: &[f64], sky: &Amplitudes) -> Result<Array1<f64>> {
    let (measured, _) = maps.patch.measure(sky);
    let BestFit { parameters, fisher, .. } =
        Fitter { model: &maps.model, prior: &maps.prior, modes: &maps.patch.modes, measured: &measured }
            .find(truth.to_vec())?;
    let bounds = maps.prior.bounds.iter().zip(&parameters);
    let walls = Vec::from_iter(bounds.map(|(bounds, centre)| Some(bounds.map(|bound| bound - centre))));
    let priors = theory.gaussian_priors.fisher(&maps.model.varied, &parameters.into());
    let forecast = fisher.with(&priors).forecast(&walls);
    Ok(forecast.ok().context("the exact likelihood's Fisher matrix is singular")?.covariance.into_diag())
}

impl Trial {
    /// Places the truth among a posterior's `draws`, in each parameter and in each of the `groups`.
    fn new(draws: &Array2<f64>, truth: &[f64], groups: &[Vec<usize>], exact: Option<Array1<f64>>) -> Self {
        let within = |group: &[usize]| {
            let truth = Vec::from_iter(group.iter().map(|&i| truth[i]));
            ellipsoid_credibility(draws.select(Axis(1), group).view(), &truth)
        };
        let place = |i: usize| {
            let below = draws.column(i).iter().filter(|&&draw| draw < truth[i]).count();
            Placement { credibility: within(&[i]), rank: below as f64 / draws.nrows() as f64 }
        };
        Self {
            single: (0..draws.ncols()).map(place).collect(),
            joint: groups.iter().map(|group| within(group)).collect(),
            variances: exact.map(|exact| [draws.var_axis(Axis(0), 1.0), exact]),
        }
    }
}

/// Writes each parameter's rms width by the network and by the exact likelihood, and that of its box.
fn export_widths(network: &MapNetwork, trials: &[Trial], context: &Context) -> Result<()> {
    let fitted = Vec::from_iter(trials.iter().filter_map(|trial| trial.variances.as_ref()));
    let widths = network.ranges.iter().enumerate().map(|(i, (name, [low, high]))| {
        let rms = |method: usize| {
            (fitted.iter().map(|variances| variances[method][i]).sum::<f64>() / fitted.len() as f64).sqrt()
        };
        (name.clone(), json!({"network": rms(0), "exact": rms(1), "box": (high - low) / 12f64.sqrt()}))
    });
    context.export(|files| files.json("widths.json", &serde_json::Map::from_iter(widths)))
}

pub fn run(theory: &Theory, (seed, count): (u64, usize), context: &Context) -> Result<Trials> {
    let network = context.input::<MapNetwork>()?;
    let maps = Maps::new(theory, network.input, seed, context)?;
    let (dimensions, image_len) = (network.ranges.len(), network.plan.image_len());
    // Every pair of parameters, then all of them together.
    let mut groups =
        Vec::from_iter((0..dimensions).flat_map(|i| (i + 1..dimensions).map(move |j| vec![i, j])));
    groups.extend((dimensions > 2).then(|| (0..dimensions).collect()));

    let mut trials = Vec::new();
    for indices in Vec::from_iter(0..count).chunks(PIXELS_AT_ONCE.div_ceil(network.plan.pixels.pow(2))) {
        context.progress("posteriors", indices[0], count)?;
        let skies =
            indices.iter().map(|&index| maps.simulate("coverage", index)).collect::<Result<Vec<_>>>()?;
        let mut images = vec![0.0; skies.len() * image_len];
        images.chunks_mut(image_len).zip(&skies).for_each(|(image, (_, sky))| maps.paint(sky, image));
        let posteriors = network.predict(&images)?.into_par_iter().zip(skies).zip(indices);
        let found = posteriors.map(|((posterior, (truth, sky)), &index)| {
            let draws =
                maps.sample(&posterior, DRAWS, &mut Stream::new(seed, "coverage draws", index as u64));
            let exact = (index < FITTED).then(|| exact_variances(&maps, theory, &truth, &sky)).transpose()?;
            Ok(Trial::new(&draws, &truth, &groups, exact))
        });
        trials.extend(found.collect::<Result<Vec<_>>>()?);
    }
    export_widths(&network, &trials, context)?;

    let name = |&i: &usize| network.ranges[i].0.clone();
    let single = (0..dimensions).map(|i| (name(&i), trials.iter().map(|trial| trial.single[i]).collect()));
    let joint = groups.iter().enumerate().map(|(i, group)| {
        (group.iter().map(name).collect(), trials.iter().map(|trial| trial.joint[i]).collect())
    });
    Ok(Trials { single: single.unzip(), joint: joint.unzip() })
}
