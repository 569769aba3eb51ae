//! Loads metadata, and joins the folders that are chunks of one trace.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ichno_ctf::model::{Identity, TraceClass};

use crate::cast::Cast;
use crate::chunks::{class_count, clock_step, continues, describe_one_recording};
use crate::discover::{Folder, metadata_bytes};
use crate::error::Error;
use crate::file::DataFile;
use crate::item::Item;
use crate::note::Damage;
use crate::time_field::TimeField;
use crate::trace::Trace;
use crate::{growth, hosts};

/// How the user wants the metadata to be read.
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    pub casts: Vec<Cast>,
    pub time_field: Option<TimeField>,
}

/// A trace with its files.
pub(crate) type Loaded = (Arc<Trace>, Vec<Arc<DataFile>>);

struct Group {
    class: TraceClass,
    metadata: PathBuf,
    /// The metadata of the folder that joined last, which the next chunk mostly repeats.
    bytes: Vec<u8>,
    files: Vec<Arc<DataFile>>,
}

pub(crate) fn load(
    folders: Vec<Folder>,
    options: &OpenOptions,
    notes: &mut Vec<Item>,
) -> Result<Vec<Loaded>, Error> {
    let groups = join_chunks(folders, notes)?;
    let (mut classes, files): (Vec<_>, Vec<_>) =
        groups.into_iter().map(|group| ((group.class, group.metadata), group.files)).unzip();
    for cast in &options.casts {
        cast.apply(classes.iter_mut().map(|(class, _)| class))?;
    }
    Ok(traces(classes, options.time_field.as_ref(), notes)?.into_iter().zip(files).collect())
}

/// Each class comes with the path of its metadata.
pub(crate) fn traces(
    mut classes: Vec<(TraceClass, PathBuf)>,
    time_field: Option<&TimeField>,
    notes: &mut Vec<Item>,
) -> Result<Vec<Arc<Trace>>, Error> {
    let time_fields = match time_field {
        Some(field) => field.apply(classes.iter_mut().map(|(class, _)| class), notes)?,
        None => vec![None; classes.len()],
    };
    let hosts = hosts::number(&classes.iter().map(|(class, _)| class).collect::<Vec<_>>());

    let mut loaded = Vec::new();
    let mut first_class = 0;
    for ((class, metadata), time_field) in classes.into_iter().zip(time_fields) {
        for clock in class.clocks.iter().filter(|clock| i64::try_from(clock.offset_ns()).is_err()) {
            notes.push(Item::warning(format!(
                "{}: the offset of clock `{}` does not fit 64-bit nanoseconds\n  \
                 its times count from the clock's zero instead",
                metadata.display(),
                clock.id
            )));
        }
        let number = loaded.len();
        let alone = Trace::new(class, metadata.parent().unwrap_or(&metadata).into());
        let trace = Trace { number, host: hosts[number], first_class, time_field, ..alone };
        first_class += trace.class().events.len();
        loaded.push(Arc::new(trace));
    }
    Ok(loaded)
}

/// Metadata that cannot be read is damage, unless none can be.
fn join_chunks(folders: Vec<Folder>, notes: &mut Vec<Item>) -> Result<Vec<Group>, Error> {
    let mut groups: Vec<Group> = Vec::new();
    let mut by_identity: HashMap<Identity, Vec<usize>> = HashMap::new();
    let mut first_error = None;
    for Folder { metadata, files } in folders {
        let parsed = metadata_bytes(&metadata)
            .and_then(|bytes| Ok((parse(&metadata.path, &bytes, notes)?, bytes)));
        let metadata = metadata.path.clone();
        let (class, bytes) = match parsed {
            Ok(parsed) => parsed,
            Err(error) => {
                notes.push(Item::Damage(Damage::new(&metadata, None, error.to_string())));
                first_error.get_or_insert(error);
                continue;
            }
        };
        let files: Vec<_> = files.into_iter().map(Arc::new).collect();
        let namesakes = by_identity.entry(class.identity.clone()).or_default();
        let joins = |group: &Group| {
            (group.bytes == bytes || describe_one_recording(&group.class, &class))
                && continues((&group.class, &group.files), (&class, &files))
        };
        // A chunk continues one of the last recordings; trying all would take quadratic time.
        let Some(&index) = namesakes.iter().rev().take(8).find(|&&index| joins(&groups[index]))
        else {
            namesakes.extend(class.identity.uid.is_some().then_some(groups.len()));
            groups.push(Group { class, metadata, bytes, files });
            continue;
        };
        let group = &mut groups[index];
        if let Some(step) = clock_step(&group.class, &class) {
            notes.push(Item::warning(format!(
                "{} and {} are chunks of one trace, whose clock offsets differ by {} ns\n  \
                 one offset serves both; open them one at a time to give each its own",
                group.metadata.display(),
                metadata.display(),
                step.unsigned_abs()
            )));
        }
        group.files.extend(files);
        group.bytes = bytes;
        // A later chunk's metadata repeats the earlier ones' and may add to it.
        if class_count(&class) > class_count(&group.class) {
            group.class = class;
            group.metadata = metadata;
        }
    }
    match first_error {
        Some(error) if groups.is_empty() => Err(error),
        _ => Ok(groups),
    }
}

fn parse(path: &Path, bytes: &[u8], notes: &mut Vec<Item>) -> Result<TraceClass, Error> {
    let metadata = ichno_ctf::read::parse(bytes)
        .map_err(|cause| Error::Metadata { path: path.to_owned(), cause: Box::new(cause) })?;
    if let Some(cut) = metadata.cut.filter(|_| !growth::is_growing(path, bytes.len() as u64)) {
        let error = cut.render(&path.display().to_string());
        let offset = bytes.len();
        let message =
            format!("{error}\n  the declarations that are whole at offset {offset} were read");
        notes.push(Item::Damage(Damage::new(path, None, message)));
    }
    Ok(metadata.class)
}
