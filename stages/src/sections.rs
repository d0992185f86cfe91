//! The shared sections of a pipeline file: `seed`, `parameters`, `model` and `survey`.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use lssflow_cosmology::layout::DataLayout;
use lssflow_cosmology::model::Model;
use lssflow_cosmology::parameters::{Derived, Parameter, Point};
use lssflow_cosmology::survey::Survey;
use lssflow_engine::{Invalid, Sections};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cuts::UsedBins;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Analysis {
    /// The seed of every stage that does not set its own.
    #[serde(default)]
    pub(crate) seed: u64,
    /// A bare number fixes a parameter; a mapping varies it.
    #[serde(default)]
    parameters: BTreeMap<String, Entry>,
    #[serde(default)]
    pub(crate) model: Model,
    #[serde(default)]
    pub(crate) survey: Survey,
    /// Many stages ask for it.
    #[serde(skip)]
    fiducial: OnceCell<Result<Theory, Invalid>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Entry {
    Fixed(f64),
    Varied(Varied),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Varied {
    pub fiducial: f64,
    /// The bounds of a uniform prior, in place of those from the Fisher matrix.
    pub prior: Option<[f64; 2]>,
    /// Bounds that the prior is clipped to, inside the physical range.
    pub range: Option<[f64; 2]>,
    /// LaTeX, for figures.
    pub label: Option<String>,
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
}

impl Variation {
    /// The theory without the parameters that are varied. Dropped ones are at their fiducial values.
    pub fn fixed(&self) -> Theory {
        let mut theory = self.theory.clone();
        theory.parameters.0.retain(|parameter, _| !self.varied.contains(parameter));
        theory
    }
}

/// Checks a parameter's name and value. `refuse` places the error.
pub(crate) fn parse_parameter(
    name: &str,
    value: f64,
    refuse: impl Fn(String) -> Invalid,
) -> Result<Parameter, Invalid> {
    let known = Parameter::all(1).map(|parameter| parameter.to_string());
    let parameter: Parameter = name.parse().map_err(|error: lssflow_cosmology::Error| match Derived::ALL
        .map(Derived::name)
        .contains(&name)
    {
        true => refuse(format!("`{name}` is derived from the other parameters, so it cannot be set")),
        false => refuse(error.to_string()).suggest(name, known),
    })?;
    parameter.check(value).map_err(|error| refuse(error.to_string()))?;
    Ok(parameter)
}

impl Entry {
    fn value(&self) -> f64 {
        match self {
            Self::Fixed(value) | Self::Varied(Varied { fiducial: value, .. }) => *value,
        }
    }
}

impl Varied {
    fn check(&self, parameter: Parameter) -> Result<(), Invalid> {
        for (key, bounds) in [("range", self.range), ("prior", self.prior)] {
            let Some([low, high]) = bounds else { continue };
            let refuse =
                |message: String| Err(Invalid::section(&format!("parameters.{parameter}.{key}"), message));
            let [least, most] = self.allowed(parameter);
            if low >= high {
                return refuse(format!("{low} is not below {high}"));
            } else if !(low..=high).contains(&self.fiducial) {
                return refuse(format!("the fiducial value, {}, is outside {low} to {high}", self.fiducial));
            } else if low.max(least) >= high.min(most) {
                return refuse(format!("none of it lies inside the range {least} to {most}"));
            }
        }
        Ok(())
    }

    /// The physical range, narrowed by the user's.
    pub fn allowed(&self, parameter: Parameter) -> [f64; 2] {
        let [low, high] = parameter.describe().range;
        self.range.map_or([low, high], |range| [range[0].max(low), range[1].min(high)])
    }
}

impl Sections for Analysis {
    type Outline = Arc<DataLayout>;
    fn check(&self) -> Result<(), Invalid> {
        for (name, entry) in &self.parameters {
            let parameter = parse_parameter(name, entry.value(), |message| {
                Invalid::section(&format!("parameters.{name}"), message)
            })?;
            if let Entry::Varied(varied) = entry {
                varied.check(parameter)?;
            }
        }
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

impl Analysis {
    fn entries(&self) -> impl Iterator<Item = (Parameter, &Entry)> {
        self.parameters.iter().filter_map(|(name, entry)| Some((name.parse().ok()?, entry)))
    }

    /// Every parameter at its fiducial value, with defaults spelt out.
    pub(crate) fn fiducial(&self) -> Result<Theory, Invalid> {
        self.fiducial.get_or_init(|| self.complete()).clone()
    }

    fn complete(&self) -> Result<Theory, Invalid> {
        let given = Point(self.entries().map(|(parameter, entry)| (parameter, entry.value())).collect());
        let refuse = |error: lssflow_cosmology::Error| Invalid::section("parameters", error);
        let missing = |parameter| {
            move |error| {
                refuse(error).help(format!(
                    "add `{parameter}: VALUE`, or `{parameter}: {{fiducial: VALUE}}` to vary it"
                ))
            }
        };
        let complete = Parameter::all(1)
            .map(|parameter| Ok((parameter, given.get(parameter).map_err(missing(parameter))?)));
        let parameters = given.with(complete.collect::<Result<Vec<_>, _>>()?);
        parameters.universe().and_then(|universe| universe.check()).map_err(refuse)?;
        Ok(Theory { model: self.model.clone(), parameters })
    }

    /// As [`Analysis::fiducial`], without the parameters that a prior will supply.
    pub(crate) fn fixed(&self) -> Result<Theory, Invalid> {
        let (mut theory, varied) = (self.fiducial()?, self.varied()?);
        theory.parameters.0.retain(|parameter, _| !varied.contains_key(parameter));
        Ok(theory)
    }

    pub(crate) fn varied(&self) -> Result<BTreeMap<Parameter, &Varied>, Invalid> {
        let varied: BTreeMap<_, _> = (self.entries())
            .filter_map(
                |(parameter, entry)| {
                    if let Entry::Varied(varied) = entry { Some((parameter, varied)) } else { None }
                },
            )
            .collect();
        if varied.is_empty() {
            return Err(Invalid::section("parameters", "no parameter is varied")
                .help("write one as `H0: {fiducial: 67}`"));
        }
        Ok(varied)
    }

    /// Without a `layout`, nothing is known to be inert.
    pub(crate) fn variation(&self, layout: Option<&Arc<DataLayout>>) -> Result<Variation, Invalid> {
        let used = layout.map(|layout| UsedBins::new(&self.survey, layout));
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
        Ok(Variation { theory: self.fiducial()?, varied, dropped })
    }

    /// The LaTeX label of each varied and derived quantity.
    pub(crate) fn labels(&self) -> Result<BTreeMap<String, String>, Invalid> {
        let varied = self.varied()?.into_iter();
        let labels = varied.map(|(parameter, varied)| {
            (parameter.to_string(), varied.label.clone().unwrap_or(parameter.describe().label))
        });
        Ok(labels
            .chain(Derived::ALL.map(|derived| (derived.name().into(), derived.label().into())))
            .collect())
    }

    /// If any parameters are given, there must be one galaxy bias for each redshift bin.
    pub(crate) fn check_biases(&self, bins: usize) -> Result<(), Invalid> {
        let extra = self
            .entries()
            .map(|(parameter, _)| parameter)
            .filter(|&parameter| parameter > Parameter::Bias(bins))
            .min();
        if let Some(extra) = extra {
            let message = format!("the model has no parameter `{extra}`, because n(z) has {bins} bins");
            return Err(Invalid::section(&format!("parameters.{extra}"), message)
                .help(format!("remove it; `{extra}: null` removes an inherited one")));
        }
        match (1..=bins)
            .map(Parameter::Bias)
            .find(|bias| !self.parameters.is_empty() && !self.parameters.contains_key(&bias.to_string()))
        {
            Some(missing) => Err(Invalid::section(
                "parameters",
                format!("n(z) has {bins} bins, but `{missing}` is missing"),
            )
            .help("give each bin a galaxy bias; √(1 + z) is a usual fiducial value")),
            None => Ok(()),
        }
    }
}
