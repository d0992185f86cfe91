use std::sync::Arc;

use anyhow::Result;
use lssflow_cosmology::layout::DataLayout;
use lssflow_cosmology::redshifts::{PhotoZ, RedshiftBins, Sample};
use lssflow_engine::{Artefact, Code, Context, Digest, Headline, Invalid, Need, Setup, Stage, digest_of};
use lssflow_formats::nz_table::NzTable;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Analysis;
use crate::artefacts::Nz;
use crate::files::WriteExt;

const MAX_BINS: usize = 40;
const MAX_DATA_ENTRIES: usize = 120_000;
const MAX_FILE_BYTES: u64 = 32 << 20;

/// The redshift distribution of each tomographic bin, from a formula or a table.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The sample's median redshift. Default 0.9.
    #[schemars(range(min = 0.05, max = 3))]
    z_median: Option<f64>,
    /// The bins' edges in photometric redshift.
    #[schemars(length(min = 2, max = MAX_BINS + 1), inner(range(min = 0, max = 10)))]
    edges: Option<Vec<f64>>,
    /// In place of `edges`: this many equally populated bins. Default 10.
    #[schemars(range(min = 1, max = MAX_BINS))]
    #[serde(skip_serializing)]
    bins: Option<usize>,
    /// The first and last edge for `bins`. Default [0.001, 3].
    #[schemars(inner(range(min = 0, max = 10)))]
    #[serde(skip_serializing)]
    range: Option<[f64; 2]>,
    photo_z: Option<PhotoZ>,
    /// In place of all the above: a text table with z, then one column a bin.
    #[serde(skip_serializing)]
    file: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct View {
    /// The digest of the table's numbers, so that reformatting it reruns nothing.
    file: Option<Digest>,
    #[serde(skip)]
    count: usize,
    #[serde(skip)]
    table: Option<Arc<RedshiftBins>>,
}

impl Settings {
    fn read_table(&self, name: &str, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        if self.z_median.is_some()
            || self.edges.is_some()
            || self.bins.is_some()
            || self.range.is_some()
            || self.photo_z.is_some()
        {
            return Err(Invalid::setting(
                "file",
                "a table leaves no use for z_median, edges, bins, range or photo_z",
            )
            .help("remove them; `edges: null` removes an inherited one"));
        }
        let refuse = |cause: &dyn std::fmt::Display| Invalid::setting("file", format!("{name}: {cause}"));
        let text = setup.read_text("file", name, MAX_FILE_BYTES)?;
        let view = setup.shared(&Digest::of(text.as_bytes()), || {
            let NzTable { z, density } = NzTable::parse(&text).map_err(|error| refuse(&error))?;
            if density.nrows() > MAX_BINS {
                return Err(refuse(&format!("it has {} bins, and the limit is {MAX_BINS}", density.nrows())));
            }
            let file = Some(digest_of(&(&z, density.iter().collect::<Vec<_>>())));
            let table = RedshiftBins::from_table(z, density).map_err(|error| refuse(&error))?;
            Ok(View { file, count: table.count(), table: Some(table.into()) })
        })?;
        Ok(View::clone(&view))
    }

    fn apply_formula(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        if self.edges.is_some() && (self.bins.is_some() || self.range.is_some()) {
            return Err(Invalid::setting(
                if self.bins.is_some() { "bins" } else { "range" },
                "`edges` already decides the bins",
            )
            .help("remove one; `edges: null` removes an inherited list"));
        }
        let (sample, range) =
            (Sample { z_median: *self.z_median.get_or_insert(0.9) }, self.range.unwrap_or([0.001, 3.0]));
        let (key, given) = self.edges.as_deref().map_or(("range", &range[..]), |edges| ("edges", edges));
        if let Some(i) = given.windows(2).position(|pair| pair[1] <= pair[0]) {
            return Err(Invalid::setting(
                &format!("{key}.{}", i + 1),
                format!("{} is not above {}", given[i + 1], given[i]),
            ));
        }
        let edges = self.edges.get_or_insert_with(|| sample.equal_edges(self.bins.unwrap_or(10), range));
        let photo_z = self.photo_z.get_or_insert_default();

        let z_max = setup.sections.model.z.max;
        if !sample.is_plainly_within(edges, photo_z, z_max) {
            setup.shared(&(sample.z_median, &edges, &photo_z, z_max), || {
                let bins = sample.bins(edges, photo_z).map_err(|error| Invalid::setting(key, error))?;
                bins.check_within(z_max).map_err(|error| Invalid::setting("", error))
            })?;
        }
        Ok(View { file: None, count: edges.len() - 1, table: None })
    }
}

impl Stage for Settings {
    const KIND: &str = "nz";
    const CODE: Code = code!("nz"; lssflow_cosmology);
    const NEEDS: &[Need] = &[];
    const MAKES: &[&str] = &[Nz::NAME];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        let view = match &self.file {
            Some(name) => self.read_table(name, setup)?,
            None => self.apply_formula(setup)?,
        };
        let (model, bins) = (&setup.sections.model, view.count);
        view.table
            .iter()
            .try_for_each(|table| table.check_within(model.z.max))
            .map_err(|error| Invalid::setting("", error))?;
        let entries = DataLayout::new([bins; 2], &model.ell).entries();
        if entries > MAX_DATA_ENTRIES {
            let message = format!(
                "{bins} redshift bins make a data vector of {entries} numbers, and the limit is {MAX_DATA_ENTRIES}"
            );
            return Err(Invalid::section("model.ell.bins", message));
        }
        setup.sections.check_biases(bins)?;
        Ok(view)
    }

    fn outline(&self, view: &View, setup: &Setup<Analysis>) -> Option<Arc<DataLayout>> {
        Some(DataLayout::new([view.count; 2], &setup.sections.model.ell).into())
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let bins = match (self.z_median, &self.edges, &self.photo_z) {
            (Some(z_median), Some(edges), Some(photo_z)) => Sample { z_median }.bins(edges, photo_z)?,
            _ => view.table.as_deref().cloned().expect("a stage has a formula or a table"),
        };
        for bin in 0..bins.count() {
            // Stage IV surveys must know each bin's redshift to 0.002 (1 + z).
            let (mean, width) = bins.mean_and_width(bin);
            for (name, value) in [("mean", mean), ("width", width)] {
                context.headline(
                    format!("bin_{:02}.{name}", bin + 1),
                    Headline { value, sigma: 0.002 * (1.0 + mean), tolerance: 0.002 },
                );
            }
        }
        context.output(&Nz(bins))?;
        context.export(|files| self.edges.iter().try_for_each(|edges| files.npy("edges.npy", edges)))
    }
}
