//! Each method's allowed region in one plane, with curves from elsewhere.

use serde::Serialize;
use serde_json::json;

use crate::corner::{Quantity, Region, Surface};
use crate::figure::{ACCENT, Anchor, PALETTE, Text, dashed, fill, stroke};
use crate::panel::{Panel, extent};
use crate::{Error, Figure};

const SIDE: f64 = 400.0;
const ORIGIN: [f64; 2] = [72.0, 12.0];
/// The values of x at which the bound is listed.
const COLUMNS: u32 = 36;

#[derive(Serialize)]
pub struct Overlay {
    pub label: String,
    pub points: Vec<[f64; 2]>,
}

/// The highest point of some closed rings at `x`.
fn top(rings: &[Vec<[f64; 2]>], x: f64) -> Option<[f64; 2]> {
    let edges =
        rings.iter().flat_map(|ring| ring.windows(2)).filter(|edge| (edge[0][0] < x) != (edge[1][0] < x));
    let heights = edges
        .map(|edge| edge[0][1] + (edge[1][1] - edge[0][1]) * (x - edge[0][0]) / (edge[1][0] - edge[0][0]));
    heights.reduce(f64::max).map(|y| [x, y])
}

/// An axis spans its prior, if it has one. Each region is its surface's first.
pub fn exclusion(
    axes: [(Quantity, Option<[f64; 2]>); 2],
    regions: &[(String, Surface)],
    overlays: &[Overlay],
) -> Result<Figure, Error> {
    let outlines = regions.iter().map(|(_, surface)| Ok(surface.regions()?.swap_remove(0)));
    let outlines: Vec<Region> = outlines.collect::<Result<_, Error>>()?;
    let ranges = [0, 1].map(|axis| {
        let values = outlines
            .iter()
            .flatten()
            .chain(overlays.iter().map(|overlay| &overlay.points))
            .flatten()
            .map(|point| point[axis]);
        axes[axis].1.unwrap_or_else(|| extent(values))
    });
    let names = regions.iter().map(|(name, _)| name).chain(overlays.iter().map(|overlay| &overlay.label));
    let longest = names.clone().map(|name| name.chars().count()).max().unwrap_or(0).min(60);
    let mut figure = Figure::new(ORIGIN[0] + SIDE + 24.0 + 8.0 * longest as f64, ORIGIN[1] + SIDE + 50.0);
    let (panel, mut colours, mut numbers) =
        (Panel::square(ORIGIN, SIDE, ranges), PALETTE.into_iter().cycle(), Vec::new());
    for (line, (name, colour)) in names.zip(colours.clone()).enumerate() {
        figure.text(
            Text::new([ORIGIN[0] + SIDE + 12.0, 28.0 + 20.0 * line as f64], 14.0, Anchor::Start),
            name,
            colour,
        );
    }
    for (((name, _), rings), colour) in regions.iter().zip(&outlines).zip(colours.by_ref()) {
        panel.draw(&mut figure, rings, &fill(colour, if numbers.is_empty() { 0.15 } else { 0.0 }));
        panel.draw(&mut figure, rings, &stroke(colour, 1.4));
        let [low, high] = ranges[0];
        let bound = (0..COLUMNS)
            .filter_map(|i| top(rings, low + (high - low) * (f64::from(i) + 0.5) / f64::from(COLUMNS)));
        numbers.push(json!({"method": name, "bound": Vec::from_iter(bound), "rings": rings}));
    }
    for (overlay, colour) in overlays.iter().zip(colours) {
        panel.draw(&mut figure, std::slice::from_ref(&overlay.points), &dashed(colour));
    }
    if let Some(truth) = axes[0].0.truth.zip(axes[1].0.truth) {
        let [x, y] = panel.pixel(truth.into());
        figure.raw(&format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="3.5" fill="{ACCENT}"/>"#));
    }
    panel.frame(&mut figure, true);
    panel.label_x(&mut figure, &axes[0].0.label, false);
    panel.label_y(&mut figure, &axes[1].0.label, 48.0);
    figure.numbers =
        json!({"x": axes[0].0.name, "y": axes[1].0.name, "regions": numbers, "overlays": overlays});
    Ok(figure)
}
