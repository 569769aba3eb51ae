//! Why the page cannot be served, or one of its questions answered.

use std::io;
use std::sync::Arc;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Stream(#[from] ichno_stream::Error),
    #[error(transparent)]
    Model(#[from] ichno_model::Error),
    #[error(transparent)]
    Analysis(#[from] ichno_analysis::Error),
    #[error(transparent)]
    Selection(#[from] ichno_script::SelectionError),
    #[error("no random token: {0}")]
    NoRandomness(getrandom::Error),
    #[error("cannot listen on port {port}: {cause}")]
    Listen { port: u16, cause: Arc<io::Error> },
    #[error("cannot serve the page: {0}")]
    Serve(Arc<io::Error>),
    #[error("cannot start a thread: {0}")]
    NoThread(Arc<io::Error>),
    #[error("the trace has changed since it was opened")]
    Changed,
    #[error("a sum is too large: {0}")]
    LargeSum(Arc<serde_json::Error>),
    #[error("a row is written TRACK.KIND.DEPTH, and a pair's has its pairing after that")]
    BadRow,
    #[error("the pairings are a list of at most four")]
    BadPairs,
    #[error("the trace has no such thread")]
    NoThreadThere,
    #[error(
        "`{0}` is no time\n  type a time as the table shows it, a distance from the start such as 1.5s, or FROM,TO"
    )]
    BadTime(String),
    #[error("a plot is written [EVENT, FIELD, ...]")]
    BadPlot,
    #[error("no event `{event}` has a field `{field}`")]
    NoField { event: String, field: String },
    #[error("the trace has no such event")]
    NoEvent,
}
