//! Everything on stderr: log lines and, on a terminal, a bar for each running stage.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::engine::{Observer, Report, Status};

/// A run of more stages than this lists only those that are not cached.
const MOST_LISTED: u64 = 50;

/// Writes above the bars.
#[derive(Clone)]
pub struct Display(MultiProgress);

impl Write for Display {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Display {
    /// Sends log messages here.
    pub fn install() -> Self {
        let display = Self(MultiProgress::new());
        let writer = display.clone();
        tracing_subscriber::fmt()
            .with_writer(move || writer.clone())
            .without_time()
            .with_target(false)
            .with_level(false)
            .init();
        display
    }

    /// A bar that hears the bytes dealt with, and their total.
    pub fn transfer(&self) -> impl Fn(u64, u64) + Sync {
        let bar = ProgressBar::no_length()
            .with_style(style("[{bar:24}] {decimal_bytes} of {decimal_total_bytes}, about {eta} left"));
        let bar = self.0.add(bar.with_finish(indicatif::ProgressFinish::AndClear));
        move |done, total| {
            bar.set_length(total);
            bar.set_position(done);
        }
    }

    pub fn follow(&self, stages: impl Iterator<Item = String>) -> Progress {
        let (count, width) =
            stages.fold((0, 0), |(count, width), name| (count + 1, name.chars().count().max(width)));
        let overall = self
            .0
            .add(ProgressBar::new(count).with_style(style("{pos} of {len} stages done, {elapsed} so far")));
        Progress {
            bars: self.0.clone(),
            overall,
            running: Mutex::default(),
            width,
            is_brief: count > MOST_LISTED,
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("a valid template").progress_chars("=> ")
}

pub struct Progress {
    bars: MultiProgress,
    overall: ProgressBar,
    running: Mutex<HashMap<String, ProgressBar>>,
    /// Of the longest stage name.
    width: usize,
    is_brief: bool,
}

impl Progress {
    fn running(&self) -> MutexGuard<'_, HashMap<String, ProgressBar>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for Progress {
    fn started(&self, stage: &str, reason: &str) {
        let prefix = format!("{stage:0$}", self.width);
        if self.bars.is_hidden() {
            if !self.is_brief {
                tracing::info!("{prefix}  running: {reason}");
            }
            return;
        }
        let bar =
            ProgressBar::no_length().with_style(style("{prefix}  running, {elapsed}")).with_prefix(prefix);
        let bar = self.bars.insert_before(&self.overall, bar);
        for bar in [&bar, &self.overall] {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        if let Some(old) = self.running().insert(stage.to_owned(), bar) {
            old.finish_and_clear();
        }
    }

    fn progress(&self, stage: &str, activity: &str, done: u64, total: u64) {
        let Some(bar) = self.running().get(stage).cloned().filter(|_| total > 0) else { return };
        if done == 0 {
            bar.set_position(0);
            bar.reset_eta();
            bar.set_style(style("{prefix}  [{bar:24}] {percent:>3}% {msg}, about {eta} left"));
        }
        bar.set_length(total);
        bar.set_position(done.max(bar.position()));
        bar.set_message(activity.to_owned());
    }

    fn finished(&self, report: &Report) {
        let name = report.label();
        if let Some(bar) = self.running().remove(&name) {
            bar.finish_and_clear();
        }
        self.overall.set_position((self.overall.position() + 1).min(self.overall.length().unwrap_or(0)));
        let Report { reason, seconds, parts_computed, parts_cached, .. } = report;
        let outcome = match report.status {
            Status::Cached if self.is_brief => return,
            Status::Cached => "cached".into(),
            Status::Ran if *parts_cached > 0 => format!(
                "ran in {seconds:.1} s ({parts_computed} parts computed, {parts_cached} reused): {reason}"
            ),
            Status::Ran => format!("ran in {seconds:.1} s: {reason}"),
            Status::Failed => "FAILED".into(),
            Status::Skipped => format!("skipped: {reason}"),
        };
        let notes: String =
            report.notes.iter().map(|note| format!("\n{:1$}  {note}", "", self.width)).collect();
        tracing::info!("{name:0$}  {outcome}{notes}", self.width);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.overall.finish_and_clear();
    }
}
