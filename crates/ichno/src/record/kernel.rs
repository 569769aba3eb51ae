//! The options of `record` that choose what the kernel tells.

use clap::Args;
use clap::builder::RangedI64ValueParser;
use ichno_session::KernelSources;

/// A prime, so that the samples do not keep step with a program's own timers.
pub const DEFAULT_HZ: &str = "997";

pub fn rate() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=25_000)
}

#[derive(Args)]
pub struct KernelArguments {
    /// Also record context switches, wake-ups, interrupts and migrations
    #[arg(long)]
    sched: bool,
    /// Also record system calls: all, or those that match (repeatable)
    #[arg(long, value_name = "GLOB", value_delimiter = ',', require_equals = true)]
    #[arg(num_args = 0..=1, default_missing_value = "*")]
    syscalls: Vec<String>,
    /// Also record the kernel's tracepoints that match, such as 'block_rq_*' (repeatable)
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    kernel: Vec<String>,
    /// Also take a stack HZ times in each second on a CPU and, with --sched, at each wait [default: 997]
    #[arg(long, value_name = "HZ", require_equals = true, value_parser = rate())]
    #[arg(num_args = 0..=1, default_missing_value = DEFAULT_HZ)]
    sample: Option<u32>,
    /// Take a stack with each of the kernel's events that match (repeatable)
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    stacks: Vec<String>,
    /// Take the kernel's events of the whole machine; without a command, until Ctrl-C
    #[arg(long)]
    all: bool,
}

impl KernelArguments {
    /// Just what the options name.
    pub fn named(&self) -> KernelSources {
        KernelSources {
            sched: self.sched,
            syscalls: self.syscalls.clone(),
            events: self.kernel.clone(),
            stacks: self.stacks.clone(),
            sample_hz: self.sample,
            is_machine_wide: self.all,
        }
    }

    pub fn sources(&self) -> KernelSources {
        let mut sources = self.named();
        sources.sched |=
            sources == KernelSources { is_machine_wide: true, ..KernelSources::default() };
        sources
    }
}
