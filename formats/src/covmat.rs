//! The covariances of Cobaya and MontePython, and Euclid's Fisher matrices: a `#` line of names, then a square matrix.

use ndarray::Array2;

use crate::Error;
use crate::text::{self, cells, number};

#[derive(Clone, Debug, PartialEq)]
pub struct Covmat {
    pub names: Vec<String>,
    pub matrix: Array2<f64>,
}

impl Covmat {
    /// The names are on the last line of text above the numbers, split by commas or by spaces.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let (mut headings, mut values) = (Vec::new(), Vec::new());
        let mut names: Option<Vec<&str>> = None;
        for (at, line) in text::lines(text) {
            let row = cells(text::uncommented(line));
            if names.is_none() && row.iter().all(|cell| number(cell).is_none()) {
                headings.push(cells(line.trim_start_matches(['#', ' ', '\t', '"'])));
            } else if !row.is_empty() {
                let fitting = || {
                    headings.iter().rfind(|names| names.len() == row.len() && !names.contains(&"")).cloned()
                };
                let refuse = || {
                    Error(format!(
                        "line {at}: found {} numbers, but no line of as many names above them",
                        row.len()
                    ))
                };
                names =
                    Some(names.or_else(fitting).filter(|names| names.len() == row.len()).ok_or_else(refuse)?);
                values.extend(text::numbers(&row, at)?);
            }
        }
        let names: Vec<String> = names
            .ok_or_else(|| Error("expected a line of names, then a matrix".into()))?
            .into_iter()
            .map(String::from)
            .collect();
        let rows = values.len() / names.len();
        let matrix = Array2::from_shape_vec((names.len(), names.len()), values)
            .map_err(|_| Error(format!("it has {} names but {rows} rows", names.len())))?;
        match crate::grid::asymmetry(&matrix) {
            Some((i, j)) => Err(Error(format!("it is not symmetric in {} and {}", names[i], names[j]))),
            None => Ok(Self { names, matrix }),
        }
    }

    /// In Cobaya's form.
    pub fn to_text(&self) -> String {
        format!("# {}\n{}", self.names.join(" "), crate::getdist::table(self.matrix.view()))
    }
}
