//! `--where`: leaves events out, and keeps the two ends of a call or a span together.
//!
//! Where the filter says yes or no of an event, that holds. Where the answer depends on a field that
//! the event lacks, an end follows its beginning, and a beginning waits to be judged with its end.

use foldhash::HashMap;
use ichno_capture::Thread;
use ichno_ctf::model::{EventRecordClass, FieldClass};

use super::streams::{Encoded, Streams};
use crate::Track;

/// The most calls or spans of one thread whose beginnings are remembered.
const DEEPEST: usize = 1 << 14;
/// The filter's numbers from here on stand for a beginning and its end, taken as one event.
const FIRST_JOINT_CLASS: usize = 1 << 16;

pub struct Candidate<'a> {
    pub payload: &'a [u8],
    /// Since the Unix epoch.
    pub time_ns: i64,
    pub thread: &'a Thread,
    pub cpu: u32,
}

pub trait Filter {
    fn add_class(&mut self, number: usize, class: &EventRecordClass);
    /// `None` where the answer depends on a field that the event lacks.
    fn test(&self, number: usize, event: &Candidate<'_>) -> Option<bool>;
    fn uses_cpu(&self) -> bool;
    /// What is wrong with the filter, given the classes that it has seen.
    fn complaint(&self) -> Option<String>;
}

/// What an event is to a call or a span.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Alone,
    Begin(Pair),
    End(Pair),
    /// It is kept while a call that was kept is open.
    Unwind,
}

/// What a beginning and its end have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pair {
    Call {
        frame: u64,
        goroutine: u64,
    },
    /// The number of the span's name.
    Span(usize),
}

enum Fate {
    Kept,
    LeftOut,
    Waiting { track: Track, class: u16, time: u64, cpu: u32, payload: Vec<u8> },
}

/// The process, the goroutine or else the thread, and whether it holds calls or spans.
type StackKey = (u32, u64, bool);

pub(super) struct Selector {
    pub filter: Box<dyn Filter>,
    pub epoch_ns: i64,
    pub left_out: u64,
    /// By class, for those that the filter knows.
    parts: Vec<Part>,
    span_names: HashMap<String, usize>,
    joint_classes: HashMap<(u16, u16), usize>,
    stacks: HashMap<StackKey, Vec<(Pair, Fate)>>,
}

impl Selector {
    pub fn new(filter: Box<dyn Filter>) -> Self {
        Self {
            filter,
            epoch_ns: 0,
            left_out: 0,
            parts: Vec::new(),
            span_names: HashMap::default(),
            joint_classes: HashMap::default(),
            stacks: HashMap::default(),
        }
    }

    /// `part` is `None` for a tracepoint, whose name tells.
    pub fn push(
        &mut self,
        streams: &mut Streams,
        track: &Track,
        event: Encoded<'_>,
        part: Option<Part>,
    ) {
        self.learn(&streams.output.trace.events);
        let verdict = self.test(event.class.into(), &track.thread, event);
        let is_kept = match part.unwrap_or(self.parts[usize::from(event.class)]) {
            Part::Alone => verdict == Some(true),
            Part::Begin(pair) => self.begin(streams, track, event, pair, verdict),
            Part::End(pair) => self.end(streams, track, event, pair, verdict),
            Part::Unwind => {
                let calls =
                    self.stacks.get(&key(&track.thread, Pair::Call { frame: 0, goroutine: 0 }));
                calls.is_some_and(|calls| calls.iter().any(|(_, fate)| matches!(fate, Fate::Kept)))
            }
        };
        if is_kept {
            streams.push(track, event);
        } else {
            self.left_out += 1;
        }
    }

    fn learn(&mut self, classes: &[EventRecordClass]) {
        for class in &classes[self.parts.len()..] {
            self.filter.add_class(self.parts.len(), class);
            let mut span = |name: &str| {
                let count = self.span_names.len();
                Pair::Span(*self.span_names.entry(name.to_owned()).or_insert(count))
            };
            self.parts.push(
                match (class.name().strip_suffix("_begin"), class.name().strip_suffix("_end")) {
                    (Some(name), _) => Part::Begin(span(name)),
                    (_, Some(name)) => Part::End(span(name)),
                    _ => Part::Alone,
                },
            );
        }
    }

    fn test(&self, number: usize, thread: &Thread, event: Encoded<'_>) -> Option<bool> {
        let time_ns = self.epoch_ns.wrapping_add_unsigned(event.time);
        self.filter
            .test(number, &Candidate { payload: event.payload, time_ns, thread, cpu: event.cpu })
    }

    fn begin(
        &mut self,
        streams: &mut Streams,
        track: &Track,
        event: Encoded<'_>,
        pair: Pair,
        verdict: Option<bool>,
    ) -> bool {
        let stack = self.stacks.entry(key(&track.thread, pair)).or_default();
        // Calls that lie deeper than this one have left without a return.
        while stack.pop_if(|(open, _)| open.is_inside(pair)).is_some() {}
        if stack.len() == DEEPEST {
            stack.drain(..DEEPEST / 2);
        }
        let Encoded { class, time, cpu, payload } = event;
        let fate = match verdict {
            Some(true) => Fate::Kept,
            Some(false) => Fate::LeftOut,
            None => {
                streams.open(track);
                Fate::Waiting { track: *track, class, time, cpu, payload: payload.to_vec() }
            }
        };
        stack.push((pair, fate));
        verdict == Some(true)
    }

    fn end(
        &mut self,
        streams: &mut Streams,
        track: &Track,
        event: Encoded<'_>,
        pair: Pair,
        verdict: Option<bool>,
    ) -> bool {
        let key = key(&track.thread, pair);
        let fate = self.stacks.get_mut(&key).and_then(|stack| {
            let position = stack.iter().rposition(|(open, _)| *open == pair)?;
            Some(stack.remove(position).1)
        });
        // Goroutines come and go without a word.
        if matches!(pair, Pair::Call { goroutine: 1.., .. })
            && self.stacks.get(&key).is_some_and(Vec::is_empty)
        {
            self.stacks.remove(&key);
        }
        match fate {
            Some(Fate::Kept) => verdict != Some(false),
            Some(Fate::LeftOut) | None => verdict == Some(true),
            Some(Fate::Waiting { track: first_track, class, time, cpu, payload }) => {
                let number = self.joint_class(&streams.output.trace.events, class, event.class);
                let joint = Encoded { payload: &[&payload[..], event.payload].concat(), ..event };
                let is_kept = self.test(number, &track.thread, joint) == Some(true);
                if is_kept {
                    streams
                        .push_late(&first_track, Encoded { class, time, cpu, payload: &payload });
                    self.left_out -= 1;
                }
                is_kept
            }
        }
    }

    fn joint_class(&mut self, classes: &[EventRecordClass], begin: u16, end: u16) -> usize {
        let next = FIRST_JOINT_CLASS + self.joint_classes.len();
        *self.joint_classes.entry((begin, end)).or_insert_with(|| {
            let [begin, end] = [begin, end].map(|id| &classes[usize::from(id)]);
            let members = [begin, end]
                .into_iter()
                .flat_map(|class| class.payload.iter().flat_map(FieldClass::members));
            let payload = Some(FieldClass::structure(members.cloned().collect()));
            self.filter.add_class(
                next,
                &EventRecordClass {
                    name: end.name.clone(),
                    payload,
                    ..EventRecordClass::default()
                },
            );
            next
        })
    }

    /// After a loss, or the thread's end, no end can be known to belong to a beginning that waits.
    pub fn forget(&mut self, thread: &Thread, has_ended: bool) {
        for is_call in [false, true] {
            let key = (thread.pid, thread.tid.into(), is_call);
            if has_ended {
                self.stacks.remove(&key);
            } else if let Some(stack) = self.stacks.get_mut(&key) {
                stack.retain(|(_, fate)| !matches!(fate, Fate::Waiting { .. }));
            }
        }
    }
}

impl Pair {
    fn is_inside(self, other: Self) -> bool {
        match (self, other) {
            (Self::Call { frame, goroutine: 0 }, Self::Call { frame: other, .. }) => frame < other,
            // Go's frames count from the top of the stack.
            (Self::Call { frame, .. }, Self::Call { frame: other, .. }) => frame > other,
            _ => false,
        }
    }
}

fn key(thread: &Thread, pair: Pair) -> StackKey {
    match pair {
        Pair::Call { goroutine: goroutine @ 1.., .. } => (thread.pid, goroutine, true),
        _ => (thread.pid, thread.tid.into(), matches!(pair, Pair::Call { .. })),
    }
}
