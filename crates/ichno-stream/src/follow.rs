//! Reads a trace piece by piece, from memory, while it is recorded.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::catalog::Catalog;
use crate::chunk::Entry;
use crate::error::Error;
use crate::file::DataFile;
use crate::reader::Reader;
use crate::trace::Trace;

#[derive(Debug, Default)]
pub struct Follow {
    /// The last metadata, and its trace.
    known: Option<(String, Arc<Trace>)>,
    last: Option<Entry>,
}

impl Follow {
    /// A reader of the next whole packets of each of `files`, which goes on from the last one.
    pub fn next(
        &mut self,
        metadata: &str,
        files: &BTreeMap<PathBuf, Vec<u8>>,
    ) -> Result<Reader, Error> {
        let trace = match &self.known {
            Some((text, trace)) if text == metadata => trace.clone(),
            _ => {
                let parsed = ichno_ctf::read::parse(metadata.as_bytes()).map_err(|cause| {
                    Error::Metadata { path: "metadata".into(), cause: Box::new(cause) }
                })?;
                let trace = Arc::new(Trace::new(parsed.class, PathBuf::new()));
                self.known.insert((metadata.to_owned(), trace)).1.clone()
            }
        };
        let files = files
            .iter()
            .map(|(path, bytes)| Arc::new(DataFile::in_memory(path.clone(), bytes.clone())));
        let mut reader = Reader::with(Catalog::new(vec![(trace, files.collect())], Vec::new()));
        reader.previous = self.last;
        let mut merger = reader.merger();
        while merger.next_batch().is_some() {}
        self.last = merger.previous;
        Ok(reader)
    }
}
