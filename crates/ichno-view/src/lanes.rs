//! Gives slices that overlap without nesting their rows.

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

/// The rows for one thread's open pairs. With more open, the oldest has to leave its row.
pub const PAIR_LANES: usize = 64;
/// The rows for each kind of slice that gets its row only when it ends.
const LATE_LANES: usize = 64;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct OpenPair {
    /// The number of the step that began it.
    pub step: u64,
    pub begin: i64,
    pub class: u32,
}

/// Of one thread.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Lanes {
    pub pairs: Vec<Option<OpenPair>>,
    /// By lane: the end of its last slice.
    pub late_pairs: Vec<i64>,
    pub calls: Vec<i64>,
}

impl Lanes {
    /// Returns the pair that had to leave, and its lane.
    pub fn open(&mut self, pair: OpenPair) -> Option<(usize, OpenPair)> {
        if let Some(free) = self.pairs.iter_mut().find(|lane| lane.is_none()) {
            *free = Some(pair);
            return None;
        }
        if self.pairs.len() < PAIR_LANES {
            self.pairs.push(Some(pair));
            return None;
        }
        let lanes = self.pairs.iter_mut().enumerate();
        let (lane, oldest) = lanes.min_by_key(|(_, open)| open.map(|open| open.step))?;
        Some((lane, oldest.replace(pair)?))
    }

    /// Frees the lane of the pair that this step began, if it still has one.
    pub fn close(&mut self, step: u64) -> Option<usize> {
        let lane = self.pairs.iter().position(|open| open.is_some_and(|open| open.step == step))?;
        self.pairs[lane] = None;
        Some(lane)
    }
}

/// The first lane in which a slice fits after the others. Slices come in the order of their ends.
pub fn fit(ends: &mut Vec<i64>, begin: i64, end: i64) -> Option<usize> {
    let lane = ends.iter().position(|&last| last <= begin).unwrap_or(ends.len());
    if lane == LATE_LANES {
        return None;
    }
    ends.resize(ends.len().max(lane + 1), end);
    ends[lane] = end;
    Some(lane)
}

/// By thread: its lanes at the end of each segment in which they changed.
pub type SavedLanes = HashMap<u32, Vec<(u32, Lanes)>>;

#[derive(Default)]
pub struct AllLanes<'a> {
    pub by_thread: HashMap<u32, Lanes>,
    changed: HashSet<u32>,
    /// With the segment that a replay begins at.
    past: Option<(&'a SavedLanes, u32)>,
}

impl<'a> AllLanes<'a> {
    pub fn resume(saved: &'a SavedLanes, segment: u32) -> Self {
        Self { past: Some((saved, segment)), ..Self::default() }
    }

    pub fn of(&mut self, thread: u32) -> &mut Lanes {
        self.changed.insert(thread);
        self.by_thread.entry(thread).or_insert_with(|| {
            let earlier = self.past.and_then(|(saved, segment)| {
                let saves = saved.get(&thread)?;
                saves[..saves.partition_point(|save| save.0 < segment)].last()
            });
            earlier.map(|(_, lanes)| lanes.clone()).unwrap_or_default()
        })
    }

    pub fn save(&mut self, saved: &mut SavedLanes, segment: u32) {
        for thread in self.changed.drain() {
            saved.entry(thread).or_default().push((segment, self.by_thread[&thread].clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_that_overlap_get_different_lanes() {
        let mut ends = Vec::new();
        let slices = [(0, 10), (5, 15), (10, 20), (1, 30)];
        assert_eq!(slices.map(|(begin, end)| fit(&mut ends, begin, end)), [0, 1, 0, 2].map(Some));
    }

    #[test]
    fn the_oldest_pair_leaves_when_all_lanes_are_taken() {
        let mut lanes = Lanes::default();
        let mut open =
            |step| lanes.open(OpenPair { step, begin: 0, class: 0 }).map(|(_, old)| old.step);
        assert!((0..PAIR_LANES as u64).all(|step| open(step).is_none()));
        assert_eq!(open(1_000), Some(0));
        assert_eq!((lanes.close(0), lanes.close(1_000)), (None, Some(0)));
    }
}
