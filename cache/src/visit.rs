//! Who needs which records: each project's last results, and a journal for each unfinished run.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};
use serde::{Deserialize, Serialize};

use crate::holder::{is_running, this_process};
use crate::lease::SILENCE;
use crate::store::{seal, unseal};
use crate::{Digest, Lease, LeaseWaiter, Result, Store, remove_litter};

/// A pipeline file with its results folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Project {
    /// Relative to the cache, as is `out`, so that the two can move together.
    pub file: String,
    pub out: String,
    /// Each stage's key in the last run.
    pub latest: BTreeMap<String, Digest>,
    /// The same for the last run of the file as written, with nothing overridden.
    pub as_written: BTreeMap<String, Digest>,
}

impl Project {
    pub(crate) fn id(&self) -> Digest {
        Digest::of(format!("{}\0{}", self.file, self.out).as_bytes())
    }

    pub fn keys(&self) -> impl Iterator<Item = Digest> {
        self.latest.values().chain(self.as_written.values()).copied()
    }
}

/// A run's use of the store. No clean-up removes what it has noted.
pub struct Visit<'a> {
    store: &'a Store,
    /// As it was before this run.
    project: Project,
    /// Whether the project's last run went to its end.
    is_settled: bool,
    /// `None` in a cache that cannot be written, which still serves results.
    journal: Option<Lease>,
}

/// The keys that a run has noted.
pub(crate) struct Journal {
    pub path: PathBuf,
    project: String,
    pub is_live: bool,
    pub started: SystemTime,
    pub keys: Vec<Digest>,
}

impl Journal {
    pub fn is_of(&self, project: &Project) -> bool {
        self.project == project.id().to_string()
    }
}

impl Store {
    pub(crate) fn clean_up_lease(&self) -> LeaseWaiter {
        LeaseWaiter::new(self.root.join("leases/gc"))
    }

    fn project(&self, id: Digest) -> Option<Project> {
        unseal(&fs::read(self.path("projects", id)).ok()?)
    }

    /// Starts a run of `file` into `out`, once any clean-up in progress has ended or `stop` is set.
    pub fn visit(&self, file: String, out: String, stop: &AtomicBool) -> Visit<'_> {
        let project = Project { file, out, ..Project::default() };
        let project = self.project(project.id()).unwrap_or(project);
        let is_settled = !self.journals(SystemTime::now()).iter().any(|journal| journal.is_of(&project));
        let journal = self.open_journal(&project.id().to_string(), stop);
        Visit { store: self, project, is_settled, journal }
    }

    /// While this is held, a clean-up spares what is written. It is for work that belongs to no project.
    pub(crate) fn shield_writes(&self) -> Option<Lease> {
        self.open_journal("no-project", &AtomicBool::new(false))
    }

    /// Also waits for a clean-up that began without seeing it. `None` in a cache that cannot be written.
    fn open_journal(&self, project: &str, stop: &AtomicBool) -> Option<Lease> {
        let (journal, mut clean_up) = (self.create_journal(project), self.clean_up_lease());
        while clean_up.is_held().unwrap_or(false) && !stop.load(Ordering::Relaxed) {
            std::thread::sleep(Duration::from_millis(20));
        }
        remove_litter(&self.root.join("tmp"));
        journal
    }

    fn create_journal(&self, project: &str) -> Option<Lease> {
        self.create().ok()?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_nanos();
        let name = format!("{project}+{}{now}", this_process('+'));
        let lease = LeaseWaiter::new(self.root.join("runs").join(name)).try_acquire().ok()??;
        // The file system's clock, since that is what dates the objects.
        let started = lease.file.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
        (&*lease.file).write_all(format!("@{}\n", started.as_nanos()).as_bytes()).ok()?;
        Some(lease)
    }

    /// For work on behalf of a run that keeps its own journal.
    pub fn visit_unnoted(&self) -> Visit<'_> {
        Visit { store: self, project: Project::default(), is_settled: false, journal: None }
    }

    /// `now` is by the file system's clock.
    pub(crate) fn journals(&self, now: SystemTime) -> Vec<Journal> {
        let read = |path: PathBuf| {
            let text = String::from_utf8_lossy(&fs::read(&path).ok()?).into_owned();
            let modified = fs::metadata(&path).ok()?.modified().ok()?;
            let (project, holder) = path.file_name()?.to_str()?.split_once('+')?;
            // Dots are heartbeats.
            let lines = || text.lines().map(|line| line.trim_matches('.'));
            let started = lines().find_map(|line| line.strip_prefix('@')?.parse().ok());
            Some(Journal {
                project: project.to_owned(),
                is_live: is_running(holder).unwrap_or(modified + 3 * SILENCE > now),
                started: started
                    .map_or(modified, |nanoseconds| UNIX_EPOCH + Duration::from_nanos(nanoseconds)),
                keys: lines().filter_map(|line| line.to_owned().try_into().ok()).collect(),
                path,
            })
        };
        fs::read_dir(self.root.join("runs"))
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| read(entry.path()))
            .collect()
    }
}

fn touch(path: &Path) {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    // Another user's file may refuse. It then looks older than it is.
    utimensat(CWD, path, &Timestamps { last_access: now, last_modification: now }, AtFlags::empty()).ok();
}

impl Visit<'_> {
    /// Whether a stage ended the project's last run with this key.
    pub fn is_as_before(&self, stage: &str, key: Digest) -> bool {
        self.is_settled && self.project.latest.get(stage) == Some(&key)
    }

    /// Claims records, present or to come, and dates their last use.
    pub fn note(&self, keys: impl IntoIterator<Item = Digest>) {
        let Some(journal) = &self.journal else { return };
        let keys: Vec<Digest> = keys.into_iter().collect();
        let lines: String = keys.iter().map(|key| format!("{key}\n")).collect();
        (&*journal.file).write_all(lines.as_bytes()).ok();
        keys.iter().for_each(|&key| touch(&self.store.path("records", key)));
    }

    /// Records each stage's key. A stage without one keeps its last, which it may well return to.
    ///
    /// The journal of a run that is not `complete` stays, so that a clean-up spares its parts.
    pub fn finish(
        mut self,
        stages: &[(String, Option<Digest>)],
        as_written: bool,
        complete: bool,
    ) -> Result<()> {
        let Some(mut journal) = self.journal.take() else { return Ok(()) };
        let path = self.store.path("projects", self.project.id());
        let old: Project = self.store.project(self.project.id()).unwrap_or_default();
        let updated = |old: &BTreeMap<String, Digest>| {
            let known =
                stages.iter().filter_map(|(name, key)| Some((name.clone(), key.or(old.get(name).copied())?)));
            known.collect()
        };
        self.project.as_written = if as_written { updated(&old.as_written) } else { old.as_written.clone() };
        self.project.latest = updated(if as_written { &old.as_written } else { &old.latest });
        let journal_path = journal.path.take();
        if self.project != old {
            self.store.write(&path, &seal(&self.project))?;
        }
        if complete {
            let earlier = self
                .store
                .journals(SystemTime::now())
                .into_iter()
                .filter(|other| other.is_of(&self.project) && !other.is_live);
            earlier.map(|other| other.path).chain(journal_path).for_each(|path| _ = fs::remove_file(path));
        }
        Ok(())
    }
}

/// A run that ends in an error leaves its journal too.
impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.journal.iter_mut().for_each(|journal| journal.path = None);
    }
}
