//! Runs accesses on symbols: from terms to the steps that read them.

use std::sync::Arc;

use ichno_capture::routine::{Builder, Context, Delivered, Space, Step, StepId};
use ichno_capture::{Arithmetic, Kind, LocationExpression, Outline, machine};

use super::Site;
use super::symbol::{Number, Symbol};
use super::walk::Walk;
use crate::diagnostic::Result;
use crate::plan::{
    Binding, CHOICES, Opaque, Piece, Printer, Source, Term, Unreadable, check_type, unreadable,
};
use crate::program::Type;
use crate::program::node::{Node, Op};

/// An array of characters up to this size is read whole, and can be compared in the kernel.
const SHORT_TEXT_BYTES: u64 = 64;

#[derive(Clone)]
pub(super) struct Read {
    pub delivered: Delivered,
    pub typed: Option<Arc<Term>>,
    array_bytes: Option<u64>,
}

pub(super) enum Found {
    /// Each with its inputs, and the condition on which it is read.
    Reads(Vec<(Vec<StepId>, StepId, Delivered)>),
    Pieces(Vec<Piece<Delivered>>),
    Bound(Binding),
}

impl Read {
    pub fn number(value: StepId, fault: StepId) -> Self {
        Self {
            delivered: Delivered { value, fault, kind: Kind::Integer },
            typed: None,
            array_bytes: None,
        }
    }

    /// The same value at the call's return, whose routine is `code`.
    pub fn saved(mut self, entry: &Builder, code: &mut Builder) -> Self {
        for step in [&mut self.delivered.value, &mut self.delivered.fault] {
            *step = code.add(entry.constant_of(*step).map_or(Step::Saved(*step), Step::Constant));
        }
        self
    }
}

struct Reader<'a, 'b> {
    site: &'a dyn Site,
    code: &'a mut Builder,
    entry: Option<(&'b dyn Site, &'a mut Builder)>,
    whens: &'a [StepId],
    /// Whether any load so far has failed.
    fault: StepId,
}

impl Reader<'_, '_> {
    /// A read that an earlier turn of a loop has made is not made again.
    fn add_read(&mut self, make: impl Fn(StepId) -> Step) -> StepId {
        let whens = [StepId::TRUE].into_iter().chain(self.whens.iter().copied());
        let known = whens.filter_map(|when| self.code.find(make(when))).next();
        let read = known
            .unwrap_or_else(|| self.code.add(make(*self.whens.last().unwrap_or(&StepId::TRUE))));
        let failed = self.code.add(Step::Failed(read));
        self.fault = self.code.or(self.fault, failed);
        read
    }

    fn import(
        &mut self,
        expression: &LocationExpression,
        space: Space,
    ) -> Result<StepId, Unreadable> {
        Ok(match expression {
            LocationExpression::Constant(number) => self.code.constant(*number),
            LocationExpression::Register(number) => self.code.add(Step::Register(*number)),
            // A return may be seen in the caller, so only the entry knows where the file is.
            LocationExpression::Address(address) if let Some((_, entry)) = &mut self.entry => {
                let base = self.code.add(Step::Saved(entry.add(Step::Address(0))));
                self.code.with(Arithmetic::Add, base, *address as i64)
            }
            LocationExpression::Address(address) => self.code.add(Step::Address(*address)),
            LocationExpression::Step(step) => *step,
            LocationExpression::Load(address, bytes) => {
                let address = self.import(address, space)?;
                self.add_read(|when| Step::Load { address, bytes: *bytes, space, when })
            }
            LocationExpression::Binary(operator, both) => {
                let left = self.import(&both[0], space)?;
                let right = self.import(&both[1], space)?;
                self.code.binary(*operator, left, right)
            }
            LocationExpression::AtEntry(_) | LocationExpression::Saved(_) => {
                return Err(Unreadable::NotKnownHere);
            }
        })
    }

    fn number(&mut self, term: &Term) -> Result<Read, Unreadable> {
        let read = self.read(term, Space::User)?;
        if read.delivered.kind == Kind::Integer { Ok(read) } else { Err(Unreadable::NoInteger) }
    }

    /// Replaces each address and index inside a variable's path by its step.
    fn reduce(&mut self, term: &mut Term) -> Result<(), Unreadable> {
        let number = match term {
            Term::Member(inner, _) | Term::AddressOf(inner) => return self.reduce(inner),
            Term::Element(inner, index) => self.reduce(inner).map(|()| index)?,
            Term::Cast(number, ..) | Term::Argument { number, .. } => number,
            Term::Variable(_) | Term::Global(..) | Term::Step(..) => return Ok(()),
            _ => {
                let Read { delivered, typed, .. } = self.number(term)?;
                *term = Term::Step(delivered.value, typed);
                return Ok(());
            }
        };
        let step = self.number(number)?.delivered.value;
        **number = self.code.constant_of(step).map_or(Term::Step(step, None), Term::Constant);
        Ok(())
    }

    /// `space` is where a load or a text at the top of the term is.
    fn read(&mut self, term: &Term, space: Space) -> Result<Read, Unreadable> {
        let (value, kind) = match term {
            Term::Constant(number) => (self.code.constant(*number), Kind::Integer),
            Term::Step(step, typed) => {
                return Ok(Read { typed: typed.clone(), ..Read::number(*step, self.fault) });
            }
            Term::Kernel(inner) => return self.read(inner, Space::Kernel),
            Term::Entry(inner) => return self.at_entry(inner),
            Term::Context(context) => (
                self.code.add(Step::Context(*context)),
                if *context == Context::Task { Kind::Integer } else { Kind::Text },
            ),
            Term::UserRegister(name) if self.site.is_in_kernel() => {
                let Some(LocationExpression::Register(number)) = machine::register(name) else {
                    return Err(Unreadable::PartOfRegister);
                };
                let registers =
                    LocationExpression::Step(self.code.add(Step::Context(Context::UserRegisters)));
                let word = registers.plus(8 * machine::kernel_index(number) as i64).load(8);
                (self.import(&word, Space::Kernel)?, Kind::Integer)
            }
            Term::Load { address, bytes, is_signed } => {
                let address = LocationExpression::Step(self.number(address)?.delivered.value);
                (
                    self.import(
                        &address.load(*bytes).bits(0, 8 * u32::from(*bytes), *is_signed),
                        space,
                    )?,
                    Kind::Integer,
                )
            }
            Term::Text(address) => {
                let Read { delivered: Delivered { value: address, .. }, array_bytes, .. } =
                    self.number(address)?;
                let bytes = array_bytes.filter(|bytes| {
                    space == Space::Kernel && (2..=SHORT_TEXT_BYTES).contains(bytes)
                });
                let text = self.add_read(|when| match bytes {
                    Some(bytes) => Step::ShortText { address, bytes: bytes as u8, when },
                    None => Step::Text { address, length: None, space, when },
                });
                (text, Kind::Text)
            }
            Term::Bytes(address, length) => {
                let address = self.number(address)?.delivered.value;
                let length = Some(self.number(length)?.delivered.value);
                (self.add_read(|when| Step::Text { address, length, space, when }), Kind::Text)
            }
            _ => return self.locate(term.clone()),
        };
        Ok(Read {
            delivered: Delivered { value, fault: self.fault, kind },
            typed: None,
            array_bytes: None,
        })
    }

    fn locate(&mut self, mut term: Term) -> Result<Read, Unreadable> {
        if matches!(
            term,
            Term::Member(..)
                | Term::AddressOf(_)
                | Term::Element(..)
                | Term::Cast(..)
                | Term::Argument { .. }
        ) {
            self.reduce(&mut term)?;
        }
        let located = self.site.locate(&term)?;
        let value = self.import(&located.output.expression, located.space)?;
        let delivered = Delivered { value, fault: self.fault, kind: located.output.kind };
        Ok(Read { delivered, typed: Some(term.into()), array_bytes: located.array_bytes })
    }

    fn at_entry(&mut self, term: &Term) -> Result<Read, Unreadable> {
        fn has_step(term: &mut Term) -> bool {
            matches!(term, Term::Step(..)) || term.operands().into_iter().any(has_step)
        }
        let Some((site, code)) = self.entry.as_mut().filter(|_| !has_step(&mut term.clone()))
        else {
            return Err(Unreadable::IndexAfterEntry);
        };
        let mut reader =
            Reader { site: *site, code, entry: None, whens: &[], fault: StepId::FALSE };
        let mut read = reader.read(term, Space::User)?.saved(code, self.code);
        self.fault = self.code.or(self.fault, read.delivered.fault);
        read.delivered.fault = self.fault;
        read.typed = read.typed.map(|typed| Term::Entry(Box::new((*typed).clone())).into());
        Ok(read)
    }
}

impl Walk<'_> {
    fn read(&mut self, term: &Term, inputs: &[Number]) -> Result<Read, Unreadable> {
        let inputs: Vec<_> = inputs
            .iter()
            .map(|number| match (self.code.constant_of(number.step), &number.typed) {
                (Some(constant), None) => Term::Constant(constant),
                (_, typed) => Term::Step(number.step, typed.clone()),
            })
            .collect();
        let mut term = term.clone();
        term.fill(&inputs, &|name| self.site.is_of_entry(name));
        let entry = self.entry.as_mut().map(|(site, code)| (*site, &mut **code));
        Reader { site: self.site, code: self.code, entry, whens: &self.whens, fault: StepId::FALSE }
            .read(&term, Space::User)
    }

    /// Each set of numbers that the inputs may be.
    fn inputs(&mut self, node: &Node) -> Result<Result<Vec<Vec<Number>>, Opaque>> {
        let mut all = vec![Vec::new()];
        for symbol in self.values(&node.parts)? {
            let numbers = match symbol {
                Symbol::Numbers(numbers) => numbers,
                _ if self.is_late => vec![Number { step: StepId::FALSE, typed: None }],
                Symbol::Opaque(reason) => return Ok(Err(reason)),
                _ => return Ok(Err(Opaque::Computed)),
            };
            let longer = |head: &Vec<Number>| {
                Vec::from_iter(
                    numbers.iter().map(|next| [&head[..], std::slice::from_ref(next)].concat()),
                )
            };
            all = all.iter().flat_map(longer).collect();
            if all.len() > CHOICES && !self.is_late {
                return Ok(Err(Opaque::Computed));
            }
        }
        Ok(Ok(all))
    }

    /// Numbers that have the inputs' types, or `None` if one of them cannot be read. The engine never
    /// evaluates these inputs, so they leave no trace.
    fn inputs_by_type(&mut self, node: &Node) -> Option<Vec<Number>> {
        let found = std::mem::take(&mut self.found);
        let effects = std::mem::take(self.effects);
        let way = self.way.clone();
        let calls = self.calls.len();
        let symbols = self.values(&node.parts);
        self.found = found;
        *self.effects = effects;
        self.way = way;
        self.calls.truncate(calls);
        let number = |symbol| match symbol {
            Symbol::Numbers(mut numbers) => numbers.swap_remove(0),
            _ => Number { step: StepId::FALSE, typed: None },
        };
        Some(symbols.ok()?.into_iter().map(number).collect())
    }

    pub fn defined(&mut self, access: usize, operand: &Node) -> Result<Symbol> {
        let is_defined = match &operand.op {
            Op::Access(_, term) => {
                let mut term = &**term;
                if let Term::Whole { inner, .. } = term {
                    term = inner;
                }
                let inputs = self.inputs_by_type(operand);
                let is_readable = |walk: &mut Self, inputs: &Vec<Number>| {
                    let is_record = matches!(walk.site.outline(term), Some(Outline::Record { .. }));
                    matches!(term, Term::Group(_)) || is_record || walk.read(term, inputs).is_ok()
                };
                inputs.is_some_and(|inputs| is_readable(self, &inputs))
            }
            _ => true,
        };
        self.found.insert(access, Found::Bound(Binding::One(Source::Constant(is_defined.into()))));
        Ok(self.constant(is_defined.into()))
    }

    pub fn access(&mut self, access: usize, term: &Term, node: &Node) -> Result<Symbol> {
        let program = self.planner.program;
        let span = self.blame(node.span);
        let choices = self.inputs(node)?.map_err(|reason| span.says(reason.refusal(program)))?;
        let wanted = self.planner.wanted[access];
        let outcome = match term {
            _ if self.way.is_dead() => return Ok(StepId::FALSE.into()),
            Term::Group(_) | Term::Whole { .. } => self.whole(access, term, &choices),
            _ if self.is_late => self.read_late(access, term, &choices[0]),
            _ => self.read_each(access, term, choices),
        };
        match outcome {
            Err(_) if program.options.skips_bad_variables && wanted != Some(Type::Text) => {
                self.found.insert(access, Found::Bound(Binding::One(Source::Constant(0))));
                Ok(StepId::FALSE.into())
            }
            outcome => outcome.map_err(|reason| unreadable(program, span, &reason)),
        }
    }

    fn read_each(
        &mut self,
        access: usize,
        term: &Term,
        choices: Vec<Vec<Number>>,
    ) -> Result<Symbol, Unreadable> {
        let mut result: Option<Symbol> = None;
        for inputs in choices {
            let read = self.read(term, &inputs)?;
            let is_text = read.delivered.kind == Kind::Text;
            check_type(
                if is_text { Type::Text } else { Type::Number },
                self.planner.wanted[access],
            )?;
            let when = *self.whens.last().unwrap_or(&StepId::TRUE);
            let steps = Vec::from_iter(inputs.iter().map(|input| input.step));
            if let Found::Reads(known) =
                self.found.entry(access).or_insert(Found::Reads(Vec::new()))
                && !known.iter().any(|(own, made, _)| {
                    *own == steps && (*made == StepId::TRUE || self.whens.contains(made))
                })
            {
                known.push((steps, when, read.delivered));
            }
            let symbol = self.symbol(read);
            result = Some(match result {
                Some(earlier) => self.either(earlier, symbol, None),
                None => symbol,
            });
        }
        Ok(result.expect("there is always a choice"))
    }

    /// Also notes that using it may be an error.
    fn symbol(
        &mut self,
        Read { delivered: Delivered { value, fault, kind }, typed, .. }: Read,
    ) -> Symbol {
        if fault != StepId::FALSE {
            let fault = self.code.and(self.way.may, fault);
            self.effects.faults.push((value, fault));
        }
        match kind {
            Kind::Integer => Symbol::Numbers(vec![Number { step: value, typed }]),
            Kind::Text if !self.code.step(value).has_any_length() => self.short_text(value),
            _ => {
                self.send_alone(StepId::TRUE);
                Symbol::COMPUTED
            }
        }
    }

    fn whole(
        &mut self,
        access: usize,
        term: &Term,
        choices: &[Vec<Number>],
    ) -> Result<Symbol, Unreadable> {
        let inputs = &choices[0];
        if self.is_late {
            return Err(Unreadable::NoProgram);
        } else if !inputs.is_empty() && (choices.len() > 1 || self.found.contains_key(&access)) {
            return Err(Unreadable::SeveralAddresses);
        }
        let mut term = term.clone();
        term.fill(
            &Vec::from_iter(inputs.iter().map(|input| Term::Step(input.step, input.typed.clone()))),
            &|_| false,
        );
        let site = self.site;
        let mut outline = |term: &Term| {
            let mut term = term.clone();
            term.fill(&[], &|name| site.is_of_entry(name));
            site.outline(&term)
        };
        if let Term::Whole { inner, .. } = &term
            && !matches!(**inner, Term::Group(_))
            && outline(inner).is_none()
        {
            self.read(inner, &[])?;
        }
        let printer = Printer {
            variables: &mut |group| site.variables(group),
            outline: &mut outline,
            pieces: Vec::new(),
            values: 0,
        };
        let pieces = printer.pieces(&term);
        let mut deliver = |term: Term| Some(self.read(&term, &[]).ok()?.delivered);
        let pieces = pieces.into_iter().map(|piece| piece.map(&mut deliver)).collect();
        self.found.insert(access, Found::Pieces(pieces));
        self.send_alone(StepId::TRUE);
        Ok(Symbol::COMPUTED)
    }

    fn read_late(
        &mut self,
        access: usize,
        term: &Term,
        inputs: &[Number],
    ) -> Result<Symbol, Unreadable> {
        let mut own = Builder::default();
        let inputs: Vec<_> = inputs
            .iter()
            .zip(0..)
            .map(|(input, index)| Term::Step(own.add(Step::Register(index)), input.typed.clone()))
            .collect();
        let mut term = term.clone();
        term.fill(&inputs, &|_| false);
        if matches!(term, Term::Context(Context::KernelStack | Context::UserStack)) {
            return Err(Unreadable::NoStack);
        }
        let read = Reader {
            site: self.site,
            code: &mut own,
            entry: None,
            whens: &[],
            fault: StepId::FALSE,
        }
        .read(&term, Space::User)?;
        own.outputs.push(read.delivered);
        let routine = own.finish();
        if routine.steps().iter().any(|step| {
            matches!(
                step,
                Step::Load { space: Space::User, .. } | Step::Text { space: Space::User, .. }
            )
        }) {
            return Err(Unreadable::NoProgram);
        }
        let constant = routine.constant_of(routine.outputs[0].value);
        self.found.entry(access).or_insert(Found::Bound(Binding::Late(routine.into())));
        Ok(match (read.delivered.kind, constant) {
            (Kind::Integer, Some(number)) => Symbol::Numbers(vec![Number {
                step: self.code.constant(number),
                typed: read.typed,
            }]),
            // Any step that is unlike all others will do.
            (Kind::Integer, None) => Symbol::Numbers(vec![Number {
                step: self.code.add(Step::Address(self.work as u64)),
                typed: read.typed,
            }]),
            _ => Symbol::COMPUTED,
        })
    }

    pub fn entry_value(&mut self, index: usize) -> Result<Symbol> {
        Ok(match self.entries[index].clone()? {
            Some(read) => self.symbol(read),
            None => Symbol::COMPUTED,
        })
    }

    /// An access, and what stands for it where the memory cannot be read.
    pub fn rescue(&mut self, warns: bool, parts: &[Node]) -> Result<Symbol> {
        let earlier = self.effects.faults.len();
        let value = self.value(&parts[0])?;
        let faults = self.effects.faults[earlier..].to_vec();
        let fault = faults.iter().fold(StepId::FALSE, |any, (_, fault)| self.code.or(any, *fault));
        if !warns {
            self.effects.faults.truncate(earlier);
        }
        let test = Some(fault).filter(|_| !self.is_late);
        let fallback = self.branch(test, [Some(&parts[1]), None], true)?;
        Ok(if test == Some(StepId::FALSE) { value } else { self.either(fallback, value, test) })
    }
}
