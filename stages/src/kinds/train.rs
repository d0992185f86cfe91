use anyhow::Result;

use lssflow_engine::{Artefact, Code, Context, Headline, Invalid, Need, Setup, Stage};
use lssflow_inference::mnre::{Compression, Trainer, Training, marginals_of};
use lssflow_inference::noise::is_near_unit_normal;
use lssflow_inference::simulator::Bank;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Analysis;
use crate::artefacts::table::{Index, Table};
use crate::artefacts::{Components, Network, Priors};

/// Enough simulations to tell the shape of their noise.
const NOISE_SAMPLE: usize = 4000;

/// Trains a ratio estimator for each 1-d and 2-d marginal, with fresh noise every epoch. Where several
/// defaults are given, they are for `score`; for `linear` and `mlp`; for `mixture`; and for `guided`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Any of the varied parameters, Omega_m, sigma8 and S8. Default: all.
    #[schemars(length(min = 1))]
    parameters: Option<Vec<String>>,
    /// Whether to train the 2-d marginals too.
    pairs: bool,
    /// Default: `score`; `guided` with a response; `mixture` for your own simulator and for noise far from Gaussian. `linear` is the paper's, and `mlp` that with a hidden layer.
    #[serde(skip_serializing)]
    compression: Option<Compression>,
    /// The widths of the hidden layers. Default 2 of 32; 4 of 64; 4 of 64; 3 of 128.
    #[schemars(length(min = 1, max = 8), inner(range(min = 1, max = 512)))]
    #[serde(skip_serializing)]
    hidden: Option<Vec<usize>>,
    /// Simulations in each step. Default 256; 256; 128; 256.
    #[schemars(range(min = 8, max = 2048))]
    #[serde(skip_serializing)]
    batch: Option<usize>,
    /// Adam's first rate. Default 0.01; 0.001; 0.006; 0.002.
    #[schemars(range(min = 1e-6, max = 1))]
    #[serde(skip_serializing)]
    learning_rate: Option<f64>,
    /// Decoupled weight decay. Default 0.05; 0; 0.15; 0.05.
    #[schemars(range(min = 0, max = 1))]
    #[serde(skip_serializing)]
    weight_decay: Option<f64>,
    /// Epochs without progress before the rate falls. Default 1; 3; 6; 2.
    #[schemars(range(min = 1, max = 1000))]
    #[serde(skip_serializing)]
    patience: Option<usize>,
    /// The factor by which it falls. Training stops below 0.5% of the first rate. Default 0.2; 0.1; 0.3; 0.3.
    #[schemars(range(min = 0.001, max = 1))]
    #[serde(skip_serializing)]
    decay: Option<f64>,
    /// The most epochs. Default 40; 40; 400; 400.
    #[schemars(range(min = 1, max = 10_000))]
    #[serde(skip_serializing)]
    epochs: Option<usize>,
    /// The share of simulations held out, up to 10,000 of them. Default 0.2; 0.2; 0.1; 0.1.
    #[schemars(range(min = 0.01, max = 0.5))]
    #[serde(skip_serializing)]
    validation: Option<f64>,
    /// The seed of the weights and the noise. Default: the pipeline's.
    seed: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            parameters: None,
            pairs: true,
            compression: None,
            hidden: None,
            batch: None,
            learning_rate: None,
            weight_decay: None,
            patience: None,
            decay: None,
            epochs: None,
            validation: None,
            seed: None,
        }
    }
}

#[derive(Serialize)]
pub struct View {
    #[serde(flatten)]
    training: Training,
    /// Whether exact noise that is far from Gaussian calls up `mixture`, at that one's defaults.
    may_switch: bool,
}

impl Settings {
    fn training(&self, compression: Compression) -> Training {
        let defaults = Training::defaults(compression);
        Training {
            compression,
            hidden: self.hidden.clone().unwrap_or(defaults.hidden),
            batch: self.batch.unwrap_or(defaults.batch),
            learning_rate: self.learning_rate.unwrap_or(defaults.learning_rate),
            weight_decay: self.weight_decay.unwrap_or(defaults.weight_decay),
            decay: self.decay.unwrap_or(defaults.decay),
            patience: self.patience.unwrap_or(defaults.patience),
            epochs: self.epochs.unwrap_or(defaults.epochs),
            validation: self.validation.unwrap_or(defaults.validation),
            epoch_rows: defaults.epoch_rows,
        }
    }
}

/// Only the built-in model without a response is known to have posteriors near a Gaussian.
pub fn default_compression(sections: &Analysis) -> Compression {
    match (&sections.own, &sections.model.response) {
        (Some(_), _) => Compression::Mixture,
        (_, Some(_)) => Compression::Guided,
        _ => Compression::Score,
    }
}

/// Trains on principal components. Also returns what the user should know of how it went.
pub fn learn(
    table: &Table,
    priors: &Priors,
    heads: Vec<Vec<usize>>,
    (training, seed): (&Training, u64),
    context: &Context,
) -> Result<(Network, Vec<String>)> {
    let (Index { names, count, .. }, bank) = (&table.index, table.open(context.store));
    let prior = priors.clone().only(|parameter| names.contains(&parameter.to_string())).prior_box();
    let mut trainer = Trainer::new(&bank, &prior, heads, training, seed)?;
    while trainer.epochs_left() > 0 {
        let (done, planned) = (trainer.history.len(), trainer.history.len() + trainer.epochs_left());
        let activity = format!("epoch {}", done + 1);
        trainer.epoch(|rows| context.progress(&activity, done * count + rows, planned * count))?;
    }

    let misfit = (trainer.misfit > 0.5).then(|| format!("the compression misses the simulations by χ² ≈ {:.2}, so posteriors may be wider than the exact ones; narrow the priors, or add simulations", trainer.misfit));
    let unsettled = (!trainer.has_converged()).then(|| {
        format!("training stopped at its limit of {} epochs, before the loss had settled", training.epochs)
    });
    let (history, (architecture, weights)) = (trainer.history.clone(), trainer.finish());
    let network = Network { names: names.clone(), architecture, simulations: *count, history, weights };
    Ok((network, misfit.into_iter().chain(unsettled).collect()))
}

impl Stage for Settings {
    const KIND: &str = "train";
    const CODE: Code = code!("train"; lssflow_inference);
    const NEEDS: &[Need] = &[Need::of::<Components>(), Need::upstream::<Priors>()];
    const MAKES: &[&str] = &[Network::NAME];
    const IS_LONG: bool = true;
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        self.seed.get_or_insert(setup.sections.seed);
        let variation = setup.sections.variation(setup.outline)?;
        let (mut names, dropped) =
            (variation.names(), Vec::from_iter(variation.dropped.iter().map(ToString::to_string)));
        if let Some(chosen) = &self.parameters {
            if let Some((index, name)) =
                chosen.iter().enumerate().find(|(_, name)| !names.contains(name) && !dropped.contains(name))
            {
                let message = format!("`{name}` is not a varied or derived parameter");
                return Err(Invalid::setting(&format!("parameters.{index}"), message).suggest(name, &names));
            }
            names.retain(|name| chosen.contains(name));
        }
        if names.is_empty() {
            return Err(Invalid::setting(
                "parameters",
                "the data that the survey keeps depend on none of them",
            ));
        }
        self.parameters = Some(names);

        let compression = self.compression.unwrap_or(default_compression(setup.sections));
        if compression.uses_score() && setup.sections.own.as_ref().is_some_and(|own| own.is_noisy) {
            return Err(Invalid::setting(
                "compression",
                "it needs noiseless simulations and `simulator.covariance`",
            ));
        }
        Ok(View { training: self.training(compression), may_switch: self.compression.is_none() })
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let Components(table) = context.input()?;
        let (names, sample) =
            (&table.index.names, table.open(context.store).read(0..table.index.count.min(NOISE_SAMPLE))?);
        let mut training = &view.training;
        let mixture = Training::defaults(Compression::Mixture);
        if view.may_switch
            && training.compression == Compression::Score
            && sample.noise.is_some_and(|noise| !is_near_unit_normal(noise.view()))
        {
            context.note("the noise is far from Gaussian, so it uses `compression: mixture` at its defaults; name that to change them");
            training = &mixture;
        }
        let chosen: Vec<usize> = (0..names.len())
            .filter(|&i| self.parameters.iter().flatten().any(|name| *name == names[i]))
            .collect();
        let (heads, seed) = (marginals_of(&chosen, self.pairs), self.seed.unwrap_or_default());
        let (network, notes) = learn(&table, &context.input()?, heads, (training, seed), context)?;
        notes.into_iter().for_each(|note| context.note(note));
        let value = network.history.iter().map(|epoch| epoch.validation_loss).fold(f64::MAX, f64::min);
        // Missing each posterior by 1σ adds about this much to the cross-entropy.
        let sigma = if matches!(training.compression, Compression::Mixture | Compression::Guided) {
            0.5
        } else {
            0.1
        };
        context.headline("validation_loss", Headline { value, sigma, tolerance: 0.1 });
        context.output(&network).map(drop)
    }
}
