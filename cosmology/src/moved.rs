//! Line-of-sight weights for distributions that are shifted, stretched, or biased in steps.
//!
//! These change with the parameters, so they are summed over fine cells. The error that the cells
//! make on the unmoved distributions is known, and is taken off.

use std::ops::Range;

use lssflow_numerics::interpolate::cubic_weights;
use lssflow_numerics::simd::dispatch;

use crate::limber::{LineOfSight, Weights};
use crate::redshifts::RedshiftBins;

/// In each interval between the line of sight's nodes.
const CELLS: usize = 8;
/// The spacing in z of the tables of cumulative shares.
const STEP: f64 = 5e-4;
const NEGLIGIBLE: f64 = 1e-10;

type Cells = [f64; CELLS];

/// n(z) → n(z̄ + (z − z̄ − shift)/width)/width, renormalised over z > 0.
#[derive(Clone, Copy, PartialEq)]
pub struct Movement {
    pub shift: f64,
    pub width: f64,
}

impl Movement {
    pub const NONE: Self = Self { shift: 0.0, width: 1.0 };
}

/// b(z) for the fields from `first_field` on, each of which has the bias of its own step too.
pub struct Steps<'a> {
    pub first_field: usize,
    /// Where one bias gives way to the next.
    pub edges: &'a [f64],
    pub biases: &'a [f64],
}

struct Cumulative {
    /// The share below each multiple of [`STEP`].
    shares: Vec<f64>,
    mean: f64,
    support: [f64; 2],
}

impl Cumulative {
    fn new(bins: &RedshiftBins, bin: usize) -> Self {
        let shares = bins.cumulative(bin, STEP);
        let first = shares.iter().position(|share| share.abs() > NEGLIGIBLE).unwrap_or(0);
        let last = shares.iter().rposition(|share| (1.0 - share).abs() > NEGLIGIBLE).unwrap_or(0);
        Self {
            shares,
            mean: bins.mean_and_width(bin).0,
            support: [first as f64 - 1.0, last as f64 + 1.0].map(|index| STEP * index),
        }
    }

    #[inline(always)]
    fn below(&self, z: f64, Movement { shift, width }: Movement) -> f64 {
        let position =
            ((self.mean + (z - self.mean - shift) / width) / STEP).clamp(0.0, (self.shares.len() - 1) as f64);
        let index = (position as usize).min(self.shares.len() - 2);
        self.shares[index] + (position - index as f64) * (self.shares[index + 1] - self.shares[index])
    }
}

struct Interval {
    edges: [f64; CELLS + 1],
    inverse_widths: Cells,
    inverse_z: Cells,
    /// The first node of its stencil, and each node's cubic at the cells' centres.
    first: usize,
    cubics: [Cells; 4],
}

pub struct Mover {
    intervals: Vec<Interval>,
    /// For each field.
    fields: Vec<Cumulative>,
    /// The exact weights less those from the cells, with nothing moved.
    correction: Weights,
}

#[inline(always)]
fn dot(a: &Cells, b: &Cells) -> f64 {
    let products: Cells = std::array::from_fn(|i| a[i] * b[i]);
    let halves: [f64; 4] = std::array::from_fn(|i| products[i] + products[i + 4]);
    (halves[0] + halves[2]) + (halves[1] + halves[3])
}

impl Mover {
    pub fn new(sight: &LineOfSight, bins: &RedshiftBins) -> Self {
        let interval = |index: usize| {
            let position = |cell: f64| index as f64 + cell / CELLS as f64;
            let edges: [f64; CELLS + 1] =
                std::array::from_fn(|cell| sight.redshift_at(position(cell as f64)));
            let stencil = |cell: usize| cubic_weights(position(cell as f64 + 0.5), sight.z.len());
            Interval {
                edges,
                inverse_widths: std::array::from_fn(|cell| 1.0 / (edges[cell + 1] - edges[cell])),
                inverse_z: std::array::from_fn(|cell| 1.0 / sight.redshift_at(position(cell as f64 + 0.5))),
                first: stencil(0).0,
                cubics: std::array::from_fn(|node| std::array::from_fn(|cell| stencil(cell).1[node])),
            }
        };
        let fields: Vec<Cumulative> =
            sight.weights.bin_of.iter().map(|&bin| Cumulative::new(bins, bin)).collect();
        let unmoved = vec![Movement::NONE; fields.len()];
        let empty = Weights::zeros((0..fields.len()).collect(), fields.len(), sight.z.len());
        let mut mover =
            Self { intervals: (0..sight.z.len() - 1).map(interval).collect(), fields, correction: empty };
        mover.correction = sight.weights.by_field_less(&mover.weights(&unmoved, None));
        mover
    }

    /// The intervals that a field reaches, and the share of its galaxies in each of their cells.
    #[inline(always)]
    fn shares(&self, field: &Cumulative, movement: Movement, norm: f64) -> (Range<usize>, Vec<Cells>) {
        let [low, high] =
            field.support.map(|z| field.mean + movement.shift + (z - field.mean) * movement.width);
        let first = self.intervals.partition_point(|interval| interval.edges[CELLS] < low);
        let reach = first..self.intervals.partition_point(|interval| interval.edges[0] < high).max(first);
        let shares = self.intervals[reach.clone()].iter().map(|interval| {
            let below = interval.edges.map(|z| field.below(z, movement));
            std::array::from_fn(|cell| (below[cell + 1] - below[cell]) * norm)
        });
        (reach, shares.collect())
    }

    pub fn weights(&self, movements: &[Movement], steps: Option<Steps>) -> Weights {
        let norms: Vec<f64> = self
            .fields
            .iter()
            .zip(movements)
            .map(|(field, &movement)| 1.0 / (1.0 - field.below(0.0, movement)).max(NEGLIGIBLE))
            .collect();
        let step_of = |field: usize| {
            steps.as_ref().and_then(|steps| Some((steps, field.checked_sub(steps.first_field)?)))
        };
        let scales: Vec<f64> = norms
            .iter()
            .enumerate()
            .map(|(field, norm)| norm * step_of(field).map_or(1.0, |(steps, bin)| steps.biases[bin]))
            .collect();
        let mut weights = self.correction.scaled(&norms, &scales);
        let biases: Vec<Cells> = steps
            .iter()
            .flat_map(|steps| self.intervals.iter().map(|interval| steps.averages(interval)))
            .collect();
        dispatch(
            #[inline(always)]
            || {
                let mut profiles: Vec<(Range<usize>, Vec<Cells>)> = Vec::new();
                for (field, cumulative) in self.fields.iter().enumerate() {
                    let (reach, mut shares) = self.shares(cumulative, movements[field], norms[field]);
                    for (index, shares) in reach.clone().zip(&mut shares) {
                        let interval = &self.intervals[index];
                        let over_z = std::array::from_fn(|cell| shares[cell] * interval.inverse_z[cell]);
                        weights.add_sources(
                            field,
                            index,
                            shares.iter().sum(),
                            interval.cubics.each_ref().map(|cubic| dot(cubic, &over_z)),
                        );
                        if step_of(field).is_some() {
                            *shares = std::array::from_fn(|cell| shares[cell] * biases[index][cell]);
                        }
                        weights.add_single(
                            field,
                            interval.first,
                            interval.cubics.each_ref().map(|cubic| dot(cubic, shares)),
                        );
                    }
                    profiles.push((reach, shares));
                    let (reach, shares) = &profiles[field];
                    for (other, (other_reach, other_shares)) in profiles.iter().enumerate() {
                        for index in reach.start.max(other_reach.start)..reach.end.min(other_reach.end) {
                            let (interval, a, b) = (
                                &self.intervals[index],
                                &shares[index - reach.start],
                                &other_shares[index - other_reach.start],
                            );
                            let product =
                                std::array::from_fn(|cell| a[cell] * b[cell] * interval.inverse_widths[cell]);
                            weights.add_double(
                                [field, other],
                                interval.first,
                                interval.cubics.each_ref().map(|cubic| dot(cubic, &product)),
                            );
                        }
                    }
                }
            },
        );
        weights
    }
}

impl Steps<'_> {
    /// The mean of b(z) over each cell.
    fn averages(&self, interval: &Interval) -> Cells {
        let first = self.edges.partition_point(|&edge| edge <= interval.edges[0]);
        let mut averages = [self.biases[first]; CELLS];
        for (step, edge) in
            self.edges.iter().enumerate().skip(first).take_while(|(_, edge)| **edge < interval.edges[CELLS])
        {
            for (cell, average) in averages.iter_mut().enumerate() {
                let beyond =
                    ((interval.edges[cell + 1] - edge) * interval.inverse_widths[cell]).clamp(0.0, 1.0);
                *average += beyond * (self.biases[step + 1] - self.biases[step]);
            }
        }
        averages
    }
}
