//! Turns a script's terms into expressions, at one place in the kernel.

use std::sync::Arc;

use ichno_bpf::btf::{Btf, Shape, TypeId};
use ichno_bpf::events::Syscall;
use ichno_bpf::hooks::{SYSCALL_NUMBER, SYSCALL_RESULT};
use ichno_capture::machine::{self, Convention};
use ichno_capture::routine::Space;
use ichno_capture::{Kind, LocationExpression, Outline, Output};
use ichno_script::{Group, Located, Site, Term, Unreadable};
use ichno_stream::nearest;

use super::Kernel;
use super::debug_files::DebugFile;
use super::objects::Object;
use crate::errors::{KernelError, ReadError};
use crate::native::Native;
use crate::sites::ProbeSite;

#[derive(Clone)]
pub enum Place {
    /// Of a handler that runs at no hit.
    Nowhere,
    Tracepoint(Option<Arc<Btf>>, String),
    /// `None` is any.
    Syscall(Option<Syscall>),
    /// The error says why its parameters are not known.
    Function {
        name: String,
        address: u64,
        btf: Result<Arc<Btf>, KernelError>,
    },
    /// It is in the debug information of the kernel or of a module.
    Instruction(Arc<ProbeSite>, Arc<DebugFile>),
    Perf,
}

pub struct KernelSite<'a> {
    pub kernel: &'a Kernel,
    pub place: &'a Place,
    pub is_return: bool,
}

/// A variable's value, with its type if it has one.
struct Variable {
    name: String,
    value: Result<LocationExpression, ReadError>,
    typed: Option<(Arc<Btf>, TypeId)>,
}

fn register(number: u16) -> LocationExpression {
    LocationExpression::Register(number)
}

/// The modules that a `@cast` or a `@var` names, as in `kernel<linux/fs.h>:ext4`. `None` is the kernel.
fn modules(text: &str) -> impl Iterator<Item = Option<&str>> {
    text.split(':').map(|part| part.split('<').next().filter(|name| !["", "kernel"].contains(name)))
}

impl KernelSite<'_> {
    fn parameters(&self) -> Result<Vec<Variable>, Unreadable> {
        let typed = |btf: &Arc<Btf>, name: &str, of, value| Variable {
            name: name.to_owned(),
            value,
            typed: Some((btf.clone(), of)),
        };
        Ok(match self.place {
            Place::Tracepoint(Some(btf), name) => {
                let arguments = btf.arguments(name).unwrap_or_default().into_iter().zip(0..);
                let variable = |((name, of), index): ((&str, _), u16)| {
                    typed(
                        btf,
                        &if name.is_empty() { format!("arg{}", index + 1) } else { name.into() },
                        of,
                        Ok(register(index)),
                    )
                };
                arguments.map(variable).collect()
            }
            Place::Syscall(Some(call)) => {
                let variable = |((name, bytes, is_signed), index): ((&str, u8, _), _)| Variable {
                    name: name.to_owned(),
                    value: Ok(register(index).bits(0, 8 * u32::from(bytes), is_signed)),
                    typed: None,
                };
                call.arguments().zip(0..).map(variable).collect()
            }
            Place::Function { name, btf, .. } => {
                let btf =
                    btf.as_ref().map_err(|reason| ReadError::UnknownParameters(reason.clone()))?;
                let function =
                    btf.function(name).ok_or_else(|| ReadError::FunctionNotInBtf(name.clone()))?;
                let mut is_known = true;
                let variable = |(index, &(name, of)): (usize, &(&str, _))| {
                    is_known &= btf.size(of).is_some_and(|bytes| bytes <= 8);
                    let value = is_known.then(|| Convention::C.argument(index));
                    typed(btf, name, of, value.ok_or(ReadError::AfterLargeStructure))
                };
                function
                    .parameters
                    .iter()
                    .filter(|(name, _)| !name.is_empty())
                    .enumerate()
                    .map(variable)
                    .collect()
            }
            _ => Vec::new(),
        })
    }

    fn result(&self) -> Result<Variable, Unreadable> {
        let (value, typed) = match self.place {
            _ if !self.is_return => return Err(ReadError::OnlyAtReturn.into()),
            Place::Function { name, btf: Ok(btf), .. }
                if let Some(function) = btf.function(name) =>
            {
                if !matches!(btf.shape(function.result), Shape::Integer { .. } | Shape::Pointer(_))
                {
                    return Err(ReadError::ReturnsNoNumber(name.clone()).into());
                }
                (machine::RESULTS[0], Some((btf.clone(), function.result)))
            }
            Place::Function { name, .. } => {
                return Err(ReadError::UntypedResult(name.clone()).into());
            }
            _ => (SYSCALL_RESULT, None),
        };
        Ok(Variable { name: "return".into(), value: Ok(register(value)), typed })
    }

    fn variable(&self, name: &str) -> Result<Variable, Unreadable> {
        let untyped = |number| {
            Ok(Variable { name: name.to_owned(), value: Ok(register(number)), typed: None })
        };
        if name == "return" {
            return self.result();
        }
        let mut all = self.parameters()?;
        let number = name.strip_prefix("arg").and_then(|number| number.parse::<u16>().ok());
        match (all.iter().position(|variable| variable.name == name), self.place, number) {
            (Some(index), ..) => Ok(all.swap_remove(index)),
            (None, Place::Syscall(_), _) if name == "syscall" => untyped(SYSCALL_NUMBER),
            (None, Place::Syscall(_), Some(number @ 1..=6)) => untyped(number - 1),
            (None, Place::Tracepoint(Some(_), _), Some(number @ 1..))
                if usize::from(number) <= all.len() =>
            {
                Ok(all.swap_remove(usize::from(number) - 1))
            }
            (None, Place::Tracepoint(None, _), _) => Err(KernelError::NoBtf.into()),
            (None, Place::Nowhere | Place::Perf, _) => Err(Unreadable::NoProgram),
            _ => {
                let names: Vec<_> = all.iter().map(|variable| &*variable.name).collect();
                let nearest = nearest(name, &names);
                let known = all.into_iter().map(|variable| variable.name).collect();
                Err(ReadError::NoKernelVariable { nearest, known }.into())
            }
        }
    }

    fn cast(
        &self,
        address: LocationExpression,
        name: &str,
        module: Option<&str>,
    ) -> Result<Object, Unreadable> {
        let own = match self.place {
            Place::Function { btf: Ok(btf), .. } | Place::Tracepoint(Some(btf), _) => {
                Some(btf.clone())
            }
            _ => None,
        };
        self.kernel.btf()?;
        let named =
            modules(module.unwrap_or_default()).flat_map(|module| self.kernel.btf_of(module));
        let (btf, of) = named
            .chain(own)
            .find_map(|btf| Some((btf.clone(), btf.type_named(name)?)))
            .ok_or_else(|| {
                if module.is_some_and(|module| module.contains('<')) {
                    ReadError::TypeOfHeader(name.to_owned())
                } else {
                    ReadError::NoKernelType(name.to_owned())
                }
            })?;
        Ok(Object::pointer(btf, of, address))
    }

    fn object(&self, term: &Term) -> Result<Object, Unreadable> {
        match term {
            Term::Variable(name) => {
                let Variable { value, typed, .. } = self.variable(name)?;
                let (btf, of) = typed.ok_or(ReadError::Untyped)?;
                Ok(Object::in_register(btf, of, value?))
            }
            Term::Global(..) => Err(ReadError::GlobalNotInBtf.into()),
            Term::Member(outer, name) => Ok(self.object(outer)?.member(name)?),
            Term::Element(array, index) => Ok(self.object(array)?.element(self.number(index)?)?),
            Term::AddressOf(inner) => Ok(self.object(inner)?.address()?),
            Term::Cast(address, name, module) => {
                self.cast(self.number(address)?, name, module.as_deref())
            }
            Term::Entry(inner) => Self { is_return: false, ..*self }.object(inner),
            Term::Step(step, Some(typed)) => {
                Ok(self.object(typed)?.with_value(LocationExpression::Step(*step)))
            }
            Term::Result => self.object(&Term::Variable("return".into())),
            _ => Err(ReadError::Untyped.into()),
        }
    }

    fn number(&self, term: &Term) -> Result<LocationExpression, Unreadable> {
        let has_registers =
            matches!(self.place, Place::Function { .. } | Place::Instruction(..) | Place::Perf);
        Ok(match (term, self.place) {
            (Term::Constant(number), _) => LocationExpression::Constant(*number),
            (Term::Step(step, _), _) => LocationExpression::Step(*step),
            (Term::Variable(name), _)
                if let Variable { value, typed: None, .. } = self.variable(name)? =>
            {
                value?
            }
            // The tapsets number tasks as ichno's own pid namespace does.
            (Term::Global(name, _), _) if name == "__own_level" => {
                LocationExpression::Constant(self.kernel.namespace()?.map_or(0, |own| own.0.into()))
            }
            (Term::Global(name, _), _) if name == "__own_namespace" => {
                LocationExpression::Constant(self.kernel.namespace()?.map_or(0, |own| own.1 as i64))
            }
            (Term::AddressOf(inner), _) if let Term::Global(name, _) = &**inner => {
                let name = name.split('@').next().unwrap_or_default();
                let address = self.kernel.address_of(name)?;
                LocationExpression::Constant(address as i64)
            }
            (Term::Argument { number, bytes, is_signed }, place) => {
                let word = match (&**number, place) {
                    (&Term::Constant(number @ 1..=6), Place::Syscall(_)) => {
                        register(number as u16 - 1)
                    }
                    (_, Place::Function { .. }) if self.is_return => {
                        return Err(ReadError::ArgumentAtReturn.into());
                    }
                    (&Term::Constant(number @ 1..=64), Place::Function { .. }) => {
                        Convention::C.argument(number as usize - 1)
                    }
                    (_, Place::Function { .. } | Place::Syscall(_)) => {
                        return Err(ReadError::BadKernelArgumentNumber.into());
                    }
                    _ => {
                        return Err(ReadError::NoKernelArguments.into());
                    }
                };
                word.bits(0, 8 * u32::from(*bytes), *is_signed)
            }
            (Term::Result, Place::Function { .. }) if self.is_return && self.result().is_err() => {
                register(machine::RESULTS[0])
            }
            (Term::Result, _) => self.number(&Term::Variable("return".into()))?,
            (Term::Register(name), _) if has_registers => {
                machine::register(name).ok_or(ReadError::UnknownRegister)?
            }
            (Term::Register(_), _) => {
                return Err(ReadError::NoRegisters.into());
            }
            (Term::Instruction, Place::Function { address, .. }) => {
                LocationExpression::Constant(*address as i64)
            }
            (Term::Instruction, _) if has_registers => register(machine::COUNTER),
            (Term::IsUser, Place::Perf) => machine::is_user(),
            (Term::Instruction | Term::IsUser, _) => LocationExpression::Constant(0),
            _ => self.object(term)?.value()?,
        })
    }

    /// The place in the debug information, if it has one there, with the distance to the running kernel.
    fn native(&self) -> Option<(Native<'_>, u64)> {
        let Place::Instruction(site, file) = self.place else { return None };
        Some((Native::new(&file.binary, site, false), file.slide))
    }

    /// Each with the name of its type.
    pub fn listed(&self, group: Group) -> Vec<(String, String)> {
        if let Some((native, _)) = self.native() {
            return native.variables(group);
        }
        let all = match group {
            Group::Result => Vec::from_iter(self.result()),
            Group::Locals => Vec::new(),
            Group::Parameters | Group::Both => self.parameters().unwrap_or_default(),
        };
        all.into_iter()
            .map(|variable| {
                (variable.name, variable.typed.map_or("long".into(), |(btf, of)| btf.type_name(of)))
            })
            .collect()
    }
}

fn slid(expression: LocationExpression, slide: u64) -> LocationExpression {
    match expression {
        LocationExpression::Address(address) => {
            LocationExpression::Constant(address.wrapping_add(slide) as i64)
        }
        LocationExpression::Load(address, bytes) => slid(*address, slide).load(bytes),
        LocationExpression::Binary(operator, both) => {
            let [left, right] = both.map(|operand| slid(operand, slide));
            left.binary(operator, right)
        }
        other => other,
    }
}

impl Site for KernelSite<'_> {
    fn locate(&self, term: &Term) -> Result<Located, Unreadable> {
        let output =
            match self.native().filter(|_| term.module().is_none() && *term != Term::IsUser) {
                Some((native, slide)) => native.output(term).map(|output| Output {
                    expression: slid(output.expression, slide),
                    ..output
                })?,
                None => Output { expression: self.number(term)?, kind: Kind::Integer },
            };
        Ok(Located {
            output,
            space: Space::Kernel,
            array_bytes: self.object(term).ok().and_then(|object| object.array_bytes()),
        })
    }

    fn variables(&self, group: Group) -> Vec<String> {
        self.listed(group).into_iter().map(|(name, _)| name).collect()
    }

    fn outline(&self, term: &Term) -> Option<Outline> {
        match self.native().filter(|_| term.module().is_none()) {
            Some((native, _)) => native.outline(term).map(|own| {
                if let Outline::Text { .. } = own {
                    Outline::Text { is_in_kernel: true }
                } else {
                    own
                }
            }),
            None => Some(self.object(term).ok()?.outline()),
        }
    }

    fn is_of_entry(&self, name: &str) -> bool {
        self.is_return
            && self.parameters().is_ok_and(|all| all.iter().any(|variable| variable.name == name))
    }

    fn is_in_kernel(&self) -> bool {
        !matches!(self.place, Place::Nowhere)
    }
}

/// A place in a program, at which the kernel's types are in reach too.
pub struct ProcessSite<'a> {
    pub native: Native<'a>,
    pub kernel: &'a Kernel,
}

impl ProcessSite<'_> {
    fn of_kernel(&self, term: &Term) -> Option<KernelSite<'_>> {
        let is_kernels = term.module().is_some_and(|module| {
            module == "kernel" || module.starts_with("kernel<") || module.starts_with("kernel:")
        });
        is_kernels.then_some(KernelSite {
            kernel: self.kernel,
            place: &Place::Nowhere,
            is_return: false,
        })
    }
}

impl Site for ProcessSite<'_> {
    fn locate(&self, term: &Term) -> Result<Located, Unreadable> {
        match self.of_kernel(term) {
            Some(site) => site.locate(term),
            None => Ok(Located {
                output: self.native.output(term)?,
                space: Space::User,
                array_bytes: None,
            }),
        }
    }

    fn variables(&self, group: Group) -> Vec<String> {
        self.native.variables(group).into_iter().map(|(name, _)| name).collect()
    }

    fn outline(&self, term: &Term) -> Option<Outline> {
        self.of_kernel(term).map_or_else(|| self.native.outline(term), |site| site.outline(term))
    }

    fn is_of_entry(&self, name: &str) -> bool {
        self.native.is_of_entry(name)
    }

    fn is_in_kernel(&self) -> bool {
        false
    }
}
