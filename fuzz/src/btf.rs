//! Any bytes as the kernel's types, and as those of a module beside them.

use std::sync::Arc;

use ichno_bpf::btf::{Btf, Shape};

pub fn run(input: &[u8]) {
    let Some(kernel) = Btf::parse(input, None).map(Arc::new) else { return };
    ask(&kernel);
    ask(&Btf::parse(input, Some(kernel)).expect("the same bytes were read before"));
}

fn ask(btf: &Btf) {
    let _ = (btf.structure("item"), btf.type_named("struct item"), btf.enumerator("age", "NEW"));
    let _ = btf.function("sum");
    for name in btf.tracepoints().take(8) {
        let _ = (btf.tracepoint(name), btf.arguments(name));
    }
    for id in 0..64 {
        let _ = (btf.size(id), btf.type_name(id));
        if let Shape::Record(record, _) = btf.shape(id) {
            for name in btf.member_names(record).into_iter().take(8) {
                let _ = btf.member(record, name);
            }
        }
    }
}

const NAMES: [&str; 9] =
    ["", "int", "item", "next", "age", "NEW", "sum", "btf_trace_tick", "__traceiter_tick"];

/// The types are as in the kernel's `btf.rst`: a name, a kind with a count, a size or a type, and parts.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let strings = NAMES.join("\0") + "\0";
    let name = |name: &str| strings.find(&format!("\0{name}\0")).map_or(0, |at| at as u32 + 1);
    let kind = |kind: u32, count: u32| kind << 24 | count;
    let types: [&[u32]; 13] = [
        &[name("int"), kind(1, 0), 4, 1 << 24 | 32],
        &[0, kind(2, 0), 5],
        &[0, kind(3, 0), 0, 1, 1, 4],
        &[0, kind(5, 1), 16, name("age"), 3, 0],
        &[
            name("item"),
            1 << 31 | kind(4, 3),
            32,
            name("next"),
            2,
            0,
            0,
            4,
            64,
            name("int"),
            1,
            3 << 24 | 192,
        ],
        &[name("age"), kind(6, 1), 4, name("NEW"), 1],
        &[0, kind(10, 0), 2],
        &[0, kind(13, 2), 1, name("next"), 7, name("age"), 6],
        &[name("sum"), kind(12, 0), 8],
        &[0, kind(2, 0), 8],
        &[name("btf_trace_tick"), kind(8, 0), 10],
        &[name("__traceiter_tick"), kind(12, 0), 8],
        &[name("item"), kind(7, 0), 0],
    ];
    let file = |count: usize| {
        let words = types[..count].concat();
        let bytes = 4 * words.len() as u32;
        let header = [0x0001_eb9f, 24, 0, bytes, bytes, strings.len() as u32];
        header.into_iter().chain(words).flat_map(u32::to_le_bytes).chain(strings.bytes()).collect()
    };
    [5, 9, 12, 13].map(file).into()
}

#[test]
fn the_last_seed_has_what_is_asked_for() {
    let btf = Btf::parse(&seeds()[3], None).unwrap();
    let item = btf.type_named("struct item").unwrap();
    assert_eq!(btf.member_names(item), ["next", "age", "int"]);
    assert_eq!(btf.enumerator("age", "NEW"), Some(1));
    assert_eq!(btf.function("sum").unwrap().parameters.len(), 2);
    assert_eq!(btf.arguments("tick").unwrap().len(), 1);
}
