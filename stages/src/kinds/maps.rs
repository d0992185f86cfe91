//! The Bayesian network as an artefact, and the maps that it reads.

use anyhow::{Context as _, Result};
use lssflow_bnn::{Calibration, Examples, Mixture, Plan};
use lssflow_cosmology::cmb::bands::Bands;
use lssflow_cosmology::cmb::patch::{Amplitudes, Patch};
use lssflow_engine::{Artefact, Context, Reader, Writer};
use lssflow_inference::mnre::Epoch;
use lssflow_inference::prior::PriorBox;
use lssflow_numerics::random::Stream;
use ndarray::{Array2, Axis, aview1};
use serde::{Deserialize, Serialize};

use crate::artefacts::Priors;
use crate::cmb::{CmbModel, Field, Theory};
use crate::sections::gaussian::Residuals;

/// Points of the prior at which rings are compared.
const BAND_SKIES: u64 = 24;
const ATTEMPTS: usize = 1_000_000;

/// What the network is shown.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Input {
    #[serde(flatten)]
    pub field: Field,
    /// 0 for the plain maps.
    pub bands: usize,
}

impl Input {
    pub fn channels(&self) -> usize {
        match self.bands {
            0 if self.field.polarisation => 3,
            bands => bands.max(1),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct MapNetwork {
    pub input: Input,
    pub plan: Plan,
    pub calibration: Calibration,
    /// The bounds that the outputs' −1 and 1 stand for, in order.
    pub ranges: Vec<(String, [f64; 2])>,
    #[serde(skip)]
    pub history: Vec<Epoch>,
    #[serde(skip)]
    pub weights: Vec<u8>,
}

impl MapNetwork {
    pub fn predict(&self, images: &[f32]) -> Result<Vec<Mixture>> {
        lssflow_bnn::backend(&self.plan)?.predict(&self.weights, self.calibration.weight_draws, images)
    }
}

impl Artefact for MapNetwork {
    const NAME: &str = "Bayesian network";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.json("network.json", self)?;
        files.json("loss.json", &self.history)?;
        files.bytes("weights.safetensors", &self.weights)
    }

    fn read(files: &Reader) -> Result<Self> {
        Ok(Self {
            weights: files.bytes("weights.safetensors")?,
            history: files.json("loss.json")?,
            ..files.json("network.json")?
        })
    }
}

/// Patches at draws from the priors, on the stage's emulator.
pub struct Maps<'a> {
    pub model: CmbModel<'a>,
    pub prior: PriorBox,
    pub patch: Patch,
    gaussian: Residuals,
    bands: Option<Bands>,
    /// Of T, and of Q or U, at the box's centre.
    rms: [f64; 2],
    seed: u64,
}

/// The middle of the box, or the way from there to its lowest corner that stays within its limit.
fn centre_of(prior: &PriorBox) -> Vec<f64> {
    let mut points = (0..=10).rev().map(|share| prior.at(&vec![0.05 * f64::from(share); prior.bounds.len()]));
    points.find(|point| prior.allows(point)).unwrap_or_default()
}

impl<'a> Maps<'a> {
    pub fn new(theory: &'a Theory, input: Input, seed: u64, context: &'a Context) -> Result<Self> {
        let priors = context.input::<Priors>()?;
        let (model, prior, patch) = (
            CmbModel::new(&theory.parameters, &priors, None, context)?,
            priors.prior_box(),
            input.field.patch(),
        );
        let points = [centre_of(&prior)]
            .into_iter()
            .chain((0..BAND_SKIES).map(|index| prior.sample(&mut Stream::new(0, "bands", index))));
        let skies = points
            .map(|point| Ok(patch.modes.expected(&model.spectra(&point)?)))
            .collect::<Result<Vec<_>>>()?;
        let (bands, rms) =
            ((input.bands > 0).then(|| Bands::new(&patch, &skies, input.bands)), patch.rms(&skies[0]));
        let gaussian = theory.gaussian_priors.residuals(&model.names()[..model.varied.len()]);
        Ok(Self { model, prior, patch, gaussian, bands, rms, seed })
    }

    /// The parameters of one simulation, and its sky.
    pub fn simulate(&self, purpose: &str, index: usize) -> Result<(Vec<f64>, Amplitudes)> {
        let mut stream = Stream::new(self.seed, &format!("{purpose} maps"), index as u64);
        let attempt = |_| {
            let parameters = self.prior.sample(&mut stream);
            let pulls = self.gaussian.matrix.dot(&aview1(&parameters)) - &self.gaussian.offset;
            (stream.uniform() < (-0.5 * pulls.dot(&pulls)).exp()).then_some(parameters)
        };
        let parameters = (0..ATTEMPTS)
            .find_map(attempt)
            .context("the Gaussian priors fill under a millionth of the box; narrow it")?;
        let sky = self.patch.draw(&self.patch.modes.expected(&self.model.spectra(&parameters)?), &mut stream);
        Ok((parameters, sky))
    }

    /// Writes a sky as the network's input, [row, column, channel].
    pub fn paint(&self, sky: &Amplitudes, image: &mut [f32]) {
        if let Some(bands) = &self.bands {
            return bands.paint(&self.patch, sky, image);
        }
        for (pixel, values) in
            image.chunks_mut(self.patch.channels()).zip(self.patch.maps(sky).lanes(Axis(0)))
        {
            (0..pixel.len())
                .for_each(|channel| pixel[channel] = (values[channel] / self.rms[channel.min(1)]) as f32);
        }
    }

    /// Draws from one of the network's posteriors, [draw, parameter], in the parameters' own units.
    pub fn sample(&self, posterior: &Mixture, count: usize, stream: &mut Stream) -> Array2<f64> {
        let scaled = posterior.sample(count, stream);
        let draws =
            scaled.outer_iter().map(|row| self.prior.at(&Vec::from_iter(row.iter().map(|x| 0.5 + 0.5 * x))));
        let values = Vec::from_iter(draws.filter(|draw| self.prior.allows(draw)).flatten());
        Array2::from_shape_vec((values.len() / scaled.ncols(), scaled.ncols()), values).expect("whole rows")
    }
}

impl Examples for Maps<'_> {
    fn draw(&self, purpose: &str, index: usize, image: &mut [f32]) -> Result<Vec<f64>> {
        let (parameters, sky) = self.simulate(purpose, index)?;
        self.paint(&sky, image);
        Ok(parameters
            .iter()
            .zip(&self.prior.bounds)
            .map(|(value, [low, high])| (2.0 * value - low - high) / (high - low))
            .collect())
    }
}
