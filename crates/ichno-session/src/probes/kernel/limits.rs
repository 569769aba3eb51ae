//! `--depth` and `--min-time`, for the kernel's hits. Patched functions judge these themselves.

use std::collections::BTreeMap;

use foldhash::HashMap;
use ichno_bpf::Hit;
use ichno_capture::{Role, TAIL_CALL};

use crate::CallLimits;

struct OpenCall {
    frame: u64,
    site: u32,
    /// The number under which its entry waits, or has waited. It is `None` if the call is too deep.
    entry: Option<u64>,
}

/// Holds each hit back until no later one can show that its call was too short.
pub(super) struct CallFilter {
    depth: usize,
    pub min_ns: u64,
    /// By pid, and goroutine or tid.
    stacks: HashMap<(u32, u64), Vec<OpenCall>>,
    /// With their values, in the order of their coming.
    waiting: BTreeMap<u64, (Hit, Vec<u8>)>,
    count: u64,
}

impl CallFilter {
    pub fn new(limits: CallLimits) -> Self {
        Self {
            depth: limits.depth.map_or(usize::MAX, |depth| depth as usize),
            min_ns: limits.min_time.map_or(0, |time| time.as_nanos() as u64),
            stacks: HashMap::default(),
            waiting: BTreeMap::new(),
            count: 0,
        }
    }

    pub fn push(&mut self, hit: Hit, role: Role, values: Vec<u8>) {
        self.count += 1;
        let is_kept = match role {
            Role::Entry if hit.site & TAIL_CALL == 0 => self.enter(&hit),
            Role::Entry | Role::Return(_) => self.leave(&hit),
            _ => true,
        };
        if is_kept {
            self.waiting.insert(self.count, (hit, values));
        }
    }

    fn key(hit: &Hit) -> (u32, u64) {
        (hit.thread.pid, if hit.goroutine == 0 { hit.thread.tid.into() } else { hit.goroutine })
    }

    fn enter(&mut self, hit: &Hit) -> bool {
        let stack = self.stacks.entry(Self::key(hit)).or_default();
        // Calls that lie deeper than this one, or just where it does, have left without a return. Go's frames count from the top.
        let is_deeper = |call: &OpenCall| {
            if hit.goroutine == 0 { call.frame < hit.frame } else { call.frame > hit.frame }
        };
        while stack
            .pop_if(|call| is_deeper(call) || (call.frame, call.site) == (hit.frame, hit.site))
            .is_some()
        {}
        let is_kept = stack.len() < self.depth;
        stack.push(OpenCall {
            frame: hit.frame,
            site: hit.site,
            entry: is_kept.then_some(self.count),
        });
        is_kept
    }

    fn leave(&mut self, hit: &Hit) -> bool {
        let Some(stack) = self.stacks.get_mut(&Self::key(hit)) else { return true };
        let Some(position) = stack.iter().rposition(|call| call.frame == hit.frame) else {
            return true;
        };
        let entry = stack[position].entry;
        stack.truncate(position);
        if stack.is_empty() {
            self.stacks.remove(&Self::key(hit));
        }
        let Some(entry) = entry else { return false };
        let is_short = self
            .waiting
            .get(&entry)
            .is_some_and(|(first, _)| hit.time.saturating_sub(first.time) < self.min_ns);
        if is_short {
            self.waiting.remove(&entry);
        }
        !is_short
    }

    /// The next hit that stays, given that all up to the time `now` have been pushed.
    pub fn pop(&mut self, now: u64) -> Option<(Hit, Vec<u8>)> {
        let first = self.waiting.first_entry()?;
        (first.get().0.time.saturating_add(self.min_ns) <= now).then(|| first.remove())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Each hit is its time, its frame, and whether it is an entry. Returns the times that are kept.
    fn kept(limits: CallLimits, hits: &[(u64, u64, bool)]) -> Vec<u64> {
        let mut filter = CallFilter::new(limits);
        let mut times = Vec::new();
        for &(time, frame, is_entry) in hits {
            let mut hit = Hit::default();
            (hit.time, hit.frame) = (time, frame);
            filter.push(hit, if is_entry { Role::Entry } else { Role::Return(0) }, Vec::new());
            times.extend(std::iter::from_fn(|| filter.pop(time)).map(|(hit, _)| hit.time));
        }
        times.extend(std::iter::from_fn(|| filter.pop(u64::MAX)).map(|(hit, _)| hit.time));
        times
    }

    const CALLS: [(u64, u64, bool); 6] = [
        (0, 900, true),
        (10, 800, true),
        (19, 800, false),
        (20, 800, true),
        (30, 800, false),
        (31, 900, false),
    ];

    #[test]
    fn a_call_that_is_too_short_leaves_no_hit() {
        let limits = CallLimits { depth: None, min_time: Some(Duration::from_nanos(10)) };
        assert_eq!(kept(limits, &CALLS), [0, 20, 30, 31]);
    }

    #[test]
    fn a_call_that_is_too_deep_leaves_no_hit() {
        assert_eq!(kept(CallLimits { depth: Some(1), min_time: None }, &CALLS), [0, 31]);
    }
}
