//! Corrects the clocks of any number of hosts, one after another.

use ichno_ctf::model::Drift;
use ichno_stream::{HostClock, Reader, Synchronization};

use super::fit::{Limits, Line};
use super::messages::Traffic;
use crate::error::Error;

/// Where messages form a loop, the hosts are fitted again until all agree, but no more often.
const ROUNDS: usize = 200;

pub(super) struct Network {
    traffic: Traffic,
    /// By host.
    pub labels: Vec<String>,
    extents: Vec<Option<(i64, i64)>>,
}

/// By host.
pub(super) fn labels(reader: &Reader) -> Vec<String> {
    let mut labels = vec![String::new(); reader.catalog().host_count()];
    for trace in reader.catalog().traces.iter().rev() {
        labels[trace.host] = trace.host_label();
    }
    labels
}

impl Network {
    pub fn new(reader: &Reader, mut traffic: Traffic) -> Result<Self, Error> {
        if traffic.is_empty() {
            return Err(Error::NoMessages);
        }
        for hull in traffic.values_mut() {
            hull.reduce();
        }
        let mut extents = vec![None; reader.catalog().host_count()];
        for stream in &reader.catalog().streams {
            if let Some((begin, end)) = reader.extent(stream) {
                let known: &mut (i64, i64) = extents[stream.trace.host].get_or_insert((begin, end));
                *known = (known.0.min(begin), known.1.max(end));
            }
        }
        Ok(Self { traffic, labels: labels(reader), extents })
    }

    pub fn solve(&self) -> Result<Synchronization, Error> {
        let mut lines = vec![None; self.labels.len()];
        // Each host with its reference, in the order in which they were placed.
        let mut order: Vec<(usize, usize)> = Vec::new();
        while let Some((host, neighbour)) = self.next_host(&lines) {
            lines[host] = Some(self.limits(host, &lines).fit());
            let known = order.iter().find(|(placed, _)| Some(*placed) == neighbour);
            order.push((host, known.map_or(host, |(_, reference)| *reference)));
        }
        let mut rounds = 0;
        while let Some((first, second)) = self.contradiction(&lines) {
            rounds += 1;
            if rounds > ROUNDS {
                let [first, second] = [first, second].map(|host| self.labels[host].clone());
                return Err(Error::Unsynchronizable { first, second });
            }
            for &(host, _) in order.iter().filter(|(host, reference)| host != reference) {
                lines[host] = Some(self.limits(host, &lines).fit());
            }
        }
        let mut sync = Synchronization::default();
        for (host, reference) in order {
            sync.hosts.push(self.describe(host, reference, &lines, &sync)?);
        }
        Ok(sync)
    }

    /// The host to place next, and a placed one that it is best linked with.
    fn next_host(&self, lines: &[Option<Line>]) -> Option<(usize, Option<usize>)> {
        let links = self.traffic.keys().flat_map(|&(a, b)| [(a, b), (b, a)]);
        let open = links.filter(|&(host, _)| lines[host].is_none());
        let best = open.max_by_key(|&(host, other)| {
            let is_placed = lines[other].is_some();
            let directions =
                [(host, other), (other, host)].map(|key| self.traffic.contains_key(&key));
            (is_placed, is_placed && directions == [true; 2], std::cmp::Reverse(host))
        });
        best.map(|(host, other)| (host, lines[other].map(|_| other)))
    }

    /// What the messages between `host` and those that have `lines` allow.
    fn limits(&self, host: usize, lines: &[Option<Line>]) -> Limits {
        let mut limits = Limits::default();
        let limit = |own: i64, other: i64, line: Line| {
            (own, i128::from(other) + line.at(other) - i128::from(own))
        };
        for (&(sender, receiver), hull) in &self.traffic {
            let messages = hull.messages.iter();
            if let Some(line) = lines[sender].filter(|_| receiver == host) {
                limits.floors.extend(messages.map(|&(sent, received)| limit(received, sent, line)));
            } else if let Some(line) = lines[receiver].filter(|_| sender == host) {
                limits
                    .ceilings
                    .extend(messages.map(|&(sent, received)| limit(sent, received, line)));
            }
        }
        limits
    }

    /// Two hosts between which a message would arrive before it was sent.
    fn contradiction(&self, lines: &[Option<Line>]) -> Option<(usize, usize)> {
        let time =
            |host: usize, time: i64| i128::from(time) + lines[host].unwrap_or_default().at(time);
        let (hosts, _) = self.traffic.iter().find(|((sender, receiver), hull)| {
            hull.messages
                .iter()
                .any(|&(sent, received)| time(*receiver, received) < time(*sender, sent))
        })?;
        Some(*hosts)
    }

    /// `placed` has the hosts before it.
    fn describe(
        &self,
        host: usize,
        reference: usize,
        lines: &[Option<Line>],
        placed: &Synchronization,
    ) -> Result<HostClock, Error> {
        let line = lines[host].unwrap_or_default();
        let too_far = || ichno_stream::Error::LargeTime(format!("{} ns", line.offset));
        let offset_ns = i64::try_from(line.offset).map_err(|_| too_far())?;
        let is_reference = host == reference;
        let mut error_ns = is_reference.then_some(0);
        let mut error_at_ends_ns = error_ns;
        let among = self.limits(host, lines).extent();
        // Each neighbour gives a bound: its own error, and that between the two.
        for neighbour in &placed.hosts {
            let mut only = vec![None; lines.len()];
            only[neighbour.host] = lines[neighbour.host];
            let limits = self.limits(host, &only);
            let bounds = [(&mut error_ns, among), (&mut error_at_ends_ns, self.extents[host])];
            for (bound, times) in bounds {
                let own = times.and_then(|times| limits.error(line, times));
                let sum = own
                    .zip(neighbour.error_at_ends_ns)
                    .map(|(own, other)| own.saturating_add(other));
                *bound = sum.into_iter().chain(*bound).min();
            }
        }
        let own = self
            .traffic
            .iter()
            .filter(|((sender, receiver), _)| host == *sender || host == *receiver);
        let corrected = |time: i64| i64::try_from(i128::from(time) + line.at(time)).unwrap_or(time);
        let (first, last) = among.unwrap_or_default();
        Ok(HostClock {
            message_times: (corrected(first), corrected(last)),
            host,
            reference,
            offset_ns,
            drift: Drift { rate: line.rate, since_ns: line.since.saturating_add(offset_ns) },
            error_ns,
            error_at_ends_ns,
            messages: own.map(|(_, hull)| hull.count).sum(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hosts whose clocks are ahead by `skews`, with messages along `links` that take `delay`.
    fn network(skews: &[i64], links: &[(usize, usize, i64)]) -> Network {
        let mut traffic = Traffic::new();
        for &(from, to, delay) in links {
            for time in (0..20).map(|n| n * 1_000_000_000) {
                traffic
                    .entry((from, to))
                    .or_default()
                    .add((time + skews[from], time + delay + skews[to]));
            }
        }
        let extents = skews.iter().map(|&skew| Some((skew, skew + 20_000_000_000))).collect();
        Network { traffic, labels: vec![String::new(); skews.len()], extents }
    }

    #[test]
    fn a_loop_of_uneven_links_is_made_to_agree() {
        let skews = [0, 80_000_000, -5_000_000];
        let links =
            [(0, 1, 10), (1, 0, 90_000), (1, 2, 10), (2, 1, 90_000), (2, 0, 10), (0, 2, 90_000)];
        let network = network(&skews, &links);
        for clock in network.solve().unwrap().hosts {
            assert!(clock.offset_ns.abs_diff(-skews[clock.host]) <= clock.error_ns.unwrap());
        }
    }

    #[test]
    fn messages_that_no_clocks_explain_are_an_error() {
        let outcome = network(&[0, 0], &[(0, 1, -500), (1, 0, 100)]).solve();
        assert!(matches!(outcome, Err(Error::Unsynchronizable { .. })));
    }
}
