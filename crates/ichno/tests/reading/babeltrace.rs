//! Beside Debian's `babeltrace2`, and in its place.

use std::path::PathBuf;

use crate::fixture::*;

fn stand_in(folder: &Trace) -> PathBuf {
    std::os::unix::fs::symlink(ICHNO, folder.path("babeltrace2")).unwrap();
    folder.path("babeltrace2")
}

fn varied_trace() -> Trace {
    let environment =
        format!(r#"{MODERN} hostname = "host"; domain = "ust"; procname = "app"; vpid = 7;"#);
    let text = metadata(&environment, "freq = 1000000000; offset_s = 1714571140;", FULL);
    let tick = r#"loglevel = 4; model.emf.uri = "urn:x";
        context := struct { integer { size = 5; signed = true; base = 16; } h; integer { size = 11; signed = true; base = 8; } o; };
        fields := struct {
            enum : u8 { _a = 0 ... 99, b = 200 ... 255, c = 100 ... 199 } e;
            variant <e> { integer { size = 8; base = 2; } _a; struct { u8 x[1]; } b; integer { size = 8; signed = 1; } c; } v;
            floating_point { exp_dig = 8; mant_dig = 24; } f; struct { } none;
        }"#;
    let tock = r#"fields := struct { integer { size = 8; encoding = UTF8; } s[7]; enum : u8 { "x\ty" = 0 ... 127 } e; }"#;
    let plain = "fields := struct { u64 n; }";
    let trace = Trace::with(&text.replacen(plain, tick, 1).replacen(plain, tock, 1));
    let mut rng = fastrand::Rng::with_seed(1);
    for (stream, name) in [(0, "ch_0"), (1, "ch_1"), (2, "ch_2")] {
        let packets = regular(stream, 10 * stream..60).into_iter().map(|packet| Packet {
            // Equal times show the order between streams.
            times: packet.times.iter().map(|time| time - stream + rng.u64(..2)).collect(),
            ..packet
        });
        trace.stream(name, &packets.collect::<Vec<_>>()).edit(name, |bytes| {
            let events = bytes
                .chunks_mut(PACKET_BYTES)
                .flat_map(|p| p[HEADER_BYTES..].chunks_mut(EVENT_BYTES).take(3));
            for event in events {
                rng.fill(&mut event[9..]);
            }
        });
    }
    trace
}

#[test]
fn every_flag_prints_what_babeltrace_prints() {
    let trace = varied_trace();
    let folder = Trace::empty();
    let stand_in = stand_in(&folder);
    let flag_sets = [
        "",
        "convert -o text",
        "-i ctf -o dummy",
        "-o ctf-metadata",
        "--clock-cycles",
        "--clock-date",
        "--clock-gmt --clock-date",
        "--clock-seconds --clock-date",
        "--clock-offset=-3 --clock-offset-ns 999999999",
        "--no-delta",
        "--clock-cycles --no-delta",
        "-n none",
        "-n all",
        "-n header --no-delta",
        "--names=scope,ctx",
        "-n args",
        "-n header --clock-cycles",
        "-f all",
        "-f all -n all",
        "--fields=loglevel,emf",
        "-f trace",
        "-f trace:domain,trace:vpid",
        "--color=always",
        "--color=always -n all -f all",
        "--stream-intersection",
        "-b 1714571140.000020100",
        "-e 1714571140.000020100",
        "--timerange 1714571140.000003000,1714571140.000030000",
    ];
    for flags in flag_sets {
        let flags: Vec<_> = flags.split_whitespace().collect();
        let [ours, theirs] = [stand_in.as_os_str(), "babeltrace2".as_ref()].map(|program| {
            let mut command = trace.command(program, &flags);
            command.env("TZ", "EST5EDT,M3.2.0,M11.1.0");
            if flags.contains(&"--color=always") {
                command.env("BABELTRACE_TERM_COLOR", "always");
            }
            Run::of(&mut command)
        });
        assert_eq!((ours.status, theirs.status), (0, 0), "{flags:?}");
        let lines = |run: &Run| {
            run.stdout
                .lines()
                .filter(|line| *line != "\x1b[0m")
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        for (ours, theirs) in lines(&ours).iter().zip(lines(&theirs)) {
            assert_eq!(*ours, theirs, "{flags:?}");
        }
        assert_eq!(lines(&ours).len(), lines(&theirs).len(), "{flags:?}");
    }
}

#[test]
fn the_stand_in_writes_files_and_names_what_it_lacks() {
    let trace = varied_trace();
    let folder = Trace::empty();
    let stand_in = stand_in(&folder);
    let file = folder.path("out");
    assert_eq!(Run::of(&mut trace.command(&stand_in, &["-w", file.to_str().unwrap()])).stdout, "");
    assert_eq!(
        std::fs::read(file).unwrap(),
        trace.command(ICHNO, &["print"]).output().unwrap().stdout
    );
    for (flags, name) in [
        (&["--debug-info"][..], "`--debug-info` is not supported"),
        (&["-c", "sink.text.details"], "`-c` is not supported"),
        (&["query"], "`query` is not supported"),
        (&["-i", "dmesg"], "dmesg"),
        (&["-o", "ctf"], "'ctf'"),
    ] {
        Run::of(&mut trace.command(&stand_in, flags)).assert_says(2, name);
    }
}
