//! Builds the libraries that run inside traced programs, so that the command can carry them.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    for input in ["../ichno-ring", "../ichno-tracer", "../../Cargo.toml"] {
        println!("cargo::rerun-if-changed={input}");
    }
    build("ichno-tracer", &["--features=c-api"], "libichno.so.1", "ICHNO_LIBRARY");
}

/// Builds `package` as a shared library, and gives its path in the variable `variable`.
fn build(package: &str, options: &[&str], soname: &str, variable: &str) {
    let setting = |name| env::var(name).expect("Cargo sets it");
    let (target, folder) = (setting("TARGET"), PathBuf::from(setting("OUT_DIR")).join("embedded"));
    let mut cargo = Command::new(setting("CARGO"));
    cargo.args([
        "rustc",
        "--quiet",
        "--lib",
        "--crate-type=cdylib",
        "--profile=embedded",
        "--package",
        package,
    ]);
    cargo.args(options).args(["--target", &target]).arg("--target-dir").arg(&folder);
    // The library holds mutexes that the C library has linked into a list, so it is never unloaded.
    cargo.args(["--", "-C", &format!("link-arg=-Wl,-soname,{soname},-z,nodelete")]);
    // Clippy and the outer build's flags, such as a sanitizer's, are not for other people's programs.
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env("CARGO_ENCODED_RUSTFLAGS", "");
    assert!(cargo.status().is_ok_and(|status| status.success()), "cannot build {package}");
    let file = format!("lib{}.so", package.replace('-', "_"));
    println!(
        "cargo::rustc-env={variable}={}",
        Path::new(&folder).join(target).join("embedded").join(file).display()
    );
}
