//! Writes by way of scratch files, named so that those of a killed process can be told and removed.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use crate::holder::{is_running, this_process};
use crate::{Result, io_error};

pub(crate) const SCRATCH_PREFIX: &str = ".lssflow-";

pub(crate) fn scratch_prefix() -> String {
    format!("{SCRATCH_PREFIX}{}", this_process('+'))
}

/// Writes a file whole or not at all, by way of `scratch`, a folder on the same file system.
pub fn write_atomically(scratch: &Path, path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        // Unlike tempfile's default, this honours the umask, so that a group can share the file.
        let mut file = tempfile::Builder::new()
            .prefix(&scratch_prefix())
            .make_in(scratch, |path| with_parent(path, || fs::File::create_new(path)))?;
        file.as_file_mut().write_all(bytes)?;
        with_parent(path, || fs::rename(file.path(), path))?;
        file.disable_cleanup(true);
        Ok(())
    };
    write().map_err(io_error("write", path))
}

/// Makes the folder of `path` if `action` turns out to need it.
pub(crate) fn with_parent<T>(path: &Path, action: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match (action(), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(parent).and_then(|()| action())
        }
        (result, _) => result,
    }
}

/// Removes from `scratch` what killed processes of this host left half-written.
pub fn remove_litter(scratch: &Path) {
    for entry in fs::read_dir(scratch).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().strip_prefix(SCRATCH_PREFIX).and_then(is_running)
            == Some(false)
        {
            fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path())).ok();
        }
    }
}
