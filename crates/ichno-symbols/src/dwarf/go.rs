//! Finds a Go function's parameters and results from their types. The locations in Go's DWARF are
//! often missing or wrong at a function's entry, and absent at its return.

use gimli::{AttributeValue, constants as dw};
use ichno_capture::LocationExpression;
use ichno_capture::machine::{self, Convention};

use super::location::Location;
use super::types::{Shape, Type};
use super::{Die, Dwarf, Scope, Variable};
use crate::ValueError;
use crate::go::abi::{self, Layout, Place, Scalar};

/// How many parts of one type are visited. Damaged types may contain themselves.
const MAX_PARTS: usize = 10_000;
/// From Go 1.20 on, a generic method's dictionary follows its receiver. Before, it came first.
const RECEIVER_FIRST_SINCE: u32 = 20;
/// Go 1.17 does not describe results that stay in registers, so the order of the rest is unknown.
const OMITS_RESULTS: u32 = 17;

pub(super) struct Signature {
    pub parameters: Vec<Variable>,
    pub results: Vec<Variable>,
    /// The debug information lists every parameter and result.
    pub is_complete: bool,
}

impl Scope<'_> {
    /// Parameters are located as at the entry, and results as just after the return.
    pub(super) fn go_signature(&self, function: Die) -> Signature {
        let mut signature = self.dwarf.declared_signature(function);
        if let Err(reason) = self.locate_signature(function, &mut signature) {
            for variable in signature.parameters.iter_mut().chain(&mut signature.results) {
                variable.location.get_or_insert(Location::Absent(reason.clone()));
            }
        }
        if self.binary.go().is_some_and(|go| go.release == OMITS_RESULTS)
            && self.binary.convention(self.address) != Ok(Convention::GoStack)
        {
            signature.results.clear();
            signature.is_complete = false;
        }
        signature
    }

    /// Locates as much of the signature as is certain. The error says why the rest is not.
    fn locate_signature(&self, function: Die, signature: &mut Signature) -> Result<(), ValueError> {
        let convention = self.binary.convention(self.address)?;
        let go = self.binary.go().ok_or(ValueError::GoConventionUnknown)?;
        let layouts = |variables: &[Variable]| {
            let layouts = variables.iter().map(|variable| self.dwarf.go_layout(variable.die));
            layouts.collect::<Option<Vec<_>>>().ok_or(ValueError::UnsupportedLocation)
        };
        let mut arguments = layouts(&signature.parameters)?;
        let results = layouts(&signature.results)?;
        let is_listed = signature.parameters.iter().any(|parameter| parameter.name == ".dict");
        let dictionary =
            dictionary_index(&self.dwarf.name(function).unwrap_or_default(), go.release)
                .filter(|&index| !is_listed && index <= arguments.len());
        if let Some(index) = dictionary {
            arguments.insert(index, Layout::pointer());
        }
        let mut assigned =
            abi::assign(convention, &arguments, &results).ok_or(ValueError::UnsupportedLocation)?;
        if let Some(index) = dictionary {
            assigned.arguments.remove(index);
        }

        // Older compilers leave out parameters that are unnamed or `_`, which moves the others.
        // The runtime's size of the argument area reveals that, unless one hides in its padding.
        let mut parameters = signature.parameters.iter().zip(&assigned.arguments);
        let is_disputed = assigned.has_padding
            && parameters.any(|(parameter, place)| self.disputes(parameter, place));
        let declared_bytes = go.argument_bytes(self.address).map(|bytes| bytes.next_multiple_of(8));
        signature.is_complete = declared_bytes == Some(assigned.bytes) && !is_disputed;

        for (result, place) in signature.results.iter_mut().zip(assigned.results) {
            // The registers of results do not depend on the arguments.
            if signature.is_complete || matches!(place, Place::Registers(_)) {
                result.location = Some(location(place, convention, machine::RETURN_BYTES));
            }
        }
        if !signature.is_complete {
            return Err(ValueError::GoSignatureIncomplete);
        }
        for (parameter, place) in signature.parameters.iter_mut().zip(assigned.arguments) {
            parameter.location = Some(location(place, convention, 0));
        }
        Ok(())
    }

    /// Whether the compiler puts a one-register parameter in another register than `place`.
    fn disputes(&self, parameter: &Variable, place: &Place) -> bool {
        match (self.locate(parameter.die), place) {
            (Location::Value(LocationExpression::Register(stated)), Place::Registers(scalars)) => {
                matches!(scalars[..], [(_, Some(assigned))] if assigned != stated)
            }
            _ => false,
        }
    }
}

impl Dwarf {
    /// Go describes a result as a parameter that the function may change.
    pub(super) fn is_go_result(&self, die: Die) -> bool {
        let flag = self.attribute(die, dw::DW_AT_variable_parameter);
        matches!(flag, Some((_, AttributeValue::Flag(true))))
    }

    fn declared_signature(&self, function: Die) -> Signature {
        let mut parameters: Vec<Variable> = Vec::new();
        let mut results: Vec<Variable> = Vec::new();
        for die in self.children(function) {
            if self.tag(die) != dw::DW_TAG_formal_parameter {
                continue;
            }
            let name = self.name(die).unwrap_or_default();
            let is_parameter = !self.is_go_result(die);
            let list = if is_parameter { &mut parameters } else { &mut results };
            // A function that defers a call has each of its unnamed results listed twice.
            if name == "_" || list.iter().all(|known| known.name != name) {
                list.push(Variable { name, is_parameter, die, location: None });
            }
        }
        Signature { parameters, results, is_complete: false }
    }

    fn go_layout(&self, variable: Die) -> Option<Layout> {
        let whole = Type::Described(self.type_of(variable));
        let size = self.size(&whole)?;
        let mut alignment = 1;
        let mut scalars = Vec::new();
        let mut has_long_array = false;
        // The offset is `None` within an empty array, whose elements only count for the alignment.
        let mut pending = vec![(whole, Some(0_u64))];
        for _ in 0..MAX_PARTS {
            let Some((of, offset)) = pending.pop() else {
                return Some(Layout {
                    size,
                    alignment,
                    scalars: (!has_long_array).then_some(scalars),
                });
            };
            let mut add = |within: u64, size: u64, is_float| {
                alignment = alignment.max(size.min(8));
                let offset = offset.and_then(|offset| offset.checked_add(within));
                scalars.extend(offset.map(|offset| Scalar { offset, size, is_float }));
            };
            match self.shape(&of) {
                Shape::Integer { bytes, .. } => add(0, bytes, false),
                Shape::Pointer(_) => add(0, 8, false),
                Shape::Float(bytes) => add(0, bytes, true),
                Shape::Complex(bytes) => {
                    add(0, bytes / 2, true);
                    add(bytes / 2, bytes / 2, true);
                }
                Shape::Array(element) => {
                    let length = self.length(&of)?;
                    has_long_array |= length > 1 && offset.is_some();
                    pending.push((element, offset.filter(|_| length > 0)));
                }
                Shape::Record(record) => {
                    for member in self.members(record, 0).into_iter().rev() {
                        let offset = offset.and_then(|start| start.checked_add(member.offset));
                        pending.push((member.of, offset));
                    }
                }
                Shape::Void => return None,
            }
        }
        None
    }
}

/// `popped` is the number of bytes by which the stack pointer has risen since the entry.
fn location(place: Place, convention: Convention, popped: i64) -> Location {
    let scalars = match place {
        Place::Stack(offset) => {
            return Location::Memory(
                convention.stack_arguments().plus(-popped).plus(offset as i64),
            );
        }
        Place::Registers(scalars) => scalars,
    };
    let mut pieces = Vec::new();
    let mut end = 0;
    for (scalar, register) in scalars {
        if scalar.offset > end {
            pieces.push((scalar.offset - end, Location::Absent(ValueError::OptimizedOut)));
        }
        let piece = match register {
            Some(register) => Location::Value(LocationExpression::Register(register)),
            None => Location::Absent(ValueError::InVectorRegister),
        };
        pieces.push((scalar.size, piece));
        end = scalar.offset.saturating_add(scalar.size);
    }
    Location::Pieces(pieces)
}

/// Where an instance of generic code takes the hidden argument that describes its type arguments.
fn dictionary_index(function: &str, release: u32) -> Option<usize> {
    // The compiler names its functions that compare and hash values after their types.
    let is_for_type = function.starts_with("type:") || function.starts_with("type.");
    if is_for_type || !function.contains("[go.shape.") {
        return None;
    }
    let (_, tail) = function.rsplit_once(']')?;
    let Some(method) = tail.trim_start_matches(')').strip_prefix('.') else { return Some(0) };
    // A closure finds the dictionary among its captured variables.
    let is_numbered = |stem| method.strip_prefix(stem).is_some_and(|n| n.parse::<u32>().is_ok());
    let is_closure =
        method.contains(['.', '-']) || ["func", "gowrap", "deferwrap"].into_iter().any(is_numbered);
    (!is_closure).then_some(usize::from(release >= RECEIVER_FIRST_SINCE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generic_functions_and_methods_take_a_dictionary_and_closures_do_not() {
        assert_eq!(dictionary_index("main.plain", 24), None);
        assert_eq!(dictionary_index("main.Map[int]", 24), None);
        assert_eq!(dictionary_index("type:.eq.main.List[go.shape.int]", 24), None);
        assert_eq!(dictionary_index("main.Map[go.shape.[]int]", 24), Some(0));
        assert_eq!(dictionary_index("main.(*List[go.shape.int_0]).Push", 19), Some(0));
        assert_eq!(dictionary_index("main.(*List[go.shape.int]).Push", 24), Some(1));
        assert_eq!(dictionary_index("main.List[go.shape.int].function", 24), Some(1));
        assert_eq!(dictionary_index("main.Map[go.shape.int].func1", 24), None);
        assert_eq!(dictionary_index("main.(*List[go.shape.int]).Push.func2", 24), None);
    }
}
