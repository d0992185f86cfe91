use std::collections::BTreeMap;

use anyhow::Result;
use lssflow_engine::{Artefact, Code, Context, Footprint, Headline, Invalid, Need, Setup, Stage};
use lssflow_inference::coverage::{
    Check, FALSE_ALARM_RATE, FURTHER_FALSE_ALARM_RATE, Placement, RankHistogram, empirical_z, judge,
    judge_pairs, rank_histograms,
};
use lssflow_inference::simulator::Bank;
use lssflow_numerics::linspace;
use lssflow_numerics::random::Stream;
use lssflow_report::coverage::{Calibration, Curve, Ranks};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::coverage_maps;
use super::maps::MapNetwork;
use crate::Analysis;
use crate::artefacts::table::{COVERAGE, Table};
use crate::artefacts::{CoverageCurves, ExactNoise, Network, Nz, PrincipalAxes, Priors, TransferFit};
use crate::cmb::Theory;
use crate::files::WriteExt;
use crate::source::Source;

const COUNT: usize = 2000;
const ROWS_AT_ONCE: usize = 500;

/// Tests each 1-d and 2-d posterior on new noisy simulations, and fails the run if one is miscalibrated.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The number of simulations. Training has seen none of them. Default 2,000, or all that a bank holds back.
    #[schemars(range(min = 50, max = 200_000))]
    count: Option<usize>,
    /// The seed of their parameters and noise. Default: the pipeline's.
    seed: Option<u64>,
}

#[derive(Serialize)]
pub struct View {
    #[serde(flatten)]
    subject: Subject,
    labels: BTreeMap<String, String>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Subject {
    Ratios(Source),
    Maps(Theory),
}

/// The names of each marginal's quantities, and where the truth falls in it for each simulation.
pub struct Trials {
    pub single: (Vec<String>, Vec<Vec<Placement>>),
    /// The credibility alone.
    pub joint: (Vec<Vec<String>>, Vec<Vec<f64>>),
}

impl Trials {
    fn run(source: &Source, (seed, count): (u64, usize), context: &Context) -> Result<Self> {
        let network = context.input::<Network>()?;
        let mut table = source.simulate(context, (&context.input()?, None), (seed, COVERAGE), count)?;
        if let Some(noise) = context.optional()? {
            table = table.with_noise(context, &noise, (seed, "exact noise of coverage"))?;
        }
        let table = table.project(context, &context.stored()?, |name| network.names.contains(name))?;
        let (estimator, singles, pairs) = (network.estimator()?, network.heads::<1>(), network.heads::<2>());
        let name = |quantity: usize| network.names[quantity].clone();
        let mut trials = Self {
            single: singles.iter().map(|&(_, [quantity])| (name(quantity), vec![])).unzip(),
            joint: pairs.iter().map(|(_, pair)| (pair.map(name).into(), vec![])).unzip(),
        };
        for start in (0..count).step_by(ROWS_AT_ONCE) {
            context.progress("posteriors", start, count)?;
            let mut rows = table.open(context.store).read(start..count.min(start + ROWS_AT_ONCE))?;
            rows.add_noise(&mut Stream::new(seed, "coverage noise", start as u64));
            let (posteriors, truths) = (estimator.observe(rows.data.view()), &rows.quantities);
            trials.single.1.par_iter_mut().zip(&singles).for_each(|(placements, &(head, [quantity]))| {
                let place = |row| Placement::of(truths[[row, quantity]], &posteriors.marginal(row, head));
                placements.par_extend((0..rows.count()).into_par_iter().map(place));
            });
            trials.joint.1.par_iter_mut().zip(&pairs).for_each(|(credibilities, &(head, pair))| {
                let place = |row| {
                    posteriors.joint_credibility(row, head, pair.map(|quantity| truths[[row, quantity]]))
                };
                credibilities.par_extend((0..rows.count()).into_par_iter().map(place));
            });
        }
        Ok(trials)
    }
}

/// The curve of one marginal, and its worst failure in words.
fn assess(
    (name, label): (&str, String),
    credibilities: &[f64],
    checks: &[Check],
    reach: f64,
) -> (Curve, Option<String>) {
    let worst = checks.iter().filter(|check| !check.passed).min_by(|a, b| a.p_value.total_cmp(&b.p_value));
    let failure = worst.map(|Check { claim, observed, expected, .. }| {
        format!("{name} is {claim} in {:.1}% of cases, not {:.1}%", 100.0 * observed, 100.0 * expected)
    });
    let point = |nominal| {
        let [low, centre, high] = empirical_z(credibilities, nominal);
        [nominal, low, centre, high]
    };
    let points = linspace(0.0, reach, if reach > 3.0 { 36 } else { 11 }).map(point).collect();
    (Curve { label, points, passed: failure.is_none() }, failure)
}

/// The verdict on each marginal: as curves, as words where it failed, and for `coverage.json`.
#[derive(Default)]
struct Findings {
    found: Calibration,
    failures: Vec<String>,
    details: Map<String, Value>,
    pair_details: Map<String, Value>,
}

impl Findings {
    /// Returns the mean empirical z at a nominal 1σ.
    fn add_single(
        &mut self,
        names: &[String],
        single: &[Vec<Placement>],
        labels: &BTreeMap<String, String>,
    ) -> f64 {
        let (verdicts, mut at_one_sigma) = (judge(single).into_iter().zip(rank_histograms(single)), 0.0);
        for ((name, placements), (checks, ranks)) in names.iter().zip(single).zip(verdicts) {
            let credibilities = Vec::from_iter(placements.iter().map(|found| found.credibility));
            let (curve, failure) = assess((name, labels[name].clone()), &credibilities, &checks, 3.5);
            let uneven = || format!("the ranks of {name} are not uniform (p = {:.0e})", ranks.p_value);
            self.failures.extend(failure.or((!ranks.passed).then(uneven)));
            at_one_sigma += empirical_z(&credibilities, 1.0)[1] / single.len() as f64;
            let passed = curve.passed && ranks.passed;
            let details = json!({"passed": passed, "checks": checks, "z_p": curve.points, "ranks": ranks});
            self.details.insert(name.clone(), details);
            self.found.single.push(curve);
            let RankHistogram { counts, band, passed, .. } = ranks;
            self.found.ranks.push(Ranks { label: labels[name].clone(), counts, band, passed });
        }
        at_one_sigma
    }

    fn add_pairs(&mut self, groups: &[Vec<String>], pairs: &[Vec<f64>], labels: &BTreeMap<String, String>) {
        let assessed =
            groups.par_iter().zip(pairs).zip(judge_pairs(pairs)).map(|((names, credibilities), checks)| {
                let label = Vec::from_iter(names.iter().map(|name| labels[name].as_str())).join(", ");
                (assess((&format!("({})", names.join(", ")), label), credibilities, &checks, 2.5), checks)
            });
        for (names, ((curve, failure), checks)) in groups.iter().zip(assessed.collect::<Vec<_>>()) {
            self.pair_details.insert(names.join("-"), json!({"passed": curve.passed, "checks": checks}));
            self.failures.extend(failure);
            self.found.pairs.push(curve);
        }
    }
}

impl Stage for Settings {
    const KIND: &str = "coverage";
    const CODE: Code = code!("coverage", "coverage_maps", "maps", "best_fit"; lssflow_bnn, lssflow_cosmology, lssflow_inference, lssflow_report);
    const NEEDS: &[Need] = &[
        Need::of::<Network>(),
        Need::of::<MapNetwork>(),
        Need::upstream::<PrincipalAxes>(),
        Need::upstream::<Nz>(),
        Need::upstream::<Priors>(),
        Need::upstream::<TransferFit>(),
        Need::upstream::<ExactNoise>().optional(),
    ];
    const MAKES: &[&str] = &[CoverageCurves::NAME];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        self.seed.get_or_insert(setup.sections.seed);
        let subject = match Theory::of(setup.sections)? {
            Some(theory) => Subject::Maps(theory),
            None => Subject::Ratios(Source::of(setup.sections)?),
        };
        self.count = Some(match &subject {
            Subject::Ratios(source) => source.count(self.count, COUNT, 1)?,
            Subject::Maps(_) => self.count.unwrap_or(COUNT),
        });
        Ok(View { subject, labels: setup.sections.labels()? })
    }

    fn reads(&self, view: &View, artefact: &str) -> bool {
        match &view.subject {
            Subject::Ratios(source) => artefact != MapNetwork::NAME && source.reads(artefact),
            Subject::Maps(_) => [MapNetwork::NAME, Priors::NAME, TransferFit::NAME].contains(&artefact),
        }
    }

    fn footprint(&self, setup: &Setup<Analysis>) -> Footprint {
        let cache =
            setup.outline.map_or(0, |outline| Table::bytes(&outline.layout, self.count.unwrap_or_default()));
        Footprint { cache, results: 0 }
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let (seed, count) = (self.seed.unwrap_or_default(), self.count.unwrap_or_default());
        let Trials { single: (names, single), joint: (groups, pairs) } = match &view.subject {
            Subject::Ratios(source) => Trials::run(source, (seed, count), context)?,
            Subject::Maps(theory) => coverage_maps::run(theory, (seed, count), context)?,
        };
        let mut findings = Findings::default();
        let at_one_sigma = findings.add_single(&names, &single, &view.labels);
        findings.add_pairs(&groups, &pairs, &view.labels);
        let Findings { found, failures, details, pair_details } = findings;
        context.headline(
            "z_at_one_sigma",
            Headline { value: at_one_sigma, sigma: (count as f64).sqrt().recip(), tolerance: 3.0 },
        );
        match failures.len() {
            0 => context.note(format!(
                "passed: {} marginals with their ranks, and {} joint ones, on {count} new simulations",
                single.len(),
                pairs.len()
            )),
            failed => context.fail_check(format!(
                "{failed} of {} marginals are miscalibrated: {}; add simulations or epochs",
                single.len() + pairs.len(),
                failures[..failed.min(3)].join("; ")
            )),
        }
        let result = json!({
            "passed": failures.is_empty(),
            "count": count,
            "false_alarm_rate": FALSE_ALARM_RATE + 2.0 * FURTHER_FALSE_ALARM_RATE,
            "parameters": details,
            "pairs": pair_details,
        });
        context.export(|files| files.json("coverage.json", &result))?;
        found
            .figures()
            .par_iter()
            .try_for_each(|(stem, figure, _)| context.export(|files| files.figure(stem, figure)))?;
        context.output(&CoverageCurves(found)).map(drop)
    }
}
