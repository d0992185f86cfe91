//! Empirical against nominal coverage, one panel a quantity.

use crate::Figure;
use crate::figure::{ACCENT, Anchor, INK, PALETTE, Text, dashed, fill, stroke};
use crate::panel::Panel;

const SIDE: f64 = 170.0;
const COLUMNS: usize = 5;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Curve {
    /// LaTeX.
    pub label: String,
    /// The nominal z_p, then the low end, the centre and the high end of the empirical one.
    pub points: Vec<[f64; 4]>,
    pub passed: bool,
}

pub fn coverage(curves: &[Curve]) -> Figure {
    let (columns, rows) = (curves.len().min(COLUMNS), curves.len().div_ceil(COLUMNS));
    let mut figure = Figure::new(68.0 + SIDE * columns.max(3) as f64, 88.0 + SIDE * rows as f64);
    figure.numbers = serde_json::json!(curves);
    let key = "Band: 68% Jeffreys interval. Below the dashed line is overconfident.";
    figure.text(Text::new([56.0, 24.0], 13.0, Anchor::Start), key, INK);
    for (index, curve) in curves.iter().enumerate() {
        let (origin, last) = (
            [56.0 + SIDE * (index % columns) as f64, 36.0 + SIDE * (index / columns) as f64],
            curve.points.last(),
        );
        let end = last.map_or(1.0, |point| point[0]);
        let panel = Panel::square(origin, SIDE, [[0.0, end]; 2]);
        let line = |which: usize| curve.points.iter().map(move |point| [point[0], point[which]]);
        let colour = if curve.passed { PALETTE[0] } else { ACCENT };
        panel.draw(&mut figure, &[line(1).chain(line(3).rev()).collect()], &fill(colour, 0.3));
        panel.draw(&mut figure, &[line(2).collect()], &stroke(colour, 1.4));
        panel.draw(&mut figure, &[vec![[0.0; 2], [end; 2]]], &dashed(INK));
        panel.frame(&mut figure, true);
        figure.latex(Text::new([origin[0] + 10.0, origin[1] + 24.0], 16.0, Anchor::Start), &curve.label);
        if !curve.passed {
            figure.text(
                Text::new([origin[0] + SIDE - 8.0, origin[1] + SIDE - 10.0], 14.0, Anchor::End),
                "fails",
                ACCENT,
            );
        }
        if index + columns >= curves.len() {
            panel.label_x(&mut figure, r"\text{nominal }z_p", false);
        }
        if index % columns == 0 {
            panel.label_y(&mut figure, r"\text{empirical }z_p", 28.0);
        }
    }
    figure
}
