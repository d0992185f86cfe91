//! The process behind a lease or a half-written file.

use std::sync::LazyLock;

use rustix::process::{Pid, test_kill_process};

static HOST: LazyLock<String> =
    LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().replace(['/', ' '], "_"));

/// The host and the process id, each followed by `separator`.
pub(crate) fn this_process(separator: char) -> String {
    format!("{}{separator}{}{separator}", *HOST, std::process::id())
}

/// Whether the process that `text` starts by naming is running. `None` if it is on another host.
pub(crate) fn is_running(text: &str) -> Option<bool> {
    let mut fields = text.split([' ', '\n', '+']);
    fields.next().filter(|host| *host == *HOST)?;
    let pid = Pid::from_raw(fields.next()?.parse::<u32>().ok()?.try_into().ok()?)?;
    Some(test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}
