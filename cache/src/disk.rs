//! Free space.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// A file system.
pub struct Disk {
    pub device: u64,
    /// What an unprivileged user can still write.
    pub free_bytes: u64,
}

impl Disk {
    /// The one that holds `path`, or would. `None` if it reports no sizes, as some virtual ones do.
    pub fn of(path: &Path) -> Option<Self> {
        let path = std::path::absolute(path).ok()?;
        let (folder, metadata) =
            path.ancestors().find_map(|folder| Some((folder, folder.metadata().ok()?)))?;
        let sizes = rustix::fs::statvfs(folder).ok().filter(|sizes| sizes.f_blocks > 0)?;
        Some(Self { device: metadata.dev(), free_bytes: sizes.f_bavail.saturating_mul(sizes.f_frsize) })
    }
}
