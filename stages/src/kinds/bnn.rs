use std::ops::Range;

use anyhow::Result;
use lssflow_bnn::{Calibration, Checkpoint, Compute, Device, Plan, Training, backend};
use lssflow_engine::{
    Artefact, Code, Context, Headline, Invalid, Need, Part, Reader, Setup, Stage, Store, Stored, Writer,
};
use lssflow_inference::mnre::Epoch;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::maps::{Input, MapNetwork, Maps};
use crate::Analysis;
use crate::artefacts::{Priors, TransferFit};
use crate::cmb::{Field, Theory};

/// About half a minute of a CPU core.
const PIXELS_A_CHECKPOINT: usize = 1 << 25;
const MOST_CHECKPOINTS: usize = 100;
/// The values in one batch's first block. Training takes some 40 bytes for each.
const MOST_ACTIVATIONS: usize = 1 << 28;

/// Trains a Bayesian convolutional network on CMB patches drawn from the priors, then calibrates it.
/// It needs a build with libtorch.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// `false` reads T alone.
    polarisation: bool,
    /// The patch is split into this many filtered maps. 0 shows it the plain T, Q and U, as the paper does.
    #[schemars(range(min = 0, max = 64))]
    bands: usize,
    training: Training,
    calibration: Calibration,
    /// Where libtorch computes.
    device: Device,
    /// The threads of libtorch, and those that draw maps. They decide the weights' last bits, so `--threads` does not set them.
    #[schemars(range(min = 1, max = 256))]
    threads: usize,
    /// Default: the pipeline's.
    seed: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            polarisation: true,
            bands: 12,
            training: Training::default(),
            calibration: Calibration::default(),
            device: Device::Cpu,
            threads: 1,
            seed: None,
        }
    }
}

/// All that decides the training, for the keys of its checkpoints.
#[derive(Serialize)]
struct Inputs<'a> {
    theory: &'a Theory,
    input: Input,
    plan: &'a Plan,
    priors: Stored<Priors>,
    emulator: Stored<TransferFit>,
}

/// Some steps of training, from the end of the last.
#[derive(Serialize)]
struct Stretch<'a> {
    inputs: &'a Inputs<'a>,
    after: Option<Stored<Saved>>,
    steps: Range<usize>,
    #[serde(skip)]
    maps: &'a Maps<'a>,
    #[serde(skip)]
    context: &'a Context<'a>,
}

struct Saved(Checkpoint);

impl Artefact for Saved {
    const NAME: &str = "checkpoint";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.json("losses.json", &self.0.losses)?;
        files.bytes("state.safetensors", &self.0.state)
    }

    fn read(files: &Reader) -> Result<Self> {
        Ok(Self(Checkpoint { state: files.bytes("state.safetensors")?, losses: files.json("losses.json")? }))
    }
}

const CODE: Code = code!("bnn", "maps"; lssflow_bnn, lssflow_cosmology, lssflow_inference);

impl Part for Stretch<'_> {
    const KIND: &'static str = "checkpoints";
    const CODE: Code = CODE;
    type Output = Saved;

    fn compute(&self, store: &Store) -> Result<Saved> {
        let plan = self.inputs.plan;
        let state =
            self.after.as_ref().map(|saved| saved.load(store)).transpose()?.map(|saved| saved.0.state);
        let progress = |step| self.context.progress("steps", step, plan.training.steps());
        backend(plan)?.train(state.as_deref(), self.steps.clone(), self.maps, &progress).map(Saved)
    }
}

/// Trains from checkpoint to checkpoint. Returns the last state, and the losses at each.
fn train(inputs: &Inputs, maps: &Maps, context: &Context) -> Result<(Vec<u8>, Vec<Epoch>)> {
    let Plan { training, pixels, .. } = inputs.plan;
    let total = training.steps();
    let length = (PIXELS_A_CHECKPOINT / (training.batch * pixels.pow(2)))
        .clamp(total.div_ceil(MOST_CHECKPOINTS), total.div_ceil(4));
    let (mut after, mut history, mut state) = (None, Vec::new(), Vec::new());
    for start in (0..total).step_by(length) {
        let stretch = Stretch { inputs, after, steps: start..total.min(start + length), maps, context };
        let saved = context.quiet_parts(&[stretch])?.remove(0);
        let Saved(checkpoint) = saved.load(context.store)?;
        let [training_loss, validation_loss] = checkpoint.losses;
        history.push(Epoch { training_loss, validation_loss, learning_rate: training.rate_at(start) });
        (after, state) = (Some(saved), checkpoint.state);
    }
    Ok((state, history))
}

/// Refuses blocks that do not suit a map of this many pixels a side.
fn check_blocks(Training { filters, batch, .. }: &Training, pixels: usize) -> Result<(), Invalid> {
    let (blocks, multiple) = (filters.len(), 1 << filters.len());
    if blocks == 0 || !pixels.is_multiple_of(multiple) {
        let message = format!(
            "{blocks} blocks each halve the map, so `cmb.pixels`, {pixels}, must be a multiple of {multiple}"
        );
        return Err(Invalid::setting("training.filters", message));
    }
    let sizes = filters.iter().zip(0..).map(|(width, block)| batch * width * (pixels >> block).pow(2));
    let largest = sizes.max().unwrap_or(0);
    if largest > MOST_ACTIVATIONS {
        let message =
            format!("one layer of a batch would hold {largest} values, and the limit is {MOST_ACTIVATIONS}");
        return Err(Invalid::setting("training.batch", message));
    }
    Ok(())
}

impl Settings {
    fn input(&self, theory: &Theory) -> Input {
        Input {
            field: Field { telescope: theory.telescope, polarisation: self.polarisation, full_sky: false },
            bands: self.bands,
        }
    }
}

impl Stage for Settings {
    const KIND: &str = "bnn";
    const CODE: Code = CODE;
    const NEEDS: &[Need] = &[Need::of::<TransferFit>(), Need::upstream::<Priors>()];
    const MAKES: &[&str] = &[MapNetwork::NAME];
    const IS_LONG: bool = true;
    type Sections = Analysis;
    type View = Theory;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<Theory, Invalid> {
        self.seed.get_or_insert(setup.sections.seed);
        let theory = Theory::of(setup.sections)?
            .ok_or_else(|| Invalid::setting("", "this stage reads CMB maps").help("add a `cmb` section"))?;
        self.input(&theory).field.check()?;
        check_blocks(&self.training, theory.telescope.pixels)?;
        Ok(theory)
    }

    fn run(&self, theory: &Theory, context: &Context) -> Result<()> {
        let (input, seed) = (self.input(theory), self.seed.unwrap_or_default());
        let maps = Maps::new(theory, input, seed, context)?;
        let plan = Plan {
            pixels: theory.telescope.pixels,
            channels: input.channels(),
            parameters: maps.model.varied.len(),
            training: self.training.clone(),
            compute: Compute { device: self.device, threads: self.threads },
            seed,
        };
        let inputs =
            Inputs { theory, input, plan: &plan, priors: context.stored()?, emulator: context.stored()? };
        let (state, history) = train(&inputs, &maps, context)?;
        let progress = |done| context.progress("calibration", done, self.calibration.maps);
        let weights = backend(&plan)?.calibrate(&state, &self.calibration, &maps, &progress)?;
        if let Some(last) = history.last() {
            context.headline(
                "validation_loss",
                Headline { value: last.validation_loss, sigma: 0.1, tolerance: 3.0 },
            );
        }
        let ranges = maps.model.names().into_iter().zip(maps.prior.bounds.clone()).collect();
        let calibration = self.calibration.clone();
        context.output(&MapNetwork { input, plan, calibration, ranges, history, weights }).map(drop)
    }
}
