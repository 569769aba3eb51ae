//! Writes a trace to a new file or folder, in any format.

use std::path::{Path, PathBuf};

use ichno_analysis::Notes;
use ichno_ctf::model::Version;
use ichno_reader::{Error, Reader};
use serde::{Serialize, Serializer};

use crate::{ctf, files, perfetto};

#[derive(Clone, Debug)]
pub enum Format {
    Parquet,
    Csv,
    /// With the files that name functions.
    Perfetto(Vec<PathBuf>),
    /// Without a version, each trace keeps its own.
    Ctf(Option<Version>),
}

/// A file or a trace that was written.
#[derive(Debug, Serialize)]
pub struct Written {
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// For a table of events.
    pub event: Option<String>,
    pub rows: u64,
}

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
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
        Format::Ctf(version) => ctf::write(reader, *version, path, notes),
    }
}

pub(crate) fn make_folder(path: &Path) -> Result<(), Error> {
    match std::fs::create_dir_all(path).and_then(|()| Ok(path.read_dir()?.next().is_none())) {
        Ok(true) => Ok(()),
        Ok(false) => {
            Err(Error::new(format!("{} is not empty\n  give a new folder", path.display())))
        }
        Err(error) => Err(cannot_write(path)(error)),
    }
}

pub(crate) fn cannot_write<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> Error {
    move |error| Error::new(format!("cannot write {}: {error}", path.display()))
}
