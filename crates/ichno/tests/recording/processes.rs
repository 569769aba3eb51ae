//! Tracepoints in the awkward moments of a process's life.

use std::fs;

use crate::rig::*;

fn printed_numbers(output: &std::process::Output) -> Vec<u64> {
    text(&output.stdout).split_whitespace().map(|word| word.parse().unwrap()).collect()
}

#[test]
fn signal_handlers_record_in_the_middle_of_events() {
    let (rig, output) = Rig::scenario("--mode block", "signals 0 300");
    let numbers = printed_numbers(&output);
    let info = rig.info();
    assert_eq!(
        [&info["by_name"]["t:handler"], &info["by_name"]["t:tick"], &info["lost_events"]],
        [numbers[0], numbers[1], 0]
    );
    assert_eq!(rig.audit().0.len(), 1);
}

#[test]
fn jumping_out_of_a_handler_costs_at_most_the_interrupted_events() {
    // With small chunks, many jumps come while the thread is moving to the next one.
    let (rig, output) = Rig::scenario("--mode block --buffer-size 16K", "signals 1 3000");
    let numbers = printed_numbers(&output);
    let info = rig.info();
    let count = |value: &serde_json::Value| value.as_u64().unwrap();
    assert_eq!(count(&info["by_name"]["t:handler"]), numbers[0]);
    assert!(
        count(&info["by_name"]["t:tick"]) >= numbers[1]
            && count(&info["lost_events"]) <= numbers[0]
    );
}

#[test]
fn children_are_followed_however_they_are_made() {
    let (rig, output) = Rig::scenario("--context vpid", "family 0 1000");
    assert_eq!(rig.assert_accounts_for(5000, &output), 0);
    let pids: std::collections::HashSet<_> =
        rig.events().iter().map(|event| number(event, "vpid")).collect();
    assert_eq!((pids.len(), rig.audit().0.len()), (5, 5));
}

#[test]
fn a_daemon_without_descriptors_environment_or_privilege_is_recorded() {
    let (rig, output) = Rig::scenario("", "daemon_like 4 1000");
    assert_eq!(rig.assert_accounts_for(4000, &output), 0);
}

#[test]
fn libraries_come_and_go() {
    let code = "#include <ichno.h>\nICHNO_EVENT(plugin, tick, ICHNO_INFO, ICHNO_FIELD(uint32_t, seq))\n\
                void plugin_tick(uint32_t seq) { ichno_trace(plugin, tick, seq); }";
    fs::write(BUILT.join("plugin.c"), code).unwrap();
    let rig = Rig::new();
    fs::copy(
        build("cc -shared -fPIC", &BUILT.join("plugin.c"), "plugin.so"),
        rig.path("plugin.so"),
    )
    .unwrap();
    let output = rig.command("", &*SCENARIOS, "plugin ./plugin.so 300").output().unwrap();
    assert_eq!(rig.assert_accounts_for(300, &output), 0);
    assert_eq!(
        fs::read_to_string(rig.path("trace/metadata")).unwrap().matches("plugin:tick").count(),
        1
    );
}

#[test]
fn destructors_and_exit_handlers_record() {
    let (rig, output) = Rig::scenario("", "exiting");
    assert_eq!(rig.assert_accounts_for(6, &output), 0);
}

#[test]
fn a_crash_loses_no_committed_event() {
    for (mode, signal) in [("discard", 9), ("block", 9), ("overwrite", 9), ("overwrite", 11)] {
        let (rig, output) =
            Rig::record(&format!("--mode {mode}"), &*SCENARIOS, &format!("crash {signal} 5000"));
        assert_says(&output, 128 + signal, &format!("ended by signal {signal}"));
        assert_eq!(rig.assert_accounts_for(5000, &output), 0);
    }
}

#[test]
fn a_childs_crash_writes_the_flight_recorder_at_once() {
    let (_, output) = Rig::scenario("--mode overwrite", "child_crash trace/stream_0 10");
    assert_eq!(printed_numbers(&output), [1]);
}

#[test]
fn the_command_keeps_its_input_output_and_status() {
    let rig = Rig::new();
    let mut command = rig.command("", "sh", "-c");
    let output = command.arg("ls /proc/$$/fd; echo oops >&2; exit 7").output().unwrap();
    let alone = succeed(std::process::Command::new("sh").args(["-c", "ls /proc/$$/fd; exit 0"]));
    assert_eq!(text(&output.stdout), alone);
    assert_says(&output, 7, "oops\nichno: 0 events kept");
}
