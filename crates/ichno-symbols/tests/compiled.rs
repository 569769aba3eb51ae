//! What the crate finds in programs that are compiled here.
#![cfg(target_arch = "x86_64")]

use std::fs;
use std::path::Path;
use std::process::Command;

use ichno_capture::LocationExpression::Register;
use ichno_capture::{Kind, machine};
use ichno_symbols::{
    Binary, Error, Format, FunctionValues, MissingDebugInfo, Pattern, ValueError, function_values,
};

const C: &str = "
    struct point { long x, y; };
    struct request { long id; unsigned long size; char tag[8]; };
    struct request *serve(struct request *request, const char *path, struct point point,
                          double weight, _Bool urgent, unsigned char *bytes) { return request; }
    void idle(long arg2) {}
    int main(void) {}";

/// Writes `source` to `file` in a new folder, and runs the shell's `commands` there.
fn build(file: &str, source: &str, commands: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(file), source).unwrap();
    let output = Command::new("sh").args(["-ec", commands]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    folder
}

fn compile(file: &str, source: &str, commands: &str) -> Binary {
    Binary::open(&build(file, source, commands).path().join("app")).unwrap()
}

fn values(binary: &Binary, function: &str, name: &str) -> Result<FunctionValues, ValueError> {
    function_values(binary, binary.find(&Pattern::new([function]))[0].0.address, name)
}

/// Gives `name:Format` for each value, after a `<` if it is captured at the return.
fn summary(values: &FunctionValues) -> String {
    let words = values.captured.iter().map(|value| {
        format!("{}{}:{:?}", if value.at_return { "<" } else { "" }, value.name, value.format)
    });
    words.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_star_gives_every_value_or_the_reason_why_not() {
    for level in ["-O0", "-O2"] {
        let binary = compile("app.c", C, &format!("cc -g {level} app.c -o app"));
        let all = values(&binary, "serve", "*").unwrap();
        assert_eq!(
            summary(&all),
            "request:Hexadecimal path:Text urgent:Boolean bytes:Hexadecimal <return:Hexadecimal"
        );
        assert_eq!(all.captured[1].output.kind, Kind::Text);
        let point = ("point".to_owned(), ValueError::IsStructure);
        let weight = ("weight".to_owned(), ValueError::InVectorRegister);
        assert_eq!(all.skipped, [point, weight]);
    }
}

#[test]
fn paths_lead_from_parameters_and_from_the_result() {
    let binary = compile("app.c", C, "cc -g -O0 app.c -o app");
    let [rax, rcx, rdi] = ["rax", "rcx", "rdi"].map(|name| machine::register(name).unwrap());
    let expected = [
        ("request->size", rdi.clone().plus(8).load(8), Format::Unsigned),
        ("request->tag", rdi.plus(16), Format::BoundedText(8)),
        ("point.y", rcx, Format::Signed),
        ("return->id", rax.load(8), Format::Signed),
    ];
    for (name, expression, format) in expected {
        let [value] = &values(&binary, "serve", name).unwrap().captured[..] else { panic!() };
        assert_eq!(value.name, name);
        assert_eq!(value.output.expression, expression, "{name}");
        assert_eq!(value.format, format, "{name}");
        assert_eq!(value.at_return, name.starts_with("return"));
    }
    // The parameter that has this name is the first.
    assert_eq!(values(&binary, "idle", "arg2").unwrap().captured[0].output.expression, Register(5));
}

#[test]
fn each_cause_has_its_own_error() {
    let binary = compile("app.c", C, "cc -g -O2 app.c -o app");
    let error = |function, name| values(&binary, function, name).unwrap_err();
    assert!(matches!(error("idle", "size"),
        ValueError::NoSuchParameter { parameters, .. } if parameters == ["arg2"]));
    assert!(matches!(error("serve", "arg0"), ValueError::NoSuchParameter { .. }));
    assert!(matches!(error("serve", "request->sise"), ValueError::NoSuchMember { .. }));
    assert!(matches!(error("serve", "request->"), ValueError::MalformedName { .. }));
    assert_eq!(error("idle", "return"), ValueError::ReturnsNothing);
}

#[test]
fn numbers_and_the_result_need_no_debug_information() {
    let binary = compile("app.c", C, "cc -O2 app.c -o app");
    let expression =
        |name| values(&binary, "serve", name).unwrap().captured.remove(0).output.expression;
    assert_eq!(expression("arg2"), Register(4));
    assert_eq!(expression("return"), Register(0));
    for name in ["path", "*", "return->id"] {
        let error = values(&binary, "serve", name).unwrap_err();
        assert!(matches!(error, ValueError::NoDebugInfo(MissingDebugInfo::File { .. })), "{name}");
    }
}

#[test]
fn strings_of_go_and_rust_come_with_their_lengths() {
    let go = "package main
type Name string
//go:noinline
func echo(text Name) string { return string(text) }
func main() { println(echo(\"a\")) }";
    let rust = "#[inline(never)] fn echo(text: &str) -> &str { std::hint::black_box(text) }
        fn main() { echo(std::hint::black_box(\"a\")); }";
    let cases = [
        ("app.go", go, "go build app.go", "main.echo", ["rax", "rbx", "rax", "rbx"]),
        ("app.rs", rust, "rustc -g app.rs", "app::echo", ["rdi", "rsi", "rax", "rdx"]),
    ];
    for (file, source, command, function, registers) in cases {
        let all = values(&compile(file, source, command), function, "*").unwrap();
        assert_eq!(
            summary(&all),
            "text:CountedText text_length:Unsigned <return:CountedText <return_length:Unsigned"
        );
        let found: Vec<_> = all.captured.into_iter().map(|value| value.output.expression).collect();
        assert_eq!(found, registers.map(|name| machine::register(name).unwrap()), "{file}");
    }
}

#[test]
fn given_content_finds_its_debug_file_under_the_given_root() {
    let commands = "cc -g app.c -o app -Wl,--build-id=0xabcdef01,--no-as-needed -lm
        mkdir -p usr/lib/debug/.build-id/ab
        objcopy --only-keep-debug app usr/lib/debug/.build-id/ab/cdef01.debug
        strip app";
    let root = build("app.c", C, commands);
    let bytes = fs::read(root.path().join("app")).unwrap();
    let parse = |root: &Path| Binary::parse(Path::new("/opt/gone"), bytes.clone(), root).unwrap();
    assert!(parse(Path::new("/")).is_stripped);

    let binary = parse(root.path());
    assert_eq!(summary(&values(&binary, "idle", "*").unwrap()), "arg2:Signed");
    assert_eq!(binary.content(), bytes);
    assert_eq!(binary.needed_libraries(), ["libm.so.6", "libc.so.6"]);
    assert_eq!(binary.interpreter().unwrap(), Path::new("/lib64/ld-linux-x86-64.so.2"));
}

#[test]
fn other_files_are_told_apart() {
    let parse = |bytes: &[u8]| Binary::parse(Path::new("/x"), bytes.into(), Path::new("/")).err();
    assert!(matches!(parse(b"#!/bin/sh\n"), Some(Error::Script { .. })));
    assert!(matches!(parse(b""), Some(Error::NotElf { .. })));
    assert!(matches!(Binary::open(Path::new("/")), Err(Error::Unreadable { .. })));
}
