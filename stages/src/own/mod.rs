//! The `simulator` section: a simulator of the user's own, in place of the built-in model.

mod bank;
mod command;
mod covariance;
mod library;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use lssflow_cosmology::parameters::{Parameter, Point};
use lssflow_engine::{Context, Files, Invalid, Stored, digest_of};
use lssflow_inference::simulator::Rows;
use lssflow_numerics::random::Stream;
use ndarray::{Array2, ArrayView1, ArrayView2, Axis, aview1};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::artefacts::Priors;
use crate::artefacts::table::{Chunk, Draw, Index, Table};
use crate::program::{Invocation, Program};
use bank::{Bank, BankFiles};
pub use covariance::GivenCovariance;
pub use library::Library;

const DEFAULT_CHUNK: usize = 500;
const MAX_ENTRIES: usize = 1_000_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Section {
    #[serde(flatten)]
    invocation: Invocation,
    /// In place of `run`: the name of a simulator in your own Rust program.
    rust: Option<String>,
    /// In place of `run`: simulations made elsewhere, as `{parameters: FILE, data: FILE}`.
    bank: Option<BankFiles>,
    /// Simulations in each run of the program. Default 500.
    #[schemars(range(min = 1, max = 1_000_000))]
    chunk: Option<usize>,
    /// If the simulations are noiseless: a file with their noise's covariance, or with its diagonal.
    covariance: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Origin {
    Command(Program),
    Rust(Library),
    Bank(Bank),
}

/// All that decides the simulations, but for the priors.
#[derive(Serialize)]
pub struct Own {
    #[serde(flatten)]
    origin: Origin,
    /// Every parameter, in the file's order.
    columns: Vec<Parameter>,
    fixed: Point,
    chunk: usize,
    /// Whether the noise is built in.
    pub is_noisy: bool,
    #[serde(skip)]
    pub covariance: Option<Arc<GivenCovariance>>,
}

/// Some parameters for a simulator, and the seed that goes with them.
struct Order {
    /// [simulation, column]
    parameters: Array2<f64>,
    seed: u32,
}

/// In a key, a digest stands for the parameters.
impl Serialize for Order {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (digest_of(&self.parameters.iter().collect::<Vec<_>>()), self.seed).serialize(serializer)
    }
}

impl Section {
    pub fn resolve(&self, columns: Vec<Parameter>, fixed: Point, files: &Files) -> Result<Own, Invalid> {
        let is_command = self.invocation != Invocation::default();
        let origin = match (&self.rust, &self.bank) {
            (None, None) if is_command => Origin::Command(command::resolve(&self.invocation, files)?),
            (Some(name), None) if !is_command => Origin::Rust(Library::find(name, files)?),
            (None, Some(bank)) if !is_command => Origin::Bank(bank.open(&columns, &fixed, files)?),
            _ => return Err(Invalid::section("simulator", "give one of `run`, `shell`, `rust` and `bank`")),
        };
        let covariance =
            self.covariance.as_ref().map(|name| GivenCovariance::read(name, files)).transpose()?;
        Ok(Own {
            origin,
            columns,
            fixed,
            chunk: self.chunk.unwrap_or(DEFAULT_CHUNK),
            is_noisy: covariance.is_none(),
            covariance,
        })
    }
}

fn describe(columns: &[Parameter], values: ArrayView1<f64>) -> String {
    Point(columns.iter().copied().zip(values.iter().copied()).collect()).to_string()
}

/// Refuses data, [simulation, entry], that cannot be learned from. No simulation is ever dropped.
fn check_data(data: ArrayView2<f32>, columns: &[Parameter], parameters: ArrayView2<f64>) -> Result<()> {
    ensure!(
        (1..=MAX_ENTRIES).contains(&data.ncols()),
        "a simulation has {} entries; it needs 1 to {MAX_ENTRIES}",
        data.ncols()
    );
    match data.indexed_iter().find(|(_, value)| !value.is_finite()) {
        Some(((row, entry), value)) => bail!(
            "entry {entry} of the simulation at {} is {value}, in single precision",
            describe(columns, parameters.row(row))
        ),
        None => Ok(()),
    }
}

impl Own {
    /// For a bank, how many simulations it offers for training, and how many it holds back.
    pub fn stock(&self) -> Option<[usize; 2]> {
        if let Origin::Bank(bank) = &self.origin { Some(bank.stock()) } else { None }
    }

    /// The varied parameters, in the order of results.
    fn varied(&self) -> BTreeMap<Parameter, usize> {
        self.columns
            .iter()
            .copied()
            .zip(0..)
            .filter(|(parameter, _)| !self.fixed.0.contains_key(parameter))
            .collect()
    }

    fn chunks(&self, orders: &[Order], context: &Context) -> Result<Vec<Stored<Chunk>>> {
        match &self.origin {
            Origin::Command(program) => command::simulate(program, self, orders, context),
            Origin::Rust(library) => library.simulate(self, orders, context),
            Origin::Bank(_) => bail!("a bank cannot make new simulations"),
        }
    }

    /// Seeds fit in 31 bits, which any language takes, and differ between the chunks of one draw.
    fn order(
        &self,
        points: impl ExactSizeIterator<Item = Point>,
        (seed, purpose): Draw,
        chunk: usize,
    ) -> Order {
        let mut parameters = Array2::zeros((points.len(), self.columns.len()));
        for (mut row, point) in parameters.rows_mut().into_iter().zip(points) {
            row.assign(&aview1(&Vec::from_iter(self.columns.iter().map(|parameter| point.0[parameter]))));
        }
        let first = Stream::new(seed, &format!("seeds of {purpose}"), 0).between(0.0, f64::from(1 << 30));
        Order { parameters, seed: first as u32 + chunk as u32 }
    }

    /// One simulation.
    pub fn at(&self, point: &Point, seed: u64, context: &Context) -> Result<Vec<f64>> {
        let chunks =
            self.chunks(&[self.order([point.clone()].into_iter(), (seed, "observation"), 0)], context)?;
        Ok(chunks[0].load(context.store)?.0.data.iter().map(|&value| f64::from(value)).collect())
    }

    pub fn simulate(&self, priors: &Priors, draw: Draw, count: usize, context: &Context) -> Result<Table> {
        let (prior, names) = (priors.prior_box(), self.varied().keys().map(Parameter::to_string).collect());
        let index = Index { count, chunk_rows: self.chunk, names, layout: None, is_noisy: self.is_noisy };
        if let Origin::Bank(bank) = &self.origin {
            return Ok(Table::new(index, bank.import(self, priors, draw, count, context)?));
        }
        let point = |row: usize| {
            self.fixed.with(
                priors.0.keys().copied().zip(prior.sample(&mut Stream::new(draw.0, draw.1, row as u64))),
            )
        };
        let order =
            |chunk: usize| self.order((chunk * self.chunk..(chunk + 1) * self.chunk).map(point), draw, chunk);
        let orders: Vec<Order> = (0..count.div_ceil(self.chunk)).map(order).collect();
        let chunks = self.chunks(&orders, context)?;
        if let Some(odd) = chunks.iter().position(|chunk| chunk.bytes() != chunks[0].bytes()) {
            let [first, other] = [0, odd].map(|chunk| {
                let entries = chunks[chunk].load(context.store)?.0.data.ncols();
                anyhow::Ok(format!(
                    "{entries} entries at {}",
                    describe(&self.columns, orders[chunk].parameters.row(0))
                ))
            });
            bail!("the simulator gave {}, but {}", first?, other?);
        }
        Ok(Table::new(index, chunks))
    }

    /// Keeps the varied columns of `parameters`.
    fn chunk_of(&self, parameters: ArrayView2<f64>, data: Array2<f32>) -> Result<Chunk> {
        check_data(data.view(), &self.columns, parameters)?;
        let quantities = parameters.select(Axis(1), &Vec::from_iter(self.varied().into_values()));
        Ok(Chunk(Rows { quantities, data, noise: None }))
    }
}
