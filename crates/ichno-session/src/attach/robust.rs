//! Has the kernel mark futexes in shared memory when ichno dies, however that happens.
#![allow(unsafe_code)]

use std::io;
use std::sync::mpsc::{Sender, channel};

use ichno_ring::rendezvous::Rendezvous;

const WORD: usize = size_of::<usize>();

/// The kernel's `robust_list_head`.
#[repr(C)]
struct ListHead {
    first: usize,
    /// From each entry to its futex.
    futex_offset: usize,
    pending: usize,
}

/// A thread that does nothing. If it dies, the kernel marks each of its futexes that then holds its id.
pub(super) struct Holder {
    pub tid: u32,
    /// The thread ends when this is dropped.
    _release: Sender<()>,
}

impl Holder {
    /// The futexes are marked in this order. Each lies at an offset in `shared`.
    pub fn new(shared: &'static Rendezvous, offsets: [usize; 2]) -> io::Result<Self> {
        assert!(offsets.iter().all(|offset| offset + size_of::<u32>() <= size_of::<Rendezvous>()));
        let base = std::ptr::from_ref(shared).addr();
        let (release, released) = channel();
        let (sender, started) = channel();
        std::thread::Builder::new().name("ichno-offer".into()).spawn(move || {
            // The list must be private, and each entry as far from its futex as the others.
            let mut entries = vec![0_u8; offsets[0].max(offsets[1]) + WORD];
            let start = entries.as_ptr().addr();
            let head = ListHead {
                first: start + offsets[0],
                futex_offset: base.wrapping_sub(start),
                pending: 0,
            };
            for (offset, next) in
                [(offsets[0], start + offsets[1]), (offsets[1], (&raw const head).addr())]
            {
                entries[offset..][..WORD].copy_from_slice(&next.to_ne_bytes());
            }
            // SAFETY: the list lasts until it is withdrawn, and this thread uses no robust mutex of the C library.
            let set_list = |head: *const ListHead| unsafe {
                libc::syscall(libc::SYS_set_robust_list, head, size_of::<ListHead>())
            };
            let outcome = if set_list(&raw const head) == 0 {
                Ok(rustix::thread::gettid())
            } else {
                Err(io::Error::last_os_error())
            };
            let _ = sender.send(outcome);
            let _ = released.recv();
            set_list(std::ptr::null());
            // Only the kernel reads them.
            std::hint::black_box(entries);
        })?;
        let tid = started.recv().map_err(io::Error::other)??;
        Ok(Self { tid: tid.as_raw_pid() as u32, _release: release })
    }
}
