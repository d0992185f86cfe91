//! A second store, in S3 or a folder, that is read through. It has a cache's layout, and nothing in it is trusted
//! until it has been verified. Only [`Store::push`] writes to it.

mod aws;
mod bucket;
mod transfer;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::store::{FORMAT, Record, name_of};
use crate::{Digest, Error, Object, Result, Store};
use bucket::Bucket;
pub use transfer::Transferred;

const REQUESTS_AT_ONCE: usize = 16;
const MOST_RECORD_BYTES: u64 = 256 << 20;

/// A record's file.
type Sealed = Arc<Vec<u8>>;

pub struct Remote {
    bucket: Bucket,
    requests: rayon::ThreadPool,
    known: Mutex<Known>,
}

/// What this process has learnt, so that it asks once.
#[derive(Default)]
struct Known {
    records: HashMap<Digest, Option<Sealed>>,
    objects: HashMap<Object, bool>,
}

impl Remote {
    /// Makes contact, so that wrong credentials show before any work.
    pub fn open(address: &str, for_writing: bool) -> Result<Self> {
        let bucket = Bucket::open(address, for_writing)?;
        let refuse = |cause| Error::Remote { address: address.into(), cause };
        match bucket.get("format", 1000)?.map(|text| String::from_utf8_lossy(&text).trim().to_owned()) {
            Some(found) if found == FORMAT => {}
            Some(found) => {
                return Err(refuse(format!(
                    "it holds the format {found:?}, and this lssflow reads `{FORMAT}`"
                )));
            }
            None if for_writing => bucket.put("format", format!("{FORMAT}\n").into())?,
            None => {
                // Only a listing tells a missing bucket from an empty one.
                bucket.list("records", 1)?;
                tracing::warn!("nothing has been pushed to {address} yet");
            }
        }
        let requests = rayon::ThreadPoolBuilder::new().num_threads(REQUESTS_AT_ONCE).build();
        Ok(Self {
            bucket,
            requests: requests.map_err(|error| refuse(error.to_string()))?,
            known: Mutex::default(),
        })
    }

    pub fn address(&self) -> &str {
        &self.bucket.address
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn warn_of_damage(&self, name: &str) {
        tracing::warn!(
            "{name} is damaged in {}, and is not used. `lssflow cache push --force` from a sound cache repairs it",
            self.address()
        );
    }

    /// The record, and its bytes.
    pub(crate) fn record<T: DeserializeOwned>(&self, key: Digest) -> Result<Option<(Record<T>, Sealed)>> {
        let (name, known) = (name_of("records", key), self.known().records.get(&key).cloned());
        let bytes = match known {
            Some(bytes) => bytes,
            None => self.bucket.get(&name, MOST_RECORD_BYTES)?.map(Arc::new),
        };
        let record = bytes.as_ref().and_then(|bytes| Some((Record::parse(key, bytes)?, bytes.clone())));
        if bytes.is_some() && record.is_none() {
            self.warn_of_damage(&name);
        }
        self.known().records.insert(key, bytes.filter(|_| record.is_some()));
        Ok(record)
    }

    fn has(&self, object: &Object) -> Result<bool> {
        if let Some(&known) = self.known().objects.get(object) {
            return Ok(known);
        }
        let found = self.bucket.size(&name_of("objects", object.digest))? == Some(object.size);
        Ok(*self.known().objects.entry(*object).or_insert(found))
    }

    pub(crate) fn has_all(&self, objects: &[Object]) -> Result<bool> {
        self.requests.install(|| {
            objects.par_iter().map(|object| self.has(object)).try_reduce(|| true, |a, b| Ok(a && b))
        })
    }

    /// After a failed check, the object counts as absent.
    pub(crate) fn get(&self, object: &Object) -> Result<Vec<u8>> {
        let name = name_of("objects", object.digest);
        match self.bucket.get(&name, object.size)? {
            Some(bytes) if Object::of(&bytes) == *object => return Ok(bytes),
            Some(_) => self.warn_of_damage(&name),
            None => {}
        }
        self.known().objects.insert(*object, false);
        Err(Error::Damaged(object.digest))
    }
}

impl Store {
    /// Files the remote's records whose objects are all here by now, so that they serve without it.
    pub fn keep_fetched(&self) -> Result<()> {
        let Some(remote) = &self.remote else { return Ok(()) };
        let keys = Vec::from_iter(
            remote.known().records.iter().filter(|(_, bytes)| bytes.is_some()).map(|(key, _)| *key),
        );
        keys.into_iter().try_for_each(|key| self.adopt(remote, key).map(drop))
    }

    fn holds_all(&self, objects: &[Object]) -> Result<bool> {
        Ok(self.lacking(objects, &mut Default::default())?.is_empty())
    }

    /// Whether a record is here with all its objects.
    fn is_whole(&self, key: Digest) -> Result<bool> {
        self.record::<IgnoredAny>(key)?.map_or(Ok(false), |record| self.holds_all(&record.objects))
    }

    /// Files the remote's record if its objects are here and ours is not whole. Says whether it did.
    fn adopt(&self, remote: &Remote, key: Digest) -> Result<bool> {
        let Some((record, bytes)) = remote.record::<IgnoredAny>(key)? else { return Ok(false) };
        if self.is_whole(key)? || !self.holds_all(&record.objects)? {
            return Ok(false);
        }
        self.write(&self.path("records", key), &bytes).map(|()| true)
    }
}
