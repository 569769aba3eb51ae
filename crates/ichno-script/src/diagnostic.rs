//! Errors and warnings that point at their place in the source.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn to(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    pub fn says(self, message: impl Into<String>) -> Diagnostic {
        Diagnostic { span: self, message: message.into() }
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
