//! Chains as GetDist and anesthetic read them.

use std::fmt::Write;

use ndarray::ArrayView2;

pub struct Column<'a> {
    pub name: &'a str,
    /// LaTeX, without dollar signs.
    pub label: &'a str,
    /// The prior's bounds, or `None` for a derived value.
    pub range: Option<[f64; 2]>,
}

/// One row a line, with every digit.
pub fn table(rows: ArrayView2<f64>) -> String {
    let mut text = String::new();
    for row in rows.outer_iter() {
        row.iter().for_each(|value| _ = write!(text, "{value:e} "));
        text.pop();
        text.push('\n');
    }
    text
}

/// The `.paramnames` file. A star marks a derived value.
pub fn paramnames(columns: &[Column]) -> String {
    let line = |Column { name, label, range }: &Column| {
        // GetDist reads `#` as the start of a comment, and `!` as a backslash.
        let label = label.trim_matches('$').replace(|c: char| c.is_control() || "#!".contains(c), " ");
        format!("{name}{}\t{label}\n", if range.is_none() { "*" } else { "" })
    };
    columns.iter().map(line).collect()
}

/// The `.ranges` file, which stops GetDist from smoothing across a prior's edge.
pub fn ranges(columns: &[Column]) -> String {
    columns
        .iter()
        .filter_map(|column| column.range.map(|[low, high]| format!("{} {low} {high}\n", column.name)))
        .collect()
}
