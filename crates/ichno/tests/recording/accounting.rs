//! In every mode, kept and lost add up to attempted.

use std::fs;

use crate::rig::*;

#[test]
fn discarded_events_have_an_exact_count_and_place() {
    let (rig, output) = Rig::scenario("--buffer-size 4K", "threads 3 100000");
    assert!(rig.assert_accounts_for(300_000, &output) > 0);
    assert_says(&output, 0, "found a buffer of 4 KiB full");
    rig.check_with_babeltrace();
}

#[test]
fn blocking_loses_nothing() {
    let (rig, output) = Rig::scenario("--mode block --buffer-size 4K", "threads 3 50000");
    assert_eq!(rig.assert_accounts_for(150_000, &output), 0);
    rig.check_with_babeltrace();
}

#[test]
fn overwriting_keeps_each_threads_newest() {
    let (rig, output) = Rig::scenario("--mode overwrite --buffer-size 64K", "threads 6 100000");
    rig.assert_accounts_for(600_000, &output);
    let threads = rig.audit().0;
    assert!(
        threads.len() == 6
            && threads.values().all(|seqs| seqs.len() > 2800 && seqs.ends_with(&[99_999]))
    );
    assert!(rig.info()["lost_packets"].as_u64() > Some(0));
    rig.check_with_babeltrace();
}

#[test]
fn a_snapshot_keeps_the_moment_that_asked_for_it() {
    for by_signal in [0, 1] {
        let (rig, output) = Rig::scenario(
            "--mode overwrite --buffer-size 8K",
            &format!("snapshots {by_signal} 9000"),
        );
        rig.assert_accounts_for(18_000, &output);
        let seqs = rig.audit().0.pop_first().unwrap().1;
        assert!(seqs.contains(&8999) && !seqs.contains(&9000) && seqs.contains(&17_999));
    }
}

#[test]
fn oversized_events_are_counted_where_they_were() {
    for mode in ["discard", "block", "overwrite"] {
        let (rig, output) =
            Rig::scenario(&format!("--mode {mode} --buffer-size 16K"), "oversized 0 100");
        assert_eq!(rig.assert_accounts_for(100, &output), 34);
        assert_says(&output, 0, "34 larger than 4,048 bytes");
    }
}

#[test]
fn ten_thousand_short_threads_share_buffers_and_files() {
    for options in ["", "--mode overwrite"] {
        let (rig, output) = Rig::scenario(options, "short_threads 10000 3");
        assert_eq!(rig.assert_accounts_for(30_000, &output), 0);
        assert_says(&output, 0, "from 10,000 threads");
        assert!(fs::read_dir(rig.path("trace")).unwrap().count() < 50);
    }
}

#[test]
fn the_flight_recorder_forgets_old_threads_and_says_so() {
    let (rig, output) =
        Rig::scenario("--mode overwrite --buffer-size 256K", "short_threads 500 10000");
    let info = rig.info();
    let [kept, lost] = ["events", "lost_events"].map(|key| info[key].as_u64().unwrap());
    assert!(lost > 0 && kept + lost == 5_000_000, "{}", text(&output.stderr));
}

#[test]
fn a_bounded_trace_keeps_the_newest_and_counts_the_rest() {
    let (rig, output) = Rig::scenario("--mode block --max-size 256K", "threads 1 500000");
    rig.assert_accounts_for(500_000, &output);
    let seqs = rig.audit().0.pop_first().unwrap().1;
    assert!(seqs.len() > 15_000 && seqs.ends_with(&[499_999]), "{}", seqs.len());
    let files = ["trace", "trace/index"].map(|folder| fs::read_dir(rig.path(folder)).unwrap());
    let sizes = files.into_iter().flatten().map(|entry| entry.unwrap().metadata().unwrap());
    assert!(
        sizes.filter(|status| status.is_file()).map(|status| status.len()).sum::<u64>()
            <= 256 << 10
    );
    rig.check_with_babeltrace();

    for arguments in ["threads 4 250000", "short_threads 1000 1000"] {
        let (rig, _) = Rig::scenario("--buffer-size 8K --max-size 64K", arguments);
        let info = rig.info();
        assert_eq!(
            info["events"].as_u64().unwrap() + info["lost_events"].as_u64().unwrap(),
            1_000_000
        );
    }
}

#[test]
fn a_tick_takes_nine_bytes() {
    let (rig, _) = Rig::scenario("--mode block", "threads 1 1000000");
    assert!(
        (9_000_000..9_020_000).contains(&fs::metadata(rig.path("trace/stream_0")).unwrap().len())
    );
    let index = fs::read(rig.path("trace/index/stream_0.idx")).unwrap();
    assert!(index.starts_with(&[0xC1, 0xF1, 0xDC, 0xC1]) && index.len() % 72 == 16);
}
