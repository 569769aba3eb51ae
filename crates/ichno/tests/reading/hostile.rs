//! No input causes a panic, a hang or an allocation beyond its size.

use std::io;
use std::path::Path;

use ichno_export::TimeFormat;
use ichno_export::text::{Fields, Names, Style};
use ichno_stream::Reader;

use crate::fixture::*;

fn run_capped(fields: &str, bytes: &[u8]) -> Run {
    let trace = Trace::with(&format!(
        "typealias integer {{ size = 64; }} := u64; trace {{ major = 1; minor = 8; byte_order = le; }};
         event {{ fields := struct {{ {fields} }}; }};"
    ));
    let script = format!("ulimit -d 262144 && ulimit -t 20 && exec '{ICHNO}' print \"$0\"");
    Run::of(&mut trace.write("stream", bytes).command("sh", &["-c", &script]))
}

#[test]
fn lengths_that_the_file_does_not_back_are_refused() {
    let huge = [0xFF; 64];
    run_capped("u64 n; u64 a[n];", &huge).assert_says(1, "the data ends inside an event");
    run_capped("u64 n; string a[n];", &huge).assert_says(1, "the data ends inside an event");
    run_capped("u64 a[0xFFFFFFFFFFFFFFFF][0xFFFFFFFFFFFFFFFF];", &huge)
        .assert_says(1, "the data ends");
    run_capped("u64 n; struct { } a[n][n];", &huge).assert_says(1, "limit of 65536 empty fields");
    run_capped("struct { } nothing;", &huge).assert_says(1, "an event occupies no bits");
    let empties: String = (0..5000).map(|n| format!("struct {{ }} e{n};")).collect();
    let fields = format!("struct {{ integer {{ size = 1; }} bit; {empties} }} a[800000];");
    run_capped(&fields, &[0; 100_000]).assert_says(1, "limit of 65536 empty fields");
}

/// Reads in this process, so that thousands of inputs take seconds.
fn read_every_way(folder: &Path) -> Option<usize> {
    let reader = Reader::open([folder]).ok()?;
    let style = Style {
        time: TimeFormat::Date(jiff::tz::TimeZone::UTC),
        cycles: false,
        delta: true,
        color: true,
        names: Names { header: true, scope: true, context: true, payload: true },
        fields: Fields {
            trace: true,
            hostname: true,
            domain: true,
            procname: true,
            vpid: true,
            log_level: true,
            emf_uri: true,
        },
    };
    ichno_export::text::write(&reader, &style, &mut io::sink(), &mut drop).unwrap();
    ichno_export::json::write(&reader, false, &mut io::sink(), &mut drop).unwrap();
    let count = reader.items().filter(|item| matches!(item, ichno_stream::Item::Event(_))).count();
    let summary = ichno_stream::summarize(&reader, drop);
    assert_eq!(summary.by_class.iter().sum::<u64>(), count as u64);
    if let Ok(reader) = reader.begin(2000).and_then(Reader::intersected) {
        reader.items().for_each(drop);
    }
    Some(count)
}

#[test]
fn mutated_traces_are_read_or_refused() {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/trace");
    let [lttng, data] = ["metadata", "ch_0"].map(|name| std::fs::read(example.join(name)).unwrap());
    let ctf_2 =
        ichno_ctf::write::to_json(&ichno_ctf::read::parse(&lttng).unwrap().class).into_bytes();
    let packets = regular(0, 0..5).iter().flat_map(Packet::bytes).collect::<Vec<_>>();
    let seeds =
        [[lttng, data.clone()], [ctf_2, data], [metadata(MODERN, "", SHORT).into_bytes(), packets]];

    let mut rng = fastrand::Rng::with_seed(1);
    let trace = Trace::empty();
    let mut with_events = 0;
    for _ in 0..3000 {
        let mut files = rng.choice(&seeds).unwrap().clone();
        for _ in 0..rng.u8(1..5) {
            let is_data = rng.bool();
            let bytes = &mut files[usize::from(is_data)];
            let at = rng.usize(..if is_data { bytes.len().min(1200) } else { bytes.len() });
            match rng.u8(..12) {
                0 => bytes.truncate(at + 1),
                1 => {
                    let end = bytes.len().min(at + 8);
                    bytes[at..end].fill(0xFF);
                }
                2 => drop(
                    bytes.splice(at..at, bytes[at..].iter().take(40).copied().collect::<Vec<_>>()),
                ),
                _ if is_data => bytes[at] = rng.u8(..),
                // Numbers are where a change leaves the text well-formed.
                _ => {
                    if let Some(digit) = bytes[at..].iter_mut().find(|byte| byte.is_ascii_digit()) {
                        *digit = rng.u8(b'0'..=b'9');
                    }
                }
            }
        }
        trace.write("metadata", &files[0]).write("ch_0", &files[1]);
        with_events += usize::from(read_every_way(trace.root()) > Some(0));
    }
    assert!(with_events > 1000, "{with_events}");
}
