//! A user's own survey: its samples, its priors, its measured data, and Euclid's numbers.

use serde_json::Value;

use crate::project::{Project, TINY, assert_refused};

fn number(summary: &Value, name: &str, field: &str) -> f64 {
    summary["parameters"][name][field].as_f64().unwrap_or_else(|| panic!("no {field} of {name}"))
}

/// From the Fisher matrices of arXiv:1910.09273 for flat w0–wa: pessimistic, then optimistic.
#[test]
fn euclid_s_official_errors_are_reproduced() {
    const OPTIMISTIC: &str = "--set survey.cuts.shear.ell_max=5000 --set survey.cuts.cross.ell_max=3000 \
                              --set survey.cuts.clustering.ell_max=3000";
    let project = Project::new();
    project.call("init euclid_istf");
    let official = [
        ("[shear]", [0.0136, 0.0237, 0.161, 0.586, 0.143, 0.0347, 0.0151], 23.3),
        ("[shear,cross,clustering]", [0.00351, 0.00269, 0.0421, 0.172, 0.0196, 0.00970, 0.00393], 367.0),
        (&format!("[shear] {OPTIMISTIC}"), [0.0108, 0.0213, 0.137, 0.478, 0.135, 0.0313, 0.0107], 44.2),
        (
            &format!("[shear,cross,clustering] {OPTIMISTIC}"),
            [0.00188, 0.00231, 0.0274, 0.103, 0.0135, 0.00371, 0.00178],
            1034.0,
        ),
    ];
    for (probes, errors, merit) in official {
        assert_eq!(
            project
                .call(&format!("run euclid_istf.yaml --out results/tiny --set survey.probes={probes}"))
                .code,
            0
        );
        let summary = project.json("fisher/summary.json");
        for (name, error) in ["Omega_m", "Omega_b", "w0", "wa", "h", "n_s", "sigma8"].into_iter().zip(errors)
        {
            assert!((number(&summary, name, "std") / error - 1.0).abs() < 0.1, "{probes} {name}");
        }
        assert!((summary["figure_of_merit"].as_f64().unwrap() / merit - 1.0).abs() < 0.1);
    }
}

/// Separate samples from files, the other basis, HMcode, systematics, and every sort of prior.
const OWN: &str = "extends: tiny.yaml
name: tiny
parameters:
  omega_cdm: null
  ln_1e10_A_s: null
  Omega_m: {fiducial: 0.31}
  sigma8: {fiducial: 0.8}
  n_s: {fiducial: 0.96, prior: [0.95, 1]}
  log10_T_AGN: 7.8
  m_2: {fiducial: 0, prior: {mean: 0.003, std: 0.003}}
  dz_source_1: {fiducial: 0}
  dz_source_2: {fiducial: 0}
  b_2: null
  s_1: 0.8
correlated_priors:
  photo_z: {file: shifts.txt, parameters: [dz_source_1, dz_source_2]}
model: {nonlinear: hmcode, galaxy_bias: step}
survey: {n_gal: {sources: [5, 8], lenses: 2}, sigma_e: [0.26, 0.28]}
stages:
  nz: {bins: null, sources: {file: [near.csv, far.txt]}, lenses: {edges: [0.3, 0.6]}}
  simulations: {count: 4000}
  train: {parameters: [Omega_m, sigma8, n_s, m_2, dz_source_2]}
  mh: {effective_samples: 1500}
  nested: {live_points: 100, effective_samples: 1000}
";

fn own_survey() -> Project {
    let project = Project::new();
    let files = [("tiny.yaml", TINY), ("p.yaml", OWN), ("shifts.txt", "4e-6 3e-6\n3e-6 9e-6\n")];
    let tables = [
        ("near.csv", "z,n\r\n0.2,0\r\n0.5,4\r\n0.9,0\r\n"),
        ("far.txt", "# binstart density\n0.4 0\n0.8 3\n1.2 1\n1.6 0\n"),
    ];
    files.iter().chain(&tables).for_each(|(name, text)| project.write(name, text));
    project
}

#[test]
fn every_method_honours_the_same_priors() {
    let project = own_survey();
    project.run("");
    let exact = project.json("mh/summary.json");
    assert!(number(&exact, "m_2", "mean") > 0.001 && number(&exact, "dz_source_2", "std") < 0.003);
    for method in ["fisher", "posterior", "nested"] {
        let found = project.json(&format!("{method}/summary.json"));
        assert_eq!(found["limited_by_prior"], serde_json::json!(["n_s"]), "{method}");
        for name in ["Omega_m", "sigma8", "n_s", "m_2", "dz_source_2"] {
            let width = number(&exact, name, "std");
            assert!((number(&found, name, "std") / width - 1.0).abs() < 0.1, "{method} {name}");
            assert!(
                (number(&found, name, "mean") - number(&exact, name, "mean")).abs() < 0.2 * width,
                "{method} {name}"
            );
        }
    }
}

#[test]
fn one_sample_alone_gives_the_errors_of_its_probe() {
    for (sample, probe, unused) in [("sources", "shear", "b_1 b_2"), ("lenses", "clustering", "A_IA")] {
        let project = Project::new();
        let fixed = "--set parameters.n_s=0.96";
        project.run(&format!("{fixed} --target fisher --set survey.probes=[{probe}]"));
        let expected = number(&project.json("fisher/summary.json"), "sigma8", "std");
        let removed =
            String::from_iter(unused.split(' ').map(|name| format!(" --set parameters.{name}=null")));
        project.run(&format!("{fixed} --set stages.nz.bins=null --set stages.nz.{sample}.bins=2{removed}"));
        assert!(
            (number(&project.json("fisher/summary.json"), "sigma8", "std") / expected - 1.0).abs() < 1e-3
        );
    }
}

/// The data hardly depend on m_1, so Z = ∫ L π is that of the model without it.
#[test]
fn a_gaussian_prior_and_a_cut_corner_are_normalised_in_the_evidence() {
    let evidence = |options: &str| {
        let project = Project::new();
        project.run(&format!("--target nested --set survey.f_sky=1e-6 --set survey.n_gal=1e-3 --set stages.train.parameters=null --set parameters.omega_cdm=0.12 --set parameters.ln_1e10_A_s=3 --set parameters.b_1=1 --set parameters.n_s.prior=[0.9,1] --set stages.nested.effective_samples=3000 {options}"));
        project.json("nested/summary.json")["ln_evidence"].as_f64().unwrap()
    };
    let corner = "--set parameters.w0.fiducial=-1 --set parameters.w0.prior=[-1,-0.5] --set parameters.wa.fiducial=0 --set parameters.wa.prior=[0,1] --set stages.emulator.tolerance=0.01";
    for options in ["--set parameters.m_1.fiducial=0 --set parameters.m_1.prior.std=0.01", corner] {
        assert!(evidence(options).abs() < 0.06, "{options}");
    }
}

#[test]
fn fisher_gives_the_bias_from_a_mis_modelled_observation() {
    let project = Project::new();
    let bias = |options: &str| {
        project.run(&format!(
            "--target fisher --target mh --set stages.fisher.needs=[nz,covariance,observation] {options}"
        ));
        ["fisher", "mh"].map(|method| project.json(&format!("{method}/summary.json")))
    };
    let [fisher, _] = bias("--set stages.observation.at.n_s=0.962");
    assert!(
        (number(&fisher, "n_s", "mean") - 0.962).abs() < 1e-5 && number(&fisher, "n_s", "bias").abs() < 1e-5
    );
    let [fisher, chains] = bias("--set stages.observation.at.m_2=0.01");
    let (bias, width) = (number(&fisher, "S8", "bias"), number(&fisher, "S8", "std"));
    assert!(
        bias > 5.0 * width
            && (number(&chains, "S8", "mean") - number(&chains, "S8", "truth") - bias).abs() < 0.2 * width
    );
    assert_eq!(project.json("fisher/bias.json")["S8"]["bias"], bias);
}

#[test]
fn adding_our_own_exports_by_name_doubles_the_information_in_either_basis() {
    let project = Project::new();
    let errors = |options: &str| {
        project.run(&format!("--target priors {options}"));
        (
            ["Omega_m", "sigma8", "b_1"]
                .map(|name| number(&project.json("fisher/summary.json"), name, "std")),
            project.json("priors/box.json"),
        )
    };
    let (alone, bounds) = errors("");
    for name in ["fisher.txt", "fisher.covmat"] {
        std::fs::copy(project.path("results/tiny/fisher").join(name), project.path(name)).unwrap();
    }
    let truth = project.json("fiducial/parameters.json");
    let basis = format!(
        "--set stages.train.parameters=null --set parameters.omega_cdm=null --set parameters.ln_1e10_A_s=null --set parameters.Omega_m.fiducial={} --set parameters.sigma8.fiducial={}",
        truth["Omega_m"], truth["sigma8"]
    );
    for (source, options) in [
        ("fisher: fisher.txt", ""),
        ("covmat: fisher.covmat", ""),
        ("fisher: fisher.txt", &basis),
        ("covmat: fisher.covmat", &basis),
    ] {
        project.write("p.yaml", &TINY.replace("fisher: {", &format!("fisher: {{add: [{{{source}}}], ")));
        let (together, own_bounds) = errors(options);
        assert!(
            alone
                .iter()
                .zip(together)
                .all(|(alone, together)| (alone / together / 2f64.sqrt() - 1.0).abs() < 0.005),
            "{source} {options}"
        );
        assert!(!options.is_empty() || own_bounds == bounds);
    }
}

#[test]
fn our_sacc_export_as_measured_data_gives_the_same_posterior() {
    let (project, cuts) = (Project::new(), "--set survey.cuts.shear.ell_max=400");
    project.run(&format!("{cuts} --target mh --target sacc --set stages.observation.noise=true"));
    std::fs::copy(project.path("results/tiny/sacc/data.sacc"), project.path("data.sacc")).unwrap();
    let (mock, files) = (
        project.json("mh/summary.json"),
        "--set stages.observation.file=data.sacc --set stages.covariance.file=data.sacc",
    );
    let output = project.call(&format!("run p.yaml {files}"));
    assert!(
        output.code == 2 && output.stderr.contains("data.sacc: it lacks LL_1_1 at ℓ = "),
        "{}",
        output.stderr
    );
    for options in [cuts, "--set model.windows=data.sacc"] {
        project.run(&format!("{files} {options}"));
        for method in ["mh", "posterior"] {
            let (found, width) =
                (project.json(&format!("{method}/summary.json")), number(&mock, "sigma8", "std"));
            assert!(
                (number(&found, "sigma8", "mean") - number(&mock, "sigma8", "mean")).abs() < 0.2 * width,
                "{method} {options}"
            );
            assert!(
                (number(&found, "sigma8", "std") / width - 1.0).abs() < 0.12
                    && found["parameters"]["sigma8"]["truth"].is_null()
            );
        }
    }
}

#[test]
fn a_survey_that_makes_no_sense_is_refused_with_the_file_and_the_cause() {
    let cases = [
        (
            "shifts.txt",
            "4e-6 9e-6\n9e-6 9e-6\n",
            "",
            "shifts.txt: line 2: it is not positive definite: `dz_source_2`",
        ),
        ("shifts.txt", "4e-6 1e-6\n2e-6 9e-6\n", "", "shifts.txt: line 1: column 2 differs"),
        ("shifts.txt", "1\n", "", "it has 1 rows, but `parameters` lists 2"),
        ("near.csv", "0.2,0\n0.5,0\n", "", "bin 1 has no galaxies"),
        ("near.csv", "0.2,0\n0.5,inf\n", "", "near.csv: line 2: `inf` in column 2"),
        ("near.csv", "z,n,n_err\n0.2,0,1\n0.5,1,0\n", "", "is column `n_err` a bin? Set `select`"),
        ("near.csv", "%PDF-1.7", "", "near.csv: it is a PDF"),
        ("x", "", "stages.observation.file=far.txt", "far.txt: it is not a SACC file"),
        ("x", "", "survey.sigma_e=[0.3]", "one for each of 2 bins"),
        ("x", "", "parameters.dz_1=0.01", "write `dz_source_1` or `dz_lens_1`"),
        ("x", "", "parameters.dz_lens_2=0.01", "n(z) has 1 lens bins"),
        ("x", "", "parameters.omega_cdm=0.12", "it is derived from `Omega_m`"),
        ("x", "", "parameters.beta_IA=1", "needs `model.luminosity`"),
        ("x", "", "model.nonlinear=halofit", "needs `model.nonlinear: hmcode`"),
        ("x", "", "parameters.dz_source_1.prior.std=0.1", "already has a Gaussian prior"),
        ("x", "", "stages.nz.z_median=1", "each sample's settings go under its own name"),
    ];
    for (name, text, change, cause) in cases {
        let project = own_survey();
        project.write(name, text);
        assert_refused(
            &project,
            &format!(
                "run p.yaml {}",
                if change.is_empty() { String::new() } else { format!("--set {change}") }
            ),
            &[cause],
        );
    }
}
