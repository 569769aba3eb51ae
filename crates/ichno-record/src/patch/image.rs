//! Builds what one file's patches need: hooks, trampolines, and the jumps to them.

use std::collections::BTreeMap;

use iced_x86::{Code, Encoder, Instruction};
use ichno_capture::patch::*;
use ichno_capture::{CapturePlan, Kind, LocationExpression, TEXT_BYTES};
use ichno_symbols::Binary;
use ichno_symbols::code::{self, Callers, Survey, ends_flow};

use super::windows::{Window, Windows};

const GO: &str = "Go's runtime walks and moves its own stacks";
const STATIC: &str = "the program is linked statically, and loads no library of ichno's";

/// One end of a call, or a mark.
#[derive(Clone, Copy)]
pub struct Capture<'a> {
    pub number: u32,
    pub capture: &'a CapturePlan,
    pub is_reported: bool,
}

#[derive(Clone, Copy)]
pub struct Wish<'a> {
    pub address: u64,
    pub role: u8,
    pub capture: Capture<'a>,
    pub exit: Option<Capture<'a>>,
    pub semaphore: u64,
}

#[derive(Default)]
pub struct Image {
    bytes: Vec<u8>,
    planned_at: u64,
    fixups: Vec<u64>,
    changes: Vec<Change>,
    /// Where each hook is.
    hooks: Vec<(usize, Hook)>,
}

/// Why no function of the file can be patched, if so.
pub fn refusal(binary: &Binary) -> Option<&'static str> {
    match () {
        () if !binary.is_native() || !ichno_capture::machine::IS_X86 => {
            Some("only x86-64 code can be patched")
        }
        () if binary.is_go() => Some(GO),
        () => binary.is_static().then_some(STATIC),
    }
}

impl Image {
    /// With, for each wish, the reason if it is not granted.
    pub fn build(binary: &Binary, wishes: &[Wish<'_>]) -> (Self, Vec<Option<&'static str>>) {
        let mut image =
            Self { planned_at: binary.span().end.next_multiple_of(4096), ..Self::default() };
        let survey = refusal(binary).map_or_else(|| Ok(Survey::new(binary)), Err);
        let survey = survey.and_then(|survey| {
            if survey.is_relocated {
                Err("the loader rewrites this file's code")
            } else {
                Ok(survey)
            }
        });
        let mut windows = match survey {
            Ok(survey) => Windows::new(binary, survey),
            Err(reason) => return (image, vec![Some(reason); wishes.len()]),
        };
        let mut callers = Callers::new(binary);
        let mut reasons: Vec<_> =
            wishes.iter().map(|wish| objection(binary, &mut callers, wish)).collect();
        let mut waiting: Vec<_> =
            (0..wishes.len()).filter(|&index| reasons[index].is_none()).collect();
        waiting.sort_by_key(|&index| wishes[index].address);
        for may_hop in [false, true] {
            waiting.retain(|&index| {
                let covered =
                    windows.cover(wishes[index].address, wishes[index].role != MARK, may_hop);
                reasons[index] = covered.err().map(|reason| reasons[index].unwrap_or(reason));
                covered.is_err()
            });
        }
        image.bytes.resize(size_of::<Head>(), 0);
        let mut hooks = BTreeMap::<u64, Vec<(u8, usize)>>::new();
        for (wish, _) in wishes.iter().zip(&reasons).filter(|(_, reason)| reason.is_none()) {
            hooks.entry(wish.address).or_default().push((wish.role, image.add_hooks(wish)));
            image.changes.extend((wish.semaphore != 0).then_some(Change {
                kind: SEMAPHORE,
                address: wish.semaphore,
                target: 0,
            }));
        }
        hooks.values_mut().for_each(|at_one_place| at_one_place.sort());
        let mut encoder = Encoder::new(64);
        windows
            .all
            .iter()
            .for_each(|(&start, window)| image.add_trampoline(start, window, &hooks, &mut encoder));
        image.bytes.resize(image.bytes.len().next_multiple_of(8), 0);
        (image, reasons)
    }

    fn add_hooks(&mut self, wish: &Wish<'_>) -> usize {
        let (offset, index) = (self.bytes.len(), self.hooks.len());
        let flags = if wish.capture.capture.saves.is_empty() { 0 } else { SAVING };
        self.add_hook(
            Hook { address: wish.address, role: wish.role, flags, ..Hook::default() },
            wish.capture,
        );
        if let Some(exit) = wish.exit {
            self.hooks[index].1.exit = (self.bytes.len() - offset) as u32;
            self.add_hook(
                Hook { address: wish.address, role: RETURN, flags, ..Hook::default() },
                exit,
            );
        }
        offset
    }

    fn add_hook(&mut self, hook: Hook, Capture { number, capture, is_reported }: Capture<'_>) {
        let mut steps = Vec::new();
        let saves =
            capture.saves.iter().zip(0..).map(|(expression, index)| (expression, SAVE, index));
        let outputs = capture.outputs.iter().zip(0..).map(|(output, index)| {
            (&output.expression, if output.kind == Kind::Text { TEXT } else { NUMBER }, index)
        });
        let mut all: Vec<_> = saves.chain(outputs).collect();
        all.sort_by_key(|(_, code, _)| *code);
        for (expression, code, operand) in all {
            postfix(expression, &mut steps);
            steps.push(Step { code, operand });
        }
        let flags = hook.flags
            | if is_reported { REPORTED } else { 0 }
            | if capture.can_fault { CAN_FAULT } else { 0 };
        let (offset, size) = (
            self.bytes.len(),
            (HIT_BYTES + capture.fixed_bytes() + TEXT_BYTES * capture.texts()) as u32,
        );
        self.hooks.push((
            offset,
            Hook { number, offset: offset as u32, size, steps: steps.len() as u16, flags, ..hook },
        ));
        self.bytes.resize(offset + size_of::<Hook>(), 0);
        self.bytes.extend(steps.iter().flat_map(Plain::bytes));
    }

    /// Appends `code` and the distance from its end to an offset in the image.
    fn refer(&mut self, code: &[u8], offset: i64) {
        self.bytes.extend(code);
        self.bytes.extend(((offset - (self.bytes.len() as i64 + 4)) as i32).to_ne_bytes());
    }

    /// The same, to an address of the file.
    fn refer_to_file(&mut self, code: &[u8], address: u64) {
        self.refer(code, address.wrapping_sub(self.planned_at) as i64);
        self.fixups.push(self.bytes.len() as u64 - 4);
    }

    fn add_trampoline(
        &mut self,
        start: u64,
        window: &Window,
        hooks: &BTreeMap<u64, Vec<(u8, usize)>>,
        encoder: &mut Encoder,
    ) {
        self.bytes.resize(self.bytes.len().next_multiple_of(16), 0xCC);
        self.changes.push(Change {
            kind: LONG_JUMP,
            address: window.island.unwrap_or(start),
            target: self.bytes.len() as u64,
        });
        self.changes.extend(window.island.map(|target| Change {
            kind: SHORT_JUMP,
            address: start,
            target,
        }));
        for instruction in &window.instructions {
            for &(role, hook) in hooks.get(&instruction.ip()).into_iter().flatten() {
                // lea rsp, [rsp-128]; pushfq. In the middle of a function, the red zone and flags are in use.
                self.bytes.extend(if role == MARK {
                    &b"\x48\x8D\x64\x24\x80\x9C"[..]
                } else {
                    &[]
                });
                // push rax; lea rax, [hook]; call [routine]; pop rax
                self.refer(b"\x50\x48\x8D\x05", hook as i64);
                self.refer(b"\xFF\x15", 0);
                self.bytes.push(0x58);
                // popfq; lea rsp, [rsp+128]
                self.bytes.extend(if role == MARK {
                    &b"\x9D\x48\x8D\xA4\x24\x80\0\0\0"[..]
                } else {
                    &[]
                });
            }
            self.relocate(*instruction, encoder);
        }
        if window
            .instructions
            .last()
            .is_some_and(|last| !ends_flow(last) || !last.is_stack_instruction())
        {
            self.refer_to_file(b"\xE9", window.end());
        }
    }

    fn relocate(&mut self, mut instruction: Instruction, encoder: &mut Encoder) {
        if instruction.is_call_near() || instruction.is_call_near_indirect() {
            // The callee returns straight to the file, where the unwinder knows the way.
            // push rax; push rax; lea rax, [next]; mov [rsp+8], rax; pop rax
            self.refer_to_file(b"\x50\x50\x48\x8D\x05", instruction.next_ip());
            self.bytes.extend(b"\x48\x89\x44\x24\x08\x58");
            instruction.set_code(if instruction.is_call_near() {
                Code::Jmp_rel32_64
            } else {
                Code::Jmp_rm64
            });
        }
        instruction.as_near_branch();
        let at = self.bytes.len();
        encoder
            .encode(&instruction, self.planned_at + at as u64)
            .expect("it was decoded, and the image is near");
        let (offsets, mut encoded) = (encoder.get_constant_offsets(), encoder.take_buffer());
        self.bytes.append(&mut encoded);
        encoder.set_buffer(encoded);
        if instruction.is_ip_rel_memory_operand() {
            self.fixups.push((at + offsets.displacement_offset()) as u64);
        } else if code::target(&instruction).is_some() {
            self.fixups.push(self.bytes.len() as u64 - 4);
        }
    }

    /// What is sent to the program. `classes` are those of returns' hits and of all others'.
    pub fn encode(mut self, [exits, others]: [u16; 2]) -> (Reply, Vec<u8>) {
        for (offset, hook) in self.hooks {
            let hook = Hook { class: if hook.role == RETURN { exits } else { others }, ..hook };
            self.bytes[offset..][..size_of::<Hook>()].copy_from_slice(hook.bytes());
        }
        let [image_bytes, fixups, changes] =
            [self.bytes.len(), self.fixups.len(), self.changes.len()].map(|count| count as u64);
        self.bytes.extend(self.fixups.iter().flat_map(|fixup| fixup.to_ne_bytes()));
        self.bytes.extend(self.changes.iter().flat_map(Plain::bytes));
        (
            Reply {
                image_bytes,
                planned_at: self.planned_at,
                fixups,
                changes,
                trial_class: u64::from(others) + 1,
            },
            self.bytes,
        )
    }
}

fn objection(binary: &Binary, callers: &mut Callers<'_>, wish: &Wish<'_>) -> Option<&'static str> {
    match wish.role {
        ENTRY if !callers.is_called(wish.address) => Some("it is not entered by a call"),
        ENTRY if code::loops_to_start(binary, wish.address) => {
            Some("a loop jumps to its first byte")
        }
        ENTRY if wish.exit.is_some() && callers.uses_return_address(wish.address) => {
            Some("it uses its own return address")
        }
        _ => None,
    }
}

fn postfix(expression: &LocationExpression, steps: &mut Vec<Step>) {
    expression.operands().iter().for_each(|operand| postfix(operand, steps));
    let (code, operand) = match expression {
        LocationExpression::Constant(number) => (CONSTANT, *number),
        LocationExpression::Register(number) => (REGISTER, (*number).into()),
        LocationExpression::Address(address) => (ADDRESS, *address as i64),
        LocationExpression::Load(_, bytes) => (LOAD, (*bytes).into()),
        LocationExpression::Binary(operator, _) => (BINARY, *operator as i64),
        LocationExpression::Saved(index) => (SAVED, (*index).into()),
        LocationExpression::AtEntry(_) => unreachable!("a capture holds it as a save"),
    };
    steps.push(Step { code, operand });
}
