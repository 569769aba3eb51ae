//! The programs that capture hits. Each writes one record to the ring:
//!
//! ```text
//! u64 time │ u32 tid │ u32 pid │ u32 site │ u32 drops so far │ u64 frame
//! │ with details: u64 cpu, 16 bytes of name │ the capture plan's fixed bytes │ a cell for each text
//! ```
//!
//! A record's size must be a constant, so there are two: cells are small unless a text is long.

use std::os::fd::OwnedFd;

use ichno_capture::Arithmetic::*;
use ichno_capture::{CapturePlan, Kind, LocationExpression, SAVES, TEXT_BYTES, VALUES, machine};

use super::assembler::Operand::{Address, Number, Value};
use super::assembler::{Assembler, Helper, Register, STACK};

pub const HEAD_BYTES: usize = 32;
pub const DETAIL_BYTES: usize = 24;
pub const SMALL_CELL: usize = 64;
/// A cookie is the site, the call's entry site and the shape, from its low bits up.
pub const SITE_BITS: u32 = 24;
const NO_WAKEUP: i64 = 1;

const CONTEXT: Register = 6;
const RECORD: Register = 7;
const FAULTS: Register = 8;
/// All ones if the entry's saves were not found.
const UNSAVED: Register = 9;

/// Places on the stack.
const OUTPUTS: i16 = -8 * VALUES as i16;
const OPERANDS: i16 = OUTPUTS - 64;
const SAVED: i16 = OPERANDS - 8 * SAVES as i16;
/// The frame, then the process and the entry site.
const KEY: i16 = SAVED - 16;
const TIME: i16 = KEY - 8;
const IDS: i16 = TIME - 8;
const COOKIE: i16 = IDS - 8;
const READ: i16 = COOKIE - 8;

/// What a probe does. Many probes share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub capture: CapturePlan,
    pub frame: LocationExpression,
    /// Where the probe is in its file, if an expression needs that.
    pub address: u64,
    pub duty: Duty,
    pub is_reported: bool,
    /// The time is taken first, so that a call's duration leaves out the capture at both ends.
    pub is_return: bool,
}

/// To the table of open calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Duty {
    None,
    Open,
    Close,
    /// It is no hit unless the call is in the table.
    CloseIfOpen,
}

pub struct Surroundings<'a> {
    pub ring: &'a OwnedFd,
    pub drops: &'a OwnedFd,
    pub calls: &'a OwnedFd,
    pub has_details: bool,
    /// It may wait for a page, and so read what the program has not touched yet.
    pub is_sleepable: bool,
    /// The device and inode of ichno's pid namespace, unless that is the machine's.
    pub namespace: Option<(u64, u64)>,
}

/// Without a `cookie`, the attachment has one, whose shape is an index into `shapes`.
pub fn program(around: &Surroundings<'_>, shapes: &[&Shape], cookie: Option<u64>) -> Vec<u64> {
    let mut code = Assembler::default();
    code.set(CONTEXT, Value(1));
    match cookie {
        Some(cookie) => code.set(0, Number((cookie & ((1 << (2 * SITE_BITS)) - 1)) as i64)),
        None => code.call(Helper::Cookie, 1, &[]),
    }
    code.store(STACK, COOKIE, 0);
    code.with(ShiftRightUnsigned, 0, 2 * SITE_BITS as i32);
    for (shape, index) in shapes.iter().zip(0..) {
        let other = code.jump_if(0, false, index);
        Emitter { code: &mut code, around, shape }.capture();
        code.land(other);
    }
    code.exit();
    code.0
}

struct Emitter<'a> {
    code: &'a mut Assembler,
    around: &'a Surroundings<'a>,
    shape: &'a Shape,
}

impl Emitter<'_> {
    fn capture(&mut self) {
        let Shape { capture, frame, duty, is_return, .. } = self.shape;
        if *is_return {
            self.stamp();
        }
        self.identify();
        self.code.set(FAULTS, Number(0));
        self.evaluate(frame, None, 0);
        self.code.store(STACK, KEY, 0);
        if *duty != Duty::None {
            self.use_table();
        }
        if !self.shape.is_reported {
            return self.code.exit();
        }
        for (output, index) in capture.outputs.iter().zip(0..) {
            self.evaluate(&output.expression, Some(index), 0);
            self.code.store(STACK, OUTPUTS + 8 * index as i16, 0);
            // Reading a text cannot wait for its pages, but reading a byte can.
            for offset in [0, TEXT_BYTES as i32 - 1]
                .into_iter()
                .filter(|_| output.kind == Kind::Text && self.around.is_sleepable)
            {
                self.code.load(3, STACK, OUTPUTS + 8 * index as i16);
                self.code.with(Add, 3, offset);
                self.code.call(Helper::Read, 1, &[Address(STACK, READ), Number(1)]);
            }
        }
        self.record(SMALL_CELL);
        if capture.texts() > 0 {
            self.record(TEXT_BYTES);
        }
    }

    fn stamp(&mut self) {
        self.code.call(Helper::Time, 1, &[]);
        self.code.store(STACK, TIME, 0);
    }

    fn identify(&mut self) {
        let code = &mut *self.code;
        let found = self.around.namespace.map(|(device, inode)| {
            code.call(
                Helper::IdsInNamespace,
                1,
                &[Number(device as i64), Number(inode as i64), Address(STACK, IDS), Number(8)],
            );
            code.jump_if(0, true, 0)
        });
        code.call(Helper::Ids, 1, &[]);
        code.store(STACK, IDS, 0);
        found.into_iter().for_each(|found| code.land(found));
    }

    fn use_table(&mut self) {
        let (code, calls) = (&mut *self.code, self.around.calls);
        code.load(0, STACK, COOKIE);
        code.with(ShiftRightUnsigned, 0, SITE_BITS as i32);
        code.with(And, 0, (1 << SITE_BITS) - 1);
        code.store_low(STACK, KEY + 8, 0);
        code.load(0, STACK, IDS);
        code.with(ShiftRightUnsigned, 0, 32);
        code.store_low(STACK, KEY + 12, 0);
        (0..SAVES as i16).for_each(|index| code.clear(STACK, SAVED + 8 * index));
        if self.shape.duty == Duty::Open {
            for (save, index) in self.shape.capture.saves.iter().zip(0..) {
                self.evaluate(save, None, 0);
                self.code.store(STACK, SAVED + 8 * index, 0);
            }
            self.code.map(1, calls);
            return self.code.call(
                Helper::Update,
                2,
                &[Address(STACK, KEY), Address(STACK, SAVED), Number(0)],
            );
        }
        code.map(1, calls);
        code.call(Helper::Lookup, 2, &[Address(STACK, KEY)]);
        let is_open = code.jump_if(0, false, 0);
        code.set(UNSAVED, Number(-1));
        let done = (self.shape.duty == Duty::Close).then(|| code.jump());
        if done.is_none() {
            code.exit();
        }
        code.land(is_open);
        for offset in (0..SAVES as i16).map(|index| 8 * index) {
            code.load(1, 0, offset);
            code.store(STACK, SAVED + offset, 1);
        }
        code.map(1, calls);
        code.call(Helper::Delete, 2, &[Address(STACK, KEY)]);
        code.set(UNSAVED, Number(0));
        done.into_iter().for_each(|done| code.land(done));
    }

    /// Sets the output's fault if register 0 is negative. It has no branch, which the verifier would follow.
    fn note_fault(&mut self, output: Option<i32>) {
        if let Some(output) = output {
            self.code.with(ShiftRightUnsigned, 0, 63);
            self.code.with(ShiftLeft, 0, output);
            self.code.combine(Or, FAULTS, 0);
        }
    }

    /// Into register 0, while `held` operands wait on the stack.
    fn evaluate(&mut self, expression: &LocationExpression, output: Option<i32>, held: i16) {
        match expression {
            LocationExpression::Constant(number) => self.code.set(0, Number(*number)),
            LocationExpression::Register(number) => {
                self.code.load(0, CONTEXT, 8 * machine::kernel_index(*number) as i16)
            }
            LocationExpression::Address(address) => {
                self.evaluate(&LocationExpression::Register(machine::COUNTER), output, held);
                self.code.set(1, Number(address.wrapping_sub(self.shape.address) as i64));
                self.code.combine(Add, 0, 1);
            }
            LocationExpression::Load(address, bytes) => {
                self.evaluate(address, output, held);
                self.code.clear(STACK, READ);
                let helper =
                    if self.around.is_sleepable { Helper::Read } else { Helper::ReadWithoutFault };
                self.code.call(
                    helper,
                    1,
                    &[Address(STACK, READ), Number((*bytes).into()), Value(0)],
                );
                self.note_fault(output);
                self.code.load(0, STACK, READ);
            }
            LocationExpression::Binary(operator, both) => {
                self.evaluate(&both[0], output, held);
                self.code.store(STACK, OPERANDS + 8 * held, 0);
                self.evaluate(&both[1], output, held + 1);
                self.code.set(1, Value(0));
                self.code.load(0, STACK, OPERANDS + 8 * held);
                self.code.combine(*operator, 0, 1);
            }
            LocationExpression::Saved(index) => {
                self.code.set(0, Value(UNSAVED));
                self.note_fault(output);
                self.code.load(0, STACK, SAVED + 8 * i16::from(*index));
            }
            LocationExpression::AtEntry(_) => unreachable!("a capture holds it as a save"),
        }
    }

    /// Ends the program, unless a text needs a larger cell.
    fn record(&mut self, cell: usize) {
        let (capture, around) = (&self.shape.capture, self.around);
        let mut at = (HEAD_BYTES + if around.has_details { DETAIL_BYTES } else { 0 }) as i16;
        let mut cell_at = at + capture.fixed_bytes() as i16;
        let code = &mut *self.code;
        code.map(1, around.ring);
        code.call(
            Helper::Reserve,
            2,
            &[Number(i64::from(cell_at) + (cell * capture.texts()) as i64), Number(0)],
        );
        code.map_value(1, around.drops);
        let has_room = code.jump_if(0, false, 0);
        code.set(2, Number(1));
        code.add_atomically(1, 2);
        code.exit();
        code.land(has_room);
        code.set(RECORD, Value(0));
        code.load(0, 1, 0);
        code.store_low(RECORD, 20, 0);
        code.load(0, STACK, COOKIE);
        code.with(And, 0, (1 << SITE_BITS) - 1);
        code.store_low(RECORD, 16, 0);
        if around.has_details {
            code.call(Helper::Cpu, 1, &[]);
            code.store(RECORD, HEAD_BYTES as i16, 0);
            code.call(Helper::Name, 1, &[Address(RECORD, HEAD_BYTES as i16 + 8), Number(16)]);
        }
        let (faults_at, mut too_long, mut copies) = (at, Vec::new(), vec![(IDS, 8), (KEY, 24)]);
        at += 8 * i16::from(capture.can_fault);
        for (output, index) in capture.outputs.iter().zip(0..) {
            let slot = OUTPUTS + 8 * index as i16;
            if output.kind == Kind::Text {
                self.code.load(3, STACK, slot);
                self.code.call(
                    Helper::ReadText,
                    1,
                    &[Address(RECORD, cell_at), Number(cell as i64)],
                );
                too_long
                    .extend((cell < TEXT_BYTES).then(|| self.code.jump_if(0, true, cell as i32)));
                self.note_fault(Some(index));
                cell_at += cell as i16;
            } else {
                copies.push((slot, at));
                at += 8;
            }
        }
        if capture.can_fault {
            self.code.store(RECORD, faults_at, FAULTS);
        }
        if !self.shape.is_return {
            self.stamp();
        }
        let code = &mut *self.code;
        for (slot, at) in copies.into_iter().chain([(TIME, 0)]) {
            code.load(0, STACK, slot);
            code.store(RECORD, at, 0);
        }
        // The reader polls, since waking it would cost the program more than the rest of the probe.
        code.call(Helper::Submit, 1, &[Value(RECORD), Number(NO_WAKEUP)]);
        code.exit();
        if !too_long.is_empty() {
            too_long.into_iter().for_each(|jump| code.land(jump));
            code.call(Helper::Discard, 1, &[Value(RECORD), Number(NO_WAKEUP)]);
        }
    }
}
