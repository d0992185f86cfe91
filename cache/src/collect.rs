//! Clean-up. It never removes what a run in progress has noted or written.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;

use crate::inventory::{File, files_in};
use crate::lease::SILENCE;
use crate::store::read_bookmark;
use crate::visit::Journal;
use crate::{Digest, Error, Inventory, Lease, Project, Result, Store, io_error};

/// A record goes if any rule says so.
#[derive(Default)]
pub struct Policy {
    /// Removes what no project and no unfinished run needs.
    pub unreachable: bool,
    /// Removes what has not served a run for this long.
    pub older_than: Option<Duration>,
    /// Removes what is unreachable, and then the rest, least recently used first, down to this size.
    pub max_bytes: Option<u64>,
    /// Projects that no longer need anything, by [`Project::file`].
    pub forget: Vec<String>,
    pub dry_run: bool,
}

#[derive(Default, Serialize)]
pub struct Collected {
    /// The records removed, by kind.
    pub records: BTreeMap<String, usize>,
    /// How many of those were behind some project's last results.
    pub needed_records: usize,
    pub objects: usize,
    pub freed_bytes: u64,
    pub kept_bytes: u64,
    pub live_runs: usize,
}

fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.map_err(io_error("remove", path)),
    }
}

/// The records that a policy removes. `spared` ones stay whatever it says.
fn choose(
    inventory: &Inventory,
    policy: &Policy,
    spared: &HashSet<Digest>,
    now: SystemTime,
) -> HashSet<Digest> {
    let mut users: HashMap<Digest, usize> = HashMap::new();
    for object in inventory.entries.values().flat_map(|entry| &entry.objects) {
        *users.entry(object.digest).or_default() += 1;
    }
    let (needed, mut bytes) = (inventory.needed(), inventory.bytes_of(inventory.entries.keys().copied()));
    let mut candidates: Vec<_> = inventory.entries.iter().filter(|(key, _)| !spared.contains(key)).collect();
    // A stage goes before its parts, which can rebuild it.
    candidates
        .sort_by_key(|&(key, entry)| (needed.contains(key), entry.last_used, entry.parts.is_empty(), key));
    let is_old = |used: SystemTime| {
        policy.older_than.is_some_and(|age| now.duration_since(used).unwrap_or_default() >= age)
    };
    let (ruled_out, others): (Vec<_>, Vec<_>) = candidates
        .into_iter()
        .partition(|(key, entry)| (policy.unreachable && !needed.contains(key)) || is_old(entry.last_used));
    let (certain, mut chosen) = (ruled_out.len(), HashSet::new());
    for (&key, entry) in ruled_out.into_iter().chain(others) {
        if chosen.len() >= certain && policy.max_bytes.is_none_or(|limit| bytes <= limit) {
            break;
        }
        chosen.insert(key);
        bytes -= entry.size;
        for object in &entry.objects {
            if *users.entry(object.digest).and_modify(|users| *users -= 1).or_default() == 0 {
                bytes -= inventory.objects.get(&object.digest).map_or(0, |file| file.size);
            }
        }
    }
    chosen
}

/// The runs in progress when a clean-up began.
struct Live {
    journals: Vec<Journal>,
    /// By the file system's clock.
    now: SystemTime,
}

impl Live {
    /// Whether one of them may have written or used a file with this date.
    fn may_own(&self, modified: SystemTime) -> bool {
        modified > self.now || self.journals.iter().any(|journal| modified >= journal.started)
    }

    /// By its date now: one of them may have written it again since it was listed.
    fn is_idle(&self, file: &File) -> bool {
        fs::metadata(&file.path)
            .and_then(|file| file.modified())
            .is_ok_and(|modified| !self.may_own(modified))
    }

    fn is_running(&self, project: &Project) -> bool {
        self.journals.iter().any(|journal| journal.is_of(project))
    }

    /// All that they may need.
    fn records(&self, inventory: &Inventory) -> HashSet<Digest> {
        let projects = inventory.projects.iter().filter(|project| self.is_running(project));
        let noted = self.journals.iter().flat_map(|journal| journal.keys.iter().copied());
        let recent = inventory.entries.iter().filter(|(_, entry)| self.may_own(entry.last_used));
        inventory.with_parts(projects.flat_map(Project::keys).chain(noted).chain(recent.map(|(key, _)| *key)))
    }
}

impl Store {
    pub fn collect(&self, policy: &Policy) -> Result<Collected> {
        if !self.exists() {
            return Ok(Collected::default());
        }
        let lease = if policy.dry_run { None } else { self.hold_off_runs() };
        let now = lease.as_ref().and_then(|lease| lease.file.metadata().ok()?.modified().ok());
        let now = now.unwrap_or_else(SystemTime::now);
        let live = Live {
            journals: self.journals(now).into_iter().filter(|journal| journal.is_live).collect(),
            now,
        };
        let mut inventory = self.inventory()?;
        if let Some((_, file)) = inventory.damaged_projects.first() {
            return Err(Error::DamagedProject(file.path.clone()));
        }
        let spared = live.records(&inventory);
        let mut doomed = self.forget(&policy.forget, &mut inventory);

        let chosen = choose(&inventory, policy, &spared, now);
        let needed_records = chosen.intersection(&inventory.needed()).count();
        let mut collected =
            Collected { live_runs: live.journals.len(), needed_records, ..Collected::default() };
        let discard = |path: &Path| if policy.dry_run { Ok(()) } else { remove(path) };
        for (key, entry) in inventory.entries.extract_if(|key, _| chosen.contains(key)) {
            discard(&self.path("records", key))?;
            *collected.records.entry(entry.kind).or_default() += 1;
            collected.freed_bytes += entry.size;
        }
        let used: HashSet<Digest> =
            inventory.entries.values().flat_map(|entry| &entry.objects).map(|object| object.digest).collect();
        for (_, file) in
            inventory.objects.extract_if(|digest, file| !used.contains(digest) && live.is_idle(file))
        {
            discard(&file.path)?;
            collected.objects += 1;
            collected.freed_bytes += file.size;
        }
        collected.kept_bytes = inventory.total_bytes();

        doomed.extend(self.dangling(&inventory, &live)?);
        let mut debris = self.debris(&live)?;
        debris.extend(
            inventory.damaged_records.into_iter().map(|(_, file)| file).filter(|file| live.is_idle(file)),
        );
        collected.freed_bytes += debris.iter().map(|file| file.size).sum::<u64>();
        doomed.iter().chain(debris.iter().map(|file| &file.path)).try_for_each(|path| discard(path))?;
        Ok(collected)
    }

    /// Takes the projects of some pipeline `files` out of the inventory, with their ended journals.
    /// Returns the paths of both.
    fn forget(&self, files: &[String], inventory: &mut Inventory) -> Vec<PathBuf> {
        let projects: Vec<Project> =
            inventory.projects.extract_if(.., |project| files.contains(&project.file)).collect();
        let journals = inventory.journals.extract_if(.., |journal| {
            !journal.is_live && projects.iter().any(|project| journal.is_of(project))
        });
        let filed = projects.iter().map(|project| self.path("projects", project.id()));
        journals.map(|journal| journal.path).chain(filed).collect()
    }

    /// Files that were set aside, and the scratch files, logs and leases of runs that have ended.
    fn debris(&self, live: &Live) -> Result<Vec<File>> {
        let files = |folder: &str| files_in(&self.root.join(folder));
        let mut debris = files("damaged")?;
        for folder in ["tmp", "logs"] {
            debris.extend(files(folder)?.into_iter().filter(|file| live.is_idle(file)));
        }
        debris.extend(files("leases")?.into_iter().filter(|file| file.modified + 3 * SILENCE < live.now));
        // The cache may be a folder that the user keeps other files in.
        debris.retain(File::is_ours);
        Ok(debris)
    }

    /// Runs that start while this is held wait for it. A full disk may refuse it, and they then
    /// recompute whatever vanishes under them.
    fn hold_off_runs(&self) -> Option<Lease> {
        let mut waiter = self.clean_up_lease();
        loop {
            match waiter.try_acquire().ok()? {
                None => std::thread::sleep(Duration::from_millis(50)),
                lease => return lease,
            }
        }
    }

    /// The bookmarks, projects and ended journals that point at nothing in the inventory.
    fn dangling(&self, inventory: &Inventory, live: &Live) -> Result<Vec<PathBuf>> {
        let is_present = |key: Digest| inventory.entries.contains_key(&key);
        let mut paths = Vec::new();
        for (_, file) in self.filed_in("bookmarks")? {
            if !live.may_own(file.modified) && !read_bookmark(&file.path)?.is_some_and(is_present) {
                paths.push(file.path);
            }
        }
        let projects = inventory
            .projects
            .iter()
            .filter(|project| !live.is_running(project) && !project.keys().any(is_present));
        paths.extend(projects.map(|project| self.path("projects", project.id())));
        let journals = inventory
            .journals
            .iter()
            .filter(|journal| !journal.is_live && !journal.keys.iter().copied().any(is_present));
        paths.extend(journals.map(|journal| journal.path.clone()));
        Ok(paths)
    }
}
