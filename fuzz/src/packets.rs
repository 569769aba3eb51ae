//! Any bytes as a stream file, under the metadata that the first byte chooses.

use std::fs;
use std::io::sink;
use std::path::Path;

use ichno_analysis::latency::{self, Measure, Options};
use ichno_ctf::Value;
use ichno_ctf::model::Version;
use ichno_ctf::write::Encoder;
use ichno_export::text::{self, Fields, Names, Style};
use ichno_export::{Format, TimeFormat, export, json, tree};
use ichno_stream::{Reader, summarize};

use crate::metadata::random;

/// Each is chosen by 16 values of the byte. The rest choose random metadata.
const REAL: [(&str, &str); 5] = [
    ("examples/trace", "ch_0"),
    ("fixtures/1/recorded-1.8", "stream_0"),
    ("fixtures/1/recorded-2", "stream_0"),
    ("fixtures/1/overwritten", "stream_0"),
    ("fixtures/1/probed", "stream_0"),
];

fn version(choice: u8) -> Version {
    if choice.is_multiple_of(2) { Version::Ctf1 } else { Version::Ctf2 }
}

pub fn run(input: &[u8]) {
    let Some((&choice, stream)) = input.split_first() else { return };
    let metadata = match REAL.get(usize::from(choice / 16)) {
        Some((trace, _)) => crate::read(&format!("{trace}/metadata")),
        None => random(choice.into(), version(choice)).2.into(),
    };
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace");
    let copy = folder.path().join("copy");
    fs::create_dir(&trace).unwrap();
    fs::write(trace.join("metadata"), metadata).unwrap();
    fs::write(trace.join("stream"), stream).unwrap();
    let reader = Reader::open([&trace]).unwrap();

    let events = |path: &Path| -> Vec<_> {
        let event = |item| match item {
            ichno_reader::Item::Event(event) => Some(format!("{:?}", event.fields())),
            _ => None,
        };
        ichno_reader::Reader::open([path]).unwrap().items().filter_map(event).collect()
    };
    let all = events(&trace);
    summarize(&reader.clone().resyncing(true), drop);
    assert_eq!(summarize(&reader, drop).by_class.iter().sum::<u64>(), all.len() as u64);
    // One of these for each input. They may refuse, but not panic.
    match stream.len() % 7 {
        0 => {
            let mut lines = Vec::new();
            json::write(&reader, false, &mut lines, &mut drop).unwrap();
            let values =
                serde_json::Deserializer::from_slice(&lines).into_iter::<serde::de::IgnoredAny>();
            assert_eq!(values.flatten().count(), all.len());
        }
        1 => text::write(&reader, &style(), &mut sink(), &mut drop).unwrap(),
        2 => drop(ichno_analysis::check::run(&reader, None, &mut drop)),
        3 => {
            let options = tree::Options { why: true, ..tree::Options::default() };
            drop(tree::write(&reader, &options, &mut sink(), &mut drop));
            let measure = Measure::Calls { binaries: Vec::new() };
            let _ = latency::run(
                &reader,
                &Options { slowest: 2, bucket_cases: true, why: true, ..Options::new(measure) },
                &mut drop,
            );
        }
        4 => drop(export(&reader, &Format::Csv, &copy, &mut drop)),
        5 => drop(export(&reader, &Format::Perfetto(Vec::new()), &copy, &mut drop)),
        _ if export(&reader, &Format::Ctf(None), &copy, &mut drop).is_err() || all.is_empty() => {}
        _ => assert_eq!(events(&copy).len(), all.len()),
    }
}

fn style() -> Style {
    let names = Names { header: false, scope: false, context: true, payload: true };
    let fields = Fields {
        trace: false,
        hostname: true,
        domain: false,
        procname: true,
        vpid: true,
        log_level: false,
        emf_uri: false,
    };
    let time = TimeFormat::TimeOfDay(jiff::tz::TimeZone::UTC);
    Style { time, cycles: false, delta: true, color: false, names, fields }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let seed = |choice: u8| {
        if let Some((trace, file)) = REAL.get(usize::from(choice / 16)) {
            return [vec![choice], crate::read(&format!("{trace}/{file}"))].concat();
        }
        let ((mut random, class, _), mut encoder) =
            (random(choice.into(), version(choice)), Encoder::default());
        let stream = &class.streams[0];
        let mut put = |root: &Option<_>, value: Option<Value>| {
            if let Some(root) = root {
                encoder.encode(root, &value.unwrap_or_else(|| random.value(root))).unwrap();
            }
        };
        put(&stream.packet_context, None);
        for event in &class.events {
            let header = [event.id, 1000 * event.id].map(|number| Value::Integer(number.into()));
            put(&stream.event_header, Some(Value::Structure(header.into())));
            for root in [&stream.common_context, &event.specific_context, &event.payload] {
                put(root, None);
            }
        }
        [vec![choice], encoder.finish()].concat()
    };
    (0..=u8::MAX)
        .filter(|&choice| choice % 16 == 0 || usize::from(choice / 16) >= REAL.len())
        .map(seed)
        .collect()
}
