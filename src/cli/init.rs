//! `lssflow init`

use std::io::{ErrorKind, Write};

use anyhow::Result;
use clap::ValueEnum;

use crate::engine::BadInput;

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Template {
    /// The ΛCDM analysis of arXiv:2403.14750 at full size
    Lcdm,
    /// The same graph, small enough for a first try
    Quick,
    /// Variants of area, depth, shape noise and cuts on lcdm.yaml
    SurveySweep,
    /// Decaying dark matter, on lcdm.yaml
    Ddm,
    /// lcdm.yaml from wide priors, by truncated MNRE
    LcdmWide,
    /// lcdm.yaml on the native solver, CLASS and CAMB
    Solvers,
    /// A Bayesian network on CMB patches as an MCMC proposal
    Cmb,
    /// cmb.yaml at the paper's size, for a GPU
    CmbPaper,
    /// Euclid's official Fisher forecast
    EuclidIstf,
    /// LSST year 1, in w0–wa with systematics
    LsstY1,
    /// LSST year 10, likewise
    LsstY10,
}

macro_rules! pipeline {
    ($name:literal) => {
        ($name, include_str!(concat!("../../pipelines/", $name)))
    };
}

/// Whether it was written. A file that is already there is left alone.
fn create((name, text): (&str, &str)) -> Result<bool> {
    match std::fs::File::create_new(name).and_then(|mut file| file.write_all(text.as_bytes())) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(error) => anyhow::bail!("cannot write {name}: {error}"),
    }
}

pub fn write(template: Template) -> Result<String> {
    let (file, base, command) = match template {
        Template::Lcdm => (pipeline!("lcdm.yaml"), None, "run"),
        Template::Quick => (pipeline!("quick.yaml"), None, "run"),
        Template::EuclidIstf => (pipeline!("euclid_istf.yaml"), None, "run"),
        Template::LsstY1 => (pipeline!("lsst_y1.yaml"), None, "run"),
        Template::LsstY10 => (pipeline!("lsst_y10.yaml"), None, "run"),
        Template::Cmb => (pipeline!("cmb.yaml"), None, "run"),
        Template::CmbPaper => (pipeline!("cmb_paper.yaml"), Some(pipeline!("cmb.yaml")), "run"),
        Template::Ddm => (pipeline!("ddm.yaml"), Some(pipeline!("lcdm.yaml")), "run"),
        Template::LcdmWide => (pipeline!("lcdm_wide.yaml"), Some(pipeline!("lcdm.yaml")), "run"),
        Template::Solvers => (pipeline!("solvers.yaml"), Some(pipeline!("lcdm.yaml")), "run"),
        Template::SurveySweep => (pipeline!("survey_sweep.yaml"), Some(pipeline!("lcdm.yaml")), "sweep"),
    };
    let name = file.0;
    if !create(file)? {
        return Err(BadInput(format!("{name} already exists; move it first")).into());
    }
    let base = match base {
        Some(base) if create(base)? => format!(", and {} that it extends", base.0),
        Some(base) => format!(", which extends your {}", base.0),
        None => String::new(),
    };
    Ok(format!("Wrote {name}{base}. Next: lssflow {command} {name}\n"))
}
