//! A distribution for each value of what results are grouped by.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use ichno_ctf::model::FieldClass;
use ichno_model::{Entities, key};
use serde::Serialize;
use serde_json::{Map, Value};

use super::by::{By, THREAD};
use super::question::{Measure, Options};
use crate::Error;
use crate::distribution::{Budget, Distribution, Summary, is_default};
use crate::why::{Explainer, GroupWhy};

const GROUPS: usize = 1 << 16;

#[derive(Debug, Serialize)]
pub struct Group {
    pub key: Map<String, Value>,
    /// The key as `ichno print` would spell it.
    #[serde(skip)]
    pub shown: Vec<String>,
    /// For a group by thread: its last name and, where there are several, its host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(flatten)]
    pub summary: Summary,
    /// For calls. `total_ns` then counts a recursion once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_ns: Option<u128>,
    /// An estimate of how much of `total_ns` is the cost of probes that fired inside its calls.
    #[serde(skip_serializing_if = "is_default")]
    pub probe_cost_ns: u128,
    /// That estimate is over half of `total_ns`.
    #[serde(skip_serializing_if = "is_default")]
    pub mostly_probe_cost: bool,
    /// What timing one call cost, where the trace says so for this function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_cost_ns: Option<u64>,
    /// Most of its calls took less than twice the cost of timing one.
    #[serde(skip_serializing_if = "is_default")]
    pub too_short: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<GroupWhy>,
}

#[derive(Default)]
pub(super) struct State {
    pub distribution: Distribution,
    pub total: u128,
    pub own: u128,
    pub probe_cost: u128,
    pub call_cost: Option<u64>,
    /// For periods: each run, with the time and the thread of its last occurrence.
    pub last: Vec<(u32, i64, u32)>,
    label: u32,
    thread: u32,
    values: Box<[u8]>,
}

impl State {
    fn key(&self) -> (u32, u32, &[u8]) {
        (self.label, self.thread, &self.values)
    }
}

pub(super) struct Groups {
    pub states: Vec<State>,
    pub budget: Budget,
    pub explainer: Option<Box<Explainer>>,
    /// A group was needed beyond the limit, and the first took its intervals.
    pub is_full: bool,
    /// Intervals that end earlier are left out.
    pub since: i64,
    label_column: Option<&'static str>,
    thread_column: bool,
    fields: Vec<(String, Option<FieldClass>)>,
    /// Among the states, which hold the keys.
    indexes: HashTable<usize>,
    hasher: RandomState,
    /// The index for each label, where that is the whole key.
    by_label: Vec<Option<usize>>,
    scratch: Vec<u8>,
}

impl Groups {
    pub fn new(options: &Options, by: &By, since: i64) -> Self {
        let label_column = match options.measure {
            Measure::Calls { .. } => Some("function"),
            Measure::Syscalls => Some("syscall"),
            _ => None,
        };
        Self {
            states: Vec::new(),
            budget: Budget::new(options.slowest, options.bucket_cases)
                .with_heat(options.heat)
                .keeping_order(options.keeps_order),
            explainer: None,
            is_full: false,
            since,
            label_column,
            thread_column: by.has_thread_column,
            fields: by.columns.clone(),
            indexes: HashTable::new(),
            hasher: RandomState::default(),
            by_label: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Each field's value is from `first` or, where that lacks it, from `second`.
    #[inline]
    pub fn find(&mut self, label: u32, thread: u32, first: &[u8], second: &[u8]) -> usize {
        match self.by_label.get(label as usize) {
            Some(&Some(index)) => index,
            _ => self.look_up(label, if self.thread_column { thread } else { 0 }, first, second),
        }
    }

    fn look_up(&mut self, label: u32, thread: u32, first: &[u8], second: &[u8]) -> usize {
        let mut values = first;
        if key::split(first).any(key::is_absent) {
            self.scratch.clear();
            for (first, second) in key::split(first).zip(key::split(second)) {
                self.scratch.extend_from_slice(if key::is_absent(first) { second } else { first });
            }
            values = &self.scratch;
        }
        let wanted = (label, thread, values);
        let hash = self.hasher.hash_one(wanted);
        if let Some(&index) = self.indexes.find(hash, |&index| self.states[index].key() == wanted) {
            return index;
        }
        let index = self.states.len();
        if index == GROUPS {
            self.is_full = true;
            return 0;
        }
        self.states.push(State { label, thread, values: values.into(), ..State::default() });
        self.indexes
            .insert_unique(hash, index, |&index| self.hasher.hash_one(self.states[index].key()));
        if self.fields.is_empty() && !self.thread_column {
            self.by_label.resize(self.by_label.len().max(label as usize + 1), None);
            self.by_label[label as usize] = Some(index);
        }
        index
    }

    /// The names of the keys' parts, and the groups. `call_cost_ns` is what timing a call cost, for
    /// the functions that have no cost of their own.
    pub fn finish(
        mut self,
        entities: &Entities,
        call_cost_ns: Option<u64>,
    ) -> Result<(Vec<String>, Vec<Group>), Error> {
        if self.is_full {
            return Err(Error::TooManyGroups { limit: GROUPS });
        }
        let columns = self.label_column.into_iter().chain(self.thread_column.then_some(THREAD));
        let columns: Vec<_> = columns
            .map(str::to_owned)
            .chain(self.fields.iter().map(|field| field.0.clone()))
            .collect();
        if columns.is_empty() && self.states.is_empty() {
            self.states.push(State::default());
        }
        let is_calls = self.label_column == Some("function");
        let group = |(index, state): (usize, State)| {
            let mut parts = Vec::new();
            if self.label_column.is_some() {
                let label = &entities.labels[state.label as usize];
                parts.push((Value::from(&**label), label.clone()));
            }
            let thread = self.thread_column.then(|| entities.thread(state.thread));
            let host = thread.and_then(|thread| entities.distinct_host(thread.run));
            if let Some(thread) = thread {
                let place = host.as_ref().map(|host| format!("{host}: ")).unwrap_or_default();
                parts.push(match thread.tid().filter(|&tid| tid != 0) {
                    Some(tid) => (tid.into(), format!("{place}{} {tid}", thread.name())),
                    None => (thread.name().into(), format!("{place}{}", thread.name())),
                });
            }
            for (value, (_, class)) in key::split(&state.values).map(key::to_json).zip(&self.fields)
            {
                let text = key::to_text(&value, class.as_ref());
                parts.push((value, text));
            }
            let (values, shown): (Vec<_>, _) = parts.into_iter().unzip();
            let mut summary = state.distribution.finish(entities);
            summary.total_ns = if is_calls { state.total } else { summary.total_ns };
            let probe_cost_ns = state.probe_cost.min(summary.total_ns);
            let median_and_cost = summary.p50_ns.zip(state.call_cost.or(call_cost_ns));
            Group {
                why: self
                    .explainer
                    .as_mut()
                    .map(|explainer| explainer.describe(index, &mut summary.slowest, entities)),
                probe_cost_ns,
                mostly_probe_cost: probe_cost_ns > summary.total_ns / 2,
                call_cost_ns: state.call_cost,
                too_short: median_and_cost.is_some_and(|(median, cost)| median / 2 < cost),
                key: columns.iter().cloned().zip(values).collect(),
                shown,
                thread_name: thread.map(|thread| thread.name().to_owned()),
                host,
                summary,
                self_ns: is_calls.then_some(state.own),
            }
        };
        let mut groups: Vec<_> = self.states.into_iter().enumerate().map(group).collect();
        // A call's group is made at its entry, before anyone knows whether it is selected.
        groups.retain(|Group { key, summary: s, .. }| {
            key.is_empty() || s.count + s.set_aside + s.without_end > 0
        });
        groups.sort_by_key(|Group { summary, .. }| {
            std::cmp::Reverse(if self.label_column.is_some() {
                summary.total_ns
            } else {
                summary.p99_ns.unwrap_or(0).into()
            })
        });
        Ok((columns, groups))
    }
}
