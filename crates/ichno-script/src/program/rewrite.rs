//! Probe points that are other spellings of the tapsets' aliases.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use ichno_symbols::search;

use crate::diagnostic::{Result, Span};
use crate::syntax::expression::{Expression, Form};
use crate::syntax::point::{Literal, Point};

/// With a function after it, this names the global that says whether that function has made the call.
pub const CALLED_FROM: &str = "called from ";

/// The first component of the aliases that the point may stand for.
pub(super) fn family(point: &Point) -> &str {
    match point.family() {
        "nd_syscall" | "tp_syscall" => "syscall",
        family => family,
    }
}

/// Returns any condition that takes the place of an argument, which an alias cannot have.
pub(super) fn apply(point: &mut Point) -> Result<Option<Expression>> {
    point.components[0].name = family(point).to_owned();
    let span = point.span;
    let has =
        |names: &[&str]| point.components.iter().any(|component| names.contains(&&*component.name));
    match point.family() {
        "process"
            if point.components.get(1).is_some_and(|second| {
                ["begin", "end", "thread", "syscall"].contains(&&*second.name)
            }) =>
        {
            point.components[0]
                .argument
                .take()
                .map(|process| is_process(&process, span))
                .transpose()
        }
        "process" if has(&["callee", "callees"]) => {
            let caller = point.components.iter().find(|component| component.name == "function");
            let Some(Literal::Text(caller)) = caller.and_then(|caller| caller.argument.as_ref())
            else {
                return Ok(None);
            };
            Ok(Some(call(
                "@var",
                vec![Form::Text([CALLED_FROM.as_bytes(), caller].concat())],
                span,
            )))
        }
        "perf"
            if let Some(at) =
                point.components.iter().position(|component| component.name == "process") =>
        {
            let process = point.components.remove(at).argument;
            process
                .map_or_else(
                    || Ok(call("__is_targeted", Vec::new(), span)),
                    |process| is_process(&process, span),
                )
                .map(Some)
        }
        _ => Ok(None),
    }
}

fn call(function: &str, arguments: Vec<Form>, span: Span) -> Expression {
    let arguments = arguments.into_iter().map(|form| Expression::new(form, Vec::new(), span));
    Expression::new(Form::Call(function.into()), arguments.collect(), span)
}

/// The test of whether the current process is that one, or runs that program.
fn is_process(process: &Literal, span: Span) -> Result<Expression> {
    let name = match process {
        Literal::Integer(pid) => {
            return Ok(call("__is_process", vec![Form::Integer(*pid as u64)], span));
        }
        Literal::Text(name) => OsStr::from_bytes(name),
    };
    let file = search::program(name).and_then(|path| path.metadata().ok());
    let file = file.ok_or_else(|| {
        span.says(format!("there is no program `{}`, here or on the PATH", name.display()))
    })?;
    Ok(call("__runs_file", vec![Form::Integer(file.ino()), Form::Integer(file.size())], span))
}
