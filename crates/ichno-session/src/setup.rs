//! Makes the parts of a session from its options, up to a command that waits for its release.

use std::sync::Arc;

use ichno_ring::Control;

use crate::catalog::Registry;
use crate::clock::Clock;
use crate::context::Context;
use crate::images::Images;
use crate::kernel::Kernel;
use crate::libraries::{Library, Unpacked};
use crate::probes::Prober;
use crate::remark::{Remarks, Unreached};
use crate::rings::{Memory, RingSettings, Rings};
use crate::socket::Socket;
use crate::source::Source;
use crate::target::{Environment, Followed, Launched, reach, signals};
use crate::{Catalog, Error, Needs, Observer, Options, Remark, Sink, Target};

pub(crate) struct Setup<S> {
    pub clock: Clock,
    pub catalog: Catalog,
    pub remarks: Remarks,
    pub control: Option<Control>,
    pub sources: Vec<Box<dyn Source<S>>>,
    pub target: Followed,
    pub probes: Arc<Prober>,
    pub socket: Option<Socket>,
}

pub(crate) fn set_up<S: Sink>(
    options: Options,
    needs: Needs,
    observer: &mut dyn Observer,
) -> Result<Setup<S>, Error> {
    signals::catch();
    let Options {
        target,
        user,
        tracepoints,
        probes,
        kernel,
        mode,
        buffer_bytes,
        allows_tsc,
        forwards_signals,
    } = options;
    let mut clock = Clock::new(allows_tsc);
    let registry = Arc::new(Registry::default());
    let remarks = Remarks::default();
    let images = (kernel.sample_hz.is_some() || !kernel.stacks.is_empty()).then(Images::default);
    let context = Context {
        registry: registry.clone(),
        remarks: remarks.clone(),
        needs,
        mode,
        buffer_bytes,
        images,
    };
    let kernel = (!kernel.is_empty()).then(|| Kernel::new(kernel, context.clone())).transpose()?;
    let probes = Prober::new(probes, &target, context, &mut clock, observer)?;
    let mut catalog = Catalog::new(registry);
    catalog.has_call_limits = probes.has_call_limits();
    let mut sources: Vec<Box<dyn Source<S>>> = Vec::new();
    let mut control = None;
    let mut socket = None;

    let mut launched = None;
    if let Target::Command(words) = &target {
        let mut environment = Environment::default();
        if tracepoints.is_some() || probes.uses_runtime() {
            let includes_lttng = tracepoints.as_ref().is_some_and(|wanted| wanted.includes_lttng);
            let libraries =
                preload(&mut environment, includes_lttng, probes.uses_runtime(), observer)?;
            let settings = RingSettings {
                tracepoints,
                mode,
                buffer_bytes,
                default_buffer_bytes: needs.large_buffers.then(|| probes.burst_bytes()),
                uses_tsc: clock.uses_tsc,
                records_cpu: needs.cpu,
            };
            let memory = Memory::new(&settings)?;
            memory.offer(&mut environment)?;
            let folder = libraries.as_ref().map(Unpacked::socket_folder);
            socket =
                Some(Socket::open(folder, &memory, probes.clone(), &remarks, &mut environment)?);
            control = Some(memory.control);
            sources.push(Box::new(Rings::new(memory, settings)));
        }
        let hold = || Launched::hold(words, &environment, user.as_deref());
        let held = match &kernel {
            Some(kernel) => kernel.adopt(hold),
            None => hold(),
        };
        let pid = launched.insert(held?).pid;
        if let Some((program, file)) =
            reach::open_command(words).filter(|_| control.is_some() && !probes.uses_runtime())
            && reach::loader_refusal(&file, pid) == Some(Unreached::Privileged)
        {
            observer.remark(&Remark::Unreached { program, reason: Unreached::Privileged });
        }
    }
    let pid = match target {
        Target::Command(_) => launched.as_ref().map(|launched| launched.pid),
        Target::Process(pid) => Some(pid),
        Target::All => None,
    };
    probes.attach(&target, pid, observer)?;
    sources.push(Box::new(probes.kernel_source()));
    if let Some(kernel) = kernel {
        sources.extend(kernel.start(pid)?);
    }
    let target = Followed::new(launched, pid, probes.processes(), forwards_signals);
    Ok(Setup { clock, catalog, remarks, control, sources, target, probes, socket })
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
    let libraries = match Unpacked::new() {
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
    }
    Ok(Some(libraries))
}
