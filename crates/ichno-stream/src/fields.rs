//! Finds fields by name once for each class, and reads them for each event.

use std::fmt::Debug;

use ichno_ctf::decode::{Decoder, Field, same_bytes};
use ichno_ctf::model::{EventRecordClass, FieldClass, Scope};

use crate::batch::Batch;
use crate::chunk::{Chunk, Entry};
use crate::packet::Packet;
use crate::trace::Trace;

/// A member of one of an event's scopes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// Index into [`Scope::NAMED`].
    root: u8,
    member: u32,
}

impl Place {
    /// The innermost scope's first, without the format's own bookkeeping.
    pub fn every<'a>(
        trace: &'a Trace,
        class: &'a EventRecordClass,
    ) -> impl Iterator<Item = (Self, &'a str, &'a FieldClass)> {
        Scope::NAMED.into_iter().zip(0..).flat_map(move |(scope, root)| {
            let members =
                trace.class().root(class, scope).into_iter().flat_map(FieldClass::members);
            let shown = members.zip(0..).filter(|(member, _)| !member.class.has_role());
            shown.map(move |(m, member)| (Self { root, member }, &*m.name, &m.class))
        })
    }

    pub fn all<'a>(
        trace: &'a Trace,
        class: &'a EventRecordClass,
        name: &str,
    ) -> impl Iterator<Item = (Self, &'a FieldClass)> {
        Self::every(trace, class)
            .filter(move |found| found.1 == name)
            .map(|(place, _, class)| (place, class))
    }

    pub fn find<'a>(
        trace: &'a Trace,
        class: &'a EventRecordClass,
        name: &str,
    ) -> Option<(Self, &'a FieldClass)> {
        Self::all(trace, class, name).next()
    }

    pub fn names<'a>(
        trace: &'a Trace,
        class: &'a EventRecordClass,
    ) -> impl Iterator<Item = &'a str> {
        Self::every(trace, class).map(|(_, name, _)| name)
    }

    /// The last scope to decode, for all of `places`.
    pub fn depth(places: impl IntoIterator<Item = Self>) -> Scope {
        places.into_iter().map(Self::scope).max().unwrap_or(Scope::PacketContext)
    }

    pub fn scope(self) -> Scope {
        Scope::NAMED[usize::from(self.root)]
    }
}

/// An event whose fields can be read.
pub struct Decoded<'a> {
    pub chunk: &'a Chunk,
    pub entry: &'a Entry,
    /// In the order of [`Scope::NAMED`].
    pub roots: [Option<Field<'a>>; 4],
    /// Its chunk's index in the batch, if its common context is known to be that of the chunk's
    /// first event there.
    pub usual_context: Option<u32>,
}

impl<'a> Decoded<'a> {
    /// Has the scopes up to `depth`.
    #[inline(always)]
    pub(crate) fn new(
        chunk: &'a Chunk,
        entry: &'a Entry,
        packet: Option<Field<'a>>,
        decoder: &'a mut Decoder,
        depth: Scope,
    ) -> Self {
        let Packet { trace, head, .. } = &*chunk.packet;
        let [common, specific, payload] = match depth {
            Scope::SpecificContext | Scope::Payload => chunk.fields(decoder, entry),
            Scope::CommonContext => [
                trace.plan.common_context(decoder, head, &chunk.window(), entry.record),
                None,
                None,
            ],
            _ => [None; 3],
        };
        Self { chunk, entry, roots: [payload, specific, common, packet], usual_context: None }
    }

    #[inline]
    pub fn class_number(&self) -> usize {
        self.chunk.class_number(self.entry)
    }

    #[inline]
    pub fn get(&self, place: Place) -> Field<'a> {
        self.roots[usize::from(place.root)]
            .expect("its scope was decoded")
            .member(place.member as usize)
    }
}

#[derive(Default)]
pub struct Decoders {
    /// For the packet's context and the first event's, of each chunk.
    chunks: Vec<[Decoder; 2]>,
    event: Decoder,
}

impl Decoders {
    /// Visits each event. `depth` gives the last scope to decode, for a class's number.
    #[inline]
    pub fn each(
        &mut self,
        batch: &Batch,
        depth: impl Fn(usize) -> Scope,
        mut visit: impl FnMut(&Decoded<'_>),
    ) {
        self.chunks.resize_with(batch.chunks.len().max(self.chunks.len()), Default::default);
        let mut decoders = self.chunks.iter_mut();
        // A thread's events follow one another with the same context, which is decoded once.
        let mut firsts = Vec::with_capacity(batch.chunks.len());
        for (&(index, _), (chunk, entry)) in batch.events.iter().zip(batch.events()) {
            let Packet { trace, head, .. } = &*chunk.packet;
            if index as usize == firsts.len()
                && let Some([for_packet, for_event]) = decoders.next()
            {
                let packet = chunk.packet.context(for_packet);
                let window = chunk.window();
                let mut first = Decoded::new(chunk, entry, packet, for_event, Scope::CommonContext);
                first.usual_context = Some(index);
                firsts.push((first, window, trace.plan.context_bytes(head, &window, entry.record)));
            }
            let (first, window, context) = &mut firsts[index as usize];
            let depth = depth(chunk.class_number(entry));
            let is_usual = || {
                let own = trace.plan.context_bytes(head, window, entry.record);
                context.zip(own).is_some_and(|(first, own)| same_bytes(first, own))
            };
            let is_usual = depth <= Scope::PacketContext || first.roots[2].is_none() || is_usual();
            let own;
            visit(if is_usual && depth <= Scope::CommonContext {
                first.entry = entry;
                first
            } else if depth > Scope::CommonContext {
                let from = if is_usual { Scope::SpecificContext } else { Scope::CommonContext };
                let [common, specific, payload] =
                    trace.plan.fields_from(from, &mut self.event, head, window, entry.record);
                let common = if is_usual { first.roots[2] } else { common };
                let roots = [payload, specific, common, first.roots[3]];
                own = Decoded { chunk, entry, roots, usual_context: is_usual.then_some(index) };
                &own
            } else {
                own = Decoded::new(chunk, entry, first.roots[3], &mut self.event, depth);
                &own
            });
        }
    }
}

/// Selects events by their fields.
pub trait Filter: Debug + Send + Sync {
    /// Whether [`test`](Self::test) can give an answer for the class with this number.
    fn applies(&self, class: usize) -> bool;
    /// `None` where the answer depends on a field that the event lacks.
    fn test(&self, event: &Decoded<'_>) -> Option<bool>;
}
