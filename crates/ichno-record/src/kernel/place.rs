//! Chooses the instructions that get a uprobe, for each site.

use foldhash::HashMap;
use ichno_capture::{Arithmetic, CapturePlan, LocationExpression, Role, Site, machine};
use ichno_symbols::Binary;
use ichno_symbols::code::{self, Exits};

use super::emit::{Duty, SITE_BITS, Shape};
use crate::probe::Plan;

/// Go keeps the running goroutine in r14, and the top of its stack in that one's second word.
const GOROUTINE: u16 = 14;
/// Mixes two words into a frame.
const ODD: i64 = 0x2545_F491_4F6C_DD1D;

pub struct Probe {
    pub file: usize,
    pub offset: u64,
    pub semaphore: u64,
    /// It is the kernel's return probe, which replaces the return address.
    pub is_return: bool,
    pub shape: usize,
    /// Without the shape.
    pub cookie: u64,
    /// Of the probes at one instruction, those of lower rank run first.
    pub rank: u8,
}

#[derive(Default)]
pub struct Placement {
    pub probes: Vec<Probe>,
    pub shapes: Vec<Shape>,
    indexes: HashMap<Shape, usize>,
    /// Functions with an instruction that the kernel cannot probe.
    refused: Vec<String>,
    pub warnings: Vec<String>,
}

pub fn place(plan: &Plan) -> Result<Placement, String> {
    if plan.sites.len() >> SITE_BITS > 0 {
        return Err(format!("the script is past the limit of {} places", 1 << SITE_BITS));
    }
    let mut placement = Placement::default();
    let is_go: Vec<_> = plan.files.iter().map(|binary| binary.is_go()).collect();
    let returns = plan.sites.iter().enumerate();
    let returns: HashMap<_, _> =
        returns
            .filter_map(|(index, site)| {
                if let Role::Return(entry) = site.role { Some((entry, index)) } else { None }
            })
            .collect();
    let mut looping = Vec::new();
    let mut escaping = Vec::new();
    for (index, site) in plan.sites.iter().enumerate() {
        let binary = &*plan.files[site.file];
        let shape = Shape {
            capture: site.capture.clone(),
            frame: LocationExpression::Constant(0),
            address: 0,
            duty: Duty::None,
            is_reported: true,
            is_return: false,
        };
        match site.role {
            Role::Statement | Role::Mark(_) => {
                placement.add(binary, site, [index, 0], site.address, shape, false)?
            }
            Role::Entry => {
                let exit = returns.get(&index).map(|&exit| (exit, &plan.sites[exit]));
                let exits = exit
                    .map(|_| own_exits(binary, site, plan.unwinds || is_go[site.file]))
                    .transpose()?
                    .flatten();
                looping.extend(
                    (!is_go[site.file] && code::loops_to_start(binary, site.address))
                        .then_some(&*site.function),
                );
                escaping
                    .extend(exits.as_ref().filter(|exits| exits.escapes).map(|_| &*site.function));
                placement.add_call(binary, is_go[site.file], (index, site), exit, exits, shape)?;
            }
            Role::Return(_) => {}
        }
    }
    let mut refused = std::mem::take(&mut placement.refused);
    refused.dedup();
    let warnings = [
        (
            refused.iter().map(|name| &**name).collect(),
            "not probed, because the kernel refuses the instruction there",
        ),
        (
            looping,
            "a loop begins at the first instruction of these, so each of its turns counts as a call",
        ),
        (
            escaping,
            "these can end in a jump to another library, and such a call shows no return, because the kernel's return probe would abort an exception",
        ),
    ];
    for (names, text) in warnings.into_iter().filter(|(names, _)| !names.is_empty()) {
        placement.warnings.push(format!("{text}: {}", crate::patch::listed(&names)));
    }
    Ok(placement)
}

/// The instructions to probe instead of using the kernel's return probe, if that will not do.
fn own_exits(binary: &Binary, site: &Site, is_unsafe: bool) -> Result<Option<Exits>, String> {
    match code::exits(binary, site.address) {
        None if is_unsafe => Err(format!(
            "cannot probe the returns of `{}`: the kernel's way would harm this program, and ichno cannot find the function's exits",
            site.function
        )),
        // The kernel follows only 64 calls in one another.
        exits => Ok(exits.filter(|exits| {
            is_unsafe || (exits.calls_itself && exits.borrowed.is_empty() && !exits.escapes)
        })),
    }
}

impl Placement {
    fn add_call(
        &mut self,
        binary: &Binary,
        is_go: bool,
        (index, site): (usize, &Site),
        exit: Option<(usize, &Site)>,
        exits: Option<Exits>,
        shape: Shape,
    ) -> Result<(), String> {
        let (stack, goroutine) =
            (LocationExpression::Register(machine::STACK), LocationExpression::Register(GOROUTINE));
        let mixed = |a: LocationExpression, b: LocationExpression| {
            a.binary(Arithmetic::Add, b.with(Arithmetic::Multiply, ODD))
        };
        let is_borrowing = exits.as_ref().is_some_and(|exits| !exits.borrowed.is_empty());
        let frame = match () {
            // A goroutine's stack moves, but a frame keeps its distance from the top.
            () if is_go && machine::IS_X86 => mixed(
                goroutine.clone().plus(8).load(8).binary(Arithmetic::Subtract, stack.clone()),
                goroutine,
            ),
            // After an exception has left the call in the table, another function may use its frame.
            () if is_borrowing => mixed(stack.clone(), stack.clone().load(8)),
            () => stack.clone(),
        };
        let start = if is_go { code::past_stack_check(binary, site.address) } else { site.address };
        let reads = |capture: &CapturePlan, register| {
            capture.uses(|part| *part == LocationExpression::Register(register))
        };
        let address = match reads(&site.capture, machine::COUNTER) {
            true => start,
            false => code::cheap_place(binary, start, |register| reads(&site.capture, register)),
        };
        let uses_table = is_borrowing || !site.capture.saves.is_empty();
        if site.is_reported || uses_table {
            let duty = if uses_table { Duty::Open } else { Duty::None };
            let entry = Shape {
                frame: frame.clone(),
                duty,
                is_reported: site.is_reported,
                ..shape.clone()
            };
            self.add(binary, site, [index, index], address, entry, false)?;
        }
        let Some((exit_index, exit)) = exit else { return Ok(()) };
        let duty = if uses_table { Duty::Close } else { Duty::None };
        let shape = Shape { capture: exit.capture.clone(), frame, duty, is_return: true, ..shape };
        let Some(Exits { own, borrowed, .. }) = exits else {
            let shape = Shape { frame: stack.plus(-machine::RETURN_BYTES), ..shape };
            return self.add(binary, exit, [exit_index, index], address, shape, true);
        };
        let mut all = own
            .into_iter()
            .map(|at| (at, duty))
            .chain(borrowed.into_iter().map(|at| (at, Duty::CloseIfOpen)));
        all.try_for_each(|(at, duty)| {
            self.add(binary, exit, [exit_index, index], at, Shape { duty, ..shape.clone() }, false)
        })
    }

    fn add(
        &mut self,
        binary: &Binary,
        site: &Site,
        [index, entry]: [usize; 2],
        address: u64,
        mut shape: Shape,
        is_return: bool,
    ) -> Result<(), String> {
        let Some(address) = code::probeable_place(binary, address) else {
            self.refused.push(site.function.clone());
            return Ok(());
        };
        let offset = |address| {
            binary
                .offset(address)
                .ok_or_else(|| format!("{} is not in its file's code", site.description))
        };
        if shape.capture.uses(|part| matches!(part, LocationExpression::Address(_))) {
            shape.address = address;
        }
        let (semaphore, rank) = match site.role {
            Role::Mark(semaphore @ 1..) => (offset(semaphore)?, 1),
            Role::Entry => (0, 0),
            Role::Return(_) => (0, 2),
            _ => (0, 1),
        };
        let shape = *self.indexes.entry(shape).or_insert_with_key(|shape| {
            self.shapes.push(shape.clone());
            self.shapes.len() - 1
        });
        let cookie = (index | entry << SITE_BITS) as u64;
        self.probes.push(Probe {
            file: site.file,
            offset: offset(address)?,
            semaphore,
            is_return,
            shape,
            cookie,
            rank,
        });
        Ok(())
    }
}
