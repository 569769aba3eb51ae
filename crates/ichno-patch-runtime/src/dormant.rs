//! Patches that were made before any recorder came, under `ichno env -f`.
//!
//! While nobody wants them, a hit compares the generation as a tracepoint does, and returns. It changes no
//! flag and no return address.

use std::sync::atomic::Ordering::Relaxed;

use ichno_capture::TAIL_CALL;
use ichno_capture::patch::HIT_BYTES;
use ichno_tracer::internal::{
    Site, is_arranged, look_up_dormant, prepare, record_dormant_hit, wants_dormant_hit,
};

use crate::capture::Hit;
use crate::settings::IS_DORMANT;
use crate::unseen::unseen;

pub static SITE: Site = Site::new();

#[inline(always)]
pub fn is_on() -> bool {
    IS_DORMANT.load(Relaxed)
}

fn key(hit: &Hit<'_>) -> u64 {
    hit.head().key.wrapping_add((hit.hook().site & !TAIL_CALL).into())
}

/// Whether some recorder wants this hook's call, or mark.
#[inline]
pub fn is_wanted(hit: &Hit<'_>) -> bool {
    if !SITE.is_enabled() || !is_arranged() {
        let mut is_awake = false;
        unseen(&mut || {
            is_awake = look_up_dormant(&SITE);
            prepare();
        });
        if !is_awake {
            return false;
        }
    }
    wants_dormant_hit(key(hit))
}

pub fn record(hit: Hit<'_>) {
    // Only the unwinder's hook captures a value.
    let mut payload = [0; HIT_BYTES + 32];
    let Some(room) = payload.get_mut(..hit.hook().size as usize) else { return };
    let length = hit.capture(Some(room));
    let work = || {
        record_dormant_hit(
            key(&hit),
            hit.hook().site & TAIL_CALL,
            &payload[size_of::<u32>()..length],
        )
    };
    if is_arranged() { work() } else { unseen(&mut || work()) }
}
