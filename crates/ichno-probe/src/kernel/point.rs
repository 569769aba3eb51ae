//! What one of the kernel's probe points asks for.

use ichno_bpf::events::Syscall;
use ichno_bpf::hooks::PerfEvent;
use ichno_script::{Literal, jiffy_ns};

use crate::point::{Code, Kind, Rest};

/// As in SystemTap.
const USUAL_PERIOD: u64 = 1_000_000;
/// Perf's types of events.
const SOFTWARE: u32 = 1;
const BREAKPOINT: u32 = 5;
/// Where SystemTap has a name of its own for a system call.
const RENAMED: [(&str, &str); 5] = [
    ("pread", "pread64"),
    ("pwrite", "pwrite64"),
    ("fstatat", "newfstatat"),
    ("mmap2", "mmap"),
    ("umount", "umount2"),
];

pub enum KernelPoint {
    /// A glob, perhaps after a system and a colon.
    Tracepoint(String),
    /// In a trace, the thread that a switch has just put on its CPU.
    Switched,
    /// One by SystemTap's name, or else all.
    Syscall {
        name: Option<String>,
        is_return: bool,
    },
    Code {
        modules: Modules,
        code: Code,
    },
    Perf(PerfEvent),
    /// Its event lacks the address where that is a symbol's.
    Data {
        symbol: Option<String>,
        event: PerfEvent,
    },
}

pub enum Modules {
    None,
    Matching(String),
    /// The kernel itself too.
    All,
}

pub fn syscall_named(name: &str) -> Option<Syscall> {
    let usual = RENAMED.iter().find(|(own, _)| *own == name).map_or(name, |(_, usual)| usual);
    Syscall::known().iter().find(|call| call.usual_name == usual).copied()
}

impl KernelPoint {
    pub fn new(rest: &mut Rest<'_>) -> Option<Self> {
        let (first, others) = rest.0.split_first()?;
        let module = rest.text("module");
        rest.0 = others;
        match &*first.name {
            "kernel" if let Some(glob) = rest.text("trace") => Some(Self::Tracepoint(glob)),
            "kernel" if let Some(place) = rest.take("data") => Self::data(place?, rest),
            "kernel" => Self::code(Modules::None, rest),
            "module" => Self::code(Modules::Matching(module?), rest),
            "kprobe" => {
                Self::code(rest.text("module").map_or(Modules::All, Modules::Matching), rest)
            }
            "__syscall" => {
                let (call, others) = rest.0.split_first()?;
                rest.0 = others;
                Some(Self::Syscall {
                    name: (call.name != "any").then(|| call.name.clone()),
                    is_return: rest.has("return"),
                })
            }
            "__switched" => Some(Self::Switched),
            "__profile" => {
                rest.has("tick");
                let hz = if rest.has("freq") {
                    Some(rest.number("hz").filter(|&hz| hz > 0)?)
                } else {
                    None
                };
                let period = hz.map_or(jiffy_ns() as u64, |hz| 1_000_000_000 / hz);
                Some(Self::Perf(PerfEvent { kind: SOFTWARE, period, ..PerfEvent::default() }))
            }
            "perf" => {
                let kind = rest.number("type")? as u32;
                let config = rest.number("config")?;
                let hz = rest.number("hz");
                let period = hz.or_else(|| rest.number("sample")).unwrap_or(USUAL_PERIOD);
                Some(Self::Perf(PerfEvent {
                    kind,
                    config,
                    period,
                    is_frequency: hz.is_some(),
                    ..PerfEvent::default()
                }))
            }
            _ => None,
        }
    }

    fn code(modules: Modules, rest: &mut Rest<'_>) -> Option<Self> {
        let code = match rest.text("function") {
            Some(name) => Code::function(name, rest.end_of_call()),
            None => Code::function(rest.text("statement")?, Kind::Statement),
        };
        Some(Self::Code { modules, code })
    }

    fn data(place: Literal, rest: &mut Rest<'_>) -> Option<Self> {
        let length = rest.number("length").unwrap_or(1);
        let accesses = if rest.has("write") { 2 } else { rest.has("rw").then_some(3)? };
        let event =
            PerfEvent { kind: BREAKPOINT, period: 1, accesses, length, ..PerfEvent::default() };
        Some(match place {
            Literal::Integer(address) => {
                Self::Data { symbol: None, event: PerfEvent { address: address as u64, ..event } }
            }
            Literal::Text(name) => {
                Self::Data { symbol: Some(String::from_utf8_lossy(&name).into_owned()), event }
            }
        })
    }
}
