#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ichno_fuzz::elf::run(input));
