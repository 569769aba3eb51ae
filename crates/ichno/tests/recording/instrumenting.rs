//! The C and Rust interfaces, and the options that choose and shape events.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::rig::*;

/// Each line's event name and payload.
fn payloads(text: &str) -> Vec<String> {
    let line = |line: &str| {
        format!("{} {}", line.split(' ').nth(3).unwrap(), line.split_once(" }, ").unwrap().1)
    };
    text.lines().map(line).collect()
}

fn robot_payloads(program: &Path, options: &str) -> Vec<String> {
    let (rig, output) = Rig::record(options, program, "");
    assert_says(&output, 0, "9 events kept, 0 lost");
    if options.is_empty() {
        rig.check_with_babeltrace();
    }
    payloads(&rig.print())
}

#[test]
fn c_cpp_and_rust_record_the_same_fields() {
    let example = source("../../examples/c/robot.c");
    let strict = "-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror";
    let programs = [
        build(&format!("cc -std=c11 {strict}"), &example, "robot-c"),
        build(&format!("c++ -std=c++17 -x c++ {strict}"), &example, "robot-cpp"),
        rust_example("robot"),
    ];
    let mut expected = [
        "robot:cycle_begin: { number = 1 }",
        r#"robot:scan: { sensor = "lidar", pose = [ [0] = 1.5, [1] = -2 ], _distances_length = 2, distances = [ [0] = 0.1, [1] = 1.1 ] }"#,
        r#"robot:motor: { state = ( "Moving" : container = 1 ), loop = 1 }"#,
        "robot:cycle_end: { }",
        r#"robot:fault: { state = ( "Fault" : container = -1 ), code = 0x1F, _reply_length = 2, reply = [ [0] = 0x1, [1] = 0xFF ] }"#,
    ]
    .map(str::to_owned);
    for program in &programs {
        assert_eq!(robot_payloads(program, "")[4..], expected);
        assert_eq!(succeed(&mut Command::new(program)), "");
    }
    expected[2] = expected[2].replace("loop = 1", "loop = true");
    expected[4] = expected[4].replace("[ [0] = 0x1, [1] = 0xFF ]", "{ 01 ff }");
    assert_eq!(robot_payloads(&programs[0], "--ctf 2")[4..], expected);
}

#[test]
fn a_wrong_pointer_or_argument_count_does_not_compile() {
    let attempt = |compiler: &str, arguments: &str| {
        let code = format!(
            "#include <ichno.h>\nICHNO_EVENT(p, e, ICHNO_INFO, ICHNO_SEQUENCE(int, xs) ICHNO_ARRAY(int, ys, 1))\n\
             int main(void) {{ int i[1] = {{0}}; double d[1] = {{0}}; ichno_trace(p, e, {arguments}); }}"
        );
        fs::write(BUILT.join("wrong.c"), code).unwrap();
        compile(compiler, &BUILT.join("wrong.c"), "wrong").output().unwrap().status.success()
    };
    for compiler in ["cc -w", "c++ -w -x c++"] {
        let compiles = ["i, 1, i", "d, 1, i", "i, 1, d", "i, 1", "i, 1, i, 1"]
            .map(|given| attempt(compiler, given));
        assert_eq!(compiles, [true, false, false, false, false], "{compiler}");
    }
}

#[test]
fn many_fields_and_many_events() {
    let fields: String = (0..200).map(|n| format!("ICHNO_FIELD(int16_t, f{n}) ")).collect();
    let values: String = (0..200).map(|n| format!(", -{n}")).collect();
    let events: String = (0..300)
        .map(|n| format!("ICHNO_EVENT(p, e{n}, ICHNO_INFO, ICHNO_FIELD(int, n))\n"))
        .collect();
    let calls: String = (0..300).map(|n| format!("ichno_trace(p, e{n}, {n});")).collect();
    let code = format!(
        "#include <ichno.h>\n{events}ICHNO_EVENT(p, wide, ICHNO_INFO, {fields})\n\
         int main(void) {{ {calls} ichno_trace(p, wide{values}); }}"
    );
    fs::write(BUILT.join("many.c"), code).unwrap();
    let (rig, _) = Rig::record("", build("cc", &BUILT.join("many.c"), "many"), "");
    let events = rig.events();
    assert!(events[..300].iter().all(|event| event.name() == format!("p:e{}", number(event, "n"))));
    assert_eq!((events[300].fields().len(), number(&events[300], "f199") as i64), (200, -199));
    rig.check_with_babeltrace();
}

#[test]
fn selection_is_by_glob_and_level_and_skips_the_arguments() {
    let cases = [
        ("", "1 1\n", &["t:quiet", "t:tick", "t:handler"][..]),
        ("--loglevel info", "0 0\n", &["t:tick", "t:handler"]),
        ("--loglevel TRACE_WARNING", "0 0\n", &["t:handler"]),
        ("-e t:q* -e *:t?ck", "1 1\n", &["t:quiet", "t:tick"]),
        ("-e t:* --exclude t:quiet,t:tick", "0 0\n", &["t:handler"]),
    ];
    for (options, printed, names) in cases {
        let (rig, output) = Rig::scenario(options, "side_effects");
        assert_eq!(text(&output.stdout), printed);
        assert!(
            rig.events().iter().map(|event| event.name()).eq(names.iter().copied()),
            "{options}"
        );
    }
    assert_eq!(succeed(Command::new(&*SCENARIOS).arg("side_effects")), "0 0\n");
}

#[test]
fn an_empty_recording_says_why() {
    assert_says(&Rig::record("", "true", "").1, 0, "no program that ran has tracepoints");
    assert_says(&Rig::scenario("", "threads 1 0").1, 0, "reached none of its tracepoints");
    let (rig, output) = Rig::scenario("-e t:tock", "threads 1 1");
    assert_says(&output, 0, "left out every event: t:tick");
    rig.check_with_babeltrace();
}

#[test]
fn contexts_have_lttngs_names() {
    let rig = Rig::new();
    let cpus = fs::read_to_string("/proc/self/status").unwrap();
    let cpu = cpus
        .lines()
        .find(|line| line.starts_with("Cpus_allowed_list"))
        .unwrap()
        .rsplit(['-', ',', '\t'])
        .next()
        .unwrap();
    let mut command =
        rig.command("--context vpid,vtid,procname,cpu_id", "taskset", &format!("-c {cpu} sh -c"));
    let pid = succeed(command.arg("echo $$; exec \"$0\" side_effects >/dev/null").arg(&*SCENARIOS));
    let thread = format!("vpid = {0}, vtid = {0}, procname = \"scenarios\"", pid.trim());
    let expected = format!(
        "t:quiet: {{ {thread} }}, {{ {thread}, cpu_id = {cpu} }}, {{ side_effect = 1, text = \"(null)\" }}\n"
    );
    assert!(rig.print().contains(&expected), "{}", rig.print());
    rig.check_with_babeltrace();
}

#[test]
fn printing_as_it_comes_gives_the_traces_text() {
    for arguments in ["paced 80 120", "threads 1 100000"] {
        let (rig, output) = Rig::scenario("--print --mode block --buffer-size 64K", arguments);
        assert!(text(&output.stdout) == rig.print());
    }
}

#[test]
fn the_ticks_example() {
    let (rig, output) = Rig::record("", rust_example("ticks"), "4 1000");
    assert_eq!(rig.assert_accounts_for(4000, &output), 0);
    assert_eq!(rig.info()["by_name"]["example:tick"], 4000);
}

#[test]
fn the_tracing_layer() {
    let (rig, _) = Rig::record("", rust_example("layer"), "");
    let expected = [
        "layer:request_begin: { id = 7 }",
        r#"layer:event: { message = "backend is busy", http_status = 503, load = 0.75 }"#,
        "layer:request_end: { }",
    ];
    assert_eq!(payloads(&rig.print()), expected);
}
