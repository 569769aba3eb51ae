//! The part of `lttng`'s command line that the stand-in takes.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::record::values::{log_level, size};

/// ichno, taking LTTng's command line for controlling sessions
#[derive(Parser)]
#[command(name = "lttng", version = concat!("(ichno) ", env!("CARGO_PKG_VERSION")), args_override_self = true)]
pub struct Cli {
    /// Print only errors
    #[arg(short, long)]
    pub quiet: bool,
    /// Accepted: sessions need no daemon
    #[arg(short, long)]
    no_sessiond: bool,
    /// Accepted: sessions belong to one user
    #[arg(short, long)]
    group: Option<String>,
    #[arg(long, hide = true)]
    pub for_library: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Control(Control),
    /// Print a session's events
    View {
        name: Option<String>,
        /// Print this trace instead
        #[arg(short, long)]
        trace_path: Option<PathBuf>,
    },
}

#[derive(Subcommand)]
pub enum Control {
    /// Make a session, and make it the current one
    Create(Create),
    /// Make a session the current one
    SetSession { name: String },
    /// Make channels, and size the session's buffers
    EnableChannel(EnableChannel),
    /// Switch off the rules of channels
    DisableChannel {
        #[arg(required = true, value_delimiter = ',')]
        names: Vec<String>,
        #[command(flatten)]
        place: Place,
    },
    /// Add rules for events
    EnableEvent(EnableEvent),
    /// Switch off rules, by their names
    DisableEvent(Events),
    /// Check that events have a context, or add stacks to the kernel's events
    AddContext {
        #[arg(short = 't', long = "type", required = true)]
        kinds: Vec<String>,
        #[command(flatten)]
        place: Place,
    },
    /// Record only these processes
    Track(Track),
    /// Record these processes no more
    Untrack(Track),
    /// Begin to record
    Start { name: Option<String> },
    /// Pause, and write all that has been recorded
    Stop(Ending),
    /// Archive the trace, and begin a new one
    Rotate(Ending),
    /// Forget what a snapshot session holds
    Clear { name: Option<String> },
    /// End a session
    Destroy {
        #[command(flatten)]
        ending: Ending,
        /// End all sessions that the stand-ins have made
        #[arg(short, long, conflicts_with = "name")]
        all: bool,
    },
    /// Take snapshots, and say where they go
    Snapshot(Snapshot),
    /// Show sessions, or what can be enabled
    List {
        name: Option<String>,
        #[arg(short, long)]
        userspace: bool,
        #[arg(short, long)]
        kernel: bool,
        #[arg(long, requires = "kernel")]
        syscall: bool,
    },
    /// Show the current session
    Status,
    /// Print the version
    Version,
    #[command(hide = true)]
    Values {
        subject: Subject,
        #[command(flatten)]
        place: Place,
    },
}

/// What the stand-in for the library can ask for.
#[derive(Clone, Copy, ValueEnum)]
pub enum Subject {
    Daemon,
    Sessions,
    Domains,
    Channels,
    Rules,
    Tracepoints,
    Syscalls,
}

#[derive(Args)]
pub struct Create {
    pub name: Option<String>,
    /// The folder for the traces
    #[arg(short, long, group = "destination")]
    pub output: Option<String>,
    /// The same, as a file:// address
    #[arg(short = 'U', long, group = "destination")]
    pub set_url: Option<String>,
    /// Give a snapshot session no output yet
    #[arg(long, group = "destination", requires = "snapshot")]
    pub no_output: bool,
    /// Keep the newest events in memory, for `snapshot record`
    #[arg(long)]
    pub snapshot: bool,
    /// Have `lttng view` follow the trace, which is written to the folder and to no relay
    #[arg(long, value_name = "US", num_args = 0..=1, default_missing_value = "1000000", conflicts_with = "snapshot")]
    pub live: Option<u32>,
}

#[derive(Args)]
pub struct Place {
    /// The session [default: the current one]
    #[arg(short, long)]
    pub session: Option<String>,
    #[arg(short, long)]
    pub channel: Option<String>,
    /// In programs
    #[arg(short, long)]
    pub userspace: bool,
    /// In the kernel, for the whole machine
    #[arg(short, long, conflicts_with = "userspace")]
    pub kernel: bool,
}

#[derive(Args)]
pub struct EnableChannel {
    #[arg(required = true, value_delimiter = ',')]
    pub names: Vec<String>,
    #[command(flatten)]
    pub place: Place,
    /// Times --num-subbuf, it is the least size of each thread's buffer
    #[arg(long, value_parser = size)]
    pub subbuf_size: Option<u64>,
    #[arg(long, default_value = "4")]
    pub num_subbuf: u64,
    /// Times --tracefile-count and the CPUs, it is the most that the trace takes
    #[arg(short = 'C', long, value_parser = size, default_value = "0")]
    pub tracefile_size: u64,
    #[arg(short = 'W', long, default_value = "0")]
    pub tracefile_count: u64,
    /// With `inf`, threads wait for room
    #[arg(long, default_value = "0")]
    pub blocking_timeout: String,
    #[command(flatten)]
    unused: Unused,
}

#[derive(Args)]
#[command(next_help_heading = "Accepted, and without effect")]
struct Unused {
    #[arg(long, aliases = ["overwrite", "buffers-uid", "buffers-pid", "buffers-global"], action = clap::ArgAction::Count)]
    discard: u8,
    #[arg(long, aliases = ["read-timer", "monitor-timer", "output", "buffer-ownership"])]
    switch_timer: Vec<String>,
}

#[derive(Args)]
pub struct Events {
    #[arg(value_delimiter = ',', required_unless_present = "all")]
    pub names: Vec<String>,
    #[arg(short, long, alias = "all-events", conflicts_with = "names")]
    pub all: bool,
    #[command(flatten)]
    pub place: Place,
    #[arg(long)]
    pub tracepoint: bool,
    #[arg(long, requires = "kernel", conflicts_with = "tracepoint")]
    pub syscall: bool,
}

#[derive(Args)]
pub struct EnableEvent {
    #[command(flatten)]
    pub events: Events,
    #[arg(short = 'x', long, value_delimiter = ',', requires = "userspace")]
    pub exclude: Vec<String>,
    /// Only events at least this severe
    #[arg(long, value_parser = log_level, requires = "userspace")]
    pub loglevel: Option<u8>,
    /// Only events of this level
    #[arg(long, value_parser = log_level, requires = "userspace", conflicts_with = "loglevel")]
    pub loglevel_only: Option<u8>,
    /// Only events for which this expression, in LTTng's syntax, is true
    #[arg(short, long, allow_hyphen_values = true)]
    pub filter: Option<String>,
}

#[derive(Args)]
pub struct Track {
    #[command(flatten)]
    pub place: Place,
    #[arg(short, long = "pid", visible_alias = "vpid", value_delimiter = ',', num_args = 0..=1, required = true)]
    pub pids: Vec<u32>,
    #[arg(short, long)]
    pub all: bool,
}

#[derive(Args)]
pub struct Ending {
    pub name: Option<String>,
    /// Accepted: the wait is short
    #[arg(short, long)]
    no_wait: bool,
}

#[derive(Args)]
pub struct Snapshot {
    pub action: SnapshotAction,
    /// A folder; for del-output, an output's name or number
    pub operand: Option<String>,
    #[arg(short, long)]
    pub session: Option<String>,
    #[arg(short, long)]
    pub name: Option<String>,
    /// A folder, as a file:// address
    #[arg(short = 'C', long, conflicts_with = "operand")]
    pub ctrl_url: Option<String>,
    /// Accepted: the buffers bound a snapshot's size
    #[arg(short, long, value_parser = size)]
    pub max_size: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SnapshotAction {
    Record,
    AddOutput,
    DelOutput,
    ListOutput,
}
