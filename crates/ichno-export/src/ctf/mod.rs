//! Writes the selected events as a sound CTF trace, with its losses where they were.

mod schema;
mod stream;

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use ichno_ctf::model::{FieldClass, Version};
use ichno_stream::Notes;
use ichno_stream::{Detail, Item, Reader};
use stream::{Folder, Output};

use crate::error::{Error, cannot_write};
use crate::written::{Written, make_folder};

pub fn write(
    reader: &Reader,
    version: Option<Version>,
    root: &Path,
    notes: Notes<'_>,
) -> Result<Vec<Written>, Error> {
    let traces = &reader.catalog().traces;
    let mut folders = HashMap::new();
    let mut texts = Vec::new();
    for (index, trace) in traces.iter().enumerate() {
        let mut roots = trace.class().roots().flat_map(FieldClass::members);
        if roots.any(|member| matches!(member.class, FieldClass::Array { cast_from: Some(_), .. }))
        {
            return Err(Error::CastInCtf);
        }
        let path =
            if traces.len() == 1 { root.to_owned() } else { root.join(format!("trace_{index}")) };
        let mut class = schema::rewritten(trace.class(), version.unwrap_or(trace.class().version));
        let correction = reader.correction(trace);
        let is_retimed = correction.drift.rate != 0;
        let mut scales = Vec::new();
        if is_retimed {
            let streams = 0..class.streams.len();
            scales = streams.map(|stream| trace.scale(stream, correction)).collect();
        }
        // A clock class has no drift, so such times are written as nanoseconds from the first.
        let own = reader.catalog().streams.iter().filter(|s| is_retimed && s.trace.number == index);
        let origin = own.filter_map(|stream| reader.scale(stream)?.to_ns(0)).min().unwrap_or(0);
        for clock in &mut class.clocks {
            if is_retimed {
                clock.frequency = 1_000_000_000;
                clock.offset_seconds = 0;
                clock.offset_cycles = 0;
            }
            clock.shift(if is_retimed { origin.into() } else { correction.offset_ns });
        }
        texts.push((path.clone(), schema::metadata(&class).map_err(cannot_write(&path))?));
        folders.insert(
            std::sync::Arc::as_ptr(trace),
            Folder { path, class, streams: 0, events: 0, scales, origin },
        );
    }
    make_folder(root)?;
    for (path, text) in texts {
        fs::create_dir_all(&path)
            .and_then(|()| fs::write(path.join("metadata"), text))
            .map_err(cannot_write(&path))?;
    }

    // Each of these is one whole stream.
    for partition in reader.clone().detailed(Detail::Boundaries).partitions(u64::MAX) {
        let mut output = Output::default();
        for mut batch in partition.batches() {
            let mut waiting = std::mem::take(&mut batch.notes).into_iter().peekable();
            for (index, event) in batch.events().map(Some).chain([None]).enumerate() {
                while let Some((_, note)) = waiting.next_if(|(after, _)| *after == index) {
                    output.note(&note, &mut folders)?;
                    if !matches!(note, Item::Boundary(_)) {
                        notes(note);
                    }
                }
                event.map_or(Ok(()), |(chunk, entry)| output.event(chunk, entry, &mut folders))?;
            }
        }
        output.finish(&mut folders)?;
    }
    let mut written: Vec<_> = folders
        .into_values()
        .map(|f| Written { path: f.path, event: None, rows: f.events })
        .collect();
    written.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(written)
}
