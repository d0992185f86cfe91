//! Whether a run fits on the disk.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use lssflow_cache::{Digest, Disk, Store};

use crate::{Pipeline, Plan, digest_of};

/// Bytes on disk.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    pub cache: u64,
    /// In the results folder.
    pub results: u64,
}

impl Footprint {
    /// Of the selected stages that are not cached. Those sure to share a key share their cached bytes.
    pub(crate) fn of_plan(pipeline: &Pipeline, selected: &[bool], plan: &Plan) -> Self {
        let (mut total, mut seen, mut identities) = (Self::default(), HashSet::new(), Vec::<Digest>::new());
        for ((node, prospect), &selected) in pipeline.nodes.iter().zip(&plan.0).zip(selected) {
            let identity = prospect.key.unwrap_or_else(|| {
                let inputs = node
                    .inputs
                    .iter()
                    .map(|&(need, index)| plan.0[index].digest_for(need).unwrap_or(identities[index]));
                digest_of(&(node.job.fingerprint.key_with(&Default::default()), inputs.collect::<Vec<_>>()))
            });
            identities.push(identity);
            if selected && !prospect.is_cached() {
                total.results += node.job.footprint.results;
                total.cache += if seen.insert(identity) { node.job.footprint.cache } else { 0 };
            }
        }
        total
    }

    /// `reusable` bounds how much of `self.cache` may turn out to be there already.
    pub(crate) fn check(
        self,
        store: &Store,
        out: Option<&Path>,
        reusable: impl Fn() -> Result<u64>,
    ) -> Result<()> {
        if self.cache + self.results == 0 {
            return Ok(());
        }
        let (cache, mut beside) = (Disk::of(store.root()), 0);
        let refusal = |bytes: u64, folder: &Path, disk: &Disk| {
            let [bytes, free] = [bytes, disk.free_bytes].map(|bytes| ByteSize(bytes).display().si());
            format!(
                "not enough disk space: this needs about {bytes} in {}, and {free} is free",
                folder.display()
            )
        };
        if let Some((out, disk)) = out.and_then(|out| Some((out, Disk::of(out)?))) {
            ensure!(
                self.results <= disk.free_bytes,
                "{}; choose another --out",
                refusal(self.results, out, &disk)
            );
            beside = if cache.as_ref().is_some_and(|cache| cache.device == disk.device) {
                self.results
            } else {
                0
            };
        }
        let Some(disk) = cache.filter(|disk| self.cache + beside > disk.free_bytes) else { return Ok(()) };
        ensure!(
            self.cache.saturating_sub(reusable()?) + beside <= disk.free_bytes,
            "{}; make room with `lssflow cache gc`, or choose another --cache",
            refusal(self.cache + beside, store.root(), &disk)
        );
        Ok(())
    }
}
