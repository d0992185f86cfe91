//! A checked pipeline: its stages in dependency order, each wired to its inputs.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::{Map, Value};

use crate::document::Document;
use crate::names::{check_name, label};
use crate::schema::take;
use crate::setup::{InputFile, Memo};
use crate::stage::Job;
use crate::{Files, Invalid, Kind, Need, Registry, Sections, Setup, schema, wiring};

pub(crate) const MAX_STAGES: usize = 200_000;

pub struct Pipeline {
    pub name: String,
    /// Each comes after all that it needs.
    pub nodes: Vec<Node>,
    pub(crate) files: Vec<InputFile>,
}

pub struct Node {
    pub name: String,
    /// Which of a sweep's variants it belongs to.
    pub variant: Option<String>,
    pub kind: &'static str,
    /// The stages listed in `needs`, as indices into [`Pipeline::nodes`].
    pub needs: Vec<usize>,
    /// Each artefact that it reads, and the stage that makes it.
    pub inputs: Vec<(Need, usize)>,
    pub makes: &'static [&'static str],
    pub(crate) accepts: &'static [Need],
    pub(crate) job: Job,
    pub(crate) pin: Pin,
}

/// Whether a sweep has settled a stage's settings.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pin {
    /// They are as the user wrote them.
    None,
    /// They wait for results that are not there yet.
    Awaited,
    Set,
}

/// A stage as the file lists it.
struct Listed<'a, S: Sections> {
    kind: &'a Kind<S>,
    needs: Vec<usize>,
    settings: Map<String, Value>,
}

impl Pipeline {
    /// Also returns the shared sections.
    pub(crate) fn build<S: Sections>(
        document: &Document,
        default_name: &str,
        registry: &Registry<S>,
        memo: &Memo,
    ) -> Result<(Self, S), Invalid> {
        let Value::Object(mut root) = document.value() else { unreachable!("checked on loading") };
        let name: String = take(&mut root, "name")?.unwrap_or_else(|| default_name.into());
        check_name(&name).map_err(|error| error.under("name"))?;
        let stages: Map<String, Value> = take(&mut root, "stages")?.unwrap_or_default();
        let mut sections: S = schema::decode(root.into(), &["name", "extends", "stages", "sweep"])?;
        if stages.is_empty() {
            return Err(Invalid::section("stages", "the pipeline has no stages")
                .help("`lssflow stages` lists the kinds"));
        } else if stages.len() > MAX_STAGES {
            return Err(Invalid::section(
                "stages",
                format!("there are {} stages, and the limit is {MAX_STAGES}", stages.len()),
            ));
        }
        let read = RefCell::default();
        let provided = &registry.provided;
        sections.check(&Files { document, place: &[], memo, provided, read: &read })?;

        let (names, settings): (Vec<String>, Vec<Value>) = stages.into_iter().unzip();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let mut listed = list(&names, settings, registry)?;
        let needs: Vec<Vec<usize>> =
            listed.iter_mut().map(|stage| std::mem::take(&mut stage.needs)).collect();
        let mut rank = vec![0; names.len()];
        let (mut nodes, mut outlines) = (Vec::new(), Vec::<Option<S::Outline>>::new());
        for index in wiring::dependency_order(&names, &needs)? {
            rank[index] = nodes.len();
            let need_names: Vec<&str> = needs[index].iter().map(|&need| names[need]).collect();
            let needs: Vec<usize> = needs[index].iter().map(|&need| rank[need]).collect();
            let outline = needs.iter().find_map(|&need| outlines[need].clone());
            let (place, Listed { kind, settings, .. }) = (["stages", names[index]], &mut listed[index]);
            let setup = Setup {
                sections: &sections,
                outline: outline.as_ref(),
                pipeline_name: &name,
                needs: &need_names,
                variants: &[],
                files: Files { document, place: &place, memo, provided, read: &read },
            };
            let (node, own_outline) = Node::new(names[index], kind, std::mem::take(settings).into(), &setup)?;
            nodes.push(Node { needs, ..node });
            outlines.push(own_outline.or(outline));
        }
        Ok((Self { nodes: wiring::connect(nodes, registry)?, name, files: read.into_inner() }, sections))
    }

    /// Marks the named stages, in every variant, and all that they read. No names means every stage.
    pub(crate) fn select(&self, targets: &[String]) -> Result<Vec<bool>, Invalid> {
        if let Some(target) =
            targets.iter().find(|target| !self.nodes.iter().any(|node| node.name == **target))
        {
            let names: indexmap::IndexSet<&String> = self.nodes.iter().map(|node| &node.name).collect();
            return Err(Invalid::setting("", format!("there is no stage `{target}`")).suggest(target, names));
        }
        Ok(self.with_inputs(
            self.nodes.iter().map(|node| targets.is_empty() || targets.contains(&node.name)).collect(),
        ))
    }

    /// Also marks all that the marked stages read.
    pub(crate) fn with_inputs(&self, mut marked: Vec<bool>) -> Vec<bool> {
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if marked[index] {
                node.inputs.iter().for_each(|&(_, producer)| marked[producer] = true);
            }
        }
        marked
    }
}

fn list<'a, S: Sections>(
    names: &[&str],
    settings: Vec<Value>,
    registry: &'a Registry<S>,
) -> Result<Vec<Listed<'a, S>>, Invalid> {
    let indices: HashMap<&str, usize> = names.iter().copied().zip(0..).collect();
    let mut folders = HashMap::new();
    let mut read = |stage: &str, settings: Value| {
        check_name(stage)?;
        if let Some(twin) = folders.insert(stage.to_lowercase(), stage.to_owned()) {
            return Err(Invalid::setting(
                "",
                format!("its folder would be that of `{twin}` on some file systems"),
            ));
        }
        let mut settings = schema::decode::<Option<Map<String, Value>>>(settings, &[])?.unwrap_or_default();
        let named: Option<String> = take(&mut settings, "kind")?;
        let wanted = named.as_deref().unwrap_or(stage);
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
            indices.get(name.as_str()).copied().ok_or_else(|| unknown().suggest(name, names))
        });
        Ok(Listed { kind, needs: needs.collect::<Result<_, _>>()?, settings })
    };
    let stages = names.iter().zip(settings);
    stages
        .map(|(stage, settings)| {
            read(stage, settings).map_err(|error: Invalid| error.under(stage).under("stages"))
        })
        .collect()
}

impl Node {
    /// With no needs yet.
    pub(crate) fn new<S: Sections>(
        name: &str,
        kind: &Kind<S>,
        settings: Value,
        setup: &Setup<S>,
    ) -> Result<(Self, Option<S::Outline>), Invalid> {
        let (job, outline) = (kind.prepare)(settings, setup)
            .map_err(|error| error.under(setup.files.place[1]).under(setup.files.place[0]))?;
        let node = Self {
            name: name.to_owned(),
            variant: None,
            kind: kind.name,
            needs: vec![],
            inputs: vec![],
            makes: job.makes,
            accepts: kind.needs,
            job,
            pin: Pin::None,
        };
        Ok((node, outline))
    }

    /// `<variant>/<stage>` or `<stage>`: its name in messages, and its results folder.
    pub fn label(&self) -> String {
        label(self.variant.as_deref(), &self.name)
    }

    /// The label, told apart from that of the same stage before a sweep pinned it.
    pub(crate) fn slot(&self) -> String {
        self.label() + if self.pin == Pin::Set { " (pinned)" } else { "" }
    }

    /// All that its key holds but its inputs, by dotted name.
    pub fn settings(&self) -> Vec<(String, String)> {
        self.job.fingerprint.settings()
    }
}
