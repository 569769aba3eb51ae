//! The recorder's side of one user's rendezvous file. `ichno_ring::rendezvous` is the specification.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use ichno_ring::rendezvous::*;
use rustix::mm::{MapFlags, ProtFlags};

use super::robust::Holder;
use crate::target::maps::{self, Mapping};
use crate::{Error, libraries};

/// Another recorder that holds the lock for longer has been stopped.
const PATIENCE: Duration = Duration::from_secs(2);

/// The folder in which a user's recorders, sessions and programs find each other.
pub fn home() -> PathBuf {
    let chosen = ichno_ring::sys::variable(VARIABLE).filter(|folder| !folder.is_empty());
    OsStr::from_bytes(chosen.unwrap_or(DEFAULT_FOLDER.as_bytes())).into()
}

pub(crate) struct Board {
    file: File,
    /// As its programs see it.
    pub path: PathBuf,
    pub inode: u64,
    pub device: u64,
    pub user: u32,
    shared: &'static Rendezvous,
}

impl Board {
    pub fn own() -> Result<Self, Error> {
        let user = rustix::process::geteuid().as_raw();
        let path = home().join(format!("{}{user}{SUFFIX}", &PREFIX[1..]));
        let mut options = File::options();
        options
            .read(true)
            .write(true)
            .create(true)
            .mode(0o600)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let board = options.open(&path).and_then(|file| {
            if file.metadata()?.uid() != user {
                return Err(io::Error::other("it belongs to another user"));
            }
            Self::new(file, path.clone())
        });
        board.map_err(|source| Error::Rendezvous { path, source })
    }

    pub fn is_at(mapping: &Mapping) -> bool {
        mapping.path.as_os_str().as_bytes().ends_with(SUFFIX.as_bytes())
            && mapping.addresses.end - mapping.addresses.start >= size_of::<Rendezvous>() as u64
    }

    /// The one that a process has mapped.
    pub fn of(mapping: &Mapping) -> Result<Self, Error> {
        let board = mapping.open().and_then(|file| {
            // A process can map what it may not write, and a recorder that is root must not write that for it.
            let mut magic = [0; MAGIC.len()];
            if file.read_exact_at(&mut magic, 0).is_err() || magic != MAGIC {
                return Err(io::ErrorKind::InvalidData.into());
            }
            Self::new(
                File::options().read(true).write(true).open(maps::path_of(&file))?,
                mapping.path.clone(),
            )
        });
        board.map_err(|source| Error::Rendezvous { path: mapping.path.clone(), source })
    }

    fn new(file: File, path: PathBuf) -> io::Result<Self> {
        let status = file.metadata()?;
        if !status.is_file() || status.mode() & 0o077 != 0 {
            return Err(io::Error::other("other users can open it"));
        }
        let bytes = size_of::<Rendezvous>();
        file.write_all_at(&MAGIC, 0)?;
        nix::fcntl::posix_fallocate(&file, 0, bytes as _)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, it is never unmapped, and any bits are a valid rendezvous.
        let shared = unsafe {
            &*rustix::mm::mmap(std::ptr::null_mut(), bytes, access, MapFlags::SHARED, &file, 0)?
                .cast()
        };
        Ok(Self {
            file,
            path,
            inode: status.ino(),
            device: status.dev(),
            user: status.uid(),
            shared,
        })
    }

    fn locked<T>(
        &self,
        patience: Duration,
        work: impl FnOnce() -> io::Result<T>,
    ) -> Result<T, Error> {
        let failed = |source| Error::Rendezvous { path: self.path.clone(), source };
        let start = Instant::now();
        while self.file.try_lock().is_err() {
            if start.elapsed() >= patience {
                return Err(failed(io::Error::other(
                    "another recorder holds it, and seems to be stopped",
                )));
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        let outcome = work();
        let _ = self.file.unlock();
        outcome.map_err(failed)
    }

    /// Makes each program look its tracepoints up again.
    pub fn announce(&self) {
        self.advance(None);
    }

    /// `holder` takes over the half that the kernel changes.
    fn advance(&self, holder: Option<u32>) {
        let next = |old: u64| {
            Some(
                holder.map_or(old >> 32, u64::from) << 32 | u64::from((old as u32).wrapping_add(1)),
            )
        };
        let _ = self.shared.head.generation.fetch_update(SeqCst, SeqCst, next);
    }

    /// Frees the offers of recorders that have ended, and hands the generation to one that is left. The file
    /// must be locked.
    fn free_offers(&self, is_from_earlier_boot: bool) {
        let mut holder = 0;
        for offer in &self.shared.offers {
            let owner = offer.owner.load(SeqCst);
            if owner & OWNER_DIED != 0 || is_from_earlier_boot {
                offer.serial.store(0, SeqCst);
                offer.owner.store(0, SeqCst);
            } else if owner != 0 {
                holder = owner;
            }
        }
        self.advance(Some(holder));
    }

    /// Takes an offer, which no program sees until it is [published](Posting::publish).
    pub(super) fn post(
        self,
        memory: &str,
        socket: &OsStr,
        is_for_all: bool,
    ) -> Result<Posting, Error> {
        let Rendezvous { head, offers } = self.shared;
        let (index, holder) = self.locked(PATIENCE, || {
            let boot = libraries::hash(
                std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default(),
            );
            self.free_offers(head.boot.swap(boot, SeqCst) != boot);
            let index = offers.iter().position(|offer| offer.owner.load(SeqCst) == 0);
            let index = index.ok_or_else(|| {
                io::Error::other(format!("the limit of {OFFERS} recorders at once is reached"))
            })?;
            let owner = offset_of!(Rendezvous, offers)
                + index * size_of::<Offer>()
                + offset_of!(Offer, owner);
            let upper_half =
                offset_of!(Head, generation) + if cfg!(target_endian = "little") { 4 } else { 0 };
            // A program that sees the new generation must find the offer withdrawn.
            let holder = Holder::new(self.shared, [owner, upper_half])?;
            offers[index].owner.store(holder.tid, SeqCst);
            Ok((index, holder))
        })?;
        let offer = &offers[index];
        offer.is_for_all.store(is_for_all.into(), Relaxed);
        offer.member_count.store(0, Relaxed);
        store_text(&offer.memory, memory.as_bytes());
        store_text(&offer.socket, socket.as_bytes());
        Ok(Posting { board: self, index, holder, places: HashMap::new() })
    }
}

fn store_text(cells: &[AtomicU8], text: &[u8]) {
    for (cell, &byte) in cells.iter().zip(text.iter().chain(&[0])) {
        cell.store(byte, Relaxed);
    }
}

/// An offer. It is withdrawn when this is dropped, or when ichno dies.
pub(super) struct Posting {
    pub board: Board,
    index: usize,
    holder: Holder,
    /// Each member's place in the list. None ever moves, since programs may be reading.
    places: HashMap<Member, usize>,
}

impl Posting {
    fn offer(&self) -> &'static Offer {
        &self.board.shared.offers[self.index]
    }

    /// Returns how many found no room.
    pub fn set_members(&mut self, members: &[Member]) -> usize {
        let offer = self.offer();
        let mut is_taken = vec![false; MEMBERS];
        for member in members {
            if let Some(&place) = self.places.get(member) {
                is_taken[place] = true;
            }
        }
        for (_, place) in self.places.extract_if(|_, place| !is_taken[*place]) {
            offer.members[place].store(0, SeqCst);
        }
        let mut free = (0..MEMBERS).filter(|&place| !is_taken[place]);
        for member in members {
            if !self.places.contains_key(member)
                && let Some(place) = free.next()
            {
                offer.members[place].store(member.to_entry(), SeqCst);
                offer.member_count.fetch_max(place as u32 + 1, SeqCst);
                self.places.insert(*member, place);
            }
        }
        members.len().saturating_sub(self.places.len())
    }

    /// Makes the programs see the offer, and whatever has changed about it.
    pub fn publish(&self) {
        let head = &self.board.shared.head;
        if self.offer().serial.load(SeqCst) == 0 {
            head.offered.fetch_or(1 << self.index, SeqCst);
            self.offer().serial.store(head.serial.fetch_add(1, SeqCst) + 1, SeqCst);
        }
        self.board.advance(Some(self.holder.tid));
    }

    /// Tells the programs of recorders that have died while another held the generation.
    pub fn tidy(&self) {
        if self.board.shared.offers.iter().any(|offer| offer.owner.load(Relaxed) & OWNER_DIED != 0)
        {
            let _ = self.board.locked(Duration::ZERO, || {
                self.board.free_offers(false);
                Ok(())
            });
        }
    }
}

impl Drop for Posting {
    fn drop(&mut self) {
        // This needs no lock, and leaves the rest to the next recorder if there is none to be had.
        self.offer().owner.store(OWNER_DIED, SeqCst);
        self.board.announce();
        self.tidy();
    }
}
