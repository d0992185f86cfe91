//! A simulator that is part of the user's own Rust program.

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use lssflow_engine::{Code, Context, Digest, Files, Invalid, Part, Store, Stored};
use lssflow_inference::simulator::{Simulation, Simulator};
use lssflow_numerics::random::Stream;
use ndarray::{Array2, aview1};
use serde::Serialize;

use super::{Order, Own, describe};
use crate::artefacts::table::Chunk;

/// Give one to `Registry::provide`, and pipelines can name it in `simulator.rust`.
#[derive(Clone, Serialize)]
pub struct Library {
    name: String,
    code: Digest,
    #[serde(skip)]
    simulator: Arc<dyn Simulator<Error = anyhow::Error> + Send>,
}

impl Library {
    /// `source` is all the code behind it, as from `include_str!`. It enters the keys.
    pub fn new(
        name: &str,
        source: &str,
        simulator: impl Simulator<Error = anyhow::Error> + Send + 'static,
    ) -> Self {
        Self { name: name.into(), code: Digest::of(source.as_bytes()), simulator: Arc::new(simulator) }
    }

    pub(super) fn find(name: &str, files: &Files) -> Result<Self, Invalid> {
        files.provided::<Self>().find(|library| library.name == name).cloned().ok_or_else(|| {
            let invalid =
                Invalid::section("simulator.rust", format!("this program has no simulator `{name}`"));
            match files.provided::<Self>().next() {
                Some(_) => invalid.suggest(name, files.provided::<Self>().map(|library| &library.name)),
                None => invalid.help("run the pipeline with the Rust program that provides it"),
            }
        })
    }

    pub(super) fn simulate(
        &self,
        simulator: &Own,
        orders: &[Order],
        context: &Context,
    ) -> Result<Vec<Stored<Chunk>>> {
        let calls = orders.iter().map(|order| Calls { simulator, order, library: self });
        context.parts(&calls.collect::<Vec<_>>())
    }
}

#[derive(Serialize)]
struct Calls<'a> {
    simulator: &'a Own,
    order: &'a Order,
    #[serde(skip)]
    library: &'a Library,
}

impl Part for Calls<'_> {
    const KIND: &'static str = "simulator calls";
    /// For its random streams.
    const CODE: Code = &[("lssflow_numerics", lssflow_numerics::SOURCE_DIGEST)];
    const RUNS_USERS_CODE: bool = true;
    type Output = Chunk;

    fn compute(&self, _: &Store) -> Result<Chunk> {
        let Self { library, order: Order { parameters, seed }, .. } = *self;
        let mut table = None;
        for (index, row) in parameters.rows().into_iter().enumerate() {
            let mut simulate = || {
                let mut stream = Stream::new((*seed).into(), "simulator", index as u64);
                let Simulation { data, derived } = library.simulator.simulate(&row.to_vec(), &mut stream)?;
                ensure!(derived.is_empty(), "a pipeline has no names for its derived values");
                let table = table.get_or_insert_with(|| Array2::zeros((0, data.len())));
                let entries = table.ncols();
                (table.push_row(aview1(&data).mapv(|value| value as f32).view()).ok())
                    .with_context(|| format!("it gave {} entries, after {entries} before", data.len()))
            };
            simulate().with_context(|| {
                format!("the simulator failed at {}", describe(&self.simulator.columns, row))
            })?;
        }
        self.simulator.chunk_of(parameters.view(), table.unwrap_or_default())
    }
}
