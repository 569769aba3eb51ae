//! How long the session sleeps between two rounds.

use std::time::{Duration, Instant};

use crate::source::Pressure;

/// While events come, this is the longest time between two readings of the clocks.
const NAP: Duration = Duration::from_millis(4);
/// A thread does not wake the session when its buffer fills, since that would take a system call.
const SHORT_NAP: Duration = Duration::from_micros(500);
/// After this long without an event, a session that programs have joined takes longer naps.
const BOREDOM: Duration = Duration::from_millis(200);
const LIGHT_DOZE: Duration = Duration::from_millis(25);
const DEEP_DOZE: Duration = Duration::from_millis(250);

pub(crate) struct Pace {
    may_doze: bool,
    last_event: Instant,
}

impl Pace {
    pub fn new(may_doze: bool) -> Self {
        Self { may_doze, last_event: Instant::now() }
    }

    /// Also says whether programs must wake the session for a full chunk.
    pub fn nap(&mut self, pressure: Pressure, is_watched: bool) -> (Duration, bool) {
        if pressure >= Pressure::None || !self.may_doze {
            self.last_event = Instant::now();
        }
        match pressure {
            Pressure::Blocked => (Duration::ZERO, false),
            Pressure::Rising => (SHORT_NAP, false),
            _ if self.last_event.elapsed() < BOREDOM => (NAP, false),
            Pressure::Asleep if !is_watched => (DEEP_DOZE, true),
            _ => (LIGHT_DOZE, true),
        }
    }
}
