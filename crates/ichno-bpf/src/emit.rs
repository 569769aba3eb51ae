//! The programs that capture hits. Each writes one record to the ring:
//!
//! ```text
//! Head │ with details: Details │ the capture plan's fixed bytes │ a cell for each text
//! ```
//!
//! A record's size must be a constant, so there are two: cells are small unless a text is long.

use std::mem::offset_of;

use aya_obj::generated::{BPF_ANY, BPF_NOEXIST, BPF_RB_NO_WAKEUP, bpf_insn};
use ichno_capture::Arithmetic::*;
use ichno_capture::routine::{self, Frame, Phase, Routine, SAVED_WORDS, Step, StepId};
use ichno_capture::{Kind, LocationExpression, SAVES, TAIL_CALL, TEXT_ROOM, VALUES, machine};
use zerocopy::FromBytes;

use crate::assembler::Operand::{Address, FirstValue, Map, Number, Value};
use crate::assembler::*;
use crate::maps::{Counters, Drops, Maps};
use crate::shape::{Moment, SITE_BITS, Shape, TableUse};
use crate::steps::{self, CONTEXT, Leaves, Steps};

pub const SMALL_CELL: usize = 64;

#[repr(C)]
#[derive(Clone, Copy, FromBytes)]
pub struct Head {
    pub time: u64,
    pub tid: u32,
    pub pid: u32,
    pub site: u32,
    /// The low bits of how many of this thread's hits have been dropped.
    pub drops: u32,
    pub frame: u64,
    pub goroutine: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes)]
pub struct Details {
    pub cpu: u64,
    pub name: [u8; 16],
}

const RECORD: Register = steps::MEMORY;
const FAULTS: Register = 8;
/// All ones if the entry's saves were not found.
const UNSAVED: Register = 9;

/// These are places on the stack.
const OUTPUTS: i16 = -8 * VALUES as i16;
const OPERANDS: i16 = OUTPUTS - 64;
const SAVED: i16 = OPERANDS - 8 * SAVES as i16;
/// The frame with its salt, then the entry site and the process.
const KEY: i16 = SAVED - 16;
const FRAME: i16 = KEY - 8;
const GOROUTINE: i16 = FRAME - 8;
const TIME: i16 = GOROUTINE - 8;
const IDS: i16 = TIME - 8;
const COOKIE: i16 = IDS - 8;
const DROPS: i16 = COOKIE - 8;
const SCRATCH: i16 = DROPS - 8;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub maps: &'a Maps,
    pub has_details: bool,
    /// It may wait for a page, and so read what the program has not touched yet.
    pub is_sleepable: bool,
    /// Only this process's hits count, and not those of every member of the target.
    pub pid: Option<u32>,
}

/// Without a `cookie`, the attachment has one, whose shape is an index into `shapes`.
pub fn program(context: Context<'_>, shapes: &[Shape], cookie: Option<u64>) -> Vec<bpf_insn> {
    let mut code = Assembler::default();
    code.set(CONTEXT, Value(1));
    match cookie {
        Some(cookie) => code.set(0, Number((cookie & ((1 << (2 * SITE_BITS)) - 1)) as i64)),
        None => code.call(BPF_FUNC_get_attach_cookie, &[]),
    }
    code.store(STACK, COOKIE, 0);
    code.with(ShiftRightUnsigned, 0, 2 * SITE_BITS as i32);
    for (shape, index) in shapes.iter().zip(0..) {
        let other = code.jump_unless(0, index);
        Emitter { code: &mut code, context, shape }.capture();
        code.land(other);
    }
    code.exit();
    code.0
}

struct Emitter<'a> {
    code: &'a mut Assembler,
    context: Context<'a>,
    shape: &'a Shape,
}

impl Emitter<'_> {
    fn capture(&mut self) {
        let shape = self.shape;
        if shape.moment != Moment::Other {
            self.stamp();
        }
        self.identify();
        self.code.set(FAULTS, Number(0));
        if let Some(condition) = &shape.condition {
            self.evaluate(condition, None, 0);
            self.code.exit_if_zero(0);
        }
        self.evaluate_into(FRAME, Some(&shape.frame));
        if shape.table_use != TableUse::None {
            self.use_table();
        }
        if let Some(routine) = &shape.capture.routine {
            return self.routine(routine);
        }
        if !shape.is_reported {
            return self.code.exit();
        }
        self.evaluate_into(GOROUTINE, shape.goroutine.as_ref());
        for (output, index) in shape.capture.outputs.iter().zip(0..) {
            let slot = OUTPUTS + 8 * index as i16;
            self.evaluate(&output.expression, Some(index), 0);
            self.code.store(STACK, slot, 0);
            if output.kind == Kind::Text && self.context.is_sleepable {
                self.touch_text(slot);
            }
        }
        self.look_up_drops();
        self.record(SMALL_CELL);
        if shape.capture.texts() > 0 {
            self.record(TEXT_ROOM);
        }
    }

    /// The record is the routine's memory, so it is reserved first, and given back if it is not wanted.
    fn routine(&mut self, routine: &(Routine, Frame)) {
        let Context { maps, has_details, .. } = self.context;
        let calls = [
            Map(&maps.routine_calls),
            Address(STACK, KEY),
            Address(STACK, OUTPUTS),
            Number(BPF_ANY.into()),
        ];
        let saved = routine.0.saved();
        self.evaluate_into(GOROUTINE, self.shape.goroutine.as_ref());
        self.look_up_drops();
        if !saved.is_empty() {
            self.code.call(BPF_FUNC_map_lookup_elem, &calls[..2]);
            self.code.exit_if_zero(0);
            for offset in (0..saved.len() as i16).map(|index| 8 * index) {
                self.code.load(1, 0, offset);
                self.code.store(STACK, OUTPUTS + offset, 1);
            }
            self.code.call(BPF_FUNC_map_delete_elem, &calls[..2]);
        }
        let start = size_of::<Head>() + if has_details { size_of::<Details>() } else { 0 };
        self.reserve(start + steps::private_bytes(&routine.1) + steps::delivered_bytes(&routine.1));
        let mut leaves = Trap { shape: self.shape, saved };
        let mut steps = Steps::new(self.code, routine, start, 0);
        steps.emit(Phase::Tests, &mut leaves);
        steps.emit(Phase::Keeping, &mut leaves);
        if !routine.0.saves.is_empty() {
            for index in 0..SAVED_WORDS {
                steps.fetch(0, routine.0.saves.get(index).copied().unwrap_or(StepId::FALSE));
                steps.code.store(STACK, OUTPUTS + 8 * index as i16, 0);
            }
            steps.code.call(BPF_FUNC_map_update_elem, &calls);
        }
        let record = [Value(RECORD), Number(BPF_RB_NO_WAKEUP as i64)];
        steps.fetch(0, routine.0.guard);
        let is_wanted = steps.code.jump_unless(0, 0);
        steps.code.call(BPF_FUNC_ringbuf_discard, &record);
        steps.code.exit();
        steps.code.land(is_wanted);
        steps.emit(Phase::Outputs, &mut leaves);
        self.write_head();
        self.code.call(BPF_FUNC_ringbuf_submit, &record);
        self.code.exit();
    }

    /// Ends the program if the ring is full.
    fn reserve(&mut self, bytes: usize) {
        self.code.call(
            BPF_FUNC_ringbuf_reserve,
            &[Map(&self.context.maps.hits), Number(bytes as i64), Number(0)],
        );
        let has_room = self.code.jump_unless(0, 0);
        self.drop_hit();
        self.code.land(has_room);
        self.code.set(RECORD, Value(0));
    }

    fn stamp(&mut self) {
        self.code.call(BPF_FUNC_ktime_get_ns, &[]);
        self.code.store(STACK, TIME, 0);
    }

    /// Ends the program for a thread that is not wanted.
    fn identify(&mut self) {
        let Context { maps, pid, .. } = self.context;
        maps.emit_ids(self.code, IDS);
        let Some(pid) = pid else { return maps.emit_member_check(self.code, IDS, SCRATCH) };
        // Older kernels run each process's return probe for the returns of all the others too.
        self.code.load(0, STACK, IDS);
        self.code.with(ShiftRightUnsigned, 0, 32);
        let is_own = self.code.jump_if(0, pid as i32);
        self.code.exit();
        self.code.land(is_own);
    }

    /// Reading a text cannot wait for its pages, but reading a byte can.
    fn touch_text(&mut self, slot: i16) {
        for offset in [0, TEXT_ROOM as i16 - 1] {
            self.code.load(0, STACK, slot);
            self.code.call(
                BPF_FUNC_copy_from_user,
                &[Address(STACK, SCRATCH), Number(1), Address(0, offset)],
            );
        }
    }

    fn use_table(&mut self) {
        let shape = self.shape;
        let calls = Map(&self.context.maps.calls);
        self.evaluate_into(KEY, shape.salt.as_ref());
        let code = &mut *self.code;
        code.load(0, STACK, KEY);
        code.load(1, STACK, FRAME);
        code.combine(Add, 0, 1);
        code.store(STACK, KEY, 0);
        code.load(0, STACK, COOKIE);
        code.with(ShiftRightUnsigned, 0, SITE_BITS as i32);
        code.with(And, 0, (1 << SITE_BITS) - 1);
        code.store_low(STACK, KEY + 8, 0);
        code.load(0, STACK, IDS);
        code.with(ShiftRightUnsigned, 0, 32);
        code.store_low(STACK, KEY + 12, 0);
        if shape.table_use == TableUse::Open {
            for index in 0..SAVES {
                self.evaluate_into(SAVED + 8 * index as i16, shape.capture.saves.get(index));
            }
            let arguments =
                [calls, Address(STACK, KEY), Address(STACK, SAVED), Number(BPF_ANY.into())];
            return self.code.call(BPF_FUNC_map_update_elem, &arguments);
        }
        let offsets = (0..SAVES as i16).map(|index| 8 * index);
        for offset in offsets.clone() {
            code.clear(STACK, SAVED + offset);
        }
        code.call(BPF_FUNC_map_lookup_elem, &[calls, Address(STACK, KEY)]);
        if shape.table_use == TableUse::CloseIfOpen {
            code.exit_if_zero(0);
        }
        code.set(UNSAVED, Number(-1));
        let is_absent = code.jump_if(0, 0);
        for offset in offsets {
            code.load(1, 0, offset);
            code.store(STACK, SAVED + offset, 1);
        }
        code.call(BPF_FUNC_map_delete_elem, &[calls, Address(STACK, KEY)]);
        code.set(UNSAVED, Number(0));
        code.land(is_absent);
    }

    /// Sets the output's fault if register 0 is negative. It has no branch, which the verifier would follow.
    fn note_fault(&mut self, output: Option<i32>) {
        if let Some(output) = output {
            self.code.with(ShiftRightUnsigned, 0, 63);
            self.code.with(ShiftLeft, 0, output);
            self.code.combine(Or, FAULTS, 0);
        }
    }

    /// Without an expression, the place gets 0.
    fn evaluate_into(&mut self, place: i16, expression: Option<&LocationExpression>) {
        self.evaluate(expression.unwrap_or(&LocationExpression::Constant(0)), None, 0);
        self.code.store(STACK, place, 0);
    }

    /// Into register 0, while `held` operands wait on the stack.
    fn evaluate(&mut self, expression: &LocationExpression, output: Option<i32>, held: i16) {
        match expression {
            LocationExpression::Constant(number) => self.code.set(0, Number(*number)),
            LocationExpression::Register(number) => {
                self.code.load(0, CONTEXT, 8 * machine::kernel_index(*number) as i16);
            }
            LocationExpression::Address(address) => {
                self.evaluate(&LocationExpression::Register(machine::COUNTER), output, held);
                self.code.set(1, Number(address.wrapping_sub(self.shape.address) as i64));
                self.code.combine(Add, 0, 1);
            }
            LocationExpression::Load(address, bytes) => {
                self.evaluate(address, output, held);
                self.code.clear(STACK, SCRATCH);
                let helper = if self.context.is_sleepable {
                    BPF_FUNC_copy_from_user
                } else {
                    BPF_FUNC_probe_read_user
                };
                self.code
                    .call(helper, &[Address(STACK, SCRATCH), Number((*bytes).into()), Value(0)]);
                self.note_fault(output);
                self.code.load(0, STACK, SCRATCH);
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
            LocationExpression::AtEntry(_) | LocationExpression::Step(_) => {
                unreachable!("no capture plan holds it")
            }
        }
    }

    /// The thread's own count is looked up only once any thread has dropped a hit.
    fn look_up_drops(&mut self) {
        let maps = self.context.maps;
        let code = &mut *self.code;
        code.set(0, FirstValue(&maps.counters));
        code.load(0, 0, offset_of!(Counters, dropped) as i16);
        let has_none = code.jump_if(0, 0);
        code.call(BPF_FUNC_map_lookup_elem, &[Map(&maps.drops), Address(STACK, IDS)]);
        let is_absent = code.jump_if(0, 0);
        code.load(0, 0, offset_of!(Drops, count) as i16);
        code.land(has_none);
        code.land(is_absent);
        code.store(STACK, DROPS, 0);
    }

    /// Counts a hit that has found the ring full, and ends the program.
    fn drop_hit(&mut self) {
        /// The operands are done with, so their place serves for a new entry.
        const FRESH: i16 = OPERANDS;
        let maps = self.context.maps;
        let drops = Map(&maps.drops);
        self.stamp();
        let code = &mut *self.code;
        code.count(&maps.counters, offset_of!(Counters, dropped));
        code.load(RECORD, STACK, TIME);
        code.call(BPF_FUNC_map_lookup_elem, &[drops, Address(STACK, IDS)]);
        let is_first = code.jump_if(0, 0);
        code.load(1, 0, offset_of!(Drops, count) as i16);
        code.with(Add, 1, 1);
        code.store(0, offset_of!(Drops, last_ns) as i16, RECORD);
        code.store(0, offset_of!(Drops, count) as i16, 1);
        code.exit();
        code.land(is_first);
        code.set(1, Number(1));
        code.store(STACK, FRESH + offset_of!(Drops, count) as i16, 1);
        code.store(STACK, FRESH + offset_of!(Drops, first_ns) as i16, RECORD);
        code.store(STACK, FRESH + offset_of!(Drops, last_ns) as i16, RECORD);
        let arguments =
            [drops, Address(STACK, IDS), Address(STACK, FRESH), Number(BPF_NOEXIST.into())];
        code.call(BPF_FUNC_map_update_elem, &arguments);
        code.exit_if_zero(0);
        code.count(&maps.counters, offset_of!(Counters, unattributed));
        code.exit();
    }

    /// Ends the program, unless a text needs a larger cell.
    fn record(&mut self, cell: usize) {
        let shape = self.shape;
        let capture = &shape.capture;
        let faults_at = (size_of::<Head>()
            + if self.context.has_details { size_of::<Details>() } else { 0 })
            as i16;
        let mut number_at = faults_at + 8 * i16::from(capture.can_fault);
        let mut cell_at = faults_at + capture.fixed_bytes() as i16;
        self.reserve(cell_at as usize + cell * capture.texts());
        let mut too_long = Vec::new();
        for (output, index) in capture.outputs.iter().zip(0..) {
            self.code.load(0, STACK, OUTPUTS + 8 * index as i16);
            if output.kind == Kind::Text {
                self.code.call(
                    BPF_FUNC_probe_read_user_str,
                    &[Address(RECORD, cell_at), Number(cell as i64), Value(0)],
                );
                too_long.extend((cell < TEXT_ROOM).then(|| self.code.jump_if(0, cell as i32)));
                self.note_fault(Some(index));
                cell_at += cell as i16;
            } else {
                self.code.store(RECORD, number_at, 0);
                number_at += 8;
            }
        }
        if capture.can_fault {
            self.code.store(RECORD, faults_at, FAULTS);
        }
        self.write_head();
        // The reader polls, since waking it would cost the program more than the rest of the probe.
        let no_wakeup = Number(BPF_RB_NO_WAKEUP as i64);
        self.code.call(BPF_FUNC_ringbuf_submit, &[Value(RECORD), no_wakeup]);
        self.code.exit();
        if !too_long.is_empty() {
            self.code.land_all(too_long);
            self.code.call(BPF_FUNC_ringbuf_discard, &[Value(RECORD), no_wakeup]);
        }
    }

    fn write_head(&mut self) {
        let code = &mut *self.code;
        code.load(0, STACK, DROPS);
        code.store_low(RECORD, offset_of!(Head, drops) as i16, 0);
        code.load(0, STACK, COOKIE);
        code.with(And, 0, (1 << SITE_BITS) - 1);
        if self.shape.moment == Moment::TailCall {
            code.with(Or, 0, TAIL_CALL as i32);
        }
        code.store_low(RECORD, offset_of!(Head, site) as i16, 0);
        if self.context.has_details {
            let member = |offset: usize| (size_of::<Head>() + offset) as i16;
            code.call(BPF_FUNC_get_smp_processor_id, &[]);
            code.store(RECORD, member(offset_of!(Details, cpu)), 0);
            code.call(
                BPF_FUNC_get_current_comm,
                &[Address(RECORD, member(offset_of!(Details, name))), Number(16)],
            );
        }
        if self.shape.moment == Moment::Other {
            self.stamp();
        }
        let copies = [
            (IDS, offset_of!(Head, tid)),
            (FRAME, offset_of!(Head, frame)),
            (GOROUTINE, offset_of!(Head, goroutine)),
            (TIME, offset_of!(Head, time)),
        ];
        for (slot, offset) in copies {
            self.code.load(0, STACK, slot);
            self.code.store(RECORD, offset as i16, 0);
        }
    }
}

/// What a routine reads of a thread that has hit a uprobe.
struct Trap<'a> {
    shape: &'a Shape,
    saved: Vec<StepId>,
}

impl Leaves for Trap<'_> {
    fn emit(&mut self, code: &mut Assembler, step: Step, cell: i16) {
        let register = |code: &mut Assembler, number| {
            code.load(0, CONTEXT, 8 * machine::kernel_index(number) as i16)
        };
        match step {
            Step::Register(machine::STACK) if self.shape.is_before_return => {
                register(code, machine::STACK);
                code.with(Add, 0, machine::RETURN_BYTES as i32);
            }
            Step::Register(machine::COUNTER) if self.shape.is_before_return && machine::IS_ARM => {
                register(code, machine::RETURN_COLUMN);
            }
            Step::Register(machine::COUNTER) if self.shape.is_before_return => {
                register(code, machine::STACK);
                code.call(BPF_FUNC_probe_read_user, &[Address(RECORD, cell), Number(8), Value(0)]);
                code.load(0, RECORD, cell);
            }
            Step::Register(number) => register(code, number),
            Step::Address(address) => {
                register(code, machine::COUNTER);
                code.set(1, Number(address.wrapping_sub(self.shape.address) as i64));
                code.combine(Add, 0, 1);
            }
            Step::Saved(of_entry) => {
                let index =
                    self.saved.iter().position(|&known| known == of_entry).expect("it is listed");
                code.load(0, STACK, OUTPUTS + 8 * index as i16);
            }
            Step::Context(routine::Context::Ids) => code.load(0, STACK, IDS),
            other => unreachable!("only the kernel's own probe points have {other:?}"),
        }
    }
}
