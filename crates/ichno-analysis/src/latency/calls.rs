//! Time in calls: with the calls inside them, and without.

use foldhash::HashMap;
use ichno_reader::{Error, Item};
use smallvec::SmallVec;

use super::Keys;
use super::groups::Groups;
use crate::key;
use crate::losses::Losses;
use crate::stacks::{Frame, Stacks};
use crate::walk::{Act, CallKind, Callee, Step, Visitor, World, both};

struct Call {
    group: usize,
    /// Kept where the exit has some of the fields.
    by: Option<SmallVec<[u8; 32]>>,
    selected: Option<bool>,
    /// The time in the calls directly inside it.
    inner: u64,
    /// Its group's total on this thread, when it began.
    counted: u64,
}

pub(super) struct Calls<'a> {
    groups: &'a mut Groups,
    losses: Losses,
    stacks: Stacks<Call>,
    /// What each thread has added to each group's total. A call adds only the part of its time
    /// that the calls inside it have not, so recursion counts once.
    counted: HashMap<(u32, usize), u64>,
}

impl<'a> Calls<'a> {
    pub fn new(groups: &'a mut Groups, losses: Losses) -> Self {
        Self { groups, losses, stacks: Stacks::default(), counted: HashMap::default() }
    }

    pub fn finish(self) {
        self.stacks.finish(|_, frame, below| abandon(self.groups, &frame.data, below));
    }
}

/// Its own time is unknown, and so counts as its caller's.
fn abandon(groups: &mut Groups, call: &Call, below: &mut [Frame<Call>]) {
    below
        .last_mut()
        .into_iter()
        .for_each(|caller| caller.data.inner = caller.data.inner.saturating_add(call.inner));
    if call.selected == Some(true) {
        groups.states[call.group].distribution.without_end();
    }
}

impl Visitor for Calls<'_> {
    type Extra = Keys;

    #[inline]
    fn event(
        &mut self,
        step: &Step,
        keys: &Keys,
        bytes: &[u8],
        world: &World,
    ) -> Result<(), Error> {
        let (by, mut closed) = (&bytes[keys.by.clone()], None);
        self.stacks.settle(step, |frame: Frame<Call>, below: &mut [Frame<Call>], is_own_exit| {
            match is_own_exit {
                true => closed = Some(frame),
                false => abandon(self.groups, &frame.data, below),
            }
        });
        match (step.act, closed) {
            (_, Some(Frame { label, begin, data: call, kind, .. })) => {
                if let Some(caller) = self.stacks.of(step.thread).last_mut() {
                    caller.data.inner = caller
                        .data
                        .inner
                        .saturating_add(step.time.saturating_sub(begin).max(0) as u64);
                }
                if !both(call.selected, step.selected) {
                    return Ok(());
                }
                let group = call.by.map_or(Ok(call.group), |first| {
                    self.groups.find(label, step.thread, &first, by)
                })?;
                let (state, tid) = (&mut self.groups.states[group], world.tid(step.thread));
                let doubt = self.losses.doubt(tid, begin, step.time);
                let kept =
                    state.distribution.add((begin, step.time), tid, doubt, &mut self.groups.budget);
                if let Some(duration) = kept.filter(|_| kind != CallKind::Syscall) {
                    let counted = self.counted.entry((step.thread, call.group)).or_default();
                    let new = duration.saturating_sub(counted.wrapping_sub(call.counted));
                    *counted = counted.wrapping_add(new);
                    state.total += u128::from(new);
                    state.own += u128::from(duration.saturating_sub(call.inner));
                }
            }
            (Act::Enter(Callee { kind, label: Some(label), frame }), _) => {
                let group = self.groups.find(label, step.thread, by, by)?;
                let counted = self.counted.get(&(step.thread, group)).copied().unwrap_or(0);
                let by = key::split(by).any(key::is_absent).then(|| by.into());
                let data = Call { group, by, selected: step.selected, inner: 0, counted };
                self.stacks.of(step.thread).push(Frame {
                    kind,
                    label,
                    frame,
                    begin: step.time,
                    data,
                });
            }
            (Act::Leave(Callee { label, .. }), _) if step.selected == Some(true) => {
                let label = label.unwrap_or(World::UNKNOWN);
                let group = self.groups.find(label, step.thread, by, by)?;
                self.groups.states[group].distribution.without_beginning();
            }
            _ => {}
        }
        Ok(())
    }

    fn note(&mut self, item: &Item, _: &World) -> Result<(), Error> {
        self.losses.note(item);
        Ok(())
    }
}
