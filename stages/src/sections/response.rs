//! Reads `model.response`, and checks the pipeline against where it holds.

use anyhow::Result;
use lssflow_cosmology::background::Background;
use lssflow_cosmology::layout::DataLayout;
use lssflow_cosmology::response::{Response, Table, TableFile};
use lssflow_engine::{Digest, Files, Invalid};
use lssflow_formats::npz;
use lssflow_numerics::quadrature::gauss_legendre;

use super::Theory;

const SETTING: &str = "model.response";
const MAX_BYTES: u64 = 1 << 30;
/// Distances differ across a prior box, so a table must reach this much further in k than the fiducial ones ask.
const MARGIN: f64 = 1.3;
/// The built-in decays are solved at Ω_m = 0.32.
const MATTER_RANGE: [f64; 2] = [0.25, 0.4];

pub fn read(source: &mut TableFile, files: &Files) -> Result<(), Invalid> {
    let (setting, TableFile { file, axes, .. }) = (format!("{SETTING}.file"), &*source);
    let (bytes, refuse) = (files.read_bytes(&setting, file, MAX_BYTES)?, |cause: String| {
        Invalid::section(&setting, format!("{file}: {cause}"))
    });
    let read = files.shared(&(Digest::of(&bytes), axes), || {
        let names = Vec::from_iter(axes.iter().map(String::as_str).chain(["response"]));
        let mut arrays = npz::read(&bytes, &names, MAX_BYTES).map_err(|error| refuse(error.to_string()))?;
        let numbers = arrays.values().flatten().flat_map(|value| value.to_le_bytes());
        let digest =
            lssflow_engine::digest_of(&(Digest::of(&Vec::from_iter(numbers)), arrays["response"].shape()));
        let axis = |name: &String| match &arrays[name] {
            nodes if nodes.ndim() == 1 => Ok((name.clone(), nodes.iter().copied().collect())),
            nodes => Err(refuse(format!(
                "the axis `{name}` has the shape {:?}, but must be a list of values",
                nodes.shape()
            ))),
        };
        let axes = axes.iter().map(axis).collect::<Result<_, _>>()?;
        let table = Table::new(axes, arrays.remove("response").unwrap_or_default())
            .map_err(|error| refuse(error.to_string()))?;
        Ok((std::sync::Arc::new(table), digest))
    })?;
    (source.table, source.digest) = (Some(read.0.clone()), read.1.to_string());
    Ok(())
}

pub fn check_reach(Theory { model, parameters }: &Theory, layout: &DataLayout) -> Result<(), Invalid> {
    let refuse = |error: &dyn std::fmt::Display| Invalid::section(SETTING, error);
    let Some(response) = &model.response else { return Ok(()) };
    let background = Background::new(&parameters.universe().map_err(|error| refuse(&error))?);
    if let (Response::BuiltIn(_), matter, [low, high]) = (response, background.omega_m(), MATTER_RANGE) {
        let message = format!("it holds for a fiducial Omega_m from {low} to {high}, not {matter:.3}");
        return if (low..=high).contains(&matter) { Ok(()) } else { Err(refuse(&message)) };
    }
    let distance = |z: f64| {
        gauss_legendre(0.0, z, 16).iter().map(|&(z, weight)| weight / background.hubble(z)).sum::<f64>()
    };
    let (lowest, highest) =
        layout.ell.iter().fold((f64::MAX, 0f64), |(low, high), &ell| (low.min(ell), high.max(ell)));
    let k =
        [(lowest + 0.5) / distance(model.z.max) / MARGIN, (highest + 0.5) / distance(model.z.min) * MARGIN];
    (response
        .at(parameters, &background)
        .and_then(|surface| surface.check_reach([[model.z.min, model.z.max], k])))
    .map_err(|error| refuse(&error).help("extend the table, or set `beyond: hold` to keep its last values"))
}
