//! Errors and warnings that point at their place in the source.

use std::collections::BTreeMap;
use std::fmt::Display;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use ichno_stream::Nearest;

/// The limit for a script and the user's tapsets together.
pub const SOURCE_BYTES: usize = 16 << 20;

/// Where the embedded tapsets begin among a program's [`Sources`].
pub(crate) const EMBEDDED_AT: u32 = 1 << 31;

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn to(self, other: Self) -> Self {
        // An expression can begin in an embedded macro, and end in the script.
        match (self.is_embedded(), other.is_embedded()) {
            (true, false) => other,
            (false, true) => self,
            _ => Self { start: self.start.min(other.start), end: self.end.max(other.end) },
        }
    }

    /// Whether it lies in one of the tapsets that the command embeds.
    pub(crate) fn is_embedded(self) -> bool {
        self.start >= EMBEDDED_AT
    }

    pub fn says(self, message: impl Display) -> Diagnostic {
        Diagnostic { span: self, message: message.to_string() }
    }
}

/// The lines of its message after the first are hints.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub span: Span,
    pub message: String,
}

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    pub fn quote(&self, span: Span) -> &str {
        self.text.get(span.start as usize..span.end as usize).unwrap_or_default()
    }

    /// Without the word for its level.
    pub fn render(&self, diagnostic: &Diagnostic) -> String {
        let Span { start, end } = diagnostic.span;
        let mut lines = diagnostic.message.lines().map(str::trim_start);
        let title = Level::ERROR.no_name().primary_title(lines.next().unwrap_or_default());
        let end = (end as usize).min(self.text.trim_end().len());
        let mark = AnnotationKind::Primary.span((start as usize).min(end)..end);
        let snippet = Snippet::source(&self.text).path(&self.name).annotation(mark);
        let hints = lines.map(|line| Level::HELP.no_name().message(line));
        Renderer::plain().render(&[title.element(snippet).elements(hints)])
    }
}

/// A script and its tapsets. Each has its own stretch of offsets, so a span also tells its file.
#[derive(Clone, Debug, Default)]
pub struct Sources(BTreeMap<u32, Source>);

impl Sources {
    /// Returns the offset of its first byte.
    pub(crate) fn add(&mut self, source: Source, is_embedded: bool) -> u32 {
        let first = if is_embedded { EMBEDDED_AT } else { 0 };
        let last = self.0.range(first..=first + (EMBEDDED_AT - 1)).next_back();
        let start = last.map_or(first, |(start, last)| start + last.text.len() as u32 + 1);
        self.0.insert(start, source);
        start
    }

    fn find(&self, span: Span) -> (&Source, Span) {
        let (base, source) = self.0.range(..=span.start).next_back().expect("the script is at 0");
        (source, Span { start: span.start - base, end: span.end - base })
    }

    pub fn quote(&self, span: Span) -> &str {
        let (source, span) = self.find(span);
        source.quote(span)
    }

    pub fn render(&self, diagnostic: &Diagnostic) -> String {
        let (source, span) = self.find(diagnostic.span);
        source.render(&span.says(&diagnostic.message))
    }

    /// Makes an error that can be shown without the program.
    pub fn error(&self, diagnostic: Diagnostic) -> ScriptError {
        let (source, span) = self.find(diagnostic.span);
        ScriptError::At { file: source.clone(), fault: Diagnostic { span, ..diagnostic } }
    }
}

/// Why a script cannot be compiled, or has failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ScriptError {
    #[error("{}", file.render(fault))]
    At { file: Source, fault: Diagnostic },
    #[error("{name} is past the limit of {} MiB", SOURCE_BYTES >> 20)]
    TooLong { name: String },
    #[error("-G names `{name}`, which is no global of this script{nearest}")]
    NoSuchGlobal { name: String, nearest: Nearest },
    #[error("`{name}` is a number, and -G gives it `{text}`")]
    GlobalIsNumber { name: String, text: String },
    #[error("-G cannot set `{name}`, which is an array or a statistic")]
    GlobalIsNoScalar { name: String },
}

/// What is wrong with the expression of `--where`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", expression.render(fault))]
pub struct SelectionError {
    expression: Source,
    fault: Diagnostic,
}

impl SelectionError {
    pub(crate) fn new(text: &str, fault: Diagnostic) -> Self {
        Self { expression: Source { name: "where".into(), text: text.into() }, fault }
    }
}
