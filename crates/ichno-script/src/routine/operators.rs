//! Runs operators and the library's functions on symbols.

use ichno_capture::Arithmetic::{self, *};
use ichno_capture::routine::{Comparison, Context, Step, StepId};

use super::globals::Setting;
use super::symbol::{Number, Symbol};
use super::walk::Walk;
use crate::diagnostic::Result;
use crate::program::library::Library;
use crate::program::node::Node;
use crate::syntax::expression::Operator;

impl Walk<'_> {
    pub fn operate(&mut self, operator: Operator, left: Symbol, right: Symbol) -> Symbol {
        if let (Symbol::Numbers(left), Symbol::Numbers(right)) = (&left, &right)
            && operator != Operator::Join
        {
            let mut all = Vec::new();
            for (a, b) in left.iter().flat_map(|a| right.iter().map(move |b| (a.step, b.step))) {
                let number = Number { step: self.calculate(operator, a, b), typed: None };
                all.extend((!all.contains(&number)).then_some(number));
            }
            return self.bounded(all);
        }
        let is_equality = matches!(operator, Operator::Equal | Operator::NotEqual);
        match is_equality.then(|| self.are_equal(&left, &right)).flatten() {
            Some(test) if operator == Operator::Equal => test.into(),
            Some(test) => self.code.not(test).into(),
            None => self.opaque(&[left, right]),
        }
    }

    fn calculate(&mut self, operator: Operator, a: StepId, b: StepId) -> StepId {
        let (comparison, pair, is_negated) = match operator {
            Operator::Equal => (Comparison::Equal, (a, b), false),
            Operator::NotEqual => (Comparison::Equal, (a, b), true),
            Operator::Less => (Comparison::Less, (a, b), false),
            Operator::GreaterOrEqual => (Comparison::Less, (a, b), true),
            Operator::Greater => (Comparison::Less, (b, a), false),
            Operator::LessOrEqual => (Comparison::Less, (b, a), true),
            Operator::Divide => return self.quotient(a, b),
            Operator::Remainder => {
                let quotient = self.quotient(a, b);
                let product = self.code.binary(Multiply, quotient, b);
                return self.code.binary(Subtract, a, product);
            }
            _ => {
                let operator = arithmetic(operator);
                let b = if matches!(operator, ShiftLeft | ShiftRight) {
                    self.code.with(And, b, 63)
                } else {
                    b
                };
                return self.code.binary(operator, a, b);
            }
        };
        let holds = self.code.compare(comparison, pair.0, pair.1);
        if is_negated { self.code.not(holds) } else { holds }
    }

    /// The kernel divides only numbers without a sign.
    fn quotient(&mut self, a: StepId, b: StepId) -> StepId {
        let is_by_zero = self.code.not(b);
        self.act(is_by_zero);
        let code = &mut *self.code;
        let [sign_of_a, sign_of_b] = [a, b].map(|number| code.with(ShiftRight, number, 63));
        let sign = code.binary(Xor, sign_of_a, sign_of_b);
        let mut negate_if = |number, sign| {
            let inverted = code.binary(Xor, number, sign);
            code.binary(Subtract, inverted, sign)
        };
        let sizes = [negate_if(a, sign_of_a), negate_if(b, sign_of_b)];
        let size = code.divide(sizes[0], sizes[1]);
        let inverted = code.binary(Xor, size, sign);
        code.binary(Subtract, inverted, sign)
    }

    fn words(&mut self, text: &Symbol) -> Option<(Vec<StepId>, bool)> {
        match text {
            Symbol::Words { words, is_whole } => Some((words.clone(), *is_whole)),
            Symbol::Literal(text) if !text.contains(&0) => {
                let word =
                    |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | i64::from(byte));
                let padded = [text, &[0][..]].concat();
                Some((
                    padded.chunks(8).map(|bytes| self.code.constant(word(bytes))).collect(),
                    true,
                ))
            }
            _ => None,
        }
    }

    fn are_equal(&mut self, left: &Symbol, right: &Symbol) -> Option<StepId> {
        let (mut a, is_a_whole) = self.words(left)?;
        let (mut b, is_b_whole) = self.words(right)?;
        // The start of a string decides only if the other one ends within it.
        if !(is_a_whole || (is_b_whole && b.len() <= a.len()))
            || !(is_b_whole || a.len() <= b.len())
        {
            return None;
        }
        let length = a.len().max(b.len());
        a.resize(length, StepId::FALSE);
        b.resize(length, StepId::FALSE);
        let mut differences = StepId::FALSE;
        for (a, b) in a.into_iter().zip(b) {
            let difference = self.code.binary(Xor, a, b);
            differences = self.code.or(differences, difference);
        }
        Some(self.code.not(differences))
    }

    pub fn tid(&mut self) -> StepId {
        let ids = self.code.add(Step::Context(Context::Ids));
        self.code.with(And, ids, u32::MAX.into())
    }

    fn pid(&mut self) -> StepId {
        let ids = self.code.add(Step::Context(Context::Ids));
        self.code.with(ShiftRightUnsigned, ids, 32)
    }

    pub fn short_text(&mut self, text: StepId) -> Symbol {
        let count = self.code.step(text).words() as u8;
        let words = (0..count).map(|index| self.code.add(Step::Word(text, index))).collect();
        Symbol::Words { words, is_whole: true }
    }

    pub fn library(&mut self, function: Library, parts: &[Node]) -> Result<Symbol> {
        let operands = self.values(parts)?;
        let steps: Option<Vec<_>> = operands.iter().map(Symbol::step).collect();
        let is_in_kernel = self.site.is_in_kernel();
        Ok(match (function, steps.as_deref()) {
            (Library::Tid, _) => self.tid().into(),
            (Library::Pid, _) => self.pid().into(),
            (Library::Cpu, _) => self.code.add(Step::Context(Context::Cpu)).into(),
            (Library::Name, _) => {
                let name = self.code.add(Step::Context(Context::Name));
                self.short_text(name)
            }
            (Library::SiteName, _) => Symbol::Literal(self.name.clone()),
            (Library::PageSize, _) => self.constant(rustix::param::page_size() as i64),
            (Library::OwnPid, _) => self.constant(std::process::id().into()),
            (Library::Target, _) if is_in_kernel => self.setting(Setting::Target).into(),
            (Library::Clock { is_of_day, power }, _) if is_in_kernel => {
                let stamp = self.code.add(Step::Context(Context::Time));
                let offset = self.setting(Setting::Offset { is_of_day });
                let time = self.code.binary(Add, stamp, offset);
                let unit = self.code.constant(10_i64.pow(power.into()));
                self.code.divide(time, unit).into()
            }
            (Library::IsInTarget, Some(&[pid])) if is_in_kernel => {
                self.code.add(Step::IsMember(pid)).into()
            }
            (Library::JoinTarget, Some(&[pid, is_member])) if is_in_kernel => {
                let is_member = self.code.truth(is_member);
                self.code.membership = Some((pid, is_member));
                let was_member = self.code.add(Step::IsMember(pid));
                let concerns_target = self.code.or(is_member, was_member);
                self.act(concerns_target);
                StepId::FALSE.into()
            }
            (Library::Symbol { is_in_kernel: false, .. }, _) => {
                let pid = self.pid();
                self.opaque(&[pid.into()]);
                self.opaque(&operands)
            }
            (Library::Assert, _) if let Some(holds) = operands[0].step() => {
                let fails = self.code.not(holds);
                self.act(fails);
                StepId::FALSE.into()
            }
            _ => {
                if function.acts() {
                    self.act(StepId::TRUE);
                } else if function.depends_on_hit() {
                    self.send_alone(StepId::TRUE);
                }
                self.opaque(&operands)
            }
        })
    }
}

fn arithmetic(operator: Operator) -> Arithmetic {
    operator.arithmetic().expect("the other operators are handled before")
}
