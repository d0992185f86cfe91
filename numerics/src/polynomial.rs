//! Multivariate monomial bases, meant for variables scaled to [−1, 1].

use std::collections::HashMap;
use std::ops::Mul;

use ndarray::{Array2, ArrayView2};

use crate::linalg::{matmul, solve_positive};

/// A monomial's power of each variable.
pub type Powers = Vec<u8>;

/// A set of monomials that holds every divisor of each, so a term costs one multiplication and
/// derivatives stay inside the set.
#[derive(Clone, Debug)]
pub struct Basis {
    terms: Vec<Powers>,
    index: HashMap<Powers, usize>,
    /// Term i + 1 is (an earlier term) × (a variable). Term 0 is the constant.
    recipe: Vec<(usize, usize)>,
}

impl Basis {
    /// Every monomial of total degree up to `degree`.
    pub fn total_degree(variables: usize, degree: usize) -> Self {
        let constant = vec![0; variables];
        let mut basis = Self { terms: vec![constant.clone()], index: [(constant, 0)].into(), recipe: vec![] };
        for _ in 0..degree {
            basis.neighbours().iter().for_each(|powers| basis.insert(powers));
        }
        basis
    }

    /// Rebuilds a basis, in the same order, from its own [`Basis::terms`].
    pub fn from_terms(variables: usize, terms: &[Powers]) -> Self {
        let mut basis = Self::total_degree(variables, 0);
        terms.iter().for_each(|powers| basis.insert(powers));
        basis
    }

    pub fn terms(&self) -> &[Powers] {
        &self.terms
    }

    /// Adds a monomial after any of its divisors that are missing.
    pub fn insert(&mut self, powers: &[u8]) {
        if self.index.contains_key(powers) {
            return;
        }
        let mut recipe = (0, 0);
        for variable in (0..powers.len()).filter(|&variable| powers[variable] > 0) {
            let divisor = shifted(powers, variable, -1);
            self.insert(&divisor);
            recipe = (self.index[&divisor], variable);
        }
        self.index.insert(powers.to_vec(), self.terms.len());
        self.terms.push(powers.to_vec());
        self.recipe.push(recipe);
    }

    /// The monomials outside the set that are a term times one variable, sorted.
    pub fn neighbours(&self) -> Vec<Powers> {
        let mut found: Vec<Powers> = (self.terms.iter())
            .flat_map(|term| (0..term.len()).map(|variable| shifted(term, variable, 1)))
            .filter(|powers| !self.index.contains_key(powers))
            .collect();
        found.sort();
        found.dedup();
        found
    }

    /// For each term that holds `variable`: (term, factor, lower term), with
    /// ∂term/∂variable = factor × lower term.
    pub fn derivative(&self, variable: usize) -> impl Iterator<Item = (usize, f64, usize)> {
        let holders = self.terms.iter().enumerate().filter(move |(_, powers)| powers[variable] > 0);
        holders.map(move |(term, powers)| {
            (term, f64::from(powers[variable]), self.index[&shifted(powers, variable, -1)])
        })
    }

    /// Each term's value, [term, point], at `points`, [variable, point].
    #[inline(always)]
    pub fn evaluate<T: Copy + From<u8> + Mul<Output = T>>(&self, points: ArrayView2<T>) -> Array2<T> {
        let count = points.ncols();
        let points = points.as_standard_layout();
        let points = points.as_slice().expect("standard layout");
        let mut values = vec![T::from(1); self.terms.len() * count];
        for (i, &(earlier, variable)) in self.recipe.iter().enumerate() {
            let (done, rest) = values.split_at_mut((i + 1) * count);
            let factors = done[earlier * count..].iter().zip(&points[variable * count..]);
            for (value, (&a, &b)) in rest[..count].iter_mut().zip(factors) {
                *value = a * b;
            }
        }
        Array2::from_shape_vec((self.terms.len(), count), values).expect("sized above")
    }
}

fn shifted(powers: &[u8], variable: usize, by: i8) -> Powers {
    let mut powers = powers.to_vec();
    powers[variable] = powers[variable].saturating_add_signed(by);
    powers
}

/// Least-squares coefficients, [term, output], from `terms`, [term, point], and `targets`,
/// [point, output]. `None` if the points do not determine them.
pub fn least_squares(terms: ArrayView2<f64>, targets: ArrayView2<f64>) -> Option<Array2<f64>> {
    solve_positive(matmul(terms, terms.t()).view(), matmul(terms, targets).view())
}
