use anyhow::Result;
use lssflow_cosmology::background::Background;
use lssflow_cosmology::model::Luminosity;
use lssflow_cosmology::parameters::Parameter;
use lssflow_cosmology::redshifts::Samples;
use lssflow_cosmology::response::Surface;
use lssflow_engine::{Artefact, Code, Context, Invalid, Need, Setup, Stage};
use lssflow_numerics::linspace;
use ndarray::Array2;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::artefacts::{Nz, Spectra};
use crate::cmb::{FiducialSpectra, solve_spectra};
use crate::files::WriteExt;
use crate::forward::{Direct, Solvable};
use crate::sections::Theory;
use crate::{Analysis, headlines};

/// The noiseless spectra and the matter power, or the CMB spectra, at the fiducial parameters, from a direct solve.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {}

#[derive(Serialize)]
pub struct View {
    #[serde(flatten)]
    solvable: Solvable,
    #[serde(rename = "cmb.ell_max", skip_serializing_if = "Option::is_none")]
    ell_max: Option<usize>,
}

/// A luminosity table that ends before the sources do is continued, which the user should know.
fn luminosity_note(luminosity: Option<&Luminosity>, samples: &Samples) -> Option<String> {
    let (Some(Luminosity::Table(rows)), [Some(sources), _]) = (luminosity, samples.both()) else {
        return None;
    };
    let last = rows.last()?[0];
    let beyond = (0..sources.count()).map(|bin| sources.share_beyond(bin, last)).fold(0.0, f64::max);
    (beyond > 0.01).then(|| format!("the luminosity table ends at z = {last}, with {:.0}% of a source bin beyond; it is continued in a straight line", 100.0 * beyond))
}

/// A response as [z, k], with NaN where it does not reach.
fn tabulate(surface: Surface, z: &[f64], k: &[f64]) -> Array2<f64> {
    let mut table = Array2::from_shape_fn((z.len(), k.len()), |(_, j)| k[j]);
    let [redshifts, wavenumbers] = surface.reach();
    surface.look_up(z, &mut table);
    let is_known = |value: f64, [low, high]: [f64; 2]| (low..=high * (1.0 + 1e-9)).contains(&value);
    for ((i, j), value) in table.indexed_iter_mut() {
        if !(is_known(z[i], redshifts) && is_known(k[j], wavenumbers)) {
            *value = f64::NAN;
        }
    }
    table
}

fn export_matter_power(
    Theory { model, parameters }: &Theory,
    direct: &Direct,
    context: &Context,
) -> Result<()> {
    let k: Vec<f64> = linspace(-4.0, 1.3, 531).map(|exponent| 10f64.powf(exponent)).collect();
    let z: Vec<f64> = linspace(0.0, model.z.max, 17).collect();
    let transfer = direct.transfers(std::slice::from_ref(parameters))?.remove(0);
    let [linear, mut nonlinear] = direct.forward.matter_power(parameters, &transfer, &k, &z)?;
    if let Some(response) = &model.response {
        let background = Background::new(&parameters.universe()?);
        if let Some(surface) = response.linear(parameters, &background).transpose()? {
            context.export(|files| files.npy("linear_response.npy", &tabulate(surface, &z, &k)))?;
        }
        let table = tabulate(response.at(parameters, &background)?, &z, &k);
        context.export(|files| files.npy("response.npy", &table))?;
        nonlinear *= &table;
    }
    context.export(|files| {
        files.npy("k.npy", &k)?;
        files.npy("z.npy", &z)?;
        files.npy("p_lin.npy", &linear)?;
        files.npy("p_nl.npy", &nonlinear)
    })
}

impl Stage for Settings {
    const KIND: &str = "fiducial";
    const CODE: Code = code!("fiducial"; lssflow_cosmology);
    const NEEDS: &[Need] = &[Need::of::<Nz>()];
    const MAKES: &[&str] = &[Spectra::NAME, FiducialSpectra::NAME];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        let solvable = Solvable::new(setup.sections.fiducial()?, None, setup)?;
        Ok(View { solvable, ell_max: setup.sections.cmb.map(|telescope| telescope.ell_max) })
    }

    fn reads(&self, view: &View, _: &str) -> bool {
        view.ell_max.is_none()
    }

    fn makes(&self, view: &View) -> &'static [&'static str] {
        if view.ell_max.is_some() { &[FiducialSpectra::NAME] } else { &[Spectra::NAME] }
    }

    fn run(&self, View { solvable, ell_max }: &View, context: &Context) -> Result<()> {
        let Theory { model, parameters } = &solvable.theory;
        if ell_max.is_some() {
            let spectra = solve_spectra(&solvable.solver, parameters, context)?;
            headlines::cmb_spectra(context, &spectra);
            return context.output(&FiducialSpectra(spectra)).map(drop);
        }
        let direct = solvable.direct(context)?;
        if parameters.0.contains_key(&Parameter::AlignmentLuminosity)
            && let Some(note) = luminosity_note(model.luminosity.as_ref(), &context.input::<Nz>()?.samples)
        {
            context.note(note);
        }
        let spectra = direct.spectra(parameters)?;
        headlines::spectra(context, &spectra, true);
        context.output(&spectra)?;
        export_matter_power(&solvable.theory, &direct, context)
    }
}
