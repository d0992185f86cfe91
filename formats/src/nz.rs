//! Redshift distributions from text, `.npy`, FITS and SACC files.

use ndarray::{ArrayView1, Axis};

use crate::Error;
use crate::grid::Grid;
use crate::sacc::{Sacc, Tracer, role_named};
use crate::tables::{self, Table};

/// What the first columns of a table hold. The bins follow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ZColumns {
    /// One, with the redshift at which each value holds.
    Values,
    /// One, with the left edge of each histogram cell.
    LeftEdges,
    /// Two, with each cell's edges.
    Edges,
    /// Three, with each cell's edges and centre in any order.
    EdgesAndCentres,
}

impl ZColumns {
    fn count(self) -> usize {
        match self {
            Self::Values | Self::LeftEdges => 1,
            Self::Edges => 2,
            Self::EdgesAndCentres => 3,
        }
    }
}

/// The bins of one table, or SACC's tracers of one kind.
#[derive(Debug, PartialEq)]
pub struct Sample {
    pub name: String,
    /// 0 for sources and 1 for lenses, if the file says.
    pub role: Option<usize>,
    /// Whether the bins' names are those of SACC tracers.
    pub is_sacc: bool,
    /// Named by their columns, or else by their numbers from 1. In the file's normalisation.
    pub bins: Vec<Tracer>,
}

const CENTRES: [&str; 8] = ["z", "zmid", "redshift", "zcentre", "zcenter", "zcen", "ztrue", "zgrid"];
const LOWS: [&str; 7] = ["zlow", "zlo", "zmin", "zleft", "binstart", "zstart", "zlower"];
const HIGHS: [&str; 7] = ["zhigh", "zhi", "zmax", "zright", "binend", "zend", "zupper"];
/// No table has this many bins, so one this wide lies on its side.
const WIDEST: usize = 60;

fn bare(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

/// The first row that is not above the one before.
fn stall(column: ArrayView1<f64>) -> Option<usize> {
    column.windows(2).into_iter().position(|pair| pair[1] <= pair[0]).map(|row| row + 1)
}

fn ambiguous(question: &str) -> Error {
    Error(format!("{question} Set `z_columns` to values, left_edges, edges or edges_and_centres"))
}

/// The columns that stand for z, by their names.
fn named_columns(grid: &Grid) -> Option<(ZColumns, Vec<usize>)> {
    // A title may have as many words as there are columns.
    let is_ordered = |&column: &usize| {
        column == 0
            || [1.0, -1.0].iter().any(|&sign| stall((&grid.values.column(column) * sign).view()).is_none())
    };
    let find = |names: &[&str]| {
        grid.names.iter().position(|name| names.contains(&bare(name).as_str())).filter(is_ordered)
    };
    match (find(&LOWS), find(&CENTRES), find(&HIGHS)) {
        (Some(low), Some(centre), Some(high)) => Some((ZColumns::EdgesAndCentres, vec![low, centre, high])),
        (low, Some(centre), high) => {
            Some((ZColumns::Values, [centre].into_iter().chain(low).chain(high).collect()))
        }
        (Some(low), None, Some(high)) => Some((ZColumns::Edges, vec![low, high])),
        (Some(low), None, None) => Some((ZColumns::LeftEdges, vec![low])),
        (None, None, _) => None,
    }
}

/// The same by their numbers, where these leave no doubt.
fn evident_columns(grid: &Grid) -> Result<ZColumns, Error> {
    let (values, (rows, width)) = (&grid.values, grid.values.dim());
    let is_cell = |row: ArrayView1<f64>, [low, centre, high]: [usize; 3]| {
        (row[low] + row[high] - 2.0 * row[centre]).abs() < 0.1 * (row[high] - row[low])
    };
    let adjoins = |low: usize, high: usize| {
        (1..rows).all(|row| {
            (values[[row, low]] - values[[row - 1, high]]).abs()
                < 0.02 * (values[[row, high]] - values[[row, low]])
        })
    };
    let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2]];
    if width > 3
        && orders.iter().any(|&order| {
            values.rows().into_iter().all(|row| is_cell(row, order)) && adjoins(order[0], order[2])
        })
    {
        Ok(ZColumns::EdgesAndCentres)
    } else if width > 2 && rows > 2 && adjoins(0, 1) {
        Ok(ZColumns::Edges)
    } else if rows > 4 && stall(values.column(0)).is_none() && stall(values.column(1)).is_none() {
        Err(ambiguous(
            "its second column only rises, like the first. Is it a bin, or the edge of a histogram's cell?",
        ))
    } else if LOWS.iter().any(|word| bare(&grid.heading).contains(word) && word.len() > 3)
        && !grid.heading.contains('=')
    {
        Err(ambiguous(
            "its heading speaks of edges. Is the first column the left edge of a histogram's cells?",
        ))
    } else {
        Ok(ZColumns::Values)
    }
}

/// Turns a table that lies on its side, or that runs from far to near.
fn upright(grid: &mut Grid) {
    let (rows, width) = grid.values.dim();
    let is_sideways = rows > 0
        && width > rows
        && stall(grid.values.row(0)).is_none()
        && (width > WIDEST || (width > 4 && stall(grid.values.column(0)).is_some()));
    if is_sideways {
        (grid.values, grid.names, grid.lines) = (grid.values.t().to_owned(), vec![], vec![]);
    }
    let z = named_columns(grid).map_or(0, |(_, columns)| columns[0]);
    if grid.values.nrows() > 2 && grid.values.ncols() > 0 && stall((-&grid.values.column(z)).view()).is_none()
    {
        grid.values.invert_axis(Axis(0));
        grid.lines = if grid.lines.is_empty() { vec![] } else { grid.lines.iter().rev().copied().collect() };
    }
}

/// What stands for z, and in which columns.
fn z_columns(grid: &Grid, told: Option<ZColumns>) -> Result<(ZColumns, Vec<usize>), Error> {
    let leading = |kind: ZColumns| (kind, Vec::from_iter(0..kind.count()));
    Ok(match (told, named_columns(grid)) {
        (Some(kind), Some((_, named))) if named.len() == kind.count() => (kind, named),
        (Some(kind), _) => leading(kind),
        (None, Some(named)) => named,
        (None, None) => leading(evident_columns(grid)?),
    })
}

/// The redshift at which each row's values hold.
fn redshifts(grid: &Grid, kind: ZColumns, columns: &[usize]) -> Result<Vec<f64>, Error> {
    let (values, rows) = (&grid.values, grid.values.nrows());
    let at = |row: usize, which: usize| values[[row, columns[which]]];
    let centre = |row: usize| match kind {
        ZColumns::Values => at(row, 0),
        ZColumns::LeftEdges => at(row, 0) + 0.5 * (at((row + 1).min(rows - 1), 0) - at(row.min(rows - 2), 0)),
        ZColumns::Edges => 0.5 * (at(row, 0) + at(row, 1)),
        // The median of the three.
        ZColumns::EdgesAndCentres => {
            at(row, 0).max(at(row, 1)).min(at(row, 0).min(at(row, 1)).max(at(row, 2)))
        }
    };
    let z: ndarray::Array1<f64> = (0..rows).map(centre).collect();
    if let Some(row) = stall(values.column(columns[0])).or(stall(z.view())).or((z[0] < 0.0).then_some(0)) {
        return Err(Error(format!(
            "{}: z = {} here, but z must start at 0 or above and increase",
            grid.place(row),
            at(row, 0)
        )));
    }
    Ok(z.to_vec())
}

/// Orders columns whose names differ only in a final number, since some programs put `bin10` before `bin2`.
fn sort_numbered(bins: &mut [usize], names: &[String]) {
    let stem = |&bin: &usize| {
        names
            .get(bin)
            .map(|name| name.to_lowercase().trim_end_matches(|c: char| c.is_ascii_digit()).to_owned())
    };
    if stem(&bins[0]).is_some_and(|first| {
        !first.ends_with('.') && bins.iter().all(|bin| stem(bin).as_ref() == Some(&first))
    }) {
        bins.sort_by(|&a, &b| natord::compare_ignore_case(&names[a], &names[b]));
    }
}

fn bins_of(mut grid: Grid, told: Option<ZColumns>) -> Result<Vec<Tracer>, Error> {
    upright(&mut grid);
    let too_small = || Error("expected at least two rows of numbers: z, then one column a bin".into());
    let (values, (rows, width)) = (&grid.values, grid.values.dim());
    if rows < 2 || width < 2 {
        return Err(too_small());
    } else if rows == width && rows > 2 && crate::grid::asymmetry(&grid.values).is_none() {
        return Err(Error(
            "it is a symmetric matrix, such as a covariance, and no table of z and bins".into(),
        ));
    }
    let (kind, columns) = z_columns(&grid, told)?;
    // A spreadsheet's row numbers have no name.
    let is_bin = |column: &usize| {
        !(columns.contains(column) || (*column == 0 && grid.names.first().is_some_and(String::is_empty)))
    };
    let mut bins: Vec<usize> = (0..width).filter(is_bin).collect();
    if bins.is_empty() || columns.iter().any(|&column| column >= width) {
        return Err(too_small());
    }
    let z = redshifts(&grid, kind, &columns)?;
    sort_numbered(&mut bins, &grid.names);
    let tracer = |(number, &bin): (usize, &usize)| Tracer {
        name: grid.names.get(bin).cloned().unwrap_or(number.to_string()),
        z: z.clone(),
        nz: values.column(bin).to_vec(),
    };
    Ok((1..).zip(&bins).map(tracer).collect())
}

fn sacc_samples(Sacc { tracers: [sources, lenses], unassigned, .. }: Sacc) -> Result<Vec<Sample>, Error> {
    let groups = [("sources", Some(0), sources), ("lenses", Some(1), lenses), ("others", None, unassigned)];
    let sample = |(name, role, tracers): (&str, _, Vec<Tracer>)| {
        let checked = tracers.into_iter().map(|Tracer { name, z, nz }| {
            let values =
                ndarray::stack(Axis(1), &[ndarray::aview1(&z), ndarray::aview1(&nz)]).unwrap_or_default();
            let bins = Grid::new(vec![], values).and_then(|grid| bins_of(grid, Some(ZColumns::Values)));
            let mut bins = bins.map_err(|error| Error(format!("tracer `{name}`: {error}")))?;
            Ok(Tracer { name, ..bins.remove(0) })
        });
        Ok(Sample { name: name.into(), role, is_sacc: true, bins: checked.collect::<Result<_, Error>>()? })
    };
    groups.into_iter().filter(|group| !group.2.is_empty()).map(sample).collect()
}

/// The tables with a column for z, or else the only one.
fn table_samples(tables: &[Table], told: Option<ZColumns>) -> Result<Vec<Sample>, Error> {
    let filled: Vec<&Table> = tables.iter().filter(|table| !table.columns.is_empty()).collect();
    let has_z = |table: &&&Table| {
        table
            .columns
            .iter()
            .any(|(name, _)| CENTRES.contains(&bare(name).as_str()) || LOWS.contains(&bare(name).as_str()))
    };
    let sample = |table: &&Table| {
        let (names, values) = table.all_numbers();
        let bins = Grid::new(names, values)
            .and_then(|grid| bins_of(grid, told))
            .map_err(|error| Error(format!("table `{}`: {error}", table.name)))?;
        Ok(Sample { name: table.name.clone(), role: role_named(&table.name), is_sacc: false, bins })
    };
    let samples: Vec<Sample> = filled
        .iter()
        .filter(|table| filled.len() == 1 || has_z(table))
        .map(sample)
        .collect::<Result<_, Error>>()?;
    if samples.is_empty() {
        Err(Error("none of its tables has a column for z, such as Z or Z_MID".into()))
    } else {
        Ok(samples)
    }
}

/// Every sample in a file, whose kind is told by its content. Histograms are given at their cells' centres.
pub fn read(bytes: &[u8], z_columns: Option<ZColumns>) -> Result<Vec<Sample>, Error> {
    let Some(tables) = tables::read(bytes).transpose()? else {
        return Ok(vec![Sample {
            name: String::new(),
            role: None,
            is_sacc: false,
            bins: bins_of(Grid::parse(bytes)?, z_columns)?,
        }]);
    };
    Sacc::from_tables(&tables)?.map_or_else(|| table_samples(&tables, z_columns), sacc_samples)
}
