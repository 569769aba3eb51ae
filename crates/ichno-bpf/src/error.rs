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
    #[error("the kernel's verifier refused a program: {reason}")]
    Verifier { reason: String },
    #[error("this kernel has no uprobes")]
    NoUprobes,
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
