//! What each handler and function may do, and so what each global is used for.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use crate::program::library::Library;
use crate::program::node::{Node, Op, Statistic};
use crate::program::{Handler, Program, Type, Types};
use crate::syntax::expression::Operator;
use crate::value::Value;

/// The arrays that can live in the kernel.
const THREAD_ARRAYS: usize = 8;

#[derive(Clone, Default)]
pub(super) struct Uses {
    pub reads: BTreeSet<usize>,
    pub sets: BTreeSet<usize>,
    /// It adds to these, and does not look at the result. The order of such runs is of no account.
    pub adds: BTreeSet<usize>,
    callees: BTreeSet<usize>,
    /// It prints or the like.
    pub acts: bool,
    exits: bool,
    pub depends_on_hit: bool,
    /// It reads through an address that it has computed.
    pub follows_pointers: bool,
}

pub(super) struct Usage {
    /// By function: what it does itself, and with all that it calls.
    own: Vec<Uses>,
    whole: Vec<OnceCell<Uses>>,
    pub handlers: Vec<Uses>,
    /// The rest is by global. A fixed one changes only in `begin`.
    pub is_fixed: Vec<bool>,
    pub is_text: Vec<bool>,
    /// No hit looks at it, so the kernel may sum up what is added to it.
    pub is_summable: Vec<bool>,
    pub statistics: Vec<Vec<Statistic>>,
    /// By function.
    pub gives_text: Vec<bool>,
    pub has_floats: bool,
}

/// Whether a node only adds to its place.
pub(super) fn only_adds(op: &Op) -> bool {
    matches!(
        op,
        Op::Sample | Op::Step { .. } | Op::Assign(Some(Operator::Add | Operator::Subtract))
    )
}

impl Uses {
    /// `is_used` says whether the node's value is.
    fn scan(&mut self, node: &Node, is_used: bool) {
        match &node.op {
            Op::Global(global) | Op::Element(global) | Op::In(global) => {
                self.reads.insert(*global);
            }
            Op::Call(functions) => self.callees.extend(functions),
            Op::Print { is_kept, .. } => self.acts |= !is_kept,
            Op::Library(function) => {
                self.acts |= function.acts();
                self.exits |= matches!(function, Library::Exit | Library::Abort);
                self.depends_on_hit |= function.depends_on_hit();
            }
            Op::Access(..) => self.follows_pointers |= !node.parts.is_empty(),
            _ => {}
        }
        for (index, part) in node.parts.iter().enumerate() {
            let is_written = node.written().iter().any(|place| std::ptr::eq(place, part));
            if let Some(global) = part.global().filter(|_| is_written) {
                if only_adds(&node.op) && !is_used { &mut self.adds } else { &mut self.sets }
                    .insert(global);
                for key in &part.parts {
                    self.scan(key, true);
                }
                continue;
            }
            let is_part_used = match node.op {
                Op::Block | Op::Try => false,
                Op::Choice => index == 0 || is_used,
                Op::For => index == 1,
                Op::Foreach { .. } => index != 1,
                _ => true,
            };
            self.scan(part, is_part_used);
        }
    }

    fn add(&mut self, other: &Self) {
        self.reads.extend(&other.reads);
        self.sets.extend(&other.sets);
        self.adds.extend(&other.adds);
        self.acts |= other.acts;
        self.exits |= other.exits;
        self.depends_on_hit |= other.depends_on_hit;
        self.follows_pointers |= other.follows_pointers;
    }

    pub fn globals(&self) -> impl Iterator<Item = usize> {
        self.reads.iter().chain(&self.sets).chain(&self.adds).copied()
    }
}

impl Usage {
    pub fn new(program: &Program, types: &mut Types) -> Self {
        let count = program.globals.len();
        let own = program.functions.iter().map(|body| {
            let mut uses = Uses::default();
            uses.scan(&body.node, false);
            uses
        });
        let mut is_text = |unknown| types.get(unknown) == Some(Type::Text);
        let mut usage = Self {
            own: own.collect(),
            whole: vec![OnceCell::new(); program.functions.len()],
            handlers: Vec::new(),
            is_fixed: vec![true; count],
            is_text: program.globals.iter().map(|global| is_text(global.value)).collect(),
            is_summable: program.globals.iter().map(|global| !global.wraps).collect(),
            statistics: vec![Vec::new(); count],
            gives_text: program.functions.iter().map(|body| is_text(body.result)).collect(),
            has_floats: false,
        };
        for handler in &program.handlers {
            usage.add_handler(handler);
        }
        for body in program.bodies() {
            body.node.visit(&mut |node| match node.op {
                Op::Statistic(statistic) | Op::Foreach { statistic, .. }
                    if let Some(global) = node.parts[0].global() =>
                {
                    usage.statistics[global].push(statistic);
                }
                Op::Constant(Value::Float(_))
                | Op::Library(Library::ParseFloat | Library::SquareRoot) => usage.has_floats = true,
                _ => {}
            });
        }
        usage
    }

    fn add_handler(&mut self, handler: &Handler) {
        let mut uses = self.of_node(&handler.body.node, false);
        for entry in &handler.entries {
            uses.add(&self.of_node(&entry.node, true));
        }
        let family = handler.point.family();
        if !["begin", "oneshot", "never"].contains(&family) {
            for &global in uses.sets.iter().chain(&uses.adds) {
                self.is_fixed[global] = false;
            }
        }
        // The kernel's sums are cut at the timers' times. No other handler can have them as of its own.
        if !["begin", "oneshot", "never", "end", "error", "timer"].contains(&family) {
            let is_hit = !["procfs", "__input"].contains(&family);
            for &global in uses.sets.iter().chain(uses.reads.iter().filter(|_| is_hit)) {
                self.is_summable[global] = false;
            }
            if uses.exits {
                self.is_summable.fill(false);
            }
        }
        self.handlers.push(uses);
    }

    pub fn of_function(&self, function: usize) -> &Uses {
        self.whole[function].get_or_init(|| {
            let mut all = Uses::default();
            let mut seen = BTreeSet::from([function]);
            let mut waiting = vec![function];
            while let Some(next) = waiting.pop() {
                all.add(&self.own[next]);
                waiting
                    .extend(self.own[next].callees.iter().filter(|&&callee| seen.insert(callee)));
            }
            all
        })
    }

    pub fn of_node(&self, node: &Node, is_used: bool) -> Uses {
        let mut uses = Uses::default();
        uses.scan(node, is_used);
        for callee in std::mem::take(&mut uses.callees) {
            uses.add(self.of_function(callee));
        }
        uses
    }

    /// The arrays that could live in the kernel, as far as can be told without following the handlers.
    pub fn thread_arrays(&self, program: &Program, others: &[usize]) -> Vec<usize> {
        let mut taken = BTreeSet::new();
        for &handler in others {
            let uses = &self.handlers[handler];
            // Scripts often clear their arrays at the end, which changes nothing.
            if ["end", "error"].contains(&program.point(handler).family()) {
                taken.extend(uses.reads.iter().chain(&uses.adds));
            } else {
                taken.extend(uses.globals());
            }
        }
        let is_fit = |&index: &usize| {
            let global = &program.globals[index];
            global.keys.as_ref().is_some_and(|keys| keys.len() == 1)
                && global.is_read
                && !self.is_fixed[index]
                && !self.is_text[index]
                && !taken.contains(&index)
        };
        (0..program.globals.len()).filter(is_fit).take(THREAD_ARRAYS).collect()
    }
}
