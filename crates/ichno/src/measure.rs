//! The arguments that say what `latency` and `diff` measure.

use std::path::PathBuf;

use clap::Args;
use ichno_analysis::latency::{Measure, Options};
use ichno_model::{Lookup, Pairing};

#[derive(Args)]
#[group(skip)]
pub struct MeasureArguments {
    /// From each EVENT (a glob) to the next of --to on the same thread, nested properly
    #[arg(long, value_name = "EVENT", group = "measure", requires = "to")]
    from: Option<String>,
    /// The event that ends an interval
    #[arg(long, value_name = "EVENT", requires = "from", conflicts_with_all = ["period", "calls", "syscalls"])]
    to: Option<String>,
    /// Pair only events in which these fields are equal; FROM=TO where their names differ
    #[arg(long = "match", value_name = "FIELD,...", value_delimiter = ',', requires = "to", conflicts_with_all = ["period", "calls", "syscalls"])]
    matching: Vec<String>,
    /// Pair on the matched fields alone
    #[arg(long, requires = "to", conflicts_with_all = ["period", "calls", "syscalls"])]
    across_threads: bool,
    /// Pair each beginning with every end up to the next beginning, as for a message with many receivers
    #[arg(long, requires = "to", conflicts_with_all = ["period", "calls", "syscalls"])]
    fan_out: bool,
    /// The time between occurrences of EVENT
    #[arg(long, value_name = "EVENT", group = "measure")]
    period: Option<String>,
    /// Total and self time of each span and function
    #[arg(long, group = "measure")]
    pub calls: bool,
    /// A program or library that names the functions in the trace (repeatable)
    #[arg(long, value_name = "FILE", conflicts_with_all = ["from", "period", "syscalls"])]
    pub binary: Vec<PathBuf>,
    /// The time in each system call, from a kernel trace
    #[arg(long, group = "measure")]
    pub syscalls: bool,
    /// A result for each value of these fields, or for each `thread`, `host` or `trace`
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',')]
    by: Vec<String>,
    /// Group by FIELD, under the NAME that the last EVENT with that value gave it; EVENT[KEY].NAME if
    /// EVENT has the value in another field (repeatable, to follow one name to the next)
    #[arg(long, value_name = "FIELD=EVENT.NAME")]
    lookup: Vec<Lookup>,
    /// Say where the time went, and what differs in the slowest; it needs `record --sched`
    #[arg(long)]
    pub why: bool,
}

impl MeasureArguments {
    fn pairing(&self) -> Option<Pairing> {
        let (from, to) = self.from.clone().zip(self.to.clone())?;
        let Self { across_threads, fan_out, .. } = *self;
        Some(Pairing { from, to, matching: self.matching.clone(), across_threads, fan_out })
    }

    /// Only events that are matched across threads can be messages between hosts.
    pub fn messages(&self) -> Option<Pairing> {
        self.pairing().filter(|pairing| pairing.across_threads && !pairing.matching.is_empty())
    }

    pub fn is_given(&self) -> bool {
        self.from.is_some() || self.period.is_some() || self.calls || self.syscalls
    }

    /// Whether an interval can begin on one thread and end on another.
    pub fn is_across_threads(&self) -> bool {
        self.across_threads
            || (self.period.is_some() && !self.by.iter().any(|name| name == "thread"))
    }

    /// For calls, unless another measure is given.
    pub fn options(&self) -> Options {
        let measure = match (self.pairing(), &self.period) {
            (Some(pairing), _) => Measure::Pairs(pairing),
            (_, Some(event)) => Measure::Period(event.clone()),
            _ if self.syscalls => Measure::Syscalls,
            _ => Measure::Calls { binaries: self.binary.clone() },
        };
        Options {
            by: self.by.clone(),
            lookups: self.lookup.clone(),
            why: self.why,
            ..Options::new(measure)
        }
    }
}
