//! `lssflow cache`

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::options::CacheOption;
use super::output::{columns, pretty, print, size};
use super::progress::Display;
use super::transfer::Selection;
use crate::engine::cache::{Inventory, Policy, Project};
use crate::engine::{BadInput, Digest, Store, relative_path};

#[derive(Args)]
pub struct CacheCommand {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    cache: CacheOption,
    /// Print the outcome as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Show what the cache holds, and which pipelines need it
    List,
    /// Check every byte, and set aside what is damaged
    Verify,
    /// Free space. By default, remove what the last run of no pipeline needs
    Gc(Rules),
    /// Copy to a remote what it lacks
    Push {
        #[command(flatten)]
        selection: Selection,
        /// Also replace what it has, which repairs damage
        #[arg(long)]
        force: bool,
    },
    /// Copy from a remote what the cache lacks
    Pull(Selection),
}

#[derive(Args)]
struct Rules {
    /// Remove what the last run of no pipeline needs
    #[arg(long)]
    unreachable: bool,
    /// Remove what has served no run for this long, as in 30d or 12h
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// Shrink to this size, as in 20GB: first what is unreachable, then the least recently used
    #[arg(long, value_name = "SIZE")]
    max_size: Option<ByteSize>,
    /// Let go of what this pipeline file needs; may be repeated
    #[arg(long, value_name = "FILE")]
    forget: Vec<PathBuf>,
    /// Say what would go, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// A path that is stored relative to the cache, from here.
fn from_here(store: &Store, path: &str) -> String {
    let mut whole = store.root().canonicalize().unwrap_or_default();
    for part in std::path::Path::new(path).components() {
        if part == std::path::Component::ParentDir { _ = whole.pop() } else { whole.push(part) }
    }
    relative_path(&whole, ".".as_ref())
}

/// The size and the last use of some records.
fn usage(inventory: &Inventory, keys: &[Digest]) -> (u64, String) {
    let last =
        keys.iter().map(|key| inventory.entries[key].last_used).max().unwrap_or(SystemTime::UNIX_EPOCH);
    (
        inventory.bytes_of(keys.iter().copied()),
        humantime::format_rfc3339_seconds(last.max(SystemTime::UNIX_EPOCH)).to_string(),
    )
}

/// JSON objects with the same keys, as a table for people.
fn table(rows: &[Value]) -> String {
    let Some(first) = rows.first().and_then(Value::as_object) else { return String::new() };
    let cell = |(name, value): (&String, &Value)| match value {
        Value::String(text) => text.clone(),
        Value::Bool(exists) => if *exists { "yes" } else { "no" }.into(),
        _ => value.as_u64().filter(|_| name == "bytes").map_or(value.to_string(), size),
    };
    let heading = first.keys().map(|name| name.replace("bytes", "size").replace('_', " ")).collect();
    let rows = rows.iter().filter_map(Value::as_object).map(|row| row.iter().map(cell).collect());
    columns(&[heading].into_iter().chain(rows).collect::<Vec<_>>()) + "\n"
}

fn kind_rows(inventory: &Inventory, needed: &HashSet<Digest>) -> Vec<Value> {
    let mut kinds = BTreeMap::<&str, Vec<Digest>>::new();
    inventory.entries.iter().for_each(|(&key, entry)| kinds.entry(&entry.kind).or_default().push(key));
    let rows = kinds.iter().map(|(kind, keys)| {
        let (bytes, last_used) = usage(inventory, keys);
        let needed = keys.iter().filter(|key| needed.contains(key)).count();
        json!({"kind": kind, "records": keys.len(), "needed": needed, "bytes": bytes, "last_used": last_used})
    });
    rows.collect()
}

fn project_row(store: &Store, inventory: &Inventory, project: &Project) -> Value {
    let (bytes, last_used) = usage(inventory, &Vec::from_iter(inventory.with_parts(project.keys())));
    json!({
        "pipeline": from_here(store, &project.file),
        "exists": store.root().join(&project.file).exists(),
        "results": from_here(store, &project.out),
        "bytes": bytes,
        "last_used": last_used,
    })
}

fn record_rows(inventory: &Inventory, needed: &HashSet<Digest>) -> Vec<Value> {
    let rows = BTreeMap::from_iter(&inventory.entries).into_iter().map(|(key, entry)| {
        let ((bytes, last_used), needed) = (usage(inventory, &[*key]), needed.contains(key));
        json!({"key": key, "kind": entry.kind, "needed": needed, "bytes": bytes, "last_used": last_used})
    });
    rows.collect()
}

fn list(store: &Store, json: bool) -> Result<String> {
    let inventory = store.inventory()?;
    let needed = inventory.needed();
    let kinds = kind_rows(&inventory, &needed);
    let mut projects =
        Vec::from_iter(inventory.projects.iter().map(|project| project_row(store, &inventory, project)));
    projects.sort_by_key(Value::to_string);
    let total = inventory.total_bytes();
    let unreachable = total - inventory.bytes_of(needed.iter().copied());
    if json {
        return pretty(&json!({
            "bytes": total,
            "unreachable_bytes": unreachable,
            "kinds": kinds,
            "pipelines": projects,
            "records": record_rows(&inventory, &needed),
        }));
    }
    let summary = format!(
        "{} holds {} in {} records. `lssflow cache gc` would free {}.",
        store.root().display(),
        size(total),
        inventory.entries.len(),
        size(unreachable)
    );
    Ok(format!("{}{}{summary}\n", table(&kinds), table(&projects)))
}

fn verify(store: &Store, json: bool) -> Result<ExitCode> {
    let verified = store.verify()?;
    let (damaged, missing) = (verified.damaged.len(), verified.missing.len());
    verified
        .missing
        .iter()
        .for_each(|digest| eprintln!("object {digest} is missing, and will be recomputed"));
    let printed = print(&match json {
        true => pretty(&serde_json::to_value(&verified)?)?,
        false => format!(
            "Checked {} records and {} objects, {}: {damaged} damaged, {missing} missing.\n",
            verified.records,
            verified.objects,
            size(verified.bytes)
        ),
    });
    if damaged + missing > 0 { Ok(ExitCode::FAILURE) } else { printed }
}

/// Pipeline files as the cache names them.
fn known_pipelines(store: &Store, files: &[PathBuf]) -> Result<Vec<String>> {
    let projects = if files.is_empty() { vec![] } else { store.inventory()?.projects };
    let known = |file: &PathBuf| {
        let name = relative_path(file, store.root());
        if projects.iter().any(|project| project.file == name) {
            return Ok(name);
        }
        let file = file.display();
        Err(BadInput(format!(
            "--forget: the cache knows no pipeline {file}; `lssflow cache list` shows them"
        ))
        .into())
    };
    files.iter().map(known).collect()
}

fn collect(store: &Store, rules: &Rules, json: bool) -> Result<String> {
    let collected = store.collect(&Policy {
        unreachable: rules.unreachable || (rules.older_than.is_none() && rules.max_size.is_none()),
        older_than: rules.older_than,
        max_bytes: rules.max_size.map(|size| size.0),
        forget: known_pipelines(store, &rules.forget)?,
        dry_run: rules.dry_run,
    })?;
    if json {
        let mut value = serde_json::to_value(&collected)?;
        value["dry_run"] = rules.dry_run.into();
        return pretty(&value);
    }
    let kinds: Vec<Vec<String>> =
        collected.records.iter().map(|(kind, count)| vec![kind.clone(), count.to_string()]).collect();
    let (verb, count) =
        (if rules.dry_run { "Would remove" } else { "Removed" }, collected.records.values().sum::<usize>());
    let mut text = format!(
        "{}{verb} {count} records and {} objects, {}, leaving {}.\n",
        columns(&kinds),
        collected.objects,
        size(collected.freed_bytes),
        size(collected.kept_bytes)
    );
    if collected.needed_records > 0 {
        text += &format!(
            "{} of those records are behind some pipeline's last results, and its next run recomputes them.\n",
            collected.needed_records
        );
    }
    if collected.live_runs > 0 {
        text += &format!("All that {} runs in progress use is spared.\n", collected.live_runs);
    }
    Ok(text)
}

impl CacheCommand {
    pub fn execute(&self, display: &Display) -> Result<ExitCode> {
        let store = self.cache.open()?;
        if !store.exists()
            && std::fs::read_dir(store.root()).is_ok_and(|mut entries| entries.next().is_some())
        {
            return Err(BadInput(format!(
                "{} is not an lssflow cache: it has no `format` file",
                store.root().display()
            ))
            .into());
        }
        match &self.action {
            Action::List => print(&list(&store, self.json)?),
            Action::Verify => verify(&self.cache.open_with_remote()?, self.json),
            Action::Gc(rules) => print(&collect(&store, rules, self.json)?),
            Action::Push { selection, force } => {
                selection.push(store, &self.cache, *force, display, self.json)
            }
            Action::Pull(selection) => selection.pull(store, &self.cache, display, self.json),
        }
    }
}
