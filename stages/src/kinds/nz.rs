use std::sync::Arc;

use anyhow::Result;
use lssflow_cosmology::layout::{DataLayout, Probe};
use lssflow_cosmology::model::GalaxyBias;
use lssflow_cosmology::parameters::Parameter;
use lssflow_cosmology::redshifts::Samples;
use lssflow_cosmology::windows::Windows;
use lssflow_engine::{Artefact, Code, Context, Digest, Headline, Invalid, Need, Setup, Stage, digest_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::nz_sample::{Resolved, SampleSettings};
use crate::Analysis;
use crate::artefacts::Nz;
use crate::files::WriteExt;
use crate::sacc_file::SaccFile;
use crate::sections::{Outline, response};

const MAX_DATA_ENTRIES: usize = 120_000;
const ROLES: [&str; 2] = ["sources", "lenses"];

/// The redshift distribution of each tomographic bin, from a formula or from files. One sample serves
/// as sources and as lenses, unless they are given apart, or the file marks both.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Settings {
    #[serde(flatten)]
    both: SampleSettings,
    /// The sample whose shear is measured, with the settings above.
    sources: Option<SampleSettings>,
    /// The sample whose positions are, likewise.
    lenses: Option<SampleSettings>,
}

#[derive(Serialize)]
pub struct View {
    /// Whether a lone sample has positions too.
    shared: bool,
    /// The digest of `bandpowers`.
    #[serde(rename = "model.windows")]
    windows: Option<Digest>,
    #[serde(skip)]
    bandpowers: Option<Arc<(Windows, Digest)>>,
    #[serde(skip)]
    samples: [Option<Resolved>; 2],
    #[serde(skip)]
    outline: Arc<Outline>,
}

impl Settings {
    /// The sources and the lenses, and whether they are one sample.
    fn resolve(&mut self, setup: &Setup<Analysis>) -> Result<([Option<Resolved>; 2], bool), Invalid> {
        if self.sources.is_none() && self.lenses.is_none() {
            let roles = self.both.roles_in_files(setup)?;
            if roles != [true; 2] {
                let (sample, given) = (self.both.resolve("", None, setup)?, setup.sections.given());
                let lacks_bias = given.clone().next().is_some()
                    && !given.clone().any(|parameter| matches!(parameter, Parameter::Bias(_)));
                let is_shared =
                    !(lacks_bias && (roles[0] || setup.sections.survey.probes.iter().eq(&[Probe::Shear])));
                return Ok(([Some(sample.clone()), is_shared.then_some(sample)], is_shared));
            }
            let both = std::mem::take(&mut self.both);
            let [sources, lenses] = [(&mut self.sources, 0), (&mut self.lenses, 1)]
                .map(|(sample, role)| sample.insert(both.clone()).resolve("", Some(role), setup));
            return Ok(([Some(sources?), Some(lenses?)], false));
        } else if self.both != SampleSettings::default() {
            return Err(Invalid::setting(
                "",
                "with `sources` or `lenses`, each sample's settings go under its own name",
            )
            .help("move the others there; `edges: null` removes an inherited one"));
        }
        let [sources, lenses] = [(&mut self.sources, 0), (&mut self.lenses, 1)].map(|(sample, role)| {
            sample
                .as_mut()
                .map(|sample| sample.resolve(&format!("{}.", ROLES[role]), Some(role), setup))
                .transpose()
        });
        Ok(([sources?, lenses?], false))
    }
}

fn check_layout(outline: &Outline, lenses: Option<&Resolved>, sections: &Analysis) -> Result<(), Invalid> {
    let (entries, fields) = (outline.layout.entries(), outline.layout.fields());
    if entries > MAX_DATA_ENTRIES {
        let message = format!(
            "{fields} fields make a data vector of {entries} numbers, and the limit is {MAX_DATA_ENTRIES}"
        );
        return Err(Invalid::section("model.ell.bins", message));
    }
    if let Some(Resolved::Table(table)) = lenses.filter(|_| sections.model.galaxy_bias != GalaxyBias::PerBin)
    {
        table.bins.check_order().map_err(|error| Invalid::setting("", error))?;
    }
    if sections.model.response.is_some() {
        response::check_reach(&sections.fiducial()?, &outline.layout)?;
    }
    outline.check(sections.given())
}

impl Stage for Settings {
    const KIND: &str = "nz";
    const CODE: Code = code!("nz", "nz_sample"; lssflow_cosmology);
    const NEEDS: &[Need] = &[];
    const MAKES: &[&str] = &[Nz::NAME];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        setup.sections.require_built_in()?;
        setup.sections.refuse_cmb()?;
        let ((samples, is_shared), model) = (self.resolve(setup)?, &setup.sections.model);
        let counts = samples.each_ref().map(|sample| sample.as_ref().map_or(0, Resolved::count));
        let tracers = samples.each_ref().map(|sample| {
            if let Some(Resolved::Table(table)) = sample { table.tracers.clone() } else { None }
        });
        let mut outline = Outline { layout: DataLayout::new(counts, &model.ell), is_shared, tracers };
        let read_windows = |name: &String| {
            let file = SaccFile::read(setup, ".model.windows", name)?;
            setup.files.shared(&(file.digest, counts, &outline.tracers), || {
                let windows = file.windows(&outline, MAX_DATA_ENTRIES)?;
                let digest = digest_of(&(&windows.nodes, &windows.bands, windows.weights.as_slice()));
                Ok((windows, digest))
            })
        };
        let bandpowers = model.windows.as_ref().map(read_windows).transpose()?;
        if let Some(bandpowers) = &bandpowers {
            outline.layout = bandpowers.0.layout(counts);
        }
        check_layout(&outline, samples[1].as_ref(), setup.sections)?;
        Ok(View {
            shared: is_shared,
            windows: bandpowers.as_ref().map(|bandpowers| bandpowers.1),
            bandpowers,
            samples,
            outline: outline.into(),
        })
    }

    fn outline(&self, view: &View, _: &Setup<Analysis>) -> Option<Arc<Outline>> {
        Some(view.outline.clone())
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let bins = |role: usize| view.samples[role].as_ref().map(Resolved::bins).transpose();
        let samples = match bins(0)? {
            Some(bins) if view.shared => Samples::Shared(bins),
            sources => Samples::Separate { sources, lenses: bins(1)? },
        };
        let nz = Nz { samples, windows: view.bandpowers.as_ref().map(|bandpowers| bandpowers.0.clone()) };
        for (role, folder, bins) in nz.distinct() {
            for bin in 0..bins.count() {
                // Stage IV surveys must know each bin's redshift to 0.002 (1 + z).
                let (mean, width) = bins.mean_and_width(bin);
                for (name, value) in [("mean", mean), ("width", width)] {
                    context.headline(
                        format!("{}bin_{:02}.{name}", folder.replace('/', "."), bin + 1),
                        Headline { value, sigma: 0.002 * (1.0 + mean), tolerance: 0.002 },
                    );
                }
            }
            if let Some(Resolved::Formula(_, edges, _)) = &view.samples[role] {
                context.export(|files| files.npy(&format!("{folder}edges.npy"), edges))?;
            }
        }
        context.output(&nz).map(drop)
    }
}
