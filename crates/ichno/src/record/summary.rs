//! What `record` says at its end.

use std::os::unix::process::ExitStatusExt;

use ichno_session::trace::Written;
use ichno_session::{FileReport, Summary, listed};

use super::Arguments;
use crate::report::printable;
use crate::units::{counted, grouped};

pub fn describe(summary: &Summary, written: &Written, arguments: &Arguments) -> Vec<String> {
    let lost =
        summary.lost.total().saturating_add(written.rotated).saturating_add(written.without_class);
    let mut lines = vec![format!(
        "ichno: {} kept, {} lost, from {}, in {}",
        counted(written.kept, "event"),
        grouped(lost),
        counted(summary.threads, "thread"),
        arguments.output.display()
    )];
    for (count, cause) in causes(summary, written) {
        if count > 0 {
            lines.push(format!("{} {cause}", grouped(count)));
        }
    }
    if written.left_out > 0 {
        lines.push(format!("--where left out {}", counted(written.left_out, "event")));
    }
    if written.cut_strings > 0 {
        lines.push(format!(
            "{} went past the limit of 511 bytes, and got cut",
            counted(written.cut_strings, "string")
        ));
    }
    for file in &summary.files {
        lines.extend(describe_file(file, arguments.details));
    }
    lines.extend(summary.remarks.iter().map(ToString::to_string));
    lines.extend(
        summary.call_cost_ns.map(|cost| format!("recording a call cost the program {cost} ns")),
    );
    if let Some(signal) = summary.status.and_then(|status| status.signal()) {
        lines.push(format!("the command was ended by signal {signal}"));
    }
    let is_explained = arguments.has_probes() || written.left_out > 0;
    if summary.failure.is_some() {
        lines.push(
            "the trace stops at the error above; later events are neither kept nor counted".into(),
        );
    } else if written.kept == 0 && lost == 0 && !is_explained {
        lines.push(format!("nothing was recorded: {}", why_nothing(summary)));
    }
    lines
}

fn causes(summary: &Summary, written: &Written) -> [(u64, String); 9] {
    let lost = &summary.lost;
    let buffer = grouped(summary.buffer_bytes >> 10);
    [
        (
            lost.discarded,
            format!(
                "found a buffer of {buffer} KiB full; raise --buffer-size, or use --mode block"
            ),
        ),
        (lost.dropped_by_kernel, "found the kernel's buffer full; raise --buffer-size".into()),
        (lost.kernel_events, "of the kernel's events found no room; raise --buffer-size, or record less".into()),
        (lost.stacks, "stacks found perf's buffer full; lower --sample, or take fewer".into()),
        (lost.overwritten, format!("overwritten in buffers of {buffer} KiB")),
        (
            lost.oversized,
            format!("larger than {} bytes; raise --buffer-size", grouped(summary.largest_event)),
        ),
        (
            lost.without_memory.saturating_add(written.without_class),
            "past the limit of threads or event classes, or without memory for a buffer, or a clock".into(),
        ),
        (
            lost.malformed,
            "malformed: the program wrote over its buffer, or changed a string in mid-event".into(),
        ),
        (written.rotated, "deleted to stay within --max-size".into()),
    ]
}

/// With a line for each reason to skip something, which has the first few names or all.
fn describe_file(file: &FileReport, names_all: bool) -> Vec<String> {
    let kinds = [(file.functions, "function"), (file.marks, "mark")]
        .into_iter()
        .filter(|((asked, _), _)| *asked > 0);
    let shares: Vec<_> = kinds
        .map(|((asked, probed), noun)| {
            format!("{} of {}", grouped(probed as u64), counted(asked as u64, noun))
        })
        .collect();
    let shares = shares.join(" and ");
    let path = printable(&file.path.to_string_lossy());
    let mut lines = vec![if file.is_by_kernel {
        format!("probed {shares} in {path}, through the kernel")
    } else {
        format!("patched {shares} in {path}")
    }];
    for (obstacle, names) in &file.skipped {
        let names = if names_all { printable(&names.join(", ")) } else { listed(names) };
        lines.push(format!("  skipped, because {obstacle}: {names}"));
    }
    lines
}

fn why_nothing(summary: &Summary) -> String {
    match &summary.disabled[..] {
        [] if summary.attached == 0 => "no program that ran has tracepoints that ichno can reach; \
             a set-uid program, or one started with an empty environment, is out of its reach"
            .into(),
        [] => "the program reached none of its tracepoints".into(),
        names => format!("-e, --exclude or --loglevel left out every event: {}", listed(names)),
    }
}
