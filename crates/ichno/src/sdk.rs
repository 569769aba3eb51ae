//! `ichno sdk`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use clap::Args;
use ichno_session::libraries::{C_LIBRARY, install};

use crate::report::{Failure, Outcome, say};

const HEADER: &str = include_str!("../../ichno-tracer/include/ichno.h");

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
    let write = |name, bytes: &[u8]| install(&prefix.join(name), |path| fs::write(path, bytes));
    write("include/ichno.h", HEADER.as_bytes())
        .and_then(|()| write("lib/libichno.so.1", C_LIBRARY))
        .and_then(|()| {
            install(&prefix.join("lib/libichno.so"), |path| symlink("libichno.so.1", path))
        })
        .and_then(|()| write("lib/pkgconfig/ichno.pc", package.as_bytes()))
        .map_err(|error| {
            Failure::Error(format!("cannot install in {}: {error}", prefix.display()))
        })?;
    say(format_args!(
        "installed ichno.h and libichno; build with\n  \
         cc app.c $(PKG_CONFIG_PATH={escaped}/lib/pkgconfig pkg-config --cflags --libs ichno)"
    ));
    Ok(())
}
