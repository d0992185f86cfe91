//! Learned bounds on a likelihood contour, with known volumes.

use std::f64::consts::PI;

use lssflow_numerics::random::Stream;
use ndarray::{Array1, Array2};
use rayon::prelude::*;
use serde::Serialize;

use super::screen::Screen;
use crate::sampling::map::Map;
use crate::sampling::table;

/// Fewer points than this say too little about where a cluster ends.
const FEWEST_TEST_POINTS: usize = 16;

/// A box in the first parameters of a [`Map`], which still span the prior, times a ball in the
/// residuals of the rest. It may reach outside the unit cube.
#[derive(Clone, Debug, Serialize)]
pub struct Region {
    map: Map,
    /// Each boxed parameter and its range.
    sides: Vec<(usize, [f64; 2])>,
    radius: f64,
    /// Turns some draws away. They still count towards the volume, as those outside the cube do.
    screen: Option<Screen>,
    pub ln_volume: f64,
}

/// Of the unit ball, by V(n) = V(n − 2) 2π/n.
fn ln_ball_volume(dimensions: usize) -> f64 {
    let steps = (2..=dimensions).rev().step_by(2).map(|n| (2.0 * PI / n as f64).ln());
    steps.sum::<f64>() + (dimensions % 2) as f64 * 2f64.ln()
}

impl Region {
    pub fn unit_cube(dimensions: usize) -> Self {
        let map = Map::gaussian(Array1::zeros(dimensions).view(), Array2::eye(dimensions).view())
            .expect("the identity");
        Self {
            map,
            sides: (0..dimensions).map(|i| (i, [0.0, 1.0])).collect(),
            radius: 0.0,
            screen: None,
            ln_volume: 0.0,
        }
    }

    /// The shape comes from the dead points, and the size from the live ones. Those took no part in
    /// the fit, so overfitting cannot cut off the contour.
    fn fit(cluster: &Cluster) -> Option<Self> {
        let (test, train) = cluster.points.split_at_checked(cluster.live.max(FEWEST_TEST_POINTS))?;
        let dimensions = test[0].len();
        if train.len() < 5 * (dimensions + 1) {
            return None;
        }
        let map = Map::fit(table(train.iter().copied()).view(), train.len() as f64);
        // The largest |u|² over the steps from each one on.
        let mut squares = vec![0f64; dimensions + 1];
        for point in test {
            let mut sum = 0.0;
            for (largest, u) in squares.iter_mut().zip(map.residuals(point)).rev() {
                sum += u * u;
                *largest = largest.max(sum);
            }
        }
        let slack = 10.0 / test.len() as f64;
        let side = |(parameter, _): (usize, f64)| {
            let (low, high) = test.iter().fold((1f64, 0f64), |(low, high), point| {
                (low.min(point[parameter]), high.max(point[parameter]))
            });
            let margin = (0.04 + 0.5 * slack) * (high - low);
            (parameter, [(low - margin).max(0.0), (high + margin).min(1.0)])
        };
        let sides: Vec<_> = map.steps().map(side).collect();
        let options = (0..=dimensions).map(|boxed| {
            let round = (dimensions - boxed) as f64;
            let radius = squares[boxed].sqrt() * (1.25 + 3.0 * slack).powf(1.0 / round.max(1.0));
            let ball = ln_ball_volume(dimensions - boxed)
                + map.steps().skip(boxed).map(|(_, scale)| (scale * radius).ln()).sum::<f64>();
            (
                boxed,
                radius,
                ball + sides[..boxed].iter().map(|(_, [low, high])| (high - low).ln()).sum::<f64>(),
            )
        });
        let (boxed, radius, ln_volume) =
            options.filter(|option| option.2.is_finite()).min_by(|a, b| a.2.total_cmp(&b.2))?;
        Some(Self { sides: sides[..boxed].to_vec(), map, radius, screen: None, ln_volume })
    }

    /// Puts a uniform draw in `x`, and returns whether it lies in the unit cube and passes the screen.
    pub fn draw(&self, stream: &mut Stream, u: &mut [f64], x: &mut [f64]) -> bool {
        self.sides.iter().for_each(|&(parameter, [low, high])| x[parameter] = stream.between(low, high));
        let ball = &mut u[self.sides.len()..];
        ball.iter_mut().for_each(|u| *u = stream.normal());
        let scale = self.radius * stream.uniform().powf(1.0 / ball.len() as f64)
            / ball.iter().map(|u| u * u).sum::<f64>().sqrt();
        ball.iter_mut().for_each(|u| *u *= scale);
        self.map.complete(self.sides.len(), u, x)
            && self.screen.as_ref().is_none_or(|screen| screen.passes(u))
    }

    pub fn contains(&self, x: &[f64]) -> bool {
        if !self.sides.iter().all(|&(parameter, [low, high])| (low..=high).contains(&x[parameter])) {
            return false;
        }
        let u = self.map.residuals(x);
        let is_in_ball =
            u[self.sides.len()..].iter().map(|u| u * u).sum::<f64>() <= self.radius * self.radius;
        is_in_ball && self.screen.as_ref().is_none_or(|screen| screen.passes(&u))
    }

    /// For a region that holds the whole `cluster`, whose points have ln L of `heights`.
    pub fn fit_screen(&mut self, cluster: &Cluster, heights: impl Iterator<Item = f64>) {
        let points: Vec<_> = cluster
            .points
            .par_iter()
            .map(|point| self.map.residuals(point))
            .zip(Vec::from_iter(heights))
            .collect();
        self.screen = Screen::fit(&points[..cluster.live], &points[cluster.live..]);
    }
}

/// Points by falling likelihood. The first `live` are live, and the rest died lately.
pub struct Cluster<'a> {
    pub points: Vec<&'a [f64]>,
    pub live: usize,
}

pub fn squared_distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum()
}

pub fn ln_total_volume(regions: &[Region]) -> f64 {
    super::ln_sum(regions.iter().map(|region| region.ln_volume))
}

impl Cluster<'_> {
    /// Regions that together hold the live points: one for each mode or arc that pays its way.
    pub fn cover(&self) -> Option<Vec<Region>> {
        let (whole, halves) = rayon::join(|| Region::fit(self), || self.halves());
        whole.map(|whole| self.refine(whole, halves))
    }

    /// Also their regions, if each has one.
    fn halves(&self) -> (Vec<Self>, Option<Vec<Region>>) {
        let halves: Vec<Self> = self.split().into_iter().filter(|half| half.live > 0).collect();
        let fitted = halves.par_iter().map(Region::fit).collect();
        (halves, fitted)
    }

    fn refine(&self, whole: Region, (halves, fitted): (Vec<Self>, Option<Vec<Region>>)) -> Vec<Region> {
        // Halving a field of modes gains nothing at first, so look on unless it clearly loses.
        let Some(fitted) = fitted.filter(|fitted| {
            halves.iter().all(|half| half.points.len() < self.points.len())
                && ln_total_volume(fitted) < whole.ln_volume + 1.6f64.ln()
        }) else {
            return vec![whole];
        };
        let pieces: Vec<Region> = halves
            .par_iter()
            .zip(fitted)
            .flat_map_iter(|(half, region)| half.refine(region, half.halves()))
            .collect();
        if ln_total_volume(&pieces) < whole.ln_volume + 0.7f64.ln() { pieces } else { vec![whole] }
    }

    /// By 2-means, from two points that lie far apart.
    fn split(&self) -> [Self; 2] {
        let farthest = |from: &[f64]| {
            *self
                .points
                .iter()
                .max_by(|a, b| squared_distance(a, from).total_cmp(&squared_distance(b, from)))
                .expect("not empty")
        };
        let first = farthest(self.points[0]);
        let mut centres = [first.to_vec(), farthest(first).to_vec()];
        let mut halves = [(); 2].map(|()| Self { points: vec![], live: 0 });
        for _ in 0..8 {
            halves = [(); 2].map(|()| Self { points: vec![], live: 0 });
            for (rank, &point) in self.points.iter().enumerate() {
                let half = &mut halves[usize::from(
                    squared_distance(point, &centres[1]) < squared_distance(point, &centres[0]),
                )];
                half.points.push(point);
                half.live += usize::from(rank < self.live);
            }
            for (centre, Self { points, .. }) in centres.iter_mut().zip(&halves) {
                centre.fill(0.0);
                points.iter().for_each(|point| {
                    centre.iter_mut().zip(*point).for_each(|(mean, x)| *mean += x / points.len() as f64)
                });
            }
        }
        halves
    }
}
