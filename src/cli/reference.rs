//! `lssflow stages`: the reference, as Markdown, from the settings' own types.

use serde_json::Value;

use super::output::columns;
use super::registry;
use crate::engine::cluster::Resources;
use crate::engine::{BadInput, Invalid, Kind, Scope, SweepSection, Sweepable, schema};
use crate::stages::Analysis;

fn settings_table(schema: &Value) -> String {
    let settings = schema::settings(schema);
    if settings.is_empty() {
        return "No settings.\n".into();
    }
    let rows = settings.into_iter().map(|setting| {
        [format!("`{}`", setting.name), setting.allowed, setting.default.unwrap_or_default(), setting.about]
    });
    let rows = [["Setting", "Allowed", "Default", "Meaning"], ["---"; 4]]
        .map(|row| row.map(String::from))
        .into_iter()
        .chain(rows);
    columns(&rows.map(|row| row.map(|cell| format!("| {cell}")).to_vec()).collect::<Vec<_>>())
}

fn describe_kind(kind: &Kind<Analysis>) -> String {
    let needs = |scopes: &[Scope]| {
        let needs = kind.needs.iter().filter(|need| scopes.contains(&need.scope));
        needs
            .map(|need| format!("{}{}", need.artefact, if need.required { "" } else { " (if any)" }))
            .collect::<Vec<_>>()
    };
    let lists = [
        ("Reads from `needs`", needs(&[Scope::Listed, Scope::EachListed, Scope::Exports])),
        ("Reads from upstream", needs(&[Scope::Upstream, Scope::Lineage])),
        ("Makes", kind.makes.iter().map(|name| name.to_string()).collect()),
    ];
    let lists = lists
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(title, names)| format!("- {title}: {}\n", names.join(", ")));
    let schema = (kind.schema)();
    format!(
        "## {}\n\n{}\n\n{}\n{}",
        kind.name,
        schema::about(schema),
        lists.collect::<String>(),
        settings_table(schema)
    )
}

pub fn describe(only: Option<&str>) -> Result<String, BadInput> {
    let comparison = Kind::of::<<Analysis as Sweepable>::Comparison>();
    let kinds = Vec::from_iter(registry().kinds.iter().chain([&comparison]));
    let Some(name) = only else {
        let (sweep, profile) = (schema::schema_of::<SweepSection>(), schema::schema_of::<Resources>());
        let shared = format!(
            "# Settings reference\n\n## Shared sections\n\n{}\n## sweep\n\n{}\n\n{}",
            settings_table(schema::schema_of::<Analysis>()),
            schema::about(sweep),
            settings_table(sweep)
        );
        return Ok([shared]
            .into_iter()
            .chain(kinds.iter().copied().map(describe_kind))
            .chain([format!("## Slurm profile\n\n{}\n\n{}", schema::about(profile), settings_table(profile))])
            .collect::<Vec<_>>()
            .join("\n"));
    };
    let unknown = || {
        Invalid::setting("", format!("unknown kind `{name}`"))
            .suggest(name, kinds.iter().map(|kind| kind.name))
            .into()
    };
    kinds.iter().copied().find(|kind| kind.name == name).map(describe_kind).ok_or_else(unknown)
}
