//! Turns what programs have posted into remarks and renames.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use ichno_ring::Control;
use ichno_ring::notice::{Message, Topic};

use crate::remark::{Remarks, Unreached};
use crate::source::Delivery;
use crate::{Remark, Sink, libraries};

#[derive(Default)]
pub(super) struct Notices {
    posted: u32,
    /// These are sites by number.
    differing: BTreeSet<u32>,
    called_by_generated_code: BTreeSet<u32>,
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
                Topic::SandboxedPatch => note_unpatched(message, Unreached::Sandbox, remarks),
                Topic::SocketUnreachable => {
                    note_unpatched(message, Unreached::SocketUnreachable, remarks)
                }
                Topic::SocketStalled => note_unpatched(message, Unreached::Stalled, remarks),
                Topic::NoRoomNearFile => note_unpatched(message, Unreached::NoRoom, remarks),
                Topic::CodeIsSealed => note_unpatched(message, Unreached::Sealed, remarks),
            }
        }
        renames
    }

    pub fn finish<S: Sink>(&mut self, control: &Control, delivery: &Delivery<'_, S>) {
        let remarks = &delivery.remarks;
        self.take(control, remarks);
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

fn note_unpatched(message: Message, reason: Unreached, remarks: &Remarks) {
    // The loader has no name for the program.
    let name = if message.text.is_empty() { b"the program".to_vec() } else { message.text };
    let path = PathBuf::from(OsString::from_vec(name));
    if !libraries::is_own(&path) {
        remarks.add_unreached_file(path, reason);
    }
}
