//! What the library that patches functions needs, besides a ring for its hits.
#![allow(unsafe_code)]

use ichno_ring::Position;
use ichno_ring::layout::{HIT, Slot};

use crate::event::{Class, arrange};
use crate::links::{self, Pin};
use crate::process::process;
use crate::site::Site;
use crate::start::attach;
use crate::thread::thread;

/// The calling thread's first slot, if it has one.
#[inline(always)]
pub fn own_slot() -> Option<&'static Slot> {
    thread().only_slot()
}

/// Whether a hit can do without any system call, unless it must wait for the recorder.
#[inline(always)]
pub fn is_prepared() -> bool {
    own_slot().is_some() && !thread().first_writer().busy.get()
}

/// Runs `work`, whose events go to a scratch buffer and must never be committed. Signals must be masked.
pub fn rehearse(work: impl FnOnce()) {
    let Some((process, link)) = process().zip(links::launcher()) else { return };
    let thread = thread();
    let writer = thread.first_writer();
    let mut scratch = [0_u8; 64];
    let epoch = thread.epoch.replace(Some(&process.epochs.links));
    let quick_epoch = thread.quick_epoch.replace(process.link_epoch());
    let chunk = writer.chunk.replace(scratch.as_mut_ptr());
    let head = writer.head.replace(Position::default());
    let limit = writer.limit.replace(scratch.len() as u32);
    let busy = writer.busy.replace(false);
    writer.uses_counter.set(link.control.settings.uses_counter != 0);
    writer.records_cpu.set(link.control.settings.records_cpu != 0);
    work();
    thread.epoch.set(epoch);
    thread.quick_epoch.set(quick_epoch);
    writer.chunk.set(chunk);
    writer.head.set(head);
    writer.limit.set(limit);
    writer.busy.set(busy);
}

/// Finds out whether any recorder wants dormant patches, and notes that in `site`.
pub fn look_up_dormant(site: &Site) -> bool {
    let find = || {
        attach();
        let is_wanted = Pin::new().links().any(|link| link.control.settings.site_count != 0);
        is_wanted.then_some(Class(0))
    };
    site.look_up(find).is_some()
}

/// Whether [`record_dormant_hit`] can do without calling the C library.
#[inline]
pub fn is_arranged() -> bool {
    process().is_some_and(|process| thread().is_arranged(process))
}

/// Whether one of the thread's recorders wants the dormant patch that has this key.
#[inline]
pub fn wants_dormant_hit(key: u64) -> bool {
    thread().recorders.iter().filter_map(|buffers| buffers.take_writer()).any(|(writer, link)| {
        let is_wanted = link.control.site(key).is_some();
        writer.set_busy(false);
        is_wanted
    })
}

/// Records a hit for each recorder that wants it. Its site number is that recorder's, with `flags`.
#[inline]
pub fn record_dormant_hit(key: u64, flags: u32, rest: &[u8]) {
    let Some(process) = process() else { return };
    let thread = thread();
    arrange(thread, process, |link| link.control.site(key).is_some());
    for (writer, link) in thread.recorders.iter().filter_map(|buffers| buffers.take_writer()) {
        let Some(site) = link.control.site(key) else {
            writer.set_busy(false);
            continue;
        };
        let data = writer.reserve(process, link, Some(HIT), size_of_val(&site) + rest.len()).data;
        if data.is_null() {
            continue;
        }
        // SAFETY: the reservation is open, and has room for both.
        unsafe {
            data.cast::<u32>().write_unaligned(site | flags);
            let end = data.add(size_of_val(&site));
            // The first word is the frame, which is all that most hits have.
            match rest.as_array::<8>() {
                Some(frame) => end.cast::<[u8; 8]>().write(*frame),
                None => end.copy_from_nonoverlapping(rest.as_ptr(), rest.len()),
            }
            writer.commit(end.add(rest.len()), true);
        }
    }
}
