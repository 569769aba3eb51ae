//! The arguments that shape Babeltrace's text.

use std::env;

use clap::{Args, ColorChoice, ValueEnum};
use ichno_export::TimeFormat;
use ichno_export::text::{Fields, Names, Style};
use jiff::tz::TimeZone;

#[derive(Args, Default)]
#[command(next_help_heading = "Text")]
pub struct StyleArguments {
    /// Print times as clock cycles
    #[arg(long)]
    pub clock_cycles: bool,
    /// Print the date before each time
    #[arg(long)]
    clock_date: bool,
    /// Print times as seconds from the clock's origin
    #[arg(long)]
    clock_seconds: bool,
    /// Leave out the time since the previous event
    #[arg(long)]
    no_delta: bool,
    /// Which values get their names [default: payload,context]
    #[arg(short, long, value_name = "NAME,...", value_delimiter = ',')]
    names: Vec<NameSet>,
    /// What to print before the event's name [default: trace:hostname,trace:procname,trace:vpid]
    #[arg(short, long, value_name = "FIELD,...", value_delimiter = ',')]
    fields: Vec<Field>,
    /// When to use colours
    #[arg(long, value_name = "WHEN", default_value = "auto", ignore_case = true)]
    color: ColorChoice,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum NameSet {
    #[value(alias = "arg", alias = "args")]
    Payload,
    #[value(alias = "ctx")]
    Context,
    Scope,
    Header,
    All,
    None,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Field {
    Trace,
    #[value(name = "trace:hostname")]
    Hostname,
    #[value(name = "trace:domain")]
    Domain,
    #[value(name = "trace:procname")]
    Procname,
    #[value(name = "trace:vpid")]
    Vpid,
    Loglevel,
    Emf,
    /// Babeltrace accepts it and prints nothing.
    #[value(hide = true)]
    Callsite,
    All,
}

impl StyleArguments {
    /// Whether `--fields` names the trace or its host.
    pub fn asks_for_origin(&self) -> bool {
        self.fields.iter().any(|field| matches!(field, Field::Trace | Field::Hostname | Field::All))
    }

    pub fn style(&self, zone: TimeZone, is_terminal: bool) -> Style {
        let by_default = self.names.iter().rfind(|set| matches!(set, NameSet::All | NameSet::None));
        let name = |set, usual| {
            if self.names.is_empty() {
                usual
            } else {
                self.names.contains(&set) || by_default == Some(&NameSet::All)
            }
        };
        let field = |field, usual| {
            if self.fields.is_empty() {
                usual
            } else {
                self.fields.contains(&field) || self.fields.contains(&Field::All)
            }
        };
        let is_plain = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_none_or(|term| term == "dumb");
        Style {
            time: match (self.clock_seconds, self.clock_date) {
                (true, _) => TimeFormat::Seconds,
                (false, true) => TimeFormat::Date(zone),
                (false, false) => TimeFormat::TimeOfDay(zone),
            },
            cycles: self.clock_cycles,
            delta: !self.no_delta,
            color: match self.color {
                ColorChoice::Auto => is_terminal && !is_plain,
                choice => choice == ColorChoice::Always,
            },
            names: Names {
                header: name(NameSet::Header, false),
                scope: name(NameSet::Scope, false),
                context: name(NameSet::Context, true),
                payload: name(NameSet::Payload, true),
            },
            fields: Fields {
                trace: field(Field::Trace, false),
                hostname: field(Field::Hostname, true),
                domain: field(Field::Domain, false),
                procname: field(Field::Procname, true),
                vpid: field(Field::Vpid, true),
                log_level: field(Field::Loglevel, false),
                emf_uri: field(Field::Emf, false),
            },
        }
    }
}
