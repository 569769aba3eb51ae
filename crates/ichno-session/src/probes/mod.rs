//! Probes in a program's own code: which sites there are, and how each file gets them.
//!
//! A file is patched where that can be done: the program asks the [`server`] for each file that it
//! loads, and [`plans`] answers. Otherwise the [`kernel`] probes it.

mod choice;
mod kernel;
mod matcher;
mod plans;
mod prober;
mod report;
mod server;
mod values;
mod versions;

use std::sync::Arc;

pub(crate) use prober::Prober;

use crate::catalog::Registry;
use crate::remark::Remarks;
use crate::{Mode, Needs};

/// What all parts of the probes share with the session.
#[derive(Clone)]
pub(crate) struct Context {
    pub registry: Arc<Registry>,
    pub remarks: Remarks,
    pub needs: Needs,
    pub mode: Mode,
    pub buffer_bytes: Option<u64>,
}
