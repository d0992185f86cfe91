//! Simulations in chunks. Each chunk is a cached part, and only a few are in memory at once.

use std::ops::Range;

use anyhow::Result;

use lssflow_cosmology::layout::DataLayout;
use lssflow_cosmology::parameters::quantity_names;

use lssflow_engine::{Artefact, Code, Context, Part, Reader, Store, Stored, Writer};
use lssflow_inference::simulator::{Bank, Rows};
use serde::{Deserialize, Serialize};

use crate::artefacts::{Nz, PrincipalAxes, Priors, TransferFit};
use crate::files::{ReadExt, WriteExt};
use crate::forward::SpectraModel;
use crate::sections::Theory;

const MAX_CHUNK_ROWS: usize = 500;
const MAX_CHUNK_BYTES: usize = 16 << 20;

pub struct Chunk(Rows);

impl Artefact for Chunk {
    const NAME: &str = "chunk";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.npy("parameters.npy", &self.0.quantities)?;
        files.npy("data.npy", &self.0.data)
    }

    fn read(files: &Reader) -> Result<Self> {
        Ok(Self(Rows { quantities: files.npy("parameters.npy")?, data: files.npy("data.npy")? }))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Index {
    /// Chunks are always whole, so that a larger count reuses them all. Rows past this are unused.
    pub count: usize,
    pub chunk_rows: usize,
    /// The columns of `parameters.npy`.
    pub names: Vec<String>,
    pub layout: DataLayout,
}

pub struct Table {
    pub index: Index,
    chunks: Vec<Stored<Chunk>>,
    /// Whether the chunks are copied to the results folder.
    pub export: bool,
}

fn chunk_prefix(chunk: usize) -> String {
    format!("chunks/{chunk:06}.")
}

impl Table {
    /// Simulates draws from the priors. The stage must read the n(z), the priors and the emulator.
    pub fn simulate(
        context: &Context,
        theory: &Theory,
        (seed, purpose): (u64, &'static str),
        count: usize,
    ) -> Result<Self> {
        let (nz, priors, emulator) = (context.stored::<Nz>()?, context.input::<Priors>()?, context.stored()?);
        let layout = nz.load(context.store)?.forward(&theory.model)?.layout;
        let chunk_rows = (MAX_CHUNK_BYTES / (layout.entries() * size_of::<f32>())).clamp(1, MAX_CHUNK_ROWS);
        let part = |chunk: usize| {
            let rows = chunk * chunk_rows..(chunk + 1) * chunk_rows;
            Simulate {
                theory,
                nz: &nz,
                priors: &priors,
                emulator: &emulator,
                seed,
                purpose,
                rows,
                bytes: Self::bytes(&layout, chunk_rows),
            }
        };
        let chunks = context.parts(&(0..count.div_ceil(chunk_rows)).map(part).collect::<Vec<_>>())?;
        let names = quantity_names(&Vec::from_iter(priors.0.keys().copied()), &theory.parameters);
        Ok(Self { index: Index { count, chunk_rows, names, layout }, chunks, export: false })
    }

    /// What `count` simulations take on disk, at the least.
    pub fn bytes(layout: &DataLayout, count: usize) -> u64 {
        (count * layout.entries() * size_of::<f32>()) as u64
    }

    /// The principal components, with the quantities that are wanted.
    pub fn project(
        &self,
        context: &Context,
        axes: &Stored<PrincipalAxes>,
        is_wanted: impl Fn(&String) -> bool,
    ) -> Result<Self> {
        let (columns, names): (Vec<usize>, _) =
            self.index.names.iter().cloned().enumerate().filter(|(_, name)| is_wanted(name)).unzip();
        let parts: Vec<Project> = self
            .chunks
            .iter()
            .map(|chunk| Project { chunk, axes, columns: &columns, names: &self.index.names })
            .collect();
        Ok(Self {
            index: Index { names, ..self.index.clone() },
            chunks: context.parts(&parts)?,
            export: false,
        })
    }

    pub fn open<'a>(&'a self, store: &'a Store) -> impl Bank<Error = anyhow::Error> {
        OpenTable(self, store)
    }

    fn write(&self, files: &mut Writer) -> Result<()> {
        self.chunks
            .iter()
            .enumerate()
            .for_each(|(i, chunk)| files.link(&chunk_prefix(i), chunk, self.export));
        files.json("index.json", &self.index)
    }

    fn read(files: &Reader) -> Result<Self> {
        let index: Index = files.json("index.json")?;
        let chunks =
            (0..index.count.div_ceil(index.chunk_rows)).map(|i| files.linked(&chunk_prefix(i))).collect();
        Ok(Self { index, chunks, export: false })
    }
}

struct OpenTable<'a>(&'a Table, &'a Store);

impl Bank for OpenTable<'_> {
    type Error = anyhow::Error;

    fn count(&self) -> usize {
        self.0.index.count
    }

    fn read(&self, rows: Range<usize>) -> Result<Rows> {
        let size = self.0.index.chunk_rows;
        let pieces = (rows.start / size..rows.end.div_ceil(size)).map(|chunk| {
            let within = rows.start.saturating_sub(chunk * size)..size.min(rows.end - chunk * size);
            Ok(self.0.chunks[chunk].load(self.1)?.0.slice(within))
        });
        Ok(Rows::stack(&pieces.collect::<Result<Vec<_>>>()?))
    }
}

/// Noiseless spectra.
pub struct Simulations(pub(crate) Table);

impl Artefact for Simulations {
    const NAME: &str = "simulations";

    fn write(&self, files: &mut Writer) -> Result<()> {
        self.0.write(files)
    }

    fn read(files: &Reader) -> Result<Self> {
        Table::read(files).map(Self)
    }
}

/// The noiseless principal components of simulations.
pub struct Components(pub(crate) Table);

impl Artefact for Components {
    const NAME: &str = "principal components";

    fn write(&self, files: &mut Writer) -> Result<()> {
        self.0.write(files)
    }

    fn read(files: &Reader) -> Result<Self> {
        Table::read(files).map(Self)
    }
}

#[derive(Serialize)]
struct Simulate<'a> {
    theory: &'a Theory,
    nz: &'a Stored<Nz>,
    priors: &'a Priors,
    emulator: &'a Stored<TransferFit>,
    seed: u64,
    purpose: &'static str,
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
        Ok(Chunk(Rows::simulate(
            &simulator,
            &self.priors.prior_box(),
            (self.seed, self.purpose),
            self.rows.clone(),
        )?))
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }
}

#[derive(Serialize)]
struct Project<'a> {
    chunk: &'a Stored<Chunk>,
    axes: &'a Stored<PrincipalAxes>,
    /// The quantities to keep, and the names of all.
    columns: &'a [usize],
    names: &'a [String],
}

impl Part for Project<'_> {
    const KIND: &'static str = "projections";
    const CODE: Code = code!(; lssflow_inference);
    type Output = Chunk;

    fn compute(&self, store: &Store) -> Result<Chunk> {
        let Chunk(rows) = self.chunk.load(store)?;
        let data = self.axes.load(store)?.of_simulations(&rows, self.names);
        Ok(Chunk(Rows { data, quantities: rows.quantities.select(ndarray::Axis(1), self.columns) }))
    }
}
