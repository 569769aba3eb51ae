//! Merging, losses, and the faults that real producers have.

use crate::fixture::*;

#[test]
fn streams_rotated_files_and_chunks_merge_by_time() {
    let trace = Trace::empty();
    let text = metadata(MODERN, "", FULL);
    let a = regular(0, 0..9);
    let b = regular(1, 0..9);
    // The first chunk's metadata lacks an event that only the second uses.
    trace
        .write("1/metadata", &text[..text.rfind("event {").unwrap()])
        .write("2/deep/metadata", &text);
    trace.stream("1/ch_0_1", &a[..3]).stream("1/ch_0_0", &a[3..6]).stream("2/deep/ch_0", &a[6..]);
    trace.stream("2/deep/ch_1", &b);
    std::os::unix::fs::symlink(trace.root(), trace.path("1/loop")).unwrap();
    trace.assert_clean(&sorted_times(a.iter().chain(&b)));
    assert_eq!(trace.info()["streams"].as_array().unwrap().len(), 2);
}

#[test]
fn of_duplicate_packets_the_first_path_is_read() {
    let trace = Trace::empty();
    let text = metadata(MODERN, "", FULL);
    let packets = regular(0, 0..6);
    let mut copy = packets[..4].to_vec();
    copy[2].times[0] += 2;
    trace.write("a/metadata", &text).stream("a/ch_0", &packets[2..]);
    trace.write("b/metadata", &text).stream("b/ch_0", &copy);
    trace.assert_clean(&sorted_times(&packets));
}

#[test]
fn one_uuid_with_different_events_is_two_traces() {
    let trace = Trace::empty();
    let text = metadata(MODERN, "", FULL);
    trace.write("a/metadata", &text).write("b/metadata", text.replace("tick", "other"));
    trace.stream("a/ch", &regular(0, 0..1)).stream("b/ch", &regular(0, 0..1));
    assert_eq!(trace.info()["by_name"], serde_json::json!({"tick": 3, "other": 3}));
}

#[test]
fn overlapping_packets_merge_by_event_time() {
    let mut rng = fastrand::Rng::with_seed(1);
    let trace = Trace::new();
    let mut packet = |k: u64| {
        let mut times: Vec<_> = (0..rng.u8(..9)).map(|_| 100 * k + rng.u64(..450)).collect();
        times.sort_unstable();
        Packet::new(k, 100 * k, 100 * k + 450, &times)
    };
    let packets: Vec<_> = (0..3000).map(&mut packet).collect();
    let other = regular(1, 0..300);
    trace.stream("ch_0", &packets).stream("ch_1", &other);
    trace.assert_clean(&sorted_times(packets.iter().chain(&other)));
}

#[test]
fn old_lttng_lets_events_pass_their_packets_end() {
    let trace = Trace::with(&metadata(&MODERN.replace("13", "10"), "", SHORT));
    trace
        .stream("ch", &[Packet::new(0, 0, 100, &[50, 120]), Packet::new(1, 130, 200, &[140, 260])]);
    trace.assert_clean(&[50, 120, 140, 260]);
    assert_eq!(trace.times(&["-b", "0.000000110"]).0, [120, 140, 260]);
}

#[test]
fn lttng_crash_leaves_an_end_of_zero() {
    let trace = Trace::new();
    trace.stream("ch", &[Packet::new(0, 10, 0, &[50]), Packet::new(1, 130, 0, &[140, 260])]);
    trace.assert_clean(&[50, 140, 260]);
    assert_eq!(trace.times(&["-b", "0.000000040"]).0, [50, 140, 260]);
}

#[test]
fn old_barectf_stamps_an_event_before_its_packet() {
    for time in [FULL, SHORT] {
        let environment = r#"tracer_name = "barectf"; tracer_major = 2; tracer_minor = 3;"#;
        let trace = Trace::with(&metadata(environment, "", time));
        trace.stream("ch", &[Packet::new(0, 0, 110, &[50]), Packet::new(1, 120, 200, &[100, 150])]);
        trace.stream("other", &[Packet { stream: 1, ..Packet::new(0, 0, 200, &[105]) }]);
        trace.assert_clean(&[50, 100, 105, 150]);
        assert_eq!(trace.times(&["--end", "0.000000100"]).0, [50, 100]);
    }
}

#[test]
fn short_timestamps_wrap() {
    let trace = Trace::with(&metadata(MODERN, "", SHORT));
    let times: Vec<u64> = (1..9).map(|k| (5 << 32) + k * ((1 << 32) - 1)).collect();
    trace.stream("ch", &[Packet::new(0, 5 << 32, 20 << 32, &times)]).assert_clean(&times);
}

#[test]
fn a_stream_without_framing_is_read_in_blocks() {
    let trace = Trace::with(
        "trace { major = 1; minor = 8; byte_order = le; };
         stream { event.header := struct { integer { size = 16; } timestamp; }; };
         event { fields := struct { integer { size = 64; } n; string s; }; };",
    );
    let times: Vec<u64> = (0..20_000).map(|k| k * 50_000).collect();
    let event = |time: &u64| {
        let text = "x".repeat(if *time == 500_000 { 300_000 } else { *time as usize % 13 });
        [&time.to_le_bytes()[..2], &time.to_le_bytes(), text.as_bytes(), b"\0"].concat()
    };
    trace
        .write("channel0_0", times.iter().flat_map(event).collect::<Vec<_>>())
        .assert_clean(&times);
    trace
        .write("notes.txt", "from the bench\n")
        .times(&[])
        .1
        .assert_says(0, "notes.txt is no CTF stream");
}

#[test]
fn a_microsecond_clock_is_exact() {
    let trace = Trace::with(&metadata("", "freq = 1000000;", FULL));
    let time = 1_714_571_140_098_211;
    trace.stream("ch", &[Packet::new(0, time, time, &[time])]);
    assert!(trace.run(&["print"]).stdout.starts_with("[13:45:40.098211000] "));
}

#[test]
fn losses_are_reported_and_counted() {
    let trace = Trace::new();
    let mut packets = regular(0, 2..9);
    for (packet, total) in packets.iter_mut().zip([u32::MAX - 1, u32::MAX - 1, 3, 3, 3, 3, 4]) {
        packet.discarded = total;
    }
    packets.drain(3..5);
    trace.stream("ch", &packets);
    let run = trace.run(&["print", "--clock-seconds"]);
    let place = format!(
        "in trace \"\" (UID: 07070707-0707-0707-0707-070707070707) within stream \"{}\" (stream class ID: 0, stream ID: 0).",
        trace.path("ch").display()
    );
    let expected = format!(
        "warning: ./ch: 4294967294 events discarded in or before its first packet\n\
         WARNING: Tracer discarded 5 events between [0.000003900] and [0.000004900] {place}\n\
         WARNING: Tracer discarded 2 packets between [0.000004900] and [0.000007000] {place}\n\
         WARNING: Tracer discarded 1 event between [0.000007900] and [0.000008900] {place}\n"
    );
    assert_eq!((run.status, run.stderr), (0, expected));
    let info = trace.info();
    assert_eq!(
        ["lost_events", "lost_packets", "maybe_lost_packets"].map(|key| &info[key]),
        [6, 2, 2]
    );
    let clipped = trace.run(&["print", "--clock-seconds", "-b", "0.000008"]);
    clipped.assert_says(0, "may have discarded events between [0.000008000] and [0.000008900]");
    assert_eq!(clipped.stderr.matches("WARNING").count(), 1);
}

#[test]
fn two_thousand_files_fit_the_usual_descriptor_limit() {
    let trace = Trace::new();
    let streams: Vec<_> = (0..2000).map(|stream| regular(stream, 0..40)).collect();
    for packets in &streams {
        let packets: Vec<_> =
            packets.iter().map(|p| Packet { end: p.end + 2000, ..p.clone() }).collect();
        trace.stream(&format!("ch_{}", packets[0].stream), &packets);
    }
    let script = format!("ulimit -n 1024 && exec '{ICHNO}' print --clock-cycles \"$0\"");
    let run = Run::of(&mut trace.command("sh", &["-c", &script]));
    let times: Vec<u64> = run.stdout.lines().map(|line| line[1..21].parse().unwrap()).collect();
    assert_eq!((run.status, &*run.stderr), (0, ""));
    assert!(times == sorted_times(streams.iter().flatten()));
}
