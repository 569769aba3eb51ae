//! Probe points.

use std::fmt;

use super::Parser;
use super::expression::Expression;
use super::lexer::Kind;
use crate::diagnostic::{Result, Span};

/// That one point with braces stands for.
const POINTS: usize = 10_000;

/// A probe point with what may follow it.
#[derive(Clone, Debug)]
pub struct Written {
    pub point: Point,
    /// `?` or `!`: it may match nothing.
    pub is_optional: bool,
    /// `!`: if it matches, the rest of its list is left out.
    pub is_sufficient: bool,
    pub condition: Option<Expression>,
}

#[derive(Clone, Debug)]
pub struct Point {
    pub components: Vec<Component>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Component {
    pub name: String,
    pub argument: Option<Literal>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Integer(i64),
    Text(Vec<u8>),
}

impl Point {
    pub fn has(&self, name: &str) -> bool {
        self.components.iter().any(|component| component.name == name)
    }

    /// The name of its first component.
    pub fn family(&self) -> &str {
        &self.components[0].name
    }

    /// Whether it is one of the kernel's own, which no alias stands in front of.
    pub fn is_in_kernel(&self) -> bool {
        ["kernel", "module", "kprobe", "perf", "__syscall", "__profile"].contains(&self.family())
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Component { name, argument }) in self.components.iter().enumerate() {
            write!(f, "{}{name}", if index == 0 { "" } else { "." })?;
            match argument {
                Some(Literal::Integer(number)) => write!(f, "({number})")?,
                Some(Literal::Text(text)) => write!(f, "({:?})", String::from_utf8_lossy(text))?,
                None => {}
            }
        }
        Ok(())
    }
}

impl Parser {
    /// A list with commas, in which braces stand for each of their alternatives.
    pub fn points(&mut self) -> Result<Vec<Written>> {
        Ok(self.commas(Self::alternatives)?.concat())
    }

    fn alternatives(&mut self) -> Result<Vec<Written>> {
        let start = self.span();
        let mut all = self.component()?;
        while self.eat(".") {
            let tails = self.component()?;
            if all.len() * tails.len() > POINTS {
                return Err(self
                    .since(start)
                    .says(format!("these braces are past the limit of {POINTS} probe points")));
            }
            all = all
                .iter()
                .flat_map(|head| tails.iter().map(|tail| head.followed_by(tail)))
                .collect();
        }
        let span = self.since(start);
        let is_sufficient = self.eat("!");
        let is_optional = is_sufficient || self.eat("?");
        let condition = self.eat("if").then(|| self.bracketed()).transpose()?;
        for written in &mut all {
            written.point.span = span;
            written.is_sufficient |= is_sufficient;
            written.is_optional |= is_optional;
            written.condition = written.condition.take().or_else(|| condition.clone());
        }
        Ok(all)
    }

    fn component(&mut self) -> Result<Vec<Written>> {
        let span = self.span();
        if self.eat("{") {
            let inner = self.nested(Self::points)?;
            return self.expect("}").map(|()| inner);
        }
        let mut name = String::new();
        loop {
            if self.eat("*") {
                name.push('*');
            } else if name.is_empty()
                || (name.ends_with('*') && matches!(self.peek(), Kind::Word(w) if w != "if"))
            {
                name += &self.word("a probe point")?;
            } else {
                break;
            }
        }
        let argument = self.eat("(").then(|| self.literal()).transpose()?;
        argument.as_ref().map_or(Ok(()), |_| self.expect(")"))?;
        let point = Point { components: vec![Component { name, argument }], span };
        Ok(vec![Written { point, is_optional: false, is_sufficient: false, condition: None }])
    }
}

impl Written {
    fn followed_by(&self, tail: &Self) -> Self {
        let components = [&self.point.components[..], &tail.point.components].concat();
        Self {
            point: Point { components, span: self.point.span },
            is_optional: self.is_optional || tail.is_optional,
            is_sufficient: self.is_sufficient || tail.is_sufficient,
            condition: self.condition.clone().or_else(|| tail.condition.clone()),
        }
    }
}
