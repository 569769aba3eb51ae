//! Babeltrace 2's text, byte for byte.

mod float;
mod layout;
mod scalar;
mod style;
mod template;

use std::io::{self, Write};
use std::ops::Range;
use std::sync::OnceLock;

use ichno_ctf::decode::{Decoder, Window};
use ichno_reader::internal::{Batch, Chunk, Entry, NO_TIME, catalog};
use ichno_reader::{Item, Loss, LossKind, Reader};
use layout::{Layout, trace_name};
use style::{BOLD, RESET, TIME, WARNING};
pub use style::{Fields, Names, Style};

use crate::buffer::{Buffer, Literal};
use crate::clock::{Clock, GIGA, format_time};
use crate::lines::{self, Lines};

/// Writes the events to `out`, and hands every other item to `note`.
pub fn write(
    reader: &Reader,
    style: &Style,
    out: &mut (dyn Write + Send),
    note: &mut (dyn FnMut(Item) + Send),
) -> io::Result<()> {
    let layouts: Vec<_> = catalog(reader).classes().map(|_| OnceLock::new()).collect();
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
        LossKind::LostPackets => "packet",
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

struct Printer<'a> {
    style: &'a Style,
    /// For every event class, built at first use.
    layouts: &'a [OnceLock<Box<Layout>>],
    decoder: Decoder,
    clock: Clock,
    before_time: String,
    after_time: Literal,
}

/// A chunk, and the contexts of its last event in this batch.
struct Open<'a> {
    chunk: &'a Chunk,
    window: Window<'a>,
    /// The common context's bytes, and where the text of both contexts stands in the output.
    last: Option<(&'a [u8], Range<usize>)>,
}

impl<'a> Printer<'a> {
    fn new(style: &'a Style, layouts: &'a [OnceLock<Box<Layout>>]) -> Self {
        let (before, after) = match (style.names.header, style.delta) {
            (false, delta) => ("[".to_owned(), if delta { "] (" } else { "] " }.to_owned()),
            (true, false) => (style.label(true, "timestamp"), String::new()),
            (true, true) => {
                (style.label(true, "timestamp"), format!(", {}", style.label(true, "delta")))
            }
        };
        let before_time = before + style.code(TIME);
        Self {
            style,
            layouts,
            decoder: Decoder::default(),
            clock: Clock::new(style.time.clone(), &before_time),
            before_time,
            after_time: Literal::new(format!("{}{after}", style.code(RESET))),
        }
    }

    fn batch(&mut self, batch: &Batch, lines: &mut Lines) {
        let mut chunks: Vec<_> = batch
            .chunks
            .iter()
            .map(|chunk| Open { chunk, window: chunk.window(), last: None })
            .collect();
        let mut previous = batch.previous.as_ref().filter(|entry| entry.time != NO_TIME);
        lines.fill(batch, |out, chunk, entry| {
            let open = &mut chunks[chunk];
            let entry = &open.chunk.entries[entry];
            if entry.time != NO_TIME {
                self.time(out, entry, previous.replace(entry));
            }
            self.event(out, open, entry);
        });
    }

    #[inline(always)]
    fn time(&mut self, out: &mut Buffer, entry: &Entry, previous: Option<&Entry>) {
        if self.style.cycles {
            return self.cycles(out, entry.cycles, previous.map(|previous| previous.cycles));
        }
        self.clock.write(out, entry.time);
        out.literal(&self.after_time);
        match previous {
            _ if !self.style.delta => {}
            None => out.push("+?.?????????"),
            Some(previous) => {
                let delta = entry.time.abs_diff(previous.time);
                // Only damage runs backwards; Babeltrace would show a wrapped number.
                let sign = if entry.time < previous.time { b'-' } else { b'+' };
                if delta < GIGA {
                    out.push([sign, b'0', b'.']);
                    out.nanoseconds(delta as u32);
                } else {
                    out.push([sign]);
                    out.unsigned(delta / GIGA);
                    out.push(".");
                    out.nanoseconds((delta % GIGA) as u32);
                }
            }
        }
    }

    fn cycles(&self, out: &mut Buffer, cycles: u64, previous: Option<u64>) {
        let padded = |out: &mut Buffer, value: u64, width: usize| {
            let digits = value.checked_ilog10().unwrap_or(0) as usize + 1;
            out.put(&[b'0'; 20], width.saturating_sub(digits));
            out.unsigned(value);
        };
        out.push(&self.before_time);
        padded(out, cycles, 20);
        out.literal(&self.after_time);
        match previous {
            _ if !self.style.delta => {}
            None => out.push("+????????????"),
            Some(previous) => {
                out.push(if cycles < previous { "-" } else { "+" });
                padded(out, cycles.abs_diff(previous), 12);
            }
        }
    }

    #[inline(always)]
    fn event(&mut self, out: &mut Buffer, open: &mut Open<'_>, entry: &Entry) {
        let (style, chunk) = (self.style, open.chunk);
        let (trace, head) = (&*chunk.packet.trace, &chunk.packet.head);
        let layout = self.layouts[trace.first_class + entry.record.class as usize]
            .get_or_init(|| Layout::new(style, trace, chunk.class(entry)).into());
        out.literal(&layout.header);

        // A stream's events mostly come from the same thread as the one before.
        let context = trace.plan.context_bytes(head, &open.window, entry.record);
        let start = out.len();
        let repeated = open.last.as_ref().filter(|(bytes, _)| Some(*bytes) == context);
        let is_new = repeated.is_none();
        if let Some((_, text)) = repeated {
            out.repeat(text.clone());
        } else if let Some(template) = &layout.packet_context
            && let Some(field) = chunk.packet.context(&mut self.decoder)
        {
            template.write(out, style, field);
        }
        let [common, specific, payload] =
            trace.plan.event_fields(&mut self.decoder, head, &open.window, entry.record, is_new);
        if is_new {
            if let Some((template, field)) = layout.common_context.as_ref().zip(common) {
                template.write(out, style, field);
            }
            open.last = context.map(|bytes| (bytes, start..out.len()));
        }
        if let Some((template, field)) = layout.specific_context.as_ref().zip(specific) {
            template.write(out, style, field);
        }
        if let Some((template, field)) = layout.payload.as_ref().zip(payload) {
            template.write(out, style, field);
        }
        out.push("\n");
    }
}
