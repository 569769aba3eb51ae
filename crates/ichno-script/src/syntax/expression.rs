//! Expressions.

use ichno_capture::Arithmetic;

use super::Parser;
use super::lexer::Kind;
use super::statement::Statement;
use crate::diagnostic::{Result, Span};

/// Later passes recurse this deep, also along a chain like `a || b || c`.
const HEIGHT: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Or,
    And,
    BitOr,
    BitXor,
    BitAnd,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    NotEqual,
    Matches,
    DoesNotMatch,
    ShiftLeft,
    ShiftRight,
    Join,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

use Operator::*;

/// From the loosest to the tightest. `in` is the level without operators.
const LEVELS: [&[(&str, Operator)]; 11] = [
    &[("||", Or)],
    &[("&&", And)],
    &[("|", BitOr)],
    &[("^", BitXor)],
    &[("&", BitAnd)],
    &[],
    &[
        ("<", Less),
        ("<=", LessOrEqual),
        (">", Greater),
        (">=", GreaterOrEqual),
        ("==", Equal),
        ("!=", NotEqual),
        ("=~", Matches),
        ("!~", DoesNotMatch),
    ],
    &[("<<", ShiftLeft), (">>", ShiftRight)],
    &[(".", Join)],
    &[("+", Add), ("-", Subtract)],
    &[("*", Multiply), ("/", Divide), ("%", Remainder)],
];
const IN_LEVEL: usize = 5;

impl Operator {
    /// The same operation in an address that a probe computes, if it can compute that.
    pub fn arithmetic(self) -> Option<Arithmetic> {
        Some(match self {
            Self::Add => Arithmetic::Add,
            Self::Subtract => Arithmetic::Subtract,
            Self::Multiply => Arithmetic::Multiply,
            Self::BitAnd => Arithmetic::And,
            Self::BitOr => Arithmetic::Or,
            Self::BitXor => Arithmetic::Xor,
            Self::ShiftLeft => Arithmetic::ShiftLeft,
            Self::ShiftRight => Arithmetic::ShiftRight,
            _ => return None,
        })
    }

    fn find(sign: &str) -> Option<(usize, Self)> {
        let at_level = |(level, all): (usize, &&[(&str, Self)])| {
            all.iter().find(|(known, _)| *known == sign).map(|&(_, operator)| (level, operator))
        };
        LEVELS.iter().enumerate().find_map(at_level)
    }

    pub fn is_comparison(self) -> bool {
        matches!(self, Less | LessOrEqual | Greater | GreaterOrEqual | Equal | NotEqual)
    }

    /// For a comparison. `None` is the order of a NaN.
    #[inline]
    pub fn holds(self, order: Option<std::cmp::Ordering>) -> bool {
        order.map_or(self == NotEqual, |order| match self {
            Less => order.is_lt(),
            LessOrEqual => order.is_le(),
            Greater => order.is_gt(),
            GreaterOrEqual => order.is_ge(),
            Equal => order.is_eq(),
            _ => order.is_ne(),
        })
    }
}

#[derive(Clone, Debug)]
pub struct Expression {
    pub form: Form,
    /// The operands, in the order in which they are written.
    pub parts: Vec<Expression>,
    pub span: Span,
    pub height: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Integer(u64),
    Float(f64),
    Text(Vec<u8>),
    /// A variable; with `$`, one of the traced program's.
    Name(String),
    /// `*` as an index.
    Any,
    /// `part->name`
    Member(String),
    /// `part[part, ...]`
    Index,
    /// `[part, ...] in name`
    In(String),
    /// With `@`, an operator that looks like a function.
    Call(String),
    /// `-`, `+`, `!`, `~` or `&`
    Unary(&'static str),
    Binary(Operator),
    /// `part ? part : part`
    Choice,
    Assign(Option<Operator>),
    /// `<<<`
    Sample,
    /// `++` and `--`
    Step {
        by: i64,
        is_after: bool,
    },
    Statement(Statement),
    EmbeddedC,
}

impl Expression {
    pub fn new(form: Form, parts: Vec<Self>, span: Span) -> Self {
        let height = 1 + parts.iter().map(|part| part.height).max().unwrap_or(0);
        Self { form, parts, span, height }
    }

    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        for part in &self.parts {
            part.visit(visit);
        }
    }
}

impl Parser {
    pub fn expression(&mut self) -> Result<Expression> {
        self.nested(|parser| {
            let start = parser.span();
            let left = parser.choice()?;
            let form = match *parser.peek() {
                Kind::Sign("=") => Form::Assign(None),
                Kind::Sign("<<<") => Form::Sample,
                Kind::Sign(sign) => match sign.strip_suffix('=').and_then(Operator::find) {
                    Some((_, operator)) => Form::Assign(Some(operator)),
                    None => return Ok(left),
                },
                _ => return Ok(left),
            };
            parser.take();
            let right = parser.expression()?;
            parser.node(form, vec![left, right], start)
        })
    }

    pub(super) fn node(
        &self,
        form: Form,
        parts: Vec<Expression>,
        start: Span,
    ) -> Result<Expression> {
        let node = Expression::new(form, parts, self.since(start));
        if node.height > HEIGHT {
            Err(self.span().says(format!("this chain is past the limit of {HEIGHT} operators")))
        } else {
            Ok(node)
        }
    }

    fn choice(&mut self) -> Result<Expression> {
        let start = self.span();
        let condition = self.binary(0)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        let then = self.expression()?;
        self.expect(":")?;
        let otherwise = self.expression()?;
        self.node(Form::Choice, vec![condition, then, otherwise], start)
    }

    fn binary(&mut self, loosest: usize) -> Result<Expression> {
        let start = self.span();
        let mut left = self.unary()?;
        loop {
            left = match *self.peek() {
                Kind::Sign(sign)
                    if let Some((level, operator)) =
                        Operator::find(sign).filter(|o| o.0 >= loosest) =>
                {
                    self.take();
                    let right = self.binary(level + 1)?;
                    self.node(Form::Binary(operator), vec![left, right], start)?
                }
                _ if loosest <= IN_LEVEL && self.is("in") => self.membership(vec![left], start)?,
                _ => return Ok(left),
            };
        }
    }

    fn membership(&mut self, keys: Vec<Expression>, start: Span) -> Result<Expression> {
        self.expect("in")?;
        let array = self.word("an array")?;
        self.node(Form::In(array), keys, start)
    }

    fn unary(&mut self) -> Result<Expression> {
        let start = self.span();
        let form = match *self.peek() {
            Kind::Sign(sign @ ("-" | "+" | "!" | "~" | "&")) => Form::Unary(sign),
            Kind::Sign(sign @ ("++" | "--")) => {
                Form::Step { by: if sign == "++" { 1 } else { -1 }, is_after: false }
            }
            _ => return self.postfix(),
        };
        self.take();
        let operand = self.nested(Self::unary)?;
        self.node(form, vec![operand], start)
    }

    fn postfix(&mut self) -> Result<Expression> {
        let start = self.span();
        let mut value = self.primary()?;
        // A statement needs no semicolon, so `++` or `[` after anything else begins the next one.
        while matches!(&value.form, Form::Name(_) | Form::Member(_) | Form::Index)
            || matches!(&value.form, Form::Call(name) if name.starts_with('@') || self.is("->"))
        {
            let (form, mut parts) = match *self.peek() {
                Kind::Sign("->") => {
                    self.take();
                    (Form::Member(self.word("a member's name")?), Vec::new())
                }
                Kind::Sign("[") => (Form::Index, self.keys()?),
                // After a name, the lexer has already taken such signs as part of it.
                Kind::Word(ref signs) if signs == "$" || signs == "$$" => {
                    let form = Form::Member(signs.clone());
                    self.take();
                    (form, Vec::new())
                }
                Kind::Sign(sign @ ("++" | "--")) => {
                    self.take();
                    (
                        Form::Step { by: if sign == "++" { 1 } else { -1 }, is_after: true },
                        Vec::new(),
                    )
                }
                _ => break,
            };
            parts.insert(0, value);
            value = self.node(form, parts, start)?;
        }
        Ok(value)
    }

    /// `[key, ...]`
    pub fn keys(&mut self) -> Result<Vec<Expression>> {
        self.expect("[")?;
        if self.is("]") {
            return Err(self.expected("an index"));
        }
        self.list("]", |parser| match parser.span() {
            span if parser.eat("*") => parser.node(Form::Any, Vec::new(), span),
            _ => parser.expression(),
        })
    }

    /// Adjacent strings are one.
    pub fn text(&mut self) -> Vec<u8> {
        let mut text = Vec::new();
        while let Kind::Text(piece) = self.peek() {
            text.extend(piece);
            self.take();
        }
        text
    }

    fn primary(&mut self) -> Result<Expression> {
        let start = self.span();
        let form = match self.peek().clone() {
            Kind::Integer(number) => Form::Integer(number),
            Kind::Float(number) => Form::Float(number),
            Kind::EmbeddedC => Form::EmbeddedC,
            Kind::Text(_) => {
                let text = self.text();
                return self.node(Form::Text(text), Vec::new(), start);
            }
            Kind::Word(name) if *self.ahead(1) == Kind::Sign("(") && !name.starts_with('$') => {
                self.take();
                self.take();
                let arguments = self.list(")", Self::expression)?;
                return self.node(Form::Call(name), arguments, start);
            }
            Kind::Word(name) => Form::Name(name),
            Kind::Sign("(") => {
                self.take();
                let inner = self.expression()?;
                return self.expect(")").map(|()| inner);
            }
            Kind::Sign("[") => {
                let keys = self.keys()?;
                return self.membership(keys, start);
            }
            _ => return Err(self.expected("a value")),
        };
        self.take();
        self.node(form, Vec::new(), start)
    }
}
