//! The parser's position, and the grammar that blocks and types share.

use std::collections::HashMap;

use super::lexer::{Lexer, Token, unescape};
use crate::model::{ByteOrder, Uuid};
use crate::read::{Error, Result};

pub(super) struct Tokens<'a> {
    lexer: Lexer<'a>,
    pub token: Token<'a>,
    pub at: usize,
    /// A lexical error, held back until the parser needs the token: what precedes it is sound.
    failure: Option<Error>,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut tokens = Self { lexer: Lexer::new(text), token: Token::End, at: 0, failure: None };
        tokens.advance();
        tokens
    }

    pub fn advance(&mut self) {
        (self.token, self.at) =
            self.lexer.next().unwrap_or_else(|error| (Token::End, self.failure.insert(error).at));
    }

    /// The token after the current one.
    pub fn following(&self) -> Token<'a> {
        self.lexer.clone().next().map_or(Token::End, |(token, _)| token)
    }

    fn is_last(&self) -> bool {
        self.lexer
            .clone()
            .next()
            .map_or_else(|error| error.is_cut, |(token, _)| token == Token::End)
    }

    pub fn at_end(&self) -> bool {
        self.token == Token::End && self.failure.is_none()
    }

    /// `error`, unless the text ends here: a name that is cut short is not a wrong name.
    pub fn blame(&self, error: Error) -> Error {
        match self.token {
            Token::End => self.expected("more"),
            Token::Word(_) if self.is_last() => Error::cut(self.at, "a declaration"),
            _ => error,
        }
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = match self.token {
            Token::End => {
                return (self.failure.clone())
                    .unwrap_or_else(|| Error::cut(self.at, "a declaration"));
            }
            Token::Word(text) | Token::Symbol(text) => format!("`{text}`"),
            Token::Number(_) => "a number".to_owned(),
            Token::Quoted(_) => "a string".to_owned(),
        };
        Error::new(self.at, format!("expected {what}, found {found}"))
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = matches!(self.token, Token::Symbol(t) | Token::Word(t) if t == text);
        if found {
            self.advance();
        }
        found
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    pub fn word(&mut self) -> Result<&'a str> {
        let Token::Word(word) = self.token else { return Err(self.expected("a name")) };
        self.advance();
        Ok(word)
    }

    /// Words joined by dots.
    pub fn path(&mut self) -> Result<Vec<&'a str>> {
        let mut path = vec![self.word()?];
        while self.eat(".") {
            path.push(self.word()?);
        }
        Ok(path)
    }

    pub fn integer(&mut self) -> Result<i128> {
        let negative = !self.eat("+") && self.eat("-");
        let Token::Number(value) = self.token else { return Err(self.expected("an integer")) };
        self.advance();
        Ok(if negative { -i128::from(value) } else { value.into() })
    }

    /// The right side of `name = value`.
    pub fn attribute(&mut self, name: String) -> Result<Attribute> {
        let at = self.at;
        let value = match self.token {
            Token::Word(_) => AttributeValue::Text(self.path()?.join(".")),
            Token::Quoted(text) => {
                self.advance();
                AttributeValue::Text(unescape(text))
            }
            Token::Number(_) | Token::Symbol("+" | "-") => AttributeValue::Integer(self.integer()?),
            _ => return Err(self.expected("a value")),
        };
        Ok(Attribute { name, value, at })
    }
}

pub(super) enum AttributeValue {
    Integer(i128),
    /// A string, or words joined by dots.
    Text(String),
}

pub(super) struct Attribute {
    pub name: String,
    pub value: AttributeValue,
    pub at: usize,
}

impl Attribute {
    pub fn invalid(&self, expected: &str) -> Error {
        Error::new(self.at, format!("`{}` must be {expected}", self.name))
    }

    pub fn integer(&self) -> Result<i128> {
        match self.value {
            AttributeValue::Integer(value) => Ok(value),
            AttributeValue::Text(_) => Err(self.invalid("an integer")),
        }
    }

    pub fn unsigned(&self) -> Result<u64> {
        u64::try_from(self.integer()?).map_err(|_| self.invalid("at least 0"))
    }

    pub fn text(&self) -> Result<String> {
        match &self.value {
            AttributeValue::Text(text) => Ok(text.clone()),
            AttributeValue::Integer(_) => Err(self.invalid("a string")),
        }
    }

    /// The value as written, for attributes that take a word or a number.
    pub fn spelling(&self) -> String {
        match &self.value {
            AttributeValue::Text(text) => text.to_ascii_lowercase(),
            AttributeValue::Integer(value) => value.to_string(),
        }
    }

    pub fn boolean(&self) -> Result<bool> {
        match &*self.spelling() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(self.invalid("true or false")),
        }
    }

    pub fn uuid(&self) -> Result<Uuid> {
        Uuid::try_parse(&self.text()?).map_err(|_| self.invalid("a UUID"))
    }

    /// `None` for `native`.
    pub fn byte_order(&self) -> Result<Option<ByteOrder>> {
        match &*self.spelling() {
            "le" => Ok(Some(ByteOrder::Little)),
            "be" | "network" => Ok(Some(ByteOrder::Big)),
            "native" => Ok(None),
            _ => Err(self.invalid("le, be, network or native")),
        }
    }
}

/// The attributes between one pair of braces. Unknown ones are ignored, as producers add their own.
pub(super) struct Attributes {
    pub all: HashMap<String, Attribute>,
    pub at: usize,
}

impl Attributes {
    pub fn new(at: usize) -> Self {
        Self { all: HashMap::new(), at }
    }

    pub fn insert(&mut self, attribute: Attribute) -> Result<()> {
        let at = attribute.at;
        match self.all.insert(attribute.name.clone(), attribute) {
            Some(old) => Err(Error::new(at, format!("`{}` is set twice", old.name))),
            None => Ok(()),
        }
    }

    pub fn get<T>(&self, name: &str, read: impl Fn(&Attribute) -> Result<T>) -> Result<Option<T>> {
        self.all.get(name).map(read).transpose()
    }

    pub fn require<T>(&self, name: &str, read: impl Fn(&Attribute) -> Result<T>) -> Result<T> {
        self.get(name, read)?.ok_or_else(|| Error::new(self.at, format!("`{name}` is missing")))
    }
}
