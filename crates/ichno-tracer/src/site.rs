//! A tracepoint in the program's code.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, fence};

use ichno_ring::class::Describer;

use crate::event::{Class, commit, reserve};
use crate::field::Payload;
use crate::link::DISABLED;
use crate::links::{self, Pin};
use crate::process::process;
use crate::start::attach;
use crate::{keep, rendezvous};

/// Whether any event may be recorded or retained.
pub(crate) fn is_recorded() -> bool {
    attach();
    links::has_any() || keep::is_asked_for()
}

/// The class that `describe` writes, if its events are recorded or retained.
pub fn find_class(describe: &dyn Fn(&mut Describer<'_>)) -> Option<Class> {
    let process = is_recorded().then(process)??;
    let Some(class) = process.classes.class(describe) else { return Some(Class::UNKNOWN) };
    // Every recorder's verdict must be renewed.
    let verdicts =
        Pin::new().links().map(|link| link.look_up(&process.classes, class) != DISABLED).max();
    if keep::wants(process, class) {
        return Some(Class(class | Class::KEPT));
    }
    (verdicts == Some(true)).then_some(Class(class))
}

/// It looks itself up at its first hit, and again when the user's recorders have changed. So nothing is
/// registered, and unloading needs no care. `ichno.h` has the same members.
#[repr(C)]
pub struct Site {
    generation: AtomicPtr<AtomicU64>,
    /// The generations at which it was last found disabled, and enabled.
    disabled_at: AtomicU64,
    enabled_at: AtomicU64,
    class: AtomicU32,
}

const NEVER: u64 = u64::MAX;
static BEFORE_FIRST_HIT: AtomicU64 = AtomicU64::new(NEVER - 1);

impl Site {
    pub const GENERATION_OFFSET: usize = std::mem::offset_of!(Self, generation);
    pub const DISABLED_AT_OFFSET: usize = std::mem::offset_of!(Self, disabled_at);

    #[allow(clippy::new_without_default, reason = "only statics hold one")]
    pub const fn new() -> Self {
        Self {
            generation: AtomicPtr::new((&raw const BEFORE_FIRST_HIT).cast_mut()),
            disabled_at: AtomicU64::new(NEVER),
            enabled_at: AtomicU64::new(NEVER),
            class: AtomicU32::new(0),
        }
    }

    #[inline(always)]
    fn generation(&self) -> u64 {
        // SAFETY: it points to a static, or into a mapping that stays for ever.
        unsafe { (*self.generation.load(Relaxed)).load(Relaxed) }
    }

    #[inline(always)]
    pub fn class(&self, describe: impl Fn(&mut Describer<'_>)) -> Option<Class> {
        let generation = self.generation();
        if generation == self.disabled_at.load(Relaxed) {
            return None;
        }
        std::hint::cold_path();
        if generation == self.enabled_at.load(Acquire) {
            return Some(Class(self.class.load(Relaxed) as u16));
        }
        self.look_up(|| find_class(&describe))
    }

    /// Whether it is disabled, and nothing has changed since that was found.
    #[inline(always)]
    pub fn is_disabled(&self) -> bool {
        self.generation() == self.disabled_at.load(Relaxed)
    }

    /// The same, for enabled.
    #[inline(always)]
    pub fn is_enabled(&self) -> bool {
        self.generation() == self.enabled_at.load(Acquire)
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn look_up(&self, find: impl Fn() -> Option<Class>) -> Option<Class> {
        attach();
        let generation = rendezvous::generation();
        self.generation.store(std::ptr::from_ref(generation).cast_mut(), Relaxed);
        loop {
            let before = generation.load(Acquire);
            let class = find();
            // A verdict from before a change could otherwise overwrite another thread's newer one for good.
            fence(SeqCst);
            if generation.load(Relaxed) != before {
                continue;
            }
            if let Some(Class(class)) = class {
                self.class.store(class.into(), Relaxed);
            }
            let found_at = if class.is_some() { &self.enabled_at } else { &self.disabled_at };
            found_at.store(before, Release);
            return class;
        }
    }
}

/// Records an event of at most `size` bytes, which `write` writes.
#[inline(always)]
pub fn emit(class: Class, size: usize, write: impl FnOnce(&mut Payload<'_>)) {
    let reservation = reserve(class, size);
    if !reservation.data.is_null() {
        // SAFETY: the `size` bytes are this thread's until the commit, which gets their end.
        unsafe {
            let mut payload = Payload(std::slice::from_raw_parts_mut(reservation.data, size));
            write(&mut payload);
            commit(reservation.writer, reservation.data.add(size - payload.0.len()));
        }
    }
}
