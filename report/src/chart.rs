//! Line charts, in rows.

use serde::{Deserialize, Serialize};

use crate::Figure;
use crate::figure::{Anchor, INK, PALETTE, Text, dashed, stroke};
use crate::panel::Panel;

const SIZE: [f64; 2] = [320.0, 240.0];
const MARGIN: f64 = 78.0;
const ROW_HEIGHT: f64 = SIZE[1] + 58.0;
const PER_ROW: usize = 3;

#[derive(Clone, Serialize, Deserialize)]
pub struct Axis {
    /// LaTeX.
    pub label: String,
    /// Values at or below zero are then left out.
    pub logarithmic: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    pub points: Vec<[f64; 2]>,
    /// The half-height of each point's error bar, if it has one.
    pub errors: Vec<f64>,
    /// Whether each point's dot is filled, if it has one.
    pub dots: Vec<bool>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Chart {
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<Series>,
    /// A dashed line at this y.
    pub goal: Option<f64>,
}

impl Axis {
    pub fn linear(label: &str) -> Self {
        Self { label: label.into(), logarithmic: false }
    }

    pub fn logarithmic(label: &str) -> Self {
        Self { label: label.into(), logarithmic: true }
    }

    fn place(&self, value: f64) -> f64 {
        if self.logarithmic { value.log10() } else { value }
    }

    fn range(&self, values: impl Iterator<Item = f64>) -> [f64; 2] {
        let places = values.map(|value| self.place(value)).filter(|place| place.is_finite());
        let [low, high] =
            places.map(|place| [place; 2]).reduce(|[a, b], [c, d]| [a.min(c), b.max(d)]).unwrap_or([0.0; 2]);
        let margin = if high > low { 0.04 * (high - low) } else { 0.5 };
        // A logarithmic axis needs two powers of ten to be read.
        let is_short = self.logarithmic && high.floor() - low.ceil() < 1.0;
        if is_short { [low.floor() - margin, high.ceil() + margin] } else { [low - margin, high + margin] }
    }
}

impl Series {
    pub fn new(name: impl Into<String>, points: impl IntoIterator<Item = [f64; 2]>) -> Self {
        Self { name: name.into(), points: points.into_iter().collect(), ..Self::default() }
    }
}

impl Chart {
    pub fn new(x: Axis, y: Axis, series: Vec<Series>) -> Self {
        Self { x, y, series, goal: None }
    }

    fn draw(&self, figure: &mut Figure, origin: [f64; 2], colour_of: impl Fn(&Series) -> &'static str) {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let ranges = [
            self.x.range(points().map(|point| point[0])),
            self.y.range(points().map(|point| point[1]).chain(self.goal)),
        ];
        let panel =
            Panel { origin, size: SIZE, logarithmic: [self.x.logarithmic, self.y.logarithmic], ranges };
        let place = |&[x, y]: &[f64; 2]| [self.x.place(x), self.y.place(y)];
        for series in &self.series {
            let placed: Vec<[f64; 2]> = series.points.iter().map(place).collect();
            let lines: Vec<_> = placed
                .split(|point| !(point[0] + point[1]).is_finite())
                .filter(|line| !line.is_empty())
                .map(<[_]>::to_vec)
                .collect();
            panel.draw(figure, &lines, &stroke(colour_of(series), 1.4));
            let bars = series.points.iter().zip(&series.errors).map(|(&[x, y], error)| {
                [y - error, y + error]
                    .map(|end| [self.x.place(x), self.y.place(end).max(ranges[1][0])])
                    .to_vec()
            });
            panel.draw(figure, &bars.collect::<Vec<_>>(), &stroke(colour_of(series), 1.0));
            for (&point, &is_filled) in placed.iter().zip(&series.dots) {
                let ([x, y], colour) = (panel.pixel(point), colour_of(series));
                let inside = if is_filled { colour } else { "white" };
                figure.raw(&format!(
                    r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{inside}" stroke="{colour}"/>"#
                ));
            }
        }
        if let Some(goal) = self.goal {
            panel.draw(figure, &[ranges[0].map(|x| [x, self.y.place(goal)]).to_vec()], &dashed(INK));
        }
        panel.frame(figure, true);
        panel.label_x(figure, &self.x.label, false);
        panel.label_y(figure, &self.y.label, 52.0);
    }
}

/// Series of the same name share a colour and one entry in the legend.
pub fn charts(charts: &[Chart]) -> Figure {
    let mut names: Vec<&str> = Vec::new();
    for series in charts.iter().flat_map(|chart| &chart.series) {
        if !names.contains(&series.name.as_str()) {
            names.push(&series.name);
        }
    }
    let colour =
        |name: &str| PALETTE[names.iter().position(|other| *other == name).unwrap_or(0) % PALETTE.len()];
    let right = (MARGIN + SIZE[0]) * charts.len().min(PER_ROW) as f64;
    let legend = if names.len() > 1 { &names[..] } else { &[] };
    let longest = legend.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let mut figure = Figure::new(
        right + 20.0 + 8.0 * longest as f64,
        (ROW_HEIGHT * charts.len().div_ceil(PER_ROW) as f64).max(18.0 * legend.len() as f64 + 20.0),
    );
    for (index, chart) in charts.iter().enumerate() {
        let (row, column) = ((index / PER_ROW) as f64, (index % PER_ROW) as f64);
        chart.draw(&mut figure, [MARGIN + (MARGIN + SIZE[0]) * column, 12.0 + ROW_HEIGHT * row], |series| {
            colour(&series.name)
        });
    }
    for (line, name) in legend.iter().enumerate() {
        figure.text(
            Text::new([right + 12.0, 24.0 + 18.0 * line as f64], 13.0, Anchor::Start),
            name,
            colour(name),
        );
    }
    figure.numbers = serde_json::json!(charts);
    figure
}
