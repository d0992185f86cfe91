//! A pair of axes.

use crate::figure::{Anchor, Figure, INK, Text, stroke};

const TICK_SIZE: f64 = 11.0;
const LABEL_SIZE: f64 = 16.0;

pub struct Panel {
    /// The top left corner, in pixels.
    pub origin: [f64; 2],
    /// Width and height.
    pub size: [f64; 2],
    /// Whether the coordinate on x, and on y, is log₁₀ of the value.
    pub logarithmic: [bool; 2],
    /// The range of x, and of y.
    pub ranges: [[f64; 2]; 2],
}

/// The least and the greatest of some values.
pub fn extent(values: impl Iterator<Item = f64>) -> [f64; 2] {
    values.fold([f64::MAX, f64::MIN], |[low, high], value| [low.min(value), high.max(value)])
}

/// Up to four round values inside a range and clear of its ends, with their labels.
fn ticks([low, high]: [f64; 2]) -> Vec<(f64, String)> {
    let (low, high) = (low + 0.04 * (high - low), high - 0.04 * (high - low));
    let decade = ((high - low) / 4.0).log10().floor();
    let multiples = |step: f64| (low / step).ceil() as i64..=(high / step).floor() as i64;
    let steps = [1.0, 2.0, 3.0, 5.0, 10.0].map(|factor| factor * 10f64.powf(decade));
    let step = steps.into_iter().find(|&step| multiples(step).take(5).count() <= 4).unwrap_or(steps[3]);
    let decimals = (-(step.log10() + 1e-9).floor()).clamp(0.0, 12.0) as usize;
    let values = multiples(step).take(4).map(|i| i as f64 * step);
    let text =
        |value: f64| if value.abs() < 1e5 { format!("{value:.decimals$}") } else { format!("{value:e}") };
    values.map(|value| (value, text(value).replace('-', "−"))).collect()
}

/// Up to six powers of ten inside a range of exponents, with their labels in LaTeX.
fn decades([low, high]: [f64; 2]) -> Vec<(f64, String)> {
    let exponents = low.ceil() as i64..=high.floor() as i64;
    exponents
        .step_by(((high - low) / 6.0).ceil().max(1.0) as usize)
        .map(|power| (power as f64, format!("10^{{{power}}}").replace('-', "−")))
        .collect()
}

impl Panel {
    pub fn square(origin: [f64; 2], side: f64, ranges: [[f64; 2]; 2]) -> Self {
        Self { origin, size: [side; 2], logarithmic: [false; 2], ranges }
    }

    fn ticks(&self, axis: usize) -> Vec<(f64, String)> {
        if self.logarithmic[axis] { decades(self.ranges[axis]) } else { ticks(self.ranges[axis]) }
    }

    pub fn pixel(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        let share = |value: f64, [low, high]: [f64; 2]| (value - low) / (high - low);
        [
            self.origin[0] + self.size[0] * share(x, self.ranges[0]),
            self.origin[1] + self.size[1] * (1.0 - share(y, self.ranges[1])),
        ]
    }

    /// Draws lines given in data coordinates, clipped to the panel.
    pub fn draw(&self, figure: &mut Figure, lines: &[Vec<[f64; 2]>], style: &str) {
        let ([x, y], [width, height]) = (self.origin, self.size);
        let pixels: Vec<Vec<_>> =
            lines.iter().map(|line| line.iter().map(|&point| self.pixel(point)).collect()).collect();
        let is_inside = |point: &[f64; 2]| {
            (0..2).all(|i| (-0.01..self.size[i] + 0.01).contains(&(point[i] - self.origin[i])))
        };
        // Clipping takes a renderer longer than drawing.
        if pixels.iter().flatten().all(is_inside) {
            return figure.path(&pixels, style);
        }
        figure.raw(&format!(
            r#"<svg x="{x}" y="{y}" width="{width}" height="{height}" viewBox="{x} {y} {width} {height}">"#
        ));
        figure.path(&pixels, style);
        figure.raw("</svg>");
    }

    /// The border, with ticks on x and, if asked, on y.
    pub fn frame(&self, figure: &mut Figure, y_ticks: bool) {
        let [left, top] = self.origin;
        let (right, bottom) = (left + self.size[0], top + self.size[1]);
        let mut lines =
            vec![vec![[left, top], [right, top], [right, bottom], [left, bottom], [left, top], [right, top]]];
        for (value, _) in self.ticks(0) {
            let [x, _] = self.pixel([value, 0.0]);
            lines.push(vec![[x, bottom], [x, bottom - 4.0]]);
        }
        for (value, _) in self.ticks(1).into_iter().filter(|_| y_ticks) {
            let [_, y] = self.pixel([0.0, value]);
            lines.push(vec![[left, y], [left + 4.0, y]]);
        }
        figure.path(&lines, &stroke(INK, 0.8));
    }

    /// Tick values, turned by 45° if `slanted`, and a LaTeX label below them.
    pub fn label_x(&self, figure: &mut Figure, latex: &str, slanted: bool) {
        let bottom = self.origin[1] + self.size[1];
        for (value, text) in self.ticks(0) {
            let [x, _] = self.pixel([value, 0.0]);
            let place = match slanted {
                true => Text::new([x + 4.0, bottom + 11.0], TICK_SIZE, Anchor::End).turned(45.0),
                false => Text::new([x, bottom + 15.0], TICK_SIZE, Anchor::Middle),
            };
            figure.latex(place, &text);
        }
        let at = [self.origin[0] + 0.5 * self.size[0], bottom + if slanted { 64.0 } else { 36.0 }];
        figure.latex(Text::new(at, LABEL_SIZE, Anchor::Middle), latex);
    }

    /// Tick values, and a LaTeX label `gap` pixels to the left.
    pub fn label_y(&self, figure: &mut Figure, latex: &str, gap: f64) {
        for (value, text) in self.ticks(1) {
            figure.latex(
                Text::new([self.origin[0] - 5.0, self.pixel([0.0, value])[1] + 4.0], TICK_SIZE, Anchor::End),
                &text,
            );
        }
        let at = [self.origin[0] - gap, self.origin[1] + 0.5 * self.size[1]];
        figure.latex(Text::new(at, LABEL_SIZE, Anchor::Middle).turned(90.0), latex);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ticks_are_round_and_show_just_enough_digits() {
        let labels = |range| super::ticks(range).into_iter().map(|(_, text)| text).collect::<Vec<_>>();
        assert_eq!(labels([0.3155, 0.3247]), ["0.318", "0.321", "0.324"]);
        assert_eq!(labels([-0.5, -0.32]), ["−0.45", "−0.40", "−0.35"]);
        assert_eq!(labels([62.0, 72.0]), ["64", "66", "68", "70"]);
        assert_eq!(labels([1.1e6, 1.7e6]), ["1.2e6", "1.4e6", "1.6e6"]);
    }
}
