//! Time ranges and event names.

use crate::fixture::*;

#[test]
fn any_range_gives_exactly_its_events_with_any_index() {
    let trace = Trace::new();
    let a = regular(0, 0..40);
    let b = regular(1, 0..40);
    trace.stream("ch_0", &a).stream("ch_1_0", &b[..25]).stream("ch_1_1", &b[25..]);
    let all = sorted_times(a.iter().chain(&b));
    let index = |packets: &[Packet], step: usize| {
        let mut bytes: Vec<_> =
            [0xC1F1_DCC1_u32, 1, 1, 72].iter().flat_map(|w| w.to_be_bytes()).collect();
        for (number, packet) in packets.iter().enumerate() {
            let words = [(number * step) as u64, 2048, 0, packet.begin, packet.end, 0, 0, 0, 0];
            bytes.extend(words.iter().flat_map(|word| word.to_be_bytes()));
        }
        bytes
    };
    let indexes = [
        vec![],
        index(&a, 256),
        index(&a[..9], 256),
        index(&a, 512),
        index(&a, 100),
        vec![0xC1; 999],
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for index in indexes {
        trace.write("index/ch_0.idx", index);
        for _ in 0..12 {
            let begin = rng.choice(&all).unwrap() + rng.u64(..2);
            let end = begin + rng.u64(..9000);
            let (times, run) = trace.times(&["-t", &format!("0.{begin:09},0.{end:09}")]);
            let expected: Vec<_> =
                all.iter().copied().filter(|time| (begin..=end).contains(time)).collect();
            assert_eq!((times, &*run.stderr), (expected, ""));
        }
    }
}

/// Events a second apart, from 23:59:58.5 UTC on 2024-10-26.
fn around_midnight() -> Trace {
    let trace = Trace::with(&metadata(MODERN, "offset_s = 1729987198;", FULL));
    let times = [0, 1, 2, 3].map(|second| second * 1_000_000_000 + 500_000_000);
    trace.stream("ch", &[Packet::new(0, 0, 4_000_000_000, &times)]);
    trace
}

fn count(trace: &Trace, zone: &str, arguments: &[&str]) -> usize {
    let run = Run::of(trace.command(ICHNO, &[&["print"], arguments].concat()).env("TZ", zone));
    assert_eq!((run.status, &*run.stderr), (0, ""), "{arguments:?}");
    run.stdout.lines().count()
}

const PARIS: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

#[test]
fn times_may_be_typed_in_every_printed_form() {
    let trace = around_midnight();
    let forms = [
        "00:00:00.500000000",
        "[00:00:00.500000000]",
        "0:00",
        "2024-10-27",
        "[2024-10-27 00:00:00.5]",
        "2024-10-27T00:00:00.5Z",
        "2024-10-26T19:00:00-05:00",
        "1729987200.5",
        " 1729987200 ",
    ];
    for form in forms {
        assert_eq!(count(&trace, "UTC", &["--begin", form]), 2, "{form}");
    }
    assert_eq!(count(&trace, "UTC", &["-b", "1729987200.500000001"]), 1);
    assert_eq!(count(&trace, "UTC", &["-b", "23:00"]), 4);
    assert_eq!(count(&trace, "UTC", &["-t", "[23:59:59,00:00:01]"]), 2);
    assert_eq!(count(&trace, "UTC", &["-t", "[23:59:59],[00:00:01]"]), 2);
    assert_eq!(count(&trace, PARIS, &["-b", "01:59:59"]), 3);
    assert_eq!(count(&trace, PARIS, &["-b", "23:59:59", "--clock-gmt"]), 3);
    assert_eq!(count(&trace, "UTC", &["--clock-cycles", "-b", "[00000000002500000000]"]), 2);
    assert_eq!(count(&trace, "UTC", &["--clock-offset=-1729987200", "-b", "-0.5"]), 3);
}

#[test]
fn unclear_times_are_refused() {
    let trace = around_midnight();
    for form in ["noon", "25:00", "1e9", "1.0000000001", "", "12:00+02:00"] {
        trace.run(&["print", "-b", form]).assert_says(2, "is no time");
    }
    trace.run(&["print", "-b", "99999999999"]).assert_says(2, "does not fit");
    trace.run(&["print", "-t", "5,4"]).assert_says(2, "ends before it begins");
    let run = Run::of(trace.command(ICHNO, &["print", "-b", "02:00:00"]).env("TZ", PARIS));
    run.assert_says(2, "write 2024-10-27T02:00:00+02:00 or 2024-10-27T02:00:00+01:00");
}

#[test]
fn events_are_chosen_by_glob() {
    let trace = Trace::new();
    trace.stream("ch_0", &regular(0, 0..1)).stream("ch_1", &regular(1, 0..1));
    assert_eq!(trace.times(&["-e", "to*"]).0, [101, 201, 301]);
    assert_eq!(trace.times(&["-e", "tick", "-e", "t?ck"]).0.len(), 6);
    assert!(trace.run(&["print", "-e", "tock"]).stdout.contains("(+0.000000100)"));
    trace.run(&["print", "-e", "x*"]).assert_says(0, "no event matches `x*`");
    trace.run(&["print", "-e", "tikc"]).assert_says(1, "the nearest names are `tick`");
}

#[test]
fn the_intersection_is_where_all_streams_are_active() {
    let trace = Trace::new();
    trace.stream("ch_0", &regular(0, 0..3)).stream("ch_1", &regular(1, 2..5));
    assert_eq!(trace.times(&["--stream-intersection"]).0, [2100, 2101, 2200, 2201, 2300, 2301]);
    trace.stream("ch_1", &regular(1, 3..5));
    trace.run(&["print", "--stream-intersection"]).assert_says(1, "never all active");
}
