//! What the metadata parsers accept, refuse and say.

use ichno_ctf::model::*;
use ichno_ctf::read::parse;

const HEAD: &str =
    "typealias integer { size = 8; } := u8;\ntrace { major = 1; minor = 8; byte_order = be; };\n";

fn tsdl(fields: &str) -> String {
    format!("{HEAD}event {{ name = e; fields := struct {{ {fields} }}; }};\n")
}

fn json(payload: &str) -> String {
    let event = format!(r#"{{"type": "event-record-class", "payload-field-class": {payload}}}"#);
    format!(
        "\x1e{{\"type\": \"preamble\", \"version\": 2}}\n\x1e{{\"type\": \"data-stream-class\"}}\n\x1e{event}\n"
    )
}

fn payload(text: &str) -> FieldClass {
    parse(text.as_bytes()).unwrap().class.events.remove(0).payload.unwrap()
}

fn error(text: &str) -> String {
    parse(text.as_bytes()).unwrap_err().render("metadata")
}

fn packetized(text: &str, version: [u8; 2], to_bytes: fn(u32) -> [u8; 4]) -> Vec<u8> {
    let packet = |part: &[u8]| {
        let sizes = [0, 8 * (37 + part.len() as u32), 8 * 100].map(to_bytes);
        let mut packet =
            [&to_bytes(0x75D1_1D57)[..], &[7; 16], sizes.as_flattened(), &[0; 3], &version, part]
                .concat();
        packet.resize(100, 0);
        packet
    };
    text.as_bytes().chunks(50).flat_map(packet).collect()
}

#[test]
fn every_wrapping_gives_the_same_classes() {
    let structure = r#"{"type": "structure", "member-classes": [{"name": "é", "field-class": {"type": "null-terminated-string"}}]}"#;
    for (text, version) in [(tsdl("u8 n; string s[n];"), [1, 8]), (json(structure), [2, 0])] {
        let plain = parse(text.as_bytes()).unwrap().class;
        assert_eq!(plain.events.len(), 1);
        let variants = [
            format!("\u{feff}{text}").into_bytes(),
            text.replace('\n', "\r\n").into_bytes(),
            format!("{text}\0\0\0").into_bytes(),
            packetized(&text, version, u32::to_le_bytes),
            packetized(&text, version, u32::to_be_bytes),
        ];
        for bytes in variants {
            let metadata = parse(&bytes).unwrap();
            assert_eq!((metadata.class, metadata.cut.is_none()), (plain.clone(), true));
        }
    }
}

#[test]
fn integers_past_64_bits_keep_their_digits_in_json() {
    let text = tsdl("enum : u8 { a = 18446744073709551615, b } e;")
        + "env { x = -18446744073709551615; };";
    let written = ichno_ctf::write::to_json(&parse(text.as_bytes()).unwrap().class);
    assert!(written.contains("\"18446744073709551616\""), "{written}");
    assert!(written.contains("\"-18446744073709551615\""), "{written}");
}

#[test]
fn errors_show_their_line() {
    assert_eq!(
        error(&tsdl("u8 a;\nu16 b;")),
        "metadata, line 4: no type is named `u16`\n  |\n4 | u16 b; }; };\n  | ^"
    );
    let message = error(&json("{\"type\": \"structure\",\n\"colour\": 3}"));
    assert!(message.starts_with("metadata, line 4: unexpected property `colour`"), "{message}");
    assert!(error(&json("{\n\n,}")).starts_with("metadata, line 5: bad JSON"));
}

#[test]
fn faulty_fields_are_refused() {
    let cases = [
        ("u8 a[b]; u8 b;", "no earlier field is named `b`"),
        ("string n; u8 a[n];", "`n` is a length, but no unsigned integer"),
        ("u8 t; variant <t> { u8 a; } v;", "is no enumeration"),
        ("u8 a; u8 a;", "two fields are named `a`"),
        ("integer { size = 8; align = 3; } a;", "not a power of two"),
        ("integer { size = 8; map = clock.c.value; } a;", "no clock is named `c`"),
        ("enum : u8 { a = 2 ... 1 } e;", "runs backwards"),
    ];
    for (fields, cause) in cases {
        assert!(error(&tsdl(fields)).contains(cause), "{fields}");
    }
}

#[test]
fn a_length_is_found_where_its_type_was_written() {
    let class = payload(&tsdl("u8 n; typedef struct { u8 a[n]; } T; struct { u8 n; T t; } s;"));
    let array = &class.members()[1].class.members()[1].class.members()[0].class;
    assert_eq!(array.location(), Some(&FieldLocation::new(Scope::Payload, vec!["n".into()])));
}

#[test]
fn an_underscore_is_dropped_unless_names_would_clash() {
    let class = payload(&tsdl("u8 __a; u8 _a; u8 b; u8 _b; u8 c[_b];"));
    let names: Vec<_> = class.members().iter().map(|member| &*member.name).collect();
    assert_eq!(names, ["_a", "a", "b", "_b", "c"]);
    assert_eq!(class.members()[4].class.location().unwrap().path, [Name::from("_b")]);
}

#[test]
fn limits_are_exact() {
    let nested =
        |depth| tsdl(&format!("{}u8 x;{}", "struct { ".repeat(depth), " } x;".repeat(depth)));
    assert!(parse(nested(255).as_bytes()).is_ok());
    assert!(error(&nested(256)).contains("limit of 256 levels"));
    assert!(error(&nested(100_000)).contains("limit of 256 levels"));
    assert!(
        error(&tsdl(&format!("u8 x{};", "[1]".repeat(100_000)))).contains("limit of 256 levels")
    );

    let nested = |depth| {
        let open = r#"{"type": "structure", "member-classes": [{"name": "x", "field-class": "#;
        json(&format!(r#"{}{{"type": "structure"}}{}"#, open.repeat(depth), "}]}".repeat(depth)))
    };
    assert!(parse(nested(256).as_bytes()).is_ok());
    assert!(error(&nested(257)).contains("limit of 256 levels"));
    assert!(error(&nested(100_000)).contains("limit of 256 levels"));

    assert!(parse(tsdl("integer { size = 16384; } a;").as_bytes()).is_ok());
    assert!(error(&tsdl("integer { size = 16385; } a;")).contains("limit of 16384 bits"));
}

#[test]
fn aliases_cannot_explode() {
    let doubling = (1..60).map(|n| format!("typedef struct {{ t{0} a; t{0} b; }} t{n};", n - 1));
    let text = format!("{HEAD}typedef u8 t0;{}", doubling.collect::<String>());
    assert!(error(&text).contains("aliases expand past the limit"));
    let chain = (1..1000).map(|n| format!("typedef t{} t{n}[1];", n - 1));
    let text = format!("{HEAD}typedef u8 t0;{}", chain.collect::<String>());
    assert!(error(&text).contains("limit of 256 levels"));
}

#[test]
fn names_that_tsdl_cannot_spell_are_written_apart() {
    let mut class = parse(HEAD.as_bytes()).unwrap().class;
    for name in ["", "1a", "a.b", "a_b", "struct", "é"] {
        class.clocks.push(ClockClass::new(name));
        class.environment.insert(name.into(), EnvironmentValue::Text(name.into()));
    }
    let read = parse(ichno_ctf::write::to_tsdl(&class).unwrap().as_bytes()).unwrap().class;
    let names: Vec<_> = read.clocks.iter().map(|clock| &*clock.id).collect();
    assert_eq!(names, ["_", "_1a", "a_b_2", "a_b", "_struct", "__5"]);
    for (name, old) in names.iter().zip(&class.clocks) {
        assert_eq!(read.environment_text(name), Some(&*old.id));
    }
}
