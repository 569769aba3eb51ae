//! The condition of a `%( ... %? ... %)`.

use std::cmp::Ordering;

use wildmatch::WildMatch;

use super::lexer::{Kind, Token};
use crate::diagnostic::{Result, Span};

/// The SystemTap whose manual this language follows.
const VERSION: &str = "4.8";

pub(super) fn holds(tokens: &[Token], span: Span) -> Result<bool> {
    let mut any = false;
    for alternative in tokens.split(|token| token.kind == Kind::Sign("||")) {
        let parts = alternative.split(|token| token.kind == Kind::Sign("&&"));
        any |= parts.map(|part| compare(part, span)).try_fold(true, |all, one| Ok(all & one?))?;
    }
    Ok(any)
}

fn compare(tokens: &[Token], span: Span) -> Result<bool> {
    let span = tokens.iter().map(|token| token.span).reduce(Span::to).unwrap_or(span);
    let wrong =
        || span.says("this is no comparison of two literals, or of a setting such as `arch`");
    let kinds: Vec<_> = tokens.iter().map(|token| &token.kind).collect();
    let is_relation =
        |kind: &&Kind| matches!(kind, Kind::Sign("<" | "<=" | "==" | "!=" | ">" | ">="));
    let at = kinds.iter().position(is_relation).ok_or_else(wrong)?;
    let number = |kinds: &[&Kind]| match kinds {
        [Kind::Integer(number)] => Some(*number as i64),
        [Kind::Sign("-"), Kind::Integer(number)] => Some((*number as i64).wrapping_neg()),
        [Kind::Word(word)] if word == "guru_mode" => Some(0),
        _ => None,
    };
    let order = match (&kinds[..at], &kinds[at + 1..]) {
        ([Kind::Text(left)], [Kind::Text(right)]) => left.cmp(right),
        ([Kind::Word(name)], [Kind::Text(right)]) => {
            let left = setting(name).ok_or_else(wrong)?;
            let right = String::from_utf8_lossy(right);
            if WildMatch::new(&right).matches(&left) {
                Ordering::Equal
            } else {
                numbers(&left).cmp(&numbers(&right)).then(left.as_str().cmp(&right))
            }
        }
        (left, right) => number(left).ok_or_else(wrong)?.cmp(&number(right).ok_or_else(wrong)?),
    };
    Ok(match kinds[at] {
        Kind::Sign("<") => order.is_lt(),
        Kind::Sign("<=") => order.is_le(),
        Kind::Sign("==") => order.is_eq(),
        Kind::Sign("!=") => order.is_ne(),
        Kind::Sign(">") => order.is_gt(),
        _ => order.is_ge(),
    })
}

fn setting(name: &str) -> Option<String> {
    let release = || rustix::system::uname().release().to_string_lossy().into_owned();
    Some(match name {
        "kernel_vr" => release(),
        "kernel_v" => release().split('-').next()?.to_owned(),
        "arch" => std::env::consts::ARCH.replace("aarch64", "arm64"),
        "systemtap_v" => VERSION.into(),
        "systemtap_privilege" => "stapusr".into(),
        "runtime" => "ichno".into(),
        // No script here depends on how the kernel was built.
        _ if name.starts_with("CONFIG_") => String::new(),
        _ => return None,
    })
}

fn numbers(version: &str) -> Vec<u64> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
}
