//! Results survive threads, kills, races and damage, to the byte.

use std::fs;
use std::time::Instant;

use lssflow_numerics::random::Stream;

use crate::project::{Project, Stages, files_in, flip_a_bit, signal};

#[test]
fn one_thread_and_several_give_the_same_bytes() {
    for options in ["", "--target posterior --set stages.train.compression=mlp --set stages.train.epochs=2"] {
        let [one, several] = [1, 3].map(|threads| {
            let project = Project::new();
            project.run(&format!("--threads {threads} {options}"));
            project.results()
        });
        assert_eq!(one, several);
    }
}

/// Each kill falls at a random moment of what is left to do. When a run gets through, the next starts cold.
fn survive_kills(kills: usize) {
    let (clean, mut stream) = (Project::new(), Stream::new(1, "kills", 0));
    let start = Instant::now();
    clean.run("");
    let (whole, mut project, mut landed) = (start.elapsed(), Project::new(), 0);
    while landed < kills {
        let stored = || project.digests(".lssflow/records");
        let (before, mut child) = (stored(), project.spawn("run p.yaml"));
        std::thread::sleep(whole.mul_f64(0.3 * stream.uniform()));
        child.kill().unwrap();
        let status = child.wait().unwrap();
        let after = stored();
        assert!(before.iter().all(|(name, digest)| after.get(name) == Some(digest)), "a record was lost");
        assert_eq!(project.call("cache verify").code, 0);
        let (expected, mut exported) = (clean.results(), project.results().into_iter());
        assert!(exported.all(|(path, digest)| expected.get(&path).is_none_or(|right| *right == digest)));
        landed += usize::from(status.code().is_none());
        if status.code().is_some() || landed == kills {
            project.run("");
            assert_eq!(project.results(), expected);
            assert!(
                files_in(&project.path(".lssflow/tmp")).is_empty()
                    && files_in(&project.path(".lssflow/runs")).is_empty()
            );
            project = Project::new();
        }
    }
}

#[test]
fn kills_at_random_moments_lose_nothing() {
    survive_kills(25);
}

#[test]
#[ignore = "takes a minute; the test above is its short form"]
fn two_hundred_kills_lose_nothing() {
    survive_kills(200);
}

#[test]
fn ctrl_c_loses_no_finished_chunk() {
    let (project, options) = (Project::new(), "--target simulations --set stages.simulations.count=40000");
    let child = project.start_simulating(options);
    signal(&child, "INT");
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    let interrupted = Stages::parse(&String::from_utf8(output.stdout).unwrap());
    let finished = interrupted.get("simulations")["parts_computed"].as_u64().unwrap();
    assert!((2..80).contains(&finished));
    let resumed = project.run(options);
    assert_eq!(resumed.get("simulations")["parts_cached"], finished);
    assert_eq!(resumed.get("simulations")["parts_computed"], 80 - finished);
}

#[test]
fn racing_runs_both_succeed_and_compute_each_stage_once() {
    let project = Project::new();
    let runs = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| project.run(""))).map(|run| run.join().unwrap())
    });
    assert_eq!(runs.iter().map(|stages| stages.with("ran").split_whitespace().count()).sum::<usize>(), 17);
    assert_eq!(project.run("").with("ran"), "");
}

#[test]
fn damage_anywhere_is_named_set_aside_and_recomputed() {
    let clean = Project::new();
    clean.run("--set stages.train.seed=2");
    for folder in ["objects", "records", "bookmarks"] {
        let project = Project::new();
        project.run("");
        files_in(&project.path(".lssflow").join(folder)).iter().for_each(|path| flip_a_bit(path));
        fs::remove_dir_all(project.path("results")).unwrap();
        let output = project.call("run p.yaml --set stages.train.seed=2");
        assert_eq!(output.code, 0, "{}", output.stderr);
        assert_eq!(output.stderr.contains("is damaged; it moves to"), folder != "bookmarks");
        assert_eq!(project.results(), clean.results());
    }
}

#[test]
fn a_sweep_heals_damage_in_what_it_decides_and_compares_from() {
    let project = Project::new();
    project
        .write("s.yaml", "extends: p.yaml\nsweep: {targets: [priors], variants: {a: {survey.f_sky: 0.3}}}");
    let (first, clean) = (project.call("sweep s.yaml"), project.results());
    files_in(&project.path(".lssflow/objects")).iter().for_each(|path| flip_a_bit(path));
    let second = project.call("sweep s.yaml");
    assert_eq!(
        (second.code, second.stdout, project.results()),
        (0, first.stdout, clean),
        "{}",
        second.stderr
    );
}

#[test]
fn a_cache_of_a_later_format_is_refused_and_left_alone() {
    let project = Project::new();
    project.write(".lssflow/format", "lssflow cache 99\n");
    let output = project.call("run p.yaml");
    assert!(output.code == 2 && output.stderr.contains("lssflow cache 99"), "{}", output.stderr);
    assert_eq!(files_in(&project.path(".lssflow")).len(), 1);
}

#[test]
fn a_cache_that_cannot_be_written_fails_with_the_cause() {
    let project = Project::new();
    project.write(".lssflow/tmp", "a file where a folder should be");
    let output = project.call("run p.yaml");
    assert!(output.code == 1 && output.stderr.contains("nz: cannot write"), "{}", output.stderr);
    assert!(project.results().is_empty());
}
