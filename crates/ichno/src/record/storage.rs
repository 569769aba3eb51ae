//! The options that say how events are kept.

use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};
use ichno_control::{Occasions, Slow, Storage};
use ichno_session::Mode;
use ichno_session::trace::Context;

use super::values::{duration, size, slow};
use crate::report::Failure;

const TRIGGERS: &str = "Triggers";

#[derive(Args)]
#[command(group(ArgGroup::new("triggers").multiple(true)))]
pub struct StorageArguments {
    /// When a thread's buffer is full: drop new events, wait, or keep only the newest [default: discard, or overwrite with a trigger]
    #[arg(long)]
    mode: Option<ModeName>,
    /// Each thread's buffer, such as 512K or 8M [default: 32M, or 8M to overwrite without a trigger]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    buffer_size: Option<u64>,
    /// Add these to every event
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    context: Vec<ContextName>,
    /// Write LTTng's contexts and state dump where tools for its traces, such as ROS 2's, look for them
    #[arg(long)]
    like_lttng: bool,
    /// Delete the oldest events to keep the trace within SIZE
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_size: Option<u64>,
    /// Retain the events that match, and put them in every snapshot, rotated trace and later recording (repeatable)
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    keep: Vec<String>,
    /// The version of CTF to write
    #[arg(long, value_name = "VERSION", default_value = "1.8")]
    ctf: VersionName,
    /// Keep the time around each event for which EXPRESSION is true
    #[arg(long, value_name = "EXPRESSION", allow_hyphen_values = true, group = "triggers", help_heading = TRIGGERS)]
    snapshot_when: Option<String>,
    /// Keep the time around each span, call or pair that takes longer; GLOB chooses among their names (repeatable)
    #[arg(long, value_name = "[GLOB=]DURATION", value_parser = slow, group = "triggers", help_heading = TRIGGERS)]
    snapshot_slower_than: Vec<Slow>,
    /// Time the pairs from each EVENT (a glob) to the next of --to on the same thread
    #[arg(long, value_name = "EVENT", requires_all = ["to", "snapshot_slower_than"], help_heading = TRIGGERS)]
    from: Option<String>,
    /// The event that ends a pair
    #[arg(long, value_name = "EVENT", requires = "from", help_heading = TRIGGERS)]
    to: Option<String>,
    /// Pair only events in which these fields are equal; FROM=TO where their names differ
    #[arg(long = "match", value_name = "FIELD,...", value_delimiter = ',', requires = "from", help_heading = TRIGGERS)]
    matching: Vec<String>,
    /// Pair on the matched fields alone
    #[arg(long, requires = "matching", help_heading = TRIGGERS)]
    across_threads: bool,
    /// The time that is kept before an occurrence
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration, requires = "triggers", help_heading = TRIGGERS)]
    snapshot_before: Duration,
    /// The time that is kept after it
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration, requires = "triggers", help_heading = TRIGGERS)]
    snapshot_after: Duration,
    /// The most snapshots that occurrences take
    #[arg(long, value_name = "COUNT", default_value = "10", requires = "triggers", help_heading = TRIGGERS)]
    snapshot_limit: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeName {
    Discard,
    Block,
    Overwrite,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum ContextName {
    Vpid,
    Vtid,
    Procname,
    CpuId,
}

#[derive(Clone, Copy, ValueEnum)]
enum VersionName {
    #[value(name = "1.8", alias = "1")]
    One,
    #[value(name = "2")]
    Two,
}

impl StorageArguments {
    pub fn storage(&self) -> Result<Storage, Failure> {
        let has_triggers = self.snapshot_when.is_some() || !self.snapshot_slower_than.is_empty();
        let mode = match self
            .mode
            .map(|name| [Mode::Discard, Mode::Block, Mode::Overwrite][name as usize])
        {
            Some(Mode::Discard | Mode::Block) if has_triggers => {
                return Err(Failure::Usage(
                    "snapshots are taken only with --mode overwrite".into(),
                ));
            }
            Some(mode) => mode,
            None if has_triggers => Mode::Overwrite,
            None => Mode::Discard,
        };
        let mut contexts = Vec::new();
        for name in &self.context {
            let context =
                [Context::Vpid, Context::Vtid, Context::Procname, Context::CpuId][*name as usize];
            if !contexts.contains(&context) {
                contexts.push(context);
            }
        }
        let occasions = has_triggers.then(|| Occasions {
            when: self.snapshot_when.clone(),
            slow: self.snapshot_slower_than.clone(),
            pair: self.from.clone().zip(self.to.clone()),
            matching: self.matching.clone(),
            across_threads: self.across_threads,
            before: self.snapshot_before,
            after: self.snapshot_after,
            limit: self.snapshot_limit,
        });
        Ok(Storage {
            mode,
            buffer_bytes: self.buffer_size,
            max_bytes: self.max_size,
            contexts,
            is_like_lttng: self.like_lttng,
            is_ctf2: matches!(self.ctf, VersionName::Two),
            keep: self.keep.clone(),
            occasions,
        })
    }
}
