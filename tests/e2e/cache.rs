//! Results survive threads, kills, races and damage, to the byte.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use lssflow_numerics::random::Stream;

use crate::project::{Project, Stages, files_in};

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

#[test]
fn kills_at_random_moments_change_nothing() {
    let (clean, killed, mut stream) = (Project::new(), Project::new(), Stream::new(1, "kills", 0));
    clean.run("");
    for _ in 0..25 {
        let mut child =
            killed.command("run p.yaml").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_secs_f64(0.2 * stream.uniform()));
        child.kill().unwrap();
        child.wait().unwrap();
    }
    killed.run("");
    assert_eq!(killed.results(), clean.results());
}

#[test]
fn ctrl_c_loses_no_finished_chunk() {
    let (project, options) = (Project::new(), "--target simulations --set stages.simulations.count=40000");
    project.run("--target emulator");
    let records = || files_in(&project.path(".lssflow/records")).len();
    let before = records();
    let child = project
        .command(&format!("run p.yaml --json --threads 1 {options}"))
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while records() < before + 2 {
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &format!("kill -INT {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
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
    assert_eq!(runs.iter().map(|stages| stages.with("ran").split_whitespace().count()).sum::<usize>(), 16);
    assert_eq!(project.run("").with("ran"), "");
}

#[test]
fn damage_anywhere_is_named_set_aside_and_recomputed() {
    let clean = Project::new();
    clean.run("--set stages.train.seed=2");
    for folder in ["objects", "records", "bookmarks"] {
        let project = Project::new();
        project.run("");
        for path in files_in(&project.path(".lssflow").join(folder)) {
            let mut bytes = fs::read(&path).unwrap();
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
            fs::write(path, bytes).unwrap();
        }
        fs::remove_dir_all(project.path("results")).unwrap();
        let output = project.call("run p.yaml --set stages.train.seed=2");
        assert_eq!(output.code, 0, "{}", output.stderr);
        assert_eq!(output.stderr.contains("is damaged; it moves to"), folder != "bookmarks");
        assert_eq!(project.results(), clean.results());
    }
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
