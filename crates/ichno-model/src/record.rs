//! Reduces an event to the few words that the model needs. This runs on all cores.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use ichno_ctf::decode::View;
use ichno_stream::{Decoded, Place};

use crate::circumstances::{Circumstances, number};
use crate::happening::Source;
use crate::key;
use crate::meaning::{Meaning, Naming, News, Role, SourceNaming, Who};

/// In the record of a jump, this bit beside the function's index says that the target is not
/// recorded.
pub(crate) const UNRECORDED: u64 = 1 << 63;
/// In the record of a switch, this stands for a thread that the tracer could not see.
pub(crate) const UNKNOWN_THREAD: u32 = u32::MAX;
/// The kernel's names of threads have this many bytes at most.
const COMM_BYTES: usize = 15;
const LABEL_BYTES: usize = 1 << 10;

/// A thread as an event names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ids {
    pub tid: Option<u32>,
    pub pid: Option<u32>,
}

/// An event, before its threads are looked up.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub time: i64,
    /// Of the event in its file.
    pub bytes: u32,
    pub(crate) class: u32,
    pub(crate) stream: u32,
    pub(crate) actor: Ids,
    pub(crate) cpu: Option<u32>,
    /// An address, or the ids and the state that the role names.
    pub(crate) values: [u64; 2],
    /// The goroutine's address, or 0.
    pub(crate) goroutine: u64,
    pub(crate) selected: Option<bool>,
    pub(crate) circumstances: Circumstances,
    /// The lengths of the names of the actor and of the two threads that the role names, or 0 for
    /// one that has not changed. In the batch's bytes, they come just before the keys.
    name_lengths: [u8; 3],
    /// Where its key as a beginning starts, where its key as an end starts, and where that stops.
    keys: [u32; 3],
}

impl Record {
    /// The same event at another time.
    pub fn at(&self, time: i64) -> Self {
        Self { time, ..*self }
    }

    #[inline]
    pub(crate) fn names_actor(&self) -> bool {
        self.name_lengths[0] != 0
    }

    #[inline]
    pub(crate) fn name<'a>(&self, slot: usize, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let length = usize::from(self.name_lengths[slot]);
        if length == 0 {
            return None;
        }
        let from_here: usize = self.name_lengths[slot..].iter().copied().map(usize::from).sum();
        Some(&bytes[self.keys[0] as usize - from_here..][..length])
    }

    /// The batch's bytes after this record's keys. They begin with what `TaskEvent::write` wrote.
    pub(crate) fn after_keys<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.keys[2] as usize..]
    }

    /// The stack or the label that its role has written.
    #[inline]
    pub(crate) fn written<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[(self.values[1] >> 32) as usize..self.values[1] as u32 as usize]
    }

    #[inline]
    pub(crate) fn key<'a>(&self, side: usize, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.keys[side] as usize..self.keys[side + 1] as usize]
    }
}

/// Makes the records of one batch.
pub(crate) struct RecordMaker<'a> {
    bytes: &'a mut Vec<u8>,
    /// Hashes of the names that threads had last, by the low bits of their ids.
    names: [u64; 256],
    /// By chunk: the thread that its usual context names.
    actors: Vec<Option<Ids>>,
}

fn source(event: &Decoded<'_>, naming: SourceNaming) -> Source {
    match naming {
        SourceNaming::Fixed(source) => source,
        SourceNaming::SoftirqVector(place) => {
            Source::of_softirq(number(event, Some(place)).unwrap_or(0))
        }
        SourceNaming::HandlerName(place) => match event.get(place).view() {
            View::Text(name) => Source::of_handler(&name),
            _ => Source::Device,
        },
    }
}

impl<'a> RecordMaker<'a> {
    pub fn new(bytes: &'a mut Vec<u8>) -> Self {
        bytes.clear();
        Self { bytes, names: [0; 256], actors: Vec::new() }
    }

    #[inline(always)]
    pub fn record(
        &mut self,
        event: &Decoded<'_>,
        meaning: &Meaning,
        selected: Option<bool>,
    ) -> Record {
        // It goes before the names, which must end where the keys begin.
        let written = match meaning.role {
            Role::Stack { functions, .. } => self.stack(event, functions),
            Role::Named(place) | Role::Call { naming: Naming::Text(place), .. } => {
                self.label(event, place)
            }
            _ => 0,
        };
        let mut name_lengths = [0; 3];
        let usual = event.usual_context.filter(|_| meaning.has_actor_in_context);
        let actor = match usual.and_then(|chunk| *self.actors.get(chunk as usize)?) {
            Some(actor) => actor,
            None => self.new_actor(event, meaning, usual, &mut name_lengths[0]),
        };
        let mut meet = |slot: usize, who: Who, news: Option<News>| {
            self.meet(event, (meaning.trace, who, news), &mut name_lengths[slot])
        };
        let value = |place| number(event, Some(place)).unwrap_or(0);
        let values = match meaning.role {
            Role::Call { naming: Naming::Address(place) | Naming::Callback(place), .. }
            | Role::Call { naming: Naming::Numbered { number: place, .. }, .. } => {
                [value(place), 0]
            }
            Role::Call { naming: Naming::Listed { index, frame, .. }, .. } => {
                [value(index), value(frame)]
            }
            Role::Jump { naming: Naming::Listed { index, frame, .. }, target_recorded } => {
                let flag = if number(event, target_recorded) == Some(0) { UNRECORDED } else { 0 };
                [value(index) & !UNRECORDED | flag, value(frame)]
            }
            Role::Unwind { frame, landing } => [value(frame), value(landing)],
            Role::Switch { from, to, state, priority } => {
                let from = meet(1, from, None).tid.unwrap_or(UNKNOWN_THREAD);
                let to = meet(2, to, None).tid.unwrap_or(UNKNOWN_THREAD);
                let state = number(event, state).unwrap_or(0) as u32;
                let priority = priority.map_or(0, |(place, base)| value(place).wrapping_add(base));
                [u64::from(from) << 32 | u64::from(to), priority << 32 | u64::from(state)]
            }
            Role::Thread { news, who, detail } => {
                let Ids { tid, pid } = meet(1, who, Some(news));
                let ids = u64::from(pid.unwrap_or(0)) << 32 | u64::from(tid.unwrap_or(0));
                let last = || event.get(detail?).elements()?.last()?.word();
                [ids, number(event, detail).or_else(last).unwrap_or(u64::MAX)]
            }
            Role::Interrupt { naming, .. } => [source(event, naming) as u64, 0],
            Role::Stack { period, .. } => [number(event, period).unwrap_or(0), written],
            _ => [0, written],
        };
        let mut keys = [self.bytes.len() as u32; 3];
        for (side, end) in meaning.pair_ends.iter().enumerate() {
            for &place in end.iter().flat_map(|end| &end.matching) {
                key::push(self.bytes, Some(event.get(place)));
            }
            keys[side + 1] = self.bytes.len() as u32;
        }
        if let Some(task) = &meaning.task {
            task.write(event, self.bytes);
        }
        let cpu = meaning.has_switches.then(|| number(event, meaning.cpu).unwrap_or(0) as u32);
        Record {
            time: event.entry.time,
            bytes: (event.entry.record.end - event.entry.record.start) / 8,
            class: event.class_number() as u32,
            stream: event.chunk.stream.rank as u32,
            actor,
            cpu,
            values,
            goroutine: number(event, meaning.goroutine).unwrap_or(0),
            selected,
            circumstances: meaning
                .circumstances
                .as_ref()
                .map(|fields| fields.read(event))
                .unwrap_or_default(),
            name_lengths,
            keys,
        }
    }

    /// Writes the numbers of a stack's functions, and returns where they are.
    #[inline(never)]
    fn stack(&mut self, event: &Decoded<'_>, functions: Place) -> u64 {
        let start = self.bytes.len() as u64;
        if let Some(functions) = event.get(functions).elements() {
            self.bytes.resize(start as usize + 4 * functions.len(), 0);
            for (place, function) in
                self.bytes[start as usize..].as_chunks_mut().0.iter_mut().zip(functions)
            {
                *place = (function.word().unwrap_or(0) as u32).to_le_bytes();
            }
        }
        start << 32 | self.bytes.len() as u64
    }

    /// Writes the text that names a slice, and returns where it is.
    #[inline(never)]
    fn label(&mut self, event: &Decoded<'_>, place: Place) -> u64 {
        let start = self.bytes.len() as u64;
        let field = event.get(place);
        match (field.labels().first(), field.view()) {
            (Some(label), _) => self.bytes.extend(label.as_bytes()),
            (_, View::Text(text)) => self.bytes.extend(text.iter().take(LABEL_BYTES)),
            (_, View::Integer(number)) => self.bytes.extend(number.to_string().as_bytes()),
            _ => {}
        }
        start << 32 | self.bytes.len() as u64
    }

    fn new_actor(
        &mut self,
        event: &Decoded<'_>,
        meaning: &Meaning,
        usual: Option<u32>,
        name_length: &mut u8,
    ) -> Ids {
        let actor = self.meet(event, (meaning.trace, meaning.who, None), name_length);
        if let Some(chunk) = usual.map(|chunk| chunk as usize) {
            self.actors.resize(self.actors.len().max(chunk + 1), None);
            self.actors[chunk] = Some(actor);
        }
        actor
    }

    /// The ids of the thread that some fields of an event in this trace name.
    #[inline(always)]
    fn meet(
        &mut self,
        event: &Decoded<'_>,
        (trace, who, news): (u32, Who, Option<News>),
        name_length: &mut u8,
    ) -> Ids {
        // perf writes -1 for a thread that has given up its id.
        let id = |value: Option<u64>| value.map(|id| id as u32).filter(|&id| id != u32::MAX);
        let ids = Ids { tid: id(number(event, who.tid)), pid: id(number(event, who.pid)) };
        if let Some(place) = who.name {
            *name_length = self.name(event, place, (trace, ids), news);
        }
        ids
    }

    /// Writes a thread's name unless it is the one that was written last, and returns its length.
    #[inline]
    fn name(
        &mut self,
        event: &Decoded<'_>,
        place: Place,
        owner: (u32, Ids),
        news: Option<News>,
    ) -> u8 {
        let (trace, Ids { tid, pid }) = owner;
        let Some(tid) = tid.filter(|&tid| tid != 0) else { return 0 };
        let field = event.get(place);
        let ichno_ctf::model::FieldClass::String { .. } = field.class else { return 0 };
        let seed = u64::from(tid) << 32 | u64::from(pid.unwrap_or(0) ^ trace.rotate_right(10));
        let hash = FixedState::with_seed(seed).hash_one(field.bytes());
        let known = std::mem::replace(&mut self.names[tid as usize % 256], hash);
        if known == hash && news != Some(News::Forked) {
            return 0;
        }
        let View::Text(text) = field.view() else { return 0 };
        let (name, most) = match news {
            Some(News::Executed) => (text.rsplit(|&byte| byte == b'/').next(), COMM_BYTES),
            _ => (Some(&text[..]), usize::from(u8::MAX)),
        };
        let name = name.unwrap_or_default();
        let length = name.len().min(most);
        self.bytes.extend_from_slice(&name[..length]);
        length as u8
    }
}
