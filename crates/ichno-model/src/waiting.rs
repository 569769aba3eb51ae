//! Beginnings that wait for their ends outside any stack, found by a key.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use foldhash::fast::RandomState;
use hashbrown::{Equivalent, HashMap};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::stacks::Frame;

/// Emptied keys are kept for their next use, until they outnumber the others by this much.
const SPARE_KEYS: usize = 1 << 12;

/// It borrows its bytes, since copying them for each search costs more than the search.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    /// Whose beginning it is, and of what kind.
    pub owner: [u32; 4],
    pub matched: &'a [u8],
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredKey {
    pub owner: [u32; 4],
    pub matched: SmallVec<[u8; 24]>,
}

impl StoredKey {
    #[inline]
    pub fn borrowed(&self) -> Key<'_> {
        Key { owner: self.owner, matched: &self.matched }
    }
}

impl Equivalent<StoredKey> for Key<'_> {
    #[inline]
    fn equivalent(&self, stored: &StoredKey) -> bool {
        self.owner == stored.owner && *self.matched == *stored.matched
    }
}

impl Hash for StoredKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.borrowed().hash(state);
    }
}

impl Hash for Key<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(self.owner.iter().fold(0, |all, &word| all << 32 | u128::from(word)));
        if !self.matched.is_empty() {
            state.write(self.matched);
        }
    }
}

pub(crate) struct Waiting<T> {
    /// The latest comes last.
    open: HashMap<StoredKey, SmallVec<[Frame<T>; 1]>, RandomState>,
    count: usize,
    /// The steps that began those that were given up since the last save, if saves are made.
    given_up: Option<Vec<u64>>,
}

impl<T> Waiting<T> {
    pub fn new() -> Self {
        Self { open: HashMap::default(), count: 0, given_up: None }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn push(&mut self, key: Key<'_>, mut frame: Frame<T>) {
        self.count += 1;
        let Some(rivals) = self.open.get_mut(&key) else {
            if self.open.len() > 2 * self.count + SPARE_KEYS {
                self.open.retain(|_, frames| !frames.is_empty());
                self.open.shrink_to(4 * self.count + 2 * SPARE_KEYS);
            }
            let key = StoredKey { owner: key.owner, matched: key.matched.into() };
            self.open.insert(key, SmallVec::from_buf([frame]));
            return;
        };
        if let Some(rival) = rivals.last_mut() {
            rival.has_rival = true;
            frame.has_rival = true;
        }
        rivals.push(frame);
    }

    /// The latest beginning with this key.
    #[inline]
    pub fn pop(&mut self, key: Key<'_>) -> Option<Frame<T>> {
        let frame = self.open.get_mut(&key)?.pop()?;
        self.count -= 1;
        Some(frame)
    }

    /// A copy of the latest beginning with this key, which stays for more ends.
    #[inline]
    pub fn share(&mut self, key: Key<'_>) -> Option<Frame<T>>
    where
        T: Clone,
    {
        let frame = self.open.get_mut(&key)?.last_mut()?;
        let copy = frame.clone();
        frame.has_ended = true;
        Some(copy)
    }

    /// Takes out all but the `kept` latest, and returns them, the earliest first.
    #[cold]
    pub fn give_up(&mut self, kept: usize) -> Vec<Frame<T>> {
        let mut steps: Vec<_> = self.open.values().flatten().map(|frame| frame.step).collect();
        let Some(last) = steps.len().checked_sub(kept + 1) else { return Vec::new() };
        let until = *steps.select_nth_unstable(last).1;
        let mut old = Vec::new();
        self.open.retain(|_, frames| {
            let count = frames.iter().take_while(|frame| frame.step <= until).count();
            old.extend(frames.drain(..count));
            !frames.is_empty()
        });
        old.sort_by_key(|frame| frame.step);
        self.count -= old.len();
        if let Some(given_up) = &mut self.given_up {
            given_up.extend(old.iter().map(|frame| frame.step));
        }
        old
    }
}

/// The beginnings that waited across a save, by the step that began them.
///
/// One that was given up is dropped: no end ever matched it, so none will miss it in a replay.
#[derive(Serialize, Deserialize)]
pub(crate) struct Carried<T>(BTreeMap<u64, CarriedFrame<T>>);

#[derive(Serialize, Deserialize)]
struct CarriedFrame<T> {
    key: StoredKey,
    frame: Frame<T>,
    /// The saves at which it waited, and the first at which it had a rival.
    saves: std::ops::RangeInclusive<u32>,
    has_rival_from: Option<u32>,
}

impl<T> Default for Carried<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> Carried<T> {
    pub fn save(&mut self, waiting: &mut Waiting<T>, save: u32) {
        for step in waiting.given_up.replace(Vec::new()).unwrap_or_default() {
            self.0.remove(&step);
        }
        for (key, frames) in &waiting.open {
            for frame in frames {
                let carried = self.0.entry(frame.step).or_insert_with(|| CarriedFrame {
                    key: key.clone(),
                    frame: frame.clone(),
                    saves: save..=save,
                    has_rival_from: None,
                });
                carried.saves = *carried.saves.start()..=save;
                carried.has_rival_from = carried.has_rival_from.or(frame.has_rival.then_some(save));
            }
        }
    }

    pub fn restore(&self, save: u32) -> Waiting<T> {
        let mut waiting = Waiting::new();
        for carried in self.0.values().filter(|carried| carried.saves.contains(&save)) {
            let has_rival = carried.has_rival_from.is_some_and(|from| from <= save);
            waiting.push(carried.key.borrowed(), Frame { has_rival, ..carried.frame.clone() });
        }
        waiting
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::step::{Act, Callee, SliceKind, Step};

    fn frame(number: u64) -> Frame<()> {
        let act = Act::Plain;
        let cpu = None;
        let selected = None;
        let step =
            Step { number, time: 0, class: 0, stream: 0, thread: 0, stack: 0, cpu, act, selected };
        Frame::new(Callee::frameless(SliceKind::Pair, None), 0, &step, ())
    }

    fn key(byte: u8) -> Key<'static> {
        Key { owner: [0; 4], matched: &b"abcd"[usize::from(byte)..][..1] }
    }

    #[test]
    fn the_latest_beginning_is_matched_and_the_oldest_given_up() {
        let mut waiting = Waiting::new();
        for (step, byte) in [1, 2, 1, 3].into_iter().enumerate() {
            waiting.push(key(byte), frame(step as u64));
        }
        assert_eq!(waiting.pop(key(1)).map(|f| (f.step, f.has_rival)), Some((2, true)));
        assert_eq!(Vec::from_iter(waiting.give_up(1).iter().map(|f| f.step)), [0, 1]);
        assert_eq!(waiting.pop(key(3)).map(|f| (f.step, f.has_rival)), Some((3, false)));
        assert_eq!(waiting.len(), 0);
    }

    #[test]
    fn a_save_restores_what_waited_then() {
        let mut waiting = Waiting::new();
        let mut carried = Carried::default();
        waiting.push(key(1), frame(0));
        carried.save(&mut waiting, 0);
        waiting.pop(key(1));
        waiting.push(key(2), frame(1));
        carried.save(&mut waiting, 1);
        assert!(carried.restore(0).pop(key(1)).is_some());
        assert!(carried.restore(0).pop(key(2)).is_none());
        assert!(carried.restore(1).pop(key(1)).is_none());
    }
}
