//! Babeltrace 2's text, byte for byte.

mod direct;
mod float;
mod layout;
mod printer;
mod scalar;
mod style;
mod template;

use std::io::{self, Write};
use std::sync::OnceLock;

use ichno_stream::{Batch, Item, Loss, LossKind, Reader};
use layout::trace_name;
use printer::Printer;
use style::{BOLD, RESET, WARNING};
pub use style::{Fields, Names, Style};

use crate::clock::format_time;
use crate::lines::{self, Lines};

/// Writes the events to `out`, and hands every other item to `note`.
pub fn write(
    reader: &Reader,
    style: &Style,
    out: &mut (dyn Write + Send),
    note: &mut (dyn FnMut(Item) + Send),
) -> io::Result<()> {
    let layouts: Vec<_> =
        reader.catalog().classes().map(|(trace, _)| (&**trace, OnceLock::new())).collect();
    let new_worker = || {
        let mut printer = Printer::new(style, &layouts);
        move |batch: Batch, lines: &mut Lines| printer.batch(&batch, lines)
    };
    lines::write(reader, new_worker, out, note)
}

/// Babeltrace's line for `loss`; `None` for the kinds that it does not report.
pub fn loss_warning(loss: &Loss, style: &Style) -> Option<String> {
    let unit = match loss.kind() {
        LossKind::DiscardedEvents => "event",
        // Babeltrace sees an unprobed window as the gap in packet numbers that it is written as.
        LossKind::LostPackets | LossKind::Unprobed => "packet",
        _ => return None,
    };
    let what = match loss.count() {
        _ if loss.is_clipped() => format!("may have discarded {unit}s"),
        1 => format!("discarded 1 {unit}"),
        count => format!("discarded {count} {unit}s"),
    };
    let when = match loss.begin_ns().zip(loss.end_ns()) {
        Some((begin, end)) => {
            let [begin, end] = [begin, end].map(|time| format_time(time, &style.time));
            format!("between [{begin}] and [{end}]")
        }
        None => "(unknown time range)".to_owned(),
    };
    let stream = loss.stream();
    let trace = stream.trace.class();
    let uid = trace.identity.uid.as_ref().map_or("no UID".to_owned(), |uid| format!("UID: {uid}"));
    let path = std::path::absolute(stream.path()).unwrap_or_else(|_| stream.path().to_owned());
    let [yellow, reset] = [WARNING, RESET].map(|code| style.code(code));
    Some(format!(
        "{yellow}{}{yellow}: Tracer {what} {when} in trace \"{}\" ({uid}) within stream \"{}\" \
         (stream class ID: {}, stream ID: {}).{reset}",
        style.paint(BOLD, "WARNING"),
        trace_name(trace),
        path.display(),
        stream.class_id(),
        stream.id,
    ))
}
