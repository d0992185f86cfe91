//! The names of pipelines, stages and variants, all of which become folders.

use crate::{BASE, COMPARISON, Digest, Invalid};

const MAX_NAME_BYTES: usize = 100;

/// A name cannot hold separators or dots that would lead elsewhere.
pub(crate) fn check_name(name: &str) -> Result<(), Invalid> {
    if name.chars().all(is_plain)
        && (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.starts_with(['.', '-'])
    {
        return Ok(());
    }
    Err(Invalid::setting("", format!("`{name}` cannot be a folder's name")).help(format!(
        "use up to {MAX_NAME_BYTES} letters, digits and _ - . +, and start with a letter or digit"
    )))
}

fn is_plain(character: char) -> bool {
    character.is_alphanumeric() || "_-.+".contains(character)
}

/// Any text will do that makes one visible folder.
pub(crate) fn check_variant_name(name: &str) -> Result<(), Invalid> {
    let refuse = |cause: &str| {
        Err(Invalid::setting("", format!("`{}` cannot be a variant's name: {cause}", name.escape_debug())))
    };
    if name.contains(['/', '\\']) || name.contains(char::is_control) || name.starts_with('.') {
        refuse("it names a folder, so it cannot start with a dot or hold a slash or a control character")
    } else if name.trim() != name || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        refuse(&format!("use 1 to {MAX_NAME_BYTES} bytes, with no space at either end"))
    } else if [BASE, COMPARISON].contains(&name.to_lowercase().as_str()) {
        refuse("the sweep itself uses that folder")
    } else {
        Ok(())
    }
}

/// `text` with only the characters that any name may hold, and short enough for one.
pub(crate) fn plain_name(text: &str) -> String {
    let name = text.replace(|character| !is_plain(character), "_");
    match name.len() > MAX_NAME_BYTES {
        true => format!(
            "{}_{:.8}",
            &name[..name.floor_char_boundary(MAX_NAME_BYTES - 9)],
            Digest::of(text.as_bytes())
        ),
        false => name,
    }
}

/// `<variant>/<stage>` or `<stage>`.
pub(crate) fn label(variant: Option<&str>, stage: &str) -> String {
    variant.map_or_else(|| stage.to_owned(), |variant| format!("{variant}/{stage}"))
}
