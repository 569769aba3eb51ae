//! Intervals between two events, or between occurrences of one.

use foldhash::HashMap;
use ichno_reader::{Error, Item, Warning};
use smallvec::SmallVec;

use super::groups::Groups;
use super::{Keys, Measure, Need};
use crate::Notes;
use crate::losses::Losses;
use crate::walk::{Step, Visitor, World, both};

/// With more beginnings than this waiting, the older half is given up.
const OPEN: usize = 1 << 18;

type Bytes = SmallVec<[u8; 32]>;

struct Open {
    time: i64,
    thread: u32,
    selected: Option<bool>,
    by: Bytes,
}

pub(super) struct Pairs<'a> {
    needs: &'a [Need],
    groups: &'a mut Groups,
    losses: Losses,
    is_period: bool,
    across_threads: bool,
    /// By thread and matched values; the innermost last.
    open: HashMap<Bytes, SmallVec<[Open; 1]>>,
    open_count: usize,
    given_up: u64,
}

impl<'a> Pairs<'a> {
    pub fn new(
        needs: &'a [Need],
        groups: &'a mut Groups,
        losses: Losses,
        measure: &Measure,
    ) -> Self {
        let is_period = matches!(measure, Measure::Period(_));
        let across_threads = matches!(measure, Measure::Pairs { across_threads: true, .. });
        Self {
            needs,
            groups,
            losses,
            is_period,
            across_threads,
            open: HashMap::default(),
            open_count: 0,
            given_up: 0,
        }
    }

    pub fn finish(mut self, notes: Notes<'_>) -> Result<(), Error> {
        if self.given_up > 0 {
            notes(Item::Warning(Warning::new(format!(
                "{} beginnings were given up, since more than the limit of {OPEN} waited for their ends",
                self.given_up
            ))));
        }
        self.give_up(i64::MAX)
    }

    /// Those that began at `until` or before.
    fn give_up(&mut self, until: i64) -> Result<(), Error> {
        for stack in self.open.values_mut() {
            let old = stack.iter().take_while(|open| open.time <= until).count();
            self.open_count -= old;
            for open in stack.drain(..old).filter(|open| open.selected == Some(true)) {
                let group = self.groups.find(0, open.thread, &open.by, &open.by)?;
                self.groups.states[group].distribution.without_end();
            }
        }
        self.open.retain(|_, stack| !stack.is_empty());
        Ok(())
    }

    #[cold]
    fn halve(&mut self) -> Result<(), Error> {
        let mut times: Vec<_> = self.open.values().flatten().map(|open| open.time).collect();
        self.give_up(*times.select_nth_unstable(OPEN / 2).1)?;
        if self.open_count > OPEN * 3 / 4 {
            // Time ran backwards, so the stacks are not in its order.
            self.give_up(i64::MAX)?;
        }
        self.given_up += (times.len() - self.open_count) as u64;
        Ok(())
    }

    fn key(&self, step: &Step, matching: &[u8]) -> Bytes {
        let mut key =
            Bytes::from_slice(&if self.across_threads { 0 } else { step.thread }.to_le_bytes());
        key.extend_from_slice(matching);
        key
    }

    fn end(&mut self, step: &Step, matching: &[u8], by: &[u8], world: &World) -> Result<(), Error> {
        let key = self.key(step, matching);
        let stack = self.open.get_mut(&key);
        let (open, left) = stack.map_or((None, 1), |stack| (stack.pop(), stack.len()));
        // Without matched values, the same few keys come again.
        if left == 0 && !matching.is_empty() {
            self.open.remove(&key);
        }
        self.open_count -= usize::from(open.is_some());
        match open {
            Some(open) if both(open.selected, step.selected) => {
                let (group, tid) =
                    (self.groups.find(0, open.thread, &open.by, by)?, world.tid(step.thread));
                let thread = (!self.across_threads).then(|| &world.threads[step.thread as usize]);
                let doubt = self.losses.doubt(thread, open.time, step.time);
                self.groups.states[group].distribution.add(
                    (open.time, step.time),
                    tid,
                    doubt,
                    &mut self.groups.budget,
                );
            }
            None if step.selected == Some(true) => {
                let group = self.groups.find(0, step.thread, by, by)?;
                self.groups.states[group].distribution.without_beginning();
            }
            _ => {}
        }
        Ok(())
    }
}

impl Visitor for Pairs<'_> {
    type Extra = Keys;

    #[inline]
    fn event(
        &mut self,
        step: &Step,
        keys: &Keys,
        bytes: &[u8],
        world: &World,
    ) -> Result<(), Error> {
        let (need, by) = (&self.needs[step.class as usize], &bytes[keys.by.clone()]);
        if self.is_period {
            if need.begins && step.selected == Some(true) {
                let (group, tid) =
                    (self.groups.find(0, step.thread, by, by)?, world.tid(step.thread));
                let state = &mut self.groups.states[group];
                if let Some(last) = state.last.replace(step.time) {
                    let doubt = self.losses.doubt(
                        self.groups.is_by_thread.then(|| &world.threads[step.thread as usize]),
                        last,
                        step.time,
                    );
                    state.distribution.add((last, step.time), tid, doubt, &mut self.groups.budget);
                }
            }
            return Ok(());
        }
        if need.ends {
            self.end(step, &bytes[keys.matching[1].clone()], by, world)?;
        }
        if need.begins {
            let open = Open {
                time: step.time,
                thread: step.thread,
                selected: step.selected,
                by: Bytes::from_slice(by),
            };
            let key = self.key(step, &bytes[keys.matching[0].clone()]);
            self.open.entry(key).or_default().push(open);
            self.open_count += 1;
            if self.open_count > OPEN {
                self.halve()?;
            }
        }
        Ok(())
    }

    fn note(&mut self, item: &Item, _: &World) -> Result<(), Error> {
        self.losses.note(item);
        Ok(())
    }
}
