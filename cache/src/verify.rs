//! A check of every byte in a store.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use rayon::prelude::*;
use serde::Serialize;
use serde::de::IgnoredAny;

use crate::store::read_if_present;
use crate::{Digest, Inventory, Result, Store};

#[derive(Serialize)]
pub struct Verified {
    pub records: usize,
    pub objects: usize,
    pub bytes: u64,
    /// Files that failed their check, and are now set aside.
    pub damaged: Vec<PathBuf>,
    /// Objects that a record lists and that were not there at all.
    pub missing: Vec<Digest>,
}

/// The objects, records and projects that fail their check, in order.
fn damaged_files(inventory: &Inventory) -> Result<Vec<(Digest, PathBuf)>> {
    let objects = inventory.objects.par_iter().map(|(&digest, file)| {
        let is_damaged = read_if_present(&file.path)?.is_some_and(|bytes| Digest::of(&bytes) != digest);
        Ok(is_damaged.then(|| (digest, file.path.clone())))
    });
    let mut damaged: Vec<_> = objects.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    let sealed = inventory.damaged_records.iter().chain(&inventory.damaged_projects);
    damaged.extend(sealed.map(|(digest, file)| (*digest, file.path.clone())));
    damaged.sort_by_key(|(digest, _)| *digest);
    Ok(damaged)
}

impl Store {
    /// Reads everything, and sets aside what is damaged so that the next run recomputes it.
    pub fn verify(&self) -> Result<Verified> {
        let inventory = self.inventory()?;
        let damaged = damaged_files(&inventory)?;
        damaged.iter().try_for_each(|(digest, path)| self.set_aside(path, *digest))?;
        let (lost, damaged): (HashSet<Digest>, Vec<PathBuf>) = damaged.into_iter().unzip();
        Ok(Verified {
            records: inventory.entries.len() + inventory.damaged_records.len(),
            objects: inventory.objects.len(),
            bytes: inventory.total_bytes(),
            damaged,
            missing: self.remove_incomplete_records(&inventory, &lost)?,
        })
    }

    /// A record without its objects is a miss anyway, and removing it lets the next check pass.
    /// Returns those of their objects that were not there at all.
    fn remove_incomplete_records(
        &self,
        inventory: &Inventory,
        lost: &HashSet<Digest>,
    ) -> Result<Vec<Digest>> {
        let is_missing = |digest: &Digest| !inventory.objects.contains_key(digest);
        let was_set_aside = |digest: &Digest| self.root.join("damaged").join(digest.to_string()).exists();
        let mut missing = Vec::new();
        for (&key, entry) in &inventory.entries {
            let digests = || entry.objects.iter().map(|object| object.digest);
            // A stage made here may link objects that are only in the remote.
            if digests().any(|digest| lost.contains(&digest) || is_missing(&digest))
                && self.lookup::<IgnoredAny>(key)?.is_none()
                && fs::remove_file(self.path("records", key)).is_ok()
            {
                missing.extend(digests().filter(|digest| is_missing(digest) && !was_set_aside(digest)));
            }
        }
        missing.sort();
        missing.dedup();
        Ok(missing)
    }
}
