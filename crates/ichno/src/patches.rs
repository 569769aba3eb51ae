//! What `record` and `probe` say of patched functions.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use ichno_record::patch::{FileReport, listed, refusal};
use ichno_symbols::{Binary, search};

use crate::preload;
use crate::report::{counted, grouped, printable};

pub const MISSES_LATER_FILES: &str =
    "libraries that were loaded later are not patched: this dynamic loader cannot be watched";

/// Why the program cannot be patched at all, if so. A script can start others that can.
pub fn obstacle(program: &OsStr) -> Option<String> {
    if preload::gains_privileges(program) {
        return Some("it is set-uid, set-gid or has capabilities".into());
    }
    refusal(&Binary::open(&search::program(program)?).ok()?).map(str::to_owned)
}

/// A line for each reason, with the first few names or with all.
pub fn skipped(file: &FileReport, names_all: bool) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    file.skipped
        .iter()
        .for_each(|(name, reason)| by_reason.entry(reason).or_default().push(&**name));
    let line = |(reason, names): (&&str, Vec<&str>)| {
        format!(
            "{reason}: {}",
            if names_all { printable(&names.join(", ")) } else { listed(&names) }
        )
    };
    by_reason.into_iter().map(line).collect()
}

pub fn describe(file: &FileReport, names_all: bool) -> Vec<String> {
    let total = counted((file.patched + file.skipped.len()) as u64, "function");
    let head = format!(
        "patched {} of {total} in {}",
        grouped(file.patched as u64),
        printable(&file.path.to_string_lossy())
    );
    [head]
        .into_iter()
        .chain(
            skipped(file, names_all).into_iter().map(|line| format!("  skipped, because {line}")),
        )
        .collect()
}

/// For results that come from timed calls.
pub fn cost(cost_ns: u64, too_short: &[&str]) -> String {
    let mut text =
        format!("timing a call cost the program {cost_ns} ns, part of which is in each duration");
    if !too_short.is_empty() {
        text += &format!(
            "\ntoo short to time, since most calls took less than twice that: {}",
            listed(too_short)
        );
    }
    text
}
