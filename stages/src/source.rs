//! Where simulations come from: the built-in model on its emulator, or the user's own simulator.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use lssflow_cosmology::parameters::quantity_names;
use lssflow_engine::{Artefact, Code, Context, Invalid, Part, Store, Stored};
use lssflow_inference::simulator::Rows;
use serde::Serialize;

use crate::Analysis;
use crate::artefacts::table::{Chunk, Draw, Index, Table};
use crate::artefacts::{Nz, Priors, TransferFit};
use crate::forward::SpectraModel;
use crate::own::Own;
use crate::sections::Theory;

const MAX_CHUNK_ROWS: usize = 500;
const MAX_CHUNK_BYTES: usize = 16 << 20;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Source {
    /// Without the varied parameters.
    Spectra(Box<Theory>),
    Own {
        simulator: Arc<Own>,
    },
}

impl Source {
    pub fn of(sections: &Analysis) -> Result<Self, Invalid> {
        sections.refuse_cmb()?;
        match &sections.own {
            Some(own) => Ok(Self::Own { simulator: own.clone() }),
            None => Ok(Self::Spectra(sections.fixed()?.into())),
        }
    }

    /// Whether a stage that simulates has a use for one of its needs.
    pub fn reads(&self, artefact: &str) -> bool {
        matches!(self, Self::Spectra(_)) || ![Nz::NAME, TransferFit::NAME].contains(&artefact)
    }

    /// How many to simulate. A bank has only so many: `shelf` is 0 for training, and 1 for coverage.
    pub fn count(&self, wanted: Option<usize>, default: usize, shelf: usize) -> Result<usize, Invalid> {
        let stock = if let Self::Own { simulator } = self { simulator.stock() } else { None };
        match (wanted, stock.map(|stock| stock[shelf])) {
            (Some(wanted), Some(stock)) if wanted > stock => {
                let purpose = ["for training", "held back for coverage"][shelf];
                Err(Invalid::setting("count", format!("the bank has only {stock} simulations {purpose}"))
                    .help("leave `count` out"))
            }
            (wanted, stock) => Ok(wanted.or(stock).unwrap_or(default)),
        }
    }

    /// Simulates draws from the priors. The spectra take the stage's n(z), and its emulator unless another is given.
    pub fn simulate(
        &self,
        context: &Context,
        (priors, emulator): (&Priors, Option<Stored<TransferFit>>),
        draw: Draw,
        count: usize,
    ) -> Result<Table> {
        let theory = match self {
            Self::Own { simulator } => return simulator.simulate(priors, draw, count, context),
            Self::Spectra(theory) => theory,
        };
        let (nz, emulator) = (&context.stored::<Nz>()?, &emulator.map_or_else(|| context.stored(), Ok)?);
        let layout = nz.load(context.store)?.forward(&theory.model)?.layout;
        let chunk_rows = (MAX_CHUNK_BYTES / (layout.entries() * size_of::<f32>())).clamp(1, MAX_CHUNK_ROWS);
        let bytes = Table::bytes(&layout, chunk_rows);
        let part = |chunk: usize| Simulate {
            theory,
            nz,
            priors,
            emulator,
            draw,
            rows: chunk * chunk_rows..(chunk + 1) * chunk_rows,
            bytes,
        };
        let chunks = context.parts(&(0..count.div_ceil(chunk_rows)).map(part).collect::<Vec<_>>())?;
        let names = quantity_names(&Vec::from_iter(priors.0.keys().copied()), &theory.parameters);
        Ok(Table::new(Index { count, chunk_rows, names, layout: Some(layout), is_noisy: false }, chunks))
    }
}

#[derive(Serialize)]
struct Simulate<'a> {
    theory: &'a Theory,
    nz: &'a Stored<Nz>,
    priors: &'a Priors,
    emulator: &'a Stored<TransferFit>,
    draw: Draw<'a>,
    rows: Range<usize>,
    #[serde(skip)]
    bytes: u64,
}

impl Part for Simulate<'_> {
    const KIND: &'static str = "chunks";
    const CODE: Code = code!(; lssflow_cosmology, lssflow_inference);
    type Output = Chunk;

    fn compute(&self, store: &Store) -> Result<Chunk> {
        let emulator = Box::new(self.emulator.load(store)?.emulator);
        let simulator = SpectraModel::new(self.theory, &self.nz.load(store)?, self.priors, emulator)?;
        Ok(Chunk(Rows::simulate(&simulator, &self.priors.prior_box(), self.draw, self.rows.clone())?))
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }
}
