use anyhow::Result;
use lssflow_cosmology::layout::Probe;
use lssflow_engine::{Code, Context, Invalid, Need, Setup, Stage};
use lssflow_formats::sacc::{Datum, Kind, Sacc, Tracer};
use ndarray::s;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Analysis;
use crate::artefacts::{Covariance, Nz, Observation};

/// Writes `data.sacc`, a SACC file with n(z), and the spectra that the cuts keep with their covariance.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {}

/// Counted from 0, as in the files of LSST DESC.
fn tracer_name(role: usize, bin: usize) -> String {
    format!("{}_{bin}", ["source", "lens"][role])
}

impl Stage for Settings {
    const KIND: &str = "sacc";
    const CODE: Code = code!("sacc"; lssflow_cosmology);
    const NEEDS: &[Need] = &[Need::of::<Observation>(), Need::of::<Covariance>(), Need::upstream::<Nz>()];
    const MAKES: &[&str] = &[];
    type Sections = Analysis;
    type View = ();

    fn prepare(&mut self, _: &Setup<Analysis>) -> Result<(), Invalid> {
        Ok(())
    }

    fn run(&self, _: &(), context: &Context) -> Result<()> {
        let (Observation(observed), Nz { samples, windows }) = (context.input()?, context.input()?);
        let (mut sacc, spectra) = (Sacc::default(), Vec::from_iter(observed.layout.spectra()));
        for (role, bins) in
            samples.both().into_iter().enumerate().filter_map(|(role, bins)| Some((role, bins?)))
        {
            let tracer = |bin: usize| Tracer {
                name: tracer_name(role, bin),
                z: bins.z.clone(),
                nz: bins.density.row(bin).to_vec(),
            };
            sacc.tracers[role] = (0..bins.count()).map(tracer).collect();
        }
        // Rows go block by block, so that the covariance needs no zeros.
        for (entries, matrix) in context.input::<Covariance>()?.blocks() {
            sacc.covariance.push((sacc.data.len(), matrix));
            for (band, column) in
                entries.into_iter().map(|entry| (entry / spectra.len(), entry % spectra.len()))
            {
                let kind = match spectra[column].probe {
                    Probe::Shear => Kind::Shear,
                    Probe::Cross => Kind::Cross,
                    Probe::Clustering => Kind::Clustering,
                };
                let window = windows.as_ref().map(|windows| {
                    windows
                        .nodes
                        .iter()
                        .copied()
                        .zip(windows.weights.slice(s![column, band, ..]).to_vec())
                        .collect()
                });
                let tracers =
                    [0, 1].map(|side| tracer_name(kind.roles()[side], spectra[column].bins[side] - 1));
                let (ell, value) = (observed.layout.ell_of(column)[band], observed.cls[[band, column]]);
                sacc.data.push(Datum { kind, tracers, ell, value, window, row: sacc.data.len() });
            }
        }
        context.export(|files| files.bytes("data.sacc", &sacc.to_fits()?))
    }
}
