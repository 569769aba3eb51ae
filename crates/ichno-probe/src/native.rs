//! Turns a script's terms into expressions, at one place in a program.

use std::cell::{OnceCell, RefCell};
use std::path::Path;

use ichno_capture::Arithmetic::{And, Or, ShiftRightUnsigned, Subtract};
use ichno_capture::{
    FieldFormat, Kind, LocationExpression, Outline, Output, Role, SavedField, Site, Variables,
    machine,
};
use ichno_script::{CALLED_FROM, Group, Slot, Target, Term, Type, Unreadable};
use ichno_stream::nearest;
use ichno_symbols::dwarf::{Object, Scope};
use ichno_symbols::{Binary, MissingDebugInfo, Pattern, ValueError};

use crate::errors::ReadError;
use crate::point;
use crate::sites::{ProbeSite, find_sites};

/// A place in a program's own code, as opposed to a tracepoint.
pub struct Native<'a> {
    binary: &'a Binary,
    site: &'a ProbeSite,
    is_return: bool,
    scope: OnceCell<Result<Scope<'a>, MissingDebugInfo>>,
}

/// A place in a program, with the site whose capture plan takes the values that a script reads there.
pub struct Capturing<'a> {
    pub native: Native<'a>,
    pub sites: &'a RefCell<Vec<Site>>,
    pub index: usize,
}

impl<'a> Native<'a> {
    pub fn new(binary: &'a Binary, site: &'a ProbeSite, is_return: bool) -> Self {
        Self { binary, site, is_return, scope: OnceCell::new() }
    }

    pub fn scope(&self) -> Result<&Scope<'a>, Unreadable> {
        let scope = self
            .scope
            .get_or_init(|| Scope::new(self.binary, self.site.address, self.site.inlined.as_ref()));
        scope.as_ref().map_err(|reason| ReadError::NoDebugInfo(reason.clone()).into())
    }

    /// `None` unless this is a mark and `name` is `argN`.
    fn mark_argument(&self, name: &str) -> Option<Result<Output, Unreadable>> {
        let mark = self.site.mark.as_ref()?;
        let number = name.strip_prefix("arg")?.parse().ok()?;
        Some(self.binary.mark_argument(mark, number).map_err(explain))
    }

    fn entry(&self) -> Self {
        Self::new(self.binary, self.site, false)
    }

    fn variable(&self, name: &str) -> Result<Object, Unreadable> {
        let scope = self.scope()?;
        let own = if self.is_return {
            scope.result(name)
        } else {
            scope.variables.iter().find(|variable| variable.name == name)
        };
        if let Some(variable) = own {
            return Ok(scope.object(variable));
        }
        if !self.is_return && (name == "return" || scope.result(name).is_some()) {
            return Err(ReadError::OnlyAtReturn.into());
        }
        if name == "return" && scope.describes_function() {
            if scope.lists_results() {
                return Err(explain(ValueError::ReturnsNothing));
            }
            return Err(ReadError::UndescribedResult.into());
        }
        scope.global(name, None).ok_or_else(|| {
            if !scope.describes_function() {
                return ReadError::NoDebugInfo(self.binary.missing_debug_info(self.site.address))
                    .into();
            }
            let known = scope.variables.iter().chain(&scope.results);
            let names: Vec<_> = known.map(|variable| &*variable.name).collect();
            ReadError::NoVariable {
                function: self.site.function.clone(),
                nearest: nearest(name, &names),
            }
            .into()
        })
    }

    fn object(&self, term: &Term) -> Result<Object, Unreadable> {
        let is_other = |module: &Option<String>| {
            module.as_ref().is_some_and(|module| {
                !module.is_empty() && Path::new(module).file_name() != self.binary.path.file_name()
            })
        };

        match term {
            Term::Variable(name) if self.mark_argument(name).is_none() => self.variable(name),
            Term::Global(_, module) if is_other(module) => Err(ReadError::GlobalOfOtherFile.into()),
            Term::Global(name, _) => match name.split_once('@') {
                Some((name, file)) => {
                    let found = self
                        .scope()?
                        .global(name, Some(&|path| Pattern::new([file]).matches_path(path)));
                    found.ok_or_else(|| {
                        ReadError::NoGlobal { file: file.to_owned(), name: name.to_owned() }.into()
                    })
                }
                None => self.variable(name),
            },
            Term::Member(outer, name) => {
                self.scope()?.member(self.object(outer)?, name).map_err(explain)
            }
            Term::Element(array, index) => {
                self.scope()?.element(self.object(array)?, self.number(index)?).map_err(explain)
            }
            Term::AddressOf(inner) if matches!(**inner, Term::Cast(..)) => self.object(inner),
            Term::AddressOf(inner) => {
                self.scope()?.address_of(self.object(inner)?).map_err(explain)
            }
            Term::Cast(address, name, module) => {
                match self.scope()?.cast(self.number(address)?, name) {
                    Some(object) => Ok(object),
                    None if is_other(module) => {
                        Err(ReadError::TypeOfOtherFile(name.to_string()).into())
                    }
                    None => Err(ReadError::NoType(name.to_string()).into()),
                }
            }
            Term::Entry(inner) => {
                let entry = self.entry();
                entry.scope()?.at_entry(entry.object(inner)?).map_err(explain)
            }
            Term::Step(step, Some(typed)) => {
                Ok(self.scope()?.with_value(self.object(typed)?, LocationExpression::Step(*step)))
            }
            _ => Err(ReadError::Untyped.into()),
        }
    }

    fn number(&self, term: &Term) -> Result<LocationExpression, Unreadable> {
        let output = self.output(term)?;
        if output.kind != Kind::Integer {
            return Err(Unreadable::NoInteger);
        }
        Ok(output.expression)
    }

    pub fn output(&self, term: &Term) -> Result<Output, Unreadable> {
        let expression = match term {
            Term::Constant(number) => LocationExpression::Constant(*number),
            Term::Variable(name) if let Some(argument) = self.mark_argument(name) => {
                return argument;
            }
            Term::Argument { .. } if self.is_return => {
                return Err(ReadError::ArgumentAtReturn.into());
            }
            Term::Argument { .. }
                if self.site.kind != point::Kind::Call && self.site.kind != point::Kind::Return =>
            {
                return Err(ReadError::NoArguments.into());
            }
            Term::Argument { number, bytes, is_signed } => {
                let Term::Constant(number @ 1..=64) = **number else {
                    return Err(ReadError::BadArgumentNumber.into());
                };
                let convention = self.binary.convention(self.site.address).map_err(explain)?;
                convention.argument(number as usize - 1).bits(0, 8 * u32::from(*bytes), *is_signed)
            }
            Term::Result if self.is_return => {
                self.binary.integer_result(self.site.address).map_err(explain)?
            }
            Term::Result => return Err(ReadError::OnlyAtReturn.into()),
            Term::Step(step, _) => LocationExpression::Step(*step),
            Term::IsUser => LocationExpression::Constant(1),
            Term::Instruction => LocationExpression::Register(machine::COUNTER),
            Term::Global(name, None) if let Some(caller) = name.strip_prefix(CALLED_FROM) => {
                self.is_called_from(caller)?
            }
            Term::Kernel(_) | Term::Context(_) | Term::Bytes(..) => {
                return Err(ReadError::OnlyInKernel.into());
            }
            Term::Register(name) | Term::UserRegister(name) => {
                machine::register(name).ok_or(ReadError::UnknownRegister)?
            }
            Term::Load { address, bytes, is_signed } => {
                self.number(address)?.load(*bytes).bits(0, 8 * u32::from(*bytes), *is_signed)
            }
            Term::Text(address) => {
                return Ok(Output { expression: self.number(address)?, kind: Kind::Text });
            }
            Term::Binary(operator, left, right) => {
                self.number(left)?.binary(*operator, self.number(right)?)
            }
            Term::Entry(inner) => {
                let Output { expression, kind } = self.entry().output(inner)?;
                return Ok(Output {
                    expression: LocationExpression::AtEntry(expression.into()),
                    kind,
                });
            }
            _ => return self.scope()?.value(&self.object(term)?).map_err(explain),
        };
        Ok(Output { expression, kind: Kind::Integer })
    }

    /// It is 1 where the call's return address lies in one of the functions that match.
    fn is_called_from(&self, caller: &str) -> Result<LocationExpression, Unreadable> {
        let counter = LocationExpression::Register(machine::COUNTER);
        let returns_to = if self.is_return { counter } else { machine::return_address() };
        let mut any = LocationExpression::Constant(0);
        let code = point::Code::function(caller.into(), point::Kind::Call);
        let callers = find_sites(self.binary, &code, false, &mut Vec::new());
        for site in callers.map_err(ReadError::NoCaller)? {
            let Some(extent) = self.binary.extent(site.address) else { continue };
            let after_start =
                LocationExpression::Address(extent.start).binary(Subtract, returns_to.clone());
            let before_end =
                returns_to.clone().binary(Subtract, LocationExpression::Address(extent.end + 1));
            any = any.binary(Or, after_start.binary(And, before_end).with(ShiftRightUnsigned, 63));
        }
        Ok(any)
    }

    pub fn outline(&self, term: &Term) -> Option<Outline> {
        match term {
            Term::Entry(inner) => self.entry().outline(inner),
            _ => Some(self.scope().ok()?.outline(&self.object(term).ok()?)),
        }
    }

    /// The name and the type of each variable in `group`.
    pub fn variables(&self, group: Group) -> Vec<(String, String)> {
        if let Some(mark) = &self.site.mark {
            let numbers = (1..=mark.arguments.len())
                .filter(|_| matches!(group, Group::Parameters | Group::Both));
            return numbers.map(|number| (format!("arg{number}"), "long".into())).collect();
        }
        let Ok(scope) = self.scope() else { return Vec::new() };
        let wanted: Vec<_> = match group {
            Group::Result if self.is_return => scope.results.iter().collect(),
            Group::Result => Vec::new(),
            Group::Parameters => scope.parameters().collect(),
            Group::Locals => scope.variables.iter().filter(|local| !local.is_parameter).collect(),
            Group::Both => scope.variables.iter().collect(),
        };
        wanted
            .into_iter()
            .map(|variable| (variable.name.clone(), scope.type_name(variable)))
            .collect()
    }

    /// Whether a return probe that reads `name` means the value that it had at the entry.
    pub fn is_of_entry(&self, name: &str) -> bool {
        self.is_return
            && self.scope().is_ok_and(|scope| {
                scope.result(name).is_none()
                    && scope.variables.iter().any(|variable| variable.name == name)
            })
    }
}

fn explain(error: ValueError) -> Unreadable {
    ReadError::Value(error).into()
}

impl Target for Capturing<'_> {
    fn has(&mut self, term: &Term) -> bool {
        self.native.output(term).is_ok()
    }

    fn capture(&mut self, term: &Term, _: Option<Type>) -> Result<Slot, Unreadable> {
        let mut output = self.native.output(term)?;
        let sites = &mut *self.sites.borrow_mut();
        let name = term.to_string();
        let found = if output.kind == Kind::Text { Type::Text } else { Type::Number };
        let mut saves = Vec::new();
        if let Role::Return(entry) = sites[self.index].role {
            output.expression.read_addresses_at_entry();
            saves.clone_from(&sites[entry].capture.saves);
        }
        let Site { capture, fields, role, .. } = &mut sites[self.index];
        let index = capture
            .add(output, &mut saves, |index| fields[index].name == name)
            .map_err(ReadError::Plan)?;
        if index == fields.len() {
            fields.push(SavedField { name, format: FieldFormat::Plain });
        }
        if let Role::Return(entry) = *role {
            sites[entry].capture.saves = saves;
        }
        Ok(Slot { index, found })
    }

    fn variables(&mut self, group: Group) -> Vec<String> {
        let names = |group| {
            self.native.variables(group).into_iter().map(|(name, _)| name).collect::<Vec<_>>()
        };
        // A script that runs over the saved trace must find the same lists of variables.
        let variables = &mut self.sites.borrow_mut()[self.index].identity.variables;
        variables.get_or_insert_with(|| Variables {
            parameters: names(Group::Parameters),
            locals: names(Group::Locals),
        });
        names(group)
    }

    fn outline(&mut self, term: &Term) -> Option<Outline> {
        self.native.outline(term)
    }

    fn is_of_entry(&self, name: &str) -> bool {
        self.native.is_of_entry(name)
    }
}
