//! From a metadata stream to the [model](crate::model).

mod budget;
mod error;
mod json;
mod locate;
mod packets;
mod tsdl;

pub use error::MetadataError;
use error::{Error, Result};
pub use packets::{MetadataText, extract_text};
pub(crate) use tsdl::is_identifier;

use crate::model::TraceClass;

/// A parsed metadata stream.
#[derive(Debug)]
pub struct Metadata {
    pub class: TraceClass,
    /// Set where the stream ends early; `class` then holds the declarations before the cut.
    pub cut: Option<MetadataError>,
}

/// Parses a metadata stream: TSDL or CTF 2 JSON, plain or packetized.
pub fn parse(bytes: &[u8]) -> Result<Metadata, MetadataError> {
    let MetadataText { text, cut } = extract_text(bytes)?;
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Err(cut.unwrap_or_else(|| MetadataError::new("the metadata is empty")));
    }
    let is_json = text.trim_start().starts_with([json::RECORD_SEPARATOR, '{']);
    let parsed = if is_json { json::parse(text) } else { tsdl::parse(text) };
    let (class, unfinished) = parsed.map_err(|error| error.place(text))?;
    Ok(Metadata { class, cut: unfinished.map(|error| error.place(text)).or(cut) })
}
