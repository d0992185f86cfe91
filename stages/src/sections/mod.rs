//! The shared sections of a pipeline file: `seed`, `parameters`, `correlated_priors`, and either
//! `model` with `survey` or `cmb`, or else `simulator`.

mod check;
pub mod cmb;
pub mod cuts;
pub mod entries;
pub mod gaussian;
mod outline;
pub mod response;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use lssflow_cosmology::cmb::parameters as cmb_parameters;
use lssflow_cosmology::cmb::telescope::Telescope;
use lssflow_cosmology::model::Model;
use lssflow_cosmology::parameters::{Derived, Parameter, Point, quantity_names};
use lssflow_cosmology::survey::Survey;
use lssflow_engine::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::own::{self, Own};
use cuts::UsedBins;
use entries::{Entry, Varied};
use gaussian::{Correlated, GaussianPriors};
pub use outline::Outline;

pub(crate) const MAX_TABLE_BYTES: u64 = 16 << 20;
/// Keys spell these out. The other parameters with a default appear only away from it.
const ALWAYS_LISTED: [Parameter; 5] = [
    Parameter::NeutrinoMass,
    Parameter::W0,
    Parameter::Wa,
    Parameter::AlignmentAmplitude,
    Parameter::AlignmentSlope,
];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Analysis {
    /// The seed of every stage that does not set its own.
    #[serde(default)]
    pub(crate) seed: u64,
    /// A bare number fixes a parameter; a mapping varies it.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Entry>")]
    parameters: IndexMap<String, Entry>,
    /// Gaussian priors on several parameters, each as `NAME: {file, parameters, mean}`.
    #[serde(default)]
    correlated_priors: BTreeMap<String, Correlated>,
    #[serde(default)]
    pub(crate) model: Model,
    #[serde(default)]
    pub(crate) survey: Survey,
    pub(crate) cmb: Option<Telescope>,
    simulator: Option<own::Section>,
    /// `simulator`, once checked.
    #[serde(skip)]
    pub(crate) own: Option<Arc<Own>>,
    /// `parameters`, once checked.
    #[serde(skip)]
    entries: BTreeMap<Parameter, Entry>,
    #[serde(skip)]
    gaussian: GaussianPriors,
    /// Many stages ask for it.
    #[serde(skip)]
    fiducial: OnceCell<Result<Theory, Invalid>>,
}

/// What the forward model needs. Its fields are named as in the file, for `status` to quote.
#[derive(Clone, Serialize)]
pub struct Theory {
    pub model: Model,
    pub parameters: Point,
}

/// The fiducial point, and the directions in which it is varied.
#[derive(Serialize)]
pub struct Variation {
    #[serde(flatten)]
    pub theory: Theory,
    pub varied: Vec<Parameter>,
    /// Those that the file varies, but that no data kept by the cuts depend on.
    pub dropped: Vec<Parameter>,
    /// On the varied parameters.
    pub gaussian_priors: GaussianPriors,
    /// The step of a derivative and the range to take it in, where those are not the model's.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub steps: BTreeMap<Parameter, (f64, [f64; 2])>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cmb: Option<Telescope>,
    #[serde(skip)]
    has_derived: bool,
}

impl Variation {
    /// The theory without the parameters that are varied. Dropped ones are at their fiducial values.
    pub fn fixed(&self) -> Theory {
        let mut theory = self.theory.clone();
        theory.parameters.0.retain(|parameter, _| !self.varied.contains(parameter));
        theory
    }

    /// Leaves out the response and its own parameters, unless it is `wanted`.
    pub fn with_response(mut self, wanted: bool) -> Result<Self, Invalid> {
        if wanted {
            return Ok(self);
        }
        let response = self
            .theory
            .model
            .response
            .take()
            .ok_or_else(|| Invalid::setting("response", "the model has none to leave out"))?;
        let is_kept = |parameter: Parameter| !response.own_parameters().contains(&parameter);
        self.varied.retain(|&parameter| is_kept(parameter));
        self.steps.retain(|&parameter, _| is_kept(parameter));
        (self.theory.parameters, self.gaussian_priors) =
            (self.theory.parameters.only(is_kept), self.gaussian_priors.only(&self.varied));
        if self.varied.is_empty() {
            Err(Invalid::setting("response", "without it, no parameter is varied"))
        } else {
            Ok(self)
        }
    }

    /// The varied parameters, then the derived values.
    pub fn names(&self) -> Vec<String> {
        let mut names = quantity_names(&self.varied, &self.theory.parameters);
        if !self.has_derived {
            names.truncate(self.varied.len());
        }
        names.extend(self.cmb.iter().flat_map(|_| cmb_parameters::derived(&self.varied)));
        names
    }
}

impl Analysis {
    /// For a stage that has no use beside a `cmb` section.
    pub(crate) fn refuse_cmb(&self) -> Result<(), Invalid> {
        let refusal = || Invalid::setting("", "this stage has no use in a pipeline with a `cmb` section");
        if self.cmb.is_some() { Err(refusal()) } else { Ok(()) }
    }

    /// For a stage that has no use beside the user's own simulator.
    pub(crate) fn require_built_in(&self) -> Result<(), Invalid> {
        let refusal =
            || Invalid::setting("", "this stage belongs to the built-in model, which `simulator` replaces");
        if self.own.is_some() { Err(refusal()) } else { Ok(()) }
    }

    /// The parameters that the file names, less those that only spell out a default.
    pub(crate) fn given(&self) -> impl Iterator<Item = Parameter> + Clone {
        self.entries.keys().copied()
    }

    /// Every parameter at its fiducial value.
    pub(crate) fn fiducial(&self) -> Result<Theory, Invalid> {
        self.fiducial.get_or_init(|| self.complete()).clone()
    }

    fn complete(&self) -> Result<Theory, Invalid> {
        let is_default = |(parameter, entry): &(&Parameter, &Entry)| matches!(entry, Entry::Fixed(value) if parameter.default() == Some(*value));
        let defaults = ALWAYS_LISTED
            .into_iter()
            .filter(|parameter| self.cmb.is_none() || parameter.is_cosmological())
            .filter_map(|parameter| Some((parameter, parameter.default()?)));
        let given = self
            .entries
            .iter()
            .filter(|entry| !is_default(entry))
            .map(|(&parameter, entry)| (parameter, entry.value()));
        let parameters = Point(defaults.collect()).with(given);
        self.cmb
            .map_or(Ok(()), |_| cmb::check_point(&parameters))
            .map_err(|message| Invalid::section("parameters", message))?;
        let mut needed = (Parameter::ALTERNATIVES.iter().map(|pair| &pair[..]))
            .filter(|pair| self.cmb.is_none() || pair[0] != Parameter::LnAmplitude)
            .chain([&[Parameter::SpectralIndex][..]]);
        if let Some(missing) =
            needed.find(|choices| !choices.iter().any(|choice| parameters.0.contains_key(choice)))
        {
            let (first, other) =
                (missing[0], missing.get(1).map(|other| format!(", nor has `{other}`")).unwrap_or_default());
            return Err(Invalid::section("parameters", format!("parameter `{first}` has no value{other}"))
                .help(format!("add `{first}: VALUE`, or `{first}: {{fiducial: VALUE}}` to vary it")));
        }
        parameters
            .universe()
            .and_then(|universe| universe.check())
            .map_err(|error| Invalid::section("parameters", error))?;
        Ok(Theory { model: self.model.clone(), parameters })
    }

    /// As [`Analysis::fiducial`], without the parameters that a prior will supply.
    pub(crate) fn fixed(&self) -> Result<Theory, Invalid> {
        let (mut theory, varied) = (self.fiducial()?, self.varied()?);
        theory.parameters.0.retain(|parameter, _| !varied.contains_key(parameter));
        Ok(theory)
    }

    fn all_varied(&self) -> BTreeMap<Parameter, &Varied> {
        let varied = self.entries.iter().filter_map(|(&parameter, entry)| match entry {
            Entry::Varied(varied) => Some((parameter, varied)),
            Entry::Fixed(_) => None,
        });
        varied.collect()
    }

    pub(crate) fn varied(&self) -> Result<BTreeMap<Parameter, &Varied>, Invalid> {
        let none = || {
            Invalid::section("parameters", "no parameter is varied").help("write one as `H0: {fiducial: 67}`")
        };
        Some(self.all_varied()).filter(|varied| !varied.is_empty()).ok_or_else(none)
    }

    /// Without an `outline`, nothing is known to be inert.
    pub(crate) fn variation(&self, outline: Option<&Arc<Outline>>) -> Result<Variation, Invalid> {
        let used =
            outline.map(|outline| UsedBins::new(&self.survey, &outline.layout, self.model.galaxy_bias));
        let (varied, dropped): (Vec<_>, _) = self
            .varied()?
            .into_keys()
            .partition(|&parameter| used.as_ref().is_none_or(|used| used.depend_on(parameter)));
        if varied.is_empty() {
            return Err(Invalid::section(
                "survey",
                "the data that it keeps depend on none of the varied parameters",
            ));
        }
        let steps = self.varied()?.into_iter().filter_map(|(parameter, varied)| {
            Some((parameter, (varied.step(parameter)?, varied.allowed(parameter))))
        });
        Ok(Variation {
            steps: steps.collect(),
            cmb: self.cmb,
            has_derived: self.own.is_none() && self.cmb.is_none(),
            theory: self.fiducial()?,
            gaussian_priors: self.gaussian.only(&varied),
            varied,
            dropped,
        })
    }

    /// The LaTeX label of each varied and derived quantity.
    pub(crate) fn labels(&self) -> Result<BTreeMap<String, String>, Invalid> {
        let derived = Derived::ALL.map(|derived| (derived.name().into(), derived.label().into()));
        let of_cmb = BTreeMap::from_iter(self.cmb.iter().flat_map(|_| cmb_parameters::labels()));
        let varied = self.varied()?.into_iter().map(|(parameter, varied)| {
            let given = varied.label.as_ref().or(of_cmb.get(&parameter.to_string())).cloned();
            (parameter.to_string(), given.unwrap_or_else(|| parameter.describe().label))
        });
        Ok(derived.into_iter().chain(of_cmb.clone()).chain(varied).collect())
    }
}
