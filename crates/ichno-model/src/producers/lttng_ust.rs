//! LTTng-UST, and its library for programs built with `-finstrument-functions`.

use super::class::{Class, Shortage};
use super::lttng_modules;
use crate::entities::Entities;
use crate::meaning::{Naming, Role};
use crate::step::SliceKind;

pub(super) const THREAD_HINT: &str = "record with `lttng add-context --userspace --type vtid`";

pub(super) fn role(class: &Class<'_>, _: &mut Entities) -> Option<Role> {
    let (provider, event) = class.name().split_once(':')?;
    let is_call = matches!(provider, "lttng_ust_cyg_profile" | "lttng_ust_cyg_profile_fast")
        && matches!(event, "func_entry" | "func_exit");
    is_call.then(|| Role::Call {
        kind: SliceKind::Function,
        naming: class.payload("addr").map_or(Naming::Innermost, Naming::Address),
        is_entry: event == "func_entry",
    })
}

/// Channels are set up as in the kernel, but only a program can be made to wait.
pub(super) fn hint(shortage: Shortage) -> String {
    let mut hint = lttng_modules::hint(shortage);
    if matches!(shortage, Shortage::Discarded { .. }) {
        hint += ", and `--blocking-timeout=inf` (with LTTNG_UST_ALLOW_BLOCKING=1) loses nothing";
    }
    hint
}
