//! Follows values through a handler, to find every term that each access may stand for.

use std::collections::BTreeMap;

use super::{Target, Term};
use crate::diagnostic::{Result, Span};
use crate::program::node::{Node, Op};
use crate::program::{Body, Program};
use crate::syntax::expression::Operator;
use crate::value::Value;

/// The terms that one value may be.
pub(crate) const CHOICES: usize = 8;
const TERM_SIZE: usize = 64;
const STEPS: usize = 10_000_000;
/// Calls that are followed, in one another.
const DEPTH: usize = 8;

/// Why a value cannot be known before the handler runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Opaque {
    Global(usize),
    Loop,
    Computed,
}

/// The terms that a value may be.
pub(super) type Maybe = Result<Vec<Term>, Opaque>;

/// Each term with the inputs that lead to it.
type Choices = Vec<(Vec<Term>, Term)>;

pub(super) enum Found {
    Terms(Choices),
    List(Term),
    /// A group or a whole.
    Whole(Term),
    Defined(bool),
}

pub(super) struct Flow<'a> {
    program: &'a Program,
    target: &'a mut dyn Target,
    entries: &'a [Maybe],
    pub found: BTreeMap<usize, (Span, Found)>,
    locals: Vec<Maybe>,
    results: Maybe,
    /// In a `try`, which any statement may leave, a variable may also keep its earlier values.
    is_tentative: bool,
    calls: Vec<usize>,
    steps: usize,
}

fn constant(number: i64) -> Maybe {
    Ok(vec![Term::Constant(number)])
}

fn either(a: Maybe, b: Maybe) -> Maybe {
    let mut all = a?;
    let more = b?;
    for term in more {
        all.extend((!all.contains(&term)).then_some(term));
    }
    if all.len() > CHOICES { Err(Opaque::Computed) } else { Ok(all) }
}

fn truth(value: &Maybe) -> Option<bool> {
    if let Ok([Term::Constant(number)]) = value.as_deref() { Some(*number != 0) } else { None }
}

fn combine(operator: Operator, left: Maybe, right: Maybe) -> Maybe {
    let Some(operator) = operator.arithmetic() else {
        return left.and(right).and(Err(Opaque::Computed));
    };
    let left = left?;
    let right = right?;
    let mut pairs = left.iter().flat_map(|a| right.iter().map(move |b| (a, b)));
    pairs.try_fold(Vec::new(), |all, pair| {
        let mut term = match pair {
            (Term::Constant(a), Term::Constant(b)) => Term::Constant(operator.apply(*a, *b)),
            (a, b) => Term::Binary(operator, a.clone().into(), b.clone().into()),
        };
        either(
            Ok(all),
            if term.size() > TERM_SIZE { Err(Opaque::Computed) } else { Ok(vec![term]) },
        )
    })
}

impl<'a> Flow<'a> {
    pub fn new(program: &'a Program, target: &'a mut dyn Target, entries: &'a [Maybe]) -> Self {
        Self {
            program,
            target,
            entries,
            found: Default::default(),
            locals: Default::default(),
            results: Ok(Vec::new()),
            is_tentative: false,
            calls: Default::default(),
            steps: 0,
        }
    }

    /// Gives the value of its expression, or those that it returns.
    pub fn body(&mut self, body: &Body, mut locals: Vec<Maybe>) -> Result<Maybe> {
        locals.resize(body.locals.len(), constant(0));
        let outer = (
            std::mem::replace(&mut self.locals, locals),
            std::mem::replace(&mut self.results, Ok(Vec::new())),
        );
        let value = self.walk(&body.node)?;
        let results = std::mem::replace(&mut self.results, outer.1);
        self.locals = outer.0;
        let last = if matches!(body.node.op, Op::Block) {
            body.node.parts.last()
        } else {
            Some(&body.node)
        };
        Ok(match last.map(|last| &last.op) {
            _ if self.calls.is_empty() => value,
            Some(Op::Return) => results,
            _ => either(results, constant(0)),
        })
    }

    fn set(&mut self, place: &Node, value: Maybe) {
        if let Op::Local(local) = place.op {
            let earlier =
                if self.is_tentative { self.locals[local].clone() } else { Ok(Vec::new()) };
            self.locals[local] = either(earlier, value);
        }
    }

    /// Walks one of two paths, or both if the condition is not known.
    fn branch(
        &mut self,
        condition: Option<bool>,
        then: Option<&Node>,
        otherwise: Option<&Node>,
    ) -> Result<Maybe> {
        let walk = |flow: &mut Self, node: Option<&Node>| {
            node.map_or(Ok(constant(0)), |node| flow.walk(node))
        };
        if let Some(condition) = condition {
            return walk(self, if condition { then } else { otherwise });
        }
        self.steps += self.locals.len();
        let before = self.locals.clone();
        let first = walk(self, then)?;
        let after = std::mem::replace(&mut self.locals, before);
        let second = walk(self, otherwise)?;
        let both = std::mem::take(&mut self.locals).into_iter().zip(after);
        self.locals = both.map(|(a, b)| either(a, b)).collect();
        Ok(either(first, second))
    }

    fn forget_written(&mut self, nodes: &[Node]) {
        for node in nodes {
            node.visit(&mut |node| {
                for place in node.written().iter() {
                    self.set(place, Err(Opaque::Loop));
                }
            });
        }
    }

    fn walk(&mut self, node: &Node) -> Result<Maybe> {
        self.steps += 1;
        let parts = &node.parts[..];
        Ok(match &node.op {
            Op::Constant(Value::Integer(number)) => constant(*number),
            Op::Local(local) => self.locals[*local].clone(),
            Op::Entry(index) => {
                let entry = |term: Term| {
                    if let Term::Constant(_) = term { term } else { Term::Entry(term.into()) }
                };
                let value = self.entries.get(*index).cloned().unwrap_or(Err(Opaque::Computed));
                value.map(|terms| terms.into_iter().map(entry).collect())
            }
            Op::Assign(operator) => {
                let old = self.walk(&parts[0])?;
                let mut value = self.walk(&parts[1])?;
                if let Some(operator) = operator {
                    value = combine(*operator, old, value);
                }
                self.set(&parts[0], value.clone());
                value
            }
            Op::Step { by, is_after } => {
                let old = self.walk(&parts[0])?;
                let new = combine(Operator::Add, old.clone(), constant(*by));
                self.set(&parts[0], new.clone());
                if *is_after { old } else { new }
            }
            Op::Delete if matches!(parts[0].op, Op::Local(_)) => {
                self.set(&parts[0], constant(0));
                constant(0)
            }
            Op::Negate => combine(Operator::Subtract, constant(0), self.walk(&parts[0])?),
            Op::Invert => combine(Operator::BitXor, constant(-1), self.walk(&parts[0])?),
            Op::Not => truth(&self.walk(&parts[0])?)
                .map_or(Err(Opaque::Computed), |is| constant((!is).into())),
            Op::Binary(operator @ (Operator::And | Operator::Or)) => {
                let first = truth(&self.walk(&parts[0])?);
                let decides = *operator == Operator::Or;
                let second =
                    truth(&self.branch(first.map(|is| is != decides), Some(&parts[1]), None)?);
                let known = first.and_then(|is| if is == decides { first } else { second });
                known.map_or(Err(Opaque::Computed), |is| constant(is.into()))
            }
            Op::Binary(operator) => {
                combine(*operator, self.walk(&parts[0])?, self.walk(&parts[1])?)
            }
            Op::Choice => {
                let condition = truth(&self.walk(&parts[0])?);
                self.branch(condition, parts.get(1), parts.get(2))?
            }
            Op::Rescue { .. } => {
                either(self.walk(&parts[0])?, self.branch(None, parts.get(1), None)?)
            }
            Op::For | Op::Foreach { .. } => {
                let (start, rest) = parts.split_at(usize::from(matches!(node.op, Op::For)));
                for start in start {
                    _ = self.walk(start)?;
                }
                for place in node.written().iter() {
                    self.set(place, Err(Opaque::Loop));
                }
                for part in rest {
                    self.forget_written(rest);
                    self.walk(part).map(drop)?;
                }
                self.forget_written(rest);
                constant(0)
            }
            Op::Try => {
                let outer = std::mem::replace(&mut self.is_tentative, true);
                self.walk(&parts[0]).map(drop)?;
                self.is_tentative = outer;
                self.branch(None, parts.get(1), None)?
            }
            Op::Return => {
                let value = self.branch(Some(true), parts.first(), None)?;
                self.results = either(self.results.clone(), value);
                constant(0)
            }
            Op::Call(functions) => self.call(functions, node)?,
            Op::Access(access, term) => self.access(*access, term, node)?,
            Op::Defined(access) => {
                let Op::Access(_, term) = &parts[0].op else { return Ok(constant(1)) };
                let terms = self.terms(term, &parts[0])?;
                let is_defined = terms.is_ok_and(|terms| {
                    terms.iter().all(|(_, term)| {
                        matches!(term, Term::Group(_) | Term::Whole { .. }) || self.target.has(term)
                    })
                });
                self.found.insert(*access, (node.span, Found::Defined(is_defined)));
                constant(is_defined.into())
            }
            _ => {
                for part in parts {
                    _ = self.walk(part)?;
                }
                Err(node.global().map_or(Opaque::Computed, Opaque::Global))
            }
        })
    }

    fn call(&mut self, functions: &[usize], node: &Node) -> Result<Maybe> {
        let arguments =
            node.parts.iter().map(|part| self.walk(part)).collect::<Result<Vec<_>>>()?;
        let mut results = Ok(Vec::new());
        let outer = std::mem::take(&mut self.is_tentative);
        for &function in functions {
            let body = &self.program.functions[function];
            if self.steps > STEPS || self.calls.len() > 8 * DEPTH {
                return Err(node
                    .span
                    .says("this handler's calls are too many to find what it reads"));
            }
            // Recursion is a loop: it is followed once more, with nothing known.
            let value = match self.calls.iter().filter(|&&open| open == function).count() {
                _ if !body.accesses && self.calls.len() >= DEPTH / 4 => Err(Opaque::Computed),
                2.. => Err(Opaque::Loop),
                again => {
                    let known = if again == 0 {
                        arguments.clone()
                    } else {
                        vec![Err(Opaque::Loop); arguments.len()]
                    };
                    self.calls.push(function);
                    let value = self.body(body, known)?;
                    self.calls.pop();
                    value
                }
            };
            results = either(results, value);
        }
        self.is_tentative = outer;
        Ok(results)
    }

    /// What `term` may stand for, with the inputs that lead to each.
    fn terms(&mut self, term: &Term, node: &Node) -> Result<Result<Choices, Opaque>> {
        let mut all = Ok(vec![Vec::new()]);
        for input in &node.parts {
            let choices = self.walk(input)?;
            all = all.and_then(|all: Vec<Vec<Term>>| {
                let choices = choices?;
                let longer = |head: &Vec<Term>| {
                    choices
                        .iter()
                        .map(|next| [&head[..], std::slice::from_ref(next)].concat())
                        .collect::<Vec<_>>()
                };
                Some(all.iter().flat_map(longer).collect::<Vec<_>>())
                    .filter(|all| all.len() <= CHOICES)
                    .ok_or(Opaque::Computed)
            });
        }
        let filled = |inputs: Vec<Term>| {
            let mut term = term.clone();
            term.fill(&inputs, &|name| self.target.is_of_entry(name));
            (inputs, term)
        };
        Ok(all.map(|all| all.into_iter().map(filled).collect()))
    }

    fn access(&mut self, access: usize, term: &Term, node: &Node) -> Result<Maybe> {
        let whole = match term {
            Term::Group(_) | Term::Whole { .. } if node.parts.is_empty() => {
                Some(Found::Whole(term.clone()))
            }
            Term::Element(list, index)
                if **index == Term::Input(0) && self.target.is_list(list) =>
            {
                self.walk(&node.parts[0]).map(drop)?;
                Some(Found::List((**list).clone()))
            }
            _ => None,
        };
        if let Some(found) = whole {
            self.found.insert(access, (node.span, found));
            return Ok(Err(Opaque::Computed));
        }
        let terms = self
            .terms(term, node)?
            .map_err(|opaque| node.span.says(opaque.refusal(self.program)))?;
        let values = terms.iter().map(|(_, term)| term.clone()).collect();
        if let (_, Found::Terms(known)) =
            self.found.entry(access).or_insert((node.span, Found::Terms(Vec::new())))
        {
            for new in terms {
                known.extend((!known.contains(&new)).then_some(new));
            }
        }
        Ok(either(Ok(Vec::new()), Ok(values)))
    }
}

impl Opaque {
    pub fn refusal(self, program: &Program) -> String {
        let why = "probes capture memory at the hit, and handlers run afterwards";
        match self {
            Opaque::Global(global) => format!(
                "cannot read through an address that is kept in the global `{}`\n {why}\n \
                 at a return, @entry gives a value of the same call, as in user_string(@entry($buffer))",
                program.globals[global].name
            ),
            Opaque::Loop => format!(
                "cannot read through a value that changes in a loop\n {why}\n write out each step, as in $p->next->next"
            ),
            Opaque::Computed => format!(
                "cannot tell beforehand what this reads\n {why}\n \
                 an address may come from the program's values by + - * & | ^ << >>, in up to {CHOICES} ways"
            ),
        }
    }
}
