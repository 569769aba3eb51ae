//! What the threads that plan and follow probes share with the session.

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
}
