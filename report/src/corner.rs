//! Corner plots: 1-d densities on the diagonal, 68% and 95% regions below it.

use std::collections::BTreeMap;

use contour::ContourBuilder;
use ndarray::Array2;
use serde_json::json;

use crate::figure::{ACCENT, Anchor, INK, PALETTE, Text, dashed, fill, stroke};
use crate::panel::{Panel, extent};
use crate::{Error, Figure};

const SIDE: f64 = 120.0;
const MARGIN: f64 = 84.0;
/// An axis spans the values whose density is above this share of the peak.
const VISIBLE_DENSITY: f64 = 0.002;

pub struct Quantity {
    pub name: String,
    /// LaTeX.
    pub label: String,
    pub truth: Option<f64>,
}

/// A density on a curvilinear grid. All arrays have one shape.
pub struct Surface {
    pub x: Array2<f64>,
    pub y: Array2<f64>,
    pub density: Array2<f64>,
    /// The density on the edge of the 95% region, and of the 68% one.
    pub levels: [f64; 2],
}

/// One method's result.
pub struct Layer {
    pub name: String,
    /// (value, density) along each quantity, or nothing for one that the method lacks.
    pub curves: Vec<Vec<[f64; 2]>>,
    /// By the indices of the x and the y quantity, with x < y.
    pub surfaces: BTreeMap<(usize, usize), Surface>,
}

/// The closed rings that bound it, in data coordinates.
pub(crate) type Region = Vec<Vec<[f64; 2]>>;

impl Surface {
    /// One for each level.
    pub(crate) fn regions(&self) -> Result<Vec<Region>, Error> {
        let (rows, columns) = self.density.dim();
        let values: Vec<f64> = self.density.iter().copied().collect();
        let contours = ContourBuilder::new(columns, rows, true)
            .contours(&values, &self.levels)
            .map_err(|error| Error(error.to_string()))?;
        // The library puts node i at i + ½. Clamping closes a region along the grid's edge.
        let cell = |position: f64, len: usize| {
            let index = (position - 0.5).clamp(0.0, (len - 1) as f64);
            let first = (index as usize).min(len - 2);
            (first, index - first as f64)
        };
        let to_data = |column: f64, row: f64| {
            let ((i, s), (j, t)) = (cell(row, rows), cell(column, columns));
            let along = |grid: &Array2<f64>, i: usize| grid[[i, j]] * (1.0 - t) + grid[[i, j + 1]] * t;
            [&self.x, &self.y].map(|grid| along(grid, i) * (1.0 - s) + along(grid, i + 1) * s)
        };
        let regions = contours.iter().map(|contour| {
            let rings = contour
                .geometry()
                .iter()
                .flat_map(|polygon| [polygon.exterior()].into_iter().chain(polygon.interiors()));
            rings.map(|ring| ring.coords().map(|point| to_data(point.x, point.y)).collect()).collect()
        });
        Ok(regions.collect())
    }
}

fn peak(curve: &[[f64; 2]]) -> f64 {
    curve.iter().map(|point| point[1]).fold(0.0, f64::max)
}

fn visible_range(index: usize, quantity: &Quantity, layers: &[Layer]) -> [f64; 2] {
    let values = layers.iter().flat_map(|layer| {
        let floor = VISIBLE_DENSITY * peak(&layer.curves[index]);
        layer.curves[index].iter().filter(move |point| point[1] > floor).map(|point| point[0])
    });
    extent(values.chain(quantity.truth))
}

fn coloured(layers: &[Layer]) -> impl Iterator<Item = (&Layer, &'static str)> {
    layers.iter().zip(PALETTE.into_iter().cycle())
}

fn draw_regions(figure: &mut Figure, panel: &Panel, regions: &[Region], colour: &str, is_filled: bool) {
    for (rings, opacity) in regions.iter().zip([0.18, 0.3]) {
        let style = if is_filled {
            format!(r#"{} stroke="{colour}""#, fill(colour, opacity))
        } else {
            stroke(colour, 1.0)
        };
        panel.draw(figure, rings, &style);
    }
}

fn draw_legend(figure: &mut Figure, right: f64, quantities: &[Quantity], layers: &[Layer]) {
    let truth =
        quantities.iter().any(|quantity| quantity.truth.is_some()).then_some(("true value (dashed)", ACCENT));
    let entries = coloured(layers)
        .map(|(layer, colour)| (layer.name.as_str(), colour))
        .chain(truth)
        .chain([("68% and 95% regions", INK)]);
    for (line, (name, colour)) in entries.enumerate() {
        figure.text(Text::new([right, 26.0 + 21.0 * line as f64], 16.0, Anchor::End), name, colour);
    }
}

pub fn corner(quantities: &[Quantity], layers: &[Layer]) -> Result<Figure, Error> {
    let count = quantities.len();
    let right = MARGIN + SIDE * count.max(4) as f64;
    let mut figure = Figure::new(right + 12.0, 12.0 + SIDE * count as f64 + MARGIN);
    let ranges: Vec<[f64; 2]> =
        quantities.iter().enumerate().map(|(i, quantity)| visible_range(i, quantity, layers)).collect();
    let mut numbers = Vec::new();

    for (row, column) in (0..count).flat_map(|row| (0..=row).map(move |column| (row, column))) {
        let (is_diagonal, x, y) = (row == column, &quantities[column], &quantities[row]);
        let origin = [MARGIN + SIDE * column as f64, 12.0 + SIDE * row as f64];
        let panel =
            Panel::square(origin, SIDE, [ranges[column], if is_diagonal { [0.0, 1.1] } else { ranges[row] }]);
        for (index, (layer, colour)) in coloured(layers).enumerate() {
            if is_diagonal && !layer.curves[row].is_empty() {
                let height = peak(&layer.curves[row]);
                let curve =
                    layer.curves[row].iter().map(|&[value, density]| [value, density / height]).collect();
                panel.draw(&mut figure, &[curve], &stroke(colour, 1.4));
                numbers.push(json!({"method": layer.name, "x": x.name, "density": layer.curves[row]}));
            } else if let Some(surface) = layer.surfaces.get(&(column, row)) {
                let regions = surface.regions()?;
                // Only the first is filled, so that it hides no other.
                draw_regions(&mut figure, &panel, &regions, colour, index == 0);
                numbers.push(json!({"method": layer.name, "x": x.name, "y": y.name, "rings_95": regions[0], "rings_68": regions[1]}));
            }
        }
        let [x_range, y_range] = panel.ranges;
        let vertical = x.truth.map(|x| y_range.map(|y| [x, y]).to_vec());
        let horizontal = y.truth.filter(|_| !is_diagonal).map(|y| x_range.map(|x| [x, y]).to_vec());
        panel.draw(&mut figure, &vertical.into_iter().chain(horizontal).collect::<Vec<_>>(), &dashed(ACCENT));
        panel.frame(&mut figure, !is_diagonal);
        if row + 1 == count {
            panel.label_x(&mut figure, &x.label, true);
        }
        if column == 0 && !is_diagonal {
            panel.label_y(&mut figure, &y.label, 62.0);
        }
    }

    draw_legend(&mut figure, right, quantities, layers);
    figure.numbers = numbers.into();
    Ok(figure)
}
