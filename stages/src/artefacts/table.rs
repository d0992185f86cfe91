//! Simulations in chunks. Each chunk is a cached part, and only a few are in memory at once.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};
use lssflow_cosmology::layout::DataLayout;
use lssflow_cosmology::wishart::Wishart;
use lssflow_engine::{Artefact, Code, Context, Part, Reader, Store, Stored, Writer};
use lssflow_inference::simulator::{Bank, Rows};
use lssflow_numerics::linalg::matmul;
use lssflow_numerics::random::Stream;
use ndarray::{Array2, Axis, aview1};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::artefacts::{ExactNoise, PrincipalAxes};
use crate::files::{ReadExt, WriteExt};

/// A seed, and what its random numbers are for.
pub type Draw<'a> = (u64, &'a str);
/// The purpose of simulations that training must never see.
pub const COVERAGE: &str = "coverage";

pub struct Chunk(pub Rows);

impl Artefact for Chunk {
    const NAME: &str = "chunk";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.npy("parameters.npy", &self.0.quantities)?;
        self.0.noise.iter().try_for_each(|noise| files.npy("noise.npy", noise))?;
        files.npy("data.npy", &self.0.data)
    }

    fn read(files: &Reader) -> Result<Self> {
        let noise = files.has("noise.npy").then(|| files.npy("noise.npy")).transpose()?;
        Ok(Self(Rows { quantities: files.npy("parameters.npy")?, data: files.npy("data.npy")?, noise }))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Index {
    /// Chunks are always whole, so that a larger count reuses them all. Rows past this are unused.
    pub count: usize,
    pub chunk_rows: usize,
    /// The columns of `parameters.npy`.
    pub names: Vec<String>,
    /// `None` unless they are our spectra.
    pub layout: Option<DataLayout>,
    /// Whether `data.npy` has its noise in it.
    #[serde(default)]
    pub is_noisy: bool,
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
    pub fn new(index: Index, chunks: Vec<Stored<Chunk>>) -> Self {
        Self { index, chunks, export: false }
    }

    /// The same spectra, each with a draw of its noise.
    pub fn with_noise(&self, context: &Context, ExactNoise(model): &ExactNoise, draw: Draw) -> Result<Self> {
        let rows = self.index.chunk_rows;
        let bytes = self.index.layout.as_ref().map_or(0, |layout| Self::bytes(layout, rows));
        let parts = self.chunks.iter().zip((0..).step_by(rows)).map(|(chunk, first_row)| DrawNoise {
            chunk,
            model,
            draw,
            first_row,
            bytes,
        });
        Ok(Self::new(self.index.clone(), context.parts(&parts.collect::<Vec<_>>())?))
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
        // They can be hundreds of megabytes, so all chunks share one copy.
        let loaded = &Mutex::default();
        let parts: Vec<Project> = self
            .chunks
            .iter()
            .map(|chunk| Project {
                chunk,
                axes,
                loaded,
                columns: &columns,
                names: &self.index.names,
                is_noisy: self.index.is_noisy,
            })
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
        let pieces = (rows.start / size..rows.end.div_ceil(size)).into_par_iter().map(|chunk| {
            let within = rows.start.saturating_sub(chunk * size)..size.min(rows.end - chunk * size);
            Ok(self.0.chunks[chunk].load(self.1)?.0.slice(within))
        });
        Ok(Rows::stack(&pieces.collect::<Result<Vec<_>>>()?))
    }
}

/// Data at draws from the priors.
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

/// The principal components of simulations.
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
struct DrawNoise<'a> {
    chunk: &'a Stored<Chunk>,
    model: &'a Wishart,
    draw: Draw<'a>,
    first_row: u64,
    #[serde(skip)]
    bytes: u64,
}

impl Part for DrawNoise<'_> {
    const KIND: &'static str = "noise draws";
    const CODE: Code = code!(; lssflow_cosmology);
    type Output = Chunk;

    fn compute(&self, store: &Store) -> Result<Chunk> {
        let Chunk(rows) = self.chunk.load(store)?;
        let mut noise = Array2::zeros(rows.data.dim());
        for ((mut noise, spectra), row) in
            noise.rows_mut().into_iter().zip(rows.data.rows()).zip(self.first_row..)
        {
            let drawn = self
                .model
                .draw(&spectra.mapv(f64::from).to_vec(), &mut Stream::new(self.draw.0, self.draw.1, row))?;
            noise.zip_mut_with(&aview1(&drawn), |stored, &value| *stored = value as f32);
        }
        Ok(Chunk(Rows { noise: Some(noise), ..rows }))
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }
}

#[derive(Serialize)]
struct Project<'a> {
    chunk: &'a Stored<Chunk>,
    axes: &'a Stored<PrincipalAxes>,
    #[serde(skip)]
    loaded: &'a Mutex<Option<Arc<PrincipalAxes>>>,
    /// The quantities to keep, and the names of all.
    columns: &'a [usize],
    names: &'a [String],
    is_noisy: bool,
}

impl Project<'_> {
    /// Not in a `OnceLock`: a failure to read must keep its type, for the engine to mend the damage.
    fn axes(&self, store: &Store) -> Result<Arc<PrincipalAxes>> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let axes = loaded.take().map_or_else(|| self.axes.load(store).map(Arc::new), Ok)?;
        Ok(loaded.insert(axes).clone())
    }
}

impl Part for Project<'_> {
    const KIND: &'static str = "projections";
    const CODE: Code = code!(; lssflow_inference);
    type Output = Chunk;

    fn compute(&self, store: &Store) -> Result<Chunk> {
        let Chunk(rows) = self.chunk.load(store)?;
        let axes = self.axes(store)?;
        let (matrix, entries) = (&axes.projection.matrix, rows.data.ncols());
        ensure!(
            entries == matrix.ncols(),
            "the simulations have {entries} entries, but earlier ones had {}",
            matrix.ncols()
        );
        // Noise that is built in leaves none to add.
        let built_in = self.is_noisy.then(|| Array2::zeros((rows.count(), matrix.nrows())));
        Ok(Chunk(Rows {
            data: axes.of_simulations(&rows, self.names),
            quantities: rows.quantities.select(Axis(1), self.columns),
            noise: rows.noise.as_ref().map(|noise| matmul(noise.view(), matrix.t())).or(built_in),
        }))
    }
}
