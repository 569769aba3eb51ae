//! Statements. They are trees of the same kind as expressions, with their pieces as parts.

use super::Parser;
use super::expression::{Expression, Form};
use super::lexer::Kind;
use crate::diagnostic::Result;

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Block,
    /// The condition, then one or two branches.
    If,
    /// The start, the condition, the step and the body.
    For,
    /// The array or its slice, the body, and any limit.
    Foreach(Foreach),
    Break,
    Continue,
    Next,
    /// With or without a value.
    Return,
    /// The two blocks, and any variable for the message.
    Try,
    Delete,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Foreach {
    pub keys: Vec<String>,
    pub value: Option<String>,
    pub order: Option<Order>,
    /// Such as `@sum`.
    pub statistic: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Order {
    /// `None` for the value.
    pub key: Option<usize>,
    pub is_descending: bool,
}

const KEYWORDS: [&str; 10] =
    ["if", "while", "for", "foreach", "break", "continue", "next", "delete", "return", "try"];

impl Parser {
    pub fn block(&mut self) -> Result<Expression> {
        let start = self.span();
        if *self.peek() == Kind::EmbeddedC {
            self.take();
            return self.node(Form::EmbeddedC, Vec::new(), start);
        }
        let mut parts = Vec::new();
        self.expect("{")?;
        while !self.eat("}") {
            if *self.peek() == Kind::End {
                return Err(start.says("no `}` closes this"));
            }
            parts.push(self.statement()?);
        }
        self.node(Form::Statement(Statement::Block), parts, start)
    }

    fn statement(&mut self) -> Result<Expression> {
        self.nested(|parser| {
            let start = parser.span();
            if parser.is("{") {
                return parser.block();
            } else if parser.eat(";") {
                return Ok(parser.nothing());
            }
            let statement = match parser.keyword()? {
                Some((statement, parts)) => {
                    parser.node(Form::Statement(statement), parts, start)?
                }
                None => parser.expression()?,
            };
            parser.eat(";");
            Ok(statement)
        })
    }

    fn nothing(&self) -> Expression {
        Expression::new(Form::Statement(Statement::Block), Vec::new(), self.span())
    }

    pub(super) fn bracketed(&mut self) -> Result<Expression> {
        self.expect("(")?;
        let inner = self.expression()?;
        self.expect(")").map(|()| inner)
    }

    fn keyword(&mut self) -> Result<Option<(Statement, Vec<Expression>)>> {
        if self.is("else") {
            return Err(self.expected("a statement"));
        }
        let Some(keyword) = KEYWORDS.into_iter().find(|keyword| self.eat(keyword)) else {
            return Ok(None);
        };
        Ok(Some(match keyword {
            "if" => {
                let mut parts = vec![self.bracketed()?, self.statement()?];
                if self.eat("else") {
                    parts.push(self.statement()?);
                }
                (Statement::If, parts)
            }
            "while" => (
                Statement::For,
                vec![self.nothing(), self.bracketed()?, self.nothing(), self.statement()?],
            ),
            "for" => {
                self.expect("(")?;
                let mut parts = Vec::new();
                for end in [";", ";", ")"] {
                    parts.push(if self.is(end) {
                        Expression::new(Form::Integer(1), Vec::new(), self.span())
                    } else {
                        self.expression()?
                    });
                    self.expect(end)?;
                }
                parts.push(self.statement()?);
                (Statement::For, parts)
            }
            "foreach" => self.foreach()?,
            "break" => (Statement::Break, Vec::new()),
            "continue" => (Statement::Continue, Vec::new()),
            "next" => (Statement::Next, Vec::new()),
            "delete" => (Statement::Delete, vec![self.expression()?]),
            "return" => {
                let has_value = !self.is(";") && !self.is("}");
                (
                    Statement::Return,
                    Vec::from_iter(has_value.then(|| self.expression()).transpose()?),
                )
            }
            "try" => {
                let attempt = self.block()?;
                self.expect("catch")?;
                let variable = self.is("(").then(|| self.bracketed()).transpose()?;
                (Statement::Try, [attempt, self.block()?].into_iter().chain(variable).collect())
            }
            _ => unreachable!("every keyword has its arm"),
        }))
    }

    fn foreach(&mut self) -> Result<(Statement, Vec<Expression>)> {
        let mut head = Foreach::default();
        self.expect("(")?;
        if *self.ahead(1) == Kind::Sign("=")
            || matches!(self.ahead(1), Kind::Sign("+=" | "-="))
            || *self.ahead(2) == Kind::Sign("=")
        {
            head.value = Some(self.word("a variable")?);
            match *self.peek() {
                Kind::Sign(sign @ ("+=" | "-=")) => {
                    self.take();
                    head.order = Some(Order { key: None, is_descending: sign == "-=" });
                }
                _ => {
                    self.order(&mut head, None)?;
                    self.expect("=")?;
                }
            }
        }
        let mut key = |parser: &mut Self| {
            head.keys.push(parser.word("a variable")?);
            let index = head.keys.len() - 1;
            parser.order(&mut head, Some(index))
        };
        if self.eat("[") {
            self.list("]", key).map(drop)?
        } else {
            key(self)?
        }
        self.expect("in")?;
        let start = self.span();
        let mut array = match self.peek().clone() {
            Kind::Word(name) if name.starts_with("@hist_") => {
                self.take();
                self.expect("(")?;
                let arguments = self.list(")", Self::expression)?;
                self.node(Form::Call(name), arguments, start)?
            }
            _ => Expression::new(Form::Name(self.word("an array")?), Vec::new(), start),
        };
        if self.is("[") {
            let parts = [array].into_iter().chain(self.keys()?).collect();
            array = self.node(Form::Index, parts, start)?;
        }
        if let Kind::Word(name) = self.peek().clone()
            && name.starts_with('@')
        {
            self.take();
            head.statistic = Some(name);
        }
        self.order(&mut head, None)?;
        let limit = self.eat("limit").then(|| self.expression()).transpose()?;
        self.expect(")")?;
        let parts = [array, self.statement()?].into_iter().chain(limit).collect();
        Ok((Statement::Foreach(head), parts))
    }

    fn order(&mut self, head: &mut Foreach, key: Option<usize>) -> Result<()> {
        let span = self.span();
        let is_descending = self.is("-");
        let is_sorted = self.eat("+") || self.eat("-");
        if is_sorted && head.order.replace(Order { key, is_descending }).is_some() {
            return Err(span.says("a loop is sorted by only one thing"));
        }
        Ok(())
    }
}
