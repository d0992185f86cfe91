use std::collections::BTreeMap;

use anyhow::Result;
use lssflow_engine::{Ancestor, Code, Context, Invalid, Need, Setup, Stage};
use lssflow_report::Figure;
use lssflow_report::graph::graph;
use lssflow_report::page::{Block, Cell, Grade, Page, Section};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::corners::{self, Finding};
use super::gallery::{Gallery, table};
use super::summary_text::decimals;
use super::{report_bayes, report_chains, report_charts, report_exclusion, report_verdicts};
use crate::Analysis;
use crate::artefacts::{Covariance, CoverageCurves, Nz, Spectra};
use crate::cmb::{FiducialSpectra, Sky};
use crate::constraints::Constraints;

/// The stages whose time counts towards a network, beside its `posterior`.
const TRAINING_KINDS: [&str; 6] = ["truncation", "simulations", "noise", "pca", "train", "bnn"];

/// One HTML page that sets the methods among its needs side by side, with verdicts and figures.
/// It fails the run if methods that should agree do not.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The page's title. Default: the pipeline's name.
    title: Option<String>,
    /// The stages to draw in the corner plots. Default: every method among the needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    corner: Option<Vec<String>>,
    #[serde(skip_serializing)]
    exclusion: report_exclusion::Settings,
}

#[derive(Serialize)]
pub struct View {
    labels: BTreeMap<String, String>,
    exclusion: Option<report_exclusion::Plane>,
    version: &'static str,
}

fn constraints_table(findings: &[Finding], labels: &BTreeMap<String, String>) -> Block {
    let rows = corners::names(findings).into_iter().map(|name| {
        let constraints = || findings.iter().map(|finding| finding.summary.get(name));
        let digits = decimals(constraints().flatten());
        let truth = corners::truth(findings, name).map_or(String::new(), |truth| format!("{truth:.digits$}"));
        let cells = constraints().zip(findings).map(|(constraint, finding)| {
            constraint.map_or(String::new(), |constraint| constraint.to_text(digits) + finding.summary.mark())
        });
        [Cell::latex(&labels[name])]
            .into_iter()
            .chain([name.into(), truth].into_iter().chain(cells).map(Cell::text))
            .collect()
    });
    let merit = |finding: &Finding| {
        finding
            .summary
            .figure_of_merit
            .map_or(String::new(), |merit| format!("{merit:.1}{}", finding.summary.mark()))
    };
    let merits = [Cell::latex(r"\text{FoM}(w_0, w_a)"), Cell::text(""), Cell::text("")]
        .into_iter()
        .chain(findings.iter().map(merit).map(Cell::text));
    let rows = rows.chain(
        findings.iter().any(|finding| finding.summary.figure_of_merit.is_some()).then(|| merits.collect()),
    );
    table(
        ["Parameter", "Name", "Truth"]
            .map(String::from)
            .into_iter()
            .chain(findings.iter().map(|finding| finding.marked(&finding.title()))),
        rows,
    )
}

/// The time of a stage, and of the training behind it.
fn seconds_of(name: &str, lineage: &[Ancestor]) -> f64 {
    let find = |name: &str| lineage.iter().find(|stage| stage.name == name);
    let Some(own) = find(name) else { return 0.0 };
    let training = std::iter::successors(Some(own).filter(|own| own.kind == "posterior"), |stage| {
        TRAINING_KINDS
            .iter()
            .rev()
            .find_map(|kind| stage.reads.iter().filter_map(|name| find(name)).find(|read| read.kind == *kind))
    });
    own.seconds + training.skip(1).map(|stage| stage.seconds).sum::<f64>()
}

fn cost_table(findings: &[Finding], lineage: &[Ancestor]) -> Block {
    let rows = findings.iter().map(|finding| {
        let summary = finding.summary;
        let evidence = summary
            .ln_evidence
            .zip(summary.ln_evidence_error)
            .map(|(value, error)| format!("{value:.3} ± {error:.3}"));
        let size = summary.effective_samples.map(|size| format!("{size:.0}"));
        let seconds = format!("{:.1} s", seconds_of(finding.stage, lineage));
        [
            finding.title(),
            finding.method.calls.to_string(),
            seconds,
            size.unwrap_or_default(),
            evidence.unwrap_or_default(),
        ]
        .map(Cell::text)
        .into()
    });
    table(["Method", "Model calls", "Wall time", "Effective samples", "ln Z"], rows)
}

fn settings_table(stage: &Ancestor) -> Block {
    let rows = stage.settings.iter().map(|(name, value)| vec![Cell::text(name), Cell::text(value)]);
    let summary = Some(format!("{} (kind {}, {:.1} s)", stage.name, stage.kind, stage.seconds));
    Block::Table { summary, heading: vec!["Setting".into(), "Value".into()], rows: rows.collect() }
}

fn graph_of(lineage: &[Ancestor]) -> Figure {
    let reads =
        |stage: &Ancestor| (0..lineage.len()).filter(|&i| stage.reads.contains(lineage[i].name)).collect();
    graph(&lineage.iter().map(|stage| (stage.name, reads(stage))).collect::<Vec<_>>())
}

fn survey_blocks(context: &Context, gallery: &mut Gallery) -> Result<Vec<Block>> {
    let mut blocks = Vec::new();
    if let Some(nz) = context.optional::<Nz>()? {
        blocks.push(gallery.add(
            "nz",
            report_charts::redshifts(&nz),
            "The redshift distribution of each bin.",
        ));
    }
    if let Some((spectra, covariance)) = context.optional::<Spectra>()?.zip(context.optional::<Covariance>()?)
    {
        let caption = "Fiducial spectra that the cuts keep: clustering and shear within each bin, and each lens bin's cross with the farthest sources. The first and last bins have error bars.";
        blocks.push(gallery.add("spectra", report_charts::spectra(&spectra, &covariance), caption));
    }
    if let Some(fiducial) = context.optional()? {
        let caption = "The fiducial spectra, and those measured in each observation among the needs, with its beam and noise.";
        blocks.push(gallery.add("spectra", report_charts::cmb_spectra(&fiducial, &context.each()?), caption));
    }
    Ok(blocks)
}

/// The figures of each `coverage` stage, then each method's convergence.
fn check_blocks(
    methods: &[(&str, Constraints)],
    context: &Context,
    gallery: &mut Gallery,
) -> Result<Vec<Block>> {
    let mut blocks = Vec::new();
    let mut add = |stage: &str, ending: &str, figure: Figure, caption: &str| {
        blocks.push(gallery.add(format!("{stage}_{ending}"), figure, &format!("{stage}: {caption}")));
    };
    for (stage, CoverageCurves(calibration)) in context.each()? {
        for (stem, figure, caption) in calibration.figures() {
            add(stage, &stem.replace("coverage", "z_p"), figure, caption);
        }
    }
    for (stage, constraints) in methods {
        if let Some((ending, figure, caption)) = report_charts::history(&constraints.method.history) {
            add(stage, ending, figure, caption);
        }
    }
    Ok(blocks)
}

impl Settings {
    /// The table of constraints, any Bayes factors and exclusion figure, and the corner plots.
    fn result_blocks(
        &self,
        view: &View,
        findings: &[Finding],
        context: &Context,
        gallery: &mut Gallery,
    ) -> Result<Vec<Block>> {
        let text =
            "Means and standard deviations, or one-sided limits where a posterior piles up at a bound.";
        let mut blocks = vec![Block::Text { text: text.into() }, constraints_table(findings, &view.labels)];
        let factors = report_bayes::bayes_factors(findings);
        if !factors.is_empty() {
            blocks.extend(factors.iter().map(|factor| Block::Text { text: factor.sentence() }));
            context.export(|files| files.json("bayes_factors.json", &factors))?;
            factors.iter().for_each(|factor| context.note(factor.sentence()));
        }
        if let Some(plane) = &view.exclusion
            && let Some(figure) = plane.figure(findings, &view.labels)?
        {
            let caption = "The 95% highest-density region of each method. What lies outside is excluded.";
            blocks.push(gallery.add("exclusion", figure, caption));
        }
        let is_drawn = |finding: &Finding| {
            self.corner.as_ref().is_none_or(|stages| stages.iter().any(|stage| stage == finding.stage))
        };
        let drawn = Vec::from_iter(findings.iter().copied().filter(is_drawn));
        for (stem, figure) in corners::corners(&drawn, &view.labels)? {
            blocks.push(gallery.add(
                stem,
                figure,
                "Marginal posteriors of each method, with the true values.",
            ));
        }
        Ok(blocks)
    }
}

impl Stage for Settings {
    const KIND: &str = "report";
    const CODE: Code = code!("report", "report_bayes", "report_chains", "report_charts", "report_exclusion", "report_verdicts", "corners", "gallery", "summary_text"; lssflow_cosmology, lssflow_inference, lssflow_report);
    const NEEDS: &[Need] = &[
        Need::each::<Constraints>(),
        Need::each::<CoverageCurves>(),
        Need::upstream::<Nz>().optional(),
        Need::upstream::<Spectra>().optional(),
        Need::upstream::<Covariance>().optional(),
        Need::upstream::<FiducialSpectra>().optional(),
        Need::each::<Sky>(),
        Need::LINEAGE,
    ];
    const MAKES: &[&str] = &[];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        self.title.get_or_insert_with(|| setup.pipeline_name.to_owned());
        if let Some((index, name)) =
            self.corner.iter().flatten().enumerate().find(|(_, name)| !setup.needs.contains(&name.as_str()))
        {
            return Err(Invalid::setting(
                &format!("corner.{index}"),
                format!("`{name}` is not among the report's needs"),
            )
            .suggest(name, setup.needs));
        }
        Ok(View {
            labels: setup.sections.labels()?,
            exclusion: self.exclusion.resolve(setup)?,
            version: env!("CARGO_PKG_VERSION"),
        })
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let (methods, lineage, mut gallery) =
            (context.each::<Constraints>()?, context.lineage(), Gallery::default());
        let mut findings: Vec<Finding> =
            methods.iter().filter_map(|(stage, constraints)| Finding::of(stage, constraints)).collect();
        // The forecast, which saw no data, goes last.
        findings.sort_by_key(|finding| finding.method.observation.is_none());

        let mut verdicts = report_verdicts::agreement(&findings);
        if let Some(failed) = verdicts.iter().find(|verdict| verdict.grade == Grade::Fail) {
            context.fail_check(format!("{} No. {}", failed.question, failed.answer));
        }
        verdicts.extend(report_verdicts::checks(&lineage));
        verdicts.push(report_verdicts::prior_edges(&findings));

        let results = self.result_blocks(view, &findings, context, &mut gallery)?;
        let checks = check_blocks(&methods, context, &mut gallery)?;
        let times = "Wall times are from when each stage ran, sharing threads with others. A network's includes its simulations and training. The emulator's is in none.";
        let mut made = vec![gallery.add("graph", graph_of(&lineage), "The stages behind this page.")];
        made.extend(lineage.iter().map(settings_table));
        let sections = [
            ("Constraints", results),
            ("Cost", vec![cost_table(&findings, &lineage), Block::Text { text: times.into() }]),
            ("Chains side by side", report_chains::blocks(&findings, &view.labels, &lineage, &mut gallery)),
            ("Calibration and convergence", checks),
            ("Survey", survey_blocks(context, &mut gallery)?),
            ("Settings and versions", made),
        ];
        let page = Page {
            title: self.title.clone().unwrap_or_default(),
            subtitle: format!(
                "Made by lssflow {}. Each stage's settings list the digests of its code.",
                view.version
            ),
            sections: Section::all(sections),
            verdicts,
        };
        gallery.export(context)?;
        context.export(|files| files.json("verdicts.json", &page.verdicts))?;
        context.export_timed("index.html", page.html()?.as_bytes())
    }
}
