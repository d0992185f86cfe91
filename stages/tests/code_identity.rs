//! A kind names its code by hand, in `code!`. A file that it leaves out would give stale results.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

/// The text of each file in `kinds/`, by its stem.
fn sources() -> BTreeMap<String, String> {
    let entries = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/kinds")).unwrap();
    let mut sources = BTreeMap::new();
    for path in entries.map(|entry| entry.unwrap().path()) {
        assert!(!path.is_dir(), "{} would enter every key", path.display());
        if path.extension().is_some_and(|extension| extension == "rs") {
            let stem = path.file_stem().unwrap().to_string_lossy().into_owned();
            sources.insert(stem, fs::read_to_string(path).unwrap());
        }
    }
    sources
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric() && character != '_')
        .filter(|word| !word.is_empty())
}

/// The files and crates in a source's `code!`.
fn named(source: &str) -> Option<BTreeSet<&str>> {
    Some(words(source.split_once("code!(")?.1.split_once(')')?.0).collect())
}

/// What follows each `super::`: one name, or a list of them.
fn imports(source: &str) -> impl Iterator<Item = &str> {
    source.split("super::").skip(1).flat_map(|path| match path.strip_prefix('{') {
        Some(list) => Vec::from_iter(words(list.split_once('}').unwrap().0)),
        None => Vec::from_iter(words(path).next()),
    })
}

#[test]
fn each_kind_names_every_file_that_it_reaches() {
    let sources = sources();
    for (kind, source) in sources.iter().filter(|(_, source)| source.contains("impl Stage for")) {
        // `command` is keyed on its program alone.
        let Some(named) = named(source) else { continue };
        assert!(named.contains(kind.as_str()), "{kind} does not name itself");
        for (file, text) in named.iter().filter_map(|&name| sources.get_key_value(name)) {
            for used in imports(text).filter(|&name| sources.contains_key(name)) {
                assert!(named.contains(used), "{kind} does not name {used}, which {file} uses");
            }
        }
    }
}

#[test]
fn editing_a_plot_reruns_no_simulation_training_or_sampler() {
    let sources = sources();
    for kind in ["emulator", "simulations", "noise", "pca", "train", "truncation", "bnn", "mh", "nested"] {
        for name in named(&sources[kind]).unwrap() {
            let text = sources.get(name).map_or(name, String::as_str);
            assert!(!text.contains("lssflow_report"), "{kind} is keyed on plots, through {name}");
        }
    }
}
