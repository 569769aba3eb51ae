//! How the clocks of several hosts were set to agree. `ichno-model` estimates it.

use ichno_ctf::model::Drift;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Synchronization {
    /// The hosts that exchanged messages. The first of each connected group is left as it was.
    pub hosts: Vec<HostClock>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostClock {
    pub host: usize,
    /// The host whose clock this one was set to.
    pub reference: usize,
    pub offset_ns: i64,
    pub drift: Drift,
    /// The most by which a corrected time can differ from the reference's, from the first message
    /// to the last. `None` where messages went only one way.
    pub error_ns: Option<u64>,
    /// The same, from the first event of its traces to the last.
    pub error_at_ends_ns: Option<u64>,
    /// The messages that the estimate rests on.
    pub messages: u64,
}

impl Synchronization {
    pub fn of_host(&self, host: usize) -> Option<&HostClock> {
        self.hosts.iter().find(|clock| clock.host == host)
    }

    /// The most by which a duration from one host to the other can be wrong, if that is known.
    pub fn error_between(&self, a: usize, b: usize) -> Option<u64> {
        let a = self.of_host(a)?;
        let b = self.of_host(b).filter(|b| b.reference == a.reference)?;
        Some(a.error_at_ends_ns?.saturating_add(b.error_at_ends_ns?))
    }
}
