//! Loads the program of each hook, and attaches it.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use ichno_capture::Arithmetic::Subtract;
use ichno_capture::machine;
use ichno_capture::routine::Step;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::folds::Folds;
use super::leaves::{Argument, CALL, FRAME, PLACE, is_in_trampoline};
use super::program::{self, Body, Memory};
use super::state::State;
use super::{Hook, Probe, Typed};
use crate::assembler::Operand::{Number, Value};
use crate::assembler::*;
use crate::btf::Btf;
use crate::steps::CONTEXT;
use crate::sys::{self, PerfEvent, Program, ProgramKind};
use crate::uprobes::Attachment;
use crate::{Error, perf};

pub struct Attacher<'a> {
    pub state: &'a State,
    pub folds: &'a Folds,
    pub btf: Option<&'a Btf>,
    pub attachment: Attachment,
    pub programs: Vec<Program>,
    pub skipped: Vec<String>,
    pub limited: Vec<String>,
    /// As ichno was started with.
    descriptor_limit: Rlimit,
}

impl<'a> Attacher<'a> {
    pub fn new(state: &'a State, folds: &'a Folds, btf: Option<&'a Btf>) -> Self {
        Self {
            state,
            folds,
            btf,
            attachment: Default::default(),
            programs: Default::default(),
            skipped: Default::default(),
            limited: Default::default(),
            descriptor_limit: getrlimit(Resource::Nofile),
        }
    }

    /// Its descriptors go above the usual limit, which a command must inherit as it was.
    pub fn attach_all(&mut self, probes: &[Probe]) -> Result<(), Error> {
        let limit = self.descriptor_limit;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let outcome = self.attach_each(probes);
        let _ = setrlimit(Resource::Nofile, limit);
        outcome
    }

    fn attach_each(&mut self, probes: &[Probe]) -> Result<(), Error> {
        if self.state.threads.is_some() {
            // A thread has its last switch after its exit, so it is forgotten only when its task is freed.
            let pid = self.btf.and_then(|btf| btf.member(btf.structure("task_struct")?, "pid"));
            let code =
                program::forget_thread(self.state, pid.map(|pid| (pid.bit_offset / 8) as i16));
            self.attach_raw(
                &code,
                if pid.is_some() { "sched_process_free" } else { "sched_process_exit" },
            )?;
        }
        for (is_single, saves_at) in [true, false].into_iter().zip(self.state.syscall_saves) {
            let is_it = |probe: &&Probe| matches!(probe.hook, Hook::Syscall(name) if name.is_some() == is_single);
            self.attach_syscalls(&Vec::from_iter(probes.iter().filter(is_it)), saves_at)?;
        }
        let mut functions = 0;
        let mut refusal = None;
        for probe in probes {
            match &probe.hook {
                Hook::Syscall(_) => {}
                Hook::Tracepoint(name) => {
                    if let Some((code, _memory)) = self.code(probe, 0, Argument::Words)? {
                        self.attach_raw(&code, name)?;
                    }
                }
                Hook::Perf(event) => self.attach_perf(probe, *event)?,
                Hook::Function { name, address, .. }
                | Hook::Instruction { function: name, address } => {
                    functions += 1;
                    match self.attach_function(probe, name, *address) {
                        Err(error @ Error::Unhooked { .. }) => {
                            self.skipped.push(name.clone());
                            refusal = Some(error);
                        }
                        other => other?,
                    }
                }
            }
        }
        refusal.filter(|_| self.skipped.len() == functions).map_or(Ok(()), Err)
    }

    /// `None` if that end does nothing. The memory must live until the code is loaded.
    fn code(
        &self,
        probe: &Probe,
        end: usize,
        argument: Argument,
    ) -> Result<Option<(Assembler, Memory)>, Error> {
        let Some((place, routine)) =
            probe.ends[end].as_ref().filter(|(_, routine)| !routine.0.is_idle())
        else {
            return Ok(None);
        };
        let memory = Memory::new(self.state, [&routine.1].into_iter())?;
        let mut code = program::begin(self.state);
        memory.find(self.state, &mut code);
        if probe.hook.fires_in_locks() {
            program::leave_if_locking(self.state, &mut code);
        }
        let call = probe.ends[0].as_ref().map_or(0, |(place, _)| *place);
        for (slot, number) in [(PLACE, *place), (CALL, call)] {
            code.set(0, Number(number.into()));
            code.store(STACK, slot, 0);
        }
        match argument {
            // Both ends of a call have the same frame of the trampoline.
            Argument::Trampoline { .. } => code.set(0, Value(CONTEXT)),
            Argument::Registers | Argument::EntryRegisters => {
                code.load(0, CONTEXT, 8 * machine::kernel_index(machine::STACK) as i16);
                code.with(Subtract, 0, end as i32 * machine::RETURN_BYTES as i32);
            }
            _ => code.set(0, Number(0)),
        }
        code.store(STACK, FRAME, 0);
        Body::emit(self.state, self.folds, &mut code, routine, argument, None);
        Ok(Some((code, memory)))
    }

    fn keep(&mut self, program: Program, links: impl IntoIterator<Item = OwnedFd>) {
        let above = self.descriptor_limit.current.map_or(0, |limit| limit as i32);
        let lift = |descriptor: OwnedFd| {
            rustix::io::fcntl_dupfd_cloexec(&descriptor, above).unwrap_or(descriptor)
        };
        self.attachment.descriptors.extend(links.into_iter().map(lift));
        self.programs.push(Program(lift(program.0)));
    }

    pub fn attach_raw(&mut self, code: &Assembler, name: &str) -> Result<(), Error> {
        let program = Program::load(&code.0, ProgramKind::RawTracepoint)?;
        let link = program.attach_to_tracepoint(&CString::new(name).unwrap_or_default());
        self.keep(
            program,
            [link.map_err(|source| Error::Unattached { name: name.to_owned(), source })?],
        );
        Ok(())
    }

    pub fn attach_typed(&mut self, program: Program, name: &str) -> Result<(), Error> {
        let link = program.attach_to_own_tracepoint();
        self.keep(
            program,
            [link.map_err(|source| Error::Unattached { name: name.to_owned(), source })?],
        );
        Ok(())
    }

    fn attach_perf(&mut self, probe: &Probe, event: PerfEvent) -> Result<(), Error> {
        let Some((code, _memory)) = self.code(probe, 0, Argument::Registers)? else {
            return Ok(());
        };
        let program = Program::load(&code.0, ProgramKind::PerfEvent)?;
        let links: io::Result<Vec<_>> = perf::online_cpus()
            .into_iter()
            .map(|cpu| program.attach_to_perf_event(event, cpu))
            .collect();
        let what = format!("the perf event of type {} and config {}", event.kind, event.config);
        self.keep(program, links.map_err(|source| Error::Unhooked { what, source })?);
        Ok(())
    }

    /// A trampoline costs less than a kprobe, and follows any number of open calls.
    fn attach_function(&mut self, probe: &Probe, name: &str, address: u64) -> Result<(), Error> {
        let counts = (self.attachment.descriptors.len(), self.programs.len());
        let undo = |attacher: &mut Self| {
            attacher.attachment.descriptors.truncate(counts.0);
            attacher.programs.truncate(counts.1);
        };
        if let Hook::Function { typed: Some(typed), .. } = &probe.hook {
            if self.attach_trampolines(probe, typed).is_some() {
                return Ok(());
            }
            undo(self);
        }
        self.attach_kprobes(probe, name, address).inspect_err(|_| undo(self))
    }

    fn attach_trampolines(&mut self, probe: &Probe, typed: &Typed) -> Option<()> {
        for (end, (_, routine)) in
            probe.ends.iter().enumerate().filter_map(|(end, own)| Some((end, own.as_ref()?)))
        {
            let is_absent = |step: &Step| matches!(*step, Step::Register(number) if !is_in_trampoline(number, typed.parameters, end == 1));
            if routine.0.steps().iter().any(is_absent) {
                return None;
            }
        }
        let module = typed
            .module
            .as_deref()
            .map(|module| sys::open_module_btf(module).ok_or(()))
            .transpose()
            .ok()?;
        for end in [1, 0] {
            if let Some((code, _memory)) =
                self.code(probe, end, Argument::Trampoline { is_return: end == 1 }).ok()?
            {
                let module = module.as_ref().map(|btf| btf.as_raw_fd() as u32);
                let program = Program::load(
                    &code.0,
                    ProgramKind::Function { id: typed.id, module, is_return: end == 1 },
                )
                .ok()?;
                let link = program.attach_to_own_tracepoint().ok()?;
                self.keep(program, [link]);
            }
        }
        Some(())
    }

    fn attach_kprobes(&mut self, probe: &Probe, name: &str, address: u64) -> Result<(), Error> {
        let what = || format!("`{name}`");
        let kind = std::fs::read_to_string("/sys/bus/event_source/devices/kprobe/type");
        let kind = kind
            .ok()
            .and_then(|text| text.trim().parse().ok())
            .ok_or_else(|| Error::NoKprobes { what: what() })?;
        for end in [0, 1] {
            let is_entry = end == 0 && matches!(probe.hook, Hook::Function { .. });
            let argument = if is_entry { Argument::EntryRegisters } else { Argument::Registers };
            if let Some((code, _memory)) = self.code(probe, end, argument)? {
                let program = Program::load(&code.0, ProgramKind::Uprobe { is_sleepable: false })?;
                // The program runs on every CPU, whichever one the event is for.
                let event =
                    PerfEvent { kind, config: end as u64, length: address, ..PerfEvent::default() };
                let link = program
                    .attach_to_perf_event(event, 0)
                    .map_err(|source| Error::Unhooked { what: what(), source })?;
                self.keep(program, [link]);
                self.limited.extend((end == 1).then(|| name.to_owned()));
            }
        }
        Ok(())
    }
}
