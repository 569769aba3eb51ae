//! Makes the parts of a session from its options, up to a target that waits for its release.

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use ichno_ring::Control;

use crate::attach::{Invitation, Scout};
use crate::clock::Clock;
use crate::context::Context;
use crate::hooks::HookSource;
use crate::images::Images;
use crate::kernel::Kernel;
use crate::libraries::{Library, Unpacked};
use crate::probes::Prober;
use crate::remark::Unreached;
use crate::rings::{Memory, RingSettings, Rings, Rules};
use crate::socket::Socket;
use crate::source::Source;
use crate::target::{Aim, Environment, Followed, Launched, Subject, reach, signals};
use crate::{
    Catalog, Error, Mode, Needs, Observer, Options, Probes, Remark, Selector, Sink, Target,
};

/// What a session has besides its sink.
pub(crate) struct Parts<S> {
    pub context: Context,
    pub aim: Aim,
    /// The kernel's own events come last.
    pub sources: Vec<Box<dyn Source<S>>>,
    pub first_kernel_source: usize,
    /// If programs write to rings.
    pub memory: Option<(Control, Rules)>,
    pub invitation: Option<Arc<Invitation>>,
    pub probes: Arc<Prober>,
    /// A command's. An invitation has its own.
    pub socket: Option<Socket>,
    /// Until it is started.
    pub scout: Option<(Scout, Receiver<u32>)>,
    /// The scout works while this exists.
    joiners: Sender<u32>,
}

pub(crate) fn set_up<S: Sink>(
    mut options: Options,
    needs: Needs,
    observer: &mut dyn Observer,
) -> Result<(Parts<S>, Followed, Clock, Catalog), Error> {
    signals::catch();
    let mut clock = Clock::new(options.allows_counter);
    let mut context = Context::new(needs, options.mode, options.buffer_bytes);
    let kernel = std::mem::take(&mut options.kernel);
    context.images =
        (kernel.sample_hz.is_some() || !kernel.stacks.is_empty()).then(Images::default);
    let selectors =
        if let Target::Running(selectors) = &options.target { &selectors[..] } else { &[] };
    let (roster, first) = Scout::find(selectors)?;
    let kernel = (!kernel.is_empty()).then(|| Kernel::new(kernel, context.clone())).transpose()?;
    let wanted_probes = std::mem::replace(&mut options.probes, Probes::None);
    let probes =
        Prober::new(wanted_probes, &options.target, context.clone(), &mut clock, observer)?;
    let mut catalog = Catalog::new(context.registry.clone());
    catalog.has_call_limits = probes.has_call_limits();
    let (joiners, joined) = channel();
    let mut parts = Parts {
        context,
        aim: Aim::Machine,
        sources: Vec::new(),
        first_kernel_source: 0,
        memory: None,
        invitation: None,
        probes,
        socket: None,
        scout: None,
        joiners,
    };

    let subject = match &options.target {
        Target::Command(words) => {
            let launched =
                parts.hold_command(words, &options, &clock, kernel.as_ref(), observer)?;
            parts.aim = Aim::Held(launched.pid);
            Subject::Command(launched)
        }
        Target::Running(_) | Target::Programs => {
            let mut scout = Scout {
                selectors: selectors.to_vec(),
                roster: roster.clone(),
                invitation: None,
                probes: parts.probes.clone(),
                remarks: parts.context.remarks.clone(),
            };
            parts.prepare_invitation(&options, &clock, &mut scout)?;
            parts.scout = Some((scout, joined));
            parts.aim = Aim::Running(roster.clone());
            if selectors.is_empty() || selectors.iter().any(Selector::outlasts_processes) {
                Subject::Endless(first)
            } else {
                Subject::Running { first, roster, known: parts.probes.processes() }
            }
        }
        Target::All => Subject::Endless(0),
    };
    let control = parts.memory.as_ref().map(|(control, _)| *control);
    parts.probes.attach(&options.target, &parts.aim, control, observer)?;
    parts.sources.push(Box::new(parts.probes.kernel_source()));
    if let Some(hits) = options.hooks {
        parts.sources.push(Box::new(HookSource::new(hits)));
    }
    parts.first_kernel_source = parts.sources.len();
    if let Some(kernel) = kernel {
        parts.sources.extend(kernel.start(&parts.aim)?);
    }
    let target = Followed::new(subject, options.forwards_signals, options.mode == Mode::Overwrite);
    Ok((parts, target, clock, catalog))
}

impl<S: Sink> Parts<S> {
    /// Returns the memory's address and inode, and the socket that hands it out.
    fn add_rings(
        &mut self,
        options: &Options,
        clock: &Clock,
    ) -> Result<(String, u64, Socket), Error> {
        let needs = self.context.needs;
        let is_offered = !matches!(options.target, Target::Command(_));
        let is_drained = options.mode == Mode::Overwrite && needs.holds_programs;
        let settings = RingSettings {
            tracepoints: options.tracepoints.clone(),
            mode: if is_drained { Mode::Discard } else { options.mode },
            // The user's size is then that of the sink's memory.
            buffer_bytes: options.buffer_bytes.filter(|_| !is_drained),
            default_buffer_bytes: needs.large_buffers.then(|| self.probes.burst_bytes()),
            uses_counter: clock.uses_counter,
            records_cpu: needs.cpu,
            is_offered,
            has_dormant_sites: self.probes.follows_files(),
            watches_crashes: is_drained,
        };
        let memory = Memory::new(&settings)?;
        let rules = Rules::new(memory.control, settings.tracepoints.as_ref())?;
        let socket = Socket::open(Some(&memory), self.probes.clone(), &self.context.remarks)?;
        let place = (memory.address()?, memory.inode(), socket);
        self.memory = Some((memory.control, rules.clone()));
        let mut rings = Rings::new(memory, settings, rules);
        rings.joiners = is_offered.then(|| self.joiners.clone());
        self.sources.push(Box::new(rings));
        Ok(place)
    }

    fn prepare_invitation(
        &mut self,
        options: &Options,
        clock: &Clock,
        scout: &mut Scout,
    ) -> Result<(), Error> {
        for selector in &scout.selectors {
            selector.check_access()?;
        }
        if options.tracepoints.is_some() || self.probes.follows_files() {
            let (address, inode, socket) = self.add_rings(options, clock)?;
            let remarks = self.context.remarks.clone();
            let invitation = Arc::new(Invitation::new(
                address,
                socket,
                scout.selectors.is_empty(),
                scout.roster.clone(),
                remarks,
            ));
            scout.invitation = Some((invitation.clone(), inode));
            self.invitation = Some(invitation);
        }
        Ok(())
    }

    fn hold_command(
        &mut self,
        words: &[OsString],
        options: &Options,
        clock: &Clock,
        kernel: Option<&Kernel>,
        observer: &mut dyn Observer,
    ) -> Result<Launched, Error> {
        let mut environment = Environment::default();
        let uses_runtime = self.probes.uses_runtime();
        if options.tracepoints.is_some() || uses_runtime {
            let includes_lttng =
                options.tracepoints.as_ref().is_some_and(|wanted| wanted.includes_lttng);
            let libraries = preload(&mut environment, includes_lttng, uses_runtime, observer)?;
            let (address, _, mut socket) = self.add_rings(options, clock)?;
            environment.set(ichno_ring::layout::VARIABLE, address.into());
            let folder = libraries.as_ref().map(Unpacked::socket_folder);
            let with_file = folder.map(|folder| socket.address_with_file(folder, folder));
            environment
                .set(ichno_ring::socket::VARIABLE, with_file.unwrap_or_else(|| socket.address()));
            self.socket = Some(socket);
        }
        if let Some(tracepoints) = &options.tracepoints {
            environment.keep(&tracepoints.keep)?;
        }
        let hold = || Launched::hold(words, &environment, options.user.as_deref());
        let launched = match kernel {
            Some(kernel) => kernel.adopt(hold),
            None => hold(),
        }?;
        if let Some((program, file)) =
            reach::open_command(words).filter(|_| self.memory.is_some() && !uses_runtime)
            && reach::loader_refusal(&file, launched.pid) == Some(Unreached::Privileged)
        {
            observer.remark(&Remark::Unreached { program, reason: Unreached::Privileged });
        }
        Ok(launched)
    }
}

/// `None` if no library is needed, or if only LTTng's tracepoints are the worse for having none.
fn preload(
    environment: &mut Environment,
    includes_lttng: bool,
    uses_runtime: bool,
    observer: &mut dyn Observer,
) -> Result<Option<Unpacked>, Error> {
    if !includes_lttng && !uses_runtime {
        return Ok(None);
    }
    let libraries = match Unpacked::new(()) {
        Ok(libraries) => libraries,
        Err(error) if uses_runtime => {
            return Err(Error::CannotPatch(crate::remark::Unpatchable::Unreached(
                Unreached::NoLibraries(error.to_string()),
            )));
        }
        Err(error) => {
            observer.remark(&Remark::NoStandIn(error.to_string()));
            return Ok(None);
        }
    };
    libraries.preload(Library::Guard, environment);
    if includes_lttng {
        libraries.preload(Library::LttngStandIn, environment);
    }
    if uses_runtime {
        libraries.preload(Library::PatchRuntime, environment);
        environment.set(ichno_capture::patch::VARIABLE, "1".into());
    }
    Ok(Some(libraries))
}
