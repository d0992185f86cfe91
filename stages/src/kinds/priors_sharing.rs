//! Whether a variant keeps the base's prior box, and with it the base's simulations.
//! It enters no key: what it decides is written into the variant's settings.

use anyhow::{Context as _, Result};
use lssflow_engine::{Decision, Outcome, Sharing, Stage, Store, Sweepable};
use lssflow_inference::prior::round_to;
use serde_json::json;

use super::priors::{self, Demand, FIT_SIGMAS, Wanted};
use crate::Analysis;
use crate::artefacts::Priors;

fn load(outcome: &Outcome, store: &Store) -> Result<(Priors, Demand)> {
    let (priors, demand) = outcome
        .artefact::<Priors>()
        .zip(outcome.artefact::<Demand>())
        .context("the stage has no prior box")?;
    Ok((priors.load(store)?, demand.load(store)?))
}

fn contains([low, high]: [f64; 2], inner: [f64; 2]) -> bool {
    low <= inner[0] && inner[1] <= high
}

/// Why the base's box cannot serve at all.
fn conflict((own, demand): &(Priors, Demand), (base, base_demand): &(Priors, Demand)) -> Option<String> {
    if !own.0.keys().eq(base.0.keys()) {
        return Some("it varies other parameters".into());
    } else if demand.sigmas != base_demand.sigmas {
        return Some("it sets its own `sigmas`".into());
    }
    demand.parameters.iter().find_map(|(parameter, wanted)| match (wanted, base.0[parameter]) {
        (Wanted::Prior | Wanted::Pinned, bounds) => {
            (own.0[parameter] != bounds).then(|| format!("it sets its own prior on {parameter}"))
        }
        (Wanted::Inert { .. }, [low, high]) if low == high => None,
        (Wanted::Around { fiducial, range, .. } | Wanted::Inert { fiducial, range }, bounds) => {
            let can_serve =
                bounds[0] < bounds[1] && contains(bounds, [*fiducial; 2]) && contains(*range, bounds);
            (!can_serve).then(|| {
                format!(
                    "the base's bounds on {parameter}, {} to {}, do not suit its fiducial value or range",
                    bounds[0], bounds[1]
                )
            })
        }
    })
}

/// The parameter whose ±3.5σ sticks out furthest.
fn misfit(demand: &Demand, base: &Priors) -> Option<String> {
    let outside =
        demand.parameters.iter().filter_map(|(parameter, wanted)| match (wanted, base.0[parameter]) {
            (&Wanted::Around { needed, .. }, bounds) if !contains(bounds, needed) => {
                Some((parameter, needed, bounds))
            }
            _ => None,
        });
    let excess =
        |(_, needed, bounds): &(_, [f64; 2], [f64; 2])| (needed[1] - needed[0]) / (bounds[1] - bounds[0]);
    let (parameter, needed, bounds) = outside.max_by(|a, b| excess(a).total_cmp(&excess(b)))?;
    let [needed, bounds] =
        [needed, bounds].map(|[low, high]| format!("{} to {}", round_to(low, 5), round_to(high, 5)));
    Some(format!("its ±{FIT_SIGMAS}σ in {parameter} is {needed}, and the base's box is {bounds}"))
}

impl Sweepable for Analysis {
    const PINNED_KIND: &str = priors::Settings::KIND;
    type Comparison = super::comparison::Settings;

    fn decide(sharing: Sharing, own: &Outcome, base: Option<&Outcome>, store: &Store) -> Result<Decision> {
        let (own, base) = (load(own, store)?, base.map(|base| load(base, store)).transpose()?);
        let choice = match &base {
            None => Err("the base has none".to_owned()),
            Some(_) if sharing == Sharing::Own => Err("the sweep has `box: own`".into()),
            Some(base) => match conflict(&own, base).map_or_else(|| Ok(misfit(&own.1, &base.0)), Err) {
                Ok(None) => Ok((&base.0, String::new())),
                Ok(Some(cause)) if sharing == Sharing::Base => {
                    Ok((&base.0, format!(", as `box: base` asks, although {cause}")))
                }
                Ok(Some(cause)) | Err(cause) => Err(cause),
            },
        };
        let (follows_base, chosen, message) = match choice {
            Ok((priors, remark)) => (true, priors, format!("keeps the base's box{remark}")),
            Err(cause) => (false, &own.0, format!("gets its own box and simulations: {cause}")),
        };
        let pinned = chosen.0.iter().filter(|(parameter, [low, high])| {
            low < high && !matches!(own.1.parameters[parameter], Wanted::Prior)
        });
        let pinned = pinned.map(|(parameter, bounds)| (parameter.to_string(), json!(bounds)));
        Ok(Decision {
            follows_base,
            message,
            settings: [("box".into(), pinned.collect())].into_iter().collect(),
        })
    }
}
