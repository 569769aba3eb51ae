//! The variables and types that are in reach at one address.

use gimli::constants as dw;
use ichno_capture::LocationExpression;
use ichno_capture::machine::{self, Convention};

use super::location::Location;
use super::types::{Shape, Type};
use super::{Die, Dwarf, HOPS, Instance, Object};
use crate::{Binary, MissingDebugInfo, ValueError};

pub struct Scope<'a> {
    pub(super) binary: &'a Binary,
    pub(super) dwarf: &'a Dwarf,
    pub(super) address: u64,
    /// The address is the first instruction of a function that was called.
    pub(super) is_entry: bool,
    /// The function that owns the frame.
    pub(super) function: Option<Die>,
    /// Those of the innermost block come first.
    pub variables: Vec<Variable>,
    /// What the function has returned, as at the first instruction after its return. Only Go has
    /// several. One without a name is called `return`, or `return2` if it is the second.
    pub results: Vec<Variable>,
    lists_results: bool,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub is_parameter: bool,
    /// The entry that gives its type.
    pub(super) die: Die,
    /// Set where the calling convention gives it, and not the entry.
    pub(super) location: Option<Location>,
}

impl<'a> Scope<'a> {
    /// The scope in `inlined`, or else in the function at `address`. Global variables and types
    /// are in reach even where no function is described.
    pub fn new(
        binary: &'a Binary,
        address: u64,
        inlined: Option<&Instance>,
    ) -> Result<Self, MissingDebugInfo> {
        let dwarf = binary.dwarf().ok_or_else(|| binary.missing_debug_info(address))?;
        let function = dwarf.function_at(address).map(|function| function.die);
        let block = inlined.map(|inlined| inlined.die).or(function);
        let mut scope = Self {
            binary,
            dwarf,
            address,
            is_entry: binary.function_at(address).is_some_and(|own| own.address == address),
            function,
            variables: block.map(|block| dwarf.variables(block, address)).unwrap_or_default(),
            results: Vec::new(),
            lists_results: false,
        };
        if let Some(function) = function.filter(|_| inlined.is_none()) {
            if binary.convention(address) == Ok(Convention::C) {
                scope.add_c_result(function);
            } else if scope.is_entry {
                scope.use_go_signature(function);
            }
        }
        Ok(scope)
    }

    /// The scope of the function at `address`, if the debug information describes that function.
    pub fn of_function(binary: &'a Binary, address: u64) -> Result<Self, MissingDebugInfo> {
        let scope = Self::new(binary, address, None)?;
        if scope.describes_function() { Ok(scope) } else { Err(binary.missing_debug_info(address)) }
    }

    fn add_c_result(&mut self, function: Die) {
        self.lists_results = true;
        let Some(die) = self.dwarf.type_of(function) else { return };
        let register =
            |index| Location::Value(LocationExpression::Register(machine::RESULTS[index]));
        let location = match self.dwarf.shape(&Type::Described(Some(die))) {
            Shape::Float(_) | Shape::Complex(_) => Location::Absent(ValueError::InVectorRegister),
            Shape::Record(record) if self.dwarf.counted_text_members(record).is_some() => {
                Location::Pieces(vec![(8, register(0)), (8, register(1))])
            }
            // Where any other structure comes back depends on the language and its members.
            Shape::Record(_) => Location::Absent(ValueError::ReturnedStructure),
            _ => register(0),
        };
        self.results.push(Variable {
            name: "return".into(),
            is_parameter: false,
            die: function,
            location: Some(location),
        });
    }

    fn use_go_signature(&mut self, function: Die) {
        let mut signature = self.go_signature(function);
        // The compiler makes up names such as `~p0` and `~r1`, which no user can write.
        let is_unnamed = |name: &str| name == "_" || name.starts_with(['~', '.']);
        signature.parameters.retain(|parameter| !is_unnamed(&parameter.name));
        for (index, result) in signature.results.iter_mut().enumerate() {
            if is_unnamed(&result.name) {
                result.name = result_name(index);
            }
        }
        self.variables.retain(|local| self.dwarf.tag(local.die) != dw::DW_TAG_formal_parameter);
        self.variables.splice(0..0, signature.parameters);
        self.results = signature.results;
        self.lists_results = signature.is_complete;
    }

    pub fn describes_function(&self) -> bool {
        self.function.is_some()
    }

    /// Whether no results means that the function returns nothing. Go describes none for assembly.
    pub fn lists_results(&self) -> bool {
        self.lists_results
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Variable> {
        self.variables.iter().filter(|variable| variable.is_parameter)
    }

    /// The result that has this name, or this position: `return`, `return2` and so on.
    pub fn result(&self, name: &str) -> Option<&Variable> {
        let mut results = self.results.iter().enumerate();
        let found =
            results.find(|(index, result)| result.name == name || result_name(*index) == name);
        found.map(|(_, result)| result)
    }

    pub fn type_name(&self, variable: &Variable) -> String {
        self.dwarf.type_name(self.dwarf.type_of(variable.die), 0)
    }

    pub fn object(&self, variable: &Variable) -> Object {
        let at = match variable.location.clone().unwrap_or_else(|| self.locate(variable.die)) {
            Location::Unstored { .. } if !variable.is_parameter => {
                Location::Absent(ValueError::NotYetStored)
            }
            at => at,
        };
        Object { of: Type::Described(self.dwarf.type_of(variable.die)), at }
    }

    /// The global variable called `name`. This unit's is preferred, and with `is_file`, only the
    /// source files whose paths it accepts are searched.
    pub fn global(&self, name: &str, is_file: Option<&dyn Fn(&str) -> bool>) -> Option<Object> {
        let dwarf = self.dwarf;
        let is_wanted = |die: &Die| {
            let is_in = |is_file: &dyn Fn(&str) -> bool| {
                dwarf.name(dwarf.root(die.unit)).is_some_and(|path| is_file(&path))
            };
            dwarf.tag(*die) == dw::DW_TAG_variable && is_file.is_none_or(is_in)
        };
        let die =
            dwarf.definitions(name).filter(is_wanted).min_by_key(|die| !self.is_near(*die))?;
        Some(Object { of: Type::Described(dwarf.type_of(die)), at: self.locate(die) })
    }

    fn is_near(&self, die: Die) -> bool {
        self.function.is_some_and(|function| function.unit == die.unit)
    }

    /// Makes `address` a pointer to the type called `name`.
    pub fn cast(&self, address: LocationExpression, name: &str) -> Option<Object> {
        let keywords = ["struct ", "union ", "class ", "enum "];
        let name = keywords.iter().find_map(|word| name.strip_prefix(word)).unwrap_or(name);
        let definitions = self.dwarf.definitions(name.trim());
        let types = definitions.filter(|&die| self.dwarf.tag(die) != dw::DW_TAG_variable);
        let die = types.min_by_key(|&die| !self.is_near(die))?;
        Some(Object {
            of: Type::Pointer(Type::Described(Some(die)).into()),
            at: Location::Value(address),
        })
    }
}

fn result_name(index: usize) -> String {
    if index == 0 { "return".into() } else { format!("return{}", index + 1) }
}

impl Dwarf {
    /// The variables of `block`, after those of the blocks within it that hold `address`.
    fn variables(&self, mut block: Die, address: u64) -> Vec<Variable> {
        let mut variables = Vec::new();
        for _ in 0..HOPS {
            let children = self.children(block);
            variables.splice(0..0, children.iter().filter_map(|&die| self.variable(die)));
            let inner = children.into_iter().find(|&die| {
                self.tag(die) == dw::DW_TAG_lexical_block
                    && self.ranges(die).iter().any(|range| range.contains(&address))
            });
            let Some(inner) = inner else { break };
            block = inner;
        }
        variables
    }

    fn variable(&self, die: Die) -> Option<Variable> {
        let is_parameter = match self.tag(die) {
            dw::DW_TAG_formal_parameter => !self.is_go_result(die),
            dw::DW_TAG_variable if !self.is_declaration(die) => false,
            _ => return None,
        };
        Some(Variable { name: self.name(die)?, is_parameter, die, location: None })
    }
}
