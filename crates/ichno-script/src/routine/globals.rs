//! Runs uses of globals on symbols. The kernel knows those that are fixed, and keeps some arrays itself.

use std::collections::BTreeSet;

use ichno_capture::routine::{Step, StepId};

use super::effects::Update;
use super::symbol::Symbol;
use super::usage::only_adds;
use super::walk::Walk;
use crate::diagnostic::Result;
use crate::plan::Opaque;
use crate::program::node::{Node, Op};
use crate::value::Value;

/// A number that the kernel is told once `begin` has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Setting {
    Target,
    /// What turns the kernel's time into the script's.
    Offset {
        is_of_day: bool,
    },
    Global(usize),
    /// One of the first two words of a string.
    Word(usize, usize),
}

/// What the routines of one script agree on.
pub(crate) struct Shared {
    pub settings: Vec<Setting>,
    /// Each has two of the thread's words: its element, and whether it has one.
    pub thread_arrays: Vec<usize>,
    /// Those of them that some handler uses in a way that the kernel cannot follow.
    pub(super) unfit: BTreeSet<usize>,
}

impl Shared {
    pub(super) fn new(thread_arrays: Vec<usize>) -> Self {
        Self { settings: Vec::new(), thread_arrays, unfit: BTreeSet::new() }
    }

    pub(super) fn refuse(&mut self, globals: impl IntoIterator<Item = usize>) {
        self.unfit.extend(globals.into_iter().filter(|global| self.thread_arrays.contains(global)));
    }
}

impl Walk<'_> {
    pub fn setting(&mut self, setting: Setting) -> StepId {
        let all = &mut self.shared.settings;
        let index = all.iter().position(|known| *known == setting).unwrap_or(all.len());
        all.extend((index == all.len()).then_some(setting));
        self.code.add(Step::Setting(index as u16))
    }

    /// The thread's word that stands for the place, which `node` uses.
    pub fn thread_word(&mut self, node: &Node, place: &Node, keys: &[Symbol]) -> Option<usize> {
        let (Op::Global(global) | Op::Element(global) | Op::In(global)) = place.op else {
            return None;
        };
        let index = self.shared.thread_arrays.iter().position(|&array| array == global)?;
        let is_own = matches!(keys, [key] if key.step() == Some(self.tid()));
        if is_own && !self.way.words.is_empty() && !matches!(node.op, Op::Sample) {
            return Some(2 * index);
        }
        self.shared.refuse([global]);
        None
    }

    pub fn read_global(&mut self, index: usize, node: &Node) -> Result<Symbol> {
        let keys = self.values(&node.parts)?;
        if let Some(word) = self.thread_word(node, node, &keys) {
            return Ok(self.way.words[word + usize::from(matches!(node.op, Op::In(_)))].clone());
        }
        let usage = &self.planner.usage;
        let global = &self.planner.program.globals[index];
        if !usage.is_fixed[index] {
            self.send_alone(StepId::TRUE);
        } else if matches!(node.op, Op::Global(_)) {
            let can_be_told =
                self.site.is_in_kernel() && !usage.has_floats && usage.statistics[index].is_empty();
            match &global.initial {
                Some(Value::Integer(number)) if !global.is_written => {
                    return Ok(self.constant(*number));
                }
                Some(Value::Text(text)) if !global.is_written => {
                    return Ok(Symbol::Literal(text.clone()));
                }
                _ if can_be_told && usage.is_text[index] => {
                    let words = [0, 1].map(|word| self.setting(Setting::Word(index, word)));
                    return Ok(Symbol::Words { words: words.into(), is_whole: false });
                }
                _ if can_be_told => return Ok(self.setting(Setting::Global(index)).into()),
                _ => {}
            }
        }
        self.opaque(&keys);
        Ok(Symbol::Opaque(Opaque::Global(index)))
    }

    pub fn change_global(
        &mut self,
        node: &Node,
        keys: &[Symbol],
        operand: Symbol,
        is_used: bool,
    ) -> Symbol {
        let global = node.parts[0].global().expect("it is a global's place");
        if is_used || !only_adds(&node.op) || !self.planner.usage.is_summable[global] {
            self.act(StepId::TRUE);
            let is_plain = matches!(node.op, Op::Assign(None) | Op::Sample);
            return if is_plain { operand } else { Symbol::Opaque(Opaque::Global(global)) };
        }
        self.opaque(keys);
        let amount = operand.step().filter(|_| self.loops.1 == 0 && !self.planner.usage.has_floats);
        if amount.is_none() {
            self.opaque(&[operand]);
        }
        let may = self.way.may;
        self.effects.matters = self.code.or(self.effects.matters, may);
        self.effects.tests.insert(may);
        let is_sample = matches!(node.op, Op::Sample);
        self.effects.updates.push(Update { node: node.identity(), global, may, amount, is_sample });
        StepId::FALSE.into()
    }
}
