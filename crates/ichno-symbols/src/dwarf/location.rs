//! Turns a DWARF location into expressions, without a running program.

use gimli::{AttributeValue, DwAt, Expression, Operation, constants as dw};
use ichno_capture::{Arithmetic, LocationExpression, machine};

use super::{Die, Reader, Scope};
use crate::ValueError::{self, OptimizedOut, UnsupportedLocation};

/// A longer expression would be too deep to walk.
const MAX_EXPRESSION_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub(super) enum Location {
    Value(LocationExpression),
    Memory(LocationExpression),
    /// Memory that the prologue has yet to fill; see [`first_stored`](crate::code::first_stored).
    Unstored {
        place: (u16, i64),
        is_fixed: bool,
    },
    /// The parts in order, each with its size in bytes.
    Pieces(Vec<(u64, Location)>),
    Absent(ValueError),
}

impl Location {
    /// The location of the part that begins `offset` bytes into it.
    pub fn part(self, offset: u64) -> Self {
        match self {
            Self::Memory(address) => Self::Memory(address.plus(offset as i64)),
            Self::Unstored { place: (base, start), is_fixed } => {
                Self::Unstored { place: (base, start.wrapping_add(offset as i64)), is_fixed }
            }
            Self::Pieces(pieces) => {
                let mut skip = offset;
                let mut rest = Vec::new();
                for (size, piece) in pieces {
                    if skip < size {
                        rest.push((size - skip, piece.part(skip)));
                    }
                    skip = skip.saturating_sub(size);
                }
                Self::Pieces(rest)
            }
            Self::Value(value) if (1..8).contains(&offset) => {
                Self::Value(value.with(Arithmetic::ShiftRightUnsigned, 8 * offset as i64))
            }
            Self::Value(_) if offset > 0 => Self::Absent(OptimizedOut),
            whole => whole,
        }
    }
}

fn register(number: gimli::Register) -> Result<LocationExpression, ValueError> {
    (number.0 <= machine::COUNTER)
        .then_some(LocationExpression::Register(number.0))
        .ok_or(ValueError::InVectorRegister)
}

impl Scope<'_> {
    /// The expression that holds at this address, and whether it is given for the whole function.
    fn expression(&self, die: Die, name: DwAt) -> Option<(Expression<Reader>, bool)> {
        let value = self.dwarf.own(die, name)?;
        if let Some(expression) = value.exprloc_value() {
            return Some((expression, true));
        }
        let mut list = self.dwarf.unit(die.unit)?.attr_locations(value).ok()??;
        let mut entries = std::iter::from_fn(|| list.next().ok()?);
        let entry = entries.find(|entry| {
            let gimli::Range { begin, end } = entry.range;
            (begin..end).contains(&self.address) || (begin, end) == (self.address, self.address)
        })?;
        Some((entry.data, false))
    }

    pub(super) fn locate(&self, die: Die) -> Location {
        if let Some((_, value)) = self.dwarf.attribute(die, dw::DW_AT_const_value) {
            let number = match value {
                AttributeValue::Sdata(number) => Some(number),
                other => other.udata_value().map(|number| number as i64),
            };
            return number.map_or(Location::Absent(UnsupportedLocation), |n| {
                Location::Value(LocationExpression::Constant(n))
            });
        }
        let Some((expression, is_lasting)) = self.expression(die, dw::DW_AT_location) else {
            return Location::Absent(OptimizedOut);
        };
        let mut is_fixed = false;
        match self.evaluate(die, expression, &mut is_fixed, 0) {
            Ok(Location::Memory(address))
                if is_lasting
                    && self.is_entry
                    && address.any(&|f| matches!(f, LocationExpression::Register(_))) =>
            {
                let unstored = address.offset().map(|place| Location::Unstored { place, is_fixed });
                unstored.unwrap_or(Location::Absent(UnsupportedLocation))
            }
            location => location.unwrap_or_else(Location::Absent),
        }
    }

    /// `is_fixed` is set where the result counts from the canonical frame address.
    fn evaluate(
        &self,
        die: Die,
        expression: Expression<Reader>,
        is_fixed: &mut bool,
        depth: usize,
    ) -> Result<Location, ValueError> {
        let unit = self.dwarf.unit(die.unit).filter(|_| depth < 3).ok_or(UnsupportedLocation)?;
        if gimli::Reader::len(&expression.0) > MAX_EXPRESSION_BYTES {
            return Err(UnsupportedLocation);
        }
        let mut stack = Vec::<LocationExpression>::new();
        let mut pieces = Vec::new();
        let mut value = None;
        let mut operations = expression.operations(unit.encoding());
        let finish = |value: Option<Location>, top: Option<LocationExpression>| {
            value.or(top.map(Location::Memory)).unwrap_or(Location::Absent(OptimizedOut))
        };
        while let Some(operation) = operations.next().or(Err(UnsupportedLocation))? {
            let mut pop = || stack.pop().ok_or(UnsupportedLocation);
            let mut inner =
                |die, expression| match self.evaluate(die, expression, is_fixed, depth + 1)? {
                    Location::Value(expression) | Location::Memory(expression) => Ok(expression),
                    _ => Err(UnsupportedLocation),
                };
            let pushed = match operation {
                Operation::Register { register: number } => {
                    value = Some(register(number).map_or_else(Location::Absent, Location::Value));
                    continue;
                }
                Operation::StackValue => {
                    value = Some(Location::Value(pop()?));
                    continue;
                }
                Operation::Piece { size_in_bits, bit_offset: None } if size_in_bits % 8 == 0 => {
                    pieces.push((size_in_bits / 8, finish(value.take(), stack.pop())));
                    continue;
                }
                Operation::Address { address } => LocationExpression::Address(address),
                Operation::AddressIndex { index } => {
                    LocationExpression::Address(unit.address(index).or(Err(UnsupportedLocation))?)
                }
                Operation::UnsignedConstant { value } => LocationExpression::Constant(value as i64),
                Operation::SignedConstant { value } => LocationExpression::Constant(value),
                Operation::RegisterOffset { register: number, offset, .. } => {
                    register(number)?.plus(offset)
                }
                Operation::FrameOffset { offset } => {
                    let function = self.function.ok_or(UnsupportedLocation)?;
                    let (base, _) = self
                        .expression(function, dw::DW_AT_frame_base)
                        .ok_or(UnsupportedLocation)?;
                    inner(function, base)?.plus(offset)
                }
                Operation::CallFrameCFA => {
                    *is_fixed = true;
                    self.binary.frames().frame(self.address).ok_or(UnsupportedLocation)?
                }
                Operation::EntryValue { expression } if self.is_entry => {
                    inner(die, Expression(expression))?
                }
                Operation::EntryValue { .. }
                | Operation::ImplicitPointer { .. }
                | Operation::ParameterRef { .. } => {
                    return Err(OptimizedOut);
                }
                Operation::TLS => return Err(ValueError::ThreadLocal),
                Operation::Deref { size: size @ 1..=8, space: false, .. } => pop()?.load(size),
                Operation::PlusConstant { value } => pop()?.plus(value as i64),
                Operation::Neg => {
                    LocationExpression::Constant(0).binary(Arithmetic::Subtract, pop()?)
                }
                Operation::Not => pop()?.with(Arithmetic::Xor, -1),
                other => {
                    let operator = arithmetic(&other).ok_or(UnsupportedLocation)?;
                    let right = pop()?;
                    pop()?.binary(operator, right)
                }
            };
            stack.push(pushed);
        }
        Ok(if pieces.is_empty() { finish(value, stack.pop()) } else { Location::Pieces(pieces) })
    }
}

fn arithmetic(operation: &Operation<Reader>) -> Option<Arithmetic> {
    Some(match operation {
        Operation::Plus => Arithmetic::Add,
        Operation::Minus => Arithmetic::Subtract,
        Operation::Mul => Arithmetic::Multiply,
        Operation::And => Arithmetic::And,
        Operation::Or => Arithmetic::Or,
        Operation::Xor => Arithmetic::Xor,
        Operation::Shl => Arithmetic::ShiftLeft,
        Operation::Shr => Arithmetic::ShiftRightUnsigned,
        Operation::Shra => Arithmetic::ShiftRight,
        _ => return None,
    })
}
