//! Follows an unoptimized function's prologue, to find its parameters before it has stored them.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};
use ichno_capture::{LocationExpression, machine};

use super::{number, rest, target};
use crate::Binary;

const REACH: usize = 96;
/// These are rcx, rdx, r8 and r9.
const WINDOWS_ARGUMENTS: [u16; 4] = [2, 1, 8, 9];

/// Each register's value, in terms of the function's entry; `None` where it is unknown.
struct Registers([Option<LocationExpression>; 16]);

/// What the function at `address` first puts in the `bytes` at `place`, in terms of its entry.
/// `place` counts from the registers as the prologue leaves them or, with `is_fixed`, as it finds them.
pub(crate) fn first_stored(
    binary: &Binary,
    address: u64,
    place: (u16, i64),
    is_fixed: bool,
    bytes: u8,
) -> Option<LocationExpression> {
    let mut registers =
        Registers(std::array::from_fn(|n| Some(LocationExpression::Register(n as u16))));
    let mut stores = Vec::new();
    let mut factory = InstructionInfoFactory::new();
    for instruction in rest(binary, address).take(REACH) {
        let is_call = instruction.is_call_near() || instruction.is_call_near_indirect();
        if is_call && binary.imports().is_profiling_call(binary, &instruction) {
            continue;
        } else if instruction.flow_control() != FlowControl::Next || target(&instruction).is_some()
        {
            break;
        }
        // Past this, the registers that locate the frame are restored.
        if matches!(instruction.mnemonic(), Mnemonic::Pop | Mnemonic::Leave) {
            break;
        }
        let value = registers.result(&instruction);
        let info = factory.info(&instruction);
        if instruction.op0_kind() == OpKind::Memory && info.op0_access() != OpAccess::Read {
            let at = registers.address(&instruction).and_then(|address| address.offset());
            let size = instruction.memory_size().size() as i64;
            stores.extend(at.map(|(base, offset)| (base, offset..offset + size, value.clone())));
        }
        let stack = registers.0[usize::from(machine::STACK)].clone();
        if instruction.stack_pointer_increment() > 0 || registers.frees_stack(&instruction) {
            break;
        }
        let written = info.used_registers().iter().filter(|used| used.access() != OpAccess::Read);
        for register in written.filter_map(|used| number(used.register())) {
            registers.set(register, None);
        }
        match number(instruction.op0_register()) {
            _ if instruction.mnemonic() == Mnemonic::Push => {
                registers.set(machine::STACK, stack.map(|stack| stack.plus(-8)));
            }
            Some(register) if value.is_some() => registers.set(register, value),
            _ => {}
        }
    }
    let (base, offset) = if is_fixed {
        place
    } else {
        registers.0.get(usize::from(place.0))?.clone()?.plus(place.1).offset()?
    };
    // With `ms_abi`, a function stores its first four arguments in room that its caller has left.
    let is_stored_at_home = WINDOWS_ARGUMENTS.into_iter().zip(1..).any(|(register, word)| {
        let argument = Some(LocationExpression::Register(register));
        offset == 8 * word
            && stores
                .iter()
                .any(|store| store.0 == base && store.1.start == offset && store.2 == argument)
    });
    if base == machine::STACK && offset >= machine::RETURN_BYTES && !is_stored_at_home {
        // The caller put it there.
        return Some(LocationExpression::Register(base).plus(offset).load(bytes));
    }
    let (_, range, value) = stores.into_iter().find(|s| s.0 == base && s.1.contains(&offset))?;
    let lowest = 8 * (offset - range.start) as u32;
    let count = 8 * u32::from(bytes);
    (offset + i64::from(bytes) <= range.end).then_some(value?.bits(lowest, count, false))
}

impl Registers {
    fn get(&self, register: iced_x86::Register) -> Option<LocationExpression> {
        use iced_x86::Register::{AH, BH, CH, DH};
        let number = number(register).filter(|_| ![AH, BH, CH, DH].contains(&register))?;
        self.0[usize::from(number)].clone()
    }

    fn set(&mut self, register: u16, value: Option<LocationExpression>) {
        self.0[usize::from(register)] = value;
    }

    fn frees_stack(&self, instruction: &Instruction) -> bool {
        instruction.mnemonic() == Mnemonic::Add
            && number(instruction.op0_register()) == Some(machine::STACK)
            && instruction.try_immediate(1).is_ok_and(|amount| amount as i64 > 0)
    }

    fn address(&self, instruction: &Instruction) -> Option<LocationExpression> {
        if instruction.memory_index() != iced_x86::Register::None {
            return None;
        }
        Some(self.get(instruction.memory_base())?.plus(instruction.memory_displacement64() as i64))
    }

    /// What it puts in its first operand. Parameters are cut to their size later, so this need not.
    fn result(&self, instruction: &Instruction) -> Option<LocationExpression> {
        let immediate = || Some(instruction.try_immediate(1).ok()? as i64);
        let first = || self.get(instruction.op0_register());
        match instruction.mnemonic() {
            Mnemonic::Mov | Mnemonic::Movzx if instruction.op1_kind() == OpKind::Memory => {
                let address = self.address(instruction)?;
                let (base, offset) = address.offset()?;
                (base == machine::STACK && offset >= machine::RETURN_BYTES)
                    .then(|| address.load(instruction.memory_size().size() as u8))
            }
            Mnemonic::Mov | Mnemonic::Movzx => self.get(instruction.op1_register()),
            Mnemonic::Lea => self.address(instruction),
            Mnemonic::Sub => Some(first()?.plus(immediate()?.wrapping_neg())),
            Mnemonic::Add => Some(first()?.plus(immediate()?)),
            Mnemonic::And if immediate()? == 1 => Some(first()?.bits(0, 1, false)),
            _ => None,
        }
    }
}
