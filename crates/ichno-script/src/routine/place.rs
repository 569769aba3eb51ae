//! Makes the routines of one place, or of both ends of a call, and tells the engine where each value is.

use std::collections::BTreeMap;

use foldhash::HashMap;
use ichno_capture::Arithmetic::Xor;
use ichno_capture::Kind;
use ichno_capture::routine::{Builder, Delivered, Frame, Routine, SAVED_WORDS, Step, StepId};

use super::effects::{Effects, Totals};
use super::globals::Shared;
use super::reads::{Found, Read};
use super::symbol::{Symbol, Way};
use super::walk::{Jumps, Walk};
use super::{Call, Planner, Side, Site};
use crate::diagnostic::Result;
use crate::plan::{Binding, Bindings, Source, Term};

/// How a handler of returns gets the operands of its `@entry`.
pub(crate) enum Kept {
    /// The kernel has kept them, and the hit brings them.
    InHit(Vec<Source>),
    /// The engine evaluates them at the entry, with these bindings.
    ByEngine(Bindings),
}

pub(crate) struct PlacePlan {
    pub routine: (Routine, Frame),
    /// By handler.
    pub handlers: Vec<(Bindings, Kept)>,
    /// Each array that the kernel keeps, with where the hit has its element and whether there is one.
    pub thread_arrays: Vec<(usize, [Source; 2])>,
    pub totals: Vec<Totals>,
}

type Exit<'a> = (Draft, &'a dyn Site);

/// One place, while its routine is made.
#[derive(Default)]
struct Draft {
    code: Builder,
    effects: Effects,
    outputs: HashMap<Delivered, usize>,
    handlers: Vec<(Bindings, Kept)>,
    thread_arrays: Vec<(usize, [Source; 2])>,
}

struct Attempt<'a> {
    planner: &'a Planner<'a>,
    shared: &'a mut Shared,
    turns: usize,
}

pub(super) fn plan_call(
    planner: &Planner<'_>,
    call: &Call<'_>,
    shared: &mut Shared,
) -> Result<[Option<PlacePlan>; 2]> {
    let sides = call.exit.iter().chain([&call.entry]);
    let (first, _) = sides.flat_map(|side| side.handlers).next().expect("a call has a handler");
    let span = planner.program.point(*first).span;
    let mut turns = planner.program.options.turns;
    loop {
        let (mut entry, exit) = Attempt { planner, shared, turns }.call(call)?;
        let exit = exit.map(|(mut draft, site)| {
            let totals = draft.conclude(planner, site);
            let needs_entry = draft.code.or(draft.code.guard, draft.code.stores_when);
            entry.code.saves = draft.code.finish().saved();
            if !entry.code.saves.is_empty() {
                entry.code.saves_when = entry.code.loosen(&draft.code, needs_entry);
            }
            draft.finish(totals)
        });
        if entry.code.saves.len() > SAVED_WORDS {
            return Err(span.says(format!("this return needs more than {SAVED_WORDS} values of its entry\n keep a pointer with @entry, and read through it")));
        }
        let totals = entry.conclude(planner, call.entry.site);
        match (entry.finish(totals), exit) {
            (Some(entry), None) => return Ok([Some(entry), None]),
            (Some(entry), Some(Some(exit))) => return Ok([Some(entry), Some(exit)]),
            _ if turns > 4 => turns /= 2,
            _ => return Err(span.says(
                "the handlers of this probe point read more than the kernel can capture at one hit",
            )),
        }
    }
}

/// For a handler that runs at no hit.
pub(crate) fn plan_own(planner: &Planner<'_>, handler: usize, site: &dyn Site) -> Result<Bindings> {
    let mut draft = Draft::default();
    let mut attempt = Attempt { planner, shared: &mut Shared::new(Vec::new()), turns: 1 };
    let mut walk = attempt.walk(site, &mut draft, Vec::new());
    walk.is_late = true;
    walk.body(&planner.program.handlers[handler].body, &[])?;
    let found = walk.found;
    Ok(draft.bind(found, false))
}

impl Attempt<'_> {
    fn walk<'w>(
        &'w mut self,
        site: &'w dyn Site,
        draft: &'w mut Draft,
        words: Vec<Symbol>,
    ) -> Walk<'w> {
        Walk {
            planner: self.planner,
            shared: self.shared,
            site,
            code: &mut draft.code,
            effects: &mut draft.effects,
            entry: None,
            entries: &[],
            name: Default::default(),
            is_late: false,
            turns: self.turns,
            way: Way { may: StepId::TRUE, doubts: Vec::new(), locals: Vec::new(), words },
            jumps: Jumps::default(),
            found: BTreeMap::new(),
            whens: Vec::new(),
            calls: Vec::new(),
            loops: (0, 0),
            is_cut: false,
            doubts: 0,
            work: 0,
        }
    }

    fn call<'s>(&mut self, call: &Call<'s>) -> Result<(Draft, Option<Exit<'s>>)> {
        let mut entry = self.side(&call.entry, None)?;
        let exit = call
            .exit
            .as_ref()
            .map(|exit| Ok((self.side(exit, Some((call.entry.site, &mut entry)))?, exit.site)));
        let exit = exit.transpose()?;
        Ok((entry, exit))
    }

    fn side(
        &mut self,
        side: &Side<'_>,
        mut entry: Option<(&dyn Site, &mut Draft)>,
    ) -> Result<Draft> {
        let planner = self.planner;
        let mut draft = Draft::default();
        let count = if side.site.is_in_kernel() { 2 * self.shared.thread_arrays.len() } else { 0 };
        let old: Vec<_> =
            (0..count).map(|word| draft.code.add(Step::Thread(word as u16))).collect();
        let mut words: Vec<Symbol> = old.iter().map(|&step| step.into()).collect();
        for (handler, names) in side.handlers {
            let (entries, kept) = match &mut entry {
                Some((site, entry)) => {
                    self.entries(*handler, &names.name, *site, entry, &mut draft)?
                }
                None => (Vec::new(), Kept::InHit(Vec::new())),
            };
            let mut walk = self.walk(side.site, &mut draft, words);
            walk.entry = entry.as_mut().map(|(site, entry)| (*site, &mut entry.code));
            walk.entries = &entries;
            walk.name = names.name.as_bytes().into();
            walk.body(&planner.program.handlers[*handler].body, &[])?;
            let Walk { way, found, is_cut, .. } = walk;
            words = way.words;
            if is_cut {
                self.shared.refuse(planner.usage.handlers[*handler].globals());
            }
            let bindings = draft.bind(found, is_cut);
            draft.handlers.push((bindings, kept));
        }

        for (index, array) in
            self.shared.thread_arrays.clone().into_iter().enumerate().take(count / 2)
        {
            let is_used = |(handler, _): &(usize, _)| {
                planner.usage.handlers[*handler].globals().any(|used| used == array)
            };
            if !side.handlers.iter().any(is_used) {
                continue;
            }
            let own = [2 * index, 2 * index + 1];
            let sources = own.map(|word| draft.number(old[word]));
            draft.thread_arrays.push((array, sources));
            for word in own {
                match words[word].step() {
                    Some(new) => draft.store(word, old[word], new),
                    None => self.shared.refuse([array]),
                }
            }
        }
        Ok(draft)
    }

    /// The kernel keeps the operands if it can compute them all. Otherwise every entry is delivered.
    fn entries(
        &mut self,
        handler: usize,
        name: &str,
        site: &dyn Site,
        entry: &mut Draft,
        exit: &mut Draft,
    ) -> Result<(Vec<Result<Option<Read>>>, Kept)> {
        let mut reads = Vec::new();
        let mut all_found = BTreeMap::new();
        let mut is_any_cut = false;
        let own_effects = std::mem::take(&mut entry.effects);
        for body in &self.planner.program.handlers[handler].entries {
            let mut walk = self.walk(site, entry, Vec::new());
            walk.name = name.as_bytes().into();
            walk.way.locals.resize(body.locals.len() + 1, StepId::FALSE.into());
            walk.found = std::mem::take(&mut all_found);
            let value = walk.value(&body.node);
            is_any_cut |= walk.is_cut;
            all_found = walk.found;
            let effects = std::mem::take(&mut entry.effects);
            let fault = effects
                .faults
                .iter()
                .fold(StepId::FALSE, |any, (_, fault)| entry.code.or(any, *fault));
            reads.push(value.map(|value| {
                let Symbol::Numbers(numbers) = value else { return None };
                let [number] = &numbers[..] else { return None };
                let mut read = Read::number(number.step, fault).saved(&entry.code, &mut exit.code);
                read.typed = number
                    .typed
                    .as_ref()
                    .map(|typed| Term::Entry(Box::new((**typed).clone())).into());
                (effects.matters == StepId::FALSE).then_some(read)
            }));
        }
        entry.effects = own_effects;
        if !reads.iter().any(|read| matches!(read, Ok(None))) {
            // One that cannot be read is an error only where the handler gets to it.
            let source = |read: &Result<Option<Read>>| match read {
                Ok(Some(read)) => exit.deliver(read.delivered),
                _ => Source::Constant(0),
            };
            let sources = reads.iter().map(source).collect();
            return Ok((reads, Kept::InHit(sources)));
        }
        if let Some(error) = reads.iter().find_map(|read| read.as_ref().err()) {
            return Err(error.clone());
        }
        for effects in [&mut entry.effects, &mut exit.effects] {
            effects.matters = StepId::TRUE;
            effects.is_alone = StepId::TRUE;
        }
        Ok((reads, Kept::ByEngine(entry.bind(all_found, is_any_cut))))
    }
}

impl Draft {
    fn deliver(&mut self, delivered: Delivered) -> Source {
        if let Some(number) = self.code.constant_of(delivered.value)
            && (delivered.fault, delivered.kind) == (StepId::FALSE, Kind::Integer)
        {
            return Source::Constant(number);
        }
        Source::Hit(*self.outputs.entry(delivered).or_insert_with(|| {
            self.code.outputs.push(delivered);
            self.code.outputs.len() - 1
        }))
    }

    fn number(&mut self, value: StepId) -> Source {
        self.deliver(Delivered { value, fault: StepId::FALSE, kind: Kind::Integer })
    }

    fn store(&mut self, word: usize, old: StepId, new: StepId) {
        if new != old {
            let difference = self.code.binary(Xor, old, new);
            let differs = self.code.truth(difference);
            self.code.stores_when = self.code.or(self.code.stores_when, differs);
            self.code.stores.push((word as u16, new));
        }
    }

    /// After a loop that `is_cut`, the engine may compute an address that no step has.
    fn bind(&mut self, found: BTreeMap<usize, Found>, is_cut: bool) -> Bindings {
        let mut bind = |found| match found {
            Found::Bound(binding) => binding,
            Found::Pieces(pieces) => Binding::Pieces(
                pieces.into_iter().map(|piece| piece.map(|one| Some(self.deliver(one)))).collect(),
            ),
            Found::Reads(reads) => match &reads[..] {
                [(inputs, _, only)] if inputs.is_empty() || !is_cut => {
                    Binding::One(self.deliver(*only))
                }
                _ => Binding::Choices(
                    reads
                        .into_iter()
                        .map(|(inputs, when, delivered)| {
                            let tests = inputs
                                .into_iter()
                                .chain([when])
                                .map(|step| self.number(step))
                                .collect();
                            (tests, self.deliver(delivered))
                        })
                        .collect(),
                ),
            },
        };
        found.into_iter().map(|(access, found)| (access, bind(found))).collect()
    }

    fn conclude(&mut self, planner: &Planner<'_>, site: &dyn Site) -> Vec<Totals> {
        self.effects.set_guard(&mut self.code);
        if self.code.guard == StepId::FALSE {
            self.code.outputs.clear();
        }
        if site.is_in_kernel() {
            std::mem::take(&mut self.effects).set_fold(planner, &mut self.code)
        } else {
            Vec::new()
        }
    }

    /// `None` if it is too large.
    fn finish(self, totals: Vec<Totals>) -> Option<PlacePlan> {
        let routine = self.code.finish();
        let frame = Frame::new(&routine)?;
        Some(PlacePlan {
            routine: (routine, frame),
            handlers: self.handlers,
            thread_arrays: self.thread_arrays,
            totals,
        })
    }
}
