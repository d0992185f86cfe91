//! Matches the rows of a SACC file to the entries of the data vector.

use std::collections::HashMap;
use std::sync::Arc;

use lssflow_cosmology::layout::{DataLayout, Probe, Spectrum};
use lssflow_cosmology::measured::Block;
use lssflow_cosmology::windows::{Band, Windows};
use lssflow_engine::{Digest, Invalid, Setup};
use lssflow_formats::grid::asymmetry;
use lssflow_formats::sacc::{Datum, Sacc};
use ndarray::Array2;

use crate::Analysis;
use crate::sections::Outline;

pub const MAX_FILE_BYTES: u64 = 1 << 30;
/// The most data points that may be correlated with each other.
const MAX_BLOCK: usize = 10_000;

pub struct SaccFile {
    pub sacc: Arc<Sacc>,
    pub digest: Digest,
    setting: &'static str,
    name: String,
}

impl SaccFile {
    /// `setting` is as for [`lssflow_engine::Files::read_bytes`].
    pub fn read(setup: &Setup<Analysis>, setting: &'static str, name: &str) -> Result<Self, Invalid> {
        let bytes = setup.files.read_bytes(setting, name, MAX_FILE_BYTES)?;
        let mut file = Self { sacc: Arc::default(), digest: Digest::of(&bytes), setting, name: name.into() };
        file.sacc =
            setup.files.shared(&file.digest, || Sacc::parse(&bytes).map_err(|error| file.refuse(error)))?;
        if file.sacc.data.is_empty() {
            let others = if file.sacc.ignored.is_empty() {
                "only n(z) can be read from it".into()
            } else {
                format!("it has {}", file.sacc.ignored.join(", "))
            };
            return Err(file
                .refuse(format!("it has no harmonic-space spectra of shear or galaxy positions; {others}")));
        }
        Ok(file)
    }

    fn refuse(&self, cause: impl std::fmt::Display) -> Invalid {
        let message = format!("{}: {cause}", self.name);
        if self.setting.starts_with('.') {
            Invalid::section(self.setting, message)
        } else {
            Invalid::setting(self.setting, message)
        }
    }

    /// Each tracer's bin, from 1. They match by name if n(z) came from SACC, and else by natural order.
    fn bins<'a>(&'a self, role: usize, outline: &'a Outline) -> Result<HashMap<&'a str, usize>, Invalid> {
        let (own, sample) = (
            Vec::from_iter(self.sacc.tracers[role].iter().map(|tracer| tracer.name.as_str())),
            ["source", "lens"][role],
        );
        let count = [outline.layout.source_bins, outline.layout.lens_bins][role];
        match &outline.tracers[role] {
            Some(names) if names.iter().any(|name| own.contains(&name.as_str())) => {
                Ok(names.iter().map(String::as_str).zip(1..).collect())
            }
            _ if count == 0 => Ok(HashMap::new()),
            _ if own.is_empty() || own.len() == count => Ok(own.into_iter().zip(1..).collect()),
            _ => Err(self.refuse(format!(
                "it has {} {sample} tracers ({}), but n(z) has {count} {sample} bins",
                own.len(),
                own.join(", ")
            ))),
        }
    }

    /// The data of each spectrum of the layout, by rising ℓ.
    fn spectra(&self, outline: &Outline) -> Result<Vec<Vec<&Datum>>, Invalid> {
        let bins = [self.bins(0, outline)?, self.bins(1, outline)?];
        let columns: HashMap<Spectrum, usize> = outline.layout.spectra().zip(0..).collect();
        let mut spectra = vec![Vec::new(); columns.len()];
        for datum in &self.sacc.data {
            let [Some(&i), Some(&j)] =
                [0, 1].map(|side| bins[datum.kind.roles()[side]].get(datum.tracers[side].as_str()))
            else {
                continue;
            };
            let probe = Probe::ALL[datum.kind as usize];
            let pair = if probe == Probe::Cross { [i, j] } else { [i.min(j), i.max(j)] };
            spectra[columns[&Spectrum { probe, bins: pair }]].push(datum);
        }
        spectra.iter_mut().for_each(|data| data.sort_by(|a, b| a.ell.total_cmp(&b.ell)));
        match spectra.iter().flat_map(|data| data.windows(2)).find(|pair| pair[0].ell == pair[1].ell) {
            Some(pair) => Err(self.refuse(format!("{} repeats {}", pair[1], pair[0]))),
            None if spectra.iter().all(Vec::is_empty) => {
                Err(self.refuse("none of its spectra is of the bins of n(z)"))
            }
            None => Ok(spectra),
        }
    }

    pub fn windows(&self, outline: &Outline, max_entries: usize) -> Result<Windows, Invalid> {
        let spectra = self.spectra(outline)?;
        let entries = spectra.len() * spectra.iter().map(Vec::len).max().unwrap_or(0);
        if entries > max_entries {
            return Err(self.refuse(format!(
                "its spectra make a data vector of {entries} numbers, and the limit is {max_entries}"
            )));
        }
        let band = |datum: &&Datum| Band {
            ell: datum.ell,
            window: datum.window.clone().unwrap_or_else(|| [(datum.ell, 1.0)].into()),
        };
        Ok(Windows::from_bands(
            &spectra.iter().map(|data| data.iter().map(band).collect()).collect::<Vec<_>>(),
        ))
    }

    /// The datum at each entry, [ℓ, spectrum]. Every entry that is `kept` must have one.
    pub fn entries(&self, outline: &Outline, kept: &Array2<bool>) -> Result<Array2<Option<&Datum>>, Invalid> {
        let (layout, mut entries): (&DataLayout, _) = (&outline.layout, Array2::default(kept.dim()));
        for (column, data) in self.spectra(outline)?.into_iter().enumerate() {
            for datum in data {
                let band = layout.ell_of(column).iter().position(|ell| (ell - datum.ell).abs() <= 1e-6 * ell);
                let Some(band) = band.filter(|_| datum.window.is_none() || layout.bands.is_some()) else {
                    let message = format!("{datum} has a multipole or a window that the model lacks");
                    return Err(self
                        .refuse(message)
                        .help(format!("add `windows: {}` under `model`", self.name)));
                };
                entries[[band, column]] = Some(datum);
            }
        }
        match kept.indexed_iter().find(|&(index, &kept)| kept && Option::is_none(&entries[index])) {
            Some(((band, column), _)) => {
                let message =
                    format!("it lacks {} at ℓ = {}", layout.labels()[column], layout.ell_of(column)[band]);
                Err(self
                    .refuse(message)
                    .help(format!("cut that under `survey`, or add `windows: {}` under `model`", self.name)))
            }
            None => Ok(entries),
        }
    }

    /// The covariance of data that are correlated with each other, in the order of their entries.
    fn block(&self, mut members: Vec<(usize, &Datum)>) -> Result<Block, Invalid> {
        let size = members.len();
        if size > MAX_BLOCK {
            return Err(self.refuse(format!(
                "{size} data points are correlated with each other, and the limit is {MAX_BLOCK}"
            )));
        }
        members.sort_by_key(|(index, _)| *index);
        let (entries, data): (Vec<usize>, Vec<&Datum>) = members.into_iter().unzip();
        let matrix =
            Array2::from_shape_fn((size, size), |(i, j)| self.sacc.covariance_of(data[i].row, data[j].row));
        let refuse = |(i, j): (usize, usize), flaw: &str| {
            Err(self.refuse(format!("the covariance of {} and {} {flaw}", data[i], data[j])))
        };
        if let Some((index, _)) = matrix.indexed_iter().find(|(_, value)| !value.is_finite()) {
            refuse(index, "is not a finite number")
        } else if let Some(index) = asymmetry(&matrix) {
            refuse(index, "is not symmetric")
        } else {
            Ok((entries, matrix))
        }
    }

    /// The covariance of some data, each with its flattened entry, split into independent blocks.
    pub fn covariance(&self, mut data: Vec<(usize, &Datum)>) -> Result<Vec<Block>, Invalid> {
        if self.sacc.covariance.is_empty() {
            return Err(self.refuse("it has no covariance"));
        }
        let (entry, mut blocks) = (|a: &Datum, b: &Datum| self.sacc.covariance_of(a.row, b.row), Vec::new());
        let stored_block =
            |datum: &Datum| self.sacc.covariance.partition_point(|(start, _)| *start <= datum.row);
        data.sort_by_key(|(_, datum)| datum.row);
        for stored in data.chunk_by(|a, b| stored_block(a.1) == stored_block(b.1)) {
            let mut rest = stored.to_vec();
            while let Some(first) = rest.pop() {
                let (mut members, mut next) = (vec![first], 0);
                while let Some(&(_, datum)) = members.get(next) {
                    members.extend(rest.extract_if(.., |(_, other)| {
                        entry(datum, other) != 0.0 || entry(other, datum) != 0.0
                    }));
                    next += 1;
                }
                blocks.push(self.block(members)?);
            }
        }
        blocks.sort_by_key(|(entries, _)| entries[0]);
        Ok(blocks)
    }
}
