//! Thread-local variables that are safe to use in a signal handler.
//!
//! In a shared library, a `thread_local!` goes through `__tls_get_addr`, which may call `malloc`. The
//! initial-exec model cannot, but stable Rust offers it only in assembly.

/// Declares a variable that is all zeros at first, and a function that gives its address.
#[macro_export]
macro_rules! thread_variable {
    ($symbol:literal, $visibility:vis fn $name:ident() -> $type:ty) => {
        std::arch::global_asm!(
            ".pushsection .tbss, \"awT\", @nobits",
            ".balign 8",
            concat!(".globl ", $symbol),
            concat!(".hidden ", $symbol),
            concat!($symbol, ": .zero {size}"),
            ".popsection",
            size = const size_of::<$type>(),
        );

        #[inline(always)]
        $visibility fn $name() -> *mut $type {
            let address;
            // SAFETY: this is the ABI's sequence for the address of an initial-exec variable.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!(
                    "mov {0}, qword ptr fs:[0]",
                    concat!("add {0}, qword ptr [rip + ", $symbol, "@gottpoff]"),
                    out(reg) address,
                    options(nostack, pure, nomem),
                );
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!(
                    "mrs {0}, tpidr_el0",
                    concat!("adrp {1}, :gottprel:", $symbol),
                    concat!("ldr {1}, [{1}, :gottprel_lo12:", $symbol, "]"),
                    "add {0}, {0}, {1}",
                    out(reg) address,
                    out(reg) _,
                    options(nostack, pure, nomem),
                );
            }
            address
        }
    };
}
