//! Assigns a Go function's arguments and results to registers and the stack, as the section "Function
//! call argument and result passing" of Go's internal ABI specification says.

use ichno_capture::machine::{self, Convention};

const WORD: u64 = 8;

/// What the assignment needs to know of a type.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub size: u64,
    pub alignment: u64,
    /// In order. `None` if it holds an array of several elements, which never goes in registers.
    pub scalars: Option<Vec<Scalar>>,
}

/// A part of a value that fills one register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scalar {
    pub offset: u64,
    pub size: u64,
    pub is_float: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// Each scalar with its integer register, or `None` for a floating-point register.
    Registers(Vec<(Scalar, Option<u16>)>),
    /// The offset from the first stack argument.
    Stack(u64),
}

pub(crate) struct Assignment {
    pub arguments: Vec<Place>,
    pub results: Vec<Place>,
    /// The size of the stack arguments, the stack results and the spill area together.
    pub bytes: u64,
    /// The spill area has gaps, so `bytes` might be the same with one more small argument.
    pub has_padding: bool,
}

impl Layout {
    pub fn pointer() -> Self {
        let scalar = Scalar { offset: 0, size: WORD, is_float: false };
        Self { size: WORD, alignment: WORD, scalars: Some(vec![scalar]) }
    }
}

/// `None` if the sizes overflow.
pub(crate) fn assign(
    convention: Convention,
    arguments: &[Layout],
    results: &[Layout],
) -> Option<Assignment> {
    let mut end = 0;
    let argument_places = assign_list(convention, arguments, &mut end)?;
    let result_places = assign_list(convention, results, &mut end)?;
    let mut end_without_padding = end;
    for (layout, place) in arguments.iter().zip(&argument_places) {
        if matches!(place, Place::Registers(_)) {
            push(&mut end, layout)?;
            end_without_padding += layout.size;
        }
    }
    let bytes = end.checked_next_multiple_of(WORD)?;
    Some(Assignment {
        arguments: argument_places,
        results: result_places,
        bytes,
        has_padding: bytes != end_without_padding,
    })
}

/// Arguments and results each start from the first register, but they share the stack up to `end`.
fn assign_list(convention: Convention, values: &[Layout], end: &mut u64) -> Option<Vec<Place>> {
    let mut integers = convention.argument_registers().iter().copied();
    let mut floats_left =
        if convention == Convention::GoRegisters { machine::GO_FLOAT_REGISTERS } else { 0 };
    let mut places = Vec::new();
    for layout in values {
        let scalars = layout.scalars.as_deref().unwrap_or_default();
        let floats = scalars.iter().filter(|scalar| scalar.is_float).count();
        // A value goes wholly in registers or wholly on the stack. One of no size goes on the stack.
        if !scalars.is_empty() && floats <= floats_left && scalars.len() - floats <= integers.len()
        {
            floats_left -= floats;
            let with_register =
                |&scalar: &Scalar| (scalar, if scalar.is_float { None } else { integers.next() });
            places.push(Place::Registers(scalars.iter().map(with_register).collect()));
        } else {
            places.push(Place::Stack(push(end, layout)?));
        }
    }
    *end = end.checked_next_multiple_of(WORD)?;
    Some(places)
}

/// Appends a value to the stack area that ends at `end`, and returns its offset.
fn push(end: &mut u64, layout: &Layout) -> Option<u64> {
    let offset = end.checked_next_multiple_of(layout.alignment)?;
    *end = offset.checked_add(layout.size)?;
    Some(offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A structure of `count` scalars, each of `size` bytes.
    fn scalars(count: u64, size: u64, is_float: bool) -> Layout {
        let scalars = (0..count).map(|index| Scalar { offset: index * size, size, is_float });
        Layout { size: count * size, alignment: size, scalars: Some(scalars.collect()) }
    }

    fn registers(place: &Place) -> Vec<Option<u16>> {
        let Place::Registers(scalars) = place else { panic!("{place:?}") };
        scalars.iter().map(|(_, register)| *register).collect()
    }

    #[test]
    fn a_value_that_does_not_fit_leaves_the_registers_to_later_ones() {
        let all = Convention::GoRegisters.argument_registers();
        let most = scalars(all.len() as u64 - 1, 8, false);
        let arguments = [most, scalars(2, 8, false), scalars(1, 8, true), scalars(1, 1, false)];
        let assigned = assign(Convention::GoRegisters, &arguments, &[Layout::pointer()]).unwrap();
        assert_eq!(assigned.arguments[1], Place::Stack(0));
        assert_eq!(registers(&assigned.arguments[2]), [None]);
        assert_eq!(registers(&assigned.arguments[3]), [all.last().copied()]);
        assert_eq!(registers(&assigned.results[0]), [Some(all[0])]);
        assert_eq!(assigned.bytes, 8 * (all.len() as u64 + 3));
        assert!(assigned.has_padding);
    }

    #[test]
    fn stack_results_begin_at_a_word_after_the_packed_arguments() {
        let arguments = [scalars(1, 1, false), scalars(1, 4, true), scalars(1, 2, false)];
        let assigned = assign(Convention::GoStack, &arguments, &[scalars(1, 1, false)]).unwrap();
        assert_eq!(assigned.arguments, [0, 4, 8].map(Place::Stack));
        assert_eq!(assigned.results, [Place::Stack(16)]);
        assert_eq!(assigned.bytes, 24);
    }
}
