//! Measures what a hit of the kernel's probes costs on this machine, on code of ichno's own.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::Write;
use std::time::Instant;

use ichno_capture::{CapturePlan, machine};
use rustix::fs::MemfdFlags;
use rustix::mm::{MapFlags, ProtFlags};

use crate::place::Probe;
use crate::shape::Shape;
use crate::sys::Place;
use crate::{Error, Kernel, Scope, Settings, Trap};

const CALLS: u32 = 32;
/// Each function's offset, and whether it has the kernel's return probe. The kernel emulates the
/// first instruction of all but the second.
const FUNCTIONS: [(u64, bool); 3] = [(0, false), (8, false), (16, true)];
const CODE: &[u8] = if machine::IS_ARM {
    // These are `adr x0, .; ret`, `mov x0, 0; ret` and `adr x0, .; ret`.
    b"\0\0\0\x10\xC0\x03\x5F\xD6\0\0\x80\xD2\xC0\x03\x5F\xD6\0\0\0\x10\xC0\x03\x5F\xD6"
} else {
    // These are `nop; ret`, `ret` and `nop; ret`.
    b"\x90\xC3\0\0\0\0\0\0\xC3\0\0\0\0\0\0\0\x90\xC3"
};

/// In nanoseconds, for each kind of [`Trap`].
#[derive(Clone, Copy, Debug)]
pub struct TrapCosts([u64; 3]);

impl TrapCosts {
    /// `tell` gets the costs before the probes are taken off, which takes far longer than measuring.
    pub fn measure(settings: Settings, tell: impl FnOnce(Self)) -> Result<(), Error> {
        let refused = Error::refused("run code for measuring its probes");
        if !machine::IS_KNOWN {
            return Err(refused(std::io::ErrorKind::Unsupported.into()));
        }
        let settings =
            Settings { buffer_bytes: 1 << 17, has_target: false, tracks_calls: false, ..settings };
        let (kernel, ..) = Kernel::new(settings)?;
        let memory = rustix::fs::memfd_create("ichno-trial", MemfdFlags::CLOEXEC);
        let mut file = File::from(memory.map_err(|error| refused(error.into()))?);
        file.write_all(CODE).map_err(&refused)?;
        let access = ProtFlags::READ | ProtFlags::EXEC;
        // SAFETY: the kernel chooses the address.
        let code = unsafe {
            rustix::mm::mmap(std::ptr::null_mut(), CODE.len(), access, MapFlags::PRIVATE, &file, 0)
        };
        let code = code.map_err(|error| refused(error.into()))?;
        let probes = FUNCTIONS.map(|(offset, is_return)| Probe {
            place: Place { offset, ..Place::default() },
            is_return,
            shape: 0,
            rank: 0,
        });
        let uprobes =
            kernel.load_probes(file, probes.into(), vec![Shape::new(CapturePlan::default())])?;
        let _attachment = kernel.attach(&uprobes, Scope::File)?;
        tell(Self(FUNCTIONS.map(|(offset, _)| {
            // SAFETY: a function that takes and gives nothing lies there, and stays mapped.
            median_ns(unsafe {
                std::mem::transmute::<*mut _, extern "C" fn()>(code.byte_add(offset as usize))
            })
        })));
        Ok(())
    }

    /// `shares_trap` says that the function's entry has a probe too, whose trap a return probe then shares.
    pub fn of(&self, trap: Trap, shares_trap: bool) -> u64 {
        let shared = if trap == Trap::ReturnProbe && shares_trap {
            self.0[Trap::Emulated as usize]
        } else {
            0
        };
        self.0[trap as usize].saturating_sub(shared)
    }
}

fn median_ns(function: extern "C" fn()) -> u64 {
    let mut rounds = [(); 9].map(|()| {
        let start = Instant::now();
        for _ in 0..CALLS {
            function();
        }
        start.elapsed() / CALLS
    });
    rounds.sort_unstable();
    rounds[rounds.len() / 2].as_nanos() as u64
}
