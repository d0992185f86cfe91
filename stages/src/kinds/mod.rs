//! The stage kinds, and their registry.
//!
//! Helpers lie beside the kinds, because only a file directly in this folder has a digest of its own.

// The kinds.
mod bnn;
mod command;
mod comparison;
mod covariance;
mod coverage;
mod emulator;
mod emulator_check;
mod fiducial;
mod fisher;
mod mh;
mod nested;
mod noise;
mod nz;
mod observation;
mod pca;
mod posterior;
mod priors;
mod report;
mod sacc;
mod simulations;
mod train;
mod truncation;

// Helpers of one kind.
pub mod comparison_table;
mod comparison_trends;
mod coverage_maps;
mod fisher_external;
mod nz_sample;
mod observation_own;
mod observation_sky;
mod posterior_maps;
mod priors_sharing;
mod report_bayes;
mod report_chains;
mod report_charts;
mod report_exclusion;
mod report_verdicts;

// Helpers of several.
mod best_fit;
mod chain;
mod corners;
mod gallery;
mod maps;
mod sampling;
pub mod summary_text;

use lssflow_engine::Registry;

use crate::Analysis;

/// Every built-in kind. A program can add its own with [`Registry::with`].
pub fn registry() -> Registry<Analysis> {
    Registry::default()
        .with::<nz::Settings>()
        .with::<fiducial::Settings>()
        .with::<covariance::Settings>()
        .with::<observation::Settings>()
        .with::<fisher::Settings>()
        .with::<priors::Settings>()
        .with::<truncation::Settings>()
        .with::<emulator::Settings>()
        .with::<emulator_check::Settings>()
        .with::<simulations::Settings>()
        .with::<noise::Settings>()
        .with::<pca::Settings>()
        .with::<train::Settings>()
        .with::<bnn::Settings>()
        .with::<posterior::Settings>()
        .with::<coverage::Settings>()
        .with::<mh::Settings>()
        .with::<nested::Settings>()
        .with::<report::Settings>()
        .with::<sacc::Settings>()
        .with::<command::Settings>()
}
