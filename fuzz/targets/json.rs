#![no_main]

// The separator keeps every input in this parser.
libfuzzer_sys::fuzz_target!(|input: &[u8]| ichno_fuzz::metadata::run(&[b"\x1e", input].concat()));
