//! Copies records to and from a remote. Objects go first and each is whole or absent, so a copy that was cut
//! short leaves nothing wrong, and the next one skips what is there.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;
use serde::Serialize;
use serde::de::IgnoredAny;

use super::{MOST_RECORD_BYTES, Remote};
use crate::store::{Record, name_of, read_if_present};
use crate::{Digest, Error, Object, Result, Store};

#[derive(Default, Serialize)]
pub struct Transferred {
    pub records: usize,
    pub objects: usize,
    pub bytes: u64,
    /// Records and objects that are damaged or missing at the source. What needs them was left out.
    pub damaged: BTreeSet<Digest>,
}

/// Hears the bytes dealt with, and their total.
type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

impl Transferred {
    /// `copy` says whether it had to.
    fn of_objects(
        objects: BTreeSet<Object>,
        progress: Progress,
        copy: impl Fn(&Object) -> Result<bool> + Sync,
    ) -> Result<Self> {
        let total = objects.iter().fold(0, |sum: u64, object| sum.saturating_add(object.size));
        let done = AtomicU64::new(0);
        let ends = Vec::from_iter(objects).into_par_iter().with_max_len(1).map(|object| {
            let end = match copy(&object) {
                Err(Error::Damaged(_)) => None,
                other => Some(other?),
            };
            progress(done.fetch_add(object.size, Relaxed).saturating_add(object.size), total);
            Ok((object, end))
        });
        let mut transferred = Self::default();
        for (object, end) in ends.collect::<Result<Vec<_>>>()? {
            match end {
                None => _ = transferred.damaged.insert(object.digest),
                Some(false) => {}
                Some(true) => {
                    transferred.objects += 1;
                    transferred.bytes += object.size;
                }
            }
        }
        Ok(transferred)
    }
}

fn count(copied: impl ParallelIterator<Item = Result<bool>>) -> Result<usize> {
    copied.map(|copied| copied.map(usize::from)).sum()
}

impl Remote {
    /// `None` for one that is missing or damaged.
    fn records(&self, keys: &BTreeSet<Digest>) -> Result<Vec<(Digest, Option<Record<IgnoredAny>>)>> {
        keys.par_iter().map(|&key| Ok((key, self.record(key)?.map(|(record, _)| record)))).collect()
    }

    fn with_parts(&self, stages: &[Digest]) -> Result<BTreeSet<Digest>> {
        let stages: BTreeSet<Digest> = stages.iter().copied().collect();
        let records = self.records(&stages)?.into_iter().filter_map(|(_, record)| record);
        Ok(records.flat_map(|record| record.parts).chain(stages).collect())
    }

    fn all_keys(&self) -> Result<BTreeSet<Digest>> {
        let names = self.bucket.list("records", usize::MAX)?.into_iter();
        Ok(names.filter_map(|name| name.strip_prefix("records/")?.replace('/', "").try_into().ok()).collect())
    }
}

impl Store {
    /// Copies to the remote the records of some `stages` and their parts, or else all. With `force`, it replaces what is there.
    pub fn push(&self, stages: Option<Vec<Digest>>, force: bool, progress: Progress) -> Result<Transferred> {
        let Some(remote) = &self.remote else { return Ok(Transferred::default()) };
        let inventory = self.inventory()?;
        let keys =
            inventory.with_parts(stages.unwrap_or_else(|| inventory.entries.keys().copied().collect()));
        let objects = keys.iter().flat_map(|key| &inventory.entries[key].objects).copied().collect();
        remote.requests.install(|| {
            let sent = Transferred::of_objects(objects, progress, |object| {
                if !(force && inventory.objects.contains_key(&object.digest)) && remote.has(object)? {
                    return Ok(false);
                }
                remote.bucket.put(&name_of("objects", object.digest), self.get(object)?).map(|()| true)
            })?;
            let records =
                count(keys.par_iter().map(|&key| self.push_record(remote, key, &sent.damaged, force)))?;
            Ok(Transferred { records, ..sent })
        })
    }

    /// Says whether it was sent. One that lists a `damaged` object is not.
    fn push_record(
        &self,
        remote: &Remote,
        key: Digest,
        damaged: &BTreeSet<Digest>,
        force: bool,
    ) -> Result<bool> {
        let is_sound = |bytes: &[u8]| {
            Record::<IgnoredAny>::parse(key, bytes)
                .is_some_and(|record| record.objects.iter().all(|object| !damaged.contains(&object.digest)))
        };
        let Some(bytes) = read_if_present(&self.path("records", key))?.filter(|bytes| is_sound(bytes)) else {
            return Ok(false);
        };
        let name = name_of("records", key);
        // The first record published wins.
        if !force && remote.bucket.get(&name, MOST_RECORD_BYTES)?.is_some_and(|old| is_sound(&old)) {
            return Ok(false);
        }
        remote.bucket.put(&name, bytes).map(|()| true)
    }

    /// Copies from the remote the records of some `stages` and their parts, or else all.
    pub fn pull(&self, stages: Option<Vec<Digest>>, progress: Progress) -> Result<Transferred> {
        let Some(remote) = &self.remote else { return Ok(Transferred::default()) };
        let _shield = self.shield_writes();
        remote.requests.install(|| {
            let keys = match &stages {
                Some(stages) => remote.with_parts(stages)?,
                None => remote.all_keys()?,
            };
            let (mut objects, mut damaged) = (BTreeSet::new(), Vec::new());
            for (key, record) in remote.records(&keys)? {
                match record {
                    _ if self.is_whole(key)? => {}
                    Some(record) => objects.extend(record.objects),
                    None if stages.is_none() => damaged.push(key),
                    // A stage made here may link objects that are only there.
                    None => objects.extend(
                        self.record::<IgnoredAny>(key)?.into_iter().flat_map(|record| record.objects),
                    ),
                }
            }
            let lacking = self.lacking(&Vec::from_iter(objects), &mut Default::default())?;
            let mut got = Transferred::of_objects(lacking.into_iter().collect(), progress, |object| {
                self.get(object).map(|_| true)
            })?;
            got.damaged.extend(damaged);
            Ok(Transferred { records: count(keys.par_iter().map(|&key| self.adopt(remote, key)))?, ..got })
        })
    }
}
