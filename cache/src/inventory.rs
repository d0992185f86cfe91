//! All that a store holds.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rayon::prelude::*;
use serde::de::IgnoredAny;

use crate::scratch::SCRATCH_PREFIX;
use crate::store::{Record, read_if_present, unseal};
use crate::visit::Journal;
use crate::{Digest, Object, Project, Result, Store, io_error};

/// A record.
pub struct Entry {
    pub kind: String,
    pub objects: Vec<Object>,
    pub parts: Vec<Digest>,
    /// When it, or a record that it is a part of, last served a run.
    pub last_used: SystemTime,
    /// Of the record alone.
    pub(crate) size: u64,
}

pub(crate) struct File {
    pub path: PathBuf,
    pub size: u64,
    pub modified: SystemTime,
}

impl File {
    /// Whether it is named by a digest, or is a write in progress.
    pub fn is_ours(&self) -> bool {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        name.starts_with(SCRATCH_PREFIX) || Digest::try_from(name).is_ok()
    }
}

#[derive(Default)]
pub struct Inventory {
    pub entries: HashMap<Digest, Entry>,
    pub projects: Vec<Project>,
    /// Of runs that are in progress or did not finish.
    pub(crate) journals: Vec<Journal>,
    pub(crate) objects: HashMap<Digest, File>,
    pub(crate) damaged_records: Vec<(Digest, File)>,
    pub(crate) damaged_projects: Vec<(Digest, File)>,
}

/// The plain files directly in a folder. One that vanishes meanwhile is left out.
pub(crate) fn files_in(folder: &Path) -> Result<Vec<File>> {
    let file = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some(File { path: entry.path(), size: metadata.len(), modified: metadata.modified().ok()? })
    };
    match fs::read_dir(folder) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(vec![]),
        other => Ok(other.map_err(io_error("list", folder))?.flatten().filter_map(file).collect()),
    }
}

impl Store {
    /// The files of `<folder>/ab/cd…`, by the digest that their path spells. Any other is not ours.
    pub(crate) fn filed_in(&self, folder: &str) -> Result<Vec<(Digest, File)>> {
        let shards = (0..=255u8).into_par_iter().map(|byte| {
            let files = files_in(&self.root.join(folder).join(format!("{byte:02x}")))?.into_iter();
            let named = |file: File| {
                Some((format!("{byte:02x}{}", file.path.file_name()?.to_str()?).try_into().ok()?, file))
            };
            Ok(files.filter_map(named).collect::<Vec<_>>())
        });
        Ok(shards.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// Reads every record but no object, and changes nothing.
    pub fn inventory(&self) -> Result<Inventory> {
        // Journals go first: a run files its project before it removes its journal.
        let mut inventory = Inventory { journals: self.journals(SystemTime::now()), ..Inventory::default() };
        for (id, file) in self.filed_in("projects")? {
            match read_if_present(&file.path)?.map(|bytes| unseal(&bytes)) {
                Some(None) => inventory.damaged_projects.push((id, file)),
                project => inventory.projects.extend(project.flatten()),
            }
        }
        let records = self.filed_in("records")?.into_par_iter().map(|(key, file)| {
            let record = read_if_present(&file.path)?.map(|bytes| Record::<IgnoredAny>::parse(key, &bytes));
            Ok(record.map(|record| (key, file, record)))
        });
        for (key, file, record) in records.collect::<Result<Vec<_>>>()?.into_iter().flatten() {
            match record {
                Some(Record { kind, objects, parts, .. }) => {
                    let entry = Entry { kind, objects, parts, last_used: file.modified, size: file.size };
                    inventory.entries.insert(key, entry);
                }
                None => inventory.damaged_records.push((key, file)),
            }
        }
        let uses = inventory
            .entries
            .values()
            .flat_map(|entry| entry.parts.iter().map(|&part| (part, entry.last_used)));
        for (part, used) in uses.collect::<Vec<_>>() {
            inventory.entries.entry(part).and_modify(|part| part.last_used = part.last_used.max(used));
        }
        inventory.objects = self.filed_in("objects")?.into_iter().collect();
        Ok(inventory)
    }

    /// The size of all objects.
    pub fn object_bytes(&self) -> Result<u64> {
        Ok(self.filed_in("objects")?.iter().map(|(_, file)| file.size).sum())
    }
}

impl Inventory {
    /// Those of `keys` that are present, and their parts.
    pub fn with_parts(&self, keys: impl IntoIterator<Item = Digest>) -> HashSet<Digest> {
        let stages: HashSet<Digest> = keys.into_iter().collect();
        let parts = stages.iter().filter_map(|key| self.entries.get(key)).flat_map(|entry| &entry.parts);
        parts.chain(&stages).copied().filter(|key| self.entries.contains_key(key)).collect()
    }

    /// The records behind each project's last results, and those of unfinished runs.
    pub fn needed(&self) -> HashSet<Digest> {
        let noted = self.journals.iter().flat_map(|journal| journal.keys.iter().copied());
        self.with_parts(self.projects.iter().flat_map(Project::keys).chain(noted))
    }

    /// The size of some records and their objects, each counted once.
    pub fn bytes_of(&self, keys: impl IntoIterator<Item = Digest>) -> u64 {
        let entries: Vec<&Entry> = keys.into_iter().filter_map(|key| self.entries.get(&key)).collect();
        let objects: HashSet<Digest> =
            entries.iter().flat_map(|entry| &entry.objects).map(|object| object.digest).collect();
        let files = objects.iter().filter_map(|digest| self.objects.get(digest));
        files.map(|file| file.size).chain(entries.iter().map(|entry| entry.size)).sum()
    }

    pub fn total_bytes(&self) -> u64 {
        self.objects.values().map(|file| file.size).chain(self.entries.values().map(|entry| entry.size)).sum()
    }
}
