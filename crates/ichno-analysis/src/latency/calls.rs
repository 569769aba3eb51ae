//! Time in calls: with the calls inside them, and without.

use foldhash::HashMap;
use ichno_reader::{Error, Item};
use smallvec::SmallVec;

use super::Keys;
use super::costs::HitCost;
use super::groups::Groups;
use crate::key;
use crate::losses::{Losses, Reach};
use crate::stacks::{End, Ending, Frame, Stacks};
use crate::walk::{Act, CallKind, Step, Visitor, World, both};

struct Call {
    group: usize,
    /// Kept where the exit has some of the fields.
    by: Option<SmallVec<[u8; 32]>>,
    selected: Option<bool>,
    /// The thread and the class of its entry.
    thread: u32,
    class: u32,
    /// The time in the calls directly inside it.
    inner: u64,
    /// What its group had counted on this stack when it began.
    counted: Counted,
    /// What its stack's probes had cost when it began, with its own entry.
    probe_cost: u64,
}

/// What one stack has added to one group. A call adds only what the calls inside it have not, so
/// recursion counts once. The sums wrap, since only their differences are used.
#[derive(Clone, Copy, Default)]
struct Counted {
    time: u64,
    probe_cost: u64,
}

/// How things stood on a stack at the moment at which a call ended.
#[derive(Clone, Copy, Default)]
struct Moment {
    thread: u32,
    losses: Reach,
    /// What the stack's probes had cost before that moment's own.
    probe_cost: u64,
}

#[derive(Clone, Copy, Default)]
struct Account {
    /// What all probes on the stack have cost so far. It wraps.
    probe_cost: u64,
    /// The moment of the last jump. Only a later step tells whether a call ended there.
    last_jump: Moment,
}

pub(super) struct Calls<'a> {
    stacks: Stacks<Call>,
    tally: Tally<'a>,
}

/// Adds the calls that have ended to their groups.
struct Tally<'a> {
    groups: &'a mut Groups,
    losses: Losses,
    costs: &'a [HitCost],
    /// By stack.
    accounts: Vec<Account>,
    /// By stack and group.
    counted: HashMap<(u32, usize), Counted>,
    /// Why the group of a call that has just ended could not be made.
    error: Option<Error>,
}

impl<'a> Calls<'a> {
    pub fn new(groups: &'a mut Groups, losses: Losses, costs: &'a [HitCost]) -> Self {
        let counted = HashMap::default();
        let tally = Tally { groups, losses, costs, accounts: Vec::new(), counted, error: None };
        Self { stacks: Stacks::default(), tally }
    }

    pub fn finish(self, world: &World) {
        let Self { stacks, mut tally } = self;
        stacks.finish(i64::MAX, |stack, frame, below, end| {
            if end.ending == Ending::TailCall {
                tally.end_at_jump(stack, &frame, below, end, world);
            } else {
                tally.abandon(&frame.data, below);
            }
        });
    }
}

fn add_inner(below: &mut [Frame<Call>], time: u64) {
    if let Some(caller) = below.last_mut() {
        caller.data.inner = caller.data.inner.saturating_add(time);
    }
}

fn add_to_caller(frame: &Frame<Call>, below: &mut [Frame<Call>], end: End) {
    add_inner(below, end.time.saturating_sub(frame.begin).max(0) as u64);
}

impl Tally<'_> {
    /// The moment of `step`, for a call that began on the thread `first`.
    #[inline]
    fn moment(&mut self, step: &Step, first: u32, world: &World) -> Moment {
        let thread = &world.threads[step.thread as usize];
        let losses = if step.stack == step.thread {
            self.losses.reach(Some(thread), step.time)
        } else {
            self.losses.reach_of_goroutine([&world.threads[first as usize], thread], step.time)
        };
        let probe_cost = self.accounts[step.stack as usize].probe_cost;
        Moment { thread: step.thread, losses, probe_cost }
    }

    /// Its own time is unknown, and so counts as its caller's.
    fn abandon(&mut self, call: &Call, below: &mut [Frame<Call>]) {
        add_inner(below, call.inner);
        if call.selected == Some(true) {
            self.groups.states[call.group].distribution.without_end();
        }
    }

    fn end_at_jump(
        &mut self,
        stack: u32,
        frame: &Frame<Call>,
        below: &mut [Frame<Call>],
        end: End,
        world: &World,
    ) {
        add_to_caller(frame, below, end);
        if frame.data.selected == Some(true) {
            let moment = self.accounts[stack as usize].last_jump;
            self.add(stack, frame, frame.data.group, end, moment, world);
        }
    }

    /// Takes a call that ends at `step`, whose values to group by are `by`.
    #[inline]
    fn end_at_step(
        &mut self,
        (step, by): (&Step, &[u8]),
        frame: &Frame<Call>,
        below: &mut [Frame<Call>],
        end: End,
        world: &World,
    ) {
        add_to_caller(frame, below, end);
        let call = &frame.data;
        // Only a call's own exit has fields that describe it.
        if !both(call.selected, step.selected.filter(|_| end.is_own_exit)) {
            return;
        }
        let mut group = call.group;
        if end.is_own_exit {
            if let Some(first) = &call.by {
                match self.groups.find(frame.label, step.thread, first, by) {
                    Ok(found) => group = found,
                    Err(error) => self.error = Some(error),
                }
            }
            let [entry, exit] = [call.class, step.class].map(|n| self.costs[n as usize].own);
            if let Some((entry, exit)) = entry.zip(exit) {
                let known = &mut self.groups.states[group].call_cost;
                *known = Some(entry.saturating_add(exit)).max(*known);
            }
        }
        let moment = self.moment(step, call.thread, world);
        self.add(step.stack, frame, group, end, moment, world);
    }

    #[inline]
    fn add(
        &mut self,
        stack: u32,
        frame: &Frame<Call>,
        group: usize,
        end: End,
        moment: Moment,
        world: &World,
    ) {
        let call = &frame.data;
        let state = &mut self.groups.states[group];
        let kept = state.distribution.add_call(
            (frame.begin, end.time),
            world.tid(moment.thread),
            moment.losses.doubt(frame.begin, end.time),
            end.ending,
            &mut self.groups.budget,
        );
        let Some(duration) = kept.filter(|_| frame.kind != CallKind::Syscall) else { return };
        let counted = self.counted.entry((stack, call.group)).or_default();
        let probe_cost = moment.probe_cost.wrapping_sub(call.probe_cost);
        state.total += count_once(duration, &mut counted.time, call.counted.time);
        state.probe_cost +=
            count_once(probe_cost, &mut counted.probe_cost, call.counted.probe_cost);
        state.own += u128::from(duration.saturating_sub(call.inner));
    }
}

/// Adds to `sum` the part of `amount` that it has not gained since it was `before`, and returns that.
#[inline]
fn count_once(amount: u64, sum: &mut u64, before: u64) -> u128 {
    let new = amount.saturating_sub(sum.wrapping_sub(before));
    *sum = sum.wrapping_add(new);
    new.into()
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
        let Self { stacks, tally } = self;
        let by = &bytes[keys.by.clone()];
        if tally.accounts.len() < world.threads.len() {
            tally.accounts.resize(world.threads.len(), Account::default());
        }
        if let Act::Jump(..) = step.act {
            // An earlier jump ends at its own moment, and this one may end at once.
            stacks.of(step.stack).end_jump(&mut |frame, below: &mut [Frame<Call>], end| {
                tally.end_at_jump(step.stack, &frame, below, end, world)
            });
            let first = stacks.of(step.stack).last().map_or(step.thread, |top| top.data.thread);
            tally.accounts[step.stack as usize].last_jump = tally.moment(step, first, world);
        }
        let close = |frame: Frame<Call>, below: &mut [Frame<Call>], end: End| match end.ending {
            Ending::Unknown => tally.abandon(&frame.data, below),
            Ending::TailCall => tally.end_at_jump(step.stack, &frame, below, end, world),
            _ => tally.end_at_step((step, by), &frame, below, end, world),
        };
        let is_matched = stacks.settle(step, close);
        let probe_cost = &mut tally.accounts[step.stack as usize].probe_cost;
        *probe_cost = probe_cost.wrapping_add(tally.costs[step.class as usize].estimate);

        match step.act {
            Act::Enter(callee) if let Some(label) = callee.label => {
                let group = tally.groups.find(label, step.thread, by, by)?;
                let call = Call {
                    group,
                    by: key::split(by).any(key::is_absent).then(|| by.into()),
                    selected: step.selected,
                    thread: step.thread,
                    class: step.class,
                    inner: 0,
                    counted: tally.counted.get(&(step.stack, group)).copied().unwrap_or_default(),
                    probe_cost: *probe_cost,
                };
                stacks.of(step.stack).push(Frame::new(callee, label, step.time, call));
            }
            Act::Leave(callee) | Act::Jump(callee, _)
                if !is_matched && step.selected == Some(true) =>
            {
                let label = callee.label.unwrap_or(World::UNKNOWN);
                let group = tally.groups.find(label, step.thread, by, by)?;
                tally.groups.states[group].distribution.without_beginning();
            }
            _ => {}
        }
        tally.error.take().map_or(Ok(()), Err)
    }

    fn note(&mut self, item: &Item, _: &World) -> Result<(), Error> {
        self.tally.losses.note(item);
        Ok(())
    }
}
