//! A sparse polynomial fit of a table, the transfer function or the CMB spectra, over a box of parameters.
//!
//! Where dark energy varies, the scale-independent growth is divided out first, and the fit also
//! sees its share at early times, which is far from polynomial in w0 and wa.

use lssflow_numerics::linalg::{matmul, solve_least_squares, symmetric_eigen};
use lssflow_numerics::polynomial::{Basis, Powers, greedy_fit};
use lssflow_numerics::random::halton;
use ndarray::{Array2, Axis, aview1, s};
use serde::{Deserialize, Serialize};

use crate::background::Background;
use crate::growth::Growth;
use crate::parameters::{Parameter, Point};
use crate::power::{PowerGrid, Transfer};
use crate::solver::Solver;
use crate::universe::MAX_EARLY_W;
use crate::{Error, Result};

/// The ln a at which the fit sees the share of dark energy.
const EARLY_TIMES: [f64; 2] = [-8.0, -4.5];
/// Shapes of the table with a smaller rms in ln δ are left out.
const FAINTEST_SHAPE: f64 = 3e-7;

/// Where an emulator holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Domain {
    /// The other parameters of the transfer function.
    pub fixed: Point,
    pub ranges: Vec<(Parameter, [f64; 2])>,
}

/// Densities act through their logarithms, which lowers the degree that a fit needs, and so does
/// the neutrino's mass, plus an offset. Returns that offset.
fn logarithm_offset(parameter: Parameter) -> Option<f64> {
    match parameter {
        Parameter::NeutrinoMass => Some(0.05),
        Parameter::Sigma8 => Some(0.0),
        _ => (parameter <= Parameter::OmegaCdm).then_some(0.0),
    }
}

impl Domain {
    fn varies_dark_energy(&self) -> bool {
        self.ranges.iter().any(|(parameter, _)| matches!(parameter, Parameter::W0 | Parameter::Wa))
    }

    /// The parameters at a point of the unit cube. One with too much early dark energy is folded
    /// back to just inside that limit, where the fit is hardest.
    pub fn at(&self, shares: &[f64]) -> Result<Point> {
        let values = self.ranges.iter().zip(shares).map(|(&(parameter, [low, high]), &share)| {
            let value = match logarithm_offset(parameter) {
                Some(offset) => (low + offset) * ((high + offset) / (low + offset)).powf(share) - offset,
                None => low + (high - low) * share,
            };
            (parameter, value.clamp(low, high))
        });
        let point = self.fixed.with(values);
        let universe = point.universe()?;
        let lowest =
            self.fixed.with(self.ranges.iter().map(|&(parameter, [low, _])| (parameter, low))).universe()?;
        let (room, reach) =
            (MAX_EARLY_W - lowest.w0 - lowest.wa, universe.w0 + universe.wa - lowest.w0 - lowest.wa);
        if reach <= room {
            return Ok(point);
        }
        let share = (room / reach).powf(1.3);
        Ok(point.with([
            (Parameter::W0, lowest.w0 + share * (universe.w0 - lowest.w0)),
            (Parameter::Wa, lowest.wa + share * (universe.wa - lowest.wa)),
        ]))
    }

    /// Point `index` of an endless sequence that crowds towards the faces, as Chebyshev nodes do.
    /// A longer fit therefore reuses every solve of a shorter one.
    pub fn node(&self, index: usize) -> Result<Point> {
        let shares = halton(index, self.ranges.len())
            .into_iter()
            .map(|u| 0.5 - 0.5 * (std::f64::consts::PI * u).cos());
        self.at(&shares.collect::<Vec<_>>())
    }

    /// The varied parameters scaled to [−1, 1], then the early shares of dark energy. A point outside is
    /// refused, never extrapolated.
    fn coordinates(&self, point: &Point, background: &Background) -> Result<Vec<f64>> {
        let value_of = |parameter| {
            (point.0.get(&parameter).copied())
                .or_else(|| background.universe.value(parameter))
                .unwrap_or(f64::NAN)
        };
        let outside = |parameter, allowed: String| {
            Error::Invalid(format!(
                "{parameter} = {} is outside the emulator, which holds for {allowed}",
                value_of(parameter)
            ))
        };
        background.universe.check_dark_energy()?;
        let coordinates = self.ranges.iter().map(|&(parameter, [low, high])| {
            let warp = |value: f64| logarithm_offset(parameter).map_or(value, |offset| (value + offset).ln());
            let share = (warp(value_of(parameter)) - warp(low)) / (warp(high) - warp(low));
            (-1e-9..=1.0 + 1e-9)
                .contains(&share)
                .then_some(2.0 * share - 1.0)
                .ok_or_else(|| outside(parameter, format!("{low} to {high}")))
        });
        let mut coordinates: Vec<f64> = coordinates.collect::<Result<_>>()?;
        let mut fixed = self.fixed.0.iter().map(|(&parameter, &value)| (parameter, value));
        if let Some((parameter, value)) =
            fixed.find(|&(parameter, value)| (value_of(parameter) - value).abs() > 1e-12 * value.abs())
        {
            return Err(outside(parameter, format!("{value} only")));
        }
        let early = EARLY_TIMES
            .into_iter()
            .filter(|_| self.varies_dark_energy())
            .map(|ln_a| background.densities(ln_a));
        coordinates.extend(early.map(|densities| densities.dark_energy / densities.total()));
        Ok(coordinates)
    }

    /// Adds `sign` times the scale-independent growth to ln δ.
    fn add_growth(
        &self,
        sign: f64,
        table: &mut Array2<f64>,
        background: &Background,
        grid: Option<&PowerGrid>,
    ) {
        if let Some(grid) = grid.filter(|_| self.varies_dark_energy()) {
            let (growth, mut contrast) =
                (Growth::since_radiation(background), table.slice_mut(s![.., ..grid.shape().1]));
            for (mut row, ln_1pz) in contrast.rows_mut().into_iter().zip(&grid.ln_1pz) {
                row += sign * growth.ln_growth(-ln_1pz);
            }
        }
    }
}

pub struct Emulator {
    pub domain: Domain,
    basis: Basis,
    /// [term, shape]
    pub coefficients: Array2<f64>,
    /// [shape, entry of the transfer table]. The first is the mean, and the rest its principal components.
    pub shapes: Array2<f64>,
}

impl Emulator {
    pub fn new(domain: Domain, terms: &[Powers], coefficients: Array2<f64>, shapes: Array2<f64>) -> Self {
        Self {
            basis: Basis::from_terms(terms.first().map_or(0, Vec::len), terms),
            domain,
            coefficients,
            shapes,
        }
    }

    pub fn terms(&self) -> &[Powers] {
        self.basis.terms()
    }

    /// Least squares on the `terms` monomials that help most. With a `grid`, the tables are transfer functions on it.
    pub fn fit(
        domain: Domain,
        terms: usize,
        solves: &[(Point, Array2<f64>)],
        grid: Option<&PowerGrid>,
    ) -> Result<Self> {
        let (mut points, mut targets) =
            (Vec::new(), Array2::zeros((solves.len(), solves.first().map_or(0, |solve| solve.1.len()))));
        for (mut target, (point, table)) in targets.rows_mut().into_iter().zip(solves) {
            let (background, mut table) = (Background::new(&point.universe()?), table.clone());
            points.extend(domain.coordinates(point, &background)?);
            domain.add_growth(-1.0, &mut table, &background, grid);
            target.assign(&table.flatten());
        }
        let undetermined = || Error::Invalid(format!("{} solves do not determine a fit", solves.len()));
        let mean = targets.mean_axis(Axis(0)).ok_or_else(undetermined)?;
        targets -= &mean;
        let (variances, vectors) =
            symmetric_eigen(matmul(targets.view(), targets.t()).view()).ok_or_else(undetermined)?;
        let floor = (FAINTEST_SHAPE.powi(2) * targets.len() as f64).max(1e-15 * variances[0]);
        let count = variances.iter().take_while(|&&variance| variance > floor).count();
        let (vectors, sizes) = (vectors.slice(s![.., ..count]), variances.slice(s![..count]).sqrt());
        let shapes = ndarray::concatenate![
            Axis(0),
            mean.insert_axis(Axis(0)),
            matmul((&vectors / &sizes).t(), targets.view())
        ];
        let amounts = ndarray::concatenate![Axis(1), Array2::ones((solves.len(), 1)), &vectors * &sizes];

        let points = Array2::from_shape_vec((solves.len(), points.len() / solves.len()), points)
            .map_err(|_| undetermined())?;
        let (basis, coefficients) = greedy_fit(points.t(), amounts.view(), terms);
        Ok(Self { domain, basis, coefficients, shapes: shapes.as_standard_layout().into_owned() })
    }

    /// [term, point]
    fn monomials(&self, points: &[Point]) -> Result<Array2<f64>> {
        let points =
            points.iter().map(|point| self.domain.coordinates(point, &Background::new(&point.universe()?)));
        let points: Vec<Vec<f64>> = points.collect::<Result<_>>()?;
        let shape = (points.first().map_or(0, Vec::len), points.len());
        Ok(self.basis.evaluate(Array2::from_shape_fn(shape, |(i, j)| points[j][i]).view()))
    }

    /// The `count` of `pool` at which a fit to `solved` is least constrained, by the leverage φᵀ(ΦᵀΦ)⁻¹φ.
    pub fn least_constrained(&self, solved: &[Point], pool: &[Point], count: usize) -> Result<Vec<Point>> {
        let inverse = solve_least_squares(self.monomials(solved)?.t(), Array2::eye(solved.len()).view());
        let leverage = matmul(self.monomials(pool)?.t(), inverse.view()).pow2().sum_axis(Axis(1));
        let mut order = Vec::from_iter(0..pool.len());
        order.sort_by(|&a, &b| leverage[b].total_cmp(&leverage[a]));
        Ok(order.into_iter().take(count).map(|index| pool[index].clone()).collect())
    }

    /// The table at a point. Without a `grid`, it is flattened into one row.
    pub fn table(&self, point: &Point, grid: Option<&PowerGrid>) -> Result<Array2<f64>> {
        let background = Background::new(&point.universe()?);
        let terms =
            self.basis.evaluate(aview1(&self.domain.coordinates(point, &background)?).insert_axis(Axis(1)));
        let (rows, least_columns) = grid.map_or((1, 0), PowerGrid::shape);
        let table = matmul(matmul(terms.t(), self.coefficients.view()).view(), self.shapes.view())
            .into_shape_with_order((rows, self.shapes.ncols() / rows))
            .ok()
            .filter(|table| table.ncols() >= least_columns);
        let mut table =
            table.ok_or_else(|| Error::Invalid("the emulator was fitted on another grid".into()))?;
        self.domain.add_growth(1.0, &mut table, &background, grid);
        Ok(table)
    }
}

impl Solver for Emulator {
    fn transfer(&self, point: &Point, grid: &PowerGrid) -> Result<Transfer> {
        self.table(point, Some(grid)).map(Transfer)
    }
}
