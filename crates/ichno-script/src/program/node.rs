//! The tree that the engine walks. Names are indexes.

use std::sync::Arc;

use regex::bytes::Regex;

use super::format::Format;
use super::library::Library;
use crate::diagnostic::Span;
use crate::plan::Term;
use crate::syntax::expression::Operator;
use crate::syntax::statement::Order;
use crate::value::Value;

#[derive(Debug)]
pub(crate) struct Node {
    pub op: Op,
    pub parts: Vec<Node>,
    pub span: Span,
    /// It only reads, and may well give an integer.
    pub is_plain: bool,
}

/// A *place* is a `Local`, a `Global` or an `Element`.
#[derive(Debug)]
#[repr(u8)]
pub(crate) enum Op {
    Constant(Value),
    Local(usize),
    Global(usize),
    /// Of an array, with its keys as parts.
    Element(usize),
    /// A key that matches any.
    Any,
    In(usize),
    /// A place and a value.
    Assign(Option<Operator>),
    Step {
        by: i64,
        is_after: bool,
    },
    Sample,
    Negate,
    Not,
    Invert,
    Binary(Operator),
    Matches(Arc<Regex>),
    /// Also an `if`, which may lack its last part.
    Choice,
    /// Of a place.
    Statistic(Statistic),
    /// Of a place, with this index among its variable's histograms: the text or, given a second
    /// part, that bucket's count.
    Histogram(usize),
    /// The function, and those that `next` passes the call to.
    Call(Vec<usize>),
    Library(Library),
    Print {
        format: Box<Format>,
        is_kept: bool,
    },
    /// Its number, and what it reads. The parts are the term's inputs.
    Access(usize, Box<Term>),
    /// The start of a string in the program: an access, and the most bytes to give.
    Prefix,
    /// Whether its part, an access, is possible.
    Defined(usize),
    /// Index into the handler's entries.
    Entry(usize),
    /// An access, and what to give if the memory cannot be read.
    Rescue {
        warns: bool,
    },
    Block,
    /// The start, the condition, the step and the body.
    For,
    /// The array or slice, the body, the limit, the place of the value, and those of the keys.
    Foreach {
        order: Option<Order>,
        statistic: Statistic,
    },
    Break,
    Continue,
    Next,
    Return,
    /// The two blocks, and any place for the message.
    Try,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Statistic {
    Count,
    Sum,
    Min,
    Max,
    Average,
    Variance,
}

impl Statistic {
    pub fn find(name: &str) -> Option<Self> {
        use Statistic::*;
        let all = [
            ("@count", Count),
            ("@sum", Sum),
            ("@min", Min),
            ("@max", Max),
            ("@avg", Average),
            ("@variance", Variance),
        ];
        all.into_iter().find(|known| known.0 == name).map(|known| known.1)
    }
}

impl Node {
    pub fn new(op: Op, parts: Vec<Self>, span: Span) -> Self {
        let is_plain = match &op {
            Op::Element(_) | Op::In(_) => parts.len() == 1,
            Op::Library(function) => {
                matches!(function, Library::Tid | Library::Pid | Library::Clock { .. })
            }
            Op::Binary(operator) => *operator != Operator::Join,
            Op::Constant(value) => matches!(value, Value::Integer(_)),
            op => matches!(op, Op::Local(_) | Op::Global(_) | Op::Entry(_) | Op::Not),
        };
        Self { is_plain: is_plain && parts.iter().all(|part| part.is_plain), op, parts, span }
    }

    pub fn constant(value: Value, span: Span) -> Self {
        Self::new(Op::Constant(value), Vec::new(), span)
    }

    /// It tells the node from every other of its program.
    pub fn identity(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.parts.iter().any(|part| part.any(test))
    }

    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        for part in self.parts.iter() {
            part.visit(visit);
        }
    }

    /// The places that this node itself writes.
    pub fn written(&self) -> &[Self] {
        match self.op {
            Op::Assign(_) | Op::Step { .. } | Op::Sample | Op::Delete => &self.parts[..1],
            Op::Foreach { .. } => &self.parts[3..],
            Op::Try => &self.parts[2..],
            _ => &[],
        }
    }

    /// The global variable, if this is one or an element of one.
    pub fn global(&self) -> Option<usize> {
        if let Op::Global(global) | Op::Element(global) = self.op { Some(global) } else { None }
    }
}
