//! A script that is checked and ready to run.

mod access;
mod aliases;
mod calls;
pub(crate) mod format;
pub(crate) mod library;
mod link;
mod lint;
mod lower;
pub(crate) mod node;
mod options;
mod prologue;
mod rewrite;
mod statements;
mod tapsets;
mod types;

pub use aliases::Miss;
use aliases::{Expansion, Leaf};
use library::Library;
pub(crate) use lint::{CURE, StartTime};
use lower::Lowering;
use node::{Node, Op};
pub use options::Options;
pub use rewrite::CALLED_FROM;
use tapsets::Tapsets;
pub use types::Type;
pub(crate) use types::{Types, Unknown};

use crate::diagnostic::{Diagnostic, Result, SOURCE_BYTES, ScriptError, Source, Sources, Span};
use crate::engine::Layout;
use crate::syntax::Parser;
use crate::syntax::lexer::{Kind, Token, lex};
use crate::syntax::point::Point;
use crate::value::Value;

pub struct Program {
    pub source: Sources,
    pub options: Options,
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
    pub is_embedded: bool,
    pub is_read: bool,
    pub is_written: bool,
}

impl Global {
    /// What is said when it has no room for another entry.
    pub fn full(&self, size: usize) -> String {
        let name = &self.name;
        format!(
            "`{name}` is full, at its limit of {size} entries\n declare a size, as in `global {name}[{}]`, or let it drop the oldest with `global {name}%`",
            10 * size
        )
    }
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
    /// Those that its aliases offer.
    pub variables: Vec<String>,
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
    /// The names of addresses in programs.
    pub symbols: bool,

    /// Which processes are the target's.
    pub target_set: bool,
}

impl Program {
    pub fn compile(source: Source, options: Options) -> Result<Self, ScriptError> {
        let files = options.tapsets.iter().chain([&source]);
        if files.map(|file| file.text.len()).sum::<usize>() > SOURCE_BYTES {
            return Err(ScriptError::TooLong { name: source.name });
        }
        let mut sources = Sources::default();
        let tokens = lex(&source.text);
        sources.add(source, false);
        let built = tokens.and_then(|tokens| Self::build(&tokens, &mut sources, options));
        let mut program = built.map_err(|error| sources.error(error))?;
        program.options.set_globals(&mut program.globals, &mut program.types)?;
        Ok(program)
    }

    fn build(tokens: &[Token], sources: &mut Sources, options: Options) -> Result<Self> {
        let mut tapsets = Tapsets::new(sources, &options)?;
        let mut script = tapsets.parse(tokens, false)?;
        if script.probes.is_empty() {
            return Err(Span::default().says("the script has no probe"));
        }
        let (leaves, probes) = link::link(&mut script, &mut tapsets)?;
        let mut lowering = Lowering::new(&script)?;
        lowering.warnings = tapsets.warnings;
        let functions = lowering.functions(&script)?;
        let mut handlers = Vec::new();
        for Leaf { point, written, variables, body } in leaves {
            let (body, entries) = lowering.handler(&point, &body)?;
            handlers.push(Handler { point, written, variables, body, entries });
        }
        let Lowering { globals, accesses, types, warnings, .. } = lowering.finish()?;
        let mut program = Self {
            source: std::mem::take(sources),
            options,
            warnings,
            globals,
            functions,
            handlers,
            accesses,
            types,
            start_times: Vec::new(),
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

    /// The point as the script has it, and the variables that its aliases offer.
    pub fn written(&self, handler: usize) -> (&str, &[String]) {
        (&self.handlers[handler].written, &self.handlers[handler].variables)
    }

    /// Whether the user has written its probe, and no embedded tapset has brought that along.
    pub fn is_asked_for(&self, handler: usize) -> bool {
        !self.point(handler).span.is_embedded()
    }

    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.handlers.iter().map(|handler| &handler.point)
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
            symbols: uses(|f| matches!(f, Library::Symbol { is_in_kernel: false, .. })),

            target_set: uses(|f| f == Library::IsInTarget),
        }
    }
}

/// A probe point by itself.
pub fn parse_point(text: &str) -> Result<Point> {
    let mut parser = Parser::new(lex(text)?);
    let point = parser.points()?.swap_remove(0).point;
    (*parser.peek() == Kind::End).then_some(point).ok_or_else(|| parser.expected("`.`"))
}
