//! The maximum of a sky's exact likelihood in the prior box, by Fisher scoring. It tells whether any model there fits.

use anyhow::Result;
use lssflow_cosmology::cmb::modes::Modes;
use lssflow_inference::fisher::Fisher;
use lssflow_inference::noise::Noise;
use lssflow_inference::prior::PriorBox;
use lssflow_numerics::random::Stream;
use ndarray::{Array1, Array2, Axis, aview1};
use rayon::prelude::*;

use crate::cmb::{CmbModel, Whitener};

const STARTS: u64 = 6;
const ROUNDS: usize = 30;
/// Chance gives neither of the misfits below this many σ.
const SIGNIFICANT: f64 = 5.0;

pub struct BestFit {
    pub parameters: Vec<f64>,
    /// Without priors.
    pub fisher: Fisher,
    /// −2 ln L
    deviance: f64,
    /// Of the whitened residuals.
    chi2: f64,
    entries: usize,
}

/// A sky, and the models that may fit it.
#[derive(Clone, Copy)]
pub struct Fitter<'a> {
    pub model: &'a CmbModel<'a>,
    pub prior: &'a PriorBox,
    pub modes: &'a Modes,
    pub measured: &'a [[f64; 3]],
}

impl Fitter<'_> {
    fn at(&self, parameters: Vec<f64>) -> Result<BestFit> {
        let Self { model, prior, modes, measured } = *self;
        let expected = |parameters: &[f64]| anyhow::Ok(modes.expected(&model.spectra(parameters)?));
        let (centre, mut jacobian) =
            (expected(&parameters)?, Array2::zeros((parameters.len(), 3 * measured.len())));
        for (i, &[low, high]) in prior.bounds.iter().enumerate() {
            // Downwards where it can, which never crosses the limit on w0 + wa.
            let step = 1e-5 * (high - low);
            let (step, mut moved) =
                (if parameters[i] - step < low { step } else { -step }, parameters.clone());
            moved[i] += step;
            jacobian.row_mut(i).assign(
                &((&aview1(expected(&moved)?.as_flattened()) - &aview1(centre.as_flattened())) / step),
            );
        }
        let noise = Whitener::new(modes, &centre);
        let mut residual = (&aview1(measured.as_flattened()) - &aview1(centre.as_flattened())).to_vec();
        let fisher = Fisher::new(jacobian, Some(residual.clone()), &noise);
        noise.whiten(&mut residual);
        Ok(BestFit {
            parameters,
            fisher,
            deviance: modes.deviance(&centre, measured),
            chi2: residual.iter().map(|pull| pull * pull).sum(),
            entries: modes.entries(),
        })
    }

    pub fn find(&self, start: Vec<f64>) -> Result<BestFit> {
        let (Self { model, prior, modes, measured }, mut fit) = (*self, self.at(start)?);
        let deviance = |parameters: &[f64]| {
            model
                .spectra(parameters)
                .map_or(f64::INFINITY, |spectra| modes.deviance(&modes.expected(&spectra), measured))
        };
        for _ in 0..ROUNDS {
            let is_free =
                |&i: &usize| fit.parameters[i] != prior.bounds[i][usize::from(fit.fisher.gradient[i] > 0.0)];
            let free = Vec::from_iter((0..fit.parameters.len()).filter(is_free));
            let ((step, gain), current) = (fit.step(prior, &free), fit.deviance);
            let moved = |halvings: i32| {
                let mut moved = fit.parameters.clone();
                free.iter().zip(&step).for_each(|(&i, step)| {
                    moved[i] = (moved[i] + step * 0.5f64.powi(halvings))
                        .clamp(prior.bounds[i][0], prior.bounds[i][1])
                });
                moved
            };
            let Some(better) =
                (0..20).take_while(|_| gain > 0.01).map(moved).find(|moved| deviance(moved) < current)
            else {
                break;
            };
            fit = self.at(better)?;
        }
        Ok(fit)
    }

    /// From several starts, since a sky with many modes has local maxima where the acoustic peaks are out of step.
    pub fn search(&self) -> Result<BestFit> {
        let from = |index| self.find(self.prior.sample(&mut Stream::new(0, "best fit", index)));
        let fits: Vec<BestFit> = (0..STARTS).into_par_iter().map(from).collect::<Result<_>>()?;
        Ok(fits.into_iter().min_by(|a, b| a.deviance.total_cmp(&b.deviance)).expect("there are starts"))
    }
}

impl BestFit {
    /// The step in the parameters that are `free`, and the gain in χ² that it promises.
    /// The box's own width keeps it finite along a degeneracy.
    fn step(&self, prior: &PriorBox, free: &[usize]) -> (Array1<f64>, f64) {
        let (mut matrix, gradient) = (
            self.fisher.matrix.select(Axis(0), free).select(Axis(1), free),
            self.fisher.gradient.select(Axis(0), free),
        );
        matrix
            .diag_mut()
            .iter_mut()
            .zip(free)
            .for_each(|(entry, &i)| *entry += (prior.bounds[i][1] - prior.bounds[i][0]).powi(-2));
        let inverse = Some(Fisher { matrix, gradient: gradient.clone() })
            .filter(|_| !free.is_empty())
            .and_then(|fisher| fisher.inverse().ok());
        let step = inverse.map_or(Array1::zeros(free.len()), |inverse| inverse.dot(&gradient));
        let gain = step.dot(&gradient);
        (step, gain)
    }

    /// Why no model in the box describes the sky, if none does.
    pub fn misfit(&self) -> Option<String> {
        // Rings of few modes have heavy tails, which at most triple the variance of χ².
        let (entries, scatter) = (self.entries as f64, (6.0 * self.entries as f64).sqrt());
        (self.chi2 > entries + SIGNIFICANT * scatter + 50.0).then(|| format!(
            "no model in the prior box fits the observation: the best has χ² = {:.0} for {entries} measured values. Check its units (μK, and C_ℓ without ℓ(ℓ + 1)), the beam, the noise, the pixel size and the box",
            self.chi2
        ))
    }

    /// Which wall the sky wants to pass, if it clearly does.
    pub fn beyond(&self, prior: &PriorBox, names: &[String]) -> Option<String> {
        let (step, gain) = self.step(prior, &Vec::from_iter(0..self.parameters.len()));
        let excess = |i: usize| {
            let ([low, high], wanted) = (prior.bounds[i], self.parameters[i] + step[i]);
            (low - wanted).max(wanted - high) * self.fisher.matrix[[i, i]].sqrt()
        };
        let worst = (0..step.len())
            .max_by(|&a, &b| excess(a).total_cmp(&excess(b)))
            .filter(|_| gain > SIGNIFICANT * SIGNIFICANT)?;
        let [low, high] = prior.bounds[worst];
        Some(format!(
            "the observation lies {:.0}σ outside the training range: it wants {} {} [{low}, {high}]",
            gain.sqrt(),
            names[worst],
            if step[worst] > 0.0 { "above" } else { "below" }
        ))
    }
}
