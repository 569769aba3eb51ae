//! ROS 2's nodes, callbacks and messages, from the events of `ros2_tracing`, Humble to Rolling.
//!
//! A [`Graph`] has what the start-up events say, and tells what a handle stands for at any time.
//! An observer passes its steps to [`Flows`], which follows each message from its publisher to its
//! subscribers' callbacks and on to the messages that those publish, and tells its [`Finding`]s.

mod chains;
mod events;
mod executors;
mod finding;
mod flows;
mod graph;
mod queues;
mod start_up;
mod timers;

pub use chains::{Chains, Hop, Path, Stage};
pub use events::{Classes, Event};
pub use finding::{Arrival, Finding, Miss, Work};
pub use flows::Flows;
pub use graph::{Callback, CallbackKind, Endpoint, Graph};
pub use queues::Route;
