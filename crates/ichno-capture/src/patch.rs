//! How a program gets its patches. Both sides are of one build, so nothing here is stable.
//!
//! For each file that it loads, the program connects to the abstract socket that [`VARIABLE`] names
//! and sends a [`Request`] and the file's path. The answer is a [`Reply`], the *image*, a `u64` for
//! each fixup, and the [`Change`]s. The program puts the image within 2 GiB of the file.
//!
//! ```text
//! image = Head │ Hook, Step... │ Hook, Step... │ ... │ trampolines
//! ```
//!
//! A hit's payload is the hook's `u32` number, the `u64` frame, and what the capture plan gives.

/// Its value is the socket's name and the secret, each of [`WORD`] characters.
pub const VARIABLE: &std::ffi::CStr = c"ICHNO_PATCHES";
pub const WORD: usize = 32;
pub const HIT_BYTES: usize = 12;
/// What a mark's trampoline pushes before it calls: the red zone, and the flags.
pub const MARK_STACK: u64 = 128 + 8;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub secret: [u8; WORD],
    pub device: u64,
    pub inode: u64,
    /// If the file is the dynamic loader: the function that it calls when files come or go.
    pub loader_hook: u64,
    /// Instead of a file: what a call was measured to cost.
    pub cost_ns: u64,
    pub path_bytes: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Reply {
    /// A multiple of 8.
    pub image_bytes: u64,
    /// The address, as the file counts them, for which the image was made.
    pub planned_at: u64,
    /// Each is the offset of a 32-bit distance from the image to the file.
    pub fixups: u64,
    pub changes: u64,
    /// If it is not 0, the program measures the cost with this class, less 1.
    pub trial_class: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub kind: u64,
    pub address: u64,
    pub target: u64,
}

/// A jump of 5 bytes, to an offset in the image.
pub const LONG_JUMP: u64 = 0;
/// One of 2 bytes, to an address of the file.
pub const SHORT_JUMP: u64 = 1;
/// A 16-bit counter that is raised.
pub const SEMAPHORE: u64 = 2;

/// The program fills it in.
#[repr(C)]
pub struct Head {
    /// What trampolines call, with `rax` pushed and the hook's address in it.
    pub routine: u64,
    /// Where the file is loaded.
    pub base: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Hook {
    pub address: u64,
    pub number: u32,
    /// Its own offset in the image.
    pub offset: u32,
    /// For an entry, how far after it the return's hook is; 0 for none.
    pub exit: u32,
    /// The most that its payload can take.
    pub size: u32,
    pub steps: u16,
    pub class: u16,
    pub role: u8,
    pub flags: u8,
    pub unused: u16,
}

pub const ENTRY: u8 = 0;
pub const RETURN: u8 = 1;
pub const MARK: u8 = 2;
pub const LOADER: u8 = 3;

pub const REPORTED: u8 = 1;
pub const CAN_FAULT: u8 = 2;
/// The entry has saves, or the return uses them.
pub const SAVING: u8 = 4;
/// Its hits are written but never committed.
pub const TRIAL: u8 = 8;

/// Expressions in postfix order. Saves come first, then numbers, then texts.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub code: u64,
    pub operand: i64,
}

pub const CONSTANT: u64 = 0;
pub const REGISTER: u64 = 1;
pub const ADDRESS: u64 = 2;
pub const LOAD: u64 = 3;
/// The operand is an index into [`Arithmetic::ALL`](crate::Arithmetic::ALL).
pub const BINARY: u64 = 4;
pub const SAVED: u64 = 5;
/// These end an expression. The operand is the index of the save, or of the output.
pub const SAVE: u64 = 6;
pub const NUMBER: u64 = 7;
pub const TEXT: u64 = 8;

/// A type without padding, for which any bits are valid.
#[allow(unsafe_code)]
pub trait Plain: Copy + private::Sealed {
    fn bytes(&self) -> &[u8] {
        // SAFETY: every byte of the types below is initialized.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and any bits are valid.
        unsafe {
            std::slice::from_raw_parts_mut(std::ptr::from_mut(self).cast(), size_of::<Self>())
        }
    }
}

impl<T: Copy + private::Sealed> Plain for T {}

mod private {
    pub trait Sealed {}
    impl Sealed for super::Request {}
    impl Sealed for super::Reply {}
    impl Sealed for super::Change {}
    impl Sealed for super::Hook {}
    impl Sealed for super::Step {}
    const _: () = assert!(size_of::<super::Hook>() == 32);
}
