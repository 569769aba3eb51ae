//! From the [model](crate::model) to metadata text, and from values to packet bytes.

mod encoder;
mod json;
mod names;
mod tsdl;

pub use encoder::Encoder;
pub use json::to_json;
pub use tsdl::to_tsdl;

/// What cannot be written.
#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    #[error("CTF 1.8 has no {0}")]
    NeedsCtf2(&'static str),
    #[error("a value does not fit its field class")]
    Mismatch,
}
