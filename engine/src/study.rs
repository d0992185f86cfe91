//! A pipeline file, plain or a sweep, from loading to results.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use lssflow_cache::{Digest, Store, Visit};
use rayon::ThreadPool;

use crate::cluster::{Cluster, Origin, Profile, Role};
use crate::disk::relative_path;
use crate::document::{Document, Texts};
use crate::names::plain_name;
use crate::scheduler::Scheduler;
use crate::settle::damage_in;
use crate::setup::Memo;
use crate::sweep::Sweep;
use crate::{BadInput, Invalid, Pipeline, Plan, Registry, Report, Run, Status, Sweepable, Variant};

/// What to load.
#[derive(Clone, Default)]
pub struct Request {
    pub file: PathBuf,
    /// Each is `KEY=VALUE`, with a dotted path and a value in YAML.
    pub overrides: Vec<String>,
    /// The stages wanted, with all that they read. None means every stage.
    pub targets: Vec<String>,
}

pub struct Study<'a, S: Sweepable> {
    pub request: Request,
    /// For a sweep, every variant's stages in turn. Its comparison is added once it has been planned.
    pub pipeline: Pipeline,
    /// Which of the pipeline's stages are wanted.
    pub selected: Vec<bool>,
    registry: &'a Registry<S>,
    sweep: Option<Sweep<S>>,
    texts: Texts,
    unpinned: Vec<Digest>,
}

/// One entry of each list for each of [`Pipeline::nodes`].
pub struct Finished {
    pub reports: Vec<Report>,
    pub plan: Plan,
    /// The file asked for, from each selected stage that has one.
    pub files: Vec<Option<Vec<u8>>>,
}

impl<'a, S: Sweepable> Study<'a, S> {
    /// Reads and checks the file, and every variant of a sweep.
    pub fn load(request: Request, registry: &'a Registry<S>) -> Result<Self, BadInput> {
        Self::load_from(request, &Texts::new(), registry)
    }

    pub(crate) fn load_from(
        request: Request,
        texts: &Texts,
        registry: &'a Registry<S>,
    ) -> Result<Self, BadInput> {
        let mut document = Document::load(&request.file, &request.overrides, texts)?;
        let texts = document.texts();
        let stem = plain_name(&request.file.file_stem().unwrap_or_default().to_string_lossy());
        let (sweep, pipeline) = match document.split_off("sweep") {
            Some(section) => Sweep::load(document, section, &stem, registry)
                .map(|(sweep, pipeline)| (Some(sweep), pipeline))?,
            None => (
                None,
                Pipeline::build(&document, &stem, registry, &Memo::default())
                    .map_err(|invalid| document.explain(invalid))?
                    .0,
            ),
        };
        let selected = match sweep.as_ref().filter(|_| request.targets.is_empty()) {
            Some(sweep) => sweep.select(&pipeline)?,
            None => pipeline.select(&request.targets).map_err(|invalid| Invalid {
                message: format!("--target: {}", invalid.message),
                ..invalid
            })?,
        };
        sweep.iter().try_for_each(|sweep| sweep.comparison(&pipeline.name, &selected).map(drop))?;
        Ok(Self { request, pipeline, selected, registry, sweep, texts, unpinned: vec![] })
    }

    /// Empty unless it is a sweep. The base comes first.
    pub fn variants(&self) -> &[Variant] {
        self.sweep.as_ref().map_or(&[], |sweep| &sweep.variants)
    }

    /// Keeps the selected stages' items, out of one for each of [`Pipeline::nodes`].
    pub fn only_selected<I: IntoIterator>(&self, items: I) -> impl Iterator<Item = I::Item> {
        items.into_iter().zip(&self.selected).filter_map(|(item, selected)| selected.then_some(item))
    }

    /// Once planned: the results from which a sweep made its choices. They are in the plan no more.
    pub fn keys_before_pinning(&self) -> impl Iterator<Item = Digest> {
        self.unpinned.iter().copied()
    }

    /// Pins a sweep's choices in rounds, and adds its comparison. `plan_for` brings the stages
    /// that are marked as far as it can. `announce` hears each decision.
    fn resolve(
        &mut self,
        store: &Store,
        mut plan_for: impl FnMut(&Pipeline, &[bool]) -> Result<Plan>,
        announce: impl Fn(String),
    ) -> Result<()> {
        let Some(sweep) = &mut self.sweep else { return Ok(()) };

        loop {
            let due = Sweep::<S>::next_to_pin(&self.pipeline);
            if !due.contains(&true) {
                break;
            }
            let wanted = due.iter().zip(&self.selected).map(|(due, selected)| *due && *selected);
            let plan = plan_for(&self.pipeline, &self.pipeline.with_inputs(wanted.collect()))?;
            self.unpinned.extend(
                plan.0.iter().zip(&due).filter(|(_, due)| **due).filter_map(|(prospect, _)| prospect.key),
            );
            for (index, stage) in sweep.pin(&mut self.pipeline, &due, &plan, store, self.registry)? {
                let variant = &sweep.variants[index];
                if index > 0 {
                    announce(format!("{}/{stage}: {}", variant.name, variant.decisions[&stage].message));
                }
            }
        }
        self.pipeline.nodes.push(sweep.comparison(&self.pipeline.name, &self.selected)?);
        self.selected.push(true);
        Ok(())
    }

    /// What would run, and why. It runs nothing.
    pub fn plan(mut self, store: &Store) -> Result<(Self, Plan)> {
        match self.resolve(store, |pipeline, _| Plan::new(pipeline, store), |_| ()) {
            Err(error) if damage_in(&error).is_some() => self.reload()?.plan(store),
            result => result.and_then(|()| Plan::new(&self.pipeline, store)).map(|plan| (self, plan)),
        }
    }

    /// Brings the selected stages up to date, and reads `file` from those that export it.
    pub fn run(self, run: Run, file: &str) -> Result<(Self, Finished)> {
        self.run_as(Role::Alone, run, file)
    }

    /// As [`Study::run`], with what is not cheap done by Slurm.
    pub fn run_on_slurm(self, profile: Profile, run: Run, file: &str) -> Result<(Self, Finished)> {
        let is_known = |name: &String| {
            self.registry.kinds.iter().any(|kind| kind.name == name)
                || self.pipeline.nodes.iter().any(|node| node.name == *name)
        };
        for name in profile.stages.keys().filter(|name| !is_known(name)) {
            tracing::warn!(
                "the profile has settings for `{name}`, which is no kind and no stage of this pipeline"
            );
        }
        let Request { file: pipeline, overrides, targets } = self.request.clone();
        let (version, remote) =
            (env!("CARGO_PKG_VERSION").into(), run.store.remote().map(|remote| remote.address().into()));
        let origin =
            Origin { version, file: pipeline, overrides, targets, texts: self.texts.clone(), remote };
        self.run_as(Role::Submitter(&Cluster::new(profile, origin)), run, file)
    }

    fn run_as(mut self, role: Role, run: Run, file: &str) -> Result<(Self, Finished)> {
        let place = |path: &Path| relative_path(path, run.store.root());
        let pool = rayon::ThreadPoolBuilder::new().num_threads(run.threads).build()?;
        let mut runner = Runner {
            run: Run { threads: pool.current_num_threads(), ..run },
            role,
            visit: run.store.visit(
                place(&self.request.file),
                run.out.map(place).unwrap_or_default(),
                run.stop,
            ),
            pool,
            reports: vec![],
            keys: HashMap::new(),
        };
        let mut damaged = HashSet::new();
        let (plan, files) = loop {
            let attempt = self.attempt(&mut runner).and_then(|plan| {
                let files = self.read_exports(&plan, file, run.store)?;
                Ok((plan, files))
            });
            match attempt {
                Err(error) if damage_in(&error).is_some_and(|digest| damaged.insert(digest)) => {
                    self = self.reload()?
                }
                result => break result?,
            }
        };
        let is_complete = !run.stop.load(Relaxed) && plan.0.iter().all(|prospect| !prospect.has_failed);
        let is_as_written = self.request.overrides.is_empty();
        let Runner { visit, reports, keys, .. } = runner;
        let keys = Vec::from_iter(keys);
        if let Err(error) =
            run.store.keep_fetched().and_then(|()| visit.finish(&keys, is_as_written, is_complete))
        {
            tracing::warn!("{error}");
        }
        Ok((self, Finished { reports, plan, files }))
    }

    /// The study as it was before a sweep made any choice.
    fn reload(self) -> Result<Self, BadInput> {
        Self::load_from(self.request, &self.texts, self.registry)
    }

    fn attempt(&mut self, runner: &mut Runner) -> Result<Plan> {
        let Run { store, out, .. } = runner.run;
        self.resolve(
            store,
            |pipeline, wanted| runner.execute::<S>(pipeline, wanted, None, &[]),
            |text| tracing::info!("{text}"),
        )?;
        let variant_files = match self.sweep.as_ref().zip(out) {
            Some((sweep, out)) => sweep.variant_files(&self.pipeline.name, out)?,
            None => vec![],
        };
        runner.execute::<S>(&self.pipeline, &self.selected, out, &variant_files)
    }

    /// For [`Finished::files`].
    fn read_exports(&self, plan: &Plan, file: &str, store: &Store) -> Result<Vec<Option<Vec<u8>>>> {
        let files = plan.0.iter().zip(&self.selected).map(|(prospect, selected)| {
            let object =
                prospect.outcome().and_then(|outcome| outcome.exports.get(file)).filter(|_| *selected);
            object.map(|object| store.get(object)).transpose()
        });
        Ok(files.collect::<Result<_, _>>()?)
    }
}

/// What lasts through a run, which executes a sweep's graph once for each round of pinning.
struct Runner<'a> {
    run: Run<'a>,
    role: Role<'a>,
    visit: Visit<'a>,
    pool: ThreadPool,
    reports: Vec<Report>,
    /// The key of each stage's results, by [`crate::Node::slot`].
    keys: HashMap<String, Option<Digest>>,
}

impl Runner<'_> {
    fn execute<S: Sweepable>(
        &mut self,
        pipeline: &Pipeline,
        selected: &[bool],
        out: Option<&Path>,
        variant_files: &[(String, String)],
    ) -> Result<Plan> {
        let unheard = pipeline.nodes.iter().skip(self.reports.len());
        self.reports.extend(unheard.map(|node| Report::new(node, Status::Skipped, "not a target")));
        let scheduler = Scheduler {
            run: Run { out, ..self.run },
            role: self.role,
            visit: &self.visit,
            pool: &self.pool,
            claims: Default::default(),
            pipeline,
            selected,
            variant_files,
        };
        let plan = scheduler.execute(&mut self.reports)?;
        for (node, prospect) in pipeline.nodes.iter().zip(&plan.0) {
            let key = self.keys.entry(node.slot()).or_default();
            *key =
                prospect.key.filter(|_| prospect.is_cached()).or(key.filter(|_| node.kind == S::PINNED_KIND));
        }
        Ok(plan)
    }
}
