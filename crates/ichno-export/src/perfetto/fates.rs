//! A first pass, which finds the calls that cannot be written as they begin.
//!
//! Perfetto pairs a track's beginnings and ends by their order. So a call that never ends, or that
//! does not nest, must be known to be one before its beginning is written.

use foldhash::{HashMap, HashSet};
use ichno_model::{Ending, Facts, Frame, Happening, Observer, Seen, Slice, Step};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fate {
    /// It is not selected.
    #[default]
    Hidden,
    /// A slice on its thread's track. If the trace ends first, Perfetto shows it as unfinished.
    Nested,
    /// A slice on a track beside its thread's.
    Interleaved,
    /// An instant, since it is over and the trace does not say since when.
    Endless,
}

impl Fate {
    /// What becomes of a call, unless the first pass finds otherwise.
    fn usual(selected: Option<bool>) -> Self {
        if selected == Some(true) { Self::Nested } else { Self::Hidden }
    }
}

#[derive(Default)]
pub struct Fates {
    /// By the step that begins the call.
    unusual: HashMap<u64, Fate>,
    /// The threads that later proved to have blocked at a switch, each with its time.
    pub blocked: HashSet<(u32, i64)>,
    /// The times of the first and the last event.
    pub extent: Option<(i64, i64)>,
}

impl Fates {
    #[inline]
    pub fn of(&self, step: &Step) -> Fate {
        self.unusual.get(&step.number).copied().unwrap_or(Fate::usual(step.selected))
    }
}

impl Observer for Fates {
    type Taken = ();
    type Open = ();

    #[inline]
    fn end(
        &mut self,
        slice: Slice<'_, ()>,
        _: &mut [Frame<()>],
        _: Option<&Seen<'_, ()>>,
        _: &Facts,
    ) {
        let is_in_place = !slice.was_suspended && slice.stack == slice.open.stack;
        let fate = match slice.ending {
            _ if !slice.is_selected => Fate::Hidden,
            Ending::Unknown => Fate::Endless,
            _ if is_in_place && slice.end >= slice.open.begin => Fate::Nested,
            Ending::Open => Fate::Endless,
            _ if slice.end < slice.open.begin => Fate::Endless,
            _ => Fate::Interleaved,
        };
        if fate != Fate::usual(slice.open.selected) {
            self.unusual.insert(slice.open.step, fate);
        }
    }

    fn happen(&mut self, happening: Happening<'_>, _: &Step, _: &Facts) {
        if let Happening::Blocked { thread, since } = happening {
            self.blocked.insert((thread, since));
        }
    }

    #[inline]
    fn step(&mut self, seen: &Seen<'_, ()>, _: &Facts) {
        let time = seen.step.time;
        let (begin, end) = self.extent.unwrap_or((time, time));
        self.extent = Some((begin.min(time), end.max(time)));
    }
}
