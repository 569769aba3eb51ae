//! Loads metadata, and joins the folders that are chunks of one trace.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ichno_ctf::decode::Plan;
use ichno_ctf::model::{ClockScale, Identity, TraceClass};

use crate::cast::{self, Cast};
use crate::discover::{Folder, read_metadata};
use crate::fields::Place;
use crate::file::DataFile;
use crate::{Damage, Error, Item, Warning};

#[derive(Debug)]
pub struct Trace {
    pub plan: Plan,
    /// The folder whose metadata is in use.
    pub path: PathBuf,
    /// Numbers this trace's event classes among those of all open traces.
    pub first_class: usize,
    /// Its producer is known never to stamp an event after its packet's end.
    pub(crate) ends_are_true: bool,
    /// Its producer may stamp an event before its packet's beginning.
    pub(crate) events_come_early: bool,
    pub(crate) casts: Vec<Vec<Place>>,
}

impl Trace {
    pub fn class(&self) -> &TraceClass {
        self.plan.class()
    }

    /// The clock of the stream class at `stream`, moved by `shift_ns`.
    pub(crate) fn scale(&self, stream: usize, shift_ns: i128) -> Option<ClockScale> {
        let clock = self.class().clock(stream)?;
        let offset = i64::try_from(clock.offset_ns()).unwrap_or(0);
        Some(ClockScale::new(clock.frequency, i128::from(offset) + shift_ns))
    }

    pub(crate) fn new(class: TraceClass, path: PathBuf, first_class: usize) -> Self {
        let version = ["tracer_major", "tracer_minor", "tracer_patch"]
            .map(|key| class.environment_integer(key).unwrap_or(0));
        let tracer = class.environment_text("tracer_name").unwrap_or_default();
        let trace = Self {
            casts: Vec::new(),
            ends_are_true: tracer == "ichno"
                || (tracer.starts_with("lttng") && version >= [2, 11, 0]),
            events_come_early: tracer == "barectf" && version < [2, 3, 1],
            plan: Plan::new(class),
            path,
            first_class,
        };
        Self { casts: cast::places(&trace), ..trace }
    }
}

/// A trace with its files.
pub(crate) type Loaded = (Arc<Trace>, Vec<DataFile>);

struct Group {
    class: TraceClass,
    metadata: PathBuf,
    /// The metadata of the folder that joined last, which the next chunk mostly repeats.
    bytes: Vec<u8>,
    files: Vec<DataFile>,
}

/// Metadata that cannot be read is damage, unless none can be.
pub(crate) fn load(
    folders: Vec<Folder>,
    casts: &[Cast],
    notes: &mut Vec<Item>,
) -> Result<Vec<Loaded>, Error> {
    let mut groups: Vec<Group> = Vec::new();
    let mut by_identity: HashMap<Identity, Vec<usize>> = HashMap::new();
    let mut first_error = None;
    for Folder { metadata, files } in folders {
        let parsed = read_metadata(&metadata)
            .and_then(|bytes| Ok((parse(&metadata, &bytes, notes)?, bytes)));
        let (class, bytes) = match parsed {
            Ok(parsed) => parsed,
            Err(error) => {
                notes.push(Item::Damage(Damage::new(&metadata, None, error.0.clone())));
                first_error.get_or_insert(error);
                continue;
            }
        };
        let namesakes = by_identity.entry(class.identity.clone()).or_default();
        let joins = |group: &Group| group.bytes == bytes || agree(&group.class, &class);
        match namesakes.iter().find(|&&index| joins(&groups[index])) {
            Some(&index) => {
                let group = &mut groups[index];
                group.files.extend(files);
                group.bytes = bytes;
                // A later chunk's metadata repeats the earlier ones' and may add to it.
                if class_count(&class) > class_count(&group.class) {
                    (group.class, group.metadata) = (class, metadata);
                }
            }
            None => {
                namesakes.extend(class.identity.uid.is_some().then_some(groups.len()));
                groups.push(Group { class, metadata, bytes, files });
            }
        }
    }
    if let (Some(error), true) = (first_error, groups.is_empty()) {
        return Err(error);
    }

    casts
        .iter()
        .try_for_each(|cast| cast.apply(groups.iter_mut().map(|group| &mut group.class)))?;
    let mut first_class = 0;
    let traces = groups.into_iter().map(|Group { class, metadata, files, .. }| {
        for clock in class.clocks.iter().filter(|clock| i64::try_from(clock.offset_ns()).is_err()) {
            notes.push(Item::Warning(Warning::new(format!(
                "{}: the offset of clock `{}` does not fit 64-bit nanoseconds\n  \
                 its times count from the clock's zero instead",
                metadata.display(),
                clock.id
            ))));
        }
        let trace = Trace::new(class, metadata.parent().unwrap_or(&metadata).into(), first_class);
        first_class += trace.class().events.len();
        (Arc::new(trace), files)
    });
    Ok(traces.collect())
}

fn parse(path: &Path, bytes: &[u8], notes: &mut Vec<Item>) -> Result<TraceClass, Error> {
    let name = path.display().to_string();
    let metadata = ichno_ctf::read::parse(bytes).map_err(|error| Error(error.render(&name)))?;
    if let Some(cut) = metadata.cut {
        let (error, offset) = (cut.render(&name), bytes.len());
        let message =
            format!("{error}\n  the declarations that are whole at offset {offset} were read");
        notes.push(Item::Damage(Damage::new(path, None, message)));
    }
    Ok(metadata.class)
}

fn class_count(class: &TraceClass) -> usize {
    class.streams.len() + class.events.len()
}

/// Whether the fuller of two classes describes the other's data too. Firmware may keep one UUID
/// across builds whose events differ.
fn agree(a: &TraceClass, b: &TraceClass) -> bool {
    let (part, whole) = if class_count(b) > class_count(a) { (a, b) } else { (b, a) };
    let streams: HashMap<_, _> = whole.streams.iter().map(|stream| (stream.id, stream)).collect();
    let events: HashMap<_, _> =
        whole.events.iter().map(|e| ((whole.streams[e.stream].id, e.id), e)).collect();
    let frequencies = |class: &TraceClass| -> HashSet<u64> {
        class.clocks.iter().map(|clock| clock.frequency).collect()
    };
    part.packet_header == whole.packet_header
        && frequencies(part).is_subset(&frequencies(whole))
        && part.streams.iter().all(|stream| streams.get(&stream.id) == Some(&stream))
        && part.events.iter().all(|event| {
            events.get(&(part.streams[event.stream].id, event.id)).is_some_and(|other| {
                (&event.name, &event.specific_context, &event.payload)
                    == (&other.name, &other.specific_context, &other.payload)
            })
        })
}
