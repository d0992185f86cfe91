//! A stage reruns exactly when something that decides its result changes.

use crate::project::{Project, TINY};

#[test]
fn a_second_run_and_cosmetic_edits_rerun_nothing() {
    let project = Project::new();
    assert_eq!(project.run("").with("cached"), "");
    let respelt = TINY
        .replace("count: 2000", "count: 2e3, seed: 1, export: false")
        .replace("count: 200}", "count: 2_00}")
        .replace("f_sky: 0.35", "n_gal: 30.0  # the default\n  f_sky: 35e-2")
        .replace("  H0: 67\n", "")
        .replace("  b_2: 1.6", "  b_2: 1.60\n  m_nu: 0.06\n  H0: 67.0")
        .replace("[omega_cdm, sigma8]", "[sigma8, omega_cdm], hidden: [32, 32]")
        .replace("{bins: 2}", "{bins: 2, z_median: 0.9, photo_z: {f_out: 0.1}}");
    for text in [TINY.to_owned(), format!("\u{feff}{}", respelt.replace('\n', "\r\n"))] {
        project.write("p.yaml", &text);
        assert_eq!(project.run("--threads 1").with("ran"), "");
    }
    // Only the report shows the names of stages.
    project.write("p.yaml", &TINY.replace("pca: {", "squeeze: {kind: pca, ").replace("[pca]", "[squeeze]"));
    assert_eq!(project.run("").with("ran"), "report");
    std::fs::rename(project.path(".lssflow"), project.path("moved")).unwrap();
    assert_eq!(project.run("--cache moved --out elsewhere").with("ran"), "");
}

#[test]
fn a_change_reruns_only_what_reads_it_and_changing_back_reruns_nothing() {
    let project = Project::new();
    project.run("");
    let cases = [
        ("stages.train.batch=128", "train posterior coverage report"),
        ("stages.observation.noise=true", "observation posterior mh nested report sacc"),
        ("stages.observation.at.n_s=0.965", "observation posterior mh nested report sacc"),
        ("stages.coverage.count=250", "coverage report"),
        ("stages.mh.chains=3", "mh report"),
        ("stages.report.title=x", "report"),
        ("parameters.omega_cdm.label=x", "posterior coverage mh nested report"),
        ("seed=2", "simulations pca train posterior coverage mh nested report"),
        // These change a result's last bits, or nothing, so the ripple stops early.
        ("stages.fisher.step=1.0001", "fisher priors mh report"),
        ("stages.emulator.max_solves=1999", "emulator report"),
        (
            "survey.f_sky=0.350001",
            "covariance fisher priors emulator_check pca train posterior coverage mh nested report sacc",
        ),
    ];
    for (change, expected) in cases {
        assert_eq!(project.run(&format!("--set {change}")).with("ran"), expected, "{change}");
    }
    assert_eq!(project.run("").with("ran"), "");
}

/// A stale hit would leave the result unchanged.
#[test]
fn every_setting_reaches_its_result() {
    let groups = [
        (
            "nz/nz.npy",
            "stages.nz.",
            "z_median=0.8 range=[0.1,2] photo_z.f_out=0 photo_z.c_b=1.1 photo_z.z_b=0.1 photo_z.sigma_b=0.1 photo_z.c_o=1.1 photo_z.z_o=0 photo_z.sigma_o=0.1",
        ),
        (
            "fiducial/cls.npy",
            "parameters.",
            "H0=68 omega_b=0.02 omega_cdm.fiducial=0.11 n_s=1 ln_1e10_A_s=3 m_nu=0 w0=-0.9 wa=0.1 A_IA=1 eta_IA=1 b_1=1 b_2=1",
        ),
        (
            "fiducial/cls.npy",
            "model.",
            "ell.min=30 ell.max=900 ell.bins=7 z.min=0.02 z.max=4.5 precision.limber_nodes=64",
        ),
        (
            "fiducial/cls.npy",
            "model.precision.solver.",
            "time_sampling=2 k_sampling=1 k_max=9 redshifts=8 photon_multipoles=8 neutrino_multipoles=9 neutrino_momenta=4 streaming_delay=2",
        ),
        ("covariance/errors.npy", "survey.", "f_sky=0.3 n_gal=20 sigma_e=0.2"),
        (
            "priors/box.json",
            "",
            "stages.priors.sigmas=4 parameters.n_s.prior=[0.9,1] parameters.n_s.range=[0.959,1] parameters.b_2.fiducial=1.6",
        ),
        (
            "emulator/coefficients.npy",
            "",
            "parameters.H0=68 parameters.m_nu=0.1 model.z.max=4.5 stages.emulator.tolerance=1e-6",
        ),
        (
            "pca/projection.npy",
            "",
            "stages.pca.min_signal=5 stages.pca.min_share=0.01 stages.simulations.seed=5",
        ),
        (
            "train/weights.npy",
            "stages.train.",
            "pairs=false compression=linear hidden=[8] batch=64 learning_rate=0.1 weight_decay=0 epochs=1 validation=0.3 seed=5",
        ),
        (
            "mh/samples.npy",
            "stages.mh.",
            "chains=3 proposal=gaussian r_minus_1=0.001 r_minus_1_limits=0.05 effective_samples=2000 seed=5",
        ),
        ("nested/samples.npy", "stages.nested.", "live_points=70 effective_samples=900 seed=5"),
    ];
    let project = Project::new();
    for (file, prefix, changes) in groups {
        let result = |options: &str| {
            project.run(&format!("--target {} {options}", file.split('/').next().unwrap()));
            std::fs::read(project.path("results/tiny").join(file)).unwrap()
        };
        let base = result("");
        for change in changes.split(' ') {
            assert!(
                result(&format!("--set {prefix}{change}")) != base,
                "{prefix}{change} left {file} unchanged"
            );
        }
    }
}

#[test]
fn a_larger_count_computes_only_the_new_simulations() {
    let project = Project::new();
    let options = "--target simulations --set stages.simulations.export=true --set stages.simulations.count";
    project.run(&format!("{options}=1200"));
    let before = project.results();
    let stages = project.run(&format!("{options}=2400"));
    let simulations = stages.get("simulations");
    assert_eq!((&simulations["parts_cached"], &simulations["parts_computed"]), (&3.into(), &2.into()));
    let (after, chunks) =
        (project.results(), before.iter().filter(|(path, _)| path.to_string_lossy().contains("chunks")));
    assert_eq!(chunks.filter(|(path, digest)| after[*path] == **digest).count(), 6);
}

#[test]
fn a_table_is_keyed_on_its_numbers_and_found_beside_the_file_that_names_it() {
    let project = Project::new();
    project.write("survey/base.yaml", &TINY.replace("{bins: 2}", "{file: nz.txt}"));
    project.write("p.yaml", "extends: survey/base.yaml\nname: tiny\nstages: {report: null}");
    let ran = |table: &str| {
        project.write("survey/nz.txt", table);
        project.run("--target fiducial").with("ran")
    };
    assert_eq!(ran("0.2 0 0\n0.5 4 1\n1 1 4\n2 0 0\n"), "nz fiducial");
    assert_eq!(ran("\u{feff}z,a,b\r\n0.20,0,0\r\n0.5,4.0,1\r\n1,1,4\r\n2,0,0"), "");
    assert_eq!(ran("0.2 0 0\n0.5 8 2\n1 2 8\n2 0 0\n"), "nz");
    assert_eq!(ran("0.2 0 0\n0.5 4 1\n1 2 4\n2 0 0\n"), "nz fiducial");
}

#[test]
fn status_says_which_value_changed_and_runs_nothing() {
    let project = Project::new();
    assert!(project.call("status p.yaml").stdout.contains("fisher: not run before"));
    assert!(!project.path(".lssflow").exists());
    project.run("--target fisher");
    let before = project.results();
    let status = project.call("status p.yaml --target fisher --set survey.f_sky=0.2").stdout;
    for line in
        ["fiducial: up to date\n", "covariance: survey.f_sky 0.35 → 0.2\n", "fisher: survey.f_sky 0.35 → 0.2"]
    {
        assert!(status.contains(line), "{status}");
    }
    assert_eq!(project.results(), before);
}
