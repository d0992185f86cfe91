//! A summary of the data, and a classifier for each marginal.

use std::sync::LazyLock;

use lssflow_numerics::random::{Stream, gaussian_spiral};
use ndarray::{Array2, ArrayView2, Axis};
use rayon::prelude::*;

use super::head::{Head, Scratch};
use super::mlp::Rates;
use super::model::{Batch, Examples, Model};
use super::posterior::{Density, Span, Weighted};
use super::reference::Reference;
use super::summary::{Frame, Summary};

const NODES: [usize; 2] = [129, 81];
/// Enough to find where a posterior lies.
const SEARCH_NODES: usize = 33;
const SPIRAL_POINTS: usize = 256;

pub struct Ratios {
    pub summary: Box<dyn Summary>,
    pub heads: Vec<Head>,
}

impl Model for Ratios {
    fn features(&self, data: ArrayView2<f32>) -> Array2<f32> {
        self.summary.features(data)
    }

    fn contrasts(&self, rows: usize, stream: &mut Stream) -> Array2<f32> {
        self.summary.reference().draw(rows, stream)
    }

    fn descend(&mut self, examples: &mut [Examples], rates: Rates) -> f64 {
        let Self { summary, heads } = self;
        if summary.learner().is_none() {
            // Under a fixed summary the heads are independent, so they need not keep in step.
            return through_batches(heads, examples, |head, batch, work| {
                head.train(&**summary, batch, rates, false, work).0
            });
        }
        let mut total = 0.0;
        for Examples { data, batch } in examples {
            batch.features = summary.features(data.view());
            let steps = heads
                .par_iter_mut()
                .map_init(Scratch::default, |work, head| head.train(&**summary, batch, rates, true, work));
            let (losses, gradients): (Vec<f64>, Vec<Array2<f32>>) = steps.unzip();
            total += mean(losses) * data.nrows() as f64;
            if let Some(learner) = summary.learner() {
                let mut by_feature = Array2::zeros(batch.features.dim());
                for (head, gradient) in heads.iter().zip(gradients) {
                    let features = head.quantities.iter().flat_map(|&quantity| learner.features_of(quantity));
                    features
                        .zip(gradient.rows())
                        .for_each(|(feature, part)| by_feature.row_mut(feature).scaled_add(1.0, &part));
                }
                learner.step(data.view(), by_feature.view(), rates);
            }
        }
        total
    }

    fn validate(&mut self, examples: &mut [Examples]) -> f64 {
        let Self { summary, heads } = self;
        // A learned summary has moved since the features were made.
        if summary.reference() == Reference::Uniform {
            examples
                .par_iter_mut()
                .for_each(|examples| examples.batch.features = summary.features(examples.data.view()));
        }
        through_batches(heads, examples, |head, batch, work| {
            head.loss(&head.frame(&**summary, batch.features.view()), batch, work).0
        })
    }

    fn weights_mut(&mut self) -> Box<dyn Iterator<Item = &mut f32> + '_> {
        Box::new(self.summary.weights().iter_mut().chain(self.heads.iter_mut().flat_map(Head::weights_mut)))
    }

    fn density(&self, head: usize, features: ArrayView2<f32>) -> Box<dyn Density + '_> {
        let (head, reference) = (&self.heads[head], self.summary.reference());
        Box::new(Observed { head, frame: head.frame(&*self.summary, features), reference })
    }

    fn estimate(&self, quantity: usize, features: ArrayView2<f32>) -> Option<[f64; 2]> {
        let frame = self.summary.frame(features, &[quantity]);
        let estimate = [frame.centre, frame.lower].map(|values| f64::from(values[[0, 0]]));
        (self.summary.reference() == Reference::Local).then_some(estimate)
    }
}

/// Takes each head through all the batches in turn. Returns the heads' mean loss, summed over rows.
fn through_batches(
    heads: &mut [Head],
    examples: &[Examples],
    loss: impl Fn(&mut Head, &Batch, &mut Scratch) -> f64 + Sync,
) -> f64 {
    // A few go together, so that they share a batch while it is in cache. That changes no bit.
    let together = (heads.len() / (8 * rayon::current_num_threads())).max(1);
    let sums = heads.par_chunks_mut(together).map_init(Scratch::default, |work, heads| {
        let mut sums = vec![0.0; heads.len()];
        for Examples { data, batch } in examples {
            for (sum, head) in sums.iter_mut().zip(&mut *heads) {
                *sum += loss(head, batch, work) * data.nrows() as f64;
            }
        }
        sums
    });
    mean(sums.flatten_iter().collect())
}

fn mean(values: Vec<f64>) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// A head, for one observation.
struct Observed<'a> {
    head: &'a Head,
    frame: Frame,
    reference: Reference,
}

impl Observed<'_> {
    /// The summary's own.
    fn guess(&self) -> Span {
        let entry =
            |values: &Array2<f32>, row: usize| values.get((row, 0)).map_or(0.0, |&value| f64::from(value));
        let lower = [0, 1, 2].map(|row| entry(&self.frame.lower, row));
        Span {
            centre: [0, 1].map(|row| entry(&self.frame.centre, row)),
            widths: [lower[0], lower[2]],
            slope: lower[1] / lower[0],
            nodes: NODES[self.head.quantities.len() - 1],
        }
    }

    /// Around what a grid over the guess shows.
    fn refined(&self, nodes: usize) -> Span {
        let guess = Span { nodes, ..self.guess() };
        if self.head.quantities.len() == 1 {
            let coarse = guess.single(self);
            let (mean, std) = coarse.mean_and_std();
            return Span { centre: [mean, 0.0], widths: [std.hypot(0.5 * coarse.spacing()), 0.0], ..guess };
        }
        // A local guess is near the posterior's own size, so a coarse grid finds that.
        let first_nodes = if self.reference == Reference::Local { SEARCH_NODES } else { nodes };
        let found = Span { nodes: first_nodes, ..guess }.joint(self).moments();
        // A peak narrower than the coarse grid is still as wide as one of its cells.
        let cells = guess.widths.map(|width| (2.0 * Span::REACH * width).min(2.0) / nodes as f64);
        let along = if found.correlation.is_finite() { found.correlation * found.std[1] } else { 0.0 };
        let across = (found.std[1].powi(2) - along.powi(2)).max(0.0).sqrt();
        Span {
            centre: found.mean,
            widths: [found.std[0].hypot(cells[0]), across.hypot(cells[1])],
            slope: along / found.std[0].max(cells[0]),
            nodes,
        }
    }
}

impl Density for Observed<'_> {
    fn limit(&self, dimension: usize) -> f64 {
        self.head.limit(dimension)
    }

    fn ln_at(&self, points: ArrayView2<f32>) -> Vec<f32> {
        thread_local!(static WORK: std::cell::RefCell<Scratch> = Default::default());
        let mut values = Vec::with_capacity(points.ncols());
        for block in points.axis_chunks_iter(Axis(1), 512) {
            values.append(&mut WORK.with_borrow_mut(|work| self.head.ln_posterior(&self.frame, block, work)));
        }
        values
    }

    fn span(&self) -> Span {
        self.refined(self.guess().nodes)
    }

    /// On a spiral that fills a Gaussian a little wider than the posterior.
    fn sample(&self) -> Weighted {
        const WIDENING: f64 = 1.4;
        // Each point, and the density that it is drawn from.
        static SPIRAL: LazyLock<Vec<[f64; 3]>> = LazyLock::new(|| {
            let point = |[u, v]: [f64; 2]| [WIDENING * u, WIDENING * v, (-0.5 * (u * u + v * v)).exp()];
            gaussian_spiral(SPIRAL_POINTS).into_iter().map(point).collect()
        });
        let Span { centre, widths, slope, .. } =
            if self.reference == Reference::Local { self.guess() } else { self.refined(SEARCH_NODES) };
        let placed = SPIRAL.iter().map(|&[u, v, density]| {
            ([centre[0] + widths[0] * u, centre[1] + slope * widths[0] * u + widths[1] * v], density)
        });
        let inside: Vec<_> =
            placed.filter(|(point, _)| (0..2).all(|i| point[i].abs() <= self.limit(i))).collect();
        let ln_densities =
            self.ln_at(Array2::from_shape_fn((2, inside.len()), |(i, j)| inside[j].0[i] as f32).view());
        let peak = ln_densities.iter().copied().fold(f32::MIN, f32::max);
        let weights =
            ln_densities.iter().zip(inside).map(|(ln, (_, drawn))| f64::from((ln - peak).exp()) / drawn);
        Weighted { weights: weights.collect(), ln_densities }
    }
}
