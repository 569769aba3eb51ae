//! Macros, then conditionals and the script's arguments.

use std::collections::HashMap;

use super::conditions;
use super::lexer::{Kind, Token, lex};
use crate::diagnostic::{Result, Span};

const TOKENS: usize = 4_000_000;
const NESTING: usize = 100;

/// `libraries` are files of macros. A later file's macro takes the place of an earlier one's.
pub fn preprocess(
    tokens: &[Token],
    libraries: &[Vec<Token>],
    arguments: &[String],
    machine: &str,
) -> Result<Vec<Token>> {
    let mut macros = Macros::default();
    for library in libraries {
        macros.expand(library, &HashMap::new(), 0, &mut Vec::new())?;
        macros.earlier.extend(macros.defined.drain());
    }
    let mut expanded = Vec::new();
    let mut chosen = Vec::new();
    macros.expand(tokens, &HashMap::new(), 0, &mut expanded)?;
    choose(&expanded, arguments, machine, 0, &mut chosen)?;
    Ok(chosen)
}

fn is(token: &Token, sign: &'static str) -> bool {
    token.kind == Kind::Sign(sign)
}

/// Takes the tokens before the first of `ends` that is outside all brackets, and that end.
fn until<'a>(
    rest: &mut &'a [Token],
    ends: &[&'static str],
    opened: Span,
) -> Result<(&'a [Token], &'static str)> {
    // The branches of a conditional need not balance their own brackets.
    let (opens, closes): (&[_], &[_]) = if ends.contains(&")") {
        (&["(", "[", "{", "%("], &[")", "]", "}", "%)"])
    } else {
        (&["%("], &["%)"])
    };
    let mut depth = 0_usize;
    for (at, token) in rest.iter().enumerate() {
        let Kind::Sign(sign) = token.kind else { continue };
        if depth == 0 && ends.contains(&sign) {
            let before = &rest[..at];
            *rest = &rest[at + 1..];
            return Ok((before, sign));
        }
        depth = (depth + usize::from(opens.contains(&sign)))
            .saturating_sub(closes.contains(&sign).into());
    }
    Err(opened.says(format!("no `{}` follows this", ends[ends.len() - 1])))
}

#[derive(Default)]
struct Macros<'a> {
    /// The parameters and the body.
    defined: HashMap<String, (Vec<String>, &'a [Token])>,
    /// Those of other files.
    earlier: HashMap<String, (Vec<String>, &'a [Token])>,
    work: usize,
}

impl<'a> Macros<'a> {
    fn expand(
        &mut self,
        mut rest: &'a [Token],
        given: &HashMap<String, Vec<Token>>,
        depth: usize,
        out: &mut Vec<Token>,
    ) -> Result<()> {
        while let Some(token) = rest.split_off_first() {
            let name =
                if let Kind::Word(word) = &token.kind { word.strip_prefix('@') } else { None };
            self.work += 1 + name.and_then(|name| given.get(name)).map_or(0, Vec::len);
            if self.work > TOKENS || depth > NESTING {
                let limit =
                    format!("the limit of {TOKENS} tokens or {NESTING} macros in one another");
                return Err(token.span.says(format!("the script is past {limit}")));
            }
            match name {
                Some("define") => self.define(&mut rest, token.span)?,
                Some(name) if let Some(tokens) = given.get(name) => out.extend_from_slice(tokens),
                Some(name)
                    if let Some((parameters, body)) =
                        self.defined.get(name).or(self.earlier.get(name)).cloned() =>
                {
                    let mut values = Vec::new();
                    if !parameters.is_empty() && rest.first().is_some_and(|next| is(next, "(")) {
                        rest = &rest[1..];
                        let mut end = ",";
                        while end == "," {
                            let (tokens, mut value);
                            (tokens, end) = until(&mut rest, &[",", ")"], token.span)?;
                            value = Vec::new();
                            self.expand(tokens, given, depth + 1, &mut value)?;
                            values.push(value);
                        }
                    }
                    if values.len() != parameters.len() {
                        let wanted = parameters.len();
                        return Err(token
                            .span
                            .says(format!("this macro takes {wanted} arguments")));
                    }
                    let start = out.len();
                    self.expand(
                        body,
                        &parameters.into_iter().zip(values).collect(),
                        depth + 1,
                        out,
                    )?;
                    // No tree may have its two ends in two files.
                    if !self.defined.contains_key(name) {
                        for made in &mut out[start..] {
                            made.span = token.span;
                        }
                    }
                }
                _ => out.push(token.clone()),
            }
        }
        Ok(())
    }

    fn define(&mut self, rest: &mut &'a [Token], span: Span) -> Result<()> {
        let wrong = || span.says("a macro is written `@define name(a, b) %( body %)`");
        let length = rest.iter().position(|token| is(token, "%(")).ok_or_else(wrong)?;
        let words = rest[..length].iter().filter_map(|token| match &token.kind {
            Kind::Word(word) => Some(Ok(word.clone())),
            Kind::Sign("(" | "," | ")") => None,
            _ => Some(Err(wrong())),
        });
        let words = words.collect::<Result<Vec<_>>>()?;
        let (name, parameters) = words.split_first().ok_or_else(wrong)?;
        *rest = &rest[length + 1..];
        let body = until(rest, &["%)"], span)?.0;
        match self.defined.insert(name.clone(), (parameters.to_vec(), body)) {
            Some(_) => Err(span.says(format!("the macro `{name}` is already defined"))),
            None => Ok(()),
        }
    }
}

fn choose(
    mut rest: &[Token],
    arguments: &[String],
    machine: &str,
    depth: usize,
    out: &mut Vec<Token>,
) -> Result<()> {
    while let Some(token) = rest.split_off_first() {
        let span = token.span;
        match &token.kind {
            Kind::Sign("%(") if depth == NESTING => {
                return Err(span.says(format!("this is nested past the limit of {NESTING} levels")));
            }
            Kind::Sign("%(") => {
                let mut condition = Vec::new();
                choose(
                    until(&mut rest, &["%?"], span)?.0,
                    arguments,
                    machine,
                    depth + 1,
                    &mut condition,
                )?;
                let (then, end) = until(&mut rest, &["%:", "%)"], span)?;
                let otherwise = if end == "%:" { until(&mut rest, &["%)"], span)?.0 } else { &[] };
                let holds = conditions::holds(&condition, machine, span)?;
                choose(if holds { then } else { otherwise }, arguments, machine, depth + 1, out)?;
            }
            Kind::Word(word) if let Some(kinds) = argument(word, arguments, span)? => {
                out.extend(kinds.into_iter().map(|kind| Token { kind, span }));
            }
            _ => out.push(token.clone()),
        }
    }
    Ok(())
}

/// What `$1`, `@1`, `$#` and `@#` stand for.
fn argument(word: &str, arguments: &[String], span: Span) -> Result<Option<Vec<Kind>>> {
    let count = arguments.len().to_string();
    let text = match word.strip_prefix(['$', '@']) {
        Some("#") => &count,
        Some(number) if let Ok(number) = number.parse::<usize>() => {
            let missing =
                || span.says(format!("the script needs argument {number}, and was given {count}"));
            arguments.get(number.wrapping_sub(1)).ok_or_else(missing)?
        }
        _ => return Ok(None),
    };
    if word.starts_with('@') {
        return Ok(Some(vec![Kind::Text(text.clone().into())]));
    }
    let tokens = lex(text)
        .map_err(|error| span.says(format!("in the argument `{text}`: {}", error.message)))?;
    Ok(Some(tokens.into_iter().map(|token| token.kind).collect()))
}
