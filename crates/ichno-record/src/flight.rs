//! The flight recorder's memory of threads that have ended, whose rings others now use.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use ichno_ring::Session;

use crate::Error;
use crate::account::{Account, Ending};
use crate::tenant::Capture;
use crate::writer::Writer;

/// Ended threads share one buffer's size for each thread that ever ran at once, and at least this.
const SMALLEST_HISTORY: usize = 64 << 20;
/// How long after one of its threads a dying process is surely dead.
const DYING: Duration = Duration::from_millis(50);

struct Ended {
    account: Account,
    capture: Capture,
    ending: Ending,
}

impl Ended {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.capture.chunks.iter().map(Vec::capacity).sum::<usize>()
    }
}

#[derive(Default)]
pub(crate) struct History {
    ended: VecDeque<Ended>,
    bytes: usize,
    most_bytes: usize,
    /// Processes that lost a thread, and when.
    suspects: HashMap<u32, Instant>,
}

impl History {
    pub fn allow(&mut self, bytes: usize) {
        self.most_bytes = self.most_bytes.max(bytes).max(SMALLEST_HISTORY);
    }

    /// Keeps an ended thread, and writes the oldest off as overwritten if need be.
    pub fn keep(
        &mut self,
        account: Account,
        capture: Capture,
        ending: Ending,
        writer: &mut Writer,
    ) -> Result<(), Error> {
        self.suspects.insert(account.owner.pid, Instant::now());
        let ended = Ended { account, capture, ending };
        self.bytes += ended.bytes();
        self.ended.push_back(ended);
        while self.bytes > self.most_bytes
            && self.ended.len() > 1
            && let Some(mut oldest) = self.ended.pop_front()
        {
            self.bytes -= oldest.bytes();
            oldest.account.overwritten_chunks +=
                u64::from(oldest.capture.skipped) + oldest.capture.chunks.len() as u64;
            writer.finish(oldest.account, oldest.ending)?;
        }
        Ok(())
    }

    /// Whether a process has ended without calling `exit`, be it the command or a descendant.
    pub fn saw_crash(&mut self, session: &Session) -> bool {
        let exits = &session.header.clean_exits;
        let has_crashed = |(pid, _): &(u32, Instant)| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok();
            let is_zombie = |status: String| {
                status.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('Z'))
            };
            status.is_none_or(is_zombie) && exits[*pid as usize % exits.len()].load(Acquire) != *pid
        };
        self.suspects.extract_if(|_, since| since.elapsed() > DYING).filter(has_crashed).count() > 0
    }

    pub fn write(&mut self, writer: &mut Writer, cutoff: u64) -> Result<(), Error> {
        self.bytes = 0;
        self.ended.make_contiguous().sort_by_key(|ended| ended.account.start);
        self.ended.drain(..).try_for_each(|Ended { mut account, capture, ending }| {
            write_capture(writer, &mut account, &capture, cutoff)?;
            writer.finish(account, ending)
        })
    }
}

pub(crate) fn write_capture(
    writer: &mut Writer,
    account: &mut Account,
    capture: &Capture,
    cutoff: u64,
) -> Result<(), Error> {
    account.overwritten_chunks += u64::from(capture.skipped);
    capture.chunks.iter().try_for_each(|chunk| writer.write(account, chunk, cutoff).map(drop))
}
