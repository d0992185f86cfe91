//! One sample of galaxies as `nz` takes it: from a formula, or from files.

use std::sync::Arc;

use lssflow_cosmology::redshifts::{PhotoZ, RedshiftBins, Sample};
use lssflow_engine::{Digest, Invalid, Setup, digest_of};
use lssflow_formats::nz::{self, ZColumns};
use lssflow_formats::sacc::Tracer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Analysis;
use crate::sacc_file::MAX_FILE_BYTES;

const MAX_BINS: usize = 40;
const MAX_ROWS: usize = 200_000;
/// Columns with these in their names are seldom bins.
const NOT_BINS: [&str; 6] = ["tot", "sum", "all", "err", "sigma", "std"];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct SampleSettings {
    /// The median redshift of n(z) ∝ z² exp(−(z/z₀)^α), for α = 3/2. Default 0.9.
    #[schemars(range(min = 0.05, max = 3))]
    z_median: Option<f64>,
    /// In place of `z_median`: z₀.
    #[schemars(range(min = 0.01, max = 3))]
    z_0: Option<f64>,
    /// With `z_0`: α. Default 1.5.
    #[schemars(range(min = 0.5, max = 3))]
    alpha: Option<f64>,
    /// The sample has no galaxies beyond this true redshift.
    #[schemars(range(min = 0.2, max = 10))]
    z_cut: Option<f64>,
    /// The bins' edges in photometric redshift.
    #[schemars(length(min = 2, max = MAX_BINS + 1), inner(range(min = 0, max = 10)))]
    pub edges: Option<Vec<f64>>,
    /// In place of `edges`: this many equally populated bins. Default 10.
    #[schemars(range(min = 1, max = MAX_BINS))]
    #[serde(skip_serializing)]
    bins: Option<usize>,
    /// The first and last edge for `bins`. Default [0.001, 3].
    #[schemars(inner(range(min = 0, max = 10)))]
    #[serde(skip_serializing)]
    range: Option<[f64; 2]>,
    photo_z: Option<PhotoZ>,
    /// In place of all the above: a text, `.npy`, FITS or SACC file, or a list of them.
    #[serde(skip_serializing)]
    file: Option<Files>,
    /// What a table's first columns are. Default: what its heading or its numbers show.
    #[serde(skip_serializing)]
    z_columns: Option<Columns>,
    /// The FITS table to read, if there are several.
    #[serde(skip_serializing)]
    table: Option<String>,
    /// The bins to take, in order: names of columns or tracers, or numbers from 1. Default: all.
    #[schemars(length(min = 1, max = MAX_BINS))]
    #[serde(skip_serializing)]
    select: Option<Vec<Choice>>,
    /// The digest of the files' numbers, so that reformatting them reruns nothing.
    #[serde(rename = "file", skip_deserializing)]
    #[schemars(skip)]
    digest: Option<Digest>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Files {
    One(String),
    Several(#[schemars(length(min = 1, max = MAX_BINS))] Vec<String>),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Columns {
    Values,
    LeftEdges,
    Edges,
    EdgesAndCentres,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Choice {
    Number(usize),
    Name(String),
}

/// A sample, once checked.
#[derive(Clone)]
pub enum Resolved {
    /// It is tabulated only when the stage runs.
    Formula(Sample, Vec<f64>, PhotoZ),
    Table(Arc<Table>),
}

pub struct Table {
    pub bins: RedshiftBins,
    digest: Digest,
    /// If they are SACC's.
    pub tracers: Option<Vec<String>>,
}

impl Resolved {
    pub fn count(&self) -> usize {
        match self {
            Self::Formula(_, edges, _) => edges.len() - 1,
            Self::Table(table) => table.bins.count(),
        }
    }

    pub fn bins(&self) -> lssflow_cosmology::Result<RedshiftBins> {
        match self {
            Self::Formula(sample, edges, photo_z) => sample.bins(edges, photo_z),
            Self::Table(table) => Ok(table.bins.clone()),
        }
    }
}

/// A file's name, the digest of its bytes, and its samples.
type Contents<'a> = (&'a str, Digest, Arc<Vec<nz::Sample>>);

impl SampleSettings {
    /// `place` is "" or ends in a dot.
    fn contents(&self, place: &str, setup: &Setup<Analysis>) -> Result<Vec<Contents<'_>>, Invalid> {
        let named: Vec<(String, &String)> = match &self.file {
            None => vec![],
            Some(Files::One(name)) => vec![(format!("{place}file"), name)],
            Some(Files::Several(names)) => {
                names.iter().enumerate().map(|(i, name)| (format!("{place}file.{i}"), name)).collect()
            }
        };
        let told = self.z_columns.map(|told| {
            [ZColumns::Values, ZColumns::LeftEdges, ZColumns::Edges, ZColumns::EdgesAndCentres][told as usize]
        });
        let mut contents = Vec::new();
        for (setting, name) in named {
            let bytes = setup.files.read_bytes(&setting, name, MAX_FILE_BYTES)?;
            let read = || {
                nz::read(&bytes, told).map_err(|error| Invalid::setting(&setting, format!("{name}: {error}")))
            };
            let digest = digest_of(&(Digest::of(&bytes), self.z_columns));
            contents.push((name.as_str(), digest, setup.files.shared(&digest, read)?));
        }
        Ok(contents)
    }

    /// Which of sources and lenses the files mark a sample for, unless the settings pick one.
    pub fn roles_in_files(&self, setup: &Setup<Analysis>) -> Result<[bool; 2], Invalid> {
        let contents = if self.table.is_none() { self.contents("", setup)? } else { vec![] };
        Ok([0, 1].map(|role| {
            contents.iter().any(|(.., samples)| samples.iter().any(|sample| sample.role == Some(role)))
        }))
    }

    fn pick<'a>(&self, samples: &'a [nz::Sample], role: Option<usize>) -> Result<&'a nz::Sample, String> {
        let is_wanted = |sample: &&nz::Sample| match &self.table {
            Some(name) => sample.name.eq_ignore_ascii_case(name),
            None => {
                samples.len() == 1
                    || (sample.role.is_some() && role.is_none_or(|role| sample.role == Some(role)))
            }
        };
        match samples.iter().filter(is_wanted).collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            _ => {
                let names: Vec<String> = samples.iter().map(|sample| format!("`{}`", sample.name)).collect();
                Err(if names == ["``"] {
                    "it has no named tables, so remove `table`".into()
                } else {
                    format!("set `table` to one of {}", names.join(", "))
                })
            }
        }
    }

    fn choose<'a>(&self, bins: Vec<&'a Tracer>) -> Result<Vec<&'a Tracer>, String> {
        let names = || bins.iter().map(|bin| bin.name.as_str()).collect::<Vec<_>>().join(", ");
        let Some(choices) = &self.select else {
            let words = |bin: &Tracer| {
                bin.name
                    .to_lowercase()
                    .split(|c: char| !c.is_alphabetic())
                    .map(String::from)
                    .collect::<Vec<_>>()
            };
            let is_doubtful = |bin: &&&Tracer| {
                words(bin).iter().any(|word| {
                    NOT_BINS.iter().any(|start| word.trim_start_matches(['n', 'z']).starts_with(start))
                })
            };
            return match bins.iter().find(is_doubtful).filter(|_| !bins.iter().all(|bin| is_doubtful(&bin))) {
                Some(bin) => {
                    Err(format!("is column `{}` a bin? Set `select` to the bins among {}", bin.name, names()))
                }
                None => Ok(bins),
            };
        };
        let find = |choice: &Choice| match choice {
            Choice::Number(number) => bins
                .get(number.wrapping_sub(1))
                .copied()
                .ok_or_else(|| format!("`select` asks for bin {number}, but there are {}", bins.len())),
            Choice::Name(name) => bins
                .iter()
                .copied()
                .find(|bin| bin.name.eq_ignore_ascii_case(name))
                .ok_or_else(|| format!("`select` asks for `{name}`, but the bins are {}", names())),
        };
        choices.iter().map(find).collect()
    }

    fn tabulate(&self, contents: &[Contents], role: Option<usize>) -> Result<Table, String> {
        let picked = contents
            .iter()
            .map(|(name, _, samples)| self.pick(samples, role).map_err(|cause| format!("{name}: {cause}")));
        let picked: Vec<&nz::Sample> = picked.collect::<Result<_, _>>()?;
        let in_files = |cause: String| {
            format!("{}: {cause}", contents.iter().map(|contents| contents.0).collect::<Vec<_>>().join(", "))
        };
        let bins = self.choose(picked.iter().flat_map(|sample| &sample.bins).collect()).map_err(in_files)?;
        let rows = if bins.iter().all(|bin| bin.z == bins[0].z) {
            bins[0].z.len()
        } else {
            bins.iter().map(|bin| bin.z.len()).sum()
        };
        if bins.len() > MAX_BINS || rows > MAX_ROWS {
            return Err(in_files(format!(
                "{} bins on {rows} redshifts are over the limits of {MAX_BINS} and {MAX_ROWS}",
                bins.len()
            )));
        }
        let curves: Vec<_> = bins.iter().map(|bin| (bin.z.clone(), bin.nz.clone())).collect();
        let tracers = picked
            .iter()
            .all(|sample| sample.is_sacc)
            .then(|| bins.iter().map(|bin| bin.name.clone()).collect());
        Ok(Table {
            bins: RedshiftBins::from_curves(&curves).map_err(|error| in_files(error.to_string()))?,
            digest: digest_of(&curves),
            tracers,
        })
    }

    fn read_files(
        &mut self,
        place: &str,
        role: Option<usize>,
        setup: &Setup<Analysis>,
    ) -> Result<Resolved, Invalid> {
        let refuse = |message: String| Invalid::setting(&format!("{place}file"), message);
        if *self
            != (Self {
                file: self.file.clone(),
                z_columns: self.z_columns,
                table: self.table.clone(),
                select: self.select.clone(),
                ..Self::default()
            })
        {
            return Err(refuse(
                "a file leaves no use for the formula's settings, such as z_median, edges, bins and photo_z"
                    .into(),
            )
            .help("remove them; `edges: null` removes an inherited one"));
        }
        let contents = self.contents(place, setup)?;
        let key =
            (contents.iter().map(|contents| contents.1).collect::<Vec<_>>(), role, &self.table, &self.select);
        let table = setup.files.shared(&key, || self.tabulate(&contents, role).map_err(refuse))?;
        table
            .bins
            .check_within(setup.sections.model.z.max)
            .map_err(|error| refuse(format!("{}: {error}", contents[0].0)))?;
        self.digest = Some(table.digest);
        Ok(Resolved::Table(table))
    }

    fn apply_formula(&mut self, place: &str, setup: &Setup<Analysis>) -> Result<Resolved, Invalid> {
        let refuse = |key: &str, message: String| Invalid::setting(&format!("{place}{key}"), message);
        let conflicts = [
            (self.edges.is_some() && self.bins.is_some(), "bins", "`edges` already decides the bins"),
            (self.edges.is_some() && self.range.is_some(), "range", "`edges` already decides the bins"),
            (self.z_median.is_some() && self.z_0.is_some(), "z_0", "`z_median` already decides z₀"),
            (self.alpha.is_some() && self.z_0.is_none(), "alpha", "it goes with `z_0`, not with `z_median`"),
            (
                self.z_columns.is_some() || self.table.is_some() || self.select.is_some(),
                "",
                "z_columns, table and select need a `file`",
            ),
        ];
        if let Some((_, key, message)) = conflicts.into_iter().find(|conflict| conflict.0) {
            return Err(refuse(key, message.into()).help("remove one; `null` removes an inherited setting"));
        }
        let sample = match self.z_0 {
            Some(z_0) => Sample { z_0, alpha: *self.alpha.get_or_insert(1.5), z_cut: Sample::FARTHEST },
            None => Sample::with_median(*self.z_median.get_or_insert(0.9)),
        };
        let (sample, range) = (
            Sample { z_cut: self.z_cut.unwrap_or(sample.z_cut), ..sample },
            self.range.unwrap_or([0.001, 3.0]),
        );
        let (key, given) = self.edges.as_deref().map_or(("range", &range[..]), |edges| ("edges", edges));
        if let Some(i) = given.windows(2).position(|pair| pair[1] <= pair[0]) {
            return Err(refuse(
                &format!("{key}.{}", i + 1),
                format!("{} is not above {}", given[i + 1], given[i]),
            ));
        }
        let edges = self.edges.get_or_insert_with(|| sample.equal_edges(self.bins.unwrap_or(10), range));
        let (photo_z, z_max) = (*self.photo_z.get_or_insert_default(), setup.sections.model.z.max);
        if !sample.is_plainly_within(edges, &photo_z, z_max) {
            setup.files.shared(&(sample, &edges, photo_z, z_max), || {
                let bins = sample.bins(edges, &photo_z).map_err(|error| refuse(key, error.to_string()))?;
                bins.check_within(z_max).map_err(|error| refuse("", error.to_string()))
            })?;
        }
        Ok(Resolved::Formula(sample, edges.clone(), photo_z))
    }

    /// Checks the settings and spells out their defaults. `role` is 0 for sources and 1 for lenses.
    pub fn resolve(
        &mut self,
        place: &str,
        role: Option<usize>,
        setup: &Setup<Analysis>,
    ) -> Result<Resolved, Invalid> {
        if self.file.is_some() {
            self.read_files(place, role, setup)
        } else {
            self.apply_formula(place, setup)
        }
    }
}
