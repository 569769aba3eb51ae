//! Turns one of LTTng's filters into an expression for `--where`.
//!
//! The two differ in their names for contexts, in comparing with globs, and in the rank of `&`, `^` and `|`,
//! which in LTTng bind more tightly than comparisons do.

use std::sync::LazyLock;

use regex::Regex;

use crate::Error;

/// From the loosest to the tightest.
const RANKS: [&[&str]; 8] = [
    &["||"],
    &["&&"],
    &["==", "!="],
    &["<", "<=", ">", ">="],
    &["|"],
    &["^"],
    &["&"],
    &["<<", ">>"],
];
const LONGEST_TOKENS: usize = 1000;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let kinds = [
        r#""(\\.|[^"\\])*""#,
        r"\d+\.\d*([eE][-+]?\d+)?",
        r"[$\w]\w*",
        r"\|\||&&|[=!<>]=|<<|>>|\S",
    ];
    Regex::new(&kinds.join("|")).expect("it is a constant")
});

enum Operand<'a> {
    Expression(String),
    /// What is between its quotes.
    Text(&'a str),
}

struct Parser<'a> {
    /// The next one is last.
    tokens: Vec<&'a str>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum Fault {
    #[error("it is past the limit of {LONGEST_TOKENS} words and signs")]
    TooLong,
    #[error("it ends too early")]
    EndsEarly,
    #[error("`{0}` is not expected")]
    Unexpected(String),
    #[error("the contexts are vpid, vtid, pid, tid, procname and cpu_id")]
    NoSuchContext,
}

pub fn translate(text: &str) -> Result<String, Error> {
    parse(text)
        .map_err(|cause| Error::BadFilter(format!("the filter `{text}` is invalid: {cause}")))
}

fn parse(text: &str) -> Result<String, Fault> {
    let mut tokens: Vec<_> = TOKEN.find_iter(text).map(|token| token.as_str()).collect();
    if tokens.len() > LONGEST_TOKENS {
        return Err(Fault::TooLong);
    }
    tokens.reverse();
    let mut parser = Parser { tokens };
    let whole = parser.binary(0)?;
    match parser.tokens.pop() {
        None => Ok(whole.written()),
        token => Err(unexpected(token)),
    }
}

fn unexpected(token: Option<&str>) -> Fault {
    token.map_or(Fault::EndsEarly, |token| Fault::Unexpected(token.to_owned()))
}

/// The characters of a string, each with whether it is a wildcard.
fn characters(text: &str) -> Vec<(char, bool)> {
    let mut found = Vec::new();
    let mut rest = text.chars();
    while let Some(next) = rest.next() {
        found.push(if next == '\\' {
            (rest.next().unwrap_or(next), false)
        } else {
            (next, next == '*')
        });
    }
    found
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

impl Operand<'_> {
    fn written(self) -> String {
        match self {
            Self::Expression(text) => text,
            Self::Text(text) => quoted(&String::from_iter(
                characters(text).into_iter().map(|(character, _)| character),
            )),
        }
    }

    /// The regular expression for it, if it is a glob.
    fn pattern(&self) -> Option<String> {
        let Self::Text(text) = self else { return None };
        let characters = characters(text);
        let part = |&(character, is_wildcard): &(char, bool)| {
            if is_wildcard { r"(.|\n)*".to_owned() } else { regex::escape(&character.to_string()) }
        };
        let is_glob = characters.iter().any(|(_, is_wildcard)| *is_wildcard);
        is_glob.then(|| quoted(&format!("^{}$", String::from_iter(characters.iter().map(part)))))
    }
}

impl<'a> Parser<'a> {
    fn take(&mut self, wanted: &[&str]) -> Option<&'a str> {
        self.tokens.pop_if(|token| wanted.contains(token))
    }

    fn require(&mut self, wanted: &str) -> Result<(), Fault> {
        self.take(&[wanted]).map(drop).ok_or_else(|| unexpected(self.tokens.pop()))
    }

    fn binary(&mut self, rank: usize) -> Result<Operand<'a>, Fault> {
        let Some(operators) = RANKS.get(rank) else { return self.unary() };
        let mut left = self.binary(rank + 1)?;
        while let Some(operator) = self.take(operators) {
            let right = self.binary(rank + 1)?;
            let matching = if operator == "==" { "=~" } else { "!~" };
            left = Operand::Expression(match (operator, left.pattern(), right.pattern()) {
                ("==" | "!=", None, Some(pattern)) => {
                    format!("({} {matching} {pattern})", left.written())
                }
                ("==" | "!=", Some(pattern), None) => {
                    format!("({} {matching} {pattern})", right.written())
                }
                _ => format!("({} {operator} {})", left.written(), right.written()),
            });
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Operand<'a>, Fault> {
        let token = self.tokens.pop().ok_or_else(|| unexpected(None))?;
        let first = token.chars().next().unwrap_or(' ');
        Ok(Operand::Expression(match token {
            "!" | "~" | "-" | "+" => format!("({token}{})", self.unary()?.written()),
            "(" => {
                let inner = self.binary(0)?;
                return self.require(")").map(|()| inner);
            }
            "$ctx" => {
                self.require(".")?;
                match self.tokens.pop() {
                    Some("vpid" | "pid") => "$vpid".into(),
                    Some("vtid" | "tid") => "$vtid".into(),
                    Some(name @ ("procname" | "cpu_id")) => format!("${name}"),
                    _ => {
                        return Err(Fault::NoSuchContext);
                    }
                }
            }
            _ if first == '"' && token.len() > 1 => {
                return Ok(Operand::Text(&token[1..token.len() - 1]));
            }
            _ if first.is_ascii_digit() => token.to_owned(),
            _ if first.is_alphabetic() || first == '_' => self.field(token)?,
            _ => return Err(unexpected(Some(token))),
        }))
    }

    fn field(&mut self, name: &str) -> Result<String, Fault> {
        let mut path = format!("${name}");
        while let Some(sign) = self.take(&[".", "["]) {
            let part = self.tokens.pop().ok_or_else(|| unexpected(None))?;
            if sign == "." {
                path += &format!("->{part}");
            } else {
                self.require("]")?;
                path += &format!("[{part}]");
            }
        }
        Ok(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_contexts_and_globs_keep_their_meaning() {
        for (filter, expected) in [
            ("flags & 0x4 == 4 || !ok", "((($flags & 0x4) == 4) || (!$ok))"),
            (
                "$ctx.tid != 7 && next.size[2] >= -1.5",
                "(($vtid != 7) && ($next->size[2] >= (-1.5)))",
            ),
            (r#"path == "/a.b*""#, r#"($path =~ "^/a\\.b(.|\\n)*$")"#),
            (r#""x*" != path"#, r#"($path !~ "^x(.|\\n)*$")"#),
            (r#"path == "a\*\"b""#, r#"($path == "a*\"b")"#),
        ] {
            assert_eq!(translate(filter).unwrap(), expected);
            crate::filter::compile(expected).map(drop).unwrap();
        }
    }

    #[test]
    fn what_lttng_refuses_is_refused() {
        let unexpected = |token: &str| Fault::Unexpected(token.into());
        for (filter, fault) in [
            ("", Fault::EndsEarly),
            ("a +", unexpected("+")),
            ("a + 1", unexpected("+")),
            ("(a", Fault::EndsEarly),
            ("a == \"b", unexpected("\"")),
            ("$app.x:y == 1", unexpected("$app")),
            ("$ctx.ip == 0", Fault::NoSuchContext),
            (&"!".repeat(LONGEST_TOKENS + 1), Fault::TooLong),
        ] {
            assert_eq!(parse(filter), Err(fault), "{filter}");
        }
    }
}
