//! What the threads that plan and follow probes share with the session.

use std::path::PathBuf;
use std::sync::Arc;

use crate::catalog::Registry;
use crate::images::Images;
use crate::remark::Remarks;
use crate::{Mode, Needs};

#[derive(Clone)]
pub(crate) struct Context {
    pub registry: Arc<Registry>,
    pub remarks: Remarks,
    pub needs: Needs,
    pub mode: Mode,
    pub buffer_bytes: Option<u64>,
    /// `None` unless stacks are taken.
    pub images: Option<Images>,
    /// Where a planner of dormant patches lists them.
    pub dormant_lists: Option<PathBuf>,
}

impl Context {
    pub fn new(needs: Needs, mode: Mode, buffer_bytes: Option<u64>) -> Self {
        Self {
            registry: Arc::default(),
            remarks: Remarks::default(),
            needs,
            mode,
            buffer_bytes,
            images: None,
            dormant_lists: None,
        }
    }
}
