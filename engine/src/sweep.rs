//! Joins a sweep's variants into one graph, and pins in each the choice of whether to follow the base.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use lssflow_cache::Store;
use serde_json::{Map, Value};

use crate::disk::relative_path;
use crate::document::{Document, merge};
use crate::names::plain_name;
use crate::pipeline::{MAX_STAGES, Pin};
use crate::setup::{InputFile, Memo};
use crate::variants::SweepSection;
use crate::yaml::{Entry, to_yaml};
use crate::{
    BadInput, COMPARISON, Decision, Files, Invalid, Kind, Need, Node, Outcome, Pipeline, Plan, Prospect,
    Registry, Sections, Setup, Sharing, Stage, Variant,
};

/// What a sweep must be told by the stage kinds.
pub trait Sweepable: Sections {
    /// The kind of stage in which a variant may follow the base, so as to share what comes after.
    const PINNED_KIND: &str;
    /// It reads [`Need::SWEEP`], and its settings are `sweep.compare`.
    type Comparison: Stage<Sections = Self>;

    /// Decides from the stage's own outcome and the base's, if the base has one.
    fn decide(sharing: Sharing, own: &Outcome, base: Option<&Outcome>, store: &Store) -> Result<Decision>;
}

pub(crate) struct Sweep<S> {
    base: Document,
    /// Holds only the `sweep:` section.
    document: Document,
    section: SweepSection,
    pub variants: Vec<Variant>,
    /// One for each variant.
    members: Vec<Member>,
    base_sections: S,
    /// What each of the base's stages came to before it was pinned.
    bases: HashMap<String, Prospect>,
    memo: Memo,
}

/// A variant's place in the joined graph.
struct Member {
    first_node: usize,
    /// Those that it reads.
    files: Vec<InputFile>,
}

impl<S: Sweepable> Sweep<S> {
    /// Also returns the graph, as yet without the comparison.
    pub fn load(
        mut base: Document,
        document: Document,
        default_name: &str,
        registry: &Registry<S>,
    ) -> Result<(Self, Pipeline), BadInput> {
        let (section, variants) =
            SweepSection::read(&document).map_err(|invalid| document.explain(invalid))?;
        let memo = Memo::default();
        let (mut joined, base_sections) =
            Pipeline::build(&base, default_name, registry, &memo).map_err(|invalid| base.explain(invalid))?;
        if joined.nodes.len() * variants.len() > MAX_STAGES {
            let message = format!(
                "{} variants of {} stages are over the limit of {MAX_STAGES} stages",
                variants.len(),
                joined.nodes.len()
            );
            return Err(document.explain(Invalid::section("sweep", message)));
        }
        base.split_off("name");
        let mut sweep = Self {
            base,
            document,
            section,
            variants,
            members: vec![],
            base_sections,
            bases: HashMap::new(),
            memo,
        };
        sweep.variants[0].settings = sweep.base_values(&joined.nodes);
        joined.nodes.clear();
        for index in 0..sweep.variants.len() {
            sweep.members.push(Member { first_node: joined.nodes.len(), files: vec![] });
            joined.nodes.extend(sweep.build(index, &joined.name, registry)?);
            joined.files.extend(sweep.members[index].files.iter().cloned());
        }
        Ok((sweep, joined))
    }

    /// The base's value of each setting that a variant changes: as written, or else its default.
    fn base_values(&self, nodes: &[Node]) -> indexmap::IndexMap<String, Value> {
        let defaults = nodes.iter().flat_map(|node| {
            node.settings().into_iter().flat_map(|(name, value)| {
                [(format!("stages.{}.{name}", node.name), value.clone()), (name, value)]
            })
        });
        let (defaults, written): (HashMap<String, String>, Value) = (defaults.collect(), self.base.value());
        let value = |path: &String| {
            let default = || serde_json::from_str(defaults.get(path)?).ok();
            written
                .pointer(&format!("/{}", path.replace('.', "/")))
                .cloned()
                .or_else(default)
                .unwrap_or_default()
        };
        let paths: indexmap::IndexSet<&String> =
            self.variants.iter().flat_map(|variant| variant.settings.keys()).collect();
        paths.into_iter().map(|path| (path.clone(), value(path))).collect()
    }

    /// The base with a variant's changes and pins.
    fn document_of(&self, variant: &Variant) -> Result<Document, BadInput> {
        let mut document = self.base.clone();
        for (path, entry) in &variant.changes {
            document
                .change(path, entry.clone(), merge)
                .map_err(|cause| self.document.complain(entry, &cause))?;
        }
        for (stage, decision) in &variant.decisions {
            let pin = Map::from_iter([(stage.clone(), decision.settings.clone().into())]);
            let entry = Entry::of_value(pin.into(), document.nearest(&["stages".into(), stage.clone()]));
            document
                .change("stages", entry.clone(), merge)
                .map_err(|cause| document.complain(&entry, &cause))?;
        }
        Ok(document)
    }

    /// A variant's nodes, numbered as in the joined graph.
    fn build(
        &mut self,
        index: usize,
        sweep_name: &str,
        registry: &Registry<S>,
    ) -> Result<Vec<Node>, BadInput> {
        let (variant, start) = (&self.variants[index], self.members[index].first_node);
        let document = self.document_of(variant)?;
        let (Pipeline { mut nodes, files, .. }, _) =
            Pipeline::build(&document, &own_name(sweep_name, variant), registry, &self.memo).map_err(
                |invalid| BadInput(format!("in variant `{}`: {}", variant.name, document.explain(invalid))),
            )?;
        for node in &mut nodes {
            node.variant = Some(variant.name.clone());
            node.pin = if variant.decisions.contains_key(&node.name) { Pin::Set } else { Pin::None };
            node.needs
                .iter_mut()
                .chain(node.inputs.iter_mut().map(|input| &mut input.1))
                .for_each(|index| *index += start);
        }
        self.members[index].files = files;
        Ok(nodes)
    }

    /// Marks the stages that `sweep.targets` asks for.
    pub fn select(&self, pipeline: &Pipeline) -> Result<Vec<bool>, BadInput> {
        let targets = self.section.targets.as_deref().unwrap_or_default();
        pipeline
            .select(targets)
            .map_err(|invalid| self.document.explain(invalid.under("targets").under("sweep")))
    }

    /// The stages that have yet to be pinned, and read no other such stage.
    pub fn next_to_pin(pipeline: &Pipeline) -> Vec<bool> {
        let is_open = |node: &Node| node.kind == S::PINNED_KIND && node.pin != Pin::Set;
        let mut is_behind: Vec<bool> = Vec::new();
        for node in &pipeline.nodes {
            is_behind.push(
                node.inputs.iter().any(|&(_, index)| is_behind[index] || is_open(&pipeline.nodes[index])),
            );
        }
        pipeline
            .nodes
            .iter()
            .zip(is_behind)
            .map(|(node, is_behind)| is_open(node) && node.pin == Pin::None && !is_behind)
            .collect()
    }

    /// Pins those of the `due` stages whose outcomes are known, and leaves the others waiting.
    /// `plan` is of the graph before. Returns the variant and the name of each stage pinned.
    pub fn pin(
        &mut self,
        pipeline: &mut Pipeline,
        due: &[bool],
        plan: &Plan,
        store: &Store,
        registry: &Registry<S>,
    ) -> Result<Vec<(usize, String)>> {
        let mut pinned = Vec::new();
        for index in 0..self.variants.len() {
            let range = self.members[index].first_node
                ..self.members.get(index + 1).map_or(pipeline.nodes.len(), |next| next.first_node);
            let before = pinned.len();
            for position in range.clone().filter(|&position| due[position]) {
                let (node, prospect) = (&mut pipeline.nodes[position], &plan.0[position]);
                if index == 0 {
                    self.bases.insert(node.name.clone(), prospect.clone());
                }
                let base = self.bases.get(&node.name).filter(|_| index > 0);
                node.pin = Pin::Awaited;
                if let Some(own) =
                    prospect.outcome().filter(|_| base.is_none_or(|base| base.is_cached() || base.has_failed))
                {
                    let decision =
                        S::decide(self.section.sharing, own, base.and_then(|base| base.outcome()), store)?;
                    self.variants[index].decisions.insert(node.name.clone(), decision);
                    pinned.push((index, node.name.clone()));
                }
            }
            if pinned.len() > before {
                for (node, new) in
                    pipeline.nodes[range].iter_mut().zip(self.build(index, &pipeline.name, registry)?)
                {
                    *node = Node { pin: if new.pin == Pin::Set { Pin::Set } else { node.pin }, ..new };
                }
            }
        }
        Ok(pinned)
    }

    /// The stage that reads all the `selected` ones.
    pub fn comparison(&self, name: &str, selected: &[bool]) -> Result<Node, BadInput> {
        let setup = Setup {
            sections: &self.base_sections,
            outline: None,
            pipeline_name: name,
            needs: &[],
            variants: &self.variants,
            files: Files {
                document: &self.document,
                place: &["sweep", "compare"],
                memo: &self.memo,
                provided: &[],
                read: &RefCell::default(),
            },
        };
        let (node, _) =
            Node::new(COMPARISON, &Kind::of::<S::Comparison>(), self.section.compare.clone().into(), &setup)
                .map_err(|invalid| self.document.explain(invalid))?;
        Ok(Node {
            inputs: (0..selected.len())
                .filter(|&index| selected[index])
                .map(|index| (Need::SWEEP, index))
                .collect(),
            ..node
        })
    }

    /// Each variant's name, and a pipeline file for `<out>/<variant>/` that runs it alone.
    pub fn variant_files(&self, sweep_name: &str, out: &Path) -> Result<Vec<(String, String)>> {
        let files = self.variants.iter().zip(&self.members).map(|(variant, member)| {
            let mut value = self.document_of(variant)?.value();
            member.files.iter().for_each(|file| repoint(&mut value, file, &out.join(&variant.name)));
            if let Value::Object(root) = &mut value {
                root.shift_insert(0, "name".into(), own_name(sweep_name, variant).into());
            }
            Ok((variant.name.clone(), to_yaml(&value)))
        });
        files.collect()
    }
}

/// Rewrites the setting that names `file`, for a pipeline that is kept in `folder`.
fn repoint(pipeline: &mut Value, file: &InputFile, folder: &Path) {
    let InputFile { setting, path, .. } = file;
    let pointer: String =
        setting.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect();
    let Some(name) = pipeline.pointer_mut(&pointer) else { return };
    // The last name stays, link or not: a program goes by it.
    let way = relative_path(&path.parent().unwrap_or(path).join("."), folder);
    let moved = Path::new(if way.is_empty() { "." } else { &way }).join(path.file_name().unwrap_or_default());
    *name = moved.to_string_lossy().into();
}

/// A variant's name as a pipeline of its own.
fn own_name(sweep_name: &str, variant: &Variant) -> String {
    plain_name(&format!("{sweep_name}-{}", variant.name))
}
