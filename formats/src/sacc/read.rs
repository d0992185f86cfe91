//! Reads SACC's tables, in the layouts of its releases from 0.2 on. Of the one before, only n(z).

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ndarray::{Array2, ArrayView1};

use super::{Datum, Kind, Sacc, Tracer, Window};
use crate::Error;
use crate::tables::{self, Table};

const MAX_ELL: f64 = 100_000.0;

/// By name, each with the role that its quantity gives it.
type Tracers = BTreeMap<String, (Tracer, Option<usize>)>;
/// The bands of each window, by its id.
type Windows = HashMap<i64, Vec<Window>>;

/// 0 for shear and 1 for density, if a quantity or a name says which.
pub(crate) fn role_named(text: &str) -> Option<usize> {
    let (text, words) =
        (text.to_lowercase(), [&["shear", "source", "src", "spin2"][..], &["density", "lens", "spin0"]]);
    words.iter().position(|words| words.iter().any(|word| text.replace("lensing", "shear").contains(word)))
}

fn of_type<'a>(tables: &'a [Table], wanted: &'a [&str]) -> impl Iterator<Item = &'a Table> {
    tables.iter().filter(|table| wanted.contains(&table.attribute("SACCTYPE")))
}

/// The first layout has no SACCTYPE, and gives each tracer a spin.
fn is_first_layout(table: &Table) -> bool {
    table.attribute("TYPE").contains("spin") && table.numbers("nz").is_ok()
}

/// Those with an n(z).
fn tracers(tables: &[Table]) -> Result<Tracers, Error> {
    let mut found = Tracers::new();
    let current = of_type(tables, &["tracer"]).filter(|table| table.attribute("SACCCLSS") == "NZ");
    let current = current.map(|table| (table, table.attribute("SACCNAME"), "SACCQTTY"));
    for (table, name, quantity) in current.chain(
        tables
            .iter()
            .filter(|table| is_first_layout(table))
            .map(|table| (table, table.name.as_str(), "TYPE")),
    ) {
        let tracer = Tracer { name: name.to_owned(), z: table.numbers("z")?, nz: table.numbers("nz")? };
        if found.get(name).is_some_and(|(other, _)| *other != tracer) {
            return Err(Error(format!("it has two different tracers named `{name}`")));
        }
        found.insert(name.to_owned(), (tracer, role_named(table.attribute(quantity))));
    }
    Ok(found)
}

fn window(id: i64, ells: impl Iterator<Item = f64>, weights: ArrayView1<f64>) -> Result<Window, Error> {
    let pairs: Window = ells.zip(weights.iter().copied()).filter(|(_, weight)| *weight != 0.0).collect();
    match pairs.iter().find(|(ell, weight)| !weight.is_finite() || !(0.0..=MAX_ELL).contains(ell)) {
        Some((ell, weight)) => Err(Error(format!(
            "window {id} has weight {weight} at ℓ = {ell}; weights must be finite, and ℓ from 0 to {MAX_ELL}"
        ))),
        None => Ok(pairs),
    }
}

fn windows(tables: &[Table]) -> Result<Windows, Error> {
    let mut found = HashMap::new();
    for table in of_type(tables, &["window"]) {
        let class = table.attribute("SACCCLSS");
        if !class.ends_with("TopHat") {
            let (id, ells) = (table.attribute("SACCNAME").parse().unwrap_or(-1), table.numbers("values")?);
            let bands = table
                .matrix("weight")?
                .columns()
                .into_iter()
                .map(|weights| window(id, ells.iter().copied(), weights));
            found.insert(id, bands.collect::<Result<_, _>>()?);
            continue;
        }
        for ((id, low), high) in
            table.numbers("id")?.into_iter().zip(table.numbers("min")?).zip(table.numbers("max")?)
        {
            if !(0.0 <= low && low <= high && high <= MAX_ELL) {
                return Err(Error(format!("window {id} runs from ℓ = {low} to {high}")));
            }
            // The mean over the range, in ℓ or in ln ℓ, by the midpoint rule.
            let count = (high - low).ceil().clamp(1.0, 256.0) as usize;
            let ells = (0..count).map(|i| low + (high - low) * (i as f64 + 0.5) / count as f64);
            let weights: ndarray::Array1<f64> = ells
                .clone()
                .map(|ell| if class == "LogTopHat" { ell.max(1.0).recip() } else { 1.0 })
                .collect();
            found.insert(id as i64, vec![window(id as i64, ells, (&weights / weights.sum()).view())?]);
        }
    }
    Ok(found)
}

fn covariance(tables: &[Table], rows: usize) -> Result<Vec<(usize, Array2<f64>)>, Error> {
    let mut parts: Vec<&Table> = of_type(tables, &["cov", "covariance"]).collect();
    parts.sort_by_key(|table| table.attribute("SACCBIDX").parse::<usize>().ok());
    let mut blocks: Vec<Array2<f64>> = Vec::new();
    for table in parts {
        let (_, values) = table.all_numbers();
        let sizes: Vec<usize> =
            (0..).map_while(|block| table.attribute(&format!("SIZE_{block}")).parse().ok()).collect();
        if table.attribute("SACCCLSS") == "diagonal" {
            blocks.extend(values.iter().map(|&variance| Array2::from_elem((1, 1), variance)));
        } else if sizes.is_empty() {
            blocks.push(values);
        } else {
            // Early releases flatten the blocks into one list.
            let mut rest = values.iter().copied();
            let block = |&size: &usize| {
                Array2::from_shape_vec((size, size), rest.by_ref().take(size.saturating_mul(size)).collect())
                    .unwrap_or_default()
            };
            blocks.extend(sizes.iter().map(block));
        }
    }
    let size: usize = blocks.iter().map(Array2::nrows).sum();
    if !blocks.is_empty() && (size != rows || !blocks.iter().all(Array2::is_square)) {
        return Err(Error(format!(
            "its covariance is not square with one row for each of its {rows} data points: it has {size}"
        )));
    }
    let starts = blocks.iter().scan(0, |start, block| Some(std::mem::replace(start, *start + block.nrows())));
    Ok(starts.collect::<Vec<_>>().into_iter().zip(blocks).collect())
}

/// The kind of a data type, and whether its first tracer is the shear one.
fn kind_of(data_type: &str) -> Option<(Kind, bool)> {
    match data_type {
        "cl_ee" => Some((Kind::Shear, false)),
        "cl_00" => Some((Kind::Clustering, false)),
        "cl_0e" | "cl_e0" => Some((Kind::Cross, data_type == "cl_e0")),
        _ => Kind::ALL
            .into_iter()
            .find(|kind| kind.data_type() == data_type)
            .map(|kind| (kind, kind == Kind::Cross)),
    }
}

/// The row of each data point in a table. They join those that are `taken`.
fn claim_rows(table: &Table, taken: &mut BTreeSet<usize>) -> Result<Vec<usize>, Error> {
    let following = taken.len()..taken.len() + table.numbers("value")?.len();
    let order = table.numbers("sacc_ordering").unwrap_or_else(|_| following.map(|row| row as f64).collect());
    match order.iter().find(|&&row| !taken.insert(row as usize)) {
        Some(row) => Err(Error(format!("two data points are both in row {row}"))),
        None => Ok(order.into_iter().map(|row| row as usize).collect()),
    }
}

/// The data points of a table that can be used. The others are described in `ignored`.
fn data_in(
    table: &Table,
    rows: &[usize],
    tracers: &Tracers,
    windows: &Windows,
    ignored: &mut BTreeSet<String>,
) -> Result<Vec<Datum>, Error> {
    let data_type = table.attribute("SACCNAME");
    let Some((kind, is_reversed)) = kind_of(data_type) else {
        ignored.insert(data_type.to_owned());
        return Ok(vec![]);
    };
    let (first, second) = (table.text("tracer_0")?, table.text("tracer_1")?);
    let [ids, bands] = ["window", "window_ind"].map(|name| table.numbers(name).unwrap_or_default());
    let mut data = Vec::new();
    for (i, (value, ell)) in table.numbers("value")?.into_iter().zip(table.numbers("ell")?).enumerate() {
        let names = if is_reversed { [&second[i], &first[i]] } else { [&first[i], &second[i]] };
        if !names.iter().all(|name| tracers.contains_key(*name)) {
            ignored.insert(format!("{data_type} of {} × {}", first[i], second[i]));
            continue;
        }
        let mut datum =
            Datum { kind, tracers: names.map(String::clone), ell, value, window: None, row: rows[i] };
        if !value.is_finite() || !(0.0..=MAX_ELL).contains(&ell) {
            return Err(Error(format!(
                "{datum} is {value}; values must be finite, and ℓ from 0 to {MAX_ELL}"
            )));
        }
        // SACC fills a missing tag with a large negative number.
        if let Some(&id) = ids.get(i).filter(|&&id| id >= 0.0) {
            let band = bands.get(i).map_or(0, |&band| band as usize);
            datum.window = windows.get(&(id as i64)).and_then(|all| all.get(band)).cloned();
            if datum.window.as_ref().is_none_or(|window| window.is_empty()) {
                return Err(Error(format!("{datum} names a window that is empty or missing")));
            }
        }
        data.push(datum);
    }
    Ok(data)
}

impl Sacc {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let tables = tables::read(bytes)
            .ok_or_else(|| Error("it is not a SACC file, which is FITS or HDF5".into()))??;
        Self::from_tables(&tables)?
            .ok_or_else(|| Error("it is not a SACC file: it has no tracer with an n(z)".into()))
    }

    /// `None` if the tables are not SACC's.
    pub(crate) fn from_tables(tables: &[Table]) -> Result<Option<Self>, Error> {
        let tracers = tracers(tables)?;
        if tracers.is_empty() {
            return Ok(None);
        }
        let (mut sacc, mut ignored, mut rows) = (Self::default(), BTreeSet::new(), BTreeSet::new());
        let windows = windows(tables)?;
        for table in of_type(tables, &["data"]) {
            let order = claim_rows(table, &mut rows)?;
            sacc.data.extend(data_in(table, &order, &tracers, &windows, &mut ignored)?);
        }
        if rows.last().is_some_and(|&last| last != rows.len() - 1) {
            return Err(Error("its data points are not numbered from 0 on, so some are missing".into()));
        }
        (sacc.covariance, sacc.ignored) = (covariance(tables, rows.len())?, ignored.into_iter().collect());
        sacc.data.sort_by_key(|datum| datum.row);
        sacc.assign(tracers);
        Ok(Some(sacc))
    }

    /// Gives each tracer its roles: by the auto-probes that use it, its quantity, its place in a cross
    /// spectrum, or its name.
    fn assign(&mut self, tracers: Tracers) {
        let mut roles: BTreeSet<(String, usize)> =
            tracers.iter().filter_map(|(name, (_, role))| Some((name.clone(), (*role)?))).collect();
        let uses = |datum: &Datum| datum.tracers.clone().into_iter().zip(datum.kind.roles());
        roles.extend(self.data.iter().filter(|datum| datum.kind != Kind::Cross).flat_map(uses));
        let has = |roles: &BTreeSet<(String, usize)>, name: &String, role: usize| {
            roles.contains(&(name.clone(), role))
        };
        let is_only = |name: &String, role: usize| {
            !has(&roles, name, 1 - role) && (has(&roles, name, role) || role_named(name) == Some(role))
        };
        // Files list a cross spectrum's tracers in either order.
        for datum in self.data.iter_mut().filter(|datum| datum.kind == Kind::Cross) {
            if is_only(&datum.tracers[0], 0) || is_only(&datum.tracers[1], 1) {
                datum.tracers.reverse();
            }
        }
        roles.extend(self.data.iter().flat_map(uses));
        let mut tracers: Vec<Tracer> = tracers.into_values().map(|(tracer, _)| tracer).collect();
        tracers.sort_by(|a, b| natord::compare_ignore_case(&a.name, &b.name));
        for tracer in tracers {
            let own: Vec<usize> = (0..2).filter(|&role| has(&roles, &tracer.name, role)).collect();
            match (&own[..], role_named(&tracer.name)) {
                ([], None) => self.unassigned.push(tracer),
                ([], Some(role)) => self.tracers[role].push(tracer),
                _ => own.iter().for_each(|&role| self.tracers[role].push(tracer.clone())),
            }
        }
    }
}
