//! Shows the globals that a script writes and never reads, as SystemTap does when it ends.

use std::io::Write;

use super::State;
use super::arrays::{Cell, Store};
use crate::program::Program;
use crate::program::node::Statistic;
use crate::value::Value;

pub(super) fn show(program: &Program, State { globals, output, .. }: &mut State) {
    for (global, store) in program
        .globals
        .iter()
        .zip(globals)
        .filter(|(g, _)| g.is_written && !g.is_read && !g.is_embedded)
    {
        let mut entries: Vec<_> = match &*store {
            Store::Scalar(cell) => vec![(Default::default(), cell)],
            array => array.slice(&[]),
        };
        entries.sort_by(|a, b| b.1.rank(Statistic::Count).order(&a.1.rank(Statistic::Count)));
        for (keys, cell) in entries {
            output.extend(global.name.bytes());
            for (index, key) in keys.iter().enumerate() {
                output.push(if index == 0 { b'[' } else { b',' });
                quoted(key, output);
            }
            output.extend((!keys.is_empty()).then_some(b']'));
            match cell {
                Cell::Value(Value::Integer(number)) => _ = write!(output, "={number:#x}"),
                Cell::Value(value) => {
                    output.push(b'=');
                    quoted(value, output);
                }
                Cell::Statistics(statistics) => {
                    let names = ["@count", "@min", "@max", "@sum", "@avg"];
                    for name in &names[..if statistics.count == 0 { 1 } else { names.len() }] {
                        let _ = match Statistic::find(name)
                            .map(|statistic| statistics.get(statistic))
                        {
                            Some(Ok(number)) => write!(output, " {name}={number:#x}"),
                            _ => write!(output, " {name}=?"),
                        };
                    }
                }
            }
            output.push(b'\n');
        }
    }
}

fn quoted(value: &Value, out: &mut Vec<u8>) {
    let quote = matches!(value, Value::Text(_)).then_some(b'"');
    out.extend(quote);
    value.append_to(out);
    out.extend(quote);
}
