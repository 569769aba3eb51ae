//! A trace class, compiled.

use std::collections::HashMap;
use std::sync::OnceLock;

use super::compile::Linkage;
use super::decoder::{Decoder, Fault, Window};
use super::field::Field;
use super::flat::{Flat, FlatStart};
use super::header::{PacketHead, UsualHeader};
use super::op::{Op, Procedure, pair};
use super::quick::{self, QuickHeader, Shape};
use crate::PACKET_MAGIC;
use crate::model::*;

/// Event ids below this are looked up by index.
const DENSE_IDS: u64 = 1 << 16;

#[derive(Debug)]
pub struct Plan {
    class: TraceClass,
    linkage: Linkage,
    packet_header: Procedure,
    store_packet_header: Option<Store>,
    stream_ids: HashMap<u64, usize>,
    streams: Vec<StreamPlan>,
    events: Vec<EventPlan>,
}

#[derive(Debug)]
pub struct StreamPlan {
    packet_context: Procedure,
    event_header: Procedure,
    usual_header: Option<UsualHeader>,
    quick_header: Option<QuickHeader>,
    dense_ids: Vec<Option<u32>>,
    /// By id, from the first event of each on.
    shapes: Vec<OnceLock<Option<Shape>>>,
    ids: HashMap<u64, u32>,
    /// The alignment mask and length of a common context that is always the same size.
    fixed_context: Option<(u64, u64)>,
    store_packet_context: Option<Store>,
    store_event_header: Option<Store>,
    store_common_context: Option<Store>,
}

/// Compiled at first use: a kernel trace declares a thousand events and uses a few.
#[derive(Debug, Default)]
struct EventPlan {
    skip: OnceLock<Procedure>,
    store: OnceLock<[Option<Store>; 2]>,
}

#[derive(Debug)]
struct Store {
    members: usize,
    procedure: Procedure,
}

/// Where an event record lies in its window.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    /// Index into the trace class's events.
    pub class: u32,
    pub start: u32,
    /// The end of the header.
    pub body: u32,
    pub end: u32,
}

impl Plan {
    /// `class` must come from [`parse`](crate::read::parse), which checks its locations.
    pub fn new(class: TraceClass) -> Self {
        let linkage = Linkage::new(&class);
        let mut streams: Vec<_> =
            class.streams.iter().map(|s| StreamPlan::new(s, &linkage)).collect();
        for (event, index) in class.events.iter().zip(0..) {
            streams[event.stream].ids.insert(event.id, index);
        }
        for stream in &mut streams {
            let bound = DENSE_IDS.min(256 * stream.ids.len() as u64);
            let count = stream.ids.keys().filter(|&&id| id < bound).max().map_or(0, |id| id + 1);
            stream.dense_ids = (0..count).map(|id| stream.ids.get(&id).copied()).collect();
            stream.shapes = (0..count).map(|_| OnceLock::new()).collect();
        }
        Self {
            packet_header: linkage.skip(&[(Scope::PacketHeader, &class.packet_header)]),
            store_packet_header: Store::new(&linkage, Scope::PacketHeader, &class.packet_header),
            stream_ids: class
                .streams
                .iter()
                .enumerate()
                .map(|(n, stream)| (stream.id, n))
                .collect(),
            streams,
            events: class.events.iter().map(|_| EventPlan::default()).collect(),
            linkage,
            class,
        }
    }

    pub fn class(&self) -> &TraceClass {
        &self.class
    }

    pub fn stream(&self, index: usize) -> &StreamPlan {
        &self.streams[index]
    }

    /// Whether some field's length or selector is the field at `path`.
    pub fn is_key(&self, scope: Scope, path: &[Name]) -> bool {
        self.linkage.is_key(scope, path)
    }

    /// The bytes that every packet begins with, if any.
    pub fn magic(&self) -> Option<[u8; 4]> {
        let first = &self.class.packet_header.as_ref()?.members().first()?.class;
        let FieldClass::Integer(IntegerClass { bits: Some(bits), roles, .. }) = first else {
            return None;
        };
        let magic = if bits.reversed { PACKET_MAGIC.reverse_bits() } else { PACKET_MAGIC };
        (roles.contains(&Role::Magic) && bits.length == 32).then_some(match bits.byte_order {
            ByteOrder::Little => magic.to_le_bytes(),
            ByteOrder::Big => magic.to_be_bytes(),
        })
    }

    /// Reads the header and context of the packet that `window` begins with.
    pub fn packet_head(
        &self,
        decoder: &mut Decoder,
        window: &Window<'_>,
    ) -> Result<PacketHead, Fault> {
        self.prepare(decoder);
        (decoder.readings, decoder.uuid) = Default::default();
        let context_start = decoder.run::<false>(&self.packet_header, window, 0, 0);
        let value = |role: Role| decoder.readings[role as usize].map(|reading| reading.value);
        // The caller warns of a byte-swapped one, which Babeltrace reads.
        let known = [PACKET_MAGIC, PACKET_MAGIC.swap_bytes()].map(u64::from);
        if let Some(magic) = value(Role::Magic).filter(|magic| !known.contains(magic)) {
            return Err(Fault::Magic(magic));
        }
        let context_start = context_start?;
        let stream = match value(Role::DataStreamClassId) {
            None if self.streams.len() == 1 => 0,
            id => {
                let id = id.unwrap_or(0);
                *self.stream_ids.get(&id).ok_or(Fault::UnknownStream(id))?
            }
        };
        let context = &self.streams[stream].packet_context;
        let length = decoder.run::<false>(context, window, context_start, 0)?;
        let uuids = decoder.uuid.zip(self.class.uuid);
        Ok(PacketHead {
            stream,
            length,
            foreign_uuid: uuids.is_some_and(|(found, own)| found != *own.as_bytes()),
            context_start,
            readings: decoder.readings,
            slots: decoder.slots[..self.linkage.packet_slots].into(),
        })
    }

    #[inline]
    fn prepare(&self, decoder: &mut Decoder) {
        if decoder.slots.len() < self.linkage.slot_count {
            decoder.slots.resize(self.linkage.slot_count, 0);
        }
        decoder.last_order = None;
        decoder.empty_fields = 0;
    }

    /// Readies `decoder` for the events of a packet.
    #[inline]
    pub fn enter_packet(&self, decoder: &mut Decoder, head: &PacketHead) {
        self.prepare(decoder);
        if !head.slots.is_empty() {
            decoder.slots[..head.slots.len()].copy_from_slice(&head.slots);
        }
    }

    /// Checks the event record at `start` and finds its end. The decoder's clock moves to the
    /// event's time, even if the record then proves faulty.
    #[inline(always)]
    pub fn skip_event(
        &self,
        decoder: &mut Decoder,
        stream: &StreamPlan,
        window: &Window<'_>,
        start: u64,
    ) -> Result<(Record, u64), Fault> {
        decoder.empty_fields = 0;
        let usual = stream.usual_header.as_ref().and_then(|form| form.read(decoder, window, start));
        let (id, body) = match usual {
            Some(found) => found,
            None => stream.general_header(decoder, window, start)?,
        };
        let class = match stream.dense_ids.get(id as usize) {
            Some(class) => *class,
            None => stream.ids.get(&id).copied(),
        };
        let class = class.ok_or(Fault::UnknownEvent(id))?;
        let skip = self.events[class as usize].skip.get_or_init(|| self.compile_skip(class));
        if let (Some(_), Some(shape)) = (usual, stream.shapes.get(id as usize)) {
            shape.get_or_init(|| Shape::new(class, skip));
        }
        let end = decoder.run::<false>(skip, window, body, 0)?;
        if end == start {
            return Err(Fault::EmptyEvent);
        }
        Ok((Record { class, start: start as u32, body: body as u32, end: end as u32 }, end))
    }

    fn compile_skip(&self, class: u32) -> Procedure {
        let event = &self.class.events[class as usize];
        self.linkage.skip(&[
            (Scope::CommonContext, &self.class.streams[event.stream].common_context),
            (Scope::SpecificContext, &event.specific_context),
            (Scope::Payload, &event.payload),
        ])
    }

    /// The header of the packet that `window` begins with.
    pub fn packet_header<'a>(
        &'a self,
        decoder: &'a mut Decoder,
        head: &PacketHead,
        window: &Window<'a>,
    ) -> Option<Field<'a>> {
        self.root(decoder, head, window, 0, &self.store_packet_header, &self.class.packet_header)
    }

    /// The context of the packet that `window` begins with.
    pub fn packet_context<'a>(
        &'a self,
        decoder: &'a mut Decoder,
        head: &PacketHead,
        window: &Window<'a>,
    ) -> Option<Field<'a>> {
        let store = &self.streams[head.stream].store_packet_context;
        let class = &self.class.streams[head.stream].packet_context;
        self.root(decoder, head, window, head.context_start, store, class)
    }

    /// The header of a record that [`skip_event`](Self::skip_event) accepted.
    pub fn event_header<'a>(
        &'a self,
        decoder: &'a mut Decoder,
        head: &PacketHead,
        window: &Window<'a>,
        record: Record,
    ) -> Option<Field<'a>> {
        let store = &self.streams[head.stream].store_event_header;
        let class = &self.class.streams[head.stream].event_header;
        self.root(decoder, head, window, record.start.into(), store, class)
    }

    fn root<'a>(
        &self,
        decoder: &'a mut Decoder,
        head: &PacketHead,
        window: &Window<'a>,
        mut start: u64,
        store: &Option<Store>,
        class: &'a Option<FieldClass>,
    ) -> Option<Field<'a>> {
        self.enter_packet(decoder, head);
        decoder.cells_used = 0;
        let cell = store.as_ref()?.run(decoder, window, &mut start);
        Some(Field::new(class.as_ref()?, cell, &decoder.cells, window.bytes))
    }

    /// The layout of the event class at `index`, if its payload is flat and follows a fixed context.
    pub fn flat_payload(&self, index: usize) -> Option<(FlatStart, Vec<Flat>)> {
        let event = &self.class.events[index];
        let stream = &self.streams[event.stream];
        let payload = event.payload.as_ref().filter(|_| event.specific_context.is_none())?;
        let context =
            stream.fixed_context.or(stream.store_common_context.is_none().then_some((0, 0)))?;
        Some((
            FlatStart { context, payload_mask: payload.alignment() - 1 },
            Flat::members(payload)?,
        ))
    }

    fn stores(&self, index: usize) -> &[Option<Store>; 2] {
        let event = &self.class.events[index];
        self.events[index].store.get_or_init(|| {
            [
                Store::new(&self.linkage, Scope::SpecificContext, &event.specific_context),
                Store::new(&self.linkage, Scope::Payload, &event.payload),
            ]
        })
    }

    /// The first of [`event_fields`](Self::event_fields), without the work for the others.
    #[inline]
    pub fn common_context<'a>(
        &'a self,
        decoder: &'a mut Decoder,
        head: &PacketHead,
        window: &Window<'a>,
        record: Record,
    ) -> Option<Field<'a>> {
        let cell = self.enter_body(decoder, head, window, record).0?;
        Some(Field::new(
            self.class.streams[head.stream].common_context.as_ref()?,
            cell,
            &decoder.cells,
            window.bytes,
        ))
    }

    /// The bytes of a record's common context, where these alone decide its values.
    #[inline(always)]
    pub fn context_bytes<'a>(
        &self,
        head: &PacketHead,
        window: &Window<'a>,
        record: Record,
    ) -> Option<&'a [u8]> {
        let (mask, length) = self.streams[head.stream].fixed_context?;
        let start = window.align(record.body.into(), mask);
        let bytes = window.bytes.get((start / 8) as usize..((start + length) / 8) as usize);
        bytes.filter(|_| (start | length).is_multiple_of(8))
    }

    /// Returns the common context's cell, and the position after it.
    #[inline(always)]
    fn enter_body(
        &self,
        decoder: &mut Decoder,
        head: &PacketHead,
        window: &Window<'_>,
        record: Record,
    ) -> (Option<u64>, u64) {
        self.enter_packet(decoder, head);
        decoder.cells_used = 0;
        let stream = &self.streams[head.stream];
        let mut position = u64::from(record.body);
        if self.linkage.header_is_used {
            stream.general_header(decoder, window, record.start.into()).expect(CHECKED);
        }
        let common = stream.store_common_context.as_ref();
        (common.map(|store| store.run(decoder, window, &mut position)), position)
    }

    /// The common context, specific context and payload of a record that
    /// [`skip_event`](Self::skip_event) accepted.
    #[inline]
    pub fn event_fields<'a>(
        &'a self,
        decoder: &'a mut Decoder,
        head: &PacketHead,
        window: &Window<'a>,
        record: Record,
    ) -> [Option<Field<'a>>; 3] {
        self.fields_from(Scope::CommonContext, decoder, head, window, record)
    }

    /// As [`event_fields`](Self::event_fields), but may leave out the scopes before `first`.
    #[inline(always)]
    pub fn fields_from<'a>(
        &'a self,
        first: Scope,
        decoder: &'a mut Decoder,
        head: &PacketHead,
        window: &Window<'a>,
        record: Record,
    ) -> [Option<Field<'a>>; 3] {
        let [common, specific, payload] = self.root_cells(first, decoder, head, window, record);
        let event = &self.class.events[record.class as usize];
        let cells = &decoder.cells[..];
        let bytes = window.bytes;
        let field = |class: &'a Option<FieldClass>, cell: Option<u64>| {
            Some(Field::new(class.as_ref()?, cell?, cells, bytes))
        };
        [
            field(&self.class.streams[head.stream].common_context, common),
            field(&event.specific_context, specific),
            field(&event.payload, payload),
        ]
    }

    fn root_cells(
        &self,
        first: Scope,
        decoder: &mut Decoder,
        head: &PacketHead,
        window: &Window<'_>,
        record: Record,
    ) -> [Option<u64>; 3] {
        let can_skip = first > Scope::CommonContext && !self.linkage.header_is_used;
        let (common, mut position) = match self.streams[head.stream].fixed_context {
            Some((mask, length)) if can_skip => {
                self.enter_packet(decoder, head);
                decoder.cells_used = 0;
                (None, window.align(record.body.into(), mask) + length)
            }
            _ => self.enter_body(decoder, head, window, record),
        };
        let [specific, payload] = self.stores(record.class as usize);
        let specific = specific.as_ref().map(|store| store.run(decoder, window, &mut position));
        let payload = payload.as_ref().map(|store| store.run(decoder, window, &mut position));
        [common, specific, payload]
    }
}

const CHECKED: &str = "these bytes were checked by the procedure that skips them";

impl Store {
    fn new(linkage: &Linkage, scope: Scope, root: &Option<FieldClass>) -> Option<Self> {
        let root = root.as_ref()?;
        Some(Self { members: root.members().len(), procedure: linkage.store(scope, root) })
    }

    /// Returns the root's cell.
    #[inline(always)]
    fn run(&self, decoder: &mut Decoder, window: &Window<'_>, position: &mut u64) -> u64 {
        let first = decoder.reserve::<true>(self.members);
        *position = decoder.run::<true>(&self.procedure, window, *position, first).expect(CHECKED);
        pair(first as u64, 0)
    }
}

impl StreamPlan {
    /// Skips events from `position` for as long as they are of the usual kind, sound, and in order
    /// up to the clock value `latest`, and `accept` takes them. Returns where it stopped, which is
    /// for [`Plan::skip_event`] to go on from.
    #[inline(always)]
    pub fn skip_usual(
        &self,
        decoder: &mut Decoder,
        window: &Window<'_>,
        mut position: u64,
        latest: u64,
        accept: impl FnMut(Record, u64) -> bool,
    ) -> u64 {
        if let Some(header) = &self.quick_header {
            let shapes = &self.shapes[..];
            let shape = |id: usize| shapes.get(id)?.get()?.as_ref();
            let from = (position, decoder.clock);
            (position, decoder.clock) = quick::skip(header, shape, window, from, latest, accept);
        }
        position
    }

    fn new(class: &DataStreamClass, linkage: &Linkage) -> Self {
        let event_header = linkage.skip(&[(Scope::EventHeader, &class.event_header)]);
        let fixed_context = match &*linkage.skip(&[(Scope::CommonContext, &class.common_context)]) {
            [Op::Run(run)] if run.keys.is_empty() && run.mask >= 7 && run.length % 8 == 0 => {
                Some((run.mask, run.length))
            }
            _ => None,
        };
        let usual_header =
            UsualHeader::recognize(&event_header).filter(|_| !linkage.header_is_used);
        Self {
            packet_context: linkage.skip(&[(Scope::PacketContext, &class.packet_context)]),
            quick_header: usual_header.as_ref().and_then(QuickHeader::new),
            usual_header,
            shapes: Vec::new(),
            event_header,
            dense_ids: Vec::new(),
            ids: HashMap::new(),
            fixed_context,
            store_packet_context: Store::new(linkage, Scope::PacketContext, &class.packet_context),
            store_event_header: Store::new(linkage, Scope::EventHeader, &class.event_header),
            store_common_context: Store::new(linkage, Scope::CommonContext, &class.common_context),
        }
    }

    #[inline(never)]
    fn general_header(
        &self,
        decoder: &mut Decoder,
        window: &Window<'_>,
        start: u64,
    ) -> Result<(u64, u64), Fault> {
        decoder.event_id = None;
        let body = decoder.run::<false>(&self.event_header, window, start, 0)?;
        let only = || self.ids.keys().next().filter(|_| self.ids.len() == 1).copied();
        Ok((decoder.event_id.or_else(only).unwrap_or(0), body))
    }
}
