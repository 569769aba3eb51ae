//! How a program gets its patches. Both sides are of one build, so nothing here is stable.
//!
//! The program connects to the recorder's socket, and sends a [`Request`] and a name for each file
//! that it has loaded. For each, the recorder sends [`WORKING`] until it is [`READY`], and then a
//! [`Reply`] and its body. The program puts that within [`REACH`] of the file.
//!
//! ```text
//! body  = image │ u64 for each fixup │ Segment... │ Change...
//! image = Head │ Hook, Step... │ Hook, Step... │ ... │ trampolines │ u32 for each safe target
//! ```
//!
//! A hit's payload is its site's `u32` number, the `u64` frame, and what the capture plan gives. If the
//! hook has steps, a `u32` follows: how many stamps they took, or 0 if that was not measured.

use crate::machine::IS_ARM;

/// It is set where the recorder has patches to give.
pub const VARIABLE: &std::ffi::CStr = c"ICHNO_PATCHES";
/// The same as the recorder's socket, for the planner that `ichno env -f` has started. Its patches lie
/// dormant until a recorder lists their [keys](Head::key) in its memory.
pub const PLANNER_VARIABLE: &std::ffi::CStr = c"ICHNO_PLANNER";
pub const HIT_BYTES: usize = 12;
/// What a trampoline in the middle of a function skips before it calls: the red zone.
pub const RED_ZONE_BYTES: u64 = if IS_ARM { 0 } else { 128 };
/// How far a jump reaches.
pub const REACH: u64 = if IS_ARM { 1 << 27 } else { 1 << 31 };
/// The most bytes of a file's code that one [`Change`] checks.
pub const CHECKED_BYTES: usize = 16;

/// A stub that a call returns to takes this many bytes of the pool. The return address that it
/// stands for is at the same place in the pool's second half.
pub const STUB_BYTES: u64 = 32;
pub const POOL_BYTES: u64 = 1 << 21;

pub const WORKING: u8 = 0;
pub const READY: u8 = 1;

/// Declares a structure without padding, which the recorder can turn into bytes and back.
macro_rules! plain {
    ($($item:item)*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Default)]
        #[cfg_attr(feature = "zerocopy", derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable))]
        $item
    )*};
}

plain! {
    pub struct Request {
        /// One of the [`request`] constants, which says what the numbers are.
        pub kind: u64,
        pub numbers: [u64; 3],
        pub name_bytes: u64,
    }

    pub struct Reply {
        /// Equal for equal bodies; 0 if there is none.
        pub plan: u64,
        /// A multiple of 8.
        pub image_bytes: u64,
        /// The address, as the file counts them, for which the image was made.
        pub planned_at: u64,
        /// The file's first address, and its end. These are given even without a body.
        pub file_start: u64,
        pub file_end: u64,
        /// The end of the part of the file that the image must reach.
        pub referred_end: u64,
        /// Each is the offset of a distance from the image to the file: 32 bits, or on Arm an instruction.
        pub fixups: u64,
        pub segments: u64,
        pub changes: u64,
        /// Where the file's `.eh_frame_hdr` is, or 0. It is given even without a body too.
        pub unwind_table: u64,
        /// Bits of [`advice`].
        pub advice: u64,
        /// Calls inside at least this many others are not recorded.
        pub depth: u64,
        /// Calls that take fewer stamps than this are not recorded.
        pub min_stamps: u64,
        /// For [`Head::key`].
        pub key: u64,
    }

    /// Code that is changed.
    pub struct Segment {
        pub start: u64,
        pub end: u64,
    }

    pub struct Change {
        pub address: u64,
        pub target: u64,
        /// What must be at the address, in the first `length` bytes.
        pub original: [u8; CHECKED_BYTES],
        /// Changes of one group follow one another, and are made together or not at all. It is a site's number.
        pub group: u32,
        /// One of the [`change`] constants.
        pub kind: u16,
        pub length: u16,
    }

    pub struct Head {
        /// What trampolines call, with `rax` pushed and the hook's address in it. On Arm that is `x0`, and
        /// the link register is pushed above it. The program fills it in.
        pub routine: u64,
        /// Where the file is loaded. The program fills it in.
        pub base: u64,
        /// With a site's number added, it names a dormant patch in any process. The program fills it in.
        pub key: u64,
        /// The offset of a sorted list of the functions to which a tail call can be followed.
        pub safe_targets: u32,
        pub safe_target_count: u32,
    }

    pub struct Hook {
        /// Of its site, in the file.
        pub address: u64,
        pub site: u32,
        /// Its own offset in the image.
        pub offset: u32,
        /// The distance to the hook of the call's return, which a stub takes.
        pub to_return: i32,
        /// The distance to the hook that is taken where no stub can be; 0 for none.
        pub to_fallback: i32,
        /// Of the function, for a jump that may stay in it.
        pub function_bytes: u32,
        /// The most that its payload can take.
        pub size: u32,
        pub steps: u32,
        /// One of the [`role`] constants.
        pub role: u16,
        /// Bits of [`flag`].
        pub flags: u16,
    }

    /// Expressions in postfix order. Saves come first, then numbers, then texts.
    pub struct Step {
        /// One of the [`step`] constants.
        pub code: u64,
        pub operand: i64,
    }
}

pub mod request {
    /// The file's load address, the address of its dynamic section, and the address of the
    /// function that the loader calls when files come or go. The name is the loader's for the file.
    pub const FILE: u64 = 0;
    /// The nanoseconds that 1,000 hits take by the quick way and by the general way, and the stamps
    /// between two readings of the clock. The answer is only [`READY`](super::READY).
    pub const COSTS: u64 = 1;
    /// The process is about to run the named program. The first number is 1 if its environment
    /// still has ichno's variables. The answer is only [`READY`](super::READY).
    pub const EXEC: u64 = 2;
    /// The addresses of the last file's image and of the pool of stubs, for those who unwind the
    /// program's stacks. There is no answer.
    pub const IMAGE: u64 = 3;
}

pub mod advice {
    /// Send [`COSTS`](super::request::COSTS).
    pub const MEASURE: u64 = 1;
    /// The process has a seccomp filter whose rules may be unknown.
    pub const SANDBOXED: u64 = 2;
    /// Send [`IMAGE`](super::request::IMAGE).
    pub const TELL_IMAGE: u64 = 4;
}

pub mod change {
    /// A jump to an offset in the image.
    pub const LONG_JUMP: u16 = 0;
    /// One of 2 bytes, to an address of the file.
    pub const SHORT_JUMP: u16 = 1;
    /// A 16-bit counter that is raised.
    pub const SEMAPHORE: u16 = 2;
    /// Only the bytes are checked.
    pub const CHECK: u16 = 3;
}

/// At all but a mark and a pointer jump, the call's return address is on top of the stack, or where
/// Arm's trampoline has pushed it.
pub mod role {
    pub const ENTRY: u16 = 0;
    /// Before a `ret`, or in a stub.
    pub const RETURN: u16 = 1;
    /// Before a jump that ends the call.
    pub const TAIL_CALL: u16 = 2;
    /// Before a jump to code that never looks at its return address. It puts a stub there.
    pub const FOLLOW: u16 = 3;
    /// Before a jump to an address that its steps compute, which decides what the jump is.
    pub const POINTER_JUMP: u16 = 4;
    pub const MARK: u16 = 5;
    pub const UNWIND: u16 = 6;
    /// In the function that the loader calls when files come or go.
    pub const LOADER: u16 = 7;
    /// In the C library's `execve`.
    pub const EXEC: u16 = 8;
}

pub mod flag {
    pub const REPORTED: u16 = 1;
    pub const CAN_FAULT: u16 = 2;
    /// The entry has saves, or the return uses them.
    pub const SAVING: u16 = 4;
    /// Its hits are written but never committed.
    pub const TRIAL: u16 = 8;
    /// It puts a stub in place of the return address.
    pub const STUBBED: u16 = 16;
    /// Its hits depend on the thread's open calls.
    pub const FILTERED: u16 = 32;
    /// It does more than put a stub and write a record of its site and frame, so it cannot take the quick way.
    pub const GENERAL: u16 = 64;
}

pub mod step {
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
}
