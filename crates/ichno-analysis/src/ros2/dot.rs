//! The nodes and topics in Graphviz's language.

use std::collections::BTreeMap;

use super::report::{Owner, Report};
use crate::units::{duration, grouped};

/// Lines of a label, in which no character of a name has a meaning.
fn label(lines: &[String]) -> String {
    let escaped = |line: &String| {
        line.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('&', "&amp;")
            .replace(char::is_control, " ")
    };
    format!("label=\"{}\"", Vec::from_iter(lines.iter().map(escaped)).join("\\n"))
}

pub fn dot(report: &Report) -> String {
    // By node: its number, and the lines of its label.
    let mut nodes = BTreeMap::<_, (usize, Vec<String>)>::new();
    let mut node = |owner: &Owner, line: Option<String>| {
        let next = nodes.len();
        let (number, lines) =
            nodes.entry((owner.name(), owner.pid)).or_insert_with(|| (next, vec![owner.name()]));
        lines.extend(line);
        *number
    };
    for callback in &report.callbacks {
        let longest = callback.duration.summary.max_ns;
        node(
            &callback.owner,
            longest.map(|ns| format!("{}: at most {}", callback.trigger, duration(ns))),
        );
    }
    let mut statements = Vec::new();
    for (topic, messages) in report.messages.iter().enumerate() {
        let mut lines = vec![messages.topic.clone()];
        lines.extend(messages.rate_hz.map(|hz| format!("{hz:.1} Hz")));
        statements.push(format!("t{topic} [shape=box, {}]", label(&lines)));
        for publisher in &messages.publishers {
            statements.push(format!("n{} -> t{topic}", node(&publisher.owner, None)));
        }
        for subscriber in &messages.subscribers {
            let latency = subscriber.latency();
            let times = [("p50", latency.p50_ns), ("max", latency.max_ns)].into_iter();
            let mut lines = Vec::from_iter(
                times.filter_map(|(name, ns)| Some(format!("{name} {}", duration(ns?)))),
            );
            let mut style = if subscriber.guessed > 0 { ", style=dashed" } else { "" }.to_owned();
            if subscriber.never_taken > 0 {
                lines.push(format!("{} never taken", grouped(subscriber.never_taken)));
                style += ", color=red";
            }
            statements.push(format!(
                "t{topic} -> n{} [{}{style}]",
                node(&subscriber.owner, None),
                label(&lines)
            ));
        }
    }
    let nodes = nodes.values().map(|(number, lines)| format!("n{number} [{}]", label(lines)));
    let lines: String =
        nodes.chain(statements).map(|statement| format!("  {statement};\n")).collect();
    format!("digraph ros2 {{\n  rankdir=LR;\n{lines}}}\n")
}
