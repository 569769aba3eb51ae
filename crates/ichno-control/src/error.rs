//! Why a session refuses a request. It crosses the socket, so its causes are text.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    #[error("there is no session `{0}`")]
    NoSession(String),
    #[error("the session `{0}` exists already")]
    Exists(String),
    #[error("a session's name has from 1 to 254 bytes, and no `/` or control character")]
    BadName,
    #[error("the session is recording already")]
    AlreadyStarted,
    #[error("the session is not recording")]
    AlreadyStopped,
    #[error("the session has never been started")]
    NeverStarted,
    #[error("the session has ended: {0}\n  destroy it, and create it again")]
    Ended(String),
    #[error("{0} can be set only before the session's first start")]
    TooLate(String),
    #[error("`{0}` is enabled already")]
    AlreadyEnabled(String),
    #[error("`{0}` is not enabled")]
    NotEnabled(String),
    #[error("there is no channel `{0}`")]
    NoChannel(String),
    #[error("the session writes all its events, and so has no snapshots\n  rotate it instead")]
    NoSnapshots,
    #[error("a flight recorder has no trace to rotate\n  take a snapshot instead")]
    NoRotation,
    #[error("{0}")]
    BadFilter(String),
    #[error("{0}")]
    Privilege(String),
    #[error("{0}")]
    Folder(String),
    #[error("the context `{0}` is not supported\n  events have vpid, vtid, procname and cpu_id")]
    NoContext(String),
    #[error("{0} is not supported by ichno's stand-in for LTTng")]
    Unsupported(String),
    #[error(
        "LTTng's own session daemon is running, and listens at {0}\n  ichno's stand-ins leave it alone: stop it, or set LTTNG_HOME to another folder"
    )]
    RealDaemon(String),
    #[error("{0}")]
    Other(String),
}

impl Error {
    pub(crate) fn doing<E: std::fmt::Display>(
        what: impl std::fmt::Display,
    ) -> impl FnOnce(E) -> Self {
        move |cause| Self::Other(format!("cannot {what}: {cause}"))
    }
}

impl From<ichno_session::Error> for Error {
    fn from(error: ichno_session::Error) -> Self {
        match error {
            ichno_session::Error::Write { .. } => Self::Folder(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}

impl From<ichno_script::SelectionError> for Error {
    fn from(error: ichno_script::SelectionError) -> Self {
        Self::BadFilter(error.to_string())
    }
}
