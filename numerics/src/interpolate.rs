//! Interpolation. A `position` is a fractional index on a uniform grid.

/// The first of the four nodes around `position` on a grid of `len ≥ 4`, and their Lagrange weights.
#[inline(always)]
pub fn cubic_weights(position: f64, len: usize) -> (usize, [f64; 4]) {
    let first = (position as usize).clamp(1, len - 3) - 1;
    let t = position - first as f64;
    let (b, c, d) = (t - 1.0, t - 2.0, t - 3.0);
    (first, [b * c * d * (-1.0 / 6.0), t * c * d * 0.5, t * b * d * -0.5, t * b * c * (1.0 / 6.0)])
}

/// Several smooth functions on one uniform grid, read by local cubics and constant beyond its ends.
#[derive(Clone, Debug)]
pub struct Table<const N: usize> {
    first: f64,
    per_unit: f64,
    rows: Vec<[f64; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(first: f64, step: f64, rows: Vec<[f64; N]>) -> Self {
        assert!(rows.len() >= 4, "a cubic needs four nodes");
        Self { first, per_unit: 1.0 / step, rows }
    }

    #[inline(always)]
    pub fn at(&self, x: f64) -> [f64; N] {
        let position = ((x - self.first) * self.per_unit).clamp(0.0, (self.rows.len() - 1) as f64);
        let (first, w) = cubic_weights(position, self.rows.len());
        let r = &self.rows[first..first + 4];
        std::array::from_fn(|i| w[0] * r[0][i] + w[1] * r[1][i] + w[2] * r[2][i] + w[3] * r[3][i])
    }
}

/// Piecewise-linear through (`xs`, `ys`), constant beyond the ends. `xs` increases.
pub fn linear(xs: &[f64], ys: &[f64], x: f64) -> f64 {
    match xs.partition_point(|&node| node <= x) {
        0 => ys[0],
        i if i == xs.len() => ys[i - 1],
        i => ys[i - 1] + (ys[i] - ys[i - 1]) * (x - xs[i - 1]) / (xs[i] - xs[i - 1]),
    }
}

/// `count` Chebyshev–Lobatto nodes from `first` to `last`.
pub fn chebyshev_nodes(first: f64, last: f64, count: usize) -> Vec<f64> {
    let angles = crate::linspace(0.0, std::f64::consts::PI, count);
    angles.map(|angle| first + 0.5 * (last - first) * (1.0 - angle.cos())).collect()
}

/// Weights that turn values at `nodes` into their interpolating polynomial at `x`.
pub fn lagrange_weights(nodes: &[f64], x: f64) -> impl Iterator<Item = f64> {
    nodes.iter().map(move |&own| {
        nodes.iter().filter(|&&other| other != own).map(|other| (x - other) / (own - other)).product()
    })
}
