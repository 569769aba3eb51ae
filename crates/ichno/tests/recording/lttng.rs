//! Programs built for LTTng-UST, recorded by the real LTTng and by ichno.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use crate::rig::*;

/// Under root LTTng runs as nobody, who must be able to run what is built here.
fn open_rig() -> Rig {
    let rig = Rig::new();
    fs::set_permissions(rig.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    rig
}

fn program(rig: &Rig, compiler: &str, file: &str, libraries: &str) -> String {
    let folder = source("tests/recording/programs/lttng");
    let output = rig.path(file.trim_end_matches(".c")).display().to_string();
    let line = format!("{compiler} -O2 -I. {file} -o \"$0\" {libraries} -ldl -pthread");
    succeed(Command::new("sh").args(["-c", &line, &output]).current_dir(folder));
    output
}

fn fields(rig: &Rig, compiler: &str) -> String {
    program(rig, compiler, "fields.c", "logs.c -llttng-ust -llttng-ust-common")
}

/// The program with tracepoints, and the library with their provider.
fn lifetime(rig: &Rig) -> [String; 2] {
    [
        program(rig, "cc", "lifetime.c", ""),
        program(rig, "cc -shared -fPIC", "provider.c", "-llttng-ust"),
    ]
}

/// Babeltrace's lines without the time and the packet context, which differ by design.
fn lines(trace: PathBuf) -> Vec<String> {
    let options = ["--no-delta", "--fields=loglevel,emf", "--names=scope,context,payload"];
    let text = succeed(Command::new("babeltrace2").args(options).arg(trace));
    let strip = |line: &str| {
        let (name, rest) = line.split_once("] ")?.1.split_once("stream.packet.context = {")?;
        Some(format!("{name}{}", rest.split_once('}')?.1))
    };
    text.lines().map(|line| strip(line).unwrap_or_else(|| panic!("{line}"))).collect()
}

/// Returns the lines of ichno's trace, and then those of LTTng's.
fn record_with_both(rig: &Rig, contexts: &str, command: &str) -> [Vec<String>; 2] {
    let (first, rest) = command.split_once(' ').unwrap_or((command, ""));
    succeed(&mut rig.command(&format!("--context {contexts}"), first, rest));
    let mut lttng = Command::new(source("../../scripts/lttng-record"));
    lttng.arg(rig.path("lttng")).arg(contexts).args(command.split(' ')).current_dir(rig.path(""));
    succeed(&mut lttng);
    ["trace", "lttng"].map(|name| lines(rig.path(name)))
}

#[track_caller]
fn assert_same(rig: &Rig, command: &str, events: usize) {
    let [ours, theirs] = record_with_both(rig, "procname", command);
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!(ours, theirs);
    }
    assert_eq!([ours.len(), theirs.len()], [events; 2], "{ours:#?} {theirs:#?}");
}

fn every_field(compiler: &str) {
    let rig = open_rig();
    assert_same(&rig, &fields(&rig, compiler), 75);
}

#[test]
fn every_field_macro_gives_what_lttng_records() {
    every_field("cc");
}

#[test]
fn a_provider_in_cpp_gives_what_lttng_records() {
    every_field("c++ -x c++ -Wno-narrowing");
}

#[test]
fn a_program_with_the_read_side_inlined_gives_what_lttng_records() {
    every_field("cc -D_LGPL_SOURCE");
}

#[test]
fn a_program_with_copy_relocations_and_an_rpath_gives_what_lttng_records() {
    let folder = succeed(Command::new("pkg-config").args(["--variable=libdir", "lttng-ust"]));
    every_field(&format!("cc -fno-pie -no-pie -Wl,--disable-new-dtags,-rpath,{}", folder.trim()));
}

#[test]
fn providers_may_come_late_go_and_come_again() {
    let rig = open_rig();
    assert_same(&rig, &lifetime(&rig).join(" reload "), 2);
}

#[test]
fn a_provider_may_be_registered_twice() {
    let rig = open_rig();
    let [program, provider] = lifetime(&rig);
    fs::copy(&provider, rig.path("copy")).unwrap();
    assert_same(&rig, &format!("{program} twice {provider} ./copy"), 4);
}

#[test]
fn a_provider_may_be_unloaded_under_a_running_thread() {
    let rig = Rig::new();
    let [program, provider] = lifetime(&rig);
    succeed(&mut rig.command("--mode block", program, &format!("race {provider}")));
    assert!(rig.info()["events"].as_u64() > Some(2));
    assert_eq!(rig.info()["lost_events"], 0);
}

#[test]
fn lttngs_helpers_for_fork_and_descriptors_may_be_preloaded() {
    let rig = open_rig();
    let preload = "env LD_PRELOAD=liblttng-ust-fork.so.1:liblttng-ust-fd.so.1";
    assert_same(&rig, &format!("{preload} {}", lifetime(&rig).join(" fork ")), 3);
}

#[test]
fn a_forked_child_has_rings_of_its_own() {
    let rig = Rig::new();
    let [program, provider] = lifetime(&rig);
    succeed(&mut rig.command("--context vpid,vtid", program, &format!("fork {provider}")));
    let ids: Vec<_> = rig.events().iter().map(|e| [number(e, "vpid"), number(e, "vtid")]).collect();
    let [parent, child, last] = ids[..] else { panic!("{ids:?}") };
    assert!(parent == last && parent != child && child[0] == child[1]);
}

#[test]
fn debians_function_tracer_gives_what_lttng_records() {
    for library in ["cyg-profile", "cyg-profile-fast"] {
        let rig = open_rig();
        let calls = program(&rig, "cc -no-pie -finstrument-functions", "calls.c", "-O0");
        let command = format!("env LD_PRELOAD=liblttng-ust-{library}.so.1 {calls}");
        let [ours, theirs] = record_with_both(&rig, "procname", &command);
        // `main` is called from the C library, whose address changes from run to run.
        assert_eq!(ours.len(), 10);
        assert_eq!(ours[1..9], theirs[1..9]);
    }
}

#[test]
fn debians_allocation_tracer_gives_what_lttng_records() {
    let rig = open_rig();
    let calls = program(&rig, "cc", "calls.c", "");
    let command = format!("env LD_PRELOAD=liblttng-ust-libc-wrapper.so.1 {calls}");
    // Each tracer also allocates, and addresses change from run to run.
    let [ours, theirs] = record_with_both(&rig, "procname", &command).map(|lines| {
        let own = lines.into_iter().filter(|line| line.contains("size = 7700"));
        own.map(|line| line.split(' ').filter(|w| !w.starts_with("0x")).collect::<String>())
            .collect::<Vec<_>>()
    });
    assert_eq!(ours.len(), 3);
    assert_eq!(ours, theirs);
}

#[test]
fn names_and_levels_select_lttng_events() {
    let rig = Rig::new();
    let fields = fields(&rig, "cc");
    succeed(&mut rig.command("--loglevel error --exclude *CRIT", fields, ""));
    let names: Vec<_> = rig.events().iter().map(|event| event.name().to_owned()).collect();
    assert_eq!(names, ["every:severe", "lttng_ust_tracelog:LTTNG_UST_TRACEPOINT_LOGLEVEL_EMERG"]);
}

#[test]
fn both_kinds_of_tracepoint_share_one_trace_and_one_account() {
    let folder = source("tests/recording/programs/lttng");
    let compiler = format!("cc -I{} -Wl,--no-as-needed -llttng-ust", folder.display());
    let mixed = build(&compiler, &folder.join("mixed.c"), "mixed");

    let (rig, _) = Rig::record("", &mixed, "1000");
    let events = rig.events();
    assert!(events.iter().map(|event| number(event, "seq")).eq(0..1000));
    assert_eq!([events[0].name(), events[1].name()], ["own:tick", "every:severe"]);
    rig.check_with_babeltrace();

    let (rig, output) = Rig::record("--buffer-size 4K -e every:*", &mixed, "2000000");
    let [kept, lost] = ["events", "lost_events"].map(|key| rig.info()[key].as_u64().unwrap());
    assert!(lost > 0 && kept + lost == 1_000_000, "{}", text(&output.stderr));
}

#[test]
fn a_script_may_replace_either_variable_of_the_loader() {
    let built = Rig::new();
    let fields = fields(&built, "cc");
    for setting in ["LD_PRELOAD=", "LD_LIBRARY_PATH=/usr/lib"] {
        let (rig, _) = Rig::record("", "env", &format!("{setting} {fields}"));
        assert_eq!(rig.info()["events"], 75, "{setting}");
    }
}

#[test]
fn a_program_under_address_sanitizer_is_recorded() {
    let rig = Rig::new();
    let fields = fields(&rig, "cc -fsanitize=address");
    succeed(&mut rig.command("", fields, ""));
    assert_eq!(rig.info()["events"], 75);
}

#[test]
fn a_provider_of_version_4_is_recorded_with_its_blobs() {
    let built = Rig::new();
    let blobs = program(&built, "cc", "blobs.c", "-llttng-ust -llttng-ust-tracepoint");
    let (rig, _) = Rig::record("", blobs, "");
    rig.check_with_babeltrace();
    let lines = lines(rig.path("trace"));
    let payloads: Vec<_> =
        lines.iter().map(|line| line.split_once("event.fields = ").unwrap().1).collect();
    let digest = "digest = [ [0] = 0xDE, [1] = 0x0, [2] = 0xAD ]";
    let expected = [
        format!("{{ {digest}, _body_length = 2, body = [ [0] = 0x0, [1] = 0xFF ], last = 7 }}"),
        format!("{{ {digest}, _body_length = 0, body = [ ], last = 7 }}"),
    ];
    assert_eq!(payloads, expected);
}

#[test]
fn other_versions_run_unharmed_and_are_named() {
    let rig = Rig::new();
    let (_, output) = Rig::record("", program(&rig, "cc", "future.c", "-llttng-ust"), "");
    assert_says(&output, 0, "provider future is not recorded: it is for version 5");
    assert_eq!(text(&output.stdout), "unharmed\n");

    for soname in ["liblttng-ust.so.0", "liblttng-ust.so.2"] {
        let library = rig.path(soname);
        let empty = ["-shared", "-xc", "/dev/null", "-o"];
        succeed(Command::new("cc").args(empty).arg(&library));
        let link = format!("-Wl,--no-as-needed {}", library.display());
        let (_, output) = Rig::record("", program(&rig, "cc", "calls.c", &link), "");
        assert_says(&output, 0, &format!("not recorded: the program uses {soname}"));
    }
}

#[test]
fn a_set_uid_program_runs_unharmed_and_is_named() {
    let rig = open_rig();
    let mut program = program(&rig, "cc", "calls.c", "");
    // Only root can give a file away; anyone else has a set-uid program in `mount`.
    if std::os::unix::fs::chown(&program, Some(65534), None).is_ok() {
        fs::set_permissions(&program, fs::Permissions::from_mode(0o4755)).unwrap();
    } else {
        program = "mount".into();
    }
    let (_, output) = Rig::record("", program, "--version");
    assert_says(&output, 0, "is not recorded: it is set-uid");
}
