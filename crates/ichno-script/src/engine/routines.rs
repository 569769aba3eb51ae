//! Attaches handlers to places that have routines, and runs their hits.

use std::sync::Arc;

use foldhash::HashSet;

use super::arming::Armed;
use super::arrays::Cell;
use super::{Engine, Host, Moment};
use crate::diagnostic::Result;
use crate::routine::{Call, Kept, PlacePlan, Planner, Routines, Setting};
use crate::value::Value;

impl Engine<'_> {
    /// It comes after all other handlers are armed, since what those use stays in the engine.
    pub fn arm_routines(&mut self, calls: &[Call<'_>]) -> Result<Routines> {
        let program = self.program;
        let mut others = self.plain_handlers.clone();
        // These are armed only when their program declares its events.
        others.extend(
            (0..program.handlers.len())
                .filter(|&handler| program.point(handler).family() == "event"),
        );
        let (plans, shared) =
            Planner::new(program, &self.wanted, &mut self.types).plan(calls, &others)?;
        let mut known = HashSet::<Arc<_>>::default();
        let mut all = Vec::new();
        for (call, plans) in calls.iter().zip(plans) {
            let mut routines = [None, None];
            for (index, (side, plan)) in
                [Some(&call.entry), call.exit.as_ref()].into_iter().zip(plans).enumerate()
            {
                let Some((side, PlacePlan { routine, handlers, thread_arrays, totals })) =
                    side.zip(plan)
                else {
                    continue;
                };
                for ((handler, names), (bindings, kept)) in side.handlers.iter().zip(handlers) {
                    let mut armed = Armed::new(*handler, names, bindings, None);
                    match kept {
                        Kept::InHit(sources) => armed.kept = sources,
                        Kept::ByEngine(bindings) => {
                            armed.call = Some(self.calls.number(*handler, side.place, Vec::new()));
                            let opener = Armed::new(*handler, names, bindings, armed.call);
                            self.place(call.entry.place).openers.push((opener, Vec::new()));
                        }
                    }
                    self.place(side.place).handlers.push(armed);
                }
                let place = self.place(side.place);
                place.thread_arrays = thread_arrays;
                place.totals = totals.into();
                let routine = known.get(&routine).cloned().unwrap_or_else(|| Arc::new(routine));
                known.insert(routine.clone());
                routines[index] = Some(routine);
            }
            all.push(routines);
        }
        self.settings = shared.settings;
        self.state.kernel_arrays = shared.thread_arrays;
        Ok(Routines {
            all,
            thread_words: 2 * self.state.kernel_arrays.len(),
            settings: self.settings.len(),
        })
    }

    /// Their values once `begin` has run. `offset` turns the kernel's time into a moment's.
    pub fn settings(&self, offset: i64) -> Vec<i64> {
        let global = |global: usize| match self.state.globals[global].get(&[]) {
            Some(Cell::Value(value)) => value.clone(),
            _ => Value::ZERO,
        };
        let value = |setting: &Setting| match *setting {
            Setting::Target => self.state.target.into(),
            Setting::Offset { is_of_day } => offset + if is_of_day { self.state.epoch } else { 0 },
            Setting::Global(index) if let Value::Integer(number) = global(index) => number,
            Setting::Word(index, word) if let Value::Text(text) = global(index) => {
                let bytes = text.chunks(8).nth(word).unwrap_or_default();
                bytes.iter().rfold(0, |word, &byte| word << 8 | i64::from(byte))
            }
            _ => 0,
        };
        self.settings.iter().map(value).collect()
    }

    /// The intervals of its timers, in nanoseconds.
    pub fn intervals(&self) -> Vec<u64> {
        let mut all: Vec<_> = self.timers.iter().map(|(interval, _)| *interval as u64).collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    /// A hit at one of the kernel's probe points. Its `witness` is 0 unless later hits are folded into it.
    pub fn kernel_hit(
        &mut self,
        place: usize,
        moment: &Moment<'_>,
        witness: u64,
        host: &mut dyn Host,
    ) {
        self.advance(moment.time, host);
        let key = [Value::Integer(moment.tid.into())];
        for (array, [element, has_one]) in &self.places[place].thread_arrays {
            let store = &mut self.state.globals[*array];
            store.remove(&key);
            if has_one.value(moment, &[]) != Value::ZERO {
                // It is empty, so it has room.
                let _ = store.update(&key, || Cell::Value(element.value(moment, &[])), |_| ());
            }
        }
        if witness != 0 {
            self.state.witnesses.begin();
        }
        self.hit(place, moment, host);
        let place = &self.places[place];
        if witness != 0 {
            self.state.witnesses.end(witness, place.totals.clone());
        }
        for (array, _) in &place.thread_arrays {
            self.state.globals[*array].remove(&key);
        }
    }
}
