//! Why a trace cannot be written in another form.

use std::path::{Path, PathBuf};

use ichno_stream::Nearest;

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Stream(#[from] ichno_stream::Error),
    #[error(transparent)]
    Model(#[from] ichno_model::Error),
    #[error(transparent)]
    Analysis(#[from] ichno_analysis::Error),
    #[error("cannot write {path}: {cause}")]
    Unwritable { path: PathBuf, cause: Cause },
    #[error("cannot keep the threads' text in a temporary file: {0}")]
    Spool(std::io::Error),
    #[error("{0} is not empty\n  give a new folder")]
    NotEmpty(PathBuf),
    #[error("a cast cannot be written to CTF\n  cast when you read the new trace")]
    CastInCtf,
    #[error("Perfetto has no times before the clock's origin\n  move them with --clock-offset")]
    NegativeTime,
    #[error("`{event}` has no column `{name}`{nearest}")]
    NoColumn { event: String, name: String, nearest: Nearest },
    #[error("cannot make a table of `{event}`: {cause}")]
    Table { event: String, cause: arrow_schema::ArrowError },
}

pub(crate) fn cannot_write<E: Into<Cause>>(path: &Path) -> impl Fn(E) -> Error {
    move |cause| Error::Unwritable { path: path.to_owned(), cause: cause.into() }
}
