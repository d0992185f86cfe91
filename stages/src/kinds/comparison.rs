use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use lssflow_cosmology::parameters::{Derived, Parameter};
use lssflow_engine::{
    COMPARISON, Code, Context, Digest, Invalid, Need, Setup, Stage, Stored, Variant, digest_of,
};
use lssflow_report::corner::{Layer, Quantity, corner};
use lssflow_report::page::{Block, Cell, Grade, Page, Section, Verdict};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::comparison_table::{self, Measurement, Row, Table, spelt};
use super::comparison_trends::{against, spread};
use super::corners::Finding;
use super::gallery::{Gallery, table};
use crate::Analysis;
use crate::constraints::Constraints;

const MOST_OVERLAID: usize = 6;
const MOST_FIGURES: usize = 12;
/// In order of preference.
const CONTOUR_DEFAULTS: [&str; 6] = ["w0", "wa", "Omega_m", "sigma8", "H0", "n_s"];
const MERIT_DEFAULTS: [[&str; 2]; 2] = [["w0", "wa"], ["Omega_m", "sigma8"]];

/// Ends every sweep, with `sweep.compare` as its settings: a table, figures and a page of all variants.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The errors to show and plot. Default: cosmological and derived parameters.
    #[schemars(length(min = 1, max = 30))]
    parameters: Option<Vec<String>>,
    /// Pairs of parameters, each giving 1/√det(Cov). Default: [w0, wa] and [Omega_m, sigma8].
    #[schemars(length(max = 12))]
    figures_of_merit: Option<Vec<[String; 2]>>,
    /// The parameters of the overlaid contours. Default: four of w0, wa, Omega_m, sigma8, H0, n_s.
    #[schemars(length(min = 1, max = 10))]
    contours: Option<Vec<String>>,
    /// The page's title. Default: the sweep's name.
    title: Option<String>,
}

#[derive(Serialize)]
pub struct View {
    labels: BTreeMap<String, String>,
    /// The digest of `listed`.
    variants: Digest,
    #[serde(skip)]
    listed: Vec<Variant>,
    version: &'static str,
}

fn default_label(name: &str) -> Option<String> {
    let derived = Derived::ALL.into_iter().find(|derived| derived.name() == name);
    derived
        .map(|derived| derived.label().into())
        .or_else(|| Some(name.parse::<Parameter>().ok()?.describe().label))
}

/// Each method's stored constraints, by variant and stage.
type Found<'a> = HashMap<(&'a str, &'a str), Stored<Constraints>>;

impl Settings {
    fn tabulate(&self, view: &View, found: &Found, context: &Context) -> Result<Table> {
        let pairs =
            self.figures_of_merit.clone().unwrap_or(MERIT_DEFAULTS.map(|pair| pair.map(String::from)).into());
        let mut rows = comparison_table::rows(&view.listed, context.sweep());
        let stages: Vec<(&str, &str)> = context
            .sweep()
            .filter_map(|(node, _)| Some((node.variant.as_deref()?, node.name.as_str())))
            .filter(|stage| found.contains_key(stage))
            .collect();
        let measured = stages.par_iter().map(|stage| {
            Ok(found[stage]
                .load(context.store)?
                .found
                .map(|(summary, shape)| Measurement::new(&summary, &shape, &pairs)))
        });
        for ((variant, stage), measurement) in stages.iter().zip(measured.collect::<Result<Vec<_>>>()?) {
            rows[*variant].results.extend(measurement.map(|measurement| (stage.to_string(), measurement)));
        }
        let mut table =
            Table { parameters: vec![], figures_of_merit: vec![], variants: rows.into_values().collect() };
        let names: IndexSet<&String> = table.results().flat_map(|(.., found)| found.errors.keys()).collect();
        let is_cosmological = |name: &&String| name.parse().ok().is_none_or(Parameter::is_cosmological);
        let shown = if names.iter().any(is_cosmological) {
            names.iter().copied().filter(is_cosmological).cloned().collect()
        } else {
            names.into_iter().take(8).cloned().collect()
        };
        let has_merit = |name: &String| {
            self.figures_of_merit.is_some()
                || table.results().any(|(.., found)| found.figures_of_merit.contains_key(name))
        };
        table.figures_of_merit = pairs.iter().map(|[x, y]| format!("{x}-{y}")).filter(has_merit).collect();
        table.parameters = self.parameters.clone().unwrap_or(shown);
        Ok(table)
    }

    /// The base under each grid's variants, and under the named ones, for each method.
    fn contours(
        &self,
        table: &Table,
        found: &Found,
        labels: &BTreeMap<String, String>,
        context: &Context,
        gallery: &mut Gallery,
    ) -> Result<Vec<Block>> {
        let defaults = || {
            CONTOUR_DEFAULTS
                .map(String::from)
                .into_iter()
                .chain(table.parameters.clone())
                .collect::<IndexSet<_>>()
        };
        let mut groups: IndexMap<&str, Vec<&Row>> = IndexMap::new();
        table.variants[1..]
            .iter()
            .for_each(|row| groups.entry(row.grid.as_deref().unwrap_or("variants")).or_default().push(row));
        let methods: IndexSet<&String> = table.results().map(|(_, method, _)| method).collect();
        // The last method is the most exact, so it is the last to be left out.
        let wanted =
            methods.iter().rev().flat_map(|method| groups.iter().map(move |group| (method.as_str(), group)));
        let mut blocks = Vec::new();
        for (method, (group, rows)) in wanted.take(MOST_FIGURES) {
            let rows: Vec<&Row> =
                rows.iter().copied().filter(|row| row.results.contains_key(method)).collect();
            let (count, base) =
                (rows.len(), table.variants.first().filter(|base| base.results.contains_key(method)));
            let rows: Vec<&Row> = base.into_iter().chain(spread(rows, MOST_OVERLAID)).collect();
            let is_measured =
                |name: &String| rows.iter().any(|row| row.results[method].errors.contains_key(name));
            let chosen = self
                .contours
                .clone()
                .unwrap_or_else(|| defaults().into_iter().filter(is_measured).take(4).collect());
            let order: IndexSet<&String> =
                rows.iter().flat_map(|row| row.results[method].errors.keys()).collect();
            let names: Vec<&str> =
                order.into_iter().filter(|name| chosen.contains(name)).map(String::as_str).collect();
            if count == 0 || names.is_empty() {
                continue;
            }
            let layers = rows.iter().map(|row| {
                let constraints = found[&(row.name.as_str(), method)].load(context.store)?;
                Ok(Finding::of(method, &constraints)
                    .map(|finding| Layer { name: finding.marked(&row.name), ..finding.layer(&names) }))
            });
            let layers: Vec<Layer> = layers.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
            let quantities: Vec<Quantity> = names
                .iter()
                .map(|&name| Quantity { name: name.into(), label: labels[name].clone(), truth: None })
                .collect();
            let sample = if count > MOST_OVERLAID {
                format!(", {MOST_OVERLAID} of the {count}")
            } else {
                String::new()
            };
            blocks.push(gallery.add(
                format!("contours_{group}_{method}"),
                corner(&quantities, &layers)?,
                &format!("{group}{sample}, by {method}."),
            ));
        }
        Ok(blocks)
    }
}

fn verdicts(table: &Table) -> Vec<Verdict> {
    let verdict = |question: &str, grade, good: String, bad: Vec<String>| Verdict {
        question: question.into(),
        grade: if bad.is_empty() { Grade::Pass } else { grade },
        answer: match bad.len() {
            0 => good,
            count @ 21.. => format!("{}; and {} more.", bad[..20].join("; "), count - 20),
            _ => bad.join("; "),
        },
    };
    let failures = table.variants.iter().flat_map(|row| {
        row.failures.iter().map(|(stage, reason)| format!("{}/{stage} failed: {reason}", row.name))
    });
    let limited = table.results().filter(|(.., found)| !found.limited_by_prior.is_empty());
    let limited = limited.map(|(row, method, found)| {
        format!("{}/{method} in {}", row.name, found.limited_by_prior.join(", "))
    });
    vec![
        verdict(
            "Did every variant finish and pass its checks?",
            Grade::Fail,
            format!("Yes: the base and {} variants.", table.variants.len() - 1),
            failures.collect(),
        ),
        verdict("Does a prior box limit any result?", Grade::Caution, "No.".into(), limited.collect()),
    ]
}

/// The base's labels, and one for every other name in the table.
fn complete_labels(base: &BTreeMap<String, String>, results: &Table) -> BTreeMap<String, String> {
    let measured = results.results().flat_map(|(.., found)| found.errors.keys().map(String::as_str));
    let shown = results.parameters.iter().chain(&results.figures_of_merit).flat_map(|name| name.split('-'));
    let mut labels = base.clone();
    for name in measured.chain(shown).collect::<IndexSet<_>>() {
        labels.entry(name.into()).or_insert_with(|| default_label(name).unwrap_or_default());
    }
    labels
}

fn error_blocks(results: &Table) -> Vec<Block> {
    let mut lines = results.text().into_iter();
    let heading = lines.next().unwrap_or_default();
    let errors = table(heading, lines.map(|line| line.into_iter().map(Cell::text).collect()));
    let key = "σ is the standard deviation, and FoM is 1/√det of a pair's covariance. table.csv and table.json hold every parameter.";
    let notes = [key].into_iter().chain(results.has_limited().then_some(Table::LIMITED_NOTE));
    [errors].into_iter().chain(notes.map(|text| Block::Text { text: text.into() })).collect()
}

fn trend_blocks(results: &Table, labels: &BTreeMap<String, String>, gallery: &mut Gallery) -> Vec<Block> {
    let paths = results.variants[0].settings.keys();
    let figures = paths.filter_map(|path| Some((path, against(results, path, labels)?)));
    let blocks = figures.take(MOST_FIGURES).map(|(path, figure)| {
        let stem = path.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        let caption = format!("Against {path}. A hollow point is limited by its prior box.");
        gallery.add(format!("against_{stem}"), figure, &caption)
    });
    blocks.collect()
}

fn reuse_table(rows: &[Row]) -> Block {
    let cells = rows.iter().map(|row| {
        let settings: Vec<String> = row
            .settings
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(path, value)| format!("{path} = {}", spelt(value)))
            .collect();
        [
            row.name.clone(),
            settings.join(", "),
            row.box_reason.clone().unwrap_or_default(),
            row.reuse(),
            row.computed.join(", "),
        ]
        .map(Cell::prose)
        .into()
    });
    table(["Variant", "Settings", "Prior box", "Reused", "Its own"], cells)
}

impl Stage for Settings {
    const KIND: &str = COMPARISON;
    const CODE: Code = code!("comparison", "comparison_table", "comparison_trends", "corners", "gallery"; lssflow_cosmology, lssflow_inference, lssflow_report);
    const NEEDS: &[Need] = &[Need::SWEEP];
    const MAKES: &[&str] = &[];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        self.title.get_or_insert_with(|| setup.pipeline_name.to_owned());
        let labels = setup.sections.labels().unwrap_or_default();
        // A variant may vary one of the built-in model's that the base does not.
        let is_known = |name: &str| labels.contains_key(name) || default_label(name).is_some();
        let pairs = self.figures_of_merit.as_ref().map(|pairs| pairs.concat());
        for (setting, names) in
            [("parameters", &self.parameters), ("contours", &self.contours), ("figures_of_merit", &pairs)]
        {
            if let Some(name) = names.iter().flatten().find(|name| !is_known(name)) {
                return Err(Invalid::setting(setting, format!("`{name}` is not a parameter"))
                    .suggest(name, labels.keys()));
            }
        }
        if let Some([name, _]) = self.figures_of_merit.iter().flatten().find(|[x, y]| x == y) {
            return Err(Invalid::setting("figures_of_merit", format!("a pair cannot be `{name}` twice")));
        }
        Ok(View {
            labels,
            variants: digest_of(&setup.variants),
            listed: setup.variants.to_vec(),
            version: env!("CARGO_PKG_VERSION"),
        })
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let found = context.sweep().filter_map(|(node, prospect)| {
            Some(((node.variant.as_deref()?, node.name.as_str()), prospect.outcome()?.artefact()?))
        });
        let found: Found = found.collect();
        let results = self.tabulate(view, &found, context)?;
        let labels = complete_labels(&view.labels, &results);
        let mut gallery = Gallery::default();
        let sections = [
            ("Errors and figures of merit", error_blocks(&results)),
            ("Against each setting", trend_blocks(&results, &labels, &mut gallery)),
            ("Contours", self.contours(&results, &found, &labels, context, &mut gallery)?),
            ("What was reused", vec![Block::Text { text: results.reuse() }, reuse_table(&results.variants)]),
        ];
        let page = Page {
            title: self.title.clone().unwrap_or_default(),
            subtitle: format!(
                "Made by lssflow {}. Each variant's folder has a pipeline.yaml that runs it alone.",
                view.version
            ),
            verdicts: verdicts(&results),
            sections: Section::all(sections),
        };
        gallery.export(context)?;
        context.export(|files| {
            files.json(comparison_table::FILE, &results)?;
            files.bytes("table.csv", &results.csv()?)?;
            files.bytes("index.html", page.html()?.as_bytes())
        })
    }
}
