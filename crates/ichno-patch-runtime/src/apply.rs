//! Puts one file's image in memory, checks the file's code, and changes it.

use std::ffi::c_int;
use std::ops::Range;
use std::slice;

use ichno_capture::patch::{Change, Head, REACH, Reply, Request, Segment, advice, change, request};
use ichno_ring::notice::Topic;
use ichno_ring::sandbox::{SystemCall, allows};
use ichno_ring::socket::Failure;

use crate::client::Client;
use crate::loader::LinkMap;
use crate::unseen::post;
use crate::{dormant, files, native, stubs};

/// How far from its file an image is tried.
const SEARCHED: u64 = if REACH < 1 << 30 { REACH } else { 1 << 30 };
const RUNNABLE: c_int = libc::PROT_READ | libc::PROT_EXEC;

unsafe extern "C" {
    fn ichno_hit();
    fn ichno_dormant_hit();
}

/// # Safety
/// `reply` must be the recorder's for `file`, none of whose code may have run on another thread.
pub unsafe fn receive_and_apply(
    client: &Client,
    file: &LinkMap,
    reply: &Reply,
    entry: &files::Entry,
) -> Result<(), Failure> {
    let bytes = reply.image_bytes
        + size_of::<u64>() as u64 * reply.fixups
        + size_of::<Segment>() as u64 * reply.segments
        + size_of::<Change>() as u64 * reply.changes;
    let span = file.base + reply.file_start..file.base + reply.referred_end;
    let image = match place_image(reply.plan, &span, bytes) {
        Ok(image) => image,
        Err(topic) => {
            post(topic, 0, file.name());
            return discard(client, bytes);
        }
    };
    entry.keep_image(reply.plan, image);
    // SAFETY: the image is writable and has that size, and the caller vouches for the reply.
    unsafe {
        client.receive(slice::from_raw_parts_mut(image as *mut u8, bytes as usize))?;
        if !apply(file.base, image, bytes, reply) {
            post(Topic::CodeIsSealed, 0, file.name());
        }
    }
    if reply.advice & advice::TELL_IMAGE != 0 {
        let numbers = [image, stubs::place(0), 0];
        client.tell(Request { kind: request::IMAGE, numbers, name_bytes: 0 }, b"")?;
    }
    Ok(())
}

fn discard(client: &Client, mut bytes: u64) -> Result<(), Failure> {
    let mut buffer = [0; 1024];
    while bytes > 0 {
        let length = bytes.min(buffer.len() as u64);
        client.receive(&mut buffer[..length as usize])?;
        bytes -= length;
    }
    Ok(())
}

/// Writable memory from which all of the file can be reached.
fn place_image(plan: u64, file: &Range<u64>, bytes: u64) -> Result<u64, Topic> {
    if !allows(SystemCall::Protect) {
        return Err(Topic::SandboxedPatch);
    }
    let is_near = |image: u64| (image + bytes).max(file.end) - image.min(file.start) < REACH;
    if let Some(image) = files::reuse_image(plan, is_near)
        // SAFETY: an image that a file has left stays mapped, and its hooks get the same bytes again.
        && unsafe { protect(image..image + bytes, libc::PROT_READ | libc::PROT_WRITE) }
    {
        return Ok(image);
    }
    // It goes below the file where that is possible, since the heap grows above a program.
    let step = bytes.next_multiple_of(64 << 10);
    let gaps = || {
        std::iter::successors(Some(0), |gap| Some(gap + step.max(gap / 16)))
            .take_while(|&gap| gap < SEARCHED)
    };
    let below = gaps()
        .filter_map(|gap| file.start.checked_sub(bytes + gap))
        .filter(|&start| start >= 64 << 10);
    let above = gaps().map(|gap| file.end + SEARCHED - gap);
    let mut starts = below
        .chain(above)
        .map(|start| start & !(native::LARGEST_PAGE - 1))
        .filter(|&start| is_near(start));
    starts.find(|&start| map_at(start, bytes)).ok_or(Topic::NoRoomNearFile)
}

fn map_at(address: u64, bytes: u64) -> bool {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: it replaces no mapping. A kernel that does not know the flag may choose another address.
    unsafe {
        let start = libc::mmap(address as _, bytes as usize, access, flags, -1, 0);
        if start != libc::MAP_FAILED && start as u64 != address {
            libc::munmap(start, bytes as usize);
        }
        start as u64 == address
    }
}

/// # Safety
/// No code may need the range to have other permissions.
unsafe fn protect(range: Range<u64>, access: c_int) -> bool {
    // SAFETY: the caller vouches for it.
    unsafe {
        let start = range.start & !(libc::getauxval(libc::AT_PAGESZ) - 1);
        libc::mprotect(start as _, (range.end - start) as usize, access) == 0
    }
}

/// Returns `false` if the system does not let code be changed.
///
/// # Safety
/// `image` must hold the body that `reply` describes, for the file at `base`.
unsafe fn apply(base: u64, image: u64, bytes: u64, reply: &Reply) -> bool {
    // SAFETY: the offsets and addresses are the recorder's. No other thread can be in this file's
    // code yet, and this one is only where calls return to, which no change overwrites.
    unsafe {
        let head = &mut *(image as *mut Head);
        head.routine =
            if dormant::is_on() { ichno_dormant_hit } else { ichno_hit } as *const () as u64;
        head.key = reply.key;
        head.base = base;
        let fixups =
            slice::from_raw_parts((image + reply.image_bytes) as *const u64, reply.fixups as usize);
        let segments = slice::from_raw_parts(
            fixups.as_ptr_range().end.cast::<Segment>(),
            reply.segments as usize,
        );
        let changes = slice::from_raw_parts(
            segments.as_ptr_range().end.cast::<Change>(),
            reply.changes as usize,
        );
        let shift = (base + reply.planned_at).wrapping_sub(image);
        for &offset in fixups {
            native::shift(image + offset, shift);
        }
        native::publish(image..image + reply.image_bytes);
        let set_code = |access| {
            segments.iter().all(|code| protect(base + code.start..base + code.end, access))
        };
        let is_writable =
            protect(image..image + bytes, RUNNABLE) && set_code(RUNNABLE | libc::PROT_WRITE);
        for group in changes.chunk_by(|a, b| a.group == b.group).filter(|_| is_writable) {
            if group.iter().all(|change| is_as_planned(change, base)) {
                for change in group {
                    make(change, base, image);
                }
            } else {
                post(Topic::CodeDiffers, group[0].group.into(), &[]);
            }
        }
        set_code(RUNNABLE);
        is_writable
    }
}

/// # Safety
/// The change's address must be in the file at `base`.
unsafe fn is_as_planned(change: &Change, base: u64) -> bool {
    let planned = &change.original[..change.length.into()];
    // SAFETY: the caller vouches for it.
    planned == unsafe { slice::from_raw_parts((base + change.address) as *const u8, planned.len()) }
}

/// # Safety
/// The change's address must be writable, in the file at `base`.
unsafe fn make(&Change { kind, address, target, .. }: &Change, base: u64, image: u64) {
    let place = base + address;
    // SAFETY: the caller vouches for it.
    unsafe {
        match kind {
            change::LONG_JUMP => native::write_jump(place, image + target),
            change::SHORT_JUMP => {
                (place as *mut [u8; 2]).write([0xEB, target.wrapping_sub(address + 2) as u8])
            }
            change::SEMAPHORE => {
                (place as *mut u16).write((place as *mut u16).read().wrapping_add(1))
            }
            _ => {}
        }
    }
}
