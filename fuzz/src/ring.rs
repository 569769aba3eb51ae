//! Whatever a program leaves in its ring, the trace is sound and has the events that were counted.

use ichno_reader::{Item, Reader};
use ichno_session::fuzzing::{PARTS, drain};

pub fn run(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let kept = drain(input, folder.path()).unwrap();
    let mut found = 0;
    for item in Reader::open([folder.path()]).unwrap().items() {
        assert!(!matches!(item, Item::Damage(_)), "{item:?}");
        found += u64::from(matches!(item, Item::Event(_)));
    }
    assert_eq!(found, kept);
}

/// Spelled out from version 1 of the layout, and not made with its code.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let field = |name: &str, kind: u8, bytes: u8, shape: u8| {
        [b"F", name.as_bytes(), &[0, kind, bytes, 10, 0, shape], &2_u32.to_le_bytes()].concat()
    };
    let label = [&b"Lon\0"[..], &1_u64.to_le_bytes(), &9_u64.to_le_bytes()].concat();
    let descriptions = [
        [
            b"a:one\0\x06".into(),
            field("n", 1, 4, 0),
            label,
            field("text", 4, 0, 0),
            b"Uuri\0".into(),
        ]
        .concat(),
        [
            b"a:two\0\x07".into(),
            field("count", 0, 1, 0),
            field("all", 2, 4, 2),
            field("raw", 6, 1, 1),
        ]
        .concat(),
    ];
    let buckets = [
        descriptions[0].len() as u64,
        (descriptions[0].len() as u64) << 32 | descriptions[1].len() as u64,
    ];
    let record = |class: u16, stamp: u64, payload: &[u8]| {
        [
            &(16 + payload.len() as u32).to_le_bytes()[..],
            &class.to_le_bytes(),
            &[1, 0],
            &stamp.to_le_bytes(),
            payload,
        ]
        .concat()
    };
    let mark = |written: u64, discarded: u64| {
        record(u16::MAX, 0, [written, discarded].map(u64::to_le_bytes).as_flattened())
    };
    let mut first = [
        mark(0, 0),
        record(0, 1000, b"\x01\0\0\0hi\0"),
        record(1, 2000, b"\x01\0\0\xC0\x3F\x01\x02"),
    ]
    .concat();
    let second = [mark(2, 5), record(0, 3000, b"\xFF\xFF\xFF\xFF\0")].concat();
    // The head, the tail and two chunks; then written, discarded, and after the name the pid and tid.
    let mut slot =
        [second.len() as u32, 1, 0, first.len() as u32, 1 << 26].map(u32::to_le_bytes).concat();
    slot.resize(320, 0);
    slot.extend(
        [3, 5, 0, 0, 500, u64::from_le_bytes(*b"program\0"), 0, 7 << 32 | 7]
            .map(u64::to_le_bytes)
            .concat(),
    );
    first.resize(PARTS[3] / 4, 0);
    let mut parts = [slot, buckets.map(u64::to_le_bytes).concat(), descriptions.concat()];
    for (part, size) in parts.iter_mut().zip(PARTS) {
        part.resize(size, 0);
    }
    (0..8)
        .map(|options| [vec![options], parts.concat(), first.clone(), second.clone()].concat())
        .collect()
}

#[test]
fn version_1_of_the_shared_memory_is_recorded() {
    for image in seeds() {
        let folder = tempfile::tempdir().unwrap();
        drain(&image, folder.path()).unwrap();
        let describe = |item| match item {
            Item::Event(event) => format!(
                "{} {:?} {:?}",
                event.name(),
                event.get("vtid"),
                event.get("all").or(event.get("n"))
            ),
            Item::Loss(loss) => format!("{} lost", loss.count()),
            other => panic!("{other:?}"),
        };
        let items: Vec<_> = Reader::open([folder.path()]).unwrap().items().map(describe).collect();
        let expected = [
            r#"a:one Some(Integer(7)) Some(Labelled(1, ["on"]))"#,
            "a:two Some(Integer(7)) Some(List([Float(1.5)]))",
            "5 lost",
            "a:one Some(Integer(7)) Some(Labelled(-1, []))",
        ];
        assert_eq!(items, expected);
    }
}
