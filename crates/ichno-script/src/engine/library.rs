//! The library's functions.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use memchr::memmem;
use regex::bytes::Regex;

use super::evaluate::{Outcome, Run, bounded, fail};
use crate::diagnostic::Diagnostic;
use crate::program::format::escape;
use crate::program::library::Library::{self, *};
use crate::program::node::Node;
use crate::value::Value;

/// Different warnings that are remembered, so as not to be repeated.
const WARNINGS: usize = 1000;

/// What functions keep between calls.
#[derive(Default)]
pub(super) struct Memory {
    pub last_match: Option<(Arc<Regex>, Arc<[u8]>)>,
    /// What `tokenize` has left.
    tokens: (Arc<[u8]>, usize),
    /// By thread: the depth, and the time at which it was last 0.
    indents: HashMap<Option<u32>, (i64, i64)>,
    warned: HashSet<(u32, String)>,
}

fn lossy(text: &[u8]) -> String {
    String::from_utf8_lossy(text).into_owned()
}

fn escaped(text: &[u8], is_quoted: bool) -> Vec<u8> {
    let mut out = Vec::from_iter(is_quoted.then_some(b'"'));
    for &byte in text.iter() {
        escape(byte, &mut out);
    }
    out.extend(is_quoted.then_some(b'"'));
    out
}

/// As C's `strtol`: as many digits as there are.
fn parse_number(text: &[u8], base: i64) -> Option<i64> {
    let (sign, text) = text.strip_prefix(b"-").map_or((1, text), |rest| (-1, rest));
    let hex = text.strip_prefix(b"0x").or(text.strip_prefix(b"0X"));
    let (base, digits) = match (base, hex) {
        (0 | 16, Some(digits)) => (16, digits),
        (0, _) => (if text.starts_with(b"0") { 8 } else { 10 }, text),
        (2..=36, _) => (base, text),
        _ => return None,
    };
    let digits = digits.iter().map_while(|&byte| char::from(byte).to_digit(base as u32));
    Some(
        digits
            .fold(0_i64, |n, digit| n.wrapping_mul(base).wrapping_add(digit.into()))
            .wrapping_mul(sign),
    )
}

impl Run<'_> {
    /// The functions that only tell a number of the moment.
    #[inline(always)]
    pub(super) fn context(&self, function: Library) -> Option<i64> {
        match function {
            Tid => Some(self.moment.tid.into()),
            Pid => Some(self.moment.pid.into()),
            Clock { is_of_day, power } => {
                let time =
                    self.moment.time.wrapping_add(if is_of_day { self.state.epoch } else { 0 });
                Some(match power {
                    0 => time,
                    3 => time.div_euclid(1_000),
                    _ => time.div_euclid(10_i64.pow(power.into())),
                })
            }
            _ => None,
        }
    }

    pub(super) fn warn(&mut self, warning: Diagnostic) {
        let warned = &mut self.state.library.warned;
        let key = (warning.span.start, warning.message.clone());
        if !warned.contains(&key) {
            warned.extend((warned.len() < WARNINGS).then_some(key));
            self.state.flush(self.host);
            self.host.warn(&warning);
        }
    }

    #[inline(never)]
    pub(super) fn library(&mut self, function: Library, node: &Node) -> Outcome {
        let parts = &node.parts[..];
        let number = |number: i64| Ok(Value::Integer(number));
        match function {
            Tid | Pid | Clock { .. } => number(self.context(function).unwrap_or(0)),
            Cpu => number(
                self.moment.cpu.ok_or_else(|| fail(node, "the CPU was not recorded"))?.into(),
            ),
            Name => Ok(Value::text(
                self.moment.name.split(|&byte| byte == 0).next().unwrap_or_default(),
            )),
            Target => number(self.state.target.into()),
            Point => Ok(self.armed.point.clone()),
            WrittenPoint => Ok(Value::text(&self.program.handlers[self.armed.handler].written)),
            Function => Ok(self.armed.function.clone()),
            Date => {
                let time = jiff::Timestamp::from_second(self.integer(&parts[0])?);
                let time = time.map_err(|_| fail(node, "this time has no date"))?;
                Ok(Value::text(time.strftime("%a %b %e %H:%M:%S %Y").to_string()))
            }
            Indent { is_of_thread, is_depth } => self.indent(is_of_thread, is_depth, &parts[0]),
            SiteName => Ok(self.armed.name.clone()),
            Provider => Ok(self.armed.provider.clone()),
            Symbol { .. }
            | LocalDate
            | ErrorName
            | SyscallName
            | SyscallNumber
            | Ipv6Address
            | Argument
            | OwnPid
            | PageSize
            | Hz
            | IsInTarget
            | JoinTarget
            | PidOfThread
            | System
            | SwitchFile
            | Abort => self.of_system(function, node),
            SquareRoot => Ok(Value::Float(self.value(&parts[0])?.float().sqrt())),
            Exit => {
                self.state.wants_exit = true;
                number(0)
            }
            Warn => {
                let message = lossy(&self.text(&parts[0])?);
                self.warn(node.span.says(message));
                number(0)
            }
            Assert if self.truth(&parts[0])? => number(0),
            Assert if parts.len() == 1 => Err(fail(node, "assertion failed")),
            Error | Assert => Err(fail(node, lossy(&self.text(&parts[parts.len() - 1])?))),
            Log => {
                let line = self.text(&parts[0])?;
                self.state.output.extend(line.iter().chain(b"\n"));
                self.drain();
                number(0)
            }
            Random => match self.integer(&parts[0])? {
                ..=0 => Err(fail(node, "the range must be above 0")),
                range => number(fastrand::i64(0..range)),
            },
            Round => match self.value(&parts[0])? {
                Value::Float(x) if x.abs() < i64::MAX as f64 => number(x.round() as i64),
                Value::Float(x) => Err(fail(node, format!("{x} is near no integer of 64 bits"))),
                other => Ok(other),
            },
            Matched | Groups => {
                let group = parts.first().map(|group| self.integer(group)).transpose()?;
                let last = self.state.library.last_match.as_ref();
                let groups = last.and_then(|(regex, text)| regex.captures(text));
                let groups = groups.ok_or_else(|| fail(node, "the last `=~` did not match"))?;
                match group {
                    None => number(groups.len() as i64),
                    Some(group) if group as usize >= groups.len() => {
                        Err(fail(node, "the match has no such group"))
                    }
                    Some(group) => Ok(Value::text(
                        groups.get(group as usize).map_or(&[][..], |found| found.as_bytes()),
                    )),
                }
            }
            Token => self.token(parts),
            _ => self.of_text(function, node),
        }
    }

    fn of_text(&mut self, function: Library, node: &Node) -> Outcome {
        let parts = &node.parts[..];
        let number = |number: i64| Ok(Value::Integer(number));
        let text = self.text(&parts[0])?;
        match function {
            Length => number(text.len() as i64),
            Part => {
                let start = self.integer(&parts[1])?;
                let length = self.integer(&parts[2])?.max(0);
                let rest = text.get(start as usize..).unwrap_or_default();
                Ok(Value::text(&rest[..rest.len().min(length as usize)]))
            }
            ByteAt => match text.get(self.integer(&parts[1])? as usize) {
                Some(&byte) => number((byte as i8).into()),
                None => Err(fail(node, "the string has no character at this position")),
            },
            Contains => number(memmem::find(&text, &self.text(&parts[1])?).is_some().into()),
            Position => {
                number(memmem::find(&text, &self.text(&parts[1])?).map_or(-1, |at| at as i64))
            }
            Replace => {
                let old = self.text(&parts[1])?;
                let new = self.text(&parts[2])?;
                let mut out = Vec::new();
                let mut done = 0;
                for at in memmem::find_iter(&text, &old).filter(|_| !old.is_empty()) {
                    out.extend(text[done..at].iter().chain(&*new));
                    done = at + old.len();
                    if out.len() > super::evaluate::TEXT_BYTES {
                        break;
                    }
                }
                bounded(node, &[&out, &text[done..]].concat())
            }
            ParseNumber => number(
                parse_number(&text, self.integer(&parts[1])?)
                    .ok_or_else(|| fail(node, "a base is from 2 to 36"))?,
            ),
            ParseFloat => String::from_utf8_lossy(&text)
                .trim()
                .parse()
                .map(Value::Float)
                .map_err(|_| fail(node, "this string is no number")),
            IsDigit => number(text.first().is_some_and(u8::is_ascii_digit).into()),
            Escaped if parts.len() == 3 => {
                let length = self.integer(&parts[1])?;
                let is_quoted = self.truth(&parts[2])?;
                let kept = if length > 0 { text.len().min(length as usize) } else { text.len() };
                let ellipsis: &[u8] = if is_quoted && kept < text.len() { b"..." } else { b"" };
                bounded(node, &[&escaped(&text[..kept], is_quoted), ellipsis].concat())
            }
            _ => bounded(node, &escaped(&text, function == Quoted)),
        }
    }

    fn token(&mut self, parts: &[Node]) -> Outcome {
        let input = (parts.len() == 2).then(|| self.text(&parts[0])).transpose()?;
        let delimiters = self.text(&parts[parts.len() - 1])?;
        let (text, at) = &mut self.state.library.tokens;
        if let Some(input) = input.filter(|input| !input.is_empty()) {
            *text = input;
            *at = 0;
        }
        let mut run = |is_delimiter: bool| {
            let start = *at;
            *at += text[start..]
                .iter()
                .take_while(|byte| delimiters.contains(byte) == is_delimiter)
                .count();
            start..*at
        };
        run(true);
        let token = run(false);
        *at = text.len().min(*at + 1);
        Ok(Value::text(&text[token]))
    }

    fn indent(&mut self, is_of_thread: bool, is_depth: bool, change: &Node) -> Outcome {
        let change = self.integer(change)?;
        let now = self.moment.time.div_euclid(1000);
        let key = is_of_thread.then_some(self.moment.tid);
        let (depth, since) = self.state.library.indents.remove(&key).unwrap_or((0, now));
        let after = depth.wrapping_add(change);
        self.state.library.indents.extend((after != 0).then_some((key, (after, since))));
        let shown = depth.max(after).saturating_sub(1).max(0);
        if is_depth {
            return Ok(Value::Integer(shown));
        }
        let name = lossy(self.moment.name.split(|&byte| byte == 0).next().unwrap_or_default());
        let owner =
            if is_of_thread { format!("{name}({})", self.moment.tid) } else { String::new() };
        Ok(Value::text(format!(
            "{:6} {owner}:{}",
            now - since,
            " ".repeat(shown.min(1 << 16) as usize)
        )))
    }
}
