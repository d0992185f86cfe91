//! Reading the user's files within a limit, and finding the way between paths.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// A UTF-8 file without its byte-order mark.
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    text_of(read_bytes(path, max_bytes)?)
}

pub fn read_bytes(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(io::Error::other(format!("it is larger than the limit of {} MiB", max_bytes >> 20)));
    }
    Ok(bytes)
}

pub fn text_of(bytes: Vec<u8>) -> io::Result<String> {
    let text = String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The way from `folder` to `path`, through no symbolic link. Neither need exist.
pub fn relative_path(path: &Path, folder: &Path) -> String {
    let resolved = |path: &Path| {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let real = path
            .ancestors()
            .find_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)));
        real.unwrap_or(path)
    };
    pathdiff::diff_paths(resolved(path), resolved(folder))
        .unwrap_or_else(|| resolved(path))
        .to_string_lossy()
        .into_owned()
}
