use std::collections::BTreeMap;

use anyhow::Result;
use lssflow_engine::{Artefact, Code, Context, Footprint, Headline, Invalid, Need, Setup, Stage};
use lssflow_inference::simulator::Bank;
use ndarray::Array1;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::artefacts::table::Table;
use crate::artefacts::{Nz, Priors, Simulations, TransferFit};
use crate::source::Source;
use crate::{Analysis, headlines};

const HEADLINE_ROWS: usize = 50;

/// Noiseless spectra, or your own simulator's data, at draws from the priors. A larger count computes only the new ones.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// How many. Default 50,000, or all that a bank offers.
    #[schemars(range(min = 100, max = 10_000_000))]
    count: Option<usize>,
    /// The seed of the draws. Default: the pipeline's.
    seed: Option<u64>,
    /// Whether to copy the chunks from the cache to the results folder.
    export: bool,
}

/// The mean amplitudes of the first simulations, in units of their scatter over the prior.
fn report_amplitudes(table: &Table, context: &Context) -> Result<()> {
    let Some(layout) = &table.index.layout else { return Ok(()) };
    let mut amplitudes = BTreeMap::<String, Vec<f64>>::new();
    for row in table.open(context.store).read(0..HEADLINE_ROWS)?.data.rows() {
        let cls =
            row.mapv(f64::from).into_shape_with_order((layout.ell.len(), row.len() / layout.ell.len()))?;
        for (name, number) in headlines::amplitudes(layout, cls.view(), false) {
            amplitudes.entry(name).or_default().push(number.value);
        }
    }
    for (name, values) in amplitudes {
        let values = Array1::from(values);
        let value = values.mean().unwrap_or_default();
        // A probe may not depend on what is varied.
        context.headline(
            name,
            Headline { value, sigma: values.std(0.0).max(0.01 * value.abs()), tolerance: 0.1 },
        );
    }
    Ok(())
}

impl Stage for Settings {
    const KIND: &str = "simulations";
    const CODE: Code = code!("simulations"; lssflow_cosmology, lssflow_inference);
    const NEEDS: &[Need] = &[Need::of::<Nz>(), Need::of::<Priors>(), Need::of::<TransferFit>()];
    const MAKES: &[&str] = &[Simulations::NAME];
    type Sections = Analysis;
    type View = Source;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<Source, Invalid> {
        self.seed.get_or_insert(setup.sections.seed);
        let source = Source::of(setup.sections)?;
        self.count = Some(source.count(self.count, 50_000, 0)?);
        Ok(source)
    }

    fn reads(&self, source: &Source, artefact: &str) -> bool {
        source.reads(artefact)
    }

    fn footprint(&self, setup: &Setup<Analysis>) -> Footprint {
        let cache =
            setup.outline.map_or(0, |outline| Table::bytes(&outline.layout, self.count.unwrap_or_default()));
        Footprint { cache, results: if self.export { cache } else { 0 } }
    }

    fn run(&self, source: &Source, context: &Context) -> Result<()> {
        let (draw, count) = ((self.seed.unwrap_or_default(), "simulations"), self.count.unwrap_or_default());
        let mut table = source.simulate(context, (&context.input()?, None), draw, count)?;
        table.export = self.export;
        report_amplitudes(&table, context)?;
        context.output(&Simulations(table)).map(drop)
    }
}
