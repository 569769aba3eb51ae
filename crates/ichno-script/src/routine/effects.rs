//! From what a place's handlers may do, to its routine's guard and fold.

use std::collections::BTreeSet;

use ichno_capture::Arithmetic::*;
use ichno_capture::routine::{Builder, Comparison, Fold, KEY_WORDS, Step, StepId, Total};

use super::Planner;
use super::walk::Walk;
use crate::engine::Layout;
use crate::program::node::Statistic;

/// Samples below this are summed in the kernel, so their squares fit a word.
const LARGEST_SAMPLE: i64 = 1 << 32;
/// Of a fold's totals, so that its table stays small.
const TOTAL_WORDS: usize = 256;

/// An addition to a global, of which only the sum matters.
pub(super) struct Update {
    pub node: usize,
    pub global: usize,
    pub may: StepId,
    /// `None` where the key decides it.
    pub amount: Option<StepId>,
    pub is_sample: bool,
}

pub(super) struct Effects {
    /// It holds wherever a handler does anything.
    pub matters: StepId,
    /// It holds wherever a handler does more than update, or looks at what may have changed.
    pub is_alone: StepId,
    /// Each value that is read, with the condition on which reading it is an error.
    pub faults: Vec<(StepId, StepId)>,
    /// Two hits take the same way through the handlers if they agree on these values and these tests.
    pub key: BTreeSet<StepId>,
    pub tests: BTreeSet<StepId>,
    pub updates: Vec<Update>,
}

/// Where one update's sums are among the words of a fold's totals.
#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    pub node: usize,
    pub sum: Option<usize>,
    pub squares: Option<usize>,
    pub greatest: Option<usize>,
    /// It is kept inverted.
    pub least: Option<usize>,
    /// By histogram: the first word, the number of words, and the bucket that the first counts.
    pub buckets: Vec<(usize, usize, usize)>,
}

impl Default for Effects {
    fn default() -> Self {
        Self {
            matters: StepId::FALSE,
            is_alone: StepId::FALSE,
            faults: Default::default(),
            key: Default::default(),
            tests: Default::default(),
            updates: Default::default(),
        }
    }
}

impl Walk<'_> {
    /// Here the handler does something, if the condition holds.
    pub fn act(&mut self, condition: StepId) {
        let happens = self.code.and(self.way.may, condition);
        self.effects.matters = self.code.or(self.effects.matters, happens);
        self.send_alone(condition);
    }

    pub fn send_alone(&mut self, condition: StepId) {
        let happens = self.code.and(self.way.may, condition);
        self.effects.is_alone = self.code.or(self.effects.is_alone, happens);
    }
}

impl Effects {
    /// A test of memory that cannot be read decides nothing, so such a hit is delivered for its error.
    pub fn set_guard(&self, code: &mut Builder) {
        let stores = code.stores.iter().map(|(_, value)| *value);
        let is_tested = code.needed_by(stores.chain([self.matters]));
        code.guard = self.matters;
        for &(_, fault) in self.faults.iter().filter(|(value, _)| is_tested[value.index()]) {
            code.guard = code.or(code.guard, fault);
        }
    }

    pub fn set_fold(mut self, planner: &Planner<'_>, code: &mut Builder) -> Vec<Totals> {
        if self.updates.is_empty() || [StepId::TRUE, self.matters].contains(&self.is_alone) {
            return Vec::new();
        }
        let mut sums = Sums { code, totals: Vec::new(), words: 0 };
        let mut all = Vec::new();
        for update in &self.updates {
            let Some(amount) =
                update.amount.filter(|&amount| sums.code.constant_of(amount).is_none())
            else {
                continue;
            };
            // The engine tells updates apart only by their nodes.
            if self.updates.iter().filter(|other| other.node == update.node).count() > 1 {
                self.key.insert(amount);
            } else if update.is_sample {
                let limit = sums.code.constant(LARGEST_SAMPLE - 1);
                let is_large = sums.code.compare(Comparison::Below, limit, amount);
                let is_large = sums.code.and(update.may, is_large);
                self.is_alone = sums.code.or(self.is_alone, is_large);
                all.push(sums.of_sample(planner, update, amount));
            } else {
                all.push(Totals {
                    node: update.node,
                    sum: Some(sums.add(Total::Sum(amount))),
                    ..Totals::default()
                });
            }
        }
        let Sums { code, totals, words } = sums;
        let is_alone =
            self.faults.iter().fold(self.is_alone, |any, (_, fault)| code.or(any, *fault));
        let varies =
            |step: &StepId| !matches!(code.step(*step), Step::Constant(_) | Step::Setting(_));
        let mut key: Vec<_> = self.key.into_iter().filter(varies).collect();
        let tests: Vec<_> =
            self.tests.into_iter().filter(|test| varies(test) && *test != code.guard).collect();
        for tests in tests.chunks(64) {
            key.push(tests.iter().fold(StepId::FALSE, |bits, &test| {
                let shifted = code.with(ShiftLeft, bits, 1);
                code.or(shifted, test)
            }));
        }
        if key.len() <= KEY_WORDS && words <= TOTAL_WORDS {
            code.fold = Some(Fold { when: code.not(is_alone), key, totals });
        }
        all
    }
}

struct Sums<'a> {
    code: &'a mut Builder,
    totals: Vec<Total>,
    words: usize,
}

impl Sums<'_> {
    /// Returns its first word.
    fn add(&mut self, total: Total) -> usize {
        self.totals.push(total);
        self.words += total.words();
        self.words - total.words()
    }

    /// Only what the script asks of the statistic is kept.
    fn of_sample(&mut self, planner: &Planner<'_>, update: &Update, sample: StepId) -> Totals {
        use Statistic::*;
        let global = &planner.program.globals[update.global];
        let asked = &planner.usage.statistics[update.global];
        let wants =
            |any: &[Statistic]| !global.is_read || any.iter().any(|one| asked.contains(one));
        let inverted = self.code.with(Xor, sample, -1);
        let square = self.code.binary(Multiply, sample, sample);
        Totals {
            node: update.node,
            sum: wants(&[Sum, Average, Variance]).then(|| self.add(Total::Sum(sample))),
            squares: asked.contains(&Variance).then(|| self.add(Total::Sum(square))),
            greatest: wants(&[Max]).then(|| self.add(Total::Greatest(sample))),
            least: wants(&[Min]).then(|| self.add(Total::Greatest(inverted))),
            buckets: global.histograms.iter().map(|layout| self.buckets(layout, sample)).collect(),
        }
    }

    fn buckets(&mut self, layout: &Layout, sample: StepId) -> (usize, usize, usize) {
        let code = &mut *self.code;
        let (index, count, first) = match *layout {
            Layout::Logarithmic => (code.add(Step::BitLength(sample)), 33, layout.bucket(0)),
            Layout::Linear { start, step, buckets } => {
                let [start, step, last] =
                    [start, step, buckets as i64 - 2].map(|number| code.constant(number));
                let distance = code.binary(Subtract, sample, start);
                let steps = code.divide(distance, step);
                let is_inside = code.compare(Comparison::Below, steps, last);
                let steps = code.select(is_inside, steps, last);
                let index = code.with(Add, steps, 1);
                let is_below = code.compare(Comparison::Less, sample, start);
                (code.select(is_below, StepId::FALSE, index), buckets, 0)
            }
        };
        (self.add(Total::Buckets { index, count: count as u16 }), count, first)
    }
}
