//! FITS tables and images.

use fitsio_pure::bintable::{self, BinaryColumnData, BinaryColumnDescriptor, BinaryColumnType};
use fitsio_pure::hdu::{Hdu, HduInfo, parse_fits};
use fitsio_pure::header::{Card, serialize_header};
use fitsio_pure::table::{self, AsciiColumnData};
use fitsio_pure::value::Value;
use fitsio_pure::{Error, Result, image, primary};

use crate::tables::{Column, Table};

fn trimmed(texts: Vec<String>) -> Option<Column> {
    Some(Column::Text(texts.iter().map(|text| text.trim_end_matches([' ', '\0']).to_owned()).collect()))
}

/// Columns of other types than text and real numbers are left out.
fn binary_columns(bytes: &[u8], hdu: &Hdu, rows: usize, count: usize) -> Result<Vec<(String, Column)>> {
    use BinaryColumnType::*;
    let mut columns = Vec::new();
    for (index, field) in bintable::parse_binary_table_columns(&hdu.cards, count)?.into_iter().enumerate() {
        let column = match field.col_type {
            _ if field.repeat == 0 => None,
            Byte | Short | Int | Long | Float | Double => {
                Column::of_rows(rows, bintable::read_binary_column_physical(bytes, hdu, index)?)
            }
            Ascii => match bintable::read_binary_column(bytes, hdu, index)? {
                BinaryColumnData::Ascii(texts) => trimmed(texts),
                _ => None,
            },
            _ => None,
        };
        columns.extend(column.map(|column| (field.name.unwrap_or_default(), column)));
    }
    Ok(columns)
}

fn ascii_columns(bytes: &[u8], hdu: &Hdu, rows: usize, count: usize) -> Result<Vec<(String, Column)>> {
    let mut columns = Vec::new();
    for (index, field) in table::parse_ascii_table_columns(&hdu.cards, count)?.into_iter().enumerate() {
        let column = match table::read_ascii_column(bytes, hdu, index)? {
            AsciiColumnData::Character(texts) => trimmed(texts),
            AsciiColumnData::Integer(values) => {
                Column::of_rows(rows, values.into_iter().map(|value| value as f64).collect())
            }
            AsciiColumnData::Float(values) => Column::of_rows(rows, values),
        };
        columns.extend(column.map(|column| (field.name.unwrap_or_default(), column)));
    }
    Ok(columns)
}

fn columns(bytes: &[u8], hdu: &Hdu) -> Result<Vec<(String, Column)>> {
    match &hdu.info {
        HduInfo::BinaryTable { naxis2, tfields, .. } => binary_columns(bytes, hdu, *naxis2, *tfields),
        HduInfo::AsciiTable { naxis2, tfields, .. } => ascii_columns(bytes, hdu, *naxis2, *tfields),
        HduInfo::Primary { naxes, .. } | HduInfo::Image { naxes, .. } if matches!(naxes.len(), 1 | 2) => {
            let column = Column::of_rows(naxes[naxes.len() - 1], image::read_image_physical(bytes, hdu)?);
            Ok(Vec::from_iter(column.map(|column| (String::new(), column))))
        }
        _ => Ok(vec![]),
    }
}

pub fn read(bytes: &[u8]) -> Result<Vec<Table>> {
    // The library reserves memory by these counts before it checks them. FITS allows up to 999.
    let counts = bytes
        .chunks_exact(80)
        .filter_map(|card| card.strip_prefix(b"NAXIS   =").or(card.strip_prefix(b"TFIELDS =")));
    let count = |card: &[u8]| String::from_utf8_lossy(card).split('/').next()?.trim().parse::<u16>().ok();
    if counts.map(count).any(|count| count.is_none_or(|count| count > 999)) {
        return Err(Error::InvalidValue);
    }
    let file = parse_fits(bytes)?;
    // The library stops without complaint at an extension that it cannot read.
    let end = file.hdus.last().map_or(0, |hdu| (hdu.data_start + hdu.data_len).next_multiple_of(2880));
    if bytes.get(end..).is_some_and(|rest| rest.iter().any(|byte| !b" \0".contains(byte))) {
        return Err(Error::UnexpectedEof);
    }
    let table = |hdu: &Hdu| {
        let attribute = |card: &Card| match card.value.as_ref()? {
            Value::String(text) => Some((card.keyword_str().to_uppercase(), text.trim().to_owned())),
            Value::Integer(number) => Some((card.keyword_str().to_uppercase(), number.to_string())),
            _ => None,
        };
        let table = Table {
            attributes: hdu.cards.iter().filter_map(attribute).collect(),
            columns: columns(bytes, hdu)?,
            ..Table::default()
        };
        Ok(Table { name: table.attribute("EXTNAME").to_owned(), ..table })
    };
    file.hdus.iter().map(table).collect()
}

/// A file of binary tables, written one at a time.
pub struct Writer(pub Vec<u8>);

pub enum Data {
    Text(Vec<String>),
    Integers(Vec<i64>),
    Reals(Vec<f64>),
    /// Rows of this many numbers each.
    Vectors(usize, Vec<f64>),
}

fn with_cards(mut cards: Vec<Card>, more: &[(&str, Value)]) -> Result<Vec<u8>> {
    for (keyword, value) in more {
        cards.push(Card::new(keyword, value.clone())?);
    }
    serialize_header(&cards)
}

impl Writer {
    pub fn new(cards: &[(&str, Value)]) -> Result<Self> {
        with_cards(
            primary::build_primary_header(8, &[])?,
            &[&[("EXTEND", Value::Logical(true))], cards].concat(),
        )
        .map(Self)
    }

    pub fn table(&mut self, cards: &[(&str, Value)], rows: usize, columns: Vec<(&str, Data)>) -> Result<()> {
        let column = |(name, data): (&str, Data)| {
            let tdim = if let Data::Vectors(width, _) = data { Some(vec![width]) } else { None };
            let (repeat, col_type, data) = match data {
                Data::Text(texts) => (
                    texts.iter().map(String::len).max().unwrap_or(1),
                    BinaryColumnType::Ascii,
                    BinaryColumnData::Ascii(texts),
                ),
                Data::Integers(values) => (1, BinaryColumnType::Long, BinaryColumnData::Long(values)),
                Data::Reals(values) => (1, BinaryColumnType::Double, BinaryColumnData::Double(values)),
                Data::Vectors(width, values) => {
                    (width, BinaryColumnType::Double, BinaryColumnData::Double(values))
                }
            };
            let byte_width = repeat * bintable::binary_type_byte_size(&col_type);
            (BinaryColumnDescriptor { name: Some(name.into()), repeat, col_type, byte_width, tdim }, data)
        };
        let (fields, data): (Vec<_>, Vec<_>) = columns.into_iter().map(column).unzip();
        self.0.extend(with_cards(bintable::build_binary_table_cards(&fields, rows, 0)?, cards)?);
        self.0.extend(bintable::serialize_binary_table(&fields, &data, rows)?);
        Ok(())
    }
}
