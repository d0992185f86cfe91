//! The `observation` of a CMB pipeline: a random sky, or one from a file.

use anyhow::Result;
use lssflow_cosmology::cmb::parameters::quantities;
use lssflow_cosmology::cmb::patch::Patch;
use lssflow_cosmology::parameters::Point;
use lssflow_engine::{Context, Digest, Invalid, Setup, digest_of};
use lssflow_formats::cmb::{read_maps, read_spectra};
use lssflow_numerics::random::Stream;
use ndarray::{Array3, ArrayView2, Axis, s};
use serde::Serialize;

use crate::cmb::{Field, Sky, solve_spectra};
use crate::solvers::SolverSettings;
use crate::{Analysis, headlines};

const MAX_FILE_BYTES: u64 = 128 << 20;

#[derive(Serialize)]
pub struct View {
    #[serde(flatten)]
    field: Field,
    /// All of them for a mock. For a file, those that are known.
    parameters: Point,
    #[serde(flatten)]
    source: Source,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Source {
    Mock {
        model: SolverSettings,
    },
    File {
        file: Digest,
        #[serde(skip)]
        data: (Vec<[f64; 3]>, Option<Array3<f64>>),
    },
}

/// The mean square step across the edges that a periodic map joins, over that between other neighbours.
fn seam(map: ArrayView2<f64>) -> f64 {
    let ratio = |map: ArrayView2<f64>| {
        let inner = (&map.slice(s![1.., ..]) - &map.slice(s![..-1, ..])).pow2().mean().unwrap_or_default();
        (&map.row(0) - &map.row(map.nrows() - 1)).pow2().mean().unwrap_or_default() / inner
    };
    0.5 * (ratio(map) + ratio(map.t()))
}

/// Ĉ of a user's maps, unless they are not of the kind that the likelihood is exact for.
fn measure(maps: &Array3<f64>, patch: &Patch, field: &Field) -> Result<Vec<[f64; 3]>, String> {
    let (measured, curl) = patch.measure(&patch.analyse(maps.view()));
    // An edge of a small or smooth map has few independent pixels.
    let chance =
        5.0 * (2.0 / patch.modes.rings.iter().map(|ring| ring.count).sum::<usize>() as f64).powf(0.25);
    let (seam, noise) = (seam(maps.index_axis(Axis(0), 0)), field.telescope.noise_power()[1]);
    if seam > 1.5 + 2.0 * chance {
        return Err(format!(
            "it is not periodic: T steps {:.1} times as much across opposite edges as between other neighbours. The edges of a cut-out leak power to small scales, which this likelihood would take for signal",
            seam.sqrt()
        ));
    }
    check_positive(&measured, field, |ring| format!("at ℓ = {:.0}", patch.modes.rings[ring].ell))?;
    let [found, allowed] = [Vec::clone(&curl), measured.iter().map(|ring| noise + 0.02 * ring[2]).collect()]
        .map(|powers: Vec<f64>| {
            powers.iter().zip(&measured).map(|(power, ring)| power / ring[2]).sum::<f64>()
        });
    if field.polarisation && found > (1.5 + chance) * allowed {
        return Err(format!(
            "it has {:.0}% as much power in B as in E, where the model has only noise. Check the sign of U, and `cmb.polarisation_noise`",
            100.0 * found / curl.len() as f64
        ));
    }
    Ok(measured)
}

fn check_positive(
    measured: &[[f64; 3]],
    field: &Field,
    place: impl Fn(usize) -> String,
) -> Result<(), String> {
    match measured.iter().position(|&[tt, te, ee]| {
        !(tt > 0.0 && (!field.polarisation || tt * ee > te * te) && (tt * ee).is_finite())
    }) {
        Some(ring) => Err(format!(
            "{} its power is not that of any sky: TT and EE must be positive, and TE² below their product",
            place(ring)
        )),
        None => Ok(()),
    }
}

impl View {
    pub fn mock(field: Field, parameters: Point, model: SolverSettings) -> Self {
        Self { field, parameters, source: Source::Mock { model } }
    }

    pub fn read(
        field: Field,
        parameters: Point,
        name: &str,
        setup: &Setup<Analysis>,
    ) -> Result<Self, Invalid> {
        let (bytes, telescope) = (setup.files.read_bytes("file", name, MAX_FILE_BYTES)?, field.telescope);
        let data = if field.full_sky {
            let read = read_spectra(&bytes, telescope.ell_min..=telescope.ell_max, field.polarisation)
                .map_err(|error| error.to_string());
            read.and_then(|measured| {
                check_positive(&measured, &field, |ring| format!("at ℓ = {}", telescope.ell_min + ring))
                    .map(|()| (measured, None))
            })
        } else {
            let read =
                read_maps(&bytes, telescope.pixels, field.polarisation).map_err(|error| error.to_string());
            read.and_then(|maps| Ok((measure(&maps, &field.patch(), &field)?, Some(maps))))
        };
        let data = data.map_err(|cause| Invalid::setting("file", format!("{name}: {cause}")))?;
        let file = digest_of(&(&data.0, data.1.as_ref().map(Vec::from_iter)));
        Ok(Self { field, parameters, source: Source::File { file, data } })
    }

    pub fn run(&self, seed: u64, context: &Context) -> Result<()> {
        let (Self { field, parameters, .. }, mut stream) = (self, Stream::new(seed, "sky", 0));
        let ((mut measured, maps), truth) = match &self.source {
            Source::File { data, .. } => (
                data.clone(),
                parameters.0.iter().map(|(parameter, &value)| (parameter.to_string(), value)).collect(),
            ),
            Source::Mock { model } => {
                let spectra = solve_spectra(model, parameters, context)?;
                let data = if field.full_sky {
                    let modes = field.modes();
                    (modes.draw(&modes.expected(&spectra), &mut stream), None)
                } else {
                    let patch = field.patch();
                    let maps = patch.maps(&patch.draw(&patch.modes.expected(&spectra), &mut stream));
                    (patch.measure(&patch.analyse(maps.view())).0, Some(maps))
                };
                (data, quantities(parameters)?)
            }
        };
        measured.iter_mut().filter(|_| !field.polarisation).for_each(|ring| ring[1..].fill(0.0));
        let rings = field.modes().rings;
        headlines::cmb_power(context, rings.iter().map(|ring| (ring.ell, ring.count as f64)).zip(&measured));
        context.output(&Sky { field: *field, measured, maps, truth }).map(drop)
    }
}
