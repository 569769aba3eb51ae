//! Follows an unoptimized function's prologue, to find its parameters before it has stored them.

use std::ops::Range;

use ichno_capture::{LocationExpression, machine};

use super::{Flow, flow, native, rest};
use crate::Binary;

const REACH: usize = 96;

/// What a prologue has done so far, in terms of the function's entry.
pub(super) struct Prologue {
    /// `None` where the value is unknown.
    pub registers: [Option<LocationExpression>; machine::COUNTER as usize],
    /// Each has a register, the bytes that are counted from there, and their value.
    stores: Vec<(u16, Range<i64>, Option<LocationExpression>)>,
}

impl Prologue {
    pub fn store(
        &mut self,
        address: Option<LocationExpression>,
        bytes: i64,
        value: Option<LocationExpression>,
    ) {
        if let Some((base, offset)) = address.and_then(|address| address.offset()) {
            self.stores.push((base, offset..offset + bytes, value));
        }
    }

    /// The value at this address, if the caller has put it there.
    pub fn passed(address: LocationExpression, bytes: u8) -> Option<LocationExpression> {
        let (base, offset) = address.offset()?;
        (base == machine::STACK && offset >= machine::RETURN_BYTES).then(|| address.load(bytes))
    }
}

/// What the function at `address` first puts in the `bytes` at `place`, in terms of its entry.
/// `place` counts from the registers as the prologue leaves them or, with `is_fixed`, as it finds them.
pub(crate) fn first_stored(
    binary: &Binary,
    address: u64,
    place: (u16, i64),
    is_fixed: bool,
    bytes: u8,
) -> Option<LocationExpression> {
    let registers = std::array::from_fn(|n| Some(LocationExpression::Register(n as u16)));
    let mut prologue = Prologue { registers, stores: Vec::new() };
    for instruction in rest(binary, address).take(REACH) {
        match flow(&instruction) {
            Flow::Call(_) | Flow::IndirectCall
                if binary.imports().is_profiling_call(binary, &instruction) => {}
            Flow::Next if native::follow_prologue(&mut prologue, &instruction).is_continue() => {}
            _ => break,
        }
    }
    let Prologue { registers, stores } = prologue;
    let (base, offset) = if is_fixed {
        place
    } else {
        registers.get(usize::from(place.0))?.clone()?.plus(place.1).offset()?
    };
    let is_stored_at_home = native::HOMED_ARGUMENTS.into_iter().zip(1..).any(|(register, word)| {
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
