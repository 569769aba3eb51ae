//! What is known of a value, and of one way through a handler, before there is a hit.

use std::sync::Arc;

use ichno_capture::routine::StepId;

use super::walk::Walk;
use crate::plan::{CHOICES, Opaque, Term};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Number {
    pub step: StepId,
    /// The term whose type it has, so that `->` can follow it.
    pub typed: Option<Arc<Term>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Symbol {
    /// It is one of these.
    Numbers(Vec<Number>),
    Literal(Arc<[u8]>),
    /// A string, padded to whole words. Unless it `is_whole`, it may go on after them.
    Words {
        words: Vec<StepId>,
        is_whole: bool,
    },
    Opaque(Opaque),
}

impl From<StepId> for Symbol {
    fn from(step: StepId) -> Self {
        Self::Numbers(vec![Number { step, typed: None }])
    }
}

impl Symbol {
    pub const COMPUTED: Self = Self::Opaque(Opaque::Computed);

    /// Its step, if it has exactly one.
    pub fn step(&self) -> Option<StepId> {
        if let Self::Numbers(numbers) = self
            && let [only] = &numbers[..]
        {
            Some(only.step)
        } else {
            None
        }
    }
}

/// The ways that lead to one place in a handler.
#[derive(Clone, Debug)]
pub(super) struct Way {
    /// It holds for every hit that gets here.
    pub may: StepId,
    /// The opaque tests on the way, each with its outcome. Without any, `may` holds for no other hit.
    pub doubts: Vec<(u32, bool)>,
    /// A function's result comes last.
    pub locals: Vec<Symbol>,
    /// The thread's words.
    pub words: Vec<Symbol>,
}

impl Way {
    pub fn is_dead(&self) -> bool {
        self.may == StepId::FALSE
    }

    /// Whether no hit has left on the way from `earlier`.
    pub fn keeps_all_of(&self, earlier: &Self) -> bool {
        (self.may, self.doubts.len()) == (earlier.may, earlier.doubts.len())
    }

    pub fn restore(&mut self, earlier: &Self) {
        self.may = earlier.may;
        self.doubts.clone_from(&earlier.doubts);
    }
}

impl Walk<'_> {
    /// The ways on which a test holds and fails. `None` is an opaque test.
    pub fn split(&mut self, test: Option<StepId>) -> [Way; 2] {
        let mut ways = [self.way.clone(), self.way.clone()];
        self.work += self.way.locals.len();
        let Some(test) = test else {
            self.doubts += 1;
            ways[0].doubts.push((self.doubts, true));
            ways[1].doubts.push((self.doubts, false));
            return ways;
        };
        if !self.way.doubts.is_empty() {
            self.effects.tests.insert(test);
        }
        let opposite = self.code.not(test);
        ways[0].may = self.code.and(self.way.may, test);
        ways[1].may = self.code.and(self.way.may, opposite);
        ways
    }

    /// `test` holds on the first way and not on the second, if such a step is known.
    pub fn join(&mut self, a: Way, b: Way, test: Option<StepId>) -> Way {
        if a.is_dead() || b.is_dead() {
            return if a.is_dead() { b } else { a };
        }
        let overlap = a.doubts.iter().any(|&(id, outcome)| b.doubts.contains(&(id, !outcome)));
        let test = test.or((!overlap).then_some(a.may));
        let mut either = |a: Vec<Symbol>, b: Vec<Symbol>| -> Vec<_> {
            a.into_iter().zip(b).map(|(a, b)| self.either(a, b, test)).collect()
        };
        let locals = either(a.locals, b.locals);
        let words = either(a.words, b.words);
        let mut doubts = a.doubts;
        for doubt in b.doubts {
            doubts.extend((!doubts.contains(&doubt)).then_some(doubt));
        }
        Way { may: self.code.or(a.may, b.may), doubts, locals, words }
    }

    /// Makes the current way one of these, or itself.
    pub fn join_all(&mut self, ways: Vec<Way>) {
        for way in ways.into_iter().rev() {
            self.way = self.join(way, self.way.clone(), None);
        }
    }

    pub fn either(&mut self, a: Symbol, b: Symbol, test: Option<StepId>) -> Symbol {
        match (a, b, test) {
            (a, b, _) if a == b => a,
            (Symbol::Numbers(a), Symbol::Numbers(b), Some(test))
                if a.len() == 1 && b.len() == 1 =>
            {
                let a = &a[0];
                let b = &b[0];
                let step = self.code.select(test, a.step, b.step);
                Symbol::Numbers(vec![Number { step, typed: a.typed.clone().or(b.typed.clone()) }])
            }
            (Symbol::Numbers(mut all), Symbol::Numbers(more), _) => {
                self.effects.tests.extend(test);
                for number in more {
                    all.extend((!all.contains(&number)).then_some(number));
                }
                self.bounded(all)
            }
            (a, b, _) => {
                self.effects.tests.extend(test);
                self.opaque(&[a, b])
            }
        }
    }

    pub fn bounded(&mut self, numbers: Vec<Number>) -> Symbol {
        if numbers.len() > CHOICES {
            self.opaque(&[Symbol::Numbers(numbers)])
        } else {
            Symbol::Numbers(numbers)
        }
    }

    /// What only the engine can compute from these. Hits must then agree on them to be folded.
    pub fn opaque(&mut self, operands: &[Symbol]) -> Symbol {
        let mut reason = None;
        for operand in operands {
            match operand {
                Symbol::Numbers(numbers) => {
                    self.effects.key.extend(numbers.iter().map(|number| number.step))
                }
                Symbol::Words { words, .. } => self.effects.key.extend(words),
                Symbol::Literal(_) => {}
                Symbol::Opaque(own) => reason = reason.or(Some(*own)),
            }
        }
        Symbol::Opaque(reason.unwrap_or(Opaque::Computed))
    }

    /// The step that is 1 where the value is not 0, or `None` if it is opaque.
    pub fn test(&mut self, value: Symbol) -> Option<StepId> {
        let step = value.step();
        if step.is_none() {
            self.opaque(&[value]);
        }
        Some(self.code.truth(step?))
    }
}
