//! The datasets of an HDF5 file that are tables or plain arrays.

use hdf5_reader::error::Result;
use hdf5_reader::group::Group;
use hdf5_reader::messages::datatype::StringSize;
use hdf5_reader::{Attribute, ByteOrder, Dataset, Datatype, Hdf5File, OpenOptions};

use crate::tables::{Column, Table};

/// Compression lets a small file hold far more than its size.
const MAX_DATASET_BYTES: usize = 1 << 30;
/// SACC needs one level of groups, and links may form a loop.
const MAX_DEPTH: usize = 2;

/// The numbers in one field of one row.
fn numbers(datatype: &Datatype, bytes: &[u8], out: &mut Vec<f64>) -> Option<()> {
    let (element, count) = match datatype {
        Datatype::Array { base, dims } => {
            (&**base, dims.iter().try_fold(1usize, |count, &length| count.checked_mul(length as usize))?)
        }
        scalar => (scalar, 1),
    };
    let (&Datatype::FloatingPoint { size: size @ (4 | 8), byte_order }
    | &Datatype::FixedPoint { size: size @ 1..=8, byte_order, .. }) = element
    else {
        return None;
    };
    for bytes in bytes.get(..count.checked_mul(size.into())?)?.chunks_exact(size.into()) {
        let next = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        let bits = if byte_order == ByteOrder::BigEndian {
            bytes.iter().fold(0, next)
        } else {
            bytes.iter().rev().fold(0, next)
        };
        out.push(match element {
            Datatype::FixedPoint { signed: true, .. } => {
                ((bits << (64 - 8 * size)) as i64 >> (64 - 8 * size)) as f64
            }
            Datatype::FixedPoint { .. } => bits as f64,
            _ if size == 4 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        });
    }
    Some(())
}

/// `cells` start at the field in each element of the dataset.
fn column<'a>(
    datatype: &Datatype,
    rows: usize,
    mut cells: impl Iterator<Item = Option<&'a [u8]>>,
) -> Option<Column> {
    if let Datatype::String { size: StringSize::Fixed(size), .. } = datatype {
        let text = |cell: Option<&[u8]>| {
            Some(
                String::from_utf8_lossy(cell?.get(..*size as usize)?)
                    .trim_end_matches(['\0', ' '])
                    .to_owned(),
            )
        };
        return cells
            .map(text)
            .collect::<Option<Vec<_>>>()
            .filter(|texts| texts.len() == rows)
            .map(Column::Text);
    }
    let mut values = Vec::new();
    cells.try_for_each(|cell| numbers(datatype, cell?, &mut values))?;
    Column::of_rows(rows, values)
}

fn table(dataset: &Dataset) -> Result<Table> {
    let attribute = |attribute: Attribute| {
        let text =
            attribute.read_string().or_else(|_| attribute.read_as_f64().map(|number| number.to_string()));
        Some((attribute.name.to_uppercase(), text.ok()?))
    };
    let (bytes, size, rows) = (
        dataset.read_raw_bytes()?,
        dataset.raw_element_size()?.max(1),
        dataset.shape().first().map_or(0, |&rows| rows as usize),
    );
    let field = |datatype: &Datatype, offset: usize| {
        column(datatype, rows, bytes.chunks_exact(size).map(|element| element.get(offset..)))
    };
    let columns = match dataset.dtype() {
        Datatype::Compound { fields, .. } => fields
            .iter()
            .filter_map(|own| Some((own.name.clone(), field(&own.datatype, own.byte_offset as usize)?)))
            .collect(),
        plain => Vec::from_iter(field(plain, 0).map(|column| (String::new(), column))),
    };
    let name = dataset.name().rsplit('/').next().unwrap_or_default().to_owned();
    Ok(Table { name, attributes: dataset.attributes().into_iter().filter_map(attribute).collect(), columns })
}

fn tables_in(group: &Group, depth: usize) -> Result<Vec<Table>> {
    let (groups, datasets) = group.members()?;
    let mut tables: Vec<Table> = datasets.iter().map(table).collect::<Result<_>>()?;
    for group in groups.iter().filter(|_| depth < MAX_DEPTH) {
        tables.extend(tables_in(group, depth + 1)?);
    }
    Ok(tables)
}

pub fn read(bytes: &[u8]) -> Result<Vec<Table>> {
    let options = OpenOptions::default().with_max_read_bytes(MAX_DATASET_BYTES);
    tables_in(&Hdf5File::from_bytes_with_options(bytes, options)?.root_group()?, 0)
}
