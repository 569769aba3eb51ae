//! Tokens, as SystemTap's manual defines them, and numbers with a fraction.

use crate::diagnostic::{Result, Span};

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// With any `$` or `@` before it.
    Word(String),
    Integer(u64),
    Float(f64),
    Text(Vec<u8>),
    Sign(&'static str),
    /// `%{ ... %}`. It is an error only where it would run.
    EmbeddedC,
    End,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: Kind,
    pub span: Span,
}

/// Longer ones come before those that they begin with.
const SIGNS: [&str; 53] = [
    "<<<", "<<=", ">>=", "->", "++", "--", "<<", ">>", "<=", ">=", "==", "!=", "=~", "!~", "&&",
    "||", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", ".=", "%(", "%?", "%:", "%)", "+", "-",
    "*", "/", "%", "<", ">", "=", "!", "~", "&", "|", "^", ".", "?", ":", ",", ";", "(", ")", "[",
    "]", "{", "}",
];

pub const NO_C: &str = "embedded C cannot be run\n ichno has no compiler and no kernel module";

/// The tokens of `text`, without one for its end.
pub fn lex(text: &str) -> Result<Vec<Token>> {
    lex_at(text, 0)
}

/// `base` is the offset of the text's first byte.
pub fn lex_at(text: &str, base: u32) -> Result<Vec<Token>> {
    let mut tokens = Vec::new();
    let mut at = 0;
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$';
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let span =
            |length: usize| Span { start: base + at as u32, end: base + (at + length) as u32 };
        let (kind, length) = match first {
            _ if first.is_whitespace() || first == '\u{feff}' => (None, first.len_utf8()),
            _ if first == '#' || rest.starts_with("//") => {
                (None, rest.find('\n').unwrap_or(rest.len()))
            }
            _ if rest.starts_with("/*") => {
                let end =
                    rest[2..].find("*/").ok_or_else(|| span(2).says("this comment never ends"))?;
                (None, end + 4)
            }
            _ if rest.starts_with("%{") => {
                let end = rest[2..].find("%}").ok_or_else(|| span(2).says(NO_C))?;
                tokens.push(Token { kind: Kind::EmbeddedC, span: span(2) });
                (None, end + 4)
            }
            _ if rest.starts_with("$#") || rest.starts_with("@#") => {
                (Some(Kind::Word(rest[..2].into())), 2)
            }
            '"' => {
                let (bytes, length) =
                    string(rest).ok_or_else(|| span(1).says("this string never ends"))?;
                (Some(Kind::Text(bytes)), length)
            }
            '0'..='9' => {
                let (kind, length) = number(rest);
                (
                    Some(kind.ok_or_else(|| {
                        span(length).says("this is no number of at most 64 bits")
                    })?),
                    length,
                )
            }
            _ if is_word(first) || first == '@' => {
                let length = rest[1..].find(|c| !is_word(c)).map_or(rest.len(), |end| end + 1);
                (Some(Kind::Word(rest[..length].into())), length)
            }
            _ => match SIGNS.iter().find(|sign| rest.starts_with(**sign)) {
                Some(sign) => (Some(Kind::Sign(sign)), sign.len()),
                None => {
                    let hint = if "'“”‘’".contains(first) {
                        "\n strings are in plain double quotes"
                    } else {
                        ""
                    };
                    return Err(span(first.len_utf8()).says(format!("unexpected {first:?}{hint}")));
                }
            },
        };
        tokens.extend(kind.map(|kind| Token { kind, span: span(length) }));
        at += length;
    }
    Ok(tokens)
}

fn number(text: &str) -> (Option<Kind>, usize) {
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    let bytes = text.as_bytes();
    let goes_on = |at: usize| match bytes[at] {
        b'.' => !is_hex && bytes.get(at + 1).is_some_and(u8::is_ascii_digit),
        b'-' | b'+' => !is_hex && matches!(bytes[at - 1], b'e' | b'E'),
        byte => byte.is_ascii_alphanumeric(),
    };
    let digits = &text[..(1..text.len()).find(|&at| !goes_on(at)).unwrap_or(text.len())];
    let kind = match digits {
        _ if is_hex => u64::from_str_radix(&digits[2..], 16).ok().map(Kind::Integer),
        _ if digits.contains(['.', 'e', 'E']) => digits.parse().ok().map(Kind::Float),
        _ => u64::from_str_radix(digits, if bytes[0] == b'0' { 8 } else { 10 })
            .ok()
            .map(Kind::Integer),
    };
    (kind, digits.len())
}

/// The content of the string that `text` begins with, and its length with the quotes.
fn string(text: &str) -> Option<(Vec<u8>, usize)> {
    let bytes = text.as_bytes();
    let mut content = Vec::new();
    let mut at = 1;
    loop {
        match *bytes.get(at)? {
            b'"' => return Some((content, at + 1)),
            b'\n' => return None,
            b'\\' => at += 1 + escape(&bytes[at + 1..], &mut content)?,
            byte => {
                content.push(byte);
                at += 1;
            }
        }
    }
}

/// Returns how much of `rest`, which follows a backslash, the escape takes.
fn escape(rest: &[u8], content: &mut Vec<u8>) -> Option<usize> {
    let digits = |from: usize, radix: u32, most: usize| {
        let values =
            rest[from..].iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
        values.fold((0, from), |(value, end), digit| (value * radix + digit, end + 1))
    };
    let (byte, length) = match rest {
        [b'\n', ..] => return Some(1),
        [b'\r', b'\n', ..] => return Some(2),
        [b'0'..=b'7', ..] => digits(0, 8, 3),
        [b'x', digit, ..] if digit.is_ascii_hexdigit() => digits(1, 16, 2),
        _ => match b"abtnvfr\"\\'".iter().position(|letter| Some(letter) == rest.first()) {
            Some(index) => (b"\x07\x08\t\n\x0b\x0c\r\"\\'"[index].into(), 1),
            // Regular expressions need the backslash of `\.`.
            None => (b'\\'.into(), rest.first().map(|_| 0)?),
        },
    };
    content.push(byte as u8);
    Some(length)
}
