//! Walks a trace as steps that know their thread, their CPU and what they mean.

mod addresses;
mod meaning;
mod world;

use std::path::PathBuf;
use std::sync::Arc;

use ichno_ctf::decode::View;
use ichno_ctf::model::Scope;
use ichno_reader::internal::{Batch, Decoded, Decoders, Place, catalog, map_batches};
use ichno_reader::{Error, Item, Reader};
pub use meaning::{CallKind, FrameMeaning, Meaning};
use meaning::{Naming, Role, Who};
pub use world::{Cpu, Identity, Thread, World};

use crate::Notes;

/// `label` is `None` for an exit from the innermost call of its kind.
#[derive(Clone, Copy, Debug)]
pub struct Callee {
    pub kind: CallKind,
    pub label: Option<u32>,
    /// The same at both ends of a call, where the tracer tells; otherwise 0.
    pub frame: u64,
    pub meaning: FrameMeaning,
}

impl Callee {
    /// Whether the frame is a stack address. Format 1 has a hash instead for some functions, which
    /// nearly always lies above the 57 bits that an address can have.
    #[inline]
    pub fn has_address(&self) -> bool {
        self.meaning != FrameMeaning::Opaque && (1..1 << 57).contains(&self.frame)
    }
}

/// Where a call has jumped to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    MaybeRecorded,
    Unrecorded,
}

#[derive(Clone, Copy, Debug)]
pub enum Act {
    Plain,
    Enter(Callee),
    Leave(Callee),
    /// The call leaves by a jump, and its return is not in the trace.
    Jump(Callee, Target),
    /// An exception has left the calls whose frames lie between these two addresses.
    Unwind {
        frame: u64,
        landing: u64,
    },
    /// `was_unknown`: what the CPU's unknown thread did, `from` did.
    Switch {
        from: u32,
        to: u32,
        is_preempted: bool,
        was_unknown: bool,
    },
    Wake(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub time: i64,
    pub class: u32,
    pub stream: u32,
    pub thread: u32,
    /// Whose calls it belongs to: its goroutine, which is among the threads too, or else its thread.
    pub stack: u32,
    /// At a switch, the CPU's unknown thread.
    pub unknown_thread: u32,
    /// Only in kernel traces.
    pub cpu: Option<u32>,
    pub act: Act,
    /// What `--where` and `-e` say of it; `None` where the event lacks the fields.
    pub selected: Option<bool>,
}

/// Whether an interval is selected, given what is said of the events at its ends.
pub fn both(begin: Option<bool>, end: Option<bool>) -> bool {
    begin.or(end) == Some(true) && end != Some(false)
}

pub trait Visitor: Send {
    /// What is taken from each event on any core, beside bytes that its batch shares.
    type Extra: Send;

    fn event(
        &mut self,
        step: &Step,
        extra: &Self::Extra,
        bytes: &[u8],
        world: &World,
    ) -> Result<(), Error>;
    fn note(&mut self, item: &Item, world: &World) -> Result<(), Error>;
}

/// In the mark of a jump, this bit beside the function's index says that the target is not recorded.
const UNRECORDED: u64 = 1 << 63;

/// An event, before its threads are looked up.
struct Mark {
    time: i64,
    class: u32,
    stream: u32,
    tid: Option<u32>,
    cpu: Option<u32>,
    /// An address, or the tids and state that the role names.
    values: [u64; 2],
    /// The goroutine's address, or 0.
    goroutine: u64,
    selected: Option<bool>,
}

struct Marks<X> {
    events: Vec<(Mark, X)>,
    bytes: Vec<u8>,
    /// A thread's host, tid, pid and name.
    names: Vec<(u32, u32, Option<u32>, Option<String>)>,
    notes: Vec<(usize, Item)>,
}

impl<X> Default for Marks<X> {
    fn default() -> Self {
        Self { events: Vec::new(), bytes: Vec::new(), names: Vec::new(), notes: Vec::new() }
    }
}

#[derive(Clone)]
pub struct Walk {
    reader: Reader,
    /// By class number.
    pub meanings: Arc<[Meaning]>,
    pub world: World,
}

impl Walk {
    pub fn new(reader: &Reader) -> Result<Self, Error> {
        if let Some(stream) =
            catalog(reader).streams.iter().find(|s| s.trace.class().clock(s.class).is_none())
        {
            return Err(Error::new(format!(
                "{} has no clock, so its events have no times",
                stream.path().display()
            )));
        }
        let mut world = World::new();
        let meanings = meaning::meanings(reader, &mut world).into();
        Ok(Self { reader: reader.clone(), meanings, world })
    }

    /// A walk over `reader`, a part of the same traces, that goes on from `world`.
    pub fn resumed(&self, reader: Reader, world: World) -> Self {
        Self { reader, meanings: self.meanings.clone(), world }
    }

    /// Gives addresses their names. This reads the trace once, if there are any `binaries`.
    pub fn name_functions(&mut self, binaries: &[PathBuf], notes: Notes<'_>) -> Result<(), Error> {
        for (place, name) in addresses::name(&self.reader, &self.meanings, binaries, notes)? {
            let label = self.world.label(&name);
            self.world.functions.insert(place, label);
        }
        Ok(())
    }

    /// The labels that [`name_functions`](Self::name_functions) has given.
    pub fn named_functions(&self) -> impl Iterator<Item = u32> {
        self.world
            .functions
            .values()
            .copied()
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
    }

    /// Visits the events of the classes that `wants`, whatever else is selected, and the context
    /// switches that tell their threads. `extract` may read the scopes up to `depth`.
    pub fn run<V: Visitor>(
        &mut self,
        wants: impl Fn(usize) -> bool,
        depth: impl Fn(usize) -> Scope,
        extract: impl Fn(&Decoded<'_>, &mut Vec<u8>) -> V::Extra + Sync,
        visitor: &mut V,
        notes: Notes<'_>,
    ) -> Result<(), Error> {
        let Self { reader, meanings, world } = self;
        let meanings = &meanings[..];
        let tracks = meanings.iter().enumerate().any(|(n, meaning)| meaning.is_kernel && wants(n));
        let is_helper = |n: usize| {
            tracks && matches!(meanings[n].role, Role::Switch { .. } | Role::Describe(_))
        };
        let (all, filter) = reader.unselected();
        let applies = |n: usize| filter.as_ref().is_some_and(|filter| filter.applies(n));
        let depth =
            |n: usize| if applies(n) { Scope::Payload } else { depth(n).max(meanings[n].depth()) };
        let depths: Vec<_> = (0..meanings.len()).map(depth).collect();

        let new_worker = || {
            let mut decoders = Decoders::default();
            let (depths, filter, extract, reader) = (&depths, &filter, &extract, &*reader);
            move |mut batch: Batch, marks: &mut Marks<V::Extra>| {
                marks.events.clear();
                marks.bytes.clear();
                marks.notes = std::mem::take(&mut batch.notes);
                let mut seen = [(0, 0); 64];
                decoders.each(
                    &batch,
                    |class| depths[class],
                    |event| {
                        let class = event.class_number();
                        let selected = match filter {
                            _ if !reader.wants(class) => Some(false),
                            Some(filter) => {
                                filter.applies(class).then(|| filter.test(event)).flatten()
                            }
                            None => Some(true),
                        };
                        let mark =
                            mark(event, &meanings[class], selected, &mut seen, &mut marks.names);
                        marks.events.push((mark, extract(event, &mut marks.bytes)));
                    },
                );
            }
        };
        let mut resolver = Resolver { world, recent: vec![None; catalog(reader).streams.len()] };
        map_batches(&all.narrowed(|n| wants(n) || is_helper(n)), new_worker, |marks| {
            for (host, tid, pid, name) in marks.names.drain(..) {
                let index = resolver.world.thread(Identity::Tid { host, tid });
                let thread = &mut resolver.world.threads[index as usize];
                thread.pid = pid.or(thread.pid);
                thread.name = name.unwrap_or(std::mem::take(&mut thread.name));
            }
            let mut done = 0;
            let stops = marks.notes.drain(..).map(|(after, note)| (after, Some(note)));
            for (after, note) in stops.chain([(marks.events.len(), None)]) {
                for (mark, extra) in &marks.events[std::mem::replace(&mut done, after)..after] {
                    let step = resolver.step(mark, &meanings[mark.class as usize]);
                    visitor.event(&step, extra, &marks.bytes, resolver.world)?;
                }
                if let Some(note) = note {
                    visitor.note(&note, resolver.world)?;
                    notes(note);
                }
            }
            Ok(())
        })
    }
}

#[inline]
fn number(event: &Decoded<'_>, place: Option<Place>) -> Option<u64> {
    Some(event.get(place?))
        .filter(|field| field.class.fixed_length().is_some())
        .map(|field| field.bits())
}

#[inline]
fn mark(
    event: &Decoded<'_>,
    meaning: &Meaning,
    selected: Option<bool>,
    seen: &mut [(u64, usize); 64],
    names: &mut Vec<(u32, u32, Option<u32>, Option<String>)>,
) -> Mark {
    // A thread's name is taken once from each packet, since a rename begins a new one.
    let mut meet = |who: Who| {
        let tid = number(event, who.tid)? as u32;
        let key =
            u64::from(tid) << 2 | u64::from(who.pid.is_some()) << 1 | u64::from(who.name.is_some());
        let key = (key, std::ptr::from_ref(event.chunk).addr());
        if tid != 0 && std::mem::replace(&mut seen[tid as usize % seen.len()], key) != key {
            let name = who.name.and_then(|place| match event.get(place).view() {
                View::Text(text) => Some(String::from_utf8_lossy(&text).into_owned()),
                _ => None,
            });
            names.push((meaning.host, tid, number(event, who.pid).map(|pid| pid as u32), name));
        }
        Some(tid)
    };
    let tid = meet(meaning.who);
    let mut wide = |who| meet(who).map_or(0, u64::from);
    let values = match meaning.role {
        Role::Call { naming: Naming::Address(place), .. } => {
            [number(event, Some(place)).unwrap_or(0), addresses::process(event, meaning).into()]
        }
        Role::Call { naming: Naming::Listed { index, frame, .. }, .. } => {
            [index, frame].map(|place| number(event, Some(place)).unwrap_or(0))
        }
        Role::Jump { naming: Naming::Listed { index, frame, .. }, target_recorded } => {
            let index = number(event, Some(index)).unwrap_or(0) & !UNRECORDED;
            let is_unrecorded = number(event, target_recorded) == Some(0);
            let flag = if is_unrecorded { UNRECORDED } else { 0 };
            [index | flag, number(event, Some(frame)).unwrap_or(0)]
        }
        Role::Unwind { frame, landing } => {
            [frame, landing].map(|place| number(event, Some(place)).unwrap_or(0))
        }
        Role::Switch { from, to, state } => {
            [wide(from) << 32 | wide(to), number(event, state).unwrap_or(0)]
        }
        Role::Wake { who, success } => [wide(who), number(event, success).unwrap_or(1)],
        Role::Describe(who) => [wide(who), 0],
        _ => [0, 0],
    };
    let cpu = number(event, meaning.cpu.filter(|_| meaning.is_kernel)).map(|cpu| cpu as u32);
    let (class, stream) = (event.class_number() as u32, event.chunk.stream.rank as u32);
    let goroutine = number(event, meaning.goroutine).unwrap_or(0);
    Mark { time: event.entry.time, class, stream, tid, cpu, values, goroutine, selected }
}

struct Resolver<'a> {
    world: &'a mut World,
    /// By stream: the last event's tid and CPU number, and their indexes.
    recent: Vec<Option<Recent>>,
}

#[derive(Clone, Copy)]
struct Recent {
    numbers: (Option<u32>, Option<u32>),
    thread: Option<u32>,
    cpu: Option<u32>,
}

impl Resolver<'_> {
    fn thread(&mut self, host: u32, tid: u32, cpu: Option<u32>) -> u32 {
        self.world
            .thread(cpu.filter(|_| tid == 0).map_or(Identity::Tid { host, tid }, Identity::Idle))
    }

    #[inline]
    fn callee(&mut self, kind: CallKind, naming: &Naming, values: [u64; 2]) -> Callee {
        let frameless = |label| Callee { kind, label, frame: 0, meaning: FrameMeaning::Exclusive };
        match naming {
            Naming::Fixed(label) => frameless(Some(*label)),
            Naming::Address(_) => frameless(Some(self.world.function(values[1] as u32, values[0]))),
            Naming::Listed { labels, meaning, .. } => {
                let label = labels.get(values[0] as usize).copied().unwrap_or(World::UNKNOWN);
                Callee { kind, label: Some(label), frame: values[1], meaning: *meaning }
            }
            Naming::Innermost => frameless(None),
        }
    }

    fn goroutine(&mut self, thread: u32, address: u64) -> u32 {
        let Thread { host, pid, .. } = self.world.threads[thread as usize];
        self.world.thread(Identity::Goroutine { host, pid, address })
    }

    #[inline]
    fn step(&mut self, mark: &Mark, meaning: &Meaning) -> Step {
        let &Mark { time, class, stream, selected, values, .. } = mark;
        let numbers = (mark.tid, mark.cpu);
        let Recent { thread, cpu, .. } = match self.recent[stream as usize] {
            Some(recent) if recent.numbers == numbers => recent,
            _ => {
                let cpu = mark.cpu.map(|number| self.world.cpu(meaning.host, number));
                let thread = match (mark.tid, cpu) {
                    (Some(tid), _) => Some(self.thread(meaning.host, tid, cpu)),
                    (None, None) => Some(self.world.thread(Identity::Unnamed(meaning.trace))),
                    _ => None,
                };
                *self.recent[stream as usize].insert(Recent { numbers, thread, cpu })
            }
        };
        let running = cpu.and_then(|cpu| self.world.cpus[cpu as usize].running);
        let unknown = |world: &mut World| world.thread(Identity::Unknown(cpu.unwrap_or_default()));
        let mut thread = thread.or(running).unwrap_or_else(|| unknown(self.world));
        let mut unknown_thread = 0;
        let act = match (&meaning.role, cpu) {
            (Role::Call { kind, naming, is_entry }, _) => {
                let mut callee = self.callee(*kind, naming, values);
                if *is_entry {
                    callee.label.get_or_insert(World::UNKNOWN);
                    Act::Enter(callee)
                } else {
                    Act::Leave(callee)
                }
            }
            (Role::Jump { naming, .. }, _) => {
                let [index, frame] = values;
                let callee = self.callee(CallKind::Function, naming, [index & !UNRECORDED, frame]);
                let is_unrecorded = index & UNRECORDED != 0;
                Act::Jump(
                    callee,
                    if is_unrecorded { Target::Unrecorded } else { Target::MaybeRecorded },
                )
            }
            (Role::Unwind { .. }, _) => Act::Unwind { frame: values[0], landing: values[1] },
            (Role::Switch { .. }, Some(index)) => {
                let [from, to] = [values[0] >> 32, values[0]]
                    .map(|tid| self.thread(meaning.host, tid as u32, cpu));
                self.world.cpus[index as usize].running = Some(to);
                let was_unknown = running.is_none() && mark.tid.is_none();
                (unknown_thread, thread) = (thread, from);
                // The bits above the sleeping states mark preemption, and differ between kernels.
                Act::Switch { from, to, is_preempted: values[1] & 0xFF == 0, was_unknown }
            }
            (Role::Wake { .. }, _) if values[1] != 0 => {
                Act::Wake(self.thread(meaning.host, values[0] as u32, cpu))
            }
            _ => Act::Plain,
        };
        let stack =
            if mark.goroutine == 0 { thread } else { self.goroutine(thread, mark.goroutine) };
        Step { time, class, stream, thread, stack, unknown_thread, cpu, act, selected }
    }
}
