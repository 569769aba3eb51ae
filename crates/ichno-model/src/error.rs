//! Why a question cannot be put to a trace.

use std::path::PathBuf;
use std::sync::Arc;

use ichno_stream::Nearest;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Stream(#[from] ichno_stream::Error),
    #[error(
        "{0} has no clock, so its events have no times\n  \
         if a field holds the time, name it with --time-field"
    )]
    NoClock(PathBuf),
    #[error("no event matches `{0}`")]
    NoEvent(String),
    #[error("`{event}` has no field `{field}`{nearest}")]
    NoField { event: String, field: String, nearest: Nearest },
    #[error("{path} is no mapping file\n{}", cause.to_string().trim_end())]
    MappingSyntax { path: PathBuf, cause: Arc<toml::de::Error> },
    #[error("{path}: `{event}` {fault}")]
    Mapping { path: PathBuf, event: String, fault: String },
    #[error("`{0}` is no lookup: write FIELD=EVENT.NAME, or FIELD=EVENT[KEY].NAME")]
    BadLookup(String),
    #[error("`{event}` gives more names than the limit of {limit}")]
    TooManyNames { event: String, limit: usize },
    #[error("no node publishes or takes the topic `{topic}`{nearest}")]
    NoTopic { topic: String, nearest: Nearest },
    #[error(transparent)]
    Binary(Arc<ichno_symbols::Error>),
    #[error("`{0}` does not describe messages: write FROM,TO,FIELD")]
    BadMessages(String),
    #[error(
        "no message between two hosts was found, so their clocks cannot be set to agree\n  \
         record TCP segments in both kernel traces, or name the program's own messages with \
         --sync=FROM,TO,FIELD"
    )]
    NoMessages,
    #[error(
        "no offset and drift let every message between {first} and {second} arrive after it was \
         sent\n  was a clock set while they were traced, or do the matched fields repeat?"
    )]
    Unsynchronizable { first: String, second: String },
}
