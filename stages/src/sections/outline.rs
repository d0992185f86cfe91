//! What `nz` tells the stages downstream before anything runs.

use lssflow_cosmology::layout::DataLayout;
use lssflow_cosmology::parameters::{Galaxies, Parameter};
use lssflow_engine::Invalid;

pub struct Outline {
    pub layout: DataLayout,
    /// Whether one sample serves as sources and as lenses.
    pub is_shared: bool,
    /// The names of the source bins, and of the lens bins, if they are SACC tracers.
    pub tracers: [Option<Vec<String>>; 2],
}

impl Outline {
    /// Why these bins have no such parameter.
    pub fn objection(&self, parameter: Parameter) -> Option<String> {
        let DataLayout { source_bins, lens_bins, .. } = self.layout;
        let (bins, sample) = match parameter {
            Parameter::Shift(Galaxies::Both, bin) | Parameter::Width(Galaxies::Both, bin)
                if !self.is_shared =>
            {
                let stem = parameter.to_string().replace(&format!("_{bin}"), "");
                return Some(format!(
                    "sources and lenses are separate samples, so write `{stem}_source_{bin}` or `{stem}_lens_{bin}`"
                ));
            }
            Parameter::Bias(_)
            | Parameter::CountSlope(_)
            | Parameter::Shift(Galaxies::Lenses, _)
            | Parameter::Width(Galaxies::Lenses, _) => (lens_bins, "lens "),
            _ if parameter >= Parameter::AlignmentAmplitude => (source_bins, "source "),
            _ => return None,
        };
        let sample = if self.is_shared { "" } else { sample };
        (parameter.bin().unwrap_or(1) > bins).then(|| {
            format!("the model has no parameter `{parameter}`, because n(z) has {bins} {sample}bins")
        })
    }

    /// If any parameters are given, each must belong to a bin, and each lens bin must have a bias.
    pub fn check(&self, given: impl Iterator<Item = Parameter> + Clone) -> Result<(), Invalid> {
        if let Some((extra, objection)) =
            given.clone().find_map(|parameter| Some((parameter, self.objection(parameter)?)))
        {
            return Err(Invalid::section(&format!("parameters.{extra}"), objection)
                .help(format!("`{extra}: null` removes an inherited one")));
        }
        let (bins, is_empty) = (self.layout.lens_bins, given.clone().next().is_none());
        match (1..=bins)
            .map(Parameter::Bias)
            .find(|&bias| !is_empty && !given.clone().any(|parameter| parameter == bias))
        {
            Some(missing) => Err(Invalid::section(
                "parameters",
                format!("n(z) has {bins} bins of galaxy positions, but `{missing}` is missing"),
            )
            .help(
                "give each a galaxy bias, such as √(1 + z); for shear alone, put the n(z) under `sources:`",
            )),
            None => Ok(()),
        }
    }
}
