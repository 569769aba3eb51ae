//! The file in which a user's recorders and running programs find each other.
//!
//! Its path is `FOLDER/ichno-UID.rendezvous`, where the folder is [`VARIABLE`] or else `/dev/shm`. It must
//! belong to that user and have mode 0600. Whoever misses it makes it, by writing [`MAGIC`] at its start.
//! Every program that has a tracer maps it, read-only, when it starts.
//!
//! ```text
//! ┌──────┬─────────┬─────────┬─────
//! │ Head │ Offer 0 │ Offer 1 │ ...
//! └──────┴─────────┴─────────┴─────
//! ```
//!
//! A tracepoint compares `generation` with the value at which it last looked itself up. A recorder changes
//! it after anything that may change the answer. A program then joins the memory of each [`Offer`] that is
//! meant for it, and leaves those that are withdrawn.
//!
//! Recorders change the file under `flock`. They allocate all of it before they set a bit of `offered`, so a
//! program never reads a page that does not exist. Each is a robust futex's owner twice: of its offer's
//! `owner`, and of the upper half of `generation`. When it dies, the kernel thus withdraws the offer and
//! changes the generation. If another recorder has taken that half over, that one changes it.

use std::ffi::CStr;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

pub const VARIABLE: &CStr = c"ICHNO_HOME";
/// `ichno env` sets it. A process that has it stays within reach even where that costs it something.
pub const REACHABLE_VARIABLE: &CStr = c"ICHNO_ENV";
/// The stand-in for LTTng-UST exports a count under this name, and then that many addresses of 32-bit
/// switches. The program tests those itself, so a recorder sets them to 1 after it has changed the
/// generation. The stand-in clears those that are not wanted.
pub const RESTING_SYMBOL: &str = "ichno_resting_tracepoints";
pub const MOST_RESTING: usize = 1 << 13;
pub const DEFAULT_FOLDER: &str = "/dev/shm";
pub const PREFIX: &str = "/ichno-";
pub const SUFFIX: &str = ".rendezvous";
pub const MAGIC: [u8; 8] = *b"ichnorv2";

pub const OFFERS: usize = 16;
pub const MEMBERS: usize = 2000;
pub const MEMORY_BYTES: usize = 96;
pub const SOCKET_BYTES: usize = 192;
/// The kernel sets this bit of a robust futex when its owner dies.
pub const OWNER_DIED: u32 = 1 << 30;

#[repr(C)]
pub struct Rendezvous {
    pub head: Head,
    pub offers: [Offer; OFFERS],
}

#[repr(C, align(4096))]
pub struct Head {
    pub magic: [AtomicU8; 8],
    /// A count in the lower half, and a recorder's futex in the upper.
    pub generation: AtomicU64,
    /// A bit for each offer that may be read.
    pub offered: AtomicU32,
    /// Tells whether a file on a disk is left from before the last boot. Only recorders read it.
    pub boot: AtomicU64,
    /// The last serial number that an offer has had.
    pub serial: AtomicU64,
}

#[repr(C)]
pub struct Offer {
    /// 0 while it is withdrawn. It is stored last, and never comes back.
    pub serial: AtomicU64,
    /// The recorder's futex, or 0 if the offer is nobody's.
    pub owner: AtomicU32,
    /// 1 if it is for every program. Otherwise it is for its members, and for whatever they start.
    pub is_for_all: AtomicU32,
    /// As in [`layout::VARIABLE`](crate::layout::VARIABLE), up to a null byte.
    pub memory: [AtomicU8; MEMORY_BYTES],
    /// As in [`socket::VARIABLE`](crate::socket::VARIABLE), up to a null byte.
    pub socket: [AtomicU8; SOCKET_BYTES],
    /// No entry from this one on is in use.
    pub member_count: AtomicU32,
    /// Each is 0 or a [`Member`].
    pub members: [AtomicU64; MEMBERS],
}

/// A process, as it knows itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    /// The inode of its pid namespace.
    pub namespace: u32,
    pub pid: u32,
    /// Its seccomp filters. If it has more than it started with, it must not try to join.
    pub filters: u32,
}

const PID_BITS: u32 = 22;

impl Member {
    /// It also stands for strict mode.
    pub const MOST_FILTERS: u32 = (1 << (32 - PID_BITS)) - 1;

    pub fn to_entry(self) -> u64 {
        let filters = self.filters.min(Self::MOST_FILTERS);
        u64::from(self.namespace) << 32 | u64::from(filters << PID_BITS | self.pid)
    }

    pub fn from_entry(entry: u64) -> Self {
        let low = entry as u32;
        Self {
            namespace: (entry >> 32) as u32,
            pid: low % (1 << PID_BITS),
            filters: low >> PID_BITS,
        }
    }
}

impl Rendezvous {
    /// The offer at `index`, with its serial number, unless it is withdrawn.
    pub fn offer(&self, index: usize) -> Option<(&Offer, u64)> {
        if self.head.offered.load(Acquire) >> index & 1 == 0 {
            return None;
        }
        let offer = &self.offers[index];
        let serial = offer.serial.load(Acquire);
        (serial != 0 && offer.owner.load(Acquire) & OWNER_DIED == 0).then_some((offer, serial))
    }
}

impl Offer {
    pub fn member(&self, namespace: u32, pid: u32) -> Option<Member> {
        let entries = self.members.iter().take(self.member_count.load(Acquire) as usize);
        let mut members = entries.map(|entry| Member::from_entry(entry.load(Relaxed)));
        members.find(|member| member.namespace == namespace && member.pid == pid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_survives_its_entry() {
        let member = Member { namespace: 0xEFFF_FFFC, pid: (1 << 22) - 1, filters: 3 };
        assert_eq!(Member::from_entry(member.to_entry()), member);
        let strict = Member { filters: u32::MAX, ..member };
        assert_eq!(Member::from_entry(strict.to_entry()).filters, Member::MOST_FILTERS);
    }

    #[test]
    fn the_layout_is_that_of_version_2() {
        assert_eq!(std::mem::offset_of!(Head, generation), 8);
        assert_eq!(std::mem::offset_of!(Rendezvous, offers), 4096);
        assert_eq!(std::mem::offset_of!(Offer, members), 312);
        assert_eq!(size_of::<Offer>(), 16_312);
    }
}
