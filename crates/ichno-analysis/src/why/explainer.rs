//! Sums up the causes of each group's intervals.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use ichno_model::causes::{Amount, Causes, Sums};
use ichno_model::{Entities, Facts, Survey, Timelines};
use ichno_stream::{Item, Notes};

use super::comparison;
use super::describe::Describer;
use super::report::{GroupWhy, Part};
use crate::distribution::{Case, Interval};
use crate::heat::length_class;

/// A group keeps the causes of its slowest 2%, and of at least this many intervals while there is room.
const CASES: u64 = 1 << 10;
/// The causes that all groups' cases may have together.
const ALL_PARTS: usize = 4 << 20;

/// Where a call lies among the others of its group on its stack, by the steps that began them.
#[derive(Clone, Copy)]
pub(crate) struct Recursion {
    pub own: u64,
    pub outer: Option<u64>,
    pub group: usize,
}

#[derive(Default)]
struct Class {
    count: u64,
    sums: Sums,
    /// Of the calls inside another of their group, which its total must not count again.
    recursive: Sums,
}

struct Kept {
    interval: Interval,
    parts: Box<[(u32, Amount)]>,
}

impl PartialEq for Kept {
    fn eq(&self, other: &Self) -> bool {
        self.interval == other.interval
    }
}

impl Eq for Kept {}

impl PartialOrd for Kept {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Kept {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.interval.cmp(&other.interval)
    }
}

#[derive(Default)]
struct Group {
    count: u64,
    /// Of the recursive calls that count after all, since the outer call does not hold their time.
    sums: Sums,
    /// By [`length_class`].
    classes: HashMap<u32, Class>,
    slowest: BinaryHeap<Reverse<Kept>>,
    /// The longest duration that is not among those.
    longest_dropped: u64,
}

pub(crate) struct Explainer {
    pub timelines: Timelines,
    groups: Vec<Group>,
    /// By the step that began an open call: its group, and the sums of that group's calls inside it.
    inner: HashMap<u64, (usize, Sums)>,
    listed: u64,
    kept_parts: usize,
}

#[inline]
fn add(sums: &mut Sums, parts: impl IntoIterator<Item = (u32, Amount)>) {
    for (cause, amount) in parts {
        *sums.entry(cause).or_default() += amount;
    }
}

impl Explainer {
    /// Each group lists its `slowest` cases.
    pub fn new(survey: &Survey, slowest: usize) -> Self {
        Self {
            timelines: Timelines::new(survey),
            groups: Vec::new(),
            inner: HashMap::default(),
            listed: slowest as u64,
            kept_parts: 0,
        }
    }

    pub fn not_recorded(&self, notes: Notes<'_>) -> Vec<&'static str> {
        let recorded = &self.timelines.recorded;
        if !recorded.switches {
            notes(Item::warning(
                "the trace has no context switches, so all of the time is unknown\n  record with `ichno record --sched`",
            ));
        } else if recorded.wakeups && !recorded.interrupts_of_wakeups {
            let advice = if recorded.has_fixed_priorities {
                "trace them, and map their events with the roles `interrupt_entry` and `interrupt_exit`"
            } else {
                "record with `lttng enable-event --kernel 'irq_*,timer_hrtimer_expire_*,x86_irq_vectors_*'`"
            };
            notes(Item::warning(format!(
                "the trace has no interrupts, so a wake-up by one is taken for that of the thread that it interrupted\n  \
                 {advice}"
            )));
        }
        let kinds = [
            (recorded.switches, "switches"),
            (recorded.wakeups, "wakeups"),
            (recorded.interrupts, "interrupts"),
            (recorded.syscalls, "syscalls"),
            (recorded.samples, "samples"),
        ];
        kinds.into_iter().filter(|(is_recorded, _)| !is_recorded).map(|(_, kind)| kind).collect()
    }

    /// An interval is over. It is `kept` in a group unless it is set aside, and has a `thread` unless
    /// no one thread's time is its own.
    #[inline]
    pub fn end(
        &mut self,
        kept: Option<(usize, Interval)>,
        thread: Option<u32>,
        recursion: Option<Recursion>,
        facts: &Facts,
    ) {
        let inside = recursion
            .filter(|_| !self.inner.is_empty())
            .and_then(|call| self.inner.remove(&call.own));
        let Some(index) = kept.map(|(index, _)| index).or(inside.as_ref().map(|(index, _)| *index))
        else {
            return;
        };
        if self.groups.len() <= index {
            self.groups.resize_with(index + 1, Group::default);
        }
        let group = &mut self.groups[index];
        let total = match recursion {
            Some(Recursion { outer: Some(outer), group, .. }) => {
                &mut self.inner.entry(outer).or_insert_with(|| (group, Sums::default())).1
            }
            _ => &mut group.sums,
        };
        let Some((_, interval)) = kept else {
            return add(total, inside.into_iter().flat_map(|(_, sums)| sums));
        };
        let unknown = [(Causes::UNKNOWN, Amount { ns: interval.duration.into(), samples: 0 })];
        let parts = match thread {
            Some(thread) => self.timelines.explain(thread, interval.begin, interval.end, facts),
            None => {
                // Its group's total has the calls that ran while it was suspended, too.
                add(total, inside.into_iter().flat_map(|(_, sums)| sums));
                &unknown
            }
        };
        let is_recursive = recursion.is_some_and(|call| call.outer.is_some());
        if is_recursive {
            add(total, parts.iter().copied());
        }

        group.count += 1;
        let class = group.classes.entry(length_class(interval.duration)).or_default();
        class.count += 1;
        add(
            if is_recursive { &mut class.recursive } else { &mut class.sums },
            parts.iter().copied(),
        );

        let room = if self.kept_parts < ALL_PARTS { CASES.max(group.count / 50) } else { 1 };
        let is_full = group.slowest.len() as u64 >= room.max(self.listed);
        if is_full
            && group
                .slowest
                .peek()
                .is_some_and(|least| least.0.interval.duration >= interval.duration)
        {
            group.longest_dropped = group.longest_dropped.max(interval.duration);
            return;
        }
        if let Some(Reverse(least)) = is_full.then(|| group.slowest.pop()).flatten() {
            group.longest_dropped = group.longest_dropped.max(least.interval.duration);
            self.kept_parts -= least.parts.len();
        }
        self.kept_parts += parts.len();
        group.slowest.push(Reverse(Kept { interval, parts: parts.into() }));
    }

    /// Also gives each of the group's `cases` its own causes.
    pub fn describe(&mut self, index: usize, cases: &mut [Case], entities: &Entities) -> GroupWhy {
        let mut group = self.groups.get_mut(index).map(std::mem::take).unwrap_or_default();
        let mut classes = Vec::from_iter(group.classes);
        classes.sort_unstable_by_key(|(number, _)| *number);
        for (_, class) in &mut classes {
            add(&mut group.sums, class.sums.clone());
            add(&mut class.sums, std::mem::take(&mut class.recursive));
        }
        let describer = Describer { timelines: &self.timelines, entities };
        let slowest = group.slowest.into_sorted_vec();
        let by_times: HashMap<_, _> = slowest
            .iter()
            .map(|Reverse(Kept { interval, parts })| {
                ((interval.begin, interval.end, interval.tid), parts)
            })
            .collect();
        for case in cases {
            let parts = by_times.get(&(case.begin_ns, case.end_ns, case.tid));
            case.why = parts.map(|parts| describer.why(&parts.iter().copied().collect()).into());
        }
        let part = |class: &Class| {
            let why = describer.why(&class.sums);
            Part {
                count: class.count,
                total_ns: why.causes.iter().map(|cause| cause.ns).sum(),
                why,
            }
        };
        // Where some of the slowest 1% were not kept, those that are surely the slowest stand for them.
        let mut tail = Class::default();
        let surely_slowest =
            slowest.iter().take_while(|case| case.0.interval.duration >= group.longest_dropped);
        for Reverse(case) in surely_slowest.take(group.count.div_ceil(100) as usize) {
            tail.count += 1;
            add(&mut tail.sums, case.parts.iter().copied());
        }
        let mut seen = 0;
        let median = classes.iter().find(|(_, class)| {
            seen += class.count;
            seen >= group.count.div_ceil(2)
        });
        let has_both = group.count > 1 && tail.count > 0;
        let mut why = GroupWhy {
            whole: describer.why(&group.sums),
            slowest: has_both.then(|| part(&tail)),
            typical: median.filter(|_| has_both).map(|(_, class)| part(class)),
            summary: None,
            rows: Vec::new(),
        };
        comparison::compare(&mut why, group.count);
        why
    }
}
