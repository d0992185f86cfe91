use anyhow::Result;

use lssflow_engine::{Artefact, Code, Context, Headline, Invalid, Need, Setup, Stage};
use lssflow_inference::mnre::{Compression, Trainer, Training, marginals_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Analysis;
use crate::artefacts::{Components, Network, Priors};

/// Trains a ratio estimator for each 1-d and 2-d marginal, with fresh noise every epoch. Where two
/// defaults are given, the first is for `score` and the second, the paper's, for the others.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Any of the varied parameters, Omega_m, sigma8 and S8. Default: all.
    #[schemars(length(min = 1))]
    parameters: Option<Vec<String>>,
    /// Whether to train the 2-d marginals too.
    pairs: bool,
    /// `score` is the accurate one, `linear` the paper's, and `mlp` the paper's with a hidden layer.
    #[serde(skip_serializing)]
    compression: Compression,
    /// The widths of each head's hidden layers. Default [32, 32]; [64, 64, 64, 64].
    #[schemars(length(min = 1, max = 8), inner(range(min = 1, max = 512)))]
    #[serde(skip_serializing)]
    hidden: Option<Vec<usize>>,
    /// Simulations in each step. Default 256.
    #[schemars(range(min = 8, max = 2048))]
    #[serde(skip_serializing)]
    batch: Option<usize>,
    /// Adam's first rate. Default 0.01; 0.001.
    #[schemars(range(min = 1e-6, max = 1))]
    #[serde(skip_serializing)]
    learning_rate: Option<f64>,
    /// Decoupled weight decay. Default 0.05; 0.
    #[schemars(range(min = 0, max = 1))]
    #[serde(skip_serializing)]
    weight_decay: Option<f64>,
    /// Epochs without progress before the rate falls. Default 1; 3.
    #[schemars(range(min = 1, max = 1000))]
    #[serde(skip_serializing)]
    patience: Option<usize>,
    /// The factor by which it falls. Training stops below 0.5% of the first rate. Default 0.2; 0.1.
    #[schemars(range(min = 0.001, max = 1))]
    #[serde(skip_serializing)]
    decay: Option<f64>,
    /// The most epochs. Default 40.
    #[schemars(range(min = 1, max = 10_000))]
    #[serde(skip_serializing)]
    epochs: Option<usize>,
    /// The share of simulations held out, up to 10,000 of them. Default 0.2.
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
            compression: Compression::default(),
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

impl Stage for Settings {
    const KIND: &str = "train";
    const CODE: Code = code!("train"; lssflow_inference);
    const NEEDS: &[Need] = &[Need::of::<Components>(), Need::upstream::<Priors>()];
    const MAKES: &[&str] = &[Network::NAME];
    type Sections = Analysis;
    type View = Training;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<Training, Invalid> {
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

        let defaults = Training::defaults(self.compression);
        Ok(Training {
            compression: self.compression,
            hidden: self.hidden.clone().unwrap_or(defaults.hidden),
            batch: self.batch.unwrap_or(defaults.batch),
            learning_rate: self.learning_rate.unwrap_or(defaults.learning_rate),
            weight_decay: self.weight_decay.unwrap_or(defaults.weight_decay),
            decay: self.decay.unwrap_or(defaults.decay),
            patience: self.patience.unwrap_or(defaults.patience),
            epochs: self.epochs.unwrap_or(defaults.epochs),
            validation: self.validation.unwrap_or(defaults.validation),
        })
    }

    fn run(&self, training: &Training, context: &Context) -> Result<()> {
        let Components(table) = context.input()?;
        let (names, bank) = (&table.index.names, table.open(context.store));
        let prior =
            context.input::<Priors>()?.only(|parameter| names.contains(&parameter.to_string())).prior_box();
        let chosen: Vec<usize> = (0..names.len())
            .filter(|&i| self.parameters.iter().flatten().any(|name| *name == names[i]))
            .collect();
        let mut trainer = Trainer::new(
            &bank,
            &prior,
            marginals_of(&chosen, self.pairs),
            training,
            self.seed.unwrap_or_default(),
        )?;
        while trainer.epochs_left() > 0 {
            let (done, planned) = (trainer.history.len(), trainer.history.len() + trainer.epochs_left());
            let activity = format!("epoch {}", done + 1);
            trainer.epoch(|rows| {
                context.progress(&activity, done * table.index.count + rows, planned * table.index.count)
            })?;
        }
        if trainer.misfit > 0.5 {
            context.note(format!("the compression misses the simulations by χ² ≈ {:.2}, so posteriors may be wider than the exact ones; narrow the priors, or add simulations", trainer.misfit));
        }
        if !trainer.has_converged() {
            context.note(format!(
                "training stopped at its limit of {} epochs, before the loss had settled",
                training.epochs
            ));
        }
        let value = trainer.history.iter().map(|epoch| epoch.validation_loss).fold(f64::MAX, f64::min);
        // Missing each posterior by 1σ adds about this much to the cross-entropy.
        context.headline("validation_loss", Headline { value, sigma: 0.1, tolerance: 0.1 });
        let (history, (architecture, weights)) = (trainer.history.clone(), trainer.finish());
        context
            .output(&Network {
                names: names.clone(),
                architecture,
                simulations: table.index.count,
                history,
                weights,
            })
            .map(drop)
    }
}
