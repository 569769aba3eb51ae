//! A tracepoint in the program's code.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ichno_ring::class::Describer;

use crate::field::Payload;
use crate::process::process;
use crate::thread::{commit, reserve};

/// An enabled event class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Class(pub u16);

impl Class {
    /// One that the recorder's table has no room for. Its events are counted as lost.
    pub(crate) const UNKNOWN: Self = Self(u16::MAX);

    /// The class that `describe` writes, if it is being recorded.
    pub fn find(describe: &dyn Fn(&mut Describer<'_>)) -> Option<Self> {
        let control = &process()?.control;
        match control.class(describe) {
            Some(class) => control.is_enabled(class).then_some(Self(class)),
            None => Some(Self::UNKNOWN),
        }
    }
}

/// It is looked up at its first hit, so nothing is registered, and unloading needs no care.
/// `ichno.h` knows these values.
#[repr(transparent)]
pub struct Site(AtomicU32);

const DISABLED: u32 = 0;
const UNSEEN: u32 = 1;
/// The class is in the low 16 bits.
const ENABLED: u32 = 1 << 16;

impl Site {
    #[allow(clippy::new_without_default, reason = "only statics hold one")]
    pub const fn new() -> Self {
        Self(AtomicU32::new(UNSEEN))
    }

    #[inline(always)]
    pub fn class(&self, describe: impl Fn(&mut Describer<'_>)) -> Option<Class> {
        match self.0.load(Relaxed) {
            DISABLED => None,
            state => {
                std::hint::cold_path();
                if state == UNSEEN { self.resolve(&describe) } else { Some(Class(state as u16)) }
            }
        }
    }

    #[cold]
    fn resolve(&self, describe: &dyn Fn(&mut Describer<'_>)) -> Option<Class> {
        let class = Class::find(describe);
        self.0.store(class.map_or(DISABLED, |class| ENABLED | u32::from(class.0)), Relaxed);
        class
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
