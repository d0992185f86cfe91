//! The names that Cobaya, MontePython and Euclid's forecasts give to parameters.

use lssflow_cosmology::parameters::Parameter;
use lssflow_numerics::linalg::Triangular;
use ndarray::Array2;

/// Ours, then theirs in small letters. The first of theirs is Euclid's, as it spells it.
const NAMES: [(Parameter, &[&str]); 15] = [
    (Parameter::MatterShare, &["Omegam", "omegam"]),
    (Parameter::BaryonShare, &["Omegab", "omegab"]),
    (Parameter::LittleH, &["h"]),
    (Parameter::H0, &["H0", "h0"]),
    (Parameter::OmegaB, &["ombh2", "omegabh2"]),
    (Parameter::OmegaCdm, &["omch2", "omegach2"]),
    (Parameter::SpectralIndex, &["ns"]),
    (Parameter::LnAmplitude, &["logA", "loga", "ln10^{10}a_s", "ln_a_s_1e10", "ln_1e10_a_s"]),
    (Parameter::Sigma8, &["sigma8", "sigma_8"]),
    (Parameter::NeutrinoMass, &["mnu", "m_ncdm", r"{\sum}m_nu"]),
    (Parameter::W0, &["w0", "w", "w0_fld", "w_0"]),
    (Parameter::Wa, &["wa", "wa_fld", "w_a"]),
    (Parameter::AlignmentAmplitude, &["aIA", "aia", "a_ia"]),
    (Parameter::AlignmentSlope, &["etaIA", "etaia", "eta_ia", "eia"]),
    (Parameter::AlignmentLuminosity, &["betaIA", "betaia", "beta_ia", "bia"]),
];

pub fn translate(name: &str) -> Option<Parameter> {
    // Case matters in our own names: Omega_b is Ω_b, and omega_b is ω_b.
    let small = name.to_lowercase();
    let theirs =
        || NAMES.iter().find(|(_, names)| names.contains(&small.as_str())).map(|(parameter, _)| *parameter);
    let bias = || format!("b_{}", small.strip_prefix("bias_").or(small.strip_prefix('b'))?).parse().ok();
    let respelt = || small.parse().ok().filter(|_| !name.starts_with("Omega"));
    name.parse().ok().or_else(theirs).or_else(bias).or_else(respelt)
}

pub fn euclid_name(parameter: Parameter) -> String {
    match (parameter, NAMES.iter().find(|(own, _)| *own == parameter)) {
        (Parameter::Bias(bin), _) => format!("b{bin}"),
        (_, Some((_, names))) => names[0].into(),
        _ => parameter.to_string(),
    }
}

/// The column that holds a parameter, and the factor from its unit to ours.
pub fn find(names: &[String], parameter: Parameter) -> Option<(usize, f64)> {
    let column = |wanted: Parameter| {
        names.iter().position(|name| translate(name) == Some(wanted) || *name == wanted.to_string())
    };
    let rescaled = || match parameter {
        Parameter::H0 => Some((column(Parameter::LittleH)?, 100.0)),
        Parameter::LittleH => Some((column(Parameter::H0)?, 0.01)),
        _ => None,
    };
    column(parameter).map(|column| (column, 1.0)).or_else(rescaled)
}

/// The part of a covariance in the columns that [`find`] gave, in our units.
fn block(covariance: &Array2<f64>, columns: &[(usize, f64)]) -> Array2<f64> {
    Array2::from_shape_fn((columns.len(), columns.len()), |(a, b)| {
        covariance[[columns[a].0, columns[b].0]] * columns[a].1 * columns[b].1
    })
}

/// As [`block`], for some parameters and their columns. Fails with the column and the cause unless it is positive definite.
pub fn positive_block(
    covariance: &Array2<f64>,
    found: &[(Parameter, (usize, f64))],
) -> Result<Array2<f64>, (usize, String)> {
    let block = block(covariance, &found.iter().map(|found| found.1).collect::<Vec<_>>());
    Triangular::cholesky(found.len(), |i, j| block[[i, j]]).map(|_| block.clone()).map_err(|row| {
        let (parameter, (column, _)) = found[row.min(found.len() - 1)];
        (column, format!("it is not positive definite: `{parameter}` has no variance left, given the parameters before it"))
    })
}
