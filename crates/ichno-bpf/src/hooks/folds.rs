//! The tables in which like hits are summed up.
//!
//! ```text
//! key   = place and CPU │ with timers: their ticks so far │ the routine's words
//! value = witness │ count │ totals
//! ```
//!
//! An entry belongs to one CPU, so no addition is atomic. It also belongs to one stretch between two
//! ticks, so a timer gets exactly the hits before it, however late it runs.

use aya_obj::generated::BPF_NOEXIST;
use foldhash::HashMap;
use ichno_capture::Arithmetic::*;
use ichno_capture::routine::{Comparison, Fold, Folded, StepId, Total};

use super::Probe;
use super::leaves::{CPU, FOLD_KEY, PLACE, WORDS};
use super::program::Body;
use super::state::{self, routines};
use crate::Error;
use crate::assembler::Operand::{Address, Map, Number, Value};
use crate::assembler::*;
use crate::steps::MEMORY;
use crate::sys::{MapKind, Table};

/// Of each table. The hits that find no entry are delivered one by one.
const ENTRIES: u32 = 1 << 13;
/// The words of a value before its totals.
const WITNESS: usize = 0;
const COUNT: usize = 1;
const TOTALS: usize = 2;

/// The words of a key, and the totals without their operands.
type Shape = (usize, Vec<Total>);

pub struct Folds {
    tables: Vec<(Shape, Table)>,
    intervals: Vec<u64>,
    pub start: u64,
    /// By witness: its entry as it was last taken.
    taken: HashMap<u64, Vec<u64>>,
}

fn shape(fold: &Fold) -> Shape {
    let bare = fold.totals.iter().map(|total| match *total {
        Total::Sum(_) => Total::Sum(StepId::FALSE),
        Total::Greatest(_) => Total::Greatest(StepId::FALSE),
        Total::Buckets { count, .. } => Total::Buckets { index: StepId::FALSE, count },
    });
    (fold.key.len(), bare.collect())
}

impl Folds {
    pub fn new(probes: &[Probe], intervals: &[u64]) -> Result<Self, Error> {
        let mut tables: Vec<(Shape, _)> = Vec::new();
        for shape in probes.iter().flat_map(routines).flat_map(|routine| &routine.fold).map(shape) {
            if !tables.iter().any(|(known, _)| *known == shape) {
                let key = 1 + usize::from(!intervals.is_empty()) + shape.0;
                let value = TOTALS + shape.1.iter().map(|total| total.words()).sum::<usize>();
                tables.push((shape, Table::new(MapKind::Hash, (key, value), ENTRIES)?));
            }
        }
        Ok(Self { tables, intervals: intervals.to_vec(), start: 0, taken: HashMap::default() })
    }

    fn table(&self, fold: &Fold) -> &Table {
        let shape = shape(fold);
        &self.tables.iter().find(|(known, _)| *known == shape).expect("each has one").1
    }

    pub fn drain(&mut self, time: u64, take: &mut dyn FnMut(&Folded<'_>) -> bool) {
        let now: u64 =
            self.intervals.iter().map(|interval| time.saturating_sub(self.start) / interval).sum();
        for ((_, totals), table) in &self.tables {
            for key in table.keys() {
                let ticks = if self.intervals.is_empty() { 0 } else { key[1] };
                let Some(value) = (ticks <= now).then(|| table.get(&key)).flatten() else {
                    continue;
                };
                let witness = value[WITNESS];
                let earlier = self.taken.get(&witness);
                // A hit may add to an entry just after its stretch has ended, so it stays for one more round.
                let is_last = ticks < now && earlier == Some(&value);
                let gained = difference(&value, earlier, totals);
                if !take(&Folded {
                    witness,
                    count: gained[COUNT],
                    totals: &gained[TOTALS..],
                    is_last,
                }) {
                    continue;
                } else if is_last {
                    table.remove(&key);
                    self.taken.remove(&witness);
                } else if gained[COUNT] > 0
                    || earlier.is_none() && value[TOTALS..].iter().all(|&word| word == 0)
                {
                    self.taken.insert(witness, value);
                }
            }
        }
    }
}

fn difference(value: &[u64], earlier: Option<&Vec<u64>>, totals: &[Total]) -> Vec<u64> {
    let Some(earlier) = earlier else { return value.to_vec() };
    let mut gained: Vec<_> =
        value.iter().zip(earlier).map(|(new, old)| new.wrapping_sub(*old)).collect();
    let mut at = TOTALS;
    for total in totals {
        match total {
            Total::Sum(_) => {
                gained[at + 1] = gained[at + 1].wrapping_sub((value[at] < earlier[at]).into())
            }
            Total::Greatest(_) => gained[at] = value[at],
            Total::Buckets { .. } => {}
        }
        at += total.words();
    }
    gained
}

impl Body<'_> {
    /// Ends the program if an entry has taken the hit. Otherwise the hit may have become a witness.
    pub fn fold(&mut self, fold: &Fold) {
        let entry = [Map(self.folds.table(fold)), Address(STACK, FOLD_KEY)];
        self.make_key(fold);
        let is_alone = (fold.when != StepId::TRUE).then(|| {
            self.steps.fetch(0, fold.when);
            self.steps.code.jump_if(0, 0)
        });
        self.steps.code.call(BPF_FUNC_map_lookup_elem, &entry);
        let is_first = self.steps.code.jump_if(0, 0);
        self.steps.code.set(5, Value(0));
        let mut at = 8 * TOTALS as i16;
        for total in &fold.totals {
            self.add_to(*total, at);
            at += 8 * total.words() as i16;
        }
        // The count comes last, so that a reader who sees it has its totals too.
        increment(self.steps.code, 5, 8 * COUNT as i16);
        self.steps.code.exit();

        self.steps.code.land(is_first);
        self.call_locking(
            BPF_FUNC_map_update_elem,
            &[entry[0], entry[1], Self::zeros(), Number(BPF_NOEXIST.into())],
        );
        let witness_at = self.witness_at();
        let code = &mut *self.steps.code;
        code.call(BPF_FUNC_map_lookup_elem, &entry);
        let is_full = code.jump_if(0, 0);
        code.set(1, Number(1));
        code.fetch_and_add(WORDS, 8 * state::WITNESSES as i16, 1);
        code.with(Add, 1, 1);
        code.store(0, 8 * WITNESS as i16, 1);
        code.store(MEMORY, witness_at, 1);
        code.land_all(is_alone.into_iter().chain([is_full]));
    }

    fn make_key(&mut self, fold: &Fold) {
        let code = &mut *self.steps.code;
        let mut at = FOLD_KEY + 8;
        code.load(0, STACK, CPU);
        code.with(ShiftLeft, 0, 32);
        code.load(1, STACK, PLACE);
        code.combine(Or, 0, 1);
        code.store(STACK, FOLD_KEY, 0);
        if !self.folds.intervals.is_empty() {
            self.leaves.time(code);
            code.load(1, WORDS, 8 * state::START as i16);
            code.combine(Subtract, 0, 1);
            code.set(3, Number(0));
            for &interval in &self.folds.intervals {
                code.set(1, Value(0));
                code.set(2, Number(interval as i64));
                code.divide(1, 2);
                code.combine(Add, 3, 1);
            }
            code.store(STACK, at, 3);
            at += 8;
        }
        for (&word, at) in fold.key.iter().zip((at..).step_by(8)) {
            self.steps.fetch(0, word);
            self.steps.code.store(STACK, at, 0);
        }
    }

    /// Register 5 has the entry.
    fn add_to(&mut self, total: Total, at: i16) {
        self.steps.fetch(1, total.operand());
        let code = &mut *self.steps.code;
        match total {
            Total::Sum(_) => {
                code.load(0, 5, at);
                code.combine(Add, 0, 1);
                code.store(5, at, 0);
                let has_wrapped = code.jump_where(Comparison::Below, 0, 1);
                let is_done = code.jump();
                code.land(has_wrapped);
                increment(code, 5, at + 8);
                code.land(is_done);
            }
            Total::Greatest(_) => {
                code.load(0, 5, at);
                let is_smaller = code.jump_where(Comparison::Below, 1, 0);
                code.store(5, at, 1);
                code.land(is_smaller);
            }
            Total::Buckets { count, .. } => {
                let is_outside = code.jump_if_above(1, i32::from(count) - 1);
                code.with(ShiftLeft, 1, 3);
                code.set(2, Value(5));
                code.combine(Add, 2, 1);
                increment(code, 2, at);
                code.land(is_outside);
            }
        }
    }

    /// A witness that was dropped stands for nothing, so the next such hit must be one.
    pub fn forget_witness(&mut self, fold: &Fold) {
        let witness_at = self.witness_at();
        self.steps.code.load(0, MEMORY, witness_at);
        self.steps.code.exit_if_zero(0);
        self.call_locking(
            BPF_FUNC_map_delete_elem,
            &[Map(self.folds.table(fold)), Address(STACK, FOLD_KEY)],
        );
    }
}

fn increment(code: &mut Assembler, base: Register, offset: i16) {
    code.load(0, base, offset);
    code.with(Add, 0, 1);
    code.store(base, offset, 0);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gain_borrows_across_the_words_of_a_sum_and_keeps_the_greatest() {
        let totals = [Total::Sum(StepId::FALSE), Total::Greatest(StepId::FALSE)];
        let earlier = vec![7, 2, u64::MAX, 0, 50];
        assert_eq!(difference(&[7, 5, 9, 1, 50], Some(&earlier), &totals)[COUNT..], [3, 10, 0, 50]);
    }
}
