//! A content-addressed store that many processes may share, also on NFS.
//!
//! Objects are files named by their digest. A record, filed under a key, says which objects some
//! work produced. Everything is published by rename and verified when read.

mod digest;
mod lease;
mod store;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub use digest::{Digest, Object};
pub use lease::{Lease, LeaseWaiter};
pub use store::Store;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    /// The object is no longer in the store, so any record that lists it is now a miss.
    #[error("cached object {0} is damaged or missing")]
    Damaged(Digest),
    #[error("{} holds cache format `{found}`, and this lssflow reads `{}`; upgrade, or use another --cache", root.display(), store::FORMAT)]
    Format { root: PathBuf, found: String },
}

pub type Result<T> = std::result::Result<T, Error>;

/// Names the action and the path of a failed file operation.
pub fn io_error(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { action, path: path.to_owned(), cause }
}

/// Writes a file whole or not at all, by way of `scratch`, a folder on the same file system.
pub fn write_atomically(scratch: &Path, path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        std::fs::create_dir_all(scratch)?;
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        // Unlike tempfile's default, this honours the umask, so that a group can share the file.
        let mut file = tempfile::Builder::new()
            .prefix(".lssflow-")
            .make_in(scratch, |path| std::fs::File::create_new(path))?;
        file.as_file_mut().write_all(bytes)?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(io_error("write", path))
}
