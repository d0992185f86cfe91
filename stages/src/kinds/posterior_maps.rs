//! The `posterior` of a Bayesian network.

use anyhow::{Context as _, Result, bail, ensure};
use lssflow_engine::Context;
use lssflow_inference::sampling::Samples;
use lssflow_numerics::random::Stream;
use ndarray::Array2;

use super::best_fit::Fitter;
use super::chain::Quantities;
use super::maps::{MapNetwork, Maps};
use crate::cmb::{Sky, Theory};
use crate::constraints::{Constraints, History, Method};

pub fn run(
    theory: &Theory,
    draws: usize,
    labels: &std::collections::BTreeMap<String, String>,
    context: &Context,
) -> Result<Constraints> {
    let (network, sky) = (context.input::<MapNetwork>()?, context.input::<Sky>()?);
    let pixels =
        sky.maps.as_ref().context("the network reads a patch, but the observation is of the full sky")?;
    ensure!(
        sky.field == network.input.field,
        "the network reads {}, but the observation has {}; give both stages the same `polarisation`",
        network.input.field.channels(),
        sky.field.channels()
    );
    let maps = Maps::new(theory, network.input, network.plan.seed, context)?;
    // A network answers anything with a point in its range, so the exact likelihood has to object.
    for (name, [low, high]) in &network.ranges {
        if let Some(truth) = sky.truth.get(name).filter(|&truth| !(low..=high).contains(&truth)) {
            bail!("the observation has {name} = {truth}, outside the training range [{low}, {high}]");
        }
    }
    let (names, fit) = (
        maps.model.names(),
        Fitter { model: &maps.model, prior: &maps.prior, modes: &maps.patch.modes, measured: &sky.measured }
            .search()?,
    );
    let objections = Vec::from_iter([fit.beyond(&maps.prior, &names), fit.misfit()].into_iter().flatten());
    ensure!(objections.is_empty(), "{}", objections.join(", and "));

    let mut image = vec![0.0; network.plan.image_len()];
    maps.paint(&maps.patch.analyse(pixels.view()), &mut image);
    let drawn = maps.sample(
        &network.predict(&image)?[0],
        draws,
        &mut Stream::new(network.plan.seed, "posterior draws", 0),
    );
    let mut rows = Vec::new();
    for parameters in drawn.outer_iter().map(|row| row.to_vec()) {
        // Equal weights, and no likelihood.
        rows.extend([&[1.0, 0.0][..], &parameters[..], &maps.model.derived(&parameters)?].concat());
    }
    let samples = Samples { rows: Array2::from_shape_vec((drawn.nrows(), 2 + names.len()), rows)? };
    let quantities = Quantities {
        names,
        varied: maps.model.varied.clone(),
        prior: maps.prior.clone(),
        truth: sky.truth.clone(),
        observation: sky.digest(),
        labels,
    };
    let method = Method {
        is_approximate: true,
        ..quantities.method(
            "Bayesian network",
            network.plan.training.maps,
            History::Variational(network.history),
        )
    };
    let summary = quantities.summarise(&samples, drawn.nrows() as f64);
    quantities.publish(method, summary, &[("chain.txt".into(), samples)], context)
}
