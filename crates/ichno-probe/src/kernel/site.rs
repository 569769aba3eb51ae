//! Turns a script's terms into expressions, at one place in the kernel.

use std::sync::Arc;

use ichno_bpf::btf::{Btf, Shape, TypeId};
use ichno_bpf::events::Syscall;
use ichno_bpf::hooks::{SYSCALL_NUMBER, SYSCALL_RESULT};
use ichno_capture::machine::{self, Convention};
use ichno_capture::routine::Space;
use ichno_capture::{Kind, LocationExpression, Outline, Output};
use ichno_script::{Group, Located, Site, Term};
use ichno_stream::nearest;

use super::Kernel;
use super::debug_files::DebugFile;
use super::objects::Object;
use crate::native::{Native, ONLY_AT_RETURN};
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
        btf: Result<Arc<Btf>, String>,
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
    value: Result<LocationExpression, String>,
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
    fn parameters(&self) -> Result<Vec<Variable>, String> {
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
                let btf = btf
                    .as_ref()
                    .map_err(|reason| format!("{reason}\n use long_arg(1) and returnval()"))?;
                let function = btf.function(name).ok_or_else(|| {
                    format!("BTF does not describe `{name}`\n use long_arg(1) and returnval()")
                })?;
                let mut is_known = true;
                let variable = |(index, &(name, of)): (usize, &(&str, _))| {
                    is_known &= btf.size(of).is_some_and(|bytes| bytes <= 8);
                    let value = is_known.then(|| Convention::C.argument(index));
                    typed(
                        btf,
                        name,
                        of,
                        value.ok_or_else(|| "it is a large structure, or comes after one".into()),
                    )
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

    fn result(&self) -> Result<Variable, String> {
        let (value, typed) = match self.place {
            _ if !self.is_return => return Err(ONLY_AT_RETURN.into()),
            Place::Function { name, btf: Ok(btf), .. }
                if let Some(function) = btf.function(name) =>
            {
                if !matches!(btf.shape(function.result), Shape::Integer { .. } | Shape::Pointer(_))
                {
                    return Err(format!("`{name}` returns no number"));
                }
                (machine::RESULTS[0], Some((btf.clone(), function.result)))
            }
            Place::Function { name, .. } => {
                return Err(format!(
                    "the type of what `{name}` returns is not known\n use returnval()"
                ));
            }
            _ => (SYSCALL_RESULT, None),
        };
        Ok(Variable { name: "return".into(), value: Ok(register(value)), typed })
    }

    fn variable(&self, name: &str) -> Result<Variable, String> {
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
            (None, Place::Tracepoint(None, _), _) => Err(super::NO_BTF.into()),
            (None, Place::Nowhere | Place::Perf, _) => {
                Err("this probe point is in no program".into())
            }
            _ => {
                let names: Vec<_> = all.iter().map(|variable| &*variable.name).collect();
                let list: String = names.iter().map(|name| format!(" ${name}")).collect();
                Err(format!(
                    "there is no such variable here{}\n the variables are:{list}",
                    nearest(name, &names)
                ))
            }
        }
    }

    fn cast(
        &self,
        address: LocationExpression,
        name: &str,
        module: Option<&str>,
    ) -> Result<Object, String> {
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
                let hint = if module.is_some_and(|module| module.contains('<')) {
                    "\n a header cannot be read, since ichno has no compiler"
                } else {
                    ""
                };
                format!("the kernel has no type `{name}`{hint}")
            })?;
        Ok(Object::pointer(btf, of, address))
    }

    fn object(&self, term: &Term) -> Result<Object, String> {
        let untyped = || "its type is not known\n @cast gives an address a type".to_owned();
        match term {
            Term::Variable(name) => {
                let Variable { value, typed, .. } = self.variable(name)?;
                let (btf, of) = typed.ok_or_else(untyped)?;
                Ok(Object::in_register(btf, of, value?))
            }
            Term::Global(..) => Err("BTF does not describe the kernel's variables\n write @cast(&@var(\"name\"), \"type\"), or kernel_long(&@var(\"name\"))".into()),
            Term::Member(outer, name) => self.object(outer)?.member(name),
            Term::Element(array, index) => self.object(array)?.element(self.number(index)?),
            Term::AddressOf(inner) => self.object(inner)?.address(),
            Term::Cast(address, name, module) => self.cast(self.number(address)?, name, module.as_deref()),
            Term::Entry(inner) => Self { is_return: false, ..*self }.object(inner),
            Term::Step(step, Some(typed)) => Ok(self.object(typed)?.with_value(LocationExpression::Step(*step))),
            Term::Result => self.object(&Term::Variable("return".into())),
            _ => Err(untyped()),
        }
    }

    fn number(&self, term: &Term) -> Result<LocationExpression, String> {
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
                let address = self
                    .kernel
                    .symbols()
                    .address(name)
                    .ok_or_else(|| format!("the kernel has no symbol `{name}`"))?;
                LocationExpression::Constant(address as i64)
            }
            (Term::Argument { number, bytes, is_signed }, place) => {
                let word = match (&**number, place) {
                    (&Term::Constant(number @ 1..=6), Place::Syscall(_)) => {
                        register(number as u16 - 1)
                    }
                    (_, Place::Function { .. }) if self.is_return => {
                        return Err(
                            "the arguments are gone at a return\n write @entry(long_arg(1))".into(),
                        );
                    }
                    (&Term::Constant(number @ 1..=64), Place::Function { .. }) => {
                        Convention::C.argument(number as usize - 1)
                    }
                    (_, Place::Function { .. } | Place::Syscall(_)) => {
                        return Err("an argument's number is a constant, from 1 on".into());
                    }
                    _ => {
                        return Err(
                            "only a function's entry and a system call have arguments".into()
                        );
                    }
                };
                word.bits(0, 8 * u32::from(*bytes), *is_signed)
            }
            (Term::Result, Place::Function { .. }) if self.is_return && self.result().is_err() => {
                register(machine::RESULTS[0])
            }
            (Term::Result, _) => self.number(&Term::Variable("return".into()))?,
            (Term::Register(name), _) if has_registers => {
                machine::register(name).ok_or("no probe can read this register")?
            }
            (Term::Register(_), _) => {
                return Err(
                    "this probe point has no registers\n u_register() gives those of the program"
                        .into(),
                );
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
    fn locate(&self, term: &Term) -> Result<Located, String> {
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
    fn locate(&self, term: &Term) -> Result<Located, String> {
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
