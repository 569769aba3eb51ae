//! The settings of LTTng-UST that avoid a loss.

use super::class::Shortage;
use super::lttng_modules;

pub(super) const THREAD_HINT: &str = "record with `lttng add-context --userspace --type vtid`";

/// Channels are set up as in the kernel, but only a program can be made to wait.
pub(super) fn hint(shortage: Shortage) -> String {
    let mut hint = lttng_modules::hint(shortage);
    if matches!(shortage, Shortage::Discarded { .. }) {
        hint += ", and `--blocking-timeout=inf` (with LTTNG_UST_ALLOW_BLOCKING=1) loses nothing";
    }
    hint
}
