//! A checked pipeline: its stages in dependency order, each wired to its inputs.

use std::collections::HashMap;
use std::path::Path;

use serde_json::{Map, Value};

use crate::document::Document;
use crate::stage::Job;
use crate::{BadInput, Invalid, Need, Registry, Sections, Setup, schema, wiring};

pub struct Pipeline {
    pub name: String,
    /// Each comes after all that it needs.
    pub nodes: Vec<Node>,
}

pub struct Node {
    pub name: String,
    pub kind: &'static str,
    /// The stages listed in `needs`, as indices into [`Pipeline::nodes`].
    pub needs: Vec<usize>,
    /// Each artefact that it reads, and the stage that makes it.
    pub inputs: Vec<(Need, usize)>,
    pub makes: &'static [&'static str],
    pub(crate) accepts: &'static [Need],
    pub(crate) job: Job,
}

/// Names become folders, so they cannot hold separators or dots that would lead elsewhere.
fn check_name(name: &str) -> Result<(), Invalid> {
    let plain = name.chars().all(|c| c.is_alphanumeric() || "_-.+".contains(c));
    if plain && (1..=100).contains(&name.len()) && !name.starts_with(['.', '-']) {
        return Ok(());
    }
    Err(Invalid::setting("", format!("`{name}` cannot be a folder's name"))
        .help("use up to 100 letters, digits and _ - . +, and start with a letter or digit"))
}

/// Removes and decodes one key of a mapping.
fn take<T: schemars::JsonSchema + serde::de::DeserializeOwned>(
    map: &mut Map<String, Value>,
    key: &str,
) -> Result<Option<T>, Invalid> {
    map.shift_remove(key)
        .map(|value| schema::decode(value, &[]).map_err(|error| error.under(key)))
        .transpose()
}

impl Pipeline {
    /// Reads and checks a pipeline file. Each override is `KEY=VALUE`, as for `--set`.
    pub fn load<S: Sections>(
        path: &Path,
        overrides: &[String],
        registry: &Registry<S>,
    ) -> Result<Self, BadInput> {
        let document = Document::load(path, overrides)?;
        let stem = path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .replace(|c: char| !c.is_alphanumeric() && !"-.+".contains(c), "_");
        Self::build(&document, stem, registry).map_err(|invalid| document.explain(invalid))
    }

    fn build<S: Sections>(
        document: &Document,
        default_name: String,
        registry: &Registry<S>,
    ) -> Result<Self, Invalid> {
        let mut root: Map<String, Value> = schema::decode(document.value(), &[])?;
        let name = take(&mut root, "name")?.unwrap_or(default_name);
        check_name(&name).map_err(|error| error.under("name"))?;
        let stages: Map<String, Value> = take(&mut root, "stages")?.unwrap_or_default();
        let sections: S = schema::decode(root.into(), &["name", "extends", "stages"])?;
        if stages.is_empty() {
            return Err(Invalid::section("stages", "the pipeline has no stages")
                .help("`lssflow stages` lists the kinds"));
        }
        sections.check()?;

        let indices: HashMap<&str, usize> =
            stages.keys().enumerate().map(|(index, name)| (name.as_str(), index)).collect();
        let mut folders = HashMap::new();
        let nodes = stages.iter().map(|(stage, settings)| {
            let node = match folders.insert(stage.to_lowercase(), stage) {
                Some(twin) => Err(Invalid::setting(
                    "",
                    format!("its folder would be that of `{twin}` on some file systems"),
                )),
                None => Node::new(
                    settings,
                    &Setup { sections: &sections, pipeline_name: &name, document, stage },
                    registry,
                    (&stages, &indices),
                ),
            };
            node.map_err(|error| error.under(stage).under("stages"))
        });
        Ok(Self { nodes: wiring::connect(nodes.collect::<Result<_, _>>()?, registry)?, name })
    }

    /// Marks the named stages and all that they read. No names means every stage.
    pub fn select(&self, targets: &[String]) -> Result<Vec<bool>, BadInput> {
        let mut selected = vec![targets.is_empty(); self.nodes.len()];
        for target in targets {
            let index = self.nodes.iter().position(|node| node.name == *target).ok_or_else(|| {
                Invalid::setting("", format!("--target: there is no stage `{target}`"))
                    .suggest(target, self.nodes.iter().map(|node| &node.name))
            })?;
            selected[index] = true;
        }
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if selected[index] {
                node.inputs.iter().for_each(|&(_, producer)| selected[producer] = true);
            }
        }
        Ok(selected)
    }
}

impl Node {
    fn new<S>(
        settings: &Value,
        setup: &Setup<S>,
        registry: &Registry<S>,
        (stages, indices): (&Map<String, Value>, &HashMap<&str, usize>),
    ) -> Result<Self, Invalid> {
        check_name(setup.stage)?;
        let mut settings =
            schema::decode::<Option<Map<String, Value>>>(settings.clone(), &[])?.unwrap_or_default();
        let named: Option<String> = take(&mut settings, "kind")?;
        let wanted = named.as_deref().unwrap_or(setup.stage);
        let kind = registry.kinds.iter().find(|kind| kind.name == wanted).ok_or_else(|| {
            let (path, hint) = if named.is_some() {
                ("kind", "")
            } else {
                ("", " (without `kind:`, the stage's name is its kind)")
            };
            Invalid::setting(path, format!("unknown kind `{wanted}`{hint}"))
                .suggest(wanted, registry.kinds.iter().map(|kind| kind.name))
        })?;
        let listed: Vec<String> = take(&mut settings, "needs")?.unwrap_or_default();
        let needs = listed.iter().enumerate().map(|(position, name)| {
            let unknown =
                || Invalid::setting(&format!("needs.{position}"), format!("there is no stage `{name}`"));
            indices.get(name.as_str()).copied().ok_or_else(|| unknown().suggest(name, stages.keys()))
        });
        Ok(Self {
            name: setup.stage.to_owned(),
            kind: kind.name,
            needs: needs.collect::<Result<_, _>>()?,
            inputs: vec![],
            makes: kind.makes,
            accepts: kind.needs,
            job: (kind.prepare)(settings.into(), setup)?,
        })
    }
}
