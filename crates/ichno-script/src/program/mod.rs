//! A script that is checked and ready to run.

mod access;
mod aliases;
mod calls;
pub(crate) mod format;
pub(crate) mod library;
mod lint;
mod lower;
pub(crate) mod node;
mod statements;
mod types;

pub use aliases::Miss;
use aliases::{Expansion, expand};
use library::Library;
pub(crate) use lint::{CURE, StartTime};
use lower::Lowering;
use node::{Node, Op};
pub use types::Type;
pub(crate) use types::{Types, Unknown};

use crate::diagnostic::{Diagnostic, Result, Source, Span};
use crate::engine::Layout;
use crate::syntax::Parser;
use crate::syntax::lexer::{Kind, lex};
use crate::syntax::preprocess::preprocess;
use crate::syntax::script::Point;
use crate::value::Value;

pub const SOURCE_BYTES: usize = 16 << 20;

pub struct Program {
    pub source: Source,
    pub warnings: Vec<Diagnostic>,
    pub(crate) globals: Vec<Global>,
    pub(crate) functions: Vec<Body>,
    pub(crate) handlers: Vec<Handler>,
    /// The type of each access to the traced program.
    pub(crate) accesses: Vec<Unknown>,
    pub(crate) types: Types,
    pub(crate) start_times: Vec<StartTime>,
    probes: Expansion,
}

pub(crate) struct Global {
    pub name: String,
    pub initial: Option<Value>,
    pub value: Unknown,
    /// Empty for a scalar; `None` until it is used.
    pub keys: Option<Vec<Unknown>>,
    pub size: Option<usize>,
    pub wraps: bool,
    pub histograms: Vec<Layout>,
    pub is_read: bool,
    pub is_written: bool,
}

pub(crate) struct Body {
    /// Among all bodies.
    pub index: usize,
    pub node: Node,
    /// Parameters come first.
    pub locals: Vec<Unknown>,
    pub result: Unknown,
    pub height: u32,
    /// It reads from the traced program, or calls a function that does.
    pub accesses: bool,
}

pub(crate) struct Handler {
    pub point: Point,
    /// The point as the script's probe has it, which may be an alias.
    pub written: String,
    pub body: Body,
    /// The operand of each `@entry`.
    pub entries: Vec<Body>,
}

/// What hits must bring, beside the values that handlers name.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// The thread's name, or the CPU.
    pub details: bool,
    /// The text of the probe point.
    pub point: bool,
    pub symbols: bool,
}

impl Program {
    /// The error is rendered.
    pub fn compile(source: Source, arguments: &[String]) -> Result<Self, String> {
        if source.text.len() > SOURCE_BYTES {
            return Err(format!("{} is past the limit of {} MiB", source.name, SOURCE_BYTES >> 20));
        }
        Self::build(source.clone(), arguments).map_err(|error| source.render(&error))
    }

    fn build(source: Source, arguments: &[String]) -> Result<Self> {
        let script = Parser::new(preprocess(&lex(&source.text)?, arguments)?).script()?;
        if script.probes.is_empty() {
            return Err(Span::default().says("the script has no probe"));
        }
        let mut lowering = Lowering::new(&script)?;
        let functions = lowering.functions(&script)?;
        let mut handlers = Vec::new();
        let probes = expand(&script, &mut |point, written, body| {
            let (body, entries) = lowering.handler(&point, body)?;
            handlers.push(Handler { point, written, body, entries });
            Ok(handlers.len() - 1)
        })?;
        let Lowering { globals, accesses, types, warnings, .. } = lowering.finish()?;
        let start_times = Vec::new();
        let mut program = Self {
            source,
            warnings,
            globals,
            functions,
            handlers,
            accesses,
            types,
            start_times,
            probes,
        };
        program.find_accesses();
        lint::start_times(&mut program);
        Ok(program)
    }

    fn find_accesses(&mut self) {
        let mut callers = vec![Vec::new(); self.functions.len()];
        for (caller, body) in self.functions.iter().enumerate() {
            body.node.visit(&mut |node| {
                if let Op::Call(callees) = &node.op {
                    for &callee in callees.iter() {
                        callers[callee].push(caller);
                    }
                }
            });
        }
        let is_own =
            |node: &Node| matches!(node.op, Op::Access(..) | Op::Defined(_) | Op::Entry(_));
        let mut found: Vec<_> =
            (0..callers.len()).filter(|&f| self.functions[f].node.any(&is_own)).collect();
        while let Some(function) = found.pop() {
            self.functions[function].accesses = true;
            found.append(&mut callers[function]);
        }
        let accesses = |node: &Node| {
            is_own(node)
                || matches!(&node.op, Op::Call(all) if all.iter().any(|&f| self.functions[f].accesses))
        };
        for Handler { body, entries, .. } in &mut self.handlers {
            for body in entries.iter_mut().chain([body]) {
                body.accesses = body.node.any(&accesses);
            }
        }
    }

    pub(crate) fn bodies(&self) -> impl Iterator<Item = &Body> {
        let handlers = self.handlers.iter().flat_map(|h| h.entries.iter().chain([&h.body]));
        self.functions.iter().chain(handlers)
    }

    pub fn point(&self, handler: usize) -> &Point {
        &self.handlers[handler].point
    }

    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.handlers.iter().map(|handler| &handler.point)
    }

    /// Whether it reads anything of the traced program.
    pub fn accesses(&self, handler: usize) -> bool {
        self.handlers[handler].body.accesses
    }

    /// Offers `attach` each handler that is wanted, as `?` and `!` decide.
    pub fn attach(&self, attach: &mut dyn FnMut(usize) -> Result<(), Miss>) -> Result<()> {
        self.probes.attach(attach).map_err(|(Miss::Absent(error) | Miss::Wrong(error))| error)
    }

    pub fn needs(&self) -> Needs {
        let uses = |test: fn(Library) -> bool| {
            self.bodies()
                .any(|body| body.node.any(&|node| matches!(node.op, Op::Library(f) if test(f))))
        };
        Needs {
            details: uses(|f| matches!(f, Library::Name | Library::Cpu | Library::Indent { .. })),
            point: uses(|f| f == Library::Point),
            symbols: uses(|f| f == Library::Symbol),
        }
    }
}

/// A probe point by itself.
pub fn parse_point(text: &str) -> Result<Point> {
    let mut parser = Parser::new(lex(text)?);
    let point = parser.point()?;
    (*parser.peek() == Kind::End).then_some(point).ok_or_else(|| parser.expected("`.`"))
}
