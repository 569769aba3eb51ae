//! Pairs the events that the user named with `--from` and `--to`.

use crate::losses::{Doubt, Topic};
use crate::observer::{Facts, Observer, Seen, Slice};
use crate::stacks::{Ending, Frame};
use crate::step::{Callee, SliceKind, both};
use crate::waiting::{Key, Waiting};

/// With more beginnings than this waiting, the older half is given up.
pub(crate) const OPEN_PAIRS: usize = 1 << 18;

pub(crate) struct Intervals<T> {
    pub waiting: Waiting<T>,
    pub given_up: u64,
    pub across_threads: bool,
    pub fan_out: bool,
}

/// Where an end looks for its beginning.
#[derive(Clone, Copy)]
pub(crate) struct Address<'a> {
    pub pair: u8,
    /// The thread's generation, which tells it from the others that have had its index.
    pub generation: u32,
    pub matched: &'a [u8],
}

impl<T: Clone> Intervals<T> {
    #[inline]
    fn key<'a>(&self, thread: u32, address: Address<'a>) -> Key<'a> {
        let owner = if self.across_threads { [0, 0] } else { [thread, address.generation] };
        Key { owner: [owner[0], owner[1], address.pair.into(), 0], matched: address.matched }
    }

    #[inline]
    pub fn begin<O: Observer<Open = T>>(
        &mut self,
        address: Address<'_>,
        seen: &Seen<'_, O::Taken>,
        facts: &Facts,
        observer: &mut O,
    ) {
        let step = &seen.step;
        let data = observer.begin(seen, SliceKind::Pair, step.class, 0, facts);
        let frame = Frame::new(Callee::frameless(SliceKind::Pair, None), step.class, step, data);
        let key = self.key(step.thread, address);
        if self.fan_out
            && let Some(earlier) = self.waiting.pop(key).filter(|earlier| !earlier.has_ended)
        {
            without_end(earlier, Ending::Unknown, facts, observer);
        }
        self.waiting.push(key, frame);
        if self.waiting.len() > OPEN_PAIRS {
            self.given_up += self.give_up(OPEN_PAIRS / 2, Ending::Unknown, facts, observer);
        }
    }

    /// `clocks` tells each stream's clock from the others. `is_crowded` says that the step's thread
    /// stands for several.
    #[inline]
    pub fn end<O: Observer<Open = T>>(
        &mut self,
        address: Address<'_>,
        (clocks, is_crowded): (&[u32], bool),
        seen: &Seen<'_, O::Taken>,
        facts: &Facts,
        observer: &mut O,
    ) {
        let step = &seen.step;
        let key = self.key(step.thread, address);
        let open = if self.fan_out { self.waiting.share(key) } else { self.waiting.pop(key) };
        let Some(open) = open else {
            return observer.unmatched(seen, SliceKind::Pair, step.class, facts);
        };
        let doubt = if self.across_threads {
            let [first, last] = [open.thread, step.thread].map(|t| facts.entities.thread(t).run);
            if first != last && facts.entities.run(first).host == facts.entities.run(last).host {
                // Nothing that began in one run ends in the next.
                if !open.has_ended {
                    without_end(open, Ending::Unknown, facts, observer);
                }
                return observer.unmatched(seen, SliceKind::Pair, step.class, facts);
            }
            let of = |run| {
                facts.losses.of_thread(Topic::Pairs, run, (None, None), open.begin, step.time)
            };
            of(first).max(of(last))
        } else if is_crowded && open.has_rival {
            Doubt::UnknownThread
        } else {
            facts.doubt(Topic::Pairs, step.thread, open.begin, step.time)
        };
        let slice = Slice {
            stack: open.thread,
            thread: step.thread,
            end: step.time,
            ending: Ending::Return,
            is_own_exit: true,
            is_at_earlier_jump: false,
            was_suspended: false,
            is_selected: both(open.selected, step.selected),
            doubt,
            is_across_clocks: clocks[open.stream as usize] != clocks[step.stream as usize],
            open: &open,
        };
        observer.end(slice, &mut [], Some(seen), facts);
    }

    /// Ends all but the `kept` latest beginnings, and returns how many that were.
    pub fn give_up<O: Observer<Open = T>>(
        &mut self,
        kept: usize,
        ending: Ending,
        facts: &Facts,
        observer: &mut O,
    ) -> u64 {
        let mut old = self.waiting.give_up(kept);
        old.retain(|open| !open.has_ended);
        let count = old.len() as u64;
        for open in old {
            without_end(open, ending, facts, observer);
        }
        count
    }
}

fn without_end<O: Observer>(open: Frame<O::Open>, ending: Ending, facts: &Facts, observer: &mut O) {
    let slice = Slice {
        stack: open.thread,
        thread: open.thread,
        end: open.begin,
        ending,
        is_own_exit: false,
        is_at_earlier_jump: false,
        was_suspended: false,
        is_selected: open.selected == Some(true),
        doubt: Doubt::None,
        is_across_clocks: false,
        open: &open,
    };
    observer.end(slice, &mut [], None, facts);
}
