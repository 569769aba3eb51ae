//! Why a thread's time passed as it did.
//!
//! [`Timelines`] keeps each thread's recent past as segments, each with a [`Cause`]. An interval is
//! explained when it ends: a wait for a CPU by who had that CPU, and a wait for another thread by what
//! that one did meanwhile, along the chain. Segments that are too old to keep are summed up for the
//! intervals that are still open, so a long one is explained whole in bounded memory.

mod cause;
mod line;
mod recorded;
mod timelines;
mod walk;

pub use cause::{Activity, Agent, Amount, Cause, Causes, Inversion, Leg, Sums, Tally};
pub use recorded::Recorded;
pub use timelines::Timelines;
