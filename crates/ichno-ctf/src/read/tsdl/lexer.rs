//! TSDL tokens (CTF 1.8, C.1).

use crate::read::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Word(&'a str),
    Number(u64),
    /// The text between the quotes, escapes untouched.
    Quoted(&'a str),
    Symbol(&'a str),
    End,
}

#[derive(Clone)]
pub(super) struct Lexer<'a> {
    text: &'a str,
    position: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, position: 0 }
    }

    /// The next token and its offset.
    pub fn next(&mut self) -> Result<(Token<'a>, usize)> {
        self.skip_blanks()?;
        let at = self.position;
        let rest = &self.text[at..];
        let word_length = || {
            let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
            rest.bytes().take_while(is_word).count()
        };
        let (token, length) = match rest.as_bytes() {
            [] => (Token::End, 0),
            [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => {
                let length = word_length();
                (Token::Word(&rest[..length]), length)
            }
            // `0x`, `:` and `..` may each be the start of a longer token.
            [b'0'..=b'9', ..] if word_length() == rest.len() => {
                return Err(Error::cut(at, "a declaration"));
            }
            [b'/' | b':' | b'.'] | [b'.', b'.'] => return Err(Error::cut(at, "a declaration")),
            [b'0'..=b'9', ..] => {
                let length = word_length();
                (Token::Number(number(&rest[..length], at)?), length)
            }
            [quote @ (b'"' | b'\''), ..] => {
                let length =
                    quoted_length(rest, *quote).ok_or_else(|| Error::cut(at, "a string"))?;
                (Token::Quoted(&rest[1..length - 1]), length)
            }
            [b'.', b'.', b'.', ..] => (Token::Symbol("..."), 3),
            [b':', b'=', ..] => (Token::Symbol(":="), 2),
            [byte, ..] if b"{}[]()<>;,.:=*+-".contains(byte) => (Token::Symbol(&rest[..1]), 1),
            _ => {
                let found = rest.chars().next().unwrap_or_default();
                return Err(Error::new(
                    at,
                    match found {
                        char::REPLACEMENT_CHARACTER | '\0' => "this is not UTF-8 text".to_owned(),
                        _ => format!("unexpected character {found:?}"),
                    },
                ));
            }
        };
        self.position += length;
        Ok((token, at))
    }

    fn skip_blanks(&mut self) -> Result<()> {
        loop {
            let rest = &self.text[self.position..];
            self.position += match rest.as_bytes() {
                [b'\t'..=b'\r' | b' ' | 0, ..] => 1,
                [b'/', b'/', ..] => rest.find('\n').unwrap_or(rest.len()),
                [b'/', b'*', ..] => match rest[2..].find("*/") {
                    Some(length) => length + 4,
                    None => return Err(Error::cut(self.position, "a comment")),
                },
                _ => return Ok(()),
            };
        }
    }
}

fn quoted_length(text: &str, quote: u8) -> Option<usize> {
    let mut length = 1;
    loop {
        match *text.as_bytes().get(length)? {
            b'\\' => length += 2,
            byte if byte == quote => return Some(length + 1),
            _ => length += 1,
        }
    }
}

fn number(text: &str, at: usize) -> Result<u64> {
    let digits = text.trim_end_matches(['u', 'U', 'l', 'L']);
    let (digits, radix) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
        [b'0', b'b' | b'B', ..] => (&digits[2..], 2),
        [b'0', ..] => (digits, 8),
        _ => (digits, 10),
    };
    u64::from_str_radix(digits, radix).map_err(|_| Error::new(at, "this is no 64-bit integer"))
}

/// Replaces C escape sequences. An unknown one stays as it is.
pub(super) fn unescape(quoted: &str) -> String {
    let mut bytes = Vec::with_capacity(quoted.len());
    let mut rest = quoted;
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend_from_slice(plain.as_bytes());
        let digits = |skip: usize, radix: u32, most: usize| {
            let count = escape[skip..].chars().take(most).take_while(|c| c.is_digit(radix)).count();
            let value = u32::from_str_radix(&escape[skip..skip + count], radix).ok()?;
            Some((value, skip + count))
        };
        let byte = |(value, length): (u32, usize)| (vec![value as u8], length);
        let character = |(value, length): (u32, usize)| {
            Some((char::from_u32(value)?.to_string().into_bytes(), length))
        };
        let (value, length) = match escape.bytes().next() {
            Some(b'0'..=b'7') => digits(0, 8, 3).map(byte),
            Some(b'x' | b'X') => {
                digits(1, 16, 3).filter(|(value, _)| *value < 256).or(digits(1, 16, 2)).map(byte)
            }
            Some(b'u') => digits(1, 16, 4).and_then(character),
            Some(b'U') => digits(1, 16, 8).and_then(character),
            letter => (b"abfnrtv\\'\"?".iter().position(|known| Some(*known) == letter))
                .map(|index| (vec![b"\x07\x08\x0c\n\r\t\x0b\\'\"?"[index]], 1)),
        }
        .unwrap_or((vec![b'\\'], 0));
        bytes.extend(value);
        rest = &escape[length..];
    }
    bytes.extend_from_slice(rest.as_bytes());
    // As in C, a null character ends the string.
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
