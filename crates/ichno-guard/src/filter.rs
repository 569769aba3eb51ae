//! Runs a seccomp filter on the system calls that ichno would make, without making them.

use ichno_ring::sandbox::SystemCall;
use libc::{c_long, sock_filter};

const ARCHITECTURE: u32 = if cfg!(target_arch = "aarch64") { 0xC000_00B7 } else { 0xC000_003E };
/// Stands for any pointer.
const POINTER: i64 = 0x7F00_1234_5000;
const DESCRIPTOR: i64 = 9;
const READ_WRITE: i64 = (libc::PROT_READ | libc::PROT_WRITE) as i64;
const READ_RUN: i64 = (libc::PROT_READ | libc::PROT_EXEC) as i64;

macro_rules! calls {
    ($($(#[$machine:meta])? $job:ident: $number:ident($($argument:expr),*);)*) => {
        &[$($(#[$machine])? (SystemCall::$job, libc::$number, &[$($argument as i64),*]),)*]
    };
}

/// Each call with the arguments that filters usually look at.
const CALLS: &[(SystemCall, c_long, &[i64])] = calls! {
    Open: SYS_openat(libc::AT_FDCWD, POINTER, libc::O_RDWR | libc::O_CLOEXEC | libc::O_NOCTTY);
    Open: SYS_newfstatat(libc::AT_FDCWD, POINTER, POINTER);
    Open: SYS_read(DESCRIPTOR, POINTER, 64);
    Open: SYS_close(DESCRIPTOR);
    Map: SYS_mmap(0, 4096, READ_WRITE, libc::MAP_SHARED | libc::MAP_NORESERVE, DESCRIPTOR);
    Map: SYS_mmap(0, 4096, READ_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1);
    MapStack: SYS_mmap(POINTER, 4096, READ_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED | libc::MAP_GROWSDOWN, -1);
    Map: SYS_munmap(POINTER, 4096);
    Remap: SYS_mremap(POINTER, 0, 4096, libc::MREMAP_MAYMOVE);
    Remap: SYS_munlock(POINTER, 1);
    Advise: SYS_madvise(POINTER, 4096, libc::MADV_DONTDUMP);
    Advise: SYS_madvise(POINTER, 4096, libc::MADV_DONTNEED);
    Advise: SYS_madvise(POINTER, 4096, libc::MADV_WIPEONFORK);
    Advise: SYS_madvise(POINTER, 4096, libc::MADV_POPULATE_WRITE);
    Futex: SYS_futex(POINTER, libc::FUTEX_WAIT, 0, POINTER);
    Futex: SYS_futex(POINTER, libc::FUTEX_WAKE, i32::MAX);
    SignalMask: SYS_rt_sigprocmask(libc::SIG_SETMASK, POINTER, POINTER, 8);
    SignalMask: SYS_rt_sigprocmask(-1, POINTER, 0, 8);
    ProcessId: SYS_getpid();
    ThreadId: SYS_gettid();
    ThreadName: SYS_prctl(libc::PR_GET_NAME, POINTER);
    SchedulingPolicy: SYS_sched_getscheduler(0);
    ResourceLimit: SYS_prlimit64(0, libc::RLIMIT_AS, 0, POINTER);
    Socket: SYS_socket(libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_CLOEXEC);
    Socket: SYS_setsockopt(DESCRIPTOR, libc::SOL_SOCKET, libc::SO_RCVTIMEO, POINTER, 16);
    Socket: SYS_setsockopt(DESCRIPTOR, libc::SOL_SOCKET, libc::SO_SNDTIMEO, POINTER, 16);
    Socket: SYS_connect(DESCRIPTOR, POINTER, 35);
    Socket: SYS_sendto(DESCRIPTOR, POINTER, 32, libc::MSG_NOSIGNAL);
    Socket: SYS_recvmsg(DESCRIPTOR, POINTER, libc::MSG_CMSG_CLOEXEC);
    Socket: SYS_close(DESCRIPTOR);
    Protect: SYS_mmap(POINTER, 4096, READ_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE, -1);
    Protect: SYS_mprotect(POINTER, 4096, READ_RUN);
    Protect: SYS_mprotect(POINTER, 4096, READ_RUN | READ_WRITE);
    ReadMemory: SYS_process_vm_readv(1000, POINTER, 1, POINTER, 2);
    ReadMemory: SYS_gettid();
    Lock: SYS_mlock2(POINTER, 4096, 0);
    #[cfg(target_arch = "x86_64")]
    ReadLink: SYS_readlink(POINTER, POINTER, 4096);
    ReadLink: SYS_readlinkat(libc::AT_FDCWD, POINTER, POINTER, 4096);
    Barrier: SYS_membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    Barrier: SYS_membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    Barrier: SYS_clock_nanosleep(libc::CLOCK_MONOTONIC, 0, POINTER);
};

/// A mask of the [`SystemCall`]s that `filter` does not let through.
pub fn forbidden_by(filter: &[sock_filter]) -> u32 {
    let mut mask = 0;
    for &(job, number, arguments) in CALLS {
        let action = run(filter, &input(number, arguments))
            .map(|result| result & libc::SECCOMP_RET_ACTION_FULL);
        if !matches!(action, Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG)) {
            mask |= job.bit();
        }
    }
    mask
}

/// The words of `struct seccomp_data`, on a little-endian machine.
fn input(number: c_long, arguments: &[i64]) -> [u32; 16] {
    let mut words = [0; 16];
    words[0] = number as u32;
    words[1] = ARCHITECTURE;
    for (halves, value) in words[2..].chunks_mut(2).zip([POINTER].iter().chain(arguments)) {
        halves[0] = *value as u32;
        halves[1] = (*value >> 32) as u32;
    }
    words
}

/// Interprets classic BPF. `None` for a program that the kernel would refuse.
fn run(filter: &[sock_filter], input: &[u32; 16]) -> Option<u32> {
    let mut accumulator = 0_u32;
    let mut index = 0_u32;
    let mut scratch = [0_u32; 16];
    let mut next = 0;
    loop {
        let &sock_filter { code, jt, jf, k } = filter.get(next)?;
        next += 1;
        let code = u32::from(code);
        let operand = if code & libc::BPF_X == 0 { k } else { index };
        let loaded = || match code & 0xE0 {
            libc::BPF_ABS => input.get(k as usize / 4).copied(),
            libc::BPF_MEM => scratch.get(k as usize).copied(),
            libc::BPF_LEN => Some(size_of_val(input) as u32),
            libc::BPF_IMM => Some(k),
            _ => None,
        };
        match code & 0x07 {
            libc::BPF_LD => accumulator = loaded()?,
            libc::BPF_LDX => index = loaded()?,
            libc::BPF_ST => *scratch.get_mut(k as usize)? = accumulator,
            libc::BPF_STX => *scratch.get_mut(k as usize)? = index,
            libc::BPF_ALU => accumulator = calculate(code & 0xF0, accumulator, operand)?,
            libc::BPF_JMP if code & 0xF0 == libc::BPF_JA => next += k as usize,
            libc::BPF_JMP => {
                let holds = compare(code & 0xF0, accumulator, operand)?;
                next += usize::from(if holds { jt } else { jf });
            }
            libc::BPF_RET if code & 0x18 == libc::BPF_A => return Some(accumulator),
            libc::BPF_RET => return Some(k),
            _ if code & libc::BPF_TXA != 0 => accumulator = index,
            _ => index = accumulator,
        }
    }
}

fn calculate(operation: u32, left: u32, right: u32) -> Option<u32> {
    Some(match operation {
        libc::BPF_ADD => left.wrapping_add(right),
        libc::BPF_SUB => left.wrapping_sub(right),
        libc::BPF_MUL => left.wrapping_mul(right),
        libc::BPF_DIV => left.checked_div(right)?,
        libc::BPF_OR => left | right,
        libc::BPF_AND => left & right,
        libc::BPF_XOR => left ^ right,
        libc::BPF_LSH => left.wrapping_shl(right),
        libc::BPF_RSH => left.wrapping_shr(right),
        libc::BPF_NEG => left.wrapping_neg(),
        _ => return None,
    })
}

fn compare(test: u32, left: u32, right: u32) -> Option<bool> {
    match test {
        libc::BPF_JEQ => Some(left == right),
        libc::BPF_JGT => Some(left > right),
        libc::BPF_JGE => Some(left >= right),
        libc::BPF_JSET => Some(left & right != 0),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use libc::*;

    use super::{SystemCall, forbidden_by};

    fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
        sock_filter { code: code as u16, jt, jf, k }
    }

    fn load(offset: u32) -> sock_filter {
        instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
    }

    fn finish(action: u32) -> sock_filter {
        instruction(BPF_RET | BPF_K, action, 0, 0)
    }

    #[test]
    fn links_cannot_be_read_without_readlinkat() {
        let filter = [
            load(0),
            instruction(BPF_JMP | BPF_JEQ | BPF_K, SYS_readlinkat as u32, 0, 1),
            finish(SECCOMP_RET_KILL_PROCESS),
            finish(SECCOMP_RET_ALLOW),
        ];
        assert_eq!(forbidden_by(&filter), SystemCall::ReadLink.bit());
    }

    #[test]
    fn a_deny_list_forbids_only_what_it_names() {
        let filter = [
            load(0),
            instruction(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv as u32, 0, 1),
            finish(SECCOMP_RET_KILL_PROCESS),
            finish(SECCOMP_RET_ALLOW),
        ];
        assert_eq!(forbidden_by(&filter), SystemCall::ReadMemory.bit());
    }

    #[test]
    fn an_allow_list_forbids_all_else() {
        let filter = [
            load(0),
            instruction(BPF_JMP | BPF_JEQ | BPF_K, SYS_getpid as u32, 0, 1),
            finish(SECCOMP_RET_LOG),
            finish(SECCOMP_RET_ERRNO | 1),
        ];
        let all = 0x1_FFFF | SystemCall::MapStack.bit();
        assert_eq!(forbidden_by(&filter), all & !SystemCall::ProcessId.bit());
    }

    #[test]
    fn arguments_count() {
        let filter = [
            load(0),
            instruction(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect as u32, 0, 3),
            load(16 + 2 * 8),
            instruction(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC as u32, 0, 1),
            finish(SECCOMP_RET_TRAP),
            finish(SECCOMP_RET_ALLOW),
        ];
        assert_eq!(forbidden_by(&filter), SystemCall::Protect.bit());
    }
}
