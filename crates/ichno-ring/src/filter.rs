//! Which events a recorder wants. [`layout`](crate::layout) gives the entries.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

pub const INCLUDE: u8 = b'+';
pub const EXCLUDE: u8 = b'-';
pub const RULE: u8 = b'=';
pub const UNUSED: u8 = b' ';
/// A level is written as this much more, so that it is no null byte.
pub const LEVEL_ZERO: u8 = b'A';
pub const BEFORE_EXCEPTION: u8 = 1;

/// `log_level` is the highest level that a plain glob includes.
pub fn selects(filter: &[AtomicU8], log_level: u32, name: &[AtomicU8], level: u8) -> bool {
    let mut is_included = false;
    for entry in filter.split(|cell| cell.load(Acquire) == 0) {
        let Some((sign, text)) = entry.split_first() else { break };
        match sign.load(Relaxed) {
            INCLUDE => is_included |= u32::from(level) <= log_level && matches(text, name),
            RULE => is_included |= rule_selects(text, name, level),
            EXCLUDE if matches(text, name) => return false,
            _ => {}
        }
    }
    is_included
}

fn rule_selects(rule: &[AtomicU8], name: &[AtomicU8], level: u8) -> bool {
    let [lowest, highest, globs @ ..] = rule else { return false };
    let levels = lowest.load(Relaxed)..=highest.load(Relaxed);
    let mut globs = globs.split(|cell| cell.load(Relaxed) == BEFORE_EXCEPTION);
    levels.contains(&level.saturating_add(LEVEL_ZERO))
        && globs.next().is_some_and(|glob| matches(glob, name))
        && !globs.any(|exception| matches(exception, name))
}

/// `*` is any text and `?` any byte. Only the last star is retried, which bounds the time.
pub fn matches(glob: &[AtomicU8], name: &[AtomicU8]) -> bool {
    let byte = |text: &[AtomicU8], at: usize| text.get(at).map(|cell| cell.load(Relaxed));
    let mut in_glob = 0;
    let mut in_name = 0;
    // These are the positions just after the last star.
    let mut retry = None;
    loop {
        match (byte(glob, in_glob), byte(name, in_name)) {
            (Some(b'*'), _) => {
                in_glob += 1;
                retry = Some((in_glob, in_name));
            }
            (wanted, None) => return wanted.is_none(),
            (Some(wanted), Some(found)) if wanted == found || wanted == b'?' => {
                in_glob += 1;
                in_name += 1;
            }
            _ => {
                let Some((after_star, tried)) = retry else { return false };
                in_glob = after_star;
                in_name = tried + 1;
                retry = Some((in_glob, in_name));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cells(text: &str) -> Vec<AtomicU8> {
        text.bytes().map(AtomicU8::new).collect()
    }

    fn selected(filter: &str, name: &str, level: u8) -> bool {
        selects(&cells(filter), 6, &cells(name), level)
    }

    #[test]
    fn globs() {
        let check = |glob, name| matches(&cells(glob), &cells(name));
        assert!(
            check("*", "") && check("a:*", "a:b") && check("*ab?", "aababc") && check("a**b", "ab")
        );
        assert!(!check("a", "ab") && !check("ab", "a") && !check("*a", "ab") && !check("?", ""));
    }

    #[test]
    fn a_rule_has_its_own_levels_and_exceptions() {
        let filter = "=EEapp:*\x01app:noisy\0=AOnet:*\0";
        assert!(selected(filter, "app:tick", 4));
        assert!(!selected(filter, "app:tick", 3));
        assert!(!selected(filter, "app:noisy", 4));
        assert!(selected(filter, "net:send", 14));
    }

    #[test]
    fn an_exclusion_overrules_every_inclusion() {
        assert!(selected("+app:*\0", "app:tick", 6));
        assert!(!selected("+app:*\0", "app:tick", 7));
        assert!(!selected("+app:*\0=AO*\0-*tick\0", "app:tick", 6));
    }

    #[test]
    fn nothing_counts_that_is_unused_or_follows_the_end() {
        assert!(!selected(" AO*\0", "app:tick", 0));
        assert!(!selected("+net:*\0\0+*\0", "app:tick", 0));
    }
}
