//! Processes killed at random moments, full disks, and programs that write over their rings.

use std::fs;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::rig::*;

/// The `endless` scenario, running.
struct Endless {
    rig: Rig,
    recorder: Child,
}

impl Endless {
    fn start(options: &str) -> Self {
        let rig = Rig::new();
        fs::write(rig.path("progress"), [0; 20]).unwrap();
        let recorder = rig
            .command(options, &*SCENARIOS, "endless progress 100000")
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let running = Self { rig, recorder };
        running.wait_for(|progress| progress[1] > 0 && progress[2] > 0);
        running
    }

    fn progress(&self) -> Vec<u32> {
        fs::read(self.rig.path("progress"))
            .unwrap()
            .as_chunks()
            .0
            .iter()
            .map(|word| u32::from_ne_bytes(*word))
            .collect()
    }

    fn wait_for(&self, done: impl Fn(&[u32]) -> bool) {
        let start = Instant::now();
        while !done(&self.progress()) {
            assert!(start.elapsed().as_secs() < 60, "{:?}", self.progress());
            sleep(Duration::from_millis(1));
        }
    }

    fn stop(&self) {
        fs::File::options()
            .write(true)
            .open(self.rig.path("progress"))
            .unwrap()
            .write_all_at(&[1; 4], 12)
            .unwrap();
    }
}

impl Drop for Endless {
    fn drop(&mut self) {
        self.stop();
    }
}

fn signal(name: &str, pid: u32) {
    succeed(Command::new("sh").args(["-c", &format!("kill -{name} {pid}")]));
}

#[test]
fn a_program_killed_at_any_moment_is_accounted_for() {
    let mut rng = fastrand::Rng::with_seed(1);
    for mode in ["discard", "block", "overwrite"].repeat(6) {
        let mut run = Endless::start(&format!("--mode {mode} --buffer-size 16K"));
        for _ in 0..3 {
            sleep(Duration::from_micros(rng.u64(..3000)));
            signal("USR1", run.recorder.id());
        }
        signal("KILL", run.progress()[0]);
        assert_eq!(run.recorder.wait().unwrap().code(), Some(137));
        let (threads, lost) = run.rig.audit();
        let counted = threads.values().map(Vec::len).sum::<usize>() as u64 + lost;
        // Each thread may have committed one event that it had yet to count.
        let finished = u64::from(run.progress()[1] + run.progress()[2]);
        assert!((finished..=finished + 2).contains(&counted), "{mode}: {counted} of {finished}");
        assert!(mode != "block" || lost == 0);
    }
}

#[test]
fn when_the_recorder_is_killed_the_program_runs_on_and_the_trace_opens() {
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..20 {
        let mut run = Endless::start("--mode block --buffer-size 1M");
        run.wait_for(|_| run.rig.path("trace/stream_0").exists());
        sleep(Duration::from_micros(rng.u64(..5000)));
        run.recorder.kill().unwrap();
        run.recorder.wait().unwrap();
        run.stop();
        run.wait_for(|progress| progress[4] == 1);
        assert_eq!(run.rig.audit().1, 0);
        let output = Command::new("babeltrace2")
            .args(["-o", "dummy"])
            .arg(run.rig.path("trace"))
            .output()
            .unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{round}: {}",
            text(&output.stderr)
        );
    }
}

#[test]
fn a_request_to_end_goes_to_the_command() {
    let mut run = Endless::start("--buffer-size 16K");
    signal("TERM", run.recorder.id());
    assert_eq!(run.recorder.wait().unwrap().code(), Some(143));
    assert!(!run.rig.audit().0.is_empty());
}

fn with_limit(limit: &str, options: &str, arguments: &str) -> (Rig, std::process::Output) {
    let rig = Rig::new();
    let record = rig.command(options, &*SCENARIOS, arguments);
    let mut command = Command::new("prlimit");
    let output = command
        .arg(limit)
        .arg(ICHNO)
        .args(record.get_args())
        .current_dir(rig.path(""))
        .output()
        .unwrap();
    (rig, output)
}

#[test]
fn a_disk_that_fills_stops_the_recording_and_nothing_else() {
    let (rig, output) = with_limit("--fsize=1000001", "--mode block", "snapshots 0 200000");
    assert_says(&output, 1, "error: cannot write trace/stream_0: File too large");
    let kept = rig.events().len();
    assert!(
        kept > 50_000
            && text(&output.stderr).replace(',', "").contains(&format!("{kept} events kept"))
    );
    rig.check_with_babeltrace();
}

#[test]
fn too_little_memory_is_said_before_anything_runs() {
    let limited = with_limit("--fsize=1000000", "--buffer-size 8M", "side_effects");
    for (rig, output) in [limited, Rig::record("--buffer-size 100T", &*SCENARIOS, "side_effects")] {
        assert_says(&output, 1, "too little shared memory");
        assert!(output.stdout.is_empty() && !rig.path("trace").exists());
    }
}

#[test]
fn threads_past_the_last_buffer_are_counted() {
    let (rig, output) = with_limit("--fsize=2000000", "--buffer-size 1M", "threads 8 20000");
    let info = rig.info();
    assert_eq!(info["events"].as_u64().unwrap() + info["lost_events"].as_u64().unwrap(), 160_000);
    assert_says(&output, 0, "past the limit of threads");
}

#[test]
fn an_existing_trace_is_left_alone() {
    let (rig, _) = Rig::scenario("", "threads 1 5");
    let before = rig.print();
    let output = rig.command("", &*SCENARIOS, "side_effects").output().unwrap();
    assert_says(&output, 1, "trace already holds a trace");
    assert_eq!((rig.print(), &*output.stdout), (before, &b""[..]));
}

#[test]
fn a_missing_command_leaves_no_folder() {
    let (rig, output) = Rig::record("", "./missing", "");
    assert_says(&output, 127, "cannot run ./missing");
    assert!(!rig.path("trace").exists());
}

#[test]
fn a_program_that_writes_over_the_memory_cannot_damage_the_trace() {
    for (seed, mode) in (0..24).zip(["discard", "overwrite"].into_iter().cycle()) {
        let (rig, output) = Rig::record(
            &format!("--mode {mode} --buffer-size 4K"),
            &*SCENARIOS,
            &format!("scribble {seed}"),
        );
        assert_eq!(text(&output.stdout), "600 0\n");
        // The program may crash itself, but the recorder ends in good order.
        assert!(text(&output.stderr).contains(" kept, "), "{seed}: {}", text(&output.stderr));
        assert_eq!(rig.info()["damage"], 0, "{seed}");
    }
}
