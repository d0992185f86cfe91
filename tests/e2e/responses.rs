//! A response to the non-linear power: from a table, and of decaying dark matter.

use std::io::Write;

use ndarray::{Array1, ArrayD, arr1};
use ndarray_npy::WriteNpyExt;

use crate::project::{Project, TINY, assert_refused};

type Arrays = Vec<(&'static str, ArrayD<f64>)>;

fn write_npz(project: &Project, arrays: &Arrays) {
    let mut archive = zip::ZipWriter::new(std::fs::File::create(project.path("table.npz")).unwrap());
    for (name, array) in arrays {
        archive.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        array.write_npy(&mut archive).unwrap();
    }
    archive.finish().unwrap().flush().unwrap();
}

/// Over the axes [k, depth, z].
fn table(function: impl Fn(f64, f64, f64) -> f64) -> Arrays {
    let (k, depth, z) =
        (Array1::geomspace(1e-3, 100.0, 60).unwrap(), arr1(&[0.0, 0.1, 0.4]), Array1::linspace(0.0, 4.0, 30));
    let values = ndarray::Array3::from_shape_fn((60, 3, 30), |(i, j, l)| function(k[i], depth[j], z[l]));
    vec![
        ("k", k.into_dyn()),
        ("depth", depth.into_dyn()),
        ("z", z.into_dyn()),
        ("response", values.into_dyn()),
    ]
}

fn with_table(arrays: &Arrays) -> Project {
    let project = Project::new();
    let response = "  depth: {fiducial: 0.2, prior: [0, 0.4]}\nmodel:\n  response: {file: table.npz, axes: [k, depth, z], k_unit: h/Mpc}";
    project.write("p.yaml", &TINY.replace("model:", response));
    write_npz(&project, arrays);
    project
}

fn suppression(k: f64, depth: f64, z: f64) -> f64 {
    1.0 - depth / (1.0 + z) * k * k / (1.0 + k * k)
}

#[test]
fn a_table_multiplies_the_power_in_the_unit_that_it_names() {
    let project = with_table(&table(|_, depth, _| 1.0 - depth * depth));
    project.run("--target fiducial --set model.response=null --set parameters.depth=null");
    let plain = project.npy("fiducial/cls.npy");
    project.run("--target fiducial");
    assert!((project.npy("fiducial/cls.npy") / plain).iter().all(|ratio| (ratio - 0.96).abs() < 1e-12));

    write_npz(&project, &table(suppression));
    for (unit, h) in [("h/Mpc", 0.67), ("1/Mpc", 1.0)] {
        assert_eq!(
            project.run(&format!("--target fiducial --set model.response.k_unit={unit}")).with("ran"),
            "fiducial"
        );
        let [k, z, found] = ["k", "z", "response"].map(|name| project.npy(&format!("fiducial/{name}.npy")));
        for (index, value) in found.indexed_iter() {
            let (k, z) = (k[[index[1]]] / h, z[[index[0]]]);
            assert!(
                if value.is_nan() { k < 1.001e-3 } else { (value - suppression(k, 0.2, z)).abs() < 2e-4 },
                "{k} {z}: {value}"
            );
        }
    }
}

#[test]
fn a_tables_parameter_is_inferred_by_every_method() {
    let project = with_table(&table(suppression));
    let stages =
        project.run("--set stages.train.parameters=[depth,sigma8] --set stages.simulations.count=5000");
    assert_eq!(stages.get("fisher")["parts_computed"], 2);
    let [fisher, chain] = ["fisher", "mh"].map(|stage| {
        project.json(&format!("{stage}/summary.json"))["parameters"]["depth"]["std"].as_f64().unwrap()
    });
    assert!((chain / fisher - 1.0).abs() < 0.15, "{chain} {fisher}");
}

#[test]
fn a_bad_table_or_a_value_beyond_it_is_refused_when_checked() {
    let edited = |edit: fn(&mut Arrays)| {
        let mut arrays = table(suppression);
        edit(&mut arrays);
        with_table(&arrays)
    };
    let check =
        |edit, expected: &str| assert_refused(&edited(edit), "check p.yaml", &["table.npz", expected]);
    check(
        |arrays| arrays[1].1[[1]] = 0.5,
        "the axis `depth` must increase, but entry 1 is 0.5 and the next is 0.4",
    );
    check(
        |arrays| arrays[3].1.swap_axes(0, 2),
        "the shape [30, 3, 60], but the axes [k, depth, z] have the lengths [60, 3, 30]",
    );
    check(|arrays| arrays[3].1[[0, 1, 0]] = f64::NAN, "is NaN at k = 0.001");
    check(|arrays| arrays[0].1.mapv_inplace(f64::ln), "not a logarithm");
    check(|arrays| arrays[3].0 = "S", "no array `response`, only k, depth, z, S");

    let project = with_table(&table(suppression));
    for (change, expected) in [
        ("parameters.depth.prior=[0,0.5]", "the response holds only for 0 to 0.4"),
        ("stages.observation.at.depth=0.41", "outside the response"),
        ("parameters.depth=null", "it depends on `depth`"),
        ("model.z.max=5", "need z from 0.01 to 5, but the response's table has 0 to 4"),
        ("model.ell.max=5000", "the spectra need k from"),
        ("model.response.k_unit=null", "`k_unit` is missing"),
        ("model.response.file=p.yaml", "not a .npz file"),
        ("parameters.log10_vk=3", "decays need `model.response: ddm`"),
    ] {
        assert_refused(&project, &format!("check p.yaml --set {change}"), &[expected]);
    }
    project.run("--target fiducial --set model.z.max=5 --set model.response.beyond=hold");
}

fn with_decays() -> Project {
    let project = Project::new();
    project.write("base.yaml", TINY);
    project.write("bound.txt", "-3 3.5\n-1.2 2.5\n");
    project.write(
        "p.yaml",
        "extends: base.yaml
name: tiny
parameters:
  log10_Gamma: {fiducial: -3, prior: [-3, -1.2]}
  log10_vk: {fiducial: 2, prior: [2, 3.6]}
model: {response: ddm}
stages:
  fisher: {response: false}
  simulations: {count: 10_000}
  train: {parameters: [log10_Gamma, log10_vk]}
  mh: {effective_samples: 4000}
  nested: {live_points: 300, effective_samples: 4000}
  lcdm: {kind: nested, needs: [nz, priors, emulator, covariance, observation], response: false}
  report: {needs: [posterior, coverage, mh, nested, lcdm], exclusion: {overlays: {<b>mine: bound.txt}}}",
    );
    project
}

#[test]
fn the_methods_agree_on_a_bound_and_the_report_gives_limits_and_a_bayes_factor() {
    let project = with_decays();
    let output = project.call("run p.yaml");
    assert!(
        output.code == 0 && output.stdout.matches("(95%)").count() == 6,
        "{}{}",
        output.stdout,
        output.stderr
    );
    let figure = project.json("report/figures/exclusion.json");
    let bounds: Vec<Vec<[f64; 2]>> = (0..3)
        .map(|method| serde_json::from_value(figure["regions"][method]["bound"].clone()).unwrap())
        .collect();
    // At the lowest rates the contour of so small a survey is nearly upright, and has no one height.
    for other in &bounds[1..] {
        assert!(
            bounds[0].iter().zip(other).skip(2).all(|(a, b)| a[0] == b[0] && (a[1] - b[1]).abs() < 0.07),
            "{bounds:.2?}"
        );
    }
    assert_eq!(figure["overlays"][0]["points"][1][1], 2.5);
    assert!(
        !std::fs::read_to_string(project.path("results/tiny/report/index.html")).unwrap().contains("<b>mine")
    );

    // By Savage and Dickey, it is the prior's density over the posterior's where decays have no effect.
    let samples = project.npy("nested/samples.npy").into_dimensionality::<ndarray::Ix2>().unwrap();
    let in_corner: f64 =
        samples.rows().into_iter().filter(|row| row[5] < -2.4 && row[6] < 2.2).map(|row| row[0]).sum();
    let expected = ((0.6 / 1.8) * (0.2 / 1.6) * samples.column(0).sum() / in_corner).ln();
    let found = project.json("report/bayes_factors.json")[0]["ln_bayes_factor"].as_f64().unwrap();
    assert!(found < -0.3 && (found - expected).abs() < 0.2, "{found} {expected}");
}

#[test]
fn decays_beyond_the_model_are_refused_when_checked() {
    for (change, expected) in [
        ("parameters.log10_Gamma.prior=[-3,0]", "holds only for -10 to -1"),
        ("stages.observation.at.log10_vk=4", "outside the response"),
        ("parameters.log10_vk=null", "it depends on `log10_vk`"),
        ("parameters.f_ddm=1.1", "outside the response"),
        ("parameters.omega_cdm.fiducial=0.2", "a fiducial Omega_m from 0.25 to 0.4"),
        ("stages.report.exclusion.overlays.x=base.yaml", "base.yaml"),
    ] {
        assert_refused(&with_decays(), &format!("check p.yaml --set {change}"), &[expected]);
    }
}

#[test]
fn an_overlay_with_dots_in_its_label_lies_beside_the_file_that_names_it() {
    let project = with_decays();
    project.write("sub/theirs.txt", "-3 3.4\n-1.2 2.4\n");
    project.write(
        "sub/a.yaml",
        "extends: ../p.yaml\nstages: {report: {exclusion: {overlays: {A et al.: theirs.txt}}}}",
    );
    project.write("b.yaml", "extends: sub/a.yaml\nstages: {report: {exclusion: {overlays: {B: bound.txt}}}}");
    let output = project.call("check b.yaml");
    assert_eq!(output.code, 0, "{}", output.stderr);
}
