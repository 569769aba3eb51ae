//! The form of each kind of value, and what happens to the output.

use std::io::Read;
use std::process::Stdio;

use serde_json::json;

use crate::fixture::*;

fn one_event(members: serde_json::Value, bytes: &[u8]) -> Trace {
    let members = members.as_object().unwrap().iter();
    let members: Vec<_> =
        members.map(|(name, class)| json!({"name": name, "field-class": class})).collect();
    let payload = json!({"type": "structure", "member-classes": members});
    let fragments = [
        json!({"type": "preamble", "version": 2}),
        json!({"type": "data-stream-class"}),
        json!({"type": "event-record-class", "name": "e", "payload-field-class": payload}),
    ];
    let trace = Trace::with(&fragments.map(|fragment| format!("\x1e{fragment}")).concat());
    trace.write("stream", bytes);
    trace
}

fn fixed(kind: &str, length: u32, more: serde_json::Value) -> serde_json::Value {
    let mut class = json!({"type": format!("fixed-length-{kind}"), "length": length, "byte-order": "little-endian"});
    class.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    class
}

#[test]
fn ctf_2_values_as_text_and_json() {
    let labels = json!({"b": [[1, 3]], "a": [[0, 1]]});
    let members = json!({
        "on": fixed("boolean", 8, json!({})),
        "maybe": {"type": "optional", "selector-field-location": {"path": ["on"]},
                  "field-class": {"type": "variable-length-signed-integer"}},
        "state": fixed("unsigned-integer", 8, json!({"mappings": labels})),
        "flags": fixed("bit-map", 8, json!({"flags": labels})),
        "wide": fixed("unsigned-integer", 136, json!({})),
        "half": fixed("floating-point-number", 16, json!({})),
        "blob": {"type": "static-length-blob", "length": 2},
        "text": {"type": "null-terminated-string", "encoding": "utf-16le"},
    });
    let trace = one_event(
        members,
        &[&[1, 0x7F, 1, 3][..], &[0xFF; 17], b"\x00\x3E\xAB\x01\xE9\0\n\0\0\0"].concat(),
    );
    let wide = "87112285931760246646623899502532662132735";
    assert_eq!(
        trace.run(&["print"]).stdout,
        format!(
            "e: {{ on = true, maybe = {{ -1 }}, state = ( {{ \"b\", \"a\" }} : container = 1 ), \
             flags = 0x3 {{ \"a\", \"b\" }}, wide = {wide}, half = 1.5, blob = {{ ab 01 }}, text = \"é\\n\" }}\n"
        )
    );
    assert_eq!(
        trace.run(&["print", "--format", "json"]).stdout,
        format!(
            r#"{{"time_ns":null,"time":null,"name":"e","context":{{}},"fields":{{"on":true,"maybe":-1,"state":{{"value":1,"labels":["b","a"]}},"flags":{{"value":3,"labels":["a","b"]}},"wide":{wide},"half":1.5,"blob":[171,1],"text":"é\n"}}}}"#
        ) + "\n"
    );
    trace.run(&["print", "-b", "1"]).assert_says(1, "has no clock");
}

#[test]
fn json_floats_round_trip() {
    let mut rng = fastrand::Rng::with_seed(1);
    let special = [0.1, -0.0, 5e-324, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
    let values: Vec<_> =
        special.into_iter().chain((0..2000).map(|_| f64::from_bits(rng.u64(..)))).collect();
    let bytes: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    let run = one_event(json!({"x": fixed("floating-point-number", 64, json!({}))}), &bytes)
        .run(&["print", "--json"]);
    assert_eq!(run.json().len(), values.len());
    for (line, value) in run.stdout.lines().zip(values) {
        let parsed: f64 =
            line.rsplit(':').next().unwrap().trim_matches(['}', '"']).parse().unwrap();
        assert!(
            parsed.to_bits() == value.to_bits() || (parsed.is_nan() && value.is_nan()),
            "{line}"
        );
    }
}

#[test]
fn json_has_time_and_every_context() {
    let text = metadata(MODERN, "offset_s = 1714571140;", FULL);
    let trace = Trace::with(
        &text.replace("fields := struct { u64 n; }", "context := struct { u64 cpu_id; }"),
    );
    trace.stream("ch", &[Packet::new(0, 0, 9, &[8])]);
    let expected = json!({
        "time_ns": 1_714_571_140_000_000_008_u64, "time": "2024-05-01T13:45:40.000000008Z", "name": "tick",
        "context": {"packet.cpu_id": 0, "cpu_id": 8}, "fields": {},
    });
    assert_eq!(trace.run(&["print", "--json"]).json(), [expected]);
}

#[test]
fn info_as_text() {
    let trace = Trace::with(&metadata(&format!(r#"{MODERN} hostname = "a\033[2Jb";"#), "", FULL));
    trace.stream("ch_0", &regular(0, 0..400)).stream("ch_1", &regular(1, 0..1));
    let expected = r"events          1,203
begin           1970-01-01 00:00:00.000000100
end             1970-01-01 00:00:00.000399300
duration        399 µs
lost events     0
lost packets    0

trace  CTF  tracer     host
.      1.8  lttng-ust  a\u{1b}[2Jb

clock  origin                 Hz  offset (ns)
c      Unix epoch  1,000,000,000            0

stream     size  events  lost events  lost packets
./ch_0  100 KiB   1,200            0             0
./ch_1    256 B       3            0             0

event  count
tick   1,200
tock       3
";
    assert_eq!(trace.run(&["info"]).stdout, expected);
}

#[test]
fn a_closed_pipe_ends_quietly_and_a_full_disk_does_not() {
    let trace = Trace::new();
    trace.stream("ch", &regular(0, 0..50_000));
    let mut command = trace.command(ICHNO, &["print"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));

    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    Run::of(command.stdout(full)).assert_says(1, "cannot write the output");
}
