//! Writes each call as it begins, and takes it back if its end shows that it is not wanted.

use std::ops::Range;

use ichno_model::{
    Change, Doubt, Ending, Facts, Frame, Happening, Observer, Seen, Slice, SliceKind, Step,
    Timelines, grown,
};
use smallvec::SmallVec;

use super::forms::{End, Form, Start};
use super::spool::Spool;

pub struct Pruning {
    pub slower_than_ns: Option<u64>,
    pub depth: usize,
    pub tid: Option<u32>,
}

/// A call whose beginning is written.
struct Written {
    /// The step that began it.
    step: u64,
    time: i64,
    label: u32,
    fields: SmallVec<[u8; 32]>,
    /// Where its text begins, and where that of the calls inside it does.
    text: Range<u64>,
}

#[derive(Default)]
struct Stack {
    written: Vec<Written>,
    /// The calls that are open and not written, since they are too deep.
    hidden: usize,
}

pub struct Nesting<'a, F> {
    pub form: F,
    pub spool: Spool,
    pruning: Pruning,
    /// By class number.
    names: Vec<&'a str>,
    timelines: Option<Timelines>,
    /// By thread.
    stacks: Vec<Stack>,
    /// The current step is one end of a call.
    is_call_end: bool,
    line: Vec<u8>,
}

/// Where an event's fields are, among the bytes of its batch.
type Fields = Range<usize>;

fn remark(slice: &Slice<'_, bool>) -> Option<&'static str> {
    Some(match (slice.doubt, slice.ending) {
        (Doubt::Likely, _) => "overlaps a likely loss",
        (Doubt::UnknownThread, _) => "its ends may be two threads'",
        (_, Ending::Exception) => "left by an exception",
        (_, Ending::TailCall) => "left by a tail call",
        (_, Ending::Unknown) => "its end is not in the trace",
        (_, Ending::Open) => "unfinished",
        _ if slice.was_suspended => "was suspended",
        _ => return None,
    })
}

impl<'a, F: Form> Nesting<'a, F> {
    pub fn new(
        form: F,
        pruning: Pruning,
        names: Vec<&'a str>,
        timelines: Option<Timelines>,
    ) -> Self {
        let spool = Spool::default();
        Self {
            form,
            spool,
            pruning,
            names,
            timelines,
            stacks: Vec::new(),
            is_call_end: false,
            line: Vec::new(),
        }
    }

    /// A thread that the trace does not name may be the one that was asked for.
    fn is_wanted(&self, thread: u32, facts: &Facts) -> bool {
        let own = facts.entities.thread(thread).tid();
        self.pruning.tid.zip(own).is_none_or(|(wanted, own)| wanted == own)
    }

    fn start<'b>(&mut self, stack: u32, time: i64, name: &'b str, fields: &'b [u8]) -> Start<'b> {
        let written = &grown(&mut self.stacks, stack).written;
        let is_first = self.spool.len(stack) == written.last().map_or(0, |caller| caller.text.end);
        Start { time, name, fields, depth: written.len(), is_first }
    }

    fn flush(&mut self, stack: u32) {
        self.spool.append(stack, &self.line);
        self.line.clear();
    }

    /// Ends the innermost written call. It stays if it `is_kept`, or if something inside it does.
    fn close(&mut self, stack: u32, is_kept: bool, end: End<'_>, facts: &Facts) {
        let Some(call) = self.stacks[stack as usize].written.pop() else { return };
        let name = &facts.entities.labels[call.label as usize];
        let end = End { name, depth: self.stacks[stack as usize].written.len(), ..end };
        let is_quick = end
            .duration_ns
            .zip(self.pruning.slower_than_ns)
            .is_some_and(|(own, least)| own <= least);
        if !is_quick && self.spool.len(stack) > call.text.end {
            self.form.close(&end, &mut self.line);
        } else {
            self.spool.truncate(stack, call.text.start);
            if is_kept && !is_quick {
                let start = self.start(stack, call.time, name, &call.fields);
                self.form.leaf(&start, &end, &mut self.line);
            }
        }
        self.flush(stack);
    }

    /// Ends a written call, and those inside it, whose ends the model will not tell in their order.
    fn leave(
        &mut self,
        stack: u32,
        call: &Frame<bool>,
        is_kept: bool,
        end: End<'_>,
        facts: &Facts,
    ) {
        let own = grown(&mut self.stacks, stack);
        if !call.data {
            own.hidden = own.hidden.saturating_sub(1);
        } else if let Ok(depth) =
            own.written.binary_search_by_key(&call.step, |written| written.step)
        {
            while self.stacks[stack as usize].written.len() > depth + 1 {
                self.close(
                    stack,
                    true,
                    unended("its end is shown later, if the trace has it"),
                    facts,
                );
            }
            self.close(stack, is_kept, end, facts);
        }
    }
}

fn unended(remark: &'static str) -> End<'static> {
    End {
        name: "",
        depth: 0,
        time: None,
        duration_ns: None,
        fields: None,
        remark: Some(remark),
        states: Vec::new(),
    }
}

impl<F: Form> Observer for Nesting<'_, F> {
    type Taken = Fields;
    /// Whether its beginning is written.
    type Open = bool;
    const FOLLOWS_CAUSES: bool = true;

    fn begin(
        &mut self,
        seen: &Seen<'_, Fields>,
        _: SliceKind,
        label: u32,
        _: usize,
        facts: &Facts,
    ) -> bool {
        let &Step { number, time, thread, stack, .. } = &seen.step;
        self.is_call_end = true;
        if let Some(timelines) = &mut self.timelines {
            timelines.mark(thread, time, facts);
        }
        if grown(&mut self.stacks, stack).written.len() >= self.pruning.depth
            || !self.is_wanted(thread, facts)
        {
            self.stacks[stack as usize].hidden += 1;
            return false;
        }
        let fields = &seen.bytes[seen.taken.clone()];
        let start = self.start(stack, time, &facts.entities.labels[label as usize], fields);
        self.form.open(&start, &mut self.line);
        let begin = self.spool.len(stack);
        self.flush(stack);
        let text = begin..self.spool.len(stack);
        self.stacks[stack as usize].written.push(Written {
            step: number,
            time,
            label,
            fields: fields.into(),
            text,
        });
        true
    }

    fn suspend(&mut self, stack: u32, call: &Frame<bool>, _: &mut [Frame<bool>], facts: &Facts) {
        self.leave(stack, call, false, unended("suspended, or left by a jump"), facts);
    }

    fn end(
        &mut self,
        slice: Slice<'_, bool>,
        _: &mut [Frame<bool>],
        seen: Option<&Seen<'_, Fields>>,
        facts: &Facts,
    ) {
        let Slice { open, stack, .. } = slice;
        let exit = seen.filter(|_| slice.is_own_exit);
        self.is_call_end |= exit.is_some();
        let time = slice.ending.has_time().then_some(slice.end);
        let mut end = End {
            time,
            // After a clock has jumped back, the difference is no duration.
            duration_ns: time.filter(|&end| end >= open.begin).map(|end| end.abs_diff(open.begin)),
            fields: exit.map(|seen| &seen.bytes[seen.taken.clone()]),
            remark: remark(&slice),
            ..unended("")
        };
        if let Some(timelines) = &mut self.timelines {
            if open.data && slice.is_timed() && !slice.was_suspended {
                end.states = timelines.states(open.thread, open.begin, slice.end, facts);
            }
            timelines.release(open.thread, open.begin, facts);
        }
        // A call without an end is slow only as far as it is known to have lasted.
        let is_slow =
            self.pruning.slower_than_ns.is_none_or(|least| slice.end.abs_diff(open.begin) > least);
        if !slice.was_suspended {
            self.leave(stack, open, slice.is_selected && is_slow, end, facts);
        } else if open.data && slice.is_selected && is_slow {
            let name = &facts.entities.labels[open.label as usize];
            let start = self.start(stack, open.begin, name, b"");
            self.form.leaf(&start, &end, &mut self.line);
            self.flush(stack);
        }
    }

    fn happen(&mut self, happening: Happening<'_>, step: &Step, facts: &Facts) {
        if let Some(timelines) = &mut self.timelines {
            timelines.happen(happening, step, facts);
        }
    }

    fn change(&mut self, change: Change, facts: &Facts) {
        if let Some(timelines) = &mut self.timelines {
            timelines.change(change, facts);
        }
    }

    /// An exit without its entry is shown as the event that it is.
    fn step(&mut self, seen: &Seen<'_, Fields>, facts: &Facts) {
        let step = &seen.step;
        if let Some(timelines) = &mut self.timelines {
            timelines.step(step, facts);
        }
        let stack = grown(&mut self.stacks, step.stack);
        let is_pruned =
            stack.hidden > 0 || (stack.written.is_empty() && self.pruning.slower_than_ns.is_some());
        if std::mem::take(&mut self.is_call_end)
            || is_pruned
            || step.selected != Some(true)
            || !self.is_wanted(step.thread, facts)
        {
            return;
        }
        let start = self.start(
            step.stack,
            step.time,
            self.names[step.class as usize],
            &seen.bytes[seen.taken.clone()],
        );
        self.form.event(&start, &mut self.line);
        self.flush(step.stack);
    }

    fn is_done(&self) -> bool {
        self.spool.error.is_some()
    }
}
