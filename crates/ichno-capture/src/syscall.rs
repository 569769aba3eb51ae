//! The names of system calls, whose numbers differ between processors.

use crate::machine::IS_ARM;

/// No processor's own numbers reach this.
const NUMBERS: usize = 1024;

/// As strace and the kernel call it. `machine` is as `uname -m` gives it.
pub fn name_on(machine: &str, number: usize) -> Option<&'static str> {
    let name = match machine {
        "x86_64" => syscalls::x86_64::Sysno::new(number)?.name(),
        "i386" | "i586" | "i686" => syscalls::x86::Sysno::new(number)?.name(),
        "aarch64" | "arm64" => syscalls::aarch64::Sysno::new(number)?.name(),
        "riscv64" => syscalls::riscv64::Sysno::new(number)?.name(),
        _ if machine.starts_with("arm") => syscalls::arm::Sysno::new(number)?.name(),
        _ => return None,
    };
    Some(if name == "fstatat" { "newfstatat" } else { name })
}

/// On this machine.
pub fn name(number: usize, is_32_bit: bool) -> Option<&'static str> {
    let narrow = if IS_ARM { "arm" } else { "i386" };
    name_on(if is_32_bit { narrow } else { std::env::consts::ARCH }, number)
}

/// On this machine.
pub fn number(wanted: &str, is_32_bit: bool) -> Option<usize> {
    (0..NUMBERS).find(|&number| name(number, is_32_bit) == Some(wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_named_by_the_machine_that_was_traced() {
        assert_eq!(name_on("x86_64", 0), Some("read"));
        assert_eq!(name_on("aarch64", 63), Some("read"));
        assert_eq!(name_on("armv7l", 3), Some("read"));
        assert_eq!(name_on("", 0), None);
    }

    #[test]
    fn a_call_has_one_name_on_every_machine() {
        assert_eq!(name_on("x86_64", 262), Some("newfstatat"));
        assert_eq!(name_on("aarch64", 79), Some("newfstatat"));
        assert_eq!(number("newfstatat", false), Some(if IS_ARM { 79 } else { 262 }));
        assert_eq!(number("read", true), Some(3));
    }
}
