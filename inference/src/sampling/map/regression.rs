//! Fits one step of a map, choosing its curved terms greedily.

use lssflow_numerics::simd::LANES;
use ndarray::{Array1, Array2, ArrayView1, s};

use super::{Factors, REACH, Step};
use crate::parallel::{self, matmul};

/// How many of the first bending residuals may enter quadratic terms, and cubic ones.
const QUADRATIC: usize = 16;
const CUBIC: usize = 6;
/// A curved term must lower −2 ln (the fit's likelihood) by this. Chance seldom does.
const MIN_GAIN: f64 = 13.0;
const SMALLEST_SCALE: f64 = 1e-13;

#[derive(Clone, Copy, PartialEq)]
enum Term {
    Constant,
    Linear(usize),
    Curved(Factors),
}

/// Every term that the next step may use, at each point.
pub struct Features {
    terms: Vec<Term>,
    /// [term, point] and [term, term], with room for all terms to come.
    values: Array2<f64>,
    gram: Array2<f64>,
    /// The residuals so far, as curved terms see them.
    clipped: Vec<Array1<f64>>,
    /// The steps whose residuals may enter curved terms.
    bending: Vec<usize>,
}

/// The terms that residual `last` brings.
fn terms_ending_in(last: usize, bending: &[usize]) -> Vec<Term> {
    let partners =
        |limit| 0..bending.iter().take(limit).position(|&step| step == last).map_or(0, |rank| rank + 1);
    let quadratic = partners(QUADRATIC).map(|a| (bending[a], last, None));
    let cubic = partners(CUBIC).flat_map(|b| (0..=b).map(move |a| (bending[a], bending[b], Some(last))));
    [Term::Linear(last)].into_iter().chain(quadratic.chain(cubic).map(Term::Curved)).collect()
}

impl Features {
    pub fn new(points: usize, dimensions: usize, bending: Vec<usize>) -> Self {
        let room = 1 + (0..dimensions).map(|last| terms_ending_in(last, &bending).len()).sum::<usize>();
        let mut features = Self {
            terms: vec![Term::Constant],
            values: Array2::ones((room, points)),
            gram: Array2::zeros((room, room)),
            clipped: vec![],
            bending,
        };
        features.gram[[0, 0]] = points as f64;
        features
    }

    pub fn add_residuals(&mut self, residuals: Array1<f64>) {
        let start = self.terms.len();
        self.terms.extend(terms_ending_in(self.clipped.len(), &self.bending));
        self.clipped.push(residuals.clamp(-REACH, REACH));
        let end = self.terms.len();
        for (term, mut values) in self.terms.iter().zip(self.values.outer_iter_mut()).skip(start) {
            match *term {
                Term::Constant => {}
                Term::Linear(_) => values.assign(&residuals),
                Term::Curved((a, b, c)) => {
                    [a, b].into_iter().chain(c).for_each(|i| values *= &self.clipped[i])
                }
            }
        }
        // Products are fastest with the right factor in rows, at least a vector long.
        let first = start.min(end.saturating_sub(LANES));
        let newest = self.values.slice(s![first..end, ..]).reversed_axes();
        let block = matmul(self.values.slice(s![..end, ..]), newest.as_standard_layout().view());
        let block = block.slice(s![.., start - first..]).reversed_axes();
        self.gram.slice_mut(s![start..end, ..end]).assign(&block);
        self.gram.slice_mut(s![..end, start..end]).assign(&block.t());
    }

    /// Least squares on every linear term and on the curved ones that earn their place, by Gram–Schmidt.
    /// Returns the terms in the order chosen, and a coefficient for every term.
    fn select(&self, target: &Array1<f64>, effective: f64) -> (Vec<usize>, Array1<f64>) {
        let (count, points) = (self.terms.len(), target.len() as f64);
        let values = self.values.slice(s![..count, ..]);
        // What remains of each term's overlap with the target, of its own norm, and of the target's.
        let (mut overlaps, mut norms, mut left) = (
            parallel::dots(values, target.view()),
            self.gram.diag().slice(s![..count]).to_owned(),
            target.dot(target),
        );
        // Each chosen term, its orthonormal version's overlap with every term, and with the target.
        let mut chosen: Vec<(usize, Array1<f64>, f64)> = Vec::new();
        let mut required = (0..count).filter(|&term| !matches!(self.terms[term], Term::Curved(_)));
        loop {
            let is_new = |term: &usize| norms[*term] > 1e-9 * points;
            let gain = |term: usize| overlaps[term].powi(2) / norms[term];
            let worthwhile = |term: &usize| {
                gain(*term) * effective > MIN_GAIN * left && (chosen.len() as f64) < 0.15 * effective
            };
            let best =
                || (0..count).filter(is_new).max_by(|&a, &b| gain(a).total_cmp(&gain(b))).filter(worthwhile);
            let Some(term) = required.find(is_new).or_else(best) else { break };
            let mut direction = self.gram.slice(s![term, ..count]).to_owned();
            chosen.iter().for_each(|(_, earlier, _)| direction.scaled_add(-earlier[term], earlier));
            let (length, along) = (norms[term].sqrt(), overlaps[term] / norms[term].sqrt());
            direction /= length;
            overlaps.scaled_add(-along, &direction);
            norms -= &direction.pow2();
            left -= along * along;
            chosen.push((term, direction, along));
        }

        let mut coefficients = Array1::<f64>::zeros(count);
        for (term, direction, along) in chosen.iter().rev() {
            coefficients[*term] = (along - direction.dot(&coefficients)) / direction[*term];
        }
        (chosen.into_iter().map(|(term, ..)| term).collect(), coefficients)
    }

    /// The step for a parameter whose values are `target`, and its standardised residuals.
    pub fn regress(&self, parameter: usize, target: ArrayView1<f64>, effective: f64) -> (Step, Array1<f64>) {
        let points = target.len() as f64;
        let mean = target.sum() / points;
        let mut residuals = &target - mean;
        let (chosen, coefficients) = self.select(&residuals, effective);
        let mut step = Step {
            parameter,
            constant: mean,
            linear: vec![0.0; self.clipped.len()],
            curved: vec![],
            scale: 0.0,
        };
        for term in chosen {
            residuals.scaled_add(-coefficients[term], &self.values.row(term));
            match self.terms[term] {
                Term::Constant => step.constant += coefficients[term],
                Term::Linear(i) => step.linear[i] = coefficients[term],
                Term::Curved(factors) => step.curved.push((coefficients[term], factors)),
            }
        }
        step.scale = (residuals.dot(&residuals) / points).sqrt().max(SMALLEST_SCALE);
        residuals /= step.scale;
        (step, residuals)
    }
}
