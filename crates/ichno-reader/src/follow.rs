//! Reads a trace piece by piece, from memory, while it is recorded.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::catalog::Catalog;
use crate::file::DataFile;
use crate::scan::Entry;
use crate::trace::Trace;
use crate::{Error, Reader};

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
                let parsed = ichno_ctf::read::parse(metadata.as_bytes())
                    .map_err(|error| Error(error.to_string()))?;
                let trace = Arc::new(Trace::new(parsed.class, PathBuf::new(), 0));
                self.known.insert((metadata.to_owned(), trace)).1.clone()
            }
        };
        let files =
            files.iter().map(|(path, bytes)| DataFile::in_memory(path.clone(), bytes.clone()));
        let mut reader = Reader::with(Catalog::new(vec![(trace, files.collect())], Vec::new()));
        reader.previous = self.last;
        let mut merger = reader.merger();
        while merger.next_batch().is_some() {}
        self.last = merger.previous;
        Ok(reader)
    }
}
