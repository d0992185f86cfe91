//! Leases keep two processes from doing the same work. They use only exclusive creation, which
//! network file systems honour. Results never depend on them: at worst, work is done twice.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, test_kill_process};

use crate::{Result, io_error};

const HEARTBEAT: Duration = Duration::from_secs(2);
/// A holder is dead once its file has not changed for this long, by the waiter's own clock.
const SILENCE: Duration = Duration::from_secs(20);

fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub struct LeaseWaiter {
    path: PathBuf,
    /// The holder's file as last read, and since when it has been so.
    seen: (String, Instant),
}

/// Released when dropped.
pub struct Lease {
    path: PathBuf,
    _stops_heartbeat: mpsc::Sender<()>,
}

impl LeaseWaiter {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, seen: (String::new(), Instant::now()) }
    }

    /// `None` while a live holder has the lease. A dead holder is replaced.
    pub fn try_acquire(&mut self) -> Result<Option<Lease>> {
        self.path.parent().map_or(Ok(()), fs::create_dir_all).map_err(io_error("create", &self.path))?;
        if fs::read_to_string(&self.path).is_ok_and(|text| self.is_abandoned(text)) {
            // Losing this race to another waiter is harmless.
            fs::remove_file(&self.path).ok();
        }
        let mut file = match File::create_new(&self.path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(None),
            other => other.map_err(io_error("create", &self.path))?,
        };
        let (sender, receiver) = mpsc::channel();
        let lease = Lease { path: self.path.clone(), _stops_heartbeat: sender };
        file.write_all(format!("{} {}\n", host(), std::process::id()).as_bytes())
            .map_err(io_error("write", &self.path))?;
        thread::spawn(move || {
            while receiver.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                file.write_all(b".").and_then(|()| file.sync_data()).ok();
            }
        });
        Ok(Some(lease))
    }

    fn is_abandoned(&mut self, text: String) -> bool {
        let local_holder = text
            .strip_prefix(&format!("{} ", host()))
            .and_then(|rest| rest.split_once('\n')?.0.parse::<u32>().ok());
        let has_exited = (local_holder.and_then(|pid| Pid::from_raw(pid.try_into().ok()?)))
            .is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH));
        if text != self.seen.0 {
            self.seen = (text, Instant::now());
        }
        has_exited || self.seen.1.elapsed() > SILENCE
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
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
    fn a_holder_that_exited_is_replaced_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        fs::write(folder.path().join("lease"), format!("{} {}\n..", host(), child.id())).unwrap();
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
