//! `cache list`, `verify` and `gc`, disks that are too small, and caches of earlier releases.

use std::fs;
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::project::{Project, Stages, TINY, files_in, flip_a_bit, signal};

const TARGET: &str = "--target simulations";

fn cache(project: &Project, arguments: &str) -> Value {
    let output = project.call(&format!("cache {arguments} --json"));
    assert_eq!(output.code, 0, "{}", output.stderr);
    serde_json::from_str(&output.stdout).unwrap()
}

fn bytes_on_disk(project: &Project) -> u64 {
    ["objects", "records"]
        .iter()
        .flat_map(|folder| files_in(&project.path(".lssflow").join(folder)))
        .map(|path| path.metadata().unwrap().len())
        .sum()
}

fn backdate(project: &Project, days: u64) {
    for path in files_in(&project.path(".lssflow")) {
        let file = fs::File::open(path).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(86_400 * days)).unwrap();
    }
}

#[test]
fn gc_keeps_all_that_two_projects_of_one_name_need_and_nothing_else() {
    let project = Project::new();
    project.write("other/p.yaml", &TINY.replace("seed: 1", "seed: 2"));
    let run_other = || {
        Stages::parse(&project.call(&format!("run other/p.yaml --json --out other/results {TARGET}")).stdout)
    };
    project.run(TARGET);
    run_other();
    let needed = bytes_on_disk(&project);
    project.run(&format!("{TARGET} --set seed=3"));
    project.run(&format!("{TARGET} --set seed=4"));
    // The file as written is still needed, and so is the last experiment.
    assert_eq!(cache(&project, "gc")["records"], serde_json::json!({"chunks": 4, "simulations": 1}));
    assert_eq!(project.run(TARGET).with("ran"), "");

    let (before, listed, dry) =
        (project.digests(""), cache(&project, "list"), cache(&project, "gc --dry-run"));
    assert_eq!(project.digests(""), before);
    assert_eq!(
        (&listed["bytes"], &listed["unreachable_bytes"]),
        (&bytes_on_disk(&project).into(), &dry["freed_bytes"])
    );
    assert_eq!(listed["pipelines"][0]["pipeline"], "other/p.yaml");
    assert_eq!(cache(&project, "gc")["freed_bytes"], dry["freed_bytes"]);
    assert_eq!(bytes_on_disk(&project), needed);
    assert_eq!(run_other().with("ran"), "");
    // Parts stay with their stage.
    assert_eq!(
        project.run(&format!("{TARGET} --set stages.simulations.count=2500")).get("simulations")["parts_computed"],
        1
    );
    assert_eq!(cache(&project, "gc --forget other/p.yaml")["records"]["simulations"], 1);
    assert_eq!(run_other().with("ran"), "simulations");
}

#[test]
fn gc_by_age_and_size_goes_by_last_use() {
    let project = Project::new();
    let run = |seed: u32| project.run(&format!("{TARGET} --set seed={seed} --out out{seed}")).with("ran");
    (1..=3).for_each(|seed| drop(run(seed)));
    backdate(&project, 40);
    assert_eq!([run(1), run(2)], ["", ""]);
    assert_eq!(
        cache(&project, "gc --older-than 30d")["records"],
        serde_json::json!({"chunks": 4, "simulations": 1})
    );
    backdate(&project, 2);
    assert_eq!(run(1), "");
    let limit = bytes_on_disk(&project) - 200_000;
    cache(&project, &format!("gc --max-size {limit}"));
    assert!(bytes_on_disk(&project) <= limit);
    assert_eq!([run(1), run(2)], ["", "simulations"]);
    project.write(".lssflow/objects/notes.txt", "mine");
    cache(&project, "gc --max-size 0");
    assert_eq!(files_in(&project.path(".lssflow")).len(), 2);
}

#[test]
fn gc_takes_nothing_from_a_running_job_nor_by_default_from_a_killed_one() {
    let (project, options) = (Project::new(), "--target pca --set stages.simulations.count=30000");
    let mut child = project.start_simulating(options);
    signal(&child, "STOP");
    assert_eq!(cache(&project, "gc --max-size 0")["live_runs"], 1);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(cache(&project, "gc")["records"], serde_json::json!({}));
    assert!(files_in(&project.path(".lssflow/tmp")).is_empty());

    // The dead holder's lease is taken over, and clean-ups come thick and fast.
    let mut child = project.spawn(&format!("run p.yaml --json {options}"));
    while files_in(&project.path(".lssflow/runs")).len() < 2 {
        std::thread::yield_now();
    }
    let mut clean_ups = 0;
    while !project.path("results/tiny/simulations").exists() {
        clean_ups += cache(&project, "gc")["live_runs"].as_u64().unwrap();
        assert!(child.try_wait().unwrap().is_none_or(|status| status.success()));
    }
    let stages = Stages::parse(&String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap());
    assert!(clean_ups > 0 && stages.get("simulations")["parts_cached"].as_u64() >= Some(2));
    assert_eq!(stages.with("ran"), "simulations pca");
}

#[test]
fn verify_names_each_damaged_file_and_the_next_run_repairs_only_that() {
    let project = Project::new();
    project.run("--target pca");
    let (clean, mut objects) = (project.results(), files_in(&project.path(".lssflow/objects")));
    assert_eq!(cache(&project, "verify")["objects"], objects.len());
    objects.sort_by_key(|path| path.metadata().unwrap().len());
    let [chunk, other] = [0, 1].map(|_| objects.pop().unwrap());
    flip_a_bit(&chunk);
    fs::remove_file(&other).unwrap();
    let output = project.call("cache verify");
    assert!(output.code == 1 && output.stdout.contains("1 damaged, 1 missing"), "{}", output.stdout);
    assert!(
        [chunk, other].iter().all(|path| output.stderr.contains(path.file_name().unwrap().to_str().unwrap()))
    );
    cache(&project, "verify");
    assert_eq!(project.run("--target pca").get("simulations")["parts_computed"], 2);
    assert_eq!(project.results(), clean);
}

#[test]
fn cache_commands_leave_a_folder_that_is_no_cache_alone() {
    let project = Project::new();
    project.write("tmp/thesis.tex", "mine");
    assert_eq!(project.call("cache gc --cache .").code, 2);
    assert_eq!(cache(&project, "gc")["objects"], 0);
    assert!(!project.path(".lssflow").exists());
    project.run("--target nz --cache .");
    cache(&project, "gc --max-size 0 --cache .");
    assert!(project.path("tmp/thesis.tex").exists());
}

#[test]
fn a_run_that_cannot_fit_says_so_before_it_starts_and_changes_no_result() {
    let project = Project::new();
    project.run("--target fisher");
    let before = (project.results(), bytes_on_disk(&project));
    // Each of these would take 200 GB.
    let stages: String = (0..5000)
        .map(|i| {
            format!("  s{i}: {{kind: simulations, needs: [nz, priors, emulator], count: 1e7, seed: {i}}}\n")
        })
        .collect();
    project.write("p.yaml", &(TINY.replace("bins: 6", "bins: 500") + &stages));
    let output = project.call("run p.yaml");
    assert!(
        output.code == 1 && output.stderr.contains("not enough disk space: this needs about 1.0 PB"),
        "{}",
        output.stderr
    );
    assert_eq!((project.results(), bytes_on_disk(&project)), before);
}

/// A limit on file size fails a write part-way, as a full disk does.
#[test]
fn a_write_that_fails_part_way_publishes_nothing_and_loses_nothing() {
    let (project, clean) = (Project::new(), Project::new());
    project.run("--target emulator");
    let (before, script) = (project.results(), format!("ulimit -f 50; exec \"$0\" run p.yaml {TARGET}"));
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-c", &script, env!("CARGO_BIN_EXE_lssflow")])
        .current_dir(project.path(""))
        .env_remove("LSSFLOW_CACHE")
        .output()
        .unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(1)
            && log.contains("simulations: cannot write")
            && log.contains("File too large"),
        "{log}"
    );
    assert_eq!(project.results(), before);
    cache(&project, "verify");
    assert_eq!(project.run(TARGET).with("ran"), "simulations");
    clean.run(TARGET);
    assert_eq!(project.results(), clean.results());
}

/// `tests/fixtures/freeze.sh` wrote these. Later releases add their own, and never change one.
#[test]
fn what_each_release_stored_still_opens_whole() {
    let fixtures = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let releases: Vec<_> = fs::read_dir(fixtures)
        .unwrap()
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.is_dir())
        .collect();
    assert!(!releases.is_empty());
    for release in releases {
        let project = Project::new();
        for path in files_in(&release) {
            let copy = project.path("").join(path.strip_prefix(&release).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::copy(path, copy)).unwrap();
        }
        let [objects, records] =
            ["objects", "records"].map(|folder| files_in(&project.path("cache").join(folder)).len());
        let verified = cache(&project, "verify --cache cache");
        assert_eq!((&verified["objects"], &verified["records"]), (&objects.into(), &records.into()));
        assert_eq!(cache(&project, "gc --cache cache")["records"], serde_json::json!({}));
        // The reason is read from the old record.
        let status =
            project.call("status p.yaml --cache cache --set stages.nz.file=null --set stages.nz.bins=2");
        assert!(
            status.stdout.starts_with("nz: ")
                && !status.stdout.contains("not run before")
                && status.stderr.is_empty(),
            "{}",
            status.stdout
        );
        let reproduced = project.call("reproduce p.yaml");
        assert_eq!(reproduced.code, 0, "{}{}", reproduced.stdout, reproduced.stderr);
        project.run("--cache cache");
        assert!(!project.path("cache/damaged").exists());
    }
}
