//! CSV that a spreadsheet reads as it was meant.

use crate::Error;

pub enum Field {
    Text(String),
    Number(Option<f64>),
}

/// Text that a spreadsheet would run as a formula gets a leading apostrophe.
pub fn csv(rows: &[Vec<Field>]) -> Result<Vec<u8>, Error> {
    let spelt = |field: &Field| match field {
        Field::Text(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{text}"),
        Field::Text(text) => text.clone(),
        Field::Number(number) => number.map(|number| number.to_string()).unwrap_or_default(),
    };
    // Quotes also keep a cell whole where the spreadsheet splits at semicolons.
    let mut writer =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    rows.iter()
        .try_for_each(|row| writer.write_record(row.iter().map(spelt)))
        .map_err(|error| Error(error.to_string()))?;
    writer.into_inner().map_err(|error| Error(error.to_string()))
}
