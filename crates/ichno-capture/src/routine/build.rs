//! Makes a routine. Equal steps are one, and what is known beforehand is worked out here.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};

use super::{Comparison, Context, Routine, Step, StepId, Total};
use crate::Arithmetic::{self, *};

pub struct Builder {
    routine: Routine,
    ids: HashMap<Step, StepId>,
    /// By step: its value is 0 or 1.
    is_flag: Vec<bool>,
}

impl Deref for Builder {
    type Target = Routine;

    fn deref(&self) -> &Routine {
        &self.routine
    }
}

impl DerefMut for Builder {
    fn deref_mut(&mut self) -> &mut Routine {
        &mut self.routine
    }
}

impl Default for Builder {
    fn default() -> Self {
        let routine = Routine {
            steps: Vec::new(),
            guard: StepId::FALSE,
            outputs: Vec::new(),
            saves: Vec::new(),
            saves_when: StepId::FALSE,
            stores: Vec::new(),
            stores_when: StepId::FALSE,
            membership: None,
            fold: None,
        };
        let mut builder = Self { routine, ids: HashMap::new(), is_flag: Vec::new() };
        builder.constant(0);
        builder.constant(1);
        builder
    }
}

impl Builder {
    /// The step that is equal to this one, if there is any.
    pub fn find(&self, step: Step) -> Option<StepId> {
        self.ids.get(&step).copied()
    }

    pub fn add(&mut self, step: Step) -> StepId {
        if let Some(known) = self.find(step) {
            return known;
        }
        let is_flag = |id: StepId| self.is_flag[id.index()];
        self.is_flag.push(match step {
            Step::Constant(0 | 1) | Step::IsMember(_) | Step::Compare(..) | Step::Failed(_) => true,
            Step::Binary(And, a, b) => is_flag(a) || is_flag(b),
            Step::Binary(Or | Xor, a, b) | Step::Select(_, a, b) => is_flag(a) && is_flag(b),
            _ => false,
        });
        let id = StepId(self.routine.steps.len() as u32);
        self.routine.steps.push(step);
        self.ids.insert(step, id);
        id
    }

    pub fn constant(&mut self, number: i64) -> StepId {
        self.add(Step::Constant(number))
    }

    pub fn binary(&mut self, operator: Arithmetic, a: StepId, b: StepId) -> StepId {
        let is_flag = self.is_flag[a.index()];
        match (operator, self.constant_of(a), self.constant_of(b)) {
            (_, Some(a), Some(b)) => self.constant(operator.apply(a, b)),
            (Add | Multiply | And | Or | Xor, Some(_), None) => self.binary(operator, b, a),
            (Multiply | And, _, Some(0)) => StepId::FALSE,
            (_, _, Some(0)) | (Multiply, _, Some(1)) => a,
            (And, _, Some(1)) if is_flag => a,
            (Or, _, Some(1)) if is_flag => StepId::TRUE,
            (And | Or, ..) if a == b => a,
            (Subtract, _, Some(number)) => self.with(Add, a, number.wrapping_neg()),
            (Add | Xor, _, Some(outer))
                if let Step::Binary(same, inner, other) = self.step(a)
                    && same == operator
                    && let Some(other) = self.constant_of(other) =>
            {
                self.with(operator, inner, operator.apply(other, outer))
            }
            _ => self.add(Step::Binary(operator, a, b)),
        }
    }

    pub fn with(&mut self, operator: Arithmetic, a: StepId, number: i64) -> StepId {
        let b = self.constant(number);
        self.binary(operator, a, b)
    }

    pub fn divide(&mut self, a: StepId, b: StepId) -> StepId {
        match (self.constant_of(a), self.constant_of(b)) {
            (_, Some(0)) => StepId::FALSE,
            (Some(a), Some(b)) => self.constant((a as u64 / b as u64) as i64),
            (_, Some(1)) => a,
            _ => self.add(Step::Divide(a, b)),
        }
    }

    pub fn compare(&mut self, comparison: Comparison, a: StepId, b: StepId) -> StepId {
        match (self.constant_of(a), self.constant_of(b)) {
            (Some(a), Some(b)) => self.constant(comparison.holds(a, b).into()),
            _ if a == b => self.constant((comparison == Comparison::Equal).into()),
            (_, Some(0)) if comparison == Comparison::Equal && self.is_flag[a.index()] => {
                self.with(Xor, a, 1)
            }
            _ => self.add(Step::Compare(comparison, a, b)),
        }
    }

    /// `condition` is 0 or 1.
    pub fn select(&mut self, condition: StepId, a: StepId, b: StepId) -> StepId {
        match (condition, a, b) {
            (StepId::TRUE, ..) => a,
            (StepId::FALSE, ..) => b,
            _ if a == b => a,
            (_, StepId::TRUE, StepId::FALSE) => condition,
            (_, StepId::FALSE, StepId::TRUE) => self.not(condition),
            _ => self.add(Step::Select(condition, a, b)),
        }
    }

    pub fn not(&mut self, a: StepId) -> StepId {
        self.compare(Comparison::Equal, a, StepId::FALSE)
    }

    /// It is 1 where `a` is not 0.
    pub fn truth(&mut self, a: StepId) -> StepId {
        let is_zero = self.not(a);
        self.not(is_zero)
    }

    pub fn and(&mut self, a: StepId, b: StepId) -> StepId {
        self.binary(And, a, b)
    }

    pub fn or(&mut self, a: StepId, b: StepId) -> StepId {
        self.binary(Or, a, b)
    }

    /// A condition here that holds wherever the other routine's does, and depends only on who the
    /// thread is. So a call's entry can tell whether its return may matter.
    pub fn loosen(&mut self, other: &Self, condition: StepId) -> StepId {
        // By step: its copy if it depends on nothing else, and a condition that it implies.
        let mut copies: Vec<(Option<StepId>, StepId)> = Vec::new();
        let is_needed = other.needed_by([condition]);
        for (index, mut step) in other.steps.iter().copied().enumerate().take(condition.index() + 1)
        {
            let is_fixed = match step {
                Step::Constant(_) | Step::Setting(_) | Step::Context(Context::Ids) => true,
                Step::IsMember(_) | Step::Binary(..) | Step::Compare(..) | Step::Select(..) => {
                    step.operands().all(|operand| copies[operand.index()].0.is_some())
                }
                _ => false,
            };
            copies.push(match step {
                _ if !is_needed[index] => (None, StepId::TRUE),
                _ if is_fixed => {
                    for operand in step.operands_mut().into_iter().flatten() {
                        *operand = copies[operand.index()].1;
                    }
                    let copy = self.add(step);
                    (Some(copy), copy)
                }
                Step::Binary(operator @ (And | Or), a, b)
                    if other.is_flag[a.index()] && other.is_flag[b.index()] =>
                {
                    (None, self.binary(operator, copies[a.index()].1, copies[b.index()].1))
                }
                _ => (None, StepId::TRUE),
            });
        }
        copies[condition.index()].1
    }

    /// The routine without the steps that nothing needs.
    pub fn finish(&self) -> Routine {
        let mut routine = self.routine.clone();
        let roots = routine.roots().into_iter().map(|root| *root);
        let is_needed = self.needed_by(roots.chain([StepId::FALSE, StepId::TRUE]));
        let mut ids = vec![StepId::FALSE; is_needed.len()];
        routine.steps.clear();
        for (index, mut step) in self.steps.iter().copied().enumerate() {
            if is_needed[index] {
                for operand in step.operands_mut().into_iter().flatten() {
                    *operand = ids[operand.index()];
                }
                ids[index] = StepId(routine.steps.len() as u32);
                routine.steps.push(step);
            }
        }
        for root in routine.roots() {
            *root = ids[root.index()];
        }
        routine
    }
}

impl Routine {
    fn roots(&mut self) -> Vec<&mut StepId> {
        let mut roots = vec![&mut self.guard, &mut self.saves_when, &mut self.stores_when];
        roots.extend(self.outputs.iter_mut().flat_map(|one| [&mut one.value, &mut one.fault]));
        roots.extend(&mut self.saves);
        roots.extend(self.stores.iter_mut().map(|(_, value)| value));
        roots.extend(self.membership.iter_mut().flat_map(|(pid, is_member)| [pid, is_member]));
        if let Some(fold) = &mut self.fold {
            roots.push(&mut fold.when);
            roots.extend(&mut fold.key);
            roots.extend(fold.totals.iter_mut().map(|total| match total {
                Total::Sum(step) | Total::Greatest(step) | Total::Buckets { index: step, .. } => {
                    step
                }
            }));
        }
        roots
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_known_leaves_no_step() {
        let mut builder = Builder::default();
        let argument = builder.add(Step::Register(0));
        let further = builder.with(Add, argument, 8);
        assert_eq!(builder.with(Subtract, further, 8), argument);
        let is_set = builder.truth(argument);
        assert_eq!(builder.truth(is_set), is_set);
        assert_eq!(builder.or(StepId::TRUE, is_set), StepId::TRUE);
        assert_ne!(builder.or(StepId::TRUE, argument), StepId::TRUE);
        assert_eq!(builder.finish().steps().len(), 2);
    }

    #[test]
    fn an_entry_gets_only_the_tests_of_its_thread() {
        let test = |builder: &mut Builder| {
            let ids = builder.add(Step::Context(Context::Ids));
            let target = builder.add(Step::Setting(0));
            builder.compare(Comparison::Equal, ids, target)
        };
        let mut exit = Builder::default();
        let result = exit.add(Step::Register(0));
        let has_failed = exit.compare(Comparison::Less, result, StepId::FALSE);
        let is_target = test(&mut exit);
        let both = exit.and(has_failed, is_target);
        let either = exit.or(has_failed, is_target);
        let neither = exit.not(both);
        let mut entry = Builder::default();
        let expected = [test(&mut entry), StepId::TRUE, StepId::TRUE];
        assert_eq!([both, either, neither].map(|guard| entry.loosen(&exit, guard)), expected);
    }
}
