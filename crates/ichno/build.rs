//! Builds the libraries that run inside traced programs into `OUT_DIR`, for the command to carry.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const SHIM: &str = "../ichno-preload/shim";

fn main() {
    for input in [
        "ichno-ring",
        "ichno-tracer",
        "ichno-preload",
        "ichno-capture",
        "ichno-patch",
        "../Cargo.toml",
    ] {
        println!("cargo::rerun-if-changed=../{input}");
    }
    let shim = |name: &str| Path::new(SHIM).join(name);
    let exports = format!("-Wl,--version-script={SHIM}/exports.map,--undefined=ichno_attach");
    link("libichno.so.1", &exports, &[archive("ichno-tracer", "c-api")]);
    let inputs =
        [shim("hooks.c"), shim("log.c"), shim("rcu.c"), archive("ichno-preload", "embedded")];
    let stand_in = [link("liblttng-ust.so.1", &exports, &inputs)];
    // These two exist for their names. Their symbols are found in what they depend on.
    link("liblttng-ust-tracepoint.so.1", &exports, &stand_in);
    link("liblttng-ust-common.so.1", &exports, &stand_in);
    // It patches before any other library's constructor can make a call, or start a thread.
    let first = "-Wl,--exclude-libs=ALL,-z,initfirst";
    link(
        "libichno-patch.so",
        first,
        &["../ichno-patch/src/hooks.S".into(), archive("ichno-patch", "embedded")],
    );
}

fn setting(name: &str) -> String {
    env::var(name).expect("Cargo sets it")
}

fn run(command: &mut Command) {
    assert!(command.status().is_ok_and(|status| status.success()), "{command:?} failed");
}

fn archive(package: &str, feature: &str) -> PathBuf {
    let (target, folder) = (setting("TARGET"), Path::new(&setting("OUT_DIR")).join("build"));
    let mut cargo = Command::new(setting("CARGO"));
    cargo.args(["rustc", "--quiet", "--lib", "--crate-type=staticlib", "--profile=embedded"]);
    cargo
        .args(["--package", package, "--features", feature, "--target", &target])
        .arg("--target-dir")
        .arg(&folder);
    // Clippy and the outer build's flags, such as a sanitizer's, are not for other people's programs.
    run(cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env("CARGO_ENCODED_RUSTFLAGS", ""));
    folder.join(target).join("embedded").join(format!("lib{}.a", package.replace('-', "_")))
}

fn link(soname: &str, options: &str, inputs: &[PathBuf]) -> PathBuf {
    let library = Path::new(&setting("OUT_DIR")).join(soname);
    let mut compiler = Command::new(env::var("RUSTC_LINKER").unwrap_or("cc".into()));
    compiler.args([
        "-shared",
        "-fPIC",
        "-O2",
        "-Wall",
        "-Wextra",
        "-s",
        "-static-libgcc",
        "-pthread",
    ]);
    // Never unloaded: it holds mutexes that the C library has linked into a list. Bound at once:
    // lazy binding is not safe in a signal handler.
    compiler.arg(format!("-Wl,-soname,{soname},-z,nodelete,-z,now,-z,defs,--gc-sections"));
    compiler.arg(options);
    compiler.arg("-Wl,--no-as-needed").args(inputs).args(["-Wl,--as-needed", "-ldl", "-lm"]);
    run(compiler.arg("-o").arg(&library));
    library
}
