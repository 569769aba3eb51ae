//! From `$p->field`, `@cast`, `user_string` and their kin to accesses.

use ichno_capture::machine;
use ichno_capture::routine::Context;

use super::Type;
use super::library::Library;
use super::lower::{Lowering, Scope, Typed};
use super::node::{Node, Op};
use crate::diagnostic::{Result, Span};
use crate::plan::{Group, Term};
use crate::syntax::expression::{Expression, Form};
use crate::value::Value;

/// As they are spelled in `user_int` and `int_arg`: bytes, and whether signed.
const INTEGERS: [(&str, u8, bool); 22] = [
    ("char", 1, true),
    ("short", 2, true),
    ("ushort", 2, false),
    ("int", 4, true),
    ("uint", 4, false),
    ("long", 8, true),
    ("ulong", 8, false),
    ("longlong", 8, true),
    ("ulonglong", 8, false),
    ("pointer", 8, false),
    ("int8", 1, true),
    ("uint8", 1, false),
    ("int16", 2, true),
    ("uint16", 2, false),
    ("int32", 4, true),
    ("uint32", 4, false),
    ("int64", 8, true),
    ("uint64", 8, false),
    ("s32", 4, true),
    ("u32", 4, false),
    ("s64", 8, true),
    ("u64", 8, false),
];

fn integer(name: &str) -> Option<(u8, bool)> {
    INTEGERS.iter().find(|known| known.0 == name).map(|known| (known.1, known.2))
}

fn literal(tree: &Expression) -> Result<String> {
    match &tree.form {
        Form::Text(text) => Ok(String::from_utf8_lossy(text).into_owned()),
        _ => Err(tree.span.says("this must be a literal string")),
    }
}

impl Lowering {
    pub(super) fn is_access(&self, tree: &Expression) -> bool {
        match &tree.form {
            Form::Name(name) => {
                name.starts_with('$') && !self.scope.has(name) && Library::of_site(name).is_none()
            }
            Form::Member(_) | Form::Unary("&") => true,
            Form::Index => self.is_access(&tree.parts[0]),
            Form::Call(name) => name == "@var" || name == "@cast",
            _ => false,
        }
    }

    fn made(&mut self, term: Term, inputs: Vec<Node>, known: Option<Type>, span: Span) -> Typed {
        let found = known.map_or_else(|| self.types.fresh(), Into::into);
        self.accesses.push(found);
        (Node::new(Op::Access(self.accesses.len() - 1, term.into()), inputs, span), found)
    }

    pub(super) fn access(&mut self, tree: &Expression) -> Result<Typed> {
        let mut inputs = Vec::new();
        let term = self.term(tree, &mut inputs)?;
        let known = matches!(term, Term::Group(_) | Term::Whole { .. }).then_some(Type::Text);
        Ok(self.made(term, inputs, known, tree.span))
    }

    /// Whatever is neither an access nor a constant becomes one of the `inputs`.
    fn term(&mut self, tree: &Expression, inputs: &mut Vec<Node>) -> Result<Term> {
        let Expression { form, parts, .. } = tree;
        let span = tree.span;
        if !self.is_access(tree) {
            let node = self.typed(tree, Type::Number)?;
            return Ok(match node.op {
                Op::Constant(Value::Integer(number)) => Term::Constant(number),
                Op::Access(_, term) if node.parts.is_empty() => *term,
                _ => {
                    inputs.push(node);
                    Term::Input(inputs.len() - 1)
                }
            });
        }
        if let Form::Name(name) | Form::Member(name) = form
            && let stem = name.trim_end_matches('$')
            && stem.len() < name.len()
        {
            let inner = match form {
                Form::Name(_) if !stem.is_empty() => {
                    Expression { form: Form::Name(stem.into()), ..tree.clone() }
                }
                Form::Name(_) => return Err(span.says("a variable's name is missing")),
                _ if stem.is_empty() => parts[0].clone(),
                _ => Expression { form: Form::Member(stem.into()), ..tree.clone() },
            };
            let is_deep = name.len() - stem.len() > 1;
            return Ok(Term::Whole { inner: self.term(&inner, inputs)?.into(), is_deep });
        }
        let is_inner_access = parts.first().is_some_and(|inner| self.is_access(inner));
        let mut part = |index: usize| self.term(&parts[index], inputs).map(Box::new);
        let optional = |index: usize| parts.get(index).map(literal).transpose();
        Ok(match (form, parts.len()) {
            (Form::Name(name), _) if let Some(group) = Group::find(name) => Term::Group(group),
            (Form::Name(name), _) => Term::Variable(name[1..].to_owned()),
            (Form::Member(name), _) => Term::Member(part(0)?, name.clone()),
            (Form::Index, 2) => Term::Element(part(0)?, part(1)?),
            (Form::Unary(_), _) if is_inner_access => Term::AddressOf(part(0)?),
            (Form::Call(name), 1 | 2) if name == "@var" => {
                Term::Global(literal(&parts[0])?, optional(1)?)
            }
            (Form::Call(name), 2 | 3) if name == "@cast" => {
                Term::Cast(part(0)?, literal(&parts[1])?, optional(2)?)
            }
            (Form::Unary(_), _) => {
                return Err(span.says("only a variable of the probed program has an address"));
            }
            (Form::Index, _) => {
                return Err(span.says("the program's arrays take one index in each bracket"));
            }
            _ => {
                return Err(
                    span.says("these are written @var(\"name\") and @cast(address, \"type\")")
                );
            }
        })
    }

    pub(super) fn defined(&mut self, tree: &Expression, span: Span) -> Result<Typed> {
        let operand = match &tree.form {
            Form::Call(name) if name == "@entry" && tree.parts.len() == 1 => &tree.parts[0],
            _ => tree,
        };
        let access = self.lower(operand)?.0;
        let node = match access.op {
            Op::Access(..) => {
                self.accesses.push(Type::Number.into());
                Node::new(Op::Defined(self.accesses.len() - 1), vec![access], span)
            }
            _ => Node::constant(Value::Integer(1), span),
        };
        Ok((node, Type::Number.into()))
    }

    pub(super) fn entry(&mut self, tree: &Expression, span: Span) -> Result<Typed> {
        if self.scope.entries.is_none() {
            return Err(span.says("@entry belongs in the handler of a `.return` probe"));
        }
        let body = self.body(Scope::default(), tree)?.0;
        let found = body.result;
        let entries = self.scope.entries.get_or_insert_default();
        entries.push(body);
        Ok((Node::new(Op::Entry(entries.len() - 1), Vec::new(), span), found))
    }

    /// `None` unless `name` is a library function that reads registers or memory.
    pub(super) fn reading(
        &mut self,
        name: &str,
        parts: &[Expression],
        span: Span,
    ) -> Result<Option<Typed>> {
        let mut inputs = Vec::new();
        let term = match (name, parts) {
            ("returnval", []) => Term::Result,
            ("uaddr", []) => Term::UserRegister("ip".into()),
            ("addr", []) => Term::Instruction,
            ("user_mode", []) => Term::IsUser,
            ("task_current", []) => Term::Context(Context::Task),
            ("backtrace" | "ubacktrace", []) => {
                let stack =
                    if name == "backtrace" { Context::KernelStack } else { Context::UserStack };
                return Ok(Some(self.made(Term::Context(stack), inputs, Some(Type::Text), span)));
            }
            ("register" | "u_register", [register]) => {
                let own = literal(register)?;
                machine::register(&own)
                    .ok_or_else(|| register.span.says("no probe can read such a register"))?;
                if name == "register" { Term::Register(own) } else { Term::UserRegister(own) }
            }
            (_, [number])
                if let Some((bytes, is_signed)) = name.strip_suffix("_arg").and_then(integer) =>
            {
                Term::Argument { number: self.term(number, &mut inputs)?.into(), bytes, is_signed }
            }
            (_, [_, ..]) if let Some(what) = name.strip_prefix("user_") => {
                return self.memory(what, false, parts, span);
            }
            (_, [_, ..]) if let Some(what) = name.strip_prefix("kernel_") => {
                return self.memory(what, true, parts, span);
            }
            _ => return Ok(None),
        };
        Ok(Some(self.made(term, inputs, Some(Type::Number), span)))
    }

    fn memory(
        &mut self,
        what: &str,
        is_in_kernel: bool,
        parts: &[Expression],
        span: Span,
    ) -> Result<Option<Typed>> {
        let mut words: Vec<_> =
            what.split('_').map(|word| if word == "n2" { "n" } else { word }).collect();
        let manner = words.pop_if(|last| ["warn", "error", "nofault", "quoted"].contains(last));
        // SystemTap gives 0 for a program's number that it cannot read, and says nothing.
        let is_lenient = !is_in_kernel && words.first().is_some_and(|name| integer(name).is_some());
        let manner = manner.or(is_lenient.then_some("warn"));
        let mut inputs = Vec::new();
        let mut rest = parts[1..].iter();
        let (term, found) = match words[..] {
            ["string" | "string2"] | ["string" | "string2", "n"] => {
                (Term::Text(self.term(&parts[0], &mut inputs)?.into()), Type::Text)
            }
            [name] if let Some((bytes, is_signed)) = integer(name) => (
                Term::Load { address: self.term(&parts[0], &mut inputs)?.into(), bytes, is_signed },
                Type::Number,
            ),
            ["bytes"] if let Some(length) = rest.next() => {
                let address = self.term(&parts[0], &mut inputs)?;
                (Term::Bytes(address.into(), self.term(length, &mut inputs)?.into()), Type::Text)
            }
            _ => return Ok(None),
        };
        let term = if is_in_kernel { Term::Kernel(term.into()) } else { term };
        let mut node = self.made(term, inputs, Some(found), span).0;
        if words.len() == 2 {
            let length =
                rest.next().ok_or_else(|| span.says("this function also takes a length"))?;
            node = Node::new(Op::Prefix, vec![node, self.typed(length, Type::Number)?], span);
        }
        if manner == Some("quoted") {
            node = Node::new(Op::Library(Library::Quoted), vec![node], span);
        }
        let fallback = match (rest.next(), manner) {
            (Some(given), _) => Some(self.typed(given, found)?),
            (None, None | Some("error")) => None,
            _ if found == Type::Number => Some(Node::constant(Value::ZERO, span)),
            (None, Some("nofault")) => Some(Node::constant(Value::text(""), span)),
            (None, _) => Some(Node::constant(Value::text("<unknown>"), span)),
        };
        if let Some(extra) = rest.next() {
            return Err(extra.span.says("this is one argument too many"));
        } else if let Some(fallback) = fallback {
            node =
                Node::new(Op::Rescue { warns: manner == Some("warn") }, vec![node, fallback], span);
        }
        Ok(Some((node, found.into())))
    }
}
