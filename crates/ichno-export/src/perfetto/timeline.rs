//! The second pass, which writes slices, instants and losses.

use std::ops::Range;

use ichno_model::{
    Act, Change, Doubt, Ending, Entities, Facts, Frame, Happening, LossWindow, Observer,
    OpenInterrupts, Seen, Slice, SliceKind, State, StateSpan, Step, Survey, Timelines,
};
use ichno_stream::{Item, Window};

use super::fates::{Fate, Fates};
use super::fields::named;
use super::interrupts::Interrupts;
use super::kernel::Kernel;
use super::output::Output;
use super::samples::Samples;
use super::schema::*;
use super::tracks::Tracks;
use crate::error::Error;

pub struct Timeline<'a> {
    out: Output<'a>,
    entities: &'a Entities,
    fates: &'a Fates,
    tracks: Tracks<'a>,
    kernel: Kernel<'a>,
    open_interrupts: OpenInterrupts,
    interrupts: Interrupts,
    samples: Samples,
    /// Only for a trace with both calls and context switches.
    timelines: Option<Timelines>,
    /// The ids of the calls' names follow those of the classes.
    classes: u64,
    /// The current step has been written as one end of a slice, or as a sample.
    is_written: bool,
    events: u64,
}

/// Where an event's encoded fields are, among the bytes of its batch.
type Fields = Range<usize>;

impl<'a> Timeline<'a> {
    pub fn new(
        out: Output<'a>,
        entities: &'a Entities,
        fates: &'a Fates,
        survey: &Survey,
        timelines: Option<Timelines>,
    ) -> Self {
        let tracks = Tracks::new(entities);
        let kernel = Kernel::new(entities);
        Self {
            out,
            entities,
            fates,
            tracks,
            kernel,
            open_interrupts: OpenInterrupts::default(),
            interrupts: Interrupts::default(),
            samples: Samples::new(survey),
            timelines,
            classes: survey.meanings.len() as u64,
            is_written: false,
            events: 0,
        }
    }

    /// Returns the number of events that were written.
    pub fn finish(mut self) -> Result<u64, Error> {
        self.kernel.finish(&mut self.out);
        self.out.finish().map(|()| self.events)
    }

    #[inline]
    fn write(&mut self, event: &TrackEvent, seen: &Seen<'_, Fields>) {
        let run = self.entities.thread(seen.step.thread).run;
        self.out.event(run, seen.step.time, event, &seen.bytes[seen.taken.clone()]);
        self.is_written = true;
        self.events += 1;
    }
}

fn remark(text: Option<&str>) -> Vec<DebugAnnotation> {
    Vec::from_iter(text.map(|text| named("ichno", AnnotationValue::String(text.to_owned()))))
}

impl Observer for Timeline<'_> {
    type Taken = Fields;
    /// With the track that the slice is on.
    type Open = (Fate, u64);
    const FOLLOWS_CAUSES: bool = true;

    #[inline]
    fn begin(
        &mut self,
        seen: &Seen<'_, Fields>,
        _: SliceKind,
        label: u32,
        _: usize,
        facts: &Facts,
    ) -> Self::Open {
        let step = &seen.step;
        if let Some(timelines) = &mut self.timelines {
            timelines.mark(step.thread, step.time, facts);
        }
        let fate = self.fates.of(step);
        let track_uuid = match fate {
            Fate::Hidden => return (fate, 0),
            Fate::Interleaved => self.tracks.take_side_track(step.stack, step.time, &mut self.out),
            Fate::Nested | Fate::Endless => {
                self.tracks.thread(step.stack, step.time, &mut self.out)
            }
        };
        let is_endless = fate == Fate::Endless;
        let event = TrackEvent {
            kind: if is_endless { INSTANT } else { SLICE_BEGIN },
            name_iid: self.classes + 1 + u64::from(label),
            track_uuid,
            debug_annotations: remark(is_endless.then_some("its end is not in the trace")),
            ..TrackEvent::default()
        };
        self.write(&event, seen);
        (fate, track_uuid)
    }

    #[inline]
    fn end(
        &mut self,
        slice: Slice<'_, Self::Open>,
        _: &mut [Frame<Self::Open>],
        seen: Option<&Seen<'_, Fields>>,
        facts: &Facts,
    ) {
        let (fate, track_uuid) = slice.open.data;
        let mut debug_annotations = Vec::new();
        if let Some(timelines) = &mut self.timelines {
            let &Frame { thread, begin, kind, .. } = slice.open;
            if fate == Fate::Nested && kind != SliceKind::Syscall && slice.is_timed() {
                for (state, ns) in timelines.states(thread, begin, slice.end, facts) {
                    debug_annotations
                        .push(named(&format!("why.{state}_ns"), AnnotationValue::Uint(ns)));
                }
            }
            timelines.release(thread, begin, facts);
        }
        if !slice.ending.has_time() || matches!(fate, Fate::Hidden | Fate::Endless) {
            return;
        }
        let text = match (slice.doubt, slice.ending) {
            (Doubt::Likely, _) => Some("it overlaps a likely loss, so its length may be wrong"),
            (Doubt::UnknownThread, _) => Some("its two events may be those of different threads"),
            (_, Ending::Exception) => Some("it left by an exception"),
            (_, Ending::TailCall) => Some("it left by a tail call, and its time stops at the jump"),
            _ => None,
        };
        debug_annotations.extend(remark(text));
        let event =
            TrackEvent { kind: SLICE_END, track_uuid, debug_annotations, ..TrackEvent::default() };
        match seen.filter(|_| slice.is_own_exit) {
            Some(seen) => self.write(&event, seen),
            None => self.out.event(self.entities.thread(slice.stack).run, slice.end, &event, &[]),
        }
        if fate == Fate::Interleaved {
            self.tracks.free_side_track(slice.open.stack, track_uuid);
        }
    }

    fn happen(&mut self, happening: Happening<'_>, step: &Step, facts: &Facts) {
        if let Some(timelines) = &mut self.timelines {
            timelines.happen(happening, step, facts);
        }
        let ended = self.open_interrupts.follow(happening, step);
        match happening {
            Happening::Blocked { thread, .. } => self.kernel.forget_waker(thread),
            _ if step.selected != Some(true) => {}
            Happening::Wake(wake) => {
                let cpu = step.cpu.unwrap_or_default();
                let source = self.open_interrupts.waker(&wake, step);
                self.kernel.wake(wake.thread, cpu, source.is_some(), step, &mut self.out);
            }
            _ if let Some(interrupt) = ended => self.interrupts.write(
                interrupt,
                step.time,
                self.entities,
                &mut self.tracks,
                &mut self.out,
            ),
            Happening::Stack { trace, functions, period_ns: Some(_) } => {
                self.tracks.thread(step.thread, step.time, &mut self.out);
                self.samples.write((trace, functions), step, self.entities, &mut self.out);
                self.is_written = true;
                self.events += 1;
            }
            _ => {}
        }
    }

    fn change(&mut self, change: Change, facts: &Facts) {
        if let Some(timelines) = &mut self.timelines {
            timelines.change(change, facts);
        }
    }

    fn state(&mut self, span: StateSpan, _: &Facts) {
        if span.state == State::Woken && span.is_selected {
            self.kernel.woken(&span, &mut self.out);
        }
    }

    #[inline]
    fn step(&mut self, seen: &Seen<'_, Fields>, facts: &Facts) {
        let step = &seen.step;
        if let Some(timelines) = &mut self.timelines {
            timelines.step(step, facts);
        }
        if step.selected == Some(true) {
            if let (Act::Switch(mut switch), Some(cpu)) = (step.act, step.cpu) {
                switch.is_preempted &= !self.fates.blocked.contains(&(switch.from, step.time));
                self.kernel.switch(switch, cpu, step, &mut self.out);
            }
            if !self.is_written {
                let track_uuid = self.tracks.thread(step.stack, step.time, &mut self.out);
                let name_iid = u64::from(step.class) + 1;
                self.write(
                    &TrackEvent { kind: INSTANT, name_iid, track_uuid, ..TrackEvent::default() },
                    seen,
                );
            }
        }
        self.is_written = false;
    }

    fn note(&mut self, item: &Item, _: &Facts) {
        let (kind, path, count, message) = match item {
            Item::Loss(loss) => {
                (loss.kind().name(), loss.stream_path(), loss.known_count(), loss.to_string())
            }
            Item::Damage(damage) => ("damage", damage.path(), None, damage.to_string()),
            _ => return,
        };
        let name = match (item, count) {
            (_, Some(count)) => format!("lost {count} {kind}"),
            (Item::Loss(_), None) => kind.to_owned(),
            _ => format!("lost {kind}"),
        };
        let extent = self.fates.extent.unwrap_or_default();
        let close = |window: Window| {
            let begin = window.0.unwrap_or(extent.0.min(window.1.unwrap_or(extent.0)));
            (begin, window.1.unwrap_or(extent.1).max(begin))
        };
        let windows = LossWindow::of(item).map(|window| [window.possible, window.likely]);
        // Windows of one kind do not overlap, as the slices of a track must not.
        for (window, word) in windows.unwrap_or_default().into_iter().zip(["possible", "likely"]) {
            let title = format!("Loss ({kind}, {word}): {}", path.display());
            let track_uuid = self.tracks.named(title, &mut self.out);
            let mut debug_annotations =
                Vec::from_iter(count.map(|count| named("count", AnnotationValue::Uint(count))));
            debug_annotations.push(named("message", AnnotationValue::String(message.clone())));
            let (begin, end) = close(window);
            let first = TrackEvent {
                kind: SLICE_BEGIN,
                track_uuid,
                name: name.clone(),
                debug_annotations,
                name_iid: 0,
            };
            self.out.event(0, begin, &first, &[]);
            self.out.event(
                0,
                end,
                &TrackEvent { kind: SLICE_END, track_uuid, ..TrackEvent::default() },
                &[],
            );
        }
    }

    fn is_done(&self) -> bool {
        self.out.error.is_some()
    }
}
