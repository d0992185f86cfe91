//! The names that `sweep.compare` takes.

use lssflow_engine::{BadInput, Request, Study};

const SWEEP: &str = "
parameters:
  theta_1: {prior: [-1, 1]}
  theta_2: {prior: [-1, 1]}
simulator: {shell: exit 1}
stages:
  priors: {}
sweep:
  variants:
    other: {seed: 2}
";

fn load(compare: &str) -> Result<(), BadInput> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("sweep.yaml");
    std::fs::write(&file, format!("{SWEEP}  compare: {compare}\n")).unwrap();
    Study::load(Request { file, ..Request::default() }, &lssflow_stages::registry()).map(drop)
}

#[test]
fn a_simulators_own_parameters_can_be_compared() {
    load("{parameters: [theta_1], contours: [theta_1, theta_2], figures_of_merit: [[theta_1, theta_2]]}")
        .unwrap();
    let BadInput(refusal) = load("{parameters: [theta_3]}").unwrap_err();
    assert!(refusal.contains("`theta_3` is not a parameter"), "{refusal}");
}
