//! Handlers that run when somebody reads or writes one of the script's files, or types.

use super::evaluate::{Run, Stop};
use super::{Engine, Host, Moment};
use crate::diagnostic::Result;
use crate::syntax::point::{Literal, Point};
use crate::value::Value;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outside {
    /// Each has the name of its file.
    Read(String),
    Write(String),
    Character,
    Line,
}

impl Outside {
    pub(super) fn of(point: &Point) -> Result<Option<Self>> {
        let name = match &point.components[0].argument {
            Some(Literal::Text(name)) => String::from_utf8_lossy(name).into_owned(),
            _ => "command".into(),
        };
        Ok(Some(match point.family() {
            _ if point.has("return") => return Ok(None),
            "__input" if point.has("char") => Self::Character,
            "__input" => Self::Line,
            "procfs" if name.split('/').any(|part| ["", ".", ".."].contains(&part)) => {
                return Err(point
                    .span
                    .says("a file's name cannot be empty, begin with `/`, or hold `.` or `..`"));
            }
            "procfs" if point.has("read") => Self::Read(name),
            "procfs" if point.has("write") => Self::Write(name),
            _ => return Ok(None),
        }))
    }
}

impl Engine<'_> {
    pub fn outside(&self) -> impl Iterator<Item = &Outside> {
        self.outside.iter().map(|(outside, _)| outside)
    }

    /// Runs its handlers with `text` as `$value`, and returns what they leave there.
    pub fn run_outside(
        &mut self,
        outside: &Outside,
        text: &[u8],
        time: i64,
        host: &mut dyn Host,
    ) -> Vec<u8> {
        self.add_folded(time, host);
        let mut value = Value::text(text);
        for index in 0..self.outside.len() {
            let (own, armed) = &self.outside[index];
            if own != outside || self.is_over() {
                continue;
            }
            let body = &self.program.handlers[armed.handler].body;
            let state = &mut self.state;
            state.stack.clone_from(&state.locals[body.index]);
            state.stack[0] = value;
            let outcome = Run::new(self.program, state, armed, &Moment::own(time), &[], host)
                .value(&body.node);
            value = state.stack[0].clone();
            if let Err(Stop::Error(error) | Stop::Limit(error)) = outcome {
                self.fail(*error);
            }
        }
        let mut left = Vec::new();
        value.append_to(&mut left);
        left
    }
}
