//! Runs handlers: at the start, at each hit in time order, at timers, and at the end.

mod accesses;
mod arming;
mod arrays;
mod calls;
mod control;
mod evaluate;
mod folding;
mod histogram;
mod host;
mod library;
mod outside;
mod plain;
mod routines;
mod statistics;
mod system;
mod unread;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arming::{Armed, Place};
pub use arming::{Names, Opener, jiffy_ns};
use arrays::Store;
use calls::Calls;
pub use calls::Unmatched;
use evaluate::{Run, Stop, pop_to};
use foldhash::HashSet;
use folding::Witnesses;
pub(crate) use histogram::Layout;
pub use host::{Host, Symbol};
pub use outside::Outside;

use crate::diagnostic::{Diagnostic, Result, Span};
use crate::program::{Body, Program, Type, Types};
use crate::routine::Setting;
use crate::value::Value;

/// Output that waits, at most.
const OUTPUT_BYTES: usize = 64 << 10;

/// A hit, or the time of a timer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment<'a> {
    pub time: i64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: Option<u32>,
    pub name: &'a [u8],
    /// The same at a call's entry and its return, and unique among the process's open calls.
    pub frame: u64,
    pub values: &'a [Value],
}

impl Moment<'_> {
    /// For a handler that runs at no hit.
    fn own(time: i64) -> Self {
        let pid = std::process::id();
        Self { time, pid, tid: pid, name: b"ichno", cpu: Some(0), ..Self::default() }
    }
}

pub struct Engine<'a> {
    program: &'a Program,
    /// With what the targets have told.
    types: Types,
    /// A type is known that the zeros do not have yet.
    has_learned: bool,
    /// By access, from the script alone.
    wanted: Vec<Option<Type>>,
    state: State,
    places: Vec<Place>,
    calls: Calls,
    /// Each with its sequence number.
    begins: Vec<(i64, Armed)>,
    ends: Vec<(i64, Armed)>,
    errors: Vec<(i64, Armed)>,
    /// Each with its interval.
    timers: Vec<(i64, Armed)>,
    outside: Vec<(Outside, Armed)>,
    /// The handlers that run without a routine.
    plain_handlers: Vec<usize>,
    settings: Vec<Setting>,
    /// The errors that have not ended the script.
    suppressed: Suppressed,
    due: BinaryHeap<Reverse<(i64, usize)>>,
    failure: Option<Diagnostic>,
}

/// What handlers change.
#[derive(Default)]
struct State {
    globals: Vec<Store>,
    /// What an unset variable holds: for each global, and for each local of each body.
    zeros: Vec<Value>,
    locals: Vec<Vec<Value>>,
    /// Locals, keys and arguments.
    stack: Vec<Value>,
    output: Vec<u8>,
    library: library::Memory,
    /// The places in the script that have warned of a cut string or of a number's sign.
    warned_places: HashSet<Span>,
    wants_exit: bool,
    witnesses: Witnesses,
    /// The arrays that live in the kernel. Here they have only the element of the current hit.
    kernel_arrays: Vec<usize>,
    /// The processes that descend from the target.
    target_set: HashSet<u32>,
    /// The process that was started or attached to, or 0.
    target: u32,
    /// What turns a moment's time into the time of day.
    epoch: i64,
}

impl State {
    fn flush(&mut self, host: &mut dyn Host) {
        self.wants_exit |= !self.output.is_empty() && !host.write(&self.output);
        self.output.clear();
    }

    /// `kept` are the values from the call's entry.
    #[inline(always)]
    fn run(
        &mut self,
        program: &Program,
        (armed, body): (&Armed, &Body),
        moment: &Moment<'_>,
        kept: &[Value],
        host: &mut dyn Host,
    ) -> Result<(), Box<Diagnostic>> {
        self.reset_locals(body);
        Run::new(program, self, armed, moment, kept, host).perform(&body.node).or_else(Stop::at_top)
    }

    /// The value of an operand of `@entry`.
    #[inline(always)]
    fn entry_value(
        &mut self,
        program: &Program,
        (armed, body): (&Armed, &Body),
        moment: &Moment<'_>,
        host: &mut dyn Host,
    ) -> Result<Value, Box<Diagnostic>> {
        self.reset_locals(body);
        let outcome = Run::new(program, self, armed, moment, &[], host).value(&body.node);
        outcome.or_else(|stop| stop.at_top().map(|()| Value::ZERO))
    }

    #[inline(always)]
    fn reset_locals(&mut self, body: &Body) {
        pop_to(&mut self.stack, 0);
        if !body.locals.is_empty() {
            self.stack.extend_from_slice(&self.locals[body.index]);
        }
    }
}

/// The errors that `--suppress-handler-errors` has hidden.
struct Suppressed {
    is_on: bool,
    count: u64,
}

impl Suppressed {
    /// Counts the error, or gives it back if it is to end the script.
    fn absorb<E>(&mut self, error: E) -> Result<(), E> {
        if !self.is_on {
            return Err(error);
        }
        self.count += 1;
        Ok(())
    }
}

impl<'a> Engine<'a> {
    pub fn new(program: &'a Program) -> Self {
        let mut types = program.types.clone();
        let wanted = program.accesses.iter().map(|&access| types.get(access)).collect();
        let globals = program
            .globals
            .iter()
            .map(|global| Store::new(global, &mut types, program.options.entries))
            .collect();
        let state = State { globals, ..State::default() };
        let calls = Calls::new(program);
        Self {
            program,
            types,
            has_learned: true,
            wanted,
            state,
            places: Default::default(),
            calls,
            begins: Vec::new(),
            ends: Vec::new(),
            errors: Vec::new(),
            timers: Vec::new(),
            outside: Vec::new(),
            plain_handlers: Vec::new(),
            settings: Vec::new(),
            suppressed: Suppressed { is_on: program.options.suppresses_errors, count: 0 },
            due: Default::default(),
            failure: None,
        }
    }

    #[cold]
    fn settle_zeros(&mut self) {
        self.has_learned = false;
        let Self { program, types, state, .. } = self;
        state.zeros = program.globals.iter().map(|global| types.zero(global.value)).collect();
        for (store, zero) in state.globals.iter_mut().zip(&state.zeros) {
            store.retype(zero);
        }
        state.locals.resize(program.bodies().count(), Vec::new());
        for body in program.bodies() {
            state.locals[body.index] =
                body.locals.iter().chain([&body.result]).map(|&local| types.zero(local)).collect();
        }
    }

    pub fn has_timers(&self) -> bool {
        !self.timers.is_empty()
    }

    /// It has called `exit`, or has failed.
    pub fn is_over(&self) -> bool {
        self.state.wants_exit
    }

    fn run_own(&mut self, handlers: &[(i64, Armed)], time: i64, host: &mut dyn Host) {
        let moment = Moment::own(time);
        for (_, armed) in handlers {
            let body = &self.program.handlers[armed.handler].body;
            if let Err(error) = self.state.run(self.program, (armed, body), &moment, &[], host) {
                self.fail(*error);
                if self.failure.is_some() {
                    return;
                }
            }
        }
    }

    #[cold]
    fn fail(&mut self, error: Diagnostic) {
        let Err(error) = self.suppressed.absorb(error) else { return };
        self.failure.get_or_insert(error);
        self.state.wants_exit = true;
    }

    /// `epoch` turns times into times of day, and `target` is what `target()` gives.
    pub fn begin(&mut self, time: i64, epoch: i64, target: u32, host: &mut dyn Host) {
        self.settle_zeros();
        self.state.epoch = epoch;
        self.state.target = target;
        self.add_to_target(target);
        let timers = self.timers.iter().enumerate();
        self.due =
            timers.map(|(index, timer)| Reverse((time.saturating_add(timer.0), index))).collect();
        let mut begins = std::mem::take(&mut self.begins);
        begins.sort_by_key(|begin| begin.0);
        self.run_own(&begins, time, host);
    }

    /// Makes a process one of those that `target_set_pid` knows.
    pub fn add_to_target(&mut self, pid: u32) {
        self.state.target_set.extend((pid != 0).then_some(pid));
    }

    /// Runs the timers that are due by `time`.
    pub fn advance(&mut self, time: i64, host: &mut dyn Host) {
        while let Some(&Reverse((due, index))) = self.due.peek().filter(|next| next.0.0 <= time)
            && !self.is_over()
        {
            self.add_folded(due - 1, host);
            let timers = std::mem::take(&mut self.timers);
            self.due.pop();
            self.due.extend(due.checked_add(timers[index].0).map(|next| Reverse((next, index))));
            self.run_own(&timers[index..=index], due, host);
            self.timers = timers;
        }
    }

    #[inline]
    pub fn hit(&mut self, place: usize, moment: &Moment<'_>, host: &mut dyn Host) {
        if self.has_learned {
            self.settle_zeros();
        }
        if !self.due.is_empty() {
            self.advance(moment.time, host);
        }
        if !self.is_over()
            && let Err(error) = self.run_place(place, moment, host)
        {
            self.fail(*error);
        }
    }

    #[inline]
    fn run_place(
        &mut self,
        place: usize,
        moment: &Moment<'_>,
        host: &mut dyn Host,
    ) -> Result<(), Box<Diagnostic>> {
        let Self { program, state, places, calls, suppressed, .. } = self;
        // An error that is suppressed must not keep the place's other handlers from running.
        let mut suppress = |error| suppressed.absorb(error);
        let Some(Place { handlers, openers, .. }) = places.get(place) else { return Ok(()) };
        for armed in handlers {
            let body = &program.handlers[armed.handler].body;
            // Most handlers have nothing from a call's entry, and even an empty list costs a stall.
            if armed.call.is_none() && armed.kept.is_empty() {
                calls.watch(program, armed.handler, moment.tid, host);
                state.run(program, (armed, body), moment, &[], host).or_else(&mut suppress)?;
                continue;
            }
            let kept = match armed.call.map(|call| calls.close(call, moment, host)) {
                Some(None) => continue,
                Some(Some(kept)) => kept,
                None => armed.kept.iter().map(|source| source.value(moment, &[])).collect(),
            };
            calls.watch(program, armed.handler, moment.tid, host);
            state.run(program, (armed, body), moment, &kept, host).or_else(&mut suppress)?;
        }
        'openers: for (armed, slots) in openers {
            let mut kept = calls::Kept::new();
            for body in &program.handlers[armed.handler].entries {
                match state.entry_value(program, (armed, body), moment, host) {
                    Ok(value) => kept.push(value),
                    Err(error) => {
                        suppress(error)?;
                        continue 'openers;
                    }
                }
            }
            kept.extend(
                slots.iter().map(|&slot| moment.values.get(slot).cloned().unwrap_or(Value::ZERO)),
            );
            calls.open(armed.call.expect("an opener has a call"), moment, kept);
        }
        Ok(())
    }

    /// Writes the output that waits.
    pub fn flush(&mut self, host: &mut dyn Host) {
        self.state.flush(host);
    }

    /// Runs the `end` handlers or, after an error, the `error` handlers.
    pub fn end(mut self, time: i64, host: &mut dyn Host) -> Result<Unmatched> {
        if !self.is_over() {
            self.add_folded(time, host);
        }
        let mut last =
            std::mem::take(if self.failure.is_some() { &mut self.errors } else { &mut self.ends });
        last.sort_by_key(|end| end.0);
        self.run_own(&last, time, host);
        if self.failure.is_none() {
            unread::show(self.program, &mut self.state);
        }
        self.flush(host);
        self.failure.map_or(
            Ok(Unmatched { suppressed_errors: self.suppressed.count, ..self.calls.finish() }),
            Err,
        )
    }
}
