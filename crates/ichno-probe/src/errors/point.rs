//! Why a probe point stands for no place.

use std::ffi::OsString;
use std::path::PathBuf;

use ichno_stream::Nearest;
use ichno_symbols::MissingDebugInfo;
use ichno_symbols::code::Obstacle;

use super::KernelError;

#[derive(Debug, thiserror::Error)]
pub enum PointError {
    #[error("lines are written 12, 12-20, 12,15 or *")]
    BadLines,

    // The file is not found.
    #[error(transparent)]
    File(#[from] ichno_symbols::Error),
    #[error("{0} is no 64-bit program for this machine")]
    Foreign(PathBuf),
    #[error("there is no program `{}`, here or on the PATH", .0.display())]
    NoProgram(OsString),
    #[error("to probe process {0}, write -x {0}")]
    NotTheTarget(i64),
    #[error("`process` needs a path here\n write process(\"PATH\"), or give -c or -x a program")]
    NoPath,
    #[error("{program} links no library `{library}`\n name one that it loads later by its path")]
    NoLibrary { program: PathBuf, library: String },

    // The place in the file is not found.
    #[error(
        "{0} has no debug information, which this probe point needs\n \
         build it with -g, or install its debug symbols"
    )]
    NoDebugInfo(PathBuf),
    #[error("no function in {path} matches `{name}`{}{nearest}", unseen(*is_stripped, *has_debug_info))]
    NoFunction {
        path: PathBuf,
        name: String,
        is_stripped: bool,
        has_debug_info: bool,
        nearest: Nearest,
    },
    #[error("no function in {path} has the parameters of `{name}`\n there are {}", signatures.join("; "))]
    NoOverload { path: PathBuf, name: String, signatures: Vec<String> },
    #[error("cannot probe {}: {}", ichno_session::listed(.0), Obstacle::Indirect)]
    Indirect(Vec<String>),
    #[error("`{name}` in {path} has no lines: {missing}")]
    NoLines { path: PathBuf, name: String, missing: Box<MissingDebugInfo> },
    #[error("`{name}` in {path} has no label `{label}` that the compiler has kept")]
    NoLabel { path: PathBuf, name: String, label: String },
    #[error("`{name}` is not inlined anywhere in {path}")]
    NotInlined { path: PathBuf, name: String },
    #[error(
        "`{name}` is inlined everywhere in {path}, so it has no call and no return\n \
         without .call or .return, the probe is at each inlined copy; `noinline` keeps the function"
    )]
    OnlyInlined { path: PathBuf, name: String },
    /// `lines` are the first of those at which the function has code, with their file.
    #[error("no code of `{name}` is at that place in {path}{}", with_code(lines.as_ref()))]
    NoCodeThere { path: PathBuf, name: String, lines: Option<(String, Vec<u64>)> },
    #[error("{path} calls nothing that matches `{name}` through its linkage table")]
    NoLinkageEntry { path: PathBuf, name: String },
    #[error("`{caller}` calls no function of {path} that matches `{name}`")]
    NoCallee { path: PathBuf, caller: String, name: String },
    #[error("{0} has no USDT marks")]
    NoMarks(PathBuf),
    #[error("no mark in {path} matches `{name}`{nearest}")]
    NoMark { path: PathBuf, name: String, nearest: Nearest },

    // The place in the kernel is not found.
    #[error(transparent)]
    Kernel(#[from] KernelError),
    #[error("there is no system call `{0}`")]
    NoSyscall(String),
    #[error("this kernel has no tracepoint `{name}`{nearest}")]
    NoTracepoint { name: String, nearest: Nearest },
    #[error(
        "without tracefs, the tracepoints of a system are not known\n match their names, as in \"{system}_*\""
    )]
    NoTracefs { system: String },
    #[error("no module `{0}` is loaded")]
    NoModule(String),
    #[error("the module `{module}` has no function `{name}`")]
    NoModuleFunction { module: String, name: String },
    #[error("this kernel has no function `{name}`, or has inlined it everywhere{nearest}")]
    NoKernelFunction { name: String, nearest: Nearest },
    #[error("`{0}` runs only at start-up, and its code has been freed")]
    Freed(String),

    // The point needs a trace, or is not in the trace.
    #[error("only a trace has this probe point")]
    OnlyInTrace,
    #[error("events are listed from a trace\n add --trace DIR")]
    EventsNeedTrace,
    #[error("a trace lists its events\n write event(\"*\")")]
    TraceListsEvents,
    #[error("no event in the trace matches")]
    NoEvent,
}

/// Why a function may be there without being seen.
fn unseen(is_stripped: bool, has_debug_info: bool) -> &'static str {
    if is_stripped {
        "\n it is stripped, so only the functions that it exports have names; install its debug symbols"
    } else if has_debug_info {
        ""
    } else {
        "\n it has no debug information, so a function that was inlined cannot be seen"
    }
}

fn with_code(lines: Option<&(String, Vec<u64>)>) -> String {
    let Some((file, numbers)) = lines else { return String::new() };
    let numbers: Vec<_> = numbers.iter().map(u64::to_string).collect();
    format!("\n it has code in {file}, at lines {}", numbers.join(", "))
}
