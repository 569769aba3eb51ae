//! Follows a live session on `lttng-relayd`.
//!
//! After a dropped connection it attaches again from the beginning, and passes over what it has had. Packets
//! that the relay has deleted meanwhile then show as a gap in their stream's numbers.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::feed::{Feed, Progress};
use super::link::Link;
use super::mirror::Mirror;
use super::protocol::Attachment;
use super::rounds::Rounds;
use crate::error::Error;
use crate::item::Item;
use crate::note::Damage;

const DEFAULT_PORT: u16 = 5344;
/// How often it tries again to connect, or looks for the session, and when it gives up on a relay.
const RETRY: Duration = Duration::from_millis(200);
const GIVE_UP: Duration = Duration::from_secs(30);

pub(super) struct Relay {
    url: PathBuf,
    address: String,
    host: String,
    session: String,
    link: Option<Link>,
    /// By folder and name, which outlast a connection.
    mirrors: HashMap<(String, String), Mirror>,
    patience: Duration,
    next_attempt: Instant,
    dropped_at: Option<Instant>,
    has_attached: bool,
}

impl Relay {
    pub fn new(url: &Path) -> Result<Self, Error> {
        let text = url.to_string_lossy();
        let parts: Vec<_> = text.trim_end_matches('/').splitn(6, '/').collect();
        let [_, "", address, "host", host, session] = parts[..] else {
            return Err(Error::BadRelay(text.into()));
        };
        let has_port =
            address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        Ok(Self {
            url: url.to_owned(),
            address: if has_port {
                address.to_owned()
            } else {
                format!("{address}:{DEFAULT_PORT}")
            },
            host: host.to_owned(),
            session: session.to_owned(),
            link: None,
            mirrors: HashMap::new(),
            patience: Duration::ZERO,
            next_attempt: Instant::now(),
            dropped_at: None,
            has_attached: false,
        })
    }

    fn warn(&self, text: impl std::fmt::Display, rounds: &mut Rounds) {
        rounds.notes.push(Item::warning(format!("{}: {text}", self.url.display())));
    }

    /// One session of LTTng is one on the relay for each of its consumers. Returns whether any is listed.
    fn attach(&mut self, link: &mut Link, rounds: &mut Rounds) -> io::Result<bool> {
        let (own, others): (Vec<_>, Vec<_>) = link
            .connection
            .sessions()?
            .into_iter()
            .partition(|session| session.host == self.host && session.name == self.session);
        if own.is_empty() && !self.has_attached {
            let mut names: Vec<_> = others
                .iter()
                .map(|session| {
                    format!("host/{}/{}", session.host.escape_debug(), session.name.escape_debug())
                })
                .collect();
            names.dedup();
            self.warn(
                format_args!(
                    "the relay has no such session so far; it has {}",
                    if names.is_empty() { "none".into() } else { names.join(", ") }
                ),
                rounds,
            );
        }
        for session in own
            .iter()
            .filter(|session| !link.sessions.contains_key(&session.id))
            .collect::<Vec<_>>()
        {
            match link.connection.attach(session.id)? {
                Attachment::Streams(streams) => {
                    link.sessions.insert(session.id, false);
                    link.add(streams);
                    self.patience = 2 * session.live_timer + Duration::from_secs(1);
                    self.has_attached = true;
                    if self.dropped_at.take().is_some() {
                        self.warn("the connection was dropped, and has been made again", rounds);
                    }
                }
                Attachment::Taken if self.dropped_at.is_none() => {
                    self.warn("another viewer has the session; waiting for it to leave", rounds)
                }
                Attachment::NotLive => {
                    return Err(io::Error::new(
                        io::ErrorKind::Unsupported,
                        "the session was not created with --live",
                    ));
                }
                Attachment::Taken | Attachment::Gone => {}
            }
        }
        Ok(!own.is_empty())
    }

    /// Returns whether the session is over.
    fn exchange(&mut self, link: &mut Link, rounds: &mut Rounds) -> io::Result<bool> {
        let mut is_listed = true;
        if Instant::now() >= self.next_attempt || link.is_closed() {
            self.next_attempt = Instant::now() + RETRY;
            is_listed = self.attach(link, rounds)?;
        }
        for id in Vec::from_iter(
            link.sessions.iter().filter(|(_, is_closed)| !**is_closed).map(|(id, _)| *id),
        ) {
            let (streams, is_closed) = link.connection.new_streams(id)?;
            link.sessions.insert(id, is_closed);
            link.add(streams);
        }
        // The relay gives no packet whose metadata has not been asked for.
        link.fetch_metadata()?;
        let mut index = 0;
        while let Some(stream) = link.streams.get(index) {
            let mirror = self
                .mirrors
                .entry((stream.folder.clone(), stream.name.clone()))
                .or_insert_with(Mirror::new);
            let path = self.url.join(stream.folder.trim_start_matches('/')).join(&stream.name);
            if mirror.fetch(link, index, &path)? {
                index += 1;
            } else {
                link.closed.push(link.streams.swap_remove(index));
            }
        }
        link.fetch_metadata()?;
        Ok(link.is_closed() || (!is_listed && self.dropped_at.is_some()))
    }

    fn hand_over(&mut self, link: &mut Link, rounds: &mut Rounds) -> Result<i64, Error> {
        for (id, (stream, bytes, described)) in &mut link.metadata {
            // Metadata that is cut short is completed later.
            if bytes.len() > *described
                && let Ok(trace) = rounds.describe(
                    &self.url.join(stream.folder.trim_start_matches('/')).join("metadata"),
                    bytes,
                )
            {
                *described = bytes.len();
                link.traces.insert(*id, trace);
            }
        }
        let mut bound = i64::MAX;
        let streams = link.streams.iter().map(|stream| (stream, true));
        for (stream, is_open) in streams.chain(link.closed.iter().map(|stream| (stream, false))) {
            let Some(mirror) = self.mirrors.get_mut(&(stream.folder.clone(), stream.name.clone()))
            else {
                continue;
            };
            let Some(&trace) = link.traces.get(&stream.trace) else { continue };
            let rank = mirror.hand_over(trace, rounds)?;
            if is_open && mirror.heard_at.elapsed() < self.patience {
                let scale = rounds.traces[trace].scale(0, Default::default());
                let quiet_until = scale
                    .filter(|_| mirror.quiet_until > 0)
                    .and_then(|scale| scale.to_ns(mirror.quiet_until));
                bound = bound.min(
                    quiet_until
                        .max(rank.map(|rank| rounds.streams[rank].known_until))
                        .unwrap_or(i64::MIN),
                );
            }
        }
        if !rounds.is_behind() {
            link.closed.clear();
        }
        Ok(bound)
    }

    fn give_up(&self, cause: impl std::fmt::Display, rounds: &mut Rounds) -> Progress {
        let message = format!(
            "{}: the connection was dropped, and {cause}\n  the events after the last that was read are missing",
            self.url.display()
        );
        rounds.notes.push(Item::Damage(Damage::new(&self.url, None, message)));
        Progress { bound: i64::MAX, complete_until: None, is_over: true }
    }
}

impl Feed for Relay {
    fn poll(&mut self, rounds: &mut Rounds) -> Result<Progress, Error> {
        let waiting = Progress { bound: i64::MIN, complete_until: None, is_over: false };
        let link = match self.link.take() {
            Some(link) => Ok(link),
            None if Instant::now() < self.next_attempt => return Ok(waiting),
            None => {
                for mirror in self.mirrors.values_mut() {
                    mirror.named = (0, 0);
                    mirror.heard_at = Instant::now();
                }
                Link::open(&self.address)
            }
        };
        let exchanged = link.and_then(|mut link| Ok((self.exchange(&mut link, rounds)?, link)));
        match exchanged {
            Ok((true, _)) if self.dropped_at.is_some() => {
                Ok(self.give_up("the session has ended meanwhile", rounds))
            }
            Ok((is_over, mut link)) => {
                let bound = self.hand_over(&mut link, rounds)?;
                self.link = Some(link);
                Ok(if self.dropped_at.is_some() {
                    waiting
                } else {
                    Progress {
                        bound,
                        complete_until: None,
                        is_over: is_over && !rounds.is_behind(),
                    }
                })
            }
            Err(cause) if !self.has_attached => {
                Err(Error::Relay { address: self.address.clone(), cause: cause.into() })
            }
            Err(cause) if self.dropped_at.get_or_insert_with(Instant::now).elapsed() > GIVE_UP => {
                Ok(self.give_up(format_args!("could not be made again: {cause}"), rounds))
            }
            Err(_) => {
                self.next_attempt = Instant::now() + RETRY;
                Ok(waiting)
            }
        }
    }
}
