use std::collections::BTreeMap;

use anyhow::Result;
use lssflow_engine::{Artefact, Code, Context, Footprint, Headline, Invalid, Need, Setup, Stage};
use lssflow_inference::coverage::{FALSE_ALARM_RATE, Placement, empirical_z, judge};
use lssflow_inference::simulator::Bank;
use lssflow_numerics::linspace;
use lssflow_numerics::random::Stream;
use lssflow_report::coverage::{Curve, coverage};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Analysis;
use crate::artefacts::{CoverageCurves, Network, Nz, PrincipalAxes, Priors, TransferFit};
use crate::bank::Table;
use crate::files::WriteExt;
use crate::sections::Theory;

const ROWS_AT_ONCE: usize = 500;

/// Tests each 1-d posterior on new noisy simulations, and fails the run if it is miscalibrated.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The number of simulations. Training has seen none of them.
    #[schemars(range(min = 50, max = 200_000))]
    count: usize,
    /// The seed of their parameters and noise. Default: the pipeline's.
    seed: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { count: 2000, seed: None }
    }
}

#[derive(Serialize)]
pub struct View {
    #[serde(flatten)]
    theory: Theory,
    labels: BTreeMap<String, String>,
}

impl Settings {
    /// Where the truth falls, for each 1-d head and each simulation.
    fn placements(
        &self,
        network: &Network,
        theory: &Theory,
        context: &Context,
    ) -> Result<Vec<Vec<Placement>>> {
        let seed = self.seed.unwrap_or_default();
        let table = Table::simulate(context, theory, (seed, "coverage"), self.count)?.project(
            context,
            &context.stored()?,
            |name| network.names.contains(name),
        )?;
        let (estimator, heads) = (network.estimator()?, network.heads::<1>());
        let mut placements = vec![Vec::new(); heads.len()];
        for start in (0..self.count).step_by(ROWS_AT_ONCE) {
            context.progress("posteriors", start, self.count)?;
            let mut rows = table.open(context.store).read(start..self.count.min(start + ROWS_AT_ONCE))?;
            rows.add_noise(&mut Stream::new(seed, "coverage noise", start as u64));
            let posteriors = estimator.observe(rows.data.view());
            placements.par_iter_mut().zip(&heads).for_each(|(placements, &(head, [quantity]))| {
                let truths = rows.quantities.column(quantity).into_iter().enumerate();
                placements.extend(
                    truths.map(|(row, &truth)| Placement::of(truth, &posteriors.marginal(row, head))),
                );
            });
        }
        Ok(placements)
    }
}

impl Stage for Settings {
    const KIND: &str = "coverage";
    const CODE: Code = code!("coverage"; lssflow_cosmology, lssflow_inference, lssflow_report);
    const NEEDS: &[Need] = &[
        Need::of::<Network>(),
        Need::upstream::<PrincipalAxes>(),
        Need::upstream::<Nz>(),
        Need::upstream::<Priors>(),
        Need::upstream::<TransferFit>(),
    ];
    const MAKES: &[&str] = &[CoverageCurves::NAME];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        self.seed.get_or_insert(setup.sections.seed);
        Ok(View { theory: setup.sections.fixed()?, labels: setup.sections.labels()? })
    }

    fn footprint(&self, setup: &Setup<Analysis>) -> Footprint {
        Footprint {
            cache: setup.outline.map_or(0, |outline| Table::bytes(&outline.layout, self.count)),
            results: 0,
        }
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let network: Network = context.input()?;
        let names = network.heads().into_iter().map(|(_, [quantity])| &network.names[quantity]);
        let placements = self.placements(&network, &view.theory, context)?;
        let (mut curves, mut details, mut failures) = (Vec::new(), serde_json::Map::new(), Vec::new());
        for ((name, placements), checks) in names.zip(&placements).zip(judge(&placements)) {
            let worst =
                checks.iter().filter(|check| !check.passed).min_by(|a, b| a.p_value.total_cmp(&b.p_value));
            failures.extend(worst.map(|check| {
                format!(
                    "{name} is {} in {:.1}% of cases, not {:.1}%",
                    check.claim,
                    100.0 * check.observed,
                    100.0 * check.expected
                )
            }));
            let point = |nominal| {
                let [low, centre, high] = empirical_z(placements, nominal);
                [nominal, low, centre, high]
            };
            let curve = Curve {
                label: view.labels[name].clone(),
                points: linspace(0.0, 3.5, 36).map(point).collect(),
                passed: worst.is_none(),
            };
            details
                .insert(name.clone(), json!({"passed": curve.passed, "checks": checks, "z_p": curve.points}));
            curves.push(curve);
        }
        let at_one_sigma = placements.iter().map(|placements| empirical_z(placements, 1.0)[1]);
        let value = at_one_sigma.sum::<f64>() / placements.len() as f64;
        context.headline(
            "z_at_one_sigma",
            Headline { value, sigma: (self.count as f64).sqrt().recip(), tolerance: 3.0 },
        );
        match failures.len() {
            0 => {
                context.note(format!("passed: {} marginals on {} new simulations", curves.len(), self.count))
            }
            count => context.fail_check(format!(
                "{count} of {} marginals are miscalibrated: {}; add simulations or epochs",
                curves.len(),
                failures[..count.min(3)].join("; ")
            )),
        }
        let result = json!({"passed": failures.is_empty(), "count": self.count, "false_alarm_rate": FALSE_ALARM_RATE, "parameters": details});
        context.export(|files| {
            files.json("coverage.json", &result)?;
            files.figure("coverage", &coverage(&curves))
        })?;
        context.output(&CoverageCurves(curves)).map(drop)
    }
}
