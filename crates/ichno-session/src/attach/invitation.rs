//! Offers the session's memory to the target's processes, wherever each of them looks for offers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ichno_ring::rendezvous::Member;

use super::board::{Board, Posting};
use super::guest::{self, Guest};
use super::switches::Switches;
use crate::libraries::{self, Library};
use crate::remark::{Detached, Remarks};
use crate::socket::Socket;
use crate::target::{Roster, maps, processes};
use crate::{Error, Remark};

/// How often a search is repeated for children that were forked with their switches still off.
const SEARCHES: usize = 8;

/// It is `None` once it has been withdrawn.
pub(crate) struct Invitation(Mutex<Option<Open>>);

struct Open {
    postings: Vec<Posting>,
    socket: Socket,
    memory: String,
    /// It is for every program of this user, and not only for the roster's.
    is_for_all: bool,
    roster: Roster,
    /// By pid. An offer for all lists only the processes that have a seccomp filter.
    members: BTreeMap<u32, Member>,
    /// Those that know of the rules as they are now.
    told: BTreeSet<u32>,
    has_news: bool,
    /// Whoever is offered the memory can read all of it, so it is offered to this user alone.
    user: Option<u32>,
    switches: Switches,
    remarks: Remarks,
}

impl Invitation {
    /// No program hears of it before the first [`renew`](Self::renew).
    pub fn new(
        memory: String,
        socket: Socket,
        is_for_all: bool,
        roster: Roster,
        remarks: Remarks,
    ) -> Self {
        Self(Mutex::new(Some(Open {
            postings: Vec::new(),
            socket,
            memory,
            is_for_all,
            roster,
            members: BTreeMap::new(),
            told: BTreeSet::new(),
            has_news: true,
            user: None,
            switches: Switches::default(),
            remarks,
        })))
    }

    fn lock(&self) -> MutexGuard<'_, Option<Open>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has every process look again at which events are wanted.
    pub fn renew(&self) -> Result<(), Error> {
        let Some(open) = &mut *self.lock() else { return Ok(()) };
        open.told.clear();
        open.has_news = true;
        let mut seen = BTreeSet::new();
        for _ in 0..SEARCHES {
            let mut pids = open.candidates();
            pids.retain(|&pid| seen.insert(pid));
            if !open.invite(&pids)? {
                break;
            }
        }
        Ok(())
    }

    /// Takes in what has changed in the roster.
    pub fn update(&self) -> Result<(), Error> {
        let Some(open) = &mut *self.lock() else { return Ok(()) };
        if open.is_for_all || open.user.is_none() {
            return Ok(());
        }
        let mut pids = open.roster.young_pids();
        open.members.retain(|&pid, _| open.roster.has(pid));
        open.told.retain(|&pid| open.roster.has(pid));
        pids.retain(|pid| !open.told.contains(pid));
        open.invite(&pids).map(drop)
    }

    /// The session's loop calls it often, and it never waits.
    pub fn tidy(&self) {
        if let Ok(open) = self.0.try_lock() {
            for posting in open.iter().flat_map(|open| &open.postings) {
                posting.tidy();
            }
        }
    }

    /// Names the processes that may have kept away for their sandbox's sake.
    pub fn explain_absence(&self) {
        let Some(open) = &*self.lock() else { return };
        let own_filters = guest::member(std::process::id()).map_or(0, |member| member.filters);
        for (&pid, _) in open
            .members
            .iter()
            .filter(|(pid, member)| member.filters > own_filters && open.told.contains(pid))
        {
            let guest = Guest::new(pid);
            if libraries::find(Library::Guard, &guest.mappings).is_none()
                && !open.has_joined(&guest)
            {
                open.remark(&guest, Detached::Sandboxed);
            }
        }
    }

    pub fn withdraw(&self) {
        self.lock().take();
    }
}

impl Open {
    fn remark(&self, guest: &Guest, reason: Detached) {
        self.remarks.add(Remark::Detached { pid: guest.pid, name: guest.name(), reason });
    }

    fn has_joined(&self, guest: &Guest) -> bool {
        let inode = self.memory.rsplit(':').next().and_then(|inode| inode.parse().ok());
        guest.mappings.iter().any(|mapping| Some(mapping.inode) == inode)
    }

    fn candidates(&mut self) -> Vec<u32> {
        if !self.is_for_all {
            self.roster.add_descendants();
            return self.roster.pids();
        }
        let own = rustix::process::geteuid();
        let mut pids = processes::all();
        pids.retain(|&pid| own.is_root() || guest::user(pid) == Some(own.as_raw()));
        self.members.retain(|pid, _| pids.binary_search(pid).is_ok());
        pids
    }

    /// Returns whether any of them has switches.
    fn invite(&mut self, pids: &[u32]) -> Result<bool, Error> {
        let mut guests: Vec<_> = pids.iter().map(|&pid| Guest::new(pid)).collect();
        if self.user.is_none() {
            self.begin(&guests)?;
        }
        for guest in &guests {
            let may_read = !self.is_for_all || guest.mappings.is_empty() || guest.board().is_some();
            let member = may_read.then(|| guest::member(guest.pid)).flatten();
            self.members.extend(
                member
                    .filter(|member| !self.is_for_all || member.filters > 0)
                    .map(|member| (guest.pid, member)),
            );
            if !self.is_for_all {
                self.reach(guest)?;
            }
        }
        guests.retain(|guest| self.postings.iter().any(|posting| guest.reads(&posting.board)));
        let members: Vec<_> = self.members.values().copied().collect();
        for posting in &mut self.postings {
            if posting.set_members(&members) > 0 {
                self.remarks.add(Remark::TooManyMembers(ichno_ring::rendezvous::MEMBERS));
            }
            if self.has_news || !guests.is_empty() {
                posting.publish();
            }
        }
        self.has_news = false;
        self.told.extend(guests.iter().map(|guest| guest.pid));
        if self.is_for_all {
            for guest in &guests {
                self.roster.add(guest.pid);
            }
        }
        guests.retain(|guest| libraries::find(Library::LttngStandIn, &guest.mappings).is_some());
        for guest in &guests {
            if self.switches.set(guest.pid).is_err() {
                self.remark(guest, Detached::Hidden);
            }
        }
        Ok(!guests.is_empty())
    }

    /// Chooses the user. The programs that this user starts from now on look at ichno's own board.
    fn begin(&mut self, guests: &[Guest]) -> Result<(), Error> {
        let own = rustix::process::geteuid().as_raw();
        let boards = guests.iter().filter_map(|guest| Board::of(guest.board()?).ok());
        let mut users = boards
            .map(|board| board.user)
            .chain(guests.iter().filter_map(|guest| guest::user(guest.pid)));
        let user = if self.is_for_all || own != 0 { own } else { users.next().unwrap_or(own) };
        if user == own {
            let board = Board::own()?;
            let needs_file = self.is_for_all
                || guests.iter().any(|guest| guest.reads(&board) && !guest.shares_network());
            self.post(board, needs_file.then(std::process::id))?;
        }
        self.user = Some(user);
        Ok(())
    }

    /// Makes sure that an offer is where this process looks, or says why not.
    fn reach(&mut self, guest: &Guest) -> Result<(), Error> {
        if let Some(reason) = guest.obstacle() {
            self.remark(guest, reason);
        }
        let Some(mapping) = guest.board() else { return Ok(()) };
        if self.postings.iter().any(|posting| guest.reads(&posting.board)) && guest.shares_mounts()
        {
            return Ok(());
        }
        let Ok(board) = Board::of(mapping) else {
            self.remark(guest, Detached::NoRendezvous);
            return Ok(());
        };
        let is_same = |posting: &Posting| {
            (posting.board.device, posting.board.inode) == (board.device, board.inode)
        };
        if Some(board.user) != self.user {
            self.remark(guest, Detached::OtherUser);
        } else if !self.postings.iter().any(is_same) {
            self.post(board, (!guest.shares_network()).then_some(guest.pid))?;
        }
        Ok(())
    }

    /// With `viewer`, the socket gets a file beside the board, as that process sees it.
    fn post(&mut self, board: Board, viewer: Option<u32>) -> Result<(), Error> {
        let folder = board.path.parent().unwrap_or(Path::new("/"));
        let address = match viewer {
            Some(pid) => self.socket.address_with_file(&maps::path_in(pid, folder), folder),
            None => self.socket.address(),
        };
        self.postings.push(board.post(&self.memory, &address, self.is_for_all)?);
        Ok(())
    }
}
