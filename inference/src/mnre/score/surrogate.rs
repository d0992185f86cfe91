//! Evaluates the fit to the simulations, with the derivatives that the simulator does not supply.

use std::collections::BTreeMap;

use lssflow_numerics::linalg::{matmul, matmul_into};
use lssflow_numerics::polynomial::{Basis, Powers};
use lssflow_numerics::simd::dispatch;
use ndarray::{Array1, Array2, Array3, ArrayView2, Axis};

use super::warp::Warp;

/// Some terms, and their coefficients as [output, term].
type Series = (Vec<usize>, Array2<f32>);

/// From [term, output]. Products are fastest with each output's coefficients together.
fn by_output(coefficients: ArrayView2<f32>) -> Array2<f32> {
    coefficients.t().as_standard_layout().into_owned()
}

pub struct Surrogate {
    basis: Basis,
    pub warps: Vec<Warp>,
    /// The value, then the derivative by each parameter.
    series: Vec<Series>,
    /// The terms, grouped by their powers of the warped parameters.
    by_warped: (Vec<Powers>, Vec<Series>),
}

impl Surrogate {
    pub fn new(basis: Basis, warps: Vec<Warp>, coefficients: ArrayView2<f32>) -> Self {
        let mut series = vec![((0..basis.terms().len()).collect(), by_output(coefficients))];
        series.extend((0..basis.terms()[0].len()).map(|variable| {
            let entries: Vec<_> = basis.derivative(variable).collect();
            let terms: Vec<usize> = entries.iter().map(|entry| entry.0).collect();
            let factors: Array1<f32> = entries.iter().map(|entry| entry.1 as f32).collect();
            (
                entries.iter().map(|entry| entry.2).collect(),
                by_output(coefficients.select(Axis(0), &terms).view()) * factors,
            )
        }));
        let mut groups = BTreeMap::<Powers, Vec<usize>>::new();
        for (term, powers) in basis.terms().iter().enumerate().filter(|_| !warps.is_empty()) {
            groups.entry(warps.iter().map(|warp| powers[warp.parameter]).collect()).or_default().push(term);
        }
        let of_group = |(powers, terms): (Powers, Vec<usize>)| {
            (powers, (terms.clone(), by_output(coefficients.select(Axis(0), &terms).view())))
        };
        Self { by_warped: groups.into_iter().map(of_group).unzip(), basis, warps, series }
    }

    /// [term, row]
    fn terms(&self, parameters: ArrayView2<f32>) -> Array2<f32> {
        let mut parameters = parameters.to_owned();
        self.warps.iter().for_each(|warp| {
            parameters.row_mut(warp.parameter).mapv_inplace(|x| warp.at(x.into())[0] as f32)
        });
        // Zero would do no harm, but high powers of a tiny value are subnormal, and slow.
        parameters.mapv_inplace(|x| if x.abs() < 1e-4 { 0.0 } else { x });
        dispatch(
            #[inline(always)]
            || self.basis.evaluate(parameters.view()),
        )
    }

    /// [parameter, row] → [output, row]
    pub fn values(&self, parameters: ArrayView2<f32>) -> Array2<f32> {
        matmul(self.series[0].1.view(), self.terms(parameters).view())
    }

    /// Each of some series at `parameters`, as [series, output, row].
    fn sum(&self, series: &[Series], parameters: ArrayView2<f32>) -> Array3<f32> {
        let (rows, terms) = (parameters.ncols(), self.terms(parameters));
        let terms = terms.as_slice().expect("standard layout");
        let mut sums = Array3::zeros((series.len(), self.series[0].1.nrows(), rows));
        let mut gathered = Vec::with_capacity(terms.len());
        for (out, (needed, coefficients)) in sums.outer_iter_mut().zip(series) {
            gathered.clear();
            needed.iter().for_each(|term| gathered.extend_from_slice(&terms[term * rows..][..rows]));
            matmul_into(
                out,
                coefficients.view(),
                ArrayView2::from_shape((needed.len(), rows), &gathered).expect("whole rows"),
            );
        }
        sums
    }

    /// At `parameters`, [parameter, row]: the value and then each derivative, as [·, output, row].
    pub fn expand(&self, parameters: ArrayView2<f32>) -> Array3<f32> {
        let mut expansion = self.sum(&self.series, parameters);
        for warp in &self.warps {
            let mut derivatives = expansion.index_axis_mut(Axis(0), warp.parameter + 1);
            derivatives *= &parameters.row(warp.parameter).mapv(|x| warp.at(x.into())[1] as f32);
        }
        expansion
    }

    /// The powers of each monomial in the warped parameters, from the constant on.
    pub fn warped_powers(&self) -> impl Iterator<Item = &Powers> {
        self.by_warped.0.iter()
    }

    /// The coefficients of those monomials, with the other parameters fixed, as [monomial, output, row].
    pub fn in_warped(&self, parameters: ArrayView2<f32>) -> Array3<f32> {
        let mut parameters = parameters.to_owned();
        self.warps.iter().for_each(|warp| parameters.row_mut(warp.parameter).fill(1.0));
        self.sum(&self.by_warped.1, parameters.view())
    }
}
