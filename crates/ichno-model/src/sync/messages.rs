//! Finds the messages between hosts: the same key, sent on one and received on another.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use ichno_ctf::decode::Field;
use ichno_ctf::model::Scope;
use ichno_stream::{Batch, Decoded, Decoders, Place, Reader, map_batches};
use smallvec::SmallVec;

use super::hull::Hull;
use crate::circumstances::number;
use crate::error::Error;
use crate::pairing::Pairing;
use crate::{key, ros2};

/// The keys that are held at once.
const KEYS: usize = 1 << 20;
/// A key that is sent or received more often than this is no message's own.
const SIGHTINGS: usize = 64;

/// By sender and receiver.
pub(super) type Traffic = BTreeMap<(usize, usize), Hull>;

/// How an event gives a message's key.
#[derive(Clone, Debug)]
enum KeyFields {
    /// The number of the user's description, and the fields that it matches.
    Matched(u32, Vec<Place>),
    /// A TCP segment's sequence number, acknowledgement number and flags.
    Segment([Place; 3]),
    /// A network packet's header, which may hold a TCP header.
    Header(Place),
    /// The timestamp of one of ROS 2's messages, which several subscriptions of a host can take.
    Stamp(Place),
}

#[derive(Clone, Copy)]
struct Sighting {
    host: u32,
    is_send: bool,
    is_broadcast: bool,
    /// By the host's uncorrected clock.
    time: i64,
}

type Table = HashMap<u64, SmallVec<[Sighting; 2]>>;

/// By class number: each way in which it sends a message, or receives one.
pub(super) struct Messages(Vec<Vec<(bool, KeyFields)>>);

impl Messages {
    pub fn new(reader: &Reader, described: &[Pairing]) -> Result<Self, Error> {
        let mut all = Vec::new();
        let ros2 = ros2::Classes::new(reader, &[]);
        for (number, (trace, class)) in reader.catalog().classes().enumerate() {
            let place = |name| Place::find(trace, class, name).map(|(place, _)| place);
            let segment =
                || Some(KeyFields::Segment([place("seq")?, place("ack_seq")?, place("flags")?]));
            let header = || place("network_header").map(KeyFields::Header);
            all.push(Vec::from_iter(match class.name() {
                "inet_sock_local_out" => segment().map(|fields| (true, fields)),
                "inet_sock_local_in" => segment().map(|fields| (false, fields)),
                "net_dev_queue" => header().map(|fields| (true, fields)),
                "net_if_receive_skb" | "netif_receive_skb" => {
                    header().map(|fields| (false, fields))
                }
                _ if let Some(stamp) = ros2.sent_stamp(number) => {
                    Some((true, KeyFields::Stamp(stamp)))
                }
                _ => ros2.taken_stamp(number).map(|stamp| (false, KeyFields::Stamp(stamp))),
            }));
        }
        for (pairing, number) in described.iter().zip(1..) {
            for (own, ends) in all.iter_mut().zip(pairing.ends(reader)?) {
                for (end, is_send) in ends.into_iter().zip([true, false]) {
                    let fields = end.map(|end| {
                        KeyFields::Matched(number << 8 | u32::from(end.pair), end.matching)
                    });
                    own.extend(fields.map(|fields| (is_send, fields)));
                }
            }
        }
        Ok(Self(all))
    }

    /// All messages or, if there are too many to hold, an even sample. Returns whether it is all.
    pub fn sample(&self, reader: &Reader, traffic: &mut Traffic) -> bool {
        let mut table = Table::default();
        let mut unwanted_bits = 0;
        self.each(reader, reader, |key, sighting| {
            if key & unwanted_bits == 0 {
                add(&mut table, key, sighting);
            }
            if table.len() > KEYS {
                unwanted_bits = unwanted_bits << 1 | 1;
                table.retain(|key, _| key & unwanted_bits == 0);
            }
        });
        pair(table, traffic);
        unwanted_bits == 0
    }

    /// Every message whose two ends are near each other by the times of `corrected`.
    pub fn near(&self, reader: &Reader, corrected: &Reader, traffic: &mut Traffic) {
        let mut older = Table::default();
        let mut newer = Table::default();
        self.each(reader, corrected, |key, sighting| {
            add(if older.contains_key(&key) { &mut older } else { &mut newer }, key, sighting);
            if newer.len() > KEYS / 2 {
                pair(std::mem::replace(&mut older, std::mem::take(&mut newer)), traffic);
            }
        });
        pair(older, traffic);
        pair(newer, traffic);
    }

    /// Goes through the events in the order of `ordered`, with the times of `reader`.
    fn each(&self, reader: &Reader, ordered: &Reader, mut visit: impl FnMut(u64, Sighting) + Send) {
        let new_worker = || {
            let mut decoders = Decoders::default();
            let mut scratch = Vec::new();
            move |batch: Batch, found: &mut Vec<(u64, Sighting)>| {
                decoders.each(
                    &batch,
                    |_| Scope::Payload,
                    |event| {
                        let stream = &event.chunk.stream;
                        let time =
                            reader.scale(stream).and_then(|scale| scale.to_ns(event.entry.cycles));
                        let Some(time) = time else { return };
                        for (is_send, fields) in &self.0[event.class_number()] {
                            let sighting = Sighting {
                                host: stream.trace.host as u32,
                                is_send: *is_send,
                                is_broadcast: matches!(fields, KeyFields::Stamp(_)),
                                time,
                            };
                            found.extend(
                                fields.hash(event, &mut scratch).map(|key| (key, sighting)),
                            );
                        }
                    },
                );
            }
        };
        let events = ordered.whole().narrowed(|class| !self.0[class].is_empty());
        let Ok(()) = map_batches::<_, Infallible, _>(&events, new_worker, |found: &mut Vec<_>| {
            for (key, sighting) in found.drain(..) {
                visit(key, sighting);
            }
            Ok(())
        });
    }
}

impl KeyFields {
    fn hash(&self, event: &Decoded<'_>, scratch: &mut Vec<u8>) -> Option<u64> {
        scratch.clear();
        let kind = match self {
            Self::Matched(kind, places) => {
                key::push_all(scratch, places.iter().map(|&place| Some(event.get(place))));
                *kind
            }
            Self::Segment(places) => {
                key::push_all(scratch, places.iter().map(|&place| Some(event.get(place))));
                0
            }
            Self::Stamp(place) => {
                scratch
                    .extend(number(event, Some(*place)).filter(|&stamp| stamp != 0)?.to_le_bytes());
                2
            }
            Self::Header(place) => {
                let tcp = member(event.get(*place), "transport_header")?;
                // Ports are left out, since address translation changes them.
                for name in ["seq", "ack_seq", "flags"] {
                    key::push(scratch, Some(member(tcp, name)?));
                }
                1
            }
        };
        Some(FixedState::default().hash_one((kind, scratch)))
    }
}

fn member<'a>(field: Field<'a>, name: &str) -> Option<Field<'a>> {
    let mut members = field.content()?.members();
    members.find(|(member, _)| *member.name == *name).map(|(_, field)| field)
}

fn add(table: &mut Table, key: u64, sighting: Sighting) {
    let sightings = table.entry(key).or_default();
    if sightings.len() <= SIGHTINGS {
        sightings.push(sighting);
    }
}

/// A receipt counts only if it is its host's only one, and one send elsewhere can explain it.
fn pair(table: Table, traffic: &mut Traffic) {
    for sightings in table.into_values().filter(|sightings| sightings.len() <= SIGHTINGS) {
        for receipt in sightings.iter().filter(|sighting| !sighting.is_send) {
            let receipts = sightings.iter().filter(|s| !s.is_send && s.host == receipt.host);
            let mut sends = sightings.iter().filter(|s| s.is_send && s.host != receipt.host);
            if let (Some(send), None) = (sends.next(), sends.next())
                && (receipt.is_broadcast || receipts.count() == 1)
            {
                let hosts = (send.host as usize, receipt.host as usize);
                traffic.entry(hosts).or_default().add((send.time, receipt.time));
            }
        }
    }
}
