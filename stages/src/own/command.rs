//! A simulator that is a program: `parameters.npy` and a seed in, `data.npy` out.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use lssflow_engine::{Code, Context, Files, Invalid, Part, Store, Stored};
use lssflow_formats::npy;
use serde::Serialize;
use serde_json::json;

use super::{Order, Own, describe};
use crate::artefacts::table::Chunk;
use crate::program::{Errand, Invocation, Program};

const INPUT: &str = "parameters.npy";
const OUTPUT: &str = "data.npy";

pub fn resolve(invocation: &Invocation, files: &Files) -> Result<Program, Invalid> {
    let program = invocation.resolve(".simulator.", &[INPUT, OUTPUT], files)?;
    match ["seed", "names"].into_iter().find(|name| program.has_setting(name)) {
        Some(name) => {
            Err(Invalid::section(&format!("simulator.settings.{name}"), "lssflow sets this for each chunk"))
        }
        None => Ok(program),
    }
}

/// It is keyed on the program and on what that is given, so it outlives an upgrade of lssflow.
#[derive(Serialize)]
struct Run<'a> {
    simulator: &'a Own,
    order: &'a Order,
    #[serde(skip)]
    program: &'a Program,
    #[serde(skip)]
    context: &'a Context<'a>,
}

impl Part for Run<'_> {
    const KIND: &'static str = "simulator runs";
    const CODE: Code = &[];
    const RUNS_USERS_CODE: bool = true;
    type Output = Chunk;

    fn compute(&self, _: &Store) -> Result<Chunk> {
        let Self { simulator: own, order: Order { parameters, seed }, program, context } = *self;
        let (count, input) = (parameters.nrows(), npy::encode(parameters.view())?);
        let collect = |folder: &Path| {
            let bytes =
                fs::read(folder.join(OUTPUT)).with_context(|| format!("it did not write {OUTPUT}"))?;
            let data = npy::numbers(&bytes, |value| value as f32).context(OUTPUT)?;
            ensure!(
                data.shape().first() == Some(&count),
                "{OUTPUT} has the shape {:?}, but it needs {count} rows",
                data.shape()
            );
            own.chunk_of(parameters.view(), npy::rows(data))
        };
        let errand = Errand {
            settings: [("seed".into(), json!(seed)), ("names".into(), json!(own.columns))].into(),
            is_one_of_many: true,
            supply: &|folder| Ok(fs::write(folder.join(INPUT), &input)?),
            collect: &collect,
        };
        program.run(&errand, context).map(|(chunk, _)| chunk).with_context(|| {
            let first = describe(&own.columns, parameters.row(0));
            format!("the simulator failed on {count} simulations with seed {seed}, the first at {first}")
        })
    }
}

pub(super) fn simulate(
    program: &Program,
    simulator: &Own,
    orders: &[Order],
    context: &Context,
) -> Result<Vec<Stored<Chunk>>> {
    let runs = orders.iter().map(|order| Run { simulator, order, program, context });
    context.parts(&runs.collect::<Vec<_>>())
}
