//! What each fuzz target does with an input, and the inputs that it starts from.
//!
//! `cargo test` runs those, and every input under `found/`, which once showed a fault.

pub mod btf;
pub mod elf;
pub mod metadata;
pub mod packets;
#[path = "../../crates/ichno-ctf/tests/round_trip/random.rs"]
mod random;
pub mod ring;
pub mod script;

use std::fs;
use std::path::{Path, PathBuf};

use ichno_ctf::model::Version;

pub fn seeds() -> [(&'static str, Vec<Vec<u8>>); 7] {
    [
        ("tsdl", metadata::seeds(Version::Ctf1)),
        ("json", metadata::seeds(Version::Ctf2)),
        ("packets", packets::seeds()),
        ("script", script::seeds()),
        ("ring", ring::seeds()),
        ("elf", elf::seeds()),
        ("btf", btf::seeds()),
    ]
}

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn read(path: &str) -> Vec<u8> {
    fs::read(project(path)).expect("it is in the project")
}

fn files(folder: &str) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(project(folder)).into_iter().flatten().flatten();
    entries.filter_map(|entry| fs::read(entry.path()).ok()).collect()
}

#[test]
fn no_seed_or_past_finding_shows_a_fault() {
    let runs = [
        metadata::run,
        |input: &[u8]| metadata::run(&[b"\x1e", input].concat()),
        packets::run,
        script::run,
        ring::run,
        elf::run,
        btf::run,
    ];
    for ((name, seeds), run) in seeds().into_iter().zip(runs) {
        assert!(seeds.len() > 3);
        for input in seeds.iter().chain(&files(&format!("fuzz/found/{name}"))) {
            run(input);
        }
    }
}
