//! Runs loops, jumps, `try` and calls on symbols.

use std::mem::{replace, take};

use ichno_capture::routine::StepId;

use super::symbol::{Symbol, Way};
use super::walk::{WORK, Walk};
use crate::diagnostic::Result;
use crate::plan::Opaque;
use crate::program::Body;
use crate::program::node::{Node, Op};

/// Of a loop whose turns are known beforehand.
const CERTAIN_TURNS: usize = 256;
/// A loop inside another gets this part of the turns.
const INNER_SHARE: usize = 4;
/// Calls in one another that are followed though they read nothing, and that are followed at all.
const IDLE_DEPTH: usize = 4;
const DEPTH: usize = 64;

impl Walk<'_> {
    /// Ends the current way, and returns it.
    fn leave(&mut self) -> Way {
        let way = self.way.clone();
        self.way.may = StepId::FALSE;
        way
    }

    pub fn statement(&mut self, node: &Node) -> Result<()> {
        let parts = &node.parts[..];
        match node.op {
            Op::Break => {
                let way = self.leave();
                self.jumps.breaks.push(way);
            }
            Op::Continue => {
                let way = self.leave();
                self.jumps.continues.push(way);
            }
            Op::Next | Op::Return => {
                let result = match parts.first() {
                    Some(value) => Some(self.value(value)?),
                    // In a function, `next` passes the call on, or is an error.
                    None if matches!(node.op, Op::Next) && !self.calls.is_empty() => {
                        self.act(StepId::TRUE);
                        Some(Symbol::COMPUTED)
                    }
                    None => None,
                };
                if let Some(result) = result {
                    *self.way.locals.last_mut().expect("a function has a result") = result;
                }
                let way = self.leave();
                self.jumps.exits.push(way);
            }
            Op::Try => self.attempt(parts)?,
            _ => self.repeat(node)?,
        }
        Ok(())
    }

    fn attempt(&mut self, parts: &[Node]) -> Result<()> {
        let before = self.way.clone();
        let [trying, catching] = self.split(None);
        self.way = trying.clone();
        self.run(&parts[0])?;
        let tried = replace(&mut self.way, catching.clone());

        // An error can come before or after each assignment.
        let mut counts = vec![0; tried.locals.len()];
        parts[0].visit(&mut |node| {
            for place in node.written() {
                if let Op::Local(local) = place.op {
                    counts[local] += 1;
                }
            }
        });
        for (local, count) in counts.into_iter().enumerate().filter(|(_, count)| *count > 0) {
            let both = [before.locals[local].clone(), tried.locals[local].clone()];
            self.way.locals[local] = match both {
                [old, new] if count == 1 && !tried.is_dead() => self.either(old, new, None),
                both => self.opaque(&both),
            };
        }
        let uses = self.planner.usage.of_node(&parts[0], false);
        self.shared.refuse(uses.sets.iter().chain(&uses.adds).copied());
        match parts.get(2).map(|place| &place.op) {
            Some(Op::Local(local)) => self.way.locals[*local] = Symbol::COMPUTED,
            Some(_) => self.act(StepId::TRUE),
            None => {}
        }
        self.run(&parts[1])?;
        let keeps_all = tried.keeps_all_of(&trying) && self.way.keeps_all_of(&catching);
        self.way = self.join(tried, self.way.clone(), None);
        if keeps_all {
            self.way.restore(&before);
        }
        Ok(())
    }

    fn repeat(&mut self, node: &Node) -> Result<()> {
        let is_for = matches!(node.op, Op::For);
        if is_for {
            self.run(&node.parts[0])?;
        }
        let before = self.way.clone();
        let exits = self.jumps.exits.len();
        let outer = (take(&mut self.jumps.breaks), take(&mut self.jumps.continues));
        if is_for && !self.is_late && self.planner.usage.of_node(node, false).follows_pointers {
            self.unroll(node)?;
        } else {
            self.summarize(node)?;
        }
        (self.jumps.breaks, self.jumps.continues) = outer;
        if self.jumps.exits.len() == exits && !self.way.is_dead() {
            self.way.restore(&before);
        }
        Ok(())
    }

    /// Goes through the body once, with nothing known of what the loop changes.
    fn summarize(&mut self, node: &Node) -> Result<()> {
        let parts = &node.parts[..];
        let is_for = matches!(node.op, Op::For);
        let repeated = if is_for { Vec::from_iter(&parts[1..]) } else { vec![node] };
        self.forget_written(&repeated, Opaque::Loop);
        self.loops.1 += 1;
        let heads = if is_for { vec![&parts[1]] } else { vec![&parts[0], &parts[2]] };
        for head in heads {
            let value = self.value(head)?;
            self.opaque(&[value]);
        }
        if !is_for && node.written().iter().any(|place| place.global().is_some()) {
            self.act(StepId::TRUE);
        }
        self.forget_written(&repeated, Opaque::Loop);
        let [inside, after] = self.split(None);
        self.way = inside;
        self.run(&parts[if is_for { 3 } else { 1 }])?;
        let continues = take(&mut self.jumps.continues);
        self.join_all(continues);
        if is_for {
            self.run(&parts[2])?;
        }
        // What the body leaves in its variables decides the later turns.
        for way in take(&mut self.jumps.breaks).into_iter().chain([self.way.clone()]) {
            self.way = way;
            self.forget_written(&repeated, Opaque::Loop);
        }
        self.loops.1 -= 1;
        self.way = after;
        Ok(())
    }

    fn unroll(&mut self, node: &Node) -> Result<()> {
        let [_, condition, step, body] = &node.parts[..] else { unreachable!("it was built so") };
        let before = self.way.clone();
        let whens = self.whens.len();
        let limit = if self.loops.0 == 0 { self.turns } else { self.turns.div_ceil(INNER_SHARE) };
        self.loops.0 += 1;
        for turn in 0.. {
            let value = self.value(condition)?;
            let test = self.test(value);
            let [going, leaving] = self.split(test);
            self.jumps.breaks.push(leaving);
            self.way = going;
            if self.way.is_dead() {
                break;
            } else if turn
                >= if self.way.keeps_all_of(&before) { CERTAIN_TURNS.max(limit) } else { limit }
            {
                self.cut();
                break;
            }
            self.whens.push(self.way.may);
            self.run(body)?;
            let continues = take(&mut self.jumps.continues);
            self.join_all(continues);
            self.run(step)?;
        }
        self.loops.0 -= 1;
        self.whens.truncate(whens);
        let breaks = take(&mut self.jumps.breaks);
        self.join_all(breaks);
        Ok(())
    }

    /// A hit that gets here is delivered, and the engine fails at the first thing that it then lacks.
    fn cut(&mut self) {
        self.act(StepId::TRUE);
        self.is_cut = true;
        self.way.may = StepId::FALSE;
    }

    pub fn call(&mut self, functions: &[usize], node: &Node) -> Result<Symbol> {
        let arguments = self.values(&node.parts)?;
        let mut results = Vec::new();
        for &function in functions.iter().filter(|_| !self.way.is_dead()).collect::<Vec<_>>() {
            // A call of several functions reaches the later ones only if the earlier pass it on.
            let before = self.way.clone();
            if !results.is_empty() {
                self.way = self.split(None)[0].clone();
                let uses = self.planner.usage.of_function(function);
                self.shared.refuse(uses.globals());
            }
            results.push(self.call_one(function, &arguments, node)?);
            self.way.restore(&before);
        }
        Ok(match &results[..] {
            [only] => only.clone(),
            all => self.opaque(all),
        })
    }

    fn call_one(&mut self, function: usize, arguments: &[Symbol], node: &Node) -> Result<Symbol> {
        let usage = &self.planner.usage;
        let body = &self.planner.program.functions[function];
        let uses = usage.of_function(function);
        let changes = uses.acts || !uses.sets.is_empty() || !uses.adds.is_empty();
        let again = self.calls.iter().filter(|(open, _)| *open == function).count();
        let is_idle =
            !changes && uses.reads.is_empty() && !uses.depends_on_hit && usage.gives_text[function];
        let is_too_deep = again > 0 || self.calls.len() >= IDLE_DEPTH || self.work > WORK / 2;
        if (!body.accesses && (is_idle || is_too_deep || self.is_late))
            || (self.is_late && again > 0)
        {
            self.shared.refuse(uses.globals());
            if changes {
                self.act(StepId::TRUE);
            } else if uses.depends_on_hit
                || uses.reads.iter().any(|&global| !usage.is_fixed[global])
            {
                self.send_alone(StepId::TRUE);
            }
            return Ok(self.opaque(arguments));
        } else if again >= self.turns.div_ceil(INNER_SHARE) || self.calls.len() >= DEPTH {
            self.cut();
            return Ok(StepId::FALSE.into());
        }
        self.calls.push((function, node.span));
        let result = self.body(body, arguments);
        self.calls.pop();
        result
    }

    /// Gives what it returns. All ways leave it again, so the current one is as wide as before.
    pub fn body(&mut self, body: &Body, arguments: &[Symbol]) -> Result<Symbol> {
        let before = self.way.clone();
        self.way.locals = arguments.to_vec();
        self.way.locals.resize(body.locals.len() + 1, StepId::FALSE.into());
        let outer = take(&mut self.jumps);
        self.run(&body.node)?;
        let exits = replace(&mut self.jumps, outer).exits;
        self.join_all(exits);
        let result = self.way.locals.pop().expect("it was added");
        self.way = Way { words: take(&mut self.way.words), ..before };
        Ok(result)
    }
}
