//! What a recording says of itself.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use ichno_control::{Complaints, Storage};
use ichno_session::trace::{Tally, Written};
use ichno_session::{FileReport, Summary, listed, printable};

use crate::units::{counted, grouped};

pub struct Account<'a> {
    pub summary: &'a Summary,
    pub written: &'a Written,
    pub storage: &'a Storage,
    pub complaints: &'a Complaints,
    pub folder: &'a Path,
    /// Every function that was skipped is named.
    pub names_all: bool,
}

impl Account<'_> {
    fn lost(&self) -> u64 {
        self.summary.lost.total().saturating_add(self.written.lost())
    }

    pub fn lines(&self) -> Vec<String> {
        let Self { summary, written, .. } = self;
        let mut lines = vec![format!(
            "{} kept, {} lost, from {}, in {}",
            counted(written.kept, "event"),
            grouped(self.lost()),
            counted(summary.threads, "thread"),
            self.folder.display()
        )];
        for (count, cause) in causes(summary, written, self.storage) {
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
        if written.not_retained > 0 {
            lines.push(format!(
                "--keep had no room for {}, which were recorded as any other",
                counted(written.not_retained, "event")
            ));
        }
        lines.extend(written.triggers.into_iter().flat_map(describe_triggers));
        lines.extend(
            self.complaints
                .all()
                .iter()
                .map(|complaint| format!("a trigger could not fire: {complaint}")),
        );
        for file in &summary.files {
            lines.extend(describe_file(file, self.names_all));
        }
        lines.extend(summary.remarks.iter().map(ToString::to_string));
        lines.extend(
            summary.call_cost_ns.map(|cost| format!("recording a call cost the program {cost} ns")),
        );
        if let Some(signal) = summary.status.and_then(|status| status.signal()) {
            lines.push(format!("the command was ended by signal {signal}"));
        }
        if summary.failure.is_some() {
            lines.push(
                "the trace stops at the error above; later events are neither kept nor counted"
                    .into(),
            );
        }
        lines
    }

    pub fn why_nothing(&self, is_attached: bool) -> Option<String> {
        let Self { summary, written, .. } = self;
        if written.kept > 0 || self.lost() > 0 || written.left_out > 0 || summary.failure.is_some()
        {
            return None;
        }
        let reason = match &summary.disabled[..] {
            [] if is_attached => "the target reached no tracepoint that ichno can reach; \
             -f, --sched, --syscalls and --sample need none"
                .into(),
            [] if summary.attached == 0 => {
                "no program that ran has tracepoints that ichno can reach; \
             a set-uid program, or one started with an empty environment, is out of its reach"
                    .into()
            }
            [] => "the program reached none of its tracepoints".into(),
            names => format!("-e, --exclude or --loglevel left out every event: {}", listed(names)),
        };
        Some(format!("nothing was recorded: {reason}"))
    }
}

fn describe_triggers(Tally { occurrences, snapshots, ignored, shortened }: Tally) -> Vec<String> {
    let mut lines = vec![format!(
        "{} took {}",
        counted(occurrences, "occurrence"),
        counted(u64::from(snapshots), "snapshot")
    )];
    if ignored > 0 {
        lines.push(format!("{} of them came after --snapshot-limit was reached", grouped(ignored)));
    }
    if shortened > 0 {
        lines.push(format!(
            "the beginning of {} had been overwritten; raise --buffer-size",
            counted(u64::from(shortened), "snapshot")
        ));
    }
    lines
}

fn causes(summary: &Summary, written: &Written, storage: &Storage) -> [(u64, String); 11] {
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
        (lost.skipped_by_kernel, "skipped by the kernel, since a probe was running on that CPU; record fewer kinds of its events".into()),
        (lost.stacks, "stacks found perf's buffer full; lower --sample, or take fewer".into()),
        (lost.overwritten, format!("overwritten in buffers of {buffer} KiB")),
        (written.overwritten, format!("overwritten in the recorder's buffers of {} KiB, and in no snapshot", grouped(storage.flight_bytes() >> 10))),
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
