//! A value of the traced program, in the words of the script.

use std::fmt;
use std::sync::Arc;

use ichno_capture::Arithmetic;
use ichno_capture::routine::{Context, StepId};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    Constant(i64),
    /// `$name`
    Variable(String),
    /// `@var`: the name, with any `@file`, and the module.
    Global(String, Option<String>),
    Member(Box<Term>, String),
    Element(Box<Term>, Box<Term>),
    AddressOf(Box<Term>),
    /// `@cast`: the address, the type and the module.
    Cast(Box<Term>, String, Option<String>),
    /// They count from 1.
    Argument {
        number: Box<Term>,
        bytes: u8,
        is_signed: bool,
    },
    /// `returnval()`
    Result,
    Register(String),
    /// In the kernel, it is as the thread had it when it entered.
    UserRegister(String),
    /// `addr()`
    Instruction,
    /// `user_mode()`
    IsUser,
    Load {
        address: Box<Term>,
        bytes: u8,
        is_signed: bool,
    },
    Text(Box<Term>),
    Binary(Arithmetic, Box<Term>, Box<Term>),
    /// As it was when the call began.
    Entry(Box<Term>),
    /// An address and a length.
    Bytes(Box<Term>, Box<Term>),
    /// A load, a text or bytes, in the kernel's memory.
    Kernel(Box<Term>),
    Context(Context),
    /// A value that a routine has, and the term whose type that has.
    Step(StepId, Option<Arc<Term>>),
    /// `$p$`, or with `is_deep`, `$p$$`. A target is asked for its parts.
    Whole {
        inner: Box<Term>,
        is_deep: bool,
    },
    /// No target is asked for this one, but for its members.
    Group(Group),
    /// Nor for this one: what the script computes there takes its place.
    Input(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    Parameters,
    Locals,
    Both,
    Result,
}

impl Group {
    pub(crate) fn find(name: &str) -> Option<Self> {
        let all = [
            ("$$parms", Self::Parameters),
            ("$$locals", Self::Locals),
            ("$$vars", Self::Both),
            ("$$return", Self::Result),
        ];
        all.into_iter().find(|known| known.0 == name).map(|known| known.1)
    }
}

impl Term {
    pub(crate) fn operands(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Member(inner, _)
            | Self::AddressOf(inner)
            | Self::Cast(inner, ..)
            | Self::Argument { number: inner, .. }
            | Self::Load { address: inner, .. }
            | Self::Text(inner)
            | Self::Kernel(inner)
            | Self::Whole { inner, .. }
            | Self::Entry(inner) => vec![inner],
            Self::Element(left, right)
            | Self::Bytes(left, right)
            | Self::Binary(_, left, right) => vec![left, right],
            _ => Vec::new(),
        }
    }

    pub(crate) fn size(&mut self) -> usize {
        1 + self.operands().into_iter().map(Self::size).sum::<usize>()
    }

    /// Puts `inputs` in their places. At a return, what begins with a variable that `is_of_entry`
    /// is taken whole at the entry, as in SystemTap.
    pub(crate) fn fill(&mut self, inputs: &[Self], is_of_entry: &dyn Fn(&str) -> bool) {
        match self {
            Self::Input(index) => *self = inputs[*index].clone(),
            _ if self.root().is_some_and(is_of_entry) => {
                self.fill(inputs, &|_| false);
                self.leave_entry();
                *self = Self::Entry(self.clone().into());
            }
            _ => {
                for operand in self.operands() {
                    operand.fill(inputs, is_of_entry);
                }
            }
        }
    }

    fn leave_entry(&mut self) {
        if let Self::Entry(inner) = self {
            *self = (**inner).clone();
        }
        for operand in self.operands() {
            operand.leave_entry();
        }
    }

    /// The module that a `@cast` or a `@var` at its root names.
    pub fn module(&self) -> Option<&str> {
        match self {
            Self::Cast(_, _, module) | Self::Global(_, module) => module.as_deref(),
            Self::Member(inner, _)
            | Self::Element(inner, _)
            | Self::AddressOf(inner)
            | Self::Entry(inner) => inner.module(),
            Self::Step(_, typed) => typed.as_ref()?.module(),
            _ => None,
        }
    }

    fn root(&self) -> Option<&str> {
        match self {
            Self::Variable(name) => Some(name),
            Self::Member(inner, _) | Self::Element(inner, _) | Self::AddressOf(inner) => {
                inner.root()
            }
            _ => None,
        }
    }
}

/// The name of its field in a saved trace, by which a later run finds it.
impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let integer = |bytes: &u8, is_signed: &bool| {
            format!("{}int{}", if *is_signed { "" } else { "u" }, 8 * bytes)
        };
        match self {
            Self::Constant(number) => {
                write!(f, "{}{}", if *number < 0 { "minus" } else { "" }, number.unsigned_abs())
            }
            Self::Variable(name) => f.write_str(&plain(name)),
            Self::Global(name, _) => write!(f, "var_{}", plain(name)),
            Self::Member(inner, name) => write!(f, "{inner}__{name}"),
            Self::Element(inner, index) => write!(f, "{inner}__at_{index}"),
            Self::AddressOf(inner) => write!(f, "{inner}__address"),
            Self::Cast(inner, name, _) => write!(f, "{inner}__as_{}", plain(name)),
            Self::Argument { number, bytes, is_signed } => {
                write!(f, "{}_arg_{number}", integer(bytes, is_signed))
            }
            Self::Result => f.write_str("returnval"),
            Self::IsUser => f.write_str("user_mode"),
            Self::Instruction => f.write_str("addr"),
            Self::Register(name) | Self::UserRegister(name) => write!(f, "register_{name}"),
            Self::Load { address, bytes, is_signed } => {
                write!(f, "{address}__{}", integer(bytes, is_signed))
            }
            Self::Text(address) => write!(f, "{address}__string"),
            Self::Binary(operator, left, right) => {
                write!(f, "{}_{left}_{right}", format!("{operator:?}").to_lowercase())
            }
            Self::Entry(inner) => write!(f, "{inner}__entry"),
            // No trace holds any of the others.
            _ => f.write_str("-"),
        }
    }
}
