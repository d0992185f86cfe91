use anyhow::{Result, bail};
use lssflow_cosmology::emulator::{Domain, Emulator};
use lssflow_cosmology::parameters::Point;
use lssflow_cosmology::solver::Solver;
use lssflow_engine::{Artefact, Code, Context, Headline, Invalid, Need, Setup, Stage};
use lssflow_numerics::interpolate::linear;
use lssflow_numerics::random::Stream;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Analysis;
use crate::artefacts::{FitShape, Priors, TransferFit};
use crate::forward::SolverSettings;

const DEGREES: std::ops::RangeInclusive<usize> = 2..=14;
const SOLVES_PER_TERM: usize = 2;

/// Fits the transfer function over the prior box, raising the polynomial's degree until it matches
/// fresh direct solves. It depends on neither n(z) nor the survey, except through the box.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The largest rms error in ln P(k, z) at any fresh point.
    #[schemars(range(min = 1e-9, max = 0.1))]
    tolerance: f64,
    /// The number of fresh points.
    #[schemars(range(min = 4, max = 1000))]
    fresh_points: usize,
    /// The stage fails rather than fit more solves than this.
    #[schemars(range(min = 1, max = 20_000))]
    max_solves: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { tolerance: 1e-4, fresh_points: 16, max_solves: 2000 }
    }
}

#[derive(Serialize)]
pub struct View {
    model: SolverSettings,
    /// The fixed ones that the transfer function depends on.
    parameters: Point,
}

#[derive(Serialize)]
struct Round {
    degree: usize,
    solves: usize,
    worst_error: f64,
}

impl Stage for Settings {
    const KIND: &str = "emulator";
    const CODE: Code = code!("emulator"; lssflow_cosmology);
    const NEEDS: &[Need] = &[Need::of::<Priors>()];
    const MAKES: &[&str] = &[TransferFit::NAME];
    type Sections = Analysis;
    type View = View;

    fn prepare(&mut self, setup: &Setup<Analysis>) -> Result<View, Invalid> {
        let mut parameters = setup.sections.fixed()?.parameters;
        parameters.0.retain(|parameter, _| parameter.shapes_transfer());
        Ok(View { model: SolverSettings::of(&setup.sections.model), parameters })
    }

    fn run(&self, view: &View, context: &Context) -> Result<()> {
        let ranges: Vec<_> = context
            .input::<Priors>()?
            .0
            .into_iter()
            .filter(|(parameter, _)| parameter.shapes_transfer())
            .collect();
        let inside = |pick: &mut dyn FnMut(f64, f64) -> f64| {
            view.parameters
                .with(ranges.iter().map(|&(parameter, [low, high])| (parameter, pick(low, high))))
                .universe()
        };
        let mut stream = Stream::new(0, "emulator validation", 0);
        let fresh = (0..self.fresh_points)
            .map(|_| inside(&mut |low, high| stream.between(low, high)))
            .collect::<Result<Vec<_>, _>>()?;
        let (truths, grid) = (view.model.solve(context, &fresh)?, view.model.grid());
        let domain = Domain { centre: inside(&mut |low, high| 0.5 * (low + high))?, ranges: ranges.clone() };

        let (mut solves, mut rounds) = (Vec::new(), Vec::new());
        for degree in DEGREES {
            let wanted = SOLVES_PER_TERM * Emulator::terms(&domain, degree);
            if wanted > self.max_solves {
                break;
            }
            let nodes =
                (solves.len()..wanted).map(|index| domain.node(index)).collect::<Result<Vec<_>, _>>()?;
            solves.extend(nodes.iter().copied().zip(view.model.solve(context, &nodes)?));
            let emulator = Emulator::fit(domain.clone(), degree, &solves)?;
            let mut worst_error = 0f64;
            for (universe, truth) in fresh.iter().zip(&truths) {
                let mean_square =
                    (emulator.transfer(universe, &grid)?.0 - &truth.0).pow2().mean().unwrap_or(f64::NAN);
                // P ∝ δ², which doubles the error.
                worst_error = worst_error.max(2.0 * mean_square.sqrt());
            }
            rounds.push(Round { degree, solves: wanted, worst_error });
            if worst_error <= self.tolerance {
                // ln P today at the box's centre. A change of 0.1% is χ² ≈ 3 in a Stage IV survey.
                let (centre, k) =
                    (emulator.transfer(&domain.centre, &grid)?.0, grid.wavenumbers(&domain.centre));
                for wanted in [0.01, 0.1, 1.0] {
                    let value = 2.0 * linear(&k, &centre.row(0).to_vec(), wanted);
                    context.headline(
                        format!("ln_power.k_{wanted}"),
                        Headline { value, sigma: 1e-3, tolerance: 1.0 },
                    );
                }
                context.export(|files| files.json("refinement.json", &rounds))?;
                return context
                    .output(&TransferFit { shape: FitShape { domain, degree }, emulator })
                    .map(drop);
            }
        }
        let Some(Round { degree, solves, worst_error }) = rounds.last() else {
            bail!("max_solves, {}, is too few for even a quadratic fit", self.max_solves);
        };
        bail!(
            "the emulator cannot reach its tolerance of {:e}: with degree {degree} and {solves} solves, ln P is off by {worst_error:.1e}. \
             Narrow the priors, or raise this stage's max_solves or tolerance",
            self.tolerance
        )
    }
}
