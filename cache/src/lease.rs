//! Leases keep two processes from doing the same work. They use only exclusive creation, which
//! network file systems honour. Results never depend on them: at worst, work is done twice.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::holder::{is_running, this_process};
use crate::scratch::with_parent;
use crate::{Result, io_error};

const HEARTBEAT: Duration = Duration::from_secs(2);
/// A holder is dead once its file has not changed for this long, by the waiter's own clock.
pub(crate) const SILENCE: Duration = Duration::from_secs(20);
/// The same, for a holder that has not even written its name.
const NAMELESS_SILENCE: Duration = Duration::from_secs(3);

pub struct LeaseWaiter {
    path: PathBuf,
    /// The holder's file as last read, and since when it has been so.
    seen: (String, Instant),
}

/// Released when dropped.
pub struct Lease {
    /// `None` to leave the file behind.
    pub(crate) path: Option<PathBuf>,
    pub(crate) file: Arc<File>,
    _stops_heartbeat: mpsc::Sender<()>,
}

impl LeaseWaiter {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, seen: (String::new(), Instant::now()) }
    }

    /// `None` while a live holder has the lease. A dead holder is replaced.
    pub fn try_acquire(&mut self) -> Result<Option<Lease>> {
        if self.is_held()? {
            return Ok(None);
        }
        let file = match with_parent(&self.path, || {
            File::options().append(true).create_new(true).open(&self.path)
        }) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(None),
            other => Arc::new(other.map_err(io_error("create", &self.path))?),
        };
        let (sender, receiver) = mpsc::channel();
        let lease = Lease { path: Some(self.path.clone()), file: file.clone(), _stops_heartbeat: sender };
        (&*file)
            .write_all(format!("{}\n", this_process(' ')).as_bytes())
            .map_err(io_error("write", &self.path))?;
        thread::spawn(move || {
            while receiver.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                (&*file).write_all(b".").and_then(|()| file.sync_data()).ok();
            }
        });
        Ok(Some(lease))
    }

    /// Clears away a dead holder.
    pub(crate) fn is_held(&mut self) -> Result<bool> {
        let bytes = match fs::read(&self.path) {
            Ok(bytes) => bytes,
            // A holder that cannot be read could never be found dead.
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::IsADirectory) => {
                return Err(io_error("read", &self.path)(error));
            }
            Err(_) => return Ok(false),
        };
        let text = String::from_utf8_lossy(&bytes);
        if text != self.seen.0 {
            self.seen = (text.to_string(), Instant::now());
        }
        let silence = if text.is_empty() { NAMELESS_SILENCE } else { SILENCE };
        let is_dead = is_running(&text) == Some(false) || self.seen.1.elapsed() > silence;
        if is_dead {
            // Losing this race to another waiter is harmless.
            fs::remove_file(&self.path).ok();
        }
        Ok(!is_dead)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.path.iter().for_each(|path| _ = fs::remove_file(path));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waiter(folder: &tempfile::TempDir) -> LeaseWaiter {
        LeaseWaiter::new(folder.path().join("lease"))
    }

    #[test]
    fn a_lease_has_one_holder_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let held = waiter(&folder).try_acquire().unwrap();
        assert!(held.is_some() && waiter(&folder).try_acquire().unwrap().is_none());
        drop(held);
        assert!(waiter(&folder).try_acquire().unwrap().is_some());
    }

    #[test]
    fn a_lease_that_cannot_be_read_is_an_error_and_not_a_wait() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("lease")).unwrap();
        assert!(waiter(&folder).try_acquire().is_err());
    }

    #[test]
    fn a_holder_that_exited_is_replaced_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        let holder =
            this_process(' ').replace(&format!(" {} ", std::process::id()), &format!(" {} ", child.id()));
        fs::write(folder.path().join("lease"), holder + "\n..").unwrap();
        assert!(waiter(&folder).try_acquire().unwrap().is_some());
    }

    #[test]
    fn a_remote_holder_is_replaced_only_after_it_falls_silent() {
        let folder = tempfile::tempdir().unwrap();
        let mut waiter = waiter(&folder);
        for beats in [".", ".."] {
            fs::write(&waiter.path, format!("another-host 1\n{beats}")).unwrap();
            assert!(waiter.try_acquire().unwrap().is_none());
            waiter.seen.1 -= SILENCE + HEARTBEAT;
        }
        assert!(waiter.try_acquire().unwrap().is_some());
    }
}
