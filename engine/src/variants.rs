//! The `sweep:` section: named variants, and grids of them.

use std::collections::HashMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::document::Document;
use crate::names::{check_name, check_variant_name, plain_name};
use crate::yaml::{Content, Entry};
use crate::{Invalid, schema};

const MAX_VARIANTS: usize = 10_000;
/// The variant that changes nothing.
pub const BASE: &str = "base";
/// The stage that sets the variants side by side.
pub const COMPARISON: &str = "comparison";

/// Makes a pipeline a sweep: the rest of the file is the base, and each variant changes it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SweepSection {
    /// Each variant's name and its changes, as in `deep: {survey.n_gal: 40}`.
    #[serde(default)]
    variants: Map<String, Value>,
    /// Each grid's name and the values of its settings, as lists or as `{from, to, count, log}`.
    #[serde(default)]
    grids: Map<String, Value>,
    /// Whose prior box a variant takes. `auto` is the base's, if the variant's own ±3.5σ fits inside.
    #[serde(default, rename = "box")]
    pub(crate) sharing: Sharing,
    /// The stages to run when no `--target` is given. Default: all.
    pub(crate) targets: Option<Vec<String>>,
    /// What to tabulate and plot. See the `comparison` kind.
    #[serde(default)]
    pub(crate) compare: Map<String, Value>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sharing {
    #[default]
    Auto,
    Base,
    Own,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Range {
    from: f64,
    to: f64,
    #[schemars(range(min = 2, max = MAX_VARIANTS))]
    count: usize,
    #[serde(default)]
    log: bool,
}

#[derive(Clone, Serialize)]
pub struct Variant {
    pub name: String,
    pub grid: Option<String>,
    /// What it changes, by dotted path. For the base, its own value of all that any variant changes.
    pub settings: IndexMap<String, Value>,
    /// What was decided for each stage that a sweep pins, by the stage's name.
    pub decisions: IndexMap<String, Decision>,
    /// The changes as written.
    #[serde(skip)]
    pub(crate) changes: Vec<(String, Entry)>,
}

/// Whether a variant follows the base in some stage.
#[derive(Clone, Serialize)]
pub struct Decision {
    pub follows_base: bool,
    /// For the user: what was decided, and why.
    pub message: String,
    /// The settings of the stage that pin the choice.
    #[serde(skip)]
    pub settings: Map<String, Value>,
}

impl Variant {
    fn new(name: String, grid: Option<&str>, changes: Vec<(String, Entry)>) -> Self {
        fn flatten(path: String, value: Value, settings: &mut IndexMap<String, Value>) {
            match value {
                Value::Object(map) if !map.is_empty() => {
                    map.into_iter().for_each(|(key, value)| flatten(format!("{path}.{key}"), value, settings))
                }
                leaf => drop(settings.insert(path, leaf)),
            }
        }
        let mut settings = IndexMap::new();
        changes.iter().for_each(|(path, entry)| flatten(path.clone(), entry.value(), &mut settings));
        Self { name, grid: grid.map(String::from), settings, decisions: IndexMap::new(), changes }
    }
}

/// A grid's value as it stands in a variant's name.
fn spelling(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(spelling).collect::<Vec<_>>().join("+"),
        Value::Object(map) => {
            map.iter().map(|(key, value)| format!("{key}-{}", spelling(value))).collect::<Vec<_>>().join("+")
        }
        scalar => scalar.to_string(),
    }
}

fn settings_of(entry: &Entry) -> Result<&IndexMap<String, Entry>, Invalid> {
    let Content::Map(settings) = &entry.content else {
        return Err(
            Invalid::setting("", "expected a mapping of settings").help("write it as {survey.f_sky: …}")
        );
    };
    for path in settings.keys() {
        let refuse = |message: String| Err(Invalid::setting("", message).under(path));
        if path.split('.').any(str::is_empty) {
            return refuse("expected a dotted path, as in survey.f_sky".into());
        } else if let Some(key @ ("name" | "extends" | "sweep")) = path.split('.').next() {
            return refuse(format!("a variant cannot change `{key}`"));
        }
    }
    Ok(settings)
}

fn values_of(axis: &Entry) -> Result<Vec<Entry>, Invalid> {
    match &axis.content {
        Content::List(values) if !values.is_empty() => Ok(values.clone()),
        Content::Map(_) => {
            let Range { from, to, count, log } = schema::decode(axis.value(), &[])?;
            if log && from * to <= 0.0 {
                return Err(Invalid::setting("log", "a logarithmic range cannot reach or cross zero"));
            }
            let value = |index: usize| {
                let share = index as f64 / (count - 1) as f64;
                let exact =
                    if log { from * (to / from).powf(share) } else { from * (1.0 - share) + to * share };
                // Six digits keep names short, and drop the rounding of 0.1 + 0.2.
                let rounded: f64 = format!("{exact:.5e}").parse().unwrap_or(exact);
                let is_zero = !log && exact.abs() < 1e-12 * (to - from).abs();
                Entry::of_value(crate::yaml::number(if is_zero { 0.0 } else { rounded }), axis)
            };
            Ok((0..count).map(value).collect())
        }
        _ => Err(Invalid::setting("", "expected a list of values, or {from, to, count}")),
    }
}

/// Every combination, with the last setting changing fastest.
fn grid_variants(name: &str, grid: &Entry, room: usize) -> Result<Vec<Variant>, Invalid> {
    check_name(name)?;
    let (mut axes, mut count) = (Vec::new(), 1usize);
    for (path, axis) in settings_of(grid)? {
        let values = values_of(axis).map_err(|error| error.under(path))?;
        count = count.saturating_mul(values.len());
        if count > room {
            return Err(too_many());
        }
        axes.push((path, values));
    }
    if axes.is_empty() {
        return Err(Invalid::setting("", "the grid has no settings"));
    }
    let variant = |index: usize| {
        let mut stride = count;
        let changes: Vec<(String, Entry)> = (axes.iter())
            .map(|(path, values)| {
                stride /= values.len();
                (path.to_string(), values[index / stride % values.len()].clone())
            })
            .collect();
        let values: Vec<String> = changes.iter().map(|(_, entry)| spelling(&entry.value())).collect();
        Variant::new(plain_name(&format!("{name}_{}", values.join("_"))), Some(name), changes)
    };
    Ok((0..count).map(variant).collect())
}

fn too_many() -> Invalid {
    Invalid::setting("", format!("the sweep would have over {MAX_VARIANTS} variants, which is the limit"))
}

impl SweepSection {
    /// Reads a document that holds only `sweep:`. The base is the first variant.
    pub(crate) fn read(document: &Document) -> Result<(Self, Vec<Variant>), Invalid> {
        let entry = document.nearest(&["sweep".into()]);
        let section: Self = schema::decode(entry.value(), &[]).map_err(|error| error.under("sweep"))?;
        let (mut variants, mut folders) = (vec![Variant::new(BASE.into(), None, vec![])], HashMap::new());
        let named = section.variants.keys().map(|name| ("variants", name));
        for (group, name) in named.chain(section.grids.keys().map(|name| ("grids", name))) {
            let entry = document.nearest(&["sweep", group, name].map(String::from));
            let mut add = || {
                let room = MAX_VARIANTS + 1 - variants.len();
                let added = match group {
                    "grids" => grid_variants(name, entry, room)?,
                    _ if room == 0 => return Err(too_many()),
                    _ => vec![Variant::new(
                        name.clone(),
                        None,
                        settings_of(entry)?.clone().into_iter().collect(),
                    )],
                };
                for variant in added {
                    check_variant_name(&variant.name)?;
                    if let Some(twin) = folders.insert(variant.name.to_lowercase(), variant.name.clone()) {
                        return Err(Invalid::setting(
                            "",
                            format!("variant `{}` would share its folder with `{twin}`", variant.name),
                        ));
                    }
                    variants.push(variant);
                }
                Ok(())
            };
            add().map_err(|error| error.under(name).under(group).under("sweep"))?;
        }
        if variants.len() == 1 {
            return Err(
                Invalid::section("sweep", "the sweep has no variants").help("add `variants:` or `grids:`")
            );
        }
        Ok((section, variants))
    }
}
