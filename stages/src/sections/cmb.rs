//! The `cmb` section, and what it means for the other sections.

use lssflow_cosmology::cmb::parameters::{AMPLITUDE, DARK_ENERGY, DEPTH, OWN, named};
use lssflow_cosmology::cmb::telescope::Telescope;
use lssflow_cosmology::model::{Model, SolverName};
use lssflow_cosmology::parameters::{Parameter, Point};
use lssflow_cosmology::precision::Precision;
use lssflow_engine::Invalid;

use super::entries;

/// Noiseless modes that the beam weakens by more than this are lost in a map's rounding.
const FAINTEST_BEAM: f64 = 1e-6;

/// Also spells out the defaults.
pub fn check(telescope: &mut Telescope, model: &Model) -> Result<(), Invalid> {
    let Model { solver, python, options, timeout, precision, .. } = model.clone();
    let precision = Precision { solver: precision.solver, ..Precision::default() };
    if *model != (Model { solver, python, options, timeout, precision, ..Model::default() }) {
        return Err(Invalid::section("model", "it has settings for galaxies, which the CMB does not use")
            .help("keep only `solver`, `python`, `options`, `timeout` and `precision.solver`"));
    }
    let Telescope { ell_min, ell_max, noise, beam, .. } = *telescope;
    let least_noise = noise.min(*telescope.polarisation_noise.get_or_insert(2f64.sqrt() * noise));
    if ell_min >= ell_max {
        Err(Invalid::section("cmb.ell_min", format!("{ell_min} is not below ell_max, {ell_max}")))
    } else if least_noise == 0.0 && telescope.beam_power(ell_max as f64) < FAINTEST_BEAM {
        Err(Invalid::section(
            "cmb.beam",
            format!(
                "{beam} arcminutes erase ℓ = {ell_max}, and a noiseless map would hold only rounding there"
            ),
        )
        .help("add `noise`, or lower `ell_max`"))
    } else {
        Ok(())
    }
}

/// As [`entries::parse_parameter`].
pub fn parse_parameter(
    name: &str,
    value: f64,
    model: &Model,
    refuse: impl Fn(String) -> Invalid,
) -> Result<Parameter, Invalid> {
    match OWN.into_iter().find(|own| own.0 == name) {
        Some((name, [low, high])) if (low..=high).contains(&value) => return Ok(named(name)),
        Some((_, [low, high])) => {
            return Err(refuse(format!("{name} = {value} is outside its range, {low} to {high}")));
        }
        None => {}
    }
    match name {
        "A_s" | "As" => {
            return Err(refuse(format!(
                "the amplitude is `{AMPLITUDE}`, which is 10⁹ A_s, or else `ln_1e10_A_s`"
            )));
        }
        "tau_reio" => return Err(refuse(format!("the optical depth is `{DEPTH}`"))),
        DARK_ENERGY => {
            return Err(refuse(format!(
                "`{name}` is derived from the other parameters, so it cannot be set"
            )));
        }
        _ => {}
    }
    let parameter = entries::parse_parameter(name, value, (model, model.solver), &refuse)?;
    if !parameter.is_cosmological() || parameter.is_of_decay() || parameter == Parameter::Sigma8 {
        return Err(refuse(format!("the CMB spectra have no parameter `{name}`"))
            .help("`null` removes an inherited parameter"));
    }
    Ok(parameter)
}

/// The parameters that only the CMB needs.
pub fn check_point(point: &Point) -> Result<(), String> {
    let has = |parameter| point.0.contains_key(&parameter);
    match (has(named(AMPLITUDE)), has(Parameter::LnAmplitude)) {
        (true, true) => Err(format!("`{AMPLITUDE}` and `ln_1e10_A_s` are both set; keep one of the two")),
        (false, false) => Err(format!("parameter `{AMPLITUDE}` has no value, nor has `ln_1e10_A_s`")),
        _ if !has(named(DEPTH)) => Err(format!("parameter `{DEPTH}`, the optical depth, has no value")),
        _ => Ok(()),
    }
}

/// Why a solver cannot be handed an option of this name.
pub fn objection(name: &str, solver: SolverName) -> Option<String> {
    (solver != SolverName::Native && [DEPTH, "tau_reio"].contains(&name))
        .then(|| format!("lssflow sets the solver's `{name}` from `{DEPTH}`"))
}
