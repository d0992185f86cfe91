//! Checks the shared sections, and reads the files that they name.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use lssflow_cosmology::cmb::parameters as cmb_parameters;
use lssflow_cosmology::model::{Luminosity, Model};
use lssflow_cosmology::parameters::{Parameter, Point};
use lssflow_cosmology::response::Response;
use lssflow_cosmology::survey::Survey;
use lssflow_engine::{Files, Invalid, Sections, digest_of};
use lssflow_formats::grid::Grid;

use super::entries::{Entry, objection, parse_parameter};
use super::{Analysis, MAX_TABLE_BYTES, Outline, Theory, cmb, response};
use crate::sections::gaussian::GaussianPriors;
use crate::{own, solvers};

/// Reads the table if a file is named, and checks it.
fn resolve_luminosity(luminosity: &mut Luminosity, files: &Files) -> Result<(), Invalid> {
    const SETTING: &str = "model.luminosity";
    let (name, rows) = match &*luminosity {
        Luminosity::Table(rows) => (String::new(), rows.clone()),
        Luminosity::File(name) => {
            let refuse =
                |cause: &dyn std::fmt::Display| Invalid::section(SETTING, format!("{name}: {cause}"));
            let Grid { values, .. } = Grid::parse(&files.read_bytes(SETTING, name, MAX_TABLE_BYTES)?)
                .map_err(|error| refuse(&error))?;
            if values.ncols() != 2 {
                return Err(refuse(&format!("expected two columns, z and ⟨L⟩/L*, found {}", values.ncols())));
            }
            (format!("{name}: "), values.rows().into_iter().map(|row| [row[0], row[1]]).collect())
        }
    };
    let is_bad = |&row: &usize| rows[row][1] <= 0.0 || (row > 0 && rows[row][0] <= rows[row - 1][0]);
    if let Some(row) = (0..rows.len()).find(is_bad) {
        return Err(Invalid::section(
            SETTING,
            format!(
                "{name}row {} is {:?}, but z must increase and the ratio be positive",
                row + 1,
                rows[row]
            ),
        ));
    } else if rows.len() < 2 {
        return Err(Invalid::section(SETTING, format!("{name}expected at least two rows")));
    }
    *luminosity = Luminosity::Table(rows);
    Ok(())
}

impl Sections for Analysis {
    type Outline = Arc<Outline>;

    fn check(&mut self, files: &Files) -> Result<(), Invalid> {
        if let Some((name, _)) = self.parameters.iter().find(|(_, entry)| entry.value().is_nan()) {
            return Err(Invalid::section(&format!("parameters.{name}"), "`fiducial` is missing")
                .help("give that, or a `prior`"));
        }
        match self.simulator.take() {
            Some(section) => self.check_own(&section, files)?,
            None => self.check_built_in(files)?,
        }
        self.gaussian = GaussianPriors::new(&self.all_varied(), &self.correlated_priors, files)?;
        Ok(())
    }
}

impl Analysis {
    fn check_own(&mut self, section: &own::Section, files: &Files) -> Result<(), Invalid> {
        if let Some((name, _)) = [
            ("model", self.model != Model::default()),
            ("survey", self.has_survey()),
            ("cmb", self.cmb.is_some()),
        ]
        .into_iter()
        .find(|section| section.1)
        {
            return Err(Invalid::section(name, "`simulator` takes the place of the built-in model")
                .help("remove one of the two"));
        }
        let (mut columns, mut fixed, mut all) = (Vec::new(), Point::default(), Point::default());
        for (name, mut entry) in std::mem::take(&mut self.parameters) {
            let refuse = |message: String| Invalid::section(&format!("parameters.{name}"), message);
            let parameter = Parameter::named(&name).map_err(|error| refuse(error.to_string()))?;
            match &mut entry {
                Entry::Fixed(value) => drop(fixed.0.insert(parameter, *value)),
                Entry::Varied(varied) => {
                    varied.limits = Some([f64::MIN, f64::MAX]);
                    varied.check(parameter)?;
                }
            }
            columns.push(parameter);
            all.0.insert(parameter, entry.value());
            self.entries.insert(parameter, entry);
        }
        self.fiducial = OnceCell::from(Ok(Theory { model: Model::default(), parameters: all }));
        self.own = Some(section.resolve(columns, fixed, files)?.into());
        Ok(())
    }

    fn has_survey(&self) -> bool {
        digest_of(&self.survey) != digest_of(&Survey::default())
    }

    /// Refuses those of `model.options` that the solver cannot be handed.
    fn check_options(&self) -> Result<(), Invalid> {
        for name in self.model.options.keys() {
            let is_parameter =
                self.parameters.contains_key(name).then(|| format!("`{name}` is also under `parameters`"));
            if let Some(objection) = solvers::objection(name, self.model.solver)
                .or(is_parameter)
                .or(self.cmb.and_then(|_| cmb::objection(name, self.model.solver)))
            {
                return Err(Invalid::section("model.options", objection));
            }
        }
        Ok(())
    }

    /// Moves each of `parameters` to `entries`, once it suits the built-in model.
    fn check_parameters(&mut self) -> Result<(), Invalid> {
        let limits = BTreeMap::from_iter(self.model.response.iter().flat_map(Response::ranges));
        let is_missing = |parameter: &&Parameter| {
            parameter.default().is_none() && !self.parameters.contains_key(&parameter.to_string())
        };
        if let Some(missing) = limits.keys().find(is_missing) {
            return Err(Invalid::section(
                "model.response",
                format!("it depends on `{missing}`, which `parameters` lacks"),
            ));
        }
        let mut point = Point::default();
        // By name, so that which of two rivals is refused does not depend on their order.
        self.parameters.sort_keys();
        for (name, mut entry) in std::mem::take(&mut self.parameters) {
            let refuse = |message| Invalid::section(&format!("parameters.{name}"), message);
            let parameter = match self.cmb {
                Some(_) => cmb::parse_parameter(&name, entry.value(), &self.model, refuse)?,
                None => parse_parameter(&name, entry.value(), (&self.model, self.model.solver), refuse)?,
            };
            match &mut entry {
                Entry::Varied(varied) => {
                    limits.get(&parameter).map_or(Ok(()), |&limits| varied.confine(parameter, limits))?;
                    if let Some((_, range)) =
                        cmb_parameters::OWN.into_iter().find(|own| self.cmb.is_some() && own.0 == name)
                    {
                        varied.limits = Some(range);
                    }
                    varied.check(parameter)?
                }
                Entry::Fixed(value) if parameter.bin().is_none() && parameter.default() == Some(*value) => {
                    continue;
                }
                Entry::Fixed(_) => {}
            }
            if let Some(objection) = objection(parameter, &self.model, &point) {
                return Err(refuse(objection).help("`null` removes an inherited parameter"));
            }
            point.0.insert(parameter, entry.value());
            self.entries.insert(parameter, entry);
        }
        Ok(())
    }

    fn check_built_in(&mut self, files: &Files) -> Result<(), Invalid> {
        if self.cmb.is_some() && self.has_survey() {
            return Err(Invalid::section("survey", "`cmb` takes the place of a galaxy survey")
                .help("remove one of the two"));
        }
        self.cmb.as_mut().map_or(Ok(()), |telescope| cmb::check(telescope, &self.model))?;
        self.check_options()?;
        self.model.luminosity.as_mut().map_or(Ok(()), |luminosity| resolve_luminosity(luminosity, files))?;
        if let Some(Response::File(table)) = &mut self.model.response {
            response::read(table, files)?;
        }
        self.check_parameters()?;
        let ell = self.model.ell;
        if ell.min >= ell.max {
            return Err(Invalid::section(
                "model.ell",
                format!("min, {}, is not below max, {}", ell.min, ell.max),
            ));
        }
        Ok(())
    }
}
