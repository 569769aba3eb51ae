//! The formats of `printf` and its kin.

use super::Type;
use crate::value::Value;

/// Of a width or a precision.
const WIDEST: i64 = 1 << 16;

#[derive(Debug, Default)]
pub(crate) struct Format(Vec<Piece>);

#[derive(Debug)]
enum Piece {
    Text(Vec<u8>),
    /// Of either type.
    Value,
    Directive(Directive),
}

#[derive(Clone, Debug, Default)]
struct Directive {
    flags: Vec<u8>,
    width: Option<Size>,
    precision: Option<Size>,
    letter: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Size {
    Fixed(i64),
    /// `*`
    Given,
}

fn size(rest: &mut &[u8]) -> Option<Size> {
    if let Some(after) = rest.strip_prefix(b"*") {
        *rest = after;
        return Some(Size::Given);
    }
    let digits = rest.split_off(..rest.iter().take_while(|byte| byte.is_ascii_digit()).count())?;
    let number = digits.iter().fold(0, |n, digit| (10 * n + i64::from(digit - b'0')).min(WIDEST));
    (!digits.is_empty()).then_some(Size::Fixed(number))
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadFormat {
    #[error("%m and %M read memory late\n user_bytes() and kernel_bytes() capture it")]
    ReadsMemory,
    #[error("`%{}` is no directive", .0.escape_ascii())]
    NoDirective(u8),
    #[error("the format ends in a `%`\n `%%` prints one")]
    EndsInPercent,
    #[error("the format is given a value of another type")]
    WrongType,
    #[error("the format wants an integer, and is given a float\n use %f, or round()")]
    FloatForInteger,
}

impl Format {
    /// Whether the argument at `index` is printed without a sign.
    pub fn is_unsigned(&self, index: usize) -> bool {
        let mut arguments = Vec::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(_) => {}
                Piece::Value => arguments.push(false),
                Piece::Directive(Directive { width, precision, letter, .. }) => {
                    let sizes = [width, precision].into_iter();
                    arguments
                        .extend(sizes.filter(|size| **size == Some(Size::Given)).map(|_| false));
                    arguments.push(b"uxXopb".contains(letter));
                }
            }
        }
        arguments.get(index) == Some(&true)
    }

    pub fn joined(count: usize, delimiter: &[u8], is_line: bool) -> Self {
        let pieces =
            (0..count).flat_map(|_| [Piece::Text(delimiter.to_vec()), Piece::Value]).skip(1);
        Self(pieces.chain(is_line.then(|| Piece::Text(b"\n".to_vec()))).collect())
    }

    pub fn parse(mut rest: &[u8]) -> Result<Self, BadFormat> {
        let mut pieces = Vec::new();
        while let Some(at) = memchr::memchr(b'%', rest) {
            pieces.push(Piece::Text(rest[..at].to_vec()));
            rest = &rest[at + 1..];
            let flags: Vec<_> =
                rest.iter().copied().take_while(|byte| b"-+ #0".contains(byte)).collect();
            rest = &rest[flags.len()..];
            let width = size(&mut rest);
            let mut precision = None;
            if let Some(after) = rest.strip_prefix(b".") {
                rest = after;
                precision = size(&mut rest).or(Some(Size::Fixed(0)));
            }
            rest = &rest[rest.iter().take_while(|&&byte| byte == b'l').count()..];
            pieces.push(match rest.split_off_first() {
                Some(b'%') => Piece::Text(b"%".to_vec()),
                Some(&letter) if b"diuxXopscbfe".contains(&letter) => {
                    Piece::Directive(Directive { flags, width, precision, letter })
                }
                Some(b'm' | b'M') => {
                    return Err(BadFormat::ReadsMemory);
                }
                Some(other) => return Err(BadFormat::NoDirective(*other)),
                None => return Err(BadFormat::EndsInPercent),
            });
        }
        pieces.push(Piece::Text(rest.to_vec()));
        Ok(Self(pieces))
    }

    /// The type of each value that it takes, unless either will do.
    pub fn arguments(&self) -> impl Iterator<Item = Option<Type>> {
        self.0.iter().flat_map(|piece| match piece {
            Piece::Text(_) => Vec::new(),
            Piece::Value => vec![None],
            Piece::Directive(Directive { width, precision, letter, .. }) => {
                let sizes =
                    [width, precision].into_iter().filter(|size| **size == Some(Size::Given));
                let value = if *letter == b's' { Type::Text } else { Type::Number };
                sizes.map(|_| Type::Number).chain([value]).map(Some).collect()
            }
        })
    }

    pub fn write(&self, values: &[Value], out: &mut Vec<u8>) -> Result<(), BadFormat> {
        let mut values = values.iter();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => out.extend(text),
                Piece::Value => {
                    if let Some(value) = values.next() {
                        value.append_to(out);
                    }
                }
                Piece::Directive(directive) => {
                    let [width, precision] =
                        [directive.width, directive.precision].map(|size| match size? {
                            Size::Fixed(size) => Some(size),
                            Size::Given if let Value::Integer(size) = values.next()? => {
                                Some(*size.clamp(&-WIDEST, &WIDEST))
                            }
                            Size::Given => None,
                        });
                    let precision = precision.and_then(|precision| precision.try_into().ok());
                    directive.write(
                        values.next().unwrap_or(&Value::ZERO),
                        width.unwrap_or(0),
                        precision,
                        out,
                    )?;
                }
            }
        }
        Ok(())
    }
}

/// As in a C string.
pub(crate) fn escape(byte: u8, out: &mut Vec<u8>) {
    match b"\x07\x08\t\n\x0b\x0c\r\"\\".iter().position(|&known| known == byte) {
        Some(index) => out.extend([b'\\', b"abtnvfr\"\\"[index]]),
        None if (b' '..=b'~').contains(&byte) => out.push(byte),
        None => out.extend(format!("\\{byte:03o}").bytes()),
    }
}

impl Directive {
    fn write(
        &self,
        value: &Value,
        width: i64,
        precision: Option<usize>,
        out: &mut Vec<u8>,
    ) -> Result<(), BadFormat> {
        let has = |flag: u8| self.flags.contains(&flag);
        let sign = |is_negative| {
            if is_negative {
                "-"
            } else if has(b'+') {
                "+"
            } else if has(b' ') {
                " "
            } else {
                ""
            }
        };
        let digits = |digits: String| {
            format!("{digits:0>0$}", precision.unwrap_or(1).min(u16::MAX.into())).into_bytes()
        };
        let float = |number: f64| {
            let size = number.abs();
            let places = precision.unwrap_or(6).min(u16::MAX as usize - 1);
            let text = if self.letter == b'e' {
                format!("{size:.places$e}")
            } else {
                format!("{size:.places$}")
            };
            (sign(number < 0.0), text.into_bytes())
        };
        let marked = |mark| if has(b'#') { mark } else { "" };
        let (prefix, body) = match (self.letter, value) {
            (b's', Value::Text(text)) => {
                ("", text[..text.len().min(precision.unwrap_or(usize::MAX))].to_vec())
            }
            (b'f' | b'e', &Value::Float(number)) => float(number),
            (b'f' | b'e', &Value::Integer(number)) => float(number as f64),
            (b'd' | b'i', &Value::Integer(number)) => {
                (sign(number < 0), digits(number.unsigned_abs().to_string()))
            }
            (b'u', &Value::Integer(number)) => ("", digits((number as u64).to_string())),
            (b'x', Value::Integer(number)) => (marked("0x"), digits(format!("{number:x}"))),
            (b'X', Value::Integer(number)) => (marked("0X"), digits(format!("{number:X}"))),
            (b'p', Value::Integer(number)) => ("0x", digits(format!("{number:x}"))),
            (b'o', &Value::Integer(number)) => {
                (if number == 0 { "" } else { marked("0") }, digits(format!("{number:o}")))
            }
            (b'c', &Value::Integer(number)) => {
                let mut shown = Vec::new();
                if has(b'#') {
                    escape(number as u8, &mut shown)
                } else {
                    shown.push(number as u8)
                }
                ("", shown)
            }
            (b'b', Value::Integer(number)) => {
                let count = if [1, 2, 4].contains(&width) { width as usize } else { 8 };
                out.extend(&number.to_le_bytes()[..count]);
                return Ok(());
            }
            (_, Value::Float(_)) => return Err(BadFormat::FloatForInteger),
            _ => return Err(BadFormat::WrongType),
        };
        let room = (width.unsigned_abs() as usize).saturating_sub(prefix.len() + body.len());
        let [before, zeros, after] = if has(b'-') || width < 0 {
            [0, 0, room]
        } else if has(b'0') && !b"sc".contains(&self.letter) {
            [0, room, 0]
        } else {
            [room, 0, 0]
        };
        let fill = std::iter::repeat_n;
        out.extend(fill(b' ', before).chain(prefix.bytes()).chain(fill(b'0', zeros)));
        out.extend(body.into_iter().chain(fill(b' ', after)));
        Ok(())
    }
}
