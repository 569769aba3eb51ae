//! The report on ROS 2, for people.

use std::cmp::Reverse;

use ichno_analysis::distribution::Summary;
use ichno_analysis::ros2::report::{
    Callback, Chain, Executor, Messages, Reach, Report, Subscriber,
};
use ichno_session::listed;

use crate::cases::Cases;
use crate::summaries::{caveats, statistics};
use crate::table::{Table, remark};
use crate::units::{counted, duration, grouped};
use crate::why;

/// Without `--details`, a table has so many rows, and so many chains are shown.
const ROWS: usize = 20;
const CHAINS: usize = 3;

pub fn text(report: &Report, mut cases: Cases, shows_all: bool) -> String {
    let mut sections = Vec::new();
    sections.extend(callbacks(&report.callbacks, shows_all));
    sections.extend(timers(&report.callbacks, shows_all));
    for callback in report.callbacks.iter().take(if shows_all { usize::MAX } else { 1 }) {
        let symbol = callback.symbol.as_ref().map(|symbol| format!(", which is {symbol}"));
        let mut text = remark(&format!("{}{}", name(callback), symbol.unwrap_or_default()));
        text.extend(callback.duration.why.as_ref().map(|why| why::causes(why, shows_all)));
        text.extend(cases.text(&callback.duration.summary));
        sections.push(text);
    }
    sections.extend(messages(&report.messages, shows_all));
    cases.is_across_threads = true;
    let shown = if shows_all { report.chains.len() } else { report.chains.len().min(CHAINS) };
    for (index, own) in report.chains[..shown].iter().enumerate() {
        let slowest = cases.text(&own.latency.summary).filter(|_| shows_all || index == 0);
        sections.push(chain(own) + &slowest.unwrap_or_default());
    }
    sections.extend((shown < report.chains.len()).then(|| more(report.chains.len() - shown)));
    sections.extend(executors(&report.executors, shows_all));
    if let Some(error) = report.clock_error_ns {
        sections.push(remark(&format!(
            "each interval between two clocks is right within {}",
            duration(error)
        )));
    }
    sections
        .extend(report.not_recorded.as_deref().map(why::missing).filter(|text| !text.is_empty()));
    if sections.is_empty() {
        "no callbacks and no messages\n".to_owned()
    } else {
        sections.join("\n")
    }
}

fn more(count: usize) -> String {
    format!("and {count} more, which --details shows\n")
}

fn table(
    header: &[&str],
    texts: usize,
    rows: Vec<Vec<String>>,
    spare: &'static [&'static str],
    shows_all: bool,
) -> Option<String> {
    let hidden = if shows_all { 0 } else { rows.len().saturating_sub(ROWS) };
    let shown = rows.len() - hidden;
    let text = Table::new(header, texts, rows.into_iter().take(shown)).sparing(spare).text()?;
    Some(if hidden > 0 { text + &more(hidden) } else { text })
}

fn name(callback: &Callback) -> String {
    format!("{}: {}", callback.owner.name(), callback.trigger)
}

/// Its count, median, 99th percentile and maximum.
fn brief(summary: &Summary) -> [String; 4] {
    let [count, _, _, p50, _, p99, _, max] = statistics(summary);
    [count, p50, p99, max]
}

fn callbacks(all: &[Callback], shows_all: bool) -> Option<String> {
    let row = |own: &Callback| {
        let mut row = vec![
            own.owner.name(),
            own.kind.to_owned(),
            own.trigger.trim_start_matches("timer ").to_owned(),
        ];
        row.extend(brief(&own.duration.summary));
        row.extend(
            [own.period.mean_ns, own.jitter_ns].map(|ns| ns.map_or("-".to_owned(), duration)),
        );
        row
    };
    let header = ["node", "callback", "of", "count", "p50", "p99", "max", "period", "jitter"];
    let text = table(&header, 3, all.iter().map(row).collect(), &["p99", "jitter"], shows_all)?;
    let summaries = Vec::from_iter(all.iter().map(|own| (name(own), &own.duration.summary)));
    Some(
        text + &caveats(&summaries)
            + &why::summaries(all.iter().map(|own| (name(own), &own.duration.why)), shows_all),
    )
}

fn timers(all: &[Callback], shows_all: bool) -> Option<String> {
    let mut timers =
        Vec::from_iter(all.iter().filter_map(|own| Some((own, own.lateness.as_ref()?))));
    timers.sort_by_key(|(_, lateness)| Reverse(lateness.timed.summary.max_ns));
    let rows = timers.iter().map(|(own, lateness)| {
        let mut row = vec![name(own)];
        row.extend(brief(&lateness.timed.summary));
        row.push(grouped(lateness.missed_periods));
        row
    });
    let header = ["how late each timer fired", "count", "p50", "p99", "max", "missed periods"];
    let mut text = table(&header, 1, rows.collect(), &[], shows_all)?;
    text += &caveats(&Vec::from_iter(
        timers.iter().map(|(own, lateness)| (name(own), &lateness.timed.summary)),
    ));
    let early = Vec::from_iter(
        timers.iter().filter(|(_, lateness)| lateness.early > 0).map(|(own, _)| name(own)),
    );
    if !early.is_empty() {
        text += &remark(&format!(
            "fired before they were due, so they are reset or follow simulated time, and these figures may be wrong: {}",
            listed(&early)
        ));
    }
    Some(
        text + &why::summaries(
            timers.iter().map(|(own, lateness)| (name(own), &lateness.timed.why)),
            shows_all,
        ),
    )
}

fn messages(all: &[Messages], shows_all: bool) -> Option<String> {
    let mut routes = Vec::from_iter(
        all.iter().flat_map(|topic| topic.subscribers.iter().map(move |own| (topic, own))),
    );
    routes.sort_by_key(|(_, own)| Reverse((own.never_taken > 0, own.latency().max_ns)));
    let start = |topic: &Messages, subscriber: String, reach| {
        let rate = topic
            .rate_hz
            .map_or("-".to_owned(), |hz| format!("{hz:.*} Hz", usize::from(hz < 100.0)));
        let reach = match reach {
            Some(Reach::WithinProcess) => "process",
            Some(Reach::BetweenProcesses) => "host",
            Some(Reach::BetweenHosts) => "network",
            None => "-",
        };
        vec![topic.topic.clone(), subscriber, reach.to_owned(), rate, grouped(topic.published)]
    };
    let mut rows = Vec::new();
    for (topic, own) in &routes {
        let mut row = start(topic, own.owner.name(), own.reach);
        row.extend([own.taken, own.never_taken].map(grouped));
        row.extend(brief(own.latency()).into_iter().skip(1));
        rows.push(row);
    }
    for topic in all.iter().filter(|topic| topic.subscribers.is_empty()) {
        let mut row = start(topic, "-".to_owned(), None);
        row.resize(10, "-".to_owned());
        rows.push(row);
    }
    let header = [
        "topic",
        "subscriber",
        "within",
        "rate",
        "published",
        "taken",
        "never",
        "p50",
        "p99",
        "max",
    ];
    let mut text = table(&header, 3, rows, &["p99", "published"], shows_all)?;
    let name = |(topic, own): &(&Messages, &Subscriber)| {
        format!("{} to {}", topic.topic, own.owner.name())
    };
    type Count = fn(&Subscriber) -> u64;
    let remarks: [(Count, &str, &str); 5] = [
        (
            |own| own.lost_in_trace,
            "message",
            "not seen to be taken, where the trace has lost events",
        ),
        (|own| own.pending, "message", "not yet taken when the trace or the subscriber ended"),
        (|own| own.without_publish, "take", "of no message that the trace shows"),
        (
            |own| own.before_publish,
            "take",
            "set aside, for coming before the message by the hosts' clocks",
        ),
        (
            |own| own.guessed,
            "take",
            "matched by a guess, since the publisher's events have no timestamp",
        ),
    ];
    for (count, noun, meaning) in remarks {
        let concerned = routes.iter().filter(|(_, own)| count(own) > 0);
        let names = Vec::from_iter(
            concerned.map(|route| format!("{} ({})", name(route), grouped(count(route.1)))),
        );
        if !names.is_empty() {
            let total: u64 = routes.iter().map(|(_, own)| count(own)).sum();
            text += &remark(&format!("{} {meaning}: {}", counted(total, noun), listed(&names)));
        }
    }
    text += &caveats(&Vec::from_iter(routes.iter().map(|route| (name(route), route.1.latency()))));
    Some(
        text + &why::summaries(
            routes.iter().map(|route| (name(route), &route.1.to_callback.why)),
            shows_all,
        ),
    )
}

fn chain(chain: &Chain) -> String {
    let summary = &chain.latency.summary;
    let mut rows = Vec::new();
    for link in &chain.links {
        let mean = link.total_ns.checked_div(summary.count.into()).map_or("-".to_owned(), duration);
        let name = format!("{} {}", link.kind, link.name.as_deref().unwrap_or("-"));
        let guess = if link.guessed > 0 {
            format!(" (a guess in {})", grouped(link.guessed))
        } else {
            String::new()
        };
        rows.push([name + &guess, mean, duration(link.max_ns)]);
    }
    let [count, _, mean, p50, _, p99, _, max] = statistics(summary);
    rows.push(["end to end".to_owned(), mean, max]);
    let first = chain
        .nodes
        .first()
        .cloned()
        .flatten()
        .map(|node| format!(" from {node}"))
        .unwrap_or_default();
    let title = remark(&format!(
        "chain {}{first}: {count} times, p50 {p50}, p99 {p99}",
        chain.topics.join(", ")
    ));
    let table = Table::new(["link", "mean", "max"], 1, rows).text().unwrap_or_default();
    let named = std::iter::once((String::new(), &chain.latency.why));
    title + &table + &caveats(&[(String::new(), summary)]) + &why::summaries(named, true)
}

fn executors(all: &[Executor], shows_all: bool) -> Option<String> {
    let row = |own: &Executor| {
        let host = own.host.as_ref().map(|host| format!("{host}: ")).unwrap_or_default();
        let mut row = vec![
            host + &own.thread,
            own.nodes.join(", "),
            own.tid.map_or("-".to_owned(), |tid| tid.to_string()),
        ];
        row.extend([own.waiting_ns, own.choosing_ns, own.running_ns].map(duration));
        row
    };
    let header = ["executor", "nodes", "thread", "waiting", "choosing", "running"];
    let mut text = table(&header, 2, all.iter().map(row).collect(), &[], shows_all)?;
    let unknown: u128 = all.iter().map(|own| u128::from(own.unknown_ns)).sum();
    if unknown > 0 {
        text += &remark(&format!("{} set aside, for overlapping a likely loss", duration(unknown)));
    }
    Some(text)
}
