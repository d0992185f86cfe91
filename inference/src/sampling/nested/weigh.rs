//! After the climb: the classic evidence, then importance sampling for the samples and a better one.

use super::draw::{Layers, Purpose};
use super::region::Region;
use super::walk::Importance;
use super::{Evidence, Finished, SURVIVORS, Sampler};
use crate::sampling::kernel::Kernel;
use crate::sampling::{Draws, Executor, Samples, WEIGHT};

/// Each bound, as high as the step in likelihood from its own threshold to the next, or to the `best` ln L.
fn staircase(bounds: &[(f64, Vec<Region>)], best: f64) -> Layers<'_> {
    let tops = bounds.iter().skip(1).map(|(threshold, _)| *threshold).chain([best]);
    let steps = bounds.iter().zip(tops).flat_map(|((bottom, regions), top)| {
        regions.iter().map(move |region| (region, top + (-(bottom - top).exp_m1()).ln()))
    });
    Layers::new(steps)
}

impl<E: Executor> Sampler<'_, E> {
    /// Ends the classic run. Its error is √(information / live points).
    fn classic_evidence(&mut self) -> Evidence {
        while !self.live.is_empty() {
            self.kill_lowest();
        }
        let ln_evidence = self.ln_evidence;
        let terms = self
            .dead
            .iter()
            .map(|point| (point.row[WEIGHT] - ln_evidence).exp() * (point.height() - ln_evidence));
        let typical = 0.5 * (1.0 + SURVIVORS) * self.settings.live_points as f64;
        Evidence { ln_evidence, error: (terms.sum::<f64>().max(0.0) / typical).sqrt() }
    }

    /// Fitted to the dead points, resampled to equal weights.
    fn posterior_kernel(&self, ln_evidence: f64) -> Kernel {
        let weights = self.dead.iter().map(|point| (point.row[WEIGHT] - ln_evidence).exp());
        let (effective, mut total) =
            (weights.clone().map(|weight| weight * weight).sum::<f64>().recip(), 0f64);
        let resampled = self.dead.iter().zip(weights).flat_map(|(point, weight)| {
            let before = total.round();
            total += 2.0 * effective * weight;
            std::iter::repeat_n(point, (total.round() - before) as usize)
        });
        self.kernel(resampled, effective)
    }

    /// `None` if the limit came first.
    pub(super) fn weigh(&mut self) -> Result<Option<Finished>, E::Error> {
        let classic = self.classic_evidence();
        let (bounds, best) = (std::mem::take(&mut self.bounds), self.dead[self.dead.len() - 1].height());
        let density = staircase(&bounds, best);
        let kernel = self.gait.map(|_| self.posterior_kernel(classic.ln_evidence));

        let (mut rows, mut attempts, mut effective) = (Vec::new(), 0.0, 0.0);
        let (mut total, mut squares) = (0f64, 0.0);
        let (target, calls_before) = (self.settings.effective_samples as f64, self.outcome.calls);
        while effective < target {
            self.executor.progress("weighing", effective / target)?;
            // Each batch adds a fifth, whatever the target, so a larger target replays the same tasks.
            let calls =
                (0.2 * (self.outcome.calls - calls_before) as f64).max(self.settings.live_points as f64);
            let (split, seed) = (self.split(calls), self.settings.seed);
            let draws = match &kernel {
                Some(kernel) => {
                    self.run(split, |_, index| Importance { kernel, draws: split.1, seed, index })
                }
                None => self.draw(&density, Purpose::Weigh, calls),
            };
            let Some(draws) = draws? else { return Ok(None) };
            attempts += draws.iter().map(|draws| draws.extra).sum::<f64>();
            for mut row in draws.into_iter().flat_map(Draws::into_rows) {
                row[WEIGHT] = (row[WEIGHT] - classic.ln_evidence).exp();
                total += row[WEIGHT];
                squares += row[WEIGHT].powi(2);
                // Rows of negligible weight would only fill memory and files.
                rows.extend(
                    (row[WEIGHT] > 1e-5 * total * target.recip().min(1.0 / rows.len() as f64)).then_some(row),
                );
            }
            effective = if squares > 0.0 { total.powi(2) / squares } else { 0.0 };
        }
        // Volumes so far are shares of the whole box, of which the prior may leave out a corner.
        let ln_evidence = classic.ln_evidence - self.executor.prior().allowed_share().ln();
        let evidence = Evidence {
            ln_evidence: ln_evidence + (total / attempts).ln(),
            error: (1.0 / effective - 1.0 / attempts).max(0.0).sqrt(),
        };
        rows.iter_mut().for_each(|row| row[WEIGHT] *= total / squares);
        self.dead
            .iter_mut()
            .for_each(|point| point.row[WEIGHT] = (point.row[WEIGHT] - classic.ln_evidence).exp());
        Ok(Some(Finished {
            samples: Samples::from_unit_rows(rows.iter().map(Vec::as_slice), self.executor.prior()),
            effective_samples: effective,
            evidence,
            classic: Evidence { ln_evidence, ..classic },
            dead: Samples::from_unit_rows(
                self.dead.iter().map(|point| &point.row[..]),
                self.executor.prior(),
            ),
            births: self.dead.iter().map(|point| point.birth).collect(),
        }))
    }
}
