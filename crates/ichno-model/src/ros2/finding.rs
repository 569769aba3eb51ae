//! What is told of ROS 2's messages, timers and executors.

use std::sync::Arc;

use super::chains::Hop;
use crate::losses::Doubt;

/// A message has reached a subscription, on the step's thread.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub route: u32,
    pub published: i64,
    /// The thread that published it.
    pub sender: u32,
    /// The events do not say which message it is, and their times only suggest it.
    pub is_guess: bool,
    pub is_selected: bool,
    pub doubt: Doubt,
}

/// Why no take of a message was seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    NeverTaken,
    /// The trace has lost events at the time when it could have been taken.
    LostInTrace,
    /// It may have been taken after the trace, or its subscriber may have ended.
    Pending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Waiting,
    Choosing,
    Running,
    /// After a callback, where a thread tidies up and then waits for its turn to choose.
    Returning,
    Unknown,
}

#[derive(Clone, Debug)]
pub enum Finding {
    Published {
        publisher: u32,
        time: i64,
    },
    Taken(Arrival),
    /// Its callback begins.
    Delivered(Arrival),
    Missed {
        route: u32,
        miss: Miss,
        count: u64,
    },
    /// A take of no known message. It has no route if its subscription has no known topic.
    Unmatched {
        route: Option<u32>,
    },
    /// A take that was reported as unmatched now proves to be of a message that the clocks put after it.
    Early {
        route: u32,
    },
    /// A timer's callback begins. `missed` periods have passed without it.
    Fired {
        callback: u32,
        due: i64,
        missed: u64,
        doubt: Doubt,
    },
    /// It begins before it is due, so the timer has been reset or follows simulated time.
    FiredEarly {
        callback: u32,
    },
    /// A chain ends, with the callback of its last hop if that has one.
    Chain {
        hop: Arc<Hop>,
        end: i64,
        doubt: Doubt,
    },
    /// The step's thread has spent the time since then in this way.
    Executor {
        work: Work,
        since: i64,
    },
}
