//! The condition of a `%( ... %? ... %)`.

use std::cmp::Ordering;

use wildmatch::WildMatch;

use super::config;
use super::lexer::{Kind, Token};
use crate::diagnostic::{Result, Span};

/// The SystemTap whose manual this language follows.
pub const VERSION: &str = "4.8";

#[derive(Debug, thiserror::Error)]
enum BadCondition {
    #[error("this is no comparison of two literals, or of a setting such as `arch`")]
    NoComparison,
    #[error(
        "{option} is not known, since the kernel's configuration cannot be found\n \
         it is looked for in /proc/config.gz and /boot/config-{release}"
    )]
    NoConfiguration { option: String, release: String },
}

enum Operand {
    Number(i64),
    Text(Vec<u8>),
    /// A glob of the kernel's options can have several values.
    Setting(Vec<String>),
}

/// `machine` names the processor as `uname -m` does.
pub(super) fn holds(tokens: &[Token], machine: &str, span: Span) -> Result<bool> {
    let mut any = false;
    for alternative in tokens.split(|token| token.kind == Kind::Sign("||")) {
        let parts = alternative.split(|token| token.kind == Kind::Sign("&&"));
        any |= parts
            .map(|part| compare(part, machine, span))
            .try_fold(true, |all, one| Ok(all & one?))?;
    }
    Ok(any)
}

fn compare(tokens: &[Token], machine: &str, span: Span) -> Result<bool> {
    let span = tokens.iter().map(|token| token.span).reduce(Span::to).unwrap_or(span);
    let kinds: Vec<_> = tokens.iter().map(|token| &token.kind).collect();
    let is_relation =
        |kind: &&Kind| matches!(kind, Kind::Sign("<" | "<=" | "==" | "!=" | ">" | ">="));
    let at =
        kinds.iter().position(is_relation).ok_or_else(|| span.says(BadCondition::NoComparison))?;
    let left = operand(&kinds[..at], machine).map_err(|reason| span.says(reason))?;
    let right = operand(&kinds[at + 1..], machine).map_err(|reason| span.says(reason))?;
    let orders = match (left, right) {
        (Operand::Number(left), Operand::Number(right)) => vec![left.cmp(&right)],
        (Operand::Text(left), Operand::Text(right)) => vec![left.cmp(&right)],
        (Operand::Setting(values), Operand::Number(right)) => {
            values.iter().map(|value| number(value).cmp(&right)).collect()
        }
        (Operand::Setting(values), Operand::Text(right)) => {
            values.iter().map(|value| order(value, &String::from_utf8_lossy(&right))).collect()
        }
        (Operand::Setting(values), Operand::Setting(right)) => {
            values.iter().map(|value| order(value, &right[0])).collect()
        }
        _ => return Err(span.says(BadCondition::NoComparison)),
    };
    let any = |test: fn(Ordering) -> bool| orders.iter().copied().any(test);
    Ok(match kinds[at] {
        Kind::Sign("<") => any(Ordering::is_lt),
        Kind::Sign("<=") => any(Ordering::is_le),
        Kind::Sign("==") => any(Ordering::is_eq),
        Kind::Sign("!=") => !any(Ordering::is_eq),
        Kind::Sign(">") => any(Ordering::is_gt),
        _ => any(Ordering::is_ge),
    })
}

fn operand(kinds: &[&Kind], machine: &str) -> Result<Operand, BadCondition> {
    Ok(match kinds {
        [Kind::Integer(number)] => Operand::Number(*number as i64),
        [Kind::Sign("-"), Kind::Integer(number)] => {
            Operand::Number((*number as i64).wrapping_neg())
        }
        [Kind::Text(text)] => Operand::Text(text.clone()),
        [Kind::Word(word)] if word == "guru_mode" => Operand::Number(0),
        [Kind::Word(word), ..] if word.starts_with("CONFIG_") => option(kinds)?,
        [Kind::Word(name)] => {
            Operand::Setting(vec![setting(name, machine).ok_or(BadCondition::NoComparison)?])
        }
        _ => return Err(BadCondition::NoComparison),
    })
}

fn option(kinds: &[&Kind]) -> Result<Operand, BadCondition> {
    let parts = kinds.iter().map(|kind| match kind {
        Kind::Word(word) => Ok(&**word),
        Kind::Sign(sign @ ("*" | "?")) => Ok(*sign),
        _ => Err(BadCondition::NoComparison),
    });
    let name: String = parts.collect::<Result<_, _>>()?;
    let values = config::values(&name).ok_or_else(|| BadCondition::NoConfiguration {
        option: name.clone(),
        release: config::release(),
    })?;
    Ok(Operand::Setting(values.into_iter().map(str::to_owned).collect()))
}

fn setting(name: &str, machine: &str) -> Option<String> {
    Some(match name {
        "kernel_vr" => config::release(),
        "kernel_v" => config::release().split('-').next()?.to_owned(),
        "arch" => machine.replace("aarch64", "arm64"),
        "systemtap_v" => VERSION.into(),
        "systemtap_privilege" => "stapusr".into(),
        "runtime" => "ichno".into(),
        _ => return None,
    })
}

/// As a version, unless it matches `other` as a glob.
fn order(value: &str, other: &str) -> Ordering {
    if WildMatch::new(other).matches(value) {
        Ordering::Equal
    } else {
        numbers(value).cmp(&numbers(other)).then(value.cmp(other))
    }
}

/// An option that is not set, or is no number, counts as 0.
fn number(value: &str) -> i64 {
    let hexadecimal =
        value.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
    hexadecimal.map(|number| number as i64).or(value.parse().ok()).unwrap_or(0)
}

fn numbers(version: &str) -> Vec<u64> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
}
