//! Bandpower windows: each measured number is a weighted sum of C_ℓ, with the weights as given.

use std::ops::Range;

use lssflow_numerics::interpolate::cubic_weights;
use lssflow_numerics::linspace;
use ndarray::{Array2, Array3, ArrayView2, s};

use crate::layout::DataLayout;

/// Theory is computed at multipoles that are even in ln(ℓ + OFFSET), closely enough for the wiggles.
const OFFSET: f64 = 5.0;
const STEP: f64 = 0.04;

/// One measured number.
pub struct Band {
    /// What scale cuts go by.
    pub ell: f64,
    /// (ℓ, weight)
    pub window: std::sync::Arc<[(f64, f64)]>,
}

#[derive(Clone)]
pub struct Windows {
    /// Where the theory is computed.
    pub nodes: Vec<f64>,
    /// [spectrum, band, node], with zeros for the bands that a spectrum lacks.
    pub weights: Array3<f64>,
    /// The ℓ of each band of each spectrum.
    pub bands: Vec<Vec<f64>>,
    /// The nodes that each row of `weights` reaches.
    spans: Array2<Range<usize>>,
}

/// All that any window names, in rising order.
fn distinct_multipoles(spectra: &[Vec<Band>]) -> Vec<f64> {
    let mut nodes: Vec<f64> = Vec::new();
    for band in spectra.iter().flatten() {
        nodes.extend(band.window.iter().map(|point| point.0));
        if nodes.len() > 100_000 {
            nodes.sort_by(f64::total_cmp);
            nodes.dedup();
        }
    }
    nodes.sort_by(f64::total_cmp);
    nodes.dedup();
    nodes
}

impl Windows {
    /// `spectra` is in the order of the data vector, and has at least one band.
    pub fn from_bands(spectra: &[Vec<Band>]) -> Self {
        let mut nodes = distinct_multipoles(spectra);
        let [first, last] = [nodes[0], nodes[nodes.len() - 1]].map(|ell| (ell + OFFSET).ln());
        let count = ((last - first) / STEP).ceil() as usize + 4;
        let is_exact = nodes.len() <= count;
        if !is_exact {
            nodes = linspace(first, last, count).map(|u| (u.exp() - OFFSET).max(0.0)).collect();
        }
        let mut weights =
            Array3::zeros((spectra.len(), spectra.iter().map(Vec::len).max().unwrap_or(0), nodes.len()));
        for (mut weights, bands) in weights.outer_iter_mut().zip(spectra) {
            for (mut weights, band) in weights.outer_iter_mut().zip(bands) {
                for &(ell, weight) in band.window.iter() {
                    if is_exact {
                        weights[nodes.partition_point(|&node| node < ell)] += weight;
                        continue;
                    }
                    // (ℓ + OFFSET) C_ℓ is the flatter function to interpolate.
                    let (start, cubic) = cubic_weights(
                        ((ell + OFFSET).ln() - first) / (last - first) * (count - 1) as f64,
                        count,
                    );
                    (start..).zip(cubic).for_each(|(node, cubic)| {
                        weights[node] += weight * cubic * (nodes[node] + OFFSET) / (ell + OFFSET)
                    });
                }
            }
        }
        Self::new(
            nodes,
            weights,
            spectra.iter().map(|bands| bands.iter().map(|band| band.ell).collect()).collect(),
        )
    }

    pub fn new(nodes: Vec<f64>, weights: Array3<f64>, bands: Vec<Vec<f64>>) -> Self {
        let spans = weights.map_axis(ndarray::Axis(2), |row| {
            let is_used = |weight: &f64| *weight != 0.0;
            row.iter().position(is_used).unwrap_or(0)
                ..row.iter().rposition(is_used).map_or(0, |last| last + 1)
        });
        Self { nodes, weights, bands, spans }
    }

    /// Its rows are the bands of the spectrum that has most.
    pub fn layout(&self, [source_bins, lens_bins]: [usize; 2]) -> DataLayout {
        let ell = self.bands.iter().rev().max_by_key(|bands| bands.len()).cloned().unwrap_or_default();
        let spacing = |i: usize| {
            let (before, after) = (i.saturating_sub(1), (i + 1).min(ell.len() - 1));
            ((ell[after] - ell[before]) / (after - before).max(1) as f64).max(1.0)
        };
        DataLayout {
            source_bins,
            lens_bins,
            delta_ell: (0..ell.len()).map(spacing).collect(),
            ell,
            bands: Some(self.bands.clone()),
        }
    }

    /// [node, spectrum] → [band, spectrum]
    pub fn apply(&self, cls: ArrayView2<f64>) -> Array2<f64> {
        let cls = cls.t().as_standard_layout().into_owned();
        Array2::from_shape_fn((self.spans.ncols(), self.spans.nrows()), |(band, spectrum)| {
            let span = self.spans[[spectrum, band]].clone();
            self.weights.slice(s![spectrum, band, span.clone()]).dot(&cls.slice(s![spectrum, span]))
        })
    }
}
