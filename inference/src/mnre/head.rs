//! One ratio estimator: a classifier of true values against draws from the reference. Its logit
//! converges to ln (posterior / reference) (arXiv:2403.14750, Eqs. 2.7–2.9).

use lssflow_numerics::random::Stream;
use lssflow_numerics::simd::{dispatch, exp, ln};
use ndarray::{Array2, ArrayView2, Axis, s};

use super::mlp::{Adam, Mlp, Workspace};
use super::summary::{Frame, Reference, Summary};

/// The local reference's width, in units of the frame.
const CONTRAST_WIDTH: f32 = 1.5;
/// Whitened coordinates are clipped here before the network sees them.
const REACH: f32 = 7.0;

/// Noisy simulations, ready for any head. Every array is [·, row].
pub struct Batch {
    pub features: Array2<f32>,
    pub truths: Array2<f32>,
    /// Two draws a row: unit normals for a local reference, else uniform on [−1, 1].
    pub contrasts: Array2<f32>,
}

#[derive(Clone)]
pub struct Head {
    /// One or two indices into the quantities.
    pub quantities: Vec<usize>,
    pub network: Mlp,
    optimiser: Adam,
    reference: Reference,
    /// Each quantity's support is ± this.
    limits: Vec<f32>,
}

/// u, and its products u_i u_j.
fn coordinate_inputs(reference: Reference, dimensions: usize) -> usize {
    if reference == Reference::Local { 3 * dimensions - 1 } else { dimensions }
}

impl Head {
    /// The first `parameters` quantities are bounded by the prior; derived ones are not.
    pub fn new(
        quantities: Vec<usize>,
        parameters: usize,
        summary: &dyn Summary,
        hidden: &[usize],
        stream: &mut Stream,
    ) -> Self {
        let reference = summary.reference();
        let inputs = coordinate_inputs(reference, quantities.len()) + summary.context_len(quantities.len());
        let limit = |&quantity: &usize| {
            if quantity < parameters || reference == Reference::Uniform { 1.0 } else { f32::INFINITY }
        };
        Self {
            network: Mlp::new([&[inputs], hidden, &[1]].concat(), 0.0, stream),
            optimiser: Adam::default(),
            limits: quantities.iter().map(limit).collect(),
            quantities,
            reference,
        }
    }

    pub fn limit(&self, dimension: usize) -> f64 {
        f64::from(self.limits[dimension])
    }

    /// The network's output at whitened coordinates `u`, [dimension, point]. The points cycle
    /// through the frame's rows.
    fn correction<'a>(&self, frame: &Frame, u: &Array2<f32>, work: &'a mut Workspace) -> &'a [f32] {
        let (dimensions, points) = u.dim();
        let input = self.network.input(work, points);
        let (coordinates, context) =
            input.split_at_mut(coordinate_inputs(self.reference, dimensions) * points);
        let (linear, products) = coordinates.split_at_mut(dimensions * points);
        dispatch(
            #[inline(always)]
            || {
                let u = u.as_slice().expect("standard layout");
                linear.iter_mut().zip(u).for_each(|(input, u)| *input = u.clamp(-REACH, REACH));
                for (product, (i, j)) in products.chunks_mut(points).zip([(0, 0), (0, 1), (1, 1)]) {
                    let factors = linear[i * points..].iter().zip(&linear[j * points..]);
                    product.iter_mut().zip(factors).for_each(|(product, (a, b))| *product = 0.25 * a * b);
                }
            },
        );
        for (input, values) in context.chunks_mut(points).zip(frame.context.rows()) {
            match values.to_slice().expect("standard layout") {
                &[value] => input.fill(value),
                values => input.chunks_mut(values.len()).for_each(|input| input.copy_from_slice(values)),
            }
        }
        self.network.forward(work)
    }

    /// ln posterior, up to a constant, at `values`, [dimension, point], for a frame of one row.
    pub fn ln_posterior(&self, frame: &Frame, values: ArrayView2<f32>, work: &mut Workspace) -> Vec<f32> {
        let u = whiten(frame, values);
        let gaussian = if self.reference == Reference::Local { 0.5 } else { 0.0 };
        let squares = u.pow2().sum_axis(Axis(0));
        self.correction(frame, &u, work)
            .iter()
            .zip(squares)
            .map(|(correction, square)| correction - gaussian * square)
            .collect()
    }

    /// The mean binary cross-entropy of a batch, and its gradient by the logits.
    pub fn loss(&self, summary: &dyn Summary, batch: &Batch, work: &mut Workspace) -> (f64, Vec<f32>) {
        let (dimensions, rows) = (self.quantities.len(), batch.truths.ncols());
        let frame = summary.frame(batch.features.view(), &self.quantities);
        let draws = batch.contrasts.slice(s![..dimensions, ..]);
        // True values fill the first half of the points, contrasts the second.
        let mut u = Array2::zeros((dimensions, 2 * rows));
        u.slice_mut(s![.., ..rows])
            .assign(&whiten(&frame, batch.truths.select(Axis(0), &self.quantities).view()));
        let (mut weights, mut logits) = (vec![0.5 / rows as f32; 2 * rows], vec![0.0; 2 * rows]);
        match self.reference {
            Reference::Uniform => u.slice_mut(s![.., rows..]).assign(&whiten(&frame, draws)),
            Reference::Local => {
                let contrasts = &draws * CONTRAST_WIDTH;
                u.slice_mut(s![.., rows..]).assign(&contrasts);
                // Outside the prior the posterior is known to vanish: there is nothing to learn.
                for (values, &limit) in colour(&frame, contrasts).rows().into_iter().zip(&self.limits) {
                    let values = values.to_slice().expect("standard layout");
                    weights[rows..]
                        .iter_mut()
                        .zip(values)
                        .for_each(|(weight, value)| *weight *= f32::from(value.abs() <= limit));
                }
                // ln (unit Gaussian / reference), which the network corrects.
                let (offset, curvature) = (CONTRAST_WIDTH.ln(), 0.5 * (1.0 - CONTRAST_WIDTH.powi(-2)));
                for u in u.rows() {
                    let u = u.to_slice().expect("standard layout");
                    logits.iter_mut().zip(u).for_each(|(logit, u)| *logit += offset - curvature * u * u);
                }
            }
        }
        let corrections = self.correction(&frame, &u, work);
        dispatch(
            #[inline(always)]
            || {
                for (point, ((logit, correction), weight)) in
                    logits.iter_mut().zip(corrections).zip(&mut weights).enumerate()
                {
                    let sign = if point < rows { -1.0 } else { 1.0 };
                    // The clamp keeps gradients clear of subnormal numbers.
                    let odds = exp(f64::from(sign * (*logit + correction)).clamp(-30.0, 30.0));
                    *logit = *weight * sign * (odds / (1.0 + odds)) as f32;
                    *weight *= ln(1.0 + odds) as f32;
                }
            },
        );
        (f64::from(ndarray::aview1(&weights).sum()), logits)
    }

    /// One optimiser step. Returns the loss and, if asked, its gradient by the context.
    pub fn train(
        &mut self,
        summary: &dyn Summary,
        batch: &Batch,
        rate: f32,
        by_context: bool,
        work: &mut Workspace,
    ) -> (f64, Array2<f32>) {
        let (loss, by_logit) = self.loss(summary, batch, work);
        let (dimensions, rows) = (self.quantities.len(), batch.truths.ncols());
        let unwanted = if by_context { 0 } else { summary.context_len(dimensions) };
        let by_input =
            self.network.backward(work, &by_logit, coordinate_inputs(self.reference, dimensions) + unwanted);
        let halves = ndarray::ArrayView3::from_shape((by_input.len() / (2 * rows), 2, rows), by_input)
            .expect("whole rows");
        let gradient = halves.sum_axis(Axis(1));
        self.optimiser.step(&mut self.network, work, rate);
        (loss, gradient)
    }
}

/// u = L⁻¹ (θ − centre)
fn whiten(frame: &Frame, values: ArrayView2<f32>) -> Array2<f32> {
    let mut u = (&values - &frame.centre).as_standard_layout().into_owned();
    let (mut first, mut second) = u.view_mut().split_at(Axis(0), 1);
    first /= &frame.lower.row(0);
    if !second.is_empty() {
        second -= &(&first * &frame.lower.row(1));
        second /= &frame.lower.row(2);
    }
    u
}

/// θ = centre + L u
fn colour(frame: &Frame, mut u: Array2<f32>) -> Array2<f32> {
    let (mut first, mut second) = u.view_mut().split_at(Axis(0), 1);
    if !second.is_empty() {
        second *= &frame.lower.row(2);
        second += &(&first * &frame.lower.row(1));
    }
    first *= &frame.lower.row(0);
    u + &frame.centre
}
