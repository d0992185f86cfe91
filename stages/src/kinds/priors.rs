use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use lssflow_cosmology::parameters::{Parameter, Point};
use lssflow_engine::{Artefact, Code, Context, Invalid, Need, Setup, Stage};
use lssflow_inference::prior::{interval_around, round_to};
use lssflow_numerics::bisect;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Analysis;
use crate::artefacts::{ParameterCovariance, Priors};

/// A uniform prior on each varied parameter: its own `prior`, or else a box around the fiducial
/// value from the Fisher errors. A box that leaves the physical range is clipped to it.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The box's half-width, in Fisher errors.
    #[schemars(range(min = 0.1, max = 100))]
    sigmas: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { sigmas: 5.0 }
    }
}

#[derive(Serialize)]
pub struct View {
    parameters: Point,
    varied: BTreeMap<Parameter, Bounds>,
}

#[derive(Serialize)]
struct Bounds {
    prior: Option<[f64; 2]>,
    range: [f64; 2],
}

/// The corners that first turn unphysical, as the side (0 low, 1 high) of each parameter:
/// too much matter, and too much early dark energy.
const RISKY_CORNERS: [&[(Parameter, usize)]; 2] = [
    &[(Parameter::H0, 0), (Parameter::OmegaB, 1), (Parameter::OmegaCdm, 1), (Parameter::NeutrinoMass, 1)],
    &[(Parameter::W0, 1), (Parameter::Wa, 1)],
];

/// Pulls each risky corner towards the fiducial point until the universe there exists.
fn clip_corners(bounds: &mut BTreeMap<Parameter, [f64; 2]>, fiducial: &Point, context: &Context) {
    for corner in RISKY_CORNERS {
        let sides: Vec<_> = corner
            .iter()
            .filter_map(|&(parameter, side)| Some((parameter, side, bounds.get(&parameter)?[side])))
            .collect();
        let pulled = |share: f64| {
            fiducial.with(sides.iter().map(|&(parameter, _, end)| {
                (parameter, end + (1.0 - share) * (fiducial.0[&parameter] - end))
            }))
        };
        let check = |share: f64| pulled(share).universe().and_then(|universe| universe.check());
        let Err(cause) = check(1.0) else { continue };
        let inside = pulled(0.99 * bisect(0.0, 1.0, |share| if check(share).is_ok() { -1.0 } else { 1.0 }));
        let changes = sides.iter().map(|&(parameter, side, _)| {
            let end = round_to(inside.0[&parameter], 6);
            bounds.entry(parameter).and_modify(|bounds| bounds[side] = end);
            format!("{parameter} {} {end}", ["≥", "≤"][side])
        });
        context.note(format!(
            "the box is clipped to {}, because at its corner {cause}",
            changes.collect::<Vec<_>>().join(", ")
        ));
    }
}

impl Stage for Settings {
    const KIND: &str = "priors";
    const CODE: Code = code!("priors"; lssflow_cosmology, lssflow_inference);
    const NEEDS: &[Need] = &[Need::of::<ParameterCovariance>()];
    const MAKES: &[&str] = &[Priors::NAME];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        let varied = setup.sections.varied()?.into_iter();
        let varied = varied.map(|(parameter, varied)| {
            (parameter, Bounds { prior: varied.prior, range: varied.allowed(parameter) })
        });
        Ok(View { parameters: setup.sections.fiducial()?.parameters, varied: varied.collect() })
    }

    fn reads(&self, view: &View, _: &str) -> bool {
        view.varied.values().any(|bounds| bounds.prior.is_none())
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let mut errors = BTreeMap::new();
        if self.reads(view, ParameterCovariance::NAME) {
            let ParameterCovariance { parameters, covariance, .. } = context.input()?;
            errors.extend(parameters.into_iter().zip(covariance.diag().sqrt()));
        }
        let mut bounds = BTreeMap::new();
        for (&parameter, &Bounds { prior, range }) in &view.varied {
            let around = |error: &f64| interval_around(view.parameters.0[&parameter], self.sigmas * error);
            let [low, high] = (prior.or_else(|| errors.get(&parameter).map(around))).with_context(|| {
                format!("the covariance that it reads lacks {parameter}; give that a `prior`")
            })?;
            let clipped = [low.max(range[0]), high.min(range[1])];
            if clipped != [low, high] {
                context.note(format!("the prior of {parameter}, [{low}, {high}], leaves its physical range and is clipped to {clipped:?}"));
            }
            bounds.insert(parameter, clipped);
        }
        clip_corners(&mut bounds, &view.parameters, context);
        context.output(&Priors(bounds)).map(drop)
    }
}
