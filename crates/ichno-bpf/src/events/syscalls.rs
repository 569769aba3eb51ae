//! The events of system calls. Two programs serve all calls, and a table tells them what to take.

use std::sync::LazyLock;

use foldhash::HashMap;
use wildmatch::WildMatch;

use super::class::*;
use super::pointees;
use super::tracepoint::Local;

/// The table has this many places for each of the two instruction sets. The last of each stands for
/// every greater number.
pub const NUMBERS: usize = 512;
pub const SLOTS: usize = 2 * NUMBERS;
/// The classes in the records' heads.
pub const ENTRY: u16 = u16::MAX - 1;
pub const EXIT: u16 = u16::MAX;
pub const PATHS: usize = 3;
/// Where the cells are.
pub const SLOT_AT: usize = 0;
const RESULT_AT: usize = 8;
const ARGUMENTS_AT: usize = 16;
pub const PATHS_AT: usize = ARGUMENTS_AT + 6 * 8;

/// An entry of the table has these bits in its first byte. Each of the others is 0, or one more than
/// the index of an argument that is a string.
pub const IS_RECORDED: u8 = 1;
pub const STACK_AT_ENTRY: u8 = 2;
pub const STACK_AT_EXIT: u8 = 4;
pub const HAS_POINTEES: u8 = 8;

/// Where lttng-modules has the name of the kernel's function, and not that of the call.
const RENAMED: [(&str, &str); 7] = [
    ("stat", "newstat"),
    ("fstat", "newfstat"),
    ("lstat", "newlstat"),
    ("uname", "newuname"),
    ("sendfile", "sendfile64"),
    ("umount2", "umount"),
    ("_sysctl", "sysctl"),
];
const UNKNOWN_ARGUMENTS: &str = "arg1:p arg2:p arg3:p arg4:p arg5:p arg6:p";

#[derive(Clone, Copy)]
pub struct Syscall {
    /// As strace and the manual call it.
    pub usual_name: &'static str,
    /// As lttng-modules calls it.
    pub name: &'static str,
    pub number: i64,
    is_32_bit: bool,
    arguments: &'static str,
}

/// By slot.
pub fn all() -> Vec<Syscall> {
    let lines = include_str!("syscalls.txt").lines().filter(|line| !line.starts_with('#'));
    let mut known: HashMap<_, _> =
        lines.map(|line| line.split_once(' ').unwrap_or((line, ""))).collect();
    if ichno_capture::machine::IS_ARM {
        known.insert("clone", "flags:U newsp:p parent_tid:p tls:p child_tid:p");
    }
    let syscall = |slot: usize| {
        let is_32_bit = slot >= NUMBERS;
        let usual_name =
            ichno_capture::syscall::name(slot % NUMBERS, is_32_bit).unwrap_or("unknown");
        let name =
            RENAMED.iter().find(|(own, _)| *own == usual_name).map_or(usual_name, |names| names.1);
        // A 32-bit call of the same name may split a number in two, but has its strings in the same places.
        let arguments = known.get(name).filter(|arguments| !is_32_bit || arguments.contains(":s"));
        Syscall {
            usual_name,
            name,
            number: (slot % NUMBERS) as i64,
            is_32_bit,
            arguments: arguments.unwrap_or(&UNKNOWN_ARGUMENTS),
        }
    };
    (0..SLOTS).map(syscall).collect()
}

/// What a call's record has beyond its arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extra {
    Nothing,
    Paths,
    Pointees,
}

/// What both programs capture.
pub fn captures(extra: Extra) -> Class {
    let mut class = Class::default();
    let arguments = (0..6).map(|index| Local::Arguments.nth(index));
    for value in [Local::Syscall.nth(0), Local::Result.nth(0)].into_iter().chain(arguments) {
        class.capture(Capture::Word(value));
    }
    for index in (0..PATHS as u8).filter(|_| extra == Extra::Paths) {
        class.capture(Capture::Text { address: Local::Paths.nth(index), is_user: true });
    }
    if extra == Extra::Pointees {
        pointees::capture(&mut class);
    }
    class
}

impl Syscall {
    /// Those of 64-bit programs.
    pub fn known() -> &'static [Self] {
        static KNOWN: LazyLock<Vec<Syscall>> = LazyLock::new(|| {
            all().into_iter().filter(|call| !call.is_32_bit && call.name != "unknown").collect()
        });
        &KNOWN
    }

    /// Each argument's name, its bytes, and whether it has a sign.
    pub fn arguments(&self) -> impl Iterator<Item = (&'static str, u8, bool)> {
        let all = self.arguments.split(' ').filter_map(|argument| argument.split_once(':'));
        all.filter(|(_, kind)| *kind != "a").map(|(name, kind)| {
            let bytes = match kind {
                "i" | "u" => 4,
                "m" => 2,
                _ => 8,
            };
            (name.trim_start_matches(['=', '>']), bytes, matches!(kind, "i" | "L"))
        })
    }

    pub fn event_name(&self, is_exit: bool) -> String {
        let prefix = if self.is_32_bit { "compat_" } else { "" };
        format!("{prefix}syscall_{}_{}", if is_exit { "exit" } else { "entry" }, self.name)
    }

    pub fn is_named(&self, glob: &WildMatch) -> bool {
        glob.matches(self.usual_name) || glob.matches(self.name)
    }

    fn extra(&self) -> Extra {
        if self.arguments.contains(":s") {
            Extra::Paths
        } else if self.arguments.contains(":a") || self.arguments.contains(":d") {
            Extra::Pointees
        } else {
            Extra::Nothing
        }
    }

    /// Its entry in the table, with these bits.
    pub fn entry(&self, bits: u8) -> u32 {
        let has_pointees = self.extra() == Extra::Pointees;
        let mut entry = [if has_pointees { bits | HAS_POINTEES } else { bits }, 0, 0, 0];
        let strings =
            self.arguments.split(' ').zip(1..).filter(|(argument, _)| argument.ends_with(":s"));
        for (place, (_, number)) in entry[1..].iter_mut().zip(strings) {
            *place = number;
        }
        u32::from_le_bytes(entry)
    }

    pub fn class(&self, is_exit: bool) -> Class {
        let mut class = captures(self.extra());
        class.description.name = self.event_name(is_exit);
        if self.name == "unknown" {
            class.field(
                I32.member("id"),
                Encoder::Computed { at: SLOT_AT, bytes: 4, compute: |words| words[0] >> 32 },
            );
        }
        if is_exit {
            let result = if self.name == "mmap" { POINTER } else { I64 };
            class.field(result.member("ret"), Encoder::Number { at: RESULT_AT, bytes: 8 });
        }
        let mut index = 0;
        for (position, argument) in self.arguments.split_terminator(' ').enumerate() {
            let (name, kind) = argument.split_once(':').expect("each argument has a type");
            let is_shown = name.starts_with('=') || name.starts_with('>') == is_exit;
            let name = name.trim_start_matches(['=', '>']);
            let integer = match kind {
                "s" => {
                    if is_shown {
                        class.field(text(name, None), Encoder::Text { index });
                    }
                    index += 1;
                    continue;
                }
                "a" | "n" | "d" => {
                    if is_shown {
                        pointees::add(&mut class, name, kind, PATHS_AT);
                    }
                    continue;
                }
                "i" => I32,
                "u" => U32,
                "L" => I64,
                "U" => U64,
                "m" => Integer { bytes: 2, ..U8 },
                _ => POINTER,
            };
            if is_shown {
                class.field(
                    integer.member(name),
                    Encoder::Number { at: ARGUMENTS_AT + 8 * position, bytes: integer.bytes },
                );
            }
        }
        class
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(name: &str, is_exit: bool) -> Vec<String> {
        let call = *all().iter().find(|call| call.usual_name == name).unwrap();
        call.class(is_exit)
            .description
            .payload
            .iter()
            .map(|member| member.name.to_string())
            .collect()
    }

    #[test]
    fn each_end_has_its_own_arguments() {
        assert_eq!(fields("read", false), ["fd", "count"]);
        assert_eq!(fields("read", true), ["ret", "buf"]);
        assert_eq!(fields("stat", false), ["filename"]);
        assert_eq!(fields("getpid", true), ["ret"]);
    }

    #[test]
    fn the_table_says_which_arguments_are_strings() {
        let renameat = *all().iter().find(|call| call.name == "renameat").unwrap();
        assert_eq!(renameat.entry(IS_RECORDED).to_le_bytes(), [IS_RECORDED, 2, 4, 0]);
        assert!(all().iter().all(|call| call.arguments.matches(":s").count() <= PATHS));
    }
}
