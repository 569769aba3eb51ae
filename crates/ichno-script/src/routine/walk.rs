//! Runs expressions on symbols. `statements.rs` has loops and calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use ichno_capture::routine::{Builder, StepId};

use super::effects::Effects;
use super::globals::Shared;
use super::reads::{Found, Read};
use super::symbol::{Symbol, Way};
use super::{Planner, Site};
use crate::diagnostic::{Result, Span};
use crate::plan::Opaque;
use crate::program::node::{Node, Op};
use crate::syntax::expression::Operator;
use crate::value::Value;

/// The nodes and variables that are gone through for one place.
pub(super) const WORK: usize = 2_000_000;

/// Ways that have left by a jump, and wait for its target.
#[derive(Default)]
pub(super) struct Jumps {
    pub breaks: Vec<Way>,
    pub continues: Vec<Way>,
    /// By `return` or `next`.
    pub exits: Vec<Way>,
}

pub(super) struct Walk<'a> {
    pub planner: &'a Planner<'a>,
    pub shared: &'a mut Shared,
    pub site: &'a dyn Site,
    pub code: &'a mut Builder,
    pub effects: &'a mut Effects,
    /// At a return: the call's entry, and the operand of each `@entry`.
    pub entry: Option<(&'a dyn Site, &'a mut Builder)>,
    pub entries: &'a [Result<Option<Read>>],
    /// What `$$name` gives.
    pub name: Arc<[u8]>,
    /// The handler runs at no hit, so it reads memory itself.
    pub is_late: bool,
    /// Of a loop that is inside no other.
    pub turns: usize,

    pub way: Way,
    pub jumps: Jumps,
    /// By access.
    pub found: BTreeMap<usize, Found>,
    /// The conditions of the turns of unrolled loops so far. Each implies those before it.
    pub whens: Vec<StepId>,
    /// The open calls, each with its place.
    pub calls: Vec<(usize, Span)>,
    /// How many loops are open that are unrolled, and that are not.
    pub loops: (usize, usize),
    /// Some loop may go on after its last unrolled turn.
    pub is_cut: bool,
    pub doubts: u32,
    pub work: usize,
}

impl Walk<'_> {
    pub fn value(&mut self, node: &Node) -> Result<Symbol> {
        self.walk(node, true)
    }

    pub fn run(&mut self, node: &Node) -> Result<()> {
        self.walk(node, false).map(drop)
    }

    pub fn values(&mut self, nodes: &[Node]) -> Result<Vec<Symbol>> {
        nodes.iter().map(|node| self.value(node)).collect()
    }

    pub fn constant(&mut self, number: i64) -> Symbol {
        self.code.constant(number).into()
    }

    /// Where an error is shown: in the script, even if it is a tapset's function that fails.
    pub fn blame(&self, span: Span) -> Span {
        let calls = self.calls.iter().rev().map(|(_, call)| *call);
        [span].into_iter().chain(calls).find(|span| !span.is_embedded()).unwrap_or(span)
    }

    fn walk(&mut self, node: &Node, is_used: bool) -> Result<Symbol> {
        self.work += 1;
        if self.way.is_dead() {
            return Ok(StepId::FALSE.into());
        } else if self.work > WORK {
            return Err(self
                .blame(node.span)
                .says("this handler's loops and calls are too many to find what it reads"));
        }
        let parts = &node.parts[..];
        Ok(match &node.op {
            Op::Constant(Value::Integer(number)) => self.constant(*number),
            Op::Constant(Value::Text(text)) => Symbol::Literal(text.clone()),
            Op::Local(local) => self.way.locals[*local].clone(),
            Op::Global(global) | Op::Element(global) | Op::In(global) => {
                self.read_global(*global, node)?
            }
            Op::Assign(_) | Op::Step { .. } | Op::Sample | Op::Delete => {
                self.change(node, is_used)?
            }
            Op::Negate | Op::Invert => {
                let is_negated = matches!(node.op, Op::Negate);
                let left = self.constant(if is_negated { 0 } else { -1 });
                let right = self.value(&parts[0])?;
                self.operate(
                    if is_negated { Operator::Subtract } else { Operator::BitXor },
                    left,
                    right,
                )
            }
            Op::Not => {
                let value = self.value(&parts[0])?;
                self.operate(Operator::Equal, value, StepId::FALSE.into())
            }
            Op::Binary(operator @ (Operator::And | Operator::Or)) => {
                self.logic(*operator, parts)?
            }
            Op::Binary(operator) => {
                let left = self.value(&parts[0])?;
                let right = self.value(&parts[1])?;
                self.operate(*operator, left, right)
            }
            Op::Choice => {
                let condition = self.value(&parts[0])?;
                let test = self.test(condition);
                self.branch(test, [parts.get(1), parts.get(2)], is_used)?
            }
            Op::Block => {
                for part in parts.iter() {
                    self.run(part)?;
                }
                StepId::FALSE.into()
            }
            Op::Call(functions) => self.call(functions, node)?,
            Op::Library(function) => self.library(*function, parts)?,
            Op::Access(access, term) => self.access(*access, term, node)?,
            Op::Defined(access) => self.defined(*access, &parts[0])?,
            Op::Entry(index) => self.entry_value(*index)?,
            Op::Rescue { warns } => self.rescue(*warns, parts)?,
            Op::For
            | Op::Foreach { .. }
            | Op::Try
            | Op::Break
            | Op::Continue
            | Op::Next
            | Op::Return => {
                self.statement(node)?;
                StepId::FALSE.into()
            }
            op => {
                let operands = self.values(parts)?;
                if matches!(op, Op::Print { is_kept: false, .. }) {
                    self.act(StepId::TRUE);
                }
                self.opaque(&operands)
            }
        })
    }

    /// Follows each side on its own way, and joins them.
    pub fn branch(
        &mut self,
        test: Option<StepId>,
        sides: [Option<&Node>; 2],
        is_used: bool,
    ) -> Result<Symbol> {
        let before = self.way.clone();
        let mut ways = Vec::new();
        let mut keeps_all = true;
        for (start, side) in self.split(test).into_iter().zip(sides) {
            self.way = start.clone();
            let value = side.map_or(Ok(StepId::FALSE.into()), |side| self.walk(side, is_used))?;
            keeps_all &= self.way.keeps_all_of(&start);
            self.way.locals.push(if is_used { value } else { StepId::FALSE.into() });
            ways.push(self.way.clone());
        }
        let otherwise = ways.remove(1);
        self.way = self.join(ways.remove(0), otherwise, test);
        if keeps_all {
            self.way.restore(&before);
        }
        Ok(self.way.locals.pop().expect("it was pushed"))
    }

    fn logic(&mut self, operator: Operator, parts: &[Node]) -> Result<Symbol> {
        let first = self.value(&parts[0])?;
        let first = self.test(first);
        let is_and = operator == Operator::And;
        let goes_on = if is_and { first } else { first.map(|test| self.code.not(test)) };
        let second = self.branch(goes_on, [Some(&parts[1]), None], true)?;
        Ok(match (first, self.test(second)) {
            (Some(first), Some(second)) if is_and => self.code.and(first, second).into(),
            (Some(first), Some(second)) => self.code.or(first, second).into(),
            _ => {
                self.effects.tests.extend(first);
                Symbol::COMPUTED
            }
        })
    }

    /// The value of a local that is assigned or stepped, or of a global's place.
    fn change(&mut self, node: &Node, is_used: bool) -> Result<Symbol> {
        let place = &node.parts[0];
        let keys = self.values(&place.parts)?;
        let (operator, operand) = match node.op {
            Op::Step { by, .. } => (Some(Operator::Add), self.constant(by)),
            Op::Assign(operator) => (operator, self.value(&node.parts[1])?),
            Op::Sample => (None, self.value(&node.parts[1])?),
            _ => (None, StepId::FALSE.into()),
        };
        let word = match place.op {
            Op::Local(_) => None,
            _ => match self.thread_word(node, place, &keys) {
                None => return Ok(self.change_global(node, &keys, operand, is_used)),
                word => word,
            },
        };
        let old = match (word, &place.op) {
            (Some(word), _) => self.way.words[word].clone(),
            _ => self.value(place)?,
        };
        let new = match operator {
            Some(operator) => self.operate(operator, old.clone(), operand),
            None => operand,
        };
        if let Some(word) = word {
            self.way.words[word] = new.clone();
            self.way.words[word + 1] = self.constant((!matches!(node.op, Op::Delete)).into());
        } else if let Op::Local(local) = place.op {
            self.way.locals[local] = new.clone();
        }
        Ok(if matches!(node.op, Op::Step { is_after: true, .. }) { old } else { new })
    }

    /// Whatever these nodes write is unknown from here on.
    pub fn forget_written(&mut self, nodes: &[&Node], reason: Opaque) {
        for node in nodes {
            node.visit(&mut |node| {
                for place in node.written() {
                    if let Op::Local(local) = place.op {
                        let old =
                            std::mem::replace(&mut self.way.locals[local], Symbol::Opaque(reason));
                        self.opaque(&[old]);
                    }
                }
            });
            let uses = self.planner.usage.of_node(node, true);
            self.shared.refuse(uses.sets.iter().chain(&uses.adds).copied());
        }
    }
}
