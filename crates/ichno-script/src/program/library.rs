//! The library's names and types. `access.rs` has those that read the program, and `calls.rs` the
//! print family.

use super::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Library {
    Tid,
    Pid,
    Cpu,
    Name,
    Target,
    Point,
    WrittenPoint,
    Function,
    /// In units of ten to this power of nanoseconds.
    Clock {
        is_of_day: bool,
        power: u8,
    },
    Date,
    Indent {
        is_of_thread: bool,
        is_depth: bool,
    },
    /// What is known of an address.
    Symbol {
        is_in_kernel: bool,
        part: SymbolPart,
    },
    /// `$$name` and `$$provider`.
    SiteName,
    Provider,
    LocalDate,
    ErrorName,
    SyscallName,
    SyscallNumber,
    Ipv6Address,
    ParseFloat,
    SquareRoot,
    Argument,
    OwnPid,
    PageSize,
    /// The kernel's ticks in a second.
    Hz,
    IsInTarget,
    JoinTarget,
    /// The process of a thread, in a trace.
    PidOfThread,
    System,
    SwitchFile,
    Abort,
    Exit,
    Warn,
    Error,
    Assert,
    Log,
    Random,
    Round,
    Length,
    Part,
    ByteAt,
    Contains,
    Position,
    Replace,
    ParseNumber,
    IsDigit,
    Escaped,
    Quoted,
    Token,
    Matched,
    Groups,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SymbolPart {
    Name,
    /// The name, the offset, the size and the module.
    Data,
    Module,
    File,
    Line,
    FileAndLine,
}

use Library::*;

impl Library {
    pub fn of_site(variable: &str) -> Option<Self> {
        match variable {
            "$$name" => Some(SiteName),
            "$$provider" => Some(Provider),
            _ => None,
        }
    }

    /// Whether it does more than give a value.
    pub fn acts(self) -> bool {
        matches!(
            self,
            Indent { .. }
                | Exit
                | Abort
                | Warn
                | Error
                | Assert
                | Log
                | Random
                | System
                | SwitchFile
                | JoinTarget
        )
    }

    /// Whether its value depends on the hit.
    pub fn depends_on_hit(self) -> bool {
        matches!(
            self,
            Tid | Pid | Cpu | Name | Clock { .. } | Symbol { is_in_kernel: false, .. } | IsInTarget
        )
    }
}

const fn user(part: SymbolPart) -> Library {
    Symbol { is_in_kernel: false, part }
}

const fn kernel(part: SymbolPart) -> Library {
    Symbol { is_in_kernel: true, part }
}

const fn day(power: u8) -> Library {
    Clock { is_of_day: true, power }
}

const fn local(power: u8) -> Library {
    Clock { is_of_day: false, power }
}

/// The types are those of the parameters and, last, the result: `n` for a number, `s` for a string.
pub(super) const LIBRARY: &[(&str, &str, Library)] = &[
    ("tid", "n", Tid),
    ("pid", "n", Pid),
    ("cpu", "n", Cpu),
    ("execname", "s", Name),
    ("target", "n", Target),
    ("pp", "s", Point),
    ("pn", "s", WrittenPoint),
    ("ppfunc", "s", Function),
    ("probefunc", "s", Function),
    ("gettimeofday_ns", "n", day(0)),
    ("gettimeofday_us", "n", day(3)),
    ("gettimeofday_ms", "n", day(6)),
    ("gettimeofday_s", "n", day(9)),
    ("local_clock_ns", "n", local(0)),
    ("local_clock_us", "n", local(3)),
    ("local_clock_ms", "n", local(6)),
    ("local_clock_s", "n", local(9)),
    ("ktime_get_ns", "n", local(0)),
    ("ctime", "ns", Date),
    ("thread_indent", "ns", Indent { is_of_thread: true, is_depth: false }),
    ("thread_indent_depth", "nn", Indent { is_of_thread: true, is_depth: true }),
    ("indent", "ns", Indent { is_of_thread: false, is_depth: false }),
    ("indent_depth", "nn", Indent { is_of_thread: false, is_depth: true }),
    ("usymname", "ns", user(SymbolPart::Name)),
    ("usymdata", "ns", user(SymbolPart::Data)),
    ("umodname", "ns", user(SymbolPart::Module)),
    ("usymfile", "ns", user(SymbolPart::File)),
    ("usymline", "ns", user(SymbolPart::Line)),
    ("usymfileline", "ns", user(SymbolPart::FileAndLine)),
    ("symname", "ns", kernel(SymbolPart::Name)),
    ("symdata", "ns", kernel(SymbolPart::Data)),
    ("modname", "ns", kernel(SymbolPart::Module)),
    ("symfile", "ns", kernel(SymbolPart::File)),
    ("symline", "ns", kernel(SymbolPart::Line)),
    ("symfileline", "ns", kernel(SymbolPart::FileAndLine)),
    ("__local_date", "nss", LocalDate),
    ("errno_str", "ns", ErrorName),
    ("syscall_name", "ns", SyscallName),
    ("syscall_num", "sn", SyscallNumber),
    ("__ipv6_address", "ss", Ipv6Address),
    ("string_to_fp", "sn", ParseFloat),
    ("fp_sqrt", "nn", SquareRoot),
    ("__argument", "ns", Argument),
    ("stp_pid", "n", OwnPid),
    ("mem_page_size", "n", PageSize),
    ("HZ", "n", Hz),
    ("target_set_pid", "nn", IsInTarget),
    ("__join_target", "nnn", JoinTarget),
    ("__pid_of_thread", "nn", PidOfThread),
    ("system", "sn", System),
    ("switch_file", "n", SwitchFile),
    ("abort", "n", Abort),
    ("exit", "n", Exit),
    ("warn", "sn", Warn),
    ("error", "sn", Error),
    ("assert", "nn", Assert),
    ("assert", "nsn", Assert),
    ("log", "sn", Log),
    ("randint", "nn", Random),
    ("round", "nn", Round),
    ("strlen", "sn", Length),
    ("substr", "snns", Part),
    ("stringat", "snn", ByteAt),
    ("isinstr", "ssn", Contains),
    ("strpos", "ssn", Position),
    ("str_replace", "ssss", Replace),
    ("strtol", "snn", ParseNumber),
    ("isdigit", "sn", IsDigit),
    ("text_str", "ss", Escaped),
    ("text_strn", "snns", Escaped),
    ("string_quoted", "ss", Quoted),
    ("tokenize", "ss", Token),
    ("tokenize", "sss", Token),
    ("matched", "ns", Matched),
    ("ngroups", "n", Groups),
];

/// With the types of its parameters and its result.
pub(super) fn find(name: &str, count: usize) -> Option<(Library, Vec<Type>, Type)> {
    let &(_, types, function) =
        LIBRARY.iter().find(|known| known.0 == name && known.1.len() == count + 1)?;
    let mut types: Vec<_> =
        types.chars().map(|c| if c == 's' { Type::Text } else { Type::Number }).collect();
    let result = types.pop()?;
    Some((function, types, result))
}
