//! The causes of `latency --why`, for people.

use ichno_analysis::why::GroupWhy;
use ichno_analysis::why::report::{Part, Row, Why};
use ichno_session::printable;

use crate::table::{Table, WIDTH, remark};
use crate::units::duration;

/// Without `--details`, so many groups get their sentence, and so many causes their row.
const SENTENCES: usize = 10;
const ROWS: usize = 8;

/// Each group comes with its name.
pub fn summaries<'a>(
    groups: impl Iterator<Item = (String, &'a Option<GroupWhy>)>,
    shows_all: bool,
) -> String {
    let sentence = |(name, why): (String, &Option<GroupWhy>)| {
        let text = why.as_ref()?.summary.as_ref()?;
        Some(remark(&if name.is_empty() { text.clone() } else { format!("{name}: {text}") }))
    };
    groups.filter_map(sentence).take(if shows_all { usize::MAX } else { SENTENCES }).collect()
}

/// What it means that these kinds of events were not recorded.
pub fn missing(kinds: &[&str]) -> String {
    let meaning = |kind: &&str| match *kind {
        _ if kinds.contains(&"switches") => None,
        "wakeups" => Some(
            "wake-ups were not recorded, so wakers are unknown, and the wait for a CPU after one counts as blocked",
        ),
        "interrupts" => Some("interrupts were not recorded, so their time counts as running"),
        "syscalls" => {
            Some("system calls were not recorded; `ichno record --syscalls` would name them")
        }
        _ => Some("samples were not recorded; `ichno record --sample` would name the functions"),
    };
    kinds.iter().filter_map(meaning).map(remark).collect()
}

/// The five states, and then the causes, each as its mean time in an interval.
pub fn causes(why: &GroupWhy, shows_all: bool) -> String {
    let states = |name: &str, why: &Why, count: u64| {
        let times = [
            why.running_ns,
            why.runnable_ns,
            why.blocked_ns,
            why.interrupted_ns,
            Some(why.unknown_ns),
        ];
        let mean = move |ns: Option<u128>| {
            ns.map_or("-".to_owned(), |ns| duration(ns / u128::from(count)))
        };
        std::iter::once(name.to_owned()).chain(times.map(mean))
    };
    let parts = [("typical, each", &why.typical), ("slowest, each", &why.slowest)];
    let parts = parts.into_iter().filter_map(|(name, part)| {
        part.as_ref().map(|Part { count, why, .. }| states(name, why, *count))
    });
    let header = ["", "running", "runnable", "blocked", "interrupted", "unknown"];
    let table =
        Table::new(header, 1, std::iter::once(states("all, together", &why.whole, 1)).chain(parts));

    let shown = &why.rows[..why.rows.len().min(if shows_all { usize::MAX } else { ROWS })];
    let has_parts = why.slowest.is_some();
    let numbers = |row: &Row| {
        let times = [row.mean_ns, row.typical_ns, row.slowest_ns]
            .map(|ns| if ns == 0 { "-".to_owned() } else { duration(ns) });
        times.into_iter().take(if has_parts { 3 } else { 1 })
    };
    let header = ["mean", "typical", "slowest"].into_iter().take(if has_parts { 3 } else { 1 });
    let numbers = Table::new(header, 0, shown.iter().map(numbers)).text().unwrap_or_default();
    let mut text = table.text().unwrap_or_default() + "\n";
    text += &with_causes(&numbers, shown.iter().map(|row| &*row.text));
    if shown.len() < why.rows.len() {
        text += &format!("and {} more, which --details shows\n", why.rows.len() - shown.len());
    }
    text
}

/// Puts a cause after each row of a table of numbers.
pub fn with_causes<'a>(numbers: &str, causes: impl Iterator<Item = &'a str>) -> String {
    let line = |(numbers, text): (&str, &str)| {
        let first = format!("{numbers}  ");
        let rest = " ".repeat(first.chars().count() + 2);
        let options = textwrap::Options::new(WIDTH).initial_indent(&first).subsequent_indent(&rest);
        textwrap::fill(&printable(text), options) + "\n"
    };
    numbers.lines().zip(std::iter::once("cause").chain(causes)).map(line).collect()
}
