//! Perfetto's protobuf format: a track for each thread and for what each stream lost, and the
//! scheduler's events in the kernel's own form.

mod fates;
mod fields;
mod ftrace;
mod interrupts;
mod kernel;
mod output;
mod samples;
mod schema;
mod timeline;
mod tracks;

use std::path::{Path, PathBuf};

use fates::Fates;
use fields::Annotations;
use ichno_ctf::model::Scope;
use ichno_model::causes::Recorded;
use ichno_model::{Options, SliceKind, Survey, Timelines};
use ichno_stream::{Decoded, Notes, Reader};
use output::Output;
use schema::{InternedData, InternedName, STATE_CLEARED, TracePacket};
use timeline::Timeline;

use crate::error::Error;
use crate::written::Written;

pub fn write(
    reader: &Reader,
    binaries: &[PathBuf],
    path: &Path,
    notes: Notes<'_>,
) -> Result<Vec<Written>, Error> {
    let mut survey = Survey::new(reader)?;
    survey.name_functions(binaries, notes)?;
    let has_calls = survey
        .meanings
        .iter()
        .any(|meaning| meaning.call_kind().is_some_and(|kind| kind != SliceKind::Syscall));
    let timelines = (has_calls && Recorded::new(&survey).switches).then(|| {
        survey.read_causes();
        Timelines::new(&survey)
    });
    let out = Output::create(path)?;
    let rows =
        fill(&survey, timelines, out, notes).inspect_err(|_| _ = std::fs::remove_file(path))?;
    Ok(vec![Written { path: path.to_owned(), event: None, rows }])
}

fn fill(
    survey: &Survey,
    timelines: Option<Timelines>,
    mut out: Output<'_>,
    notes: Notes<'_>,
) -> Result<u64, Error> {
    let reader = survey.reader();
    let is_call = |class: usize| survey.meanings[class].call_kind().is_some();
    if let Some(warning) = survey.unnamed_threads(is_call) {
        notes(warning);
    }
    let options = Options { keeps_threads: true, pairs_calls: true };
    let wants = |class: usize| reader.wants(class) || is_call(class);
    let mut fates = Fates::default();
    let facts =
        survey.run(options, wants, |_| Scope::PacketContext, |_, _| (), &mut fates, &mut drop);
    if fates.extent.is_some_and(|(begin, _)| begin < 0) {
        return Err(Error::NegativeTime);
    }

    let (annotations, debug_annotation_names) = Annotations::new(survey);
    let classes = reader.catalog().classes().map(|(_, class)| class.name());
    let names = classes.chain(facts.entities.labels.iter().map(String::as_str));
    let event_names = names.zip(1..).map(|(name, iid)| InternedName { iid, name: name.to_owned() });
    let names = InternedData {
        event_names: event_names.collect(),
        debug_annotation_names,
        ..InternedData::default()
    };
    for run in 0..facts.entities.runs.len() as u32 {
        let interned_data = Some(names.clone().into());
        out.packet(
            run,
            TracePacket { interned_data, sequence_flags: STATE_CLEARED, ..TracePacket::default() },
        );
    }
    let take = move |event: &Decoded<'_>, bytes: &mut Vec<u8>| {
        let start = bytes.len();
        annotations.encode(event, bytes);
        start..bytes.len()
    };
    let mut timeline = Timeline::new(out, &facts.entities, &fates, survey, timelines);
    survey.run(options, wants, |_| Scope::Payload, take, &mut timeline, notes);
    timeline.finish()
}
