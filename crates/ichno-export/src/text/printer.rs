//! One thread's work: the lines of a batch.

use std::ops::Range;
use std::sync::OnceLock;

use ichno_ctf::decode::{Decoder, Window, same_bytes};
use ichno_stream::{Batch, Chunk, Entry, NO_TIME, Trace};

use super::layout::Layout;
use super::style::{RESET, Style, TIME};
use crate::buffer::{Buffer, Cursor, Literal, Short};
use crate::clock::{Clock, GIGA};
use crate::lines::Lines;

/// For every event class, its trace and its layout, which is built at first use.
type Layouts<'t> = [(&'t Trace, OnceLock<Box<Layout>>)];

pub(super) struct Printer<'a, 't> {
    style: &'a Style,
    layouts: &'a Layouts<'t>,
    decoder: Decoder,
    clock: Clock,
    before_time: Literal,
    after_time: Short,
}

/// A chunk, and the contexts of its last event in this batch.
struct Open<'a> {
    chunk: &'a Chunk,
    entries: &'a [Entry],
    first_class: usize,
    window: Window<'a>,
    /// The common context's bytes, and where the text of both contexts stands in the output.
    context: Vec<u8>,
    text: Option<Range<usize>>,
}

impl<'a, 't> Printer<'a, 't> {
    pub fn new(style: &'a Style, layouts: &'a Layouts<'t>) -> Self {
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
            before_time: Literal::new(before_time),
            after_time: Literal::new(format!("{}{after}", style.code(RESET))).parts().1,
        }
    }

    pub fn batch(&mut self, batch: &Batch, lines: &mut Lines) {
        let chunks = batch.chunks.iter().map(|chunk| Open {
            chunk,
            entries: &chunk.entries,
            first_class: chunk.stream.trace.first_class,
            window: chunk.window(),
            context: Vec::new(),
            text: None,
        });
        let mut chunks: Vec<_> = chunks.collect();
        let mut previous = batch.previous.as_ref().filter(|entry| entry.time != NO_TIME);
        lines.fill(
            batch,
            #[inline(always)]
            |out, chunk, entry| {
                let open = &mut chunks[chunk];
                let entry = &open.entries[entry];
                if entry.time != NO_TIME {
                    self.time(out, entry, previous.replace(entry));
                }
                self.event(out, open, entry);
            },
        );
    }

    #[inline(always)]
    fn time(&mut self, out: &mut Buffer, entry: &Entry, previous: Option<&Entry>) {
        if self.style.cycles {
            return self.cycles(out, entry.cycles, previous.map(|previous| previous.cycles));
        }
        self.clock.write(
            out,
            entry.time,
            #[inline(always)]
            |out| {
                out.text(&self.after_time);
                match previous {
                    _ if !self.style.delta => {}
                    None => out.push(b"+?.?????????"),
                    Some(previous) => delta(out, previous.time, entry.time),
                }
            },
        );
    }

    #[inline(never)]
    fn cycles(&self, out: &mut Buffer, cycles: u64, previous: Option<u64>) {
        let padded = |out: &mut Cursor<'_>, value: u64, width: usize| {
            let digits = value.checked_ilog10().unwrap_or(0) as usize + 1;
            out.put(&[b'0'; 20], width.saturating_sub(digits));
            out.unsigned(value);
        };
        out.after(&self.before_time, |out| {
            padded(out, cycles, 20);
            out.text(&self.after_time);
            match previous {
                _ if !self.style.delta => {}
                None => out.push(b"+????????????"),
                Some(previous) => {
                    out.push(if cycles < previous { b"-" } else { b"+" });
                    padded(out, cycles.abs_diff(previous), 12);
                }
            }
        });
    }

    #[inline(always)]
    fn event(&mut self, out: &mut Buffer, open: &mut Open<'_>, entry: &Entry) {
        let class = entry.record.class as usize;
        let (trace, layout) = &self.layouts[open.first_class + class];
        let layout = layout.get_or_init(|| Layout::new(self.style, trace, class).into());
        out.literal(&layout.header);

        let mut text = None;
        if let Some((start, direct)) = &layout.direct
            && let Some((context, reader)) = start.open(&open.window, entry.record.body)
        {
            // A stream's events mostly come from the same thread as the one before.
            if let Some(text) = &open.text
                && same_bytes(&open.context, context)
            {
                out.repeat(text.clone());
                direct.write(out, self.style, reader);
                return out.push("\n");
            }
            context.clone_into(&mut open.context);
            text = Some(&mut open.text);
        }
        let contexts = self.all_scopes(out, layout, open.chunk, entry);
        if let Some(text) = text {
            *text = Some(contexts);
        }
    }

    /// Returns where the text of the packet's and the stream's contexts stands.
    #[inline(never)]
    fn all_scopes(
        &mut self,
        out: &mut Buffer,
        layout: &Layout,
        chunk: &Chunk,
        entry: &Entry,
    ) -> Range<usize> {
        let start = out.len();
        if let Some(template) = &layout.packet_context
            && let Some(field) = chunk.packet.context(&mut self.decoder)
        {
            template.write(out, self.style, &field);
        }
        let templates = [&layout.common_context, &layout.specific_context, &layout.payload];
        let mut ends = [0; 3];
        for (scope, field) in chunk.fields(&mut self.decoder, entry).iter().enumerate() {
            if let (Some(template), Some(field)) = (templates[scope], field) {
                template.write(out, self.style, field);
            }
            ends[scope] = out.len();
        }
        out.push("\n");
        start..ends[0]
    }
}

#[inline(always)]
fn delta(out: &mut Cursor<'_>, from: i64, to: i64) {
    let delta = to.abs_diff(from);
    // Only damage runs backwards; Babeltrace would show a wrapped number.
    out.push(if to < from { b"-" } else { b"+" });
    if delta < GIGA / 10 {
        out.push(b"0.");
        return out.nanoseconds(delta as u32);
    }
    out.unsigned(delta / GIGA);
    out.push(b".");
    out.nanoseconds((delta % GIGA) as u32);
}
