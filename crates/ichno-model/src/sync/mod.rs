//! Sets the clocks of several hosts to agree, by the messages that passed between them.
//!
//! No message arrives before it was sent. So each one limits how far two clocks can be apart, and
//! messages in both directions limit it from both sides.

mod fit;
mod hull;
mod messages;
mod network;
mod ros2;

use ichno_stream::{HostClock, Reader};
use messages::{Messages, Traffic};
use network::Network;
use serde::Serialize;

use crate::error::Error;
use crate::pairing::Pairing;

/// From `FROM,TO,FIELD[,FIELD...]`.
pub fn parse_messages(text: &str) -> Result<Pairing, Error> {
    match &text.split(',').map(str::trim).collect::<Vec<_>>()[..] {
        [from, to, fields @ ..] if !fields.is_empty() => Ok(Pairing {
            from: (*from).to_owned(),
            to: (*to).to_owned(),
            matching: fields.iter().map(|field| (*field).to_owned()).collect(),
            across_threads: true,
            fan_out: false,
        }),
        _ => Err(Error::BadMessages(text.to_owned())),
    }
}

/// Corrects the reader's clocks by the TCP segments and ROS 2's messages in its traces, and by the `described` messages.
/// It uses all events, so call it before anything that selects by time.
pub fn synchronize(mut reader: Reader, described: &[Pairing]) -> Result<Reader, Error> {
    if reader.catalog().host_count() < 2 {
        let remark = "the traces are all from one host, so --sync has nothing to correct";
        return Ok(reader.with_warning(remark.to_owned()));
    }
    let messages = Messages::new(&reader, described)?;
    let mut traffic = Traffic::new();
    if !messages.sample(&reader, &mut traffic) {
        let rough = Network::new(&reader, traffic.clone())?.solve()?;
        for hull in traffic.values_mut() {
            hull.count = 0;
        }
        messages.near(&reader, &reader.clone().synchronized(rough), &mut traffic);
    }
    if reader.catalog().classes().any(|(_, class)| class.name().starts_with("ros2:")) {
        ros2::add_takes(&reader, &mut traffic)?;
    }
    let network = Network::new(&reader, traffic)?;
    let sync = network.solve()?;
    let labels = network.labels;
    for (host, label) in labels.iter().enumerate() {
        let remark = match sync.of_host(host) {
            None => {
                format!("no message to or from {label} was found, so its clock is not corrected")
            }
            Some(clock) if clock.error_ns.is_none() => format!(
                "messages went only one way between {label} and the other hosts, so the error of its \
                 clock has no bound\n  it was moved only as far as it takes for none to arrive \
                 before it was sent; name the replies too, with --sync=FROM,TO,FIELD"
            ),
            Some(clock) if clock.reference == host && host != sync.hosts[0].reference => format!(
                "no message links {label} with {}, so their clocks are not set to agree",
                labels[sync.hosts[0].reference]
            ),
            Some(_) => continue,
        };
        reader = reader.with_warning(remark);
    }
    Ok(reader.synchronized(sync))
}

/// What was done to one host's clock.
#[derive(Clone, Debug, Serialize)]
pub struct Correction {
    pub host: String,
    pub reference: String,
    /// What was added at the time of its first message.
    pub offset_ns: i64,
    /// What is added beyond that in each second, in nanoseconds.
    pub drift_ppb: i64,
    pub error_ns: Option<u64>,
    pub error_at_ends_ns: Option<u64>,
    pub messages: u64,
}

/// Empty unless the reader was synchronized.
pub fn corrections(reader: &Reader) -> Vec<Correction> {
    let Some(sync) = reader.synchronization() else { return Vec::new() };
    let labels = network::labels(reader);
    let describe = |clock: &HostClock| Correction {
        host: labels[clock.host].clone(),
        reference: labels[clock.reference].clone(),
        offset_ns: clock.offset_ns,
        drift_ppb: ((i128::from(clock.drift.rate) * 1_000_000_000 + (1 << 55)) >> 56) as i64,
        error_ns: clock.error_ns,
        error_at_ends_ns: clock.error_at_ends_ns,
        messages: clock.messages,
    };
    sync.hosts.iter().filter(|clock| clock.host != clock.reference).map(describe).collect()
}
