//! Where events are missing, and the other things that the reader had to say.

use std::collections::BTreeMap;

use foldhash::HashMap;
use ichno_model::LossWindow;
use ichno_stream::{Item, LossKind, Reader, Window};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::rows::Merge;
use crate::viewport::View;

const NOTES: usize = 200;

/// By stream: the rank of its trace's first stream.
pub fn leaders(reader: &Reader) -> Vec<u32> {
    let mut firsts = HashMap::default();
    let streams = reader.catalog().streams.iter();
    streams
        .map(|s| *firsts.entry(std::sync::Arc::as_ptr(&s.trace)).or_insert(s.rank as u32))
        .collect()
}

/// What is missing. Sums saturate, since a corrupt total can be anything.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Missing {
    events: u64,
    packets: u64,
    damage: u64,
    /// The windows in which a process ran without its probes.
    unprobed: u64,
    /// Some of the count may lie before the trace, or outside the times asked for.
    is_bound: bool,
}

impl Missing {
    /// A total of the tracer's is text, since the page's numbers may not hold it.
    pub fn json(&self) -> Value {
        json!({
            "events": self.events.to_string(),
            "packets": self.packets.to_string(),
            "damage": self.damage,
            "unprobed": self.unprobed,
            "is_bound": self.is_bound,
        })
    }

    fn add(&mut self, other: &Self) {
        self.events = self.events.saturating_add(other.events);
        self.packets = self.packets.saturating_add(other.packets);
        self.damage += other.damage;
        self.unprobed += other.unprobed;
        self.is_bound |= other.is_bound;
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Gap {
    possible: (i64, i64),
    likely: (i64, i64),
    missing: Missing,
}

impl Merge for Gap {
    fn span(&self) -> (i64, i64) {
        self.possible
    }

    fn absorb(&mut self, other: &Self) -> bool {
        let hull = |a: (i64, i64), b: (i64, i64)| (a.0.min(b.0), a.1.max(b.1));
        let follows = self.possible.0 <= other.possible.0;
        if follows {
            self.possible = hull(self.possible, other.possible);
            self.likely = hull(self.likely, other.likely);
            self.missing.add(&other.missing);
        }
        follows
    }
}

/// Whose events some gaps concern.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Owner {
    stream: u32,
    /// The first stream of its trace.
    trace: u32,
    /// The only thread that they can concern.
    tid: Option<u32>,
    /// The only process, for gaps that concern all of its threads.
    pid: Option<u32>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct LossWindows {
    gaps: BTreeMap<Owner, Vec<Gap>>,
    pub total: Missing,
    /// The first few, each with whether it is damage.
    pub notes: Vec<(bool, String)>,
    pub more_notes: u64,
}

#[derive(Serialize)]
pub struct Drawn {
    #[serde(flatten)]
    owner: Owner,
    /// The possible and the likely window, from the view's beginning.
    gaps: Vec<([i64; 4], Value)>,
}

impl LossWindows {
    pub fn add(&mut self, item: &Item, leaders: &[u32]) {
        let mut missing = Missing::default();
        match item {
            Item::Loss(loss) if loss.kind() == LossKind::Unprobed => missing.unprobed = 1,
            Item::Loss(loss) => {
                use LossKind::*;
                let is_events = matches!(loss.kind(), DiscardedEvents | EarlierEvents);
                *(if is_events { &mut missing.events } else { &mut missing.packets }) =
                    loss.count();
                missing.is_bound =
                    loss.is_clipped() || matches!(loss.kind(), EarlierEvents | EarlierPackets);
            }
            Item::Damage(damage) => {
                missing.damage = 1;
                let drawn = "\n  its events are drawn at the latest time before them; the table has their own";
                self.say(true, format!("{damage}{}", if damage.is_jump() { drawn } else { "" }));
            }
            Item::Warning(warning) => self.say(false, warning.to_string()),
            _ => {}
        }
        self.total.add(&missing);
        if let Some(LossWindow { stream, tid, pid, possible, likely }) = LossWindow::of(item) {
            let close = |window: Window| {
                (
                    window.0.unwrap_or(i64::MIN),
                    window.1.unwrap_or(i64::MAX).max(window.0.unwrap_or(i64::MIN)),
                )
            };
            let gap = Gap { possible: close(possible), likely: close(likely), missing };
            let pid = pid.filter(|_| tid.is_none());
            let owner = Owner { stream: stream as u32, trace: leaders[stream], tid, pid };
            self.gaps.entry(owner).or_default().push(gap);
        }
    }

    fn say(&mut self, is_damage: bool, text: String) {
        let note = (is_damage, text);
        match self.notes.len() {
            _ if self.notes.contains(&note) => {}
            ..NOTES => self.notes.push(note),
            _ => self.more_notes += 1,
        }
    }

    /// The loss windows in view, and the sum of what they miss.
    pub fn within(&self, view: &View) -> (Vec<Drawn>, Value) {
        let mut all = Vec::new();
        let mut total = Missing::default();
        for (&owner, gaps) in &self.gaps {
            let mut merged = Vec::new();
            for gap in gaps.iter().filter(|gap| view.overlaps(gap.possible)) {
                total.add(&gap.missing);
                total.is_bound |= gap.possible.0 < view.begin || gap.possible.1 > view.end;
                gap.push_to(&mut merged, 2 * view.pixel);
            }
            let drawn = |Gap { possible, likely, missing }| {
                (
                    [possible.0, possible.1, likely.0, likely.1].map(|time| view.offset(time)),
                    missing.json(),
                )
            };
            if !merged.is_empty() {
                all.push(Drawn { owner, gaps: merged.into_iter().map(drawn).collect() });
            }
        }
        (all, total.json())
    }
}
