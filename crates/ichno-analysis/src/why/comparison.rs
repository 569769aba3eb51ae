//! Puts causes into words, and sets the slowest intervals beside the typical ones.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ichno_model::causes::Inversion;

use super::report::{By, Cause, GroupWhy, Kind, Part, Row, State};
use crate::units::{duration, grouped};

/// A sentence names at most so many causes, each of at least a tenth of the difference.
const NAMED: usize = 3;
/// From this percentage of a wait on, one thing stands for all that its waker did.
const MOSTLY: u128 = 75;

/// Causes that read the same, such as waits for two threads of one name.
#[derive(Default)]
struct Phrase<'a> {
    ns: u128,
    causes: Vec<&'a Cause>,
}

fn phrases<'a>(
    causes: impl IntoIterator<Item = &'a Cause>,
    words: fn(&Cause) -> String,
) -> BTreeMap<String, Phrase<'a>> {
    let mut all = BTreeMap::<String, Phrase<'a>>::new();
    for cause in causes {
        let phrase = all.entry(words(cause)).or_default();
        phrase.ns += cause.ns;
        phrase.causes.push(cause);
    }
    all
}

fn named(by: &By) -> String {
    match (by.kind, &*by.name) {
        (Kind::Thread | Kind::Outsider, name) => format!("\"{name}\""),
        (_, "interrupt") => "an interrupt".to_owned(),
        (_, name @ ("device" | "softirq")) => format!("a {name}"),
        (_, name @ "another CPU") => name.to_owned(),
        (_, name) => format!("the {name}"),
    }
}

pub(super) fn words(cause: &Cause) -> String {
    let syscall = cause.syscall.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
    let under =
        cause.own_functions.first().map(|name| format!(" under {name}")).unwrap_or_default();
    let text = match (cause.state, &cause.by) {
        (State::Running, Some(_)) => format!("running in page faults{under}"),
        (State::Running, None) if cause.samples.is_some() && cause.stack.is_none() => {
            format!("running{syscall} under other functions")
        }
        (State::Running, None) if cause.syscall.is_some() || cause.own_functions.is_empty() => {
            format!("running{syscall}{under}")
        }
        (State::Running, None) => format!("running {}", cause.own_functions.join(" under ")),
        (State::Runnable, None) => "waiting for a CPU".to_owned(),
        (State::Runnable, Some(By { kind: Kind::Idle, .. })) => {
            "waiting for an idle CPU to take it".to_owned()
        }
        (State::Runnable, Some(By { kind: Kind::Quota, .. })) => {
            "held back by the CPU quota".to_owned()
        }
        (State::Runnable, Some(by)) => format!("waiting for a CPU that {} had", named(by)),
        (State::Blocked, None) => format!("blocked{syscall}{under}"),
        (State::Blocked, Some(by)) => format!("blocked{syscall}{under}, woken by {}", named(by)),
        (State::Interrupted, by) => {
            format!("interrupted by {}", by.as_ref().map_or("an interrupt".to_owned(), named))
        }
        (State::Unknown, _) => "unknown".to_owned(),
    };
    text + match cause.priority_inversion {
        Some(Inversion::Certain) => " (priority inversion)",
        Some(Inversion::Possible) => " (priority inversion, if that thread is the less urgent)",
        None if cause.samples.is_some() => " (from samples)",
        None => "",
    }
}

/// For a waker, one system call is one thing, whether it runs or waits there.
fn words_of_waker(cause: &Cause) -> String {
    match (&cause.syscall, &cause.by) {
        (Some(name), Some(by @ By { kind: Kind::Thread | Kind::Outsider, .. })) => {
            format!("in {name}, woken by {}", named(by))
        }
        (Some(name), _) => format!("in {name}"),
        _ => words(cause),
    }
}

/// What the wakers of these waits did for most of that time, and so on along the chain.
fn chain(phrase: &Phrase<'_>) -> String {
    if phrase.causes.iter().any(|cause| {
        cause.state == State::Blocked
            && cause.by.as_ref().is_some_and(|by| by.kind == Kind::Outsider)
    }) {
        return ", which is outside the target; --all would follow it".to_owned();
    }
    let doings = phrases(phrase.causes.iter().flat_map(|cause| &cause.meanwhile), words_of_waker);
    // An inversion is the fault to mend, even where the waker's own work takes longer.
    let weight = |doing: &Phrase<'_>| {
        let is_inverted =
            doing.causes.iter().any(|cause| cause.priority_inversion == Some(Inversion::Certain));
        (is_inverted && doing.ns >= phrase.ns / 10, doing.ns)
    };
    let Some((text, most)) = doings.iter().max_by_key(|(_, doing)| weight(doing)) else {
        return String::new();
    };
    let percent = |ns: u128| 100 * ns / phrase.ns.max(1);
    // Samples only divide running time that is already counted.
    let known =
        doings.values().flat_map(|doing| &doing.causes).filter(|cause| cause.samples.is_none());
    let missing = percent(phrase.ns.saturating_sub(known.map(|cause| cause.ns).sum()));
    let (is_inverted, _) = weight(most);
    if missing >= MOSTLY && !is_inverted {
        return format!(", which the trace does not show for {missing}% of that time");
    }
    let share = percent(most.ns);
    let extent =
        if share >= MOSTLY { String::new() } else { format!("for {share}% of that time ") };
    format!(", which {extent}was {text}{}", chain(most))
}

/// Fills in the sentence and the rows. The group has `count` intervals.
pub(super) fn compare(why: &mut GroupWhy, count: u64) {
    let of_part = |part: &'_ Option<Part>| part.as_ref().map_or(1, |part| u128::from(part.count));
    let all = phrases(&why.whole.causes, words);
    let slowest = phrases(why.slowest.iter().flat_map(|part| &part.why.causes), words);
    let typical = phrases(why.typical.iter().flat_map(|part| &part.why.causes), words);
    let mean = |phrases: &BTreeMap<String, Phrase<'_>>, text: &str, count: u128| {
        phrases.get(text).map_or(0, |phrase| phrase.ns / count.max(1))
    };
    // Where both have a cause, the slowest intervals tell what its waker did.
    let texts: BTreeMap<_, _> = typical.iter().chain(&all).chain(&slowest).collect();
    let row = |(text, phrase): (&String, &Phrase<'_>)| Row {
        text: format!("{text}{}", chain(phrase)),
        cause: text.clone(),
        mean_ns: mean(&all, text, count.into()),
        typical_ns: mean(&typical, text, of_part(&why.typical)),
        slowest_ns: mean(&slowest, text, of_part(&why.slowest)),
    };
    let mut rows: Vec<_> = texts.into_iter().map(row).collect();
    rows.sort_by_key(|row| Reverse((row.slowest_ns.saturating_sub(row.typical_ns), row.mean_ns)));
    why.summary = why
        .slowest
        .as_ref()
        .zip(why.typical.as_ref())
        .map(|(slowest, typical)| sentence(slowest, typical, count, &rows));
    rows.sort_by_key(|row| Reverse((row.slowest_ns.max(row.mean_ns), row.mean_ns)));
    why.rows = rows;
}

/// `rows` come in the order of how much longer they are in the slowest.
fn sentence(slowest: &Part, typical: &Part, count: u64, rows: &[Row]) -> String {
    let subject = match slowest.count {
        1 if count < 100 => format!("the slowest of {count} takes"),
        taken if taken == count.div_ceil(100) => "the slowest 1% take".to_owned(),
        taken => format!("the slowest {} take", grouped(taken)),
    };
    let [slow, usual] = [slowest, typical].map(|part| part.total_ns / u128::from(part.count));
    let more = slow.saturating_sub(usual);
    if more == 0 {
        return format!("{subject} no more than the typical");
    }
    let extras = rows.iter().map(|row| (row.slowest_ns.saturating_sub(row.typical_ns), &row.text));
    let named = extras
        .take(NAMED)
        .enumerate()
        .filter(|(index, (extra, _))| *index == 0 || *extra >= more / 10);
    let parts: Vec<_> =
        named.map(|(_, (extra, text))| format!("{} {text}", duration(extra))).collect();
    format!("{subject} {} more: {}", duration(more), parts.join("; "))
}
