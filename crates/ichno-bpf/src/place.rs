//! Chooses the instructions that get a uprobe, for each site.
//!
//! A function's returns are seen in the first of these ways that applies:
//!
//! 1. The kernel's return probe, where nothing that the call can reach would notice it.
//! 2. A probe at each `ret`, where those are its only exits.
//! 3. A probe at each place that it returns to, where all are known and serve nothing else.
//! 4. A probe at each `ret` and each tail call. That is followed into a function whose returns are
//!    wanted too, or by the kernel's return probe where that is safe. Otherwise the call ends there.
//!
//! So no probe is ever hit by code that was not asked for.

use std::cell::OnceCell;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use ichno_capture::Arithmetic::*;
use ichno_capture::machine::GOROUTINE;
use ichno_capture::{CapturePlan, LocationExpression, Role, Site, machine};
use ichno_symbols::Binary;
use ichno_symbols::code::{self, Callee, Exits, Obstacle, ReturnAnalysis, Survey};

use crate::jumps::leaving_condition;
use crate::shape::{Moment, SITE_BITS, Shape, TableUse};
use crate::sys::Place;

/// Mixes two words into one.
pub(crate) const ODD: i64 = 0x2545_F491_4F6C_DD1D;
const MOST_RETURN_SITES: usize = 64;
/// The functions through which one call is followed by tail calls.
const LONGEST_CHAIN: usize = 6;
const EXIT_RANK: u8 = 2;

pub struct Probe {
    /// The cookie holds the site and the entry site. The shape's index is added when it is linked.
    pub place: Place,
    /// It is the kernel's return probe, which replaces the return address.
    pub is_return: bool,
    pub shape: usize,
    /// Of the probes at one instruction, those of lower rank run first.
    pub rank: u8,
}

/// How the kernel gets past a probe, which decides what a hit costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Trap {
    Emulated,
    SingleStepped,
    /// The kernel's return probe. Its cost includes a trap at the entry, unless a probe there has paid for it.
    ReturnProbe,
}

/// Each list has sites by their index. A function is listed by its entry.
#[derive(Debug, Default)]
pub struct Caveats {
    pub skipped: Vec<(usize, Obstacle)>,
    /// A loop begins at the first instruction of these, so each of its turns counts as a call.
    pub looping: Vec<usize>,
    /// For each site that is probed, the kind of its first probe.
    pub traps: Vec<Option<Trap>>,
}

#[derive(Default)]
pub struct Placement {
    pub probes: Vec<Probe>,
    pub shapes: Vec<Shape>,
    pub caveats: Caveats,
}

/// A probe, before its instruction is known to be one that the kernel takes.
struct Wish {
    site: usize,
    address: u64,
    shape: Shape,
    is_return: bool,
    rank: u8,
}

/// Where a call's end is seen.
enum End {
    /// The kernel's return probe, set at this address.
    ReturnProbe(u64),
    /// A `ret`, so many tail calls down.
    Return(u64, usize),
    ReturnSite(u64),
    /// A jump, so many tail calls down, with the condition on which it leaves.
    TailCall(u64, usize, Option<LocationExpression>),
}

struct Placer<'a> {
    binary: &'a Binary,
    sites: &'a [Site],
    is_go: bool,
    allows_return_probes: bool,
    is_patched: &'a dyn Fn(u64) -> bool,
    /// The functions whose returns are wanted.
    timed: HashSet<u64>,
    analysis: Option<ReturnAnalysis<'a>>,
    survey: OnceCell<Survey>,
}

/// `is_patched` says whether a process has changed the code at an offset in the file.
pub fn place(
    binary: &Binary,
    sites: &[Site],
    first_site: u32,
    allows_return_probes: bool,
    is_patched: &dyn Fn(u64) -> bool,
) -> Placement {
    let returns = sites.iter().enumerate();
    let returns: HashMap<_, _> =
        returns
            .filter_map(|(index, site)| {
                if let Role::Return(entry) = site.role { Some((entry, index)) } else { None }
            })
            .collect();
    let is_go = binary.is_go();
    let mut placer = Placer {
        binary,
        sites,
        is_go,
        allows_return_probes: allows_return_probes
            && !is_go
            && !returns.is_empty()
            && !binary.throws_at_faults(),
        is_patched,
        timed: returns.keys().map(|&entry| sites[entry].address).collect(),
        analysis: None,
        survey: OnceCell::new(),
    };
    let mut placement = Placement::default();
    placement.caveats.traps.resize(sites.len(), None);
    let mut shapes = HashMap::default();
    for (index, site) in sites.iter().enumerate() {
        let wishes = match site.role {
            Role::Return(_) => continue,
            _ if let Some(hazard) = code::hazard(binary, site.address) => Err(hazard),
            Role::Entry => placer.call(index, returns.get(&index).copied()),
            _ => Ok(vec![placer.single(index)]),
        };
        let granted = wishes.and_then(|wishes| {
            wishes.into_iter().map(|wish| placer.grant(wish)).collect::<Result<Vec<_>, _>>()
        });
        let granted = granted.unwrap_or_else(|obstacle| {
            placement.caveats.skipped.push((index, obstacle));
            Vec::new()
        });
        if site.role == Role::Entry
            && !is_go
            && !granted.is_empty()
            && code::loops_to_start(binary, site.address)
        {
            placement.caveats.looping.push(index);
        }
        for (wish, mut place) in granted {
            let trap = if wish.is_return {
                Trap::ReturnProbe
            } else if code::is_emulated_at(binary, wish.address) {
                Trap::Emulated
            } else {
                Trap::SingleStepped
            };
            placement.caveats.traps[wish.site].get_or_insert(trap);
            place.cookie = u64::from(first_site + wish.site as u32)
                | u64::from(first_site + index as u32) << SITE_BITS;
            let shape = *shapes.entry(wish.shape).or_insert_with_key(|shape| {
                placement.shapes.push(shape.clone());
                placement.shapes.len() - 1
            });
            placement.probes.push(Probe {
                place,
                is_return: wish.is_return,
                shape,
                rank: wish.rank,
            });
        }
    }
    placement
}

fn register(number: u16) -> LocationExpression {
    LocationExpression::Register(number)
}

impl<'a> Placer<'a> {
    fn analysis(&mut self) -> &mut ReturnAnalysis<'a> {
        self.analysis.get_or_insert_with(|| ReturnAnalysis::new(self.binary))
    }

    fn survey(&self) -> &Survey {
        self.survey.get_or_init(|| Survey::new(self.binary))
    }

    fn grant(&self, mut wish: Wish) -> Result<(Wish, Place), Obstacle> {
        wish.address =
            code::probeable_place(self.binary, wish.address).ok_or(Obstacle::RefusedByKernel)?;
        if wish.shape.needs_address() {
            wish.shape.address = wish.address;
        }
        let offset = |address| self.binary.offset(address).ok_or(Obstacle::NotCode);
        let semaphore = match self.sites[wish.site].role {
            Role::Mark(semaphore @ 1..) => offset(semaphore)?,
            _ => 0,
        };
        let place = Place { offset: offset(wish.address)?, semaphore, cookie: 0 };
        if (self.is_patched)(place.offset) {
            return Err(Obstacle::Patched);
        }
        Ok((wish, place))
    }

    /// A statement, a mark or the unwinder.
    fn single(&self, index: usize) -> Wish {
        let site = &self.sites[index];
        let mut shape = Shape::new(site.capture.clone());
        if site.role == Role::Unwind {
            shape.frame = machine::call_frame();
        }
        Wish { site: index, address: site.address, shape, is_return: false, rank: 1 }
    }

    /// The shape of a hit at a call's first instruction, or at one by which it leaves.
    fn at_call_boundary(&self, capture: CapturePlan) -> Shape {
        let mut shape = Shape::new(capture);
        shape.frame = machine::call_frame();
        if self.is_go {
            // A goroutine's stack moves, but a frame keeps its distance from the top, which is in the
            // goroutine's second word.
            let depth = register(GOROUTINE).plus(8).load(8).binary(Subtract, shape.frame);
            shape.frame = depth.binary(Add, register(GOROUTINE).with(Multiply, ODD));
            shape.goroutine = Some(register(GOROUTINE));
        }
        shape
    }

    fn call(&mut self, index: usize, exit: Option<usize>) -> Result<Vec<Wish>, Obstacle> {
        let site = &self.sites[index];
        let start = if self.is_go {
            code::past_stack_check(self.binary, site.address)
        } else {
            site.address
        };
        let reads = |number| site.capture.uses(|part| *part == register(number));
        let address = if reads(machine::COUNTER) {
            start
        } else {
            code::cheap_place(self.binary, start, reads)
        };
        let ends = exit.map(|_| self.ends(site.address, address)).transpose()?.unwrap_or_default();
        let is_chained =
            ends.iter().any(|end| matches!(end, End::Return(_, 1..) | End::TailCall(_, 1.., _)));
        let uses_table = is_chained || site.capture.keeps_values();
        // After an exception has left the call in the table, another call may have its frame.
        let salt = |return_address: LocationExpression| {
            is_chained.then(|| return_address.with(Multiply, ODD))
        };
        let return_address = machine::return_address();

        let mut wishes = Vec::new();
        if site.is_reported || uses_table {
            let mut shape = self.at_call_boundary(site.capture.clone());
            shape.table_use = if uses_table { TableUse::Open } else { TableUse::None };
            shape.salt = salt(return_address.clone());
            shape.is_reported = site.is_reported;
            wishes.push(Wish { site: index, address, shape, is_return: false, rank: 0 });
        }
        for (end, exit) in ends.into_iter().zip(exit.into_iter().cycle()) {
            let capture = &self.sites[exit].capture;
            let (site, address, depth, mut shape) = match end {
                End::ReturnProbe(address) | End::ReturnSite(address) => {
                    let mut shape = Shape::new(capture.clone());
                    shape.frame = register(machine::STACK).plus(-8);
                    shape.salt = salt(register(machine::COUNTER));
                    (exit, address, 0, Shape { moment: Moment::Return, ..shape })
                }
                End::Return(address, depth) => {
                    let mut shape = self.at_call_boundary(before_return(capture));
                    shape.is_before_return = true;
                    (
                        exit,
                        address,
                        depth,
                        Shape {
                            moment: Moment::Return,
                            salt: salt(return_address.clone()),
                            ..shape
                        },
                    )
                }
                End::TailCall(address, depth, ref condition) => {
                    let mut shape = self.at_call_boundary(CapturePlan::default());
                    shape.condition.clone_from(condition);
                    (
                        index,
                        address,
                        depth,
                        Shape {
                            moment: Moment::TailCall,
                            salt: salt(return_address.clone()),
                            ..shape
                        },
                    )
                }
            };
            if uses_table {
                shape.table_use = if depth > 0 { TableUse::CloseIfOpen } else { TableUse::Close };
            }
            // A place that a call returns to may also be where its caller's own probes are.
            let rank = if matches!(end, End::ReturnSite(_)) { 0 } else { EXIT_RANK + depth as u8 };
            wishes.push(Wish {
                site,
                address,
                shape,
                is_return: matches!(end, End::ReturnProbe(_)),
                rank,
            });
        }
        Ok(wishes)
    }

    /// `entry` is where the function's entry is probed.
    fn ends(&mut self, function: u64, entry: u64) -> Result<Vec<End>, Obstacle> {
        if let Some(slot) = self.binary.linked_slot(function) {
            // An entry of the linkage table only jumps on, so its call ends where the import's does.
            if self.can_use_return_probe(&Callee::Import(slot)) {
                return Ok(vec![End::ReturnProbe(entry)]);
            }
            let sites = self.survey().return_sites(function).ok_or(Obstacle::SharedCode)?;
            return Ok(sites.into_iter().map(End::ReturnSite).collect());
        } else if !code::is_called(self.binary, function) {
            return Err(Obstacle::NotCalled);
        } else if self.can_use_return_probe(&Callee::Code(function)) {
            return Ok(vec![End::ReturnProbe(entry)]);
        }
        let own = self.own_exits(function);
        if !own.as_ref().is_ok_and(|exits| exits.tail_calls.is_empty())
            && !self.is_go
            && let Some(sites) = self
                .survey()
                .return_sites(function)
                .filter(|sites| sites.len() <= MOST_RETURN_SITES)
            && sites.iter().all(|&site| code::probeable_place(self.binary, site) == Some(site))
        {
            return Ok(sites.into_iter().map(End::ReturnSite).collect());
        }
        let mut chain = vec![(function, own?, 0)];
        let mut ends = Vec::new();
        let mut done = 0;
        while let Some((start, exits, depth)) = chain.get(done).cloned() {
            ends.extend(exits.returns.iter().map(|&address| End::Return(address, depth)));
            for tail_call in &exits.tail_calls {
                let condition = leaving_condition(tail_call, start, exits.extents[0].end);
                let callee = self
                    .analysis()
                    .address_of(&tail_call.callee)
                    .filter(|callee| self.timed.contains(callee));
                if depth == 0 && condition.is_none() && self.can_use_return_probe(&tail_call.callee)
                {
                    ends.push(End::ReturnProbe(tail_call.address));
                } else if callee
                    .is_some_and(|callee| chain.iter().any(|(known, ..)| *known == callee))
                {
                    // Its exits are in the list already.
                } else if let Some(callee) = callee.filter(|_| chain.len() < LONGEST_CHAIN)
                    && !self.can_use_return_probe(&Callee::Code(callee))
                    && let Ok(exits) = self.own_exits(callee)
                {
                    chain.push((callee, exits, depth + 1));
                } else {
                    ends.push(End::TailCall(tail_call.address, depth, condition));
                }
            }
            done += 1;
        }
        Ok(ends)
    }

    fn can_use_return_probe(&mut self, callee: &Callee) -> bool {
        if !self.allows_return_probes {
            return false;
        }
        let analysis = self.analysis();
        // The kernel follows only 64 calls in one another.
        analysis.suits_kernel_return_probe(callee)
            || (analysis.tolerates_kernel_return_probe(callee)
                && !analysis
                    .address_of(callee)
                    .is_some_and(|address| analysis.may_recurse(address)))
    }

    fn own_exits(&mut self, function: u64) -> Result<Rc<Exits>, Obstacle> {
        let exits = self.analysis().exits(function)?;
        if exits.extents[0].start != function || self.survey().is_shared(&exits) {
            return Err(Obstacle::SharedCode);
        }
        Ok(exits)
    }
}

/// The same values, as they can be had just before the `ret` and not just after it.
fn before_return(capture: &CapturePlan) -> CapturePlan {
    fn rewrite(expression: &mut LocationExpression) {
        match expression {
            LocationExpression::Register(machine::STACK) => {
                *expression = register(machine::STACK).plus(machine::RETURN_BYTES)
            }
            LocationExpression::Register(machine::COUNTER) => {
                *expression = machine::return_address()
            }
            LocationExpression::Load(address, _) => rewrite(address),
            LocationExpression::Binary(_, both) => {
                for part in both.iter_mut() {
                    rewrite(part);
                }
            }
            _ => {}
        }
    }
    let mut capture = capture.clone();
    for output in &mut capture.outputs {
        rewrite(&mut output.expression);
    }
    capture
}
