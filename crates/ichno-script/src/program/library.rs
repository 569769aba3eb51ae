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
    Symbol,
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

use Library::*;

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
    ("usymname", "ns", Symbol),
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
