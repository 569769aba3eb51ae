//! Turns a script's terms into expressions, at one place in a program.

use std::cell::{OnceCell, RefCell};
use std::path::Path;

use ichno_capture::{Kind, LocationExpression, Output, Role, Site, machine};
use ichno_reader::internal::nearest;
use ichno_script::{Group, Slot, Target, Term, Type};
use ichno_symbols::dwarf::{Object, Scope};
use ichno_symbols::{Binary, Pattern};

use crate::point;
use crate::spots::Spot;

pub struct Native<'a> {
    binary: &'a Binary,
    spot: &'a Spot,
    is_return: bool,
    scope: OnceCell<Option<Scope<'a>>>,
}

/// A place whose captures go into a site.
pub struct Capturing<'a> {
    pub native: Native<'a>,
    pub sites: &'a RefCell<Vec<Site>>,
    pub site: usize,
}

impl<'a> Native<'a> {
    pub fn new(binary: &'a Binary, spot: &'a Spot, is_return: bool) -> Self {
        Self { binary, spot, is_return, scope: OnceCell::new() }
    }

    pub fn scope(&self) -> Result<&Scope<'a>, String> {
        let scope = self
            .scope
            .get_or_init(|| Scope::new(self.binary, self.spot.address, self.spot.inlined.as_ref()));
        scope.as_ref().ok_or_else(|| {
            format!("{} has no debug information\n build it with -g or install its debug symbols, or use long_arg(1) and returnval()", self.binary.path.display())
        })
    }

    fn mark_argument(&self, name: &str) -> Option<Result<Output, String>> {
        let (mark, number) =
            (self.spot.mark.as_ref()?, name.strip_prefix("arg")?.parse::<usize>().ok()?);
        let argument = mark.arguments.get(number.wrapping_sub(1));
        Some(
            argument
                .ok_or(format!("this mark has {} arguments", mark.arguments.len()))
                .and_then(|text| self.binary.mark_argument(text)),
        )
    }

    fn entry(&self) -> Self {
        Self::new(self.binary, self.spot, false)
    }

    fn variable(&self, name: &str) -> Result<Object, String> {
        let scope = self.scope()?;
        if name == "return" && scope.describes_function() {
            return if self.is_return {
                scope.result()
            } else {
                Err("only a `.return` probe has it".into())
            };
        }
        let local =
            scope.variables.iter().find(|variable| variable.name == name && !self.is_return);
        local
            .map(|variable| scope.object(variable))
            .or_else(|| scope.global(name, None))
            .ok_or_else(|| {
                let names: Vec<_> =
                    scope.variables.iter().map(|variable| &*variable.name).collect();
                match scope.describes_function() {
                    true => format!(
                        "`{}` has no such variable here{}",
                        self.spot.function,
                        nearest(name, &names)
                    ),
                    false => format!(
                        "`{}` has no debug information\n use long_arg(1) and returnval()",
                        self.spot.function
                    ),
                }
            })
    }

    fn object(&self, term: &Term) -> Result<Object, String> {
        let is_other = |module: &Option<String>| {
            module.as_ref().is_some_and(|module| {
                !module.is_empty() && Path::new(module).file_name() != self.binary.path.file_name()
            })
        };
        let elsewhere = |module| {
            if is_other(module) {
                "\n only the probed file's debug information is searched"
            } else {
                ""
            }
        };
        match term {
            Term::Variable(name) if self.mark_argument(name).is_none() => self.variable(name),
            Term::Global(_, module) if is_other(module) => {
                Err("only the probed file's variables can be read".into())
            }
            Term::Global(name, _) => match name.split_once('@') {
                Some((name, file)) => {
                    let found = self
                        .scope()?
                        .global(name, Some(&|path| Pattern::new([file]).matches_path(path)));
                    found.ok_or_else(|| format!("{file} has no global variable `{name}`"))
                }
                None => self.variable(name),
            },
            Term::Member(outer, name) => {
                self.scope()?.member(self.object(outer)?, name, |names| nearest(name, names))
            }
            Term::Element(array, index) => {
                self.scope()?.element(self.object(array)?, self.number(index)?)
            }
            Term::AddressOf(inner) if matches!(**inner, Term::Cast(..)) => self.object(inner),
            Term::AddressOf(inner) => self.scope()?.address_of(self.object(inner)?),
            Term::Cast(address, name, module) => {
                let found = self.scope()?.cast(self.number(address)?, name);
                found
                    .ok_or_else(|| format!("the program has no type `{name}`{}", elsewhere(module)))
            }
            Term::Entry(inner) => {
                let entry = self.entry();
                entry.scope()?.kept(entry.object(inner)?)
            }
            _ => Err("its type is not known\n @cast gives an address a type".into()),
        }
    }

    fn number(&self, term: &Term) -> Result<LocationExpression, String> {
        let output = self.output(term)?;
        (output.kind == Kind::Integer)
            .then_some(output.expression)
            .ok_or("an address or index must be an integer".into())
    }

    pub fn output(&self, term: &Term) -> Result<Output, String> {
        let expression = match term {
            Term::Constant(number) => LocationExpression::Constant(*number),
            Term::Variable(name) if let Some(argument) = self.mark_argument(name) => {
                return argument;
            }
            Term::Argument { .. } if self.is_return => {
                return Err("the arguments are gone at a return\n write @entry(long_arg(1))".into());
            }
            Term::Argument { .. }
                if self.spot.kind != point::Kind::Call && self.spot.kind != point::Kind::Return =>
            {
                return Err("only a function's entry has arguments".into());
            }
            Term::Argument { number, bytes, is_signed } => match **number {
                Term::Constant(number @ 1..=64) => machine::argument(number as usize - 1).bits(
                    0,
                    8 * u32::from(*bytes),
                    *is_signed,
                ),
                _ => return Err("an argument's number is a constant from 1 to 64".into()),
            },
            Term::Result if self.is_return => LocationExpression::Register(machine::RESULTS[0]),
            Term::Result => return Err("only a `.return` probe has it".into()),
            Term::Register(name) => {
                machine::register(name).ok_or("no probe can read this register")?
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
            _ => return self.scope()?.value(&self.object(term)?),
        };
        Ok(Output { expression, kind: Kind::Integer })
    }

    /// With their types.
    pub fn variables(&self, group: Group) -> Vec<(String, String)> {
        if let Some(mark) = &self.spot.mark {
            let numbers = (1..=mark.arguments.len())
                .filter(|_| matches!(group, Group::Parameters | Group::Both));
            return numbers.map(|number| (format!("arg{number}"), "long".into())).collect();
        }
        let Ok(scope) = self.scope() else { return Vec::new() };
        if group == Group::Result {
            return scope
                .result_type()
                .filter(|_| self.is_return)
                .map(|name| ("return".into(), name))
                .into_iter()
                .collect();
        }
        let wanted = scope.variables.iter().filter(|variable| {
            group == Group::Both || variable.is_parameter == (group == Group::Parameters)
        });
        wanted.map(|variable| (variable.name.clone(), scope.type_name(variable))).collect()
    }

    pub fn is_of_entry(&self, name: &str) -> bool {
        self.is_return
            && name != "return"
            && self
                .scope()
                .is_ok_and(|scope| scope.variables.iter().any(|variable| variable.name == name))
    }
}

/// At a return, the probe is in the caller, and only the entry knows where the file is.
fn from_entry(expression: &mut LocationExpression) {
    match expression {
        LocationExpression::Address(address) => {
            *expression = LocationExpression::AtEntry(LocationExpression::Address(0).into())
                .plus(*address as i64)
        }
        LocationExpression::Load(address, _) => from_entry(address),
        LocationExpression::Binary(_, both) => both.iter_mut().for_each(from_entry),
        _ => {}
    }
}

impl Target for Capturing<'_> {
    fn has(&mut self, term: &Term) -> bool {
        self.native.output(term).is_ok()
    }

    fn capture(&mut self, term: &Term, _: Option<Type>) -> Result<Slot, String> {
        let (mut output, sites) = (self.native.output(term)?, &mut *self.sites.borrow_mut());
        let (name, found) =
            (term.to_string(), if output.kind == Kind::Text { Type::Text } else { Type::Number });
        let mut saves = Vec::new();
        if let Role::Return(entry) = sites[self.site].role {
            from_entry(&mut output.expression);
            saves.clone_from(&sites[entry].capture.saves);
        }
        let Site { capture, names, role, .. } = &mut sites[self.site];
        let index = capture.add(output, &mut saves, |index| names[index] == name)?;
        names.extend((index == names.len()).then_some(name));
        if let Role::Return(entry) = *role {
            sites[entry].capture.saves = saves;
        }
        Ok(Slot { index, found })
    }

    fn variables(&mut self, group: Group) -> Vec<String> {
        let names = |group| {
            self.native.variables(group).into_iter().map(|(name, _)| name).collect::<Vec<_>>()
        };
        // A saved trace must be able to tell the same.
        let description = &mut self.sites.borrow_mut()[self.site].description;
        if !description.ends_with(';') {
            *description += &format!(
                " ; {} ; {} ;",
                names(Group::Parameters).join(" "),
                names(Group::Locals).join(" ")
            );
        }
        names(group)
    }

    fn is_of_entry(&self, name: &str) -> bool {
        self.native.is_of_entry(name)
    }
}
