//! The variables and types that are in reach at one address.

use gimli::constants as dw;
use ichno_capture::{LocationExpression, machine};

use super::location::{IN_VECTOR, Location};
use super::types::{Shape, Type, is_record};
use super::{Die, Dwarf, HOPS, Instance, Object};
use crate::Binary;

pub struct Scope<'a> {
    pub(super) binary: &'a Binary,
    pub(super) dwarf: &'a Dwarf,
    pub(super) address: u64,
    /// At the first instruction of a function that was called.
    pub(super) is_entry: bool,
    /// The function that owns the frame.
    pub(super) function: Option<Die>,
    /// Innermost first.
    pub variables: Vec<Variable>,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub is_parameter: bool,
    die: Die,
}

impl<'a> Scope<'a> {
    /// In `inlined`, or else in the function at `address`. `None` without debug information.
    pub fn new(binary: &'a Binary, address: u64, inlined: Option<&Instance>) -> Option<Self> {
        let dwarf = binary.dwarf()?;
        let function = dwarf.function_at(address);
        let is_entry = binary.function_at(address).is_some_and(|f| f.address == address);
        let (mut block, mut variables) = (inlined.or(function).map(|own| own.die), Vec::new());
        for _ in 0..HOPS {
            let Some(die) = block else { break };
            let children = dwarf.children(die);
            let found = children.iter().filter_map(|&die| {
                let is_parameter = dwarf.tag(die) == dw::DW_TAG_formal_parameter;
                let is_local = dwarf.tag(die) == dw::DW_TAG_variable
                    && dwarf.own(die, dw::DW_AT_declaration).is_none();
                let name = (is_parameter || is_local).then(|| dwarf.name(die))??;
                Some(Variable { name, is_parameter, die })
            });
            variables.splice(0..0, found);
            block = children.into_iter().find(|&die| {
                dwarf.tag(die) == dw::DW_TAG_lexical_block
                    && dwarf.ranges(die).iter().any(|range| range.contains(&address))
            });
        }
        Some(Self {
            binary,
            dwarf,
            address,
            is_entry,
            function: function.map(|f| f.die),
            variables,
        })
    }

    pub fn describes_function(&self) -> bool {
        self.function.is_some()
    }

    pub fn type_name(&self, variable: &Variable) -> String {
        self.dwarf.type_name(self.dwarf.type_of(variable.die), 0)
    }

    pub fn object(&self, variable: &Variable) -> Object {
        let at = match self.locate(variable.die) {
            Location::Unstored { .. } if !variable.is_parameter => {
                Location::Absent("it has no value yet when the function begins")
            }
            at => at,
        };
        Object { of: Type::Described(self.dwarf.type_of(variable.die)), at }
    }

    /// One of this unit's comes first, or one of the source file whose path `is_file`.
    pub fn global(&self, name: &str, is_file: Option<&dyn Fn(&str) -> bool>) -> Option<Object> {
        let dwarf = self.dwarf;
        let is_wanted = |die: &Die| {
            let is_in = |is_file: &dyn Fn(&str) -> bool| {
                dwarf.name(dwarf.root(die.unit)).is_some_and(|path| is_file(&path))
            };
            dwarf.tag(*die) == dw::DW_TAG_variable && is_file.is_none_or(is_in)
        };
        // C++ declares a variable in its namespace, and defines it outside.
        let declared = dwarf.named(name);
        let plain = dwarf.named(name.rsplit("::").next()?).iter().filter(|&&die| {
            let origin =
                dwarf.own(die, dw::DW_AT_specification).and_then(|to| dwarf.follow(die, to));
            declared.contains(&origin.unwrap_or(die))
        });
        let defined = plain.copied().filter(|&die| dwarf.own(die, dw::DW_AT_declaration).is_none());
        let die = defined.filter(is_wanted).min_by_key(|die| !self.is_near(*die))?;
        Some(Object { of: Type::Described(dwarf.type_of(die)), at: self.locate(die) })
    }

    fn is_near(&self, die: Die) -> bool {
        self.function.is_some_and(|function| function.unit == die.unit)
    }

    /// The name of the result's type; `None` for `void`.
    pub fn result_type(&self) -> Option<String> {
        Some(self.dwarf.type_name(Some(self.dwarf.type_of(self.function?)?), 0))
    }

    /// When the function has returned.
    pub fn result(&self) -> Result<Object, String> {
        let die = self.function.and_then(|function| self.dwarf.type_of(function));
        let of = Type::Described(Some(die.ok_or("the function returns nothing")?));
        let at = match self.dwarf.shape(&of) {
            Shape::Float(_) => Location::Absent(IN_VECTOR),
            // Where a structure comes back depends on the language and its members.
            Shape::Record(_) => Location::Absent("a returned structure cannot be read"),
            _ => Location::Value(LocationExpression::Register(machine::RESULTS[0])),
        };
        Ok(Object { of, at })
    }

    /// `address` as a pointer to the type called `name`.
    pub fn cast(&self, address: LocationExpression, name: &str) -> Option<Object> {
        let keywords = ["struct ", "union ", "class ", "enum "];
        let name = keywords.iter().find_map(|word| name.strip_prefix(word)).unwrap_or(name);
        let types = self.dwarf.named(name.trim()).iter().copied().filter(|&die| {
            let tag = self.dwarf.tag(die);
            tag != dw::DW_TAG_variable && (!is_record(tag) || self.dwarf.is_defined_record(die))
        });
        let die = types.min_by_key(|&die| !self.is_near(die))?;
        Some(Object {
            of: Type::Pointer(Type::Described(Some(die)).into()),
            at: Location::Value(address),
        })
    }
}
