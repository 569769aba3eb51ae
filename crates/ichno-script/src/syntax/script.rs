//! A whole script: globals, functions, probes and aliases.

use super::Parser;
use super::expression::Expression;
use super::lexer::Kind;
use super::point::{Literal, Point, Written};
use crate::diagnostic::{Result, Span};
use crate::program::Type;

#[derive(Debug, Default)]
pub struct Script {
    pub globals: Vec<Global>,
    pub functions: Vec<Function>,
    pub probes: Vec<Probe>,
    pub aliases: Vec<Alias>,
}

#[derive(Debug)]
pub struct Global {
    pub name: String,
    pub span: Span,
    pub initial: Option<Literal>,
    pub size: Option<i64>,
    pub wraps: bool,
}

#[derive(Debug)]
pub struct Function {
    pub name: String,
    pub span: Span,
    pub result: Option<Type>,
    pub parameters: Vec<(String, Option<Type>)>,
    pub priority: i64,
    pub body: Expression,
}

#[derive(Debug)]
pub struct Probe {
    pub points: Vec<Written>,
    pub body: Expression,
}

#[derive(Debug)]
pub struct Alias {
    pub names: Vec<Point>,
    pub points: Vec<Written>,
    pub prologue: Option<Expression>,
    pub epilogue: Option<Expression>,
}

impl Parser {
    pub fn script(&mut self) -> Result<Script> {
        let mut script = Script::default();
        while *self.peek() != Kind::End {
            let is_private = self.eat("private");
            if self.eat("function") {
                script.functions.push(self.function()?);
            } else if self.eat("global") || is_private {
                script.globals.extend(self.commas(Self::global)?);
            } else if self.eat("probe") {
                self.probe(&mut script)?;
            } else if *self.peek() == Kind::EmbeddedC {
                // A tapset's C serves only its functions in C, which are refused where they are called.
                self.take();
            } else if !self.eat(";") {
                return Err(self.expected("`probe`, `global` or `function`"));
            }
        }
        Ok(script)
    }

    pub(super) fn commas<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn integer(&mut self) -> Result<i64> {
        let sign = if self.eat("-") { -1 } else { 1 };
        let Kind::Integer(number) = *self.peek() else { return Err(self.expected("a literal")) };
        self.take();
        Ok((number as i64).wrapping_mul(sign))
    }

    pub(super) fn literal(&mut self) -> Result<Literal> {
        match self.peek() {
            Kind::Text(_) => Ok(Literal::Text(self.text())),
            _ => self.integer().map(Literal::Integer),
        }
    }

    fn global(&mut self) -> Result<Global> {
        let span = self.span();
        let name = self.word("a variable")?;
        let wraps = self.eat("%");
        let size = self.eat("[").then(|| self.integer()).transpose()?;
        size.map_or(Ok(()), |_| self.expect("]"))?;
        let initial = self.eat("=").then(|| self.literal()).transpose()?;
        Ok(Global { name, span, initial, size, wraps })
    }

    fn annotation(&mut self) -> Result<Option<Type>> {
        if !self.eat(":") {
            Ok(None)
        } else if self.eat("long") {
            Ok(Some(Type::Number))
        } else if self.eat("string") {
            Ok(Some(Type::Text))
        } else {
            Err(self.expected("`long` or `string`"))
        }
    }

    fn function(&mut self) -> Result<Function> {
        let span = self.span();
        let name = self.word("a name")?;
        let result = self.annotation()?;
        self.expect("(")?;
        let parameters =
            self.list(")", |parser| Ok((parser.word("a parameter")?, parser.annotation()?)))?;
        let priority = if self.eat(":") { self.integer()? } else { 0 };
        Ok(Function { name, span, result, parameters, priority, body: self.block()? })
    }

    fn probe(&mut self, script: &mut Script) -> Result<()> {
        let points = self.points()?;
        let is_epilogue = self.eat("+=");
        if !is_epilogue && !self.eat("=") {
            script.probes.push(Probe { points, body: self.block()? });
            return Ok(());
        }
        let names = points.into_iter().map(|written| written.point).collect();
        let points = self.points()?;
        let first = Some(self.block()?);
        let second = (!is_epilogue && self.eat(",")).then(|| self.block()).transpose()?;
        let (prologue, epilogue) = if is_epilogue { (None, first) } else { (first, second) };
        script.aliases.push(Alias { names, points, prologue, epilogue });
        Ok(())
    }
}
