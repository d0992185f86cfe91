//! Copies results to `<out>/<stage>/`. A manifest in each folder lists the files that lssflow
//! wrote there; no other file is ever replaced or removed.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Component, Path};
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use lssflow_cache::{Digest, Object, Store, io_error, remove_litter, write_atomically};
use serde::{Deserialize, Serialize};

use crate::artefact::FileSet;

const MANIFEST: &str = ".lssflow.json";
const VARIANT_FILE: &str = "pipeline.yaml";

#[derive(Serialize, Deserialize)]
struct Manifest {
    key: Digest,
    files: BTreeMap<String, Exported>,
    /// Whether this is a variant's folder, with a folder for each stage inside.
    #[serde(default)]
    holds_stages: bool,
}

#[derive(Serialize, Deserialize)]
struct Exported {
    object: Object,
    /// `None` until it has been written.
    modified: Option<SystemTime>,
}

fn stays_inside(name: &str) -> bool {
    Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

impl Manifest {
    fn read(folder: &Path) -> Option<Self> {
        let manifest: Self = serde_json::from_slice(&fs::read(folder.join(MANIFEST)).ok()?).ok()?;
        manifest.files.keys().all(|name| stays_inside(name)).then_some(manifest)
    }

    fn is_untouched(&self, folder: &Path) -> bool {
        self.files.iter().all(|(name, exported)| exported.is_untouched(&folder.join(name)))
    }

    fn write(&self, folder: &Path) -> Result<()> {
        Ok(write_atomically(folder, &folder.join(MANIFEST), &serde_json::to_vec(self)?)?)
    }
}

impl Exported {
    /// By size and time, without reading it.
    fn is_untouched(&self, path: &Path) -> bool {
        fs::metadata(path)
            .is_ok_and(|file| file.len() == self.object.size && file.modified().ok() == self.modified)
    }

    fn has_content(&self, path: &Path) -> bool {
        self.is_untouched(path) || fs::read(path).is_ok_and(|bytes| Object::of(&bytes) == self.object)
    }
}

/// Withdraws each folder of `out`, by its path from there, whose key is not the `current` one.
/// Returns those that are current and untouched.
pub fn withdraw_stale(out: &Path, current: &dyn Fn(&str) -> Option<Digest>) -> Result<HashSet<String>> {
    let mut untouched = HashSet::new();
    for entry in fs::read_dir(out).into_iter().flatten().flatten() {
        let (name, folder) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        let Some(manifest) = Manifest::read(&folder) else { continue };
        if manifest.holds_stages {
            let stages = withdraw_stale(&folder, &|stage| current(&format!("{name}/{stage}")))?;
            untouched.extend(stages.iter().map(|stage| format!("{name}/{stage}")));
        }
        if Some(manifest.key) != current(&name) {
            withdraw(&folder, &manifest)?;
        } else if manifest.is_untouched(&folder) {
            untouched.insert(name);
        }
    }
    Ok(untouched)
}

fn withdraw(folder: &Path, manifest: &Manifest) -> Result<()> {
    // Another run on the same folder may get there first.
    let tolerate_missing = |result: std::io::Result<()>| {
        result.or_else(|error| (error.kind() == std::io::ErrorKind::NotFound).then_some(()).ok_or(error))
    };
    for (name, exported) in &manifest.files {
        let path = folder.join(name);
        if exported.has_content(&path) {
            tolerate_missing(fs::remove_file(&path)).map_err(io_error("remove", &path))?;
        } else if let Ok(edited) = fs::read(&path) {
            let kept = folder.join(format!("{name}.edited-{:.8}", Digest::of(&edited)));
            tracing::warn!("{} was edited; that version is kept as {}", path.display(), kept.display());
            tolerate_missing(fs::rename(&path, &kept)).map_err(io_error("move", &path))?;
        }
        path.ancestors()
            .skip(1)
            .take_while(|inner| *inner != folder)
            .for_each(|inner| _ = fs::remove_dir(inner));
    }
    tolerate_missing(fs::remove_file(folder.join(MANIFEST)))
        .map_err(io_error("remove", &folder.join(MANIFEST)))?;
    remove_litter(folder);
    // This fails, rightly, if the user keeps files there.
    fs::remove_dir(folder).ok();
    Ok(())
}

pub fn export_stage(store: &Store, folder: &Path, key: Digest, files: &FileSet) -> Result<()> {
    export(folder, key, false, files, |object| Ok(store.get(object)?))
}

/// Starts a variant's folder, with its pipeline file.
pub fn export_variant(folder: &Path, pipeline: &str) -> Result<()> {
    let object = Object::of(pipeline.as_bytes());
    export(folder, object.digest, true, &[(VARIANT_FILE.into(), object)].into(), |_| Ok(pipeline.into()))
}

fn export(
    folder: &Path,
    key: Digest,
    holds_stages: bool,
    files: &FileSet,
    content: impl Fn(&Object) -> Result<Vec<u8>>,
) -> Result<()> {
    remove_litter(folder);
    if let Some(old) = Manifest::read(folder) {
        let is_ours = |(name, exported): (&String, &Exported)| {
            exported.has_content(&folder.join(name)) || !folder.join(name).exists()
        };
        if old.key == key && old.is_untouched(folder) {
            return Ok(());
        } else if old.key != key || !old.files.iter().all(is_ours) {
            withdraw(folder, &old)?;
        }
    }
    let files = files.iter().map(|(name, &object)| (name.clone(), Exported { object, modified: None }));
    let mut manifest = Manifest { key, files: files.collect(), holds_stages };
    for (name, exported) in &manifest.files {
        let path = folder.join(name);
        ensure!(stays_inside(name), "a result's name, `{name}`, leads outside its folder");
        if path.exists() && !exported.has_content(&path) {
            bail!("{} exists and lssflow did not write it; move it, or choose another --out", path.display());
        }
    }
    // The manifest goes first, so that a kill cannot leave files that look like the user's.
    manifest.write(folder)?;
    for (name, exported) in &mut manifest.files {
        let path = folder.join(name);
        write_atomically(folder, &path, &content(&exported.object)?)?;
        exported.modified = fs::metadata(&path).and_then(|file| file.modified()).ok();
    }
    manifest.write(folder)
}
