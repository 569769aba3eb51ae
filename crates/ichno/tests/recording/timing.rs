//! Times agree with `CLOCK_MONOTONIC`, and with what threads have seen of one another.

use crate::rig::*;

#[test]
fn times_hold_across_blackouts_and_wraps() {
    let runs = ["", "--no-tsc"]
        .map(|options| std::thread::spawn(move || Rig::scenario(options, "paced 135 200 5000")));
    for (rig, _) in runs.map(|run| run.join().unwrap()) {
        let offset = rig.info()["clocks"][0]["offset_ns"].as_i64().unwrap();
        let events = rig.events();
        assert_eq!(events.len(), 24);
        // Each event lies between the program's own reading and its next.
        for pair in events.windows(2) {
            let time = (pair[0].time_ns().unwrap() - offset) as u64;
            let [before, after] = [0, 1].map(|index| number(&pair[index], "before"));
            assert!((before - 1000..after + 1000).contains(&time), "{before} {time} {after}");
        }
        let now = jiff::Timestamp::now().as_nanosecond();
        assert!((0..60_000_000_000).contains(&(now - i128::from(events[23].time_ns().unwrap()))));
        rig.check_with_babeltrace();
    }
}

#[test]
fn an_event_never_precedes_one_that_its_thread_has_seen() {
    let (rig, _) = Rig::scenario("--mode block", "relay 0 200000");
    assert!(rig.events().iter().map(|event| number(event, "seq")).eq(0..200_000));
}
