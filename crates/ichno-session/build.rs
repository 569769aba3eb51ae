//! Builds the libraries that run inside traced programs into `OUT_DIR`, for the command to carry.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const SHIM: &str = "../ichno-preload/shim";
const INPUTS: [&str; 8] = [
    "ichno-ring",
    "ichno-tracer",
    "ichno-preload",
    "ichno-guard",
    "ichno-lttng-ctl",
    "ichno-capture",
    "ichno-patch-runtime",
    "../Cargo.toml",
];

fn main() {
    for input in INPUTS {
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
    let exports = "-Wl,--version-script=../ichno-guard/exports.map,--undefined=ichno_guard";
    let inputs = ["../ichno-guard/src/exec.c".into(), archive("ichno-guard", "embedded")];
    link("libichno-guard.so", exports, &inputs);
    // It patches before any other library's constructor can make a call, or start a thread. And it
    // rewrites its own table of imports. With an address of its own, the pool takes no room in the file.
    let options =
        "-Wl,--exclude-libs=ALL,-z,initfirst,-z,norelro,--section-start=.ichno_pool=0x100000";
    let hooks = |machine| Path::new("../ichno-patch-runtime/src").join(machine).join("hooks.S");
    let inputs = [hooks("x86"), hooks("arm"), archive("ichno-patch-runtime", "embedded")];
    link("libichno-patch.so", options, &inputs);
    let exports = "-Wl,--version-script=../ichno-lttng-ctl/exports.map,--undefined=lttng_strerror";
    link("liblttng-ctl.so.0", exports, &[archive("ichno-lttng-ctl", "embedded")]);
    link_empty_32_bit_library();
}

fn setting(name: &str) -> String {
    env::var(name).expect("Cargo sets it")
}

fn output(name: &str) -> PathBuf {
    Path::new(&setting("OUT_DIR")).join(name)
}

fn run(command: &mut Command) {
    assert!(command.status().is_ok_and(|status| status.success()), "{command:?} failed");
}

fn archive(package: &str, feature: &str) -> PathBuf {
    let target = setting("TARGET");
    let folder = output("build");
    let mut cargo = Command::new(setting("CARGO"));
    cargo.args(["rustc", "--quiet", "--lib", "--crate-type=staticlib", "--profile=embedded"]);
    cargo.args(["--package", package, "--features", feature, "--target", &target]);
    cargo.arg("--target-dir").arg(&folder);
    // Clippy and the outer build's flags, such as a sanitizer's, are not for other people's programs.
    run(cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env("CARGO_ENCODED_RUSTFLAGS", ""));
    folder.join(target).join("embedded").join(format!("lib{}.a", package.replace('-', "_")))
}

/// The target's C compiler. As in [`archive`], it gets none of the outer build's flags.
fn compiler() -> Command {
    Command::new(cc::Build::new().get_compiler().path())
}

fn link(soname: &str, options: &str, inputs: &[PathBuf]) -> PathBuf {
    let library = output(soname);
    let mut compiler = compiler();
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
    // It is never unloaded, because it holds mutexes that the C library has linked into a list. It
    // is bound at once, because lazy binding is not safe in a signal handler.
    compiler.arg(format!("-Wl,-soname,{soname},-z,nodelete,-z,now,-z,defs,--gc-sections"));
    compiler.arg(options);
    compiler.arg("-Wl,--no-as-needed").args(inputs).args(["-Wl,--as-needed", "-ldl", "-lm"]);
    run(compiler.arg("-o").arg(&library));
    library
}

/// A 32-bit program's loader takes this for each preloaded library, and so has no complaint to print.
fn link_empty_32_bit_library() {
    let library = output("empty-32.so");
    if setting("CARGO_CFG_TARGET_ARCH") == "x86_64" {
        let options = ["-m32", "-shared", "-nostdlib", "-s", "-xc", "/dev/null", "-o"];
        run(compiler().args(options).arg(&library));
    } else {
        std::fs::write(library, []).expect("the folder is the build's own");
    }
}
