//! Simulations that were made elsewhere.

use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result, anyhow, ensure};
use lssflow_cosmology::parameters::{Parameter, Point};
use lssflow_engine::{Code, Context, Digest, Files, Invalid, Part, Store, Stored, Tree, digest_of};
use lssflow_formats::grid::Grid;
use lssflow_formats::npy;
use lssflow_numerics::random::Stream;
use ndarray::{Array2, Axis};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Own;
use crate::artefacts::Priors;
use crate::artefacts::table::{COVERAGE, Chunk, Draw};

const MAX_BYTES: u64 = 4 << 30;
/// A tenth of the simulations, up to this many, are kept from training for `coverage`.
const MOST_HELD_BACK: usize = 2000;
const FEWEST: usize = 500;
/// Chance takes √n × the Kolmogorov distance, or √n × a correlation over 1.8, past this once in 10⁷.
const MAX_DISTANCE: f64 = 2.9;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BankFiles {
    parameters: String,
    data: String,
}

#[derive(Serialize)]
pub struct Bank {
    /// The digest of `values`.
    parameters: Digest,
    data: Arc<Tree>,
    /// [simulation, column]
    #[serde(skip)]
    values: Array2<f64>,
}

impl BankFiles {
    pub fn open(&self, columns: &[Parameter], fixed: &Point, files: &Files) -> Result<Bank, Invalid> {
        const SETTING: &str = "simulator.bank.parameters";
        let refuse = |cause: String| Invalid::section(SETTING, format!("{}: {cause}", self.parameters));
        if let Some(parameter) = fixed.0.keys().next() {
            return Err(Invalid::section(
                &format!("parameters.{parameter}"),
                "a bank's parameters cannot be fixed afterwards",
            )
            .help("list only those that it varies, each with its prior"));
        }
        let Grid { values, names, .. } =
            Grid::parse_vector_or_table(&files.read_bytes(SETTING, &self.parameters, MAX_BYTES)?)
                .map_err(|error| refuse(error.to_string()))?;
        let listed = Vec::from_iter(columns.iter().map(Parameter::to_string));
        if values.ncols() != columns.len() {
            return Err(refuse(format!(
                "it has {} columns, but the parameters are {}",
                values.ncols(),
                listed.join(", ")
            )));
        } else if values.nrows() < FEWEST {
            return Err(refuse(format!("it has {} simulations, and a bank needs {FEWEST}", values.nrows())));
        }
        // Columns go by name if the file has any of ours, and otherwise in order.
        let exact = |name: &String| names.iter().position(|own| own == name);
        let found: Vec<_> = listed
            .iter()
            .map(|name| exact(name).or_else(|| names.iter().position(|own| own.eq_ignore_ascii_case(name))))
            .collect();
        let values = match found.iter().copied().collect::<Option<Vec<usize>>>() {
            Some(order) => values.select(Axis(1), &order),
            None if found.iter().all(Option::is_none) => values,
            None => {
                return Err(refuse(format!(
                    "it names the columns {}, but the parameters are {}",
                    names.join(", "),
                    listed.join(", ")
                )));
            }
        };
        let data = files.tree(".simulator.bank.data", &self.data)?;
        Ok(Bank { parameters: digest_of(&values.iter().collect::<Vec<_>>()), data, values })
    }
}

impl Bank {
    pub fn stock(&self) -> [usize; 2] {
        let held_back = (self.values.nrows() / 10).min(MOST_HELD_BACK);
        [self.values.nrows() - held_back, held_back]
    }

    /// A network learns the posterior under whatever distribution its simulations came from.
    fn check_drawn_from(&self, own: &Own, priors: &Priors) -> Result<()> {
        let (count, mut shares) = (self.values.nrows() as f64, self.values.clone());
        for (mut values, parameter) in shares.columns_mut().into_iter().zip(&own.columns) {
            let [low, high] = priors.0[parameter];
            // Single precision may round a value just past its bound.
            let slack = 2e-7 * low.abs().max(high.abs());
            if let Some((row, value)) =
                values.indexed_iter().find(|(_, value)| !(low - slack..=high + slack).contains(value))
            {
                anyhow::bail!(
                    "row {} of the bank has {parameter} = {value}, outside its prior, {low} to {high}",
                    row + 1
                );
            }
            values.mapv_inplace(|value| (value - low) / (high - low));
            let mut sorted = values.to_vec();
            sorted.sort_by(f64::total_cmp);
            let distance = sorted
                .iter()
                .zip(0..)
                .map(|(share, i)| (share - (f64::from(i) + 0.5) / count).abs())
                .fold(0.0, f64::max);
            ensure!(
                distance * count.sqrt() < MAX_DISTANCE,
                "the bank's {parameter} is not uniform from {low} to {high}: its distribution is off by {distance:.2}. Give the bounds that it was drawn within, or transform it to be uniform"
            );
        }
        shares -= 0.5;
        let correlations = shares.t().dot(&shares) * (12.0 / count);
        let is_tied = |((i, j), correlation): &((usize, usize), &f64)| {
            i < j && correlation.abs() * count.sqrt() > 1.8 * MAX_DISTANCE
        };
        match correlations.indexed_iter().find(is_tied) {
            Some(((i, j), correlation)) => Err(anyhow!(
                "the bank's {} and {} have a correlation of {correlation:.2}, but their priors are independent",
                own.columns[i],
                own.columns[j]
            )),
            None => Ok(()),
        }
    }

    fn read_data(&self) -> Result<Array2<f32>> {
        let path = &self.data.path;
        let read = || {
            ensure!(
                path.metadata()?.len() <= MAX_BYTES,
                "it is larger than the limit of {} GiB",
                MAX_BYTES >> 30
            );
            let bytes = std::fs::read(path)?;
            let data = match bytes.starts_with(npy::MAGIC) {
                true => npy::rows(npy::numbers(&bytes, |value| value as f32)?),
                false => Grid::parse(&bytes)?.values.mapv(|value| value as f32),
            };
            ensure!(
                data.nrows() == self.values.nrows(),
                "it has {} rows, but the parameters have {}",
                data.nrows(),
                self.values.nrows()
            );
            self.data.check_unchanged().map(|()| data)
        };
        read().with_context(|| path.display().to_string())
    }

    pub fn import(
        &self,
        own: &Own,
        priors: &Priors,
        (_, purpose): Draw,
        count: usize,
        context: &Context,
    ) -> Result<Vec<Stored<Chunk>>> {
        self.check_drawn_from(own, priors)?;
        // A bank may be sorted. The order takes no seed, so no stage can train on what is held back.
        let mut order = Vec::from_iter(0..self.values.nrows());
        Stream::new(0, "bank", 0).shuffle(&mut order);
        let (training, held_back) = order.split_at(self.stock()[0]);
        let chunks = if purpose == COVERAGE { held_back } else { training }.chunks(own.chunk);
        let data = OnceLock::new();
        let parts = chunks.take(count.div_ceil(own.chunk)).map(|rows| Import {
            simulator: own,
            rows,
            bank: self,
            data: &data,
        });
        context.parts(&parts.collect::<Vec<_>>())
    }
}

#[derive(Serialize)]
struct Import<'a> {
    simulator: &'a Own,
    rows: &'a [usize],
    #[serde(skip)]
    bank: &'a Bank,
    /// Read once, if any chunk is missing.
    #[serde(skip)]
    data: &'a OnceLock<Result<Array2<f32>>>,
}

impl Part for Import<'_> {
    const KIND: &'static str = "imports";
    const CODE: Code = code!(;);
    type Output = Chunk;

    fn compute(&self, _: &Store) -> Result<Chunk> {
        let Self { bank, data, .. } = *self;
        let data = data.get_or_init(|| bank.read_data()).as_ref().map_err(|error| anyhow!("{error:#}"))?;
        self.simulator
            .chunk_of(bank.values.select(Axis(0), self.rows).view(), data.select(Axis(0), self.rows))
    }
}
