//! What the follower asks of each source of packets.

use super::rounds::Rounds;
use crate::error::Error;

pub(super) struct Progress {
    /// Events after this time must wait.
    pub bound: i64,
    /// Every event up to this time has been handed over, as the recorder itself says.
    pub complete_until: Option<i64>,
    /// The recording has ended, and all of it has been handed over.
    pub is_over: bool,
}

pub(super) trait Feed: Send {
    /// Hands over what is new, without waiting for more.
    fn poll(&mut self, rounds: &mut Rounds) -> Result<Progress, Error>;
}
