//! A content-addressed store that many processes may share, also on NFS.
//!
//! Objects are files named by their digest. A record, filed under a key, says which objects some
//! work produced. Everything is published by rename and verified when read.

mod collect;
mod digest;
mod disk;
mod holder;
mod inventory;
mod lease;
mod remote;
mod scratch;
mod store;
mod verify;
mod visit;

use std::io;
use std::path::{Path, PathBuf};

pub use collect::{Collected, Policy};
pub use digest::{Digest, Object};
pub use disk::Disk;
pub use inventory::{Entry, Inventory};
pub use lease::{Lease, LeaseWaiter};
pub use remote::{Remote, Transferred};
pub use scratch::{remove_litter, write_atomically};
pub use store::{Contents, Store};
pub use verify::Verified;
pub use visit::{Project, Visit};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    /// The object is no longer in the store, so any record that lists it is now a miss.
    #[error("cached object {0} is damaged or missing")]
    Damaged(Digest),
    #[error("{} holds cache format `{found}`, and this lssflow reads `{}`; upgrade, or use another --cache", root.display(), store::FORMAT)]
    Format { root: PathBuf, found: String },
    #[error("{} is damaged, so what that pipeline needs is unknown; run `lssflow cache verify`, then the pipeline", .0.display())]
    DamagedProject(PathBuf),
    #[error("the remote {address}: {cause}")]
    Remote { address: String, cause: String },
}

pub type Result<T> = std::result::Result<T, Error>;

/// Names the action and the path of a failed file operation.
pub fn io_error(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { action, path: path.to_owned(), cause }
}
