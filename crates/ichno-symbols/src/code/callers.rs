//! Whether a function has an ordinary caller, and would notice another return address.

use foldhash::{HashMap, HashSet};
use iced_x86::{Mnemonic, OpKind, Register};
use ichno_capture::machine;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::{exits, instructions, number};
use crate::Binary;

/// They act for whichever file their return address lies in, or unwind from it.
const CURIOUS: [&str; 7] = [
    "dlopen",
    "dlmopen",
    "dlsym",
    "dlvsym",
    "dl_iterate_phdr",
    "_Unwind_RaiseException",
    "_Unwind_Resume",
];

pub struct Callers<'a> {
    binary: &'a Binary,
    /// The slots that hold the addresses of curious functions.
    slots: HashSet<u64>,
    /// By the start of some code, whether it uses the return address.
    known: HashMap<u64, bool>,
}

impl<'a> Callers<'a> {
    pub fn new(binary: &'a Binary) -> Self {
        let file = binary.file();
        let (symbols, relocations) =
            (file.dynamic_symbol_table(), file.dynamic_relocations().into_iter().flatten());
        let slots = relocations.filter_map(|(slot, relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else { return None };
            CURIOUS
                .contains(&symbols.as_ref()?.symbol_by_index(index).ok()?.name().ok()?)
                .then_some(slot)
        });
        Self { binary, slots: slots.collect(), known: HashMap::default() }
    }

    /// Whether a return address is on top of the stack at `address`, as far as the file tells.
    pub fn is_called(&self, address: u64) -> bool {
        let rows = self.binary.frames().rows(address).unwrap_or_default();
        let first = rows.iter().find(|row| row.code.contains(&address));
        // `makecontext` arranges a return to this one.
        let is_returned_to =
            self.binary.function_at(address).is_some_and(|f| f.symbol == "__start_context");
        (address != self.binary.entry() || address == 0)
            && !is_returned_to
            && first.is_none_or(|row| {
                row.has_caller && row.frame == Some((machine::STACK, machine::RETURN_BYTES))
            })
    }

    /// Whether the function, or one that it ends by jumping to, reads or writes its return address.
    pub fn uses_return_address(&mut self, address: u64) -> bool {
        let (binary, exits) = (self.binary, exits(self.binary, address).unwrap_or_default());
        exits.slots.iter().any(|slot| self.slots.contains(slot))
            || exits.extents.into_iter().any(|extent| {
                *self.known.entry(extent.start).or_insert_with(|| {
                    let rows = binary.frames().rows(extent.start).unwrap_or_default();
                    let mut rows = rows.iter().peekable();
                    instructions(binary, extent).any(|instruction| {
                        while rows.next_if(|row| row.code.end <= instruction.ip()).is_some() {}
                        let Some((base, offset)) = rows.peek().and_then(|row| row.frame) else {
                            return false;
                        };
                        // Padding, an address alone, a fence, and a stack that is being realigned.
                        let harmless = [Mnemonic::Nop, Mnemonic::Lea, Mnemonic::Or, Mnemonic::Push];
                        instruction.memory_displacement64() as i64 == offset - machine::RETURN_BYTES
                            && number(instruction.memory_base()) == Some(base)
                            && instruction.memory_index() == Register::None
                            && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
                            && !harmless.contains(&instruction.mnemonic())
                    })
                })
            })
    }
}
