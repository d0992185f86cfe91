//! What an outside program printed.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;

use anyhow::Result;

/// Of a longer log, the end is kept.
const MAX_BYTES: u64 = 16 << 20;
const QUOTED_LINES: usize = 12;
const QUOTED_WIDTH: usize = 400;

pub struct Log(File);

impl Log {
    /// The file must be open for reading too.
    pub fn new(file: File) -> Self {
        Self(file)
    }

    /// Another handle, which shares its place in the file.
    pub fn writer(&self) -> Result<File> {
        Ok(self.0.try_clone()?)
    }

    pub fn say(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.0, "[lssflow] {line}")?)
    }

    pub fn clear(&mut self) -> Result<()> {
        Ok(self.0.set_len(0).and_then(|()| self.0.rewind())?)
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        let skipped = self.0.metadata()?.len().saturating_sub(MAX_BYTES);
        let mut bytes = vec![0; (self.0.metadata()?.len() - skipped).min(MAX_BYTES) as usize];
        self.0.read_exact_at(&mut bytes, skipped)?;
        if skipped > 0 {
            bytes.splice(..0, format!("[lssflow] the first {skipped} bytes are left out\n").into_bytes());
        }
        Ok(bytes)
    }

    /// Its last lines, to follow an error's cause. They cannot steer the terminal.
    pub fn ending(&self) -> Result<String> {
        let bytes = self.bytes()?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.lines().rev().filter(|line| !line.trim().is_empty()).take(QUOTED_LINES);
        let quote = |line: &str| format!("\n  | {:.QUOTED_WIDTH$}", line.replace(char::is_control, " "));
        Ok(lines.map(quote).collect::<Vec<_>>().into_iter().rev().collect())
    }
}
