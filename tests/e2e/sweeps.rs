//! Sweeps share what they can, say what they cannot, and give what each variant would alone.

use std::fs;

use serde_json::Value;

use crate::project::{Project, Stages, TINY, assert_refused, files_in};

const SWEEP: &str = "extends: p.yaml
name: s
sweep:
  targets: [posterior, coverage]
  grids:
    area: {survey.f_sky: [0.25, 0.45]}
  variants:
    cut: {survey.cuts.shear.ell_max: 300}
    small: {survey: {f_sky: 0.05}}
";

fn project_with(sweep: &str) -> Project {
    let project = Project::new();
    project.write("s.yaml", sweep);
    project
}

/// The stages, the table's rows, and stderr.
fn sweep(project: &Project, options: &str, code: i32) -> (Stages, Vec<Value>, String) {
    let output = project.call(&format!("sweep s.yaml --json {options}"));
    assert_eq!(output.code, code, "{}", output.stderr);
    let json: Value = serde_json::from_str(&output.stdout).unwrap();
    (Stages::parse(&output.stdout), json["table"]["variants"].as_array().unwrap().clone(), output.stderr)
}

fn row<'a>(rows: &'a [Value], name: &str) -> &'a Value {
    rows.iter().find(|row| row["name"] == name).unwrap()
}

fn text(project: &Project, name: &str) -> String {
    fs::read_to_string(project.path("results/s").join(name)).unwrap()
}

#[test]
fn variants_that_fit_share_one_set_of_simulations() {
    let project = project_with(SWEEP);
    assert!(project.call("status s.yaml").stdout.contains("cut/priors: decided after fisher"));
    let (stages, rows, log) = sweep(&project, "", 0);
    assert_eq!(stages.count("simulations", "ran"), 2);
    assert_eq!(stages.count("nz", "ran") + stages.count("fiducial", "ran"), 2);
    assert_eq!(stages.total("fisher", "parts_computed"), 2);
    let warning = log.find("small/priors: gets its own box and simulations: its ±3.5σ").unwrap();
    assert!(warning < log.find("/emulator").unwrap(), "{log}");
    for name in ["cut", "area_0.25", "area_0.45"] {
        assert_eq!(
            text(&project, &format!("{name}/priors/box.json")),
            text(&project, "base/priors/box.json")
        );
        assert_eq!(
            (&row(&rows, name)["box"], &row(&rows, name)["reused"]["simulations"]),
            (&"base".into(), &"base".into())
        );
    }
    assert_eq!(row(&rows, "small")["box"], "own");

    // Errors go as 1/√f_sky, and a figure of merit as f_sky.
    let number = |name: &str, method: &str, path: &str| {
        row(&rows, name)["results"][method].pointer(path).unwrap().as_f64().unwrap()
    };
    for (name, f_sky) in [("area_0.25", 0.25f64), ("area_0.45", 0.45), ("small", 0.05)] {
        let ratio = |method, path| number(name, method, path) / number("base", method, path);
        assert!((ratio("fisher", "/errors/sigma8") * (f_sky / 0.35).sqrt() - 1.0).abs() < 1e-6);
        assert!((ratio("fisher", "/figures_of_merit/Omega_m-sigma8") * 0.35 / f_sky - 1.0).abs() < 1e-6);
        assert!((ratio("posterior", "/errors/sigma8") * (f_sky / 0.35).sqrt() - 1.0).abs() < 0.1);
    }
    for file in
        ["index.html", "table.csv", "figures/against_survey_f_sky.png", "figures/contours_area_fisher.pdf"]
    {
        assert!(project.path("results/s/comparison").join(file).exists(), "{file}");
    }

    assert_eq!(sweep(&project, "", 0).0.with("ran"), "");
    let (stages, ..) = sweep(&project, "--set sweep.variants.deep.survey.n_gal=40", 0);
    assert_eq!(
        stages.with("ran"),
        "deep/covariance deep/fisher deep/priors deep/pca deep/train deep/posterior deep/coverage comparison"
    );
    // A variant that is gone leaves nothing behind.
    assert_eq!(sweep(&project, "", 0).0.with("ran"), "");
    assert!(!project.path("results/s/deep").exists());
}

#[test]
fn an_exported_variant_alone_and_from_nothing_gives_the_same_bytes() {
    let project = project_with(
        &SWEEP.replace("  targets: [posterior, coverage]\n", "").replace("[0.25, 0.45]", "[0.25]"),
    );
    project.write("p.yaml", &TINY.replace("{bins: 2}", "{file: data/nz.txt}"));
    project.write("data/nz.txt", "0.2 0 0\n0.5 4 1\n1 1 4\n2 0 0\n");
    sweep(&project, "", 0);
    for variant in ["area_0.25", "small"] {
        let output = project.call(&format!(
            "run results/s/{variant}/pipeline.yaml --cache {variant}.cache --out alone/{variant}"
        ));
        assert_eq!(output.code, 0, "{}", output.stderr);
        let [mut swept, alone] =
            ["results/s", "alone"].map(|folder| project.digests(&format!("{folder}/{variant}")));
        swept.remove(std::path::Path::new("pipeline.yaml")).unwrap();
        assert_eq!(swept, alone);
    }
}

#[test]
fn another_redshift_distribution_or_binning_reuses_every_solve() {
    let project = project_with(
        "extends: p.yaml\nsweep:\n  targets: [simulations, emulator_check]\n  variants: {deeper: {stages.nz.z_median: 0.95}, finer: {model.ell.bins: 8}}",
    );
    project.run("--target simulations --target emulator_check");
    let (stages, ..) = sweep(&project, "", 0);
    assert_eq!((stages.count("emulator", "ran"), stages.count("simulations", "ran")), (0, 2));
    assert_eq!(
        ["fiducial", "fisher", "emulator_check"].map(|name| stages.total(name, "parts_computed")),
        [0; 3]
    );
}

#[test]
fn a_failed_variant_stops_no_other() {
    let broken = "    inert: {parameters: {A_IA: 0, eta_IA: {fiducial: 0}}}\n    coarse: {stages.emulator.max_solves: 1}\n    coarse_too: {stages.emulator.max_solves: 1}\n";
    let project = project_with(&(SWEEP.to_owned() + broken));
    let (stages, rows, log) = sweep(&project, "--target simulations", 1);
    assert_eq!(stages.with("failed"), "inert/fisher coarse/emulator coarse_too/emulator");
    assert!(log.contains("error: inert/fisher: the Fisher matrix is singular"), "{log}");
    assert!(row(&rows, "coarse")["failures"]["emulator"].as_str().unwrap().contains("too few"));
    assert!(project.path("results/s/area_0.45/simulations/index.json").exists());
    assert!(text(&project, "comparison/table.csv").contains(r#""inert","","failed""#));
}

#[test]
fn a_variant_s_own_priors_are_never_overruled() {
    let variants = "{wide: {stages.priors.sigmas: 8}, told: {parameters.n_s.prior: [0.9, 1]}, fewer: {parameters.n_s: 0.96}, moved: {parameters.b_1.fiducial: 1.5}, near: {parameters.b_1.fiducial: 1.2001}}";
    let (_, rows, _) = sweep(
        &project_with(&format!("extends: p.yaml\nsweep: {{variants: {variants}}}")),
        "--target priors",
        0,
    );
    assert_eq!(
        rows.iter().map(|row| row["box"].as_str().unwrap()).collect::<Vec<_>>(),
        ["base", "own", "own", "own", "own", "base"]
    );
}

#[test]
fn a_result_that_a_pinned_box_limits_is_marked_everywhere() {
    let project = project_with(
        &SWEEP.replace("targets: [posterior, coverage]", "box: base").replace("[0.25, 0.45]", "[0.25]"),
    );
    let options = "--set stages.nested=null --set stages.report.needs=[fisher,posterior,mh]";
    let (stages, rows, _) = sweep(&project, options, 0);
    assert_eq!(stages.count("simulations", "ran"), 1);
    for (variant, method) in
        [("small", "posterior"), ("small", "mh"), ("small", "fisher"), ("cut", "posterior"), ("base", "mh")]
    {
        let names = row(&rows, variant)["results"][method]["limited_by_prior"].as_array().unwrap();
        assert_eq!(!names.is_empty(), variant == "small" && method != "fisher", "{variant} {method}");
    }
    let swept = project.call(&format!("sweep s.yaml {options}")).stdout;
    assert!(
        swept.lines().filter(|line| line.contains("box-limited in")).all(|line| line.starts_with("small"))
            && swept.contains("* The prior box limits")
    );
    assert!(
        project.call("run results/s/small/pipeline.yaml").stdout.contains("* The prior box limits posterior")
    );
    for file in [
        "comparison/index.html",
        "comparison/figures/contours_variants_mh.svg",
        "small/report/index.html",
        "small/posterior/corner.svg",
    ] {
        assert!(text(&project, file).contains("box-limited"), "{file}");
    }
    assert!(text(&project, "comparison/figures/against_survey_f_sky.svg").contains(r#"r="3" fill="white""#));
}

#[test]
fn a_variant_s_name_stays_text() {
    let names = ["=1+cmd|'x'!A0", "<img src=x onerror=\"y\"> & é", "a,b;c"];
    let variants: String =
        names.iter().map(|name| format!("    {}: {{survey.f_sky: 0.3}}\n", Value::from(*name))).collect();
    let project = project_with(&format!("extends: p.yaml\nname: s\nsweep:\n  variants:\n{variants}"));
    sweep(&project, "--target fisher", 0);
    let (csv, page) = (text(&project, "comparison/table.csv"), text(&project, "comparison/index.html"));
    for cell in [r#""'=1+cmd|'x'!A0","#, r#""<img src=x onerror=""y""> & é","#, r#""a,b;c","#] {
        assert!(csv.lines().any(|line| line.starts_with(cell)), "{cell}: {csv}");
    }
    assert!(!page.contains("<img") && page.contains("&lt;img src=x"));
    assert!(
        names.iter().all(|name| project.path("results/s").join(name).join("fisher/summary.json").exists())
    );
    assert!(project.call("graph s.yaml").stdout.contains(r#"onerror=\"y\">"#));
}

#[test]
fn a_bad_sweep_is_refused_before_anything_runs() {
    let cases = [
        ("cut:", "../cut:", "cannot be a variant's name"),
        ("cut:", "..:", "cannot be a variant's name"),
        ("cut:", "/tmp/cut:", "cannot be a variant's name"),
        ("cut:", "Base:", "the sweep itself uses that folder"),
        ("area:", "../area:", "cannot be a folder's name"),
        ("[0.25, 0.45]", "[0.25, 0.250]", "would share its folder"),
        ("[0.25, 0.45]", "[0.25, 4.5]", "in variant `area_4.5`"),
        ("[0.25, 0.45]", "0.25", "expected a list of values"),
        (
            "[0.25, 0.45]",
            "{from: 0.1, to: 0.5, count: 9000}, seed: {from: 1, to: 9000, count: 9000}",
            "over 10000 variants",
        ),
        ("shear.ell_max", "shear.ellmax", "did you mean `ell_max`?"),
        ("survey.cuts.shear.ell_max", "name", "cannot change `name`"),
        ("[posterior,", "[posterio,", "did you mean `posterior`?"),
        ("targets: [posterior, coverage]", "compare: {parameters: [sigma_8]}", "did you mean `sigma8`?"),
        ("grids:", "grid:", "did you mean `grids`?"),
    ];
    for (from, to, cause) in cases {
        let (project, line) = (
            project_with(&SWEEP.replacen(from, to, 1)),
            SWEEP[..SWEEP.find(from).unwrap()].matches('\n').count() + 1,
        );
        assert_refused(&project, "sweep s.yaml", &[&format!("s.yaml, line {line}:"), cause]);
        assert_eq!(files_in(&project.path("")).len(), 2);
    }
    assert_refused(&project_with(SWEEP), "run s.yaml", &["use `lssflow sweep`"]);
    assert_refused(&project_with(SWEEP), "sweep p.yaml", &["no `sweep:` section"]);
}
