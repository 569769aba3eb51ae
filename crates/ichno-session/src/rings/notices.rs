//! Turns what programs have posted into remarks and renames.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use ichno_ring::Control;
use ichno_ring::notice::{Message, Topic};

use crate::libraries::FOLDER;
use crate::remark::{Remarks, Unreached};
use crate::source::Delivery;
use crate::{Remark, Sink};

#[derive(Default)]
pub(super) struct Notices {
    posted: u32,
    /// These are sites by number.
    differing: BTreeSet<u32>,
    called_by_generated_code: BTreeSet<u32>,
    /// The files that some process could not have patched, by the reason.
    unpatched: BTreeSet<(Unreached, PathBuf)>,
}

impl Notices {
    /// Returns the renames.
    pub fn take(&mut self, control: &Control, remarks: &Remarks) -> Vec<Message> {
        let posted = control.header.notices_posted.load(Acquire);
        if std::mem::replace(&mut self.posted, posted) == posted {
            return Vec::new();
        }
        let mut renames = Vec::new();
        for message in control.take_notices() {
            let number = message.number;
            match message.topic {
                Topic::Rename => renames.push(message),
                Topic::Remark => remarks
                    .add(Remark::FromProgram(String::from_utf8_lossy(&message.text).into_owned())),
                Topic::AddressLimit => remarks.add(Remark::AddressLimit(number)),
                Topic::SandboxedBuffer => remarks.add(Remark::SandboxedBuffer),
                Topic::SandboxedRead => remarks.add(Remark::SandboxedRead),
                Topic::ShadowStack => remarks.add(Remark::ShadowStack),
                Topic::TooManyFiles => remarks.add(Remark::TooManyFiles(number)),
                Topic::TooManyStubs => remarks.add(Remark::TooManyStubs(number)),
                // This number stands for the runtime's own patches.
                Topic::CodeDiffers if number == u64::from(u32::MAX) => {
                    remarks.add(Remark::LoaderUnwatched)
                }
                Topic::CodeDiffers => drop(self.differing.insert(number as u32)),
                Topic::GeneratedCaller => drop(self.called_by_generated_code.insert(number as u32)),
                Topic::SandboxedPatch => self.note_unpatched(Unreached::Sandbox, message),
                Topic::SocketUnreachable => {
                    self.note_unpatched(Unreached::SocketUnreachable, message)
                }
                Topic::SocketStalled => self.note_unpatched(Unreached::Stalled, message),
                Topic::NoRoomNearFile => self.note_unpatched(Unreached::NoRoom, message),
                Topic::CodeIsSealed => self.note_unpatched(Unreached::Sealed, message),
            }
        }
        renames
    }

    fn note_unpatched(&mut self, reason: Unreached, message: Message) {
        const MOST: usize = 1 << 12;
        // The loader has no name for the program.
        let name = if message.text.is_empty() { b"the program".to_vec() } else { message.text };
        let path = PathBuf::from(OsString::from_vec(name));
        let is_ichnos = path.iter().any(|part| part == FOLDER || part == "before-libasan.so");
        if !is_ichnos && self.unpatched.len() < MOST {
            self.unpatched.insert((reason, path));
        }
    }

    pub fn finish<S: Sink>(&mut self, control: &Control, delivery: &Delivery<'_, S>) {
        let remarks = &delivery.remarks;
        self.take(control, remarks);
        let unpatched = Vec::from_iter(std::mem::take(&mut self.unpatched));
        for group in unpatched.chunk_by(|a, b| a.0 == b.0) {
            let files = group.iter().map(|(_, path)| path.display().to_string()).collect();
            remarks.add(Remark::FilesUnreached { files, reason: group[0].0.clone() });
        }
        if !self.differing.is_empty() {
            remarks.add(Remark::CodeDiffers(delivery.site_names(&self.differing)));
        }
        if !self.called_by_generated_code.is_empty() {
            remarks
                .add(Remark::GeneratedCaller(delivery.site_names(&self.called_by_generated_code)));
        }
        if let lost @ 1.. = control.header.notices_lost.load(Relaxed) {
            remarks.add(Remark::NoticesLost(lost));
        }
    }
}
