//! Rows of marks and slices, and how neighbours merge.

/// Its end is not in the trace. It is drawn up to its last sign of life.
pub const UNFINISHED: u8 = 1;
/// Its parts have several labels.
const MIXED: u8 = 2;
/// `ichno latency` and `ichno sched` set it aside, since its length may be wrong.
pub const SET_ASIDE: u8 = 4;
/// It had to leave its row before it ended. If it does end, it is drawn whole in another row.
pub const DISPLACED: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

impl RowId {
    /// From `track.kind.depth`.
    pub fn parse(text: &str) -> Option<Self> {
        let [track, kind, depth] = text.split('.').collect::<Vec<_>>()[..] else { return None };
        let kinds = [Kind::Marks, Kind::State, Kind::Pairs, Kind::Calls, Kind::Interleaved];
        let kind = *kinds.get(kind.parse::<usize>().ok()?)?;
        Some(Self { track: track.parse().ok()?, kind, depth: depth.parse().ok()? })
    }
}

/// One mark or slice, or `count` of them from the first one's beginning to the last one's end.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub begin: i64,
    pub end: i64,
    pub label: u32,
    pub count: u32,
    /// The segment in which it ends.
    pub segment: u32,
    pub flags: u8,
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
        self.end = other.end;
        self.count = count;
        true
    }
}

/// Each row is in the order of its runs' ends.
#[derive(Default)]
pub struct Rows {
    /// By track, kind and depth.
    tracks: Vec<[Vec<Vec<Run>>; 5]>,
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

    /// How many rows of each kind a track has.
    pub fn depths(&self, track: u32) -> [usize; 5] {
        self.tracks.get(track as usize).map_or([0; 5], |kinds| kinds.each_ref().map(Vec::len))
    }

    pub fn each(&mut self, mut visit: impl FnMut(RowId, &mut Vec<Run>)) {
        self.used.retain(|&id| {
            let row = &mut self.tracks[id.track as usize][id.kind as usize][usize::from(id.depth)];
            visit(id, row);
            !row.is_empty()
        });
    }
}
