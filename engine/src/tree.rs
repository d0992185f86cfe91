//! A file or folder that enters a key by its content, but stays on disk.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use anyhow::{Context as _, Result, ensure};
use lssflow_cache::Digest;
use rayon::prelude::*;
use serde::{Serialize, Serializer};
use walkdir::WalkDir;

use crate::digest_of;

const MAX_FILES: usize = 100_000;

/// It serialises as its digest.
pub struct Tree {
    pub path: PathBuf,
    pub digest: Digest,
    stamps: Vec<Stamp>,
}

#[derive(PartialEq)]
struct Stamp {
    path: PathBuf,
    size: u64,
    modified: SystemTime,
}

/// The files at or below `path`, in order. Hidden ones and Python's byte code are left out.
pub fn files_below(path: &Path) -> io::Result<Vec<PathBuf>> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || name == "__pycache__")
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_wanted)
    {
        let entry = entry.map_err(|error| match error.io_error().filter(|_| error.depth() == 0) {
            Some(cause) => io::Error::new(cause.kind(), cause.to_string()),
            None => error.into(),
        })?;
        files.extend(entry.file_type().is_file().then(|| entry.into_path()));
        if files.len() > MAX_FILES {
            return Err(io::Error::other(format!("it holds over {MAX_FILES} files, which is the limit")));
        }
    }
    Ok(files)
}

fn stamps(path: &Path) -> io::Result<Vec<Stamp>> {
    let stamp = |path: PathBuf| {
        let metadata = path.metadata()?;
        Ok(Stamp { path, size: metadata.len(), modified: metadata.modified()? })
    };
    files_below(path)?.into_iter().map(stamp).collect()
}

impl Tree {
    pub fn read(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let stamps = stamps(&path)?;
        let entry = |Stamp { path: file, .. }: &Stamp| {
            Ok((
                file.strip_prefix(&path).unwrap_or(file).to_string_lossy().into_owned(),
                Digest::of_file(file)?,
            ))
        };
        let entries: Vec<(String, Digest)> = stamps.par_iter().map(entry).collect::<io::Result<_>>()?;
        Ok(Self { digest: digest_of(&entries), path, stamps })
    }

    /// Work done after an edit must not be filed under the key from before it.
    pub fn check_unchanged(&self) -> Result<()> {
        ensure!(
            stamps(&self.path).is_ok_and(|now| now == self.stamps),
            "{} changed during the run; run again",
            self.path.display()
        );
        Ok(())
    }

    pub fn copy_to(&self, target: &Path) -> Result<()> {
        for Stamp { path, .. } in &self.stamps {
            let copy: PathBuf =
                target.components().chain(path.strip_prefix(&self.path)?.components()).collect();
            (fs::create_dir_all(copy.parent().unwrap_or(target)).and_then(|()| fs::copy(path, &copy)))
                .with_context(|| format!("cannot copy {}", path.display()))?;
        }
        self.check_unchanged()
    }
}

impl Serialize for Tree {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.digest.serialize(serializer)
    }
}
