//! Recording programs that the tests build and start.

mod accounting;
mod failures;
mod instrumenting;
mod lttng;
mod processes;
mod rig;
mod timing;
