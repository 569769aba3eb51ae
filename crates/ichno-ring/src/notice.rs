//! What a program tells its recorder besides events. [`layout`](crate::layout) gives the protocol.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::layout::{CLAIMED, FREE, LIVE, NOTICE_TEXT_BYTES};
use crate::sandbox::{SystemCall, allows};
use crate::{Control, sys};

/// The numbers are stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub enum Topic {
    /// The text is a sentence for the user.
    Remark = 0,
    /// The thread `tid` is called `text` from `stamp` on.
    Rename = 1,
    /// A limit on address space of `number` bytes has made a thread's buffer smaller.
    AddressLimit = 2,
    /// A seccomp filter forbids what a new thread buffer needs.
    SandboxedBuffer = 3,
    /// A seccomp filter forbids every safe way of reading the program's memory.
    SandboxedRead = 4,
    /// A seccomp filter forbids what patching the file `text` needs.
    SandboxedPatch = 5,
    /// The recorder's socket is out of reach, so the file `text` is not patched.
    SocketUnreachable = 6,
    /// The recorder did not answer in time, so the file `text` is not patched.
    SocketStalled = 7,
    /// The process runs with a shadow stack.
    ShadowStack = 8,
    /// No memory near the file `text` is free.
    NoRoomNearFile = 9,
    /// The system does not let the process change the code of the file `text`.
    CodeIsSealed = 10,
    /// The code at the probe site `number` is not what the file has.
    CodeDiffers = 11,
    /// The process has loaded more files than can be followed.
    TooManyFiles = 12,
    /// The process can make no more return stubs.
    TooManyStubs = 13,
    /// The return from the probe site `number` cannot be seen, because generated code called it.
    GeneratedCaller = 14,
}

impl Topic {
    const ALL: [Self; 15] = [
        Self::Remark,
        Self::Rename,
        Self::AddressLimit,
        Self::SandboxedBuffer,
        Self::SandboxedRead,
        Self::SandboxedPatch,
        Self::SocketUnreachable,
        Self::SocketStalled,
        Self::ShadowStack,
        Self::NoRoomNearFile,
        Self::CodeIsSealed,
        Self::CodeDiffers,
        Self::TooManyFiles,
        Self::TooManyStubs,
        Self::GeneratedCaller,
    ];
}

/// A notice, as the recorder has taken it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub topic: Topic,
    pub pid: u32,
    pub tid: u32,
    pub stamp: u64,
    pub number: u64,
    pub text: Vec<u8>,
}

impl Control {
    /// Of a text that is too long, the end is kept, since that is what tells files apart.
    pub fn post(&self, topic: Topic, tid: u32, number: u64, text: &[u8]) {
        let mut notices = self.notices.iter();
        let claimed = notices.find(|notice| {
            notice.state.load(Relaxed) == FREE
                && notice.state.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok()
        });
        let Some(notice) = claimed else {
            self.header.notices_lost.fetch_add(1, Relaxed);
            return;
        };
        notice.topic.store(topic as u32, Relaxed);
        notice.pid.store(sys::pid(), Relaxed);
        notice.tid.store(tid, Relaxed);
        let stamp = allows(SystemCall::Clock).then(|| sys::stamp(self.settings.uses_counter != 0));
        notice.stamp.store(stamp.unwrap_or(0), Relaxed);
        notice.number.store(number, Relaxed);
        let text = &text[text.len().saturating_sub(NOTICE_TEXT_BYTES)..];
        for (cell, &byte) in notice.text.iter().zip(text.iter().chain(&[0])) {
            cell.store(byte, Relaxed);
        }
        notice.state.store(LIVE, Release);
        self.header.notices_posted.fetch_add(1, Release);
    }

    /// Takes every notice that is posted, the oldest first.
    pub fn take_notices(&self) -> Vec<Message> {
        let mut messages = Vec::new();
        for notice in self.notices.iter().filter(|notice| notice.state.load(Acquire) == LIVE) {
            if let Some(&topic) = Topic::ALL.get(notice.topic.load(Relaxed) as usize) {
                let bytes = notice.text.iter().map(|cell| cell.load(Relaxed));
                messages.push(Message {
                    topic,
                    pid: notice.pid.load(Relaxed),
                    tid: notice.tid.load(Relaxed),
                    stamp: notice.stamp.load(Relaxed),
                    number: notice.number.load(Relaxed),
                    text: bytes.take_while(|&byte| byte != 0).collect(),
                });
            }
            notice.state.store(FREE, Release);
        }
        messages.sort_by_key(|message| message.stamp);
        messages
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_topic_is_found_by_its_number() {
        for (index, topic) in Topic::ALL.into_iter().enumerate() {
            assert_eq!(topic as usize, index);
        }
    }
}
