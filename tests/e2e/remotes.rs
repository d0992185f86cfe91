//! A folder as the remote, and what a cluster refuses before it is reached. `peers/tests` has real S3 and Slurm.

use std::fs;

use lssflow::engine::Digest;
use serde_json::Value;

use crate::project::{Project, assert_refused, files_in, flip_a_bit};

fn transfer(project: &Project, arguments: &str) -> [u64; 2] {
    let output = project.call(&format!("cache {arguments} --json"));
    assert_eq!(output.code, 0, "{}", output.stderr);
    let counts: Value = serde_json::from_str(&output.stdout).unwrap();
    ["records", "objects"].map(|name| counts[name].as_u64().unwrap())
}

fn pushed(options: &str) -> Project {
    let project = Project::new();
    project.run(options);
    transfer(&project, "push remote");
    project
}

#[test]
fn reading_through_writes_nothing_there_and_grows_the_simulations_without_fetching_them() {
    let project = pushed("--target simulations");
    let (before, results) = (project.digests("remote"), project.results());
    let options = "--target simulations --cache second --remote remote";
    assert_eq!(project.run(&format!("{options} --out results/tiny")).with("ran"), "");
    assert_eq!(project.results(), results);
    let more = format!("{options} --set stages.simulations.count=2500");
    let grown = project.run(&more);
    assert_eq!(
        [&grown.get("simulations")["parts_computed"], &grown.get("simulations")["parts_cached"]],
        [1, 4]
    );
    assert_eq!(project.run(&more).with("ran"), "");
    // The new chunk, and the first, from which the stage takes its headline numbers.
    let is_chunk = |path: &&std::path::PathBuf| path.metadata().unwrap().len() > 500 * 60 * 4;
    assert_eq!(files_in(&project.path("second/objects")).iter().filter(is_chunk).count(), 2);
    assert!(project.digests("remote") == before);

    assert_eq!(project.call("cache verify --cache second --remote remote").code, 0);
    assert_eq!(transfer(&project, "push remote --cache second")[0], 2);
    transfer(&project, "pull remote --cache third --pipeline p.yaml --target fisher");
    assert_eq!(project.run("--target simulations --cache third").with("ran"), "priors emulator simulations");
    transfer(&project, "pull remote --cache fourth");
    assert_eq!(
        project.run("--target simulations --cache fourth --set stages.simulations.count=2500").with("ran"),
        ""
    );
    assert_eq!(transfer(&project, "pull remote --cache fourth"), [0, 0]);
}

#[test]
fn a_sweep_is_pushed_with_what_it_chose_from() {
    let project = Project::new();
    project.write(
        "s.yaml",
        "extends: p.yaml\nsweep: {targets: [priors], variants: {wide: {survey.f_sky: 0.4}}}",
    );
    assert_eq!(project.call("sweep s.yaml").code, 0);
    transfer(&project, "push remote --pipeline s.yaml");
    transfer(&project, "pull remote --pipeline s.yaml --cache second");
    assert!(project.call("sweep s.yaml --cache second").stderr.contains("\n0 ran"));
}

#[test]
fn damage_anywhere_in_the_remote_ends_in_the_right_results() {
    let project = pushed("--target fisher");
    let results = project.results();
    for (folder, cache) in [("objects", "second"), ("records", "third")] {
        files_in(&project.path("remote").join(folder)).iter().for_each(|path| flip_a_bit(path));
        fs::remove_dir_all(project.path("results")).unwrap();
        assert_eq!(project.call(&format!("cache pull remote --cache pulled-{cache}")).code, 1);
        project.run(&format!("--target fisher --cache {cache} --remote remote"));
        assert_eq!(project.results(), results);
    }
}

#[test]
fn a_forged_record_cannot_write_outside_the_cache_or_the_results() {
    let project = pushed("--target nz");
    let record = files_in(&project.path("remote/records")).remove(0);
    let sound = fs::read_to_string(&record).unwrap()[65..].to_owned();
    let digest =
        serde_json::from_str::<Value>(&sound).unwrap()["objects"][0]["digest"].as_str().unwrap().to_owned();
    let absolute = project.path("escaped").display().to_string();
    let forgeries = [
        ("nz.npy", "../../../escaped"),
        ("nz.npy", &absolute),
        (&digest, &format!("{:/<57}escaped", "../../..")),
    ];
    for (index, (old, new)) in forgeries.into_iter().enumerate() {
        let forged = sound.replace(old, new);
        fs::write(&record, format!("{}\n{forged}", Digest::of(forged.as_bytes()))).unwrap();
        project.call(&format!("cache pull remote --cache pulled-{index}"));
        let output = project
            .call(&format!("run p.yaml --target nz --cache cache-{index} --out out/{index} --remote remote"));
        assert!(
            output.stderr.contains("leads outside") || output.stderr.contains("is damaged"),
            "{}",
            output.stderr
        );
        assert!(files_in(&project.path("")).iter().all(|path| !path.ends_with("escaped")));
    }
}

#[test]
fn a_wrong_remote_and_a_missing_slurm_are_named() {
    let project = Project::new();
    project.write("later/format", "lssflow cache 9\n");
    for (option, cause) in [
        ("--remote nowhere", "nowhere: No such file"),
        ("--remote later", "lssflow cache 9"),
        ("--remote gs://bucket", "s3://BUCKET/FOLDER"),
        ("--executor slurm", "cannot run `sbatch`"),
    ] {
        let output =
            project.command(&format!("run p.yaml {option}")).env("PATH", "/nowhere").output().unwrap();
        assert!(
            output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
    for (profile, expected) in [
        ("partiton: gpu", &["slurm.yaml", "partition"]),
        ("stages: {train: {cpus: 0}}", &["stages.train.cpus", "out of range"]),
        ("options: [--array=1-5]", &["options.0", "--array"]),
        ("options: [-p gpu]", &["options.0", "long form"]),
    ] {
        project.write("slurm.yaml", profile);
        assert_refused(&project, "run p.yaml --executor slurm --profile slurm.yaml", expected);
    }
    assert_refused(&project, "run p.yaml --profile slurm.yaml", &["--executor slurm"]);
    assert_refused(&project, "cache pull", &["name a remote"]);
    let empty = project.command("cache pull --remote later").arg("").output().unwrap();
    assert_eq!(empty.status.code(), Some(2), "{empty:?}");
}
