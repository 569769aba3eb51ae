//! Rows of marks and slices, and how neighbours merge.

use serde::{Deserialize, Serialize};

/// Its end is not in the trace. It is drawn up to its last sign of life.
pub const UNFINISHED: u8 = 1;
/// Its parts have several labels.
const MIXED: u8 = 2;
/// `ichno latency` and `ichno sched` set it aside, since its length may be wrong.
pub const SET_ASIDE: u8 = 4;
/// It had to leave its row before it ended. If it does end, it is drawn whole in another row.
pub const DISPLACED: u8 = 8;
/// It has parts of several segments, each of which lies wholly within its own.
pub const WIDE: u8 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    /// Labelled by event class.
    Marks,
    /// Labelled by [`State`](ichno_model::State).
    State,
    Pairs,
    /// Labelled by callee or, on a CPU, by thread.
    Calls,
    /// The calls that do not nest with the others, as in coroutines.
    Interleaved,
    /// Labelled by their innermost function.
    Samples,
    /// On a CPU, the hard ones and then the soft ones. Labelled by [`Source`](ichno_model::Source).
    Interrupts,
    /// The track is a callback of ROS 2, and the label the thread that ran it.
    Callbacks,
}

const KINDS: [Kind; 8] = [
    Kind::Marks,
    Kind::State,
    Kind::Pairs,
    Kind::Calls,
    Kind::Interleaved,
    Kind::Samples,
    Kind::Interrupts,
    Kind::Callbacks,
];

/// How many rows of each kind a track has.
pub type Depths = [usize; KINDS.len()];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RowId {
    pub track: u32,
    pub kind: Kind,
    pub depth: u8,
}

/// The track whose marks are all events.
pub const ALL: u32 = 0;

pub fn thread_track(thread: u32) -> u32 {
    2 * thread + 2
}

pub fn cpu_track(cpu: u32) -> u32 {
    2 * cpu + 1
}

pub fn is_cpu(track: u32) -> bool {
    track % 2 == 1
}

impl RowId {
    /// From `track.kind.depth`. A row of pairs also has the number of its pairing, which is returned.
    pub fn parse(text: &str) -> Option<(Self, usize)> {
        let numbers: Option<Vec<u32>> = text.split('.').map(|part| part.parse().ok()).collect();
        let &[track, kind, depth, ref pairing @ ..] = &numbers?[..] else { return None };
        let id = Self { track, kind: *KINDS.get(kind as usize)?, depth: depth.try_into().ok()? };
        Some((id, pairing.first().map_or(0, |&pairing| pairing as usize)))
    }
}

/// One mark or slice, or `count` of them from the first one's beginning to the last one's end.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Run {
    pub begin: i64,
    pub end: i64,
    pub label: u32,
    pub count: u32,
    /// The segment in which it ends.
    pub segment: u32,
    pub flags: u8,
    /// The nanoseconds that its parts cover. Of states: running, in a system call, and waiting for a CPU.
    /// Of a CPU's runs, the second is the time in which it is not known who ran.
    pub times: [f32; 3],
}

/// A wake-up or a message, between two tracks.
#[derive(Clone, Debug)]
pub struct Arrow {
    pub tracks: [u32; 2],
    pub begin: i64,
    pub end: i64,
    pub text: std::borrow::Cow<'static, str>,
}

pub trait Merge: Copy {
    fn span(&self) -> (i64, i64);
    /// Takes in its later neighbour, and returns whether it could.
    fn absorb(&mut self, other: &Self) -> bool;

    /// Joins the last of `out` if the two together last no longer than `grain`.
    #[inline]
    fn push_to(self, out: &mut Vec<Self>, grain: u64) {
        let joins =
            |last: &mut Self| self.span().1.abs_diff(last.span().0) <= grain && last.absorb(&self);
        if !out.last_mut().is_some_and(joins) {
            out.push(self);
        }
    }
}

impl Merge for Run {
    #[inline]
    fn span(&self) -> (i64, i64) {
        (self.begin, self.end)
    }

    #[inline]
    fn absorb(&mut self, other: &Self) -> bool {
        let Some(count) = self.count.checked_add(other.count) else { return false };
        self.flags |= other.flags | if self.label == other.label { 0 } else { MIXED };
        if other.end.abs_diff(other.begin) > self.end.abs_diff(self.begin) {
            self.label = other.label;
        }
        for (own, added) in self.times.iter_mut().zip(other.times) {
            *own += added;
        }
        self.end = other.end;
        self.count = count;
        true
    }
}

/// Each row is in the order of its runs' ends.
#[derive(Default, Serialize, Deserialize)]
pub struct Rows {
    /// By track, kind and depth.
    tracks: Vec<[Vec<Vec<Run>>; KINDS.len()]>,
    /// Those that have runs.
    used: Vec<RowId>,
}

impl Rows {
    #[inline]
    pub fn get(&self, id: RowId) -> &[Run] {
        let track = self.tracks.get(id.track as usize);
        track
            .and_then(|track| track[id.kind as usize].get(usize::from(id.depth)))
            .map_or(&[], |row| row)
    }

    /// The caller adds a run to it.
    #[inline(always)]
    pub fn grow(&mut self, id: RowId) -> &mut Vec<Run> {
        if self.get(id).is_empty() {
            self.begin(id);
        }
        &mut self.tracks[id.track as usize][id.kind as usize][usize::from(id.depth)]
    }

    #[cold]
    fn begin(&mut self, id: RowId) {
        let track = id.track as usize;
        let depth = usize::from(id.depth);
        if self.tracks.len() <= track {
            self.tracks.resize_with(track + 1, Default::default);
        }
        let rows = &mut self.tracks[track][id.kind as usize];
        if rows.len() <= depth {
            rows.resize_with(depth + 1, Vec::new);
        }
        self.used.push(id);
    }

    pub fn depths(&self, track: u32) -> Depths {
        self.tracks
            .get(track as usize)
            .map_or(Depths::default(), |kinds| kinds.each_ref().map(Vec::len))
    }

    pub fn each(&mut self, mut visit: impl FnMut(RowId, &mut Vec<Run>)) {
        self.used.retain(|&id| {
            let row = &mut self.tracks[id.track as usize][id.kind as usize][usize::from(id.depth)];
            visit(id, row);
            !row.is_empty()
        });
    }
}
