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
    /// The messages that the estimate rests on, and the corrected times of the first and the last.
    pub messages: u64,
    pub message_times: (i64, i64),
}

impl Synchronization {
    pub fn of_host(&self, host: usize) -> Option<&HostClock> {
        self.hosts.iter().find(|clock| clock.host == host)
    }

    /// The most by which a duration can be wrong, if that is known. Each end has a host and a time.
    pub fn error_between(&self, ends: [(usize, i64); 2]) -> Option<u64> {
        let [first, last] = ends.map(|(host, time)| {
            let clock = self.of_host(host)?;
            let is_among = (clock.message_times.0..=clock.message_times.1).contains(&time);
            Some((
                clock.reference,
                if is_among { clock.error_ns? } else { clock.error_at_ends_ns? },
            ))
        });
        let (first, last) = first.zip(last).filter(|(first, last)| first.0 == last.0)?;
        Some(first.1.saturating_add(last.1))
    }
}
