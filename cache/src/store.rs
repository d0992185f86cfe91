//! Objects, records and bookmarks on disk. docs/cache.md describes the layout.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::scratch::scratch_prefix;
use crate::{Digest, Error, LeaseWaiter, Object, Remote, Result, io_error, write_atomically};

pub(crate) const FORMAT: &str = "lssflow cache 1";

pub struct Store {
    pub(crate) root: PathBuf,
    has_format_file: AtomicBool,
    pub(crate) remote: Option<Remote>,
}

/// What the store itself knows of a record.
#[derive(Default)]
pub struct Contents<'a> {
    /// What sort of work it was, for listings.
    pub kind: &'a str,
    /// The record counts only while all these are in the store.
    pub objects: Vec<Object>,
    /// The records of the pieces that it was made from. They are needed for as long as it is.
    pub parts: Vec<Digest>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Record<T> {
    key: Digest,
    #[serde(default)]
    pub kind: String,
    pub objects: Vec<Object>,
    #[serde(default)]
    pub parts: Vec<Digest>,
    body: T,
}

/// JSON below a line with its digest.
pub(crate) fn seal(value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_string(value).expect("maps with text keys serialise");
    format!("{}\n{json}", Digest::of(json.as_bytes())).into_bytes()
}

pub(crate) fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (checksum, json) = bytes.split_at_checked(65)?;
    (checksum == format!("{}\n", Digest::of(json)).as_bytes()).then(|| serde_json::from_slice(json).ok())?
}

impl<T: DeserializeOwned> Record<T> {
    pub fn parse(key: Digest, bytes: &[u8]) -> Option<Self> {
        unseal(bytes).filter(|record: &Self| record.key == key)
    }
}

pub(crate) fn name_of(folder: &str, digest: Digest) -> String {
    let hex = digest.to_string();
    [folder, &hex[..2], &hex[2..]].join("/")
}

pub(crate) fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(io_error("read", path)),
    }
}

pub(crate) fn read_bookmark(path: &Path) -> Result<Option<Digest>> {
    Ok(read_if_present(path)?.and_then(|bytes| String::from_utf8(bytes).ok()?.try_into().ok()))
}

impl Store {
    /// Creates nothing until the first write.
    pub fn open(root: impl Into<PathBuf>) -> Result<Self> {
        let root = root.into();
        let found = read_if_present(&root.join("format"))?
            .map(|text| String::from_utf8_lossy(&text).trim().to_owned());
        match found {
            Some(found) if found != FORMAT => Err(Error::Format { root, found }),
            _ => Ok(Self { root, has_format_file: found.is_some().into(), remote: None }),
        }
    }

    /// What is not here then counts as cached if the remote has it, and is fetched when it is read.
    pub fn reading_through(self, remote: Option<Remote>) -> Self {
        Self { remote, ..self }
    }

    pub fn remote(&self) -> Option<&Remote> {
        self.remote.as_ref()
    }

    pub(crate) fn path(&self, folder: &str, digest: Digest) -> PathBuf {
        self.root.join(name_of(folder, digest))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Marks the folder as a cache.
    pub(crate) fn create(&self) -> Result<()> {
        if !self.has_format_file.load(Ordering::Relaxed) {
            write_atomically(
                &self.root.join("tmp"),
                &self.root.join("format"),
                format!("{FORMAT}\n").as_bytes(),
            )?;
            self.has_format_file.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Whether lssflow has written here.
    pub fn exists(&self) -> bool {
        self.has_format_file.load(Ordering::Relaxed)
    }

    pub(crate) fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.create()?;
        write_atomically(&self.root.join("tmp"), path, bytes)
    }

    pub(crate) fn set_aside(&self, path: &Path, digest: Digest) -> Result<()> {
        let folder = self.root.join("damaged");
        tracing::warn!(
            "{} is damaged; it moves to {} and will be recomputed",
            path.display(),
            folder.display()
        );
        match fs::create_dir_all(&folder).and_then(|()| fs::rename(path, folder.join(digest.to_string()))) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other.map_err(io_error("move", path)),
        }
    }

    pub fn put(&self, bytes: &[u8]) -> Result<Object> {
        let object = Object::of(bytes);
        // Writing it again repairs a damaged copy, and shows a clean-up that it is new.
        self.write(&self.path("objects", object.digest), bytes)?;
        Ok(object)
    }

    pub fn get(&self, object: &Object) -> Result<Vec<u8>> {
        let path = self.path("objects", object.digest);
        match read_if_present(&path)? {
            Some(bytes) if Object::of(&bytes) == *object => return Ok(bytes),
            Some(_) => self.set_aside(&path, object.digest)?,
            None => {}
        }
        let bytes = self.remote.as_ref().ok_or(Error::Damaged(object.digest))?.get(object)?;
        self.write(&path, &bytes).map(|()| bytes)
    }

    /// Files `body` under `key`.
    pub fn publish<T: Serialize>(&self, key: Digest, contents: Contents, body: &T) -> Result<()> {
        let Contents { kind, objects, parts } = contents;
        self.write(
            &self.path("records", key),
            &seal(&Record { key, kind: kind.into(), objects, parts, body }),
        )
    }

    pub(crate) fn record<T: DeserializeOwned>(&self, key: Digest) -> Result<Option<Record<T>>> {
        let path = self.path("records", key);
        let Some(bytes) = read_if_present(&path)? else { return Ok(None) };
        let record = Record::parse(key, &bytes);
        if record.is_none() {
            self.set_aside(&path, key)?;
        }
        Ok(record)
    }

    /// The record's body, if every object that it lists is here or in the remote. Reads none of them.
    pub fn lookup<T: DeserializeOwned>(&self, key: Digest) -> Result<Option<T>> {
        self.lookup_among(key, &mut HashSet::new())
    }

    /// As [`Store::lookup`], without looking again for the objects found `present` before.
    pub fn lookup_among<T: DeserializeOwned>(
        &self,
        key: Digest,
        present: &mut HashSet<Object>,
    ) -> Result<Option<T>> {
        let mut serves = |objects: &[Object]| -> Result<bool> {
            let lacking = self.lacking(objects, present)?;
            Ok(lacking.is_empty()
                || self.remote.as_ref().map_or(Ok(false), |remote| remote.has_all(&lacking))?)
        };
        if let Some(record) = self.record(key)?
            && serves(&record.objects)?
        {
            return Ok(Some(record.body));
        }
        match self.remote.as_ref().map(|remote| remote.record(key)).transpose()?.flatten() {
            Some((record, _)) if serves(&record.objects)? => Ok(Some(record.body)),
            _ => Ok(None),
        }
    }

    /// Those of `objects` that are not here.
    pub(crate) fn lacking(&self, objects: &[Object], present: &mut HashSet<Object>) -> Result<Vec<Object>> {
        let mut lacking = Vec::new();
        for object in objects {
            if present.contains(object) {
                continue;
            }
            let path = self.path("objects", object.digest);
            match fs::metadata(&path) {
                Ok(file) if file.len() == object.size => _ = present.insert(*object),
                Ok(_) => self.set_aside(&path, object.digest).map(|()| lacking.push(*object))?,
                Err(_) => lacking.push(*object),
            }
        }
        Ok(lacking)
    }

    /// Points `name` at a record. Bookmarks explain changes; no result depends on them.
    pub fn set_bookmark(&self, name: &str, key: Digest) -> Result<()> {
        if self.bookmark(name)? == Some(key) {
            return Ok(());
        }
        self.write(&self.path("bookmarks", Digest::of(name.as_bytes())), key.to_string().as_bytes())
    }

    fn bookmark(&self, name: &str) -> Result<Option<Digest>> {
        read_bookmark(&self.path("bookmarks", Digest::of(name.as_bytes())))
    }

    /// The body of the record that `name` points at, whether or not its objects remain.
    pub fn bookmarked<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(key) = self.bookmark(name)? else { return Ok(None) };
        Ok(self.record(key)?.map(|record| record.body))
    }

    /// An empty folder to work in. It goes when dropped or, after a kill, when the next run starts.
    pub fn scratch(&self) -> Result<tempfile::TempDir> {
        self.create()?;
        let folder = self.root.join("tmp");
        let make = || tempfile::Builder::new().prefix(&scratch_prefix()).tempdir_in(&folder);
        make()
            .or_else(|_| fs::create_dir_all(&folder).and_then(|()| make()))
            .map_err(io_error("write in", &folder))
    }

    /// Keeps the log of failed work until the next clean-up, and returns its path.
    pub fn keep_log(&self, log: &[u8]) -> Result<PathBuf> {
        let path = self.root.join("logs").join(Digest::of(log).to_string());
        self.write(&path, log).map(|()| path)
    }

    /// Starts to wait for the sole right to compute `key`.
    pub fn lease(&self, key: Digest) -> LeaseWaiter {
        LeaseWaiter::new(self.root.join("leases").join(key.to_string()))
    }
}
