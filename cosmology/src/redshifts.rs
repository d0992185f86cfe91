//! The redshift distributions of tomographic bins.

use lssflow_numerics::interpolate::linear;
use ndarray::Array2;

pub use crate::formula::{PhotoZ, Sample};
use crate::{Error, Result};

/// Noise may leave an estimate of n(z) below zero, but not by this share of its galaxies.
const MOST_NEGATIVE: f64 = 0.2;

/// Each bin's n(z) is linear between the nodes `z`, and zero outside them.
#[derive(Clone, Debug)]
pub struct RedshiftBins {
    pub z: Vec<f64>,
    /// [bin, node], with unit integral.
    pub density: Array2<f64>,
    /// Each bin's share of the galaxies.
    pub shares: Vec<f64>,
    /// Where each bin's galaxy bias applies, if b(z) is interpolated.
    pub centres: Vec<f64>,
    /// Where one bin's bias gives way to the next, if b(z) has steps.
    pub steps: Vec<f64>,
}

/// The galaxies of a survey.
#[derive(Clone, Debug)]
pub enum Samples {
    /// One sample gives both shear and positions.
    Shared(RedshiftBins),
    Separate {
        sources: Option<RedshiftBins>,
        lenses: Option<RedshiftBins>,
    },
}

impl Samples {
    /// The sources, then the lenses.
    pub fn both(&self) -> [Option<&RedshiftBins>; 2] {
        match self {
            Self::Shared(bins) => [Some(bins); 2],
            Self::Separate { sources, lenses } => [sources.as_ref(), lenses.as_ref()],
        }
    }

    pub fn counts(&self) -> [usize; 2] {
        self.both().map(|bins| bins.map_or(0, RedshiftBins::count))
    }

    /// Every distinct bin on one grid, and the bin of each field.
    pub(crate) fn stacked(&self) -> Result<(RedshiftBins, Vec<usize>)> {
        if let Self::Shared(bins) = self {
            return Ok((bins.clone(), (0..bins.count()).chain(0..bins.count()).collect()));
        }
        let rows = self
            .both()
            .into_iter()
            .flatten()
            .flat_map(|bins| bins.density.rows().into_iter().map(|row| (bins.z.clone(), row.to_vec())));
        let bins = RedshiftBins::from_curves(&rows.collect::<Vec<_>>())?;
        Ok((bins.clone(), (0..bins.count()).collect()))
    }
}

fn trapezoid(z: &[f64], values: impl Fn(usize) -> f64) -> f64 {
    (1..z.len()).map(|i| 0.5 * (values(i - 1) + values(i)) * (z[i] - z[i - 1])).sum()
}

impl RedshiftBins {
    /// Equally populated bins from a table in any normalisation, centred on their mean redshifts.
    pub fn from_table(z: Vec<f64>, density: Array2<f64>) -> Result<Self> {
        let shares = vec![1.0 / density.nrows() as f64; density.nrows()];
        let mut bins = Self { z, density, shares, centres: vec![], steps: vec![] }.normalised()?;
        bins.centres = (0..bins.count()).map(|bin| bins.mean_and_width(bin).0).collect();
        bins.steps = bins.centres.windows(2).map(|pair| 0.5 * (pair[0] + pair[1])).collect();
        Ok(bins)
    }

    /// As [`RedshiftBins::from_table`], from one (z, n) for each bin, on any grids.
    pub fn from_curves(curves: &[(Vec<f64>, Vec<f64>)]) -> Result<Self> {
        // A curve that ends before the others do drops to zero within this.
        const GAP: f64 = 1e-9;
        let ends = |z: &[f64]| [z[0], z[z.len() - 1]];
        let [low, high] =
            curves.iter().map(|(z, _)| ends(z)).fold([f64::MAX, 0.0], |[a, b], [c, d]| [a.min(c), b.max(d)]);
        let drops = curves
            .iter()
            .flat_map(|(z, _)| [ends(z)[0] - GAP, ends(z)[1] + GAP])
            .filter(|z| (low..high).contains(z));
        let mut grid: Vec<f64> = curves.iter().flat_map(|(z, _)| z.iter().copied()).chain(drops).collect();
        grid.sort_by(f64::total_cmp);
        grid.dedup();
        let density = Array2::from_shape_fn((curves.len(), grid.len()), |(bin, node)| {
            let (z, n) = &curves[bin];
            if (z[0]..=z[z.len() - 1]).contains(&grid[node]) { linear(z, n, grid[node]) } else { 0.0 }
        });
        Self::from_table(grid, density)
    }

    pub(crate) fn normalised(mut self) -> Result<Self> {
        for (bin, mut n) in self.density.rows_mut().into_iter().enumerate() {
            let (total, negative) = (trapezoid(&self.z, |i| n[i]), trapezoid(&self.z, |i| (-n[i]).max(0.0)));
            if negative > MOST_NEGATIVE * (total + negative) {
                return Err(Error::Invalid(format!(
                    "bin {} is largely negative, so it is no distribution",
                    bin + 1
                )));
            } else if !(total.is_normal() && self.shares[bin] > 1e-9) {
                return Err(Error::Invalid(format!("bin {} has no galaxies", bin + 1)));
            }
            n /= total;
        }
        Ok(self)
    }

    /// The mean redshift of a bin, and the rms about it.
    pub fn mean_and_width(&self, bin: usize) -> (f64, f64) {
        let (z, n) = (&self.z, self.density.row(bin));
        // Simpson's rule is exact here, so the result is the same on any grid that has these nodes.
        let moment = |power: i32| {
            let cell = |i: usize| {
                let middle = (0.5 * (z[i - 1] + z[i])).powi(power) * 0.5 * (n[i - 1] + n[i]);
                (z[i - 1].powi(power) * n[i - 1] + 4.0 * middle + z[i].powi(power) * n[i]) * (z[i] - z[i - 1])
                    / 6.0
            };
            (1..z.len()).map(cell).sum::<f64>()
        };
        let mean = moment(1);
        (mean, (moment(2) - mean * mean).max(0.0).sqrt())
    }

    /// The share of a bin below each multiple of `step`, until all of it is.
    pub(crate) fn cumulative(&self, bin: usize, step: f64) -> Vec<f64> {
        let (z, n, mut node, mut below) = (&self.z, self.density.row(bin), 0, 0.0);
        let share = |index: usize| {
            let at = step * index as f64;
            while node + 1 < z.len() && z[node + 1] <= at {
                below += 0.5 * (n[node] + n[node + 1]) * (z[node + 1] - z[node]);
                node += 1;
            }
            let Some(next) = z.get(node + 1).filter(|_| at > z[node]) else { return below };
            below
                + (at - z[node])
                    * (n[node] + 0.5 * (n[node + 1] - n[node]) * (at - z[node]) / (next - z[node]))
        };
        (0..(z[z.len() - 1] / step) as usize + 3).map(share).collect()
    }

    pub fn count(&self) -> usize {
        self.density.nrows()
    }

    /// One b(z) for all bins makes sense only if they go from near to far.
    pub fn check_order(&self) -> Result<()> {
        let Some(i) = self.centres.windows(2).position(|pair| pair[1] <= pair[0]) else { return Ok(()) };
        Err(Error::Invalid(format!(
            "bin {} has mean redshift {:.3}, not above that of bin {} ({:.3}); put the bins from near to far, or set model.galaxy_bias to per_bin",
            i + 2,
            self.centres[i + 1],
            i + 1,
            self.centres[i]
        )))
    }

    pub fn share_beyond(&self, bin: usize, z: f64) -> f64 {
        let first = self.z.partition_point(|&node| node <= z);
        trapezoid(&self.z[first..], |i| self.density[[bin, first + i]])
    }

    /// Refuses a bin with over 0.1% of its galaxies beyond the model's last redshift.
    pub fn check_within(&self, z_max: f64) -> Result<()> {
        for bin in 0..self.count() {
            let beyond = self.share_beyond(bin, z_max);
            if beyond > 1e-3 {
                return Err(Error::Invalid(format!(
                    "bin {} has {:.1}% of its galaxies beyond z = {z_max}; raise model.z.max",
                    bin + 1,
                    100.0 * beyond
                )));
            }
        }
        Ok(())
    }
}
