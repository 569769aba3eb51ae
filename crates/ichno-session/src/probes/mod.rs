//! Probes in a program's own code: which sites there are, and how each file gets them.
//!
//! A file is patched where that can be done: the program asks the [`server`] for each file that it
//! loads, and [`plans`] answers. Otherwise the [`kernel`] probes it. Processes that are [`running`] already
//! may have [`dormant`] patches.

mod choice;
mod dormant;
mod kernel;
mod matcher;
mod plans;
mod prober;
mod report;
mod running;
mod server;
mod values;

pub(crate) use prober::Prober;
pub(crate) use server::serve;
