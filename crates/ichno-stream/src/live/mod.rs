//! Follows traces while they are recorded.
//!
//! A feed, from a folder ([`disk`]) or from `lttng-relayd` ([`relay`]), hands whole packets to the
//! [`rounds`]. Each round is an ordinary reader of the events up to a time before which no more are expected.

mod disk;
mod feed;
mod follower;
mod link;
mod mirror;
mod presence;
mod protocol;
mod relay;
mod rounds;
mod tail;

pub use follower::Follower;
pub use rounds::Rounds;
