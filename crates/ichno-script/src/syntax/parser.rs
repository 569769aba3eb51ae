//! A cursor over tokens. The grammar is in the modules beside this one.

use super::lexer::{Kind, NO_C, Token};
use crate::diagnostic::{Diagnostic, Result, Span};

/// Brackets and blocks inside one another.
const NESTING: usize = 200;

pub struct Parser {
    /// The last is the end.
    tokens: Vec<Token>,
    at: usize,
    nesting: usize,
}

impl Parser {
    pub fn new(mut tokens: Vec<Token>) -> Self {
        let end = tokens.last().map_or(0, |token| token.span.end);
        tokens.push(Token { kind: Kind::End, span: Span { start: end, end } });
        Self { tokens, at: 0, nesting: 0 }
    }

    pub fn peek(&self) -> &Kind {
        self.ahead(0)
    }

    pub fn ahead(&self, count: usize) -> &Kind {
        &self.tokens[(self.at + count).min(self.tokens.len() - 1)].kind
    }

    /// Of the next token.
    pub fn span(&self) -> Span {
        self.tokens[self.at].span
    }

    /// From `start` through the last token taken.
    pub fn since(&self, start: Span) -> Span {
        start.to(self.tokens[self.at.saturating_sub(1)].span)
    }

    pub fn take(&mut self) -> Kind {
        let kind = self.peek().clone();
        self.at += usize::from(kind != Kind::End);
        kind
    }

    /// Whether the next token is this sign or word.
    pub fn is(&self, text: &str) -> bool {
        match self.peek() {
            Kind::Sign(sign) => *sign == text,
            Kind::Word(word) => word == text,
            _ => false,
        }
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.is(text);
        self.at += usize::from(found);
        found
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    pub fn expected(&self, what: &str) -> Diagnostic {
        let found = match self.peek() {
            Kind::Word(word) => &format!("`{word}`"),
            Kind::Sign(sign) => &format!("`{sign}`"),
            Kind::Integer(_) | Kind::Float(_) => "a number",
            Kind::Text(_) => "a string",
            Kind::End => "the end",
            Kind::EmbeddedC => return self.span().says(NO_C),
        };
        self.span().says(format!("expected {what}, found {found}"))
    }

    pub fn word(&mut self, what: &str) -> Result<String> {
        match self.peek().clone() {
            Kind::Word(word) if !word.starts_with(['$', '@']) => {
                self.at += 1;
                Ok(word)
            }
            _ => Err(self.expected(what)),
        }
    }

    /// Items with commas between them, through `close`.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == NESTING {
            return Err(self
                .span()
                .says(format!("this is nested past the limit of {NESTING} levels")));
        }
        self.nesting += 1;
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }
}
