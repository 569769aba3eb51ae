//! Metadata errors, shown with their line.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

/// A fault at a byte offset of the metadata text.
#[derive(Clone, Debug)]
pub(super) struct Error {
    pub at: usize,
    pub message: String,
    /// The text ran out, so what came before may be sound.
    pub is_cut: bool,
}

impl Error {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into(), is_cut: false }
    }

    pub fn cut(at: usize, inside: &str) -> Self {
        Self { at, message: format!("the metadata ends inside {inside}"), is_cut: true }
    }

    pub fn place(self, text: &str) -> MetadataError {
        // Minified JSON is one long line.
        const REACH: usize = 60;
        let at = text.floor_char_boundary(self.at.min(text.trim_end().len().saturating_sub(1)));
        let line_start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
        let start = text.floor_char_boundary(at.saturating_sub(REACH)).max(line_start);
        let after = &text[at..text.floor_char_boundary(at + REACH)];
        let excerpt = Excerpt {
            line: text[..at].bytes().filter(|&byte| byte == b'\n').count() + 1,
            text: format!("{}{}", &text[start..at], after.lines().next().unwrap_or_default()),
            column: at - start,
        };
        MetadataError { message: self.message, excerpt: Some(excerpt) }
    }
}

#[derive(Clone, Debug)]
struct Excerpt {
    line: usize,
    text: String,
    column: usize,
}

/// Why a metadata stream cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct MetadataError {
    message: String,
    excerpt: Option<Excerpt>,
}

impl MetadataError {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), excerpt: None }
    }

    /// Counted from 1, in the text without its packet headers.
    pub fn line(&self) -> Option<usize> {
        self.excerpt.as_ref().map(|excerpt| excerpt.line)
    }

    /// The message under the name of its file, followed by the line at fault.
    pub fn render(&self, path: &str) -> String {
        let Some(Excerpt { line, text, column }) = &self.excerpt else {
            return format!("{path}: {}", self.message);
        };
        let title = format!("{path}, line {line}: {}", self.message);
        let snippet = Snippet::source(text)
            .line_start(*line)
            .annotation(AnnotationKind::Primary.span(*column..*column));
        Renderer::plain().render(&[Level::ERROR.no_name().primary_title(title).element(snippet)])
    }
}
