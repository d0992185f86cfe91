//! The named tables of a FITS or an HDF5 file, in one form.

use std::collections::BTreeMap;

use ndarray::{Array2, Axis};

use crate::Error;

#[derive(Default)]
pub struct Table {
    pub name: String,
    /// By name in capitals.
    pub attributes: BTreeMap<String, String>,
    /// An image is one column with no name.
    pub columns: Vec<(String, Column)>,
}

pub enum Column {
    /// [row, entry]
    Numbers(Array2<f64>),
    Text(Vec<String>),
}

/// `None` for a file of neither kind.
pub fn read(bytes: &[u8]) -> Option<Result<Vec<Table>, Error>> {
    let (kind, tables) = if bytes.starts_with(b"SIMPLE  =") {
        ("FITS", crate::fits::read(bytes).map_err(|error| error.to_string()))
    } else if bytes.starts_with(b"\x89HDF\r\n\x1a\n") {
        ("HDF5", crate::hdf5::read(bytes).map_err(|error| error.to_string()))
    } else {
        return None;
    };
    Some(tables.map_err(|cause| Error(format!("it is a damaged {kind} file: {cause}"))))
}

impl Column {
    /// `None` unless the values fill whole rows.
    pub fn of_rows(rows: usize, values: Vec<f64>) -> Option<Self> {
        Array2::from_shape_vec((rows, values.len().checked_div(rows).unwrap_or(1)), values)
            .ok()
            .map(Self::Numbers)
    }
}

impl Table {
    /// "" if it is absent.
    pub fn attribute(&self, name: &str) -> &str {
        self.attributes.get(name).map_or("", String::as_str)
    }

    fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, column)| column)
    }

    fn lacks(&self, name: &str) -> Error {
        Error(format!("table `{}` has no column `{name}` of the right type", self.name))
    }

    pub fn matrix(&self, name: &str) -> Result<&Array2<f64>, Error> {
        if let Some(Column::Numbers(values)) = self.column(name) { Ok(values) } else { Err(self.lacks(name)) }
    }

    pub fn numbers(&self, name: &str) -> Result<Vec<f64>, Error> {
        Some(self.matrix(name)?)
            .filter(|values| values.ncols() == 1)
            .map(|values| values.column(0).to_vec())
            .ok_or_else(|| self.lacks(name))
    }

    pub fn text(&self, name: &str) -> Result<&[String], Error> {
        if let Some(Column::Text(values)) = self.column(name) { Ok(values) } else { Err(self.lacks(name)) }
    }

    /// All the numbers, side by side, and the name of each column of them.
    pub fn all_numbers(&self) -> (Vec<String>, Array2<f64>) {
        let numeric = self.columns.iter().filter_map(|(name, column)| {
            if let Column::Numbers(values) = column { Some((name, values.view())) } else { None }
        });
        let (mut names, mut views) = (Vec::new(), Vec::new());
        for (name, values) in numeric {
            names.extend(
                (1..=values.ncols())
                    .map(|i| if values.ncols() == 1 { name.clone() } else { format!("{name}{i}") }),
            );
            views.push(values);
        }
        (names, ndarray::concatenate(Axis(1), &views).unwrap_or_default())
    }
}
