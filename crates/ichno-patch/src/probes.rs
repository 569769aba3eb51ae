//! Decides which instructions of each function get which hooks.
//!
//! | the call leaves by | its return is seen |
//! | --- | --- |
//! | a `ret` | there |
//! | a jump to code that ignores its return address | by a stub, which is put in place at the jump |
//! | any other jump | not at all: the call is reported to end at the jump |
//!
//! Where some exit has no room for a patch, the stub is put in place at the entry, if that is safe.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use ichno_capture::patch::{Hook, flag, role};
use ichno_capture::{CapturePlan, Kind, Output, Role, Site, TAIL_CALL};
use ichno_symbols::Binary;
use ichno_symbols::code::{self, Callee, Exits, Obstacle, ReturnAnalysis, Survey};

use crate::hooks::Hooks;
use crate::image::{Image, Moment, Patch};
use crate::moves::{self, Padding};
use crate::native::Function;
use crate::{Patches, Wanted, refusal};

/// What is wanted in one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Probe {
    /// The index of an entry site, and of its return.
    Call(usize, Option<usize>),
    /// The index of a site that is one place: a mark, or the unwinder.
    Place(usize),
    /// An index into the services.
    Service(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Returns {
    AtExits,
    ByStub,
}

pub struct Planner<'a> {
    binary: &'a Binary,
    wanted: Wanted<'a>,
    /// It is made for the first function whose returns are wanted.
    analysis: Option<ReturnAnalysis<'a>>,
    padding: Padding,
    /// The code that earlier functions have patched: each extent's start and end.
    claimed: BTreeMap<u64, u64>,
    hooks: Hooks,
    has_pointer_jumps: bool,
    /// By entry site: whether each tail call is followed, and its target, if that is known.
    jump_targets: BTreeMap<usize, Vec<(bool, Option<u64>)>>,
    patches: Vec<Patch>,
    result: Patches,
}

impl<'a> Planner<'a> {
    pub fn new(binary: &'a Binary, wanted: Wanted<'a>) -> Self {
        Self {
            binary,
            wanted,
            analysis: None,
            padding: Padding::new(),
            claimed: BTreeMap::new(),
            hooks: Hooks::new(),
            has_pointer_jumps: false,
            jump_targets: BTreeMap::new(),
            patches: Vec::new(),
            result: Patches::default(),
        }
    }

    pub fn plan(mut self) -> Patches {
        let functions = self.functions();
        // Surveying a whole C library for the runtime's own needs would slow every start.
        let is_asked_for = self.wanted.sites.iter().any(|site| site.role != Role::Unwind);
        let whole = (is_asked_for && !functions.is_empty()).then(|| Survey::new(self.binary));
        self.padding = whole.as_ref().map(|survey| survey.padding.clone()).unwrap_or_default();
        for (extent, probes) in functions.into_values() {
            match &whole {
                Some(survey) if survey.is_relocated => {
                    self.skip(&probes, Obstacle::TextRelocations)
                }
                Some(survey) => self.plan_function(survey, &extent, probes),
                None => {
                    let survey = Survey::of_function(self.binary, extent.clone());
                    self.padding = survey.padding.clone();
                    self.plan_function(&survey, &extent, probes);
                }
            }
        }
        if self.patches.is_empty() {
            return self.result;
        }
        self.result.chained = self.chained();
        let mut image = Image::new(self.binary, self.hooks);
        for patch in &self.patches {
            image.add(patch);
        }
        let analysis = self.analysis.as_mut().filter(|_| self.has_pointer_jumps);
        let origins = std::mem::take(&mut image.origins).into();
        let (reply, body) =
            image.finish(&analysis.map(ReturnAnalysis::safe_targets).unwrap_or_default());
        Patches { reply, body, origins, ..self.result }
    }

    fn chained(&self) -> Vec<usize> {
        let skipped: HashSet<_> = self.result.skipped.iter().map(|(site, _)| *site).collect();
        let sites = self.wanted.sites.iter().enumerate();
        let entries =
            sites.filter(|(index, site)| site.role == Role::Entry && !skipped.contains(index));
        let entries: HashSet<_> = entries.map(|(_, site)| Some(site.address)).collect();
        // A jump that is followed ends its call only past a limit, which the others outweigh.
        let is_chained = |jumps: &[(bool, Option<u64>)]| {
            let are_all_followed = jumps.iter().all(|(is_followed, _)| *is_followed);
            let mut ending =
                jumps.iter().filter(|(is_followed, _)| are_all_followed || !is_followed);
            ending.all(|(_, target)| entries.contains(target))
        };
        let chained = self.jump_targets.iter().filter(|(_, jumps)| is_chained(jumps));
        chained.map(|(site, _)| *site).collect()
    }

    /// The probes that nothing rules out, by the function that they are in.
    fn functions(&mut self) -> BTreeMap<u64, (Range<u64>, Vec<Probe>)> {
        let sites = self.wanted.sites.iter().enumerate();
        let returns: HashMap<_, _> = sites
            .clone()
            .filter_map(|(index, site)| {
                if let Role::Return(entry) = site.role { Some((entry, index)) } else { None }
            })
            .collect();
        let probes = sites.filter_map(|(index, site)| match site.role {
            Role::Entry => Some(Probe::Call(index, returns.get(&index).copied())),
            Role::Return(_) => None,
            _ => Some(Probe::Place(index)),
        });
        let refusal = refusal(self.binary);
        let mut functions = BTreeMap::<u64, (Range<u64>, Vec<Probe>)>::new();
        for probe in probes.chain((0..self.wanted.services.len()).map(Probe::Service)) {
            match refusal.map_or_else(|| self.extent(probe), Err) {
                Ok(extent) => {
                    functions.entry(extent.start).or_insert((extent, Vec::new())).1.push(probe)
                }
                Err(obstacle) => self.skip(&[probe], obstacle),
            }
        }
        functions
    }

    fn address(&self, probe: Probe) -> u64 {
        match probe {
            Probe::Call(site, _) | Probe::Place(site) => self.wanted.sites[site].address,
            Probe::Service(index) => self.wanted.services[index].0,
        }
    }

    fn extent(&self, probe: Probe) -> Result<Range<u64>, Obstacle> {
        let address = self.address(probe);
        match probe {
            _ if let Some(hazard) = code::hazard(self.binary, address) => Err(hazard),
            Probe::Place(site) if self.wanted.sites[site].role == Role::Statement => {
                Err(Obstacle::Statement)
            }
            Probe::Call(..) if !code::is_called(self.binary, address) => Err(Obstacle::NotCalled),
            _ => self.binary.extent(address).ok_or(Obstacle::SizeUnknown),
        }
    }

    fn skip(&mut self, probes: &[Probe], obstacle: Obstacle) {
        for probe in probes {
            match *probe {
                Probe::Call(site, _) | Probe::Place(site) => {
                    self.result.skipped.push((site, obstacle))
                }
                Probe::Service(_) => self.result.lacks_service = true,
            }
        }
    }

    /// If not all of the probes fit together, it keeps as many as do.
    fn plan_function(&mut self, survey: &Survey, extent: &Range<u64>, mut probes: Vec<Probe>) {
        let mut patch = self.attempt(survey, extent, &probes);
        if patch.is_err() && probes.len() > 1 {
            probes.sort_by_key(|probe| !matches!(probe, Probe::Service(_)));
            let mut kept = Vec::new();
            for probe in std::mem::take(&mut probes) {
                kept.push(probe);
                match self.attempt(survey, extent, &kept) {
                    Ok(fitting) => patch = Ok(fitting),
                    Err(obstacle) => self.skip(&kept.split_off(kept.len() - 1), obstacle),
                }
            }
        }
        match patch {
            Ok((patch, extents)) => {
                for taken in patch.moves.iter().flat_map(|moves| &moves.taken) {
                    moves::take(&mut self.padding, taken.clone());
                }
                self.claimed.extend(extents.into_iter().map(|extent| (extent.start, extent.end)));
                self.patches.push(patch);
            }
            Err(obstacle) => self.skip(&probes, obstacle),
        }
    }

    /// With the extents that the patch changes.
    fn attempt(
        &mut self,
        survey: &Survey,
        extent: &Range<u64>,
        probes: &[Probe],
    ) -> Result<(Patch, Vec<Range<u64>>), Obstacle> {
        let has_return = probes.iter().any(|probe| matches!(probe, Probe::Call(_, Some(_))));
        let at_exits = self.attempt_with(survey, extent, probes, Returns::AtExits);
        match at_exits {
            Err(_) if has_return => self.attempt_with(survey, extent, probes, Returns::ByStub),
            _ => at_exits,
        }
    }

    fn attempt_with(
        &mut self,
        survey: &Survey,
        extent: &Range<u64>,
        probes: &[Probe],
        returns: Returns,
    ) -> Result<(Patch, Vec<Range<u64>>), Obstacle> {
        let hook_bytes = self.hooks.bytes.len();
        let mut patch = Patch { site: u32::MAX, ..Patch::default() };
        let mut extents = vec![extent.clone()];
        let planned = probes
            .iter()
            .try_for_each(|&probe| self.add_hooks(survey, probe, returns, &mut patch, &mut extents))
            .and_then(|()| self.add_moves(survey, &mut patch, &mut extents));
        if planned.is_err() {
            self.hooks.bytes.truncate(hook_bytes);
        }
        planned.map(|()| (patch, extents))
    }

    /// Leaves in `extents` those that have a hook.
    fn add_moves(
        &self,
        survey: &Survey,
        patch: &mut Patch,
        extents: &mut Vec<Range<u64>>,
    ) -> Result<(), Obstacle> {
        extents.retain(|extent| patch.hooks.range(extent.clone()).next().is_some());
        for extent in extents.iter() {
            if self
                .claimed
                .range(..extent.end)
                .next_back()
                .is_some_and(|(_, &end)| end > extent.start)
            {
                return Err(Obstacle::SharedCode);
            }
            let near = self.padding.range(extent.start.saturating_sub(128)..extent.end + 128);
            let mut padding: Padding = near.map(|(&start, &end)| (start, end)).collect();
            for taken in patch.moves.iter().flat_map(|moves| &moves.taken) {
                padding.retain(|start, end| taken.end <= *start || *end <= taken.start);
            }
            let mut function = Function::new(self.binary, survey, &padding, extent.clone());
            for (&address, hooks) in patch.hooks.range(extent.clone()) {
                function.require(address)?;
                if hooks.iter().any(|(moment, _)| *moment == Moment::Entry) {
                    function.require_jumps_to(address)?;
                }
            }
            patch.moves.push(function.finish()?);
        }
        Ok(())
    }

    fn hook(&self, index: usize, role: u16) -> Hook {
        let site = &self.wanted.sites[index];
        let mut flags = if site.is_reported { flag::REPORTED } else { 0 };
        if self.wanted.is_filtered {
            flags |= flag::FILTERED;
        }
        // The quick way would write this site's number, but each recorder has its own for a dormant patch.
        if self.wanted.is_dormant {
            flags |= flag::GENERAL;
        }
        Hook {
            address: site.address,
            site: self.wanted.first_site + index as u32,
            role,
            flags,
            ..Hook::default()
        }
    }

    fn add_hooks(
        &mut self,
        survey: &Survey,
        probe: Probe,
        returns: Returns,
        patch: &mut Patch,
        extents: &mut Vec<Range<u64>>,
    ) -> Result<(), Obstacle> {
        let address = self.address(probe);
        let (moment, hook, capture) = match probe {
            Probe::Service(index) => {
                let hook = Hook { address, role: self.wanted.services[index].1, ..Hook::default() };
                (Moment::Entry, hook, &CapturePlan::default())
            }
            Probe::Place(index) => {
                let Site { role, capture, .. } = &self.wanted.sites[index];
                if let Role::Mark(semaphore) = *role {
                    patch.semaphores.extend((semaphore != 0).then_some(semaphore));
                    (Moment::Inside, self.hook(index, role::MARK), capture)
                } else {
                    (Moment::Entry, self.hook(index, role::UNWIND), capture)
                }
            }
            Probe::Call(index, exit) => {
                let mut hook = self.hook(index, role::ENTRY);
                if let Some(exit) = exit {
                    self.add_returns(survey, &mut hook, exit, returns, patch, extents)?;
                }
                (Moment::Entry, hook, &self.wanted.sites[index].capture)
            }
        };
        if !matches!(probe, Probe::Service(_)) {
            patch.site = patch.site.min(hook.site);
        }
        if hook.role != role::ENTRY || hook.flags & !flag::GENERAL != 0 {
            patch.hooks.entry(address).or_default().push((moment, self.hooks.add(hook, capture)));
        }
        Ok(())
    }

    /// Adds the hooks of a call's ways out, and tells the `entry` hook of them.
    fn add_returns(
        &mut self,
        survey: &Survey,
        entry: &mut Hook,
        exit: usize,
        returns: Returns,
        patch: &mut Patch,
        extents: &mut Vec<Range<u64>>,
    ) -> Result<(), Obstacle> {
        let sites = self.wanted.sites;
        let mut hook = self.hook(exit, role::RETURN);
        if !sites[(entry.site - self.wanted.first_site) as usize].capture.saves.is_empty() {
            hook.flags |= flag::SAVING;
            entry.flags |= flag::SAVING;
        }
        entry.to_return = self.hooks.add(hook, &sites[exit].capture);
        let analysis = self.analysis.get_or_insert_with(|| ReturnAnalysis::new(self.binary));
        let exits = analysis.exits(entry.address)?;
        if returns == Returns::ByStub {
            entry.flags |= flag::STUBBED;
            let is_safe = analysis.ignores_return_address(&Callee::Code(entry.address));
            return if is_safe { Ok(()) } else { Err(Obstacle::UsesReturnAddress) };
        } else if survey.is_shared(&exits) || exits.extents[0].start != entry.address {
            return Err(Obstacle::SharedCode);
        }
        extents.extend(exits.extents[1..].iter().cloned());
        for &address in &exits.returns {
            patch.hooks.entry(address).or_default().push((Moment::Exit, entry.to_return));
        }
        self.add_tail_calls(entry, &exits, patch);
        Ok(())
    }

    fn add_tail_calls(&mut self, entry: &Hook, exits: &Exits, patch: &mut Patch) {
        if exits.tail_calls.is_empty() {
            return;
        }
        let nothing = CapturePlan::default();
        let flags = flag::REPORTED | entry.flags & flag::FILTERED;
        let end = Hook { role: role::TAIL_CALL, site: entry.site | TAIL_CALL, flags, ..*entry };
        let to_fallback = self.hooks.add(end, &nothing);
        let follow = Hook { role: role::FOLLOW, flags: flag::STUBBED, to_fallback, ..*entry };
        let analysis = self.analysis.get_or_insert_with(|| ReturnAnalysis::new(self.binary));
        for tail_call in &exits.tail_calls {
            let hook = match &tail_call.callee {
                Callee::Pointer(target) => {
                    self.has_pointer_jumps = true;
                    let output = Output { expression: target.clone(), kind: Kind::Integer };
                    let capture = CapturePlan { outputs: vec![output], ..CapturePlan::default() };
                    let function_bytes = (exits.extents[0].end - entry.address) as u32;
                    let hook = Hook { role: role::POINTER_JUMP, function_bytes, ..follow };
                    (Moment::Inside, self.hooks.add(hook, &capture))
                }
                callee if analysis.ignores_return_address(callee) => {
                    (Moment::Exit, self.hooks.add(follow, &nothing))
                }
                _ => (Moment::Exit, to_fallback),
            };
            let is_followed = hook.0 == Moment::Exit && hook.1 != to_fallback;
            let jumps = self
                .jump_targets
                .entry((entry.site - self.wanted.first_site) as usize)
                .or_default();
            jumps.push((is_followed, analysis.address_of(&tail_call.callee)));
            patch.hooks.entry(tail_call.address).or_default().push(hook);
        }
    }
}
