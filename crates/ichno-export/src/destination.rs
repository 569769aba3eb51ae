//! Writes a trace to a new file or folder, in any format.

use std::path::{Path, PathBuf};

use ichno_ctf::model::Version;
use ichno_stream::{Notes, Reader};

use crate::error::Error;
use crate::written::Written;
use crate::{ctf, files, perfetto, profiles};

#[derive(Clone, Debug)]
pub enum Format {
    Parquet,
    Csv,
    /// With the files that name functions.
    Perfetto(Vec<PathBuf>),
    /// Without a version, each trace keeps its own.
    Ctf(Option<Version>),
    Folded {
        is_off_cpu: bool,
    },
    Pprof {
        is_off_cpu: bool,
    },
}

pub fn export(
    reader: &Reader,
    format: &Format,
    path: &Path,
    notes: Notes<'_>,
) -> Result<Vec<Written>, Error> {
    match format {
        Format::Parquet => files::write(reader, files::Format::Parquet, path, notes),
        Format::Csv => files::write(reader, files::Format::Csv, path, notes),
        Format::Perfetto(binaries) => perfetto::write(reader, binaries, path, notes),
        Format::Folded { is_off_cpu } => {
            profiles::write(reader, *is_off_cpu, profiles::folded, path, notes)
        }
        Format::Pprof { is_off_cpu } => {
            profiles::write(reader, *is_off_cpu, profiles::pprof, path, notes)
        }
        Format::Ctf(version) => ctf::write(reader, *version, path, notes),
    }
}
