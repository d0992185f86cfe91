//! What a run leaves in the results folder.

use std::fs;

use serde_json::Value;

use crate::project::Project;

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn the_quick_pipeline_recovers_the_fisher_errors_of_camb() {
    let project = Project::new();
    assert_eq!(project.call("init quick").code, 0);
    let output = project.call("run quick.yaml --out results/tiny");
    assert_eq!(output.code, 0, "{}", output.stderr);
    assert!(
        output.stdout.lines().any(|line| line.starts_with("H0") && line.matches('±').count() == 4),
        "{}",
        output.stdout
    );
    assert_eq!(project.npy("fiducial/cls.npy").shape(), [29, 210]);
    for figure in ["posterior/corner.png", "coverage/coverage.png"] {
        assert!(fs::read(project.path("results/tiny").join(figure)).unwrap().starts_with(b"\x89PNG"));
    }

    let camb: Value =
        serde_json::from_str(include_str!("../../cosmology/tests/fixtures/fiducial.json")).unwrap();
    let [fisher, posterior] = ["fisher", "posterior"]
        .map(|stage| project.json(&format!("{stage}/summary.json"))["parameters"].take());
    for (name, error) in camb["fisher_errors"].as_object().unwrap() {
        assert!((number(&fisher[name]["std"]) / number(error) - 1.0).abs() < 0.015, "{name}");
    }
    for (name, constraint) in posterior.as_object().unwrap() {
        let (std, offset) =
            (number(&constraint["std"]), number(&constraint["mean"]) - number(&constraint["truth"]));
        assert!(
            (std / number(&fisher[name]["std"]) - 1.0).abs() < 0.07 && offset.abs() < 0.3 * std,
            "{name}: {constraint}"
        );
    }
}

#[test]
fn fisher_errors_do_not_depend_on_the_step_even_at_a_fiducial_of_zero() {
    let project = Project::new();
    project.write("p.yaml", include_str!("../../pipelines/lcdm.yaml"));
    let [half, normal, double] = [0.5, 1.0, 2.0].map(|step| {
        let extra = "--set parameters.wa.fiducial=0 --set parameters.eta_IA.fiducial=0 --out results/tiny";
        project.run(&format!("--target fisher --set stages.fisher.step={step} {extra}"));
        project.npy("fisher/covariance.npy").diag().sqrt()
    });
    assert!(
        [half, double].iter().all(|other| (other / &normal - 1.0).iter().all(|change| change.abs() < 0.01))
    );
}

#[test]
fn noise_has_the_size_of_the_errors_and_follows_its_seed() {
    let project = Project::new();
    let noise = |seed: u64| {
        let options =
            format!("--set model.ell.bins=200 --set stages.observation.noise=true --set seed={seed}");
        project.run(&format!("--target observation {options}"));
        (project.npy("observation/cls.npy") - project.npy("fiducial/cls.npy"))
            / project.npy("covariance/errors.npy")
    };
    assert!((noise(1).pow2().mean().unwrap() - 1.0).abs() < 0.15);
    assert!(noise(1) == noise(1) && noise(1) != noise(2));
}

#[test]
fn a_new_observation_moves_the_posterior_and_one_outside_the_prior_fails() {
    let project = Project::new();
    project.run("--target posterior --set stages.observation.at.omega_cdm=0.1205");
    let found = &project.json("posterior/summary.json")["parameters"]["omega_cdm"];
    assert!(
        (number(&found["mean"]) - 0.1205).abs() < 0.2 * number(&found["std"]) && found["truth"] == 0.1205,
        "{found}"
    );
    let output = project.call("run p.yaml --target posterior --set stages.observation.at.omega_cdm=0.15");
    assert!(
        output.code == 1 && output.stderr.contains("omega_cdm = 0.15, outside the prior"),
        "{}",
        output.stderr
    );
}

#[test]
fn a_box_that_leaves_the_physical_range_is_clipped_and_says_so_every_time() {
    let project = Project::new();
    for _ in 0..2 {
        let output = project
            .call("run p.yaml --target priors --set parameters.m_nu.fiducial=0.06 --set survey.f_sky=0.01");
        assert!(
            output.code == 0
                && output.stderr.contains("the prior of m_nu")
                && output.stderr.contains("clipped")
        );
        assert_eq!(project.json("priors/box.json")["m_nu"][0], 0.0);
    }
    let output = project
        .call("run p.yaml --target priors --set parameters.wa.fiducial=0 --set parameters.wa.prior=[-1,1.5]");
    assert!(output.stderr.contains("clipped to wa ≤ 0.89"), "{}", output.stderr);
}

#[test]
fn old_results_are_withdrawn_and_the_users_files_are_kept() {
    let project = Project::new();
    project.run("--target priors");
    let clean = project.results();
    project.write("results/tiny/fisher/notes.txt", "mine");
    project.write("results/tiny/priors/box.json", "edited");
    project.run("--target covariance --set survey.f_sky=0.2");
    let names: Vec<String> = project.results().keys().map(|path| path.display().to_string()).collect();
    let within = |stage: &str| names.iter().filter(|name| name.contains(stage)).cloned().collect::<Vec<_>>();
    assert_eq!(within("/fisher/"), ["tiny/fisher/notes.txt"]);
    assert!(matches!(&within("/priors/")[..], [kept] if kept.contains("box.json.edited")));

    assert_eq!(project.run("--target priors").with("ran"), "");
    fs::remove_file(project.path("results/tiny/nz/z.npy")).unwrap();
    project.run("--target priors");
    assert!(clean.iter().all(|(path, digest)| project.results()[path] == *digest));
}

#[test]
fn a_users_file_in_the_way_is_never_overwritten() {
    let project = Project::new();
    project.write("results/tiny/nz/nz.npy", "mine");
    let output = project.call("run p.yaml --target nz");
    assert!(output.code == 1 && output.stderr.contains("lssflow did not write it"), "{}", output.stderr);
    assert_eq!(fs::read_to_string(project.path("results/tiny/nz/nz.npy")).unwrap(), "mine");
}
