//! A profile's stacks, in the formats that other tools draw.

mod pprof;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use ichno_analysis::profile::{Profile, collect};
use ichno_stream::{Notes, Reader};
pub use pprof::pprof;

use crate::error::{Error, cannot_write};
use crate::written::Written;

/// Returns how many stacks it has written.
type Encode = fn(&Profile, File) -> io::Result<usize>;

pub fn write(
    reader: &Reader,
    is_off_cpu: bool,
    encode: Encode,
    path: &Path,
    notes: Notes<'_>,
) -> Result<Vec<Written>, Error> {
    let profile = collect(reader, is_off_cpu, notes)?;
    let file = File::create_new(path).map_err(cannot_write(path))?;
    let rows = encode(&profile, file)
        .inspect_err(|_| _ = std::fs::remove_file(path))
        .map_err(cannot_write(path))?;
    Ok(vec![Written { path: path.to_owned(), event: None, rows: rows as u64 }])
}

/// A line has the thread's name and the functions from the outermost, and then the samples or, for
/// waits, the nanoseconds.
pub fn folded(profile: &Profile, file: File) -> io::Result<usize> {
    let plain = |name: &str| name.replace(';', ":").replace(char::is_control, " ");
    let mut lines = BTreeMap::<String, u128>::new();
    for &((thread, stack), weight) in &profile.weights {
        let functions = profile.stacks.frames(stack).rev().map(|function| &*function.name);
        let names = std::iter::once(profile.entities.thread(thread).name()).chain(functions);
        let amount = if profile.is_off_cpu { weight.ns } else { weight.count.into() };
        *lines.entry(Vec::from_iter(names.map(plain)).join(";")).or_default() += amount;
    }
    let mut out = BufWriter::new(file);
    for (line, amount) in &lines {
        writeln!(out, "{line} {amount}")?;
    }
    out.flush().map(|()| lines.len())
}
