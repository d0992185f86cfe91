//! The model's named parameters.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::background::Background;
use crate::{Error, Result};

/// The order of the variants is the order of columns in every result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Parameter {
    H0,
    OmegaB,
    OmegaCdm,
    SpectralIndex,
    LnAmplitude,
    NeutrinoMass,
    W0,
    Wa,
    AlignmentAmplitude,
    AlignmentSlope,
    /// Galaxy bias of a redshift bin, counted from 1.
    Bias(usize),
}

pub struct Description {
    pub name: String,
    /// LaTeX, without dollar signs.
    pub label: String,
    /// Where the model is valid.
    pub range: [f64; 2],
    /// A change small enough for a numerical derivative.
    pub step: f64,
    /// The value when none is given, if there is a natural one.
    pub default: Option<f64>,
}

impl Parameter {
    /// Every parameter of a survey with `bins` redshift bins.
    pub fn all(bins: usize) -> impl Iterator<Item = Self> {
        use Parameter::*;
        let cosmological = [H0, OmegaB, OmegaCdm, SpectralIndex, LnAmplitude, NeutrinoMass, W0, Wa];
        cosmological.into_iter().chain([AlignmentAmplitude, AlignmentSlope]).chain((1..=bins).map(Bias))
    }

    pub fn describe(self) -> Description {
        let entry = |name: &str, label: &str, range, step, default| Description {
            name: name.into(),
            label: label.into(),
            range,
            step,
            default,
        };
        match self {
            Self::H0 => entry("H0", "H_0", [40.0, 120.0], 0.3, None),
            Self::OmegaB => entry("omega_b", r"\omega_{\rm b}", [0.005, 0.05], 2e-4, None),
            Self::OmegaCdm => entry("omega_cdm", r"\omega_{\rm cdm}", [0.03, 0.35], 6e-4, None),
            Self::SpectralIndex => entry("n_s", r"n_{\rm s}", [0.6, 1.4], 0.003, None),
            Self::LnAmplitude => entry("ln_1e10_A_s", r"\ln(10^{10}A_{\rm s})", [1.0, 5.0], 0.005, None),
            Self::NeutrinoMass => entry("m_nu", r"m_\nu", [0.0, 1.0], 0.004, Some(0.06)),
            Self::W0 => entry("w0", "w_0", [-2.5, -0.3], 0.01, Some(-1.0)),
            Self::Wa => entry("wa", "w_a", [-3.0, 2.0], 0.02, Some(0.0)),
            Self::AlignmentAmplitude => entry("A_IA", r"A_{\rm IA}", [-20.0, 20.0], 0.01, Some(0.0)),
            Self::AlignmentSlope => entry("eta_IA", r"\eta_{\rm IA}", [-10.0, 10.0], 0.01, Some(0.0)),
            Self::Bias(bin) => entry(&format!("b_{bin}"), &format!("b_{{{bin}}}"), [0.0, 20.0], 0.01, None),
        }
    }

    /// Whether it describes the universe, not the galaxies.
    pub fn is_cosmological(self) -> bool {
        self <= Self::Wa
    }

    /// Whether changing it needs a new Boltzmann solve.
    pub fn shapes_transfer(self) -> bool {
        self.is_cosmological() && !matches!(self, Self::SpectralIndex | Self::LnAmplitude)
    }

    pub fn check(self, value: f64) -> Result<()> {
        let [low, high] = self.describe().range;
        if (low..=high).contains(&value) {
            return Ok(());
        }
        Err(Error::Unphysical(format!("{self} = {value} is outside its physical range, {low} to {high}")))
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.describe().name)
    }
}

impl FromStr for Parameter {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let bin = name.strip_prefix("b_").and_then(|bin| bin.parse().ok()).filter(|&bin| bin > 0);
        (Self::all(0).chain(bin.map(Self::Bias)))
            .find(|parameter| parameter.describe().name == name)
            .ok_or_else(|| Error::Invalid(format!("the model has no parameter `{name}`")))
    }
}

impl From<Parameter> for String {
    fn from(parameter: Parameter) -> Self {
        parameter.to_string()
    }
}

impl TryFrom<String> for Parameter {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        name.parse()
    }
}

/// A quantity that is computed from the parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Derived {
    OmegaM,
    Sigma8,
    S8,
}

impl Derived {
    pub const ALL: [Self; 3] = [Self::OmegaM, Self::Sigma8, Self::S8];

    pub fn name(self) -> &'static str {
        ["Omega_m", "sigma8", "S8"][self as usize]
    }

    pub fn label(self) -> &'static str {
        [r"\Omega_{\rm m}", r"\sigma_8", "S_8"][self as usize]
    }

    /// Those that change when `varied` do.
    pub fn of(varied: &[Parameter]) -> impl Iterator<Item = Self> {
        use Parameter::*;
        Self::ALL.into_iter().filter(move |derived| match derived {
            Self::OmegaM => {
                [H0, OmegaB, OmegaCdm, NeutrinoMass].iter().any(|parameter| varied.contains(parameter))
            }
            Self::Sigma8 | Self::S8 => varied.iter().any(|parameter| parameter.is_cosmological()),
        })
    }
}

/// The names of the varied parameters, then of the derived values that change with them.
pub fn quantity_names(varied: &[Parameter]) -> Vec<String> {
    varied
        .iter()
        .map(Parameter::to_string)
        .chain(Derived::of(varied).map(|derived| derived.name().into()))
        .collect()
}

/// A value for each parameter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Point(pub BTreeMap<Parameter, f64>);

impl Point {
    pub fn get(&self, parameter: Parameter) -> Result<f64> {
        (self.0.get(&parameter).copied())
            .or_else(|| parameter.describe().default)
            .ok_or_else(|| Error::Invalid(format!("parameter `{parameter}` has no value")))
    }

    /// A copy with some values replaced.
    pub fn with(&self, changes: impl IntoIterator<Item = (Parameter, f64)>) -> Self {
        let mut point = self.clone();
        point.0.extend(changes);
        point
    }

    pub fn universe(&self) -> Result<Universe> {
        Ok(Universe {
            h0: self.get(Parameter::H0)?,
            omega_b: self.get(Parameter::OmegaB)?,
            omega_cdm: self.get(Parameter::OmegaCdm)?,
            m_nu: self.get(Parameter::NeutrinoMass)?,
            w0: self.get(Parameter::W0)?,
            wa: self.get(Parameter::Wa)?,
        })
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let pairs: Vec<String> = self.0.iter().map(|(name, value)| format!("{name} = {value}")).collect();
        f.write_str(&pairs.join(", "))
    }
}

/// The contents of a flat universe: all that decides the background and the transfer function.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Universe {
    /// In km/s/Mpc.
    pub h0: f64,
    pub omega_b: f64,
    pub omega_cdm: f64,
    /// The one massive neutrino, in eV.
    pub m_nu: f64,
    pub w0: f64,
    pub wa: f64,
}

impl Universe {
    pub fn point(&self) -> Point {
        use Parameter::*;
        let values = [self.h0, self.omega_b, self.omega_cdm, self.m_nu, self.w0, self.wa];
        Point([H0, OmegaB, OmegaCdm, NeutrinoMass, W0, Wa].into_iter().zip(values).collect())
    }

    /// Refuses what the solver is not built for, each parameter alone and then their combinations.
    pub fn check(&self) -> Result<()> {
        self.point().0.into_iter().try_for_each(|(parameter, value)| parameter.check(value))?;
        if self.w0 + self.wa > -0.1 {
            let sum = self.w0 + self.wa;
            return Err(Error::Unphysical(format!(
                "w0 + wa = {sum:.3} is above −0.1, so dark energy would rival matter at early times"
            )));
        }
        let matter = Background::new(self).omega_m();
        if matter > 0.99 {
            return Err(Error::Unphysical(format!(
                "H0, omega_b and omega_cdm give Omega_m = {matter:.3}; a flat universe needs it below 0.99"
            )));
        }
        Ok(())
    }
}
