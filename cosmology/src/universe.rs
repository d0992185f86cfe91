//! The contents of a flat universe, in either basis of parameters.

use serde::{Deserialize, Serialize};

use crate::background::Background;
use crate::parameters::{Parameter, Point};
use crate::{Error, Result};

/// The largest w0 + wa. Above it, dark energy would rival matter at early times.
pub const MAX_EARLY_W: f64 = -0.1;

/// All that decides the background and the transfer function.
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
    pub(crate) fn at(point: &Point) -> Result<Self> {
        use Parameter::*;
        let given = |parameter| point.0.get(&parameter).copied();
        let h0 = given(LittleH).map_or_else(|| point.get(H0), |h| Ok(100.0 * h))?;
        let h_squared = (h0 / 100.0).powi(2);
        let omega_b = given(BaryonShare).map_or_else(|| point.get(OmegaB), |share| Ok(share * h_squared))?;
        let without_cdm = Self {
            h0,
            omega_b,
            omega_cdm: 0.0,
            m_nu: point.get(NeutrinoMass)?,
            w0: point.get(W0)?,
            wa: point.get(Wa)?,
        };
        let rest = |matter: f64| Ok((matter - Background::new(&without_cdm).omega_m()) * h_squared);
        Ok(Self { omega_cdm: given(MatterShare).map_or_else(|| point.get(OmegaCdm), rest)?, ..without_cdm })
    }

    /// H0 over 100 km/s/Mpc.
    pub fn little_h(&self) -> f64 {
        self.h0 / 100.0
    }

    /// The value of a parameter of either basis, if it shapes the transfer function.
    pub fn value(&self, parameter: Parameter) -> Option<f64> {
        Some(match parameter {
            Parameter::MatterShare => Background::new(self).omega_m(),
            Parameter::BaryonShare => self.omega_b / self.little_h().powi(2),
            Parameter::LittleH => self.little_h(),
            Parameter::H0 => self.h0,
            Parameter::OmegaB => self.omega_b,
            Parameter::OmegaCdm => self.omega_cdm,
            Parameter::NeutrinoMass => self.m_nu,
            Parameter::W0 => self.w0,
            Parameter::Wa => self.wa,
            _ => return None,
        })
    }

    /// In the physical basis.
    pub fn point(&self) -> Point {
        use Parameter::*;
        Point(
            [H0, OmegaB, OmegaCdm, NeutrinoMass, W0, Wa]
                .into_iter()
                .filter_map(|parameter| Some((parameter, self.value(parameter)?)))
                .collect(),
        )
    }

    pub fn check_dark_energy(&self) -> Result<()> {
        match self.w0 + self.wa {
            sum if sum > MAX_EARLY_W + 1e-12 => Err(Error::Unphysical(format!(
                "w0 + wa = {sum:.3} is above {MAX_EARLY_W}, so dark energy would rival matter at early times"
            ))),
            _ => Ok(()),
        }
    }

    /// Refuses what the solver is not built for, each parameter alone and then their combinations.
    pub fn check(&self) -> Result<()> {
        self.point().0.into_iter().try_for_each(|(parameter, value)| parameter.check(value))?;
        self.check_dark_energy()?;
        match Background::new(self).omega_m() {
            matter if matter > 0.99 + 1e-12 => Err(Error::Unphysical(format!(
                "H0, omega_b and omega_cdm give Omega_m = {matter:.3}; a flat universe needs it below 0.99"
            ))),
            _ => Ok(()),
        }
    }
}
