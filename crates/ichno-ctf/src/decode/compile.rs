//! Compiles field classes into procedures.

use std::collections::HashMap;
use std::mem;

use super::bits::Narrow;
use super::op::*;
use crate::limits;
use crate::model::*;

/// Longer than any packet, and short enough that sums of such lengths cannot overflow.
const ENDLESS: u64 = 1 << 60;

/// What all procedures of one trace class must agree on.
#[derive(Debug, Default)]
pub(super) struct Linkage {
    /// For each scope, the slot of each path that some field location names.
    slots: [HashMap<Vec<Name>, u32>; 6],
    pub slot_count: usize,
    /// The packet's slots come first, and this many.
    pub packet_slots: usize,
    /// Some field after an event header depends on that header.
    pub header_is_used: bool,
    /// Fields of both byte orders may share a byte, which is an error.
    checks_order: bool,
    /// Every scope that has a number begins a new byte.
    has_aligned_roots: bool,
}

/// Whether it shares no byte with another field.
fn is_whole_bytes(bits: &FixedLength) -> bool {
    bits.alignment >= 8 && bits.length.is_multiple_of(8)
}

/// By byte order: whether a field of `root` has it, and may share a byte.
fn partial_orders(root: &FieldClass) -> [bool; 2] {
    let mut orders = [false; 2];
    root.walk(&mut |class| {
        if let Some(bits) = class.fixed_length().filter(|bits| !is_whole_bytes(bits)) {
            orders[bits.byte_order as usize] = true;
        }
    });
    orders
}

impl Linkage {
    pub fn new(trace: &TraceClass) -> Self {
        let mut linkage = Self::default();
        let mut keys = Vec::new();
        // By byte order: some field may begin inside a byte; some field may end inside one.
        let mut begins = [false; 2];
        let mut ends = [false; 2];
        for root in trace.roots() {
            root.walk(&mut |class| {
                keys.extend(class.location().map(|location| (scope_of(location), &location.path)));
                if let Some(bits) = class.fixed_length() {
                    begins[bits.byte_order as usize] |= bits.alignment < 8;
                    ends[bits.byte_order as usize] |= bits.length % 8 != 0;
                }
            });
        }
        let unaligned = ends[0] || ends[1];
        linkage.checks_order = (begins[0] && ends[1]) || (begins[1] && ends[0]);
        linkage.checks_order |= unaligned && begins[0] && begins[1];

        linkage.has_aligned_roots =
            trace.roots().all(|root| root.alignment() >= 8 || partial_orders(root) == [false; 2]);

        let contexts = trace.streams.iter().map(|stream| &stream.common_context);
        let bodies = trace.events.iter().flat_map(|e| [&e.specific_context, &e.payload]);
        for root in contexts.chain(bodies).flatten() {
            root.walk(&mut |class| {
                linkage.header_is_used |=
                    class.location().map(scope_of) == Some(Scope::EventHeader);
            });
        }

        keys.sort_unstable();
        keys.dedup();
        linkage.slot_count = keys.len();
        linkage.packet_slots = keys.partition_point(|(scope, _)| *scope < Scope::EventHeader);
        for (slot, (scope, path)) in keys.into_iter().enumerate() {
            linkage.slots[scope as usize].insert(path.clone(), slot as u32);
        }
        linkage
    }

    /// One procedure that passes over `roots`, reading only what decoding depends on.
    pub fn skip(&self, roots: &[(Scope, &Option<FieldClass>)]) -> Procedure {
        let mut compiler = Compiler::new(self, Scope::PacketHeader, false);
        for (scope, root) in roots {
            compiler.scope = *scope;
            for root in root.iter() {
                compiler.checks_order = self.checks_order_in(root);
                compiler.field(root, 0);
            }
        }
        compiler.finish()
    }

    /// A procedure that stores the members of `root`.
    pub fn store(&self, scope: Scope, root: &FieldClass) -> Procedure {
        let mut compiler = Compiler::new(self, scope, true);
        compiler.checks_order = self.checks_order_in(root);
        compiler.align(root.alignment());
        compiler.members(root.members());
        compiler.finish()
    }

    /// A kernel trace has network headers of the other order, which must not slow all other events.
    fn checks_order_in(&self, root: &FieldClass) -> bool {
        self.checks_order && (!self.has_aligned_roots || partial_orders(root) == [true; 2])
    }

    pub fn is_key(&self, scope: Scope, path: &[Name]) -> bool {
        self.slots[scope as usize].contains_key(path)
    }

    fn slot(&self, location: &FieldLocation) -> u32 {
        self.slots[scope_of(location) as usize][&location.path]
    }

    fn count(&self, length: &Length) -> Count {
        match length {
            Length::Static(count) => Count::Static(*count),
            Length::Dynamic(location) => Count::Slot(self.slot(location)),
        }
    }
}

fn scope_of(location: &FieldLocation) -> Scope {
    let Origin::Scope(scope) = location.origin else {
        unreachable!("parsing makes every location absolute")
    };
    scope
}

/// The layout of array elements that are read on demand, without a cell each.
pub(super) fn packed_element(element: &FieldClass) -> Option<&FixedLength> {
    element.fixed_length().filter(|bits| bits.length <= 64)
}

struct Compiler<'a> {
    linkage: &'a Linkage,
    scope: Scope,
    store: bool,
    /// For the current root.
    checks_order: bool,
    path: Vec<Name>,
    ops: Vec<Op>,
    run: Run,
    /// An alignment that the current run's start is known to have.
    known: u64,
    /// The slots set so far.
    written: Vec<u32>,
}

impl<'a> Compiler<'a> {
    fn new(linkage: &'a Linkage, scope: Scope, store: bool) -> Self {
        let path = Vec::new();
        let ops = Vec::new();
        let written = Vec::new();
        Self {
            linkage,
            scope,
            store,
            checks_order: false,
            path,
            ops,
            run: Run::default(),
            known: 1,
            written,
        }
    }

    fn finish(mut self) -> Procedure {
        self.flush();
        self.ops.into()
    }

    fn flush(&mut self) {
        let run = mem::take(&mut self.run);
        if run.length > 0 {
            self.known = self.known.min(1 << run.length.trailing_zeros());
        }
        if run.mask > 0 || run.length > 0 || !run.spans.is_empty() {
            self.ops.push(Op::Run(run));
        }
    }

    /// Appends `op`, after which the position is known to have the alignment `known`.
    fn push(&mut self, op: Op, known: u64) {
        self.flush();
        self.ops.push(op);
        self.known = self.known.min(known);
    }

    fn align(&mut self, alignment: u64) {
        if alignment <= self.known {
            self.run.length = self.run.length.next_multiple_of(alignment);
            return;
        }
        if self.run.length > 0 || !self.run.spans.is_empty() {
            self.flush();
        }
        self.run.mask = alignment - 1;
        self.known = alignment;
    }

    /// Takes `length` bits of the current run, and returns their offset.
    fn take(&mut self, length: u64) -> u64 {
        let offset = self.run.length;
        self.run.length = offset.saturating_add(length).min(ENDLESS);
        offset
    }

    /// Compiles a procedure of its own, which starts with the alignment `known`.
    fn nested(&mut self, known: u64, compile: impl FnOnce(&mut Self)) -> Procedure {
        let outer = (mem::take(&mut self.ops), mem::take(&mut self.run), self.known);
        self.known = known;
        compile(self);
        self.flush();
        let ops = mem::take(&mut self.ops);
        (self.ops, self.run, self.known) = outer;
        ops.into()
    }

    fn content(&mut self, class: &FieldClass) -> Content {
        fn fields(class: &FieldClass) -> u64 {
            1 + class.members().iter().map(|member| fields(&member.class)).sum::<u64>()
        }
        Content { procedure: self.nested(1, |inner| inner.field(class, 0)), fields: fields(class) }
    }

    fn members(&mut self, members: &[Member]) {
        for (cell, member) in members.iter().enumerate() {
            self.path.push(member.name.clone());
            self.field(&member.class, cell as u32);
            self.path.pop();
        }
    }

    fn field(&mut self, class: &FieldClass, cell: u32) {
        let alignment = class.alignment();
        self.align(alignment);
        match class {
            FieldClass::Integer(integer) => {
                let effects = self.effects(&integer.roles);
                let signed = integer.signed;
                match &integer.bits {
                    Some(bits) => self.number(bits, signed, effects, cell),
                    None => self.push(Op::Leb128 { signed, effects, cell }, 8),
                }
            }
            FieldClass::Boolean(bits) => {
                let effects = self.effects(&[]);
                self.number(bits, false, effects, cell);
            }
            FieldClass::BitArray { bits, .. } | FieldClass::Float { bits, .. } => {
                self.number(bits, false, Box::default(), cell);
            }
            FieldClass::String { length: None, encoding } => {
                self.push(Op::Terminated { unit: encoding.unit() as u8, cell }, 8);
            }
            FieldClass::String { length: Some(length), encoding } => {
                let count = self.linkage.count(length);
                self.packed(count, 8, 8, cell);
                if *encoding != Encoding::Utf8 {
                    self.push(Op::WholeUnits { count, unit: encoding.unit() as u8 }, u64::MAX);
                }
            }
            FieldClass::Blob { length, is_uuid } => {
                self.packed(self.linkage.count(length), 8, 8, cell);
                if *is_uuid && self.scope == Scope::PacketHeader {
                    self.push(Op::Uuid, u64::MAX);
                }
            }
            FieldClass::Structure { members, .. } if !self.store => self.members(members),
            FieldClass::Structure { members, .. } => {
                let body = self.nested(alignment, |inner| inner.members(members));
                self.push(Op::Structure { members: members.len() as u32, body, cell }, 1);
            }
            FieldClass::Array { length, cast_from: Some(unit), .. } => {
                self.packed(self.linkage.count(length), (*unit).into(), (*unit).into(), cell);
            }
            FieldClass::Array { element, length, .. } => {
                self.array(element, self.linkage.count(length), cell);
            }
            FieldClass::Optional { field, selector, ranges } => {
                let ranges = ranges.as_deref().unwrap_or(&[(1, i128::MAX)]);
                self.choice(selector, &[(field, ranges)], true, cell);
            }
            FieldClass::Variant { options, selector } => {
                let options: Vec<_> =
                    options.iter().map(|option| (&option.member.class, &*option.ranges)).collect();
                self.choice(selector, &options, false, cell);
            }
        }
    }

    fn effects(&mut self, roles: &[Role]) -> Box<[Effect]> {
        let slot = self.linkage.slots[self.scope as usize].get(&self.path).copied();
        self.written.extend(slot);
        let roles = roles.iter().map(|&role| match (self.scope, role) {
            (Scope::EventHeader, Role::Timestamp) => Effect::Clock,
            (Scope::EventHeader, Role::EventRecordClassId) => Effect::EventId,
            _ => Effect::Packet(role),
        });
        roles.chain(slot.map(Effect::Slot)).collect()
    }

    fn number(&mut self, bits: &FixedLength, signed: bool, effects: Box<[Effect]>, cell: u32) {
        if self.checks_order && !is_whole_bytes(bits) {
            self.push(Op::Order(bits.byte_order), u64::MAX);
        }
        let offset = self.take(bits.length.into());
        if let Some(bits) = Narrow::new(bits, signed) {
            let number = Number { offset, bits };
            self.run.keys.extend(effects.iter().map(|&effect| (number, effect)));
            self.run.numbers.extend(self.store.then_some((number, cell)));
        } else {
            self.run.spans.extend(self.store.then_some(Span { offset, count: 0, cell }));
            if !effects.is_empty() {
                self.push(Op::WideKey { bits: *bits, signed, effects }, u64::MAX);
            }
        }
    }

    fn packed(&mut self, count: Count, size: u64, stride: u64, cell: u32) {
        if let Count::Static(count) = count {
            let all_but_last = count.saturating_sub(1).saturating_mul(stride);
            let offset = self.take(all_but_last.saturating_add(size * count.min(1)));
            self.run.spans.extend(self.store.then_some(Span { offset, count, cell }));
        } else {
            self.push(
                Op::Packed { count, size, stride, cell },
                1 << (size | stride).trailing_zeros(),
            );
        }
    }

    fn array(&mut self, element: &FieldClass, count: Count, cell: u32) {
        let alignment = element.alignment();
        if let Some(bits) = packed_element(element)
            && (self.store || !self.checks_order || is_whole_bytes(bits))
        {
            let size = u64::from(bits.length);
            return self.packed(count, size, size.next_multiple_of(alignment), cell);
        }
        let element = self.content(element);
        let is_paid_for = |run: &Run| element.fields <= run.length * limits::FIELDS_PER_BIT;
        match &*element.procedure {
            [Op::Run(run)] if !self.store && run.keys.is_empty() && is_paid_for(run) => {
                self.packed(count, run.length, run.length.next_multiple_of(alignment), cell);
            }
            _ => self.push(Op::Array { count, element, cell }, 1),
        }
    }

    fn choice(
        &mut self,
        selector: &FieldLocation,
        options: &[(&FieldClass, &[Range])],
        may_be_empty: bool,
        cell: u32,
    ) {
        let mut sorted: Vec<(Range, u32)> = (options.iter().zip(0..))
            .flat_map(|((_, ranges), index)| ranges.iter().map(move |&range| (range, index)))
            .collect();
        sorted.sort_unstable();
        // Where ranges overlap, the one that starts lower keeps the shared values.
        let mut ranges: Vec<(Range, u32)> = Vec::new();
        for ((low, high), index) in sorted {
            match ranges.last() {
                Some(((_, taken), _)) if *taken >= high => {}
                Some(((_, taken), _)) => ranges.push(((low.max(taken + 1), high), index)),
                None => ranges.push(((low, high), index)),
            }
        }
        let written = self.written.len();
        let options = options.iter().map(|(class, _)| self.content(class)).collect();
        let mut forget = self.written[written..].to_vec();
        forget.sort_unstable();
        forget.dedup();
        let selector = self.linkage.slot(selector);
        let choice = Choice { selector, ranges, options, may_be_empty, forget, cell };
        self.push(Op::Choice(Box::new(choice)), 1);
    }
}
