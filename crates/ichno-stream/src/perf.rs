//! Opens a `perf.data` file, by converting it to a trace in a temporary file that has no name.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use crate::archive::no_room;
use crate::error::Error;
use crate::file::DataFile;
use crate::item::Item;
use crate::note::Damage;

/// The trace's files, whose paths begin with `path`.
pub(crate) fn convert(
    path: &Path,
    file: &File,
    notes: &mut Vec<Item>,
) -> Result<Vec<DataFile>, Error> {
    let store = Arc::new(tempfile::tempfile().map_err(|cause| no_room(path, cause))?);
    let mut files = Vec::new();
    let mut length = 0;
    // The CPUs' packets lie mixed in the store, so each is a file, which continues its stream.
    let converted = ichno_perf::convert(file, &mut |stream, packet| {
        (&*store).write_all(packet)?;
        let name = path.join(format!("perf_stream_{stream}"));
        files.push(DataFile::unpacked(name, store.clone(), length, packet.len() as u64));
        length += packet.len() as u64;
        Ok(())
    });
    let converted =
        converted.map_err(|cause| Error::Perf { path: path.to_owned(), cause: cause.into() })?;
    for fault in converted.faults {
        let message = format!("{}: {fault}\n  the events that are whole were read", path.display());
        notes.push(Item::Damage(Damage::new(path, None, message)));
    }
    if converted.switch_records > 0 {
        notes.push(Item::warning(format!(
            "{}: {} records of --switch-events were not read\n  record `sched:sched_switch` instead",
            path.display(),
            converted.switch_records
        )));
    }
    files.push(DataFile::in_memory(path.join("metadata"), converted.metadata.into_bytes()));
    Ok(files)
}
