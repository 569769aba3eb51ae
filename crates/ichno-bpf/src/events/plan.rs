//! Decides which tracepoints and system calls are recorded, and which are only listened to.

use std::collections::HashSet;
use std::sync::Arc;

use wildmatch::WildMatch;

use super::layouts::Layouts;
use super::syscalls::{self, IS_RECORDED, STACK_AT_ENTRY, STACK_AT_EXIT, Syscall};
use super::tracepoint::{Family, Stacks, Subject, Tracepoint};
use super::{block, generic, interrupts, network, scheduler};
use crate::Error;
use crate::btf::{self, Btf};

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Switches, wake-ups, migrations and interrupts.
    pub sched: bool,
    /// Globs of the names of calls.
    pub syscalls: Vec<String>,
    /// Globs of events, by lttng-modules' names or the kernel's.
    pub events: Vec<String>,
    /// Globs of the events that get a stack. One that matches nothing recorded also selects.
    pub stacks: Vec<String>,
    /// A stack where a thread blocks, and where it wakes another.
    pub stacks_at_waits: bool,
}

pub struct Plan {
    pub tracepoints: Vec<Tracepoint>,
    /// By slot, each with the bits of its entry in the table.
    pub syscalls: Vec<(Syscall, u8)>,
    /// The globs that match nothing, each with its option.
    pub unmatched: Vec<(&'static str, String)>,
}

impl Plan {
    pub fn new(selection: &Selection, layouts: &Layouts, is_filtered: bool) -> Result<Self, Error> {
        let mut tracepoints = scheduler::tracepoints(layouts, is_filtered);
        for family in [
            interrupts::interrupts,
            interrupts::timers,
            interrupts::page_faults,
            block::tracepoints,
            network::tracepoints,
        ] {
            tracepoints.extend(family(layouts));
        }
        // Each kernel has only some of them, by its version and its processor.
        if let Some(btf) = layouts.btf() {
            tracepoints.retain(|tracepoint| btf.tracepoint(&tracepoint.name).is_some());
        }
        let kernels: Vec<_> = if selection.events.is_empty() && selection.stacks.is_empty() {
            Vec::new()
        } else {
            modules(layouts)
        };
        for tracepoint in &mut tracepoints {
            tracepoint.is_recorded = match tracepoint.family {
                Family::Lives => true,
                Family::Scheduler | Family::Interrupts => selection.sched,
                Family::Other => false,
            };
            if selection.stacks_at_waits
                && matches!(tracepoint.subject, Subject::Switch | Subject::Waking)
            {
                tracepoint.stacks = Stacks::AtWaits;
            }
        }
        let syscalls = syscalls::all().into_iter().map(|call| (call, 0)).collect();
        let mut plan = Self { tracepoints, syscalls, unmatched: Vec::new() };

        for text in &selection.syscalls {
            let glob = WildMatch::new(text);
            let mut has_match = false;
            for (_, bits) in plan.syscalls.iter_mut().filter(|(call, _)| call.is_named(&glob)) {
                *bits |= IS_RECORDED;
                has_match = true;
            }
            if !has_match {
                plan.unmatched.push(("--syscalls", text.clone()));
            }
        }
        for text in &selection.events {
            if !plan.select(text, layouts, &kernels)? {
                plan.unmatched.push(("--kernel", text.clone()));
            }
        }
        for text in &selection.stacks {
            let has_match = plan.add_stacks(text)
                || (plan.select(text, layouts, &kernels)? && plan.add_stacks(text));
            if !has_match {
                plan.unmatched.push(("--stacks", text.clone()));
            }
        }
        plan.drop_unneeded(is_filtered);
        Ok(plan)
    }

    /// Returns whether the glob matches any event.
    fn select(
        &mut self,
        text: &str,
        layouts: &Layouts,
        kernels: &[Layouts],
    ) -> Result<bool, Error> {
        let glob = WildMatch::new(text);
        // The raw events of system calls are served by the named ones.
        let known = self.tracepoints.iter().map(|tracepoint| &*tracepoint.name);
        let mut known: HashSet<_> =
            known.chain(["sys_enter", "sys_exit"]).map(str::to_owned).collect();
        for kernel in kernels {
            let mut names = Vec::from_iter(kernel.btf().into_iter().flat_map(Btf::tracepoints));
            names.retain(|name| glob.matches(name) && known.insert((*name).to_owned()));
            names.sort_unstable();
            self.tracepoints
                .extend(names.into_iter().filter_map(|name| generic::tracepoint(kernel, name)));
        }
        let mut has_match = false;
        for tracepoint in
            self.tracepoints.iter_mut().filter(|tracepoint| is_named(tracepoint, &glob))
        {
            // Without BTF, these would lack most of their fields.
            if tracepoint.family != Family::Other || layouts.btf().is_some() {
                tracepoint.is_recorded = true;
                has_match = true;
            }
        }
        let is_raw = glob.matches("sys_enter") || glob.matches("sys_exit");
        for (call, bits) in &mut self.syscalls {
            if is_raw
                || call.usual_name == text
                || [false, true].into_iter().any(|is_exit| glob.matches(&call.event_name(is_exit)))
            {
                *bits |= IS_RECORDED;
                has_match = true;
            }
        }
        if !has_match && layouts.btf().is_none() {
            return Err(Error::NoBtf { glob: text.to_owned() });
        }
        Ok(has_match)
    }

    /// Returns whether the glob matches any event that is recorded.
    fn add_stacks(&mut self, text: &str) -> bool {
        let glob = WildMatch::new(text);
        let mut has_match = false;
        for tracepoint in &mut self.tracepoints {
            if tracepoint.is_recorded && is_named(tracepoint, &glob) {
                tracepoint.stacks = Stacks::Always;
                has_match = true;
            }
        }
        for (call, bits) in self.syscalls.iter_mut().filter(|(_, bits)| *bits != 0) {
            for (is_exit, bit) in [(false, STACK_AT_ENTRY), (true, STACK_AT_EXIT)] {
                if glob.matches(&call.event_name(is_exit)) || (!is_exit && call.is_named(&glob)) {
                    *bits |= bit;
                    has_match = true;
                }
            }
        }
        has_match
    }

    /// Keeps a tracepoint that is not recorded only if a recorded one needs the state that it keeps.
    fn drop_unneeded(&mut self, is_filtered: bool) {
        let records = |is_it: fn(&Subject) -> bool| {
            self.tracepoints
                .iter()
                .any(|tracepoint| tracepoint.is_recorded && is_it(&tracepoint.subject))
        };
        let needs_interrupts =
            records(|subject| matches!(subject, Subject::Waking | Subject::Object(..)));
        let needs_waits =
            is_filtered && records(|subject| matches!(subject, Subject::Switch | Subject::Wakeup));
        self.tracepoints.retain(|tracepoint| {
            let keeps_waits = matches!(
                tracepoint.subject,
                Subject::Switch | Subject::Wakeup | Subject::Migration
            );
            tracepoint.is_recorded
                || (needs_interrupts && tracepoint.news.is_some())
                || (needs_waits && keeps_waits)
        });
    }
}

fn is_named(tracepoint: &Tracepoint, glob: &WildMatch) -> bool {
    glob.matches(&tracepoint.name) || glob.matches(&tracepoint.class.description.name)
}

/// The kernel itself, and each of its modules that has BTF. There are none without it.
fn modules(layouts: &Layouts) -> Vec<Layouts> {
    let Layouts::Described(kernel) = layouts else { return Vec::new() };
    let files = std::fs::read_dir(btf::FOLDER).into_iter().flatten().flatten();
    let modules = files.filter(|file| file.file_name() != "vmlinux").filter_map(|file| {
        let btf = Btf::parse(&std::fs::read(file.path()).ok()?, Some(kernel.clone()))?;
        Some(Layouts::Described(Arc::new(btf)))
    });
    std::iter::once(layouts.clone()).chain(modules).collect()
}
