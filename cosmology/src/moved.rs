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

    /// The share below a redshift, once the distribution has moved.
    #[inline(always)]
    fn moved(&self, Movement { shift, width }: Movement) -> impl Fn(f64) -> f64 {
        let (slope, last) = (1.0 / (width * STEP), self.shares.len() - 1);
        let offset = self.mean / STEP - (self.mean + shift) * slope;
        #[inline(always)]
        move |z| {
            let position = (offset + slope * z).clamp(0.0, last as f64);
            let index = (position as u32 as usize).min(last - 1);
            self.shares[index]
                + (position - index as u32 as f64) * (self.shares[index + 1] - self.shares[index])
        }
    }
}

/// The intervals that a field reaches, and the share of its galaxies in each of their cells.
type Profile = (Range<usize>, Vec<Cells>);

struct Interval {
    edges: [f64; CELLS + 1],
    inverse_widths: Cells,
    inverse_z: Cells,
    /// The first node of its stencil, and the four nodes' cubics at each cell's centre.
    first: usize,
    cubics: [[f64; 4]; CELLS],
}

pub struct Mover {
    intervals: Vec<Interval>,
    /// For each field.
    fields: Vec<Cumulative>,
    /// The exact weights less those from the cells, with nothing moved.
    correction: Weights,
}

#[inline(always)]
fn times(a: &Cells, b: &Cells) -> Cells {
    let mut products = *a;
    products.iter_mut().zip(b).for_each(|(product, b)| *product *= b);
    products
}

impl Interval {
    /// The integrals against each node's cubic, of something with these sums over the cells.
    #[inline(always)]
    fn stencil(&self, cells: &Cells) -> [f64; 4] {
        let mut sums = [0.0; 4];
        for (cell, cubics) in cells.iter().zip(&self.cubics) {
            sums.iter_mut().zip(cubics).for_each(|(sum, cubic)| *sum += cell * cubic);
        }
        sums
    }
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
                cubics: std::array::from_fn(|cell| stencil(cell).1),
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

    #[inline(always)]
    fn shares(&self, field: &Cumulative, movement: Movement, norm: f64) -> Profile {
        let [low, high] =
            field.support.map(|z| field.mean + movement.shift + (z - field.mean) * movement.width);
        let first = self.intervals.partition_point(|interval| interval.edges[CELLS] < low);
        let reach = first..self.intervals.partition_point(|interval| interval.edges[0] < high).max(first);
        let (below, mut shares) = (field.moved(movement), vec![[0.0; CELLS]; reach.len()]);
        for (shares, interval) in shares.iter_mut().zip(&self.intervals[reach.clone()]) {
            let mut before = below(interval.edges[0]);
            for (share, &edge) in shares.iter_mut().zip(&interval.edges[1..]) {
                let after = below(edge);
                (*share, before) = ((after - before) * norm, after);
            }
        }
        (reach, shares)
    }

    /// A field's own integrals. Those that cluster take the `biases` of each interval's cells, which stay in the profile.
    #[inline(always)]
    fn add_single(
        &self,
        weights: &mut Weights,
        field: usize,
        (reach, shares): &mut Profile,
        biases: Option<&[Cells]>,
    ) {
        for (index, shares) in reach.clone().zip(shares) {
            let interval = &self.intervals[index];
            weights.add_sources(
                field,
                index,
                shares.iter().sum(),
                interval.stencil(&times(shares, &interval.inverse_z)),
            );
            if let Some(biases) = biases {
                *shares = times(shares, &biases[index]);
            }
            weights.add_single(field, interval.first, interval.stencil(shares));
        }
    }

    #[inline(always)]
    fn add_double(&self, weights: &mut Weights, fields: [usize; 2], [a, b]: [&Profile; 2]) {
        for index in a.0.start.max(b.0.start)..a.0.end.min(b.0.end) {
            let (interval, both) =
                (&self.intervals[index], times(&a.1[index - a.0.start], &b.1[index - b.0.start]));
            weights.add_double(
                fields,
                interval.first,
                interval.stencil(&times(&both, &interval.inverse_widths)),
            );
        }
    }

    pub fn weights(&self, movements: &[Movement], steps: Option<Steps>) -> Weights {
        let norms: Vec<f64> = self
            .fields
            .iter()
            .zip(movements)
            .map(|(field, &movement)| 1.0 / (1.0 - field.moved(movement)(0.0)).max(NEGLIGIBLE))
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
                let mut profiles: Vec<Profile> = Vec::new();
                for (field, cumulative) in self.fields.iter().enumerate() {
                    let mut profile = self.shares(cumulative, movements[field], norms[field]);
                    self.add_single(&mut weights, field, &mut profile, step_of(field).map(|_| &biases[..]));
                    profiles.push(profile);
                    for (other, theirs) in profiles.iter().enumerate() {
                        self.add_double(&mut weights, [field, other], [&profiles[field], theirs]);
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
