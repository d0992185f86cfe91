//! A lock passes what is the same result, and fails what is not.

use std::fs;

use serde_json::Value;

use crate::project::{Project, TINY, assert_refused};

/// The exit status, the first stage that drifted, and each stage's verdict.
fn reproduce(project: &Project, options: &str) -> (i32, String, Vec<String>) {
    let output = project.call(&format!("reproduce p.yaml --json {options}"));
    let json: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{}", output.stderr));
    let first = json["first_drifted"].as_str().unwrap_or("").to_owned();
    assert!(
        first.is_empty() || output.stderr.contains(&format!("`{first}` is the first stage that drifted"))
    );
    (
        output.code,
        first,
        json["verdicts"]
            .as_array()
            .unwrap()
            .iter()
            .map(|stage| stage["verdict"].as_str().unwrap().into())
            .collect(),
    )
}

fn locked(options: &str) -> Project {
    let project = Project::new();
    assert_eq!(project.call(&format!("lock p.yaml {options}")).code, 0);
    project
}

#[test]
fn every_stage_is_identical_from_an_empty_cache_which_leaves_no_trace() {
    let (project, other) = (locked(""), locked("--threads 1"));
    let lock = fs::read_to_string(project.path("p.lock")).unwrap();
    assert_eq!(lock, fs::read_to_string(other.path("p.lock")).unwrap());
    assert!(lock.contains("survey.f_sky: 0.35"), "{lock}");
    project.write("p.lock", &format!("\u{feff}{}", lock.replace('\n', "\r\n")));
    let before = project.digests("");
    let output = project.command("reproduce p.yaml --json").env("TMPDIR", project.path("")).output().unwrap();
    assert_eq!(crate::project::Stages::parse(&String::from_utf8(output.stdout).unwrap()).with("cached"), "");
    assert_eq!(project.digests(""), before);
    assert_eq!(reproduce(&project, ""), (0, "".into(), vec!["identical".into(); 17]));
}

#[test]
fn rounding_is_within_tolerance_and_tolerances_can_be_overridden() {
    let (project, nudge) = (locked(""), "--set parameters.omega_b=0.022000001");
    let (code, _, verdicts) = reproduce(&project, nudge);
    assert_eq!((code, verdicts[0].as_str()), (0, "identical"));
    assert!(verdicts[1..].iter().all(|verdict| verdict != "drifted") && verdicts[13] == "within_tolerance");
    assert_eq!(reproduce(&project, &format!("{nudge} --tolerance nested=0")).1, "nested");
    assert_eq!(reproduce(&project, "--target fisher --set survey.f_sky=0.3").1, "covariance");
    assert_eq!(reproduce(&project, "--target fisher --set survey.f_sky=0.3 --tolerance 0.5").0, 0);
}

#[test]
fn a_one_percent_change_of_nz_or_a_dropped_term_is_drift() {
    let project = locked("--target fisher");
    assert_eq!(reproduce(&project, "--set stages.nz.z_median=0.909").1, "nz");
    assert_eq!(reproduce(&project, "--set parameters.A_IA=0").1, "fiducial");

    project.write("p.yaml", &TINY.replace("{bins: 2}", "{file: nz.txt}"));
    project.write("nz.txt", "0.2 0 0\n0.5 4 1\n1 1 4\n2 0 0\n");
    project.call("lock p.yaml --target fisher");
    project.write("nz.txt", "0.2 0 0\n0.5 4.04 1\n1 1 4\n2 0 0\n");
    let output = project.call("reproduce p.yaml --junit out/junit.xml --markdown out/summary.md");
    assert!(
        output.code == 1
            && output.stdout.contains("file nz.txt ")
            && output.stdout.contains("first stage that moved is nz"),
        "{}",
        output.stdout
    );
    let [junit, markdown] =
        ["out/junit.xml", "out/summary.md"].map(|name| fs::read_to_string(project.path(name)).unwrap());
    assert!(
        junit.contains(r#"<testcase name="nz""#)
            && junit.contains(r#"tests="4""#)
            && junit.contains("<failure message=\"bin_01."),
        "{junit}"
    );
    assert!(markdown.contains("| nz | **drifted** | bin\\_01."), "{markdown}");
}

#[test]
fn a_stage_that_is_new_gone_failed_or_edited_in_the_lock_is_drift() {
    let project = Project::new();
    project.write("p.yaml", &TINY[..TINY.find("  priors:").unwrap()]);
    project.call("lock p.yaml");
    assert_eq!(reproduce(&project, "--set stages.priors.needs=[fisher]").1, "priors");
    assert_eq!(reproduce(&project, "--set stages.fisher=null").1, "fisher");
    assert_eq!(
        reproduce(&project, "--set parameters.A_IA=0 --set parameters.eta_IA.fiducial=0 --tolerance 1e9").1,
        "fisher"
    );
    let lock = fs::read_to_string(project.path("p.lock")).unwrap();
    project.write("p.lock", &lock.replace("n_s.mean: {value: 0.96", "n_s.mean: {value: 0.97"));
    assert_eq!(reproduce(&project, "").1, "fisher");
}

#[test]
fn a_sweep_is_locked_variant_by_variant() {
    let project = Project::new();
    project.write(
        "p.yaml",
        &format!("{TINY}sweep: {{targets: [priors], variants: {{small: {{survey.f_sky: 0.1}}}}}}"),
    );
    assert_eq!(project.call("lock p.yaml").code, 0);
    assert_eq!(reproduce(&project, ""), (0, "".into(), vec!["identical".into(); 11]));
    assert_eq!(
        reproduce(&project, "--set sweep.variants.small.seed=2 --set sweep.variants.small.survey.n_gal=9").1,
        "small/covariance"
    );
}

#[test]
fn a_lock_is_never_written_from_a_failure_nor_over_another_file() {
    let project = Project::new();
    assert_refused(&project, "reproduce p.yaml", &["cannot read p.lock"]);
    assert_refused(&project, "reproduce p.yaml --lock p.yaml", &["not a lock file"]);
    assert_refused(&project, "lock p.yaml --lock p.yaml", &["p.yaml exists"]);
    assert_refused(&project, "lock p.yaml --tolerance fischer=1", &["did you mean `fisher`?"]);
    project.write("later.lock", "format: lssflow lock 99\n");
    assert_refused(&project, "reproduce p.yaml --lock later.lock", &["lssflow lock 99"]);
    assert_eq!(project.call("lock p.yaml --set stages.emulator.max_solves=1").code, 1);
    assert!(!project.path("p.lock").exists());
}

#[test]
fn a_very_long_detail_is_printed_like_any_other() {
    let project = locked("--target nz");
    let lock = fs::read_to_string(project.path("p.lock")).unwrap();
    project.write("p.lock", &lock.replace("kind: nz", &format!("kind: {}", "x".repeat(70_000))));
    let output = project.call("reproduce p.yaml");
    assert!(output.code == 1 && output.stdout.contains("its kind was xxx"), "{:.500}", output.stderr);
}
