//! Why the kernel's probes cannot be used.

use std::io;

use rustix::thread::CapabilitySet;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the kernel's probes need root, or the capabilities CAP_BPF and CAP_PERFMON; this process lacks {}",
        lacking.join(" and ")
    )]
    Privilege { lacking: Vec<&'static str> },
    #[error("the kernel refused to {action}: {source}{}", hint(source))]
    Refused { action: &'static str, source: io::Error },
    #[error("the kernel refused to attach to its tracepoint `{name}`: {source}")]
    Unattached { name: String, source: io::Error },
    #[error("the kernel's verifier refused a program: {reason}")]
    Verifier { reason: String },
    #[error("cannot probe {what}: {source}")]
    Unhooked { what: String, source: io::Error },
    #[error("this kernel has no kprobes (CONFIG_KPROBES), which {what} needs")]
    NoKprobes { what: String },
    #[error("this kernel has no uprobes")]
    NoUprobes,
    #[error("the kernel's events and samples are recorded only on x86-64 and AArch64")]
    OtherMachine,
    #[error(
        "this kernel has no BTF (CONFIG_DEBUG_INFO_BTF), which `{glob}` needs\n  \
         --sched, --syscalls and --sample work without it"
    )]
    NoBtf { glob: String },
    #[error("this kernel has no BTF, and where it keeps a thread's id could not be measured")]
    UnknownTasks,
    #[error(
        "this kernel forbids perf events to users, since kernel.perf_event_paranoid is {paranoia}\n  \
         `sudo sysctl kernel.perf_event_paranoid=2` lets each user watch their own processes"
    )]
    Paranoid { paranoia: i32 },
    #[error(
        "the kernel refused to open a perf event: {0}\n  a container's seccomp filter can do this; \
         give it the capability PERFMON, as with `docker run --cap-add PERFMON`"
    )]
    PerfForbidden(io::Error),
    #[error(
        "the limit on locked memory leaves no room for perf's buffers\n  raise it with `ulimit -l 8192`"
    )]
    NoLockedMemory,
    #[error("there are more probe sites than the limit of {limit}")]
    TooManySites { limit: usize },
}

fn hint(error: &io::Error) -> &'static str {
    if error.kind() == io::ErrorKind::PermissionDenied {
        "\n  perf events need CAP_SYS_ADMIN; a container, a user namespace or kernel lockdown can also forbid this"
    } else {
        ""
    }
}

impl Error {
    pub(crate) fn refused(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |source| Self::Refused { action, source }
    }
}

/// What this process lacks for using the kernel's probes, if anything.
pub fn missing_privilege() -> Option<Error> {
    let held = rustix::thread::capabilities(None).ok()?.effective;
    let needed = [(CapabilitySet::BPF, "CAP_BPF"), (CapabilitySet::PERFMON, "CAP_PERFMON")];
    let lacking =
        needed.into_iter().filter(|(one, _)| !held.intersects(*one | CapabilitySet::SYS_ADMIN));
    let lacking: Vec<_> = lacking.map(|(_, name)| name).collect();
    (!lacking.is_empty()).then_some(Error::Privilege { lacking })
}
