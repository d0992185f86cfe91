use anyhow::Result;
use lssflow_engine::{Artefact, Code, Context, Invalid, Need, Setup, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Analysis;
use crate::artefacts::{Nz, Priors, Simulations, TransferFit};
use crate::bank::Table;
use crate::sections::Theory;

/// Noiseless spectra at draws from the priors. A larger count computes only the new ones.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// How many.
    #[schemars(range(min = 100, max = 10_000_000))]
    count: usize,
    /// The seed of the draws. Default: the pipeline's.
    seed: Option<u64>,
    /// Whether to copy the chunks from the cache to the results folder.
    export: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { count: 50_000, seed: None, export: false }
    }
}

impl Stage for Settings {
    const KIND: &str = "simulations";
    const CODE: Code = code!("simulations"; lssflow_cosmology, lssflow_inference);
    const NEEDS: &[Need] = &[Need::of::<Nz>(), Need::of::<Priors>(), Need::of::<TransferFit>()];
    const MAKES: &[&str] = &[Simulations::NAME];
    type Sections = Analysis;
    type View = Theory;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<Theory, Invalid> {
        self.seed.get_or_insert(setup.sections.seed);
        setup.sections.fixed()
    }

    fn run(&self, theory: &Theory, context: &Context) -> Result<()> {
        let mut table =
            Table::simulate(context, theory, (self.seed.unwrap_or_default(), "simulations"), self.count)?;
        table.export = self.export;
        context.output(&Simulations(table)).map(drop)
    }
}
