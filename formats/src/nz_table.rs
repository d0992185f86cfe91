//! Redshift distributions as text: z, then one column a bin.

use ndarray::{Array2, ArrayView1, s};

use crate::Error;
use crate::text::{self, cells, number};

#[derive(Clone, Debug, PartialEq)]
pub struct NzTable {
    pub z: Vec<f64>,
    /// [bin, z], in the file's normalisation.
    pub density: Array2<f64>,
}

/// Headings that mark a first column as the left edges of histogram cells.
const EDGE_HEADINGS: [&str; 4] = ["binstart", "z_low", "z_min", "zmin"];

/// Text before numbers is a damaged first row, unless it names the z column.
fn is_heading(cells: &[&str]) -> bool {
    let mut filled = cells.iter().filter(|cell| !cell.is_empty());
    let Some(first) = filled.next() else { return true };
    let names_z = ["z", "redshift"].iter().any(|name| first.to_lowercase().starts_with(name));
    let rest: Vec<_> = filled.collect();
    number(first).is_none() && (names_z || rest.len() < 2 || rest.iter().any(|cell| number(cell).is_none()))
}

impl NzTable {
    /// Cells are split by spaces, tabs, commas or semicolons. Comments (`#`), blank rows and text
    /// above the numbers are skipped. Columns Z_LOW, Z_MID, Z_HIGH may stand for z.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let (mut values, mut lines, mut width, mut heading) = (Vec::new(), Vec::new(), 0, String::new());
        for (at, line) in text::lines(text) {
            let cells = cells(line.split('#').next().unwrap_or(""));
            if lines.is_empty() && is_heading(&cells) {
                heading += &line.to_lowercase();
                continue;
            } else if cells.is_empty() {
                continue;
            }
            if lines.is_empty() {
                width = cells.len();
            } else if cells.len() != width {
                return Err(Error(format!(
                    "line {at}: found {} columns, but line {} has {width}",
                    cells.len(),
                    lines[0]
                )));
            }
            values.extend(text::numbers(&cells, at)?);
            lines.push(at);
        }
        if lines.len() < 2 || width < 2 {
            return Err(Error("expected at least two rows of numbers: z, then one column a bin".into()));
        }
        let table = Array2::from_shape_vec((lines.len(), width), values).expect("rows of one width");

        let stalls =
            |column: ArrayView1<f64>| column.windows(2).into_iter().position(|pair| pair[1] <= pair[0]);
        let is_cell = |row: ArrayView1<f64>| {
            row[0] < row[1] && (row[0] + row[2] - 2.0 * row[1]).abs() < 0.1 * (row[2] - row[0])
        };
        let has_cells = width > 3 && table.rows().into_iter().all(is_cell);
        let (z, first_bin) = if has_cells { (table.column(1), 3) } else { (table.column(0), 1) };
        if let Some(row) = stalls(z).map(|row| row + 1).or((z[0] < 0.0).then_some(0)) {
            return Err(Error(format!(
                "line {}: z = {} here, but z must start at 0 or above and increase",
                lines[row], z[row]
            )));
        }
        if !has_cells
            && (stalls(table.column(1)).is_none() && lines.len() > 4
                || EDGE_HEADINGS.iter().any(|word| heading.contains(word)))
        {
            let cause = "the first columns look like edges of histogram cells; give each cell's centre, then the bins";
            return Err(Error(cause.into()));
        }
        Ok(Self {
            z: z.to_vec(),
            density: table.slice(s![.., first_bin..]).t().as_standard_layout().into_owned(),
        })
    }
}
