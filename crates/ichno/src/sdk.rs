//! `ichno sdk`.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;

use crate::report::{Failure, Outcome, say};

const HEADER: &str = include_str!("../../ichno-tracer/include/ichno.h");
const LIBRARY: &[u8] = include_bytes!(env!("ICHNO_LIBRARY"));

#[derive(Args)]
pub struct Arguments {
    /// Install into DIR/include and DIR/lib
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let prefix = std::path::absolute(&arguments.prefix)
        .map_err(|error| Failure::Usage(error.to_string()))?;
    // pkg-config splits flags as a shell does.
    let escaped = prefix.display().to_string().replace('\\', "\\\\").replace(' ', "\\ ");
    let package = format!(
        "prefix={escaped}\nincludedir=${{prefix}}/include\nlibdir=${{prefix}}/lib\n\n\
         Name: ichno\nDescription: Tracepoints for C and C++\nVersion: {}\n\
         Cflags: -I${{includedir}}\nLibs: -L${{libdir}} -Wl,-rpath,${{libdir}} -lichno\n",
        env!("CARGO_PKG_VERSION")
    );
    install(&prefix.join("include/ichno.h"), |path| fs::write(path, HEADER))?;
    install(&prefix.join("lib/libichno.so.1"), |path| fs::write(path, LIBRARY))?;
    install(&prefix.join("lib/libichno.so"), |path| {
        std::os::unix::fs::symlink("libichno.so.1", path)
    })?;
    install(&prefix.join("lib/pkgconfig/ichno.pc"), |path| fs::write(path, &package))?;
    say(format_args!(
        "installed ichno.h and libichno; build with\n  \
         cc app.c $(PKG_CONFIG_PATH={escaped}/lib/pkgconfig pkg-config --cflags --libs ichno)"
    ));
    Ok(())
}

/// Replaces `path` by renaming, since writing into a library crashes the programs that use it.
fn install(path: &Path, make: impl FnOnce(&Path) -> std::io::Result<()>) -> Outcome {
    let draft = path.with_added_extension(std::process::id().to_string());
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| make(&draft))
        .and_then(|()| fs::rename(&draft, path))
        .map_err(|error| Failure::Error(format!("cannot write {}: {error}", path.display())))
}
