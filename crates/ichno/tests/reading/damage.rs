//! Damage costs only what is damaged, and some oddities are no damage.

use crate::fixture::*;

/// Two streams of six packets, the second of which `change` damages.
fn damaged(time: &str, change: impl FnOnce(&mut Vec<u8>)) -> (Trace, Vec<u64>) {
    let trace = Trace::with(&metadata(MODERN, "", time));
    let a = regular(0, 0..6);
    let b = regular(1, 0..6);
    trace.stream("ch_0", &a).stream("ch_1", &b).edit("ch_1", change);
    (trace, sorted_times(a.iter().chain(&b)))
}

#[track_caller]
fn assert_loses((trace, mut all): (Trace, Vec<u64>), missing: &[u64], message: &str) {
    let (times, run) = trace.times(&[]);
    all.retain(|time| !missing.contains(time));
    assert_eq!(times, all);
    run.assert_says(1, message);
    assert_eq!(run.stderr.lines().count(), 2, "{}", run.stderr);
    trace.run(&["info"]).assert_says(1, message);
    assert_eq!(trace.info()["events"], all.len());
}

const THIRD: usize = 2 * PACKET_BYTES;

#[test]
fn a_stream_cut_anywhere_keeps_its_whole_events() {
    for kept in 1..PACKET_BYTES {
        let whole = (kept.saturating_sub(HEADER_BYTES) / EVENT_BYTES).min(3);
        let trace = damaged(FULL, |bytes| bytes.truncate(5 * PACKET_BYTES + kept));
        let message = format!("error: ./ch_1, offset 1280: the file ends {kept} bytes into");
        assert_loses(trace, &[5101, 5201, 5301][whole..], &message);
    }
}

#[test]
fn a_bad_header_costs_its_packet() {
    let lost = [2101, 2201, 2301];
    assert_loses(
        damaged(FULL, |b| b[THIRD] = 0),
        &lost,
        "offset 512: bad packet header: the magic number",
    );
    assert_loses(
        damaged(FULL, |b| b[THIRD..][..PACKET_BYTES].fill(0)),
        &lost,
        "goes on at the packet at offset 768",
    );
    assert_loses(damaged(FULL, |b| b[THIRD + 50] = 1), &lost, "its sizes are impossible");
    assert_loses(damaged(FULL, |b| b[..40].fill(0xEE)), &[101, 201, 301], "./ch_1, offset 0");
}

#[test]
fn a_wrong_packet_size_hides_no_later_packet() {
    for size in [200, 300, 2 * PACKET_BYTES, 4 * PACKET_BYTES, 4 * PACKET_BYTES - 8, 1 << 40] {
        let trace = damaged(FULL, |b| {
            b[THIRD + 52..][..8].copy_from_slice(&(8 * size as u64).to_le_bytes())
        });
        assert_loses(trace, &[], "./ch_1, offset");
    }
}

#[test]
fn an_unknown_event_costs_the_rest_of_its_packet() {
    let trace = damaged(FULL, |bytes| bytes[THIRD + HEADER_BYTES + EVENT_BYTES] = 9);
    assert_loses(trace, &[2201, 2301], "./ch_1, offset 605: the metadata has no event with id 9");
}

#[test]
fn a_corrupt_short_timestamp_is_not_taken_for_a_wrap() {
    let trace = damaged(SHORT, |bytes| bytes[THIRD + HEADER_BYTES + EVENT_BYTES..][..5].fill(0));
    assert_loses(trace, &[2201, 2301], "after its packet's end");
}

#[test]
fn a_ruined_stream_is_no_stray_file() {
    let missing = sorted_times(&regular(1, 0..6));
    assert_loses(damaged(FULL, |bytes| bytes.fill(b'x')), &missing, "no packet was found");
}

#[test]
fn without_a_magic_number_packets_are_found_by_size() {
    let (trace, all) = damaged(FULL, |bytes| bytes[THIRD + 50] = 1);
    trace.write("metadata", metadata(MODERN, "", FULL).replace("magic", "plain"));
    assert_loses((trace, all), &[2101, 2201, 2301], "goes on at the packet at offset 768");
}

#[test]
fn a_clock_that_jumps_back_is_named_and_loses_nothing() {
    let trace = Trace::new();
    trace.stream("ch", &[Packet::new(0, 0, 900, &[100, 300, 200, 400])]);
    let (times, run) = trace.times(&[]);
    assert_eq!(times, [100, 300, 200, 400]);
    run.assert_says(1, "./ch, offset 110: the clock jumps back 100 cycles");
    assert!(trace.run(&["print"]).stdout.contains("(-0.000000100)"));

    trace.stream("ch", &[Packet::new(0, 500, 900, &[600]), Packet::new(1, 100, 300, &[200])]);
    let (times, run) = trace.times(&[]);
    assert_eq!((times, run.stderr.lines().count()), (vec![600, 200], 2));
    run.assert_says(1, "./ch, offset 256: the clock jumps back 400 cycles");
}

#[test]
fn cut_metadata_keeps_the_events_that_it_still_declares() {
    let (trace, _) = damaged(FULL, |_| {});
    trace.edit("metadata", |text| text.truncate(text.len() - 20));
    let (times, run) = trace.times(&[]);
    assert_eq!(times, sorted_times(&regular(0, 0..6)));
    run.assert_says(1, "./metadata, line 19: the metadata ends inside a declaration");
}

#[test]
fn bad_metadata_costs_only_its_trace() {
    let (trace, all) = damaged(FULL, |_| {});
    trace.write("other/metadata", "trace { 3 };");
    let (times, run) = trace.times(&[]);
    assert_eq!(times, all);
    run.assert_says(1, "./other/metadata, line 1");
}

#[test]
fn stray_files_draw_a_warning() {
    let (trace, all) = damaged(FULL, |_| {});
    trace
        .write("notes.txt", "ok")
        .write("plot.png", b"\x89PNG\r\n\x1a\n\0\0\0\r".repeat(50))
        .write(".hidden", "x");
    let (times, run) = trace.times(&[]);
    assert_eq!((times, run.status, run.stderr.matches("warning: ").count()), (all, 0, 2));
}

#[test]
fn preallocated_zeros_are_no_damage() {
    for (written, zeros) in [(0, 3), (0, 100_000), (44, 5000)] {
        let (trace, all) = damaged(FULL, |bytes| {
            bytes.extend(&regular(1, 6..7)[0].bytes()[..written]);
            bytes.resize(bytes.len() + zeros, 0);
        });
        trace.write("ch_2", [0; 4096]).write("ch_3", []).assert_clean(&all);
    }
}

#[test]
fn much_damage_is_counted_not_listed() {
    let trace = Trace::new();
    trace.stream("ch", &regular(0, 0..50));
    trace.edit("ch", |bytes| {
        for packet in bytes.chunks_mut(PACKET_BYTES) {
            packet[HEADER_BYTES] = 9;
        }
    });
    trace.run(&["print"]).assert_says(1, "error: and 30 more damaged places");
}

#[test]
fn what_is_no_trace_is_an_error() {
    Trace::empty().run(&["print"]).assert_says(1, "no trace found under .");
    Trace::new().run(&["info", "missing"]).assert_says(1, "cannot read missing");
    Trace::new().run(&["info", "metadata"]).assert_says(1, "give the folder");
}
