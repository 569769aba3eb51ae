//! Finds start times that calls share.

use super::Program;
use super::library::Library;
use super::node::{Node, Op};
use crate::diagnostic::Span;

pub(crate) const CURE: &str = "@entry belongs to one call: at the return, write `gettimeofday_ns() - @entry(gettimeofday_ns())`";

/// An array of start times whose key is the thread alone. Only recursion spoils it.
pub(crate) struct StartTime {
    pub span: Span,
    pub entries: Vec<usize>,
    pub returns: Vec<usize>,
}

pub(super) fn start_times(program: &mut Program) {
    let is_function = |handler: &usize| program.handlers[*handler].point.has("function");
    let (returns, entries): (Vec<_>, Vec<_>) = (0..program.handlers.len())
        .filter(is_function)
        .partition(|&h| program.handlers[h].point.has("return"));
    // By global: where it is given a time, whether by thread, and in which handlers.
    let mut starts = std::collections::BTreeMap::<usize, (Span, bool, Vec<usize>)>::new();
    for handler in entries {
        let mut clocks = Vec::new();
        let mut threads = Vec::new();
        program.handlers[handler].body.node.visit(&mut |node| {
            let (Op::Assign(None), [place, value]) = (&node.op, &node.parts[..]) else { return };
            let is = |node: &Node, locals: &[usize], test: fn(Library) -> bool| match node.op {
                Op::Library(function) => test(function),
                Op::Local(local) => locals.contains(&local),
                _ => false,
            };
            let is_time =
                value.any(&|node| is(node, &clocks, |f| matches!(f, Library::Clock { .. })));
            let is_thread =
                |node: &Node| is(node, &threads, |f| matches!(f, Library::Tid | Library::Pid));
            let is_by_thread =
                place.parts.iter().any(|key| is(key, &threads, |f| f == Library::Tid));
            match place.op {
                Op::Local(local) if is_time => clocks.push(local),
                Op::Local(local) if is(value, &threads, |f| f == Library::Tid) => {
                    threads.push(local)
                }
                Op::Global(global) | Op::Element(global)
                    if is_time && place.parts.iter().all(is_thread) =>
                {
                    starts
                        .entry(global)
                        .or_insert((node.span, is_by_thread, Vec::new()))
                        .2
                        .push(handler);
                }
                _ => {}
            }
        });
    }
    for (global, (span, is_by_thread, entries)) in starts {
        let reads =
            |&h: &usize| program.handlers[h].body.node.any(&|node| node.global() == Some(global));
        let returns: Vec<_> = returns.iter().copied().filter(reads).collect();
        if is_by_thread {
            program.start_times.push(StartTime { span, entries, returns });
        } else if !returns.is_empty() {
            let name = &program.globals[global].name;
            program.warnings.push(span.says(format!(
                "all threads and recursive calls share the start time in `{name}`, so durations may be wrong\n {CURE}"
            )));
        }
    }
}
