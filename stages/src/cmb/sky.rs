//! The artefacts of a CMB pipeline.

use std::collections::BTreeMap;

use anyhow::Result;
use lssflow_cosmology::cmb::modes::Modes;
use lssflow_cosmology::cmb::patch::Patch;
use lssflow_cosmology::cmb::telescope::Telescope;
use lssflow_cosmology::cmb::{FIRST_MULTIPOLE, Spectra};
use lssflow_engine::{Artefact, Context, Digest, Invalid, Reader, Writer, digest_of};
use lssflow_inference::noise::Noise;
use ndarray::{Array2, Array3, aview2};
use serde::{Deserialize, Serialize};

use crate::files::{ReadExt, WriteExt};

/// With fewer real modes than this, a patch says nothing.
const FEWEST_MODES: usize = 16;

pub struct FiducialSpectra(pub Spectra);

impl Artefact for FiducialSpectra {
    const NAME: &str = "fiducial CMB spectra";

    fn write(&self, files: &mut Writer) -> Result<()> {
        files.npy("cls.npy", aview2(&self.0.0))?;
        files.npy(
            "ell.npy",
            &Vec::from_iter((FIRST_MULTIPOLE..).take(self.0.0.len()).map(|ell| ell as f64)),
        )?;
        files.bytes("labels.txt", b"TT\nTE\nEE\n")
    }

    fn read(files: &Reader) -> Result<Self> {
        let cls: Array2<f64> = files.npy("cls.npy")?;
        Ok(Self(Spectra(cls.outer_iter().map(|row| [row[0], row[1], row[2]]).collect())))
    }
}

/// What is looked at.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Field {
    #[serde(rename = "cmb")]
    pub telescope: Telescope,
    pub polarisation: bool,
    pub full_sky: bool,
}

impl Field {
    /// That of the stage's observation, or else a patch with polarisation.
    pub fn observed(telescope: Telescope, context: &Context) -> Result<Self> {
        Ok(context
            .optional::<Sky>()?
            .map_or(Self { telescope, polarisation: true, full_sky: false }, |sky| sky.field))
    }

    /// Refuses a field with too few modes.
    pub fn check(&self) -> Result<(), Invalid> {
        let modes: usize = self.modes().rings.iter().map(|ring| ring.count).sum();
        if modes >= FEWEST_MODES {
            return Ok(());
        }
        let (first, telescope) = (self.telescope.fundamental(), self.telescope);
        Err(Invalid::section(
            "cmb",
            format!(
                "the patch has only {modes} modes from ℓ = {} to {}: its own run from {first:.0} to {:.0}",
                telescope.ell_min,
                telescope.ell_max,
                first * (telescope.pixels / 2) as f64
            ),
        ))
    }

    pub fn patch(&self) -> Patch {
        Patch::new(&self.telescope, self.polarisation)
    }

    pub fn modes(&self) -> Modes {
        if self.full_sky { Modes::full_sky(&self.telescope, self.polarisation) } else { self.patch().modes }
    }

    pub fn channels(&self) -> &'static str {
        if self.polarisation { "T, Q and U" } else { "T alone" }
    }
}

pub struct Sky {
    pub field: Field,
    /// Ĉ of each ring. Without polarisation, TE and EE are zero.
    pub measured: Vec<[f64; 3]>,
    /// [channel, row, column], for a patch.
    pub maps: Option<Array3<f64>>,
    /// Every parameter and derived value that is known, by name.
    pub truth: BTreeMap<String, f64>,
}

impl Sky {
    pub fn digest(&self) -> Digest {
        digest_of(&self.measured)
    }
}

impl Artefact for Sky {
    const NAME: &str = "observed sky";

    fn write(&self, files: &mut Writer) -> Result<()> {
        let rings = self.field.modes().rings;
        files.json("field.json", &self.field)?;
        files.json("parameters.json", &self.truth)?;
        files.npy("ell.npy", &Vec::from_iter(rings.iter().map(|ring| ring.ell)))?;
        files.npy("modes.npy", &Vec::from_iter(rings.iter().map(|ring| ring.count as f64)))?;
        files.npy("cls.npy", aview2(&self.measured))?;
        self.maps.as_ref().map_or(Ok(()), |maps| files.npy("map.npy", maps))
    }

    fn read(files: &Reader) -> Result<Self> {
        Ok(Self {
            field: files.json("field.json")?,
            measured: FiducialSpectra::read(files)?.0.0,
            maps: files.has("map.npy").then(|| files.npy("map.npy")).transpose()?,
            truth: files.json("parameters.json")?,
        })
    }
}

/// The scatter of the rings' flattened Ĉ. With it, a Fisher matrix and its gradient are the exact likelihood's.
pub struct Whitener(Vec<[[f64; 3]; 3]>);

impl Whitener {
    pub fn new(modes: &Modes, expected: &[[f64; 3]]) -> Self {
        Self(modes.whiteners(expected))
    }

    fn apply(&self, vector: &mut [f64], entry: impl Fn(&[[f64; 3]; 3], usize, usize) -> f64) {
        for (ring, matrix) in vector.as_chunks_mut::<3>().0.iter_mut().zip(&self.0) {
            *ring = [0, 1, 2].map(|i| (0..3).map(|j| entry(matrix, i, j) * ring[j]).sum());
        }
    }
}

impl Noise for Whitener {
    fn whiten(&self, vector: &mut [f64]) {
        self.apply(vector, |matrix, i, j| matrix[i][j]);
    }

    fn whiten_transposed(&self, vector: &mut [f64]) {
        self.apply(vector, |matrix, i, j| matrix[j][i]);
    }
}
