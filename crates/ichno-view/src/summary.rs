//! The slowest things in the whole trace.

use std::cmp::Reverse;
use std::sync::Arc;

use ichno_export::TimeFormat;
use serde_json::{Value, json};

use crate::error::Error;
use crate::index::Longest;
use crate::indexer::Indexer;
use crate::spell::spelled;

/// Of the calls, and of the system calls.
const LISTED: usize = 100;

/// `kind` is what the page selects it as.
fn row(name: &str, kind: &str, label: Option<usize>, own: &Longest) -> Value {
    json!({
        "name": name,
        "kind": kind,
        "label": label,
        "count": own.count,
        "mean_ns": ((own.total_ns + u128::from(own.count / 2)) / u128::from(own.count)) as u64,
        "duration_ns": own.duration(),
        "begin_ns": own.times.0,
        "end_ns": own.times.1,
        "thread": own.thread,
    })
}

/// `indexers` are the trace's own, and then one for each pairing. All must be complete.
pub fn summary(indexers: &[Arc<Indexer>], time: &TimeFormat) -> Result<Value, Error> {
    let index = indexers[0].read();
    let slowest = |is_syscall: bool| {
        let labelled = index.slices.iter().skip(is_syscall.into()).step_by(2).enumerate();
        let mut all = Vec::from_iter(labelled.filter(|(_, own)| own.count > 0));
        all.sort_by_key(|(_, own)| Reverse(own.duration()));
        let describe = |(label, own): (usize, _)| {
            row(&index.entities().labels[label], "call", Some(label), own)
        };
        Vec::from_iter(all.into_iter().take(LISTED).map(describe))
    };
    let mut pairs = Vec::new();
    for (number, indexer) in indexers[1..].iter().enumerate() {
        let own = indexer.read().slices.first().copied().filter(|own| own.count > 0);
        pairs.extend(own.map(|own| row("", &format!("pair:{number}"), None, &own)));
    }
    let waits = (index.waits.count > 0).then(|| row("waiting for a CPU", "", None, &index.waits));
    let survey = &indexers[0].survey;
    let has_several_hosts = index.entities().has_several_hosts();
    let summary = json!({
        "calls": slowest(false),
        "syscalls": slowest(true),
        "pairs": pairs,
        "waits": Vec::from_iter(waits),
        "has_unset_clocks": has_several_hosts && survey.reader().synchronization().is_none(),
    });
    spelled(&summary, time)
}
