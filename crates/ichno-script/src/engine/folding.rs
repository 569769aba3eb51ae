//! Adds what the kernel has summed up. The first hit of each kind runs its handlers as any other does,
//! and the engine notes which cells it has added to. The kernel's sums then go to the same cells.

use std::sync::Arc;

use foldhash::HashMap;

use ichno_capture::routine::Folded;

use super::arrays::{Cell, Keys};
use super::evaluate::Run;
use super::statistics::Batch;
use super::{Engine, Host, State};
use crate::diagnostic::Span;
use crate::program::node::{Node, Op};
use crate::program::{Global, Program};
use crate::routine::Totals;
use crate::syntax::expression::Operator;
use crate::value::Value;

struct Addition {
    node: usize,
    span: Span,
    global: usize,
    keys: Keys,
    amount: Value,
    is_subtracted: bool,
    is_sample: bool,
}

#[derive(Default)]
pub(super) struct Witnesses {
    /// While a witness runs.
    current: Option<Vec<Addition>>,
    all: HashMap<u64, (Vec<Addition>, Arc<[Totals]>)>,
}

impl Witnesses {
    #[inline(always)]
    pub fn is_running(&self) -> bool {
        self.current.is_some()
    }

    pub fn begin(&mut self) {
        self.current = Some(Vec::new());
    }

    pub fn end(&mut self, witness: u64, totals: Arc<[Totals]>) {
        self.all.extend(self.current.take().map(|additions| (witness, (additions, totals))));
    }
}

impl Run<'_> {
    /// `node` adds `amount` to its place, whose keys are on the stack from `start`.
    #[inline(always)]
    pub fn note_addition(&mut self, node: &Node, start: usize, amount: &Value) {
        if self.state.witnesses.is_running() {
            self.note_witnessed(node, start, amount);
        }
    }

    #[cold]
    fn note_witnessed(&mut self, node: &Node, start: usize, amount: &Value) {
        let State { witnesses, stack, kernel_arrays, .. } = &mut *self.state;
        if let Some((additions, global)) = witnesses.current.as_mut().zip(node.parts[0].global())
            && !kernel_arrays.contains(&global)
        {
            additions.push(Addition {
                node: node.identity(),
                span: node.span,
                global,
                keys: stack[start..].into(),
                amount: amount.clone(),
                is_subtracted: matches!(node.op, Op::Assign(Some(Operator::Subtract))),
                is_sample: matches!(node.op, Op::Sample),
            });
        }
    }
}

impl Engine<'_> {
    pub(super) fn add_folded(&mut self, time: i64, host: &mut dyn Host) {
        if self.state.witnesses.all.is_empty() {
            return;
        }
        let Self { program, state, .. } = self;
        let mut witnesses = std::mem::take(&mut state.witnesses.all);
        let mut failure = None;
        host.folded(time, &mut |folded| {
            let Some((additions, totals)) = witnesses.get(&folded.witness) else { return false };
            for addition in additions.iter().filter(|_| folded.count > 0) {
                let own = totals.iter().find(|totals| totals.node == addition.node);
                if let Err(size) = addition.repeat(program, state, folded, own) {
                    failure.get_or_insert_with(|| {
                        addition.span.says(program.globals[addition.global].full(size))
                    });
                }
            }
            if folded.is_last {
                witnesses.remove(&folded.witness);
            }
            true
        });
        state.witnesses.all = witnesses;
        if let Some(failure) = failure {
            self.fail(failure);
        }
    }
}

impl Addition {
    /// The error is the size of a full array.
    fn repeat(
        &self,
        program: &Program,
        state: &mut State,
        folded: &Folded<'_>,
        totals: Option<&Totals>,
    ) -> Result<(), usize> {
        let new = || {
            if self.is_sample { Cell::Statistics(Box::default()) } else { Cell::Value(Value::ZERO) }
        };
        state.globals[self.global].update(&self.keys, new, |cell| match (cell, &self.amount) {
            (Cell::Statistics(all), &Value::Integer(sample)) => {
                let global = &program.globals[self.global];
                all.add_batch(&batch(global, sample, folded, totals), &global.histograms);
            }
            (Cell::Value(Value::Integer(sum)), &Value::Integer(amount)) => {
                let summed =
                    totals.and_then(|totals| totals.sum).map(|at| folded.totals[at] as i64);
                let amount = summed.unwrap_or(amount.wrapping_mul(folded.count as i64));
                *sum = if self.is_subtracted {
                    sum.wrapping_sub(amount)
                } else {
                    sum.wrapping_add(amount)
                };
            }
            // Floats round at each addition.
            (Cell::Value(sum), amount) => {
                let amount = if self.is_subtracted { -amount.float() } else { amount.float() };
                *sum = Value::Float((0..folded.count).fold(sum.float(), |sum, _| sum + amount));
            }
            (Cell::Statistics(_), _) => unreachable!("a sample is an integer"),
        })
    }
}

/// What the kernel has not summed is either the same for every hit, or never looked at.
fn batch(global: &Global, sample: i64, folded: &Folded<'_>, totals: Option<&Totals>) -> Batch {
    let mut batch = Batch::repeated(sample, folded.count, &global.histograms);
    let Some(totals) = totals else { return batch };
    let words = folded.totals;
    let wide = |at: usize| u128::from(words[at]) | u128::from(words[at + 1]) << 64;
    batch.sum = totals.sum.map_or(batch.sum, |at| wide(at) as i128);
    batch.squares = totals.squares.map_or(batch.squares, |at| wide(at).into());
    batch.max = totals.greatest.map_or(sample, |at| words[at] as i64);
    batch.min = totals.least.map_or(sample, |at| !words[at] as i64);
    let counts =
        |&(at, count, first): &(usize, usize, usize)| (first, words[at..at + count].to_vec());
    batch.buckets = totals.buckets.iter().map(counts).collect();
    batch
}
