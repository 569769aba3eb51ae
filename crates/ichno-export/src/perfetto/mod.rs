//! Perfetto's protobuf format: a track for each thread and CPU, and for what each stream lost.

mod fields;
mod output;
mod schema;

use std::ops::Range;
use std::path::{Path, PathBuf};

use fields::{Annotations, named};
use ichno_analysis::Notes;
use ichno_analysis::losses::Hole;
use ichno_analysis::stacks::{End, Ending, Frame, Stacks};
use ichno_analysis::walk::{Act, Step, Visitor, Walk, World};
use ichno_ctf::model::Scope;
use ichno_reader::internal::{Decoded, Window, catalog};
use ichno_reader::{Error, Item, Reader};
use output::{Output, Track};
use schema::*;

use crate::destination::Written;

struct Timeline<'a> {
    out: Output<'a>,
    classes: u64,
    /// The calls' names that have ids, which follow those of the classes.
    labels: usize,
    /// Whether each open call was written.
    stacks: Stacks<bool>,
    /// By CPU: whether a slice is open.
    is_busy: Vec<bool>,
    /// Of the first and the last event.
    extent: Option<(i64, i64)>,
    /// Losses with an open end, which only the trace's extent can close.
    unbounded: Vec<Item>,
    events: u64,
}

pub fn write(
    reader: &Reader,
    binaries: &[PathBuf],
    path: &Path,
    notes: Notes<'_>,
) -> Result<Vec<Written>, Error> {
    let mut walk = Walk::new(reader)?;
    walk.name_functions(binaries, notes)?;
    let (annotations, debug_annotation_names) = Annotations::new(reader);
    let names = catalog(reader)
        .classes()
        .zip(1..)
        .map(|((_, class), iid)| InternedName { iid, name: class.name().to_owned() });
    let names = InternedData { event_names: names.collect(), debug_annotation_names };
    let mut timeline = Timeline {
        out: Output::create(path)?,
        classes: names.event_names.len() as u64,
        labels: 0,
        stacks: Stacks::default(),
        is_busy: Vec::new(),
        extent: None,
        unbounded: Vec::new(),
        events: 0,
    };
    let interned_data = Some(names.into());
    timeline.out.packet(TracePacket {
        interned_data,
        sequence_flags: STATE_CLEARED,
        ..TracePacket::default()
    });
    let extract = |event: &Decoded<'_>, bytes: &mut Vec<u8>| {
        let start = bytes.len();
        annotations.encode(event, bytes);
        start..bytes.len()
    };
    let is_call: Vec<_> =
        walk.meanings.iter().map(|meaning| meaning.call_kind().is_some()).collect();
    let outcome = walk.run(
        |n| reader.wants(n) || is_call[n],
        |_| Scope::Payload,
        extract,
        &mut timeline,
        notes,
    );
    let rows = outcome
        .and_then(|()| timeline.finish(&walk.world))
        .inspect_err(|_| _ = std::fs::remove_file(path))?;
    Ok(vec![Written { path: path.to_owned(), event: None, rows }])
}

/// The end of a slice that has no event of its own, with a remark on why it ends there.
fn slice_end(track_uuid: u64, ending: Ending) -> TrackEvent {
    let remark = match ending {
        Ending::Return => None,
        Ending::Exception => Some("it left by an exception"),
        Ending::TailCall => Some("it left by a tail call, and its time stops at the jump"),
        Ending::Unknown => Some("its end is not in the trace"),
    };
    let annotation = remark.map(|remark| named("ichno", Value::String(remark.to_owned())));
    let debug_annotations = Vec::from_iter(annotation);
    TrackEvent { kind: SLICE_END, track_uuid, debug_annotations, ..TrackEvent::default() }
}

/// Ends the slice of a call on `thread`, if it was written.
fn close_call(out: &mut Output<'_>, thread: u32, call: &Frame<bool>, end: End, world: &World) {
    if call.data {
        let track = out.track(Track::Thread(thread), world);
        out.event(end.time, &slice_end(track, end.ending), &[]);
    }
}

impl Timeline<'_> {
    fn finish(mut self, world: &World) -> Result<u64, Error> {
        let (begin, end) = self.extent.unwrap_or_default();
        std::mem::take(&mut self.stacks).finish(end, |thread, call, _, end| {
            close_call(&mut self.out, thread, &call, end, world)
        });
        for (_, cpu) in self.is_busy.iter().zip(0..).filter(|(is_busy, _)| **is_busy) {
            let track = self.out.track(Track::Cpu(cpu), world);
            self.out.event(end, &slice_end(track, Ending::Unknown), &[]);
        }
        std::mem::take(&mut self.unbounded)
            .iter()
            .for_each(|item| self.loss(item, (begin, end), world));
        self.out.flush(0).map(|()| self.events)
    }

    fn loss(&mut self, item: &Item, extent: (i64, i64), world: &World) {
        let (kind, path, count, message) = match item {
            Item::Loss(loss) => {
                (loss.kind().name(), loss.stream_path(), loss.known_count(), loss.to_string())
            }
            Item::Damage(damage) => ("damage", damage.path(), None, damage.to_string()),
            _ => return,
        };
        let close = |window: Window| {
            let begin = window.0.unwrap_or(extent.0.min(window.1.unwrap_or(extent.0)));
            (begin, window.1.unwrap_or(extent.1).max(begin))
        };
        let (possible, likely) =
            Hole::of(item).map(|hole| (hole.possible, hole.likely)).unwrap_or_default();
        // Windows of one kind do not overlap, as the slices of a track must not.
        for (window, word) in [(possible, "possible"), (likely, "likely")] {
            let track_uuid = self
                .out
                .track(Track::Loss(format!("Loss ({kind}, {word}): {}", path.display())), world);
            let name = match (item, count) {
                (_, Some(count)) => format!("lost {count} {kind}"),
                (Item::Loss(_), None) => kind.to_owned(),
                _ => format!("lost {kind}"),
            };
            let facts = count.map(|count| named("count", Value::Uint(count))).into_iter();
            let debug_annotations =
                facts.chain([named("message", Value::String(message.clone()))]).collect();
            let (begin, end) = close(window);
            self.out.event(
                begin,
                &TrackEvent { kind: SLICE_BEGIN, track_uuid, name, debug_annotations, name_iid: 0 },
                &[],
            );
            self.out.event(
                end,
                &TrackEvent { kind: SLICE_END, track_uuid, ..TrackEvent::default() },
                &[],
            );
        }
    }

    fn switch(&mut self, step: &Step, cpu: u32, to: u32, world: &World) {
        self.is_busy.resize(world.cpus.len(), false);
        let (track_uuid, thread) =
            (self.out.track(Track::Cpu(cpu), world), &world.threads[to as usize]);
        let tid = thread.tid().filter(|&tid| tid != 0 && step.selected == Some(true));
        if std::mem::replace(&mut self.is_busy[cpu as usize], tid.is_some()) {
            self.out.event(
                step.time,
                &TrackEvent { kind: SLICE_END, track_uuid, ..TrackEvent::default() },
                &[],
            );
        }
        if let Some(tid) = tid {
            let (name, debug_annotations) =
                (thread.name.clone(), vec![named("tid", Value::Uint(tid.into()))]);
            self.out.event(
                step.time,
                &TrackEvent { kind: SLICE_BEGIN, track_uuid, name, debug_annotations, name_iid: 0 },
                &[],
            );
        }
    }
}

impl Visitor for Timeline<'_> {
    type Extra = Range<usize>;

    fn event(
        &mut self,
        step: &Step,
        fields: &Range<usize>,
        bytes: &[u8],
        world: &World,
    ) -> Result<(), Error> {
        if step.time < 0 {
            return Err(Error::new(
                "Perfetto has no times before the clock's origin\n  move them with --clock-offset"
                    .into(),
            ));
        }
        self.extent = Some(
            self.extent.map_or((step.time, step.time), |(begin, end)| (begin, end.max(step.time))),
        );
        if self.labels < world.labels.len() {
            let new = world.labels.iter().zip(self.classes + 1..).skip(self.labels);
            let event_names =
                new.map(|(name, iid)| InternedName { iid, name: name.clone() }).collect();
            let interned_data =
                Some(InternedData { event_names, ..InternedData::default() }.into());
            self.out.packet(TracePacket {
                interned_data,
                sequence_flags: NEEDS_STATE,
                ..TracePacket::default()
            });
            self.labels = world.labels.len();
        }
        if let (Act::Switch { to, .. }, Some(cpu)) = (step.act, step.cpu) {
            self.switch(step, cpu, to, world);
        }
        let (is_selected, mut ends_slice) = (step.selected == Some(true), false);
        // A slice stays on the track that it began on.
        if let Act::Switch { was_unknown: true, .. } = step.act {
            let unknown = step.unknown_thread;
            self.stacks.of(unknown).close_all(
                step.time,
                &mut |call, _: &mut [Frame<bool>], end| {
                    close_call(&mut self.out, unknown, &call, end, world)
                },
            );
        }
        // The step's own event ends its call's slice, so the calls that end with that one wait.
        let mut ending_after = Vec::new();
        self.stacks.settle(step, |call: Frame<bool>, _: &mut [Frame<bool>], end: End| {
            if end.is_own_exit {
                ends_slice = call.data;
            } else if end.ending == Ending::Return {
                ending_after.push((call, end));
            } else {
                close_call(&mut self.out, step.stack, &call, end, world);
            }
        });
        let (kind, name_iid) = match step.act {
            _ if ends_slice => (SLICE_END, 0),
            Act::Enter(callee) if let Some(label) = callee.label => {
                self.stacks.of(step.stack).push(Frame::new(callee, label, step.time, is_selected));
                (SLICE_BEGIN, self.classes + 1 + u64::from(label))
            }
            _ => (INSTANT, u64::from(step.class) + 1),
        };
        if is_selected || ends_slice {
            let track_uuid = self.out.track(Track::Thread(step.stack), world);
            self.out.event(
                step.time,
                &TrackEvent { kind, name_iid, track_uuid, ..TrackEvent::default() },
                &bytes[fields.clone()],
            );
            self.events += 1;
        }
        for (call, end) in ending_after {
            close_call(&mut self.out, step.stack, &call, end, world);
        }
        self.out.flush(1 << 18)
    }

    fn note(&mut self, item: &Item, world: &World) -> Result<(), Error> {
        match Hole::of(item).map(|hole| hole.possible) {
            Some((Some(begin), Some(end))) => self.loss(item, (begin, end), world),
            _ => self.unbounded.push(item.clone()),
        }
        self.out.flush(1 << 18)
    }
}
