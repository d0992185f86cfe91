//! Likelihood calls at draws from a set of regions.

use lssflow_numerics::random::Stream;
use serde::Serialize;

use super::region::Region;
use crate::Error;
use crate::sampling::{Draws, LN_LIKELIHOOD, LogLikelihood, Posterior, Task, WEIGHT};

/// Draws outside the cube cost no call, but there must be an end to them.
const MAX_ATTEMPTS_PER_CALL: usize = 1_000_000;

/// A density that is the sum of constant heights on some regions.
#[derive(Serialize)]
pub struct Layers<'a> {
    /// Each region, its height, and the running total of height × volume, which ends at 1.
    layers: Vec<(&'a Region, f64, f64)>,
    /// The heights are in units of exp(this).
    ln_unit: f64,
}

impl<'a> Layers<'a> {
    /// Takes each region with ln of its height, in any units. Drops those of no weight.
    pub fn new(regions: impl Iterator<Item = (&'a Region, f64)> + Clone) -> Self {
        let ln_mass = |(region, ln_height): (&Region, f64)| region.ln_volume + ln_height;
        let floor = super::ln_sum(regions.clone().map(ln_mass)) + 1e-8f64.ln();
        let kept: Vec<_> = regions.filter(|&layer| ln_mass(layer) > floor).collect();
        let ln_total = super::ln_sum(kept.iter().copied().map(ln_mass));
        let (tallest, mut below) = (kept.iter().map(|layer| layer.1).fold(f64::MIN, f64::max), 0.0);
        let layers = kept.into_iter().map(|layer| {
            below += (ln_mass(layer) - ln_total).exp();
            (layer.0, (layer.1 - tallest).exp(), below)
        });
        Self { layers: layers.collect(), ln_unit: tallest - ln_total }
    }
}

#[derive(Clone, Copy, Serialize)]
pub enum Purpose {
    /// Uniform draws from the union of layers of one height. Keeps those above a ln L, or all.
    Replace(Option<f64>),
    /// Draws from the density itself. The weight column is ln (likelihood / density).
    Weigh,
}

/// `extra` is the number of draws, with those that fell outside the cube.
#[derive(Serialize)]
pub struct Draw<'a> {
    pub density: &'a Layers<'a>,
    pub purpose: Purpose,
    pub calls: usize,
    pub seed: u64,
    pub index: u64,
}

impl Task for Draw<'_> {
    fn run<L: LogLikelihood>(&self, posterior: &Posterior<L>) -> Result<Draws, L::Error> {
        let (layers, mut stream) = (&self.density.layers, Stream::new(self.seed, "nested draws", self.index));
        let (mut u, mut x) =
            (vec![0.0; posterior.prior.bounds.len()], vec![0.0; posterior.prior.bounds.len()]);
        let (mut points, mut attempts) = (Vec::new(), 0);
        while points.len() < self.calls {
            attempts += 1;
            if attempts > MAX_ATTEMPTS_PER_CALL * (points.len() + 10) {
                return Err(Error(
                    "the bound lies almost wholly outside the prior; use more live points".into(),
                )
                .into());
            }
            let pick = stream.uniform();
            let chosen = layers.partition_point(|layer| layer.2 < pick).min(layers.len() - 1);
            if !layers[chosen].0.draw(&mut stream, &mut u, &mut x) {
                continue;
            }
            let covering =
                layers.iter().enumerate().filter(|(i, layer)| *i == chosen || layer.0.contains(&x));
            let height: f64 = covering.map(|(_, layer)| layer.1).sum();
            if matches!(self.purpose, Purpose::Replace(_)) && stream.uniform() * height > 1.0 {
                continue;
            }
            points.push((x.clone(), height.ln()));
        }
        let mut rows = posterior.weighted_rows(&points)?;
        rows.iter_mut().for_each(|row| row[WEIGHT] -= self.density.ln_unit);
        if let Purpose::Replace(Some(threshold)) = self.purpose {
            rows.retain(|row| row[LN_LIKELIHOOD] > threshold);
        }
        Ok(Draws::new(&rows, self.calls, attempts as f64))
    }
}
