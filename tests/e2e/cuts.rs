//! Probes and scale cuts.

use ndarray::{Array2, Ix2};

use crate::project::{Project, assert_refused};

fn fisher(project: &Project, options: &str) -> Array2<f64> {
    project.run(&format!("--target fisher {options}"));
    project.npy("fisher/fisher.npy").into_dimensionality::<Ix2>().unwrap()
}

/// Multipole bins are independent, so the information of two ranges adds up to that of the whole.
#[test]
fn information_adds_over_multipoles() {
    let project = Project::new();
    for selection in ["", "--set survey.probes=[cross,clustering]", "--set survey.cuts.clustering.pairs=auto"]
    {
        let cut = |limit: &str| {
            ["shear", "cross", "clustering"]
                .map(|probe| format!(" --set survey.cuts.{probe}.{limit}=200"))
                .concat()
        };
        let [whole, low, high] = [String::new(), cut("ell_max"), cut("ell_min")]
            .map(|cut| fisher(&project, &format!("{selection}{cut}")));
        assert!(
            low[[0, 0]] > 0.01 * whole[[0, 0]]
                && ((low + high) / &whole - 1.0).iter().all(|error| error.abs() < 1e-8)
        );
    }
}

#[test]
fn shear_alone_drops_the_galaxy_bias_from_every_method_and_says_so() {
    let project = Project::new();
    let stages = project.run("--set survey.probes=[shear] --set stages.train.parameters=[sigma8,b_1]");
    assert!(stages.get("fisher")["notes"][0].as_str().unwrap().starts_with("dropped b_1:"));
    for method in ["fisher", "posterior", "mh", "nested"] {
        let parameters = &project.json(&format!("{method}/summary.json"))["parameters"];
        assert!(parameters["b_1"].is_null() && parameters["sigma8"].is_object(), "{method}");
    }
}

/// The report fails the run unless MNRE, on the cut simulations, agrees with the samplers.
#[test]
fn cuts_select_from_the_stored_simulations() {
    let project = Project::new();
    project.run("--target priors --set survey.probes=[shear] --set parameters.b_1.prior=[1.1,1.3]");
    std::fs::copy(project.path("results/tiny/priors/box.json"), project.path("box.json")).unwrap();
    let pinned = "--set stages.priors.box=box.json --set stages.simulations.count=5000";
    project.run(&format!("{pinned} --target simulations"));
    for cut in ["probes=[shear]", "cuts.spectra.LL_1_2.ell_max=100"] {
        assert_eq!(
            project.run(&format!("{pinned} --set survey.{cut}")).get("simulations")["status"],
            "cached"
        );
        assert_eq!(project.json("report/verdicts.json")[0]["grade"], "pass");
    }
}

#[test]
fn cuts_and_boxes_that_make_no_sense_are_refused() {
    let cases = [
        ("survey.probes=[]", "at least 1"),
        ("survey.probes=[sheer]", "did you mean `shear`?"),
        ("survey.cuts.cross.pairs=[[1,3]]", "there is no pair [1, 3]"),
        ("survey.cuts.spectra.GG_2_1.ell_max=9", "there is no spectrum `GG_2_1`"),
        ("survey.cuts.shear.ell_min=9 --set survey.cuts.shear.ell_max=8", "is above ell_max"),
        ("survey.probes=[shear] --set survey.cuts.shear.ell_max=8", "no data are left"),
        ("stages.priors.box.H0=[60,70]", "`H0` is not a varied parameter"),
        ("stages.priors.box.n_s=[1,1.1]", "the fiducial value, 0.96, is outside"),
        (
            "stages.priors.box.n_s=[0.9,1] --set parameters.n_s.prior=[0.8,1]",
            "disagrees with the parameter's own prior",
        ),
        ("stages.priors.box=p.yaml", "is not a box.json"),
    ];
    for (change, cause) in cases {
        assert_refused(&Project::new(), &format!("run p.yaml --set {change}"), &[cause]);
    }
}
