//! A recorded system call, with the variables that it has live.

use ichno_bpf::events::Syscall;
use ichno_script::{Group, Slot, Target, Term, Type, Unreadable};

use crate::fields::Fields;

/// The call's name as lttng-modules has it, if the class is that of its entry or, with `is_return`, its exit.
pub fn call_of(class: &str, is_return: bool) -> Option<&str> {
    let (call, is_entry) = ichno_model::syscall_of(class)?;
    (is_entry != is_return).then_some(call)
}

pub struct SyscallFields<'a> {
    pub fields: Fields<'a>,
    pub call: Option<Syscall>,
}

impl SyscallFields<'_> {
    /// The same term, in the names of the event's fields.
    fn translate(&self, term: &Term) -> Term {
        let nth = |number: usize| {
            let name = self.call.and_then(|call| call.arguments().nth(number.checked_sub(1)?));
            name.map_or(term.clone(), |(name, ..)| Term::Variable(name.into()))
        };
        match term {
            Term::Result => Term::Variable("ret".into()),
            Term::Variable(name) if name == "return" => Term::Variable("ret".into()),
            Term::Variable(name)
                if let Some(Ok(number)) = name.strip_prefix("arg").map(str::parse) =>
            {
                nth(number)
            }
            Term::Argument { number, .. } if let Term::Constant(number) = **number => {
                nth(number as usize)
            }
            Term::Text(inner) => Term::Text(self.translate(inner).into()),
            Term::Entry(inner) => Term::Entry(self.translate(inner).into()),
            _ => term.clone(),
        }
    }
}

impl Target for SyscallFields<'_> {
    fn has(&mut self, term: &Term) -> bool {
        self.constant(term).is_some() || self.fields.has(&self.translate(term))
    }

    fn capture(&mut self, term: &Term, wanted: Option<Type>) -> Result<Slot, Unreadable> {
        self.fields.capture(&self.translate(term), wanted)
    }

    fn variables(&mut self, group: Group) -> Vec<String> {
        if group == Group::Result { vec!["return".into()] } else { self.fields.variables(group) }
    }

    fn constant(&self, term: &Term) -> Option<i64> {
        matches!(term, Term::Variable(name) if name == "syscall")
            .then(|| self.call.map_or(-1, |call| call.number))
    }

    fn is_of_entry(&self, name: &str) -> bool {
        self.fields.is_of_entry(name)
    }

    fn is_string_of_entry(&self, term: &Term) -> bool {
        self.fields.is_string_of_entry(&self.translate(term))
    }
}
