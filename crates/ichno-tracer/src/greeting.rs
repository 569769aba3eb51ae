//! What a recorder is sent when the process joins it: the retained events, and the mapped files.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ichno_ring::layout::{KEPT, Kept, MAPPINGS};
use ichno_ring::sys::Descriptor;

use crate::keep::{self, Entry};
use crate::link::Link;
use crate::links::Pin;
use crate::process::Process;
use crate::thread::thread;

/// The text of the mappings goes in pieces of this size, which fit the smallest chunk.
const PIECE_BYTES: usize = 960;

/// Greets each recorder that has not been.
pub(crate) fn greet(process: &'static Process) {
    for link in Pin::new().links().filter(|link| !link.is_greeted.swap(true, SeqCst)) {
        if link.control.settings.wants_mappings != 0 {
            send_mappings(process, link);
        }
        link.control.header.not_kept.fetch_add(keep::MISSED.load(Relaxed), Relaxed);
        for entry in keep::entries() {
            send_entry(process, link, entry);
        }
    }
}

pub(crate) fn send_to_all(process: &'static Process, entry: &Entry) {
    for link in Pin::new().links() {
        send_entry(process, link, entry);
    }
}

pub(crate) fn note_missed_entry() {
    keep::MISSED.fetch_add(1, Relaxed);
    for link in Pin::new().links() {
        link.control.header.not_kept.fetch_add(1, Relaxed);
    }
}

fn send_entry(process: &'static Process, link: &Link, entry: &Entry) {
    let is_sent = link.own_class(&process.classes, entry.kept.class).is_some_and(|class| {
        send(process, link, KEPT, &[&Kept { class, ..entry.kept }.to_bytes(), entry.payload()])
    });
    if !is_sent {
        link.control.header.not_kept.fetch_add(1, Relaxed);
    }
}

fn send_mappings(process: &'static Process, link: &Link) {
    let Some(file) = Descriptor::open(c"/proc/self/maps", libc::O_RDONLY) else { return };
    let mut buffer = [0; PIECE_BYTES];
    loop {
        let piece = file.read(&mut buffer);
        if !send(process, link, MAPPINGS, &[piece]) || piece.is_empty() {
            return;
        }
    }
}

/// Returns whether there was room.
fn send(process: &'static Process, link: &Link, class: u16, parts: &[&[u8]]) -> bool {
    let thread = thread();
    thread.arrange(process);
    let buffers = thread.recorders.iter().find(|buffers| buffers.serves(link));
    let Some((writer, own)) = buffers.and_then(|buffers| buffers.take_writer()) else {
        return false;
    };
    if !std::ptr::eq(own, link) {
        writer.set_busy(false);
        return false;
    }
    let size = parts.iter().map(|part| part.len()).sum();
    let mut end = writer.reserve(process, link, Some(class), size).data;
    if end.is_null() {
        return false;
    }
    // SAFETY: the reservation is open, and has room for all of the parts.
    unsafe {
        for part in parts {
            end.copy_from_nonoverlapping(part.as_ptr(), part.len());
            end = end.add(part.len());
        }
        writer.commit(end, false);
    }
    true
}
