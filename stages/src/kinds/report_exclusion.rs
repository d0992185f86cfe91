//! The report's figure of what each method excludes in a plane of two parameters.

use std::collections::BTreeMap;

use anyhow::Result;
use lssflow_cosmology::parameters::Parameter;
use lssflow_engine::{Invalid, Setup};
use lssflow_formats::grid::Grid;
use lssflow_report::Figure;
use lssflow_report::exclusion::{Overlay, exclusion};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::corners::{self, Finding};
use crate::Analysis;
use crate::sections::MAX_TABLE_BYTES;

const MASS: f64 = 0.95;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The x and y of a figure of the 95% regions alone. Default: log10_Gamma and log10_vk, if they vary.
    parameters: Option<[String; 2]>,
    /// Curves to draw over it, as `LABEL: FILE`, each with the columns x and y.
    overlays: BTreeMap<String, String>,
}

#[derive(Serialize)]
pub struct Plane {
    parameters: [String; 2],
    overlays: Vec<Overlay>,
}

impl Settings {
    pub fn resolve(&self, setup: &Setup<Analysis>) -> Result<Option<Plane>, Invalid> {
        let names = setup.sections.variation(None)?.names();
        let parameters =
            self.parameters.clone().unwrap_or([Parameter::DecayRate, Parameter::DecayKick].map(String::from));
        if let Some(name) = parameters.iter().find(|name| !names.contains(name)) {
            let unknown = Invalid::setting(
                "exclusion.parameters",
                format!("`{name}` is not a varied or derived parameter"),
            );
            return if self.parameters.is_none() && self.overlays.is_empty() {
                Ok(None)
            } else {
                Err(unknown.suggest(name, &names))
            };
        } else if parameters[0] == parameters[1] {
            return Err(Invalid::setting("exclusion.parameters", "the two must differ"));
        }
        let overlay = |(label, file): (&String, &String)| {
            let setting = format!("exclusion.overlays.{label}");
            let refuse =
                |cause: &dyn std::fmt::Display| Invalid::setting(&setting, format!("{file}: {cause}"));
            let Grid { values, names, .. } =
                Grid::parse(&setup.files.read_bytes(&setting, file, MAX_TABLE_BYTES)?)
                    .map_err(|error| refuse(&error))?;
            if values.ncols() != 2 || values.nrows() < 2 {
                return Err(refuse(&format!(
                    "expected rows of {} and {}, found {} × {} numbers",
                    parameters[0],
                    parameters[1],
                    values.nrows(),
                    values.ncols()
                )));
            }
            let x = usize::from(names.last().is_some_and(|name| name.eq_ignore_ascii_case(&parameters[0])));
            Ok(Overlay {
                label: label.clone(),
                points: values.rows().into_iter().map(|row| [row[x], row[1 - x]]).collect(),
            })
        };
        Ok(Some(Plane { overlays: self.overlays.iter().map(overlay).collect::<Result<_, _>>()?, parameters }))
    }
}

impl Plane {
    /// `None` if no method has this pair.
    pub fn figure(&self, findings: &[Finding], labels: &BTreeMap<String, String>) -> Result<Option<Figure>> {
        let names = self.parameters.each_ref().map(String::as_str);
        let regions =
            findings.iter().filter_map(|finding| Some((finding.title(), finding.surface(names, [MASS; 2])?)));
        let regions: Vec<_> = regions.collect();
        let axis = |name: &str| {
            let bounds = findings.iter().find_map(|finding| finding.method.bounds.get(name)).copied();
            (corners::quantity(name, findings, labels), bounds)
        };
        Ok((!regions.is_empty()).then(|| exclusion(names.map(axis), &regions, &self.overlays)).transpose()?)
    }
}
